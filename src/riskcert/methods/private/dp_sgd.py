"""Train on clipped, noisy gradients: DP-SGD and DP-FTRL.

The defaults follow sizes and the noise, and never what the data shows.
"""

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Self

import torch

from riskcert.data.encoding import numeric_places
from riskcert.data.units import Units
from riskcert.engine.clipping.clipper import class_clipper
from riskcert.engine.clipping.inspection import train_without_batch_state
from riskcert.engine.network.dense import dense_layers, is_linear
from riskcert.engine.network.network import Network, Standardisation
from riskcert.engine.training.optimiser import Descent, MakeOptimiser, can_fuse, optimiser_class, with_rate
from riskcert.engine.training.posterior import natural_scale
from riskcert.engine.training.supervised import diverged
from riskcert.errors import InputError, NoModelError
from riskcert.methods.base import PlanInputs, RouteInputs, Trained
from riskcert.methods.private.recalibration import Recalibrator
from riskcert.methods.private.route import PrivateRoute
from riskcert.methods.private.standardising import standardise, standardising_steps, stretched
from riskcert.methods.private.steps import PrivateSteps
from riskcert.methods.settings.private import DPFTRL, DPSGD, GradientMethod
from riskcert.theory.privacy.calibration import calibrated_steps, calibrated_turns, sampling_schedule
from riskcert.theory.privacy.guarantee import (
    ClippedSteps,
    GaussianSteps,
    Guarantee,
    PureMechanism,
    keeps_order,
    zero_out,
)

_CHECKPOINTS = 50
# How far the steps' randomness alone may move a weight, in natural scales.
_LINEAR_DRIFT, _DRIFT = 4, 2.8
_LARGEST_DRIFT = 0.8
AVERAGE = 0.25
# Gentle training gives the numeric columns more of the clip, takes shorter steps, and averages more of them.
_GENTLE_STRETCH, _GENTLE_DRIFT, _GENTLE_AVERAGE = 1.5, 0.7, 0.75


@dataclass(frozen=True)
class GradientTrainer:
    """The trainer of DP-SGD and DP-FTRL: all that will run and be charged, fixed from sizes alone.

    Claims about risk leave few units to train on, and fewer cases. A linear model of a table then ranks
    better if its training `is_gentle`.
    """

    settings: GradientMethod
    numeric: tuple[int, ...]
    standardising: GaussianSteps | None
    descent: ClippedSteps
    recalibrator: Recalibrator | None
    is_gentle: bool = False

    @classmethod
    def of(cls, route: PrivateRoute, sizes: PlanInputs) -> Self:
        """Calibrate the steps to what the other releases on the training units leave of the budget."""
        settings, training, network = route.settings, route.training_units, sizes.network
        assert isinstance(settings, GradientMethod)
        epsilon, delta, numeric = float(settings.epsilon), float(settings.delta), numeric_places(sizes.schema)
        if settings.standardise and not numeric:
            raise InputError(
                "standardise needs a table with numeric columns of declared ranges. Leave it out."
            )
        standardising = None
        if numeric and settings.standardise is not False:
            standardising = standardising_steps(
                epsilon, delta, training, len(numeric), only_if_it_pays=not settings.standardise
            )
        # Noise adds in squares, so a third of the budget raises training's by about 5%.
        recalibrator = Recalibrator.of(epsilon / 3, delta, training, sizes, asked=settings.recalibrate)
        recalibrating = recalibrator.mechanism if recalibrator else None
        beside = zero_out("row", standardising, recalibrating, PureMechanism(epsilon=route.count_epsilon))
        descent = mechanism_for(settings, network, training, beside)
        # An optimiser that cannot work is refused now, before anything is charged.
        Descent(network.copy_module(), optimiser_for(settings, network, descent, training))
        is_gentle = isinstance(settings, DPSGD) and bool(sizes.risk and standardising) and is_linear(network)
        return cls(settings, numeric, standardising, descent, recalibrator, is_gentle)

    def guarantee(self, unit: str) -> Guarantee:
        recalibrating = self.recalibrator.mechanism if self.recalibrator else None
        return zero_out(unit, self.standardising, recalibrating, self.descent)

    def train(self, units: Units, inputs: RouteInputs) -> Trained:
        if self.is_gentle and not inputs.checkpoint.is_gentle_for_risk:
            return replace(self, is_gentle=False).train(units, inputs)
        _require_same_mechanisms(self.guarantee(inputs.unit), inputs)
        if keeps_order([self.descent]) and inputs.arrivals is not None:
            units = units.take(inputs.arrivals[: len(units)].argsort())
        network = self._descend(self._standardised(units, inputs), units, inputs)
        if not network.start.isfinite().all():
            raise NoModelError(*diverged(" Or lower learning_rate.").args)
        recalibration = self.recalibrator.run(network, units, inputs) if self.recalibrator else None
        return Trained(network, None, recalibration)

    def _standardised(self, units: Units, inputs: RouteInputs) -> Network:
        if self.standardising is None:
            return inputs.network
        state = inputs.checkpoint.state
        if state.standardisation is None:
            noisy = standardise(units, self.numeric, self.standardising, inputs.stream.child("standardising"))
            if self.is_gentle:
                noisy = stretched(noisy, self.numeric, _GENTLE_STRETCH)
            state.standardisation = inputs.processes.shared(noisy)
            inputs.checkpoint.save()
        return replace(inputs.network, standardisation=Standardisation(*state.standardisation))

    def _descend(self, network: Network, units: Units, inputs: RouteInputs) -> Network:
        """Take the steps that the checkpoint has not been charged for."""
        settings, checkpoint = self.settings, inputs.checkpoint
        module = train_without_batch_state(network.working_module())
        pace, average = (_GENTLE_DRIFT, _GENTLE_AVERAGE) if self.is_gentle else (1.0, AVERAGE)
        descent = Descent(module, optimiser_for(settings, network, self.descent, len(units), pace))
        if checkpoint.state.descent is not None:
            descent.restore(checkpoint.state.descent, checkpoint.tensors)
        if (charged := checkpoint.state.steps or 0) < self.descent.steps:
            clipper = class_clipper(
                network, module, units, memory_limit=settings.memory_limit, precision=settings.precision
            )
            clip, stream = clip_for(settings, network), inputs.stream.child("steps")
            steps = PrivateSteps(clipper, clip, self.descent, stream, charged, inputs.processes)
            with steps.settled() if isinstance(settings.optimiser, str) else nullcontext():
                _take_steps(steps, descent, average if settings.average is None else settings.average, inputs)
        network.set_weights(module, network.flatten(inputs.processes.shared_tensors(descent.weights())))
        return network.with_state(module.state_dict())


