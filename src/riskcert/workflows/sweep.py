"""Errors and bounds against tau, on true and on random labels."""

import dataclasses
import json
import secrets
import sys
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import polars as pl
from torch import nn

from riskcert.data.checks.screening import screen
from riskcert.data.dataset import Dataset, take_rows
from riskcert.data.files import PathLike, read_text, visible
from riskcert.data.hashing import digest
from riskcert.data.readers.sources import read_like
from riskcert.devices import cpu_by_default
from riskcert.errors import DataWarning, InputError, MixingWarning, require_count, warn_of
from riskcert.methods.settings.non_private import Gibbs
from riskcert.models.kinds import require_network
from riskcert.randomness import Stream
from riskcert.report.sweeps import Row, draw_sweep, sweep_row
from riskcert.theory.certificate.budget import require_confidence
from riskcert.theory.certificate.errata import may_void
from riskcert.workflows.fit import fit
from riskcert.workflows.pipeline.checkpoints import changed_settings, data_fingerprint, weights_fingerprint
from riskcert.workflows.pipeline.old_checkpoints import former_features
from riskcert.workflows.pipeline.request import FitRequest, require_arguments
from riskcert.workflows.pipeline.starting_weights import weight_findings
from riskcert.workflows.runs.store import keep_to_owner, require_free_file, reserved, write_file, writing

MANIFEST, TABLE, FIGURE = "sweep.json", "sweep.csv", "sweep.png"


@cpu_by_default()
def sweep(
    data: Dataset,
    methods: Mapping[str, Gibbs],
    taus: Sequence[float],
    *,
    out: PathLike,
    labels: Sequence[str] = ("true", "random"),
    model: str | nn.Module = "linear",
    pretrained: bool = False,
    features: str = "auto",
    image_size: int | None = None,
    confidence: float = 0.95,
    test: Any = None,
    seed: int | None = None,
    device: str = "cpu",
    jobs: int = -1,
    force: bool = False,
    progress: bool = False,
) -> pl.DataFrame:
    """Fit every method at every tau, and write sweep.csv and sweep.png in the folder `out`.

    Each row is a statement of its own: a sweep is for study, and its best row is not a certificate. Called
    again on the same folder, it runs only the cells that are missing.

    Args:
        data: As in `fit`.
        methods: Gibbs settings, under the names that the table and the figure give them.
        taus: The values of tau, each of which replaces a method's own.
        out: The folder to write, or to resume.
        labels: `true`, `random` (uniform over the classes, in the test data too), or both.
        model: As in `fit`.
        pretrained: As in `fit`.
        features: As in `fit`.
        image_size: As in `fit`.
        confidence: As in `fit`, for each row on its own.
        test: As in `fit`. Without it, the data's own test part is used, or else a fifth of the units.
        seed: Makes the sweep repeatable. By default one is drawn, and kept in the folder.
        device: As in `fit`.
        jobs: Cells to run at once, through joblib, and so on any backend that is set for it. -1 is one for
            each core.
        force: Start anew in a folder that holds a sweep with other settings or data.
        progress: As in `fit`.

    Returns:
        The table in sweep.csv, with a row for each kind of labels, method and tau.

    Raises:
        InputError: If a cell cannot be fitted, or the folder holds something other than this sweep.
    """
    _require_grid(methods, taus, labels, jobs)
    require_arguments(data, Gibbs(), model, device)
    require_network(model, "A sweep")
    # The module is judged here, since a worker's copy of it has lost its counters.
    findings = weight_findings(FitRequest(data=data, method=Gibbs(), model=model, pretrained=pretrained))
    settled = screen(data, findings=findings)
    test = (
        data.default_test
        if test is None
        else read_like(test, data.schema, need_units=False, layout=data.layout)
    )
    identity = {
        "format_version": 2,
        "data": [data_fingerprint(part) for part in (data, test) if part is not None],
        "methods": {name: changed_settings(method) for name, method in methods.items()},
        "model": [str(model), *([] if isinstance(model, str) else [weights_fingerprint(model)])],
        "features": features,
        "image_size": image_size,
        "confidence": require_confidence(confidence),
    }
    folder = Path(out)
    with reserved(folder):
        for name in (TABLE, FIGURE) if folder.is_dir() else ():
            require_free_file(folder / name, force=True)
        manifest, cells = _open_folder(folder, identity, seed, force=force)
        seed = int(manifest["seed"])
        if manifest["format_version"] == 1:
            features = former_features(features, data, model)
        versions = _with_labels(settled, test, Stream.from_seed(seed))
        paths = {
            (kind, name, float(tau)): cells / f"{digest([kind, name, float(tau)])}.json"
            for kind in labels
            for name in methods
            for tau in taus
        }
        options = {
            "model": model,
            "pretrained": pretrained,
            "features": features,
            "image_size": image_size,
            "confidence": confidence,
            "device": device,
        }
        calls = [
            joblib.delayed(_run_cell)(
                *versions[kind], dataclasses.replace(methods[name], tau=tau), kind, name, path, seed, options
            )
            for (kind, name, tau), path in paths.items()
            if not path.exists()
        ]
        finished = joblib.Parallel(jobs, return_as="generator_unordered")(calls)
        for done, (path, row) in enumerate(finished, start=len(paths) - len(calls) + 1):
            # Written here, since a worker may be on another machine.
            write_file(path, json.dumps(row).encode(), force=True)
            if progress:
                print(f"sweep: {done} of {len(paths)} cells", file=sys.stderr, flush=True)
        rows = [_read_cell(path) for path in paths.values()]
        table = pl.DataFrame(rows, infer_schema_length=None)
        write_file(folder / TABLE, table.write_csv().encode(), force=True)
        write_file(folder / FIGURE, draw_sweep(rows), force=True)
    warn_of(dict.fromkeys(warning for row in rows for warning in row["warnings"].splitlines()))
    if unmixed := sum(bool(row["mixing_doubts"]) for row in rows):
        warn_of(
            [f"SGLD has not mixed in {unmixed} of {len(rows)} cells: see mixing_doubts in {TABLE}."],
            MixingWarning,
        )
    return table


