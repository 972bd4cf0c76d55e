"""Count a stored run's claims about risk again. Never imports torch."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from riskcert.data.dataset import Dataset, table_of
from riskcert.data.groups import NO_LEVEL, Grouping
from riskcert.data.schema import Column, FollowUp
from riskcert.data.tables import cells
from riskcert.errors import InputError
from riskcert.methods.risk.counting import Sample
from riskcert.methods.settings.claim_columns import Censoring, read_claim_columns
from riskcert.methods.settings.risk import RiskTask
from riskcert.theory.certificate.budget import FailureBudget
from riskcert.theory.certificate.risk import GroupAnswers
from riskcert.theory.certificate.risk_claims import RiskCounts
from riskcert.theory.certificate.routes.risk import RiskEvidence


def stated_columns(counts: RiskCounts | None) -> list[Column]:
    """Declare each column that stored counts are grouped by, with its levels and their other spellings."""
    if counts is None:
        return []
    columns = []
    for name, stated in itertools.groupby(counts.groups, lambda group: group.column):
        groups = [group for group in stated if group.level != NO_LEVEL]
        aliases = tuple((alias, group.level) for group in groups for alias in group.aliases)
        columns.append(Column(name=name, levels=tuple(group.level for group in groups), aliases=aliases))
    return columns


def stated_task(counts: RiskCounts, data: Dataset) -> RiskTask:
    """Rebuild the task behind stored counts, with the groups of the same data."""
    columns = itertools.groupby(counts.groups, lambda group: group.column)
    groupings = tuple(_stated_grouping(data, name, list(groups)) for name, groups in columns)
    positive = list(map(str, data.schema.classes)).index(counts.positive)
    names = {
        claim.field: getattr(counts, claim.field).column
        for claim in counts.claims
        if claim.reads_column and claim.field != "follow_up"
    }
    task = RiskTask(positive, counts.positive, counts.goal, groupings, counts.threshold, counts.is_inclusive)
    matched = counts.versus and counts.versus.matched
    return replace(
        task,
        is_score=counts.is_score,
        claim_columns=read_claim_columns(data, names),
        censoring=Censoring.of(data),
        earlier_rate=matched.rate if matched else None,
    )


def stated_follow_up(counts: RiskCounts | None) -> FollowUp | None:
    """Declare the follow-up that stored counts are about, if any."""
    if counts is None or (stated := counts.follow_up) is None:
        return None
    return FollowUp(
        time=stated.column, horizon=stated.horizon, competing=stated.competing, event=counts.positive
    )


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
    stated = route.counts
    for claim in stated.claims:
        yield from claim.recount(sample, stated)
    if (goal := stated.goal) is not None and route.route.kind == "hold-out":
        chosen = sample.order_threshold(goal, budget.share(f"{route.name}/{goal.rate}"))
        if not math.isclose(min(chosen, 1), min(stated.threshold, 1), rel_tol=2e-3, abs_tol=1e-6):
            yield "The threshold is not the one that its goal gives on these units."
