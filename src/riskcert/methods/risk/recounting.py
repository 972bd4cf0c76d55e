"""Count a stored run's claims about risk again. Never imports torch."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from riskcert.data.dataset import Dataset, table_of
from riskcert.data.groups import NO_LEVEL, Grouping
from riskcert.data.schema import Column
from riskcert.data.tables import cells
from riskcert.errors import InputError
from riskcert.methods.risk.counting import Sample, ranking_of
from riskcert.methods.settings.risk import RiskTask
from riskcert.theory.certificate.budget import FailureBudget
from riskcert.theory.certificate.risk import GroupAnswers, RiskCounts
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
    columns = itertools.groupby(counts.groups, lambda group: group.column)
    groupings = tuple(_stated_grouping(data, name, list(groups)) for name, groups in columns)
    positive = list(map(str, data.schema.classes)).index(counts.positive)
    return RiskTask(positive, counts.positive, counts.goal, groupings, counts.threshold, counts.is_inclusive)


def _stated_grouping(data: Dataset, name: str, groups: list[GroupAnswers]) -> Grouping:
    if (table := table_of(data.inputs)) is None:
        raise InputError(f"The run's groups are by the column {name!r}. Give the table that has it.")
    levels = tuple(group.level for group in groups)
    aliases = tuple((alias, group.level) for group in groups for alias in group.aliases)
    text, named = table.column(name), tuple(pair for pair in aliases if pair[1] != NO_LEVEL)
    codes = cells.to_codes(text, levels, named)
    if NO_LEVEL in levels:
        is_pooled = text.is_in([alias for alias, level in aliases if level == NO_LEVEL]).to_numpy()
        codes = np.where((codes < 0) | is_pooled, levels.index(NO_LEVEL), codes)
    return Grouping(name, levels, codes, aliases)


def recount_problems(sample: Sample, route: RiskEvidence, budget: FailureBudget) -> Iterator[str]:
    """Yield the ways in which the counted rows contradict the stored counts."""
    stated, ranking = route.counts, ranking_of(sample.risks, sample.is_case)
    by_group = [[group.answers for group in groups] for groups in (sample.groups(), stated.groups)]
    if sample.answers() != stated.answers or by_group[0] != by_group[1]:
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
