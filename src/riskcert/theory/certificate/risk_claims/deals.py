"""Independent values from the counted rows, stored as histograms so that their mean can be bet on."""

from collections.abc import Callable, Iterable
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from riskcert.randomness import Stream
from riskcert.theory.bounds.betting import GRID, Histogram, betting_limit, distance, histogram
from riskcert.theory.bounds.censoring import Kept
from riskcert.theory.certificate.risk_claims.base import Rows
from riskcert.theory.record import Count, Record
from riskcert.theory.rounding import Floats

_DEALS = 32
Indices = NDArray[np.int64]


class Deals(Record):
    """Samples of up to `size` values from 0 to 1, all with one mean."""

    size: Count
    sure: tuple[Histogram, ...] = Field(min_length=1)
    doubtful: tuple[Histogram, ...] = Field(
        description="Of values that censoring may have taken out of each."
    )

    @classmethod
    def of(cls, samples: Iterable[tuple[Floats, NDArray[np.int8]]], size: int) -> Self:
        """Count samples, each of values and their `Kept`."""
        parts = [
            (values[kept == Kept.SURE], values[(kept >= Kept.POSSIBLE) & (kept < Kept.SURE)])
            for values, kept in samples
        ]
        doubtful = tuple(histogram(part) for _, part in parts) if any(len(part) for _, part in parts) else ()
        return cls(size=size, sure=tuple(histogram(part) for part, _ in parts), doubtful=doubtful)

    def least_mean(self, failure: float) -> float:
        return betting_limit(self.sure, failure, doubtful=self.doubtful, size=self.size)

    def is_consistent(self, *, is_whole: bool) -> bool:
        """Say whether these could be counts. Where no row was censored, every sample `is_whole`."""
        every = (*self.sure, *self.doubtful)
        if len(self.doubtful) not in (0, len(self.sure)) or any(
            len(one) != len(GRID) or min(one) < 0 for one in every
        ):
            return False
        spare = self.size - np.sum(self.sure, 1) - np.sum(self.doubtful or [[0]], 1)
        return bool((np.abs(spare) if is_whole else -spare).max() <= 1e-9 * self.size)

    def is_near(self, other: "Deals | None") -> bool:
        """Compare with a recount, on whose machine the last digits may swap a few close pairs."""
        if other is None or (self.size, len(self.sure), len(self.doubtful)) != (
            other.size,
            len(other.sure),
            len(other.doubtful),
        ):
            return False
        return (
            max(map(distance, (*self.sure, *self.doubtful), (*other.sure, *other.doubtful)))
            <= 1e-4 * self.size
        )


def rightly_ranked(scores: Floats, cases: Indices, others: Indices) -> Floats:
    """Give 1 for each pair whose case has the higher score, and a half for a tie."""
    return np.asarray((scores[cases] > scores[others]) + (scores[cases] == scores[others]) / 2)


def dealt(rows: Rows, value: Callable[[Indices, Indices], Floats]) -> Deals:
    """Deal the larger class into blocks, one for each unit of the smaller, several times over.

    `value` scores pairs of a case and another unit from 0 to 1. Each unit's mean over its block is
    independent of the others', and their mean is that of a random pair. Under censoring the cases own the
    blocks, since those are the rows that are mostly in doubt.
    """
    cases, others = (
        np.flatnonzero(side & (rows.kept != Kept.UNKNOWN)) for side in (rows.is_case, ~rows.is_case)
    )
    cases_own = rows.is_censored or len(cases) <= len(others)
    stream, size = Stream.fixed().child("deals"), min(len(cases), len(others))

    def deal() -> tuple[Floats, NDArray[np.int8]]:
        owners, pool = (
            side[stream.permutation(len(side))] for side in (cases, others)[:: 1 if cases_own else -1]
        )
        block = np.arange(len(pool)) % size
        values = value(owners[block], pool) if cases_own else value(pool, owners[block])
        is_sure, is_possible = rows.kept[pool] == Kept.SURE, rows.kept[pool] >= Kept.POSSIBLE
        members = np.bincount(block, is_sure)
        means = np.bincount(block, values * is_sure) / members.clip(1)
        # The most by which any of a block's doubtful members could lower its mean.
        means -= np.bincount(block, (means[block] - values).clip(0) * is_possible * ~is_sure) / (members + 1)
        has_any = np.bincount(block, is_possible) > 0
        most = np.select([members > 0, has_any], [Kept.SURE, Kept.POSSIBLE], Kept.DROPPED)
        return means.clip(0), np.minimum(rows.kept[owners[:size]], most)

    empty = np.zeros(0), np.zeros(0, np.int8)
    return Deals.of([deal() for _ in range(_DEALS)] if size else [empty], size)
