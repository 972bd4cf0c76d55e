"""scikit-learn classifiers behind the seam. One is stored, and counted, as an ONNX graph where it can be."""

import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskcert.data.schema import Schema
from riskcert.data.units import Indices, Units
from riskcert.engine.cloning import seeded_clone
from riskcert.errors import InputError, first_line, is_out_of_memory, warn_of
from riskcert.models.classifier import ModelSpec, Scores, StoredModel, other_model
from riskcert.models.graphs import OPSETS, Graph, Session
from riskcert.models.named_columns import NamedColumns, selects_columns
from riskcert.progress import Track
from riskcert.randomness import Stream

_SPEC = ModelSpec(trained=("estimator",), randomised=False, members=None)
_COMPARED_ROWS = 500
# A probability of 0 has no logarithm.
LEAST_PROBABILITY = 1e-12
KEEPING = (
    "Save result.estimator with joblib.dump, and give it back with riskcert.load(run, model=estimator). The "
    "claims are about that fitted object."
)


def _flat(rows: NDArray[Any]) -> NDArray[np.float32]:
    return np.asarray(rows, np.float32).reshape(len(rows), -1)


def _as_scores(probabilities: NDArray[Any]) -> Scores:
    return np.asarray(np.log(np.maximum(probabilities.astype(np.float64), LEAST_PROBABILITY)))


@dataclass(frozen=True, eq=False)
class GraphScorer:
    """A graph from flat float32 `rows` to float32 `probabilities`, whose logarithms are the scores."""

    content: bytes
    randomised = False
    size = None

    @cached_property
    def session(self) -> Session:
        return Session(self.content, "The run's graph")

    def scores(self, rows: NDArray[Any], stream: Stream | None = None) -> Scores:
        return _as_scores(self.session.run({"rows": _flat(rows)})["probabilities"])

    def stored(self) -> StoredModel:
        return StoredModel(_SPEC, {}, {}, self.content)


@dataclass(frozen=True, eq=False)
class EstimatorScorer:
    """A fitted classifier that its owner keeps. A run holds only its scores on made-up rows.

    It was fitted on the labels 0, 1 and so on, which stand for the `present` classes.
    """

    estimator: Any
    schema: Schema
    width: int
    present: Indices
    randomised = False
    size = None

    @classmethod
    def restored(
        cls, stored: StoredModel, name: str, estimator: Any, schema: Schema, width: int
    ) -> "EstimatorScorer":
        """Take the estimator back from its owner, and refuse one that scores otherwise."""
        if not hasattr(estimator, "predict_proba"):
            raise InputError(
                f"This run certifies a {name} that it cannot hold, so it opens only in Python. {KEEPING}"
            )
        scorer = cls(estimator, schema, width, stored.weights["classes"])
        try:
            is_same = np.allclose(scorer.scores(scorer._probe), stored.weights["probe_scores"], 1e-5, 1e-5)
        except (ValueError, AttributeError):
            is_same = False
        if not is_same:
            raise other_model(name, "it is not the fitted result.estimator, or gives other scores")
        return scorer

    @cached_property
    def columns(self) -> NamedColumns | None:
        return NamedColumns(self.schema) if selects_columns(self.estimator, self.schema) else None

    def inputs(self, rows: NDArray[Any]) -> Any:
        return _flat(rows).copy() if self.columns is None else self.columns.frame(_flat(rows))

    def scores(self, rows: NDArray[Any], stream: Stream | None = None) -> Scores:
        probabilities = np.zeros((len(rows), len(self.schema.classes)))
        probabilities[:, self.present] = self.estimator.predict_proba(self.inputs(rows))
        return _as_scores(probabilities)

    def stored(self) -> StoredModel:
        return StoredModel(_SPEC, {"classes": self.present, "probe_scores": self.scores(self._probe)}, {})

    def require_fixed(self, rows: NDArray[Any]) -> None:
        """Refuse an estimator whose answer for a row is random, or depends on the rows beside it."""
        alone = np.concatenate([self.scores(row[None]) for row in rows[:20]])
        if not np.allclose(np.exp(self.scores(rows)[:20]), np.exp(alone), 0, 1e-5, equal_nan=True):
            raise InputError(
                "The estimator answers a row differently alone and among others, so its mistakes are not "
                "independent. Make each step learn in fit, and treat every row alike afterwards."
            )

    def as_graph(self) -> GraphScorer:
        """Convert the estimator. Its converter may raise anything."""
        from skl2onnx import convert_sklearn
        from skl2onnx.common.data_types import FloatTensorType, StringTensorType

        graph = Graph()
        rows = graph.input("rows", np.float32, [self.width])
        values = [("rows", rows, False)] if self.columns is None else self.columns.decoded(graph, rows)
        width = self.width if self.columns is None else 1
        types = [
            (name, (StringTensorType if is_text else FloatTensorType)([None, width]))
            for name, _, is_text in values
        ]
        _register_boosters()
        converted = convert_sklearn(
            _without_samplers(self.estimator),
            "estimator",
            types,
            target_opset=OPSETS,
            options={"zipmap": False},
        )
        probabilities = graph.cast(graph.inline(converted, [value for _, value, _ in values])[1], np.float32)
        if len(self.present) < (classes := len(self.schema.classes)):
            probabilities = graph.op("MatMul", probabilities, np.eye(classes, dtype=np.float32)[self.present])
        graph.output("probabilities", probabilities, np.float32, [classes])
        return GraphScorer(graph.model().SerializeToString())

    @cached_property
    def _probe(self) -> NDArray[np.float32]:
        uniforms = Stream.fixed().child("probe").uniform(200, self.width).astype(np.float32)
        return uniforms if self.columns is None else self.columns.made_up(uniforms)


