"""Count one row of each unit for the claims about risk. Never imports torch."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from riskcert.data.groups import NO_LEVEL, Grouping
from riskcert.data.units import Indices, Units
from riskcert.errors import InputError
from riskcert.methods.settings.risk import RiskTask
from riskcert.randomness import Stream
from riskcert.theory.bounds.censoring import Kept, thinned
from riskcert.theory.bounds.risk import cases_needed, squashed, threshold_rank, unsquashed
from riskcert.theory.certificate.budget import FailureBudget
from riskcert.theory.certificate.risk import NOBODY, Goal, GroupAnswers, Rate, noisy_cases_needed
from riskcert.theory.certificate.risk_claims import RiskCounts, RiskEpsilons, claims_for
from riskcert.theory.certificate.risk_claims.auc import ranking_of
from riskcert.theory.certificate.risk_claims.base import Flags, Followed, Rows
from riskcert.theory.estimates import CalibrationEstimates, GroupAuc, RiskEstimates
from riskcert.theory.figures import LEAST_PEOPLE

# In logits. A threshold moves this far to its safe side, so that rounding cannot carry a score past it.
_ROOM = 1e-4


class TooFewCasesError(InputError):
    """The counted units have too few of a goal's class to certify it."""


def keyed_rows(units: Units, key: str) -> Indices:
    """Pick one row of each unit by a random key, so that `check` can pick the same."""
    words = np.frombuffer(hashlib.shake_256(bytes.fromhex(key)).digest(8 * len(units)), "<u8")
    return units.random_rows(((words >> np.uint64(11)) + 1) * 2.0**-53)


@dataclass(frozen=True, eq=False)
class Sample(Rows):
    """The counted rows, with the task that they are counted for."""

    task: RiskTask
    possible_groups: Mapping[tuple[str, str], int] = field(default_factory=dict)  # for `GroupAnswers.rivals`
    thinning: NDArray[np.int8] | None = None  # each row's `Kept`, under censoring

    @classmethod
    def of(cls, task: RiskTask, labels: Indices, risks: NDArray[np.float64], predicted: Indices) -> "Sample":
        is_case = labels == task.positive
        scored = np.where(np.isnan(risks), np.where(is_case, -np.inf, np.inf), risks)
        return cls(is_case, scored, (predicted == labels) == is_case, task)

    @property
    def edges(self) -> tuple[float, ...]:
        return self.task.edges

    @property
    def threshold(self) -> float:
        return self.task.threshold

    @cached_property
    def follow_up(self) -> Followed | None:
        if (censoring := self.task.censoring) is None:
            return None
        assert self.thinning is not None
        groups = {
            f"{grouping.column} {level!r}": grouping.codes == code
            for grouping in self.task.groupings
            for code, level in enumerate(grouping.levels)
        }
        declared = censoring.declared
        return Followed(declared.time, declared.competing, censoring.outcomes, self.thinning, groups)

    @property
    def matched_rate(self) -> Rate | None:
        return self.task.earlier_rate if self.task.goal is None else self.task.goal.rate

    def thinned(self, key: str, budget: FailureBudget) -> "Sample":
        """Undo any censoring, by uniform numbers from a key so that `check` can do the same."""
        if (censoring := self.task.censoring) is None:
            return self
        uniforms = Stream(bytes.fromhex(key)).child("thinning").uniform(len(self.risks))
        failure = budget.share("hold-out/censoring")
        return replace(
            self, thinning=thinned(censoring.outcomes, censoring.cohort_with_rows(), uniforms, failure)
        )

    def at(self, threshold: float) -> "Sample":
        """Flag the rows whose risk is at least a threshold that was chosen for the goal."""
        return replace(self, task=self.task.at(threshold), flagged=self.risks >= threshold)

    def pooled(self, *, is_free: bool) -> "Sample":
        """Pool the small groups, whose exact counts would tell of single people.

        Hold-out bounds condition on group membership, so there pooling `is_free`. Otherwise the failure
        budget is shared among all the levels, and among all the pools that a column's levels could make.
        """
        before = self.task.groupings
        groupings, slots = tuple(map(Grouping.pooled, before)), sum(len(one.levels) + 1 for one in before)
        possible = {
            (new.column, level): slots * (2 ** len(old.levels) if level == NO_LEVEL and new is not old else 1)
            for old, new in zip(before, groupings, strict=True)
            for level in new.levels
        }
        return replace(
            self, task=replace(self.task, groupings=groupings), possible_groups={} if is_free else possible
        )

    def order_threshold(self, goal: Goal, failure: float) -> float:
        """Choose the threshold by an order statistic of the goal's class alone."""
        is_low = goal.rate == "sensitivity"
        of_class = self.is_case == is_low
        ordered = np.sort(self.risks[of_class & (self.kept >= Kept.POSSIBLE)])[:: 1 if is_low else -1]
        rank = threshold_rank(int((of_class & (self.kept == Kept.SURE)).sum()), goal.most_wrong, failure)
        risk = float(ordered[rank - 1])
        if self.task.is_score and is_low and squashed(np.round(unsquashed(risk))) == risk:
            return risk  # whole points have no rounding error to allow for
        return _clear_of(risk, below=is_low)

    def groups(self) -> tuple[GroupAnswers, ...]:
        return tuple(
            GroupAnswers(
                column=grouping.column,
                level=level,
                answers=self.answers(grouping.codes == code),
                aliases=tuple(alias for alias, meant in grouping.aliases if meant == level),
                rivals=self.possible_groups.get((grouping.column, level)),
            )
            for grouping in self.task.groupings
            for code, level in enumerate(grouping.levels)
        )

    def column(self, field: str) -> tuple[str, NDArray[np.float64]]:
        return self.task.claim_columns[field]

    def counts(self) -> RiskCounts:
        """Count for each claim, exactly."""
        counts = {claim.field: claim.count(self) for claim in claims_for(self.task.shares())}
        return self.stored(counts | {"estimates": self._estimates()})

    def _estimates(self) -> RiskEstimates:
        def has_enough(rows: Flags) -> bool:
            return bool(np.bincount(self.is_case[rows], minlength=2).min() >= LEAST_PEOPLE)

        groups = (
            GroupAuc(column=grouping.column, level=level, auc=round(auc, 6))
            for grouping in self.task.groupings
            for code, level in enumerate(grouping.levels)
            if has_enough(rows := self.in_sample & (grouping.codes == code))
            and (auc := ranking_of(self.risks[rows], self.is_case[rows]).auc) is not None
        )
        calibration, kept = None, self.in_sample
        if has_enough(kept) and not self.task.is_score:
            calibration = CalibrationEstimates.of(self.risks[kept], self.is_case[kept])
        return RiskEstimates(calibration=calibration, groups=tuple(groups))

    def stored(self, counts: Mapping[str, Any]) -> RiskCounts:
        """Put the claims' counts together with the task that they are for."""
        task = self.task
        return RiskCounts(
            positive=task.label,
            goal=task.goal,
            threshold=task.threshold,
            is_inclusive=task.is_inclusive,
            is_score=task.is_score,
            merges_ranges=True,
            **counts,
        )


