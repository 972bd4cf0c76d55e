"""The predictor that a certificate is about: encoding, features and network together."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from riskcert.data.encoding import encode
from riskcert.data.sources import read_inputs
from riskcert.engine.classifier import Classifier, predicted_classes
from riskcert.engine.features import apply_features
from riskcert.engine.randomness import Stream
from riskcert.errors import require_count
from riskcert.workflows.run_files import ModelFile


class Predictions(NamedTuple):
    """Each row's class, and its probability for each of the schema's classes."""

    labels: NDArray[Any]
    probabilities: NDArray[np.float64]


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """Call it on rows to get their `Predictions`."""

    _model: ModelFile
    _classifier: Classifier

    def __call__(self, rows: Any, *, seed: int | None = None) -> Predictions:
        schema = self._model.data_schema
        inputs = apply_features(self._model.features, encode(read_inputs(rows, schema), schema))
        scores = self._classifier.scores(inputs, seeded_stream(seed).child("predictions"))
        labels = np.array(schema.classes)[predicted_classes(scores)]
        tempered = scores.double().nan_to_num(posinf=1e200, neginf=-1e200) / self._model.temperature
        return Predictions(labels, tempered.softmax(1).numpy())


def seeded_stream(seed: int | None) -> Stream:
    return Stream.from_seed(None if seed is None else require_count("seed", seed, least=0))