def _require_grid(methods: object, taus: Sequence[float], labels: Sequence[str], jobs: int) -> None:
    if not (isinstance(methods, Mapping) and methods and all(isinstance(m, Gibbs) for m in methods.values())):
        raise InputError("methods must name Gibbs settings, as in {'annealed': riskcert.Gibbs()}.")
    if not len(taus) or not labels or not set(labels) <= {"true", "random"}:
        raise InputError("A sweep needs at least one tau, and a list of labels from 'true' and 'random'.")
    for tau in taus:
        Gibbs(tau=tau)
    if jobs != -1:
        require_count("jobs", jobs)


def _run_cell(
    data: Dataset, test: Dataset, method: Gibbs, labels: str, name: str, path: Path, seed: int, options: Any
) -> tuple[Path, Row]:
    with warnings.catch_warnings():
        # The row records them, and the caller is warned once for the whole sweep.
        warnings.simplefilter("ignore", DataWarning)
        warnings.simplefilter("ignore", MixingWarning)
        try:
            result = fit(data, method, test=test, seed=int(digest([seed, path.stem]), 16), **options)
        except InputError as error:
            raise InputError(f"In {name!r} at tau = {method.tau:g}, on {labels} labels: {error}") from error
    return path, sweep_row(result.certificate, labels, name)


def _open_folder(
    folder: Path, identity: dict[str, Any], seed: int | None, *, force: bool
) -> tuple[dict[str, Any], Path]:
    """Return the sweep's manifest and the folder of its cells, an earlier call's if that matches."""
    seed = None if seed is None else require_count("seed", seed, least=0)
    stored = _read_json(folder / MANIFEST) if (folder / MANIFEST).exists() else None
    if stored is None and folder.exists() and (folder.is_file() or visible(folder.iterdir())):
        raise InputError(f"{folder} holds something that is not a sweep. Name a new or empty folder.")
    seeded = identity | {"seed": (stored or {}).get("seed") if seed is None else seed}
    if stored is None or stored not in (seeded, seeded | {"format_version": 1}):
        if stored is not None and not force and visible(folder.glob("cells/*/*.json")):
            raise InputError(
                f"{folder} holds a sweep with other data or settings. Repeat those to resume it, name "
                "another folder, or pass --force (force=True in Python)."
            )
        stored = identity | {"seed": secrets.randbits(63) if seed is None else seed}
        write_file(folder / MANIFEST, json.dumps(stored, indent=2).encode(), force=True)
    cells = folder / "cells" / digest(stored)
    with writing(folder):
        cells.mkdir(parents=True, exist_ok=True)
    for place in (folder, cells.parent, cells):
        keep_to_owner(place)
    return stored, cells


def _with_labels(data: Dataset, test: Dataset | None, stream: Stream) -> dict[str, tuple[Dataset, Dataset]]:
    if test is None:
        for_test = stream.child("test units").permutation(data.units)[data.unit_of_row] < data.units // 5
        data, test = (take_rows(data, np.flatnonzero(rows)) for rows in (~for_test, for_test))
    classes, random = data.schema.classes, stream.child("random labels")
    data = dataclasses.replace(data, default_test=None)

    def relabelled(part: Dataset) -> Dataset:
        schema = part.schema.model_copy(update={"classes": classes})
        return dataclasses.replace(part, schema=schema, labels=random.integers(len(classes), len(part)))

    return {"true": (data, test), "random": (relabelled(data), relabelled(test))}


def _read_cell(path: Path) -> Row:
    """Read a finished cell. One that warns that it may be void is not listed as certified."""
    row = _read_json(path)
    return row | {"status": "in doubt"} if may_void(row["warnings"]) else row


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path)))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Delete it, and run the sweep again.") from None
