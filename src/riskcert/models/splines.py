"""A logistic model with a smooth curve for each numeric input: a natural cubic spline."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from riskcert.data.units import Units
from riskcert.errors import InputError
from riskcert.models.classifier import ModelSpec, Scores, StoredModel, other_model
from riskcert.models.logistic import LogisticRegression
from riskcert.progress import Track
from riskcert.randomness import Stream

# The knots' quantiles, which are Harrell's.
_QUANTILES = (0.05, 0.275, 0.5, 0.725, 0.95)
_LEAST_VALUES, _MOST_CURVES = 8, 300
# How far a curve may bend, beside how far a line may slope. The training units choose.
_FREEDOMS = (0.05, 0.2, 0.8)
_NAMES = ("weight", "bias", "places", "knots", "cubes")


@dataclass(frozen=True, eq=False)
class SplineModel:
    """Scores of `bias + weight x`, plus `cubes[:, j] max(x[places[j]] - knots[j], 0)^3` for each knot j.

    The arithmetic is in float64, and its result is rounded to float32. Two classes have one output, which is
    the second one's score against 0 for the first.
    """

    weight: NDArray[np.float64]
    bias: NDArray[np.float64]
    places: NDArray[np.int64]
    knots: NDArray[np.float64]
    cubes: NDArray[np.float64]
    randomised = False

    @classmethod
    def restored(cls, stored: StoredModel, inputs: int, classes: int) -> Self:
        """Rebuild a model from a run, and refuse weights that do not fit its inputs and classes."""
        if stored.weights.keys() != set(_NAMES):
            raise other_model("splines", "its weights have other names")
        model, outputs = cls(**stored.weights), 1 if classes == 2 else classes
        knots = model.knots.size
        shapes = [(outputs, inputs), (outputs,), (knots,), (knots,), (outputs, knots)]
        if [stored.weights[name].shape for name in _NAMES] != shapes or not set(model.places) <= set(
            range(inputs)
        ):
            raise other_model("splines", "its weights have another shape")
        return model

    @property
    def size(self) -> int:
        return self.weight.size + self.bias.size + self.cubes.size

    def scores(self, rows: NDArray[Any], stream: Stream | None = None) -> Scores:
        inputs = _flat(rows)
        with np.errstate(all="ignore"):  # huge inputs give NaN, which the caller reports
            bends = _cubed(inputs[:, self.places], self.knots) @ self.cubes.T
            outputs = (inputs @ self.weight.T + self.bias + bends).astype(np.float32)
        return np.pad(outputs, ((0, 0), (1, 0))) if outputs.shape[1] == 1 else outputs

    def stored(self) -> StoredModel:
        weights = {name: np.ascontiguousarray(getattr(self, name)) for name in _NAMES}
        return StoredModel(ModelSpec(trained=_NAMES, randomised=False, members=None), weights, {})


@dataclass(frozen=True)
class SplineRegression:
    """A learner that fits the curves by `regression`, and shrinks them towards straight lines."""

    regression: LogisticRegression

    def fit(self, units: Units, stream: Stream, track: Track) -> SplineModel:
        inputs = _flat(units.inputs)
        width, curves = inputs.shape[1], [_bends(column) for column in inputs.T]
        if sum(len(knots) > 0 for knots, _ in curves) > _MOST_CURVES:
            raise InputError(f"splines is for tables of up to {_MOST_CURVES} numbers. Use linear or mlp.")
        places = np.repeat(np.arange(width), [len(knots) for knots, _ in curves])
        knots = np.concatenate([knots for knots, _ in curves])
        # Each basis function is a mixture of the constant, the inputs and the cubes, in that order.
        terms = np.column_stack([np.ones(len(inputs)), inputs, _cubed(inputs[:, places], knots)])
        mixtures = [np.eye(terms.shape[1])[:, 1 : 1 + width]]
        for place, (_, bends) in enumerate(curves):
            mixtures.append(mixture := np.zeros((terms.shape[1], bends.shape[1])))
            mixture[[0, 1 + place, *(1 + width + np.flatnonzero(places == place))]] = bends
        basis = np.hstack(mixtures)
        # A curve's later bends are its wigglier ones, and get less room.
        room = np.concatenate([0.5 ** np.arange(bends.shape[1]) for _, bends in curves])
        expanded = replace(units, inputs=terms @ basis)
        fits = (
            self.regression.scored_fit(expanded, track, np.concatenate([np.ones(width), freedom * room]))
            for freedom in _FREEDOMS[: len(_FREEDOMS) if len(room) else 1]
        )
        ((weight, bias),) = min(fits, key=lambda fit: fit[1])[0].layers
        constant, slopes, cubes = np.split(weight @ basis.T, [1, 1 + width], axis=1)
        return SplineModel(slopes, bias + constant[:, 0], places, knots, cubes)


def _flat(rows: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray(rows, np.float32).reshape(len(rows), -1).astype(np.float64)


def _cubed(values: NDArray[np.float64], knots: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.maximum(values - knots, 0) ** 3


def _bends(values: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Place an input's knots, and give its bends as mixtures of 1, the input and each knot's cube.

    The bends are straight beyond the outer knots, and on these values are orthogonal to every straight line.
    """
    distinct = np.unique(values)
    knots = np.unique(np.quantile(values, _QUANTILES))
    if len(distinct) < _LEAST_VALUES:
        return np.zeros(0), np.zeros((2, 0))
    if len(knots) < 4:  # most values are one, such as 0, so the curve is for the others
        knots = np.quantile(distinct, _QUANTILES)
    natural = np.zeros((2 + len(knots), len(knots)))
    natural[:-2] = np.eye(len(knots))
    gap = knots[-1] - knots[-2]
    natural[-2:, 2:] = (knots[:-2] - knots[-1]) / gap, (knots[-2] - knots[:-2]) / gap
    terms = np.column_stack([np.ones(len(values)), values, _cubed(values[:, None], knots)])
    triangle = np.linalg.qr(terms @ natural, mode="r")
    return knots, (natural @ np.linalg.pinv(triangle))[:, 2:]