def _require_same_mechanisms(guarantee: Guarantee, inputs: RouteInputs) -> None:
    stored = inputs.checkpoint.state.guarantee or guarantee
    if not guarantee.resembles(stored):
        raise InputError("The checkpoint's steps had other noise. Resume it with the release that wrote it.")
    inputs.checkpoint.state.guarantee = stored
    inputs.checkpoint.save()


def _take_steps(steps: PrivateSteps, descent: Descent, average: float, inputs: RouteInputs) -> None:
    checkpoint, total = inputs.checkpoint, steps.mechanism.steps

    def save(charged: int) -> None:
        if checkpoint.is_kept:
            checkpoint.state.steps = charged
            checkpoint.state.descent, checkpoint.tensors = descent.state()
            checkpoint.save()

    block = max(1, total // _CHECKPOINTS)
    try:
        for step in inputs.track("training", total - steps.charged):
            # Steps are charged before they are taken, so a kill forfeits them and never repeats them.
            if step % block == 0:
                save(min(steps.charged + block, total))
            steps.take()
            descent.step(average=steps.charged > (1 - average) * total)
    finally:
        save(steps.charged)


def mechanism_for(settings: GradientMethod, network: Network, units: int, beside: Guarantee) -> ClippedSteps:
    """Calibrate the steps that use up what `beside` leaves of the budget."""
    budget = float(settings.epsilon), float(settings.delta)
    if isinstance(settings, DPFTRL):
        batches = math.ceil(units / (settings.batch_size or max(units / 40, 1)) - 1e-9)
        steps = math.ceil(batches * (settings.epochs or 20) - 1e-9) or 1
        turns = calibrated_turns(*budget, batches, steps, settings.noise, settings.bands, beside)
        return turns.model_copy(update={"keeps_order": bool(settings.keep_order)})
    batch_size = settings.batch_size or math.ceil(units / (10 if dense_layers(network) else 20))
    return calibrated_steps(*budget, *sampling_schedule(units, batch_size, settings.epochs or 40), beside)


def clip_for(settings: GradientMethod, network: Network) -> float:
    return settings.clip or (0.5 if is_linear(network) else 0.1)


def optimiser_for(
    settings: GradientMethod, network: Network, mechanism: ClippedSteps, units: int, pace: float = 1.0
) -> MakeOptimiser:
    """Build the optimiser's factory.

    A named SGD or Adam gets a default learning rate from the steps and noise, times `pace`.
    """
    if not isinstance(settings.optimiser, str):
        return with_rate(settings.optimiser, settings.learning_rate)
    kind, rate = optimiser_class(settings.optimiser), settings.learning_rate
    drift = (_LINEAR_DRIFT if is_linear(network) else _DRIFT) * float(natural_scale(network).median())
    per_step = pace * min(drift, _LARGEST_DRIFT) / math.sqrt(mechanism.steps)
    if issubclass(kind, torch.optim.SGD):
        batch, noise = _batch_and_noise(mechanism, units)
        # Where there is little noise, the sample's own randomness and the gradient itself limit the step.
        variance = (noise / batch) ** 2 + (1 / batch + 1e-3) / network.size
        rate = rate or per_step * (1 - settings.momentum) / (
            clip_for(settings, network) * math.sqrt(variance)
        )
        return with_rate(kind, rate, momentum=settings.momentum, fused=can_fuse(network) or None)
    # Adam divides each step by its size, which is the noise's.
    return with_rate(
        kind, rate or (per_step if issubclass(kind, torch.optim.Adam | torch.optim.AdamW) else None)
    )


def _batch_and_noise(mechanism: ClippedSteps, units: int) -> tuple[float, float]:
    """Give the expected batch size and the noise multiplier.

    For correlated steps, that is the multiplier of independent noise that would add up to as much.
    """
    if isinstance(mechanism, GaussianSteps):
        return mechanism.sample_rate * units, mechanism.noise_multiplier
    variance = 2 * mechanism.correlation.prefix_variances(mechanism.steps).mean() / mechanism.steps
    return units / mechanism.batches, mechanism.noise_multiplier * math.sqrt(variance)
