"""Derive the claims about risk from their counts, by any route's limits."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from pydantic import Field

from riskcert.errors import InputError
from riskcert.theory.bounds.risk import OperatingPoint, complement_below
from riskcert.theory.certificate.risk import RISK_GROUPS, Goal, GroupAnswers, Rate, RiskCounts, ScoreTable
from riskcert.theory.certificate.slices import Slice, SliceBound, interval, part_of
from riskcert.theory.record import Record


class GroupClaim(Record):
    """Lower bounds within one level of one column."""

    column: str
    level: str
    sensitivity: float
    specificity: float
    units: int


class RiskGroupClaim(Record):
    """The true risk of the units whose predicted risk is from `low` to `high` is from `lower` to `upper`."""

    low: float
    high: float
    lower: float
    upper: float
    observed: float | None = Field(description="The measured risk. It is not a bound.")
    units: int


class RiskClaims(Record):
    """Lower bounds at the threshold and on the ranking, and the true risk in each range of predicted risk."""

    positive: str
    threshold: float
    sensitivity: float
    specificity: float
    ppv: float
    npv: float
    auc: float
    calibration: tuple[RiskGroupClaim, ...]
    groups: tuple[GroupClaim, ...]

    @property
    def miscalibrated(self) -> tuple[RiskGroupClaim, ...]:
        """The ranges of predicted risk whose true risk is certified to lie outside them."""
        return tuple(
            group for group in self.calibration if group.upper < group.low or group.lower > group.high
        )


class Limits(NamedTuple):
    """How one route bounds each thing that was counted, at a failure probability."""

    answers: SliceBound
    groups: SliceBound
    prevalence: SliceBound
    risk_groups: SliceBound | None  # None where slices may not depend on the model
    misranking: Callable[[float], float]
    # The rate of mistakes in the class that chose the threshold.
    goal: Callable[[Goal, float], float]
    # How many statements a group of that class pays for, since its own units moved the threshold.
    goal_choices: Callable[[Goal, Slice], int]


def derive_risk(
    counts: RiskCounts, limits: Limits, share: Callable[[str], float]
) -> tuple[RiskClaims, OperatingPoint]:
    """Derive the claims from the counts. `share` gives each topic's part of the failure budget."""
    goal = counts.goal
    if goal is not None and not counts.is_inclusive:
        raise InputError("A threshold that was chosen for a goal includes its own value.")

    def wrong(rate: Rate, group: GroupAnswers | None = None) -> float:
        has_chosen = goal is not None and goal.rate == rate
        if goal is not None and has_chosen and counts.threshold == goal.sure_threshold:
            return 0.0
        if group is None and goal is not None and has_chosen:
            return limits.goal(goal, share(rate))
        if group is None:
            return limits.answers(counts.answers.of(rate), share(rate))
        answers, rivals = group.answers.of(rate), max(group.rivals or 0, len(counts.groups))
        choices = limits.goal_choices(goal, answers) if goal is not None and has_chosen else 1
        return limits.groups(answers, part_of(share("groups"), 2 * rivals * choices))

    prevalences = interval(limits.prevalence, counts.answers.prevalence, share("prevalence"))
    point = OperatingPoint(wrong("sensitivity"), wrong("specificity"), *prevalences)
    groups = (
        GroupClaim(
            column=group.column,
            level=group.level,
            sensitivity=complement_below(wrong("sensitivity", group)),
            specificity=complement_below(wrong("specificity", group)),
            units=group.answers.positives.units + group.answers.negatives.units,
        )
        for group in counts.groups
    )
    bound = limits.risk_groups
    claims = RiskClaims(
        positive=counts.positive,
        threshold=counts.threshold,
        sensitivity=complement_below(point.miss),
        specificity=complement_below(point.alarm),
        ppv=point.ppv(),
        npv=point.npv(),
        auc=complement_below(limits.misranking(share("auc"))),
        calibration=() if bound is None else _calibration(counts.table, bound, share("calibration")),
        groups=tuple(groups),
    )
    if goal is not None and getattr(claims, goal.rate) < goal.at_least:
        raise InputError(f"The counts do not support a {goal.rate} of {goal.at_least:g} at this threshold.")
    return claims, point


def _calibration(table: ScoreTable, bound: SliceBound, failure: float) -> tuple[RiskGroupClaim, ...]:
    claims = []
    for low, high in itertools.pairwise(RISK_GROUPS):
        counts = table.between(low, high)
        lower, upper = interval(bound, counts, part_of(failure, len(RISK_GROUPS) - 1))
        claims.append(
            RiskGroupClaim(
                low=low, high=high, lower=lower, upper=upper, observed=counts.rate, units=counts.units
            )
        )
    return tuple(claims)
