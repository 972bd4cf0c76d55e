"""A model, its loss and its rows, joined so that they give a loss for each row and its gradient."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from riskcert.engine.draws import uniform
from riskcert.engine.network.calling import RAGGED_FIX, call, logits_of, map_leaves, own_loss, tensors_in
from riskcert.engine.network.dense import is_altered
from riskcert.engine.network.handing import loss_of_outputs
from riskcert.engine.network.isolation import vectorised
from riskcert.errors import InputError
from riskcert.randomness import Stream


class Slot(int):
    """Stands for one of the tensors that have a row axis."""


@dataclass(frozen=True, eq=False)
class Examples:
    """Inputs and targets, taken apart: `tensors` hold all the data, and `form` is the same for every row."""

    tensors: tuple[torch.Tensor, ...]
    form: tuple[Any, Any]

    @classmethod
    def of(cls, inputs: Any, targets: Any) -> Self:
        """Take apart inputs and targets, which may be nested in dicts and tuples."""
        pair = map_leaves((inputs, targets), _as_leaf)
        sizes = [len(leaf) for leaf in tensors_in(pair) if leaf.ndim]
        if not sizes:
            raise InputError("The inputs hold no rows. Give a tensor, or a dict or tuple of tensors.")
        # Only position ids may lack the row axis, and they hold no data.
        rows = next((len(t) for t in tensors_in(pair[::-1]) if t.ndim and not _counts_up(t)), None)
        rows = sizes[-1] if rows is None else rows
        _require_plain_positions(list(tensors_in(pair[0])), rows)
        tensors: list[torch.Tensor] = []

        def place(leaf: Any) -> Any:
            if not isinstance(leaf, torch.Tensor):
                return leaf
            if leaf.ndim and len(leaf) == rows:
                tensors.append(leaf.detach())
                return Slot(len(tensors) - 1)
            if _counts_up(leaf):
                return leaf
            raise InputError(
                f"A tensor of shape {tuple(leaf.shape)} is among inputs and targets of {rows} rows. Put the "
                "rows on the first axis of every tensor, and keep what all rows share in the model. "
                f"Offsets, as an EmbeddingBag takes, run across rows. {RAGGED_FIX}"
            )

        form = map_leaves(pair, place)
        return cls(tuple(tensors), form)

    def __len__(self) -> int:
        return len(self.tensors[0])

    @property
    def has_one_input(self) -> bool:
        return isinstance(self.form[0], Slot)

    @property
    def has_one_target(self) -> bool:
        return isinstance(self.form[1], Slot)

    def reordered(self, rows: Any) -> Self:
        return replace(self, tensors=tuple(tensor[rows] for tensor in self.tensors))

    def take(self, rows: torch.Tensor, device: torch.device) -> list[torch.Tensor]:
        """Copy the listed rows to the device, with the axes of `rows` in front."""
        flat = rows.flatten()
        taken = [tensor.index_select(0, flat.to(tensor.device)).to(device) for tensor in self.tensors]
        return taken if rows.ndim == 1 else [tensor.view(*rows.shape, *tensor.shape[1:]) for tensor in taken]

    def assemble(self, tensors: Sequence[torch.Tensor]) -> tuple[Any, Any]:
        """Rebuild inputs and targets in their given form, as copies, since a module may change them."""

        def fill(leaf: Any) -> Any:
            leaf = tensors[leaf] if isinstance(leaf, Slot) else leaf
            return leaf.clone().to(tensors[0].device) if isinstance(leaf, torch.Tensor) else leaf

        inputs, targets = map_leaves(self.form, fill)
        return inputs, targets

    def made_up(self, rows: int) -> Self:
        """Make up rows of the same shapes and types, which owe nothing to the data."""
        stream = Stream.from_seed(0)

        def like(tensor: torch.Tensor) -> torch.Tensor:
            values = uniform(stream, rows, *tensor.shape[1:])
            if not tensor.is_floating_point():
                values = values > 0.4
                # An attention mask needs something to attend to, and a class-weighted loss two classes.
                values.view(rows, -1)[:, :1] = (
                    True if values[0].numel() > 1 else torch.arange(rows, device="cpu")[:, None] % 2
                )
            return values.to(tensor.dtype)

        return replace(self, tensors=tuple(map(like, self.tensors)))


def _counts_up(tensor: torch.Tensor) -> bool:
    if tensor.is_floating_point() or tensor.ndim == 0 or tensor.shape[-1] != tensor.numel():
        return False
    return tensor.numel() > 0 and torch.equal(
        tensor.flatten().cpu().long(), torch.arange(tensor.numel(), device="cpu")
    )


def _require_plain_positions(inputs: Sequence[torch.Tensor], rows: int) -> None:
    counts = any(tensor.shape == (rows,) and _counts_up(tensor) for tensor in inputs)
    if counts and rows > 1 and any(rows in tensor.shape[1:] for tensor in inputs):
        raise InputError(
            f"An input counts from 0 to {rows - 1}, and could be shared positions or one id for each row. "
            f"Give it shape (1, {rows}) for positions, or ({rows}, 1) for ids."
        )


def _as_leaf(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return torch.tensor(value, device="cpu")
    if value is None or isinstance(value, torch.Tensor):
        return value
    # Any other value cannot be cut into rows, so every unit's gradient would see all of it.
    raise InputError(
        f"The inputs or targets hold a {type(value).__name__}. Give tensors with the rows on their first "
        "axis, alone or in a dict or tuple."
    )


# loss(outputs, targets) has one entry for each row.
Loss = Callable[[Any, Any], torch.Tensor]


class ClassLoss:
    """Cross-entropy, with a fixed weight for each class. No row's loss can depend on another row.

    With `lmax`, it is the bounded cross-entropy of a Gibbs law.
    """

    def __init__(self, weights: torch.Tensor | None = None, lmax: float | None = None) -> None:
        self._weights, self._floor = weights, None if lmax is None else math.exp(-lmax)
        self.is_plain = weights is None and lmax is None

    def output_gradients(self, outputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Compute the gradient of each row's loss with respect to its outputs."""
        scores = outputs.reshape(len(labels), -1)
        padded = functional.pad(scores, (1, 0)) if scores.shape[1] == 1 else scores
        output_gradients = padded.softmax(1).scatter_add_(
            1, labels[:, None], padded.new_full((len(labels), 1), -1)
        )
        if self._floor is not None:
            kept = (1 - 2 * self._floor) * padded.softmax(1).gather(1, labels[:, None])
            output_gradients *= kept / (self._floor + kept)
        if self._weights is not None:
            output_gradients *= self._weights.to(output_gradients)[labels, None]
        return (output_gradients if padded is scores else output_gradients[:, 1:]).reshape(outputs.shape)

    def __call__(self, outputs: Any, labels: torch.Tensor) -> torch.Tensor:
        scores = logits_of(outputs).reshape(len(labels), -1)
        if scores.shape[1] == 1:  # the second class's score, against 0 for the first
            scores = functional.pad(scores, (1, 0))
        weights = None if self._weights is None else self._weights.to(scores)
        if self._floor is None:
            return functional.cross_entropy(scores, labels, weights, reduction="none")
        kept = (1 - 2 * self._floor) * scores.softmax(1).gather(1, labels[:, None])[:, 0]
        losses = -torch.log(self._floor + kept)
        return losses if weights is None else losses * weights[labels]


