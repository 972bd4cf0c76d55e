"""What only an xlsx file's own XML shows: a sheet's true size, and formulas with no value."""

import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from riskcert.data import limits
from riskcert.data.files import require_small_archive


def require_small(path: Path, content: bytes) -> None:
    """Refuse a workbook whose archive or sheets exceed the size limits.

    One stray cell far from the others makes the reader allocate all those between. A sheet's size tag may
    claim the whole grid, so one that claims too much is measured by its cells.
    """
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        require_small_archive(path, archive)
        for name in (n for n in archive.namelist() if "worksheets/" in n and n.endswith(".xml")):
            first = next(_elements(archive, name, "dimension", "c"), Element("none"))
            rows, columns = _place(first.get("ref", "").partition(":")[2])
            is_small = rows <= limits.MOST["rows"] and columns <= limits.MOST["columns"]
            if not (is_small and 0 < rows * columns <= limits.MOST["cells"]):
                rows = columns = 0
                for row, column in (_place(c.get("r", "")) for c in _elements(archive, name, "c") if len(c)):
                    rows, columns = max(rows, row), max(columns, column)
                limits.require_table_size(f"A sheet of {path}", rows, columns)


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
    return int(match[2]), sum((ord(letter) - 64) * 26**power for power, letter in enumerate(match[1][::-1]))
