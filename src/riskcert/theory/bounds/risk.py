"""Bounds for a score that rises with the risk: a threshold for a goal, ranking, and predictive values."""

import bisect
import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from riskcert.theory.bounds.tails import clopper_pearson, mean_bound
from riskcert.theory.rounding import float_above, float_below, inflate


def complement_below(rate: float) -> float:
    """Compute 1 - rate, rounded down."""
    return float_below(1 - Fraction(rate))


def squashed(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Map scores on any scale into (0, 1), in order. Every machine rounds this arithmetic alike."""
    return np.asarray(0.5 + scores / (1 + np.abs(scores)) / 2)


def unsquashed(risk: float) -> float:
    """Invert `squashed`, to nine digits.

    >>> unsquashed(squashed(np.array(7.0)))
    7.0
    """
    signed = min(max(2 * risk - 1, -1 + 1e-15), 1 - 1e-15)
    return float(f"{signed / (1 - abs(signed)):.9g}")


def threshold_rank(cases: int, most_missed: float, failure: float) -> int:
    """Find the largest k with P(Binomial(cases, most_missed) <= k - 1) <= failure, or 0 if there is none.

    A threshold at the cases' k-th lowest score misses at most `most_missed` of new cases, with ties too.

    >>> threshold_rank(50, 0.2, 0.025), threshold_rank(16, 0.2, 0.025)
    (5, 0)
    """
    return bisect.bisect_left(
        range(cases), True, key=lambda missed: clopper_pearson(missed, cases, failure) > most_missed
    )


def cases_needed(most_missed: float, failure: float) -> int:
    """Count the cases that a goal needs, if the threshold misses none of them.

    >>> cases_needed(0.01, 0.05)
    299
    """
    return math.ceil(inflate(math.log(failure) / math.log1p(-most_missed)) + 1e-9)


def delong(cases: NDArray[np.float64], others: NDArray[np.float64]) -> tuple[Fraction, float]:
    """Compute the AUC of two classes' scores, and DeLong's estimate of its variance. A tie counts half."""
    cases, others = np.sort(cases), np.sort(others)
    # For each score, twice the number of the other class's scores that are below it.
    of_cases, of_others = (
        np.searchsorted(those, these, "left") + np.searchsorted(those, these, "right")
        for these, those in ((cases, others), (others, cases))
    )
    variance = sum(
        np.var(these / len(those), ddof=min(len(these) - 1, 1)) / len(these)
        for these, those in ((of_cases, of_others), (of_others, of_cases))
    )
    return Fraction(int(of_cases.sum()), 2 * len(cases) * len(others)), float(variance / 4)


def misranking_bound(misranked: float, pairs: int, failure: float) -> float:
    """Bound 1 - AUC, from the smaller class's count and that count times the part of pairs ranked wrongly.

    >>> round(1 - misranking_bound(10, 50, 0.0125), 4)
    0.6175
    """
    if pairs < 1:
        return 1.0
    by_kl = mean_bound(min(float_above(Fraction(misranked) / pairs), 1), pairs, failure)
    return min(by_kl, bentkus_bound(math.ceil(misranked), pairs, failure))


def bentkus_bound(count: int, trials: int, failure: float) -> float:
    """Bound the mean of a sum that is no more spread than a binomial, from a whole number above it."""
    if trials < 1:
        return 1.0
    return clopper_pearson(min(max(count, 0), trials), trials, failure / inflate(math.e))


class OperatingPoint(NamedTuple):
    """Upper limits on the cases missed and the false alarms, and an interval for the prevalence.

    What follows from them needs no further share of the failure budget.
    """

    miss: float
    alarm: float
    least_prevalence: float
    most_prevalence: float

    def error(self) -> float:
        miss, alarm, *prevalences = map(Fraction, self)
        return float_above(max(p * miss + (1 - p) * alarm for p in prevalences))

    def ppv(self) -> float:
        miss, alarm, p, _ = map(Fraction, self)
        return _part_below(p * (1 - miss), (1 - p) * alarm)

    def npv(self) -> float:
        miss, alarm, _, p = map(Fraction, self)
        return _part_below((1 - p) * (1 - alarm), p * miss)


def _part_below(right: Fraction, wrong: Fraction) -> float:
    return float_below(right / (right + wrong)) if right else 0.0
