"""Check that all that a private run publishes about the data's form is public."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import special

from riskcert.data.dataset import Dataset
from riskcert.data.images import ImageFiles
from riskcert.data.schema import TableInputs
from riskcert.errors import InputError


def undeclared_parts(data: Dataset) -> Iterator[str]:
    """Give a finding for the parts of a schema that a private run would take from its data, and publish."""
    if data.unconfirmed:
        yield (
            f"The schema took {_listed(data.unconfirmed)} from the data, and a private run would publish "
            "that. Check each marked value against the codebook. Then delete its from_data mark or, once "
            "all are public, set confirmed = true."
        )
    elif isinstance(form := data.schema.inputs, TableInputs):
        lacking = [f"column {column.name!r}" for column in form.columns if not column.declared]
        lacking += [] if data.schema.classes_declared else ["the classes"]
        if lacking:
            yield (
                f"A private run cannot learn ranges, levels or classes from the data, and no schema declares "
                f"{_listed(lacking)}. Declare them from the codebook, and pass --schema FILE "
                "(schema= in Python). `riskcert schema` drafts one."
            )
    elif not data.schema.classes_declared:
        yield (
            "A private run cannot take the classes from the data, since a rare label would reveal its owner. "
            "List every possible one with --classes (classes= in Python)."
        )


def unconfirmed_notices(data: Dataset) -> Iterator[str]:
    """Yield a notice if the schema has unconfirmed values, which are learnt again."""
    if data.unconfirmed:
        yield (
            f"The schema's values for {_listed(data.unconfirmed)} are marked from_data, so they are not "
            "used: ranges and levels are learnt again from units that are set aside. Confirm them to use "
            "every unit."
        )


def _listed(parts: Sequence[str]) -> str:
    return ", ".join(parts[:3]) + (f" and {len(parts) - 3} more" if len(parts) > 3 else "")


def require_public_order(data: Dataset) -> None:
    """Refuse to keep an order that follows the labels: one unit's label would then move others' batches."""
    fix = "Leave out keep_order, or give the rows in an order that owes nothing to them, such as arrival."
    if isinstance(data.inputs, ImageFiles) and data.inputs.listing is None:
        raise InputError(f"Class folders are read class by class, so their order is not public. {fix}")
    labels = data.labels[np.unique(data.unit_of_row, return_index=True)[1]]
    sizes = np.unique(labels, return_counts=True)[1]
    log_chance = special.gammaln([len(sizes) + 1, *(sizes + 1)]).sum() - special.gammaln(len(labels) + 1)
    changes, by_chance = np.count_nonzero(np.diff(labels)), len(labels) - (sizes**2).sum() / len(labels)
    if (changes < len(sizes) and log_chance < math.log(1e-6)) or changes < (by_chance - 30) / 5:
        raise InputError(f"The data is sorted by its labels, so its order is not public. {fix}")
