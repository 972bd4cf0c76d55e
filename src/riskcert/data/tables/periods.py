"""Read a column as periods in the order of time: dates as months, and other values in their natural order."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from riskcert.data.tables import cells, dates
from riskcert.data.tables.table import Table
from riskcert.errors import InputError

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTH_NUMBERS = {
    name[:length]: number for number, name in enumerate(_MONTHS, 1) for length in (3, 4, len(name))
}
_YEAR = r"(19|20|21)\d\d"
# A longer gap is most likely a date that stands for a missing one, such as 1900-01-01.
_MOST_EMPTY_MONTHS = 60
_FIX = "Give dates, whole numbers, or text of one form with a year of four digits, such as 2024-Q1."


class Periods(NamedTuple):
    """The periods in order, each row's place among them, and its time, which also orders a month's rows."""

    names: tuple[str, ...]
    of_row: NDArray[np.int64]
    times: NDArray[np.float64]


def read_periods(table: Table, name: str) -> Periods:
    """Give each row its period. Months with no row are periods too. An order that is in doubt is refused."""
    text = table.column(name)
    if (absent := cells.lacks_number(text)).any():
        raise InputError(f"{table.describe_first(name, absent)}. Every row needs a period: fill it in.")
    if dates.looks_like_date(text).any() or text.str.contains(rf"^{_YEAR}[01]\d[0-3]\d$").all():
        return _months(table, name)
    labels = sorted(text.unique())
    if (keys := _keys(labels)) is None:
        listed = ", ".join(repr(label[:40]) for label in labels[:4]) + ", ..." * (len(labels) > 4)
        raise InputError(f"Column {name!r} holds {listed}, whose order in time is not clear. {_FIX}")
    names = dict(zip(keys, labels, strict=True))  # two spellings of one period have one key
    places = {key: place for place, key in enumerate(sorted(names))}
    of_row = text.replace_strict(labels, [places[key] for key in keys], return_dtype=pl.Int64).to_numpy()
    return Periods(tuple(names[key] for key in places), of_row, of_row.astype(float))


def _months(table: Table, name: str) -> Periods:
    days = table.measures(name, date=True).values
    if (unread := np.isnan(days)).any():
        raise InputError(
            f"{table.describe_first(name, unread)}, which is not plainly a date. Write dates as in "
            "2024-01-31 or, if the day or the month could come first, pass --dates day-first or --dates "
            "month-first (dates= in Python)."
        )
    months = np.floor(days).astype("datetime64[D]").astype("datetime64[M]")
    seen = np.unique(months)
    if (is_gap := np.diff(seen).astype(int) > _MOST_EMPTY_MONTHS + 1).any():
        raise InputError(
            f"Column {name!r} has no date between {seen[is_gap.argmax()]} and {seen[is_gap.argmax() + 1]}. "
            "Correct the stray dates, or remove their rows."
        )
    names = np.arange(seen[0], seen[-1] + 1).astype(str).tolist()
    return Periods(tuple(names), (months - seen[0]).astype(np.int64), days)


def _keys(labels: Sequence[str]) -> list[tuple[float, ...]] | None:
    """Give each label a key that sorts it in time, or None if the labels allow more than one order."""
    numbers = cells.to_numbers(pl.Series(labels))
    if np.isnan(numbers).any() or _all_match(rf"\d\d?\.{_YEAR}", labels):
        return _text_keys(labels)
    if _all_match(rf"(0?[1-9]|1[0-2]){_YEAR}", labels) and len({label[-4:] for label in labels}) > 1:
        return None  # 122023 may be the month before 012024
    if _all_match(rf"{_YEAR}\.\d\d?", labels):  # 2024.10 may be October, or the same as 2024.1
        parts = _text_keys(labels) or []
        in_order = [number for _, number in sorted(set(zip(parts, numbers, strict=False)))]
        if (np.diff(in_order) <= 0).any():
            return None
    return [(number,) for number in numbers.tolist()]


def _text_keys(labels: Sequence[str]) -> list[tuple[float, ...]] | None:
    """Order labels that differ only in their numbers and months: by the one number, or by the year first."""
    words = [re.findall(r"[0-9]+|[^\W\d_]+", cells.plain_text(label)) for label in labels]
    fields = [[word for word in some if word.isdecimal() or word in _MONTH_NUMBERS] for some in words]
    forms = {tuple(None if w in own else w for w in some) for some, own in zip(words, fields, strict=True)}
    if len(forms) > 1:
        return None
    keys = [tuple(float(_MONTH_NUMBERS.get(word, word)) for word in own) for own in fields]
    columns = list(zip(*fields, strict=True))
    if not columns:
        return keys
    if len(columns) == 1:
        is_signed = any(re.search(r"(^|\s)-\d", label) for label in labels)
        return keys if _all_match(r"\d+", columns[0]) and not is_signed else None
    if _all_match(_YEAR, columns[0]):
        return keys
    return [key[::-1] for key in keys] if len(columns) == 2 and _all_match(_YEAR, columns[1]) else None


def _all_match(pattern: str, texts: Sequence[str]) -> bool:
    return all(re.fullmatch(pattern, text) for text in texts)
