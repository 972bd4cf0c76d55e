"""Logistic regression, with a ridge penalty that is chosen from the training units."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special
from threadpoolctl import ThreadpoolController

from riskcert.data.units import Indices, Units
from riskcert.models.dense import DenseStack
from riskcert.progress import Track
from riskcert.randomness import Stream

_RIDGES = (30.0, 3.0, 0.3, 0.03)
_FEW_COLUMNS = 300
_LARGE = 10**7
_BLAS = ThreadpoolController().select(user_api="blas")


class _Rows(NamedTuple):
    inputs: NDArray[np.float32]
    labels: Indices
    weights: NDArray[np.float64]

    def part(self, rows: slice) -> "_Rows":
        return _Rows(self.inputs[rows], self.labels[rows], self.weights[rows])


@dataclass(frozen=True)
class LogisticRegression:
    """A learner that minimises the cross-entropy by L-BFGS, on columns that are scaled to one range.

    The ridge is the one that does best on validation units. For one output on few columns it is the one with
    the most marginal likelihood, since a rare class leaves too few units to validate on.
    """

    outputs: int  # one for two classes
    steps: int | None = None
    has_bias: bool = True

    def fit(self, units: Units, stream: Stream, track: Track) -> DenseStack:
        return self.scored_fit(units, track)[0]

    def scored_fit(self, units: Units, track: Track, room: Any = 1) -> tuple[DenseStack, float]:
        """Fit, and give the loss that chose the ridge. A column with less `room` is shrunk more."""
        inputs = units.inputs.reshape(len(units.labels), -1).astype(np.float32)
        centre = inputs.mean(0, dtype=np.float64).astype(np.float32) * self.has_bias
        inputs -= centre
        reach = np.maximum(inputs.max(0), -inputs.min(0))
        reach[reach <= 1e-6 * np.abs(centre) + 1e-30] = np.inf  # a constant column gets no weight
        reach /= room
        inputs /= reach

        whole = _Rows(inputs, units.labels, units.training_weights)
        split = len(units.for_validation()[0].labels)
        validation, fitting = whole.part(slice(split)), whole.part(slice(split % len(inputs), None))
        is_small = self.outputs == 1 and inputs.shape[1] <= _FEW_COLUMNS
        # The last column is the bias. Each solution is the next one's start.
        fitted, losses = np.zeros((self.outputs, inputs.shape[1] + 1)), dict[float, float]()
        for stage in track("training", len(_RIDGES) + 1):
            if stage == len(_RIDGES):
                fitted = self._solved(fitted, whole, min(losses, key=losses.__getitem__))
            elif is_small:
                fitted = self._solved(fitted, whole, ridge := _RIDGES[stage])
                losses[ridge] = _negative_log_evidence(fitted, whole, ridge)
            else:
                fitted = self._solved(fitted, fitting, ridge := _RIDGES[stage])
                losses[ridge] = _cross_entropy(fitted, validation)[0]
        weight = fitted[:, :-1] / reach
        bias = fitted[:, -1] - weight @ centre
        return DenseStack(((weight.astype(np.float32), bias.astype(np.float32)),)), min(losses.values())

    def _solved(self, start: NDArray[Any], rows: _Rows, ridge: float) -> NDArray[Any]:
        def objective(flat: NDArray[Any]) -> tuple[float, NDArray[Any]]:
            fitted = flat.reshape(start.shape)
            loss, residuals = _cross_entropy(fitted, rows)
            slopes = residuals.T.astype(np.float32) @ rows.inputs + ridge * fitted[:, :-1]
            gradient = np.column_stack([slopes, residuals.sum(0) * self.has_bias])
            penalty = ridge / 2 * (fitted[:, :-1] ** 2).sum()
            return (loss + penalty) / len(rows.labels), gradient.ravel() / len(rows.labels)

        options = {"maxiter": self.steps or 150, "maxcor": 20, "ftol": 1e-9, "gtol": 1e-7}
        # SciPy and NumPy may each have a pool of BLAS threads, and two that spin at once starve each other.
        # So only the objective's products get several threads, and only if they are large.
        threads = max((pool["num_threads"] for pool in _BLAS.info()), default=1)
        threaded = _BLAS.wrap(limits=threads if rows.inputs.size > _LARGE else 1)(objective)
        with _BLAS.limit(limits=1):
            solution = optimize.minimize(
                threaded, start.ravel(), jac=True, method="L-BFGS-B", options=options
            )
        return np.asarray(solution.x).reshape(start.shape)


def _log_probabilities(fitted: NDArray[Any], rows: _Rows) -> NDArray[np.float64]:
    scores = rows.inputs @ fitted[:, :-1].T.astype(np.float32) + fitted[:, -1]
    if len(fitted) == 1:
        # The first class scores 0. The array is in column order, since NumPy sums short rows slowly.
        scores = np.vstack([np.zeros(len(scores)), scores.T]).T
    return np.asarray(special.log_softmax(scores, axis=1))


def _cross_entropy(fitted: NDArray[Any], rows: _Rows) -> tuple[float, NDArray[np.float64]]:
    """Give the rows' weighted sum of cross-entropies, and its derivative in each output of each row."""
    logs, true = _log_probabilities(fitted, rows), (np.arange(len(rows.labels)), rows.labels)
    residuals = np.exp(logs)
    residuals[true] -= 1
    return -float(logs[true] @ rows.weights), residuals[:, -len(fitted) :] * rows.weights[:, None]


def _negative_log_evidence(fitted: NDArray[Any], rows: _Rows, ridge: float) -> float:
    """Approximate minus the log marginal likelihood of one output, by Laplace's method."""
    scaled = rows.inputs * np.sqrt(np.exp(_log_probabilities(fitted, rows).sum(1)) * rows.weights)[:, None]
    log_determinant = np.linalg.slogdet(scaled.T @ scaled / ridge + np.eye(scaled.shape[1]))[1]
    return _cross_entropy(fitted, rows)[0] + float(ridge * (fitted[:, :-1] ** 2).sum() + log_determinant) / 2
