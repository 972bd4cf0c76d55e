"""The clipped sum of a plain dense stack under cross-entropy, without the overhead of autograd."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from riskcert.data.units import Indices
from riskcert.engine.clipping.gradients import Outer, row_norms, without_dropped
from riskcert.engine.clipping.objective import ClassLoss
from riskcert.engine.products import LARGE, affine, product

# From the units' squared norms to their factors, and which are usable if not all are.
Factors = Callable[[NDArray[np.float64]], tuple[torch.Tensor, torch.Tensor | None]]

# Up to so many multiplications in a pass, and this width, the cost of torch's calls outweighs their work.
_SMALL_PASS, _NARROW = 2**23, 1024

_Columns = NDArray[np.float32]

_aten = torch.ops.aten
# Each activation's backward pass, from the layer, the gradients, and its inputs and outputs.
_BACKWARD: dict[type, Callable[..., torch.Tensor]] = {
    nn.ReLU: lambda _, back, before, after: _aten.threshold_backward.default(back, after, 0),
    nn.Tanh: lambda _, back, before, after: _aten.tanh_backward.default(back, after),
    nn.Sigmoid: lambda _, back, before, after: _aten.sigmoid_backward.default(back, after),
    nn.SiLU: lambda _, back, before, after: _aten.silu_backward.default(back, before),
    nn.GELU: lambda layer, back, before, after: _aten.gelu_backward(
        back, before, approximate=layer.approximate
    ),
    nn.LeakyReLU: lambda layer, back, before, after: _aten.leaky_relu_backward(
        back, before, layer.negative_slope, False
    ),
    nn.ELU: lambda layer, back, before, after: _aten.elu_backward(back, layer.alpha, 1, 1, False, before),
}


def is_dense_stack(layers: Sequence[Any]) -> bool:
    """Tell whether stock layers are trained dense ones, with one activation between each two.

    The caller must already know that they are stock.
    """
    layers = layers[type(layers[0]) is nn.Flatten :]
    return (
        len(layers) % 2 == 1
        and all(type(layer) in _BACKWARD for layer in layers[1::2])
        and all(type(layer) is nn.Linear and _is_whole(**layer._parameters) for layer in layers[::2])
    )


def _is_whole(weight: Any = None, bias: Any = None, **others: Any) -> bool:
    is_trained = weight is not None and weight.requires_grad and (bias is None or bias.requires_grad)
    return is_trained and not others and weight.dtype == torch.float32


@torch.no_grad()
def dense_sum(
    layers: Sequence[Any],
    inputs: torch.Tensor,
    labels: torch.Tensor,
    loss: ClassLoss,
    factors_of: Factors,
    *,
    use_bfloat16: bool,
) -> dict[int, torch.Tensor]:
    """Sum the clipped gradients of units of one row each. The sums are keyed by their parameter's id."""
    layers = layers[type(layers[0]) is nn.Flatten :]
    weights, activations = [(layer.weight, layer.bias) for layer in layers[::2]], layers[1::2]
    halves = [
        weight.bfloat16() if use_bfloat16 and weight.numel() >= LARGE else None for weight, _ in weights
    ]
    entering, leaving, values = [], list[torch.Tensor](), inputs
    for index, ((weight, bias), half) in enumerate(zip(weights, halves, strict=True)):
        if index:
            leaving.append(values)
            values = _activated(activations[index - 1], values)
        if half is None:
            entering.append(values)
            values = affine(values, weight, bias)
        else:
            entering.append((values := values.bfloat16()).float())
            values = (values @ half.T).float().add_(0 if bias is None else bias)
    output_gradients = [loss.output_gradients(values, labels)]
    for index in range(len(weights) - 1, 0, -1):
        half, last, activation = halves[index], output_gradients[0], activations[index - 1]
        back = product(last, weights[index][0]) if half is None else (last.bfloat16() @ half).float()
        output_gradients.insert(
            0, _BACKWARD[type(activation)](activation, back, leaving.pop(), entering[index])
        )

    norms = torch.stack([row_norms(rows) for rows in (*output_gradients, *entering)])
    squares = np.square(norms.cpu().numpy(), dtype=np.float64) + 1e-34  # see `Outer.squared_norms`
    ones = [[bias is not None] for _, bias in weights]  # a bias is a weight on an input of 1
    factors, usable = factors_of(
        np.einsum("lu,lu->u", squares[: len(weights)], squares[len(weights) :] + ones)
    )
    sums, factors = {}, factors.float()
    for (weight, bias), half, gradients, entered in zip(
        weights, halves, output_gradients, entering, strict=True
    ):
        sums[id(weight)] = Outer(gradients, entered, half is not None).weighted_sum(factors, usable)
        if bias is not None:
            sums[id(bias)] = factors @ without_dropped(gradients, usable)
    return sums


