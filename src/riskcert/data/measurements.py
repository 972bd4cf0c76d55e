"""Measurements as exports write them: with codes for a missing value, limits such as >90, and units.

`as_declared` reads what a schema declares, cell by cell. The rest finds what a schema would have to declare.
"""

import itertools
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from riskcert.data.schema import Column
from riskcert.data.schema_text import reading_rules, rounded_number, toml_line
from riskcert.data.tables import cells
from riskcert.data.tables.parsing import Measures
from riskcert.data.tables.table import Table
from riskcert.errors import InputError

# More different numbers than this are a measurement, and not codes or grades.
MOST_CODES = 12
_MOST_WORDS = 10
_LIMIT = r"^(?:[<>]\s*=?|[≤≥])\s*"
_PARTS = (
    rf"(?<limit>{_LIMIT}|^)(?<sign>\p{{Sc}})?\s*[-+]?[\d.,' ]*\d(?<plus>\+)?"
    r"\s*(?<unit>(?:[\p{L}\p{Sc}%°/]|[x\u00d7]10).*)?$"
)
_NINES = [10**digits - below for digits in range(2, 7) for below in (1, 2, 3)]
_REPEATS = [digit * (10**digits - 1) // 9 for digits in range(2, 6) for digit in (7, 8)]
SENTINELS = frozenset(
    {sign * code for code in (*_NINES, *_REPEATS, 99.9, 999.9, 9999.9, 99.99, 999.99) for sign in (1, -1)}
    | {*range(-9, 0), -32768, 32767, 65535}
)
_USUAL_CODES = (-9, *(sign * (10**digits - 1) for digits in range(2, 7) for sign in (1, -1)))
_SENTINEL_TEXTS = [
    f"{code}{ending}".replace(".", mark)
    for code in SENTINELS
    for ending in (("", ".0", ".00") if code % 1 == 0 else ("", "0"))
    for mark in ".,"
]


def as_declared(table: Table, columns: Iterable[Column]) -> Table:
    """Rewrite the columns as plain cells, by what each declares. Doing it again changes nothing."""
    for column in columns:
        if (name := table.find(column.name)) is None:
            continue
        if column.range is not None or column.levels:
            table = table.coded_as(name, column.levels)
        if column.missing or column.censored or column.unit:
            labels = table.codebooks[name].labels if name in table.codebooks else {}
            codes = [text for pair in labels.items() if {*pair} & {*column.missing} for text in pair]
            table = table.rewritten(name, partial(_plain, column, [*column.missing, *codes]))
    return table


def _plain(column: Column, missing: Sequence[str], text: pl.Series) -> pl.Series:
    plain = text
    if column.censored:
        plain = plain.str.replace(rf"{_LIMIT}(.*\d)", "$1").str.replace(r"(\d)\+(\s|$)", "$1$2")
    if column.unit:
        unit = r"\s*".join(map(pl.escape_regex, column.unit.split()))
        plain = plain.str.replace(rf"(?i)(\d)\s*{unit}$", "$1")
        plain = plain.str.replace(rf"(?i)^(-?){unit}\s*(.*\d)$", "$1$2")
    return plain.set(_is_among(text, missing) | _is_among(plain, missing), "")


def _is_among(text: pl.Series, codes: Sequence[str]) -> pl.Series:
    listed = pl.Series(codes, dtype=pl.String).str.strip_chars()
    numbers, known = (cells.to_numbers(texts.str.replace(",", ".")) for texts in (text, listed))
    is_same_word = text.str.to_lowercase().is_in(listed.str.to_lowercase().to_list())
    return is_same_word | pl.Series(np.isin(numbers, known))


def is_measurement(text: pl.Series, measures: Measures) -> bool:
    """Tell whether a column that has other cells too is one of numbers, and so must not become levels."""
    words, filled = text.filter(measures.unreadable), (~measures.missing).sum()
    numbers = text.filter(~np.isnan(measures.values))
    distinct = len(np.unique(measures.values[~np.isnan(measures.values)]))
    # Diagnosis codes such as 038.9 and V10.3 are no numbers, though most of them look so.
    has_code_form = numbers.str.contains(r"^0\d").any() or numbers.n_unique() > distinct
    if has_code_form and words.str.contains(r"^[A-Za-z]\d").all():
        return False
    parts = words.str.extract_groups(_PARTS).struct.unnest()
    has_affix = parts["limit"].is_not_null()
    affixed = words.filter(has_affix)
    if parts["unit"].n_unique() > _MOST_WORDS:  # such as addresses
        affixed = affixed.clear()
    is_money = parts["sign"].is_not_null() | parts["unit"].str.contains(r"^[\p{Sc}%]$").fill_null(False)
    is_varied = distinct + affixed.n_unique() > MOST_CODES
    return bool(
        len(numbers) > filled / 2
        or len(numbers) + is_money.sum() >= 0.9 * filled
        or (is_varied and len(numbers) + len(affixed) > filled / 2)
        or (distinct > 20 and words.n_unique() <= 3)
    )


def suggested(table: Table, column: Column) -> Column:
    """Add to a column the declarations under which its cells would be numbers, as far as any would."""
    words = table.column(column.name).filter(table.measures(column.name).unreadable)
    parts = words.str.extract_groups(_PARTS).struct.unnest()
    units = pl.concat([parts["sign"], parts["unit"]]).drop_nulls().mode().sort()
    codes = sorted(words.filter(~words.str.contains(r"\d")).unique())
    return column.model_copy(
        update={
            "missing": (*column.missing, *(codes if len(codes) <= _MOST_WORDS else ())),
            "censored": column.censored or (parts["limit"] != "").any() or parts["plus"].is_not_null().any(),
            "unit": column.unit or (units[0] if len(units) else None),
        }
    )


def unreadable(table: Table, column: Column, where: NDArray[np.bool_]) -> InputError:
    """Build the error for a column's cells that are no numbers, with the line of schema that settles it."""
    if column.date:
        return table.unreadable(column.name, where, date=True)
    better = suggested(table, column)
    ends = [rounded_number(end, 6) for end in column.range or () if column.declared]
    keys = {key: value for key, value in (("range", ends), ("log", column.log)) if value}
    line = toml_line({column.name: keys | reading_rules(better)})
    fix = "Write a plain number with no unit in each, or leave it empty if the value is missing."
    if not as_declared(table, [better]).measures(column.name).unreadable.any():
        fix = f"Correct them, or fit with this line under [columns] in a schema: {line}."
    if not column.declared:
        values = table.column(column.name).filter(~table.measures(column.name).missing).unique()
        levels = cells.in_natural_order(list(values)) if len(values) <= MOST_CODES else ["..."]
        line = toml_line({column.name: {"levels": levels}}).replace('["..."]', "[...]")
        fix += f" If it holds categories, declare {line}."
        fix += " `riskcert schema` drafts a schema, and --ignore leaves a column out."
    return table.unreadable(column.name, where, fix=fix)


def codes_outside(low: float, high: float) -> list[float]:
    """List the usual codes for a missing value that are too far from a range to be anything else."""
    width = high - low
    return [
        code for code in _USUAL_CODES if code > high + 5 * width or code < (0 if low >= 0 else low - width)
    ]


def sentinels(table: Table, column: Column) -> dict[str, NDArray[np.bool_]]:
    """Find the values, such as -999, that look like codes for a missing one, each with its rows.

    They lie far from all the column's other values, and outside any declared range.
    """
    parsed = table.parsed(column.name)
    ends = np.fmin.reduce(parsed.numbers.values), np.fmax.reduce(parsed.numbers.values)
    if SENTINELS.isdisjoint(ends) or not parsed.texts.is_in(_SENTINEL_TEXTS).any():
        return {}
    return codes_among(table.measures(column.name).values, column.range if column.declared else None)


def codes_among(
    values: NDArray[Any], declared: tuple[float, float] | None = None
) -> dict[str, NDArray[np.bool_]]:
    """Find the numbers that look like codes for a missing value, each with its rows."""
    is_code, counts = np.isin(values, list(SENTINELS)), [(values == step).sum() for step in range(0, -4, -1)]
    # A signed score thins out steadily below 0, where codes would come in unrelated numbers.
    if all(0 < after <= 1.2 * before <= 4.8 * after for before, after in itertools.pairwise(counts)):
        is_code &= ~((values >= -9) & (values < 0))
    if len(others := np.unique(values[~is_code & ~np.isnan(values)])) < 2:
        return {}
    least, middle, most = others[0], np.median(others), others[-1]
    low, high = 2 * least - most, 2 * most - least
    if least >= 0:
        # A skewed measurement reaches further up. Among positive values, any negative one is a code.
        low, high = max(low, -0.5) if len(others) > 5 else low, max(high, most / middle * most)
    if declared is not None:
        low, high = min(low, declared[0]), max(high, declared[1])
    return {f"{code:g}": values == code for code in np.unique(values[is_code]) if not low <= code <= high}
