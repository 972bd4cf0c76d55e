"""Count a stored run's claims about risk again. Never imports torch."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from riskcert.data.dataset import Dataset
from riskcert.data.groups import NO_LEVEL, groupings_of
from riskcert.data.schema import Column
from riskcert.methods.risk.counting import Sample, ranking_of
from riskcert.methods.settings.risk import RiskTask
from riskcert.theory.certificate.budget import FailureBudget
from riskcert.theory.certificate.risk import RiskCounts
from riskcert.theory.certificate.routes.risk import RiskEvidence


def stated_columns(counts: RiskCounts | None) -> list[Column]:
    """Declare each column that stored counts are grouped by, with its levels and their other spellings."""
    found = []
    for name, own in itertools.groupby(() if counts is None else counts.groups, lambda group: group.column):
        groups = [group for group in own if group.level != NO_LEVEL]
        aliases = tuple((alias, group.level) for group in groups for alias in group.aliases)
        found.append(Column(name=name, levels=tuple(group.level for group in groups), aliases=aliases))
    return found


def stated_task(counts: RiskCounts, data: Dataset) -> RiskTask:
    """Rebuild the task behind stored counts, with the groups of the same data."""
    lumped = {group.column for group in counts.groups if group.level == NO_LEVEL}
    groupings = tuple(
        groupings_of(data, {own.name: own.levels}, np.arange(len(data) * (own.name in lumped)), [own])[0]
        for own in stated_columns(counts)
    )
    positive = list(map(str, data.schema.classes)).index(counts.positive)
    return RiskTask(positive, counts.positive, counts.goal, groupings, counts.threshold, counts.is_inclusive)


def recount_problems(sample: Sample, route: RiskEvidence, budget: FailureBudget) -> Iterator[str]:
    """Yield the ways in which the counted rows contradict the stored counts."""
    stated, ranking = route.counts, ranking_of(sample.risks, sample.is_case)
    if (sample.answers(), sample.groups()) != (stated.answers, stated.groups):
        yield "The cases missed and the false alarms, overall or in a group, are not those that are stated."
    if sample.table(stated.table.edges).between_groups() != stated.table.between_groups():
        yield "The cases in each range of predicted risk are not those that are stated."
    # Another machine's last digits may swap a few close pairs.
    if not math.isclose(ranking.misranked, stated.ranking.misranked, abs_tol=1e-4 * ranking.pairs):
        yield "The pairs that are ranked wrongly are not as many as is stated."
    if (goal := stated.goal) is not None and route.route.kind == "hold-out":
        chosen = sample.order_threshold(goal, budget.share(f"{route.name}/{goal.rate}"))
        if not math.isclose(min(chosen, 1), min(stated.threshold, 1), rel_tol=2e-3, abs_tol=1e-6):
            yield "The threshold is not the one that its goal gives on these units."
