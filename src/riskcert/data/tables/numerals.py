"""Numbers as people write them, with a decimal point or comma and any thousands separator.

Only `1,234` and `1.234` have two readings. Every other cell is read alone.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from riskcert.data.tables import cells
from riskcert.data.tables.layout import DecimalMark

Role = Literal["decimal", "thousands"] | None

_LEAD = r"^[-+]?[1-9]\d{0,2}"
OPEN_COMMA, OPEN_POINT = _LEAD + r",\d{3}$", _LEAD + r"\.\d{3}$"
_DECIMAL_COMMA = rf"(^[-+]?\d*|{_LEAD}([. ']\d{{3}})+),\d+([eE][-+]?\d+)?$"
_DECIMAL_POINT = r"^[-+]?[\d,]*\.\d+([eE][-+]?\d+)?$"
_GROUPED = _LEAD + r"((,\d{3})+|( \d{3})+|('\d{3})+)(\.\d+)?$"
_GROUPED_BY_POINTS = _LEAD + r"(\.\d{3}){2,}$"


class Marks(NamedTuple):
    """The roles of the marks in `1,234` and in `1.234`. None means that the user must be asked."""

    comma: Role
    point: Role


def marks_of(
    text: pl.Series, words: pl.Series, given: DecimalMark | None, may_use_decimal_commas: Callable[[], bool]
) -> Marks:
    """Decide a column's marks from the user's option or, failing that, from its other numbers.

    `words` are its cells that are no plain number. A cell that disagrees with the others can only raise a
    question, so one row never changes how another is read.
    """
    has_digits = cells.has_digits(words)
    has_comma = has_digits and words.str.contains(",", literal=True).any()
    for_commas = has_digits and (has_decimal_commas(words) or _shows(words, _GROUPED_BY_POINTS, OPEN_POINT))
    if not (has_comma or for_commas or given == "comma" or may_use_decimal_commas()):
        return Marks("thousands", "decimal")
    for_points = _shows(text, _DECIMAL_POINT, OPEN_POINT) or _shows(words, _LEAD + r",\d{3},\d", OPEN_COMMA)
    if given == "comma":
        return Marks(None, None) if for_points else Marks("decimal", "thousands")
    if for_commas:
        return Marks(None if for_points or given else "decimal", None)
    if for_points or given:
        is_grouped = given or _shows(words, _LEAD + r",\d{3}[.,]\d", OPEN_COMMA)
        return Marks("thousands" if is_grouped else None, "decimal")
    return Marks(None, None if may_use_decimal_commas() else "decimal")


def has_decimal_commas(text: pl.Series) -> bool:
    """Tell whether some cell has a comma that can only be a decimal mark."""
    return bool(text.str.contains(",", literal=True).any()) and _shows(text, _DECIMAL_COMMA, OPEN_COMMA)


def _shows(text: pl.Series, form: str, open_form: str) -> bool:
    return not text.filter(text.str.contains(form)).str.contains(open_form).all()


def with_points(text: pl.Series, numbers: NDArray[np.float64], marks: Marks) -> NDArray[np.float64]:
    """Correct the numbers such as `1.234`, which were read as decimals. One that has two readings is NaN."""
    if marks.point != "decimal":
        is_open = text.str.contains(OPEN_POINT).to_numpy()
        numbers[is_open] = np.round(numbers[is_open] * 1000) if marks.point == "thousands" else np.nan
    return numbers


def read_words(text: pl.Series, marks: Marks) -> NDArray[np.float64]:
    """Parse numbers that are not plain, with NaN where a cell is no finite number or has two readings."""
    cell = pl.first()
    ungrouped = cell.str.replace_all("[, ']", "")
    comma_as_point = cell.str.replace_all("[. ']", "").str.replace(",", ".")
    open_comma = {"decimal": comma_as_point, "thousands": ungrouped, None: pl.lit("")}[marks.comma]
    plain = (
        pl.when(cell.str.contains(OPEN_COMMA))
        .then(open_comma)
        .when(cell.str.contains(_GROUPED))
        .then(ungrouped)
        .when(cell.str.contains(f"{_DECIMAL_COMMA}|{_GROUPED_BY_POINTS}"))
        .then(comma_as_point)
        .otherwise(cell)
    )
    typed = text.str.normalize("NFKC").str.replace_many(["\N{MINUS SIGN}", "\u2019"], ["-", "'"])
    return cells.to_numbers(typed.to_frame().select(plain).to_series())


def as_text(numbers: pl.Series) -> pl.Series:
    """Write a typed column as text, so that no number has two readings."""
    text = numbers.cast(pl.String)
    if not (numbers.dtype.is_float() or numbers.dtype.is_decimal()):
        return text
    return text.zip_with(~text.str.contains(OPEN_POINT).fill_null(False), text + "0")
