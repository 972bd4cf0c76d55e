"""Tables in text files, with any common separator."""

import csv
import io
import itertools
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from riskcert.data import limits
from riskcert.data.checks.ids import counts_upwards, is_plain_id
from riskcert.data.readers.header import (
    ROWS_SEARCHED,
    TRIMMED,
    Request,
    Rows,
    Start,
    find_start,
    grid_table,
    no_start,
)
from riskcert.data.tables.table import Table
from riskcert.errors import InputError

_SEPARATORS = ",;\t| "
_SAMPLE = 2**20


def read_delimited(path: Path, text: str, request: Request) -> Table:
    """Parse delimited text as a table, detecting its separator and its header."""
    sample = text[: end if (end := text.find("\n", _SAMPLE)) > 0 else None]
    limits.require_table_size(path, 1, max(map(sample.partition("\n")[0].count, ",;\t|")) + 1)
    samples = {separator: _first_rows(sample, separator) for separator in _SEPARATORS}
    starts = {
        mark: _with_row_names(find_start(rows, request), samples[mark], sample)
        for mark, (rows, _) in samples.items()
    }
    separator = max(_SEPARATORS, key=lambda mark: _fitness(mark, samples[mark][0], starts[mark]))
    if (start := starts[separator]) is None:
        rows_by_separator = (samples[mark][0] for mark in ",;\t|")
        raise no_start(path, max(rows_by_separator, key=lambda rows: sum(map(len, rows))), request)
    skipped = sum(len(line) + 1 for line in sample.split("\n")[: samples[separator][1][start.row]])
    grid, blank = _cells(path, text[skipped:].rstrip("\n").encode(), separator, start)
    has_commas = request.may_use_decimal_commas or separator == ";"
    return grid_table(
        str(path), grid, start, request, blank=blank, may_use_decimal_commas=has_commas, is_trimmed=True
    )


def _reader(text: str, separator: str, *, strict: bool = False) -> Any:
    lines: Iterable[str] = io.StringIO(text)
    if separator == " ":
        lines = (line.strip(" \n") + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _first_rows(sample: str, separator: str) -> tuple[Rows, list[int]]:
    """Parse the first rows, and return them with the line on which each starts."""
    reader, rows, lines = _reader(sample, separator), [], [0]
    with suppress(csv.Error):  # reading the whole file will name the line
        for row in itertools.islice(reader, ROWS_SEARCHED):
            rows.append(row)
            lines.append(reader.line_num)
    return rows, lines


def _with_row_names(start: Start | None, parsed: tuple[Rows, list[int]], sample: str) -> Start | None:
    """Add a first column to the header if it is one cell short, as R's write.table leaves it.

    A header could also lack its last name, so the first cells must be quoted as R does, or count the rows.
    """
    if start is None or not start.row:
        return start
    rows = [row for row in parsed[0][start.row :] if "".join(row).strip()]
    if not rows or any(len(row) != len(start.names) + 1 for row in rows) or not any(row[-1] for row in rows):
        return start
    first, second = (pl.Series([row[place] for row in rows]) for place in (0, 1))
    lines = sample.split("\n", parsed[1][start.row] + 1)[parsed[1][start.row - 1] :]
    is_quoted = all(line.startswith('"') for line in lines[:2]) and first.is_unique().all()
    counts = counts_upwards(first) and (counts_upwards(second) or not is_plain_id(start.names[0]))
    return start._replace(names=["", *start.names]) if is_quoted or counts else start


def _fitness(separator: str, rows: Rows, start: Start | None) -> tuple[float, ...]:
    """Score a separator: the right one shows the wanted names, and gives every row a cell for each name."""
    if start is None:
        return (-1,)
    widths = [len(row) for row in rows[start.row :] if "".join(row).strip()]
    even = (widths.count(len(start.names)) + 1) / (len(widths) + 1)
    if separator == " " and even < 1:
        return (-1,)
    is_table = start.matches or len(start.names) > 1
    return start.matches, even if is_table else 0, separator != " ", len(start.names)


def _cells(path: Path, body: bytes, separator: str, start: Start) -> tuple[pl.DataFrame, list[int]]:
    """Parse the grid of trimmed cells, and list its blank rows.

    polars is quick, but pads short rows and is misled by stray quotes, so irregular text is read row by row.
    """
    limits.require_table_size(path, lines := body.count(b"\n") + 1, len(start.names))
    if body and separator != " " and not _has_stray_quotes(body, separator):
        with suppress(pl.exceptions.PolarsError):
            # Bytes, not a path: polars would fetch a URL or expand a pattern.
            scan = pl.scan_csv(body, has_header=False, separator=separator, infer_schema=False)
            grid = scan.select(TRIMMED).collect()
            if grid.shape == (lines, len(start.names)) and not _has_short_rows(body, separator, grid):
                return grid, []
    grid, blank = _cells_row_by_row(path, body.decode(), separator, start)
    return grid.select(TRIMMED), blank


def _has_short_rows(body: bytes, separator: str, grid: pl.DataFrame) -> bool:
    if (grid[:, -1] != "").all():
        return False
    quoted = (
        pl.concat(grid.get_columns()).str.count_matches(separator, literal=True).sum() if b'"' in body else 0
    )
    return body.count(separator.encode()) - quoted != len(grid) * (grid.width - 1)


def _has_stray_quotes(body: bytes, separator: str) -> bool:
    """Detect a quote that neither starts nor ends a cell, as in 5'10" tall, or one that follows a space."""
    mark = re.escape(separator)
    stray = rf'[^{mark}\n"]"[^{mark}\n"]|{mark} +"'
    return b'"' in body and (
        body.count(b'"') % 2 == 1 or pl.Series([body.decode()]).str.contains(stray).any()
    )


def _cells_row_by_row(path: Path, body: str, separator: str, start: Start) -> tuple[pl.DataFrame, list[int]]:
    width = len(start.names)
    named = max((place for place, name in enumerate(start.names, start=1) if name), default=0)
    schema = {str(place): pl.String for place in range(width)}
    if separator != " ":  # a space before a separator is no reason to refuse a quoted cell
        body = re.sub(rf'" +(?={re.escape(separator)}|$)', '"', body, flags=re.MULTILINE)
    reader, blank, parts, rows = _reader(body, separator, strict=True), [], [], []
    first_line, lines = 0, body.split("\n") if '"' in body else []
    try:
        for index, row in enumerate(reader):
            spanned, first_line = lines[first_line : reader.line_num], reader.line_num
            if len(spanned) > 1 < width and all(
                line.count(separator) >= width - 1 for line in spanned if line
            ):
                raise csv.Error(f"a quote joins {len(spanned)} lines that look like whole rows")
            if len(row) <= 1 and not "".join(row).strip():
                blank.append(index)
            elif (len(row) < named and "".join(row).strip()) or "".join(row[width:]).strip():
                raise InputError(
                    f"{path}, row {start.row + index + 1} has {len(row)} cells, but the table has {width} "
                    f"columns. Give every row as many, put quotes round a cell that holds {separator!r}, and "
                    "delete any notes below the table."
                )
            rows.append(row if len(row) == width else (row + [""] * width)[:width])
            if len(rows) * width > 10**6:
                parts.append(pl.DataFrame(rows, schema, orient="row"))
                rows = []
    except csv.Error as error:
        raise InputError(
            f"{path}, row {start.row + sum(map(len, parts)) + len(rows) + 1}: {error}. Close every quote, "
            "and double one that is inside a quoted cell."
        ) from None
    return pl.concat([*parts, pl.DataFrame(rows, schema, orient="row")], rechunk=True), blank
