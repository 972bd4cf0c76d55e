"""The order of a run's units. Every split is a cut in it, so a fixed order gives one split.

Users draft schemas and choose models on the development units, and rely on later releases to keep those
out of a hold-out. So the places that `_places` gives must never change.
"""

import hashlib
import os
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from riskcert.data.checks.ids import id_column, with_unit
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
        data: From `riskcert.read` or `Dataset.from_arrays`, with the same rows and ids that `fit` will get.
        seed: The seed that `fit` will get, if any. Another seed gives other rows.

    Returns:
        The rows' numbers in rising order, from 0. A header is not counted.

    Raises:
        InputError: If `data` is not a Dataset.

    Examples:
        >>> development_rows(Dataset.from_arrays(np.zeros((10, 3)), [0, 1] * 5)).tolist()
        [0, 4, 5, 8]
    """
    if not isinstance(data, Dataset):
        raise InputError(f"data is a {type(data).__name__}. Use riskcert.read or Dataset.from_arrays first.")
    data = with_unit(data, is_private=False)
    rank, development = fixed_order(data, seed)
    return np.flatnonzero(rank[data.unit_of_row] < development)


def _places(data: Dataset, stream: Stream) -> NDArray[np.float64]:
    """Give each unit a uniform number up to 1, which owes nothing to any other unit."""
    if (ids := _ids(data)) is None:
        return stream.uniform(data.units)
    digests = (hashlib.blake2b(os.fsencode(one), digest_size=8, key=stream.key).digest() for one in ids)
    return np.ldexp(np.frombuffer(b"".join(digests), "<u8").astype(np.float64), -64)


def _ids(data: Dataset) -> list[str] | None:
    """Name each unit by its id or its image file, if the data has either."""
    firsts = np.unique(data.unit_of_row, return_index=True)[1]
    if data.row_ids is not None:
        return [cells.canonical_id(str(one)) for one in data.row_ids[firsts].tolist()]
    if (table := table_of(data.inputs)) is not None and (name := id_column(data)) is not None:
        ids = table.column(name)[firsts]
        return (ids if data.schema.exact_ids else cells.canonical_ids(ids)).to_list()
    if isinstance(data.inputs, ImageFiles) and table is None:
        return ["/".join(path.parts[-2:]) for path in data.inputs.paths]
    return None
