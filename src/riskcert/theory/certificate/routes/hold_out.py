"""A hold-out's exact tallies, and their bounds."""

from collections.abc import Iterator
from fractions import Fraction
from typing import ClassVar, Literal

from riskcert.errors import InputError
from riskcert.theory.bounds.betting import GRID, betting_limit, is_histogram_of
from riskcert.theory.bounds.risk import misranking_bound, threshold_rank
from riskcert.theory.bounds.tails import clopper_pearson, mean_bound
from riskcert.theory.certificate.budget import FailureBudget, Statement
from riskcert.theory.certificate.losses import MeanClaim
from riskcert.theory.certificate.risk import Goal
from riskcert.theory.certificate.risk_claims import RiskCounts
from riskcert.theory.certificate.risk_claims.base import Limits
from riskcert.theory.certificate.routes.base import (
    BoundPart,
    DataFacts,
    PrivacyEvidence,
    RouteClaim,
    RouteRecord,
    require_consistent,
    tallied_class_claims,
)
from riskcert.theory.certificate.slices import exact_bound, part_of
from riskcert.theory.certificate.tally import Errors, Tally
from riskcert.theory.certificate.workings import SavedModel
from riskcert.theory.record import Count
from riskcert.theory.rounding import float_above


def held_out_bound(tally: Tally, data: DataFacts, failure: float) -> float:
    # With a declared unit, new units may have several rows even if each of these has one.
    if data.unit is None and tally.resolution == 1:
        return clopper_pearson(tally.mistakes, tally.units, failure)
    if (losses := tally.histogram) is None:
        return mean_bound(tally.error, tally.units, failure)
    if not (is_histogram_of(losses, tally.units) and abs(GRID @ losses / tally.units - tally.error) < 1e-9):
        raise InputError("A tally's histogram is not that of its units' losses.")
    # Betting is the tighter unless nearly every loss is 0 or 1, so each bound gets a part of the share.
    third = part_of(failure, 3)
    by_betting = float_above(1 - Fraction(betting_limit([losses[::-1]], third)))
    return min(by_betting, mean_bound(tally.error, tally.units, 2 * third))


class HoldOutEvidence(RouteRecord):
    """A network trained on `training_units` units and measured on all the others."""

    kind: Literal["hold-out"] = "hold-out"
    is_private: ClassVar[bool] = False
    name: str
    training_units: Count
    errors: Errors

    def counted_units(self, data: DataFacts) -> int:
        return data.units - max(self.training_units, data.set_aside)

    def trained_units(self, data: DataFacts) -> int:
        return self.training_units

    def claim(self, data: DataFacts, budget: FailureBudget, privacy: PrivacyEvidence | None) -> RouteClaim:
        units = self.counted_units(data)
        require_consistent(self.name, self.errors, data, due_name="hold-out", units=units, networks=1)

        def bound(tally: Tally, statement: Statement) -> float:
            return held_out_bound(tally, data, statement.failure)

        each = Statement.overall(budget, self.name, len(self.errors.by_loss))
        return RouteClaim(
            name=self.name,
            predictor="one-network",
            error_bound=bound(self.errors.overall, each),
            measured_error=self.errors.overall.error,
            units=units,
            classes=tallied_class_claims(self.name, self.errors, data, budget, bound),
            other_losses=tuple(
                MeanClaim(bound=bound(t, each), measured=t.error) for t in self.errors.other_losses
            ),
        )

    def risk_limits(self, counts: RiskCounts, data: DataFacts, budget: FailureBudget) -> Limits:
        """Bound slices by their counts. A goal's threshold is an order statistic of its own class."""
        units = self.counted_units(data)
        require_consistent(self.name, self.errors, data, due_name="hold-out", units=units, networks=1)

        def ranks(goal: Goal) -> tuple[int, int]:
            """Give the threshold's rank among the fewest, and among the most, units of the goal's class."""
            (fewest, most), failure = (
                counts.answers.of(goal.rate).span,
                budget.share(f"{self.name}/{goal.rate}"),
            )
            low, high = (threshold_rank(sum(cases), goal.most_wrong, failure) for cases in (fewest, most))
            if low <= most[0]:
                raise InputError("The threshold is wrong on more held-out units than its goal allows.")
            return low, high

        def at_rank(goal: Goal, failure: float) -> float:
            missed = ranks(goal)[0] - 1
            # Under censoring the true rank is not known, so only the goal itself is.
            if counts.follow_up is not None:
                return goal.most_wrong
            return clopper_pearson(missed, counts.answers.of(goal.rate).units, failure)

        return Limits(
            rate=lambda release: exact_bound,
            mean=lambda releases, total, terms, failure: misranking_bound(total, terms, failure),
            prevalence=exact_bound,
            is_held_out=True,
            goal=at_rank,
            goal_choices=lambda goal, group: max(min(ranks(goal)[1], sum(group.span[1])), 1),
        )

    def assumption_names(self) -> frozenset[str]:
        return frozenset({"independent-units"})

    def warnings(self) -> tuple[str, ...]:
        return ()

    def margins(self, claim: RouteClaim, failure: float) -> dict[BoundPart, float]:
        return {"sampling": 1}

    def charges_threshold(self) -> bool:
        return True

    def workings_problems(self, saved: SavedModel) -> Iterator[str]:
        return saved.plain_network_problems()