class Objective(nn.Module):
    """A model and its loss as one module, which gives a loss for each row.

    Copying it copies the model, and the loss too if that is a module, which may have state.
    """

    def __init__(self, model: nn.Module, loss: Loss, examples: Examples) -> None:
        super().__init__()
        self.model = model
        # deepcopy shares functions, and so also the objects that they refer to.
        self.loss = loss if isinstance(loss, nn.Module) else lambda *pair: loss(*pair)
        self._assemble: Callable[..., tuple[Any, Any]] = lambda tensors: examples.assemble(tensors)

    def forward(self, tensors: Sequence[torch.Tensor], watch: Any = None) -> torch.Tensor:
        inputs, targets = self._assemble(tensors)
        with watch or nullcontext():
            outputs, rows = call(self.model, inputs), len(tensors[0])
            if (
                rows == 1
                or own_loss(outputs) is None
                or loss_of_outputs(self.loss, outputs, targets) is not own_loss(outputs)
            ):
                return row_losses(self.loss, outputs, targets, rows)
            # A module's own loss is a mean over its batch, so each row is run alone.
            return torch.cat([self([tensor[row : row + 1] for tensor in tensors]) for row in range(rows)])


def row_losses(loss: Loss, outputs: Any, targets: Any, rows: int) -> torch.Tensor:
    """Evaluate the loss, and refuse it unless it gives one value for each row."""
    losses = loss_of_outputs(loss, outputs, targets)
    # A module that calls squeeze() drops the row axis from a batch of one.
    if not isinstance(losses, torch.Tensor) or losses.numel() != rows:
        form = f"shape {tuple(losses.shape)}" if isinstance(losses, torch.Tensor) else type(losses).__name__
        raise InputError(
            f"The loss of {rows} rows has {form}, so it couples units or has more than one value for each. "
            f"Return shape ({rows},): use reduction='none', give outputs and targets one shape, and sum "
            "over any other axes."
        )
    return losses.reshape(rows)


