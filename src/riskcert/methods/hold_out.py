"""The hold-out route: train on the first units, and count mistakes on the rest."""

from functools import partial

from riskcert.methods.base import Outcome, PlanInputs, PlannedRoute, RouteInputs, units_before_cut
from riskcert.methods.counting import at_goal, count_held_out
from riskcert.methods.measuring import answers_of
from riskcert.methods.settings.non_private import HoldOut, default_hold_out
from riskcert.theory.certificate.budget import Shares


def hold_out_routes(settings: HoldOut, sizes: PlanInputs) -> dict[str, PlannedRoute]:
    """Plan the hold-out method's one route."""
    run, training = partial(run_hold_out, settings), training_units(settings, sizes.units)
    return {"hold-out": PlannedRoute(run, Shares(settings.per_class), training)}


def training_units(settings: HoldOut, units: int) -> int:
    """Count the units that train the model, and so are not held out."""
    held_out = settings.hold_out or default_hold_out(units)
    return units_before_cut("hold_out", 1 - held_out, units)


def run_hold_out(settings: HoldOut, inputs: RouteInputs) -> Outcome:
    """Train on the first units, which include any set aside, and count mistakes on the rest."""
    training, held_out = inputs.units.cut(max(training_units(settings, len(inputs.units)), inputs.set_aside))
    learner = inputs.blueprint.learner(training, settings.steps, **settings.learner_options())
    classifier = inputs.deciding(learner.fit(training, inputs.stream.child("training"), inputs.track))
    answers = answers_of(classifier, held_out, inputs.risk, inputs.track)
    evidence = count_held_out(answers, inputs.budget, inputs.stream, training_units=len(training))
    return Outcome(at_goal(classifier, evidence, inputs.risk), evidence)
