"""A look at all the data before training. It may refuse or warn, but it never changes the run."""

import re
import warnings

import numpy as np
import polars as pl

from riskcert.data import cells
from riskcert.data.dataset import Dataset
from riskcert.data.encoding import not_a_number
from riskcert.data.schema import Column, TableInputs
from riskcert.data.tables import Table
from riskcert.errors import DataWarning, InputError

LEAST_UNITS = 20
MOST_CLASSES = 1000

_ID_NAME = re.compile(
    r"(.*[^a-z])?id|id[^a-z].*|(patient|subject|person|participant|case)[^a-z]?(id|no|nr|number)?|mrn|p?t?id"
)
_NUMBER_WITH_SEPARATORS = r"^[-+]?\d[\d.,'\s]*\d$"


def screen(data: Dataset) -> None:
    """Refuse data that cannot be certified, and warn of columns that would make a certificate misleading."""
    _require_enough(data)
    if isinstance(data.inputs, Table) and isinstance(data.schema.inputs, TableInputs):
        for column in data.schema.inputs.columns:
            _require_readable(data.inputs, column)
        for message in _warnings(data, data.inputs, data.schema.inputs):
            warnings.warn(message, DataWarning, stacklevel=3)


def _require_enough(data: Dataset) -> None:
    present = np.unique(data.labels)
    target = "The labels" if data.schema.target is None else f"The labels in {data.schema.target!r}"
    if len(present) < 2:
        raise InputError(
            f"{target} are all {data.schema.classes[present[0]]!r}, which is only one class. "
            "Give rows of at least two classes, or name another target."
        )
    if data.units < LEAST_UNITS:
        raise InputError(
            f"The data has too few units: {data.units}, in {len(data)} rows. Give at least {LEAST_UNITS}; "
            "a useful bound takes some hundreds."
        )
    classes = len(data.schema.classes)
    if classes > MOST_CLASSES or (not data.schema.classes_declared and classes > len(data) / 2):
        raise InputError(
            f"{target} take {classes:,} values in {len(data):,} rows, so they look like measurements or ids. "
            f"Name a target with at most {MOST_CLASSES:,} classes, each seen several times."
        )


def _require_readable(table: Table, column: Column) -> None:
    text = table.column(column.name)
    filled = ~cells.is_missing(text)
    if column.declared and column.levels is not None:
        codes = cells.to_codes(text, column.levels)
        if (unknown := codes == cells.UNKNOWN).sum() > (codes >= 0).sum():
            raise InputError(
                f"{table.describe_first(column.name, unknown)}, so most of the column is outside its levels "
                f"{list(column.levels)}. Spell the levels in the schema as the table does."
            )
    elif (words := filled & np.isnan(cells.to_numbers(text))).any():
        # Otherwise one typo, or a decimal comma, would turn a measurement into a category.
        separated = text.str.contains(_NUMBER_WITH_SEPARATORS).to_numpy()
        if (words & ~separated).sum() <= 0.1 * filled.sum():
            raise not_a_number(table, column.name, words)


def _warnings(data: Dataset, table: Table, inputs: TableInputs) -> list[str]:
    messages = []
    if data.schema.unit is None:
        messages += [
            f"Column {text.name!r} looks like an id, and its {len(text):,} rows have only "
            f"{text.n_unique():,} values. If one person has several rows, this certificate is void: "
            f"pass --unit {text.name} (unit= in Python)."
            for text in table.cells
            if _ID_NAME.fullmatch(text.name.casefold())
            and text.name != data.schema.target
            and text.filter(~cells.is_missing(text)).is_duplicated().any()
        ]
    for column in inputs.columns:
        text = table.column(column.name)
        if _gives_away(text, data):
            messages.append(
                f"Column {column.name!r} all but gives the target away. If it is only known after the "
                "outcome, leave it out with a schema, or the certificate is for the wrong problem."
            )
        elif not column.declared and _is_free_text(text):
            messages.append(
                f"Column {column.name!r} is text that seldom repeats, such as {text.max()!r}, so the model "
                "can make little use of it. If it holds measurements or dates, write them as plain numbers."
            )
    return messages


def _gives_away(text: pl.Series, data: Dataset) -> bool:
    """Whether the column's few values, or just whether it is filled in, all but fix the label."""
    keys = text if text.n_unique() <= len(data) // 10 else pl.Series(cells.is_missing(text))
    pairs = pl.DataFrame({"key": keys, "label": data.labels}).group_by("key", "label").len()
    explained = pairs.group_by("key").agg(pl.col("len").max())["len"].sum()
    return bool(len(data) - explained <= 0.01 * (len(data) - np.bincount(data.labels).max()))


def _is_free_text(text: pl.Series) -> bool:
    filled = text.filter(~cells.is_missing(text))
    return bool(np.isnan(cells.to_numbers(filled)).any()) and filled.n_unique() > max(20, len(filled) / 4)
