"""Turn rows into numbers under a complete schema. No row's numbers depend on another row.

Under a column's encoding 1, a number is clipped to its range. Encoding 2 differs in three ways. A learnt
range has logarithmic tails, so that larger values stay larger. A usual code for a missing value, far outside
a declared range, is missing. And a genotype matches only the level that is written as it is.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskcert.data import limits
from riskcert.data.dataset import Inputs, take_inputs
from riskcert.data.images import ImageFiles
from riskcert.data.measurements import as_declared, codes_outside, unreadable
from riskcert.data.schema import ArrayInputs, Column, Schema, TableInputs
from riskcert.data.tables import cells
from riskcert.data.tables.parsing import Measures
from riskcert.data.tables.table import Table
from riskcert.errors import InputError

Encoded = NDArray[np.float32] | NDArray[np.int64]

_NUMBERS_IN_A_PART = 2**22
_COLUMNS_AT_ONCE = 16


def encode(inputs: Inputs, schema: Schema) -> Encoded:
    """Encode rows as numbers for the network: float32, except that integer inputs stay integers."""
    form = schema.inputs
    if isinstance(form, TableInputs):
        if isinstance(inputs, Table):
            return _encode_table(as_declared(inputs, form.columns), schema)
        names = ", ".join(column.name for column in form.columns)
        raise InputError(f"This model reads a table. Give a file or a data frame with columns {names}.")
    if isinstance(inputs, np.ndarray):
        return _encode_array(inputs, form)
    if isinstance(inputs, ImageFiles) and form.values == "pixels":
        return inputs.pixels(form.shape)
    wanted = "images, or an array of them" if form.values == "pixels" else "an .npz file, or an array"
    raise InputError(f"This model reads arrays. Give {wanted}.")


def encoded_parts(inputs: Inputs, schema: Schema) -> Iterator[Encoded]:
    """Encode the rows in parts, since images may only fit in memory as their features."""
    if (step := rows_in_a_part(inputs, schema)) >= len(inputs):
        yield encode(inputs, schema)
        return
    for start in range(0, len(inputs), step):
        yield encode(take_inputs(inputs, np.arange(start, min(start + step, len(inputs)))), schema)


def rows_in_a_part(inputs: Inputs, schema: Schema) -> int:
    """Choose how many rows to encode at once. A table is encoded whole."""
    if isinstance(inputs, Table):
        return len(inputs)
    return max(1, _NUMBERS_IN_A_PART // math.prod(encoded_shape(schema)))


def encoded_shape(schema: Schema) -> tuple[int, ...]:
    """Return the shape of one encoded row."""
    if isinstance(schema.inputs, ArrayInputs):
        return schema.inputs.shape
    return (sum(map(_width, schema.inputs.columns)),)


def numeric_places(schema: Schema) -> tuple[int, ...]:
    """Locate a table's numeric columns in an encoded row. Under a declared range they lie in [-1, 1]."""
    return tuple(start for column, start, _ in column_spans(schema) if column.range is not None)


def missing_places(schema: Schema) -> dict[str, int]:
    """Locate, in an encoded row, the flag that each column raises when it is missing, if it has one."""
    return {column.name: end - 1 for column, _, end in column_spans(schema) if column.flag_missing}


def missing_cells(inputs: Inputs, schema: Schema) -> dict[str, NDArray[np.bool_]]:
    """Mark the rows in which each input column of a table is missing."""
    if not isinstance(inputs, Table):
        return {}
    inputs = as_declared(inputs, schema.inputs.columns)
    return {
        column.name: numbers_of(inputs, column).missing
        if column.range is not None
        else level_codes(inputs, column) == cells.MISSING
        for column in schema.inputs.columns
        if column.levels != ()
    }


def numbers_of(table: Table, column: Column) -> Measures:
    """Read a numeric column of a table whose cells are as declared."""
    numbers = table.measures(column.name, date=column.date)
    if column.encoding == 1 or column.range is None or column.learnt or column.date:
        return numbers
    is_code = np.isin(numbers.values, codes_outside(*column.range))
    return Measures(np.where(is_code, np.nan, numbers.values), numbers.missing | is_code)


def level_codes(table: Table, column: Column) -> NDArray[np.int64]:
    """Give each cell's place among a column's levels, or `cells.MISSING` or `cells.UNKNOWN`."""
    parsed, levels = table.parsed(column.name), column.levels or ()
    codes = cells.to_codes(parsed.texts, levels, column.aliases)
    if column.encoding == 2 and any(map(cells.is_genotype, levels)):
        listed = {*levels, *dict(column.aliases)}
        is_unlisted = [text not in listed and cells.is_genotype(text) for text in parsed.texts.to_list()]
        codes[(codes >= 0) & np.array(is_unlisted, np.bool_)] = cells.UNKNOWN
    return codes.take(parsed.places)


def _width(column: Column) -> int:
    return (1 if column.levels is None else len(column.levels)) + column.flag_missing


def column_spans(schema: Schema) -> Iterator[tuple[Column, int, int]]:
    """Give each column of a table with the places, in an encoded row, where its numbers start and end."""
    ends = list(itertools.accumulate(map(_width, schema.inputs.columns), initial=0))
    return zip(schema.inputs.columns, ends, ends[1:], strict=False)


def _encode_table(table: Table, schema: Schema) -> NDArray[np.float32]:
    (width,) = encoded_shape(schema)
    limits.require_at_most("encoded numbers", len(table) * width, table.source, "Use fewer levels or rows.")
    encoded, spans = np.empty((len(table), width), np.float32), list(column_spans(schema))
    # Writing a few columns together is quicker than writing each, and takes less memory than writing all.
    for first in range(0, len(spans), _COLUMNS_AT_ONCE):
        columns, starts, ends = zip(*spans[first : first + _COLUMNS_AT_ONCE], strict=True)
        block = np.zeros((ends[-1] - starts[0], len(table)), np.float32)
        for column, lines in zip(
            columns, np.split(block, np.array(starts[1:], int) - starts[0]), strict=True
        ):
            _encode_column(table, column, lines)
        encoded[:, starts[0] : ends[-1]] = block.T
    return encoded


def _encode_column(table: Table, column: Column, lines: NDArray[np.float32]) -> None:
    """Write a column's numbers into lines of zeros, one line for each of its places in an encoded row."""
    if column.range is not None:
        lines[0], missing = _scaled(table, column, *column.range)
    else:
        # One indicator for each level. An unknown value sets none.
        codes = level_codes(table, column)
        known, missing = np.flatnonzero(codes >= 0), codes == cells.MISSING
        lines[codes[known], known] = 1
    if column.flag_missing:
        lines[-1] = missing


def _scaled(table: Table, column: Column, low: float, high: float) -> Measures:
    """Map the range to [-1, 1]. A missing value gets the middle."""
    read = numbers_of(table, column)
    if read.unreadable.any():
        raise unreadable(table, column, read.unreadable)
    has_tails = column.learnt and column.encoding == 2
    numbers = read.values.clip(*((-1e150, 1e150) if has_tails else (low, high)))
    if column.log:
        numbers, low, high = np.log(numbers), np.log(low), np.log(high)
    scaled = np.where(read.missing, 0, 2 * (numbers - low) / (high - low) - 1)
    if has_tails:
        is_beyond = np.abs(scaled) > 1
        scaled[is_beyond] = np.sign(scaled[is_beyond]) * (1 + np.log(np.abs(scaled[is_beyond])))
    return Measures(scaled, read.missing)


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
