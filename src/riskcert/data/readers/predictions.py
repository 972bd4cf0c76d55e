"""Held-out labels beside the predictions of a model that was trained elsewhere."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskcert.data.dataset import Dataset
from riskcert.data.readers.header import Request
from riskcert.data.readers.labelled_tables import labelled, read_labels
from riskcert.data.readers.schema_file import Declaration
from riskcert.data.readers.sources import open_table
from riskcert.data.schema import Label, TableInputs
from riskcert.data.tables.table import Table
from riskcert.errors import InputError


def read_held_out(source: Any, declared: Declaration, column: str | None = None) -> Dataset:
    """Read the labels and units, from a table that has any `column` of answers."""
    if isinstance(source, Dataset):
        if column is not None or not isinstance(source.inputs, np.ndarray) or declared.named_columns:
            raise InputError("A Dataset must hold arrays, and needs a predict function and no column names.")
        return source
    table = open_table(source, Request(declared.layout, (*declared.named_columns, *filter(None, [column]))))
    return labelled(table, declared, table, TableInputs(columns=()))


def read_predictions(source: Any, declared: Declaration, column: str) -> tuple[Dataset, Table, str]:
    """Read the labels and units, and return them with the table and column that hold the model's answers."""
    data = read_held_out(source, declared, column)
    table = data.inputs
    assert isinstance(table, Table)
    if (name := table.column(column).name) in (data.schema.target, data.schema.unit):
        raise InputError(f"{name!r} cannot be the prediction too. Name the column of the model's answers.")
    return data, table, name


def predicted_labels(table: Table, name: str, classes: Sequence[Label]) -> NDArray[np.int64]:
    """Read a column of predicted classes as indices into `classes`."""
    fix = (
        "Give every row a predicted class. List a class that no label has with --classes or, if these are "
        "probabilities, name them with --probability or declare a --threshold (the same words in Python)."
    )
    return read_labels(table, name, tuple(map(str, classes)), fix=fix)


def probabilities(table: Table, name: str) -> NDArray[np.float64]:
    """Read a column of probabilities, and refuse any value outside [0, 1]."""
    values = table.measures(name).values
    if (wrong := ~((values >= 0) & (values <= 1))).any():
        raise InputError(
            f"{table.describe_first(name, wrong)}. Give every row a probability from 0 to 1 or, for a score "
            "on another scale, use --score (score= in Python) with a goal."
        )
    return values


def scores(table: Table, name: str) -> NDArray[np.float64]:
    """Read a column of scores on any scale."""
    values = table.measures(name).values
    if (wrong := ~(np.abs(values) < 1e9)).any():
        raise InputError(
            f"{table.describe_first(name, wrong)}. Give every row a score of less than 1e9 in size."
        )
    return values
