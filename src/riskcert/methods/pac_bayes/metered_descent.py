"""Learn a private prior by noisy clipped gradient descent, steered by its own transcript alone.

The meter charges a unit for the gradient that it has, so the noise can fall as the model gets more units
right. None of the choices here affects soundness, which rests on `Transcript`.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import torch

from riskcert.engine.network.dense import dense_layers, is_linear
from riskcert.engine.network.network import Network, Standardisation
from riskcert.engine.training.posterior import natural_scale
from riskcert.methods.base import RouteInputs
from riskcert.methods.pac_bayes.defaults import pass_cost, planned_meter
from riskcert.methods.pac_bayes.transcript import Metered, MeteredRows, NoisyGradient, Transcript
from riskcert.methods.settings.priors import PrivatePrior
from riskcert.progress import Track
from riskcert.theory.privacy.guarantee import GaussianSteps

# The parts of the plan that centre and whiten a dense stack's inputs, and the rounds of whitening.
_CENTRING, _WHITENING, _ROUNDS = 0.02, 0.12, 2
_AMPLE = 125.0  # a larger plan spends no more on them
_WHITENING_POWER = 0.6
_WIDEST = 4096
# Beyond this noise, as a part of a row's norm, a centre does more harm than good.
_MOST_CENTRE_NOISE = 0.3
# How far the noise alone moves a weight, in natural scales. A network beyond the given size bears less.
_LINEAR_DRIFT, _DRIFT, _LARGE = 2.0, 2.5, 1e5
# The clip follows the gradients, so that the clipped ones make up this part of the meter.
_CLIPPED_PART = 0.7
# This clip is so low that nearly every gradient reaches it, so no part of the privacy budget goes unused.
_LOW_CLIP = 0.05
# The least mean squared norm, in clips, that the noise is lowered to match.
_LEAST_FULLNESS = 0.002
_AVERAGED = 0.4
# A stack's first layer reads inputs this much larger through weights this much smaller, so it learns faster.
_GAIN = 3


class Descended(NamedTuple):
    """The network with any centre, its trained weights, and the meter behind both."""

    network: Network
    weights: torch.Tensor
    metered: Metered


class Conditioned(NamedTuple):
    """A network with any centre, any linear change of its inputs, and the weights to start from on those.

    `spent` is the most that they added to the meter.
    """

    network: Network
    change: torch.Tensor | None
    start: torch.Tensor
    spent: float

    def on_plain_inputs(self, weights: torch.Tensor) -> torch.Tensor:
        """Fold the change and the centre into the first layer. This is linear, so it suits a step too."""
        weights = _on_plain_inputs(self.network, weights, self.change)
        return (
            weights if self.network.standardisation is None else _on_uncentred_inputs(self.network, weights)
        )


def metered_descent(settings: PrivatePrior, inputs: RouteInputs) -> Descended:
    """Condition the inputs, take the noisy steps, and average the last of them."""
    network, units = inputs.network, len(inputs.units) - inputs.set_aside
    # With rho, the plan is the most that the meter can be. About half of that is usual.
    plan = settings.meter or (units * settings.rho if settings.rho else planned_meter(network, units))
    transcript = Transcript(inputs, plan / 2 if settings.rho else plan)
    conditioned = condition(transcript, network, plan, has_features=inputs.has_features)
    network, change, start, spent = conditioned
    transcript.follow(network, change)
    steps, rate = schedule(settings, network, units)
    noise, mechanism = planned_steps(units, steps, rate, plan - spent)
    mechanism = mechanism.model_copy(update={"noise_multiplier": noise}) if settings.rho else mechanism

    steering = None if settings.rho else Steering(noise, steps)
    weights = _descend(transcript, network, start, mechanism, steering, inputs.track)
    if inputs.has_features:
        return Descended(network, _on_plain_inputs(network, weights, change), transcript.close())
    # A user can then load the saved weights into their module, with no centre to apply.
    return Descended(inputs.network, conditioned.on_plain_inputs(weights), transcript.close())


def condition(transcript: MeteredRows, network: Network, plan: float, *, has_features: bool) -> Conditioned:
    """Spend a part of the plan on making a dense stack's inputs cheap to learn from."""
    network, change, spent = _centre_and_whiten(
        transcript, network, min(plan, _AMPLE), has_features=has_features
    )
    start = network.start
    if change is not None and not is_linear(network):
        change, start = change * _GAIN, _on_plain_inputs(network, start, torch.eye(len(change)) / _GAIN)
    return Conditioned(network, change, start, spent)