@dataclass(frozen=True, eq=False)
class EstimatorLearner:
    """A learner that fits a clone of a classifier or a pipeline."""

    estimator: Any
    schema: Schema

    def fit(self, units: Units, stream: Stream, track: Track) -> GraphScorer | EstimatorScorer:
        from sklearn.calibration import CalibratedClassifierCV
        from sklearn.utils.validation import has_fit_parameter

        estimator = seeded_clone(self.estimator, stream.word() % 2**31, keep_seeds=True)
        name, weights = type(estimator).__name__, {}
        if np.ptp(units.training_weights) and has_fit_parameter(estimator, "sample_weight"):
            weights["sample_weight"] = units.training_weights
        elif units.class_weights is not None:
            raise InputError(f"{name} takes no sample weights. Leave out class_weights, or weight within it.")
        if not hasattr(estimator, "predict_proba"):
            estimator = CalibratedClassifierCV(estimator, ensemble=False)
        present, labels = np.unique(units.labels, return_inverse=True)
        scorer = EstimatorScorer(estimator, self.schema, _flat(units.inputs[:1]).shape[1], present)
        compared, inputs = units.inputs[:_COMPARED_ROWS], scorer.inputs(units.inputs)
        try:
            for _ in track("training", 1):
                estimator.fit(inputs, labels, **weights)
            wanted = np.exp(scorer.scores(compared))
        except (ValueError, TypeError, KeyError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"{name} fails on the training units ({cause}). Correct its settings."
            ) from error
        try:
            converted = scorer.as_graph()
            # A row at a tree's split may fall the other way in float32, so a few may differ.
            if np.quantile(np.abs(np.exp(converted.scores(compared)) - wanted), 0.98) < 0.01:
                return converted
            cause = "its graph gives other probabilities"
        except Exception as error:
            if is_out_of_memory(error):
                raise
            cause = first_line(error)
        scorer.require_fixed(compared)
        warn_of([f"This {name} cannot be stored as ONNX ({cause}), so the run will not hold it. {KEEPING}"])
        return scorer


def _without_samplers(estimator: Any) -> Any:
    """Drop a pipeline's resampling steps, which act only in training."""
    from sklearn.pipeline import Pipeline

    if not isinstance(estimator, Pipeline):
        return estimator
    return Pipeline(
        [
            (name, _without_samplers(step))
            for name, step in estimator.steps
            if not hasattr(step, "fit_resample")
        ]
    )


def _register_boosters() -> None:
    """Tell skl2onnx of the converters for LightGBM and XGBoost, if the user has loaded either."""
    from pkgutil import resolve_name

    from skl2onnx import update_registered_converter
    from skl2onnx.common.shape_calculator import calculate_linear_classifier_output_shapes as shapes

    for package, name, module in (
        ("lightgbm", "LGBMClassifier", "LightGbm"),
        ("xgboost", "XGBClassifier", "XGBoost"),
    ):
        if package in sys.modules:
            convert = resolve_name(
                f"onnxmltools.convert.{package}.operator_converters.{module}:convert_{package}"
            )
            options = {"nocl": [True, False], "zipmap": [True, False, "columns"]}
            update_registered_converter(
                getattr(sys.modules[package], name), name, shapes, convert, options=options
            )
