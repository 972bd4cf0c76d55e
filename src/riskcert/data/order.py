"""The order of a run's units. Every split is a cut in it, so a fixed order gives one split.

Users draft schemas and choose models on the development units, and rely on later releases to keep those
out of a hold-out. So the places that `_places` gives must never change.
"""

import hashlib
import itertools
import os
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from riskcert.data.checks.ids import with_unit
from riskcert.data.dataset import Dataset, table_of
from riskcert.data.images import ImageFiles
from riskcert.data.tables import cells
from riskcert.data.units import Indices
from riskcert.errors import InputError
from riskcert.randomness import Stream

DEVELOPMENT_PART = 0.4


class Order(NamedTuple):
    """Each unit's place in a run's order, and how many of the first are development units."""

    rank: Indices
    development: int = 0


def fixed_order(data: Dataset, seed: int | None) -> Order:
    """Order the units by their ids, or else by their row numbers, under a public key or a seed.

    A private run may not: replacing one unit could then move another across a cut.
    """
    places = _places(data, Stream.fixed(seed).child("order"))
    # A unit's own place decides, and not its rank, so that no other unit can push it out.
    return Order(places.argsort(kind="stable").argsort(), int((places <= DEVELOPMENT_PART).sum()))


def development_rows(data: Dataset, *, seed: int | None = None) -> Indices:
    """List the rows that you may explore freely, because a default hold-out never counts them.

    They are those of about 40% of the units. They stay the same when columns are added or rows appended.

    Args:
        data: From `riskcert.read` or `Dataset.from_arrays`, with the rows, in order, and the unit that `fit`
            will get.
        seed: The seed that `fit` will get, if any. Another seed gives other rows.

    Returns:
        The rows' numbers in rising order, from 0. A header is not counted.

    Raises:
        InputError: If `data` is not a Dataset, or its file has empty rows among the others.

    Examples:
        >>> development_rows(Dataset.from_arrays(np.zeros((10, 3)), [0, 1] * 5)).tolist()
        [0, 4, 5, 8]
    """
    if not isinstance(data, Dataset):
        raise InputError(f"data is a {type(data).__name__}. Use riskcert.read or Dataset.from_arrays first.")
    if (table := table_of(data.inputs)) is not None and (gaps := np.diff(table.row_numbers) > 1).any():
        raise InputError(
            f"{table.source} has an empty row after row {table.row_numbers[gaps.argmax()]}, which some tools "
            "count and others skip, so row numbers could pick held-out units. Delete the empty rows."
        )
    return rows_to_develop(with_unit(data, is_private=False), seed)


def rows_to_develop(data: Dataset, seed: int | None) -> Indices:
    """List the development units' rows, in data whose unit is settled."""
    rank, development = fixed_order(data, seed)
    return np.flatnonzero(rank[data.unit_of_row] < development)


def _places(data: Dataset, stream: Stream) -> NDArray[np.float64]:
    """Give each unit a uniform number up to 1, which owes nothing to any other unit."""
    if (ids := _ids(data)) is None:
        return stream.uniform(data.units)
    digests = (hashlib.blake2b(os.fsencode(one), digest_size=8, key=stream.key).digest() for one in ids)
    return np.ldexp(np.frombuffer(b"".join(digests), "<u8").astype(np.float64), -64)


def ordering(data: Dataset) -> str:
    """Say what places the units. An id counts only if it is the unit, so adding a column changes nothing."""
    if data.schema.unit is not None:
        return "their ids" if table_of(data.inputs) is None else f"their ids in column {data.schema.unit!r}"
    is_folder = isinstance(data.inputs, ImageFiles) and data.inputs.listing is None
    return "their files' names" if is_folder else "their row numbers"


def _ids(data: Dataset) -> list[str] | None:
    """Name each unit as `ordering` says, or give None for row numbers."""
    firsts, table = np.unique(data.unit_of_row, return_index=True)[1], table_of(data.inputs)
    if data.row_ids is not None:
        return [cells.canonical_id(str(one)) for one in data.row_ids[firsts].tolist()]
    if table is not None and data.schema.unit is not None:
        ids = table.column(data.schema.unit)[firsts]
        return (ids if data.schema.exact_ids else cells.canonical_ids(ids)).to_list()
    if isinstance(data.inputs, ImageFiles) and table is None:
        # Leave out the class's folder, so that correcting a label moves no image.
        seen: dict[str, Iterator[int]] = defaultdict(itertools.count)
        return [f"{path.name}/{next(seen[path.name])}" for path in data.inputs.paths]
    return None
