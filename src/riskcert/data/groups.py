"""The groups of rows, such as each sex or site, within which a certificate makes separate claims."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from riskcert.data.dataset import Dataset, table_of
from riskcert.data.learning import levels_in
from riskcert.data.schema import Column
from riskcert.data.tables import cells
from riskcert.data.tables.table import Table
from riskcert.data.units import Indices
from riskcert.errors import InputError

MOST_LEVELS = 50
_LEAST_GROUP = 10
NO_LEVEL = "(missing or other)"
_LEVELS_MARK = re.compile("(?<![<>!=])=(?!=)")  # and not a comparison, as in age>=65


class Grouping(NamedTuple):
    """A column's levels, and each row's place among them, which is negative if it has none."""

    column: str
    levels: tuple[str, ...]
    codes: Indices
    aliases: cells.Aliases = ()

    def take(self, rows: Indices) -> "Grouping":
        return self._replace(codes=self.codes[rows])

    def pooled(self) -> "Grouping":
        """Pool the levels that have so few rows that their counts would tell of single people."""
        sizes = np.bincount(self.codes[self.codes >= 0], minlength=len(self.levels))
        small = {level for level, size in zip(self.levels, sizes, strict=True) if size < _LEAST_GROUP}
        if not small - {NO_LEVEL}:
            return self
        kept = tuple(level for level in self.levels if level not in {*small, NO_LEVEL})
        places = np.array([kept.index(level) if level in kept else len(kept) for level in self.levels])
        codes = np.where(self.codes < 0, len(kept), places[self.codes.clip(0)])
        # A pooled `aa` is listed, or `check` would count it with a kept `Aa`.
        alike = sorted(level for level in small if cells.alike_values(level, kept))
        aliases = (*(pair for pair in self.aliases if pair[1] in kept), *((one, NO_LEVEL) for one in alike))
        return Grouping(self.column, (*kept, NO_LEVEL) if len(kept) in codes else kept, codes, aliases)


def column_and_levels(word: str, table: Table | None) -> tuple[str, list[str] | None]:
    """Read `ward` or `ward=A,B`. A name may have a `=` of its own, so the longest that the table has wins."""
    ends = [mark.start() for mark in re.finditer("=|$", word)]
    known = [end for end in ends if table is not None and table.find(word[:end]) is not None]
    end = max(known, default=len(_LEVELS_MARK.split(word)[0]))
    return word[:end], [level.strip() for level in word[end + 1 :].split(",")] if word[end:] else None


def groupings_of(
    data: Dataset, by: Mapping[str, Sequence[str] | None], visible: Indices, known: Sequence[Column] = ()
) -> tuple[Grouping, ...]:
    """Group the rows by each column of `by`.

    Its levels are those listed there. Otherwise they are those declared in the schema or in `known`, and any
    others that the `visible` rows have. If one of those rows still has none, such rows are a group too.
    """
    if (table := table_of(data.inputs)) is None:
        if by:
            raise InputError(
                "Groups are the levels of a table's column, and this data has none. Leave out by or, with "
                "a loop, give that table as columns=."
            )
        return ()
    columns = (*data.schema.inputs.columns, *data.ignored_columns, *known)
    declared = {table.find(c.name): c for c in columns if c.declared and c.levels is not None}
    groupings: dict[str, Grouping] = {}
    for name, listed in by.items():
        text = table.column(name)
        if text.name in (data.schema.target, data.schema.unit):
            raise InputError(f"{text.name!r} is the target or the unit. Group by another column.")
        column = declared.get(text.name, Column(name=name))
        levels = tuple(listed or column.levels or ())
        aliases = tuple(pair for pair in column.aliases if pair[1] in levels)
        if not listed:
            is_unknown = cells.to_codes(text, levels, aliases)[visible] == cells.UNKNOWN
            levels += cells.in_natural_order(levels_in(text[visible[is_unknown] if levels else visible]))
        _require_levels(text.name, levels, rows_read=len(visible))
        codes = cells.to_codes(text, levels, aliases)
        if (codes[visible] < 0).any():
            levels, codes = (*levels, NO_LEVEL), np.where(codes < 0, len(levels), codes)
        groupings[text.name] = Grouping(text.name, levels, codes, aliases)
    return tuple(groupings.values())


def _require_levels(name: str, levels: tuple[str, ...], *, rows_read: int) -> None:
    listing = f"as in --by {shlex.quote(f'{name}=A,B')} (by={{{name!r}: ['A', 'B']}} in Python)"
    if not levels and not rows_read:
        raise InputError(f"This run may not read the levels of {name!r} from its data. List them, {listing}.")
    if not levels:
        raise InputError(
            f"Column {name!r} is empty in all {rows_read:,} rows that may give its levels. Fill it in, or "
            f"group by another column. If other rows have levels, list them, {listing}."
        )
    if len(levels) > MOST_LEVELS:
        raise InputError(
            f"Column {name!r} has {len(levels):,} different values, and groups need from 1 to {MOST_LEVELS}. "
            "Add a column of a few bands, such as under 65 and 65 or over, and group by that."
        )
