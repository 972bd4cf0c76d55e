"""What claims read from a table beside its labels: another score, and each patient's follow-up."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from riskcert.data.dataset import Dataset, table_of
from riskcert.data.schema import FollowUp
from riskcert.data.tables import cells
from riskcert.data.tables.table import Table
from riskcert.data.units import Indices, Units
from riskcert.data.value_labels import with_numbers
from riskcert.errors import InputError
from riskcert.randomness import Stream
from riskcert.theory.bounds.censoring import Outcomes

# A column's name and numbers, by the `field` of the claim that reads it.
ClaimColumns = Mapping[str, tuple[str, NDArray[np.float64]]]


def read_claim_columns(data: Dataset, names: Mapping[str, str]) -> ClaimColumns:
    if (table := table_of(data.inputs)) is None:
        if names:
            raise InputError(f"The claims need the columns {list(names.values())}. Give a table with them.")
        return {}
    return {claim: (name, _numbers(table, name)) for claim, name in names.items()}


def _numbers(table: Table, name: str) -> NDArray[np.float64]:
    if cells.holds_answers(text := table.column(name)):
        codes = cells.to_codes(text, ("no", "yes"))
        values = np.where(codes < 0, np.nan, codes)
    else:
        values = with_numbers(table, name).measures(name).values
    if (wrong := ~(np.abs(values) < 1e9)).any():
        raise InputError(
            f"{table.describe_first(name, wrong)}. Give every row a number there. Where a score was not "
            "taken, give the one that is then assumed in practice."
        )
    return values


@dataclass(frozen=True, eq=False)
class Censoring:
    """Some rows' outcomes in time, with those of one row of every unit, which show how censoring runs."""

    declared: FollowUp
    outcomes: Outcomes
    unit_of_row: Indices
    cohort: Outcomes

    @classmethod
    def of(cls, data: Dataset) -> Self | None:
        if data.endings is None or (declared := data.schema.follow_up) is None:
            return None
        outcomes, order = Outcomes(*data.endings, declared.horizon), np.arange(len(data))
        units = Units.arrange(order, order, data.unit_of_row)
        rows = units.inputs[units.random_rows(Stream.fixed().child("cohort").uniform(len(units)))]
        return cls(declared, outcomes, data.unit_of_row, outcomes.take(rows))

    def take(self, rows: Indices) -> "Censoring":
        return replace(self, outcomes=self.outcomes.take(rows), unit_of_row=self.unit_of_row[rows])

    def cohort_with_rows(self) -> Outcomes:
        """Let these rows stand for their units, so that the band reads no other row of a counted unit."""
        arrays = [part.copy() for part in self.cohort[:3]]
        for array, own in zip(arrays, self.outcomes[:3], strict=True):
            array[self.unit_of_row] = own
        return Outcomes._make([*arrays, self.cohort.horizon])
