"""What a user can ask `fit` for. These values never import torch, so `--help` is quick."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from riskcert.errors import InputError, require_count, require_flag, require_number, require_probability

PriorName = Literal["auto", "data-free", "split", "private"]


def _require_optional_count(name: str, value: int | None) -> None:
    if value is not None:
        require_count(name, value)


@dataclass(frozen=True, kw_only=True)
class DataFreePrior:
    """A prior centred on the network's starting weights. Every unit is behind the bound."""


@dataclass(frozen=True, kw_only=True)
class SplitPrior:
    """A prior trained in the ordinary way on some units. Only the others are behind the bound.

    Args:
        fraction: The part of the units that trains the prior.
    """

    fraction: float = 0.5

    def __post_init__(self) -> None:
        require_probability("fraction", self.fraction)


@dataclass(frozen=True, kw_only=True)
class PrivatePrior:
    """A prior learnt from all units by noisy clipped gradient descent. They are all behind the bound too.

    This does not make the final model private.

    Args:
        rho: The descent's whole Renyi budget, steps / (2 z^2) at noise multiplier z. By default
            6 / units, for a price of about 100 nats, and less for a model with few weights.
        steps: Full-batch steps. By default, chosen from the model.
    """

    rho: float | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        if self.rho is not None:
            require_number("rho", self.rho, 1e-12, 1)
        _require_optional_count("steps", self.steps)


@dataclass(frozen=True, kw_only=True)
class PureDPPrior:
    """The user's own prior mean, which they declare epsilon-DP, with no delta, when one unit is replaced.

    Args:
        learn: Called once, as `learn(module, inputs, labels, units)`, with a copy of the network and three
            tensors that hold each counted row's encoded inputs, class index and unit index. It trains the
            module in place, or returns a module or a dict of its trained parameters.
        epsilon: The declared epsilon. riskcert cannot check it, and the certificate says so.
    """

    learn: Callable[..., Any]
    epsilon: float

    def __post_init__(self) -> None:
        if not callable(self.learn):
            raise InputError("learn must be a function, called as learn(module, inputs, labels, units).")
        require_number("epsilon", self.epsilon, 0, 1000)


PriorSettings = DataFreePrior | SplitPrior | PrivatePrior | PureDPPrior

NAMED_PRIORS: dict[str, PriorSettings] = {
    "data-free": DataFreePrior(),
    "split": SplitPrior(),
    "private": PrivatePrior(),
}


@dataclass(frozen=True, kw_only=True)
class PACBayes:
    """Train a Gaussian posterior on a PAC-Bayes bound, and certify a network drawn from it.

    Args:
        prior: Where the prior comes from. `auto` runs the routes that can pay at this size, a hold-out
            among them, charges for the choice and keeps the tightest.
        randomised: Certify the classifier that draws new weights for each prediction, not one network.
        draws: How many networks to draw; the best is kept and the choice is charged. By default, chosen
            from the model.
        steps: Training steps for the posterior. By default, chosen from the model.
        per_class: Also bound each class's error, with a fifth of the failure budget.
    """

    prior: PriorName | PriorSettings = "auto"
    randomised: bool = False
    draws: int | None = None
    steps: int | None = None
    per_class: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.prior, PriorSettings) and self.prior not in ("auto", *NAMED_PRIORS):
            raise InputError(
                f"prior is {self.prior!r}. Use 'auto', 'data-free', 'split' or 'private', or a value such "
                "as riskcert.PrivatePrior()."
            )
        require_flag("randomised", self.randomised)
        require_flag("per_class", self.per_class)
        _require_optional_count("draws", self.draws)
        _require_optional_count("steps", self.steps)
        if self.randomised and self.draws is not None:
            raise InputError("A randomised classifier keeps no drawn network. Leave out draws.")


@dataclass(frozen=True, kw_only=True)
class HoldOut:
    """Train on some units, and certify the network by its mistakes on the others.

    Args:
        hold_out: The part of the units that is held out. By default 0.3, falling to 0.1 on large data.
        steps: Training steps. By default, chosen from the model and the data's size.
        per_class: Also bound each class's error, with a fifth of the failure budget.
    """

    hold_out: float | None = None
    steps: int | None = None
    per_class: bool = True

    def __post_init__(self) -> None:
        require_flag("per_class", self.per_class)
        if self.hold_out is not None:
            require_probability("hold_out", self.hold_out)
        _require_optional_count("steps", self.steps)


Method = PACBayes | HoldOut
