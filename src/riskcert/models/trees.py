"""Boosted trees, whose depth follows the data's size and whose number is chosen on the training units."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier

from riskcert.data.schema import Schema
from riskcert.data.units import Units
from riskcert.errors import InputError
from riskcert.models.estimators import EstimatorLearner, GraphScorer
from riskcert.progress import Track
from riskcert.randomness import Stream

_FOLDS = 5
_ROUNDS_AT_ONCE, _MOST_ROUNDS = 100, 1000


@dataclass(frozen=True, eq=False)
class BoostedTrees:
    """A learner of gradient-boosted trees. `steps` fixes the number of rounds."""

    schema: Schema
    steps: int | None = None

    def fit(self, units: Units, stream: Stream, track: Track) -> GraphScorer:
        if len(np.unique(units.labels)) < 2:
            raise InputError("The training units are all of one class. Give more data, or hold out less.")
        rounds = self.steps or _best_rounds(units, track)
        scorer = EstimatorLearner(_booster(len(units), rounds), self.schema).fit(units, stream, track)
        if not isinstance(scorer, GraphScorer):
            raise InputError("The installed skl2onnx cannot convert this scikit-learn's trees. Upgrade it.")
        return scorer


def _booster(units: int, rounds: int) -> Any:
    return HistGradientBoostingClassifier(
        max_iter=rounds,
        max_depth=2 if units < 2500 else 3 if units < 10_000 else 5,
        min_samples_leaf=min(10, max(units // 10, 1)),
        l2_regularization=5,
        max_features=0.3,
        early_stopping=False,  # its own would split a unit's rows, and waste a small table's
        random_state=0,
    )


def _best_rounds(units: Units, track: Track) -> int:
    """Add rounds until the validated log-loss stops falling. A large table needs only one fold for that."""
    inputs, labels, weights = (
        units.inputs.reshape(len(units.labels), -1),
        units.labels,
        units.training_weights,
    )
    folds = (units.unit_of_row % _FOLDS == fold for fold in range(_FOLDS if len(units) < 10_000 else 1))
    boosters = [(rows, _booster(len(units), 1)) for rows in folds if len(np.unique(labels[~rows])) > 1]
    best = 0
    for turn in track("choosing the rounds", _MOST_ROUNDS // _ROUNDS_AT_ONCE):
        losses = np.zeros(rounds := (turn + 1) * _ROUNDS_AT_ONCE)
        for rows, booster in boosters:
            booster.set_params(warm_start=True, max_iter=rounds).fit(
                inputs[~rows], labels[~rows], weights[~rows]
            )
            is_true: NDArray[np.bool_] = labels[rows, None] == booster.classes_
            for place, chances in enumerate(booster.staged_predict_proba(inputs[rows])):
                losses[place] -= np.log((chances * is_true).sum(1) + 1e-12) @ weights[rows]
        if (best := int(losses.argmin())) < 0.8 * rounds:
            break
    return best + 1
