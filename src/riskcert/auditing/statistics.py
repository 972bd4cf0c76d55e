"""Turn an attacker's scores into ROC curves, guesses and findings. None is a guarantee, or private."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special, stats

from riskcert.theory.bounds.audits import one_run_lower_bound, one_run_p_value, trials_lower_bound
from riskcert.theory.bounds.risk import delong
from riskcert.theory.bounds.tails import clopper_pearson
from riskcert.theory.certificate.spending import Point, best_attack
from riskcert.theory.record import Record

Scores = NDArray[np.float64]
SizedTest = Literal["one-run", "trials"]

# The part of the canaries that is guessed, and its part of the failure probability. Few guesses suit a
# small epsilon, and many a large one.
_GUESSED = ((0.04, 0.7), (0.2, 0.1), (0.8, 0.2))
_SIZES = tuple(digit * 10**power for power in range(1, 5) for digit in range(1, 10))


@dataclass(frozen=True, eq=False)
class Roc:
    """A ROC curve, as counts of positives at each threshold, from none to all. Ties count together."""

    true_positives: NDArray[np.int64]
    false_positives: NDArray[np.int64]

    @classmethod
    def of(cls, scores: ArrayLike, is_member: NDArray[np.bool_]) -> Self:
        levels, places = np.unique(-np.asarray(scores, np.float64), return_inverse=True)
        counts = (
            np.bincount(places[side] + 1, minlength=len(levels) + 1) for side in (is_member, ~is_member)
        )
        return cls(*map(np.cumsum, counts))

    @property
    def members(self) -> int:
        return int(self.true_positives[-1])

    @property
    def non_members(self) -> int:
        return int(self.false_positives[-1])

    def counts_at(self, rate: float) -> tuple[int, int]:
        """Count the most true positives within this false-positive rate, and the false ones they take."""
        named = self.true_positives[self.false_positives / self.non_members <= rate].max(initial=0)
        return int(named), int(self.false_positives[self.true_positives == named].min())

    def interval_at(self, rate: float, failure: float) -> tuple[float, float]:
        """Bound the true-positive rate at the threshold whose true rate of false positives is `rate`.

        Half of `failure` is for where that threshold lies among the non-members, and half for the members.
        """
        fewest, most = stats.binom.interval(1 - failure / 2, self.non_members, rate)
        low, high = (self.counts_at(false / self.non_members)[0] for false in (fewest - 1, most))
        most_missed = clopper_pearson(self.members - low, self.members, failure / 4)
        return 1 - most_missed, clopper_pearson(high, self.members, failure / 4)

    def area(self, failure: float = 0.05) -> tuple[float, float, float]:
        """Return the AUC, and the ends of DeLong's interval for its logit."""
        ranks = -np.arange(len(self.true_positives) - 1.0)
        exact, variance = delong(
            *(ranks.repeat(np.diff(n)) for n in (self.true_positives, self.false_positives))
        )
        area = float(exact)
        if not 1e-12 < area < 1 - 1e-12:  # so many independent pairs all fell one way
            reach = clopper_pearson(0, min(self.members, self.non_members), failure / 2)
            return area, max(0.0, area - reach), min(1.0, area + reach)
        reach = -float(special.ndtri(failure / 2)) * math.sqrt(variance) / (area * (1 - area))
        low, high = special.expit(special.logit(area) + np.array([-reach, reach])).tolist()
        return area, low, high


def non_members_needed(rate: float) -> int:
    """Return the fewest non-members for which the rate allows one false positive."""
    return math.ceil(1 / rate - 1e-9)


class RateFinding(Record):
    """An attack at its best threshold within one rate of false positives."""

    false_positive_rate: float
    true_positive_rate: float
    interval: tuple[float, float]
    true_positives: int
    false_positives: int
    allowed: float | None

    @classmethod
    def of(cls, roc: Roc, rate: float, curve: Sequence[Point], failure: float) -> Self:
        named, false = roc.counts_at(rate)
        return cls(
            false_positive_rate=rate,
            true_positive_rate=named / roc.members,
            interval=roc.interval_at(rate, failure),
            true_positives=named,
            false_positives=false,
            allowed=best_attack(curve, rate) if curve else None,
        )


