"""Describe a table's patients by outcome, with no figure that tells of a few people, even by subtraction."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskcert.data.dataset import Dataset, table_of
from riskcert.data.encoding import level_codes, numbers_of
from riskcert.data.learning import learn_column
from riskcert.data.measurements import as_declared
from riskcert.data.schema import Column
from riskcert.data.tables import cells
from riskcert.data.tables.table import Table
from riskcert.data.units import Indices
from riskcert.errors import InputError

Flags = NDArray[np.bool_]
_MOST_COLUMNS, _MOST_LEVELS = 40, 12
_OTHER = "(other)"


def describe(
    data: Dataset, positive: int, columns: Sequence[Column], least: int, answers: str | None = None
) -> dict[str, Any] | None:
    """Give the fields of a certificate's `Characteristics`, or None if there is nothing to describe.

    Args:
        data: The rows, of which each unit's first is described.
        positive: The class of a case.
        columns: Those to describe. If the model's inputs are not known, the table's others follow.
        least: The fewest people that a figure may describe.
        answers: The column of an outside model's answers, which is no characteristic.
    """
    if (whole := table_of(data.inputs)) is None or data.units < least:
        return None
    rows = np.unique(data.unit_of_row, return_index=True)[1]
    named: dict[str | None, Column] = {}
    for column in (*columns, *(() if data.schema.inputs.columns else _other_columns(data, whole, answers))):
        named.setdefault(whole.find(column.name), column)
    shown, outcomes, described = (
        list(named.values())[:_MOST_COLUMNS],
        _outcomes(data, positive, rows, least),
        [],
    )
    table = whole.take(rows)
    for column in shown:
        with suppress(InputError):  # no model read this column, so an unclear one must not stop the run
            described.append(_described(table, column, list(outcomes.values()), least))
    sizes = [("All", len(rows)), *((name, int(among.sum())) for name, among in outcomes.items())]
    more = len(named) - len(described)
    return {"outcomes": sizes, "columns": described, "more_columns": more} if described else None


def _other_columns(data: Dataset, table: Table, answers: str | None) -> Iterator[Column]:
    """Yield the columns that are not the outcome, the model's answers, ids or free text."""
    schema = data.schema
    taken = {
        schema.target,
        schema.unit,
        answers,
        schema.follow_up and schema.follow_up.time,
        *data.unique_ids,
    }
    for text in table.cells.iter_columns():
        is_id = text.n_unique() >= 0.9 * data.units and not (cells.to_numbers(text) % 1 > 0).any()
        if text.name not in taken and not is_id:
            yield Column(name=text.name)


def _outcomes(data: Dataset, positive: int, rows: Indices, least: int) -> dict[str, Flags]:
    """Split the rows by outcome, or not at all if that would set a few people apart."""
    is_case = data.labels[rows] == positive
    outcomes = {"Cases": is_case, "Non-cases": ~is_case}
    if (endings := data.endings) is not None and (follow_up := data.schema.follow_up) is not None:
        is_unknown = (~(endings.is_event | endings.is_competing) & (endings.time < follow_up.horizon))[rows]
        if is_unknown.sum() >= least:
            outcomes |= {"Non-cases": ~is_case & ~is_unknown, "Unknown": is_unknown}
        elif is_unknown.any():
            outcomes = {"Cases": is_case, "Non-cases or unknown": ~is_case}
    return outcomes if all(among.sum() >= least for among in outcomes.values()) else {}


def _described(table: Table, column: Column, outcomes: list[Flags], least: int) -> dict[str, Any]:
    table = as_declared(table, [column])
    if column.range is None and not column.levels:
        column = learn_column(column, table, np.arange(len(table)))
    spreads: list[dict[str, float] | None] = []
    if column.range is None:
        names, codes = _pooled(column.levels or (), level_codes(table, column), least)
    else:
        values = numbers_of(table, column).values.clip(-1e150, 1e150)
        names, codes = [], np.isnan(values).astype(np.int64)
        if not column.date:
            parts = [values[among & (codes == 0)] for among in outcomes]
            spreads = [_spread(part, least) for part in parts]
            is_whole = all(spread or not len(part) for spread, part in zip(spreads, parts, strict=True))
            spreads.insert(0, _spread(values[codes == 0], least) if is_whole else None)
    # The last two codes are for any other value, and for a missing one.
    *counts, other, missing = _counts(codes, len(names) + 2, outcomes, least)
    levels = list(zip(names, counts, strict=True))
    if names and (codes == len(names)).any():
        levels.append((_OTHER, other))
    return {"column": column.name, "spreads": spreads, "levels": levels, "missing": missing}


def _pooled(levels: Sequence[str], codes: Indices, least: int) -> tuple[list[str], Indices]:
    """Keep the commonest levels, and number them. Even the name of a rare one could point to a person."""
    sizes = np.bincount(codes[codes >= 0], minlength=len(levels))
    kept = sorted(code for code in np.argsort(-sizes, kind="stable")[:_MOST_LEVELS] if sizes[code] >= least)
    pooled = np.where(codes == cells.MISSING, len(kept) + 1, len(kept))
    for place, code in enumerate(kept):
        pooled[codes == code] = place
    return [levels[code] for code in kept], pooled


def _counts(codes: Indices, kinds: int, outcomes: list[Flags], least: int) -> list[list[int | None]]:
    """Count each code, in all and by outcome. A total comes only with all its parts, so it adds nothing."""
    parts = [_withheld(np.bincount(codes[among], minlength=kinds), least) for among in outcomes]
    totals = _withheld(np.bincount(codes, minlength=kinds), least)
    return [[None if None in row else total, *row] for total, *row in zip(totals, *parts, strict=True)]


def _withheld(counts: Indices, least: int) -> list[int | None]:
    """Withhold the small counts, and the next smallest if the total would show that they are few in all."""
    is_hidden = (counts > 0) & (counts < least)
    if 0 < counts[is_hidden].sum() < least:
        is_hidden[np.where(counts >= least, counts, np.inf).argmin()] = True
    return [None if hidden else int(count) for count, hidden in zip(counts, is_hidden, strict=True)]


def _spread(values: NDArray[np.float64], least: int) -> dict[str, float] | None:
    """Give the mean and standard deviation, unless they would tell of the few that differ from the rest."""
    if len(values) < least or 0 < len(values) - np.unique(values, return_counts=True)[1].max() < least:
        return None
    ordered = np.sort(values)  # so that the order of the rows cannot move the last digit
    return {"mean": float(f"{ordered.mean():.5g}"), "deviation": float(f"{ordered.std(ddof=1):.3g}")}
