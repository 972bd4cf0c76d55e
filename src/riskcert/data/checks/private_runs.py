"""Check that all that a private run publishes about the data's form is public."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import special

from riskcert.data.checks.warnings import is_plain_id, label_warnings
from riskcert.data.dataset import Dataset, table_of
from riskcert.data.images import ImageFiles
from riskcert.data.schema import TableInputs
from riskcert.errors import InputError


def require_public_schema(data: Dataset) -> None:
    """Refuse a schema that takes values from the data, or joins labels that may be different classes."""
    if data.unconfirmed:
        raise InputError(
            f"The schema took {_listed(data.unconfirmed)} from the data, and a private run would publish "
            "that. Check each marked value against the codebook. Then delete its from_data mark or, once "
            "all are public, set confirmed = true."
        )
    # Its certificate cannot warn of them. Declared classes settle that letter case does not matter.
    for joined in label_warnings(data, any_case=not data.schema.classes_declared):
        raise InputError(joined)
    if not isinstance(form := data.schema.inputs, TableInputs):
        return
    lacking = [f"column {column.name!r}" for column in form.columns if not column.declared]
    lacking += [] if data.schema.classes_declared else ["the classes"]
    if lacking:
        raise InputError(
            f"A private run cannot learn ranges, levels or classes from the data, and no schema declares "
            f"{_listed(lacking)}. Declare them from the codebook, and pass --schema FILE "
            "(schema= in Python). `riskcert schema` drafts one."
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


def public_warnings(data: Dataset, owner: str | None = None) -> Iterator[str]:
    """Yield warnings that follow from the column names alone, and so reveal nothing.

    The column `owner` joins rows too, so it draws no warning.
    """
    if (table := table_of(data.inputs)) is not None and data.schema.unit is None:
        settled = (*data.unique_ids, table.find(owner or ""))
        for name in (n for n in table.cells.columns if is_person_id(n) and n not in settled):
            yield (
                f"Column {name!r} is named like an id. If one person has several rows, this run protects "
                f"only single rows and its bounds are void: pass --unit {name} (unit= in Python). If "
                "not, that is safe too, and so is listing it in a schema's unique_ids."
            )


def undeclared_forms(data: Dataset, image_size: int | None) -> Iterator[str]:
    """Warn of what a private run would take from its data and publish, judging by the options alone."""
    if not data.schema.classes_declared:
        yield (
            "The classes were read from the data, and are published with no noise, so a rare label can "
            "reveal its owner. Declare them with --classes (classes= in Python)."
        )
    if isinstance(data.inputs, ImageFiles) and not data.channels_declared:
        yield (
            "The number of channels was read from the image files, and is published with no noise, so one "
            "colour file among grey ones shows. So does their usual size, if a backbone enlarges them. "
            "Declare the channels with --channels (channels= in Python)."
        )
    if isinstance(data.inputs, ImageFiles) and image_size is None:
        yield (
            "The size of the images was read from the files, and is published with no noise. Declare it "
            "with --image-size (image_size= in Python)."
        )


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


def is_person_id(name: str) -> bool:
    return is_plain_id(name) and not name.casefold().startswith(("unnamed", "index", "row"))
