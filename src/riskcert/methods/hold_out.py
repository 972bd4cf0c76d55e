"""The hold-out route: train on the first units, and count mistakes on the rest."""

from dataclasses import replace
from functools import partial

import numpy as np

from riskcert.data.units import Indices, Units
from riskcert.methods.base import Cuts, Outcome, PlanInputs, PlannedRoute, RouteInputs
from riskcert.methods.counting import at_goal, count_held_out
from riskcert.methods.measuring import answers_of
from riskcert.methods.settings.non_private import MOST_HELD_OUT, HoldOut, default_hold_out, risk_hold_out
from riskcert.models.classifier import Classifier
from riskcert.theory.certificate.budget import Shares


def hold_out_routes(settings: HoldOut, sizes: PlanInputs) -> dict[str, PlannedRoute]:
    """Plan the hold-out method's one route."""
    training = planned_training(settings, sizes)
    return {
        "hold-out": PlannedRoute(
            partial(run_hold_out, settings, training), Shares(settings.per_class), training
        )
    }


def training_units(settings: HoldOut, cuts: Cuts) -> int:
    """Count the units that train any model, and so are never held out."""
    default = MOST_HELD_OUT if cuts.claims_risk else default_hold_out(cuts.units)
    return cuts.before("hold_out", 1 - (settings.hold_out or default))


def planned_training(settings: HoldOut, sizes: PlanInputs) -> int:
    """Count the units that train this model. The cut may follow the development units, which precede it."""
    labels, task = sizes.development_labels, sizes.risk
    if task is not None and settings.hold_out is None:
        prevalence = float((labels == task.positive).sum() / max(len(labels), 1))
        held_out = risk_hold_out(sizes.units, sizes.blueprint.size, prevalence, task.goal)
        settings = replace(settings, hold_out=held_out)
    return training_units(settings, Cuts(sizes.units, len(labels)))


def fitted_classifier(settings: HoldOut, training: Units, rows: Indices, inputs: RouteInputs) -> Classifier:
    """Train on some units, which have those `rows` of the route's."""
    if (task := inputs.risk) is not None and task.censoring is not None:
        from riskcert.methods.risk.imputing import with_imputed_labels  # slow to import

        outcomes = task.censoring.outcomes.take(rows)
        training = with_imputed_labels(training, outcomes, task.positive, inputs.stream.child("imputing"))
    learner = inputs.blueprint.learner(training, settings.steps, **settings.learner_options())
    return inputs.deciding(learner.fit(training, inputs.stream.child("training"), inputs.track))


def run_hold_out(settings: HoldOut, planned: int, inputs: RouteInputs) -> Outcome:
    """Train on the first units, which include any set aside, and count mistakes on the rest."""
    training, held_out = inputs.units.cut(max(planned, inputs.set_aside))
    classifier = fitted_classifier(settings, training, np.arange(len(training.labels)), inputs)
    answers = answers_of(classifier, held_out, inputs.risk, inputs.track)
    evidence = count_held_out(
        answers,
        inputs.budget,
        inputs.stream,
        repeats=len(training.labels) > len(training),
        training_units=len(training),
    )
    return Outcome(at_goal(classifier, evidence, inputs.risk), evidence)
