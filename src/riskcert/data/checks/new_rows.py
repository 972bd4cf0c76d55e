"""Mark new rows whose values the model does not know, and refuse a file that has too many of them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import special

from riskcert.data.dataset import Inputs
from riskcert.data.encoding import level_codes, numbers_of
from riskcert.data.measurements import SENTINELS, as_declared
from riskcert.data.schema import Column, ColumnProfile, Profile, Schema, TableInputs
from riskcert.data.tables import cells
from riskcert.data.tables.table import Table
from riskcert.data.vouching import REAL_VALUES, as_in_table, option

Flags = NDArray[np.bool_]

_MISSING, _UNKNOWN_LEVEL = "missing", "unknown level"
_CODE, _OUT_OF_RANGE = "code for a missing value", "far out of range"
_FIXES = {
    _MISSING: "Training seldom or never saw it missing. Fill the values in.",
    _UNKNOWN_LEVEL: "The model does not know that level. Check the spelling.",
    _CODE: "That looks like a code for a missing value. Leave such cells empty, or fill them in.",
    _OUT_OF_RANGE: "That is far from the values that the model knows. Check the unit of measurement.",
}
_FALSE_ALARM = 1e-6
# A file is refused only if its part of doubtful rows is higher than the certified data's by this much.
_CLEARLY_MORE = 0.05
# Fewer doubtful rows than this can be read one by one, from their marks.
_LEAST_REFUSED = 10
# A private run keeps no profile, and nor do some stored ones. Their data is taken to have had this part.
_ASSUMED_PART = 0.2


@dataclass(frozen=True, eq=False)
class NewRows:
    """Rows, beside what a model knows: its schema, the gaps that training saw, and its data's profile."""

    inputs: Inputs
    schema: Schema
    seen_missing: Sequence[str] | None = None
    profile: Profile | None = None

    @cached_property
    def doubts(self) -> dict[str, dict[str, Flags]]:
        """For each column that has any doubt, the rows to which each reason applies."""
        reasons = {column.name: self._doubts(column) for column in self._columns}
        return {name: rows for name, rows in reasons.items() if rows}

    def by_row(self) -> list[dict[str, str]]:
        """Give each row's doubts, as the reason for each column."""
        marks: list[dict[str, str]] = [{} for _ in range(len(self.inputs))]
        for name, reasons in self.doubts.items():
            for reason, rows in reasons.items():
                for row in np.flatnonzero(rows):
                    marks[row][name] = reason
        return marks

    def notices(self) -> Iterator[str]:
        """Describe each column's doubtful rows, unless the certified data had such rows too."""
        for name in self.doubts:
            if self.profile is None or not self.profile.columns[name].doubtful:
                yield f"{self._describe(name)} The answers for those rows may be far off."

    def findings(self, vouched: Sequence[str] = ()) -> Iterator[str]:
        """Give a finding for each column that has clearly more doubtful rows than the certified data had."""
        vouched = as_in_table(vouched, self.inputs) if isinstance(self.inputs, Table) else ()
        for column in (column for column in self._columns if column.name in self.doubts):
            name, reasons = column.name, self.doubts[column.name]
            # With no record of the gaps, a column that flags them may always have been mostly empty.
            may_be_usual = {_MISSING} if self.seen_missing is None and column.flag_missing else set()
            doubtful = sum(int(rows.sum()) for reason, rows in reasons.items() if reason not in may_be_usual)
            is_vouched = REAL_VALUES + self._table.column(name).name in vouched
            if not is_vouched and self._is_too_many(name, doubtful):
                yield (
                    f"{self._describe(name)} The certified data had far fewer such rows, so its certificate "
                    f"is not about these. If they are as you mean them, pass {option(REAL_VALUES, name)}."
                )

    @cached_property
    def _columns(self) -> tuple[Column, ...]:
        columns = self.schema.inputs.columns if isinstance(self.inputs, Table) else ()
        return tuple(column for column in columns if column.levels != ())

    @cached_property
    def _table(self) -> Table:
        assert isinstance(self.inputs, Table)
        return as_declared(self.inputs, self._columns)

    def _doubts(self, column: Column) -> dict[str, Flags]:
        if column.range is None:
            codes = level_codes(self._table, column)
            gaps, reasons = codes == cells.MISSING, {_UNKNOWN_LEVEL: codes == cells.UNKNOWN}
        else:
            values, gaps = self._table.measures(column.name, date=column.date)
            low, high = self._extent(column) or (-math.inf, math.inf)
            is_far, is_code = (values < low) | (values > high), np.isin(values, list(SENTINELS))
            reasons = {_CODE: is_far & is_code, _OUT_OF_RANGE: is_far & ~is_code}
        if self.seen_missing is None:
            is_familiar = column.flag_missing and gaps.mean() <= 0.5
        else:
            is_familiar = column.name in self.seen_missing
        reasons |= {} if is_familiar else {_MISSING: gaps}
        return {reason: rows for reason, rows in reasons.items() if rows.any()}

    def _extent(self, column: Column) -> tuple[float, float] | None:
        if self.profile is not None:
            return self.profile.columns[column.name].extent
        return None if column.range is None or column.date else _beyond_range(*column.range)

    def _is_too_many(self, name: str, doubtful: int) -> bool:
        rows = len(self.inputs)
        if self.profile is None:
            usual, chance = _ASSUMED_PART, special.bdtrc(doubtful - 1, rows, _ASSUMED_PART)
        else:
            before, certified = self.profile.columns[name].doubtful, self.profile.rows
            # Each doubtful row of either set is as likely to be new as any row is.
            usual = before / certified
            chance = special.bdtrc(doubtful - 1, doubtful + before, rows / (rows + certified))
        return bool(
            doubtful >= _LEAST_REFUSED and doubtful / rows > usual + _CLEARLY_MORE and chance < _FALSE_ALARM
        )

    def _describe(self, name: str) -> str:
        reason, rows = max(self.doubts[name].items(), key=lambda item: item[1].sum())
        return f"{self._table.describe_first(name, rows)}. {_FIXES[reason]}"


