"""Dates and durations as SPSS, Stata and SAS store them: plain numbers, whose format gives their unit."""

import datetime
import re
from typing import Literal, NamedTuple

import polars as pl

from riskcert.data.tables.dates import days_of


class _Clock(NamedTuple):
    """What a number stands for, and how many of its units make a day or, for a period, a year."""

    kind: Literal["date", "datetime", "duration", "period"]
    units: int


_SECONDS, _MILLISECONDS = 86_400, 86_400_000
# Other formats of durations, such as MMSS, stay the numbers that they hold, which stored runs have learnt.
_SPSS = {
    "[AEJS]?DATE|QYR|MOYR|WKYR": _Clock("date", _SECONDS),
    "DATETIME|YMDHMS": _Clock("datetime", _SECONDS),
    "D?TIME": _Clock("duration", _SECONDS),
}
_SAS = {
    "DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|(WEEK|WORD)DAT[EX]|(B|E|IS)8601DA|MONYY|YYMON"
    "|JULIAN|JULDAY|DAY|DOWNAME|WEEKDAY|WEEK[UVW]|MONNAME|MONTH|QTRR?|YEAR|MINGUO|NENGO"
    "|NLDATE(L|MD?|MN|S|WN?|YM|YQ|YR|YW)?|EURDF(DD|DE|DN|DWN|MN|MY|WDX|WKX)": _Clock("date", 1),
    "DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|(B|E|IS)8601(D[NTXZ]|LX)|EURDFDT"
    "|NLDATM(AP|DT|L|MD?|MN|S|TM|WN?|YM|YQ|YR|YW|Z)?": _Clock("datetime", _SECONDS),
    "TIME|TIMEAMPM|TOD|HHMM|(B|E|IS)8601TM": _Clock("duration", _SECONDS),
}
_STATA = {
    "t?d.*": _Clock("date", 1),
    "tcHH:MM(:SS)?": _Clock("duration", _MILLISECONDS),
    "t[cC](.*[CcYyJjNnDdq].*)?": _Clock("datetime", _MILLISECONDS),
    "tw.*": _Clock("period", 52),
    "tm.*": _Clock("period", 12),
    "tq.*": _Clock("period", 4),
    "th.*": _Clock("period", 2),
}
_SPSS_START, _START = datetime.date(1582, 10, 14), datetime.date(1960, 1, 1)
# Far enough out to be refused as a date, and near enough to fit a column of them.
_MOST_DAYS = 10_000_000


def format_name(form: str) -> str:
    """Drop the width from a format of SPSS or SAS: `DATE9.` is `DATE`."""
    return form.rstrip("0123456789.").upper()


def as_time(numbers: pl.Series, form: str, kind: str) -> pl.Series | None:
    """Convert a column to dates, or a duration to days, if its format in this `kind` of file is such."""
    is_spss = kind in ("sav", "por")
    clocks = _STATA if kind == "dta" else _SPSS if is_spss else _SAS
    name = form.lstrip("%-") if kind == "dta" else format_name(form)
    clock = next((clock for pattern, clock in clocks.items() if re.fullmatch(pattern, name)), None)
    if clock is None or not numbers.dtype.is_numeric():
        return None
    count = pl.first().cast(pl.Float64).fill_nan(None)
    start, most = int(days_of(_SPSS_START if is_spss else _START)), _MOST_DAYS * clock.units
    match clock.kind:
        case "duration":
            # Through microseconds, so that it has the digits of a data frame's duration.
            time = (count * (86_400e6 / clock.units)).round() / 86_400e6
        case "date":
            time = (count.clip(-most, most).floor().cast(pl.Int64) // clock.units + start).cast(pl.Date)
        case "datetime":
            count, step = count.clip(-most, most), 86_400_000_000 // clock.units
            micros = count.floor().cast(pl.Int64) * step + (count % 1 * step).round().cast(pl.Int64)
            time = (micros + start * 86_400_000_000).cast(pl.Datetime("us"))
        case "period":
            count = count.clip(-10_000 * clock.units, 10_000 * clock.units).floor().cast(pl.Int32)
            year, part = _START.year + count // clock.units, count % clock.units
            if clock.units == 52:
                time = (pl.date(year, 1, 1).cast(pl.Int32) + 7 * part).cast(pl.Date)
            else:
                time = pl.date(year, 1 + part * (12 // clock.units), 1)
    return numbers.to_frame().select(time.alias(numbers.name)).to_series()
