"""A dense ReLU network in whole numbers of known size, for arithmetic on secret shares."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from riskcert.engine.network.classifier import Classifier
from riskcert.engine.network.dense import dense_layers
from riskcert.errors import InputError
from riskcert.theory.certificate.routes.base import Threshold, handicap_of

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
    network = classifier.network
    named = network.unflatten(classifier.weights)
    layers = [(named[d.weight].double().T, named[d.bias or ""].double()) for d in dense_layers(network)]
    if network.standardisation is not None:
        centre, spread = (torch.tensor(part, dtype=torch.float64) for part in network.standardisation)
        layers[0] = layers[0][0] / spread[:, None], layers[0][1] - (centre / spread) @ layers[0][0]
    if network.classes == 2:
        weights, bias = layers[-1]
        layers[-1] = network.as_scores(weights), network.as_scores(bias[None] - _lead_needed(classifier))[0]
    quantised, one, bits = [], 2.0**_FRACTION_BITS, _FRACTION_BITS + _INPUT_BITS
    for weights, bias in layers:
        # The bias may be as large as one product.
        size = max(float(weights.abs().max()), float(bias.abs().max()) * one / 2**bits, 1e-30)
        scale = 2**_WEIGHT_BITS / size
        one, bits = one * scale, bits + _growth(len(weights))
        quantised.append(WholeLayer(_wholes(weights.numpy() * scale), _wholes(bias.numpy() * one)))
    return quantised


def bits_needed(widths: Sequence[int]) -> int:
    """Count the bits for the signed difference of any two values, in layers with these numbers of inputs."""
    return _FRACTION_BITS + _INPUT_BITS + sum(map(_growth, widths)) + 3


def _lead_needed(classifier: Classifier) -> float:
    """Give the lead by which the second of two classes is predicted, under a handicap or a cutoff."""
    if classifier.cutoff is None:
        return classifier.handicap
    place, probability = classifier.cutoff
    # A goal may flag everyone or nobody, and the lead must stay finite.
    threshold = Threshold(label=str(place), probability=min(max(probability, 1e-15), 1 - 1e-15))
    return handicap_of(threshold, (0, 1), classifier.temperature, classifier.offsets)


def _growth(inputs: int) -> int:
    return _WEIGHT_BITS + math.ceil(math.log2(inputs + 1))


def _wholes(values: NDArray[np.float64]) -> Wholes:
    return np.asarray(np.frompyfunc(round, 1, 1)(values))