def _clear_of(risk: float, *, below: bool) -> float:
    """Give a threshold just below or above a risk, so that a tie holds where a score's last digits differ."""
    logit = special.logit(min(max(risk, 1e-300), 1 - 1e-16))
    moved = float(special.expit(logit + _ROOM * (1 + abs(logit)) * (-1 if below else 1)))
    # An outside model's scores may be float32, whose steps near 0 and 1 are wider than `_ROOM`.
    if risk in (float(narrow := np.float32(risk)), float(str(narrow))):
        above = max(np.nextafter(narrow, np.float32(NOBODY)), np.finfo(np.float32).smallest_normal)
        moved = min(moved, float(narrow)) if below else max(moved, float(above))
    # Round to a few significant digits, of 1 - risk too, so that a person can copy the threshold.
    digits = Context(4 + int(max(logit, 0) / 2), ROUND_FLOOR if below else ROUND_CEILING)
    threshold = (min if below else max)(risk, float(digits.create_decimal(moved)))
    return threshold if below or threshold < 1 else NOBODY


def require_cases(task: RiskTask, labels: Indices, failure: float, fix: str) -> None:
    """Refuse a goal that these counted rows are too few for, and say how many it needs."""
    if (goal := task.goal) is None:
        return
    cases = int(((labels == task.positive) == (goal.rate == "sensitivity")).sum())
    if not threshold_rank(cases, goal.most_wrong, failure):
        needed = cases_needed(goal.most_wrong, failure)
        units = math.ceil(needed * len(labels) / max(cases, 1))
        about = f" At this prevalence that takes about {units:,}." if cases else ""
        raise TooFewCasesError(
            f"A {goal.rate} of {goal.at_least:g} needs at least {needed:,} {_class_of(task, goal)} behind "
            f"the bounds, and these {len(labels):,} units have {cases:,}.{about} {fix}"
        )


def require_units(task: RiskTask, units: int, epsilon: float, budget: FailureBudget, fix: str) -> None:
    """Refuse a goal that a noisy hold-out of this size could not certify, even if every unit were a case."""
    if (goal := task.goal) is None:
        return
    spent = RiskEpsilons.of(epsilon, task.shares()).table
    if units < (needed := noisy_cases_needed(goal, spent, budget.share(f"private-hold-out/{goal.rate}"))):
        raise InputError(
            f"At this epsilon, a {goal.rate} of {goal.at_least:g} needs at least {needed:,} "
            f"{_class_of(task, goal)} among the held-out units, and only {units:,} are held out. {fix}"
        )


def _class_of(task: RiskTask, goal: Goal) -> str:
    return f"cases of {task.label!r}" if goal.rate == "sensitivity" else f"units without {task.label!r}"
