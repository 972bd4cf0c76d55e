"""Stacks of dense layers, whose structure allows exact shortcuts."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

from riskcert.engine.network.network import Network, Tensors

ELEMENTWISE = (
    *(nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid),
    *(nn.Identity, nn.Dropout),
)
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_GLOBAL_HOOKS = tuple(f"_global{name}" for name in _HOOKS)


@dataclass(frozen=True)
class DenseLayer:
    """The names of one layer's parameters, and the elementwise steps that come before it."""

    before: tuple[nn.Module, ...]
    weight: str
    bias: str | None

    def activate(self, values: torch.Tensor) -> torch.Tensor:
        for step in self.before:
            values = step(values.clone() if getattr(step, "inplace", False) else values)
        return values

    def apply(self, weights: Tensors, inputs: torch.Tensor) -> torch.Tensor:
        return functional.linear(inputs, weights[self.weight], weights[self.bias] if self.bias else None)


def dense_layers(network: Network) -> tuple[DenseLayer, ...]:
    """List the layers, if the network is plainly a dense stack, wholly trained with no weight used twice.

    Only exact stock classes without hooks qualify. Anything else gives ().
    """
    root = network.template
    if network.fields or any(is_altered(module) for module in root.modules()):
        return ()
    steps = [(f"{n}.", m) for n, m in root._modules.items()] if type(root) is nn.Sequential else [("", root)]
    is_flat = len(network.input_shape) == 1
    layers: list[DenseLayer] = []
    before: list[nn.Module] = []
    for prefix, step in steps:
        if type(step) is nn.Flatten and (step.start_dim, step.end_dim) == (1, -1):
            is_flat = True
        elif step is not None and type(step) in ELEMENTWISE:
            before.append(step)
        elif type(step) is nn.Linear and is_flat:
            bias = None if step.bias is None else f"{prefix}bias"
            layers.append(DenseLayer(tuple(before), f"{prefix}weight", bias))
            before = []
        else:
            return ()
    names = [name for layer in layers for name in (layer.weight, layer.bias) if name]
    return tuple(layers) if not before and names == list(network.trained) else ()


def is_linear(network: Network) -> bool:
    """Tell whether the network is one dense layer, with no activation before it."""
    layers = dense_layers(network)
    return len(layers) == 1 and not layers[0].before


def output_moments(
    layers: tuple[DenseLayer, ...],
    mean: Tensors,
    variance: Tensors,
    inputs: torch.Tensor,
    noise_like: Callable[[torch.Tensor], torch.Tensor],
) -> tuple[torch.Tensor, torch.Tensor]:
    """Compute the outputs' mean and variance under Gaussian weights, given a fresh draw of the hidden layers.

    For one row, a dense layer's outputs are independent Gaussians, so drawing them equals drawing weights.
    """

    def moments(layer: DenseLayer, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        values = layer.activate(values)
        return layer.apply(mean, values), layer.apply(variance, values.square()) + 1e-30

    centre, spread = moments(layers[0], inputs.flatten(1))
    for layer in layers[1:]:
        centre, spread = moments(layer, centre + spread.sqrt() * noise_like(centre))
    return centre, spread


def is_altered(module: nn.Module) -> bool:
    """Tell whether a module has hooks, its own or global ones, or a replaced `forward`."""
    attributes, shared = vars(module), vars(nn.modules.module)
    hooks = (*map(attributes.get, _HOOKS), *map(shared.get, _GLOBAL_HOOKS))
    return any(hooks) or "forward" in attributes
