"""Add claims about risk to a route whose counts are exact: a hold-out, or one network under PAC-Bayes."""

from dataclasses import replace
from functools import partial

from riskcert.data.units import Indices, Units
from riskcert.engine.network.scoring import Classifier
from riskcert.errors import InputError
from riskcert.methods.base import Outcome, PlannedRoute, RouteInputs
from riskcert.methods.measuring import measure, scores_of_rows
from riskcert.methods.risk.counting import Sample, keyed_rows, require_cases
from riskcert.methods.settings.risk import RiskTask
from riskcert.theory.certificate.budget import RiskShares
from riskcert.theory.certificate.risk import EDGES
from riskcert.theory.certificate.routes.risk import OneNetworkEvidence, RiskEvidence


def scored_sample(classifier: Classifier, task: RiskTask, units: Units, rows: Indices) -> Sample:
    """Score the listed rows, one of each unit.

    The task's groups may cover earlier units too, so these units' rows are counted from their end.
    """
    scores = scores_of_rows(classifier, units, rows)
    risks = classifier.probabilities(scores)[:, task.positive]
    return Sample.of(
        task.take(rows - len(units.labels)), units.labels[rows], risks, classifier.decide(scores)
    )


def with_risk(name: str, planned: PlannedRoute, task: RiskTask) -> PlannedRoute:
    """Plan a route's claims about risk in place of its own, or refuse if it cannot make any."""
    if isinstance(planned.shares, RiskShares):
        return planned
    if planned.shares.sampled or planned.shares.others:
        raise InputError(
            "Claims about risk need one fixed network, and this route has none. Use hold-out, a private "
            "method with a hold-out, pac-bayes without --randomised, or gibbs with the sampler anneal or "
            "metered."
        )
    return PlannedRoute(partial(_run, planned, task), task.shares(has_calibration=name == "hold-out"))


def _run(planned: PlannedRoute, task: RiskTask, inputs: RouteInputs) -> Outcome:
    key, goal = inputs.stream.child("counted rows").key[:16].hex(), task.goal
    failure = 1.0 if goal is None else inputs.budget.share(f"{inputs.name}/{goal.rate}")
    most = inputs.units.cut(max(planned.uncounted, inputs.set_aside))[1]
    fix = "Lower the goal, or give more data" + (", or raise --hold-out." if planned.uncounted else ".")
    require_cases(task, most.labels[keyed_rows(most, key)], failure, fix)
    outcome = planned.run(inputs)
    route, classifier = outcome.evidence, outcome.classifier
    assert isinstance(route, OneNetworkEvidence)
    units = inputs.units.cut(len(inputs.units) - route.errors.overall.units)[1]
    sample = scored_sample(classifier, task, units, keyed_rows(units, key))
    if goal is not None:
        if route.kind == "hold-out":
            threshold = sample.order_threshold(goal, failure)
        else:
            route = route.model_copy(update={"calibrations": route.calibrations * len(EDGES)})
            bound = route.slice_bound(len(units), inputs.budget)
            threshold = sample.table().threshold_for(goal, bound, failure)
        sample, classifier = sample.at(threshold), replace(classifier, cutoff=(task.positive, threshold))
        route = route.model_copy(update={"errors": measure(classifier, units)})
    counts = sample.pooled(is_free=route.kind == "hold-out").counts()
    evidence = RiskEvidence(name=inputs.name, route=route, row_key=key, counts=counts)
    return replace(outcome, classifier=classifier, evidence=evidence)
