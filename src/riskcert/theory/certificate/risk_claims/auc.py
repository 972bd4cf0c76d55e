"""The AUC: how often a case is given a higher risk than a unit without the condition."""

import math
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy import special

from riskcert.theory.bounds.risk import complement_below, delong
from riskcert.theory.certificate.risk_claims.base import Asked, Claim, Limits, Noise, Rows, ShareOf, Stated
from riskcert.theory.certificate.risk_claims.deals import Deals, dealt, rightly_ranked
from riskcert.theory.figures import Marked, decimal, lower_decimal
from riskcert.theory.record import Record
from riskcert.theory.rounding import float_above

if TYPE_CHECKING:
    from riskcert.theory.certificate.risk_claims import RiskClaims, RiskCounts

_LEAST_BLOCK = 2


class Ranking(Record):
    pairs: int = Field(description="The smaller class's count.")
    misranked: float = Field(description="That count times the part of all pairs that is ranked wrongly.")
    variance: float | None = Field(ge=0, description="DeLong's estimate for the AUC, if counts are exact.")
    deals: Deals | None = Field(default=None, description="For a bound by betting.")

    @property
    def auc(self) -> float | None:
        return min(max(1 - self.misranked / self.pairs, 0), 1) if self.pairs > 0 else None

    @property
    def is_reversed(self) -> bool:
        """Whether the scores clearly fall as the risk rises."""
        return (
            self.variance is not None
            and (self.auc or 0) + 3 * math.sqrt(self.variance) + self.pairs**-0.5 / 4 < 0.5
        )


def ranking_of(risks: NDArray[np.float64], is_case: NDArray[np.bool_]) -> Ranking:
    """Count the pairs of a case and another unit that are ranked wrongly. A tie counts half."""
    cases, others = risks[is_case], risks[~is_case]
    if not (pairs := min(len(cases), len(others))):
        return Ranking(pairs=0, misranked=0, variance=None)
    auc, variance = delong(cases, others)
    return Ranking(
        pairs=pairs, misranked=float_above(pairs * (1 - auc)), variance=variance if pairs > 1 else None
    )


class Auc(Claim):
    field = "ranking"

    def shares(self, asked: Asked) -> dict[str, int]:
        return {"auc": 14}

    def releases(self, group_columns: int) -> dict[str, tuple[int, int]]:
        return {"misranked": (28, 1), "pairs": (14, 1)}

    def count(self, rows: Rows) -> Ranking:
        ranking = ranking_of(rows.risks[rows.in_sample], rows.is_case[rows.in_sample])
        # Blocks of one or two units vary too much for betting to gain on the bound from all the pairs.
        if rows.is_censored or 0 < (1 + _LEAST_BLOCK) * ranking.pairs <= len(rows.risks):
            return ranking.model_copy(update={"deals": dealt(rows, partial(rightly_ranked, rows.risks))})
        return ranking

    def release(self, rows: Rows, noise: Noise) -> Ranking:
        exact = ranking_of(rows.risks, rows.is_case)
        pairs, misranked = exact.pairs + noise("pairs"), math.ceil(exact.misranked) + noise("misranked")
        return Ranking(pairs=pairs, misranked=misranked, variance=None)

    def is_consistent(self, counts: "RiskCounts", *, is_exact: bool) -> bool:
        cases, others = np.array(counts.table.positives), np.array(counts.table.negatives)
        # The table shows the order of a pair that is in two different cells, but not of one within a cell.
        wrong, unknown = float(others @ (cases.cumsum() - cases)), float(others @ cases)
        misranked = counts.ranking.misranked * max(cases.sum(), others.sum())
        deals, is_whole = counts.ranking.deals, counts.follow_up is None
        if not (is_whole if deals is None else is_exact and deals.is_consistent(is_whole=is_whole)):
            return False
        return not is_exact or bool(
            counts.ranking.pairs == min(cases.sum(), others.sum())
            and wrong * (1 - 1e-9) <= misranked <= (wrong + unknown) * (1 + 1e-9)
        )

    def recount(self, rows: Rows, counts: "RiskCounts") -> Iterator[str]:
        ranking = self.count(rows)
        # Another machine's last digits may swap a few close pairs.
        if not math.isclose(ranking.misranked, counts.ranking.misranked, abs_tol=1e-4 * ranking.pairs):
            yield "The pairs that are ranked wrongly are not as many as is stated."
        elif counts.ranking.deals is not None and not counts.ranking.deals.is_near(ranking.deals):
            yield "The pairs that are ranked wrongly do not fall on the units as is stated."

    def derive(self, counts: "RiskCounts", limits: Limits, share: ShareOf) -> dict[str, Any]:
        ranking = counts.ranking
        if ranking.deals is not None and limits.is_held_out:
            return {"auc": ranking.deals.least_mean(share("auc"))}
        most_wrong = limits.mean(("misranked", "pairs"), ranking.misranked, ranking.pairs, share("auc"))
        return {"auc": complement_below(most_wrong)}

    def bounds(self, claims: "RiskClaims") -> dict[str, str]:
        return {"AUC at least": lower_decimal(claims.auc)}

    def measures(self, stated: Stated) -> list[tuple[str, ...]]:
        auc, variance, usual = stated.counts.ranking.auc, stated.counts.ranking.variance, "-"
        if auc is not None and variance is not None:
            reach = special.ndtri(0.975) * math.sqrt(variance)
            usual = f"{max(auc - reach, 0):.3f} to {min(auc + reach, 1):.3f}"
        bound = Marked("auc", lower_decimal(stated.claims.auc))
        return [("AUC: a case outranks another", bound, decimal(auc), usual)]
