"""Turn the cells of a text file or a sheet into a table: find where it starts, and what is not data."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from riskcert.data.tables import cells
from riskcert.data.tables.layout import Layout
from riskcert.data.tables.table import Table
from riskcert.errors import InputError

ROWS_SEARCHED = 100

_TOTAL = re.compile(r"(grand )?totals?\b.{0,20}|sum|average|mean", re.IGNORECASE)

_NUMBER = re.compile(r"[-+]?[\d.,]*\d")

TRIMMED = pl.all().fill_null("").str.strip_chars()

Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Request:
    """What a reader is asked for. The header is the row that has the most of the `wanted` names."""

    layout: Layout
    wanted: tuple[str, ...]
    optional: str | None = None  # a column that a table with no header may lack
    may_use_decimal_commas: bool = False  # the training data had decimal commas
    keeps_empty_rows: bool = False  # since `predict` answers every row


class Start(NamedTuple):
    """Where a table starts: the number of wanted names found, the column names, and the first data row."""

    matches: int
    names: Sequence[str]
    row: int


def find_start(rows: Rows, request: Request) -> Start | None:
    """Find the column names and the first row of data.

    The result is None if the rows are empty, or if they do not have as many cells as there are given names.
    """
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    # A row with one filled cell is a title, unless the table has one column.
    candidates = [index for index, count in enumerate(filled) if count >= min(2, max(*filled, 1))]
    if not candidates:
        return None
    given = request.layout.column_names
    wanted = set(map(cells.plain_text, (*request.wanted, *(given or ()))))
    scores = {}
    for index in candidates:
        names = list(map(cells.plain_text, rows[index]))
        scores[index] = len(wanted.intersection(names) - {""}), filled[index]
        numbers = np.isfinite(cells.to_numbers(pl.Series(names))).sum()
        is_full = filled[index] + (not names[0]) >= max(filled)
        if is_full and (scores[index][0] or numbers > max(1, filled[index] / 4)):
            break  # data is never skipped as a title
    header = max(scores, key=scores.__getitem__)
    matches = scores[header][0]
    if given is not None and 2 * matches <= min(filled[header], len(request.wanted) + 1):
        return _start_under_names(rows, candidates[0], given, request)
    if not matches:
        header = next(index for index in candidates if 2 * filled[index] > max(filled))
    return Start(matches, [cell.strip() for cell in rows[header]], header + 1)


def _start_under_names(rows: Rows, first: int, given: Sequence[str], request: Request) -> Start | None:
    keeps_empty, optional = request.keeps_empty_rows, request.optional
    while first and len(rows[first - 1]) == len(rows[first]) and (keeps_empty or any(rows[first - 1][1:])):
        first -= 1  # data with few filled cells
    width = len(rows[first])
    for names in (given, [name for name in given if name != optional]):
        if width >= len(names) and not "".join(rows[first][len(names) :]).strip():
            return Start(0, [*names, *[""] * (width - len(names))], first)
    return None


def no_start(source: object, rows: Rows, request: Request) -> InputError:
    """Build the error for rows in which `find_start` found no table."""
    if not any(cell.strip() for row in rows for cell in row):
        return InputError(f"{source} is empty: it has no header and no rows. Export it again.")
    return InputError(
        f"{source} has {max(map(len, rows))} columns, but {len(request.layout.column_names or ())} names are "
        "given for them. Name every column, in order, or give it a header."
    )


def grid_table(
    source: str,
    grid: pl.DataFrame,
    start: Start,
    request: Request,
    *,
    blank: Sequence[int] = (),
    may_use_decimal_commas: bool = False,
    is_trimmed: bool = False,
) -> Table:
    """Build a table from `grid`, which holds the rows from `start` on. `blank` rows have no cells at all."""
    grid = grid if is_trimmed else grid.select(TRIMMED)
    kept: NDArray[np.bool_] = grid.select(pl.any_horizontal(pl.all() != "")).to_series().to_numpy()
    if request.keeps_empty_rows:
        kept = kept | ~np.isin(np.arange(len(grid)), blank if grid.width > 1 else [])
    grid = grid if kept.all() else grid.filter(kept)
    columns = [
        (name or f"unnamed {place}", column)
        for place, (name, column) in enumerate(zip(start.names, grid, strict=True), start=1)
        if name or (column != "").any()
    ]
    numbers = np.flatnonzero(kept) + start.row + 1
    table = Table.of(source, columns, numbers, request.layout, may_use_decimal_commas=may_use_decimal_commas)
    _require_one_header(table, request)
    _require_no_totals(table)
    return table


def _require_one_header(table: Table, request: Request) -> None:
    """Refuse a first row that has only words of its own above columns of numbers, as units or names are."""
    if len(table) <= 10 or request.layout.names is not None:
        return
    words, others = [], 0
    for name, (first, *below) in table.cells.head(ROWS_SEARCHED).to_dict(as_series=False).items():
        rest = [text for text in below if text.lower() not in cells.GAP_WORDS]
        is_numeric = len(rest) > 5 and all(map(_NUMBER.fullmatch, rest))
        if first and (first in rest or re.match(r"[-+<>=≤≥ .]*\d", first)):
            return
        if is_numeric and first.lower() not in cells.GAP_WORDS:
            words.append((name, first))
        others += not is_numeric
    if len({word for _, word in words}) > 1 or (words and others):
        raise InputError(
            f"{Path(table.source).name} has a header of two rows: in row {table.row_numbers[0]}, column "
            f"{words[0][0]!r} holds {words[0][1][:60]!r}, above its numbers. Make the header one row, with a "
            "name for each column."
        )


def _require_no_totals(table: Table) -> None:
    if len(table) <= 20:
        return
    for name, texts in zip(table.cells.columns, zip(*table.cells.tail(3).rows(), strict=True), strict=True):
        if any(map(_TOTAL.fullmatch, texts)):
            alike = table.cells[name].str.contains(f"(?i)^({_TOTAL.pattern})$").to_numpy()
            if not alike[:-3].any():
                raise InputError(
                    f"{table.describe_first(name, alike)}, so that row looks like a summary of the others. "
                    "Delete it or, if it is data, move it up."
                )
