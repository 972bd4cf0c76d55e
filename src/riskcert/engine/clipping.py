"""The sum of the units' gradients, each clipped, so that no unit can move it by more than the clip."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from riskcert.data.units import Indices, Units
from riskcert.engine.classifier import failures_explained
from riskcert.engine.examples import Examples
from riskcert.engine.isolation import vectorised
from riskcert.engine.network import Network, Tensors
from riskcert.engine.objective import ClassLoss, Loss, Objective, row_losses
from riskcert.engine.one_pass import lists_gradients, one_pass_gradients, plain_layers
from riskcert.engine.private_inspection import (
    inspect_objective,
    require_no_batch_state,
    require_no_gradient_hooks,
)
from riskcert.engine.unit_gradients import IsolatedGradients, UnitGradients
from riskcert.errors import InputError

# Rounding must not carry a scaled gradient past the clip.
_MARGIN = 1 - 1e-6
_LARGEST_NORM = 1e18
# One pass is quickest on parts that stay in the processor's cache.
_ONE_PASS_BYTES = 96 * 2**20

_Gradients = Callable[[Sequence[torch.Tensor]], dict[str, UnitGradients]]


class _NeedsLoopError(Exception):
    """vmap cannot run the user's loss."""


class Clipper:
    """Clipped sums at the model's present weights. Unit `u` owns the rows `starts[u]` to `starts[u + 1]`.

    A unit's gradient is that of its rows' mean loss. `shrink` lowers each unit's clip, by a factor in [0, 1].
    """

    def __init__(
        self,
        model: nn.Module,
        loss: Loss,
        examples: Examples,
        starts: Indices,
        *,
        shrink: torch.Tensor | None = None,
        memory_limit: float = 512,
    ) -> None:
        if not isinstance(model, nn.Module) or not callable(loss):
            raise InputError("Give an nn.Module, and then a function loss_fn(outputs, targets).")
        self.model, self.units = model, len(starts) - 1
        self._loss, self._examples, self._objective = loss, examples, Objective(model, loss, examples)
        self._starts, self._sizes = starts, np.diff(starts)
        self._shrink = None if shrink is None else shrink.double().clamp(0, 1)
        self._most_bytes = memory_limit * 2**20
        self._probe, self._row_bytes = inspect_objective(self._objective, examples)
        self._loops = False

    def sum(self, units: Indices, clip: float) -> Tensors:
        """Over the listed units, which must be distinct."""
        # Layers may have been unfrozen, hooked or put in training mode since the last call.
        trained: Tensors = {name: p for name, p in self.model.named_parameters() if p.requires_grad}
        total = {
            name: torch.zeros_like(p, dtype=torch.promote_types(p.dtype, torch.float32))
            for name, p in trained.items()
        }
        require_no_gradient_hooks(trained)
        if (layers := self._plain_layers()) is not None:
            try:
                self._add(total, self._one_pass(layers, trained), units, clip, layers)
            except _NeedsLoopError:
                self._loops = True
                return self.sum(units, clip)
            return total
        require_no_batch_state(self._objective)
        isolated = IsolatedGradients(self._objective, self._probe, loops=self._loops)
        with failures_explained():
            self._add(total, isolated, units, clip, None)
        isolated.require_unchanged()
        self._loops = isolated.loops
        return total

    def _add(
        self,
        total: Tensors,
        gradients: _Gradients,
        units: Indices,
        clip: float,
        layers: list[nn.Module] | None,
    ) -> None:
        device = next(iter(total.values())).device
        for chosen, rows in self._parts(units, sum(t.nbytes for t in total.values()), layers):
            found = gradients(self._examples.take(rows, device))
            norms = torch.stack([part.squared_norms() for part in found.values()]).sum(0).sqrt()
            limit = _MARGIN * clip * (1 if self._shrink is None else self._shrink[chosen].to(device))
            factors = torch.where((norms > 0) & (norms < _LARGEST_NORM), (limit / norms).clamp(max=1), 0)
            with torch.autocast(device.type, enabled=False):
                for name, part in found.items():
                    total[name] += part.weighted_sum(factors)

    def _parts(
        self, units: Indices, gradient_bytes: int, layers: list[nn.Module] | None
    ) -> Iterator[tuple[Indices, torch.Tensor]]:
        """Units of one size that fit in memory together, and their rows, with axes (unit, row)."""
        sizes = self._sizes[units]
        most = self._most_bytes if layers is None else min(self._most_bytes, _ONE_PASS_BYTES)
        for size in np.unique(sizes):
            is_listed = layers is None or lists_gradients(layers, self._examples.tensors[0].ndim, size)
            # A listed gradient is also held in float64, for its norm.
            each = 3 * self._row_bytes * size + 4 * gradient_bytes * is_listed
            alike = units[sizes == size]
            for chosen in np.array_split(alike, -(-len(alike) // max(1, int(most // each)))):
                yield chosen, torch.from_numpy(self._starts[chosen, None] + np.arange(size))

    def _plain_layers(self) -> list[nn.Module] | None:
        has_state = (
            isinstance(self._loss, nn.Module) and type(self._loss).__module__ != "torch.nn.modules.loss"
        )
        if has_state or self._loops or not self._examples.has_one_input:
            return None
        return plain_layers(self.model, self._examples.tensors[0].ndim)

    def _one_pass(self, layers: list[nn.Module], trained: Tensors) -> _Gradients:
        def gradients(tensors: Sequence[torch.Tensor]) -> dict[str, UnitGradients]:
            found = one_pass_gradients(layers, tensors[0], lambda outputs: self._slopes(outputs, tensors))
            return {name: found[id(parameter)] for name, parameter in trained.items()}

        return gradients

    def _slopes(self, outputs: torch.Tensor, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        """The slope of each unit's mean loss in its outputs. A user's loss sees one unit at a time."""
        units, rows = tensors[0].shape[:2]
        if isinstance(self._loss, ClassLoss):
            losses = self._loss(outputs.requires_grad_(), tensors[1].flatten())
            return torch.autograd.grad(losses.sum() / rows, outputs)[0]

        def loss(own: torch.Tensor, targets: Any) -> torch.Tensor:
            return row_losses(self._loss, own.clone(), targets, rows).mean()

        def slopes(_: nn.Module, own: torch.Tensor, *others: torch.Tensor) -> Tensors:
            return {"slopes": torch.func.grad(loss)(own, self._examples.assemble([own, *others])[1])}

        with torch.no_grad():
            found = vectorised(slopes, nn.Identity(), outputs.unflatten(0, (units, rows)), *tensors[1:])
        if found is None:
            raise _NeedsLoopError
        return found["slopes"].flatten(0, 1)


def class_clipper(network: Network, module: nn.Module, units: Units, memory_limit: float = 512) -> Clipper:
    """For cross-entropy. A class's weight scales its clip as well as its loss, or clipping would undo it."""
    examples = Examples.of(network.as_inputs(units.inputs, copy=False), torch.tensor(units.labels))
    if units.class_weights is None:
        return Clipper(module, ClassLoss(), examples, units.starts, memory_limit=memory_limit)
    weights = np.array(units.class_weights) / max(units.class_weights)
    shrink = torch.tensor(np.add.reduceat(weights[units.labels], units.starts[:-1]) / units.sizes)
    loss = ClassLoss(torch.tensor(weights))
    return Clipper(module, loss, examples, units.starts, shrink=shrink, memory_limit=memory_limit)
