"""Losses with a declared range, which a certificate bounds in place of the 0-1 error."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from riskcert.engine.network.calling import map_leaves, tensors_in
from riskcert.engine.network.handing import loss_of_logits
from riskcert.engine.network.isolation import map_alone
from riskcert.errors import InputError, require_flag

LossFunction = Callable[[torch.Tensor, Any], Any]


@dataclass(frozen=True)
class Loss:
    """A loss with a declared range. Its bound is in the same units, and is tighter if the range is narrow.

    Args:
        function: `function(logits, targets)` gives one value for each row.
        low: The least value that it can give, on any row.
        high: The greatest. Fix the range beforehand, and not from the values that you saw.
        name: What the certificate calls it. By default, the function's own name.
        shift: Hand the function each position's logits with the next position's label. None does so for a
            Hugging Face causal language model whose rows have `labels`, as its own loss does.

    Raises:
        InputError: If there is no function, or the range is empty or infinite.

    Examples:
        >>> Loss(lambda days, true: (days[:, 0] - true).abs().clamp(max=30), high=30, name="days off").high
        30.0
    """

    function: LossFunction
    _: KW_ONLY
    low: float = 0.0
    high: float = 1.0
    name: str = ""
    shift: bool | None = False

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(
                f"loss has a {type(self.function).__name__}. Give one of riskcert.losses or a function of "
                "outputs and targets: alone, in a list, or in a dict by name."
            )
        if not (
            all(isinstance(end, numbers.Real) for end in (self.low, self.high))
            and 0 < self.high - self.low < math.inf
        ):
            raise InputError(
                f"A loss's range is {self.low!r} to {self.high!r}. Give finite numbers that rise."
            )
        if self.shift is not None:
            require_flag("shift", self.shift)
        name = str(self.name or getattr(self.function, "__name__", type(self.function).__name__))
        vars(self).update(
            low=float(self.low), high=float(self.high), name=name.replace("<lambda>", "unnamed")
        )


NamedLoss = Loss | LossFunction | Sequence[Loss | LossFunction] | Mapping[str, Loss | LossFunction] | None


class BoundedLoss(NamedTuple):
    """The losses that one certificate bounds."""

    parts: tuple[Loss, ...]

    @classmethod
    def of(cls, loss: NamedLoss) -> Self | None:
        """Read one loss, a list of them, or a dict that names them. A bare function lies from 0 to 1."""
        if loss is None:
            return None
        if isinstance(loss, Mapping):
            parts = [replace(_declared(one), name=name) for name, one in loss.items()]
        else:
            parts = list(map(_declared, loss if isinstance(loss, list | tuple) else [loss]))
        if not parts or len({one.name for one in parts}) < len(parts):
            raise InputError("loss needs at least one loss, and a name for each. Give {'its name': loss}.")
        return cls(tuple(parts))

    def identity(self) -> str:
        """Describe the losses for a checkpoint. Older ones have the name of one loss from 0 to 1."""
        return ", ".join(
            one.name + f" from {one.low} to {one.high}" * ((one.low, one.high) != (0, 1))
            for one in self.parts
        )

    def settled(self, *, shift: bool) -> Self:
        """Decide for the losses that leave `shift` to the model."""
        return type(self)(
            tuple(replace(one, shift=shift) if one.shift is None else one for one in self.parts)
        )

    def of_arrays(self, logits: NDArray[Any], labels: NDArray[np.int64]) -> NDArray[np.float64]:
        return self.of_rows(torch.tensor(logits), torch.tensor(labels))

    def of_rows(self, outputs: torch.Tensor, targets: Any) -> NDArray[np.float64]:
        """Compute each row's losses, a column each, as parts of their ranges."""
        return np.stack([_scaled(one, _values(one, outputs, targets)) for one in self.parts], 1)


def _declared(loss: Any) -> Loss:
    if getattr(loss, "__module__", None) == "riskcert.losses" and "." not in loss.__qualname__:
        raise InputError(f"riskcert.losses.{loss.__name__} makes a loss. Call it, and give what it returns.")
    return loss if isinstance(loss, Loss) else Loss(loss)


def _values(loss: Loss, outputs: torch.Tensor, targets: Any) -> NDArray[np.float64]:
    """Compute each row's loss with no other row in sight."""
    if loss.shift:
        has_positions = torch.is_tensor(targets) and min(targets.ndim, outputs.ndim) > 1
        if not has_positions or targets.shape[1] > outputs.shape[1]:
            raise InputError(
                f"The loss {loss.name!r} shifts labels, so it needs one for each position's logits."
            )
        # A learnt prompt's positions come first, and have no labels.
        outputs, targets = outputs[:, -targets.shape[1] : -1], targets[:, 1:]

    def of_row(_: nn.Module, output: torch.Tensor, *others: torch.Tensor) -> torch.Tensor:
        given = iter(others)
        target = map_leaves(
            targets, lambda leaf: next(given)[None].clone() if torch.is_tensor(leaf) else leaf
        )
        return torch.as_tensor(loss_of_logits(loss.function, output[None].clone(), target)).double()

    with torch.no_grad():
        by_row = map_alone(of_row, nn.Identity(), outputs, *tensors_in(targets))
    if by_row.numel() != len(outputs):
        raise InputError(
            f"The loss {loss.name!r} gives {by_row[0].numel()} values for a row. Return one for each row."
        )
    return by_row.flatten().numpy()


def _scaled(loss: Loss, values: NDArray[np.float64]) -> NDArray[np.float64]:
    low, high = loss.low, loss.high
    # A clamp in float32 gives the float32 that is nearest to its limit.
    if not (
        (values >= min(low, float(np.float32(low)))) & (values <= max(high, float(np.float32(high))))
    ).all():
        raise InputError(
            f"The loss {loss.name!r} is out of range or undefined on a row, and a bound needs every value "
            f"to be from {low:g} to {high:g}. See that the targets suit it. If it is your own, clamp it, and "
            "declare that range with riskcert.losses.Loss."
        )
    upwards = 1 if (low, high) == (0, 1) else 1 + 2**-50  # more than the four roundings
    return ((values - low) / (high - low) * upwards).clip(0, 1)