def keeps_state() -> InputError:
    """Build the error for a model or a loss that keeps state between calls."""
    return InputError(
        "The model or its loss gives another result each time that it sees the same rows, so one unit "
        "could affect the next. Keep no state between calls, and take randomness from torch."
    )


class NeedsLoopError(Exception):
    """The signal that vmap cannot run the user's loss, so units must be taken in a loop."""


def is_stock_loss(loss: Any, examples: Examples) -> bool:
    """Tell whether the loss is known to treat each row alone, given one tensor of targets."""
    if type(loss) is not nn.CrossEntropyLoss:
        return isinstance(loss, ClassLoss)
    is_plain = loss.reduction == "none" and loss.weight is None and not is_altered(loss)
    return is_plain and examples.has_one_target


def unit_output_gradients(
    loss: Loss, examples: Examples, tensors: Sequence[torch.Tensor], outputs: torch.Tensor
) -> torch.Tensor:
    """Compute the gradient of each unit's mean loss with respect to the outputs.

    The tensors' first two axes are (unit, row). A user's loss sees one unit at a time.
    """
    units, rows = tensors[0].shape[:2]
    if isinstance(loss, ClassLoss):
        return loss.output_gradients(outputs, tensors[1].flatten()) / rows
    if is_stock_loss(loss, examples):
        losses = row_losses(loss, outputs.requires_grad_(), tensors[1].flatten(0, 1), units * rows)
        return torch.autograd.grad(losses, outputs, torch.full_like(losses, 1 / rows))[0]

    def mean_loss(scores: torch.Tensor, targets: Any) -> torch.Tensor:
        return row_losses(loss, scores.clone(), targets, rows).mean()

    def of_unit(_: nn.Module, scores: torch.Tensor, *others: torch.Tensor) -> Any:
        return torch.func.grad(mean_loss)(scores, examples.assemble([scores, *others])[1])

    by_unit = outputs.unflatten(0, (units, rows))
    try:
        with torch.no_grad():
            return vectorised(of_unit, nn.Identity(), by_unit, *tensors[1:]).flatten(0, 1)
    except Exception as error:  # a true fault will recur in the loop
        raise NeedsLoopError from error


def unit_losses(
    loss: Loss, examples: Examples, tensors: Sequence[torch.Tensor], outputs: torch.Tensor
) -> torch.Tensor:
    """Compute each unit's mean loss, from the arguments of `unit_output_gradients`."""
    units, rows = tensors[0].shape[:2]

    def of_unit(_: nn.Module, scores: torch.Tensor, *others: torch.Tensor) -> torch.Tensor:
        return row_losses(loss, scores.clone(), examples.assemble([scores, *others])[1], rows).mean()

    try:
        with torch.no_grad():
            if is_stock_loss(loss, examples):
                return loss(outputs, tensors[1].flatten(0, 1)).view(units, rows).mean(1)
            return vectorised(of_unit, nn.Identity(), outputs.unflatten(0, (units, rows)), *tensors[1:])
    except Exception as error:  # a true fault will recur in the loop
        raise NeedsLoopError from error
