"""Turn a Dataset into the units that a network sees."""

import hashlib
import math
import shutil
import tempfile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from riskcert.data import limits
from riskcert.data.dataset import Dataset, labels_under
from riskcert.data.encoding import encoded_parts, encoded_shape, rows_in_a_part
from riskcert.data.hashing import hashed_bytes
from riskcert.data.schema import Schema
from riskcert.data.units import Indices, Units
from riskcert.engine.features.features import Features
from riskcert.errors import InputError
from riskcert.progress import Track, untracked
from riskcert.workflows.runs.cache import cached_features


class Prepared(NamedTuple):
    """The units' features, and SHA-256 of the encoded inputs, the labels and the units."""

    units: Units
    fingerprint: str


def prepare(
    data: Dataset,
    schema: Schema,
    features: Features,
    rank: Indices | None = None,
    track: Track = untracked,
    dtype: np.dtype[Any] | None = None,
    unneeded: int = 0,
) -> Prepared:
    """Encode the data and compute its features, under a complete schema, which may be another Dataset's.

    Unit `u` goes to place `rank[u]`. Data that is on disk stays there, in the `dtype` that the network reads,
    so that nothing has to convert it whole. The first `unneeded` units get zeros for any fixed features.
    """
    labels = labels_under(data, schema.classes, schema.class_aliases)
    shape, rows = features.shape(encoded_shape(schema)), np.arange(len(data))
    if not (is_on_disk := isinstance(data.inputs, np.memmap)):
        fix = "Use fewer rows or levels, smaller images, or a folder of .npy files."
        limits.require_at_most("encoded numbers", len(data) * math.prod(shape), "The data", fix)
    order = Units.arrange(rows, labels, data.unit_of_row if rank is None else rank[data.unit_of_row])
    places, digest, inputs = np.argsort(order.inputs), hashlib.sha256(), None
    step = rows_in_a_part(data.inputs, schema)
    parts = (untracked if features.name == "none" else track)("features", -(-len(data) // step))
    for index, part in zip(parts, encoded_parts(data.inputs, schema), strict=True):
        digest.update(hashed_bytes(part))
        these = places[index * step : (index + 1) * step]
        if unneeded and features.name not in ("none", "backbone"):
            computed, is_needed = np.zeros((len(part), *shape), np.float32), these >= order.starts[unneeded]
            if is_needed.any():
                computed[is_needed] = features(part[is_needed])
        else:
            computed = cached_features(features, part)
        if inputs is None:
            inputs = (_on_disk if is_on_disk else np.empty)(
                (len(data), *shape), computed.dtype if dtype is None else dtype
            )
        inputs[these] = computed
    assert inputs is not None
    for array in (labels, data.unit_of_row):
        digest.update(hashed_bytes(array))
    return Prepared(Units(inputs, order.labels, order.starts), digest.hexdigest())


def _on_disk(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Allocate an array in a file that has no name, and is gone when the process ends."""
    if (needed := math.prod(shape) * dtype.itemsize) > shutil.disk_usage(tempfile.gettempdir()).free:
        raise InputError(
            f"A shuffled copy of the data needs {needed / 2**30:.1f} GB in {tempfile.gettempdir()}. Set "
            "TMPDIR to a folder that has room."
        )
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape)
