"""Each unit's gradient, for any module, computed with no other unit in sight."""

import copy
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import nn

from riskcert.engine.isolation import amnesic, vectorised
from riskcert.engine.network import Tensors, require_same_state
from riskcert.engine.objective import Objective, keeps_state
from riskcert.engine.randomness import Stream


class UnitGradients(Protocol):
    """One parameter's gradients, for several units."""

    def squared_norms(self) -> torch.Tensor: ...

    def weighted_sum(self, factors: torch.Tensor) -> torch.Tensor:
        """Units with a factor of 0 are left out, even if their gradient is not finite."""


class Listed(NamedTuple):
    """Gradients with the units on their first axis.

    `axes` gives the order in which the parameter has the rest.
    """

    gradients: torch.Tensor
    axes: tuple[int, ...] | None = None

    def squared_norms(self) -> torch.Tensor:
        return squared_row_norms(self.gradients.reshape(len(self.gradients), -1))

    def weighted_sum(self, factors: torch.Tensor) -> torch.Tensor:
        rows = self.gradients.reshape(len(factors), -1)
        # In half precision, rounding would carry a clipped gradient past the clip.
        rows = usable(rows, factors).to(torch.promote_types(rows.dtype, torch.float32))
        total = (factors.to(rows.dtype) @ rows).view(self.gradients.shape[1:])
        return total if self.axes is None else total.permute(self.axes)


def squared_row_norms(rows: torch.Tensor) -> torch.Tensor:
    # float32 would lose digits over a long row, or overflow.
    norms: torch.Tensor = torch.linalg.vector_norm(rows, dim=1, dtype=torch.float64)
    return norms.square()


def usable(rows: torch.Tensor, factors: torch.Tensor) -> torch.Tensor:
    """Zero the rows that are dropped, since 0 x NaN is NaN."""
    return rows if factors.all() else torch.where(factors[:, None] > 0, rows, 0)


class IsolatedGradients:
    """Works on a copy, so that the data leaves no trace in the caller's module."""

    def __init__(self, objective: Objective, probe: Sequence[torch.Tensor], *, loops: bool) -> None:
        self._probe = probe
        self._original, self._objective = objective, copy.deepcopy(objective)
        self._trained = {n: p for n, p in self._objective.model.named_parameters() if p.requires_grad}
        self.loops = loops

    def __call__(self, tensors: Sequence[torch.Tensor]) -> dict[str, UnitGradients]:
        """The gradient of each unit's mean loss. The tensors' first two axes are (unit, row)."""
        stacked = None
        if not self.loops:
            with torch.no_grad():
                stacked = vectorised(self._gradient, self._objective, tensors, randomness="different")
        if stacked is None:
            self.loops = True
            before = self._probe_gradient()
            each = [self._plain_gradient([t[unit] for t in tensors]) for unit in range(len(tensors[0]))]
            _require_same_gradient(before, self._probe_gradient())
            stacked = {name: torch.stack([one.pop(name) for one in each]) for name in self._trained}
        return {name: Listed(gradients) for name, gradients in stacked.items()}

    def require_unchanged(self) -> None:
        require_same_state(self._original, self._objective, prefix="model.")

    def _gradient(self, alone: nn.Module, tensors: Sequence[torch.Tensor]) -> Tensors:
        def loss(weights: Tensors) -> torch.Tensor:
            named = {f"model.{name}": value for name, value in weights.items()}
            losses: torch.Tensor = torch.func.functional_call(alone, named, (tensors,))
            return losses.mean()

        gradient: Tensors = torch.func.grad(loss)({n: p.detach() for n, p in self._trained.items()})
        return gradient

    def _probe_gradient(self) -> torch.Tensor:
        """A loop copies the module for each unit, but not a closure or a global.

        This shows state in those.
        """
        with Stream.from_seed(0).seeding_torch():
            return torch.cat([part.flatten() for part in self._plain_gradient(self._probe).values()]).double()

    def _plain_gradient(self, tensors: Sequence[torch.Tensor]) -> Tensors:
        with torch.enable_grad():
            loss = amnesic(self._objective)(tensors).mean()
        if not loss.requires_grad:
            return {name: torch.zeros_like(p) for name, p in self._trained.items()}
        found = torch.autograd.grad(loss, list(self._trained.values()), materialize_grads=True)
        return {name: gradient.to_dense() for name, gradient in zip(self._trained, found, strict=True)}


def _require_same_gradient(before: torch.Tensor, after: torch.Tensor) -> None:
    reach = float(before.nan_to_num(0, 0, 0).abs().max())
    if not torch.allclose(before, after, rtol=0, atol=1e-5 * reach, equal_nan=True):
        raise keeps_state()
