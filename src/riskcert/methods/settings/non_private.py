"""The methods whose model is not private: PAC-Bayes, a hold-out, and Gibbs posteriors."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from riskcert.data.order import DEVELOPMENT_PART
from riskcert.errors import (
    InputError,
    require_count,
    require_flag,
    require_optional_count,
    require_probability,
)
from riskcert.methods.settings.base import Method, inherit_args
from riskcert.methods.settings.decisions import ThresholdSetting
from riskcert.methods.settings.priors import (
    DataFreePrior,
    PriorName,
    PriorSettings,
    require_gibbs_law,
    require_prior,
)
from riskcert.methods.settings.training import Training
from riskcert.theory.bounds.risk import cases_needed
from riskcert.theory.certificate.risk import Goal


class _NonPrivateMethod(Method):
    is_private: ClassVar[bool] = False
    uses_public_data: ClassVar[bool] = False
    is_resumable: ClassVar[bool] = False
    clips_gradients: ClassVar[bool] = False


@dataclass(frozen=True, kw_only=True)
class PACBayes(_NonPrivateMethod):
    """Train a Gaussian posterior on a PAC-Bayes bound, and certify a network drawn from it.

    Args:
        prior: Where the prior comes from. `auto` runs the routes that can pay at this size, a hold-out
            among them, charges for the choice and keeps the tightest that ranks well. For claims about risk
            it runs the hold-out alone.
        randomised: Certify the classifier that draws new weights for each prediction, not one network.
        draws: How many networks to draw; the best is kept and the choice is charged. By default, chosen
            from the model.
        steps: Training steps for the posterior. By default, chosen from the model.
        class_weights: A fixed weight for some labels, such as 3 for a rare outcome. The others have 1.
        threshold: For two classes, the probability above which one is predicted, as in {"ill": 0.3}.
        per_class: Also bound each class's error, with a fifth of the failure budget.
    """

    name: ClassVar[str] = "pac-bayes"

    prior: PriorName | PriorSettings = "auto"
    randomised: bool = False
    draws: int | None = None
    steps: int | None = None
    class_weights: Mapping[Any, float] | None = None
    threshold: ThresholdSetting = None
    per_class: bool = True

    def __post_init__(self) -> None:
        require_prior(self.prior, randomised=self.randomised)
        require_flag("randomised", self.randomised)
        self._require_class_settings()
        require_optional_count("draws", self.draws)
        require_optional_count("steps", self.steps)
        if self.randomised and self.draws is not None:
            raise InputError("A randomised classifier keeps no drawn network. Leave out draws.")

    def label_weights(self) -> Mapping[Any, float] | None:
        return self.class_weights

    def is_randomised(self) -> bool:
        return bool(self.randomised)

    def counts_unseen_units(self) -> bool:
        return self.prior == "auto"

    def needs_network(self, *, claims_risk: bool) -> bool:
        return not (claims_risk and self.prior == "auto" and not self.randomised)

    def has_own_training(self) -> bool:
        return getattr(self.prior, "train", None) is not None


@dataclass(frozen=True, kw_only=True)
class HoldOut(_NonPrivateMethod, Training):
    """Train on some units, and certify the network by its mistakes on the others.

    Args:
        hold_out: The part of the units that is held out. By default 0.3, falling to 0.1 on large data. With
            claims about risk it is 0.6, or less for a model that has many weights.
        steps: Training steps, or rounds of trees. By default, chosen from the model and the data.
        class_weights: A fixed weight for some labels, such as 3 for a rare outcome. The others have 1.
        threshold: For two classes, the probability above which one is predicted, as in {"ill": 0.3}.
        per_class: Also bound each class's error, with a fifth of the failure budget.
    """

    name: ClassVar[str] = "hold-out"

    hold_out: float | None = None
    steps: int | None = None
    class_weights: Mapping[Any, float] | None = None
    threshold: ThresholdSetting = None
    per_class: bool = True

    def __post_init__(self) -> None:
        self._require_class_settings()
        if self.hold_out is not None:
            require_probability("hold_out", self.hold_out)
        self.require_training()
        if self.train is not None and (self.steps or self.class_weights):
            raise InputError("steps and class_weights are for the built-in trainer. Leave out them or train.")
        require_optional_count("steps", self.steps)

    def label_weights(self) -> Mapping[Any, float] | None:
        return self.class_weights

    def counts_unseen_units(self) -> bool:
        return True

    def needs_network(self, *, claims_risk: bool) -> bool:
        return False

    def has_own_training(self) -> bool:
        return self.train is not None


inherit_args(HoldOut, Training)


def default_hold_out(units: int) -> float:
    """Return the part of the units that `HoldOut` holds out by default."""
    # Beyond 10,000 held-out units, more of them tighten the bound less than they would help training.
    return min(0.3, max(0.1, 10_000 / units))


MOST_HELD_OUT = 1 - DEVELOPMENT_PART


def risk_hold_out(units: int, weights: int, prevalence: float, goal: Goal | None) -> float:
    """Return the part that is held out for claims about risk, whose margins the rarer class makes wide.

    >>> risk_hold_out(600, 30, 0.3, None), risk_hold_out(600, 300, 0.3, None)
    (0.6, 0.37)
    """

    def shortfall(held_out: float) -> float:
        # What a model loses to a small sample, and a bound to its margin. The factor is from simulation.
        return 0.13 * math.log1p(weights / (units * (1 - held_out))) + 1 / math.sqrt(units * held_out)

    # Leave room for chance, so that a goal is seldom refused for too few cases.
    cases = 50 if goal is None else max(50, 2 * cases_needed(goal.most_wrong, 0.025))
    for_cases = cases / max(units * min(prevalence, 1 - prevalence), 1)
    best = min((step / 100 for step in range(10, 61)), key=shortfall)
    return min(max(best, for_cases, default_hold_out(units)), MOST_HELD_OUT)


OF_ANY_CHAIN = ("epochs", "batch_size", "step_size")
SGLD_ONLY = (*OF_ANY_CHAIN, "transition_epochs", "normaliser", "normaliser_draws")


@dataclass(frozen=True, kw_only=True)
class Gibbs(_NonPrivateMethod):
    """Sample the Gibbs posterior exp(-tau L~) P, where L~ is the bounded cross-entropy and P is Gaussian.

    Args:
        sampler: `anneal` bounds one network, and need not converge. `sgld` is conditional on its chains
            having converged. `metered` is SGLD on Poisson batches, and certifies one of its networks with no
            such condition. By default `anneal`, if full-batch steps are affordable.
        prior: Where P's mean comes from. `auto` anneals from a private prior if that can pay at this size,
            and otherwise from a data-free one. Under sgld it runs `data-free` and `gibbs`, and keeps the
            tighter. The metered sampler takes only `data-free`.
        tau: By default, annealing stops at the best of a list that ends at 1.5 x units, and is charged for
            the choice; sgld takes 5 sqrt(units), and metered the number of units.
        scale: P's deviation. By default, three times each weight's natural scale if P is data-free, and
            otherwise the best of a list, which is charged.
        chains: Independent chains. Annealing and metered keep the best; sgld needs two, and keeps all.
        lmax: The most that the bounded cross-entropy can be.
        temperatures: How many an annealed chain passes through, with ten full-batch gradients at each.
            By default 400, or 200 on large data.
        epochs: SGLD's passes over the data. By default at least 10, and at least 4,000 steps. If
            metered, at least 30, and 300 steps.
        transition_epochs: How many of the epochs raise tau from a Gibbs prior's. By default a quarter.
        batch_size: SGLD's rows in a step. By default 128, or a fifth of the units. If metered, the
            expected units: a thirtieth of them, and at least 128.
        step_size: SGLD's first step, as a part of 1 / (1 / scale^2 + tau).
        normaliser: How sgld estimates Z = E_P exp(-tau L~): from `plain` draws of P, from draws of P
            `guided` towards the posterior, or from `annealed` chains. By default annealed if that is
            affordable, and otherwise guided.
        normaliser_draws: The draws or chains behind that estimate.
        threshold: For two classes, the probability above which one is predicted, as in {"ill": 0.3}.
        per_class: Also bound each class's error, with a fifth of the failure budget.
    """

    name: ClassVar[str] = "gibbs"

    sampler: Literal["anneal", "sgld", "metered"] | None = None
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
    threshold: ThresholdSetting = None
    per_class: bool = True

    def __post_init__(self) -> None:
        if self.sampler not in (None, "anneal", "sgld", "metered"):
            raise InputError(f"sampler is {self.sampler!r}. Use 'anneal', 'sgld' or 'metered'.")
        if self.normaliser not in (None, "plain", "guided", "annealed"):
            raise InputError(f"normaliser is {self.normaliser!r}. Use 'plain', 'guided' or 'annealed'.")
        require_prior(self.prior, randomised=self.sampler == "sgld")
        require_gibbs_law(self)
        self._require_class_settings()
        require_optional_count("temperatures", self.temperatures)
        require_optional_count("normaliser_draws", self.normaliser_draws)
        if self.chains is not None:
            require_count("chains", self.chains, least=2 if self.sampler == "sgld" else 1)
        if self.transition_epochs is not None:
            require_count("transition_epochs", self.transition_epochs, least=0)
        if self.sampler == "metered" and self.prior not in ("auto", "data-free", DataFreePrior()):
            raise InputError("The metered sampler starts from the data-free prior. Leave out prior.")
        if self.sampler == "metered" and self.temperatures is not None:
            raise InputError("temperatures is a setting of annealing. Leave it out.")
        for name in SGLD_ONLY:
            is_used = self.sampler == "sgld" or (self.sampler == "metered" and name in OF_ANY_CHAIN)
            if not is_used and getattr(self, name) != getattr(Gibbs, name):
                raise InputError(f"{name} is a setting of SGLD. Choose the sampler sgld, or leave it out.")

    def is_randomised(self) -> bool:
        return self.sampler == "sgld"

    def has_own_training(self) -> bool:
        return getattr(self.prior, "train", None) is not None
