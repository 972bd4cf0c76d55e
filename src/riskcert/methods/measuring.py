"""Counting a classifier's mistakes. Training and `check` both count them here."""

import numpy as np
from numpy.typing import NDArray

from riskcert.data.units import Indices, Units
from riskcert.engine.classifier import Classifier, predicted_classes
from riskcert.engine.dense import dense_layers
from riskcert.engine.progress import Track, untracked
from riskcert.engine.randomness import Stream
from riskcert.theory.tally import Errors, Tally

_UNITS_AT_ONCE = 20_000


def measure(
    classifier: Classifier,
    units: Units,
    stream: Stream | None = None,
    visits: int | None = None,
    track: Track = untracked,
) -> Errors:
    """Predict as `predict` does, on each unit once or, for a randomised classifier, on `visits` units."""
    visited = (
        np.arange(len(units)) if visits is None or stream is None else _visit(len(units), visits, stream)
    )
    rows, visit = units.rows_of(visited)
    parts = np.array_split(rows, -(-len(visited) // _UNITS_AT_ONCE))
    predicted = np.concatenate(
        [
            predicted_classes(classifier.scores(units.inputs[parts[part]], stream))
            for part in track("counting mistakes", len(parts))
        ]
    )
    labels = units.labels[rows]
    wrong = predicted != labels

    def of_class(label: int) -> Tally:
        having = len(np.unique(units.unit_of_row[units.labels == label]))
        return Tally.count(wrong[labels == label], visit[labels == label], having)

    by_class = tuple(map(of_class, range(classifier.network.classes)))
    return Errors(overall=Tally.count(wrong, visit, len(units)), by_class=by_class)


def tally_once(wrong: NDArray[np.bool_], units: Units) -> Tally:
    """The tally of one visit to each unit, given which rows were wrong."""
    return Tally.count(wrong, units.unit_of_row, len(units))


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
