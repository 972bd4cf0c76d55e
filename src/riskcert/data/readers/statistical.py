"""Tables in the files of SPSS, Stata and SAS, with their value labels and declared missing values."""

import codecs
import io
import math
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from riskcert.data import limits
from riskcert.data.files import read_bytes
from riskcert.data.readers import transport
from riskcert.data.readers.frames import as_table
from riskcert.data.readers.header import Request
from riskcert.data.readers.stored_times import as_time, format_name
from riskcert.data.readers.workbooks import choose_sheet
from riskcert.data.tables import cells, numerals
from riskcert.data.tables.table import Codebook, Table
from riskcert.data.value_labels import is_missing_code, name_categories
from riskcert.errors import InputError, first_line

_KINDS = {
    ".sav": "sav",
    ".zsav": "sav",
    ".por": "por",
    ".dta": "dta",
    ".sas7bdat": "sas7bdat",
    ".xpt": "xport",
}
_MARKS = {b"$FL2@": "sav", b"$FL3@": "sav", b"<stata_dta>": "dta", b"HEADER RECORD*******LIB": "xport"}
# In these an accent may follow its letter, so pyreadstat's decoder keeps a last letter for the next text.
_COMBINING = ("1255", "1258")

_Labels = dict[str, dict[Any, str]]


def kind_of(path: Path, content: bytes) -> str | None:
    """Name a file's format as pyreadstat does, if it is one of these."""
    marked = (kind for mark, kind in _MARKS.items() if content.startswith(mark))
    return next(marked, _KINDS.get(Path(path.name.lower().removesuffix(".gz")).suffix))


@dataclass(frozen=True)
class _File:
    """A file for pyreadstat. With an `encoding`, pyreadstat passes its bytes on, for `text` to decode."""

    content: bytes
    kind: str
    encoding: str | None

    @classmethod
    def of(cls, content: bytes, kind: str, encoding: str | None) -> "_File":
        file = cls(content, kind, None if kind == "por" else encoding)
        if file.encoding is None and (own := file.facts().file_encoding or "").endswith(_COMBINING):
            return cls(content, kind, own)
        return file

    def read(self, **options: Any) -> tuple[pl.DataFrame, Any]:
        import pyreadstat  # only these files need it

        options |= {} if self.encoding is None else {"encoding": "ISO-8859-1"}
        options |= {} if self.kind == "sas7bcat" else {"disable_datetime_conversion": True}
        reader = getattr(pyreadstat, f"read_{self.kind}")
        frame, facts = reader(io.BytesIO(self.content), output_format="polars", **options)
        return frame, facts

    def facts(self) -> Any:
        # Only with user_missing does it say which values SPSS declares missing.
        options = {"user_missing": True} if self.kind == "sav" else {}
        return self.read(**options, **({} if self.kind == "sas7bcat" else {"metadataonly": True}))[1]

    def text(self, passed: Any) -> Any:
        """Decode what pyreadstat gave, if it is text. A field's width may have cut its last letter off."""
        if self.encoding is None or not isinstance(passed, str):
            return passed
        decoder = codecs.getincrementaldecoder(self.encoding)()
        text = decoder.decode(passed.encode("latin-1"))
        return unicodedata.normalize("NFC", text) if self.encoding.endswith(_COMBINING) else text

    def labels(self, facts: Any) -> _Labels:
        return {
            name: {self.text(code): self.text(label) for code, label in labels.items()}
            for name, labels in facts.value_labels.items()
        }


