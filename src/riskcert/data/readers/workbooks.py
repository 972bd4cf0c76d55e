"""Tables in spreadsheets: xlsx, and also xls and ods."""

import io
import zipfile
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np
import polars as pl
from numpy.typing import NDArray

from riskcert.data.files import ZIP_ERRORS, require_small_archive
from riskcert.data.readers import ods_xml, sheet_xml
from riskcert.data.readers.header import ROWS_SEARCHED, Request, find_start, grid_table, no_start
from riskcert.data.readers.ods_xml import OdsSheet
from riskcert.data.tables import numerals
from riskcert.data.tables.table import Table
from riskcert.errors import InputError, first_line

ZIP_MARK, XLS_MARK = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"

_Merged = tuple[int, int, int]  # a range's first column, its top and its bottom


def read_workbook(path: Path, content: bytes, request: Request) -> Table:
    """Read one sheet of a workbook as a table, filling merged cells downwards."""
    import fastexcel  # only workbooks need these
    import python_calamine

    try:
        content, ods_sheets = _readable(path, content) if content.startswith(ZIP_MARK) else (content, {})
        book = fastexcel.read_excel(content)
        name = choose_sheet(path, book.sheet_names, request, partial(_matches, book, request))
        grid, ods = _exact_cells(book, name, request), ods_sheets.get(name)
        if grid.is_empty():
            raise no_start(f"{path}, sheet {name!r},", [], request)
        whole = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheet = whole.get_sheet_by_name(name, load_merged_cells=ods is None)
        grid = _with_long_durations(grid, sheet)
        margin, merged, formulas = _layout(sheet, content, ods)
    except BaseException as error:
        known = (*ZIP_ERRORS, fastexcel.FastExcelError, python_calamine.CalamineError, ParseError)
        # A damaged xls file can make the readers panic, with a class that cannot be imported.
        if not isinstance(error, known) and type(error).__name__ != "PanicException":
            raise
        raise InputError(
            f"Cannot read {path} as a workbook ({first_line(error)}). Save it again as .xlsx, "
            "with no password, or unpack it if it is an archive."
        ) from None
    rows = grid.head(ROWS_SEARCHED).fill_null("").rows()
    if (start := find_start(rows, request)) is None:
        raise no_start(f"{path}, sheet {name!r},", rows, request)
    names = list(start.names)
    for column, top, bottom in merged:
        if top < start.row - 1 <= bottom and 0 <= column < len(names):  # a name that spans two rows
            names[column] = rows[top][column].strip()
    faults = {
        heading: f"{path}, column {heading!r}, has formulas with no stored value, as in row {row + 1}. "
        "Open it in a spreadsheet and save it, or leave that column out (--ignore)."
        for column, row in formulas.items()
        if row >= start.row and 0 <= column - margin < len(names) and (heading := names[column - margin])
    }
    grid = _filled_down(grid, merged, start.row).slice(start.row)
    if faults and not grid.select(pl.any_horizontal(pl.all().fill_null("") != "").any()).item():
        raise InputError(next(iter(faults.values())))
    table = grid_table(str(path), grid, start._replace(names=names), request)
    return replace(table, faults={**table.faults, **faults})


