"""Slices: sets of rows that are fixed before the counted units are read, and bounds on a rate within one.

A class is a slice. So are a class within a group, and a range of a fixed model's score.
"""

from collections.abc import Callable
from fractions import Fraction
from typing import Self

from pydantic import model_validator

from riskcert.errors import InputError
from riskcert.theory.bounds.noisy_counts import sum_margin
from riskcert.theory.bounds.noisy_rates import NoiseSum, NoisyRate
from riskcert.theory.bounds.risk import complement_below
from riskcert.theory.bounds.tails import clopper_pearson
from riskcert.theory.record import Count, Record
from riskcert.theory.rounding import float_above, float_below


class Slice(Record):
    """The units in a slice that had an event, such as a mistake, and the others. Both may have noise."""

    events: int
    others: int
    cells: tuple[Count, Count] = (1, 1)  # how many published counts were added up to give each
    # Under censoring those two are estimates, and the bounds rest on the fewest and the most of each.
    fewest: tuple[Count, Count] | None = None
    most: tuple[Count, Count] | None = None

    @property
    def units(self) -> int:
        return max(self.events, 0) + max(self.others, 0)

    @property
    def rate(self) -> float | None:
        """The part of the units that had the event, or None if the slice is empty."""
        return max(self.events, 0) / self.units if self.units else None

    def flipped(self) -> "Slice":
        """Swap the two counts, so that an upper bound gives a lower one."""
        fewest, most = (ends and ends[::-1] for ends in (self.fewest, self.most))
        return Slice(events=self.others, others=self.events, cells=self.cells[::-1], fewest=fewest, most=most)

    @property
    def span(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """The fewest events and others that there can be, and the most."""
        return self.fewest or (self.events, self.others), self.most or (self.events, self.others)

    @model_validator(mode="after")
    def _require_between(self) -> Self:
        if not all(a <= b <= c for a, c, b in zip(*self.span, (self.events, self.others), strict=True)):
            raise ValueError("a count is outside its own limits")
        return self


# An upper bound on a slice's true rate, at a failure probability. That of an empty slice is 1.
SliceBound = Callable[[Slice, float], float]


def part_of(failure: float, parts: int) -> float:
    """Split a failure probability equally, rounding down."""
    return float_below(Fraction(failure) / parts)


def exact_rate(counts: Slice) -> float:
    """Give the rate in a slice whose counts are exact, rounded up, or 1 if it is empty."""
    if min(counts.events, counts.others) < 0:
        raise InputError("An exact count is negative.")
    return float_above(Fraction(counts.events, counts.units)) if counts.units else 1.0


def exact_bound(counts: Slice, failure: float) -> float:
    """Bound a held-out slice's rate from its exact counts."""
    (_, others), (events, _) = counts.span
    worst = Slice(events=events, others=others)
    return clopper_pearson(events, worst.units, failure) if exact_rate(worst) < 1 else 1.0


def noisy_bound(epsilon: float) -> SliceBound:
    """Make the bound for counts with geometric noise: one tail in a small slice, and margins in a large one.

    The slice's true size picks the form. Where its interval leaves that open, the looser of the two is taken.
    """

    def bound(counts: Slice, failure: float) -> float:
        rate, least, most, left = _noisy_rate(counts, epsilon, failure)
        # At this size, the margins cost about what Chernoff's bound loses beside Clopper and Pearson's.
        large = 3 * sum(_margins(counts, epsilon, left)) ** 2
        by_tail = rate.upper_limit(most, left) if least < large else 0.0
        return max(by_tail, margin_bound(epsilon)(counts, left) if most >= large else 0.0)

    return bound


def noisy_test(epsilon: float, limit: float) -> SliceBound:
    """Make a bound that is either `limit` or 1. With only one rate to test, it can sum the exact tail."""

    def bound(counts: Slice, failure: float) -> float:
        rate, least, most, left = _noisy_rate(counts, epsilon, failure)
        # Both are upper limits on one chance, and Chernoff's is the quicker.
        is_below = most > 0 and (
            rate.chernoff_tail(limit, most) <= left or rate.binomial_tail(limit, least, most) <= left
        )
        return limit if is_below else 1.0

    return bound


def _noisy_rate(counts: Slice, epsilon: float, failure: float) -> tuple[NoisyRate, int, int, float]:
    """Give the counts with their noises, an interval for their true total, and the failure that is left."""
    each, total = part_of(failure, 20), counts.events + counts.others
    reach = sum_margin(epsilon, sum(counts.cells), each)
    noises = (
        NoiseSum(epsilon, counts.cells[0], in_events=True, in_total=True),
        NoiseSum(epsilon, counts.cells[1], in_events=False, in_total=True),
    )
    left = float_below(Fraction(failure) * 9 / 10)
    return NoisyRate(counts.events, total, noises), total - reach, total + reach, left


def _margins(counts: Slice, epsilon: float, failure: float) -> list[int]:
    # Each of the two counts' noise takes an eighth of the share.
    return [sum_margin(epsilon, cells, part_of(failure, 8)) for cells in counts.cells]


def margin_bound(epsilon: float) -> SliceBound:
    """Make a bound that moves both noisy counts against the model by their margins."""

    def bound(counts: Slice, failure: float) -> float:
        up, down = _margins(counts, epsilon, failure)
        moved = Slice(events=max(counts.events + up, 0), others=max(counts.others - down, 0))
        return exact_bound(moved, float_below(Fraction(failure) * 3 / 4))

    return bound


def interval(bound: SliceBound, counts: Slice, failure: float) -> tuple[float, float]:
    """Bound a slice's rate on both sides."""
    each = part_of(failure, 2)
    return complement_below(bound(counts.flipped(), each)), bound(counts, each)
