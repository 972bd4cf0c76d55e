"""Test a run's goal, or else its error bound, on the new units of a validation."""

from collections.abc import Iterator
from typing import Literal, get_args

from pydantic import Field

from riskcert.errors import InputError
from riskcert.theory.bounds.noisy_counts import noisy_count_bound
from riskcert.theory.bounds.risk import complement_below
from riskcert.theory.certificate.budget import RETEST
from riskcert.theory.certificate.evidence import EarlierRun, Evidence
from riskcert.theory.certificate.losses import LossRange
from riskcert.theory.certificate.risk import Rate
from riskcert.theory.certificate.routes.base import RouteClaim
from riskcert.theory.certificate.routes.hold_out import HoldOutEvidence, held_out_bound
from riskcert.theory.certificate.routes.noisy import PrivateHoldOutEvidence
from riskcert.theory.certificate.routes.risk import NoisyRiskEvidence, RiskEvidence
from riskcert.theory.certificate.slices import SliceBound, exact_bound, part_of
from riskcert.theory.record import Record

Verdict = Literal["confirmed", "undecided", "refuted"]


class Retest(Record):
    """What the new units show of a run's goal or, if it has none, of its error bound."""

    verdict: Verdict
    rate: Rate | Literal["error"]
    stated: float = Field(description="The run's goal, or its error bound.")
    lower: float = Field(description="The least that the rate can be in the new population.")
    upper: float
    loss: str | None = Field(default=None, description="Of the named losses, one with the worst verdict.")


def retest_of(evidence: Evidence, claim: RouteClaim) -> Retest | None:
    """Bound the rate on both sides, and compare. The side that can refute has a share of its own.

    A validation whose budget has no such share gives no verdict.
    """
    if (earlier := evidence.validates) is None or RETEST not in evidence.budget:
        return None
    failure, goal = evidence.budget.share(RETEST), earlier.goal
    if goal is None:
        retests = _error_retests(evidence, earlier, claim, part_of(failure, len(claim.by_loss)))
        return max(retests, key=lambda retest: get_args(Verdict).index(retest.verdict))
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


def _error_retests(
    evidence: Evidence, earlier: EarlierRun, claim: RouteClaim, failure: float
) -> Iterator[Retest]:
    """Test the error bound, or that of each named loss."""
    losses: tuple[LossRange | None, ...] = evidence.model.losses or (None,)
    bounds = [loss.bound for loss in earlier.losses] or [earlier.error_bound]
    for place, (loss, stated, mean) in enumerate(zip(losses, bounds, claim.by_loss, strict=True)):
        least = complement_below(_most_right(evidence, failure, place))
        lower, name = (least, None) if loss is None else (loss.below(least), loss.name)
        verdict = _verdict(mean.bound <= stated, lower > stated)
        yield Retest(verdict=verdict, rate="error", stated=stated, lower=lower, upper=mean.bound, loss=name)


def _verdict(is_confirmed: bool, is_refuted: bool) -> Verdict:
    return "refuted" if is_refuted else "confirmed" if is_confirmed else "undecided"


def _most_right(evidence: Evidence, failure: float, loss: int) -> float:
    """Bound the accuracy from above, by applying the error's inequality to the successes."""
    route = evidence.saved.route if isinstance(evidence.saved, RiskEvidence) else evidence.saved
    units = route.counted_units(evidence.data)
    if isinstance(route, HoldOutEvidence):
        return held_out_bound(route.errors.by_loss[loss].flipped(), evidence.data, failure)
    if isinstance(route, PrivateHoldOutEvidence):
        # The noise is symmetric, so this is a noisy count of the successes.
        count = route.by_loss[loss]
        return noisy_count_bound(units - count.mistakes, units, count.epsilon, failure)
    if isinstance(route, NoisyRiskEvidence):
        return route.rate_bound(route.epsilons.answers)(route.counts.answers.mistakes.flipped(), failure)
    raise InputError(f"A validation is a hold-out, and this evidence is of the kind {route.kind!r}.")
