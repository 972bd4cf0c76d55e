"""PATE's aggregator: one value, fixed from sizes alone, that both answers queries and says what they cost."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, assert_never

import torch

from riskcert.data.units import Indices
from riskcert.engine.draws import normal
from riskcert.engine.noise.gaussian import on_grid
from riskcert.engine.pate import aggregators
from riskcert.errors import InputError
from riskcert.methods.settings.private import PATE
from riskcert.randomness import Stream
from riskcert.theory.certificate.routes.base import VoteEvidence
from riskcert.theory.privacy.calibration import least_noise
from riskcert.theory.privacy.guarantee import (
    ApproximateMechanism,
    GaussianSteps,
    Guarantee,
    Mechanism,
    PureMechanism,
    SmoothRelease,
    zero_out,
)
from riskcert.theory.privacy.smooth_sensitivity import (
    AnswerCost,
    Check,
    cost_and_sensitivity,
    released_epsilon,
)
from riskcert.theory.privacy.votes import distance_to_instability, stable_rule

_USUAL_QUERIES = 500
_CHECK_NOISE, AGREEMENT = 2, 0.6


class Answers(NamedTuple):
    """Each query's class, or -1 if it was refused."""

    labels: Indices
    evidence: VoteEvidence


@dataclass(frozen=True)
class Aggregator:
    """A calibrated rule that turns the teachers' votes into noisy labels.

    `noise` is the Gaussian's deviation, or the Laplace scale. `order` is that of the released estimate.
    """

    settings: PATE
    classes: int
    teachers: int
    queries: int
    noise: float
    order: float | None = None

    @classmethod
    def of(cls, settings: PATE, units: int, classes: int, *, queries: int | None, most_queries: int) -> Self:
        """Choose the teachers, queries and noise for a budget.

        With `queries` left open, it asks as many as the teachers can answer well.
        """
        # The noise that a clear winner outweighs, as a part of the teachers.
        bearable = 1 / 4 if classes == 2 else 1 / 8
        usual = cls(settings, classes, 0, queries or min(_USUAL_QUERIES, most_queries), 0)._calibrated()
        affordable = units // max(40, 22 * classes)
        teachers = int(
            settings.teachers or max(2, min(affordable, max(10, math.ceil(usual._deviation / bearable))))
        )
        if units // teachers < max(5, 2 * classes):
            raise InputError(
                f"{teachers:,} teachers would each get {units // teachers} of the {units:,} training units, "
                f"too few to learn {classes} classes. Use at most {units // max(5, 2 * classes):,} "
                "teachers, or fit dp-sgd."
            )
        if queries is None and settings.aggregator != "stable":
            count = min(int(usual.queries * (bearable * teachers / usual._deviation) ** 2), most_queries)
            usual = replace(usual, queries=max(count, min(5 * classes, most_queries)))._calibrated()
        if usual._deviation > teachers / 2:
            needed = math.ceil(usual._deviation / bearable)
            raise InputError(
                f"This budget would answer almost nothing: {usual.queries:,} queries need noise of about "
                f"{usual._deviation:,.0f} votes, against {teachers:,} teachers. It takes about {needed:,} "
                f"teachers, and so {needed * max(40, 22 * classes):,} units. Raise epsilon, ask or refuse "
                "fewer queries, or fit dp-sgd."
            )
        return replace(usual, teachers=teachers)

    def guarantee(self, unit: str) -> Guarantee:
        settings = self.settings
        mechanisms: list[Mechanism]
        if settings.aggregator == "stable":
            mechanisms = [ApproximateMechanism(epsilon=settings.epsilon, delta=settings.delta)]
        elif settings.aggregator == "laplace":
            mechanisms = [PureMechanism(epsilon=2 / self.noise * (1 + 1e-12), repeats=self.queries)]
        elif settings.aggregator in ("gaussian", "confident"):
            # A vote leaves one count and joins another.
            mechanisms = [GaussianSteps(noise_multiplier=self.noise / math.sqrt(2), steps=self._most_answers)]
        else:
            assert_never(settings.aggregator)
        if (check := self._check) is not None:
            mechanisms.append(GaussianSteps(noise_multiplier=check.sigma, steps=self.queries))
        if self.order is not None:
            mechanisms.append(self._release(self.order))
        return zero_out(unit, *mechanisms)

    def answer(self, votes: Indices, stream: Stream) -> Answers:
        assert votes.shape == (self.queries, self.classes)
        settings, noise, check = self.settings, stream.child("votes"), self._check
        if settings.aggregator == "stable":
            _, scale, margin = stable_rule(settings.epsilon, settings.delta, settings.refusals)
            labels = aggregators.stable_winners(
                votes, distance_to_instability(votes), scale, margin, settings.refusals, noise
            )
        elif settings.aggregator == "laplace":
            labels = aggregators.laplace_winners(votes, self.noise, noise)
        elif settings.aggregator == "gaussian":
            labels = aggregators.gaussian_winners(votes, self.noise, noise)
        elif settings.aggregator == "confident":
            assert check is not None
            labels = aggregators.confident_winners(votes, *check, self.noise, self._most_answers, noise)
        else:
            assert_never(settings.aggregator)
        estimate = None
        if self.order is not None:
            release, cost = self._release(self.order), AnswerCost(self.noise, self.classes, self.order)
            private = cost_and_sensitivity(votes, labels >= 0, cost, check, release.beta)
            draw = float(normal(stream.child("estimate"), 1))
            estimate = released_epsilon(
                *private, self.order, release.beta, release.sigma, settings.delta, draw
            )
            # This noise's deviation depends on the votes, so the grid follows the budget.
            estimate = float(on_grid(torch.tensor(estimate, dtype=torch.float64), settings.epsilon))
        evidence = VoteEvidence(
            aggregator=settings.aggregator,
            teachers=self.teachers,
            queries=self.queries,
            answered=int((labels >= 0).sum()),
            estimated_epsilon=estimate,
            own_teacher=not isinstance(settings.teacher, str),
        )
        return Answers(labels, evidence)

    @property
    def _check(self) -> Check | None:
        is_confident = self.settings.aggregator == "confident"
        return Check(AGREEMENT * self.teachers, _CHECK_NOISE * self.noise) if is_confident else None

    @property
    def _most_answers(self) -> int:
        return self.queries if self._check is None else math.ceil(0.7 * self.queries)

    @property
    def _deviation(self) -> float:
        """The noise's deviation in votes.

        For the stable aggregator, it is half the lead at which it starts to answer.
        """
        if self.settings.aggregator == "stable":
            return stable_rule(self.settings.epsilon, self.settings.delta, self.settings.refusals).margin
        return self.noise * (math.sqrt(2) if self.settings.aggregator == "laplace" else 1)

    def _release(self, order: float) -> SmoothRelease:
        """Describe the release of the data-dependent estimate. It takes about a tenth of the budget."""
        return SmoothRelease(beta=0.28 / order, sigma=math.sqrt(11 * order / self.settings.epsilon))

    def _epsilon_at(self, half_noise: float) -> float:
        return replace(self, noise=2 * half_noise).guarantee("row").epsilon(self.settings.delta)

    def _calibrated(self) -> Self:
        epsilon, delta = self.settings.epsilon, self.settings.delta
        if self.settings.aggregator == "stable":
            return self
        best = 1 + 2 * math.log(1 / delta) / epsilon
        for order in [1 + (best - 1) * 0.9**step for step in range(5)] if self.settings.estimate else [None]:
            trial = replace(self, order=order)
            noise = least_noise(trial._epsilon_at, epsilon)
            if order is None or AnswerCost(2 * noise, self.classes, order).is_usable():
                return replace(trial, noise=2 * noise)
        raise InputError(
            "The data-dependent estimate cannot be released at this budget and size. Leave it out."
        )
