"""Decide which routes a method runs and how it splits the failure budget, from sizes alone."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import Any, NamedTuple

from riskcert.errors import InputError
from riskcert.methods.base import Cuts, Outcome, PlanInputs, PlannedRoute, Route, RouteInputs, Trainer
from riskcert.methods.counting import at_goal, one_row_each, with_claims
from riskcert.methods.hold_out import hold_out_routes, training_units
from riskcert.methods.measuring import answers_of
from riskcert.methods.private.route import PrivateRoute, TrainerFactory, private_routes
from riskcert.methods.risk.counting import require_cases
from riskcert.methods.settings.base import Method, PrivateMethod
from riskcert.methods.settings.risk import RiskTask
from riskcert.theory.certificate.budget import FailureBudget, RiskShares, split_budget
from riskcert.theory.certificate.routes.risk import OneNetworkEvidence


class Plan(NamedTuple):
    routes: dict[str, Route]
    budget: FailureBudget


class Planner(NamedTuple):
    """A method's functions. Each takes its settings first."""

    routes: Callable[[Any, PlanInputs], dict[str, PlannedRoute]]
    # How many of the first units may teach the preprocessing.
    preprocessing_units: Callable[[Any, Cuts], int]
    trainer: TrainerFactory | None


def _lazy(name: str) -> Callable[..., Any]:
    """Give a function of this package that is imported when it is called, since that loads torch."""
    return lambda *arguments: resolve_name(f"riskcert.methods.{name}")(*arguments)


def _pac_bayes(routes: str) -> Planner:
    return Planner(_lazy(routes), _lazy("pac_bayes.priors:units_before_prior"), None)


def _private(trainer: str) -> Planner:
    return Planner(partial(private_routes, _lazy(trainer)), lambda settings, cuts: 0, _lazy(trainer))


PLANNERS = {
    "pac-bayes": _pac_bayes("pac_bayes.gaussian:gaussian_routes"),
    "gibbs": _pac_bayes("pac_bayes.gibbs:gibbs_routes"),
    "hold-out": Planner(hold_out_routes, training_units, None),
    "dp-sgd": _private("private.dp_sgd:GradientTrainer.of"),
    "dp-ftrl": _private("private.dp_sgd:GradientTrainer.of"),
    "pate": _private("private.pate:PATETrainer.of"),
}


def planner_of(method: Method) -> Planner:
    """Look up a method's planner, and refuse an unknown method."""
    if (planner := PLANNERS.get(getattr(method, "name", ""))) is None:
        raise InputError(
            f"riskcert has no method {type(method).__name__}. Use one of: {', '.join(PLANNERS)}."
        )
    return planner


def plan(method: Method, confidence: float, sizes: PlanInputs, other_candidates: int = 0) -> Plan:
    """Plan a method's routes. In a search, the `other_candidates` share the failure budget."""
    planned = planner_of(method).routes(method, sizes)
    if sizes.risk is not None:
        planned = {name: _with_risk(name, route, sizes.risk) for name, route in planned.items()}
    shares = {name: route.shares for name, route in planned.items()}
    budget = split_budget(confidence, shares, other_candidates)
    if sizes.risk is not None and isinstance(method, PrivateMethod):
        PrivateRoute.of(method, sizes).require_goal(sizes, budget)
    return Plan({name: route.run for name, route in planned.items()}, budget)


def trainer_for(route: PrivateRoute, sizes: PlanInputs) -> Trainer:
    """Build a private method's trainer alone, for a search or an audit to run."""
    if (trainer := planner_of(route.settings).trainer) is None:
        raise InputError(f"{route.settings.name} has no private trainer. Use a private method.")
    return trainer(route, sizes)


def _with_risk(name: str, planned: PlannedRoute, task: RiskTask) -> PlannedRoute:
    """Plan a route's claims about risk in place of its own, or refuse if it cannot make any."""
    if isinstance(planned.shares, RiskShares):
        return planned
    if planned.shares.sampled or planned.shares.others:
        raise InputError(
            "Claims about risk need one fixed network, and this route has none. Use hold-out, a private "
            "method with a hold-out, pac-bayes without --randomised, or gibbs with the sampler anneal or "
            "metered."
        )
    return PlannedRoute(
        partial(_run_with_risk, planned, task), task.shares(has_calibration=name == "hold-out")
    )


def _run_with_risk(planned: PlannedRoute, task: RiskTask, inputs: RouteInputs) -> Outcome:
    if task.goal is not None:  # a goal that is out of reach is refused before training
        most = inputs.units.cut(max(planned.uncounted, inputs.set_aside))[1]
        labels = most.labels[one_row_each(most, inputs.stream.child("expected cases"))]
        fix = "Lower the goal, or give more data" + (", or raise --hold-out." if planned.uncounted else ".")
        require_cases(task, labels, inputs.budget.share(f"{inputs.name}/{task.goal.rate}"), fix)
    outcome = planned.run(inputs)
    if not isinstance(route := outcome.evidence, OneNetworkEvidence):  # a hold-out has counted its claims
        return outcome
    units = inputs.units.cut(len(inputs.units) - route.errors.overall.units)[1]
    evidence = with_claims(route, answers_of(outcome.classifier, units, task), inputs.budget, inputs.stream)
    return replace(outcome, classifier=at_goal(outcome.classifier, evidence, task), evidence=evidence)
