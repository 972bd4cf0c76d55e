"""Hashes of arrays and settings, which stored runs hold, and so must never change."""

import hashlib
import json
from typing import Any

import numpy as np
from numpy.typing import NDArray


def fingerprint(*arrays: NDArray[Any]) -> str:
    """Hash encoded data with SHA-256, to tell later whether a file is the one that a run was fitted on."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(hashed_bytes(array))
    return digest.hexdigest()


def hashed_bytes(array: NDArray[Any]) -> memoryview:
    """Return an array's contiguous little-endian bytes, so that its hash is the same on every machine."""
    return np.ascontiguousarray(array, dtype=array.dtype.newbyteorder("<")).data


def digest(value: object) -> str:
    """Hash a JSON value to 16 hexadecimal digits."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
