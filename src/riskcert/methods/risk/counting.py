"""Count one row of each unit: answers, groups, ranges of risk, and ranking. Never imports torch."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray
from scipy import special

from riskcert.data.groups import NO_LEVEL, Grouping
from riskcert.data.units import Indices, Units
from riskcert.errors import InputError
from riskcert.methods.settings.risk import RiskTask
from riskcert.theory.bounds.risk import cases_needed, threshold_rank
from riskcert.theory.certificate.budget import FailureBudget
from riskcert.theory.certificate.risk import (
    EDGES,
    NOBODY,
    Answers,
    Goal,
    GroupAnswers,
    Ranking,
    RiskCounts,
    ScoreTable,
    noisy_cases_needed,
)
from riskcert.theory.certificate.routes.risk import RiskEpsilons
from riskcert.theory.certificate.slices import Slice
from riskcert.theory.rounding import float_above

Flags = NDArray[np.bool_]
_QUANTILES = 40
# In logits. A threshold moves so far to its safe side, which is well beyond a network's rounding.
_ROOM = 1e-4


def keyed_rows(units: Units, key: str) -> Indices:
    """Pick one row of each unit by a random key, so that `check` can pick the same."""
    words = np.frombuffer(hashlib.shake_256(bytes.fromhex(key)).digest(8 * len(units)), "<u8")
    return units.random_rows(((words >> np.uint64(11)) + 1) * 2.0**-53)


@dataclass(frozen=True, eq=False)
class Sample:
    """One row of each counted unit: whether it is a case, its predicted risk and whether it was flagged.

    A row with no score is wrong at every threshold, so a case has a risk of -inf and any other of inf.
    """

    task: RiskTask
    is_case: Flags
    risks: NDArray[np.float64]
    flagged: Flags
    rivals: Mapping[tuple[str, str], int] = field(default_factory=dict)  # see `GroupAnswers.rivals`

    @classmethod
    def of(cls, task: RiskTask, labels: Indices, risks: NDArray[np.float64], predicted: Indices) -> "Sample":
        is_case = labels == task.positive
        scored = np.where(np.isnan(risks), np.where(is_case, -np.inf, np.inf), risks)
        return cls(task, is_case, scored, (predicted == labels) == is_case)

    def at(self, threshold: float) -> "Sample":
        """Flag the rows whose risk is at least a threshold that was chosen for the goal."""
        return replace(self, task=self.task.at(threshold), flagged=self.risks >= threshold)

    def pooled(self, *, is_free: bool) -> "Sample":
        """Pool the small groups, whose exact counts would tell of single people.

        That `is_free` on a hold-out, whose bounds condition on group membership. Otherwise the failure budget
        is shared among all the levels, and in each column among all the pools that they could have made.
        """
        before = self.task.groupings
        groupings, slots = tuple(map(Grouping.pooled, before)), sum(len(one.levels) + 1 for one in before)
        rivals = {
            (new.column, level): slots * (2 ** len(old.levels) if level == NO_LEVEL and new is not old else 1)
            for old, new in zip(before, groupings, strict=True)
            for level in new.levels
        }
        return replace(self, task=replace(self.task, groupings=groupings), rivals={} if is_free else rivals)

    def order_threshold(self, goal: Goal, failure: float) -> float:
        """Choose the threshold by an order statistic of the goal's own class, and of no other unit."""
        is_low = goal.rate == "sensitivity"
        ordered = np.sort(self.risks[self.is_case == is_low])[:: 1 if is_low else -1]
        rank = threshold_rank(len(ordered), goal.most_wrong, failure)
        return _clear_of(float(ordered[rank - 1]), below=is_low)

    def answers(self, among: Flags | bool = True) -> Answers:
        def of(rows: Flags, wrong: Flags) -> Slice:
            return Slice(events=int((rows & wrong).sum()), others=int((rows & ~wrong).sum()))

        return Answers(
            positives=of(self.is_case & among, ~self.flagged),
            negatives=of(~self.is_case & among, self.flagged),
        )

    def groups(self) -> tuple[GroupAnswers, ...]:
        return tuple(
            GroupAnswers(
                column=grouping.column,
                level=level,
                answers=self.answers(grouping.codes == code),
                aliases=tuple(alias for alias, own in grouping.aliases if own == level),
                rivals=self.rivals.get((grouping.column, level)),
            )
            for grouping in self.task.groupings
            for code, level in enumerate(grouping.levels)
        )

    def table(self, edges: tuple[float, ...] = EDGES) -> ScoreTable:
        cells = np.searchsorted([*edges[:-1], math.nextafter(1, 2)], self.risks, side="right")
        cases, others = (
            tuple(np.bincount(cells[rows], minlength=len(edges) + 1).tolist())
            for rows in (self.is_case, ~self.is_case)
        )
        return ScoreTable(edges=edges, positives=cases, negatives=others)

    def counts(self) -> RiskCounts:
        """Count everything exactly. The table also has the risks' quantiles, for smoother curves."""
        quantiles = np.quantile(self.risks.clip(0, 1), np.linspace(0, 1, _QUANTILES + 1))
        table = self.table(tuple(sorted({*EDGES, *(float(f"{edge:.3g}") for edge in quantiles)})))
        task = self.task
        return RiskCounts(
            positive=task.label,
            goal=task.goal,
            threshold=task.threshold,
            is_inclusive=task.is_inclusive,
            answers=self.answers(),
            groups=self.groups(),
            table=table,
            ranking=ranking_of(self.risks, self.is_case),
        )


