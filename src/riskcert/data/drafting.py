"""A schema drafted from a table, for its owner to confirm against the codebook."""

import math
import textwrap
from collections.abc import Sequence
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from riskcert.data.checks.copies import copied_rows
from riskcert.data.checks.ids import (
    doubtful_ids,
    is_plain_id,
    is_unique,
    may_be_id,
    person_columns,
    with_unit,
)
from riskcert.data.checks.leakage import leak_in
from riskcert.data.checks.notices import joined_ids
from riskcert.data.checks.values import misread_labels, require_readable
from riskcert.data.dataset import Dataset, take_rows
from riskcert.data.learning import MOST_LEARNT_LEVELS, levels_in, measured_values
from riskcert.data.measurements import (
    MOST_CODES,
    SENTINELS,
    as_declared,
    is_measurement,
    sentinels,
    suggested,
)
from riskcert.data.order import rows_to_develop
from riskcert.data.schema import Column
from riskcert.data.schema_text import reading_rules, rounded_number, toml_line
from riskcert.data.tables import cells, dates
from riskcert.data.tables.table import Table
from riskcert.data.units import Indices
from riskcert.data.value_labels import as_measured, labelled_codes
from riskcert.errors import printable

_PREFACE = """\
# A draft. Check every line against the codebook, and keep only columns that are known at prediction time.
#
# Values marked from_data were taken from the data. A private run refuses them, and any other run learns
# them again from units that it sets aside. Replace each with the codebook's and delete its mark or, once
# you have checked that all are public knowledge, set confirmed = true.
#
# {}
confirmed = false
"""
_FROM_DEVELOPMENT = (
    "They come from the development units, so suit `fit hold-out`. They may lack a rare level."
)
_FROM_ALL = "They, and the warnings, come from all the rows, since the development units are too few."
# With fewer development rows outside the largest class, a column that gives the outcome away could be missed.
_LEAST_ROWS = 10


class Draft(NamedTuple):
    """The TOML text of a drafted schema, and the warnings about its table."""

    text: str
    warnings: tuple[str, ...]


class _Entry(NamedTuple):
    """A column's declaration and advice. One with a `warning` is commented out."""

    values: dict[str, Any]
    warning: str | None = None
    advice: str | None = None
    notes: tuple[str, ...] = ()


def draft_schema(data: Dataset, table: Table, ignore: Sequence[str] = (), seed: int | None = None) -> Draft:
    """Draft a schema file from a table, marking each value that was taken from the data.

    Ranges, levels and leaks come from the development units, if there are enough. How a column is written
    comes from all the rows, since a fit must read them all.
    """
    named_unit, data = data.schema.unit, with_unit(data, is_private=False)
    schema, warnings = data.schema, []
    rows = rows_to_develop(data, seed)
    has_enough = len(rows) - np.bincount(data.labels[rows], minlength=1).max() >= _LEAST_ROWS
    rows = rows if has_enough else np.arange(len(data))
    lines = [
        _PREFACE.format(_FROM_DEVELOPMENT if has_enough else _FROM_ALL),
        toml_line({"target": str(schema.target)}),
    ]
    if classes := _codebook_levels(table, str(schema.target)):
        lines.append(toml_line({"classes": classes}) + "  # from the file's value labels")
    else:
        lines += [toml_line({"classes": list(map(str, schema.classes))}), "classes_from_data = true"]
    if (unit := schema.unit) is not None and named_unit is None:
        warnings.append(
            f"Column {unit!r} has {table.column(unit).n_unique():,} values in {len(table):,} rows, so people "
            "seem to repeat. The draft makes it the unit."
        )
        lines += _comment(f"WARNING: {warnings[-1]}")
    if unit is not None:
        lines.append(toml_line({"unit": unit}))
    else:
        lines.append('# unit = "patient_id"  # if one person has several rows')
        if unique := [name for name in person_columns(data) if is_unique(table.cells[name])]:
            ids = toml_line({"unique_ids": unique})
            lines.append(f"{ids}  # each person has one row, which every run checks")
    lines += _layout_lines(data)
    lines += ["", "[columns]", '# Other spellings of a level: aliases = { M = ["male"] }']
    skipped = {schema.target, unit, *map(table.find, ignore)}
    for name in (name for name in table.cells.columns if name not in skipped):
        entry = _entry(data, table, name, rows)
        notes = list(entry.notes)
        if entry.warning is not None:
            notes.append(f"Column {name!r} {entry.warning} The draft leaves it out.")
        warnings += notes
        lines += [line for note in notes for line in _comment(f"WARNING: {note}")]
        is_used = entry.warning is None
        meaning = printable(table.codebooks[name].description) if name in table.codebooks else None
        remarks = "; ".join(filter(None, (meaning, entry.advice if is_used else None)))
        advice = f"  # {remarks}" if remarks else ""
        lines.append(f"{'' if is_used else '# '}{toml_line({name: entry.values})}{advice}")
    # A private run cannot look for these, so its owner learns of them here.
    findings = (*doubtful_ids(data), *joined_ids(data), *misread_labels(data), *copied_rows(data))
    return Draft("\n".join(lines) + "\n", (*warnings, *findings))


