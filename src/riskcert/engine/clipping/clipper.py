"""The sum of the units' gradients, each clipped, so that no unit can move it by more than the clip."""

import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from riskcert.data.units import Indices, Units
from riskcert.engine.clipping.dense_pass import SmallStack, dense_sum, is_dense_stack
from riskcert.engine.clipping.gradients import Gradients, Listed, on_device, widened
from riskcert.engine.clipping.inspection import (
    inspect_objective,
    require_no_batch_state,
    require_no_gradient_hooks,
)
from riskcert.engine.clipping.interception import DivergedError
from riskcert.engine.clipping.objective import (
    ClassLoss,
    Examples,
    Loss,
    NeedsLoopError,
    Objective,
    is_stock_loss,
    unit_losses,
    unit_output_gradients,
)
from riskcert.engine.clipping.one_pass import lists_gradients, one_pass_gradients, plain_layers
from riskcert.engine.clipping.padding import Pad, Padding, padding_for
from riskcert.engine.clipping.parts import UnitParts
from riskcert.engine.clipping.per_unit import IsolatedGradients, Strategy
from riskcert.engine.clipping.rows import Leaves, alike
from riskcert.engine.draws import seeding_torch
from riskcert.engine.network.isolation import guarded_tensors, throwaway_copy
from riskcert.engine.network.network import Network, Tensors
from riskcert.engine.products import (
    LARGE,
    Precision,
    float32_products,
    no_autocast,
    pads_batches,
    uses_bfloat16,
)
from riskcert.errors import InputError, failures_explained
from riskcert.randomness import Stream

# Rounding must not carry a scaled gradient past the clip.
_MARGIN = 1 - 1e-6
_LARGEST_NORM = 1e18

# Gradients are quickest in parts that stay in the processor's cache.
_QUICKEST_BYTES = 128 * 2**20

# Under this name, which no weight can have, the units' losses travel with their gradients.
_LOSSES = "."

_Differentiate = Callable[[Leaves], Gradients]
ClippingPath = Literal["dense", "one-pass", "vmap", "loop"]


class ClippedSum(NamedTuple):
    """A sum and, in no set order, the norm that each unit added, whether that was clipped, and any loss."""

    total: Tensors
    norms: NDArray[np.float64]
    is_clipped: NDArray[np.bool_]
    losses: NDArray[np.float64]


