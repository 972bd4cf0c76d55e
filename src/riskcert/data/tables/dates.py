"""Dates and times in their usual spellings, as days since 1970."""

import datetime

import numpy as np
import polars as pl
from numpy.typing import NDArray

from riskcert.data.tables.layout import DateOrder

_EPOCH = datetime.date(1970, 1, 1)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_ANY_DATE = (
    rf"(?i)^(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d{{4}}|\d\d\b)"
    rf"|\d\d?[-/. ]*{_MONTH}[a-z]*[-/., ]*\d\d|{_MONTH}[a-z]*[-/. ]+\d\d?[-/., ]+\d\d)"
)
_PARTS = (
    r"^(?<date>.*?\d)(?:[t ,:]+(?<hour>[01]?\d|2[0-3]):(?<minute>[0-5]\d)(?::(?<second>[0-6]\d(?:\.\d+)?))?"
    r" ?(?<half>[ap]m)? ?(?:z|utc|(?<sign>[-+])(?<ahead>\d\d):?(?<ahead_minutes>\d\d)?)?)?$"
)
# A year always has four digits here: two would leave the century open.
_FORMS = {
    r"^\d{4} \d\d? \d\d?$": "%Y %m %d",
    r"^\d{8}$": "%Y%m%d",
    r"^\d\d? [a-z]{3} \d{4}$": "%d %b %Y",
    r"^[a-z]{3} \d\d? \d{4}$": "%b %d %Y",
}
_OPEN_FORM = r"^\d\d? \d\d? \d{4}$"


def looks_like_date(text: pl.Series) -> NDArray[np.bool_]:
    return text.str.contains(_ANY_DATE).to_numpy()


def days_of(date: datetime.date) -> float:
    """Convert a date to days since 1970."""
    return float(date.toordinal() - _EPOCH.toordinal())


def date_of(days: float) -> datetime.date:
    """Convert days since 1970 to a date, clamped to the years that Python supports."""
    ordinal = int(days // 1) + _EPOCH.toordinal()
    return datetime.date.fromordinal(min(max(ordinal, 1), datetime.date.max.toordinal()))


def out_of_range(times: pl.Series) -> pl.Series:
    """Mark the typed dates outside the years 1 to 9999, and times outside a day. polars may panic on them."""
    count = times.to_physical()
    if times.dtype == pl.Time:
        return ((count < 0) | (count >= 86_400 * 10**9)).fill_null(False)
    per_second = {"ms": 10**3, "us": 10**6, "ns": 10**9}
    days = (
        count // (86_400 * per_second[times.dtype.time_unit])
        if isinstance(times.dtype, pl.Datetime)
        else count
    )
    return ((days < days_of(datetime.date.min)) | (days > days_of(datetime.date.max))).fill_null(False)


def order_of(text: pl.Series) -> DateOrder | None:
    """Infer the order of day and month: the only one in which the column's dates all exist, or None."""
    distinct = text.unique()
    day_first, month_first = (np.isnan(_days(distinct, order)) for order in ("day-first", "month-first"))
    if (day_first & ~month_first).any() == (month_first & ~day_first).any():
        return None
    return "month-first" if (day_first & ~month_first).any() else "day-first"


def read_dates(text: pl.Series, order: DateOrder | None) -> NDArray[np.float64]:
    """Parse dates as days since 1970. A time with an offset is moved to UTC.

    The result is NaN where a cell is missing, is no date, or has two readings.
    """
    distinct = text.unique()
    days = _days(distinct, order or "day-first")
    if order is None:
        days[days != _days(distinct, "month-first")] = np.nan
    return text.replace_strict(distinct, days, return_dtype=pl.Float64).to_numpy()


def _days(text: pl.Series, order: DateOrder) -> NDArray[np.float64]:
    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64).fill_null(0)

    date = pl.col("date").str.replace(f"{_MONTH}[a-z]*", " $1 ")
    date = date.str.replace_all("[-/., ]+", " ").str.strip_chars()
    forms = _FORMS | {_OPEN_FORM: "%d %m %Y" if order == "day-first" else "%m %d %Y"}
    day = pl.coalesce(
        pl.when(date.str.contains(shape)).then(date.str.to_date(form, strict=False))
        for shape, form in forms.items()
    )
    half = pl.col("half")
    hour = pl.when(half.is_null()).then(number("hour")).otherwise(number("hour") % 12 + 12 * (half == "pm"))
    sign = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    ahead = (number("ahead") + number("ahead_minutes") / 60) * sign
    hours = (hour - ahead) + number("minute") / 60 + number("second") / 3600
    parts = text.str.to_lowercase().str.extract_groups(_PARTS).struct.unnest()
    return parts.select(day.cast(pl.Int32) + hours / 24).to_series().to_numpy().copy()
