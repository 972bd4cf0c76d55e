"""The clipped sum of a plain dense stack under cross-entropy, without the overhead of autograd."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from riskcert.engine.clipping.gradients import Outer, row_norms, without_dropped
from riskcert.engine.clipping.objective import ClassLoss
from riskcert.engine.products import LARGE, affine, product

# From the units' squared norms to their factors, and which are usable if not all are.
Factors = Callable[[NDArray[np.float64]], tuple[torch.Tensor, torch.Tensor | None]]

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


def _activated(activation: Any, values: torch.Tensor) -> torch.Tensor:
    if type(activation) is nn.ReLU:  # its backward pass does not need its inputs
        return values.relu_()
    activated: torch.Tensor = activation.forward(
        values.clone() if getattr(activation, "inplace", False) else values
    )
    return activated
