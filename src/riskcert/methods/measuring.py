"""Counting a classifier's mistakes. Training and `check` both count them here."""

import itertools

import numpy as np
import torch
from numpy.typing import NDArray

from riskcert.data.units import Indices, Units
from riskcert.engine.classifier import Classifier, predicted_classes
from riskcert.engine.dense import dense_layers
from riskcert.engine.losses import fit_temperature
from riskcert.engine.progress import Track, untracked
from riskcert.engine.randomness import Stream
from riskcert.theory.tally import Errors, Tally

_UNITS_AT_ONCE = 20_000
_CALIBRATION_UNITS = 10_000


def measure(
    classifier: Classifier,
    units: Units,
    stream: Stream | None = None,
    visits: int | None = None,
    track: Track = untracked,
) -> Errors:
    """Predict as `predict` does: each network on each unit once, or Gaussian weights on `visits` units."""
    rows, visit = units.rows_of(
        np.arange(len(units)) if visits is None or stream is None else _visit(len(units), visits, stream)
    )
    parts = classifier.parts()
    work = list(itertools.product(parts, np.array_split(rows, -(-int(visit[-1] + 1) // _UNITS_AT_ONCE))))
    predicted = np.concatenate(
        [
            predicted_classes(part.scores(units.inputs[some], stream))
            for _, (part, some) in zip(track("counting mistakes", len(work)), work, strict=True)
        ]
    )
    labels = np.tile(units.labels[rows], len(parts))
    visit = np.concatenate([visit + index * (visit[-1] + 1) for index in range(len(parts))])
    wrong = predicted != labels

    def of_class(label: int) -> Tally:
        having = len(np.unique(units.unit_of_row[units.labels == label]))
        return Tally.count(wrong[labels == label], visit[labels == label], having)

    by_class = tuple(map(of_class, range(classifier.network.classes)))
    return Errors(overall=Tally.count(wrong, visit, len(units)), by_class=by_class)


def tally_once(wrong: NDArray[np.bool_], units: Units) -> Tally:
    """The tally of one visit to each unit, given which rows were wrong."""
    return Tally.count(wrong, units.unit_of_row, len(units))


def rough_error(classifier: Classifier, units: Units) -> float:
    """Quick, and good for choosing among networks, but never evidence."""
    scores = classifier.rough_scores(units.inputs)
    return tally_once((scores.argmax(1).numpy() != units.labels) | scores.isnan().any(1).numpy(), units).error


def calibrate(classifier: Classifier, units: Units, stream: Stream) -> float:
    """The bound leaves the size of the scores free, so they need a divisor to read as probabilities."""
    some = units.cut(min(len(units), _CALIBRATION_UNITS))[0]
    if classifier.randomised:
        scores = classifier.scores(some.inputs, stream.child("calibration"))
    else:
        scores = classifier.rough_scores(some.inputs)
    return fit_temperature(scores, torch.tensor(some.labels))


def majority_baseline(units: Units) -> tuple[int, Tally]:
    """The commonest class, and the mistakes of always answering it."""
    majority = int(np.bincount(units.labels, units.row_weights).argmax())
    return majority, tally_once(units.labels != majority, units)


def affordable_visits(classifier: Classifier, units: int) -> int:
    """How many draws to spend on a randomised classifier. It depends on sizes, never on what they show."""
    most = 1_000_000 if dense_layers(classifier.network) else 30_000
    visits = min(max(300_000_000 // classifier.normals_per_row(), 10_000), most)
    return visits if visits < units else visits - visits % units


def _visit(units: int, visits: int, stream: Stream) -> Indices:
    """Whole passes or uniform picks: either way, the expected mean loss is the error on all the units."""
    return stream.integers(units, visits) if visits % units else np.arange(visits) % units
