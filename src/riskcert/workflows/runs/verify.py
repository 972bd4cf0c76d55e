"""Check a run's evidence against its files, with no data. Never imports torch."""

from collections.abc import Iterator, Sequence

import numpy as np

from riskcert.errors import InputError
from riskcert.theory.certificate.certificate import unsupported_claims
from riskcert.theory.certificate.workings import WEIGHTS, WORKINGS, SavedModel
from riskcert.workflows.runs.files import GRAPH, RunFiles, hashes_of


def find_problems(files: RunFiles) -> tuple[str, ...]:
    """List what is wrong with a run, as far as that can be checked without the data."""
    stated = {file.name: file.sha256 for file in files.certificate.files}
    problems = unsupported_claims(files.certificate) + [
        changed_file(name) for name, digest in hashes_of(files.contents).items() if stated.get(name) != digest
    ]
    return tuple(problems or [*_description_problems(files), *_workings_problems(files)])


def require_no_problems(problems: Sequence[str]) -> None:
    """Refuse to use a run that has failed its check."""
    if problems:
        raise InputError(f"The run fails its check. {problems[0]} Restore it from a copy, or fit again.")


def changed_file(name: str) -> str:
    """Word the problem of a file whose hash is not the certified one."""
    return f"{name} is not the file that was certified: its SHA-256 differs from the certificate's."


def _description_problems(files: RunFiles) -> Iterator[str]:
    evidence, model = files.certificate.evidence, files.model
    data, schema = evidence.data, model.data_schema
    rank = files.workings.get("unit_rank", np.empty(0))
    counts, cutoff = evidence.risk_counts, None
    if counts is not None and counts.goal is not None:
        cutoff = (data.classes.index(counts.positive), counts.threshold)
    pairs = {
        "classes": (data.classes, tuple(map(str, schema.classes))),
        "origin of the classes": (data.classes_declared, schema.classes_declared),
        "target": (data.target, schema.target),
        "columns": (data.columns or (), tuple(column.name for column in schema.inputs.columns)),
        "unit": (data.unit, schema.unit),
        "number of units": (data.units if evidence.privacy is None else 0, rank.size),
        "units set aside": (data.set_aside > 0, schema.needs_learning),
        "features": (evidence.model.features, model.features),
        "backbone": (evidence.model.features == "backbone", model.backbone is not None),
        "threshold": (evidence.model.threshold, model.threshold),
        "threshold for the goal": (cutoff, model.cutoff),
        "number of classes": (len(data.classes), len(model.offsets or data.classes)),
        "model": (evidence.model.name if evidence.model.preset else None, model.preset),
        "predictor": (files.certificate.claims.predictor == "randomised", model.randomised),
    }
    for name, (certified, stored) in pairs.items():
        if certified != stored:
            yield f"The certificate and the run's other files disagree on the {name}."
    if not np.array_equal(np.sort(rank, axis=None), np.arange(rank.size)):
        yield f"{WORKINGS} does not give each unit one place in the split."


def _workings_problems(files: RunFiles) -> Iterator[str]:
    if any(np.isnan(weights).any() for weights in files.weights.values()):
        yield f"{WEIGHTS} holds NaN."
    if GRAPH in files.contents:
        from riskcert.models.graphs import Session  # slow to import

        Session(files.contents[GRAPH], GRAPH)  # refuses a graph that could read files or load code
    evidence, model = files.certificate.evidence, files.model
    saved = SavedModel(
        workings=files.workings,
        weights=files.weights,
        trained=model.trained,
        size=evidence.model.trained_weights,
        randomised=model.randomised,
        members=model.members,
    )
    try:
        yield from evidence.saved.workings_problems(saved)
    except (ValueError, TypeError, KeyError):
        yield f"{WORKINGS} and {WEIGHTS} do not describe the route that the certificate names."
