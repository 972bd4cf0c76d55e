"""Try to refute a trainer's epsilon, by running its own mechanism on the worst case that we can make."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from riskcert.auditing.canaries import Canaries, longest_gradient
from riskcert.auditing.membership import Flags
from riskcert.auditing.statistics import (
    EpsilonTest,
    Guessing,
    SizedTest,
    guess_one_run,
    guess_trials,
    size_needed,
)
from riskcert.data.units import Units
from riskcert.errors import InputError
from riskcert.methods.base import Checkpoint, RouteInputs, Trainer
from riskcert.methods.pac_bayes.defaults import pass_cost
from riskcert.methods.private.aggregator import AGREEMENT, Aggregator
from riskcert.methods.private.dp_sgd import GradientTrainer, clip_for
from riskcert.methods.private.pate import PATETrainer
from riskcert.progress import Track, untracked
from riskcert.randomness import Stream
from riskcert.theory.rounding import Floats

_NO_NOISE = 1e-9
# Real units add no gradient to a canary's weight, so a sample of them is enough.
_REAL_UNITS, _REAL_UNITS_IN_A_TRIAL = 1000, 50
_PROBED_UNITS = 16
_MOST_CANARIES, _CONTROL_CANARIES = 25_000, 5000
_VOTE_TRIALS, _CONTROL_TRIALS = 2000, 200

# One run of a mechanism. Given whether it has the canary and whether it has noise, it scores the canary.
_Trial = Callable[[bool, bool, Stream], float]


@dataclass(frozen=True)
class EpsilonAudit:
    """The tests of a claimed epsilon and delta, with their sizes. None leaves a size to be chosen."""

    epsilon: float
    delta: float
    failure: float
    canaries: int | None
    trials: int | None
    has_gradients: bool

    @property
    def share(self) -> float:
        """Each test's part of the failure probability. Only gradients can be tested in both ways."""
        return self.failure / (2 if self.has_gradients and self.trials is not None else 1)

    def require_power(self) -> None:
        """Refuse canaries or trials that could not refute the claim even if every guess were right."""
        if self.canaries is not None and not self.has_gradients:
            raise InputError(
                "PATE has no gradients to plant canaries in. Leave out canaries, or give trials."
            )
        self._require_size("one-run", "canaries", self.canaries)
        self._require_size("trials", "trials", self.trials)

    def run(self, trainer: Trainer, inputs: RouteInputs) -> tuple[EpsilonTest, ...]:
        """Run the tests that suit the trainer, each with its noiseless control."""
        if isinstance(trainer, PATETrainer):
            trial = _vote_trial(trainer.aggregator)
            return (self._repeat(trial, self.trials or _VOTE_TRIALS, inputs.stream, inputs.track),)
        if not isinstance(trainer, GradientTrainer):
            raise InputError(f"No audit can test the epsilon of a {type(trainer).__name__}. Audit its model.")
        tests = [self._one_run(trainer, inputs)]
        if self.trials is not None:
            trial = _gradient_trial(trainer, inputs)
            tests.append(self._repeat(trial, self.trials, inputs.stream.child("trials"), inputs.track))
        return tuple(tests)

    def _require_size(self, kind: SizedTest, name: str, size: int | None) -> None:
        if size is None:
            return
        # An epsilon that no size can refute still gets a lower bound, and a note on the power.
        if size < (needed := size_needed(kind, self.epsilon, self.delta, self.share) or 10):
            raise InputError(
                f"{size:,} {name} are too few to test an epsilon of {self.epsilon:g} at this confidence, "
                f"even if every guess were right. Give at least {needed:,}."
            )

    def _one_run(self, trainer: GradientTrainer, inputs: RouteInputs) -> EpsilonTest:
        # Beyond 1 / (4 delta), more canaries cost more through delta than they add.
        affordable = 5e9 / pass_cost(inputs.network, min(int(inputs.units.sizes.max()), 10))
        count = self.canaries or round(max(1000, min(_MOST_CANARIES, 0.25 / self.delta, affordable)))
        real = _some(inputs.units, _REAL_UNITS)

        def guessed(count: int, label: str, *, noisy: bool) -> Guessing:
            stream = inputs.stream.child(label)
            included = stream.child("coins").integers(2, count) == 1
            run_inputs = replace(inputs, stream=stream, track=lambda _, steps: inputs.track(label, steps))
            scores = _planted_scores(trainer, run_inputs, real, included, noisy=noisy)
            return guess_one_run(scores, included, self.delta, self.share)

        return EpsilonTest(
            kind="one-run",
            size=count,
            result=guessed(count, "training with canaries", noisy=True),
            control=guessed(self.canaries or min(count, _CONTROL_CANARIES), "the control", noisy=False),
        )

    def _repeat(self, trial: _Trial, pairs: int, stream: Stream, track: Track) -> EpsilonTest:
        def guessed(pairs: int, label: str, *, noisy: bool) -> Guessing:
            absent, present = np.empty((2, pairs))
            for index in track(label, pairs):
                absent[index] = trial(False, noisy, stream.child(f"{label} {index} False"))
                present[index] = trial(True, noisy, stream.child(f"{label} {index} True"))
            return guess_trials(absent, present, self.delta, self.share)

        enough = max(_CONTROL_TRIALS, size_needed("trials", self.epsilon, self.delta, self.share) or 0)
        control = guessed(min(pairs, enough), "the trials' control", noisy=False)
        if control.lower_bound <= self.epsilon and enough < pairs:
            control = guessed(pairs, "a larger control", noisy=False)
        result = guessed(pairs, "repeated trials", noisy=True)
        return EpsilonTest(kind="trials", size=2 * pairs, result=result, control=control)


