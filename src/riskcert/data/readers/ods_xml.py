"""What only an ods file's own XML shows: its sheets' sizes, merged cells, times and errors."""

import datetime
import io
import re
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from riskcert.data.readers.sheet_xml import require_compact
from riskcert.errors import InputError

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
# The reader knows these names only under their usual prefixes, too.
_CELL = re.compile(rb"<(table:(?:covered-)?table-cell)(\s[^<>]*)(?<!/)>(.*?)</\1>", re.DOTALL)
_ERROR_TYPE = re.compile(rb""":value-type=["']error["']""")
_ERROR_TEXT = re.compile(rb"<text:p[^<>]*>(#(N/A|DIV/0!|[A-Z_]+[!?])|Err:\d+)</text:p>\s*$")
_EXTENT = re.compile(rb"""\stable:number-\w+-\w+=["']\d+["']""")
_TIME = re.compile(
    rb"""office:time-value=["'](-?)P(?:(\d+)D)?T?(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?["']"""
)
FIRST_DAY = datetime.datetime(1899, 12, 31)


@dataclass
class OdsSheet:
    """Each merged range's first column, top and bottom, and each column's last formula with no value."""

    merged: list[tuple[int, int, int]] = field(default_factory=list)
    unsaved_formulas: dict[int, int] = field(default_factory=dict)


def with_plain_cells(xml: bytes) -> bytes:
    """Empty the cells that hold errors, and write each time as the date that it is in an xlsx file."""

    def without_error(cell: re.Match[bytes]) -> bytes:
        if _ERROR_TYPE.search(cell[2]) or _ERROR_TEXT.search(cell[3]):
            return b"<" + cell[1] + b"".join(_EXTENT.findall(cell[2])) + b"/>"
        return cell[0]

    def as_date(time: re.Match[bytes]) -> bytes:
        days, hours, minutes, seconds = (float(part or 0) for part in time.groups()[1:])
        try:
            length = datetime.timedelta(days, seconds, minutes=minutes, hours=hours)
            return f'office:date-value="{FIRST_DAY + (-length if time[1] else length)}"'.encode()
        except OverflowError:
            return time[0].replace(b"time-value", b"string-value")

    return _TIME.sub(as_date, _CELL.sub(without_error, xml))


def sheets(path: Path, xml: bytes) -> dict[str, OdsSheet]:
    """Describe each sheet, by name, and refuse one that is too large. Rows and columns count from 0."""
    found, sheet = {}, OdsSheet()
    row = rows = columns = filled = 0
    try:
        for _, element in ElementTree.iterparse(io.BytesIO(xml)):
            if element.tag == f"{_TABLE}table-row":
                column, height = 0, _number(element, "rows-repeated")
                for cell in element:
                    width, span = _number(cell, "columns-repeated"), _number(cell, "rows-spanned")
                    has_value, is_formula = _has_value(cell), f"{_TABLE}formula" in cell.attrib
                    if has_value or is_formula:
                        # Repeats are not counted, since one cell may claim to fill the whole grid.
                        rows, columns, filled = row + height, max(columns, column + width), filled + 1
                    if is_formula and not has_value and not len(cell):
                        sheet.unsaved_formulas[column] = row + height - 1
                    if span > 1 and has_value:
                        require_compact(path, rows, columns, filled)
                        sheet.merged += [(column + step, row, row + span - 1) for step in range(width)]
                    column += width
                row += height
                element.clear()
            elif element.tag == f"{_TABLE}table":
                require_compact(path, rows, columns, filled)
                found[element.get(f"{_TABLE}name", "")], sheet = sheet, OdsSheet()
                row = rows = columns = filled = 0
    except (LookupError, ValueError) as error:  # an unknown encoding, or a count that is no number
        if isinstance(error, InputError):
            raise
        raise ElementTree.ParseError(error) from None
    return found


def _number(element: Element, name: str) -> int:
    return max(int(element.get(f"{_TABLE}number-{name}", 1)), 1)


def _has_value(cell: Element) -> bool:
    return any(key.startswith(_OFFICE) for key in cell.attrib)
