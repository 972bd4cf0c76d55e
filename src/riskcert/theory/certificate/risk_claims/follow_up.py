"""Censored follow-up: what the other claims' horizon is, and the estimates of risk over time."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from riskcert.errors import InputError
from riskcert.theory.bounds.censoring import Outcomes, censoring_gap
from riskcert.theory.certificate.risk_claims.base import (
    Asked,
    ColumnClaim,
    Limits,
    Rows,
    Section,
    ShareOf,
    Stated,
)
from riskcert.theory.certificate.risk_claims.rates import operating_point
from riskcert.theory.figures import LEAST_PEOPLE, TextTable, percent
from riskcert.theory.record import Count, Record

if TYPE_CHECKING:
    from riskcert.theory.certificate.risk_claims import RiskClaims, RiskCounts

_STEPS = 50
# The most often that data with independent censoring is refused.
_FALSE_ALARM = 0.002
# A cohort that was enrolled over years is seldom censored quite alike, and a large one shows that.
# `check` applies this test too, so a stricter one would need a new field, or stored runs would fail.
_MOST_GAP = 0.05


class RiskCurve(Record):
    """Some counted units' estimated risk of the event, at equal steps from time 0 to the horizon."""

    units: Count
    unknown: Count = Field(description="Those that were censored before the horizon.")
    risks: tuple[float, ...] = Field(min_length=2)

    @classmethod
    def of(cls, outcomes: Outcomes) -> "RiskCurve":
        risks = outcomes.incidence(np.linspace(0, outcomes.horizon, _STEPS + 1)).round(6)
        return cls(
            units=len(outcomes.time), unknown=int((~outcomes.is_known).sum()), risks=tuple(risks.tolist())
        )


class FollowUpCounts(Record):
    column: str
    horizon: float = Field(gt=0)
    competing: tuple[str, ...]
    everyone: RiskCurve
    flagged: RiskCurve
    cleared: RiskCurve
    unlike_groups: tuple[str, ...] = Field(description="Those that are censored unlike the rest.")
    gap: float = Field(ge=0, description="How far the flagged are shown to be censored unlike the cleared.")

    @property
    def method(self) -> str:
        return "Aalen-Johansen" if self.competing else "Kaplan-Meier"


class FollowUp(ColumnClaim):
    """Record the horizon, test the censoring, and hold the share of the band that every other claim uses."""

    field, assumptions = "follow_up", ("independent-censoring",)

    def shares(self, asked: Asked) -> dict[str, int]:
        return {"censoring": 6}

    def count(self, rows: Rows) -> FollowUpCounts:
        assert rows.follow_up is not None
        column, competing, outcomes, _, groups = rows.follow_up
        flagged, cleared = outcomes.take(rows.flagged), outcomes.take(~rows.flagged)
        gaps = {
            name: censoring_gap(outcomes.take(among), outcomes.take(~among), _FALSE_ALARM / len(groups))
            for name, among in groups.items()
        }
        return FollowUpCounts(
            column=column,
            horizon=outcomes.horizon,
            competing=competing,
            everyone=RiskCurve.of(outcomes),
            flagged=RiskCurve.of(flagged),
            cleared=RiskCurve.of(cleared),
            unlike_groups=tuple(name for name, gap in gaps.items() if gap > _MOST_GAP),
            gap=round(censoring_gap(flagged, cleared, _FALSE_ALARM), 6),
        )

    def is_consistent(self, counts: "RiskCounts", *, is_exact: bool) -> bool:
        parts = (counts.answers, *(group.answers for group in counts.groups))
        limited: tuple[Any, ...] = (
            counts.table,
            *(side for part in parts for side in (part.positives, part.negatives)),
        )
        return is_exact and all(one.fewest is not None and one.most is not None for one in limited)

    def recount(self, rows: Rows, counts: "RiskCounts") -> Iterator[str]:
        if self.count(rows) != counts.follow_up:
            yield "The follow-up of the flagged and the cleared is not what is stated."

    def derive(self, counts: "RiskCounts", limits: Limits, share: ShareOf) -> dict[str, Any]:
        stated = counts.follow_up
        assert stated is not None
        share("censoring")  # refuses a budget that has not paid for the band
        if not limits.is_held_out:
            raise InputError("Claims about an event by a horizon need a hold-out.")
        if stated.gap > _MOST_GAP or (stated.gap and _is_misleading(stated, counts, limits, share)):
            flagged, cleared = (percent(one.unknown / one.units) for one in (stated.flagged, stated.cleared))
            raise InputError(
                f"Censoring depends on the patient, so no bound would hold: {flagged} of the flagged and "
                f"{cleared} of the cleared left before the horizon, at rates too far apart for chance. "
                "Likely another event, such as death from another cause, is coded as censoring: give it a "
                "label of its own, and name that with --competing. Or the kind of patient changed over the "
                "years of entry: take a horizon that nearly all could reach."
            )
        if stated.unlike_groups:
            raise InputError(
                f"Censoring depends on the group, so no bound would hold: {stated.unlike_groups[0]} is "
                "followed for another time than the rest. Take a horizon that every group reaches, or "
                "certify each group's table by itself."
            )
        return {"horizon": stated.horizon}

    def bounds(self, claims: "RiskClaims") -> dict[str, str]:
        return {} if claims.horizon is None else {"Horizon": f"{claims.horizon:g}"}

    def sections(self, stated: Stated) -> list[Section]:
        counts = stated.counts.follow_up
        assert counts is not None
        curves = {"Flagged": counts.flagged, "Cleared": counts.cleared, "All": counts.everyone}
        if any(one.units < LEAST_PEOPLE for one in curves.values()):
            curves = {"All": counts.everyone}
        # One small count withholds both groups', or the total would give it away.
        is_few = {name: 0 < one.unknown < LEAST_PEOPLE for name, one in curves.items()}
        withheld = {name for name in curves if is_few[name] or (name != "All" and any(is_few.values()))}
        rows: list[tuple[str, ...]] = [
            (name, percent(one.risks[-1]), "-" if name in withheld else f"{one.unknown:,}", f"{one.units:,}")
            for name, one in curves.items()
        ]
        text = (
            "Patients who left before the horizon are neither cases nor non-cases. Leaving them out would "
            "overstate the risk, so early events are thinned to match, and the bounds allow for that."
        ) + f" A dash withholds a count that would tell of fewer than {LEAST_PEOPLE} people." * bool(withheld)
        headings = ("Patients", f"Estimated risk by {counts.horizon:g}", "Left early", "In all")
        return [Section("Follow-up", text, TextTable(headings, rows), "follow-up")]


def _is_misleading(stated: FollowUpCounts, counts: "RiskCounts", limits: Limits, share: ShareOf) -> bool:
    """Say whether a rate loses half its margin if the flagged and the cleared are estimated apart."""
    hits, misses = (curve.units * curve.risks[-1] for curve in (stated.flagged, stated.cleared))
    alarms, cases = stated.flagged.units - hits, hits + misses
    point, answers = operating_point(counts, limits, share), counts.answers
    return bool(
        2 * misses > cases * (point.miss + (answers.positives.rate or 0))
        or 2 * alarms > (stated.everyone.units - cases) * (point.alarm + (answers.negatives.rate or 0))
    )
