"""Score rows with a network: at fixed weights, or with new weights for every row."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import nn

from riskcert.engine.draws import normal
from riskcert.engine.network.dense import dense_layers, output_moments
from riskcert.engine.network.isolation import map_alone
from riskcert.engine.network.network import Network, Tensors
from riskcert.engine.products import float32_products
from riskcert.errors import failures_explained
from riskcert.randomness import Stream

_NUMBERS_AT_ONCE = 2**19
_WEIGHTS_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class WeightedNetwork:
    """A network with weights that are fixed, or drawn afresh for each row.

    With a `scale`, each row gets weights from N(weights, scale^2); with `members`, one of those.
    """

    network: Network
    weights: torch.Tensor
    scale: torch.Tensor | None = None
    members: torch.Tensor | None = None

    @property
    def randomised(self) -> bool:
        return self.scale is not None or self.members is not None

    def parts(self) -> list[Self]:
        """List the networks that this one picks from at random, or itself."""
        return [self] if self.members is None else [type(self)(self.network, w) for w in self.members]

    def exact_scores(self, rows: NDArray[Any], stream: Stream | None = None) -> torch.Tensor:
        """Compute each row's class scores, which depend on no other row.

        Only a randomised network uses `stream`. Without one, the operating system keys its draws.
        """
        if self.members is not None:
            picks = (stream or Stream.from_seed(None)).integers(len(self.members), len(rows))
            scores = torch.empty(len(rows), self.network.classes, dtype=torch.float64)
            for index, part in enumerate(self.parts()):
                if (picks == index).any():
                    scores[picks == index] = part.exact_scores(rows[picks == index]).double()
            return scores
        with failures_explained(), as_certified(), self.network.guarded(self.weights) as module:
            if self.scale is None:
                return torch.cat(list(self._fixed_scores(module, rows)))
            stream = stream or Stream.from_seed(None)
            return torch.cat(list(self._drawn_scores(module, rows, self.scale, stream)))

    def rough_scores(self, rows: NDArray[Any]) -> torch.Tensor:
        """Score rows at `weights` in plain batches: quick, and good for choices, but never evidence."""
        module = self.network.working_module(self.weights)
        with as_certified():
            return torch.cat([self.network.run(module, {}, inputs) for inputs in self._batches(rows)])

    def normals_per_row(self) -> int:
        """Count the normal draws that one randomised prediction costs."""
        layers = dense_layers(self.network)
        return sum(len(self.network.trained[layer.weight]) for layer in layers) or self.network.size

    def _fixed_scores(self, module: nn.Module, rows: NDArray[Any]) -> Iterator[torch.Tensor]:
        layers = dense_layers(self.network)
        weights = {name: p.detach().double() for name, p in module.named_parameters() if layers}
        for inputs in self._batches(rows):
            if layers:
                # In float32, a row's last digits would depend on the size of its batch.
                values = inputs.flatten(1).double()
                for layer in layers:
                    values = layer.apply(weights, layer.activate(values))
                yield self.network.as_scores(values.to(inputs.dtype))
                continue
            yield map_alone(self._score_row, module, inputs, {})

    def _drawn_scores(
        self, module: nn.Module, rows: NDArray[Any], scale: torch.Tensor, stream: Stream
    ) -> Iterator[torch.Tensor]:
        network = self.network

        def noise_like(values: torch.Tensor) -> torch.Tensor:
            return normal(stream, *values.shape).to(values.dtype)

        if layers := dense_layers(network):
            mean, variance = network.unflatten(self.weights), network.unflatten(scale.square())
            for inputs in self._batches(rows):
                centre, spread = output_moments(layers, mean, variance, inputs, noise_like)
                yield network.as_scores(centre + spread.sqrt() * noise_like(centre))
            return
        for inputs in self._batches(rows, most=_WEIGHTS_AT_ONCE // network.size):
            drawn = network.unflatten(self.weights + scale * normal(stream, len(inputs), network.size))
            yield map_alone(self._score_row, module, inputs, drawn)

    def _score_row(self, module: nn.Module, row: torch.Tensor, weights: Tensors) -> torch.Tensor:
        return self.network.run(module, weights, row[None])[0]

    def _batches(self, rows: NDArray[Any], most: int = 8192) -> Iterator[torch.Tensor]:
        step = max(1, min(most, _NUMBERS_AT_ONCE // math.prod(rows.shape[1:])))
        return (self.network.as_inputs(rows[at : at + step]) for at in range(0, len(rows), step))


@contextmanager
def as_certified() -> Iterator[None]:
    """Turn off gradients and keep the module's own precision, even inside a caller's autocast block."""
    with torch.no_grad(), torch.autocast("cpu", enabled=False), float32_products():
        yield
