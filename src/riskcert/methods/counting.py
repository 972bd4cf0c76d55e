"""The one place where held-out units are counted, exactly or with noise. It needs only a model's answers.

With noise, nothing here refuses a row's value, since the refusal would reveal that value.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskcert.data.units import Indices, Units
from riskcert.methods.risk.counting import Sample, keyed_rows, require_cases
from riskcert.methods.risk.noisy import release_risk
from riskcert.methods.settings.risk import RiskTask
from riskcert.methods.tallying import tally_errors
from riskcert.models.classifier import Classifier, Decision, Scores, require_decided
from riskcert.randomness import Stream, geometric_noise
from riskcert.theory.bounds.censoring import Kept
from riskcert.theory.bounds.noisy_counts import hold_out_epsilons
from riskcert.theory.certificate.budget import FailureBudget
from riskcert.theory.certificate.evidence import RouteEvidence
from riskcert.theory.certificate.risk import EDGES
from riskcert.theory.certificate.routes.hold_out import HoldOutEvidence
from riskcert.theory.certificate.routes.noisy import NoisyClassCounts, NoisyCount, PrivateHoldOutEvidence
from riskcert.theory.certificate.routes.risk import NoisyRiskEvidence, OneNetworkEvidence, RiskEvidence
from riskcert.theory.certificate.tally import Errors


@dataclass(frozen=True, eq=False)
class Answers:
    """How a model did on each row of some units.

    Attributes:
        units: The rows' labels and units. Their inputs are not read.
        classes: How many there are, or 0 if the rows have only a named loss.
        losses: Whether each row is wrong, or a column for each named loss, scaled to lie from 0 to 1.
        task: Any claims about risk, with each row's groups.
        risks: With a task, each row's probability of the condition.
    """

    units: Units
    classes: int
    losses: NDArray[Any]
    task: RiskTask | None = None
    risks: NDArray[np.float64] | None = None

    @classmethod
    def of(cls, decision: Decision, scores: Scores, units: Units, task: RiskTask | None = None) -> "Answers":
        """Decide by each row's scores. A row whose scores are NaN is wrong."""
        risks = None if task is None else decision.probabilities(scores)[:, task.positive]
        return cls(units, scores.shape[1], decision.classes(scores) != units.labels, task, risks)

    def tally(self, *, bins: bool = False) -> Errors:
        units = self.units
        return tally_errors(self.losses, units.labels, units.unit_of_row, units, self.classes, bins=bins)

    def sample(self, rows: Indices) -> Sample:
        """Take one row of each unit, for claims about risk."""
        assert self.task is not None
        assert self.risks is not None
        labels = self.units.labels[rows]
        return Sample.of(self.task.take(rows), labels, self.risks[rows], labels ^ self.losses[rows])

    def at(self, threshold: float) -> "Answers":
        """Answer by a threshold that was chosen for a goal."""
        assert self.task is not None
        assert self.risks is not None
        wrong = (self.risks >= threshold) != (self.units.labels == self.task.positive)
        return replace(self, task=self.task.at(threshold), losses=wrong)

    def mistakes(self, stream: Stream, loss: int = 0) -> tuple[NDArray[np.bool_], Indices]:
        """Say whether one random row of each unit is wrong, and give its label.

        A named loss is the chance of a mistake, so that the count is still binomial.
        """
        losses = np.atleast_2d(self.losses.T)[loss, rows := one_row_each(self.units, stream)]
        wrong = losses if losses.dtype == bool else stream.uniform(len(rows)) - 2.0**-53 < losses
        return wrong, self.units.labels[rows]


def one_row_each(units: Units, stream: Stream) -> Indices:
    """Pick one row of each unit at random, so that a unit moves a count by at most 1."""
    return units.random_rows(stream.uniform(len(units)))


def hold_out_name(epsilon: float | None) -> str:
    """Name the route whose shares of the failure budget `count_held_out` spends."""
    return "hold-out" if epsilon is None else "private-hold-out"