@dataclass(eq=False)
class _Sum:
    """A clipped sum in progress. With `is_measured`, it notes the norm that each unit adds."""

    trained: Tensors
    units: Indices
    clip: float
    shrink: NDArray[np.float64] | None
    is_measured: bool
    added: Tensors = field(default_factory=dict)
    measured: list[tuple[NDArray[np.float64], NDArray[np.bool_]]] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)

    @property
    def device(self) -> torch.device:
        return next(iter(self.trained.values())).device

    def total(self) -> Tensors:
        """Give the sum for every trained weight, which is zero for one that no unit used."""
        added = self.added
        return {n: added[n] if n in added else widened(torch.zeros_like(p)) for n, p in self.trained.items()}

    def add_parts(self, differentiate: _Differentiate, parts: Iterator[tuple[Indices, list[Leaves]]]) -> None:
        """Clip and add each part's gradients. A part is split if its units take different branches."""
        for part in parts:
            waiting = [part]
            while waiting:
                chosen, pieces = waiting.pop()
                try:
                    gradients = _of_pieces(differentiate, pieces)
                except DivergedError as branch:
                    for side in (branch.taken.cpu(), ~branch.taken.cpu()):
                        waiting.append((chosen[side.numpy()], [[t[side] for t in pieces[0]]]))
                    continue
                if isinstance(losses := gradients.pop(_LOSSES, None), Listed):
                    self.losses += losses.gradients.flatten()[: len(chosen)].tolist()
                with no_autocast(self.device), float32_products():
                    self._add_clipped(gradients, chosen)

    def factors(
        self, units: Indices, device: torch.device, squares: NDArray[np.float64]
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Compute each gradient's clipping factor, and a mask of the usable gradients if not all are."""
        norms = np.sqrt(squares)
        limits = _MARGIN * self.clip * (1 if self.shrink is None else self.shrink[units])
        usable, factors = norms < _LARGEST_NORM, np.zeros(len(norms))  # padding keeps a factor of 0
        factors[: len(units)] = limits / np.fmax(norms[: len(units)], limits + 1e-300)
        if self.is_measured:
            added = np.where(usable[: len(units)], np.fmin(norms[: len(units)], limits), 0)
            self.measured.append((added, added >= limits))
        if usable.all():
            return on_device(torch.from_numpy(factors), device), None
        return on_device(torch.from_numpy(factors * usable), device), torch.from_numpy(usable).to(device)

    def _add_clipped(self, gradients: Gradients, units: Indices) -> None:
        """Add the units' gradients, and empty `gradients` as that goes, to free its memory."""
        squares = [part.squared_norms() for part in gradients.values()] or [
            torch.from_numpy(np.zeros(len(units)))
        ]
        factors, usable = self.factors(units, self.device, torch.stack(squares).sum(0).cpu().numpy())
        while gradients:
            name, part = gradients.popitem()
            self.added[name] = part.weighted_sum(factors, usable, self.added.get(name))


class Clipper:
    """A calculator of clipped gradient sums at the model's present weights.

    Unit `u` owns the rows `starts[u]` to `starts[u + 1]`, and its gradient is that of their mean loss.
    `shrink` lowers each unit's clip, by a factor in [0, 1]. With `load`, `examples` has only the form of a
    row, and each row is loaded as a list of its views, which are padded as `pad` says.
    """

    def __init__(
        self,
        model: nn.Module,
        loss: Loss,
        examples: Examples,
        starts: Indices,
        *,
        shrink: torch.Tensor | None = None,
        load: Callable[[int], list[Leaves]] | None = None,
        pad: Pad = None,
        memory_limit: float = 512,
        precision: Precision = "float32",
    ) -> None:
        if not isinstance(model, nn.Module) or not callable(loss):
            raise InputError("Give an nn.Module, and then a function loss_fn(outputs, targets).")
        self.model, self.units = model, len(starts) - 1
        self._loss, self._examples, self._objective = loss, examples, Objective(model, loss, examples)
        self._shrink = None if shrink is None else shrink.double().clamp(0, 1).numpy()
        self._use_bfloat16 = uses_bfloat16(precision)
        self._probe, row_bytes = inspect_objective(self._objective, examples)
        self.padding = Padding({}) if load is None else padding_for(self._objective, examples, pad)
        self._device = next(model.parameters()).device
        self._parts = UnitParts(starts, row_bytes, memory_limit * 2**20, is_on_cpu=self._device.type == "cpu")
        self._strategies: dict[tuple[str, ...], Strategy] = {}  # for each set of trained weights
        self._has_plain_loss = True  # until vmap fails on the loss
        self.slowness = ""  # why the last sum took units one at a time, if it did
        self._load, self._starts = load, starts
        self.path: ClippingPath | None = None  # that of the last sum
        self.is_summing = False
        self.notes_losses = False  # for `measured_sum`
        self._settled: Tensors | None = None
        self._stack: SmallStack | None = None
        targets = examples.tensors[-1]
        is_index = (
            load is None and examples.has_one_target and targets.dtype == torch.int64 and targets.ndim == 1
        )
        self._label_range = (int(targets.min()), int(targets.max())) if is_index and len(targets) else None

    def settle(self, batch_size: float) -> bool:
        """Say if the model is a small dense stack. If so, later sums see no change but in its values."""
        require_no_gradient_hooks(trained := self.trained())
        layers, inputs = self._plain_layers(trained), self._examples.tensors[0]
        loss = self._dense_loss(layers) if layers else None
        if layers and loss and SmallStack.suits(trained.values(), inputs, batch_size):
            self._stack = SmallStack(layers, inputs, self._examples.tensors[-1], loss)
            self._settled, self.path = trained, "dense"
        return self._stack is not None

    def trained(self) -> Tensors:
        if self._settled:
            return self._settled
        return {name: p for name, p in self.model.named_parameters() if p.requires_grad}

    def sum(
        self, units: Indices, clip: float, dropout: Stream | None = None, trained: Tensors | None = None
    ) -> Tensors:
        """Sum the clipped gradients of the listed units, which must be distinct.

        `dropout` seeds whatever is random in the model. `trained` saves listing the weights again.
        """
        return self._sum(units, clip, dropout, trained or self.trained(), is_measured=False).total()

    def measured_sum(self, units: Indices, clip: float, dropout: Stream | None = None) -> ClippedSum:
        """Do as `sum` does, and also give what each unit added. Those norms are not private."""
        summed = self._sum(units, clip, dropout, self.trained(), is_measured=True)
        norms, is_clipped = zip((np.zeros(0), np.zeros(0, bool)), *summed.measured, strict=True)
        return ClippedSum(
            summed.total(), np.concatenate(norms), np.concatenate(is_clipped), np.array(summed.losses)
        )

    def replace_inputs(self, inputs: torch.Tensor) -> None:
        """Read these in place of the rows' one tensor of inputs, whose shape and order they must have."""
        self._examples = replace(self._examples, tensors=(inputs, *self._examples.tensors[1:]))

    def probe_losses(self, model: nn.Module) -> torch.Tensor:
        """Compute the losses of a copy of a module like the model, on the rows that probed the model."""
        device, objective = next(model.parameters()).device, Objective(model, self._loss, self._examples)
        with seeding_torch(Stream.from_seed(0)), torch.no_grad():
            trial = throwaway_copy(objective, guarded_tensors(objective))
            losses: torch.Tensor = trial([tensor.to(device) for tensor in self._probe])
        return losses

    def _sum(
        self, units: Indices, clip: float, dropout: Stream | None, trained: Tensors, *, is_measured: bool
    ) -> _Sum:
        if self._stack and len(units):
            summed = _Sum(trained, units, clip, self._shrink, is_measured)
            sums = self._stack.sums(self._starts[units], partial(summed.factors, units, summed.device))
            summed.added = {name: sums[id(weights)] for name, weights in trained.items()}
            return summed
        # Layers may have been unfrozen, hooked or put in training mode since the last call.
        require_no_gradient_hooks(trained)
        if (device := next(iter(trained.values())).device) != self._device:
            self._move_to(device)
        layers = self._plain_layers(trained)
        is_fixed = (
            layers is not None
            and self._load is None
            and is_stock_loss(self._loss, self._examples)
            and nn.Dropout not in map(type, layers)
        )
        seeded = nullcontext() if dropout is None or is_fixed else seeding_torch(dropout)
        with_gradients = torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext()
        empty_sum = partial(_Sum, trained, units, clip, self._shrink, is_measured)
        self.is_summing = True
        try:
            with seeded, with_gradients:
                if layers is not None:
                    if not self.notes_losses and (loss := self._dense_loss(layers)) is not None:
                        return self._dense_sum(empty_sum(), layers, loss)
                    with suppress(NeedsLoopError):
                        return self._one_pass_sum(empty_sum(), layers)
                    self._has_plain_loss = False
                return self._isolated_sum(empty_sum())
        finally:
            self.is_summing = False

    def _move_to(self, device: torch.device) -> None:
        """Follow a model that has been moved, where other operations may suit vmap."""
        self._device, self._probe = device, [tensor.to(device) for tensor in self._probe]
        self._parts.is_on_cpu = device.type == "cpu"
        self._strategies.clear()

    def _isolated_sum(self, summed: _Sum) -> _Sum:
        require_no_batch_state(self._objective)
        names = tuple(summed.trained)
        isolated = IsolatedGradients(
            self._objective, summed.trained, self._probe, self._strategies.get(names)
        )
        self._strategies[names] = isolated.strategy
        # Use the largest parts that fit: running the module's Python costs more than cache misses do.
        parts = self._loaded(summed, lambda _: isolated.strategy.listed_bytes, sys.maxsize, pads=False)

        def with_losses(tensors: Leaves) -> Gradients:
            return isolated(tensors) | {_LOSSES: Listed(torch.cat(isolated.losses))}

        with failures_explained():
            summed.add_parts(with_losses if self.notes_losses else isolated, parts)
            isolated.require_unchanged()
        self.path, self.slowness = "loop" if isolated.slowness else "vmap", isolated.slowness
        return summed

    def _dense_sum(self, summed: _Sum, layers: list[nn.Module], loss: ClassLoss) -> _Sum:
        self.path = "dense"
        trained, added, device = summed.trained, summed.added, summed.device
        pads = pads_batches(self._use_bfloat16) and any(p.numel() >= LARGE for p in trained.values())
        with no_autocast(device), float32_products():
            for chosen, rows in self._parts(summed.units, lambda _: 0, _QUICKEST_BYTES, pads=pads):
                inputs, labels = self._examples.take(rows.view(-1), device)
                factors = partial(summed.factors, chosen, device)
                sums = dense_sum(
                    layers, inputs.flatten(1), labels, loss, factors, use_bfloat16=self._use_bfloat16
                )
                for name, weights in trained.items():
                    added[name] = added[name].add_(sums[id(weights)]) if name in added else sums[id(weights)]
        return summed

    def _one_pass_sum(self, summed: _Sum, layers: list[nn.Module]) -> _Sum:
        self.path = "one-pass"
        trained = summed.trained

        def differentiate(tensors: Leaves) -> Gradients:
            noted: Gradients = {}

            def of_loss(outputs: torch.Tensor) -> torch.Tensor:
                if self.notes_losses:
                    noted[_LOSSES] = Listed(unit_losses(self._loss, self._examples, tensors, outputs))
                return unit_output_gradients(self._loss, self._examples, tensors, outputs)

            with no_autocast(summed.device):
                by_id = one_pass_gradients(layers, tensors[0], of_loss, use_bfloat16=self._use_bfloat16)
            return {name: by_id[id(parameter)] for name, parameter in trained.items()} | noted

        def listed_bytes(rows: int) -> int:
            is_listed = lists_gradients(layers, self._examples.tensors[0].ndim, rows)
            return is_listed * sum(p.nbytes for p in trained.values())

        pads = any(p.ndim > 2 or p.numel() >= LARGE for p in trained.values())
        summed.add_parts(differentiate, self._loaded(summed, listed_bytes, _QUICKEST_BYTES, pads=pads))
        return summed

    def _loaded(
        self, summed: _Sum, listed_bytes: Callable[[int], int], quickest: int, *, pads: bool
    ) -> Iterator[tuple[Indices, list[Leaves]]]:
        """Yield the units in parts that fit in memory, each with its tensors as `alike` gives them."""
        units, device = summed.units, summed.device
        if (load := self._load) is None:
            for chosen, rows in self._parts(units, listed_bytes, quickest, pads=pads):
                yield chosen, [self._examples.take(rows, device)]
            return
        usual = max(sum(tensor[0].numel() for tensor in self._examples.tensors), 1)

        def most(unit: Leaves) -> int:
            length = max(sum(tensor.numel() for tensor in unit) / usual, len(unit[0]))
            return self._parts.most(length, listed_bytes(len(unit[0])), quickest)

        starts = self._starts
        views = ((u, [view for row in range(starts[u], starts[u + 1]) for view in load(row)]) for u in units)
        loaded = ((unit, list(map(self.padding, rows))) for unit, rows in views)
        for chosen, pieces in alike(loaded, most):
            yield chosen, [[tensor.to(device) for tensor in piece] for piece in pieces]

    def _plain_layers(self, trained: Tensors) -> list[nn.Module] | None:
        has_state = (
            isinstance(self._loss, nn.Module) and type(self._loss).__module__ != "torch.nn.modules.loss"
        )
        if has_state or not self._has_plain_loss or not self._examples.has_one_input:
            return None
        return plain_layers(self.model, self._examples.tensors[0].ndim, trained.values())

    def _dense_loss(self, layers: list[Any]) -> ClassLoss | None:
        """Return the loss for `dense_sum`, or None if the model or the loss is not simple enough."""
        inputs, loss = self._examples.tensors[0], cast(Any, self._loss)
        is_flat = inputs.ndim == 2 or type(layers[0]) is nn.Flatten
        if not (self._parts.has_one_row_each and self._label_range and is_flat and is_dense_stack(layers)):
            return None
        if isinstance(loss, ClassLoss):
            return loss
        is_usual = (
            is_stock_loss(self._loss, self._examples) and not loss.label_smoothing and loss.ignore_index < 0
        )
        low, high = self._label_range
        return ClassLoss() if is_usual and 0 <= low <= high < layers[-1].out_features > 1 else None


def _of_pieces(differentiate: _Differentiate, pieces: list[Leaves]) -> Gradients:
    """Compute a part's gradients. Several pieces are the rows of one unit, which must be clipped whole."""
    if len(pieces) == 1:
        return differentiate(pieces[0])
    rows, total = sum(piece[0].shape[1] for piece in pieces), dict[str, torch.Tensor]()
    for piece in pieces:
        share = on_device(torch.tensor([piece[0].shape[1] / rows], dtype=torch.float64), piece[0].device)
        for name, part in differentiate(piece).items():
            part.squared_norms()
            total[name] = part.weighted_sum(share, None, total.get(name))
    return {name: Listed(gradient[None]) for name, gradient in total.items()}


def class_clipper(
    network: Network, module: nn.Module, units: Units, *, lmax: float | None = None, **options: Any
) -> Clipper:
    """Build a clipper for cross-entropy.

    A class's weight scales its clip as well as its loss, or clipping would undo it.
    """
    examples = Examples.of(
        network.parted(network.as_inputs(units.inputs, copy=False)), torch.tensor(units.labels)
    )
    if units.class_weights is None:
        return Clipper(module, ClassLoss(lmax=lmax), examples, units.starts, **options)
    weights = np.array(units.class_weights) / max(units.class_weights)
    shrink = torch.tensor(np.add.reduceat(weights[units.labels], units.starts[:-1]) / units.sizes)
    loss = ClassLoss(torch.tensor(weights), lmax)
    return Clipper(module, loss, examples, units.starts, shrink=shrink, **options)
