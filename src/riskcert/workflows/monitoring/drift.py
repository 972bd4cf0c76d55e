"""Find the inputs that have moved. They are hints at an alarm's cause, and raise none themselves."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from riskcert.data.checks.ids import id_columns, is_plain_id
from riskcert.data.checks.new_rows import NewRows
from riskcert.data.dataset import Dataset
from riskcert.data.encoding import level_codes, numbers_of
from riskcert.data.measurements import as_declared
from riskcert.data.schema import Column
from riskcert.data.tables import cells
from riskcert.data.tables.table import Table
from riskcert.data.units import Indices
from riskcert.theory.certificate.monitoring import MovedInput
from riskcert.theory.figures import LEAST_PEOPLE
from riskcert.theory.rounding import Floats
from riskcert.workflows.runs.files import ModelFile

# A move is listed if it is this many standard deviations, and chance lists any this seldom in one run.
_LEAST_MOVE, _FALSE_ALARM = 0.2, 0.01
_MOST_LEVELS = 20


class _Moments(NamedTuple):
    size: int
    mean: float
    variance: float

    @classmethod
    def of(cls, values: Floats) -> "_Moments | None":
        known = values[~np.isnan(values)]
        return (
            cls(len(known), float(known.mean()), float(known.var())) if len(known) >= LEAST_PEOPLE else None
        )


class _Summary(NamedTuple):
    """Each row's number, or whether it has some property, and what the run stores of the same."""

    column: str
    kind: Literal["mean", "level", "missing", "unfamiliar"]
    values: Floats
    level: str | None = None
    stored: _Moments | None = None


def moved_inputs(
    data: Dataset, model: ModelFile | None, period: str, spans: Sequence[Indices]
) -> tuple[MovedInput, ...] | None:
    """Compare the last spans' rows with what the run stores, or else with the first spans'.

    The largest moves come first. Gives None if there is nothing to compare.
    """
    if not isinstance(table := data.inputs, Table) or len(spans) < 2:
        return None
    every = _of_other_columns(data, table) if model is None else _of_inputs(table, model)
    if not (summaries := [summary for summary in every if table.find(summary.column) != period]):
        return None
    width = min(max(3, len(spans) // 4), len(spans) // 2)
    first, last = np.concatenate(spans[:width]), np.concatenate(spans[-width:])
    needed, counted = -special.ndtri(_FALSE_ALARM / 2 / len(summaries)), np.concatenate(spans)
    moves: list[tuple[float, MovedInput]] = []
    for summary in summaries:
        before, lately = (
            summary.stored or _Moments.of(summary.values[first]),
            _Moments.of(summary.values[last]),
        )
        is_rare = summary.kind != "mean" and np.nansum(summary.values[counted]) < LEAST_PEOPLE
        if before is None or lately is None or is_rare:
            continue
        if (size := _move(before, lately)) >= max(
            _LEAST_MOVE, needed * math.sqrt(1 / before.size + 1 / lately.size)
        ):
            each = (_Moments.of(summary.values[rows]) for rows in spans)
            moved = MovedInput(
                column=summary.column,
                summary=summary.kind,
                level=summary.level,
                compared_with="run" if summary.stored else "first-periods",
                before=before.mean,
                lately=lately.mean,
                values=tuple(None if moments is None else moments.mean for moments in each),
            )
            moves.append((size, moved))
    # One level's rise is the others' fall, so only a column's largest is kept.
    largest: dict[tuple[str, str], MovedInput] = {}
    for _, moved in sorted(moves, key=lambda move: -move[0]):
        largest.setdefault((moved.column, moved.summary), moved)
    return tuple(largest.values())


def _move(before: _Moments, lately: _Moments) -> float:
    """Give the change of the mean, in standard deviations of the two samples together."""
    if math.isclose(before.mean, lately.mean):
        return 0.0
    part, change = before.size / (before.size + lately.size), abs(lately.mean - before.mean)
    within = part * before.variance + (1 - part) * lately.variance
    return change / math.hypot(math.sqrt(within), math.sqrt(part * (1 - part)) * change)


def _of_inputs(table: Table, model: ModelFile) -> Iterator[_Summary]:
    schema, profile = model.data_schema, model.profile
    declared = as_declared(table, schema.inputs.columns)
    for column in schema.inputs.columns:
        if column.range is not None and not column.date:  # later rows always have later dates
            yield from _of_numbers(column.name, numbers_of(declared, column).values)
        elif column.levels:
            yield from _of_levels(declared, column)
    for name, reasons in NewRows(table, schema, model.seen_missing, profile).doubts.items():
        stored = None
        if profile is not None:
            part = profile.columns[name].doubtful / profile.rows
            stored = _Moments(profile.rows, part, part * (1 - part))
        yield _Summary(name, "unfamiliar", np.any(list(reasons.values()), axis=0) * 1.0, stored=stored)


def _of_other_columns(data: Dataset, table: Table) -> Iterator[_Summary]:
    """Take an outside model's answers, and what else the table has, since its inputs are not known."""
    skipped = {data.schema.target, data.schema.unit, *id_columns(data), *table.faults}
    for name in (name for name in table.cells.columns if name not in skipped and not is_plain_id(name)):
        if not (numbers := table.measures(name)).unreadable.any():
            yield from _of_numbers(name, numbers.values)
        elif (text := table.column(name)).n_unique() <= _MOST_LEVELS:
            yield from _of_levels(table, Column(name=name, levels=tuple(cells.distinct_values(text))))


def _of_numbers(name: str, values: Floats) -> Iterator[_Summary]:
    yield _Summary(name, "mean", values.clip(-1e100, 1e100))
    yield _Summary(name, "missing", np.isnan(values) * 1.0)


def _of_levels(table: Table, column: Column) -> Iterator[_Summary]:
    codes = level_codes(table, column)
    for code, level in enumerate(column.levels or ()):
        yield _Summary(column.name, "level", np.where(codes == cells.MISSING, np.nan, codes == code), level)
    yield _Summary(column.name, "missing", (codes == cells.MISSING) * 1.0)
