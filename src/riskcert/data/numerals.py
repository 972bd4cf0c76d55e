"""Numbers as people write them, with a decimal point or comma and any thousands separator.

Only `1,234` and `1.234` have two readings. Every other cell is read alone.
"""

from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from riskcert.data import cells
from riskcert.data.layout import DecimalMark

Role = Literal["decimal", "thousands"] | None

_LEAD = r"^[-+]?[1-9]\d{0,2}"
OPEN_COMMA, OPEN_POINT = _LEAD + r",\d{3}$", _LEAD + r"\.\d{3}$"
_DECIMAL_COMMA = rf"(^[-+]?\d*|{_LEAD}([. ']\d{{3}})+),\d+([eE][-+]?\d+)?$"
_DECIMAL_POINT = r"^[-+]?[\d,]*\.\d+([eE][-+]?\d+)?$"
_GROUPED = _LEAD + r"((,\d{3})+|( \d{3})+|('\d{3})+)(\.\d+)?$"
_GROUPED_BY_POINTS = _LEAD + r"(\.\d{3}){2,}$"


class Marks(NamedTuple):
    """What the mark in `1,234` and in `1.234` does. None means that the user must be asked."""

    comma: Role
    point: Role


def marks_of(table: pl.DataFrame, given: DecimalMark | None, *, has_semicolons: bool) -> Marks:
    """The user's word or, failing that, what the table's other numbers show."""
    if given is not None:
        return Marks("decimal", "thousands") if given == "comma" else Marks("thousands", "decimal")
    with_commas = pl.DataFrame([column for column in table if column.str.contains(",", literal=True).any()])
    has_commas = has_decimal_commas(with_commas)
    if (has_commas or has_semicolons) and not has_decimal_points(table):
        return Marks("decimal" if has_commas else None, None)
    has_groups = any(_shows(column, _LEAD + r",\d{3}[.,]\d", OPEN_COMMA) for column in with_commas)
    return Marks("thousands" if has_groups and not has_commas else None, "decimal")


def has_decimal_commas(table: pl.DataFrame) -> bool:
    return any(_shows(column, _DECIMAL_COMMA, OPEN_COMMA) for column in table)


def has_decimal_points(table: pl.DataFrame) -> bool:
    return any(_shows(column, _DECIMAL_POINT, OPEN_POINT) for column in table)


def _shows(text: pl.Series, form: str, open_form: str) -> bool:
    return not text.filter(text.str.contains(form)).str.contains(open_form).all()


def read_numbers(text: pl.Series, marks: Marks) -> NDArray[np.float64]:
    """NaN where a cell is missing, is no finite number, or has two readings."""
    numbers = cells.to_numbers(text)
    if (odd := np.isnan(numbers)).any():
        distinct = text.filter(odd).unique()
        if not np.isnan(read := cells.to_numbers(_plainly(distinct, marks))).all():
            numbers[odd] = text.filter(odd).replace_strict(distinct, read).to_numpy()
    # Among decimal commas, a point is not plainly a decimal one, whatever the other columns do.
    is_mixed = (
        marks.point == "decimal"
        and marks.comma is None
        and _shows(text.filter(odd), _DECIMAL_COMMA, OPEN_COMMA)
    )
    if marks.point != "decimal" or is_mixed:
        is_open = text.str.contains(OPEN_POINT).to_numpy()
        numbers[is_open] = np.round(numbers[is_open] * 1000) if marks.point == "thousands" else np.nan
    return numbers


def _plainly(text: pl.Series, marks: Marks) -> pl.Series:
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
    return typed.to_frame().select(plain).to_series()


def as_text(numbers: pl.Series) -> pl.Series:
    """A column that its source knows to be numeric, written so that no cell has two readings."""
    text = numbers.cast(pl.String)
    if not (numbers.dtype.is_float() or numbers.dtype.is_decimal()):
        return text
    return text.zip_with(~text.str.contains(OPEN_POINT).fill_null(False), text + "0")
