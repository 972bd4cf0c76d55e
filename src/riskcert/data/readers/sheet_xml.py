"""What only an xlsx file's own XML shows: a sheet's true size, newer errors, and formulas with no value."""

import io
import re
import string
import zipfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import polars as pl

from riskcert.data import limits
from riskcert.errors import InputError

# The reader takes 32 bytes for each cell between the first and the last, however few are filled.
_ALWAYS_READ, _MOST_EMPTY = 2**24, 100
_START_TAG = r"<(?:\w+:)?(?:row|c)(?:[\s/][^>]*)?>(?:\s*</)?"
_NEW_ERROR = re.compile(
    rb"""(\st=["']e["'][^<>]*(?<!/)>(?:(?!</(?:\w+:)?c>|<(?:\w+:)?c\s).)*?<(?:\w+:)?v>)"""
    rb"(?!#(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)<)[^<]+",
    re.DOTALL,
)


def require_small(path: Path, xml: bytes) -> None:
    """Refuse a sheet whose cells reach too far. Its size tag may claim too much or too little."""
    found = pl.Series("tag", [xml.decode(errors="replace")]).str.extract_all(_START_TAG).explode()
    tag = pl.col("tag")
    place = tag.str.extract(r"""\sr\s*=\s*["']([^"']*)""").str.to_uppercase()
    tags = found.drop_nulls().to_frame()
    tags = tags.select(
        is_row=tag.str.contains(r"^<(\w+:)?row"),
        is_empty=tag.str.ends_with("/>") | tag.str.ends_with("</"),
        letters=place.str.strip_chars_end(string.digits),
        row=place.str.strip_chars_start(string.ascii_uppercase).cast(pl.UInt32, strict=False).cast(pl.Int64),
    )
    numbers = {letters: _column_number(letters) for letters in tags["letters"].drop_nulls().unique()}
    column = pl.col("letters").replace_strict(numbers, default=None, return_dtype=pl.Int64)

    def counted_on(stated: pl.Expr, count: pl.Expr) -> pl.Expr:
        """Place a row or a cell that states no place just after the one before it."""
        return count + (stated - count).forward_fill().fill_null(0)

    filled = tags.with_columns(
        row=counted_on(pl.col("row"), pl.col("is_row").cum_sum()),
        column=counted_on(pl.when("is_row").then(0).otherwise(column), pl.int_range(pl.len())),
    ).filter(~pl.col("is_row") & ~pl.col("is_empty"))
    rows, columns = filled.select(pl.col("row", "column").max().fill_null(0)).row(0)
    require_compact(path, rows, columns, len(filled))


def require_compact(path: Path, rows: int, columns: int, filled: int) -> None:
    """Refuse a sheet that exceeds the limits, or that a stray cell makes too large to hold."""
    if rows * columns > max(_ALWAYS_READ, _MOST_EMPTY * filled):
        raise InputError(
            f"A sheet of {path} reaches row {rows:,} and column {columns:,}, with only {filled:,} cells "
            "filled in. Delete the stray cells far below or to the right of its table."
        )
    limits.require_table_size(f"A sheet of {path}", rows, columns)


def with_known_errors(xml: bytes) -> bytes:
    """Write newer errors, such as #SPILL!, as #N/A. One of them makes the reader refuse a whole sheet."""
    return _NEW_ERROR.sub(rb"\1#N/A", xml) if b't="e"' in xml or b"t='e'" in xml else xml


def unsaved_formulas(content: bytes, name: str) -> dict[int, int]:
    """Find each column's last row with a formula whose value was never computed. Both count from 0.

    A program that writes formulas leaves the value out, or writes 0 for all and asks for them to be computed.
    """
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if not {"xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= set(archive.namelist()):
            return {}
        book = list(ElementTree.fromstring(archive.read("xl/workbook.xml")).iter())
        keys = {key for sheet in book if sheet.get("name") == name for key in sheet.attrib.values()}
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        parts = ["xl/" + to.get("Target", "").removeprefix("/xl/") for to in links if to.get("Id") in keys]
        formulas = [
            (_place(cell.get("r", "")), cell.get("t"), cell.findtext("{*}v", ""))
            for part in parts
            if part in archive.namelist() and _may_hold_formulas(archive.read(part))
            for cell in _elements(archive, part, "c")
            if cell.find("{*}f") is not None
        ]
    is_recomputed = any(element.get("fullCalcOnLoad") in ("1", "true") for element in book)
    has_placeholders = is_recomputed and all(value in ("0", "") for *_, value in formulas)
    return {
        column - 1: row - 1
        for (row, column), kind, value in formulas
        if (has_placeholders if value else kind != "str")
    }


def _may_hold_formulas(sheet: bytes) -> bool:
    """Rule out most sheets without parsing them, which would take longer than reading their values."""
    return b"<f" in sheet or b":f>" in sheet


def _elements(archive: zipfile.ZipFile, name: str, *tags: str) -> Iterator[Element]:
    """Stream a sheet's elements that have one of these tags, in any namespace."""
    with archive.open(name) as sheet:
        try:
            for _, element in ElementTree.iterparse(sheet):
                if (tag := element.tag.rpartition("}")[2]) in tags:
                    yield element
                elif tag == "row":
                    element.clear()
        except (LookupError, ValueError) as error:  # the parser's errors for an encoding that it lacks
            raise ElementTree.ParseError(error) from None


def _place(reference: str) -> tuple[int, int]:
    """Give the row and column of a reference such as B7, counted from 1, or zeros for anything else."""
    if (match := re.fullmatch(r"([A-Z]{1,3})(\d{1,9})", reference)) is None:
        return 0, 0
    return int(match[2]), _column_number(match[1])


def _column_number(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**power for power, letter in enumerate(letters[:8][::-1]))
