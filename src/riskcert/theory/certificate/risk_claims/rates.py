"""Sensitivity and specificity at the threshold, and the predictive values that follow with the prevalence."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from riskcert.errors import InputError
from riskcert.theory.bounds.risk import OperatingPoint, complement_below
from riskcert.theory.certificate.risk import RATES, Answers, Rate
from riskcert.theory.certificate.risk_claims.base import Asked, Claim, Limits, Noise, Rows, ShareOf, Stated
from riskcert.theory.certificate.slices import Slice, exact_bound, interval, part_of
from riskcert.theory.figures import Marked, lower_percent, percent

if TYPE_CHECKING:
    from riskcert.theory.certificate.risk_claims import RiskClaims, RiskCounts

_NAMES = {"sensitivity": "Sensitivity", "specificity": "Specificity", "ppv": "PPV", "npv": "NPV"}


def operating_point(counts: "RiskCounts", limits: Limits, share: ShareOf) -> OperatingPoint:
    """Bound the misses, the false alarms and the prevalence."""

    def most_wrong(rate: Rate) -> float:
        if (goal := counts.goal) is None or goal.rate != rate:
            failure = part_of(share(rate), 1 if goal is None else counts.threshold_choices)
            return limits.rate("answers")(counts.answers.of(rate), failure)
        return 0.0 if counts.threshold == goal.sure_threshold else limits.goal(goal, share(rate))

    prevalences = interval(limits.prevalence, counts.answers.prevalence, share("prevalence"))
    return OperatingPoint(most_wrong("sensitivity"), most_wrong("specificity"), *prevalences)


class Rates(Claim):
    field = "answers"

    def shares(self, asked: Asked) -> dict[str, int]:
        # The goal's class is usually the rare one, where a smaller share costs most.
        goal = asked.goal
        return {
            **{rate: 27 if goal is None else 57 if rate == goal else 19 for rate in RATES},
            "prevalence": 2,
        }

    def releases(self, group_columns: int) -> dict[str, tuple[int, int]]:
        return {"answers": (14, 1)}

    def count(self, rows: Rows) -> Answers:
        return rows.answers()

    def release(self, rows: Rows, noise: Noise) -> Answers:
        return rows.answers().with_noise(lambda: noise("answers"))

    def is_consistent(self, counts: "RiskCounts", *, is_exact: bool) -> bool:
        return bool(counts.answers.cells.min() >= 0) if is_exact else counts.answers.is_one_release

    def recount(self, rows: Rows, counts: "RiskCounts") -> Iterator[str]:
        if rows.answers() != counts.answers:
            yield "The cases missed and the false alarms are not those that are stated."

    def derive(self, counts: "RiskCounts", limits: Limits, share: ShareOf) -> dict[str, Any]:
        if (goal := counts.goal) is not None and not counts.is_inclusive:
            raise InputError("A threshold that was chosen for a goal includes its own value.")
        point = operating_point(counts, limits, share)
        rates = {"sensitivity": complement_below(point.miss), "specificity": complement_below(point.alarm)}
        if goal is not None and rates[goal.rate] < goal.at_least:
            raise InputError(
                f"The counts do not support a {goal.rate} of {goal.at_least:g} at this threshold."
            )
        return rates | {"ppv": point.ppv(), "npv": point.npv()}

    def bounds(self, claims: "RiskClaims") -> dict[str, str]:
        return {f"{name} at least": lower_percent(getattr(claims, key)) for key, name in _NAMES.items()}

    def measures(self, stated: Stated) -> list[tuple[str, ...]]:
        cases, others = stated.counts.answers.positives, stated.counts.answers.negatives

        def row(key: str, meaning: str, right: Slice) -> tuple[str, ...]:
            usual = (
                interval(exact_bound, Slice(events=right.events, others=right.others), 0.05)
                if stated.is_exact and right.units
                else ()
            )
            bound = Marked(key, lower_percent(getattr(stated.claims, key)))
            return (
                f"{_NAMES[key]}: {meaning}",
                bound,
                percent(right.rate),
                " to ".join(map(percent, usual)) or "-",
            )

        return [
            row("sensitivity", "cases that are flagged", cases.flipped()),
            row("specificity", "others that are cleared", others.flipped()),
            row("ppv", "the flagged who are cases", Slice(events=cases.others, others=others.events)),
            row("npv", "the cleared who are not", Slice(events=others.others, others=cases.events)),
        ]

    def cautions(self, stated: Stated) -> list[str]:
        if stated.counts.is_one_answer:
            who = "everyone" if stated.counts.threshold == 0 else "nobody"
            fix = {
                "hold-out": "Too many of its probabilities tie at the end of the scale. It needs finer "
                "ones, or",
                "private-hold-out": "It needs more held-out patients, a larger epsilon or",
            }.get(stated.route, "It needs a plain hold-out, more patients or")
            return [
                f"This model is of no use: only by flagging {who} could its goal be certified. {fix} a lower "
                "goal."
            ]
        if stated.claims.sensitivity + stated.claims.specificity <= 1:
            return [
                "The bounds do not show that, at its threshold, this model finds cases better than "
                "chance would."
            ]
        return []
