"""The gain over another score on the same patients, such as the one that a ward uses today."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from riskcert.errors import InputError
from riskcert.theory.bounds.censoring import Kept
from riskcert.theory.bounds.risk import squashed
from riskcert.theory.certificate.risk import Answers, Rate, ScoreTable
from riskcert.theory.certificate.risk_claims.auc import Ranking, ranking_of
from riskcert.theory.certificate.risk_claims.base import Asked, ColumnClaim, Limits, Rows, ShareOf, Stated
from riskcert.theory.certificate.risk_claims.deals import Deals, dealt, rightly_ranked
from riskcert.theory.certificate.slices import part_of
from riskcert.theory.figures import Marked, decimal, lower_decimal, lower_percent, percent
from riskcert.theory.record import Record
from riskcert.theory.rounding import Floats, float_below

if TYPE_CHECKING:
    from riskcert.theory.certificate.risk_claims import RiskClaims, RiskCounts

_OTHER_RATE: dict[Rate, Rate] = {"sensitivity": "specificity", "specificity": "sensitivity"}


class Matched(Record):
    """The other score at the threshold where it matches the model's `rate` on the counted units."""

    rate: Rate
    threshold: float = Field(description="On its own scale. A score above this is flagged.")
    tied_flagged: float = Field(ge=0, le=1, description="The chance that a score equal to it is flagged.")
    answers: Answers
    gains: Deals = Field(
        description="Of the other class: 1 where only the model is right, and 0 the reverse."
    )


class VersusCounts(Record):
    column: str
    is_probability: bool = Field(
        description="If not, its table is of 0.5 + 0.5 s / (1 + |s|), for a score s."
    )
    table: ScoreTable
    ranking: Ranking
    gains: Deals = Field(description="Of pairs: 1 where only the model ranks rightly, and 0 the reverse.")
    matched: Matched | None


