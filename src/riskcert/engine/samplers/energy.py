"""L~, the mean bounded cross-entropy of the units, for several chains' weights at once."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from riskcert.data.units import Units
from riskcert.engine.network.network import Network
from riskcert.engine.network.stacks import Stack
from riskcert.engine.training.supervised import Batch, whole_batch

_ACTIVATIONS_AT_ONCE = 2**19


def bounded_losses(scores: torch.Tensor, labels: torch.Tensor, lmax: float) -> torch.Tensor:
    """Compute -ln(exp(-lmax) + (1 - 2 exp(-lmax)) p) for each row, with the classes on the second axis."""
    floor = math.exp(-lmax)
    probability = scores.softmax(1).gather(1, labels.unsqueeze(1)).squeeze(1)
    return -(floor + (1 - 2 * floor) * probability).log()


def within_range(losses: torch.Tensor, lmax: float) -> torch.Tensor:
    """Clamp losses to [lmin, lmax] in float64, whatever the rounding or the scores were."""
    return losses.double().nan_to_num(lmax).clamp(-math.log1p(-math.exp(-lmax)), lmax)


class Energy:
    """L~ and its gradient, for weights of shape (chains, size).

    No chain's result depends on another's weights. Classes are not weighted, since the bounds rest on the
    loss's range.
    """

    def __init__(self, network: Network, units: Units, lmax: float) -> None:
        self.network, self.lmax = network, lmax
        self._whole = whole_batch(network, replace(units, class_weights=None))
        self._weights = torch.tensor(units.row_weights / len(units.labels))
        if not isinstance(units.inputs, np.memmap):
            self._whole = self._whole._replace(inputs=self._whole.inputs.to(network.device))
        self._stack = Stack(network)
        self._dtype = next(iter(network.trained.values())).dtype

    def value(self, weights: torch.Tensor) -> torch.Tensor:
        """Compute L~ on all the units, as a deterministic function of the weights."""
        with torch.no_grad():
            return sum(self._parts(weights.to(self._dtype)), torch.zeros(()))

    def value_and_gradient(self, weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        leaf = weights.detach().to(self._dtype).requires_grad_()
        total = torch.zeros(len(weights), dtype=torch.float64)
        with torch.enable_grad():
            for part in self._parts(leaf):
                part.sum().backward()
                total += part.detach()
        assert leaf.grad is not None
        return total, leaf.grad.double().nan_to_num(0, 0, 0)

    def epoch(self, chains: int, batch_size: int) -> Iterator[Batch]:
        """Make one pass in minibatches, which every chain orders for itself with torch's global generator."""
        rows = len(self._weights)
        size = min(batch_size, rows)
        orders = torch.stack([torch.randperm(rows)[: rows - rows % size] for _ in range(chains)])
        return (Batch(*(part[chosen] for part in self._whole)) for chosen in orders.split(size, dim=1))

    def batches_per_epoch(self, batch_size: int) -> int:
        return max(1, len(self._weights) // batch_size)

    def estimate(
        self, weights: torch.Tensor, batch: Batch, out: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Estimate L~ and its gradient on a minibatch from `epoch`. `out` may be `weights` itself."""
        named = self.network.unflatten(weights.detach().to(self.network.device))
        leaves = [part.requires_grad_() for part in named.values()]
        with torch.enable_grad():
            scores = self._stack.scores(named, batch.inputs, shared=False)
            means = (bounded_losses(scores, batch.labels, self.lmax) * batch.weights).mean(1)
            gradients = torch.autograd.grad(means.sum(), leaves, materialize_grads=True)
        by_chain = [gradient.reshape(len(weights), -1).cpu() for gradient in gradients]
        return means.detach(), torch.cat(by_chain, 1, out=out)

    def _parts(self, weights: torch.Tensor) -> Iterator[torch.Tensor]:
        widths = [len(self.network.trained[layer.weight]) for layer in self._stack.layers]
        width = max(widths) if widths else math.prod(self.network.input_shape)
        step = min(max(_ACTIVATIONS_AT_ONCE // (len(weights) * width), 256), 2048)
        parts = self._whole.inputs, self._whole.labels, self._weights
        for inputs, labels, shares in zip(*(part.split(step) for part in parts), strict=True):
            named = self.network.unflatten(weights.to(self.network.device))
            scores = self._stack.scores(named, inputs, shared=True)
            losses = bounded_losses(scores, labels.expand(len(weights), -1), self.lmax)
            yield within_range(losses, self.lmax) @ shares