class AttackFinding(Record):
    """One membership attack's AUC with its interval, and what it found at each false-positive rate."""

    auc: float
    auc_interval: tuple[float, float]
    rates: tuple[RateFinding, ...]

    @classmethod
    def of(cls, roc: Roc, rates: Sequence[float], curve: Sequence[Point], failure: float) -> Self:
        area, low, high = roc.area(failure)
        rate_findings = tuple(RateFinding.of(roc, rate, curve, failure) for rate in rates)
        return cls(auc=area, auc_interval=(low, high), rates=rate_findings)


class Guessing(Record):
    """Guesses at which canaries were there, and the lower limit on epsilon that they give."""

    guesses: int
    correct: int
    lower_bound: float


class EpsilonTest(Record):
    """One way of testing epsilon, with the noise as it is and without it. `size` is canaries or trainings."""

    kind: Literal["one-run", "trials", "own-units"]
    size: int
    result: Guessing
    control: Guessing


class Findings(Record):
    """All that an audit found.

    The lower bounds hold together with probability `confidence`. Each interval is for itself alone.
    """

    method: str | None
    confidence: float
    epsilon: float | None
    delta: float | None
    members: int
    non_members: int
    shadows: int
    attacks: dict[str, AttackFinding]
    tests: tuple[EpsilonTest, ...]
    notes: tuple[str, ...]
    longest_gradient: float | None = None  # in clips, on the model's own path

    @property
    def epsilon_lower_bound(self) -> float | None:
        return max((test.result.lower_bound for test in self.tests), default=None)

    @property
    def control_lower_bound(self) -> float | None:
        return max((test.control.lower_bound for test in self.tests), default=None)

    @property
    def ok(self) -> bool:
        """Whether the claimed epsilon stands unrefuted, and no gradient escaped its clip."""
        return self.clips and (self.epsilon is None or (self.epsilon_lower_bound or 0) <= self.epsilon)

    @property
    def clips(self) -> bool:
        return (self.longest_gradient or 0) <= 1.001

    @property
    def has_power(self) -> bool:
        """Whether the tests would have refuted the claim if there had been no noise."""
        return (self.control_lower_bound or 0) > (self.epsilon or 0)


def guess_one_run(scores: Scores, included: NDArray[np.bool_], delta: float, failure: float) -> Guessing:
    """Bound epsilon from one run, by guessing the highest scores in, and as many of the lowest out."""
    ranked, guesses = included[np.argsort(scores, kind="stable")], []
    for part, share in _GUESSED:
        each = int(part * len(ranked) / 2)
        correct = int((~ranked[:each]).sum() + ranked[len(ranked) - each :].sum())
        bound = one_run_lower_bound(len(ranked), 2 * each, correct, delta, share * failure)
        guesses.append(Guessing(guesses=2 * each, correct=correct, lower_bound=bound))
    return max(guesses, key=lambda guessing: guessing.lower_bound)


def guess_trials(absent: Scores, present: Scores, delta: float, failure: float) -> Guessing:
    """Bound epsilon from repeated trainings. The first quarter chooses the threshold, and is not counted."""

    def guessing(absent: Scores, present: Scores, threshold: float) -> Guessing:
        false, missed = int((absent > threshold).sum()), int((present <= threshold).sum())
        bound = trials_lower_bound(false, len(absent), missed, len(present), delta, failure)
        return Guessing(guesses=2 * len(absent), correct=2 * len(absent) - false - missed, lower_bound=bound)

    def promise(threshold: float) -> tuple[float, int]:
        outcome = guessing(absent[:cut], present[:cut], threshold)
        return outcome.lower_bound, outcome.correct

    cut = max(1, len(absent) // 4)
    seen = np.unique([absent[:cut], present[:cut]])
    between = (seen[1:] + seen[:-1]) / 2 if len(seen) > 1 else seen
    return guessing(absent[cut:], present[cut:], max(between[:: 1 + len(between) // 200], key=promise))


def size_needed(kind: SizedTest, epsilon: float, delta: float, failure: float) -> int | None:
    """Estimate the fewest canaries, or pairs of trainings, at which perfect guesses refute `epsilon`."""

    def is_enough(size: int) -> bool:
        if kind == "trials":
            return guess_trials(np.zeros(size), np.ones(size), delta, failure).lower_bound > epsilon
        counts = ((2 * int(part * size / 2), share) for part, share in _GUESSED)
        return any(one_run_p_value(size, n, n, epsilon, delta) < share * failure for n, share in counts)

    return next((size for size in _SIZES if is_enough(size)), None)
