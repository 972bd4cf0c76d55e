"""Run a classifier on encoded units, as `predict` would. Training and `check` both measure here."""

from typing import Any

import numpy as np

from riskcert.data.units import Indices, Units
from riskcert.methods.counting import Answers
from riskcert.methods.settings.risk import RiskTask
from riskcert.methods.tallying import tally_errors
from riskcert.models.classifier import Classifier, Scorer, Scores, require_decided
from riskcert.progress import Track, untracked
from riskcert.randomness import Stream
from riskcert.theory.certificate.tally import Errors

_UNITS_AT_ONCE = 20_000


def answers_of(
    classifier: Classifier,
    units: Units,
    task: RiskTask | None = None,
    track: Track = untracked,
    *,
    is_private: bool = False,
) -> Answers:
    """Give a fixed classifier's answers. NaN scores are refused or, in a private run, are mistakes.

    The task's groups may cover earlier units too, so these units' rows are counted from their end.
    """
    rows = np.arange(len(units.labels))
    scores = _scores([classifier.scorer], units, rows, len(units), None, track)
    if not is_private:
        require_decided(classifier.decision.classes(scores))
    if classifier.loss is not None:
        return Answers(units, scores.shape[1], classifier.losses(scores, units.labels))
    return Answers.of(classifier.decision, scores, units, task and task.take(rows - len(rows)))


def measure(
    classifier: Classifier,
    units: Units,
    stream: Stream | None = None,
    visits: int | None = None,
    track: Track = untracked,
) -> Errors:
    """Tally any classifier's mistakes: each network's on each unit once, or Gaussian weights' on `visits`."""
    rows, visit = units.rows_of(
        np.arange(len(units)) if visits is None or stream is None else _visit(len(units), visits, stream)
    )
    scorer: Any = classifier.scorer
    parts = scorer.parts() if scorer.randomised else [scorer]
    scores = _scores(parts, units, rows, int(visit[-1] + 1), stream, track)
    require_decided(classifier.decision.classes(scores))
    labels = np.tile(units.labels[rows], len(parts))
    visit = np.concatenate([visit + index * (visit[-1] + 1) for index in range(len(parts))])
    return tally_errors(classifier.losses(scores, labels), labels, visit, units, scores.shape[1])


def _scores(
    scorers: list[Scorer], units: Units, rows: Indices, visits: int, stream: Stream | None, track: Track
) -> Scores:
    """Score the listed rows with each scorer in turn, a part at a time, since the inputs may be on disk."""
    work = [
        (scorer, part) for scorer in scorers for part in np.array_split(rows, -(-visits // _UNITS_AT_ONCE))
    ]
    steps = zip(track("counting mistakes", len(work)), work, strict=True)
    return np.concatenate([scorer.scores(units.inputs[part], stream) for _, (scorer, part) in steps])


def _visit(units: int, visits: int, stream: Stream) -> Indices:
    """Pick the units to visit, in whole passes or uniformly at random.

    Either way, the expected mean loss is the error on all the units.
    """
    return stream.integers(units, visits) if visits % units else np.arange(visits) % units
