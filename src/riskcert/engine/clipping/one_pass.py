"""Compute every unit's gradient in one pass over the batch, for a plain sequence of stock layers.

It rests on structure, never on a probe: each layer here is known to treat each row alone.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, cast

import torch
from torch import nn
from torch.nn import functional

from riskcert.engine.clipping.gradients import Listed, Outer, UnitGradients, Uses
from riskcert.engine.network.dense import ELEMENTWISE, is_altered
from riskcert.engine.network.presets import StandardImages
from riskcert.engine.products import LARGE, frozen_linear, rounded

_POOLS = (nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d)
_WEIGHTED = (nn.Linear, nn.Conv2d, nn.GroupNorm, nn.LayerNorm)


def plain_layers(
    model: nn.Module, input_axes: int, trained: Collection[torch.Tensor] | None = None
) -> list[nn.Module] | None:
    """List the model's layers in order, if each is stock, unhooked, sees a row axis and owns its weights."""
    layers, axes = list(_leaves(model)), input_axes
    for layer in layers:
        if (next_axes := _axes_after(layer, axes)) is None or is_altered(layer):
            return None
        axes = next_axes
    owned = [id(p) for layer in layers for _, p in _trained(layer)]
    trained = trained or [p for p in model.parameters() if p.requires_grad]
    is_plain = all(type(p) is nn.Parameter and p.dtype in (torch.float32, torch.float64) for p in trained)
    return layers if is_plain and sorted(owned) == sorted(map(id, trained)) else None


def lists_gradients(layers: Sequence[nn.Module], input_axes: int, rows_per_unit: int) -> bool:
    """Tell whether any unit's whole gradient has to be held in memory."""
    axes = input_axes
    for layer in layers:
        if type(layer) is nn.Conv2d or (type(layer) is nn.Linear and (axes > 2 or rows_per_unit > 1)):
            return True
        axes = _axes_after(layer, axes) or 0
    return False


def one_pass_gradients(
    layers: Sequence[nn.Module],
    inputs: torch.Tensor,
    loss_gradients: Callable[[torch.Tensor], torch.Tensor],
    *,
    use_bfloat16: bool,
) -> dict[int, UnitGradients]:
    """Compute per-unit gradients, keyed by parameter id. The first two axes of `inputs` are (unit, row)."""
    units, values = len(inputs), inputs.flatten(0, 1)
    visited, outputs = [], []
    with torch.enable_grad():
        for layer in layers:
            if type(layer) is nn.Conv2d:  # pooling is several times quicker in this layout
                values = torch.empty_like(values, memory_format=torch.channels_last).copy_(values)
            entering = values.detach()
            values = _forward(
                layer, values.clone() if getattr(layer, "inplace", False) else values, use_bfloat16
            )
            if trained := _trained(layer):
                visited.append((layer, entering, trained))
                outputs.append(values if values.requires_grad else values.requires_grad_())
        output_gradients = torch.autograd.grad(values, outputs, loss_gradients(values.detach()))
        return {
            id(parameter): _gradients(layer, name, entering, output_gradient, units, use_bfloat16)
            for (layer, entering, trained), output_gradient in zip(visited, output_gradients, strict=True)
            for name, parameter in trained
        }


def _leaves(module: Any) -> Iterator[nn.Module]:
    if type(module) is nn.Sequential and not is_altered(module):
        for child in module._modules.values():
            yield from _leaves(child)
    else:
        yield module


def _trained(layer: nn.Module) -> list[tuple[str, torch.Tensor]]:
    pairs = layer._parameters.items() if type(layer) in _WEIGHTED else ()
    return [
        (name, p) for name, p in pairs if name in ("weight", "bias") and p is not None and p.requires_grad
    ]


