"""A Dataset from a table and what the user declared about it."""

import numpy as np
from numpy.typing import NDArray

from riskcert.data import cells
from riskcert.data.dataset import Dataset, number_units
from riskcert.data.declaration import Declaration
from riskcert.data.schema import Column, Schema, TableInputs
from riskcert.data.tables import Table
from riskcert.errors import InputError


def table_dataset(table: Table, declared: Declaration) -> Dataset:
    """Find the labels and the units. The input columns stay as text until a fit encodes them."""
    if declared.target is None:
        raise InputError(
            f"{table.source} needs a target. Name the column to predict with --target COL (target= in "
            "Python), or in a schema file."
        )
    target = table.column(declared.target)
    unit = None if declared.unit is None else table.column(declared.unit).name
    if unit == target.name:
        raise InputError(f"{unit!r} is both the target and the unit. The unit column holds a person's id.")
    classes = declared.classes or cells.in_natural_order(list(cells.count_values(target)))
    if len(set(classes)) < len(classes):
        raise InputError(f"The schema's classes are {list(classes)}. List each class once.")
    schema = Schema(
        inputs=TableInputs(columns=_input_columns(table, declared, target.name, unit)),
        target=target.name,
        classes=classes,
        classes_declared=declared.classes is not None,
        unit=unit,
    )
    units = np.arange(len(table)) if unit is None else _units(table, unit)
    return Dataset(schema, table, _labels(table, target.name, classes), units)


def _input_columns(table: Table, declared: Declaration, target: str, unit: str | None) -> tuple[Column, ...]:
    columns = declared.columns or tuple(
        Column(name=name) for name in table.cells.columns if name not in (target, unit)
    )
    if not columns:
        raise InputError(f"{table.source} has no column to predict from. Add at least one input column.")
    for column in columns:
        if (name := table.column(column.name).name) in (target, unit):
            role = "target" if name == target else "unit"
            raise InputError(f"{name!r} is the {role}, so it cannot be an input. Remove it from [columns].")
    return columns


def _labels(table: Table, target: str, classes: tuple[str, ...]) -> NDArray[np.int64]:
    labels = cells.to_codes(table.column(target), classes)
    if (labels == cells.MISSING).any():
        cell = table.describe_first(target, labels == cells.MISSING)
        raise InputError(f"{cell}. Every row needs a label: fill it in, or remove the row.")
    if (labels == cells.UNKNOWN).any():
        cell = table.describe_first(target, labels == cells.UNKNOWN)
        raise InputError(
            f"{cell}, which is not one of the classes {list(classes)}. "
            "Correct the label, or list it in the schema's classes."
        )
    return labels


def _units(table: Table, unit: str) -> NDArray[np.int64]:
    ids = table.column(unit)
    if (absent := cells.is_missing(ids)).any():
        raise InputError(f"{table.describe_first(unit, absent)}. Every row needs a unit id: fill it in.")
    # Two spellings of one id would put one person on both sides of a split.
    spellings = {text: cells.canonical(text) for text in ids.unique()}
    return number_units(ids.replace_strict(spellings).rank("dense").to_numpy())