class Versus(ColumnClaim):
    """Bound the gain in AUC and, with a goal, in the other rate."""

    field, assumptions = "versus", ("fixed-comparator",)

    def shares(self, asked: Asked) -> dict[str, int]:
        return {"auc-gain": 20, "rate-gain": 10}

    def count(self, rows: Rows) -> VersusCounts:
        name, scores = rows.column(self.field)
        ranking = ranking_of(scores[rows.in_sample], rows.is_case[rows.in_sample])
        if ranking.is_reversed:
            raise InputError(
                f"Column {name!r} falls as the risk rises, with an AUC of {ranking.auc:.2f}, so any model "
                "would beat it. Add a column of its negative, and compare with that."
            )
        is_probability = bool(((scores >= 0) & (scores <= 1)).all() and (scores % 1).any())
        return VersusCounts(
            column=name,
            is_probability=is_probability,
            table=replace(rows, risks=scores if is_probability else squashed(scores)).smooth_table(
                min(rows.threshold, 1)  # where the report gives its net benefit
            ),
            ranking=ranking,
            gains=dealt(
                rows,
                lambda *pairs: (1 + rightly_ranked(rows.risks, *pairs) - rightly_ranked(scores, *pairs)) / 2,
            ),
            matched=None if rows.matched_rate is None else _matched(rows, scores, rows.matched_rate),
        )

    def is_consistent(self, counts: "RiskCounts", *, is_exact: bool) -> bool:
        versus = _stored(counts)
        every = [versus.gains] + ([] if versus.matched is None else [versus.matched.gains])
        return is_exact and all(deals.is_consistent(is_whole=counts.follow_up is None) for deals in every)

    def recount(self, rows: Rows, counts: "RiskCounts") -> Iterator[str]:
        new, old = self.count(rows), _stored(counts)
        if not new.gains.is_near(old.gains) or (new.matched, new.table) != (old.matched, old.table):
            yield f"The comparison with {old.column!r} is not what is stated."

    def derive(self, counts: "RiskCounts", limits: Limits, share: ShareOf) -> dict[str, Any]:
        if not limits.is_held_out:
            raise InputError("A comparison with another score needs a hold-out.")
        versus = _stored(counts)
        claims = {"auc_gain": _least_gain(versus.gains, share("auc-gain"))}
        if (matched := versus.matched) is not None:
            failure = part_of(share("rate-gain"), counts.threshold_choices**2)
            claims[f"{_OTHER_RATE[matched.rate]}_gain"] = _least_gain(matched.gains, failure)
        return claims

    def bounds(self, claims: "RiskClaims") -> dict[str, str]:
        rates = {rate: getattr(claims, f"{rate}_gain") for rate in _OTHER_RATE}
        bounds = {
            f"Gain in {rate} at least": lower_percent(gain)
            for rate, gain in rates.items()
            if gain is not None
        }
        return bounds | (
            {} if claims.auc_gain is None else {"Gain in AUC at least": lower_decimal(claims.auc_gain)}
        )

    def measures(self, stated: Stated) -> list[tuple[str, ...]]:
        versus, counts = _stored(stated.counts), stated.counts
        gain = (counts.ranking.auc or 0) - (versus.ranking.auc or 0)
        bound = Marked("auc_gain", lower_decimal(stated.claims.auc_gain or 0))
        rows: list[tuple[str, ...]] = [(f"Gain in AUC over {versus.column!r}", bound, decimal(gain), "-")]
        if (matched := versus.matched) is not None:
            rate = _OTHER_RATE[matched.rate]
            gain = (matched.answers.of(rate).rate or 0) - (counts.answers.of(rate).rate or 0)
            bound = Marked(f"{rate}_gain", lower_percent(getattr(stated.claims, f"{rate}_gain")))
            rows.append((f"Gain in {rate}, at the same {matched.rate}", bound, percent(gain), "-"))
        return rows

    def sentences(self, stated: Stated) -> list[str]:
        versus, claims = _stored(stated.counts), stated.claims
        gains = {"AUC": (claims.auc_gain or 0, lower_decimal)}
        if versus.matched is not None:
            rate = _OTHER_RATE[versus.matched.rate]
            gains[f"{rate} at the same {versus.matched.rate}"] = (
                getattr(claims, f"{rate}_gain"),
                lower_percent,
            )
        shown = [f"{name}, by at least {text(gain)}" for name, (gain, text) in gains.items() if gain > 0]
        unshown = " or in ".join(name for name, (gain, _) in gains.items() if gain <= 0)
        if not shown:
            return [f"It is not shown to be better than {versus.column!r}, in {unshown}."]
        but = f", but not in {unshown}" if unshown else ""
        return [f"It is shown to be better than {versus.column!r} in {', and in '.join(shown)}{but}."]


def _stored(counts: "RiskCounts") -> VersusCounts:
    assert counts.versus is not None
    return counts.versus


def _least_gain(gains: Deals, failure: float) -> float:
    return float_below(2 * Fraction(gains.least_mean(failure)) - 1)


def _matched(rows: Rows, scores: Floats, rate: Rate) -> Matched | None:
    """Set the other score so that it errs as often as the model does in one class.

    Where its scores tie, as points do, that takes flagging a part of the tie. The next whole step would
    flatter the model. Both rules follow from that class alone, so the other's rows are independent of them.
    """
    is_low = rate == "sensitivity"
    ordered = np.sort(scores[(rows.is_case == is_low) & rows.in_sample])[:: 1 if is_low else -1]
    if (mistakes := rows.answers().of(rate).events) == len(ordered):
        return None
    threshold = float(ordered[mistakes])
    wrong_part = float((ordered[:mistakes] == threshold).sum() / (ordered == threshold).sum())
    tied = 1 - wrong_part if is_low else wrong_part
    chances = np.where(scores == threshold, tied, scores > threshold)
    values = (1 + (rows.flagged == rows.is_case) - np.where(rows.is_case, chances, 1 - chances)) / 2
    counted = (rows.is_case != is_low) & (rows.kept != Kept.UNKNOWN)
    # For the estimates, flag that part of each class's tie.
    order = np.lexsort((rows.in_sample, rows.is_case))
    flagged = np.diff(np.floor(chances[order].cumsum() + 0.5), prepend=0)[order.argsort()] > 0
    return Matched(
        rate=rate,
        threshold=threshold,
        tied_flagged=tied,
        answers=replace(rows, flagged=flagged).answers(),
        gains=Deals.of([(values[counted], rows.kept[counted])], int(counted.sum())),
    )
