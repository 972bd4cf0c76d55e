"""Sensitivity and specificity within each group, such as each sex or site."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from riskcert.theory.bounds.risk import complement_below
from riskcert.theory.certificate.risk import RATES, GroupAnswers, Rate
from riskcert.theory.certificate.risk_claims.base import (
    Asked,
    Claim,
    Limits,
    Noise,
    Rows,
    Section,
    ShareOf,
    Stated,
)
from riskcert.theory.certificate.slices import part_of
from riskcert.theory.figures import LEAST_PEOPLE, Marked, TextTable, decimal, lower_percent, percent
from riskcert.theory.record import Record

if TYPE_CHECKING:
    from riskcert.theory.certificate.risk_claims import RiskClaims, RiskCounts


class GroupClaim(Record):
    """Lower bounds within one level of one column."""

    column: str
    level: str
    sensitivity: float
    specificity: float
    units: int


class Groups(Claim):
    field = "groups"

    def shares(self, asked: Asked) -> dict[str, int]:
        return {"groups": 5 if asked.group_columns else 0}

    def releases(self, group_columns: int) -> dict[str, tuple[int, int]]:
        return {"each_column": (20, group_columns)}

    def count(self, rows: Rows) -> tuple[GroupAnswers, ...]:
        return rows.groups()

    def release(self, rows: Rows, noise: Noise) -> tuple[GroupAnswers, ...]:
        return tuple(
            group.model_copy(update={"answers": group.answers.with_noise(lambda: noise("each_column"))})
            for group in rows.groups()
        )

    def is_consistent(self, counts: "RiskCounts", *, is_exact: bool) -> bool:
        if not is_exact:
            return all(group.answers.is_one_release for group in counts.groups)
        totals = (
            sum(group.answers.cells for group in counts.groups if group.column == column)
            for column in counts.group_columns
        )
        return all((total <= counts.answers.cells).all() for total in totals)

    def recount(self, rows: Rows, counts: "RiskCounts") -> Iterator[str]:
        if [group.answers for group in rows.groups()] != [group.answers for group in counts.groups]:
            yield "The cases missed and the false alarms in a group are not those that are stated."

    def derive(self, counts: "RiskCounts", limits: Limits, share: ShareOf) -> dict[str, Any]:
        def least_right(group: GroupAnswers, rate: Rate) -> float:
            answers, statements = group.answers.of(rate), 2 * max(group.rivals or 0, len(counts.groups))
            if (goal := counts.goal) is not None and goal.rate == rate:
                if counts.threshold == goal.sure_threshold:
                    return 1.0
                statements *= limits.goal_choices(goal, answers)
            elif goal is not None:
                statements *= counts.threshold_choices
            return complement_below(limits.rate("each_column")(answers, part_of(share("groups"), statements)))

        claims = (
            GroupClaim(
                column=group.column,
                level=group.level,
                sensitivity=least_right(group, "sensitivity"),
                specificity=least_right(group, "specificity"),
                units=group.answers.positives.units + group.answers.negatives.units,
            )
            for group in counts.groups
        )
        return {"groups": tuple(claims)}

    def bounds(self, claims: "RiskClaims") -> dict[str, str]:
        return {
            f"{rate.capitalize()} at least, {group.column}: {group.level}": lower_percent(
                getattr(group, rate)
            )
            for group in claims.groups
            for rate in RATES
        }

    def sections(self, stated: Stated) -> list[Section]:
        rows, estimates = [], stated.counts.estimates
        aucs = {(one.column, one.level): one.auc for one in estimates.groups} if estimates else {}
        for place, (claim, group) in enumerate(zip(stated.claims.groups, stated.counts.groups, strict=True)):
            row = [f"{claim.column}: {claim.level}"]
            for rate in RATES:
                bound = Marked(f"groups.{place}.{rate}", lower_percent(getattr(claim, rate)))
                row += [bound, percent(group.answers.of(rate).flipped().rate)]
            row += [decimal(aucs.get((claim.column, claim.level)))] * bool(aucs)
            rows.append((*row, f"{group.answers.positives.units:,}", f"{claim.units:,}"))
        of_rates = ("Sensitivity at least", stated.estimate, "Specificity at least", stated.estimate)
        headings = ("Group", *of_rates, *["AUC estimate"] * bool(aucs), "Cases", "Patients")
        text = (
            "A goal is for all patients together, and a group may fall short of it. A group with few cases "
            "has a low bound however well the model does in it."
        ) + ("" if stated.is_exact else " The counts have noise.")
        if estimates is not None and len(aucs) < len(rows):
            text += f" An AUC is estimated only from at least {LEAST_PEOPLE} cases and as many others."
        if stated.counts.follow_up is not None:
            text += " The counts are of the thinned sample, which is described below."
        return [Section("In each group", text, TextTable(headings, rows))] if rows else []
