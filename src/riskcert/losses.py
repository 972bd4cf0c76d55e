"""The usual losses, to give as `loss=`. Each takes logits, and counts a NaN among them as its worst value.

Logits have the classes on their last axis. With a label for each token, a row's loss is the mean over its
labels, leaving out any that is -100. A row with no other label has the worst loss.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from riskcert.engine.network.bounded_loss import Loss
from riskcert.engine.network.tokens import IGNORED
from riskcert.errors import InputError, require_count, require_number

__all__ = ["Loss", "absolute_error", "brier", "hamming", "log_loss", "token_error", "top_k"]


def token_error(*, shift: bool | None = None) -> Loss:
    """Make the part of a row's tokens that are wrong, each given the true ones before it. A tie is wrong.

    Args:
        shift: As in `Loss`.

    Returns:
        A loss from 0 to 1.
    """
    return Loss(top_k(1).function, name="token error", shift=shift)


def top_k(k: int, *, shift: bool | None = None) -> Loss:
    """Make the top-k error: whether `k` other classes score at least as high as the true one.

    Args:
        k: The number of guesses.
        shift: As in `Loss`.

    Returns:
        A loss from 0 to 1.
    """
    k = require_count("k", k)

    def missed(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return (~(logits < logits.gather(-1, labels))).sum(-1).gt(k) | logits.isnan().any(-1)

    return _over_labels(missed, f"top-{k} error", 1, shift)


def log_loss(most: float, *, shift: bool | None = None) -> Loss:
    """Make the cross-entropy in nats, clipped for each label. Its bound says nothing of the unclipped one.

    Args:
        most: The most that one label can cost.
        shift: As in `Loss`.

    Returns:
        A loss from 0 to `most`.
    """
    most = require_number("most", most, 1e-6, 1e6)

    def nats(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return -logits.log_softmax(-1).gather(-1, labels)[..., 0]

    return _over_labels(nats, f"log-loss clipped at {most:g}", most, shift)


def brier(classes: int = 2) -> Loss:
    """Make the Brier score: the squared error of one probability or, beyond two classes, the sum over all.

    Args:
        classes: How many there are, which fixes the range.

    Returns:
        A loss from 0 to 1 for two classes, and from 0 to 2 for more.
    """
    high = 1 if require_count("classes", classes, least=2) == 2 else 2

    def squares(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        if (found := logits.shape[-1]) != classes:
            raise InputError(f"The model scores {found} classes. Give brier(classes={found}).")
        truth = (torch.arange(classes) == labels).double()
        return (logits.double().softmax(-1) - truth).square().sum(-1) * high / 2

    return _over_labels(squares, "Brier score", high, None)


def hamming() -> Loss:
    """Make the part of a row's yes-or-no labels that are wrong. A logit above 0 means yes.

    Returns:
        A loss from 0 to 1.
    """

    def wrong(outputs: torch.Tensor, targets: Any) -> torch.Tensor:
        logits, truth = _paired(outputs, targets)
        mistakes = ((logits > 0) != (truth == 1)) | logits.isnan()
        return mistakes.double().where((truth == 0) | (truth == 1), torch.nan).mean(1)

    return Loss(wrong, name="Hamming loss")


def absolute_error(most: float) -> Loss:
    """Make the mean distance of a row's outputs from its targets, with each distance clipped.

    Args:
        most: The most that one output can cost, in the targets' units.

    Returns:
        A loss from 0 to `most`.
    """
    most = require_number("most", most, 1e-12, 1e12)

    def distance(outputs: torch.Tensor, targets: Any) -> torch.Tensor:
        predicted, truth = _paired(outputs, targets)
        distances = (predicted - truth).abs().nan_to_num(most).clamp(max=most)
        return distances.where(~truth.isnan(), torch.nan).mean(1).clamp(max=most)

    return Loss(distance, high=most, name=f"absolute error clipped at {most:g}")


def _over_labels(
    cost: Callable[[torch.Tensor, torch.Tensor], torch.Tensor], name: str, high: float, shift: bool | None
) -> Loss:
    """Make a loss from the cost of each label. One that is no class leaves its row's loss undefined."""

    def mean(outputs: torch.Tensor, targets: Any) -> torch.Tensor:
        logits = outputs[:, None] if outputs.ndim == 1 else outputs
        logits = functional.pad(logits, (1, 0)) if logits.shape[-1] == 1 else logits
        shape = logits.shape[:-1]
        if not torch.is_tensor(targets) or targets.numel() != shape.numel():
            raise _misfit(outputs, "one class for each set of logits, which are on the last axis")
        given = targets.reshape(shape).double()
        labels, is_scored = given.long().clamp(0, logits.shape[-1] - 1), given != IGNORED
        costs = cost(logits, labels[..., None]).double().nan_to_num(high).clamp(0, high)
        costs = costs.where(labels == given, torch.nan).where(is_scored, 0)
        total, count = (part[..., None].flatten(1).sum(1) for part in (costs, is_scored))
        return (total / count).where(count > 0, high).clamp(max=high)

    return Loss(mean, high=high, name=name, shift=shift)


def _paired(outputs: torch.Tensor, targets: Any) -> tuple[torch.Tensor, torch.Tensor]:
    if not torch.is_tensor(targets) or targets.numel() != outputs.numel():
        raise _misfit(outputs, "one target for each output")
    return outputs.double().reshape(len(outputs), -1), targets.double().reshape(len(outputs), -1)


def _misfit(outputs: torch.Tensor, needed: str) -> InputError:
    return InputError(f"A row's outputs have shape {tuple(outputs.shape[1:])}, and this loss needs {needed}.")
