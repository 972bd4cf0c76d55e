"""A backbone's features, kept for the data's owner. They reveal the images, so no run folder holds them."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import platformdirs
import safetensors.numpy
from numpy.typing import NDArray

from riskcert.data.hashing import digest, fingerprint
from riskcert.engine.features.features import Features
from riskcert.errors import InputError
from riskcert.workflows.runs.files import BackboneFile
from riskcert.workflows.runs.store import write_file

if TYPE_CHECKING:
    from riskcert.engine.features.backbone import BackboneFacts


def cached_features(features: Features, rows: NDArray[Any]) -> NDArray[Any]:
    """Compute the rows' features, through the cache if they are a backbone's.

    A cache that is damaged or cannot be written only costs time.
    """
    if features.backbone is None or (folder := _folder()) is None:
        return features(rows)
    facts = features.backbone.facts
    kind = digest([facts.sha256, facts.side, rows.shape, rows.dtype.str])
    path = folder / f"{kind}-{fingerprint(rows)}.safetensors"
    with suppress(OSError, safetensors.SafetensorError):
        for stated, values in safetensors.numpy.load(path.read_bytes()).items():
            if stated == fingerprint(values):
                return np.asarray(values)
    values = features(rows)
    _store(path, safetensors.numpy.save({fingerprint(values): values}))
    return values


def without_path(facts: BackboneFacts) -> BackboneFacts:
    """Cut a backbone's path down to its folder's name, for a run that may be published.

    The cache keeps the path.
    """
    if not (path := Path(facts.source)).is_absolute():
        return facts
    if (folder := _folder()) is not None:
        _store(folder / f"{facts.sha256}.path", os.fsencode(path))
    return facts._replace(source=path.name)


def backbone_source(stored: BackboneFile) -> str:
    """Find where to load a run's backbone from. A bare name is a folder's, and is never asked of the hub."""
    if Path(stored.source).name != stored.source:
        return stored.source
    places = [stored.source]
    if (folder := _folder()) is not None:
        with suppress(OSError):
            places.insert(0, os.fsdecode((folder / f"{stored.sha256}.path").read_bytes()))
    for place in filter(os.path.isdir, places):
        return place
    raise InputError(
        f"This run's backbone is a folder named {stored.source!r}, and a private run holds no path. Say "
        "where it is, with --backbone (backbone= in Python)."
    )


def _store(path: Path, content: bytes) -> None:
    with suppress(OSError, InputError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_file(path, content, force=True)


def _folder() -> Path | None:
    if (chosen := os.environ.get("RISKCERT_CACHE")) is not None:
        return Path(chosen) if chosen else None
    return platformdirs.user_cache_path("riskcert", appauthor=False)
