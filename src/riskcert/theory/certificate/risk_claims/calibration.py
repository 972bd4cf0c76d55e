"""Calibration: the true risk in each range of predicted risk."""

import bisect
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pydantic import Field

from riskcert.theory.certificate.risk import EDGES, RISK_GROUPS, ScoreTable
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
from riskcert.theory.certificate.slices import interval, part_of
from riskcert.theory.figures import Marked, TextTable, bound_percent, lower_percent, percent
from riskcert.theory.record import Record

if TYPE_CHECKING:
    from riskcert.theory.certificate.risk_claims import RiskClaims, RiskCounts

_RANGES = tuple(itertools.pairwise(RISK_GROUPS))
# Every run of neighbouring ranges is paid for, so the counts may choose among them.
_UNIONS = tuple(itertools.combinations(RISK_GROUPS, 2))


class RiskGroupClaim(Record):
    """The true risk of the units whose predicted risk is from `low` to `high` is from `lower` to `upper`."""

    low: float
    high: float
    lower: float
    upper: float
    observed: float | None = Field(description="The measured risk. It is not a bound.")
    units: int

    @property
    def is_wrong(self) -> bool:
        """Whether the true risk is certified to lie outside the range."""
        return self.upper < self.low or self.lower > self.high

    @property
    def width(self) -> float:
        return self.upper - self.lower

    def texts(self) -> tuple[str, str]:
        """Format the range of predicted risk, and the interval for the true risk."""
        return (
            f"{self.low:.0%} to {self.high:.0%}",
            f"{lower_percent(self.lower)} to {bound_percent(self.upper)}",
        )


def _chosen_ranges(claims: tuple[RiskGroupClaim, ...]) -> tuple[RiskGroupClaim, ...]:
    """Choose ranges that do not overlap, each with an interval that is narrow or proves the model wrong.

    In order, the aims are the most ranges proven wrong, the most ranges, the most units, and the
    narrowest ranges and intervals.
    """
    # A small study has no narrow interval, so there it is enough to come near the narrowest.
    least = min(claim.width for claim in claims)
    near_least = max(least, min(2 * least, 0.5))
    filled = [claim for claim in claims if (claim.low, claim.high) in _RANGES and claim.width < 1]

    def merit(chosen: tuple[RiskGroupClaim, ...]) -> tuple[int, int, int, float]:
        units = sum(one.units for claim in chosen for one in filled if claim.low <= one.low < claim.high)
        widths = round(
            sum(max(claim.units, 1) * (claim.high - claim.low + claim.width) for claim in chosen), 6
        )
        return sum(claim.is_wrong for claim in chosen), len(chosen), units, -widths

    def is_informative(claim: RiskGroupClaim) -> bool:
        narrow = min(max(0.1, 2 * claim.high), 0.35)
        return claim.is_wrong or (claim.width < 1 and claim.width <= max(narrow, near_least))

    best: dict[float, tuple[RiskGroupClaim, ...]] = {0.0: ()}  # among the ranges below each edge
    for before, edge in _RANGES:
        ending_here = (
            (*best[claim.low], claim) for claim in claims if claim.high == edge and is_informative(claim)
        )
        best[edge] = max([best[before], *ending_here], key=merit)
    return best[1.0]


class Calibration(Claim):
    """Its table also gives the report's curves and, in a private run, a goal's threshold."""

    field = "table"

    def shares(self, asked: Asked) -> dict[str, int]:
        return {"calibration": 3 if asked.has_calibration else 0}

    def releases(self, group_columns: int) -> dict[str, tuple[int, int]]:
        return {"table": (44, 1)}

    def count(self, rows: Rows) -> ScoreTable:
        return rows.smooth_table()

    def release(self, rows: Rows, noise: Noise) -> ScoreTable:
        exact = rows.table(rows.edges)
        cases, others = (
            tuple(n + noise("table") for n in side) for side in (exact.positives, exact.negatives)
        )
        return ScoreTable(edges=exact.edges, positives=cases, negatives=others)

    def is_consistent(self, counts: "RiskCounts", *, is_exact: bool) -> bool:
        if not is_exact:
            return counts.goal is not None or counts.table.edges == EDGES
        cases, others, answers = counts.table.positives, counts.table.negatives, counts.answers
        # Cells before the one that holds the threshold are wholly below it, and later ones wholly above.
        cell = min(bisect.bisect_right(counts.table.edges[:-1], counts.threshold), len(cases) - 2)
        return (
            min(*cases, *others) >= 0
            and (sum(cases), sum(others)) == (answers.positives.units, answers.negatives.units)
            and sum(cases[:cell]) <= answers.positives.events <= sum(cases[: cell + 1])
            and sum(others[:cell]) <= answers.negatives.others <= sum(others[: cell + 1])
        )

    def recount(self, rows: Rows, counts: "RiskCounts") -> Iterator[str]:
        table = rows.table(counts.table.edges)
        if any(table.between(*ends) != counts.table.between(*ends) for ends in _RANGES):
            yield "The cases in each range of predicted risk are not those that are stated."

    def derive(self, counts: "RiskCounts", limits: Limits, share: ShareOf) -> dict[str, Any]:
        ranges = _UNIONS if counts.merges_ranges else _RANGES

        def claim(low: float, high: float) -> RiskGroupClaim:
            cases = counts.table.between(low, high)
            lower, upper = interval(limits.rate("table"), cases, part_of(share("calibration"), len(ranges)))
            return RiskGroupClaim(
                low=low, high=high, lower=lower, upper=upper, observed=cases.rate, units=cases.units
            )

        claims = tuple(itertools.starmap(claim, ranges)) if limits.is_held_out and not counts.is_score else ()
        return {"calibration": _chosen_ranges(claims) if claims and counts.merges_ranges else claims}

    def bounds(self, claims: "RiskClaims") -> dict[str, str]:
        return {}  # two models put different patients in a range, so its intervals do not compare

    def sections(self, stated: Stated) -> list[Section]:
        if stated.counts.is_score:
            return []
        rows: list[tuple[str, ...]] = []
        for place, claim in enumerate(stated.claims.calibration):
            if claim.width < 1:  # otherwise the range is empty, or mostly noise
                predicted, true = claim.texts()
                bound = Marked(f"calibration.{place}", true)
                rows.append((predicted, bound, percent(claim.observed), f"{claim.units:,}"))
        text = (
            "Patients are grouped by the risk that the model gives them, in ranges wide enough to say "
            "something. Where a group\u2019s interval for the true risk misses its predicted range, the "
            "probabilities there are wrong."
            if rows
            else "There are too few patients, or the counts have too much noise, to say."
            if stated.route.endswith("hold-out")
            else "This route trained on the patients that it counts, so it certifies no calibration. "
            "A hold-out does."
        )
        table = TextTable(("Predicted risk", "True risk is within", stated.estimate, "Patients"), rows)
        return [Section("Whether its probabilities can be believed", text, table, "calibration")]

    def cautions(self, stated: Stated) -> list[str]:
        if not (wrong := stated.claims.miscalibrated):
            return []
        predicted, true = max(wrong, key=lambda c: max(c.low - c.upper, c.lower - c.high)).texts()
        return [
            f"This model is miscalibrated: its probabilities are proven wrong in {len(wrong)} of "
            f"{len(stated.claims.calibration)} ranges. Where it predicts {predicted}, the true risk is "
            f"{true}. Do not read them as risks."
        ]