def profile_of(inputs: Inputs, schema: Schema, seen_missing: Sequence[str]) -> Profile | None:
    """Record how far a table's numbers reach, and how many of its own rows are doubtful."""
    if not (isinstance(inputs, Table) and isinstance(schema.inputs, TableInputs)):
        return None
    inputs = as_declared(inputs, schema.inputs.columns)
    extents = {column.name: _extent_in(inputs, column) for column in schema.inputs.columns}
    columns = {name: ColumnProfile(extent=extent, doubtful=0) for name, extent in extents.items()}
    # The extents come first, since they decide which rows are doubtful.
    doubts = NewRows(inputs, schema, seen_missing, Profile(rows=len(inputs), columns=columns)).doubts
    for name, reasons in doubts.items():
        doubtful = sum(rows.sum() for rows in reasons.values())
        columns[name] = ColumnProfile(extent=extents[name], doubtful=doubtful)
    return Profile(rows=len(inputs), columns=columns)


def _extent_in(table: Table, column: Column) -> tuple[float, float] | None:
    # Later rows have later dates, and a date has no other unit to be in.
    if column.range is None or column.date:
        return None
    values, gaps = numbers_of(table, column)
    return _beyond_range(*column.range) if gaps.all() else _widened(values[~gaps])


def _beyond_range(low: float, high: float) -> tuple[float, float]:
    """Give limits beyond a schema's range, which is wider than most values already."""
    margin = (high - low) / 2
    return max(low - margin, low / 2) if low >= 0 else low - margin, high + margin


def _widened(values: NDArray[np.float64]) -> tuple[float, float]:
    """Give round limits well beyond most of some values. A few wrong ones among them move neither."""
    least, middle, most = np.quantile(values.clip(-1e150, 1e150), [0.01, 0.5, 0.99]).tolist()
    margin = most - least or abs(most) or 1
    # A positive measurement in a larger unit is a small part of its usual values.
    low = max(least - margin, min(least / 2, middle / 5)) if least >= 0 else least - margin
    high = most + margin
    # A long tail has real values a little past these limits, which then move out by one more step.
    lower, higher = low / 3 if low > 0 else low - 3 * margin, high + 3 * margin
    low = lower if least < middle / 5 and ((lower <= values) & (values < low)).any() else low
    high = higher if ((high < values) & (values <= higher)).any() else high
    return (
        float(Context(2, ROUND_FLOOR).create_decimal(low)),
        float(Context(2, ROUND_CEILING).create_decimal(high)),
    )