def _clear_of(risk: float, *, below: bool) -> float:
    """Give a threshold just below or above a risk, so that a tie holds where a score's last digits differ."""
    logit = special.logit(min(max(risk, 1e-300), 1 - 1e-16))
    moved = float(special.expit(logit + _ROOM * (1 + abs(logit)) * (-1 if below else 1)))
    # An outside model's scores may be float32, whose steps near 0 and 1 are wider than that.
    if risk in (float(narrow := np.float32(risk)), float(str(narrow))):
        above = max(np.nextafter(narrow, np.float32(NOBODY)), np.finfo(np.float32).smallest_normal)
        moved = min(moved, float(narrow)) if below else max(moved, float(above))
    # A few digits, also of 1 - risk, make a threshold that can be written down.
    digits = Context(4 + int(max(logit, 0) / 2), ROUND_FLOOR if below else ROUND_CEILING)
    threshold = (min if below else max)(risk, float(digits.create_decimal(moved)))
    return threshold if below or threshold < 1 else NOBODY


def ranking_of(risks: NDArray[np.float64], is_case: Flags) -> Ranking:
    """Count the pairs of a case and another unit that are ranked wrongly. A tie counts half."""
    cases, others = np.sort(risks[is_case]), np.sort(risks[~is_case])
    if not (pairs := min(len(cases), len(others))):
        return Ranking(pairs=0, misranked=0, variance=None)

    def halves_below(these: NDArray[np.float64], those: NDArray[np.float64]) -> Indices:
        return np.searchsorted(those, these, "left") + np.searchsorted(those, these, "right")

    of_cases, of_others = halves_below(cases, others), halves_below(others, cases)
    misranked = float_above(Fraction(int(of_others.sum()), 2 * max(len(cases), len(others))))
    if pairs < 2:
        return Ranking(pairs=pairs, misranked=misranked, variance=None)
    spreads = (
        np.var(of_cases / len(others), ddof=1) / len(cases),
        np.var(of_others / len(cases), ddof=1) / len(others),
    )
    return Ranking(pairs=pairs, misranked=misranked, variance=float(sum(spreads) / 4))


def require_cases(task: RiskTask, labels: Indices, failure: float, fix: str) -> None:
    """Refuse a goal that these counted rows are too few for, and say how many it needs."""
    if (goal := task.goal) is None:
        return
    found = int(((labels == task.positive) == (goal.rate == "sensitivity")).sum())
    if not threshold_rank(found, goal.most_wrong, failure):
        needed = cases_needed(goal.most_wrong, failure)
        units = math.ceil(needed * len(labels) / max(found, 1))
        about = f" At this prevalence that takes about {units:,}." if found else ""
        raise InputError(
            f"A {goal.rate} of {goal.at_least:g} needs at least {needed:,} {_class_of(task, goal)} behind "
            f"the bounds, and these {len(labels):,} units have {found:,}.{about} {fix}"
        )


def require_units(task: RiskTask, units: int, epsilon: float, budget: FailureBudget, fix: str) -> None:
    """Refuse a goal that a noisy hold-out of this size could not certify, even if every unit were a case."""
    if (goal := task.goal) is None:
        return
    spent = RiskEpsilons.of(epsilon, len(task.groupings)).table
    if units < (needed := noisy_cases_needed(goal, spent, budget.share(f"private-hold-out/{goal.rate}"))):
        raise InputError(
            f"At this epsilon, a {goal.rate} of {goal.at_least:g} needs at least {needed:,} "
            f"{_class_of(task, goal)} among the held-out units, and only {units:,} are held out. {fix}"
        )


def _class_of(task: RiskTask, goal: Goal) -> str:
    return f"cases of {task.label!r}" if goal.rate == "sensitivity" else f"units without {task.label!r}"
