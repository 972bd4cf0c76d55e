"""The records of a SAS transport file. pyreadstat takes all that follows a first table for its rows."""

import re
from pathlib import Path

from riskcert.errors import InputError

_RECORD = 80
_MEMBER = re.compile(rb"HEADER RECORD\*{7}(MEMBER |MEMBV8 ) HEADER RECORD!{7}")
_ROWS = re.compile(rb"HEADER RECORD\*{7}(OBS    |OBSV8  ) HEADER RECORD!{7}")


def members(path: Path, content: bytes) -> dict[str, bytes]:
    """Split a transport file into one for each of its tables, by name."""
    starts = [found.start() for found in _MEMBER.finditer(content) if found.start() % _RECORD == 0]
    if starts and len(content) % _RECORD:
        raise _cut_short(path, f"its length is no multiple of {_RECORD} bytes")
    if len(starts) < 2:
        return {"": content}
    tables: dict[str, bytes] = {}
    for place, (start, end) in enumerate(zip(starts, [*starts[1:], None], strict=True), start=1):
        table = content[start:end]
        # Files that were joined end to end each have a library's header.
        if table[-3 * _RECORD :].startswith(content[:48]):
            table = table[: -3 * _RECORD]
        name = table[2 * _RECORD + 8 :][: 32 if b"V8" in table[:27] else 8].decode(errors="replace").strip()
        tables[f"{name} ({place})" if name in tables else name] = content[: starts[0]] + table
    return tables


def require_whole(path: Path, member: bytes, row_length: int) -> None:
    """Refuse a table that ends within a row, or before the number of rows that version 8 may state."""
    header = next((found for found in _ROWS.finditer(member) if found.start() % _RECORD == 0), None)
    if header is None or not row_length:
        return
    rows, rest = divmod(len(member) - header.start() - _RECORD, row_length)
    if member[len(member) - rest :].strip(b" \0"):
        raise _cut_short(path, "it ends within a row")
    stated = member[header.end() :][:15].strip()
    if header[1].startswith(b"OBSV8") and stated.isdigit() and int(stated) > rows:
        raise _cut_short(path, f"it has {rows:,} of its {int(stated):,} rows")


def _cut_short(path: Path, sign: str) -> InputError:
    return InputError(f"{path} was cut short or damaged: {sign}. Copy it again in binary mode, or export it.")
