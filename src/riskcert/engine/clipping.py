"""The sum of the units' gradients, each clipped, so that no unit can move it by more than the clip."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from riskcert.data.units import Units
from riskcert.engine.dense import DenseLayer, dense_layers
from riskcert.engine.isolation import map_alone
from riskcert.engine.network import Network, Tensors

# float32 rounding must not carry a clipped gradient past the clip.
_MARGIN = 1 - 1e-3
_LARGEST_NORM = 1e18
_NUMBERS_AT_ONCE = 2**22
_ROWS_AT_ONCE = 2048


def sum_clipped_gradients(network: Network, weights: torch.Tensor, units: Units, clip: float) -> torch.Tensor:
    """Sum, over units, the gradient of a unit's mean cross-entropy, scaled to a norm of at most `clip`.

    A gradient that is not finite counts as zero. The result is flat, in float64.
    """
    layers = dense_layers(network)
    total = torch.zeros(network.size, dtype=torch.float64)
    with network.guarded(weights) as module:
        named = {name: module.get_parameter(name).detach() for name in network.trained}
        for inputs, labels in _units_of_one_size(network, units, one_pass=bool(layers)):
            if layers and labels.shape[1] == 1:
                total += network.flatten(_dense_sum(network, layers, named, inputs[:, 0], labels[:, 0], clip))
            else:
                total += network.flatten(_isolated_sum(network, module, named, inputs, labels, clip))
    return total


def _units_of_one_size(
    network: Network, units: Units, *, one_pass: bool
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Inputs and labels whose first two axes are (unit, row)."""
    for size in np.unique(units.sizes):
        rows = units.starts[:-1][units.sizes == size, None] + np.arange(size)
        step = _ROWS_AT_ONCE // size
        if not (one_pass and size == 1):
            step = max(1, min(step, _NUMBERS_AT_ONCE // network.size))
        for chosen in np.split(rows, range(step, len(rows), step)):
            yield network.as_inputs(units.inputs[chosen]), torch.tensor(units.labels[chosen])


def _isolated_sum(
    network: Network,
    module: nn.Module,
    weights: Tensors,
    inputs: torch.Tensor,
    labels: torch.Tensor,
    clip: float,
) -> Tensors:
    """Any module: each unit's gradient is computed with no other unit in sight."""

    def unit_gradient(alone: nn.Module, rows: torch.Tensor, row_labels: torch.Tensor) -> Tensors:
        def loss(at: Tensors) -> torch.Tensor:
            return functional.cross_entropy(network.run(alone, at, rows.clone()), row_labels)

        gradient: Tensors = torch.func.grad(loss)(weights)
        return gradient

    with torch.no_grad():
        gradients = {
            name: gradient.reshape(len(inputs), -1)
            for name, gradient in map_alone(unit_gradient, module, inputs, labels).items()
        }
        factors = _factors(sum(map(_squared_norms, gradients.values()), torch.zeros(())), clip)
        return {name: factors.to(g.dtype) @ _usable(g, factors) for name, g in gradients.items()}


def _dense_sum(
    network: Network,
    layers: tuple[DenseLayer, ...],
    weights: Tensors,
    inputs: torch.Tensor,
    labels: torch.Tensor,
    clip: float,
) -> Tensors:
    """Dense layers, one row a unit: a layer's gradient is an outer product, so its norm is a product."""
    entering, leaving = [], []
    values = inputs.flatten(1)
    with torch.enable_grad():
        for layer in layers:
            entering.append(layer.activate(values))
            values = layer.apply(weights, entering[-1]).requires_grad_()
            leaving.append(values)
        loss = functional.cross_entropy(network.as_scores(values), labels, reduction="sum")
        slopes = torch.autograd.grad(loss, leaving)
    parts = [(layer, a.detach(), slope) for layer, a, slope in zip(layers, entering, slopes, strict=True)]
    squares = (_squared_norms(slope) * (_squared_norms(a) + bool(layer.bias)) for layer, a, slope in parts)
    factors = _factors(sum(squares, torch.zeros(())), clip)
    sums = {}
    for layer, activations, slope in parts:
        scaled = _usable(slope, factors) * factors.to(slope.dtype)[:, None]
        sums[layer.weight] = scaled.T @ _usable(activations, factors)
        if layer.bias:
            sums[layer.bias] = scaled.sum(0)
    return sums


def _squared_norms(rows: torch.Tensor) -> torch.Tensor:
    # float32 would lose digits over a long row, or overflow.
    norms: torch.Tensor = torch.linalg.vector_norm(rows, dim=1, dtype=torch.float64)
    return norms.square()


def _factors(squared_norms: torch.Tensor, clip: float) -> torch.Tensor:
    norms = squared_norms.sqrt()
    return torch.where(norms < _LARGEST_NORM, (_MARGIN * clip / norms).clamp(max=1), 0)


def _usable(rows: torch.Tensor, factors: torch.Tensor) -> torch.Tensor:
    """Zero the rows that are dropped, since 0 x NaN is NaN."""
    return rows if factors.all() else torch.where(factors[:, None] > 0, rows, 0)
