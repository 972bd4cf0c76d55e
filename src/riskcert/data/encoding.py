"""Turning rows into numbers under a complete schema. No row's numbers depend on another row."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskcert.data import cells
from riskcert.data.dataset import Inputs
from riskcert.data.schema import ArrayInputs, Column, Schema, TableInputs
from riskcert.data.tables import Table
from riskcert.errors import InputError

Encoded = NDArray[np.float32] | NDArray[np.int64]


def encode(inputs: Inputs, schema: Schema) -> Encoded:
    """Numbers for the network: float32, except that integer arrays stay integers."""
    form = schema.inputs
    if isinstance(form, TableInputs) and isinstance(inputs, Table):
        return np.concatenate([_encode_column(inputs, c) for c in form.columns], axis=1, dtype=np.float32)
    if isinstance(form, ArrayInputs) and not isinstance(inputs, Table):
        return _encode_array(inputs, form)
    if isinstance(form, TableInputs):
        names = ", ".join(column.name for column in form.columns)
        raise InputError(f"This model reads a table. Give a CSV file or a data frame with columns {names}.")
    raise InputError("This model reads arrays, not a table. Give an .npz file, IDX files or an array.")


def encoded_shape(schema: Schema) -> tuple[int, ...]:
    """The shape of one encoded row."""
    if isinstance(schema.inputs, ArrayInputs):
        return schema.inputs.shape
    return (sum(map(_width, schema.inputs.columns)),)


def numeric_places(schema: Schema) -> tuple[int, ...]:
    """Where a table's numeric columns are in an encoded row. Their values lie in [-1, 1]."""
    columns = schema.inputs.columns if isinstance(schema.inputs, TableInputs) else ()
    places = itertools.accumulate(map(_width, columns), initial=0)
    return tuple(place for column, place in zip(columns, places, strict=False) if column.range is not None)


def _width(column: Column) -> int:
    return (1 if column.levels is None else len(column.levels)) + column.flag_missing


def _encode_column(table: Table, column: Column) -> NDArray[Any]:
    if column.range is not None:
        values, missing = _encode_numbers(table, column, *column.range)
    else:
        values, missing = _encode_levels(table, column, column.levels or ())
    return np.column_stack([values, missing]) if column.flag_missing else values


def _encode_numbers(
    table: Table, column: Column, low: float, high: float
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Clip to the range and map it to [-1, 1]. A missing value gets the middle."""
    text = table.column(column.name)
    numbers, missing = cells.to_numbers(text), cells.is_missing(text)
    if (unreadable := np.isnan(numbers) & ~missing).any():
        raise not_a_number(table, column.name, unreadable)
    numbers = numbers.clip(low, high)
    if column.log:
        numbers, low, high = np.log(numbers), np.log(low), np.log(high)
    scaled = np.where(missing, 0, 2 * (numbers - low) / (high - low) - 1)
    return scaled.astype(np.float32)[:, None], missing


def not_a_number(table: Table, name: str, where: NDArray[np.bool_]) -> InputError:
    return InputError(
        f"{table.describe_first(name, where)}, but the column looks numeric. Write a plain number with a "
        "decimal point, or leave the cell empty if the value is missing. If the column holds categories "
        "or dates, declare its levels in a schema, or leave it out (--ignore)."
    )


def _encode_levels(
    table: Table, column: Column, levels: tuple[str, ...]
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """One indicator for each level. An unknown value sets none."""
    codes = cells.to_codes(table.column(column.name), levels)
    return codes[:, None] == np.arange(len(levels)), codes == cells.MISSING


def _encode_array(array: NDArray[Any], form: ArrayInputs) -> Encoded:
    if [size for size in array.shape[1:] if size != 1] != [size for size in form.shape if size != 1]:
        wanted = ", ".join(map(str, ("rows", *form.shape)))
        raise InputError(f"The inputs have shape {array.shape}. This model needs shape ({wanted}).")
    array = array.reshape(len(array), *form.shape)
    if form.values == "pixels":
        if array.dtype.kind not in "iu" or array.min() < 0 or array.max() > 255:
            raise InputError("This model reads pixels as whole numbers from 0 to 255. Give a uint8 array.")
        return array.astype(np.float32) / np.float32(255)
    if form.values == "integer" and array.dtype.kind != "f":
        return array.astype(np.int64)
    return array.astype(np.float32)
