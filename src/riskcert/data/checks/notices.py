"""Tell how the data was read, where that may cost accuracy or tightness and cannot make a claim false.

A certificate stores these notices, so none quotes a cell.
"""

from collections.abc import Iterator

import polars as pl

from riskcert.data.dataset import Dataset, joined_rows, table_of
from riskcert.data.learning import MOST_LEARNT_LEVELS, measured_values
from riskcert.data.schema import Column
from riskcert.data.tables import cells
from riskcert.data.tables.table import Table
from riskcert.data.value_labels import as_measured


def training_notices(data: Dataset) -> Iterator[str]:
    """Yield every notice about the training data's ids and columns."""
    yield from joined_ids(data)
    if isinstance(data.inputs, Table):
        for column in data.schema.inputs.columns:
            if (notice := _column_notice(data.inputs, column)) is not None:
                yield f"Column {column.name!r} {notice}"


def joined_ids(data: Dataset) -> Iterator[str]:
    """Tell of ids that are written differently and read as one person, which can only loosen a bound.

    They are joined since a spreadsheet drops leading zeros, and people type ids in either case.
    """
    if data.joined_ids:
        yield (
            "The ids of rows {} and {}, counted from 0, differ only in leading zeros, letter case or "
            "spacing, and are read as the same person. If they are different people, give each a number."
        ).format(*data.joined_ids)
    if (
        (table := table_of(data.inputs)) is None
        or (name := data.schema.unit) is None
        or data.schema.takes_tensors
    ):
        return
    if joined := table.column(name).n_unique() - data.units:
        first, second = table.row_numbers[list(joined_rows(table.column(name), data.unit_of_row))]
        yield (
            f"{joined:,} ids in {name!r} differ from another only in leading zeros, letter case or spacing, "
            f"as in rows {first} and {second}, and are read as the same person. If they are different "
            "people, write exact_ids = true at the top of a schema."
        )


def _column_notice(table: Table, column: Column) -> str | None:
    table, column = as_measured(table, column)
    parsed = table.parsed(column.name)
    if parsed.is_missing.all():
        return "is empty. Fill it in, or leave it out (--ignore)."
    if column.declared and column.levels is not None:
        is_unlisted = cells.to_codes(parsed.texts, column.levels, column.aliases) == cells.UNKNOWN
        if unlisted := is_unlisted.take(parsed.places).sum():
            return (
                f"has {unlisted:,} cells that are none of its levels, and so set none. Check their spelling."
            )
    elif not column.declared and (column.is_category or _is_text(table, column)):
        distinct, filled = parsed.texts.filter(~parsed.is_missing).unique(), ~parsed.is_missing[parsed.places]
        if len(distinct) > min(max(20, filled.sum() / 4), MOST_LEARNT_LEVELS):
            return (
                "is text that seldom repeats, so the model can make little use of it. If it holds "
                "measurements, write them as plain numbers."
            )
        if len(cells.distinct_values(distinct, cells.level_key)) > len(cells.distinct_values(distinct)):
            return (
                "has values that differ only in letter case or zeros, as genotypes and codes do, and they "
                "are kept apart. If they are the same, spell them alike."
            )
    return None


def _is_text(table: Table, column: Column) -> bool:
    text = table.parsed(column.name).texts
    is_plain = (text.cast(pl.Float64, strict=False).is_not_null() | (text == "")).all()
    return not is_plain and measured_values(table, column.name) is None
