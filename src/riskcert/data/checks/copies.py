"""Find rows that were oversampled or entered twice, whose copies would be on both sides of a split.

Rows of a coarse table are often equal by chance. So each class's number of repeated rows is set against the
largest of three estimates of what chance would give.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import special

from riskcert.data.checks.ids import is_plain_id
from riskcert.data.dataset import Dataset
from riskcert.data.images import ImageFiles
from riskcert.data.tables import cells
from riskcert.data.tables.table import Table
from riskcert.data.units import Indices
from riskcert.data.vouching import EQUAL_ROWS, option

Hashes = NDArray[np.uint64]

_FALSE_ALARM = 1e-6
# The estimates of chance treat columns as nearly independent, so they are allowed to be this much too low.
_ROOM = 3
# Fewer copies than this part of a class move no bound by much, and real data sets often have a few.
_SUBSTANTIAL = 0.01
_MOST_COLUMNS = 64


def copied_rows(data: Dataset) -> list[str]:
    """Give a finding if some class has more rows that equal another unit's than chance explains."""
    if EQUAL_ROWS in data.vouched or data.schema.takes_tensors:  # tensors are tested where they are read
        return []
    return list(islice(_findings(data), 1))


def _findings(data: Dataset) -> Iterator[str]:
    if isinstance(data.inputs, Table):
        table, skipped = data.inputs, (data.schema.target, data.schema.unit)
        names = [name for name in table.cells.columns if name not in skipped and not is_plain_id(name)]
        names = [name for name in names if not _numbers_the_rows(table.cells[name])]
        # A column that was added after the copying, such as a fold, is seldom an input.
        inputs = {table.find(column.name) for column in data.schema.inputs.columns}
        if 0 < len(of_inputs := [name for name in names if name in inputs]) < len(names):
            yield from _copies_in(table.cells[of_inputs], data)
        yield from _copies_in(table.cells[names], data)
        return
    if isinstance(data.inputs, ImageFiles):
        values = np.frombuffer(b"".join(data.inputs.digests), np.uint8).reshape(len(data), -1)
    else:
        values = data.inputs.reshape(len(data), -1)
        if values.shape[1] <= _MOST_COLUMNS:
            values = values[:, [not _numbers_the_rows(pl.Series(column)) for column in values.T]]
    yield from copies_among(values, data.labels, data.unit_of_row)


def _copies_in(frame: pl.DataFrame, data: Dataset) -> Iterator[str]:
    frame = frame if frame.width else pl.DataFrame(np.zeros(len(data)))
    if frame.hash_rows().n_unique() < len(frame):
        values = frame.select(pl.all().hash()).to_numpy(order="c")
        yield from copies_among(values, data.labels, data.unit_of_row)


def copies_among(values: NDArray[Any], labels: Indices, unit_of_row: Indices) -> Iterator[str]:
    """Test a matrix of the rows' values for copies."""
    rows = pl.DataFrame({"row": _hashes(values), "label": labels, "unit": unit_of_row})
    rows = rows.with_row_index("place")
    kinds = rows.group_by("row", "label").agg(pl.col("place").min(), units=pl.col("unit").n_unique())
    kinds = kinds.with_columns(is_mixed=pl.len().over("row") > 1)
    copies, classes = 0, kinds.partition_by("label")
    factors = [int(np.gcd.reduce(one["units"].to_numpy())) for one in classes]
    for of_class, factor in zip(classes, factors, strict=True):
        units = of_class["units"].to_numpy()
        repeated, extra = int((units > 1).sum()), int(units.sum()) - len(units)
        if extra <= _SUBSTANTIAL * units.sum():
            continue
        # However coarse the rows are, chance does not make every count in one class a multiple of one number.
        if min(factors) == 1 and len(units) * np.log(factor) > -np.log(_FALSE_ALARM):
            copies += int(units.sum()) * (factor - 1) // factor
            continue
        columns = _column_codes(values[np.sort(of_class["place"].to_numpy())])
        # Equal rows of different classes are no copies, and show how often chance makes rows equal.
        size_ratio = len(units) / max(len(kinds) - len(units), 1)
        across_classes = int(of_class["is_mixed"].sum()) * max(1, size_ratio)
        chance = _ROOM * max(_if_independent(columns), _from_near_matches(columns), across_classes)
        if special.pdtrc(repeated - 1, chance + 0.01) < _FALSE_ALARM:
            copies += extra * (extra * (1 - chance / repeated) > _SUBSTANTIAL * units.sum())
    if copies:
        yield _finding(copies, len(labels))


