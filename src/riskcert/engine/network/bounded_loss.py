"""A user's loss with values in [0, 1], which a certificate bounds in place of the 0-1 error."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from riskcert.engine.network.calling import map_leaves, tensors_in
from riskcert.engine.network.isolation import map_alone
from riskcert.errors import InputError

LossFunction = Callable[[torch.Tensor, Any], Any]
NamedLoss = LossFunction | Mapping[str, LossFunction] | None


class BoundedLoss(NamedTuple):
    name: str
    function: LossFunction

    @classmethod
    def of(cls, loss: NamedLoss) -> Self | None:
        """Read a function, which has its own name, or a dict that gives it one."""
        if loss is None:
            return None
        named = loss if isinstance(loss, Mapping) else {getattr(loss, "__name__", type(loss).__name__): loss}
        if len(named) != 1 or not all(map(callable, named.values())):
            raise InputError(
                "loss must be one function of outputs and targets, alone or as {'its name': function}."
            )
        ((name, function),) = named.items()
        return cls("unnamed" if name == "<lambda>" else str(name), function)

    def of_arrays(self, logits: NDArray[Any], labels: NDArray[np.int64]) -> NDArray[np.float64]:
        return self.of_rows(torch.tensor(logits), torch.tensor(labels))

    def of_rows(self, outputs: torch.Tensor, targets: Any) -> NDArray[np.float64]:
        """Compute each row's loss with no other row in sight, and refuse a value outside [0, 1]."""
        leaves = list(tensors_in(targets))

        def of_row(_: nn.Module, output: torch.Tensor, *others: torch.Tensor) -> torch.Tensor:
            given = iter(others)
            target = map_leaves(
                targets, lambda leaf: next(given)[None].clone() if torch.is_tensor(leaf) else leaf
            )
            return torch.as_tensor(self.function(output[None].clone(), target)).double()

        with torch.no_grad():
            by_row = map_alone(of_row, nn.Identity(), outputs, *leaves)
        if by_row.numel() != len(outputs):
            raise InputError(
                f"The loss {self.name!r} gives {by_row[0].numel()} values for a row. Return one for each row."
            )
        losses: NDArray[np.float64] = by_row.flatten().numpy()
        if not ((losses >= 0) & (losses <= 1)).all():
            raise InputError(
                f"The loss {self.name!r} is out of range on a row, and a bound needs every value "
                "to be from 0 to 1. Scale it by a fixed number, and clamp it."
            )
        return losses
