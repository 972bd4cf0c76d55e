"""DP-SGD's defaults. They follow sizes and the noise, and never what the data shows."""

import math

import torch

from riskcert.engine.dense import dense_layers, is_linear
from riskcert.engine.network import Network
from riskcert.engine.optimising import MakeOptimiser, optimiser_class, with_rate
from riskcert.engine.posterior import natural_scale
from riskcert.methods.private_settings import DPSGD
from riskcert.theory.calibration import sampling_schedule
from riskcert.theory.guarantee import GaussianSteps

# How far the steps' randomness alone may move a weight, in natural scales.
_LINEAR_DRIFT, _DRIFT = 4, 2.8
_LARGEST_DRIFT = 0.8


def schedule(settings: DPSGD, network: Network, units: int) -> tuple[float, int]:
    """The sample rate and the number of steps."""
    batch_size = settings.batch_size or math.ceil(units / (10 if dense_layers(network) else 20))
    return sampling_schedule(units, batch_size, settings.epochs or 40)


def clip_for(settings: DPSGD, network: Network) -> float:
    return settings.clip or (0.5 if is_linear(network) else 0.1)


def optimiser_for(settings: DPSGD, network: Network, mechanism: GaussianSteps, units: int) -> MakeOptimiser:
    if not isinstance(settings.optimiser, str):
        return with_rate(settings.optimiser, settings.learning_rate)
    kind, rate = optimiser_class(settings.optimiser), settings.learning_rate
    drift = (_LINEAR_DRIFT if is_linear(network) else _DRIFT) * float(natural_scale(network).median())
    per_step = min(drift, _LARGEST_DRIFT) / math.sqrt(mechanism.steps)
    if kind is torch.optim.SGD:
        batch = mechanism.sample_rate * units
        # Where there is little noise, the sample's own randomness and the gradient itself limit the step.
        variance = (mechanism.noise_multiplier / batch) ** 2 + (1 / batch + 1e-3) / network.size
        rate = rate or per_step * (1 - settings.momentum) / (
            clip_for(settings, network) * math.sqrt(variance)
        )
        return with_rate(kind, rate, momentum=settings.momentum)
    # Adam divides each step by its size, which is the noise's.
    return with_rate(kind, rate or (per_step if kind in (torch.optim.Adam, torch.optim.AdamW) else None))