def planned_steps(units: int, steps: int, rate: float, plan: float) -> tuple[float, GaussianSteps]:
    """Give the noise at which gradients that fill their clip spend the plan, and the least noisy steps."""
    noise = rate * math.sqrt(units * steps / (2 * plan))
    least = max(noise * math.sqrt(_LEAST_FULLNESS), 1.0 if rate < 1 else 0.0)
    return noise, GaussianSteps(noise_multiplier=least, steps=steps, sample_rate=rate)


def schedule(settings: PrivatePrior, network: Network, units: int) -> tuple[int, float]:
    """Choose the number of steps and the sample rate. A user's `steps` and `rho` are for full batches."""
    if settings.steps or settings.rho:
        return int(settings.steps or (40 if dense_layers(network) else 20)), 1.0
    epochs = min(max(5e11 / pass_cost(network, units), 5), 60 if dense_layers(network) else 20)
    steps = min(max(units // 20, 30), 600)
    return steps, min(epochs / steps, 1.0)


def _centre_and_whiten(
    transcript: MeteredRows, network: Network, plan: float, *, has_features: bool
) -> tuple[Network, torch.Tensor | None, float]:
    """Centre and whiten a dense stack's inputs, where sizes show that it pays. Give the most that this spent.

    What all rows share, and the few directions in which they vary most, would take up most of the meter.
    """
    layers, width, units = dense_layers(network), network.input_shape[0], transcript.size
    noise = math.sqrt(units / (2 * _CENTRING * plan))
    is_flat = bool(layers) and not layers[0].before and len(network.input_shape) == 1
    if not is_flat or transcript.is_on_disk or noise * math.sqrt(width) / units > _MOST_CENTRE_NOISE:
        return network, None, 0.0
    # Fixed features have the first norm, and encoded columns at most the second.
    usual, limit = math.sqrt(width) / 3, math.sqrt(width) / (3 if has_features else 1)
    spent = 0.0
    if has_features or layers[0].bias:
        centre, spent = transcript.mean_row(network, limit, noise), _CENTRING * plan
        network = replace(network, standardisation=Standardisation(tuple(centre.tolist()), (1.0,) * width))
    if width > _WIDEST:
        return network, None, spent
    change, noise = torch.eye(width), math.sqrt(units * _ROUNDS / (2 * _WHITENING * plan))
    for _ in range(_ROUNDS):
        moments, norm = transcript.directions(network, change, limit, noise)
        whitening, shrink = _whitening(moments, 1.05 * noise / units)
        norm = min(max(norm, limit / 30, 4 * limit * noise / units), limit)
        change, limit = change @ whitening * (usual / (norm * shrink)), 2 * usual
    return network, change, spent + _WHITENING * plan


def _whitening(moments: torch.Tensor, deviation: float) -> tuple[torch.Tensor, float]:
    """Shrink the axes whose variance stands out of the noise. Also give about how much a row shrinks."""
    values, axes = torch.linalg.eigh((moments + moments.T).float() / 2)
    # Noise alone has eigenvalues up to the edge, and lifts those above it in a known way.
    edge = deviation * math.sqrt(2 * len(values))
    values, axes = values[values > edge], axes[:, values > edge]
    values = (values + (values**2 - edge**2).sqrt()) / 2
    factors = (values / max(edge / 2, 0.3 / len(moments))).clamp(min=1) ** -_WHITENING_POWER
    kept = max(1 - float(values.sum()), 0) + float(values @ factors**2)
    return torch.eye(len(moments)) + (axes * (factors - 1)) @ axes.T, math.sqrt(max(kept, 0.01))


def _on_plain_inputs(network: Network, weights: torch.Tensor, change: torch.Tensor | None) -> torch.Tensor:
    """Fold the change of inputs into the first layer."""
    named = network.unflatten(weights)
    if change is not None:
        first = dense_layers(network)[0].weight
        named[first] = named[first] @ change.T.to(named[first].dtype)
    return network.flatten(named)


def _on_uncentred_inputs(network: Network, weights: torch.Tensor) -> torch.Tensor:
    """Fold the centre into the first layer's bias."""
    named, first = network.unflatten(weights), dense_layers(network)[0]
    assert first.bias is not None
    assert network.standardisation is not None
    centre = torch.tensor(network.standardisation.centre, dtype=named[first.weight].dtype, device="cpu")
    named[first.bias] = named[first.bias] - named[first.weight] @ centre
    return network.flatten(named)


class Steering:
    """Set each step's clip and noise from the statistics that earlier steps published.

    `full_noise` is the multiplier at which gradients that fill their clip would spend the plan evenly.
    """

    def __init__(self, full_noise: float, steps: int) -> None:
        self._full_noise, self._steps_left, self._pace = full_noise, steps, min(12 / steps + 0.05, 0.5)
        self._plan_left = float(steps)  # in even shares
        self.clip, self._fullness, self._variance = 6 * _LOW_CLIP, 1.0, 0.1

    @property
    def noise_multiplier(self) -> float:
        share = min(max(self._plan_left / self._steps_left, 0.3), 2)
        return self._full_noise * math.sqrt(self._fullness / share)

    def update(self, step: NoisyGradient, noise_multiplier: float) -> None:
        self._plan_left -= step.fullness * (self._full_noise / noise_multiplier) ** 2
        self._steps_left -= 1
        # A Kalman filter, for a fullness that changes by about a tenth at each step.
        self._variance += (0.1 * self._fullness) ** 2
        gain = self._variance / (self._variance + step.spread**2)
        self._variance *= 1 - gain
        self._fullness = min(
            max(self._fullness + gain * (step.fullness - self._fullness), _LEAST_FULLNESS), 1
        )
        excess = (step.clipped - _CLIPPED_PART * step.fullness) / math.hypot(self._fullness, 2 * step.spread)
        self.clip = min(max(self.clip * math.exp(self._pace * min(max(excess, -1), 1)), 1e-6), 1e6)


def step_length(network: Network, steps: int) -> float:
    """Give the learning rate for a gradient whose noise has deviation 1."""
    drift = _LINEAR_DRIFT if is_linear(network) else _DRIFT * min(math.sqrt(_LARGE / network.size), 1)
    return drift * float(natural_scale(network).square().mean().sqrt()) / math.sqrt(steps)


def is_averaged(step: int, steps: int) -> bool:
    """Tell whether the weights after a step, counted from 1, enter the final average."""
    return step > (1 - _AVERAGED) * steps


def _descend(
    transcript: Transcript,
    network: Network,
    start: torch.Tensor,
    mechanism: GaussianSteps,
    steering: Steering | None,
    track: Track,
) -> torch.Tensor:
    weights, averaged, length = start.clone(), 0, step_length(network, mechanism.steps)
    mean = weights.clone()
    for step in track("learning the prior", mechanism.steps):
        clip, noise = (_LOW_CLIP, 0.0) if steering is None else (steering.clip, steering.noise_multiplier)
        noise = max(noise, mechanism.noise_multiplier)
        gradient = transcript.gradient(weights, clip, mechanism, noise, statistics=steering is not None)
        if steering is not None:
            steering.update(gradient, noise)
        weights.sub_(gradient.total, alpha=length)
        if is_averaged(step + 1, mechanism.steps):
            averaged += 1
            mean.lerp_(weights, 1 / averaged)
    return mean