class SmallStack:
    """`dense_sum` in NumPy, whose calls cost less. It shares the memory of the layers' weights."""

    def __init__(
        self, layers: Sequence[Any], inputs: torch.Tensor, labels: torch.Tensor, loss: ClassLoss
    ) -> None:
        layers = layers[type(layers[0]) is nn.Flatten :]
        self._inputs, self._labels, self._loss = inputs.flatten(1).numpy(), labels.numpy(), loss
        self._activations = layers[1::2]
        self._ids = [id(p) for layer in layers[::2] for p in (layer.weight, layer.bias) if p is not None]
        self._weights = [
            (
                layer.weight.detach().numpy(),
                None if layer.bias is None else layer.bias.detach().numpy()[:, None],
            )
            for layer in layers[::2]
        ]

    @staticmethod
    def suits(weights: Collection[torch.Tensor], inputs: torch.Tensor, batch_size: float) -> bool:
        is_plain = inputs.is_cpu and inputs.dtype == torch.float32
        is_narrow = all(p.is_cpu and max(p.shape) <= _NARROW and p.numel() < LARGE for p in weights)
        return is_plain and is_narrow and batch_size * sum(map(torch.numel, weights)) <= _SMALL_PASS

    @np.errstate(all="ignore")  # a warning would depend on the data
    def sums(self, rows: Indices, factors_of: Factors) -> dict[int, torch.Tensor]:
        """Sum the listed rows' clipped gradients. The arrays here have a column for each row."""
        values, entering, leaving = self._inputs.take(rows, 0).T, [], []
        for index, (weight, bias) in enumerate(self._weights):
            if index:
                leaving.append(values)
                values = _forward(self._activations[index - 1], values)
            entering.append(values)
            values = weight @ values
            if bias is not None:
                values += bias
        gradients = [self._output_gradients(values, self._labels[rows])]
        for index in range(len(leaving), 0, -1):
            back = self._weights[index][0].T @ gradients[0]
            gradients.insert(0, _backward(self._activations[index - 1], back, leaving.pop(), entering[index]))

        each = [np.einsum("ij,ij->j", part, part) for part in (*gradients, *entering)]
        squares, depth = np.array(each, np.float64) + 1e-34, len(gradients)  # see `Outer.squared_norms`
        ones = [[bias is not None] for _, bias in self._weights]
        factors, usable = factors_of((squares[:depth] * (squares[depth:] + ones)).sum(0))
        scales, sums = factors.numpy().astype(np.float32), []
        for (_, bias), left, right in zip(self._weights, gradients, entering, strict=True):
            if usable is not None:
                left, right = np.where(usable.numpy(), left, 0), np.where(usable.numpy(), right, 0)
            sums.append((left * scales) @ right.T)
            if bias is not None:
                sums.append(left @ scales)
        return dict(zip(self._ids, map(torch.from_numpy, sums), strict=True))

    def _output_gradients(self, scores: _Columns, labels: Indices) -> _Columns:
        if not self._loss.is_plain or len(scores) == 1:
            return self._loss.output_gradients(torch.from_numpy(scores.T), torch.from_numpy(labels)).numpy().T
        chances: _Columns = np.exp(scores - scores.max(0))
        chances /= chances.sum(0)
        chances[labels, np.arange(len(labels))] -= 1
        return chances


def _forward(activation: Any, values: _Columns) -> _Columns:
    if type(activation) is nn.ReLU:
        return np.maximum(values, 0, out=values)
    return _activated(activation, torch.from_numpy(values)).numpy()


def _backward(activation: Any, back: _Columns, before: _Columns, after: _Columns) -> _Columns:
    if type(activation) is nn.ReLU:
        return np.multiply(back, after > 0, out=back)
    return _BACKWARD[type(activation)](activation, *map(torch.from_numpy, (back, before, after))).numpy()


def _activated(activation: Any, values: torch.Tensor) -> torch.Tensor:
    if type(activation) is nn.ReLU:  # its backward pass does not need its inputs
        return values.relu_()
    activated: torch.Tensor = activation.forward(
        values.clone() if getattr(activation, "inplace", False) else values
    )
    return activated
