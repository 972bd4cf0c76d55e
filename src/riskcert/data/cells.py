"""What the text in a table's cells means: a number, one of a list of values, or nothing."""

from collections.abc import Sequence
from decimal import Decimal, InvalidOperation

import numpy as np
import polars as pl
from numpy.typing import NDArray

MISSING = -1
UNKNOWN = -2

_MISSING_SPELLINGS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "?", ".")


def canonical(text: str) -> str:
    """One spelling for a value: `1`, `1.0` and ` 1` agree, and letter case does not matter."""
    text = text.strip().casefold()
    try:
        number = Decimal(text)
    except InvalidOperation:
        return text
    plain = number.is_finite() and "_" not in text and "e" not in text and len(text) < 28
    return format(number.normalize() + 0, "f") if plain else text


def is_missing(cells: pl.Series) -> NDArray[np.bool_]:
    return cells.str.to_lowercase().is_in(_MISSING_SPELLINGS).to_numpy()


def to_numbers(cells: pl.Series) -> NDArray[np.float64]:
    """The cells as numbers, with NaN where one is missing or is not a finite number."""
    numbers = cells.cast(pl.Float64, strict=False).to_numpy()
    return np.where(np.isfinite(numbers), numbers, np.nan)


def to_codes(cells: pl.Series, values: Sequence[str]) -> NDArray[np.int64]:
    """Each cell's place in `values`, or MISSING or UNKNOWN. An exact spelling wins over a similar one."""
    exact = {value: code for code, value in enumerate(values)}
    similar = dict.fromkeys(_MISSING_SPELLINGS, MISSING) | {canonical(v): code for v, code in exact.items()}
    codes = {text: exact.get(text, similar.get(canonical(text), UNKNOWN)) for text in cells.unique()}
    return cells.replace_strict(codes, return_dtype=pl.Int64).to_numpy()


def count_values(cells: pl.Series) -> dict[str, int]:
    """How often each filled-in value occurs, under its commonest spelling, the commonest value first."""
    counted = cells.filter(~is_missing(cells)).alias("text").value_counts(name="rows")
    spellings: dict[str, str] = {}
    counts: dict[str, int] = {}
    for text, rows in counted.sort("rows", "text", descending=[True, False]).iter_rows():
        spelling = spellings.setdefault(canonical(text), text)
        counts[spelling] = counts.get(spelling, 0) + rows
    return dict(sorted(counts.items(), key=lambda item: (-item[1], canonical(item[0]))))


def in_natural_order(values: Sequence[str]) -> tuple[str, ...]:
    """Numbers by size, then the other values by alphabet."""
    numbers = to_numbers(pl.Series(values, dtype=pl.String))
    keys = zip(np.nan_to_num(numbers, nan=np.inf), map(canonical, values), values, strict=True)
    return tuple(value for *_, value in sorted(keys))
