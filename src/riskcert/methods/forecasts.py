"""Forecast what each route can certify, from sizes alone. These are estimates, and never claims."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from scipy import special

from riskcert.errors import InputError, require_count, require_number
from riskcert.methods.settings.non_private import default_hold_out
from riskcert.methods.settings.priors import MULTIPLIERS, default_meter
from riskcert.theory.bounds.metering import best_tilt, metered_price
from riskcert.theory.bounds.noisy_counts import (
    hold_out_epsilons,
    privacy_bound,
    private_hold_out,
    training_count_epsilon,
)
from riskcert.theory.bounds.pac_bayes import pac_bayes_bound
from riskcert.theory.bounds.prices import data_free_price
from riskcert.theory.bounds.transcript import transcript_bound
from riskcert.theory.certificate.budget import Shares, Statement, split_budget
from riskcert.theory.certificate.origins import NETWORK_RIVALS
from riskcert.theory.privacy.calibration import require_budget, require_small_delta
from riskcert.theory.rounding import upper_end

MOST_UNITS = 10**9

_DRAWS = 100
_QUERIES, _UNITS_A_TEACHER = 100, 50


@dataclass(frozen=True, kw_only=True)
class Study:
    """The facts about a study that are known before any data is read."""

    error: float
    confidence: float
    weights: int
    epsilon: float | None
    delta: float | None


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """One route's expected bound.

    `error_bound` is None if the route cannot run at this size, and `units_needed` if no bound was wanted or
    no size will do.
    """

    route: str
    method: str
    command: str
    private: bool
    error_bound: float | None
    units: int
    units_needed: int | None
    note: str


# From the number of units to the bound, and the units behind it.
_Route = Callable[[int], tuple[float | None, int]]


def forecast(study: Study, units: int, wanted: float | None) -> list[Forecast]:
    """Forecast each route's bound at `units` units, and the units that it needs for a `wanted` bound."""
    _require_study(study, units, wanted)

    def of_route(name: str, command: str, route: _Route, note: str) -> Forecast:
        bound, counted = route(units)
        return Forecast(
            route=name,
            method=command.split()[0],
            command=f"fit {command}",
            private=command.startswith(("dp-sgd", "pate")),
            error_bound=bound,
            units=counted,
            units_needed=None if wanted is None else _units_needed(route, wanted),
            note=note,
        )

    return [of_route(name, *planned) for name, planned in _routes(study).items()]


def recommend(forecasts: list[Forecast], study: Study) -> tuple[Forecast, str]:
    """Choose the route to take, and say why."""
    name = "hold-out" if study.epsilon is None else "private-hold-out"
    usual = next(forecast for forecast in forecasts if forecast.route == name)
    eligible = [f for f in forecasts if f.private == usual.private and f.method != "pate" and f.error_bound]
    # The other forecasts rest on guesses, so they must win clearly.
    best = min(eligible, key=lambda f: (f.error_bound or 1) * (1 if f is usual else 1.1))
    if best is not usual:
        return best, "At this size a hold-out has so few units that counting all of them is clearly tighter."
    if study.epsilon is None:
        return usual, (
            "A hold-out is usually tightest, and is the easiest to explain. Take PAC-Bayes only if every "
            "unit must train the model. Neither makes the model private: for that, plan with --epsilon and "
            "--delta."
        )
    return usual, (
        "Only dp-sgd, dp-ftrl, pate and federate make the model private. A hold-out is usually tightest, and "
        "its noise costs little. Private training also raises the error itself, by more on small data: allow "
        "for that in --error."
    )


def _require_study(study: Study, units: int, wanted: float | None) -> None:
    require_number("units", require_count("units", units, least=20), 0, MOST_UNITS)
    require_count("weights", study.weights)
    for name, rate in (("error", study.error), ("bound", wanted)):
        if rate is not None and require_number(name, rate, 0, 100) >= 1:
            raise InputError(
                f"{name} is {rate:g}, but it is a part of 1, not a percentage. Use {rate / 100:g}."
            )
    if wanted is not None and wanted <= study.error:
        raise InputError(
            f"No number of units gives a bound of {wanted:g} on an error of {study.error:g}. Raise --bound."
        )
    if (study.epsilon is None) != (study.delta is None):
        raise InputError("A privacy budget has both --epsilon and --delta. Give the other too.")
    if study.epsilon is not None and study.delta is not None:
        require_budget(study.epsilon, study.delta)
        require_small_delta(study.delta, units)


