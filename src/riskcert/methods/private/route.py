"""The route of every private method: train on the first units, and publish noisy counts of mistakes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from riskcert.data.hashing import fingerprint
from riskcert.data.units import Units
from riskcert.errors import InputError
from riskcert.methods.base import (
    Outcome,
    PlanInputs,
    PlannedRoute,
    RouteInputs,
    Trained,
    Trainer,
    units_before_cut,
)
from riskcert.methods.counting import at_goal, count_held_out
from riskcert.methods.measuring import answers_of
from riskcert.methods.private.placing import goal_edges
from riskcert.methods.private.releasing import release_training_error
from riskcert.methods.risk.counting import require_units
from riskcert.methods.settings.base import PrivateMethod
from riskcert.models.classifier import Classifier
from riskcert.theory.bounds.noisy_counts import (
    private_hold_out,
    private_risk_hold_out,
    training_count_epsilon,
)
from riskcert.theory.certificate.budget import FailureBudget, RiskShares, Shares
from riskcert.theory.certificate.routes.base import PrivacyEvidence
from riskcert.theory.certificate.routes.noisy import CountedEvidence, PrivateHoldOutEvidence
from riskcert.theory.certificate.routes.risk import NoisyRiskEvidence
from riskcert.theory.privacy.calibration import require_small_delta
from riskcert.theory.privacy.guarantee import Guarantee


@dataclass(frozen=True)
class PrivateRoute:
    """A private method's split of the units into those that train and those that are counted.

    With no hold-out, the training units are counted, and `count_epsilon` adds to what they spend.
    """

    settings: PrivateMethod
    training_units: int
    count_epsilon: float

    @classmethod
    def of(cls, settings: PrivateMethod, sizes: PlanInputs) -> Self:
        require_small_delta(settings.delta, units := sizes.units)
        if held_out := _default_hold_out(settings, sizes) if settings.hold_out is None else settings.hold_out:
            return cls(settings, units_before_cut("hold_out", 1 - held_out, units), 0.0)
        return cls(settings, units, training_count_epsilon(float(settings.epsilon), units))

    def run(self, trainer: Trainer, inputs: RouteInputs) -> Outcome:
        trained = trainer.train(inputs.units.cut(self.training_units)[0], inputs)
        return self.outcome(trained, trainer.guarantee(inputs.unit), inputs)

    def outcome(
        self, trained: Trained, training: Guarantee, inputs: RouteInputs, scoring: Guarantee | None = None
    ) -> Outcome:
        classifier, recalibration = trained.classifier(inputs), trained.recalibration
        counted = inputs.units if self.count_epsilon else inputs.units.cut(self.training_units)[1]
        epsilon, delta = float(self.settings.epsilon), float(self.settings.delta)
        privacy = PrivacyEvidence(
            epsilon=epsilon,
            delta=delta,
            training=training,
            scoring=scoring,
            votes=trained.votes,
            recalibrated=recalibration is not None,
        )
        if inputs.risk is not None and recalibration is not None and recalibration.ranges is not None:
            edges = goal_edges(inputs.risk, recalibration.ranges, len(counted), epsilon)
            inputs = replace(inputs, risk=replace(inputs.risk, edges=edges))
        release = _release_once(self, training, classifier, counted, inputs)
        often_missing = None if recalibration is None else recalibration.often_missing
        return Outcome(
            at_goal(classifier, release, inputs.risk), release, privacy=privacy, often_missing=often_missing
        )

    def require_goal(self, sizes: PlanInputs, budget: FailureBudget) -> None:
        """Refuse a goal that the sizes alone put out of reach, before anything is charged."""
        if (task := sizes.risk) is not None:
            fix = "Lower the goal, or raise --epsilon or --hold-out."
            require_units(task, sizes.units - self.training_units, float(self.settings.epsilon), budget, fix)


def _default_hold_out(settings: PrivateMethod, sizes: PlanInputs) -> float:
    # PATE's teachers each need units of their own, whatever the size of the student.
    if sizes.risk is None or not settings.clips_gradients:
        return private_hold_out(sizes.units)
    return private_risk_hold_out(sizes.units, sizes.network.size, float(settings.epsilon))


TrainerFactory = Callable[[PrivateRoute, PlanInputs], Trainer]


def private_routes(
    trainer: TrainerFactory, settings: PrivateMethod, sizes: PlanInputs
) -> dict[str, PlannedRoute]:
    """Plan a private method's one route: a noisy hold-out, or a noisy count on the training units."""
    route = PrivateRoute.of(settings, sizes)
    if route.count_epsilon and sizes.risk is not None:
        raise InputError(
            "A private run's claims about risk need a hold-out. Leave out hold_out, or raise it above 0."
        )
    run = partial(route.run, trainer(route, sizes))
    if route.count_epsilon:
        return {"generalisation": PlannedRoute(run, Shares(per_class=False, others=("delta", "noise")))}
    return {"private-hold-out": PlannedRoute(run, hold_out_shares(settings, sizes))}


def hold_out_shares(settings: PrivateMethod, sizes: PlanInputs) -> Shares | RiskShares:
    return Shares(settings.per_class) if sizes.risk is None else sizes.risk.shares()


def _release_once(
    route: PrivateRoute, training: Guarantee, classifier: Classifier, units: Units, inputs: RouteInputs
) -> CountedEvidence | NoisyRiskEvidence:
    """Release the noisy counts, or reuse the checkpoint's.

    Fresh noise on the same count would be a second release. A kept one is only for the same predictor.
    """
    checkpoint = inputs.checkpoint
    predicted = _fingerprint(classifier, units, inputs) if checkpoint.is_kept else None
    if (release := checkpoint.state.release) is None:
        release = _release(route, training, classifier, units, inputs)
        checkpoint.state.release, checkpoint.state.predictions = release, predicted
        checkpoint.save()
    if (release.kind == "noisy-risk") != (inputs.risk is not None):
        raise InputError(
            "The checkpoint has published its counts, for other claims about risk. Repeat that run's options."
        )
    if checkpoint.is_kept and checkpoint.state.predictions != predicted:
        raise InputError(
            "With the checkpoint's weights, this model predicts otherwise than the one that was certified. "
            "Use that model's code, or name another checkpoint. A new run on the same people spends a new "
            "budget."
        )
    return inputs.processes.shared(release)


def _fingerprint(classifier: Classifier, units: Units, inputs: RouteInputs) -> str:
    """Hash what a release counts of each row: its answer and, for claims about risk, its range of risk."""
    scores = classifier.scorer.scores(units.inputs)
    task, decision = inputs.risk, classifier.decision
    ranges = [] if task is None else [np.searchsorted(task.edges, decision.probabilities(scores))]
    losses = [] if classifier.loss is None else [classifier.losses(scores, units.labels).round(3)]
    return fingerprint(decision.classes(scores), *ranges, *losses)


def _release(
    route: PrivateRoute, training: Guarantee, classifier: Classifier, units: Units, inputs: RouteInputs
) -> CountedEvidence | NoisyRiskEvidence:
    answers, stream = answers_of(classifier, units, inputs.risk, is_private=True), inputs.stream
    if route.count_epsilon:
        wrong = answers.mistakes(stream.child("counted rows"))[0]
        return release_training_error(
            inputs.name, wrong, route.count_epsilon, training, inputs.budget, stream.child("count noise")
        )
    release = count_held_out(
        answers,
        inputs.budget,
        stream,
        training_units=route.training_units,
        epsilon=float(route.settings.epsilon),
        per_class=route.settings.per_class,
    )
    assert isinstance(release, PrivateHoldOutEvidence | NoisyRiskEvidence)
    return release