def probe_clipping(trainer: Trainer, inputs: RouteInputs) -> float | None:
    """Measure the longest clipped gradient of a few units, in clips. None if the trainer clips none."""
    if not isinstance(trainer, GradientTrainer):
        return None
    clip, precision = clip_for(trainer.settings, inputs.network), trainer.settings.precision
    units, stream = _some(inputs.units, _PROBED_UNITS), inputs.stream.child("probe")
    return longest_gradient(inputs.network, units, clip, stream, precision=precision)


def _some(units: Units, most: int) -> Units:
    return units.cut(min(len(units), most))[0]


def _planted_scores(
    trainer: GradientTrainer, inputs: RouteInputs, real: Units, included: Flags, *, noisy: bool
) -> Floats:
    clip = clip_for(trainer.settings, inputs.network)
    canaries = Canaries(inputs.network, real, len(included), clip)
    descent = trainer.descent if noisy else trainer.descent.model_copy(update={"noise_multiplier": _NO_NOISE})
    trainer = replace(
        trainer, settings=replace(trainer.settings, clip=clip), descent=descent, recalibrator=None
    )
    blueprint = replace(inputs.blueprint, built=canaries.network())
    planted = replace(inputs, blueprint=blueprint, checkpoint=Checkpoint(), arrivals=None)
    return canaries.scores(trainer.train(canaries.units(included), planted).network)


def _gradient_trial(trainer: GradientTrainer, inputs: RouteInputs) -> _Trial:
    real = _some(inputs.units, _REAL_UNITS_IN_A_TRIAL)

    def trial(present: bool, noisy: bool, stream: Stream) -> float:
        trial_inputs = replace(inputs, stream=stream, track=untracked)
        return float(_planted_scores(trainer, trial_inputs, real, np.array([present]), noisy=noisy)[0])

    return trial


def _vote_trial(aggregator: Aggregator) -> _Trial:
    """Build a trial in which one teacher changes its vote on every query.

    The votes are set so that this tips the answer, or the check of agreement.
    """
    is_confident = aggregator.settings.aggregator == "confident"
    first = (
        math.ceil(AGREEMENT * aggregator.teachers + 1e-6) if is_confident else aggregator.teachers // 2 + 1
    )

    def trial(present: bool, noisy: bool, stream: Stream) -> float:
        votes = np.zeros((aggregator.queries, aggregator.classes), np.int64)
        votes[:, 0] = first - (not present)
        votes[:, 1] = aggregator.teachers - votes[:, 0]
        tested = replace(aggregator, noise=aggregator.noise if noisy else _NO_NOISE, order=None)
        labels = tested.answer(votes, stream).labels
        return float((labels == 0).sum() - (labels == 1).sum())

    return trial
