"""L~, the mean bounded cross-entropy of the units, for several chains' weights at once."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch.nn import functional

from riskcert.data.units import Units
from riskcert.engine.batches import Batch, whole_batch
from riskcert.engine.dense import dense_layers
from riskcert.engine.isolation import map_alone
from riskcert.engine.network import Network, Tensors, named_tensors, rewrites_itself

_ACTIVATIONS_AT_ONCE = 2**19


def bounded_losses(scores: torch.Tensor, labels: torch.Tensor, lmax: float) -> torch.Tensor:
    """-ln(exp(-lmax) + (1 - 2 exp(-lmax)) p) for each row, with the classes on the second axis."""
    floor = math.exp(-lmax)
    probability = scores.softmax(1).gather(1, labels.unsqueeze(1)).squeeze(1)
    return -(floor + (1 - 2 * floor) * probability).log()


def within_range(losses: torch.Tensor, lmax: float) -> torch.Tensor:
    """In float64, and inside [lmin, lmax] whatever the rounding or the scores were."""
    return losses.double().nan_to_num(lmax).clamp(-math.log1p(-math.exp(-lmax)), lmax)


class Energy:
    """Weights have shape (chains, size). No chain's result depends on another's weights.

    Classes are not weighted, since the bounds rest on the loss's range.
    """

    def __init__(self, network: Network, units: Units, lmax: float) -> None:
        self.network, self.lmax = network, lmax
        self._whole = whole_batch(network, replace(units, class_weights=None))
        self._weights = torch.tensor(units.row_weights / len(units.labels))
        self._layers = dense_layers(network)
        self._module = network.copy_module()
        self._dtype = next(iter(network.trained.values())).dtype

    def value(self, weights: torch.Tensor) -> torch.Tensor:
        """L~ on all the units, as a deterministic function of the weights."""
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
        """One pass in minibatches, which every chain orders for itself with torch's global generator."""
        rows = len(self._weights)
        size = min(batch_size, rows)
        orders = torch.stack([torch.randperm(rows)[: rows - rows % size] for _ in range(chains)])
        return (Batch(*(part[chosen] for part in self._whole)) for chosen in orders.split(size, dim=1))

    def batches_per_epoch(self, batch_size: int) -> int:
        return max(1, len(self._weights) // batch_size)

    def estimate(self, weights: torch.Tensor, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """L~ and its gradient on a minibatch from `epoch`."""
        leaf = weights.detach().to(self._dtype).requires_grad_()
        with torch.enable_grad():
            losses = bounded_losses(self._scores(leaf, batch.inputs, shared=False), batch.labels, self.lmax)
            means = (losses * batch.weights).mean(1)
            return means.detach(), torch.autograd.grad(means.sum(), leaf)[0]

    def _parts(self, weights: torch.Tensor) -> Iterator[torch.Tensor]:
        widths = [len(self.network.trained[layer.weight]) for layer in self._layers]
        width = max(widths) if widths else math.prod(self.network.input_shape)
        step = min(max(_ACTIVATIONS_AT_ONCE // (len(weights) * width), 256), 2048)
        parts = self._whole.inputs, self._whole.labels, self._weights
        for inputs, labels, shares in zip(*(part.split(step) for part in parts), strict=True):
            scores = self._scores(weights, inputs, shared=True)
            yield (
                within_range(bounded_losses(scores, labels.expand(len(weights), -1), self.lmax), self.lmax)
                @ shares
            )

    def _require_unchanged(self) -> None:
        """Annealing's proof needs L~ to be one fixed function."""
        now = dict(named_tensors(self._module))
        for name, start in named_tensors(self.network.template):
            if name not in self.network.trained and not torch.equal(now[name], start):
                raise rewrites_itself(name)

    def _scores(self, weights: torch.Tensor, inputs: torch.Tensor, *, shared: bool) -> torch.Tensor:
        """Shape (chains, classes, rows). Unless the inputs are `shared`, they have a chain axis too."""
        network, named = self.network, self.network.unflatten(weights)
        if not self._layers:

            def one_chain(module: torch.nn.Module, rows: torch.Tensor, own: Tensors) -> Tensors:
                return {"scores": network.run(module, own, rows.clone()).T}

            each = inputs.expand(len(weights), *inputs.shape) if shared else inputs
            scores = map_alone(one_chain, self._module, each, named)["scores"]
            self._require_unchanged()
            return scores
        values = inputs.flatten(1 if shared else 2).mT
        for layer in self._layers:
            matrix, values = named[layer.weight], layer.activate(values)
            if values.ndim == 2:  # one product for all chains reads the inputs once
                values = (matrix.flatten(0, 1) @ values).unflatten(0, matrix.shape[:2])
            else:
                values = matrix @ values
            if layer.bias:
                values = values + named[layer.bias].unsqueeze(2)
        return functional.pad(values, (0, 0, 1, 0)) if values.shape[1] == 1 else values
