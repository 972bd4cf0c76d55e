"""The settings of ordinary training, which a hold-out and a split prior share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from riskcert.errors import InputError, require_number


@dataclass(frozen=True, kw_only=True)
class Training:
    """How a network is trained on the units that no bound counts.

    Args:
        train: Your own training, as `train(module, inputs, labels)`. It gets a copy of the module and only
            the units that it may see, and changes that copy or returns another like it, or its state dict.
        optimiser: For the built-in trainer, the name of a torch optimiser or, in Python, a function from
            parameters to one. By default AdamW, or L-BFGS for a linear model.
        learning_rate: Its first learning rate, which falls to 0. By default 0.003, which is too much for a
            pretrained network: try 0.00005.
    """

    train: Callable[..., Any] | None = None
    optimiser: str | Callable[..., Any] | None = None
    learning_rate: float | None = None

    def learner_options(self) -> dict[str, Any]:
        return {"function": self.train, "optimiser": self.optimiser, "learning_rate": self.learning_rate}

    def require_training(self) -> None:
        if not (self.train is None or callable(self.train)):
            raise InputError(f"train is {self.train!r}. Give a function train(module, inputs, labels).")
        if self.train is not None and (self.optimiser, self.learning_rate) != (None, None):
            raise InputError(
                "optimiser and learning_rate are for the built-in trainer. Leave out them or train."
            )
        if not (isinstance(self.optimiser, str | None) or callable(self.optimiser)):
            raise InputError("optimiser must be a name such as 'adam', or a function from parameters to one.")
        if self.learning_rate is not None:
            require_number("learning_rate", self.learning_rate, 0, 1e12, strict=True)
