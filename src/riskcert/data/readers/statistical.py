"""Tables in the files of SPSS, Stata and SAS, with their value labels and declared missing values."""

import io
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from riskcert.data import limits
from riskcert.data.files import read_bytes
from riskcert.data.measurements import SENTINELS
from riskcert.data.readers.frames import as_table
from riskcert.data.tables import numerals
from riskcert.data.tables.layout import Layout
from riskcert.data.tables.table import Codebook, Table
from riskcert.errors import InputError

_KINDS = {
    ".sav": "sav",
    ".zsav": "sav",
    ".por": "por",
    ".dta": "dta",
    ".sas7bdat": "sas7bdat",
    ".xpt": "xport",
}
_MARKS = {b"$FL2@": "sav", b"$FL3@": "sav", b"<stata_dta>": "dta", b"HEADER RECORD*******LIB": "xport"}


def kind_of(path: Path, content: bytes) -> str | None:
    """Name a file's format as pyreadstat does, if it is one of these."""
    marked = (kind for mark, kind in _MARKS.items() if content.startswith(mark))
    return next(marked, _KINDS.get(Path(path.name.lower().removesuffix(".gz")).suffix))


def read_statistical(path: Path, content: bytes, kind: str, layout: Layout) -> Table:
    """Read the file. A declared missing value is an empty cell, and a category's cells hold its labels."""
    import pyreadstat  # only these files need it

    options = {} if layout.encoding is None or kind == "por" else {"encoding": layout.encoding}

    def read(**more: Any) -> tuple[pl.DataFrame, Any]:
        reader = getattr(pyreadstat, f"read_{kind}")
        frame, facts = reader(io.BytesIO(content), output_format="polars", **options, **more)
        return frame, facts

    try:
        # Only with user_missing does it say which values SPSS declares missing.
        facts = read(metadataonly=True, **({"user_missing": True} if kind == "sav" else {}))[1]
        rows, columns = facts.number_rows or 0, max(facts.number_columns, 1)
        limits.require_table_size(path, rows, columns)
        limits.require_unpacked_size(path, rows * columns, len(content))
        frame = read(row_limit=min(limits.MOST["rows"], limits.MOST["cells"] // columns) + 1)[0]
        limits.require_table_size(path, *frame.shape)
        formats = facts.value_labels
        if kind == "sas7bdat" and (catalog := _catalog(path)) is not None:
            _, listed = pyreadstat.read_sas7bcat(io.BytesIO(read_bytes(catalog)), output_format="polars")
            formats = listed.value_labels
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, OverflowError) as error:
        raise InputError(
            f"Cannot read {path} ({error}). Export it again or, if its text is at fault, name its encoding "
            "with --encoding (encoding= in Python)."
        ) from None
    table = replace(as_table(frame.select(map(_as_text, frame)), layout, str(path)), originals={})
    books = {name: _codebook(name, facts, formats) for name in frame.columns}
    for name, book in books.items():
        if book.is_applied:
            table = table.rewritten(name, lambda text, book=book: text.replace(book.labels))  # type: ignore[misc]
    return replace(table, codebooks=books)


def _catalog(path: Path) -> Path | None:
    """Find the file beside a SAS table that has its value labels."""
    places = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
    return next(filter(Path.is_file, places), None)


def _as_text(column: pl.Series) -> pl.Series:
    """Write a column as text, and its whole numbers as such, though these programs keep them as floats."""
    text = numerals.as_text(column)
    return text.str.strip_suffix(".0") if column.dtype.is_float() else text


def _codebook(name: str, facts: Any, formats: dict[str, dict[Any, str]]) -> Codebook:
    """Read a column's labels, and decide from them alone whether it is a category or a measurement."""
    spans = facts.missing_ranges.get(name, ())
    is_text = facts.readstat_variable_types[name] == "string"
    given = {
        code: label.strip()
        for code, label in formats.get(facts.variable_to_label.get(name), {}).items()
        if isinstance(code, str) == is_text and label.strip()
        if not any(span["lo"] <= code <= span["hi"] for span in spans)
    }
    uses, labels = Counter(given.values()), {}
    for code, label in given.items():
        text = _as_text(pl.Series([code]))[0].strip()
        labels[text] = label if uses[label] == 1 else f"{label} ({text})"
    # A measurement may have labels too: for its codes such as 999, or for the two ends of its range.
    named = [code for code in given if code not in SENTINELS]
    is_nominal = is_text or facts.variable_measure.get(name) == "nominal"
    is_category = len(named) > 2 or (len(named) == 2 and (is_nominal or abs(named[0] - named[1]) <= 10))
    return Codebook(labels, is_category, facts.column_names_to_labels.get(name) or "")
