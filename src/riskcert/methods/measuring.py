"""Count a classifier's mistakes. Training and `check` both count them here."""

import itertools

import numpy as np
import torch

from riskcert.data.units import Indices, Units
from riskcert.engine.network.dense import dense_layers
from riskcert.engine.network.scoring import Classifier, require_decided
from riskcert.engine.training.posterior import fit_temperature
from riskcert.methods.settings.decisions import weight_offsets
from riskcert.methods.tallying import tally_errors, tally_once
from riskcert.progress import Track, untracked
from riskcert.randomness import Stream
from riskcert.theory.certificate.tally import Errors

_UNITS_AT_ONCE = 20_000
_CALIBRATION_UNITS = 10_000


def measure(
    classifier: Classifier,
    units: Units,
    stream: Stream | None = None,
    visits: int | None = None,
    track: Track = untracked,
) -> Errors:
    """Tally a classifier's mistakes.

    It predicts as `predict` does: each network on each unit once, or Gaussian weights on `visits` units.
    """
    rows, visit = units.rows_of(
        np.arange(len(units)) if visits is None or stream is None else _visit(len(units), visits, stream)
    )
    parts = classifier.parts()
    work = list(itertools.product(parts, np.array_split(rows, -(-int(visit[-1] + 1) // _UNITS_AT_ONCE))))
    scores = torch.cat(
        [
            part.scores(units.inputs[some], stream)
            for _, (part, some) in zip(track("counting mistakes", len(work)), work, strict=True)
        ]
    )
    require_decided(classifier.decide(scores))

    labels = np.tile(units.labels[rows], len(parts))
    visit = np.concatenate([visit + index * (visit[-1] + 1) for index in range(len(parts))])
    return tally_errors(classifier.losses(scores, labels), labels, visit, units, classifier.network.classes)


def one_row_each(units: Units, stream: Stream) -> Indices:
    """Pick one row of each unit at random, so that a unit moves a count by at most 1."""
    return units.random_rows(stream.uniform(len(units)))


def scores_of_rows(classifier: Classifier, units: Units, rows: Indices) -> torch.Tensor:
    """Score the listed rows, a part at a time, since the inputs may be on disk."""
    parts = np.array_split(rows, -(-len(rows) // _UNITS_AT_ONCE))
    return torch.cat([classifier.scores(units.inputs[part]) for part in parts])


def rough_error(classifier: Classifier, units: Units) -> float:
    """Estimate the error quickly, to choose among networks. The result is never evidence."""
    scores = classifier.rough_scores(units.inputs)
    return tally_once(classifier.losses(scores, units.labels), units).error


def calibrate(classifier: Classifier, units: Units, stream: Stream) -> float:
    """Fit a softmax temperature.

    The bound leaves the size of the scores free, so they need a divisor to read as probabilities.
    """
    some = units.cut(min(len(units), _CALIBRATION_UNITS))[0]
    if classifier.randomised:
        scores = classifier.scores(some.inputs, stream.child("calibration"))
    else:
        scores = classifier.rough_scores(some.inputs)
    return fit_temperature(scores, torch.tensor(some.labels), weight_offsets(units.class_weights))


def affordable_visits(classifier: Classifier, units: int) -> int:
    """Choose how many draws to spend on a randomised classifier, from sizes and never from what they show."""
    most = 1_000_000 if dense_layers(classifier.network) else 30_000
    visits = min(max(300_000_000 // classifier.normals_per_row(), 10_000), most)
    return visits if visits < units else visits - visits % units


def _visit(units: int, visits: int, stream: Stream) -> Indices:
    """Pick the units to visit, in whole passes or uniformly at random.

    Either way, the expected mean loss is the error on all the units.
    """
    return stream.integers(units, visits) if visits % units else np.arange(visits) % units