def _layout_lines(data: Dataset) -> list[str]:
    keys = {"names": data.layout.column_names}
    keys |= {key: getattr(data.layout, key) for key in ("sheet", "decimal", "dates", "encoding")}
    return [toml_line({key: value}) for key, value in keys.items() if value is not None]


def _entry(data: Dataset, table: Table, name: str, rows: Indices) -> _Entry:
    text = table.column(name)
    if is_plain_id(name) or name in person_columns(data) or may_be_id(text):
        return _Entry({}, "looks like an id or a row number.")
    if cells.is_missing(text).all():
        return _Entry({}, "is empty.")
    entry, leak = _declared(table, name, rows), leak_in(table.take(rows), name, take_rows(data, rows))
    return entry if leak is None else _Entry(entry.values, leak)


def _codebook_levels(table: Table, name: str) -> list[str]:
    """List a category's labels, if its file has one for every value."""
    if (book := table.codebooks.get(table.column(name).name)) is None or not book.is_applied:
        return []
    labels = list(book.labels.values())
    return labels if table.column(name).is_in([*labels, ""]).all() else []


def _declared(table: Table, name: str, rows: Indices) -> _Entry:
    """Declare a column's levels, or its range with any missing codes, censoring and unit."""
    if levels := _codebook_levels(table, name):
        return _Entry({"levels": levels}, advice="levels from the file's value labels")
    table, column = as_measured(table, Column(name=name))
    text, measures = table.column(name), table.measures(name)
    book = table.codebooks.get(name)
    if measures.unreadable.any():
        is_dated = dates.looks_like_date(text).sum() > (~measures.missing).sum() / 2
        is_graded = text.n_unique() <= MOST_CODES or (book is not None and book.is_applied)
        if is_dated or not is_graded:
            if not is_dated and is_measurement(text, measures):
                table = as_declared(table, [column := suggested(table, column)])
            require_readable(table, column)
    labelled = [] if book is None or book.is_applied else list(book.labels)
    codes = [code for code in labelled if cells.to_numbers(pl.Series([code]))[0] in SENTINELS]
    codes += [*column.missing, *labelled_codes(table, column)]
    if measured_values(table, name) is not None and (codes := [*codes, *sentinels(table, column)]):
        column = column.model_copy(update={"missing": tuple(dict.fromkeys([*column.missing, *codes]))})
        table = as_declared(table, [column])
    entry, rules = _values(table, name, rows), reading_rules(column)
    if "levels" in entry.values or not rules:
        return entry
    values = entry.values and {"range": entry.values["range"], **rules, "from_data": True}
    note = f"Column {name!r} has cells that are no plain measurement. The draft reads them by "
    return entry._replace(values=values, notes=(f"{note}{toml_line(rules)}.",))


def _values(table: Table, name: str, rows: Indices) -> _Entry:
    """Declare the range or the levels that some rows have, or leave them to be learnt if those have none."""
    text, is_answer = table.column(name)[rows], cells.holds_answers(table.column(name))
    if is_answer:
        text = table.column(name)  # a yes or no has both levels, whatever these rows show
    elif cells.is_missing(text).all():
        return _Entry({}, advice="empty in the development units")
    elif measured_values(table, name) and (measured := measured_values(table.take(rows), name)):
        numbers, is_date = measured
        low, high = float(numbers.min()), float(numbers.max())
        if is_date:
            ends = [date(dates.date_of(low).year, 1, 1), date(dates.date_of(high).year, 12, 31)]
            return _Entry({"range": ends, "from_data": True})
        advice = None
        if len(np.unique(numbers)) <= MOST_CODES and not (numbers % 1).any():
            advice = "if these are codes, list them as levels"
        elif low > 0 and high > 10 * np.median(numbers):
            advice = "skewed: consider log = true"
        return _Entry({"range": _round_range(low, high), "from_data": True}, advice=advice)
    levels = levels_in(text) if text.n_unique() <= 10 * MOST_LEARNT_LEVELS else None
    if levels is None or len(levels) > min(max(20, len(table) / 4), MOST_LEARNT_LEVELS):
        return _Entry({}, "is text that seldom repeats, like a name or a note.")
    spelt = [cells.canonical(level) if level[0].isdigit() and is_answer else level for level in levels]
    return _Entry({"levels": cells.in_natural_order(spelt), "from_data": True})


def _round_range(low: float, high: float) -> list[float]:
    """Choose a range with round ends just outside the values, so that neither end is a person's value."""
    low, high = max(low, -1e150), min(high, 1e150)
    scale = max((high - low) / 4, 1e-9 * abs(high), 1e-150) if high > low else abs(high) or 1
    step = 10.0 ** math.floor(math.log10(scale))
    first = math.floor(low / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)
    is_positive = low > 0 and first == 0  # it must stay so, for a logarithm to be taken
    start = 10.0 ** math.floor(math.log10(low)) if is_positive else first * step
    return [rounded_number(start, 12), rounded_number(last * step, 12)]


def _comment(text: str) -> list[str]:
    return textwrap.wrap(text, 108, initial_indent="# ", subsequent_indent="# ")
