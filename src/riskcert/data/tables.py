"""A table as trimmed text, from a CSV file or from memory."""

import csv
import difflib
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from riskcert.data.files import read_text
from riskcert.errors import InputError

_SEPARATORS = ",;\t|"
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".parquet", ".feather", ".npy", ".pkl", ".zip", ".json")


@dataclass(frozen=True, eq=False)
class Table:
    """Cells as text, with each row's number in its source, for messages."""

    source: str
    cells: pl.DataFrame
    row_numbers: NDArray[np.int64]
    originals: Mapping[str, Any] = field(default_factory=dict)  # the columns of a table in memory

    def __len__(self) -> int:
        return self.cells.height

    def find(self, name: str) -> str | None:
        """The table's own spelling of a column name, if exactly one column has it."""
        if name in self.cells.columns:
            return name
        similar = [column for column in self.cells.columns if column.casefold() == name.strip().casefold()]
        return similar[0] if len(similar) == 1 else None

    def column(self, name: str) -> pl.Series:
        if (found := self.find(name)) is not None:
            return self.cells[found]
        names = self.cells.columns
        close = difflib.get_close_matches(name, names, n=1)
        listed = ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "")
        fix = (
            f"Did you mean {close[0]!r}?" if close else "Correct the name, or make the header the first row."
        )
        raise InputError(f"{self.source} has no column {name!r}. Its columns are {listed}. {fix}")

    def take(self, rows: NDArray[np.int64]) -> "Table":
        return Table(self.source, self.cells[rows], self.row_numbers[rows])

    def describe_first(self, name: str, where: NDArray[np.bool_]) -> str:
        """Name the first cell of a column for which `where` is true, and count the others."""
        row, others = int(where.argmax()), int(where.sum()) - 1
        value = self.column(name)[row]
        more = f" (and {others:,} more like it)" if others else ""
        held = f"holds {value[:60]!r}" if value else "is empty"
        return f"{Path(self.source).name}, row {self.row_numbers[row]}: column {name!r} {held}{more}"


def read_table(path: Path, *, keep_empty_rows: bool = False) -> Table:
    """Read a CSV file whose first row names the columns.

    Rows of empty cells are skipped, unless they are kept because each needs its prediction.
    """
    if path.suffix.lower() in _OTHER_FORMATS:
        raise InputError(
            f"{path.suffix} files are not supported. Save {path.name} as CSV, or arrays as .npz."
        )
    text = read_text(path)
    body = text.strip("\n")
    header = body.partition("\n")[0]
    if not header.strip():
        raise InputError(f"{path} has no header. Give a table whose first row names the columns.")
    separator = max(_SEPARATORS, key="".join(header.split('"')[::2]).count)
    first_row = len(text) - len(text.lstrip("\n")) + 1
    blank = _blank_lines(path, body, separator, first_row)
    try:
        # Bytes, not a path: polars would fetch a URL or expand a pattern.
        raw = pl.read_csv(body.encode(), has_header=False, separator=separator, infer_schema=False)
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"{path} is not a regular table: {str(error).splitlines()[0][:200]}. Close every quote."
        ) from None
    raw = raw.select(pl.all().fill_null("").str.strip_chars())
    names, cells = raw.row(0), raw.slice(1)
    kept = cells.select(pl.any_horizontal(pl.all() != "")).to_series().to_numpy()
    if keep_empty_rows:
        kept = kept | ~np.isin(np.arange(len(cells)) + 1, blank if len(names) > 1 else [])
    columns = [
        (name or f"unnamed {place}", column.filter(kept))
        for place, (name, column) in enumerate(zip(names, cells, strict=True), start=1)
        if name or (column != "").any()
    ]
    return _table(str(path), columns, np.flatnonzero(kept) + first_row + 1)


def _blank_lines(path: Path, body: str, separator: str, first_row: int) -> list[int]:
    """The rows with nothing on them. Any other must be as long as the header: polars would pad it."""
    rows = csv.reader(io.StringIO(body), delimiter=separator)
    blank = []
    try:
        header = next(rows)
        named = max((place for place, name in enumerate(header, start=1) if name.strip()), default=0)
        for index, row in enumerate(rows, start=1):
            if len(row) <= 1 and not "".join(row).strip():
                blank.append(index)
            elif not named <= len(row) <= len(header):
                raise InputError(
                    f"{path}, row {first_row + index} has {len(row)} cells, but the first row has "
                    f"{len(header)}. Make the header the first row, and give every row as many cells."
                )
    except csv.Error as error:
        raise InputError(f"{path}, line {rows.line_num}: {error}. Close every quote.") from None
    return blank


def is_table(rows: object) -> bool:
    """Whether `rows` has named columns: a data frame, a dict of columns, or a list of dicts."""
    records = isinstance(rows, list | tuple) and len(rows) > 0 and isinstance(rows[0], Mapping)
    return records or isinstance(rows, Mapping) or hasattr(rows, "columns")


def as_table(rows: Any, source: str = "The table") -> Table:
    """A table from anything that `is_table` accepts."""
    if isinstance(rows, list | tuple):
        names = dict.fromkeys(name for row in rows for name in row)
        rows = {name: [row.get(name) for row in rows] for name in names}
    keys = rows if isinstance(rows, Mapping) else rows.columns
    columns = [(str(key).strip(), _as_text(rows[key])) for key in keys]
    lengths = {len(column) for _, column in columns}
    if len(lengths) > 1:
        raise InputError(f"{source} has columns of different lengths. Give each one value for every row.")
    table = _table(source, columns, np.arange(max(lengths, default=0)) + 1)
    return replace(table, originals={str(key).strip(): rows[key] for key in keys})


def _as_text(values: object) -> pl.Series:
    if isinstance(values, str) or not isinstance(values, Iterable):
        values = [values]
    return pl.Series(["" if value is None else str(value).strip() for value in values], dtype=pl.String)


def _table(source: str, columns: Sequence[tuple[str, pl.Series]], row_numbers: NDArray[np.int64]) -> Table:
    cells: dict[str, pl.Series] = {}
    for name, column in columns:
        if name in cells:
            raise InputError(
                f"{source} has two columns named {name!r}. Make the first row a header of distinct names."
            )
        cells[name] = column
    if not len(row_numbers):
        raise InputError(f"{source} has no rows. Give a header and at least one row of data.")
    return Table(source, pl.DataFrame(cells), row_numbers)
