"""Censored follow-up: a band for the chance of being followed, and the thinning that undoes censoring.

G(t) is the chance that a unit's censoring comes at time t or later. At a tie, an event is seen.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from riskcert.theory.rounding import Floats

Flags = NDArray[np.bool_]
_ROUNDING = 1e-9


class Kept(IntEnum):
    """How far a row belongs to the thinned sample. Each level from `POSSIBLE` on implies those before it."""

    UNKNOWN = -1  # its class is not known
    DROPPED = 0
    POSSIBLE = 1
    ESTIMATED = 2
    SURE = 3


class Outcomes(NamedTuple):
    """When each follow-up ended, and whether in the event or in a competing one, up to a `horizon`."""

    time: Floats
    is_event: Flags
    is_competing: Flags
    horizon: float

    def take(self, rows: NDArray[np.int64] | Flags) -> "Outcomes":
        return Outcomes(self.time[rows], self.is_event[rows], self.is_competing[rows], self.horizon)

    @property
    def is_known(self) -> Flags:
        """Whether each row is known to have had the event by the horizon, or known not to."""
        return self.is_event | self.is_competing | (self.time >= self.horizon)

    def followed(self, times: Floats) -> Floats:
        """Estimate G by Kaplan and Meier's product."""
        return np.exp(self._log_product(times, -1))

    def band(self, times: Floats, failure: float) -> tuple[Floats, Floats]:
        """Bound G from below and above, at all times up to the horizon at once."""
        powers = {max(1, len(self.time) // 3**step) for step in range(1, 6)}
        nats = math.log(2 * len(powers) / failure) + _ROUNDING * len(self.time)
        lower, upper = np.zeros(len(times)), np.ones(len(times))
        for power in powers:
            upper = np.minimum(upper, np.exp((nats - self._log_product(times, power)) / power))
            if power <= (self.time >= self.horizon).sum():
                lower = np.maximum(lower, np.exp((self._log_product(times, -power) - nats) / power))
        return lower, upper

    def incidence(self, times: Floats) -> Floats:
        """Estimate the risk by each time: Aalen and Johansen's, which with one event is Kaplan-Meier's."""
        order = np.argsort(self.time)
        masses = np.divide(1, self.followed(self.time), out=np.zeros(len(order)), where=self.is_event)[
            order
        ].cumsum() / max(len(order), 1)
        return np.concatenate([[0], masses])[np.searchsorted(self.time[order], times, "right")]

    def _log_product(self, times: Floats, power: int) -> Floats:
        """Sum ln(1 + power / Y) over the censorings before each time, with Y the number still followed."""
        is_censored = ~(self.is_event | self.is_competing)
        order = np.lexsort((is_censored, self.time))
        places = np.flatnonzero(is_censored[order] & (self.time[order] < self.horizon))
        with np.errstate(divide="ignore"):
            sums = np.log1p(power / (len(order) - places)).cumsum()
        return np.concatenate([[0], sums])[np.searchsorted(self.time[order][places], times, "left")]


def thinned(rows: Outcomes, cohort: Outcomes, uniforms: Floats, failure: float) -> NDArray[np.int8]:
    """Give each row's `Kept`, by its own uniform number and the band of a `cohort` that has one row a unit.

    Keeping a row that ended at T with probability G(horizon) / G(T) would leave a sample of the population.
    Outside `failure`, that sample has every sure row, and only possible ones.
    """
    times = np.append(np.minimum(rows.time, rows.horizon), rows.horizon)
    (lower, upper), estimate = cohort.band(times, failure), cohort.followed(times)
    is_possible = uniforms * lower[:-1] <= upper[-1]
    is_sure = (uniforms * upper[:-1] <= lower[-1]) | (rows.time >= rows.horizon)
    is_estimated = is_sure | (is_possible & (uniforms * estimate[:-1] <= estimate[-1]))
    kept = np.select(
        [is_sure, is_estimated, is_possible], [Kept.SURE, Kept.ESTIMATED, Kept.POSSIBLE], Kept.DROPPED
    )
    return np.where(rows.is_known, kept, Kept.UNKNOWN).astype(np.int8)


def censoring_gap(first: Outcomes, second: Outcomes, failure: float) -> float:
    """Measure how far two groups' bands are from meeting, as a part of G.

    If the groups share one G, it is above 0 with probability at most `failure`.
    """
    if not (len(first.time) and len(second.time)):
        return 0.0
    times = np.unique(np.minimum(np.concatenate([first.time, second.time]), first.horizon))
    (low, high), (other_low, other_high) = (group.band(times, failure / 2) for group in (first, second))
    return max(float(np.maximum(low / other_high, other_low / high).max()) - 1, 0.0)