def count_held_out(
    answers: Answers,
    budget: FailureBudget,
    stream: Stream,
    *,
    repeats: bool = False,
    training_units: int = 0,
    epsilon: float | None = None,
    per_class: bool = True,
) -> HoldOutEvidence | RiskEvidence | PrivateHoldOutEvidence | NoisyRiskEvidence:
    """Count a model's answers on units that it never saw: exactly, or with noise that spends `epsilon`.

    `repeats` says whether to expect units of several rows. It picks a bound, so may not follow these.
    """
    if epsilon is None:
        errors = answers.tally(bins=answers.task is None and (repeats or answers.losses.dtype != bool))
        route = HoldOutEvidence(name=hold_out_name(epsilon), training_units=training_units, errors=errors)
        return route if answers.task is None else with_claims(route, answers, budget, stream)
    if answers.task is not None:
        sample = answers.sample(one_row_each(answers.units, stream.child("counted rows")))
        return release_risk(sample, training_units, epsilon, budget, stream.child("count noise"))
    return noisy_hold_out(answers, stream, training_units, epsilon, per_class=per_class)


def with_claims(
    route: OneNetworkEvidence, answers: Answers, budget: FailureBudget, stream: Stream
) -> RiskEvidence:
    """Add claims about risk to one network's exact counts, at the threshold that any goal chooses."""
    key, is_hold_out = stream.child("counted rows").key[:16].hex(), route.kind == "hold-out"
    rows, task = keyed_rows(answers.units, key), answers.task
    assert task is not None
    assert answers.risks is not None
    require_decided(np.where(np.isnan(answers.risks), -1, 0))
    if route.kind != "hold-out":  # the bounds on slices pay for a choice of temperature, made or not
        route = route.model_copy(update={"calibrations": max(route.calibrations, 1 if task.goal else 2)})
    if (goal := task.goal) is not None:
        failure = budget.share(f"{route.name}/{goal.rate}")
        sample = answers.sample(rows).thinned(key, budget)
        fix = "Lower the goal, or give more rows" + (
            ", or take a horizon that more reach." if task.censoring else "."
        )
        require_cases(task, answers.units.labels[rows][sample.kept == Kept.SURE], failure, fix)
        if route.kind == "hold-out":
            threshold = sample.order_threshold(goal, failure)
        else:
            route = route.model_copy(update={"calibrations": route.calibrations * len(EDGES)})
            threshold = sample.table().threshold_for(goal, route.slice_bound(len(rows), budget), failure)
        answers = answers.at(threshold)
        route = route.model_copy(update={"errors": answers.tally()})
    counts = answers.sample(rows).thinned(key, budget).pooled(is_free=is_hold_out).counts()
    return RiskEvidence(name=route.name, route=route, row_key=key, counts=counts)


def noisy_hold_out(
    answers: Answers, stream: Stream, training_units: int, epsilon: float, *, per_class: bool
) -> PrivateHoldOutEvidence:
    """Release a hold-out's mistakes, for each loss and by class. Together they spend at most `epsilon`."""
    (wrong, labels), noise = answers.mistakes(stream.child("counted rows")), stream.child("count noise")
    losses = len(np.atleast_2d(answers.losses.T))
    others = [answers.mistakes(stream.child(f"rows of loss {loss}"), loss)[0] for loss in range(1, losses)]
    for_overall, for_classes = hold_out_epsilons(
        epsilon, len(wrong), answers.classes, per_class=per_class, losses=losses
    )

    def by_class(counted: NDArray[np.bool_]) -> tuple[int, ...]:
        exact = np.bincount(labels[counted], minlength=answers.classes)
        return tuple(int(count) + geometric_noise(for_classes, noise) for count in exact)

    return PrivateHoldOutEvidence(
        name=hold_out_name(epsilon),
        one_tail=True,
        training_units=training_units,
        overall=noisy_count(wrong, for_overall, noise),
        by_class=NoisyClassCounts(epsilon=for_classes, mistakes=by_class(wrong), successes=by_class(~wrong))
        if per_class
        else None,
        other_losses=tuple(noisy_count(other, for_overall, noise) for other in others),
    )


def noisy_count(wrong: NDArray[np.bool_], epsilon: float, stream: Stream) -> NoisyCount:
    return NoisyCount(epsilon=epsilon, mistakes=int(wrong.sum()) + geometric_noise(epsilon, stream))


def at_goal(classifier: Classifier, evidence: RouteEvidence, task: RiskTask | None) -> Classifier:
    """Make a classifier answer by the threshold that its evidence chose for a goal, if there is one."""
    if task is None or task.goal is None:
        return classifier
    assert isinstance(evidence, RiskEvidence | NoisyRiskEvidence)
    cutoff = (task.positive, evidence.counts.threshold)
    return replace(classifier, decision=classifier.decision.model_copy(update={"cutoff": cutoff}))
