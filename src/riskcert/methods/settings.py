"""What a user can ask `fit` for. These values never import torch, so `--help` is quick."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from riskcert.errors import InputError, require_count, require_flag, require_number, require_probability
from riskcert.theory.gibbs import require_lmax, require_tau

PriorName = Literal["auto", "data-free", "split", "private", "gibbs"]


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

    tau: float | None = None
    scale: float | None = None
    exact: bool | None = None
    wasserstein: float = 0.0
    lmax: float = 4.0
    epochs: int | None = None
    batch_size: int | None = None
    step_size: float = 0.1

    def __post_init__(self) -> None:
        _require_gibbs_law(self, "The prior's ")
        require_flag("exact", self.exact or False)
        if require_number("wasserstein", self.wasserstein, 0, 1e12) and self.exact:
            raise InputError("An exact draw is at no Wasserstein distance. Leave out wasserstein or exact.")


def _require_gibbs_law(settings: "Gibbs | GibbsPrior", owner: str = "") -> None:
    if settings.tau is not None:
        require_tau(settings.tau, f"{owner}tau")
    if settings.scale is not None:
        require_number(f"{owner}scale", settings.scale, 1e-9, 1e9)
    require_lmax(settings.lmax)
    require_number(f"{owner}step_size", settings.step_size, 0, strict=True)
    _require_optional_count(f"{owner}epochs", settings.epochs)
    _require_optional_count(f"{owner}batch_size", settings.batch_size)


def _require_prior(prior: object, *, randomised: bool) -> None:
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
    "data-free": DataFreePrior(),
    "split": SplitPrior(),
    "private": PrivatePrior(),
    "gibbs": GibbsPrior(),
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
        _require_prior(self.prior, randomised=self.randomised)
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


SGLD_ONLY = ("epochs", "transition_epochs", "batch_size", "step_size", "normaliser", "normaliser_draws")


@dataclass(frozen=True, kw_only=True)
class Gibbs:
    """Sample the Gibbs posterior exp(-tau L~) P, where L~ is the bounded cross-entropy and P is Gaussian.

    Args:
        sampler: `anneal` bounds one network, and need not converge. `sgld` is conditional on its chains
            having converged. By default `anneal`, if full-batch steps are affordable.
        prior: Where P's mean comes from. `auto` anneals from a private prior if that can pay at this size,
            and otherwise from a data-free one. Under sgld it runs `data-free` and `gibbs`, and keeps the
            tighter.
        tau: By default, annealing stops at the best of a list that ends at 1.5 x units, and is charged for
            the choice; sgld takes 5 sqrt(units).
        scale: P's deviation. By default, three times each weight's natural scale if P is data-free, and
            otherwise the best of a list, which is charged.
        chains: Independent chains. Annealing keeps the best; sgld needs two, and keeps all.
        lmax: The most that the bounded cross-entropy can be.
        temperatures: How many an annealed chain passes through, with ten full-batch gradients at each.
            By default 400, or 200 on large data.
        epochs: SGLD's passes over the data. By default at least 10, and at least 4,000 steps.
        transition_epochs: How many of the epochs raise tau from a Gibbs prior's. By default a quarter.
        batch_size: SGLD's rows in a step. By default 128, or a fifth of the units.
        step_size: SGLD's first step, as a part of 1 / (1 / scale^2 + tau).
        normaliser: How sgld estimates Z = E_P exp(-tau L~): from `plain` draws of P, from draws of P
            `guided` towards the posterior, or from `annealed` chains. By default annealed if that is
            affordable, and otherwise guided.
        normaliser_draws: The draws or chains behind that estimate.
        per_class: Also bound each class's error, with a fifth of the failure budget.
    """

    sampler: Literal["anneal", "sgld"] | None = None
    prior: PriorName | PriorSettings = "auto"
    tau: float | None = None
    scale: float | None = None
    chains: int | None = None
    lmax: float = 4.0
    temperatures: int | None = None
    epochs: int | None = None
    transition_epochs: int | None = None
    batch_size: int | None = None
    step_size: float = 0.1
    normaliser: Literal["plain", "guided", "annealed"] | None = None
    normaliser_draws: int | None = None
    per_class: bool = True

    def __post_init__(self) -> None:
        if self.sampler not in (None, "anneal", "sgld"):
            raise InputError(f"sampler is {self.sampler!r}. Use 'anneal' or 'sgld'.")
        if self.normaliser not in (None, "plain", "guided", "annealed"):
            raise InputError(f"normaliser is {self.normaliser!r}. Use 'plain', 'guided' or 'annealed'.")
        _require_prior(self.prior, randomised=self.sampler == "sgld")
        _require_gibbs_law(self)
        require_flag("per_class", self.per_class)
        _require_optional_count("temperatures", self.temperatures)
        _require_optional_count("normaliser_draws", self.normaliser_draws)
        if self.chains is not None:
            require_count("chains", self.chains, least=2 if self.sampler == "sgld" else 1)
        if self.transition_epochs is not None:
            require_count("transition_epochs", self.transition_epochs, least=0)
        for name in SGLD_ONLY:
            if self.sampler != "sgld" and getattr(self, name) != getattr(Gibbs, name):
                raise InputError(f"{name} is a setting of SGLD. Choose the sampler sgld, or leave it out.")


Method = PACBayes | HoldOut | Gibbs
