"""Publish the counts about risk with noise. Nothing here fails, or shows anything, because of a row."""

import math

import numpy as np

from riskcert.methods.risk.counting import Sample, ranking_of
from riskcert.randomness import Stream, geometric_noise
from riskcert.theory.certificate.budget import FailureBudget
from riskcert.theory.certificate.risk import Answers, Goal, Ranking, RiskCounts, ScoreTable
from riskcert.theory.certificate.routes.risk import NoisyRiskEvidence, RiskEpsilons
from riskcert.theory.certificate.slices import Slice, noisy_bound


def noisy_table(sample: Sample, epsilon: float, stream: Stream) -> ScoreTable:
    """Publish each class's units by range of risk. A unit is in one cell."""
    exact = sample.table()
    cases, others = (
        tuple(count + geometric_noise(epsilon, stream) for count in counts)
        for counts in (exact.positives, exact.negatives)
    )
    return ScoreTable(edges=exact.edges, positives=cases, negatives=others)


def release_risk(
    sample: Sample, training_units: int, epsilon: float, budget: FailureBudget, stream: Stream
) -> NoisyRiskEvidence:
    """Publish the table, choose any goal's threshold from that alone, and then publish the other counts."""
    epsilons, name = RiskEpsilons.of(epsilon, len(sample.task.groupings)), "private-hold-out"
    table = noisy_table(sample, epsilons.table, stream)
    if (goal := sample.task.goal) is not None:
        sample = sample.at(
            table.threshold_for(goal, noisy_bound(epsilons.table), budget.share(f"{name}/{goal.rate}"))
        )

    def noisy(answers: Answers, spent: float) -> Answers:
        cases, others = (
            Slice(
                events=own.events + geometric_noise(spent, stream),
                others=own.others + geometric_noise(spent, stream),
            )
            for own in (answers.positives, answers.negatives)
        )
        return Answers(positives=cases, negatives=others)

    task, ranking = sample.task, ranking_of(sample.risks, sample.is_case)
    counts = RiskCounts(
        positive=task.label,
        goal=goal,
        threshold=task.threshold,
        is_inclusive=task.is_inclusive,
        answers=noisy(sample.answers(), epsilons.answers),
        groups=tuple(
            own.model_copy(update={"answers": noisy(own.answers, epsilons.each_column)})
            for own in sample.groups()
        ),
        table=table,
        ranking=Ranking(
            pairs=ranking.pairs + geometric_noise(epsilons.pairs, stream),
            misranked=math.ceil(ranking.misranked) + geometric_noise(epsilons.misranked, stream),
            variance=None,
        ),
    )
    return NoisyRiskEvidence(
        name="private-hold-out", training_units=training_units, epsilons=epsilons, counts=counts
    )


def noisy_shortfall(sample: Sample, goal: Goal, epsilon: float, stream: Stream) -> float:
    """Score a search's trial: the other class's error at the goal, as estimated from one noisy table."""
    table = noisy_table(sample, epsilon, stream)
    cells = np.array([table.positives, table.negatives])
    # The goal's class comes first, and so does its safest edge.
    passed = (cells if goal.rate == "sensitivity" else cells[::-1, ::-1]).cumsum(1)
    own, rest = np.maximum.accumulate(passed / passed[:, -1:].clip(1), 1)
    return 1 - float(np.interp(goal.most_wrong, own, rest))