def _readable(path: Path, content: bytes) -> tuple[bytes, dict[str, OdsSheet]]:
    """Refuse a zipped workbook that is too large, and rewrite the cells that fastexcel would get wrong."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        require_small_archive(path, archive)
        changed, ods_sheets = {}, {}
        if "content.xml" in archive.namelist():
            changed["content.xml"] = ods_xml.with_plain_cells(archive.read("content.xml"))
            ods_sheets = ods_xml.sheets(path, changed["content.xml"])
        for part in (
            n for n in archive.namelist() if "worksheets/" in n.lower() and n.lower().endswith(".xml")
        ):
            sheet_xml.require_small(path, xml := archive.read(part))
            if (plain := sheet_xml.with_known_errors(xml)) != xml:
                changed[part] = plain
        if not changed:
            return content, {}
        with zipfile.ZipFile(rewritten := io.BytesIO(), "w") as copy:
            for part in dict.fromkeys(archive.namelist()):
                copy.writestr(part, changed.get(part) or archive.read(part))
    return rewritten.getvalue(), ods_sheets


def choose_sheet(
    path: Path, names: list[str], request: Request, matches: Callable[[str], int | None], word: str = "sheet"
) -> str:
    """Pick the sheet that was asked for, or else the only one that `matches` enough of the wanted columns."""
    if (asked := request.layout.sheet) is not None:
        known = {str(place): name for place, name in enumerate(names, start=1)}
        known |= {} if isinstance(asked, int) else {name.casefold().strip(): name for name in names}
        if (name := known.get(str(asked).casefold().strip())) is None:
            raise InputError(f"{path} has no {word} {asked!r}. Name one of {names}.")
        return name
    if len(names) == 1:
        return names[0]
    counts = {name: count for name in names if (count := matches(name)) is not None}
    # Any sheet that has about the right columns could be the one that is meant.
    likely = [name for name in counts if 2 * counts[name] >= max(counts.values())]
    if len(likely) != 1:
        raise InputError(
            f"{path} has the {word}s {likely or names}. Name the one to read with --sheet (sheet= in Python)."
        )
    return likely[0]


def _matches(book: Any, request: Request, name: str) -> int | None:
    sheet = _load(book, name, "string", ROWS_SEARCHED)
    start = find_start(pl.DataFrame(sheet).fill_null("").rows(), request) if sheet.height else None
    return start.matches if start is not None and sheet.visible == "visible" else None


def _load(book: Any, name: str, kind: str, rows: int | None = None) -> Any:
    return book.load_sheet(name, header_row=None, skip_rows=0, n_rows=rows, dtypes=kind)


def _exact_cells(book: Any, name: str, request: Request) -> pl.DataFrame:
    """Read a sheet's cells as text, with numbers at full precision.

    As text, the reader rounds numbers to nine decimals, so the sheet is also read as numbers.
    """
    if not (sheet := _load(book, name, "string")).height:
        return pl.DataFrame()
    texts, columns = pl.DataFrame(sheet), []
    has_commas = request.layout.decimal == "comma" or request.may_use_decimal_commas
    has_commas = has_commas or any(map(numerals.has_decimal_commas, texts.head(1000)))
    truths = None
    for text, numbers in zip(texts, pl.DataFrame(_load(book, name, "float")), strict=True):
        is_open = text.str.contains(numerals.OPEN_POINT).fill_null(False)
        is_inexact = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False) | is_open
        exact = text.zip_with(~is_inexact, numerals.as_text(numbers))
        if is_open.any():
            # The text 250.010 may be a code, or mean 250,010. Read as booleans, only text cells are null.
            truths = pl.DataFrame(_load(book, name, "boolean")) if truths is None else truths
            if (is_open & (is_text := truths[text.name].is_null())).any():
                exact = text.zip_with(
                    is_text, exact.str.replace(".", ",", literal=True) if has_commas else exact
                )
        columns.append(exact)
    return pl.DataFrame(columns)


def _with_long_durations(grid: pl.DataFrame, sheet: Any) -> pl.DataFrame:
    """Give back the day that a duration loses, as a date, to Excel's 29 February 1900."""
    if not (early := [column for column in grid if column.str.contains(r"^190\d-\d\d-\d\d ").any()]):
        return grid
    rows, top = sheet.to_python(), (sheet.start or (0, 0))[0]
    for column in early:
        place = grid.get_column_index(column.name)
        long = {
            top + number: str(ods_xml.FIRST_DAY + value)
            for number, row in enumerate(rows)
            if isinstance(value := row[place], timedelta) and value.days >= 60
        }
        grid = grid.with_columns(column.clone().scatter(list(long), list(long.values()))) if long else grid
    return grid


def _layout(sheet: Any, content: bytes, ods: OdsSheet | None) -> tuple[int, list[_Merged], dict[int, int]]:
    """Count the columns left of the grid, and find the merged ranges and the formulas with no value."""
    if ods is not None:
        merged, formulas = ods.merged, ods.unsaved_formulas
    else:
        merged = [(left, top, bottom) for (top, left), (bottom, _) in sheet.merged_cell_ranges or ()]
        formulas = sheet_xml.unsaved_formulas(content, sheet.name) if content.startswith(ZIP_MARK) else {}
    margin = (sheet.start or (0, 0))[1]
    return margin, [(left - margin, top, bottom) for left, top, bottom in merged], formulas


def _filled_down(grid: pl.DataFrame, merged: list[_Merged], first_row: int) -> pl.DataFrame:
    """Give every row of data the value of a merged cell that spans it. Empty rows stay empty."""
    sources: dict[str, NDArray[np.int64]] = {}
    for column, top, bottom in merged:
        if first_row <= top < min(bottom, grid.height) and 0 <= column < grid.width:
            if (name := grid.columns[column]) not in sources:
                sources[name] = np.arange(grid.height)
            sources[name][top : bottom + 1] = top
    is_row = pl.any_horizontal(pl.all().fill_null("").str.strip_chars() != "")
    return grid.with_columns(
        pl.when(is_row).then(pl.col(name).gather(rows)) for name, rows in sources.items()
    )
