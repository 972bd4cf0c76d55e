"""Where a prior may come from. These values never import torch, so `--help` is quick."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from riskcert.errors import (
    InputError,
    require_flag,
    require_number,
    require_optional_count,
    require_probability,
)
from riskcert.methods.settings.base import inherit_args
from riskcert.methods.settings.training import Training
from riskcert.theory.bounds.gibbs import require_lmax, require_tau

PriorName = Literal["auto", "data-free", "split", "private", "gibbs"]

# The list from which a prior's scale is chosen.
MULTIPLIERS = tuple(2 ** (step / 4) for step in range(-28, 16))


@dataclass(frozen=True, kw_only=True)
class DataFreePrior:
    """A prior centred on the network's starting weights. Every unit is behind the bound."""

    name: ClassVar[str] = "data-free"


@dataclass(frozen=True, kw_only=True)
class SplitPrior(Training):
    """A prior trained in the ordinary way on some units. Only the others are behind the bound.

    Args:
        fraction: The part of the units that trains the prior.
    """

    name: ClassVar[str] = "split"

    fraction: float = 0.5

    def __post_init__(self) -> None:
        require_probability("fraction", self.fraction)
        self.require_training()


inherit_args(SplitPrior, Training)


@dataclass(frozen=True, kw_only=True)
class PrivatePrior:
    """A prior learnt from all units by noisy clipped gradient descent. They are all behind the bound too.

    This does not make the final model private.

    Args:
        rho: Fix the prior's privacy, as its whole Renyi budget: steps / (2 z^2) at noise multiplier z. The
            meter is then at most units x rho.
        steps: Full-batch steps. By default, up to 600 steps on samples of the units or, with `rho`, 40 full
            ones (20 unless the model is a dense stack).
        meter: Or plan the prior by its meter, in nats. The noise then falls as the gradients do. By default,
            chosen from the numbers of weights and units. The price always follows the measured meter.
    """

    name: ClassVar[str] = "private"

    rho: float | None = None
    steps: int | None = None
    meter: float | None = None

    def __post_init__(self) -> None:
        if self.rho is not None:
            require_number("rho", self.rho, 1e-12, 1)
        require_optional_count("steps", self.steps)
        if self.meter is not None:
            require_number("meter", self.meter, 1e-6, 1e9)
        if self.meter is not None and self.rho is not None:
            raise InputError("rho and meter are two ways to set the prior's noise. Give only one.")


@dataclass(frozen=True, kw_only=True)
class PureDPPrior:
    """The user's own prior mean, which they declare epsilon-DP, with no delta, when one unit is replaced.

    Args:
        learn: Called once, as `learn(module, inputs, labels, units)`, with a copy of the network and three
            tensors that hold each counted row's encoded inputs, class index and unit index. It trains the
            module in place, or returns a module or a dict of its trained parameters.
        epsilon: The declared epsilon. riskcert cannot check it, and the certificate says so.
    """

    name: ClassVar[str] = "pure-dp"

    learn: Callable[..., Any]
    epsilon: float

    def __post_init__(self) -> None:
        if not callable(self.learn):
            raise InputError("learn must be a function, called as learn(module, inputs, labels, units).")
        require_number("epsilon", self.epsilon, 0, 1000)


@dataclass(frozen=True, kw_only=True)
class GibbsPrior:
    """A prior centred on one draw from exp(-tau L~) N(start, scale^2), which is 2 tau lmax / units-DP.

    Args:
        tau: By default a fiftieth of the units, which makes epsilon 0.16.
        scale: The base's deviation. By default, three times each weight's natural scale.
        exact: Draw by rejection, which is certified, and not by SGLD, which is conditional. By default,
            where exp(tau lmax) tries are affordable.
        wasserstein: The declared 2-Wasserstein distance from SGLD's law to the exact one. Only a randomised
            classifier can be charged for one above 0.
        lmax: The most that the bounded cross-entropy can be.
        epochs: SGLD's passes over the data. By default at least 10, and at least 4,000 steps.
        batch_size: SGLD's rows in a step. By default 128, or a fifth of the units.
        step_size: SGLD's first step, as a part of 1 / (1 / scale^2 + tau).
    """

    name: ClassVar[str] = "gibbs"

    tau: float | None = None
    scale: float | None = None
    exact: bool | None = None
    wasserstein: float = 0.0
    lmax: float = 4.0
    epochs: int | None = None
    batch_size: int | None = None
    step_size: float = 0.1

    def __post_init__(self) -> None:
        require_gibbs_law(self, "The prior's ")
        require_flag("exact", self.exact or False)
        if require_number("wasserstein", self.wasserstein, 0, 1e12) and self.exact:
            raise InputError("An exact draw is at no Wasserstein distance. Leave out wasserstein or exact.")


def default_meter(weights: int, units: int) -> float:
    """Plan the meter of a linear model's private prior.

    The noise's harm falls as weights / meter, and the bound's margin rises as the root of meter / units. The
    power of the weights is fitted.
    """
    return float(min(0.011 * weights**0.6 * units ** (1 / 3), max(units / 120, 2)))


def require_gibbs_law(settings: Any, owner: str = "") -> None:
    """Check the settings that a Gibbs prior and a Gibbs posterior share."""
    if settings.tau is not None:
        require_tau(settings.tau, f"{owner}tau")
    if settings.scale is not None:
        require_number(f"{owner}scale", settings.scale, 1e-9, 1e9)
    require_lmax(settings.lmax)
    require_number(f"{owner}step_size", settings.step_size, 0, strict=True)
    require_optional_count(f"{owner}epochs", settings.epochs)
    require_optional_count(f"{owner}batch_size", settings.batch_size)


def require_prior(prior: object, *, randomised: bool) -> None:
    """Refuse an unknown prior, or a Wasserstein distance for a classifier that is not randomised."""
    if not isinstance(prior, PriorSettings) and prior not in ("auto", *NAMED_PRIORS):
        raise InputError(
            f"prior is {prior!r}. Use 'auto', 'data-free', 'split', 'private' or 'gibbs', or a value such "
            "as riskcert.PrivatePrior()."
        )
    if isinstance(prior, GibbsPrior) and prior.wasserstein and not randomised:
        raise InputError(
            "A Wasserstein distance cannot be charged to one drawn or annealed network. Certify the "
            "randomised classifier, use the sampler sgld, or leave out wasserstein."
        )


PriorSettings = DataFreePrior | SplitPrior | PrivatePrior | PureDPPrior | GibbsPrior

NAMED_PRIORS: dict[str, PriorSettings] = {
    prior.name: prior for prior in (DataFreePrior(), SplitPrior(), PrivatePrior(), GibbsPrior())
}
