"""The verb `plan`, which works from sizes alone and reads no data."""

import textwrap
from collections.abc import Callable
from dataclasses import asdict, dataclass

from cyclopts import App, Parameter

from riskcert.cli.flags import Json, picked
from riskcert.cli.output import print_json, say
from riskcert.errors import InputError, require_count, require_number, require_probability
from riskcert.methods.forecasts import Forecast, Study, forecast, recommend
from riskcert.methods.risk.sizing import Sizing
from riskcert.methods.settings.risk import RiskRequest
from riskcert.theory import figures
from riskcert.theory.bounds.noisy_counts import RISK_HOLD_OUT
from riskcert.theory.privacy.accounting import Steps, gaussian_epsilon
from riskcert.theory.privacy.calibration import calibrated_steps, require_small_delta, sampling_schedule


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class _Question:
    """What a plan is asked.

    Args:
        units: The number of people, or of independent rows.
        error: The error that you expect of the model, such as 0.15.
        bound: A bound that you want, to find the units that it needs.
        epsilon: The privacy budget, if the model must be private.
        delta: The chance that epsilon does not hold. It must be at most 1 / units.
        confidence: The probability with which all the bounds hold together.
        weights: The model's trained weights. A linear one has about one for each column and level.
        prevalence: The part of the units that have the condition, to find how many a goal needs.
        sensitivity: With --prevalence, the least sensitivity that is to be certified, such as 0.8.
        specificity: The same for specificity.
        horizon: For an outcome in time, the time by which the prevalence have had the event.
        time: With --horizon, the patients' median time to censoring, in the same units.
        censored: In place of those two, the part of the patients who would be censored before the horizon.
    """

    units: int | None = None
    error: float | None = None
    bound: float | None = None
    epsilon: float | None = None
    delta: float | None = None
    confidence: float = 0.95
    weights: int = 50
    prevalence: float | None = None
    sensitivity: float | None = None
    specificity: float | None = None
    horizon: float | None = None
    time: float | None = None
    censored: float | None = None
    json: Json = False

    @property
    def is_about_risk(self) -> bool:
        options = (
            self.prevalence,
            self.sensitivity,
            self.specificity,
            self.horizon,
            self.time,
            self.censored,
        )
        return any(option is not None for option in options)

    def followed(self) -> float:
        """Give the part of the patients whom censoring would leave until the horizon."""
        if (self.censored, self.time, self.horizon) == (None, None, None):
            return 1.0
        if self.epsilon is not None:
            raise InputError("A private run cannot use follow-up time. Leave out --epsilon.")
        if self.time is None and self.censored is not None:
            return 1 - require_number("censored", self.censored, 0, 0.9)
        if self.time is None or self.horizon is None or self.censored is not None:
            raise InputError(
                "A plan reads no data, so say how much is censored: give --censored, such as 0.2, or else "
                "--horizon with the median time to censoring as --time."
            )
        halvings = require_number("horizon", self.horizon, 0, strict=True) / require_number(
            "time", self.time, 0, strict=True
        )
        if halvings > 3:
            raise InputError("Too few patients would reach that horizon. Take a shorter one.")
        return float(0.5**halvings)


def routes(*, question: _Question = _Question()) -> None:
    """What each route can certify, which to choose, and how many units a bound needs. It reads no data."""
    _show_forecasts(question, None)


def one_method(method: str) -> Callable[..., None]:
    """Build the `plan` command that forecasts one method's bounds."""

    def command(*, question: _Question = _Question()) -> None:
        _show_forecasts(question, method)

    command.__doc__ = f"What `fit {method}` can be expected to certify."
    return command


def dp_sgd(
    *,
    question: _Question = _Question(),
    noise_multiplier: float | None = None,
    sample_rate: float | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    epochs: float | None = None,
) -> None:
    """The epsilon that a noise multiplier gives, or the reverse. With --error, the bound to expect.

    Args:
        noise_multiplier: The noise's deviation, in clipping norms, to find the epsilon for.
        sample_rate: The chance that a unit is in a step. Or give --units and --batch-size.
        steps: The number of steps. Or give --epochs.
        batch_size: The expected number of units in a step.
        epochs: Expected passes over the units.
    """
    if question.error is not None or question.bound is not None or question.is_about_risk:
        if any(value is not None for value in (noise_multiplier, sample_rate, steps, batch_size, epochs)):
            raise InputError("Ask either for a bound, with --error, or about the noise of given steps.")
        _show_forecasts(question, "dp-sgd")
        return
    if question.delta is None:
        raise InputError("Epsilon has no meaning without a delta. Give --delta, such as 1e-5.")
    epsilon, delta, units, json = question.epsilon, question.delta, question.units, question.json
    _require_one(epsilon=epsilon, noise_multiplier=noise_multiplier)
    _require_one(sample_rate=sample_rate, batch_size=batch_size)
    _require_one(steps=steps, epochs=epochs)
    require_probability("delta", delta)
    if units is not None:
        require_small_delta(delta, require_count("units", units))
    if batch_size is not None:
        if units is None:
            raise InputError("--batch-size needs --units. Give that too, or give --sample-rate.")
        sample_rate = min(require_count("batch_size", batch_size) / units, 1.0)
    rate = require_number("sample_rate", sample_rate, 1e-15, 1)
    if epochs is not None:
        steps = sampling_schedule(1, rate, require_number("epochs", epochs, 0, 1e9, strict=True))[1]
    steps = require_count("steps", steps, least=0 if epsilon is None else 1)
    if epsilon is not None:
        noise_multiplier = calibrated_steps(epsilon, delta, rate, steps).noise_multiplier
    noise = require_number("noise_multiplier", noise_multiplier, 0, strict=True)
    spent = gaussian_epsilon([Steps(noise, rate, steps)], delta)
    if json:
        print_json(
            {"epsilon": spent, "delta": delta, "relation": "zero-out"}
            | {"noise_multiplier": noise, "sample_rate": rate, "steps": steps}
        )
        return
    shown = f"{noise:g}" if epsilon is None else figures.rounded_up(noise, 5)
    say(
        f"{steps:,} steps at a sample rate of {rate:.4g} and a noise multiplier of {shown} spend an epsilon "
        f"of {figures.epsilon_text(spent)}, at delta {delta:g}.\nThis is for Poisson sampling, when one "
        "unit's contribution is zeroed. The number of units is public."
    )


