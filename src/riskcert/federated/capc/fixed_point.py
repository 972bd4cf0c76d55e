"""A dense ReLU network in whole numbers of known size, for arithmetic on secret shares."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from riskcert.errors import InputError
from riskcert.models.classifier import Classifier, Decision
from riskcert.models.dense import DenseStack
from riskcert.theory.certificate.routes.base import Threshold, lead_needed

_FRACTION_BITS, _INPUT_BITS, _WEIGHT_BITS = 16, 8, 20

# Arrays of Python integers, which do not overflow.
Wholes = NDArray[Any]


class WholeLayer(NamedTuple):
    """A dense layer in fixed point."""

    weights: Wholes  # (inputs, outputs)
    bias: Wholes


def whole_inputs(rows: NDArray[Any]) -> Wholes:
    """Convert rows to fixed point, and refuse values that are too large for it."""
    flat = rows.reshape(len(rows), -1).astype(np.float64)
    if not np.abs(flat).max() <= 2**_INPUT_BITS:
        raise InputError(f"Secret arithmetic takes inputs up to {2**_INPUT_BITS} in size. Scale them down.")
    return _wholes(flat * 2**_FRACTION_BITS)


def whole_layers(classifier: Classifier) -> list[WholeLayer]:
    """Convert a classifier's layers to fixed point, with one score for each class in its own order.

    Each layer is rescaled, which changes no prediction.
    """
    stack = classifier.scorer
    assert isinstance(stack, DenseStack)
    layers = [(weights.T.astype(np.float64), bias.astype(np.float64)) for weights, bias in stack.layers]
    if stack.centre is not None:
        centre, spread = np.array(stack.centre), np.array(stack.spread)
        layers[0] = layers[0][0] / spread[:, None], layers[0][1] - (centre / spread) @ layers[0][0]
    weights, bias = layers[-1]
    if len(bias) == 1:  # the second class's score, against 0 for the first
        layers[-1] = np.pad(weights, ((0, 0), (1, 0))), np.pad(bias - _lead_of(classifier.decision), (1, 0))
    quantised, one, bits = [], 2.0**_FRACTION_BITS, _FRACTION_BITS + _INPUT_BITS
    for weights, bias in layers:
        # The bias may be as large as one product.
        size = max(float(np.abs(weights).max()), float(np.abs(bias).max()) * one / 2**bits, 1e-30)
        scale = 2**_WEIGHT_BITS / size
        one, bits = one * scale, bits + _growth(len(weights))
        quantised.append(WholeLayer(_wholes(weights * scale), _wholes(bias * one)))
    return quantised


def bits_needed(widths: Sequence[int]) -> int:
    """Count the bits for the signed difference of any two values, in layers with these numbers of inputs."""
    return _FRACTION_BITS + _INPUT_BITS + sum(map(_growth, widths)) + 3


def _lead_of(decision: Decision) -> float:
    """Give the lead by which the second of two classes is predicted, with or without a goal."""
    if decision.cutoff is None:
        return decision.lead_needed
    place, probability = decision.cutoff
    # A goal may flag everyone or nobody, and the lead must stay finite.
    threshold = Threshold(label=str(place), probability=min(max(probability, 1e-15), 1 - 1e-15))
    return lead_needed(threshold, (0, 1), decision.temperature, decision.offsets)


def _growth(inputs: int) -> int:
    return _WEIGHT_BITS + math.ceil(math.log2(inputs + 1))


def _wholes(values: NDArray[np.float64]) -> Wholes:
    return np.asarray(np.frompyfunc(round, 1, 1)(values))