def copied_scores(risks: NDArray[np.float64], data: Dataset) -> Iterator[str]:
    """Give a finding if an outside model's scores tie within a class, but not between classes that mingle.

    A file of scores has too few columns for `copied_rows`. Where neighbouring scores have different labels,
    scores that tie by chance would too.
    """
    rows = pl.DataFrame({"risk": risks, "label": data.labels, "unit": data.unit_of_row})
    ties = rows.group_by("risk").agg(pl.col("label").mean(), pl.col("unit").n_unique()).sort("risk")
    labels, units = ties["label"].to_numpy(), ties["unit"].to_numpy().astype(np.int64)
    is_mixed = labels % 1 > 0
    has_tie = np.maximum(units[1:], units[:-1]) > 1
    mingled = int((~is_mixed[1:] & ~is_mixed[:-1] & (np.diff(labels) != 0) & has_tie).sum())
    # By chance, at least a third of the places where classes meet beside a tie would be within it.
    is_beyond_chance = special.bdtr(is_mixed.sum(), mingled + is_mixed.sum(), 0.25) < _FALSE_ALARM
    if is_beyond_chance and EQUAL_ROWS not in data.vouched:
        yield _finding(int((units - 1)[~is_mixed].sum()), len(data))


def _finding(copies: int, rows: int) -> str:
    return (
        f"{copies:,} of the {rows:,} rows are exact copies of others, which is more than chance explains. If "
        "they were oversampled or entered twice, remove the copies: --class-weights or --sensitivity serves "
        "a rare class. If one person has several rows, pass --unit. If they are different people, pass "
        f"{option(EQUAL_ROWS)}."
    )


def _numbers_the_rows(column: pl.Series) -> bool:
    """Tell whether every row has its own whole number or text, which a copy may have been given anew."""
    # The first few cells nearly always settle it.
    parts = (column.head(1000), column)
    return all(part.n_unique() == len(part) and not (cells.to_numbers(part) % 1 > 0).any() for part in parts)


def _hashes(values: NDArray[Any]) -> Hashes:
    return np.array([hash(row.tobytes()) for row in values], np.int64).view(np.uint64)


def _column_codes(values: NDArray[Any]) -> list[Indices]:
    """Number each column's values. The columns of a long row, such as an image, are taken in blocks."""
    blocks = np.array_split(values, max(min(values.shape[1], _MOST_COLUMNS), 1), axis=1)
    return [np.unique(_hashes(block), return_inverse=True)[1] for block in blocks]


def _if_independent(columns: list[Indices]) -> float:
    """Estimate how many of the distinct rows would repeat, if the columns were independent."""
    rows = len(columns[0])
    log_chances = np.sum([np.log(np.bincount(codes)[codes] / rows) for codes in columns], axis=0)
    return float(np.minimum(rows * np.exp(log_chances), 1).sum())


def _from_near_matches(columns: list[Indices]) -> float:
    """Estimate the same from the pairs that differ in one column, which chance gives and copying does not."""
    terms = [pl.Series(codes).hash(place).to_numpy() for place, codes in enumerate(columns)]
    whole, estimates = np.sum(terms, axis=0), [0.0]
    for codes, term in zip(columns, terms, strict=True):
        agree = float(((np.bincount(codes) / len(codes)) ** 2).sum())
        if agree < 0.9:  # a column that is nearly constant gives a wild estimate
            sizes = np.unique(whole - term, return_counts=True)[1]
            estimates.append(float((sizes * (sizes - 1) / 2).sum()) * agree / (1 - agree))
    return max(estimates)
