"""Count a model's mistakes in each period, with each person in one period only."""

import hashlib
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from riskcert.data.dataset import Dataset, table_of
from riskcert.data.tables.cells import canonical_id
from riskcert.data.tables.periods import Periods
from riskcert.data.units import Indices
from riskcert.theory.certificate.monitoring import Counts, Period, WatchedRate

Flags = NDArray[np.bool_]


def first_rows(data: Dataset, periods: Periods) -> Indices:
    """Pick each unit's earliest row, so that later rows change nothing.

    A hash of the unit's id picks among rows of the same time, since a file may be sorted by its outcomes.
    """
    earliest = np.full(data.units, np.inf)
    np.minimum.at(earliest, data.unit_of_row, periods.times)
    rows = np.flatnonzero(periods.times == earliest[data.unit_of_row])
    rows = rows[data.unit_of_row[rows].argsort(kind="stable")]
    ties = np.bincount(data.unit_of_row[rows])
    places = ties.cumsum() - ties
    if (table := table_of(data.inputs)) is not None and data.schema.unit is not None:
        ids = table.column(data.schema.unit)
        for unit in np.flatnonzero(ties > 1):
            digest = hashlib.sha256(canonical_id(ids[int(rows[places[unit]])]).encode()).digest()
            places[unit] += int.from_bytes(digest) % int(ties[unit])
    picked: Indices = rows[places]
    return picked


def count_periods(
    periods: Periods,
    rows: Indices,
    rates: Collection[WatchedRate],
    is_wrong: Flags,
    is_case: Flags | None,
    is_known: Flags | None = None,
) -> tuple[Period, ...]:
    """Count the listed rows by period. The arrays cover every row, and only two classes have `is_case`.

    A row whose class is not known counts in the model's favour: as a case if it was flagged, and otherwise
    as a cleared non-case. That can only lower the evidence.
    """
    everyone = np.ones_like(is_wrong)
    is_known = everyone if is_known is None else is_known

    def by_period(where: Flags) -> list[int]:
        return list(map(int, np.bincount(periods.of_row[rows[where[rows]]], minlength=len(periods.names))))

    slices: dict[WatchedRate, Flags] = {"error": everyone}
    flagged = None
    if is_case is not None:
        is_flagged = is_case ^ is_wrong
        is_case = np.where(is_known, is_case, is_flagged)
        slices, flagged = slices | {"sensitivity": is_case, "specificity": ~is_case}, by_period(is_flagged)
    patients = {rate: by_period(slices[rate]) for rate in rates}
    mistakes = {rate: by_period(slices[rate] & is_wrong & is_known) for rate in rates}
    unknown = by_period(~is_known)
    return tuple(
        Period(
            name=name,
            counts={rate: Counts(patients=patients[rate][at], mistakes=mistakes[rate][at]) for rate in rates},
            flagged=None if flagged is None else flagged[at],
            unknown=unknown[at],
        )
        for at, name in enumerate(periods.names)
    )
