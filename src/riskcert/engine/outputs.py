"""Run a user's module on their own rows, each alone, and judge what it gives."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional

from riskcert.data.units import Indices
from riskcert.engine.clipping.rows import Leaves, Rows
from riskcert.engine.draws import normal
from riskcert.engine.network.bounded_loss import BoundedLoss
from riskcert.engine.network.calling import logits_at, map_leaves
from riskcert.engine.network.inspection import (
    close,
    evaluated_copy,
    probe_rows,
    reaches_past_its_weights,
    refusing_tensors_of,
)
from riskcert.engine.network.isolation import map_alone
from riskcert.engine.network.network import Network, Tensors
from riskcert.engine.network.scoring import as_certified
from riskcert.engine.network.tokens import (
    are_tokens,
    causal_vocabulary,
    require_no_copying,
    with_decoder_inputs,
)
from riskcert.errors import InputError, failures_explained
from riskcert.randomness import Stream

_ROWS_AT_ONCE, _WEIGHTS_AT_ONCE, _LOGITS_AT_ONCE = 64, 2**22, 2**24
_NAME_A_LOSS = "To certify anything else, give a loss (loss=), such as one of riskcert.losses."


def as_network(module: nn.Module) -> Network:
    """Wrap a checked copy of a module whose rows have no fixed shape."""
    if not isinstance(module, nn.Module):
        raise InputError(f"model is a {type(module).__name__}. Give an nn.Module.")
    return Network(evaluated_copy(module), (), torch.float32, 0)


@dataclass(frozen=True, eq=False)
class ModuleOutputs:
    """A network at fixed weights or, with a `scale`, at weights that are drawn afresh for each row."""

    network: Network
    weights: torch.Tensor
    scale: torch.Tensor | None = None

    def inputs(self, rows: Rows, tensors: Sequence[torch.Tensor]) -> Any:
        """Give what the module sees of some rows. It has no labels, but for a decoder's earlier tokens."""
        return with_decoder_inputs(self.network.template, *rows.blind(tensors))

    def batches(
        self, rows: Rows, listed: Indices, stream: Stream | None = None
    ) -> Iterator[tuple[Indices, torch.Tensor, Any]]:
        """Yield places in `listed`, with their rows' outputs and targets. Each row is run alone."""
        network, stream = self.network, stream or Stream.from_seed(None)
        size = sum(tensor[0].numel() for tensor in rows.examples.tensors)
        most = _ROWS_AT_ONCE * (16 if network.size * size < 2**22 and not rows.is_lazy else 1)
        # Draws are replayed by `check`, so their batches must not depend on how the rows are held.
        most = most if self.scale is None else max(1, min(_ROWS_AT_ONCE, _WEIGHTS_AT_ONCE // network.size))

        def of_row(module: nn.Module, weights: Tensors, *row: torch.Tensor) -> torch.Tensor:
            return logits_at(module, weights, self.inputs(rows, [tensor[None] for tensor in row]))

        with network.guarded(self.weights) as module:
            for places, tensors in self._within_memory(rows, rows.batches(listed, most)):
                drawn = {}
                if self.scale is not None:
                    noise = normal(stream, len(places), network.size)
                    drawn = network.unflatten(self.weights + self.scale * noise)
                with failures_explained(), as_certified():
                    outputs = map_alone(of_row, module, drawn, *tensors)
                # A lone row's axis is easily squeezed away.
                yield places, outputs[:, 0] if outputs.shape[1:2] == (1,) else outputs, rows.blind(tensors)[1]

    def _within_memory(
        self, rows: Rows, batches: Iterator[tuple[Indices, Leaves]]
    ) -> Iterator[tuple[Indices, Leaves]]:
        """Split batches with a label for each token. No vocabulary is wider than the widest weight."""
        widest = max(max(weights.shape, default=1) for weights in self.network.template.parameters())
        for places, tensors in batches:
            labels, step = rows.blind([tensor[:1] for tensor in tensors])[1], len(places)
            if are_tokens(labels) and self.scale is None:
                step = max(1, _LOGITS_AT_ONCE // (widest * labels.numel() or 1))
            for at in range(0, len(places), step):
                yield places[at : at + step], [tensor[at : at + step] for tensor in tensors]

    def require_fixed(
        self, rows: Rows, *originals: nn.Module, gives_classes: bool, gives_risks: bool
    ) -> None:
        """Refuse a module whose outputs are not one function of a row and of the weights that it is given.

        A copy may still reach the weights of one of the `originals`, or its own by another way than their
        names.
        """
        network, row = self.network, [leaf[None].cpu() for leaf in rows.leaves(0)]
        moved = self.weights + 0.01 * normal(Stream.from_seed(0), network.size)

        def run(module: nn.Module, weights: Tensors) -> torch.Tensor:
            return logits_at(module, weights, self.inputs(rows, row))

        with failures_explained(), as_certified(), network.guarded(moved) as module:
            with ExitStack() as watches, (squashed := _Probabilities()):
                for original in originals:
                    watches.enter_context(refusing_tensors_of(original))
                first = run(module, {})
            again, handed = run(module, {}), run(network.copy_module(), network.unflatten(moved))
        if not close(first.reshape(1, -1), again.reshape(1, -1)):
            raise InputError(
                "The module gives different outputs for the same inputs in evaluation mode, so it is not "
                "one fixed network. Use nn.Dropout for dropout, and keep no state between calls."
            )
        if not close(first.reshape(1, -1), handed.reshape(1, -1)):
            raise reaches_past_its_weights()
        needs_logits = gives_risks or (gives_classes and first.numel() == 1)
        if needs_logits and any(first.data_ptr() == result.data_ptr() for result in squashed.results):
            raise InputError(
                f"The module ends in a sigmoid or a softmax, but scores must be logits. Remove it. "
                f"{_NAME_A_LOSS}"
            )

    def labelled_scores(
        self, rows: Rows, listed: Indices, stream: Stream | None = None
    ) -> tuple[NDArray[np.float64], Indices]:
        """Compute each listed row's class scores, and read its target as a class."""
        scores, labels = np.empty((len(listed), 0)), np.zeros(len(listed), np.int64)
        for places, outputs, targets in self.batches(rows, listed, stream):
            classes = (batch := class_scores(outputs)).shape[1]
            if scores.shape[1] not in (0, classes):
                raise InputError(
                    f"The rows have different numbers of scores, so those are not classes. {_NAME_A_LOSS}"
                )
            scores = scores if scores.shape[1] else np.empty((len(listed), classes))
            scores[places], labels[places] = batch.numpy(), _class_labels(targets, len(batch), classes)
        return scores, labels

    def losses(
        self, rows: Rows, listed: Indices, loss: BoundedLoss, stream: Stream | None = None
    ) -> NDArray[np.float64]:
        """Compute each listed row's named losses, as parts of their ranges."""
        loss = loss.settled(shift=self._predicts_next_tokens(rows))
        self._require_no_copying(rows, loss)
        losses = np.zeros((len(listed), len(loss.parts)))
        for places, outputs, targets in self.batches(rows, listed, stream):
            losses[places] = loss.of_rows(outputs, targets)
        return losses

    def _predicts_next_tokens(self, rows: Rows) -> bool:
        """Tell a causal language model on rows with `labels` from another head on such a model."""
        inputs, vocabulary = rows.examples.form[0], causal_vocabulary(self.network.template)
        if vocabulary is None or not (isinstance(inputs, dict) and "labels" in inputs):
            return False
        ((_, logits, _),) = ModuleOutputs(self.network, self.weights).batches(rows, np.arange(1))
        return logits.ndim == 3 and logits.shape[-1] == vocabulary

    def _require_no_copying(self, rows: Rows, loss: BoundedLoss) -> None:
        def row(place: int) -> tuple[Any, Any]:
            return rows.blind([leaf[None].cpu() for leaf in rows.leaves(place)])

        def run(inputs: Any, labels: torch.Tensor) -> torch.Tensor:
            given = map_leaves(with_decoder_inputs(template, inputs, labels), copy.deepcopy)
            return logits_at(self.network.copy_module(self.weights), {}, given)

        if not are_tokens(row(0)[1]):
            return
        template, places = self.network.template, np.unique(np.linspace(0, len(rows) - 1, 32, dtype=int))
        with failures_explained(), as_certified():
            require_no_copying(template, run, list(map(row, places)), loss)


def require_logits(network: Network, *, argmax_only: bool) -> None:
    """Refuse a module that ends in a sigmoid or a softmax, unless only its largest output will be used."""
    with torch.no_grad(), (squashed := _Probabilities()):
        scores = network.run(network.copy_module(), {}, network.as_inputs(probe_rows(network)))
    tables = (
        result.reshape(len(scores), -1) for result in squashed.results if result.shape[:1] == scores.shape[:1]
    )
    is_squashed = any((table == scores[:, -1:]).all(0).any() for table in tables)
    has_one_output = not scores[:, 0].any()
    if is_squashed and (has_one_output or not argmax_only):
        raise InputError(
            "The module ends in a sigmoid or a softmax, but its scores are read as logits. Remove that, or "
            "give probability= a function that runs the module."
        )


class _Probabilities(torch.overrides.TorchFunctionMode):
    """A torch function mode that keeps the results of sigmoids and softmaxes."""

    def __init__(self) -> None:
        super().__init__()
        self.results: list[torch.Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") in ("sigmoid", "sigmoid_", "expit", "softmax"):
            self.results.append(result)
        return result


def class_scores(outputs: torch.Tensor) -> torch.Tensor:
    """Read outputs as a score for each class. One alone is the second class's, against 0 for the first."""
    if outputs.ndim > 2:
        raise InputError(
            f"A row's outputs have shape {tuple(outputs.shape[1:])}, so they are not class scores. "
            f"{_NAME_A_LOSS}"
        )
    scores = outputs.reshape(len(outputs), -1)
    return functional.pad(scores, (1, 0)) if scores.shape[1] == 1 else scores


def _class_labels(targets: Any, rows: int, classes: int) -> Indices:
    if torch.is_tensor(targets) and targets.numel() == rows:
        labels = targets.flatten().double().numpy()
        if ((labels % 1 == 0) & (labels >= 0) & (labels < classes)).all():
            return np.asarray(labels, np.int64)
    raise InputError(f"Each row needs a target that is one class, from 0 to {classes - 1}. {_NAME_A_LOSS}")
