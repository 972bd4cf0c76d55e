"""Principal axes of each layer's inputs, along which a posterior's weights are independent.

Noise costs most along the few directions in which the inputs vary most, and a posterior can narrow those for
little complexity. A prior with one scale for a whole tensor is the same along any axes, so they are free.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from riskcert.data.units import Units
from riskcert.engine.network.network import Network
from riskcert.engine.network.scoring import as_certified

_MOST_AXES = 128
_MOST_ROWS, _ROWS_AT_ONCE = 8192, 64
# Numbers in all the layers' sampled inputs, in one layer's reflections, and in the patches cut at once.
_MOST_SAMPLED, _MOST_STORED, _MOST_UNFOLDED = 2**26, 2**21, 2**24


class Rotation(nn.Module):
    """A layer that multiplies rows by the reflection I - 2 v v' / v'v for each of `vectors` in turn.

    That is orthogonal whatever the vectors are.
    """

    def __init__(self, vectors: torch.Tensor) -> None:
        super().__init__()
        self.vectors, wide = vectors, vectors.double()
        gram = wide @ wide.T
        # The product of the reflections is I - first' second.
        first = torch.linalg.solve_triangular(gram.tril() - gram.diag().diag() / 2, wide, upper=False)
        self._factors = {torch.float64: (first, wide), torch.float32: (first.float(), wide.float())}

    def forward(self, rows: torch.Tensor, *, back: bool = False) -> torch.Tensor:
        first, second = (factor.to(rows.device) for factor in self._factors[rows.dtype][:: -1 if back else 1])
        return torch.addmm(rows, functional.linear(rows, first), second, alpha=-1)


@dataclass(frozen=True, eq=False)
class Axes:
    """A rotation for the rows of some trained tensors, by name. The other weights keep their own axes."""

    network: Network
    rotations: Mapping[str, Rotation] = field(default_factory=dict)

    def along(self, weights: torch.Tensor, *, back: bool = False) -> torch.Tensor:
        """Convert flat weights to coordinates along the axes or, going `back`, the reverse."""
        if not self.rotations:
            return weights
        parts = dict(zip(self.network.trained, weights.split(self._sizes), strict=True))
        for name, rotation in self.rotations.items():
            parts[name] = rotation(parts[name].view(len(self.network.trained[name]), -1), back=back).flatten()
        return torch.cat(list(parts.values()))

    def reflections(self) -> dict[tuple[int, int], Any]:
        """Return each rotation's vectors, keyed by where its tensor starts and stops in the flat weights."""
        stops = torch.tensor(self._sizes).cumsum(0).tolist()
        return {
            (stop - size, stop): self.rotations[name].vectors.numpy()
            for name, size, stop in zip(self.network.trained, self._sizes, stops, strict=True)
            if name in self.rotations
        }

    @property
    def _sizes(self) -> list[int]:
        return [start.numel() for start in self.network.trained.values()]


def principal_axes(network: Network, weights: torch.Tensor, units: Units) -> Axes:
    """Find the principal axes of the inputs of each dense or convolutional layer, at `weights`.

    It draws from torch's global generator.
    """
    try:
        inputs = _sampled_inputs(network, weights, units)
        return Axes(network, {name: _rotation(rows) for name, rows in inputs.items() if min(rows.shape) > 1})
    except Exception:  # a layer may get nested or sparse tensors; a true fault will recur in training
        return Axes(network)


def _rotation(rows: torch.Tensor) -> Rotation:
    count = max(1, min(_MOST_AXES, _MOST_STORED // rows.shape[1], *rows.shape))
    rows = rows.nan_to_num_(0, 0, 0).div_(rows.abs().max().clamp(min=1e-30))
    leading = torch.svd_lowrank(rows, min(count + 16, *rows.shape), niter=2)[2][:, :count]
    # A QR decomposition finds the reflections that take the first coordinates to these axes.
    vectors = torch.geqrf(leading.nan_to_num(0))[0].tril(-1).nan_to_num(0, 0, 0).T.contiguous()
    vectors.diagonal().fill_(1)
    return Rotation(vectors)


def _sampled_inputs(network: Network, weights: torch.Tensor, units: Units) -> dict[str, torch.Tensor]:
    """Sample the vectors that each tensor's rows are multiplied by."""
    module = network.working_module(weights)
    names = {id(module.get_parameter(name)): name for name in network.trained}
    chosen = torch.randperm(len(units.labels))[:_MOST_ROWS].split(_ROWS_AT_ONCE)
    layers = [m for m in module.modules() if isinstance(m, nn.Linear | nn.Conv2d) and id(m.weight) in names]
    sampled, in_this_pass = (defaultdict[str, list[torch.Tensor]](list) for _ in range(2))

    def sample(rows: torch.Tensor) -> torch.Tensor:
        most = min(4 * _MOST_ROWS, _MOST_SAMPLED // len(layers) // rows.shape[1]) // len(chosen)
        return rows[torch.randperm(len(rows))[: max(1, most)]]

    def record(name: str, layer: Any, arguments: tuple[Any, ...]) -> None:
        if arguments and (rows := _multiplied(layer, arguments[0])).shape[1] == layer.weight[0].numel():
            in_this_pass[name].append(sample(rows.detach()).float().cpu())

    for layer in layers:
        layer.register_forward_pre_hook(partial(record, names[id(layer.weight)]))
    with as_certified():
        for rows in chosen if layers else ():
            network.run(module, {}, network.as_inputs(units.inputs[rows.numpy()]))
            while in_this_pass:  # a recurrent layer is called many times, and keeps no more for that
                name, calls = in_this_pass.popitem()
                sampled[name].append(sample(torch.cat(calls)))
    return {name: torch.cat(parts) for name, parts in sampled.items()}


def _multiplied(layer: Any, inputs: torch.Tensor) -> torch.Tensor:
    if isinstance(layer, nn.Conv2d):
        half = tuple(size // 2 for size in layer.kernel_size)
        padding = half if isinstance(layer.padding, str) else layer.padding
        images = inputs.reshape(-1, *inputs.shape[-3:])
        images = images[: max(1, _MOST_UNFOLDED // (images[0].numel() * math.prod(layer.kernel_size)))]
        inputs = functional.unfold(images, layer.kernel_size, layer.dilation, padding, layer.stride).mT
    return inputs.reshape(-1, inputs.shape[-1])
