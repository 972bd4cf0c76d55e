"""A table's columns as an export reads and encodes them. It follows `data.encoding`, step for step."""

import math
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from riskcert.data.encoding import level_codes
from riskcert.data.measurements import as_declared, codes_outside
from riskcert.data.schema import Column
from riskcert.data.tables import cells
from riskcert.data.tables.dates import read_dates
from riskcert.data.tables.layout import Layout
from riskcert.data.tables.table import Table
from riskcert.exports.terms import Term, apply, joined, where


def _input() -> Term:
    return Term("input")


@dataclass(frozen=True, eq=False)
class Number:
    """A column of numbers, or of dates in days. A language gives its `value`, which is 0 where `is_empty`."""

    column: Column
    low: float
    high: float
    value: Term = field(default_factory=_input)
    is_empty: Term = field(default_factory=_input)

    @property
    def has_tails(self) -> bool:
        return self.column.learnt and self.column.encoding == 2

    @property
    def gap_words(self) -> list[str]:
        """The texts, in lower case, that stand for a missing value."""
        return list(
            dict.fromkeys([*cells.GAP_WORDS, *(word.strip().lower() for word in self.column.missing)])
        )

    @cached_property
    def gap_codes(self) -> list[float]:
        """The numbers that stand for a missing value."""
        column = self.column
        listed = pl.Series([code.strip().replace(",", ".") for code in column.missing], dtype=pl.String)
        has_usual = column.encoding == 2 and not (column.learnt or column.date)
        usual = codes_outside(self.low, self.high) if has_usual else []
        own = read_dates(listed, None) if column.date and column.missing else cells.to_numbers(listed)
        return sorted({float(code) for code in (*own, *usual) if not math.isnan(code)})

    @cached_property
    def is_missing(self) -> Term:
        return joined("or", [self.is_empty, *map(self.value.equals, self.gap_codes)])

    @cached_property
    def encoded(self) -> list[Term]:
        low, high = self.low, self.high
        least, most = (-1e150, 1e150) if self.has_tails else (low, high)
        number = apply("min", apply("max", self.value, least), most)
        if self.column.log:
            number, low, high = apply("log", number), math.log(low), math.log(high)
        scaled = (number - low) * 2 / (high - low) - 1
        if self.has_tails:
            size = apply("max", apply("abs", scaled), 1)
            scaled = where(size > 1, (apply("log", size) + 1) * where(scaled > 0, 1, -1), scaled)
        scaled = apply("single", where(self.is_missing, 0, scaled))
        return [scaled, where(self.is_missing, 1, 0)][: 1 + self.column.flag_missing]


@dataclass(frozen=True, eq=False)
class Category:
    """A column of levels. A language gives its `code`: a level's place, or else `missing` or `unknown`."""

    column: Column
    levels: tuple[str, ...]
    code: Term = field(default_factory=_input)

    @property
    def missing(self) -> int:
        return len(self.levels)

    @property
    def unknown(self) -> int:
        return len(self.levels) + 1

    @cached_property
    def spellings(self) -> dict[str, int]:
        """The usual ways to write each level and a gap, with the code that `predict` gives to each."""
        column = self.column
        words = [*self.levels, *dict(column.aliases), *column.missing, *cells.GAP_WORDS, *cells.ANSWERS]
        texts = list(dict.fromkeys(spelling for word in words for spelling in _variants(word)))
        table = Table.of("", [("text", pl.Series(texts))], np.arange(len(texts)), Layout())
        column = column.model_copy(update={"name": "text"})
        codes = level_codes(as_declared(table, [column]), column).tolist()
        others = {cells.MISSING: self.missing, cells.UNKNOWN: self.unknown}
        return {text: others.get(code, code) for text, code in zip(texts, codes, strict=True)}

    @property
    def rows(self) -> NDArray[np.float32]:
        """The encoding of each code."""
        return np.eye(self.unknown + 1, self.missing + self.column.flag_missing, dtype=np.float32)

    @cached_property
    def encoded(self) -> list[Term]:
        return [
            where(self.code.equals(code), 1, 0) for code in range(self.missing + self.column.flag_missing)
        ]


Field = Number | Category


def field_of(column: Column) -> Field:
    return Category(column, column.levels or ()) if column.range is None else Number(column, *column.range)


def _variants(word: str) -> list[str]:
    """Write a word in each usual letter case, and a number as an integer, a float or a decimal would be."""
    word, plain = word.strip(), cells.canonical(word)
    is_number = plain.removeprefix("-").replace(".", "", 1).isdecimal()
    numbers = [format(Decimal(plain), f".{places}f") for places in (1, 2)] if is_number else []
    return [word, plain, word.lower(), word.upper(), word.capitalize(), word.title(), *numbers]
