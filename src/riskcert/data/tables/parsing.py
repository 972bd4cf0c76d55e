"""A column in dictionary encoding, so that each of its texts is interpreted once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from riskcert.data.tables import cells, numerals


class Measures(NamedTuple):
    """A column's numbers, or its dates in days. A value is NaN if its cell is missing or unreadable."""

    values: NDArray[np.float64]
    missing: NDArray[np.bool_]

    @property
    def unreadable(self) -> NDArray[np.bool_]:
        return np.isnan(self.values) & ~self.missing

    def take(self, places: NDArray[np.integer]) -> "Measures":
        return Measures(self.values.take(places), self.missing.take(places))


class Parsed(NamedTuple):
    """A column's texts, each row's place among them, and what each text means.

    The texts are distinct, unless there are more than a tenth as many as rows.
    """

    texts: pl.Series
    places: NDArray[np.integer]
    numbers: Measures
    is_missing: NDArray[np.bool_]
    marks: numerals.Marks


def parse(text: pl.Series, marks_of: Callable[[pl.Series, pl.Series], numerals.Marks]) -> Parsed:
    """Interpret a column. `marks_of` is given its texts, and those that are no plain number."""
    texts, places = _dictionary(text)
    values = cells.to_numbers(texts)
    is_missing, lacks_number = np.tile((texts == "").to_numpy(), (2, 1))
    words = texts.filter(pl.Series(is_word := np.isnan(values) & ~is_missing))
    is_missing[is_word], lacks_number[is_word] = cells.is_missing(words), cells.lacks_number(words)
    marks = marks_of(texts, words)
    if cells.has_digits(words):
        values[is_word] = numerals.read_words(words, marks)
    numbers = Measures(numerals.with_points(texts, values, marks), lacks_number)
    return Parsed(texts, places, numbers, is_missing, marks)


def _dictionary(text: pl.Series) -> tuple[pl.Series, NDArray[np.integer]]:
    # Matching texts that seldom repeat would cost more than it saves.
    if text.head(len(text) // 5).n_unique() > len(text) // 10:
        return text, np.arange(len(text), dtype=np.uint32)
    texts = text.unique()
    return texts, text.cast(pl.Enum(texts)).to_physical().to_numpy()
