"""Encoded rows in a random order of units. Every split is a cut in that order, so none shares a unit."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Units:
    """Encoded rows, sorted by unit: unit `u` owns the rows from `starts[u]` up to `starts[u + 1]`."""

    inputs: NDArray[Any]
    labels: Indices
    starts: Indices
    class_weights: tuple[float, ...] | None = None  # for training only

    @classmethod
    def arrange(cls, inputs: NDArray[Any], labels: Indices, unit_of_row: Indices) -> Self:
        """Sort rows by their unit's number, keeping their order within a unit."""
        rows = np.argsort(unit_of_row, kind="stable")
        return cls(inputs[rows], labels[rows], np.concatenate([[0], np.bincount(unit_of_row).cumsum()]))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def cut(self, units: int) -> tuple["Units", "Units"]:
        """Split into the first `units` units and all the others."""
        row = self.starts[units]
        return (
            Units(self.inputs[:row], self.labels[:row], self.starts[: units + 1], self.class_weights),
            Units(self.inputs[row:], self.labels[row:], self.starts[units:] - row, self.class_weights),
        )

    def for_validation(self) -> tuple["Units", "Units"]:
        """Split into a few units to validate on and the rest to fit on. Too few units serve as both."""
        validation, fitting = self.cut(min(5000, len(self) // 7))
        return (validation, fitting) if len(validation) else (self, self)

    def take(self, units: Indices) -> "Units":
        """Select the listed units, in that order."""
        rows, place = self.rows_of(units)
        starts = np.concatenate([[0], np.bincount(place).cumsum()])
        return Units(self.inputs[rows], self.labels[rows], starts, self.class_weights)

    def as_one(self) -> "Units":
        """Treat all the rows as one unit."""
        return Units(self.inputs, self.labels, self.starts[[0, -1]], self.class_weights)

    def followed_by(self, others: "Units") -> "Units":
        starts = np.concatenate([self.starts, others.starts[1:] + self.starts[-1]])
        inputs = np.concatenate([self.inputs, others.inputs])
        labels = np.concatenate([self.labels, others.labels])
        return Units(inputs, labels, starts, self.class_weights)

    @cached_property
    def sizes(self) -> Indices:
        """Each unit's number of rows."""
        return np.diff(self.starts)

    @cached_property
    def unit_of_row(self) -> Indices:
        return np.repeat(np.arange(len(self)), self.sizes)

    @cached_property
    def row_weights(self) -> NDArray[np.float64]:
        """Weights with mean 1 under which every unit counts the same."""
        weights: NDArray[np.float64] = len(self.labels) / len(self) / self.sizes[self.unit_of_row]
        return weights

    @property
    def training_weights(self) -> NDArray[np.float64]:
        """The row weights times their classes' weights, rescaled to mean 1."""
        if self.class_weights is None:
            return self.row_weights
        weights: NDArray[np.float64] = self.row_weights * np.array(self.class_weights)[self.labels]
        return weights / float(weights.mean())

    def random_rows(self, uniforms: NDArray[np.float64]) -> Indices:
        """Pick one row of each unit, by that unit's number in (0, 1]."""
        return self.starts[:-1] + np.ceil(uniforms * self.sizes).astype(np.int64) - 1

    def rows_of(self, units: Indices) -> tuple[Indices, Indices]:
        """List the rows of `units`, which may repeat, and for each row its unit's place in that list."""
        sizes = self.sizes[units]
        place = np.repeat(np.arange(len(units)), sizes)
        within = np.arange(len(place)) - (sizes.cumsum() - sizes)[place]
        return self.starts[units][place] + within, place
