"""Compute each unit's gradient, for any module, with no other unit in sight: by vmap, or in a loop.

The strategies round differently, so the one that a unit gets must not depend on any other unit.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

import torch

from riskcert.engine.clipping.gradients import Gradients, Listed, Uses
from riskcert.engine.clipping.interception import DivergedError, Interception
from riskcert.engine.clipping.objective import Objective, keeps_state
from riskcert.engine.clipping.reentry import no_reentry
from riskcert.engine.draws import seeding_torch
from riskcert.engine.network.inspection import nearly_equal
from riskcert.engine.network.isolation import guarded_tensors, quiet_vmap, throwaway_copy
from riskcert.engine.network.network import Tensors, are_equal, named_tensors, rewrites_itself
from riskcert.engine.products import differentiable, float32_products, no_autocast
from riskcert.errors import InputError
from riskcert.randomness import Stream


class Strategy(NamedTuple):
    """How to compute a module's per-unit gradients, their bytes for each unit, and why vmap failed if so.

    Under vmap, the module's layers are `intercepted` or, where that fails, all its gradients are `listed`.
    """

    name: Literal["intercepted", "listed", "loop"]
    listed_bytes: int
    cause: str = ""


class _NeedsLoopError(BaseException):
    """The signal that vmap would not give these units what each would get alone."""


class IsolatedGradients:
    """One sum's gradients, taken on a copy so that the data leaves no trace in the caller's module.

    Without a `strategy`, it finds the quickest that works on a probe row.
    """

    def __init__(
        self, objective: Objective, trained: Tensors, probe: Sequence[torch.Tensor], strategy: Strategy | None
    ) -> None:
        self._objective, self._tensors, self._probe = objective, guarded_tensors(objective), probe
        self._ids = list(map(id, trained.values()))
        self._trained = {name: self._tensors[id(weights)] for name, weights in trained.items()}
        # Each probe's first result. A later one differs if a closure or a global has kept some of the data.
        self._before: dict[Callable[[], torch.Tensor], torch.Tensor] = {}
        self.losses: list[torch.Tensor] = []  # in the last call, each unit's mean loss, in pieces
        self.strategy = strategy or (self._quickest_strategy() if probe else Strategy("listed", 0))
        self.slowness = self.strategy.cause  # why any units were taken in a loop

    def __call__(self, tensors: Sequence[torch.Tensor]) -> Gradients:
        """Compute the gradient of each unit's mean loss. The tensors' first two axes are (unit, row).

        It raises `DivergedError` for units to be split. A weight that the loss does not use may be left out.
        """
        if self.strategy.name != "loop":
            try:
                return self._vectorised(self.strategy.name, tensors)
            except (Exception, _NeedsLoopError) as error:  # the loop raises any real fault again
                self.slowness = _first_line(error)
            if (units := len(tensors[0])) > 1:  # halve the batch, since a loop stores whole gradients
                raise DivergedError(torch.arange(units) < units // 2)
        self._watch(self._probe_gradient)
        self.losses = []
        each = [self._plain_gradient([t[unit] for t in tensors]) for unit in range(len(tensors[0]))]
        return {name: Listed(torch.stack([one.pop(name) for one in each])) for name in self._trained}

    def require_unchanged(self) -> None:
        """Refuse a module that changed its tensors, or that answers the probes otherwise than it did."""
        for name, tensor in named_tensors(self._objective):
            if not are_equal(tensor, self._tensors[id(tensor)]):
                raise rewrites_itself(name.removeprefix("model."))
        for probe, before in self._before.items():
            if not nearly_equal(before, probe(), 1e-5):
                raise keeps_state()

    def _quickest_strategy(self) -> Strategy:
        copied = {id(weights) for weights in throwaway_copy(self._objective, self._tensors).parameters()}
        if lost := [name for name, weights in self._trained.items() if id(weights) not in copied]:
            raise InputError(
                f"The layer that has {lost[0]!r} copies its weights in a way of its own, as a scripted or "
                "traced one does, so their gradients would be lost. Give the plain module."
            )
        row = [tensor[None, :1] for tensor in self._probe]
        whole = sum(p.nbytes for p in self._trained.values())
        with seeding_torch(Stream.from_seed(0)):
            try:
                gradients = self._vectorised("intercepted", row).values()
                listed_bytes = sum(g.gradients.nbytes for g in gradients if isinstance(g, Listed))
                return Strategy("intercepted", listed_bytes)
            except (Exception, _NeedsLoopError) as error:
                cause = _first_line(error)
            with suppress(Exception):
                self._vectorised("listed", row)
                return Strategy("listed", whole)
        return Strategy("loop", whole, cause)

    def _vectorised(self, name: str, tensors: Sequence[torch.Tensor]) -> Gradients:
        with quiet_vmap():
            return self._intercepted(tensors) if name == "intercepted" else self._listed(tensors)

    def _intercepted(self, tensors: Sequence[torch.Tensor]) -> Gradients:
        units, anchor = len(tensors[0]), torch.zeros((), requires_grad=True)
        plain = [weights.detach() for weights in self._trained.values()]
        stand_ins = [weights.expand(units, *weights.shape).requires_grad_() for weights in plain]
        uses, start = [Uses(weights.shape) for weights in plain], _generator_states(tensors[0].device)

        def on_branch() -> None:
            # Diverging units are rerun with new draws, which would bias a random branch to one side.
            if not all(map(torch.equal, start, _generator_states(tensors[0].device))):
                raise _NeedsLoopError("It branches on a value after a random draw.")
            self._watch(self._probe_loss)

        def mean_loss(rows: Sequence[torch.Tensor], *weights: torch.Tensor) -> torch.Tensor:
            known = dict(zip(map(id, weights), zip(plain, uses, strict=True), strict=True))
            return self._mean_loss(weights, rows, Interception(known, units, anchor, on_branch))

        with torch.enable_grad():
            losses = torch.vmap(mean_loss, randomness="different")(tensors, *stand_ins)
            loss, self.losses = losses.sum() + anchor, [losses.detach()]
        with no_autocast(loss.device), float32_products():
            _, *listed = torch.autograd.grad(loss, [anchor, *stand_ins], allow_unused=True)
            for record, gradients in zip(uses, listed, strict=True):
                if gradients is not None:
                    record.add_listed(gradients)
            by_name = {name: record.gradients() for name, record in zip(self._trained, uses, strict=True)}
        return {name: gradients for name, gradients in by_name.items() if gradients is not None}

    def _listed(self, tensors: Sequence[torch.Tensor]) -> Gradients:
        plain = [weights.detach() for weights in self._trained.values()]
        of_each_unit = torch.vmap(
            torch.func.grad_and_value(self._mean_loss), (None, 0), randomness="different"
        )
        with torch.no_grad():
            gradients, *self.losses = of_each_unit(plain, tensors)
        return dict(zip(self._trained, map(Listed.of, gradients), strict=True))

    def _mean_loss(
        self, weights: Sequence[torch.Tensor], rows: Sequence[torch.Tensor], watch: Interception | None = None
    ) -> torch.Tensor:
        tensors = self._tensors | dict(zip(self._ids, weights, strict=True))
        losses: torch.Tensor = throwaway_copy(self._objective, tensors)(rows, watch)
        return losses.mean()

    def _watch(self, probe: Callable[[], torch.Tensor]) -> None:
        if probe not in self._before:
            self._before[probe] = probe()

    def _probe_loss(self) -> torch.Tensor:
        with seeding_torch(Stream.from_seed(0)), torch.no_grad():
            return self._mean_loss(list(self._trained.values()), [t[:1] for t in self._probe]).double()

    def _probe_gradient(self) -> torch.Tensor:
        with seeding_torch(Stream.from_seed(0)):
            return torch.cat([part.flatten() for part in self._plain_gradient(self._probe).values()]).double()

    def _plain_gradient(self, rows: Sequence[torch.Tensor]) -> Tensors:
        weights = list(self._trained.values())
        with no_reentry():
            with torch.enable_grad(), differentiable(self._objective, rows[0].device):
                loss = self._mean_loss(weights, rows)
            self.losses.append(loss.detach()[None])
            if not loss.requires_grad:
                return {name: torch.zeros_like(p) for name, p in self._trained.items()}
            gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
        return {
            name: gradient.detach().to_dense()
            for name, gradient in zip(self._trained, gradients, strict=True)
        }


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _generator_states(device: torch.device) -> list[torch.Tensor]:
    return [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
