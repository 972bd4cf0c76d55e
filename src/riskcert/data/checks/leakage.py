"""Find inputs that give the outcome away. A certificate for them is true, but for the wrong problem."""

import re
import shlex
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import polars as pl

from riskcert.data.checks.ids import counts_upwards
from riskcert.data.dataset import Dataset
from riskcert.data.limits import LEAST_UNITS
from riskcert.data.tables.parsing import Parsed
from riskcert.data.tables.table import Table
from riskcert.data.units import Indices
from riskcert.data.value_labels import with_numbers
from riskcert.data.vouching import KNOWN_BEFOREHAND, option

_AFTER_OUTCOME = re.compile(
    r"fu_?(time|days)|follow.?up|surviv|time.?to|days.?to|cause.?of|discharge|length.?of.?stay|censor|death",
    re.IGNORECASE,
)
_BEFORE_OUTCOME = re.compile(r"family|history|prior|previous|baseline|survivor|vaginal|nipple", re.IGNORECASE)
# With fewer rows outside the largest class, some column could single them out by chance.
_LEAST_ROWS = 5
_WORTH_THREADS = 10_000  # rows


def suspect_inputs(data: Dataset, *, by_name: bool = False) -> dict[str, str]:
    """Say why each input that may give the outcome away is suspected, judging `by_name` or by values too."""
    if not isinstance(table := data.inputs, Table):
        return {}
    names = [table.column(column.name).name for column in data.schema.inputs.columns]
    judge = _named_cause if by_name else partial(leak_in, table, data=data)
    with ThreadPoolExecutor(pl.thread_pool_size()) as threads:
        causes = list((threads.map if len(table) > _WORTH_THREADS else map)(judge, names))
    return {name: cause for name, cause in zip(names, causes, strict=True) if cause is not None}


def leaky_inputs(suspects: dict[str, str], vouched: tuple[str, ...]) -> Iterator[str]:
    """Give a finding for each suspect that the owner has not vouched for."""
    for name, cause in suspects.items():
        if KNOWN_BEFOREHAND + name not in vouched:
            yield (
                f"Column {name!r} {cause} To leave it out, pass --ignore {shlex.quote(name)} (ignore= in "
                f"Python). If a new case has it before its outcome, pass {option(KNOWN_BEFOREHAND, name)}."
            )


def leak_in(table: Table, name: str, data: Dataset) -> str | None:
    """Say why a column may give the outcome away, or give None."""
    table = with_numbers(table, name)
    text, column = table.column(name), table.parsed(name)
    if counts_upwards(text) or counts_upwards(text, backwards=True):
        return "counts like a row number, which gives the label away if the rows are sorted."
    labels, sizes = data.labels, np.bincount(data.labels)
    if len(data) - sizes.max() >= _LEAST_ROWS:
        if _fixes_the_label(column, labels, sizes):
            unit = f" If it says whose each row is, pass --unit {shlex.quote(name)} (unit= in Python)."
            cause = "gives the outcome away: its value, or its absence, all but fixes the label."
            return cause + unit * (text.n_unique() > LEAST_UNITS and data.schema.unit is None)
        if _is_filled_for_one_class(column, labels, sizes):
            return (
                "gives the outcome away: it is filled in for most of one class, and for hardly any other row."
            )
        if len(data.schema.classes) == 2 and _splits_the_classes(column, labels, sizes):
            return "all but gives the outcome away, by one cut."
    return _named_cause(name)


def _named_cause(name: str) -> str | None:
    if _AFTER_OUTCOME.search(name) and not _BEFORE_OUTCOME.search(name):
        return "is named like something that is known only after the outcome."
    return None


def _fixes_the_label(column: Parsed, labels: Indices, sizes: Indices) -> bool:
    """Tell whether the column's few values, or just whether it is filled in, all but fix the label."""
    keys = column.places if len(column.texts) <= len(labels) // 10 else column.is_missing.take(column.places)
    pairs = keys * np.int64(classes := len(sizes)) + labels
    if (cells := (int(keys.max()) + 1) * classes) <= len(labels):
        explained = np.bincount(pairs, minlength=cells).reshape(-1, classes).max(1).sum()
    else:  # a full table of many classes would be larger than the data
        pairs, rows = np.unique(pairs, return_counts=True)
        explained = np.maximum.reduceat(rows, np.unique(pairs // classes, return_index=True)[1]).sum()
    return bool(len(labels) - explained <= 0.05 * (len(labels) - sizes.max()))


def _is_filled_for_one_class(column: Parsed, labels: Indices, sizes: Indices) -> bool:
    filled = sizes - np.bincount(labels[column.is_missing.take(column.places)], minlength=len(sizes))
    most, others = filled.max(), filled.sum() - filled.max()
    class_size = sizes[filled.argmax()]
    other_rows = len(labels) - class_size
    # Among so few rows of the other classes, none might be filled in by chance.
    has_others = other_rows >= 4 * _LEAST_ROWS
    is_mostly_filled = most > max(class_size / 2, _LEAST_ROWS)
    return bool(has_others and is_mostly_filled and others <= 0.01 * min(most, other_rows))


def _splits_the_classes(column: Parsed, labels: Indices, sizes: Indices) -> bool:
    if not len(known := np.flatnonzero(~np.isnan(column.numbers.values))):
        return False
    # No cut can do, and nothing need be sorted, if both classes have many rows on each side of some value.
    is_below = column.numbers.values < np.median(column.numbers.values[known[:101]])
    if np.bincount(2 * labels + is_below.take(column.places), minlength=4).min() > 0.05 * sizes.min():
        return False
    order = known[np.argsort(column.numbers.values[known])]
    numbers = column.numbers.values[order]
    lead = np.bincount(column.places, 2.0 * labels - 1)[order].cumsum()[:-1][numbers[1:] > numbers[:-1]]
    mistakes = np.minimum(sizes[0] + lead, sizes[1] - lead)
    return bool(len(lead) and mistakes.min() <= 0.05 * sizes.min())
