"""A look at all the data before training, to refuse what cannot be certified. It never changes the run."""

import numpy as np

from riskcert.data import cells
from riskcert.data.dataset import Dataset
from riskcert.data.encoding import not_a_number
from riskcert.data.schema import Column, TableInputs
from riskcert.data.tables import Table
from riskcert.errors import InputError

LEAST_UNITS = 20
MOST_CLASSES = 1000

_NUMBER_WITH_SEPARATORS = r"^[-+]?\d[\d.,'\s]*\d$"


def screen(data: Dataset) -> None:
    _require_enough(data)
    if isinstance(data.inputs, Table) and isinstance(data.schema.inputs, TableInputs):
        for column in data.schema.inputs.columns:
            _require_readable(data.inputs, column)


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
    seen_once = int((np.bincount(data.labels) == 1).sum())
    if classes > MOST_CLASSES or (not data.schema.classes_declared and seen_once > max(10, classes / 5)):
        raise InputError(
            f"{target} take {classes:,} values, {seen_once:,} of them only once, so they look like "
            f"measurements or ids. Name a target with at most {MOST_CLASSES:,} classes, and declare them "
            "if many are rare."
        )


def _require_readable(table: Table, column: Column) -> None:
    text = table.column(column.name)
    filled, numbers = ~cells.is_missing(text), cells.to_numbers(text)
    if column.declared and column.levels is not None:
        codes = cells.to_codes(text, column.levels)
        if (unknown := codes == cells.UNKNOWN).sum() > (codes >= 0).sum():
            raise InputError(
                f"{table.describe_first(column.name, unknown)}, so most of the column is outside its levels "
                f"{list(column.levels)}. Spell the levels in the schema as the table does."
            )
    elif (words := filled & np.isnan(numbers)).any():
        # Otherwise a typo, a decimal comma or a "<0.5" would turn a measurement into a category.
        separated = text.str.contains(_NUMBER_WITH_SEPARATORS).to_numpy()
        is_measurement = len(np.unique(numbers[~np.isnan(numbers)])) > 20 and (numbers % 1 > 0).any()
        if (words & ~separated).sum() <= (0.5 if is_measurement else 0.1) * filled.sum():
            raise not_a_number(table, column.name, words)
