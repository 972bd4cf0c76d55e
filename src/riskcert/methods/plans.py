"""Which routes a method runs and how it splits the failure budget: decided from sizes alone."""

from dataclasses import dataclass
from functools import partial

from riskcert.data.learning import units_to_set_aside
from riskcert.methods.hold_out import run_hold_out, training_units
from riskcert.methods.pac_bayes import run_pac_bayes
from riskcert.methods.priors import prior_units
from riskcert.methods.route import Route
from riskcert.methods.settings import NAMED_PRIORS, HoldOut, Method, PACBayes, PriorSettings, SplitPrior
from riskcert.theory.budget import FailureBudget
from riskcert.theory.routes import share_weights


@dataclass(frozen=True)
class Plan:
    method: str
    routes: dict[str, Route]
    budget: FailureBudget


def units_for_preprocessing(method: Method, units: int) -> int:
    """How many units may teach the preprocessing: all that the method would not count anyway, or a few."""
    if isinstance(method, HoldOut):
        return training_units(method, units)
    prior = NAMED_PRIORS.get(method.prior) if isinstance(method.prior, str) else method.prior
    return prior_units(prior, units) if isinstance(prior, SplitPrior) else units_to_set_aside(units)


def plan(method: Method, confidence: float, units: int, weights: int) -> Plan:
    """Every route gets an equal part of the budget, which is what keeping the best of them costs."""
    routes: dict[str, Route] = {}
    randomised = isinstance(method, PACBayes) and bool(method.randomised)
    if isinstance(method, HoldOut):
        routes["hold-out"] = partial(run_hold_out, method)
    else:
        for name, prior in _priors(method, units, weights).items():
            routes[name] = partial(run_pac_bayes, method, prior)
        # A hold-out's predictor is one network, which is not what a user of `randomised` asked for.
        if method.prior == "auto" and not randomised:
            routes["hold-out"] = partial(run_hold_out, HoldOut())
    shares: dict[str, float] = {}
    for name in routes:
        shares |= share_weights(name, per_class=method.per_class, randomised=randomised)
    name = "hold-out" if isinstance(method, HoldOut) else "pac-bayes"
    return Plan(name, routes, FailureBudget.split(confidence, shares))


def _priors(method: PACBayes, units: int, weights: int) -> dict[str, PriorSettings]:
    if not isinstance(method.prior, str):
        names = {type(prior): name for name, prior in NAMED_PRIORS.items()}
        return {names.get(type(method.prior), "pure-dp"): method.prior}
    if method.prior != "auto":
        return {method.prior: NAMED_PRIORS[method.prior]}
    can_pay = {
        # With far more weights than units, only a prior that is already trained gives a useful bound.
        "data-free": weights <= 50 * units,
        "split": True,
        # It costs about 100 nats, more than a small model's whole complexity, and its noise needs many units.
        "private": 300 <= weights <= 50 * units and units >= 1000,
    }
    return {name: prior for name, prior in NAMED_PRIORS.items() if can_pay[name]}