def read_statistical(path: Path, content: bytes, kind: str, request: Request) -> Table:
    """Read the file. A declared missing value is an empty cell, and a category's cells hold its labels."""
    # pyreadstat would read its rows, and lose the value labels that follow them.
    if content.startswith(b"<stata_dta>") and content.rfind(b"</stata_dta>") < 0:
        raise InputError(f"{path} was cut short: it lacks its closing tag. Export it again.")
    with _explained(path, "Export it again"):
        content = _member(path, content, request) if kind == "xport" else content
        facts = (file := _File.of(content, kind, request.layout.encoding)).facts()
        if kind == "xport":
            transport.require_whole(path, content, sum(facts.variable_storage_width.values()))
        rows, width = facts.number_rows or 0, max(facts.number_columns, 1)
        limits.require_table_size(path, rows, width)
        limits.require_unpacked_size(path, rows * width, len(content))
        frame = file.read(row_limit=min(limits.MOST["rows"], limits.MOST["cells"] // width) + 1)[0]
        limits.require_table_size(path, *frame.shape)
        formats = _catalog(path, request.layout.encoding) if kind == "sas7bdat" else file.labels(facts)
        columns, books = {}, {}
        for column in frame:
            name, form = file.text(column.name).strip(), facts.variable_to_label.get(column.name, "")
            labels = formats.get(format_name(form) if kind == "sas7bdat" else form, {})
            columns[name], books[name] = _column(file, facts, column, labels)
    table = replace(as_table(columns, request.layout, str(path)), originals={})
    for name, book in books.items():
        if book.is_applied:
            table = table.rewritten(name, lambda text, book=book: text.replace(book.labels))  # type: ignore[misc]
    return replace(table, codebooks=books)


@contextmanager
def _explained(path: Path, fix: str) -> Iterator[None]:
    import pyreadstat

    own = (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, pl.exceptions.PolarsError)
    try:
        yield
    except InputError:
        raise
    except (*own, ValueError, TypeError, AttributeError, LookupError, OverflowError, OSError) as error:
        cause = first_line(error)
        raise InputError(
            f"Cannot read {path} ({cause}). {fix} or, if its text is at fault, name its encoding with "
            "--encoding (encoding= in Python)."
        ) from None


def _member(path: Path, content: bytes, request: Request) -> bytes:
    """Pick one of a transport file's tables, as one of a workbook's sheets is picked."""
    members, wanted = transport.members(path, content), set(map(cells.plain_text, request.wanted))

    def matches(name: str) -> int:
        names = (file := _File.of(members[name], "xport", request.layout.encoding)).facts().column_names
        return len(wanted.intersection(cells.plain_text(file.text(name)) for name in names))

    if len(members) == 1:
        return content
    return members[choose_sheet(path, list(members), request, matches, "table")]


def _catalog(path: Path, encoding: str | None) -> _Labels:
    """Read the value labels of each format, from the file that a SAS table may have beside it."""
    stem = (path.with_suffix("") if path.suffix.lower() == ".gz" else path).stem
    names = (stem, "formats", "FORMATS")
    places = (
        path.with_name(name + end) for name in names for end in (".sas7bcat", ".SAS7BCAT", ".sas7bcat.gz")
    )
    if (catalog := next(filter(Path.is_file, places), None)) is None:
        return {}
    with _explained(catalog, f"It has the value labels of {path.name}. Export it again, move it away"):
        file = _File.of(read_bytes(catalog), "sas7bcat", encoding)
        return {format_name(name): labels for name, labels in file.labels(file.facts()).items()}


def _column(file: _File, facts: Any, column: pl.Series, labels: dict[Any, str]) -> tuple[pl.Series, Codebook]:
    """Give a column as text or as dates, with its labels. They alone decide whether it is a category."""
    name, is_text = column.name, facts.readstat_variable_types[column.name] == "string"
    description = file.text(facts.column_names_to_labels.get(name) or "")
    spans = [(file.text(span["lo"]), file.text(span["hi"])) for span in facts.missing_ranges.get(name, ())]
    given = {
        code: label.strip()
        for code, label in labels.items()
        if isinstance(code, str) == is_text and label.strip() and (is_text or math.isfinite(code))
        if not any(low <= code <= high for low, high in spans)
    }
    if (time := as_time(column, facts.original_variable_types.get(name) or "", file.kind)) is not None:
        codes = [float(code) for code, label in given.items() if is_missing_code(code, label)]
        time = time.scatter(column.cast(pl.Float64).is_in(codes).arg_true(), None)
        return time if time.dtype.is_temporal() else _as_text(time), Codebook({}, False, description)
    if file.encoding is not None and column.dtype == pl.String:
        column = column.replace({text: file.text(text) for text in column.drop_nulls().unique()})
    uses, texts = Counter(given.values()), {}
    for code, label in given.items():
        text = _as_text(pl.Series([code]))[0].strip()
        texts[text] = label if uses[label] == 1 else f"{label} ({text})"
    is_nominal = facts.variable_measure.get(name) == "nominal"
    is_category = len(given) > 1 if is_text else name_categories(given, is_nominal=is_nominal)
    return _as_text(column), Codebook(texts, is_category, description)


def _as_text(column: pl.Series) -> pl.Series:
    """Write a column as text, and its whole numbers as such, though these programs keep them as floats."""
    text = numerals.as_text(column)
    return text.str.strip_suffix(".0") if column.dtype.is_float() else text
