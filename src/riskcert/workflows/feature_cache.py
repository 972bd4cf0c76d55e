"""A backbone's features, kept for the data's owner. They reveal the images, so no run folder holds them."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from riskcert.data.units import fingerprint
from riskcert.engine.features import Features
from riskcert.errors import InputError
from riskcert.workflows.identity import digest
from riskcert.workflows.store import write_file


def cached_features(features: Features, rows: NDArray[Any]) -> NDArray[Any]:
    """A cache that is damaged or cannot be written only costs time."""
    if features.backbone is None or (folder := _folder()) is None:
        return features(rows)
    facts = features.backbone.facts
    kind = digest([facts.sha256, facts.side, rows.shape, rows.dtype.str])
    path = folder / f"{kind}-{fingerprint(rows)}.safetensors"
    with suppress(OSError, safetensors.SafetensorError):
        for stated, found in safetensors.numpy.load(path.read_bytes()).items():
            if stated == fingerprint(found):
                return np.asarray(found)
    found = features(rows)
    with suppress(OSError, InputError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        write_file(path, safetensors.numpy.save({fingerprint(found): found}), force=True, secret=True)
    return found


def _folder() -> Path | None:
    if (chosen := os.environ.get("RISKCERT_CACHE")) is not None:
        return Path(chosen) if chosen else None
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "riskcert"