def _routes(study: Study) -> dict[str, tuple[str, _Route, str]]:
    error, weights = study.error, study.weights
    budget = split_budget(study.confidence, {"route": Shares(per_class=True)})
    share = Statement.overall(budget, "route")
    choices = share.statements(_DRAWS * len(MULTIPLIERS))
    plain_price = data_free_price(share.route_failure, choices)

    def metered(units: int, times: float = 1, rivals: float = NETWORK_RIVALS) -> tuple[float, int]:
        plan, failure = default_meter(weights, units), share.route_failure
        price, planned = (
            metered_price(meter, best_tilt(plan, failure), failure, rivals * share.statements(1))
            for meter in (times * plan, plan)
        )
        return transcript_bound(error, units, price, planned), units

    def posterior(counted: int, part_of_complexity: float, price: float) -> tuple[float, int]:
        # A guess, which fits linear models on tables and on image features.
        complexity = part_of_complexity * min(weights, 0.03 * counted)
        return pac_bayes_bound(error, complexity, counted, price), counted

    def hold_out(units: int) -> tuple[float, int]:
        counted = round(default_hold_out(units) * units)
        return _count_bound(error, counted, share.failure), counted

    guess = "Every unit both trains and counts. This rests on a guess at the model's complexity."
    routes: dict[str, tuple[str, _Route, str]] = {
        "hold-out": ("hold-out", hold_out, "Trains on most units, and counts mistakes on the rest."),
        "split": (
            "pac-bayes --prior split",
            lambda n: posterior(n // 2, 0.01, plain_price),
            "Half of the units train the prior.",
        ),
        "data-free": ("pac-bayes --prior data-free", lambda n: posterior(n, 1, plain_price), guess),
        "private": (
            "pac-bayes --prior private",
            metered,
            "Every unit both trains and counts, at the price of the planned meter. The noise raises the "
            "error a little, and the model is not private.",
        ),
        "metered-sgld": (
            "gibbs --sampler metered",
            lambda n: metered(n, times=2, rivals=2),
            "The same for SGLD, at a guess at its meter, which grows with tau and with the chain's length.",
        ),
    }
    if study.epsilon is None or study.delta is None:
        return routes
    return routes | _private_routes(study.error, study.epsilon, study.delta, share)


def _private_routes(
    error: float, epsilon: float, delta: float, share: Statement
) -> dict[str, tuple[str, _Route, str]]:
    def hold_out(units: int) -> tuple[float, int]:
        counted = round(private_hold_out(units) * units)
        spent = hold_out_epsilons(epsilon, counted, 2, per_class=True)[0]
        return _count_bound(error, counted, share.failure, noise_variance=2 / spent**2), counted

    def no_hold_out(units: int) -> tuple[float, int]:
        spent, failure = training_count_epsilon(epsilon, units), share.route_failure
        noisy = min(1, error + math.log(4 / failure) / spent / units)
        # Replacing a unit costs nearly twice what zeroing it does.
        by_privacy = privacy_bound(noisy, units, 1.75 * (epsilon - spent), 0, failure / 8, 0.75 * failure)
        # Sampled steps have about the meter of one Gaussian step at the same epsilon.
        meter = 1.1 * units * _gaussian_rho(epsilon - spent, delta)
        price = metered_price(meter, best_tilt(meter, 0.875 * failure), 0.875 * failure)
        return min(by_privacy, transcript_bound(noisy, units, price, price)), units

    level = -math.log(delta)
    vote_noise = math.sqrt(_QUERIES) / (math.sqrt(level + epsilon) - math.sqrt(level))
    teachers = max(10, math.ceil(3 * vote_noise))
    least = math.ceil(teachers * _UNITS_A_TEACHER / (1 - private_hold_out(teachers * _UNITS_A_TEACHER)))
    budget = f"--epsilon {epsilon:g} --delta {delta:g}"
    return {
        "private-hold-out": (
            f"dp-sgd {budget}",
            hold_out,
            "A private model, with noisy counts from a hold-out. That is 3,000 units from 10,000 to 60,000 "
            "in all, so a larger --hold-out can meet a bound sooner. Delta must stay below one in the "
            "units.",
        ),
        "generalisation": (
            f"dp-sgd {budget} --hold-out 0",
            no_hold_out,
            "Every unit trains. The margin follows epsilon, and hardly falls as the units grow.",
        ),
        "pate": (
            f"pate {budget}",
            lambda units: hold_out(units) if units >= least else (None, 0),
            f"PATE needs public unlabelled data and many units: about {least:,} here, for {teachers:,} "
            f"teachers whose votes outweigh the noise on {_QUERIES} queries.",
        ),
    }


def _gaussian_rho(epsilon: float, delta: float) -> float:
    """Find mu^2 / 2 for the Gaussian mechanism that has this epsilon and delta."""

    def keeps_to_delta(mu: float) -> bool:
        beyond = math.exp(epsilon + special.log_ndtr(-mu / 2 - epsilon / mu))
        return bool(special.ndtr(mu / 2 - epsilon / mu) - beyond <= delta)

    return upper_end(keeps_to_delta, 0, 1e4) ** 2 / 2


def _count_bound(error: float, units: int, failure: float, noise_variance: float = 0) -> float:
    """Compute the Clopper-Pearson limit at the expected count, which noise moves as if it were Gaussian."""
    mistakes = error * units
    variance = (mistakes + 1) * (1 - error)
    mistakes -= special.ndtri(failure) * (math.sqrt(variance + noise_variance) - math.sqrt(variance))
    return float(special.betainccinv(mistakes + 1, units - mistakes, failure)) if mistakes < units else 1.0


def _units_needed(route: _Route, wanted: float) -> int | None:
    """Find the least number of units, to two digits, from which the forecast meets the wanted bound."""
    low, high = 19, MOST_UNITS
    if (route(high)[0] or 1) > wanted:
        return None
    while high > low + max(1, low // 200):
        middle = max(low + 1, math.isqrt(low * high))
        low, high = (low, middle) if (route(middle)[0] or 1) <= wanted else (middle, high)
    step = 10 ** max(0, len(str(high)) - 2)
    return int(math.ceil(high / step) * step)
