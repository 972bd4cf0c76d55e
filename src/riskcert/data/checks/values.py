"""Find cells that would be misread: words or codes among numbers, and spellings that may differ."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskcert.data.dataset import Dataset, label_spellings, table_of
from riskcert.data.encoding import numbers_of
from riskcert.data.groups import Grouping
from riskcert.data.measurements import (
    SENTINELS,
    codes_among,
    codes_outside,
    is_measurement,
    sentinels,
    unreadable,
)
from riskcert.data.schema import Column
from riskcert.data.schema_text import reading_rules, toml_line
from riskcert.data.tables import cells, dates
from riskcert.data.tables.spellings import joined_labels, joined_spellings
from riskcert.data.tables.table import Table
from riskcert.data.value_labels import as_measured, labelled_codes
from riskcert.data.vouching import REAL_VALUES, option
from riskcert.errors import InputError

# More columns than this are an image or a signal, and no table.
_MOST_COLUMNS = 200


def require_readable(table: Table, column: Column) -> None:
    """Refuse a column whose cells do not fit the numbers, dates or levels that it should hold."""
    if column.declared and column.levels is not None:
        _require_known_levels(table, column, column.levels)
        return
    parsed = table.parsed(column.name)
    if not (column.date or parsed.numbers.unreadable.any()) or (column.is_category and not column.declared):
        return
    if not (column.declared or column.censored or column.unit or cells.has_digits(parsed.texts)):
        return  # only words, which will be levels
    text, numbers = table.column(column.name), table.measures(column.name, date=column.date)
    if not (words := numbers.unreadable).any():
        return
    if column.declared:
        raise unreadable(table, column, words)
    filled = (~numbers.missing).sum()
    if dates.looks_like_date(text).sum() > filled / 2:
        if (wrong := table.measures(column.name, date=True).unreadable).any():
            raise table.unreadable(column.name, wrong, date=True)
    elif not cells.holds_answers(text) and (column.censored or column.unit or is_measurement(text, numbers)):
        raise unreadable(table, column, words)


def _require_known_levels(table: Table, column: Column, levels: tuple[str, ...]) -> None:
    parsed = table.parsed(column.name)
    codes = cells.to_codes(parsed.texts, levels, column.aliases).take(parsed.places)
    if (unknown := codes == cells.UNKNOWN).sum() > (codes >= 0).sum():
        raise InputError(
            f"{table.describe_first(column.name, unknown)}, so most of the column is outside its levels "
            f"{list(levels[:20])}. Spell the levels in the schema as the table does, or give them aliases."
        )


def misread_numbers(table: Table, column: Column, vouched: Sequence[str]) -> Iterator[str]:
    """Give a finding for numbers that look like codes for a missing value, or mostly miss their range."""
    table, column = as_measured(table, column)
    name = table.column(column.name).name
    if column.levels is not None or (column.is_category and not column.declared):
        return
    if REAL_VALUES + name in vouched:
        return
    codes = {} if column.date else sentinels(table, column) | labelled_codes(table, column)
    if column.range is not None:
        numbers, (low, high) = numbers_of(table, column), column.range
        codes = {code: rows for code, rows in codes.items() if float(code) not in codes_outside(low, high)}
        if (outside := (numbers.values < low) | (numbers.values > high)).sum() > (~numbers.missing).sum() / 2:
            yield (
                f"{table.describe_first(name, outside)}, so most of the column is outside its range. Check "
                f"the unit of measurement or, to clip them all, pass {option(REAL_VALUES, name)}."
            )
    if codes:
        keys = reading_rules(Column(name=name, missing=(*column.missing, *codes)))
        if column.declared:
            line = f"{toml_line(keys)} in its line"
        else:
            line = f"{toml_line({name: keys})} among the other [columns]"
        yield (
            f"{table.describe_first(name, next(iter(codes.values())))}, which looks like a code for a "
            f"missing value. If it is one, leave those cells empty, or write {line} in a schema, which "
            f"`riskcert schema` drafts. If it is a measurement, pass {option(REAL_VALUES, name)}."
        )


def coded_columns(inputs: NDArray[Any], vouched: Sequence[str]) -> Iterator[str]:
    """Give a finding for each column of a plain matrix that holds a large code for a missing value."""
    if inputs.ndim != 2 or inputs.shape[1] > _MOST_COLUMNS or isinstance(inputs, np.memmap):
        return
    for place in np.flatnonzero(np.isin(inputs, [code for code in SENTINELS if abs(code) >= 99]).any(0)):
        codes = [code for code in codes_among(inputs[:, place].astype(float)) if abs(float(code)) >= 99]
        if codes and f"{REAL_VALUES}{place}" not in vouched:
            yield (
                f"Column {place} of the inputs holds {codes[0]}, which looks like a code for a missing "
                "value. If it is one, give a table with those cells empty. If it is a measurement, pass "
                f"{option(REAL_VALUES, str(place))}."
            )


def misread_labels(data: Dataset) -> Iterator[str]:
    """Give a finding for labels that would be one class and may differ, or several that may be the same."""
    classes = list(map(str, data.schema.classes))
    yield from joined_labels(label_spellings(data), classes, data.schema.class_aliases)
    if data.schema.target is None or data.schema.classes_declared:
        return
    for meaning in (0, 1):
        if len(alike := [label for label in classes if cells.answer(label) == meaning]) > 1:
            yield (
                f"The labels {alike} would be read as different classes. If they are one, spell them alike, "
                "or join them by aliases in a schema. If not, list them all with --classes (classes= in "
                "Python)."
            )


def joined_groups(data: Dataset, groupings: Sequence[Grouping]) -> Iterator[str]:
    """Give a finding for each group whose spellings may be different groups."""
    for grouping in groupings:
        table = table_of(data.inputs)
        assert table is not None
        for texts in joined_spellings(table.column(grouping.column), grouping.levels, grouping.aliases):
            if len(set(map(cells.level_key, texts))) > 1:
                yield (
                    f"Column {grouping.column!r} has {texts}, which would be one group. If they differ, list "
                    f"every level, as in --by {shlex.quote(f'{grouping.column}=A,B')}. If not, spell them "
                    "alike."
                )
