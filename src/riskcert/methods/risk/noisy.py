"""Publish the counts about risk with noise. Nothing here fails, or shows anything, because of a row."""

import numpy as np

from riskcert.methods.risk.counting import Sample
from riskcert.randomness import Stream, geometric_noise
from riskcert.theory.certificate.budget import FailureBudget
from riskcert.theory.certificate.risk import Goal
from riskcert.theory.certificate.risk_claims import RiskCounts, RiskEpsilons, claims_for
from riskcert.theory.certificate.risk_claims.calibration import Calibration
from riskcert.theory.certificate.routes.risk import NoisyRiskEvidence
from riskcert.theory.certificate.slices import noisy_test


def release_risk(
    sample: Sample, training_units: int, epsilon: float, budget: FailureBudget, stream: Stream
) -> NoisyRiskEvidence:
    """Publish the table, choose any goal's threshold from that alone, and then publish the other counts."""
    asked = sample.task.shares()
    epsilons, claims = RiskEpsilons.of(epsilon, asked), {claim.field: claim for claim in claims_for(asked)}

    def noise(release: str) -> int:
        return geometric_noise(epsilons.of_release(release), stream)

    table = claims.pop("table").release(sample, noise)
    if (goal := sample.task.goal) is not None:
        failure = budget.share(f"private-hold-out/{goal.rate}")
        sample = sample.at(table.threshold_for(goal, noisy_test(epsilons.table, goal.most_wrong), failure))
    # Noise is drawn in the order of the stored fields, so reordering `CLAIMS` changes no seeded run.
    rest = {
        field: claims[field].release(sample, noise) for field in RiskCounts.model_fields if field in claims
    }
    counts = sample.stored({"table": table, **rest})
    return NoisyRiskEvidence(
        name="private-hold-out",
        one_tail=True,
        training_units=training_units,
        epsilons=epsilons,
        counts=counts,
    )


def noisy_shortfall(sample: Sample, goal: Goal, epsilon: float, stream: Stream) -> float:
    """Score a search's trial: the other class's error at the goal, as estimated from one noisy table."""
    table = Calibration().release(sample, lambda _: geometric_noise(epsilon, stream))
    cells = np.array([table.positives, table.negatives])
    # Put the goal's class in the first row, and its safest edge in the first column.
    passed = (cells if goal.rate == "sensitivity" else cells[::-1, ::-1]).cumsum(1)
    of_goal, of_other = np.maximum.accumulate(passed / passed[:, -1:].clip(1), 1)
    return 1 - float(np.interp(goal.most_wrong, of_goal, of_other))
