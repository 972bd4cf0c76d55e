"""Warn of cells that may be misread: codes that are taken for numbers, and levels that are lost."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from riskcert.data.dataset import Dataset, table_of
from riskcert.data.groups import Grouping
from riskcert.data.learning import MOST_LEARNT_LEVELS
from riskcert.data.measurements import sentinels
from riskcert.data.schema import Column
from riskcert.data.schema_text import toml_key, toml_list, toml_rules
from riskcert.data.tables import cells
from riskcert.data.tables.table import Table

_PLACE = re.compile("region|countr|continent|nation|territor|geo", re.IGNORECASE)


def sentinel_warnings(table: Table, column: Column) -> Iterator[str]:
    """Warn of a number such as -999 that looks like a code for a missing value."""
    if not column.date and (found := sentinels(table, column)):
        (keys,) = toml_rules(Column(name=column.name, missing=(*column.missing, *found)))
        yield (
            f"{table.describe_first(column.name, next(iter(found.values())))}, which looks like a code for a "
            "missing value, and is read as a number. If it is one, leave those cells empty, or fit with "
            f"{keys} in the column's line of a schema."
        )


def level_warnings(table: Table, column: Column) -> Iterator[str]:
    """Warn of spellings that are read as one level, and of what may be a level and is read as missing."""
    distinct = table.column(column.name).unique().sort()
    if len(distinct) > 10 * MOST_LEARNT_LEVELS:
        return
    name, levels, is_gap = toml_key(column.name), column.levels or (), cells.is_missing(distinct)
    filled, alike = distinct.filter(~is_gap).to_list(), defaultdict(list)
    for text in () if cells.holds_answers(distinct) else filled:
        if text not in dict(column.aliases):
            alike[cells.canonical(text)].append(text)
    if joined := [texts for texts in alike.values() if len(texts) > 1 and not set(texts) <= set(levels)]:
        listed = toml_list(filled) if len(filled) <= 30 else "[...]"
        yield (
            f"Column {column.name!r} has {' and '.join(str(texts[:10]) for texts in joined[:3])}, which are "
            f"read as one level{' each' * (len(joined) > 1)}. If they differ, list them all in a schema: "
            f"{name} = {{ levels = {listed} }}. If not, spell them alike, or make them aliases."
        )
    for gap in distinct.filter(is_gap):
        if gap.isalpha() and gap not in levels and _may_be_level(gap, filled, column.name, "" in distinct):
            yield (
                f"Column {column.name!r} has {gap!r}, which is read as missing. If it is a level, list it in "
                f"the column's levels in a schema. If not, write missing = {toml_list([gap])} there."
            )


def group_warnings(data: Dataset, groupings: Sequence[Grouping]) -> Iterator[str]:
    """Give `level_warnings` for the columns of groups that are not inputs."""
    if (table := table_of(data.inputs)) is not None:
        inputs = {table.find(column.name) for column in getattr(data.schema.inputs, "columns", ())}
        for own in (own for own in groupings if own.column not in inputs):
            yield from level_warnings(table, Column(name=own.column, levels=own.levels, aliases=own.aliases))


def _may_be_level(gap: str, others: list[str], name: str, has_blanks: bool) -> bool:
    """Tell whether a word for missing looks like the other levels, or is not the column's way to say it."""
    alike = [other for other in others if (len(other), other.isupper()) == (len(gap), gap.isupper())]
    is_short = len(gap) <= 3 and bool(others)
    return is_short and (2 * len(alike) > len(others) or has_blanks or bool(_PLACE.search(name)))
