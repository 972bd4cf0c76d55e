"""A table as trimmed text, whatever its source, and how its numbers and dates are read."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from riskcert.data.tables import cells, dates, numerals
from riskcert.data.tables.layout import DateOrder, Layout
from riskcert.data.tables.parsing import Measures, Parsed, parse
from riskcert.errors import InputError


class Codebook(NamedTuple):
    """What a file says of a column: a label for each code, and whether its cells hold the labels."""

    labels: Mapping[str, str]
    is_applied: bool
    description: str


@dataclass(frozen=True, eq=False)
class Notation:
    """How the whole table writes numbers and dates. Any part of it is read in the same way."""

    whole: pl.DataFrame
    layout: Layout
    may_use_decimal_commas: bool  # its source suggests decimal commas
    _parsed: dict[str, Parsed] = field(default_factory=dict, init=False)
    _orders: dict[str, DateOrder | None] = field(default_factory=dict, init=False)

    def parsed(self, name: str) -> Parsed:
        if name not in self._parsed:
            self._parsed[name] = parse(self.whole[name], self._marks)
        return self._parsed[name]

    def _marks(self, text: pl.Series, marked: pl.Series) -> numerals.Marks:
        return numerals.marks_of(text, marked, self.layout.decimal, lambda: self._has_commas)

    @cached_property
    def _has_commas(self) -> bool:
        first_rows = self.whole.head(1000).get_columns()
        return self.may_use_decimal_commas or numerals.has_decimal_commas(pl.concat(first_rows))

    def date_order(self, name: str) -> DateOrder | None:
        if name not in self._orders:
            self._orders[name] = self.layout.dates or dates.order_of(self.whole[name])
        return self._orders[name]


@dataclass(frozen=True, eq=False)
class Table:
    """A table's cells as text, with each row's number in its source, for messages."""

    source: str
    cells: pl.DataFrame
    row_numbers: NDArray[np.int64]
    notation: Notation
    originals: Mapping[str, Any] = field(default_factory=dict)  # the columns of a source that has types
    codebooks: Mapping[str, Codebook] = field(default_factory=dict)
    faults: Mapping[str, str] = field(default_factory=dict)  # why a column cannot be used
    from_index: tuple[str, ...] = ()  # the columns that were a data frame's index, and so are no inputs
    _parsed: dict[str, Parsed] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls,
        source: str,
        columns: Sequence[tuple[str, pl.Series]],
        row_numbers: NDArray[np.int64],
        layout: Layout,
        *,
        may_use_decimal_commas: bool = False,
    ) -> "Table":
        """Build a table from named columns, and refuse one with unusable names or no rows."""
        named: dict[str, pl.Series] = {}
        faults = {}
        for name, column in columns:
            if name.startswith("^") and name.endswith("$"):
                raise InputError(
                    f"{source} has a column named {name!r}, which reads as a pattern. Rename it."
                )
            if named.setdefault(name, column) is not column:
                faults[name] = (
                    f"{source} has two columns named {name!r}. Rename one, or leave them out (--ignore). If "
                    "it has no header, list the columns with --names (names= in Python)."
                )
        if not len(row_numbers):
            raise InputError(f"{source} has no rows. Give a header and at least one row of data.")
        whole = pl.DataFrame(named)
        return cls(source, whole, row_numbers, Notation(whole, layout, may_use_decimal_commas), faults=faults)

    def __len__(self) -> int:
        return self.cells.height

    def find(self, name: str) -> str | None:
        """Find the table's own spelling of a column name, if exactly one column has it."""
        if name in self._names:
            return name
        similar = self._similar_names.get(cells.plain_text(name), [])
        return similar[0] if len(similar) == 1 else None

    def column(self, name: str) -> pl.Series:
        if (heading := self.find(name)) is not None:
            if heading in self.faults:
                raise InputError(self.faults[heading])
            return self.cells[heading]
        names = self.cells.columns
        close = difflib.get_close_matches(name, names, n=1)
        listed = ", ".join(repr(name[:60]) for name in names[:20]) + (", ..." if len(names) > 20 else "")
        fix = "Correct the name or, if it has no header, list its columns with --names (names= in Python)."
        raise InputError(
            f"{self.source} has no column {name!r}. Its columns are {listed}. "
            + (f"Did you mean {close[0]!r}?" if close else fix)
        )

    def parsed(self, name: str) -> Parsed:
        """Interpret a column, once. A part of a table has only its own rows' texts."""
        if name not in self._parsed:
            whole = self.notation.parsed((text := self.column(name)).name)
            is_whole = self.cells is self.notation.whole
            self._parsed[name] = whole if is_whole else parse(text, lambda *_: whole.marks)
        return self._parsed[name]

    def measures(self, name: str, *, date: bool = False) -> Measures:
        """Parse a column as numbers or, with `date`, as days since 1970."""
        parsed = self.parsed(name)
        if not date:
            return parsed.numbers.take(parsed.places)
        days = dates.read_dates(parsed.texts, self.notation.date_order(parsed.texts.name))
        return Measures(days, parsed.numbers.missing).take(parsed.places)

    def take(self, rows: NDArray[np.int64]) -> "Table":
        return replace(self, cells=self.cells[rows], row_numbers=self.row_numbers[rows], originals={})

    def rewritten(self, name: str, change: Callable[[pl.Series], pl.Series]) -> "Table":
        """Change each distinct cell of a column, here and in the whole table that this is part of."""
        whole = self.notation.whole
        distinct = whole[name].unique()
        changed = pl.col(name).replace(distinct, change(distinct))
        notation = replace(self.notation, whole=whole.with_columns(changed))
        cells = notation.whole if self.cells is whole else self.cells.with_columns(changed)
        return replace(self, cells=cells, notation=notation)

    def coded_as(self, name: str, values: Sequence[str] | None) -> "Table":
        """Give a labelled column its codes or its labels, whichever `values` lists. None asks for codes."""
        if (book := self.codebooks.get(heading := self.find(name) or "")) is None:
            return self
        codes, labels = (
            (cells.to_codes(pl.Series(list(spellings), dtype=pl.String), values or ()) >= 0).sum()
            for spellings in (book.labels, book.labels.values())
        )
        if (values is not None and labels == codes) or (labels > codes) == book.is_applied:
            return self
        pairs = {label: code for code, label in book.labels.items()} if book.is_applied else book.labels
        books = {**self.codebooks, heading: book._replace(is_applied=not book.is_applied)}
        return replace(self.rewritten(heading, lambda text: text.replace(pairs)), codebooks=books)

    def describe_first(self, name: str, where: NDArray[np.bool_]) -> str:
        """Name the first cell of a column for which `where` is true, and count the others."""
        row, others = int(where.argmax()), int(where.sum()) - 1
        value = self.column(name)[row]
        more = f" (and {others:,} more like it)" if others else ""
        held = f"holds {value[:60]!r}" if value else "is empty"
        return f"{Path(self.source).name}, row {self.row_numbers[row]}: column {name!r} {held}{more}"

    def unreadable(
        self, name: str, where: NDArray[np.bool_], *, date: bool = False, fix: str = ""
    ) -> InputError:
        """Build the error for cells that should be numbers, or dates. `fix` is for those that are words."""
        first = self.column(name).slice(int(where.argmax()), 1)
        if date and not np.isnan(
            dates.read_dates(first, "day-first") + dates.read_dates(first, "month-first")
        ):
            cause = (
                "in which the day or the month could come first. Say which, with --dates day-first or "
                "--dates month-first (dates= in Python)."
            )
        elif date:
            cause = (
                "but the column holds dates. Write them in one order, with years of four digits, as in "
                "2024-01-31, or leave the column out (--ignore)."
            )
        elif first.str.contains(f"{numerals.OPEN_COMMA}|{numerals.OPEN_POINT}").any():
            cause = (
                "whose mark could be a decimal one or separate thousands. Write the column in one way, and "
                "name the decimal mark, with --decimal point or --decimal comma (decimal= in Python)."
            )
        else:
            text, numbers = self.column(name).filter(where), self.row_numbers[where]
            others = [f"{text[at][:40]!r} (row {numbers[at]})" for at in text.arg_unique()[1:5]]
            cause = f"but the column looks numeric{'. It also holds ' * bool(others)}{', '.join(others)}. "
            cause += fix
        return InputError(f"{self.describe_first(name, where)}, {cause}")

    @cached_property
    def _names(self) -> frozenset[str]:
        return frozenset(self.cells.columns)

    @cached_property
    def _similar_names(self) -> dict[str, list[str]]:
        similar: dict[str, list[str]] = {}
        for name in self.cells.columns:
            similar.setdefault(cells.plain_text(name), []).append(name)
        return similar
