"""Tables whose columns have types: Parquet files, data frames, dicts of columns and lists of dicts."""

import datetime
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from riskcert.data import limits
from riskcert.data.checks.ids import is_named_like_an_id
from riskcert.data.tables import dates, numerals
from riskcert.data.tables.layout import Layout
from riskcert.data.tables.table import Table
from riskcert.errors import InputError, first_line

PARQUET_MARK = b"PAR1"


def is_table(rows: object) -> bool:
    """Tell whether `rows` has named columns."""
    if isinstance(rows, list | tuple) and rows and all(isinstance(row, Mapping) for row in rows):
        return True
    return isinstance(rows, Mapping | pl.LazyFrame) or hasattr(rows, "columns")


def read_parquet(path: Path, content: bytes, layout: Layout) -> Table:
    try:
        scan = pl.scan_parquet(io.BytesIO(content))
        limits.require_table_size(path, scan.select(pl.len()).collect().item(), len(scan.collect_schema()))
        frame = scan.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = first_line(error)
        raise InputError(f"{path} is a damaged Parquet file ({cause}). Copy or write it again.") from None
    # pandas stores an unnamed index under such a name.
    return as_table(frame.select(pl.exclude(r"^__index_level_\d+__$")), layout, str(path))


def as_table(rows: Any, layout: Layout, source: str = "The table", wanted: Sequence[str] = ()) -> Table:
    """Convert anything that `is_table` accepts to a `Table`."""
    originals = columns_of(rows)
    originals += (index := index_columns(rows, wanted)).items()
    columns, faults = [], {}
    for name, values in ((str(key).strip(), values) for key, values in originals):
        if isinstance(values, pl.Series) and (wrong := _impossible_times(values)):
            faults[name] = (
                f"{source}, row {wrong[0] + 1}: column {name!r} holds a date or time out of range. Correct "
                "it to a year from 1 to 9999, make it missing, or leave that column out (--ignore)."
            )
            values = values.clear(len(values))
        columns.append((name, _as_text(values)))
    lengths = {len(column) for _, column in columns}
    if len(lengths) > 1:
        raise InputError(f"{source} has columns of different lengths. Give each one value for every row.")
    table = Table.of(source, columns, np.arange(max(lengths, default=0)) + 1, layout)
    typed = {str(key).strip(): values for key, values in originals}
    from_index = tuple(name.strip() for name in index)
    return replace(table, originals=typed, from_index=from_index, faults={**table.faults, **faults})


def _impossible_times(values: pl.Series) -> list[int]:
    """List the rows that hold a date or time which cannot be written, at any depth."""
    if isinstance(values.dtype, pl.Struct):
        return sorted(row for field in values.struct.unnest() for row in _impossible_times(field))
    if isinstance(values.dtype, pl.List | pl.Array):
        items = values.to_frame("item").with_row_index().explode("item")
        return items["index"].gather(_impossible_times(items["item"])).to_list()
    if values.dtype in (pl.Date, pl.Datetime, pl.Time):
        return dates.out_of_range(values).arg_true().to_list()
    return []


def index_columns(rows: Any, wanted: Sequence[str] = ()) -> dict[str, Any]:
    """Give the levels of a pandas index that are asked for, or that may say whose each row is."""
    return {
        name: rows.index.get_level_values(name)
        for name in getattr(getattr(rows, "index", None), "names", ())
        if isinstance(name, str)
        and (name in wanted or is_named_like_an_id(name))
        and name not in rows.columns
    }


def columns_of(rows: Any) -> list[tuple[Any, Any]]:
    """List the (name, values) pairs of anything that `is_table` accepts."""
    if isinstance(rows, list | tuple):
        names = dict.fromkeys(name for row in rows for name in row)
        return [(name, [row.get(name) for row in rows]) for name in names]
    if hasattr(rows, "items"):
        lone = (str, bytes)
        return [
            (k, v if isinstance(v, Iterable) and not isinstance(v, lone) else [v]) for k, v in rows.items()
        ]
    frame = rows.collect() if isinstance(rows, pl.LazyFrame) else pl.DataFrame(rows)
    return [(column.name, column) for column in frame]


def _as_text(values: Any) -> pl.Series:
    if isinstance(values, Mapping):
        raise InputError("A column is a dict. Give each as a list, as to_dict('list') does.")
    is_vector = getattr(values, "ndim", None) == 1 and isinstance(values.dtype, np.dtype)
    if is_vector and values.dtype.kind in "biuf":
        values = pl.Series(np.asarray(values))
    if isinstance(values, pl.Series) and values.dtype == pl.Duration:
        values = values.dt.total_microseconds() / 86_400e6
    if isinstance(values, pl.Series) and not (
        values.dtype.is_nested() or values.dtype in (pl.Object, pl.Binary)
    ):
        text = numerals.as_text(values)
    else:
        listed = values.tolist() if hasattr(values, "tolist") and not hasattr(values, "astype") else values
        text = pl.Series(list(map(_cell, listed)), dtype=pl.String)
    return text.fill_null("").str.strip_chars()


def _cell(value: object) -> str | None:
    if isinstance(value, datetime.timedelta | np.timedelta64):
        value = float(np.timedelta64(value) / np.timedelta64(1, "D"))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if value is None:
        return None
    text = str(value).encode(errors="replace").decode()
    # With four decimals, the point cannot be taken for a thousands separator.
    has_three_decimals = isinstance(value, float | np.floating) and text[-4:-3] == "." and "e" not in text
    return f"{text}0" if has_three_decimals else text