def _axes_after(layer: Any, axes: int) -> int | None:
    """Count the axes of the layer's output, or return None if it is not known to treat rows alone."""
    kind = type(layer)
    if kind in ELEMENTWISE or (kind in (nn.Linear, nn.GroupNorm) and axes >= 2):
        return axes
    if kind is nn.LayerNorm and axes > len(layer.normalized_shape):
        return axes
    if kind in _POOLS and axes == 4 and not getattr(layer, "return_indices", False):
        return axes
    if kind is nn.Conv2d and axes == 4:
        is_plain = (layer.padding_mode, layer.groups, layer.dilation) == ("zeros", 1, (1, 1))
        return axes if is_plain and not isinstance(layer.padding, str) else None
    if kind is nn.Flatten and (layer.start_dim, layer.end_dim) == (1, -1) and axes >= 2:
        return 2
    return 4 if kind is StandardImages and axes in (3, 4) else None


def _forward(layer: Any, values: torch.Tensor, use_bfloat16: bool) -> torch.Tensor:
    """Run a layer with its weights detached, so that no gradient of the whole batch is computed."""
    if type(layer) not in _WEIGHTED:
        result: torch.Tensor = layer.forward(values)
        return result
    weight, bias = (None if p is None else p.detach() for p in (layer.weight, layer.bias))
    if type(layer) in (nn.GroupNorm, nn.LayerNorm):
        return _normalised(layer, values, weight, bias)
    assert weight is not None
    if type(layer) is nn.Conv2d:
        return functional.conv2d(values, weight, bias, layer.stride, layer.padding)
    return frozen_linear(values, weight, bias, use_bfloat16=use_bfloat16)


def _normalised(layer: Any, values: torch.Tensor, weight: Any = None, bias: Any = None) -> torch.Tensor:
    if type(layer) is nn.LayerNorm:
        return functional.layer_norm(values, layer.normalized_shape, weight, bias, layer.eps)
    # GroupNorm's backward pass cannot skip the weights' gradients in the channels-last layout.
    return functional.group_norm(values.contiguous(), layer.num_groups, weight, bias, layer.eps)


def _gradients(
    layer: Any,
    name: str,
    inputs: torch.Tensor,
    output_gradients: torch.Tensor,
    units: int,
    use_bfloat16: bool,
) -> UnitGradients:
    if (kind := type(layer)) is nn.Linear and output_gradients.shape[:-1] == (units,):
        if name == "bias":
            return Listed(output_gradients)
        use_bfloat16 = use_bfloat16 and layer.weight.numel() >= LARGE and inputs.dtype == torch.float32
        return Outer(output_gradients, rounded(inputs) if use_bfloat16 else inputs, use_bfloat16)
    shape = getattr(layer, name).shape
    if name == "weight" and kind in (nn.GroupNorm, nn.LayerNorm):
        output_gradients = output_gradients * _normalised(layer, inputs)
    if kind in (nn.Conv2d, nn.GroupNorm):
        output_gradients = output_gradients.movedim(1, -1)
    if name == "bias" or kind in (nn.GroupNorm, nn.LayerNorm):
        return Listed(output_gradients.reshape(units, -1, *shape).sum(1))
    output_gradients = output_gradients.reshape(units, -1, shape[0])
    if kind is nn.Conv2d:
        patches = windows(inputs, shape[2:], layer.stride, layer.padding)
        patches = patches.reshape(units, output_gradients.shape[1], -1)
        return Listed((output_gradients.mT @ patches).unflatten(2, (*shape[2:], shape[1])), axes=(0, 3, 1, 2))
    (uses := Uses(shape)).add_product(output_gradients, inputs.reshape(units, -1, shape[1]))
    return cast(UnitGradients, uses.gradients())


def windows(
    images: torch.Tensor, kernel: Sequence[int], stride: Sequence[int], padding: Sequence[int]
) -> torch.Tensor:
    """View a convolution's patches, with axes (row, down, across, kernel height, kernel width, channel)."""
    down, across = padding
    padded = functional.pad(images, (across, across, down, down)) if down or across else images
    return padded.unfold(2, kernel[0], stride[0]).unfold(3, kernel[1], stride[1]).movedim(1, -1)
