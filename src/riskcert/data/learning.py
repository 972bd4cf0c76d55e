"""Learning the columns that a schema leaves open. This is training: only set-aside units may be shown."""

import numpy as np
import polars as pl

from riskcert.data import cells
from riskcert.data.dataset import Dataset
from riskcert.data.schema import Column, Schema, TableInputs
from riskcert.data.tables import Table
from riskcert.data.units import Indices

_MOST_LEVELS = 200
_DEVIATIONS = 3


def units_to_set_aside(units: int) -> int:
    """Enough to learn ranges and levels, and few enough to cost the bound little."""
    return min(max(units // 10, 30), units // 4, 3000)


def learn_schema(data: Dataset, rank: Indices, set_aside: int) -> Schema:
    """Complete the schema from the units whose `rank` is below `set_aside`, and from no others."""
    inputs = data.schema.inputs
    if not isinstance(data.inputs, Table) or not isinstance(inputs, TableInputs):
        return data.schema
    table = data.inputs.take(np.flatnonzero(rank[data.unit_of_row] < set_aside))
    columns = tuple(c if c.declared else _learn_column(c, table.column(c.name)) for c in inputs.columns)
    return data.schema.model_copy(update={"inputs": TableInputs(columns=columns)})


def _learn_column(column: Column, text: pl.Series) -> Column:
    missing = cells.is_missing(text)
    numbers = cells.to_numbers(text)[~missing]
    flag_missing = column.flag_missing and bool(missing.any())
    if len(numbers) and not np.isnan(numbers).any():
        numbers = numbers.clip(-1e150, 1e150)
        centre = float(numbers.mean())
        reach = _DEVIATIONS * float(numbers.std())
        if reach <= 1e-12 * abs(centre):
            reach = max(1.0, abs(centre))
        span = (centre - reach, centre + reach)
        return Column(name=column.name, range=span, flag_missing=flag_missing, learnt=True)
    # A value seen once may be a name or an id, and would teach nothing.
    repeated = [level for level, rows in cells.count_values(text).items() if rows > 1]
    levels = cells.in_natural_order(repeated[:_MOST_LEVELS])
    return Column(name=column.name, levels=levels, flag_missing=flag_missing, learnt=True)
