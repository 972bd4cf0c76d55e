"""Learn the columns that a schema leaves open. This is training: only set-aside units may be shown."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from riskcert.data.dataset import Dataset
from riskcert.data.schema import Column, Schema, TableInputs, with_inputs
from riskcert.data.tables import cells, dates
from riskcert.data.tables.table import Table
from riskcert.data.units import Indices

MOST_LEARNT_LEVELS = 200
_DEVIATIONS = 3
_PLACE = re.compile("region|countr|continent|nation|territor|geo", re.IGNORECASE)


def units_to_set_aside(units: int) -> int:
    """Choose how many units to set aside: enough to learn ranges and levels, at little cost to the bound."""
    return min(max(units // 10, 30), units // 4, 3000)


def learn_schema(data: Dataset, rank: Indices, set_aside: int) -> Schema:
    """Complete the schema from the units whose `rank` is below `set_aside`, and from no others."""
    inputs = data.schema.inputs
    if not isinstance(data.inputs, Table) or not isinstance(inputs, TableInputs):
        return data.schema
    rows = np.flatnonzero(rank[data.unit_of_row] < set_aside)
    table, units = data.inputs.take(rows), data.unit_of_row[rows]
    columns = tuple(c if c.declared else learn_column(c, table, units) for c in inputs.columns)
    return for_new_run(data.schema, columns)


def for_new_run(schema: Schema, columns: Iterable[Column]) -> Schema:
    """Give a table's schema these columns, under the encoding that new runs use."""
    encoded = tuple(column.model_copy(update={"encoding": 2}) for column in columns)
    return with_inputs(schema, columns=encoded)


def levels_in(text: pl.Series) -> list[str]:
    """List a column's levels, the commonest first. Spellings that may differ in meaning are kept apart."""
    levels = cells.distinct_values(text, cells.level_key)
    if len(levels) > MOST_LEARNT_LEVELS:
        return levels
    # Among codes such as EU and US, NA is a place.
    alike = sum(len(level) == 2 and level.isupper() for level in levels)
    is_level = 2 * alike > len(levels) or (bool(levels) and _PLACE.search(text.name) is not None)
    return levels + ["NA"] * (is_level and not cells.holds_answers(text) and "NA" in text)


def measured_values(table: Table, name: str) -> tuple[NDArray[np.float64], bool] | None:
    """Read a column's filled-in values, and whether they are dates, if all are numbers or all are dates."""
    text = table.column(name)
    for date in (False, True):
        if not date or dates.looks_like_date(text).any():
            values, missing = table.measures(name, date=date)
            if not missing.all() and not np.isnan(values[~missing]).any():
                return values[~missing], date
    return None


def learn_column(column: Column, table: Table, unit_of_row: Indices) -> Column:
    text = table.column(column.name)
    learnt: dict[str, Any]
    if cells.holds_answers(text):
        # One form for 0 and 1, no and yes, and false and true, so that the spelling changes nothing.
        missing, learnt = cells.is_missing(text), {"levels": ("no", "yes")}
    elif not column.is_category and (measured := measured_values(table, column.name)) is not None:
        missing, learnt = cells.lacks_number(text), {"range": _usual_range(measured[0]), "date": measured[1]}
    else:
        levels = cells.in_natural_order(_shared_levels(text, unit_of_row)[:MOST_LEARNT_LEVELS])
        missing, learnt = cells.is_missing(text) & ~text.is_in(levels).to_numpy(), {"levels": levels}
    return column.as_written(flag_missing=column.flag_missing and bool(missing.any()), learnt=True, **learnt)


def _shared_levels(text: pl.Series, unit_of_row: Indices) -> list[str]:
    """List the levels that several units have. Any other may be a name, which the model would publish."""
    levels = levels_in(text)
    pairs = pl.DataFrame({"code": cells.to_codes(text, levels), "unit": unit_of_row}).unique()
    codes = pairs["code"].to_numpy()
    units = np.bincount(codes[codes >= 0], minlength=len(levels))
    least = 3 if len(np.unique(unit_of_row)) < 100 else 5
    return [level for level, count in zip(levels, units, strict=True) if count >= least]


def _usual_range(numbers: NDArray[np.float64]) -> tuple[float, float]:
    numbers = numbers.clip(-1e150, 1e150)
    centre, reach = float(numbers.mean()), _DEVIATIONS * float(numbers.std())
    if reach <= 1e-12 * abs(centre):
        reach = max(1.0, abs(centre))
    return centre - reach, centre + reach
