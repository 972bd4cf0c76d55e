"""Mistakes, counted in integers so that an error rate is exact."""

from fractions import Fraction
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from riskcert.errors import InputError
from riskcert.theory.bounds.betting import Histogram, histogram
from riskcert.theory.record import Count, PositiveCount, Record
from riskcert.theory.rounding import float_above

_RESOLUTION = 2**24


class Group(Record):
    """The visits to units that have the same number of rows, and the rows among them that were wrong."""

    rows_per_unit: PositiveCount
    visits: PositiveCount
    mistakes: Count


class Tally(Record):
    """Mistakes on `units` units. A unit's loss is the mean 0-1 loss of its rows.

    A fixed network visits each unit once, and so does each SGLD chain's. A Gaussian classifier gets
    new weights at every visit, and visits all units equally often, or units picked uniformly at random.
    """

    units: Count
    groups: tuple[Group, ...]
    resolution: PositiveCount = 1  # what a loss of 1 counts as, so that smaller losses are integers too
    histogram: Histogram | None = Field(
        default=None, description="The units whose loss is 0, 0.05 and so on up to 1, for a bound by betting."
    )

    @classmethod
    def count(cls, wrong: NDArray[Any], visit: NDArray[np.int64], units: int, *, bins: bool = False) -> Self:
        """Tally rows, given each one's visit, and whether it was wrong or else its loss in [0, 1].

        With `bins`, it keeps a histogram of the visits' losses.
        """
        resolution = 1 if wrong.dtype == bool else _RESOLUTION
        rows = np.bincount(visit)
        mistakes = np.bincount(visit, np.ceil(wrong.astype(np.float64) * resolution))
        groups = (
            Group(
                rows_per_unit=int(k), visits=int((rows == k).sum()), mistakes=int(mistakes[rows == k].sum())
            )
            for k in np.unique(rows[rows > 0])
        )
        losses = histogram(mistakes[rows > 0] / rows[rows > 0] / resolution) if bins else None
        return cls(units=units, groups=tuple(groups), resolution=resolution, histogram=losses)

    @property
    def visits(self) -> int:
        return sum(group.visits for group in self.groups)

    @property
    def mistakes(self) -> int:
        return sum(group.mistakes for group in self.groups)

    @property
    def error(self) -> float:
        """The mean loss of a visit, rounded up, or 1 if there was none."""
        if any(
            group.mistakes > group.visits * group.rows_per_unit * self.resolution for group in self.groups
        ):
            raise InputError("A tally has more mistakes than rows.")
        losses = sum((Fraction(group.mistakes, group.rows_per_unit) for group in self.groups), Fraction())
        return float_above(losses / self.visits / self.resolution) if self.groups else 1.0

    def flipped(self) -> Self:
        """Count the successes in place of the mistakes, so that an upper bound gives a lower one."""
        groups = (
            g.model_copy(update={"mistakes": g.visits * g.rows_per_unit * self.resolution - g.mistakes})
            for g in self.groups
        )
        return self.model_copy(
            update={"groups": tuple(groups), "histogram": self.histogram and self.histogram[::-1]}
        )


class Errors(Record):
    """A predictor's mistakes, overall and on each class's rows."""

    overall: Tally
    by_class: tuple[Tally, ...]
    other_losses: tuple[Tally, ...] = Field(
        default=(), description="Of several named losses, each after the first."
    )

    @property
    def by_loss(self) -> tuple[Tally, ...]:
        return self.overall, *self.other_losses
