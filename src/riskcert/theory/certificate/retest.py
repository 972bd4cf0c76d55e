"""Test a run's goal, or else its error bound, on the new units of a validation."""

from typing import Literal

from pydantic import Field

from riskcert.errors import InputError
from riskcert.theory.bounds.noisy_counts import noisy_count_bound
from riskcert.theory.bounds.risk import complement_below
from riskcert.theory.certificate.budget import RETEST
from riskcert.theory.certificate.evidence import Evidence
from riskcert.theory.certificate.risk import Rate
from riskcert.theory.certificate.routes.base import RouteClaim
from riskcert.theory.certificate.routes.hold_out import HoldOutEvidence, held_out_bound
from riskcert.theory.certificate.routes.noisy import PrivateHoldOutEvidence
from riskcert.theory.certificate.routes.risk import NoisyRiskEvidence, RiskEvidence
from riskcert.theory.certificate.slices import SliceBound, exact_bound
from riskcert.theory.record import Record

Verdict = Literal["confirmed", "undecided", "refuted"]


class Retest(Record):
    """What the new units show of a run's goal or, if it has none, of its error bound."""

    verdict: Verdict
    rate: Rate | Literal["error"]
    stated: float = Field(description="The run's goal, or its error bound.")
    lower: float = Field(description="The least that the rate can be in the new population.")
    upper: float


def retest_of(evidence: Evidence, claim: RouteClaim) -> Retest | None:
    """Bound the rate on both sides, and compare. The side that can refute has a share of its own.

    A validation whose budget has no such share gives no verdict.
    """
    if (earlier := evidence.validates) is None or RETEST not in evidence.budget:
        return None
    failure, goal = evidence.budget.share(RETEST), earlier.goal
    if goal is None:
        lower, upper = complement_below(_most_right(evidence, failure)), claim.error_bound
        verdict = _verdict(upper <= earlier.error_bound, lower > earlier.error_bound)
        return Retest(verdict=verdict, rate="error", stated=earlier.error_bound, lower=lower, upper=upper)
    route = evidence.saved
    if isinstance(route, RiskEvidence) and isinstance(route.route, HoldOutEvidence):
        bound: SliceBound = exact_bound
    elif isinstance(route, NoisyRiskEvidence):
        bound = route.rate_bound(route.epsilons.answers)
    else:
        raise InputError("A goal is tested by a hold-out's counts about risk, and this evidence has none.")
    if route.counts.goal is not None:
        raise InputError("A validation keeps the run's threshold, and this one chose another.")
    lower = getattr(claim.risk, goal.rate)
    upper = bound(route.counts.answers.of(goal.rate).flipped(), failure)
    verdict = _verdict(lower >= goal.at_least, upper < goal.at_least)
    return Retest(verdict=verdict, rate=goal.rate, stated=goal.at_least, lower=lower, upper=upper)


def _verdict(is_confirmed: bool, is_refuted: bool) -> Verdict:
    return "refuted" if is_refuted else "confirmed" if is_confirmed else "undecided"


def _most_right(evidence: Evidence, failure: float) -> float:
    """Bound the accuracy from above, by applying the error's inequality to the successes."""
    route = evidence.saved.route if isinstance(evidence.saved, RiskEvidence) else evidence.saved
    units = route.counted_units(evidence.data)
    if isinstance(route, HoldOutEvidence):
        return held_out_bound(route.errors.overall.flipped(), evidence.data, failure)
    if isinstance(route, PrivateHoldOutEvidence):
        # The noise is symmetric, so this is a noisy count of the successes.
        return noisy_count_bound(units - route.overall.mistakes, units, route.overall.epsilon, failure)
    if isinstance(route, NoisyRiskEvidence):
        return route.rate_bound(route.epsilons.answers)(route.counts.answers.mistakes.flipped(), failure)
    raise InputError(f"A validation is a hold-out, and this evidence is of the kind {route.kind!r}.")