def _require_one(**options: object) -> None:
    if sum(value is not None for value in options.values()) != 1:
        first, second = (f"--{name.replace('_', '-')}" for name in options)
        raise InputError(f"Give either {first} or {second}, and not both.")


def _show_forecasts(asked: _Question, method: str | None) -> None:
    if asked.is_about_risk:
        _show_sizes(asked)
        return
    if asked.units is None or asked.error is None:
        raise InputError(
            "A plan needs --units and the --error that you expect, as in --units 3000 --error 0.15."
        )
    study = Study(**picked(asked, "error", "confidence", "weights", "epsilon", "delta"))
    forecasts = forecast(study, asked.units, asked.bound)
    best, reason = recommend(forecasts, study)
    if not (shown := [route for route in forecasts if method in (None, route.method)]):
        raise InputError(f"{method} makes a private model. Give its budget, with --epsilon and --delta.")
    if asked.json:
        print_json({"routes": list(map(asdict, shown)), "recommended": best.route, "reason": reason})
        return
    say(
        f"With {asked.units:,} units and an error of {figures.percent(asked.error)}, expect about these "
        f"bounds, at {figures.confidence_percent(asked.confidence)} confidence:\n"
    )
    for route in shown:
        say(f"  riskcert {route.command}\n{_filled(_outlook(route, asked.bound), '      ')}\n")
    say(_filled(f"Choose `riskcert {best.command}`. {reason}"))
    if asked.epsilon is not None:
        say("Epsilon is for zeroing one unit's contribution. The number of units is public.")
    say("These are forecasts, not certificates. A rare class's own bound will be much wider.")


def _show_sizes(asked: _Question) -> None:
    goal = RiskRequest(sensitivity=asked.sensitivity, specificity=asked.specificity).goal()
    if goal is None or asked.prevalence is None or (asked.error, asked.bound) != (None, None):
        raise InputError(
            "To plan for a goal, give it with the prevalence and no --error or --bound, as in --prevalence "
            "0.05 --sensitivity 0.8."
        )
    prevalence = require_probability("prevalence", asked.prevalence)
    counts_cases = goal.rate == "sensitivity"
    epsilon = None if asked.epsilon is None else require_number("epsilon", asked.epsilon, 1e-3, 1e3)
    part, weights = prevalence if counts_cases else 1 - prevalence, require_count("weights", asked.weights)
    sizing = Sizing(goal, part, asked.confidence, epsilon, weights, asked.followed())
    sizes, cases = sizing.sizes(), sizing.least_cases()
    given = None if asked.units is None else sizing.at(require_count("units", asked.units, least=20))
    if asked.json:
        print_json(
            {"cases_needed": cases, "units_needed": sizes[0].units, "sizes": list(map(asdict, sizes))}
            | {"given": given and asdict(given)}
        )
        return
    kind = "cases" if counts_cases else "non-cases"
    say(
        _filled(
            f"To certify a {goal.rate} of {figures.percent(goal.at_least)} at "
            f"{figures.confidence_percent(asked.confidence)} confidence takes at least {cases:,} held-out "
            f"{kind}. At a prevalence of {figures.percent(prevalence)}, {sizes[0].units:,} patients give "
            "that many 19 times in 20. With so few, the threshold has to aim far above the goal, and the "
            "other rate suffers:"
        )
    )
    say(f"\n  {'Patients':>11}  {'Held out':>11}  {kind.capitalize():>9}  Threshold aims at")
    for size in sorted({*sizes, given or sizes[0]}, key=lambda size: size.units):
        aim = "too few" if size.aimed_at is None else figures.percent(size.aimed_at)
        say(
            f"  {size.units:>11,}  {size.held_out:>11,}  {size.cases:>9,}  "
            f"{aim:>17}{'  (yours)' * (size == given)}"
        )
    say("\nThese are forecasts, not certificates. Each group under --by needs as many of its own.")
    if epsilon is not None:
        say(f"They are for a private run with --hold-out {RISK_HOLD_OUT:g}.")


def _outlook(route: Forecast, wanted: float | None) -> str:
    outlook = "Too few units."
    if route.error_bound is not None:
        outlook = f"{figures.bound_percent(route.error_bound)}, from {route.units:,} units."
    if wanted is not None and route.units_needed is None:
        outlook += f" No number of units reaches {figures.percent(wanted)}."
    elif wanted is not None:
        outlook += f" {figures.percent(wanted)} needs about {route.units_needed:,} in all."
    return f"{outlook} {route.note}"


def _filled(text: str, indent: str = "") -> str:
    return textwrap.fill(text, 100, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)


def plan_app() -> App:
    """Build the verb `plan`, with a command for each method."""
    app = App(name="plan", help=routes.__doc__)
    app.default(routes)
    app.command(dp_sgd)
    for method in ("hold-out", "pac-bayes", "gibbs", "pate"):
        app.command(one_method(method), name=method)
    return app
