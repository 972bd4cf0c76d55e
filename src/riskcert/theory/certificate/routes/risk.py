"""The evidence of routes that make claims about risk, from exact counts or from noisy ones."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import ClassVar, Literal

from pydantic import Field

from riskcert.errors import InputError
from riskcert.theory.bounds.noisy_counts import noise_margin
from riskcert.theory.bounds.noisy_rates import NoiseSum, NoisyRate
from riskcert.theory.bounds.risk import bentkus_bound
from riskcert.theory.certificate.budget import FailureBudget
from riskcert.theory.certificate.risk import Goal
from riskcert.theory.certificate.risk_claims import RiskCounts, RiskEpsilons
from riskcert.theory.certificate.risk_claims.base import Limits
from riskcert.theory.certificate.risk_claims.rates import operating_point
from riskcert.theory.certificate.routes.base import (
    BoundPart,
    ClassClaim,
    DataFacts,
    PrivacyEvidence,
    RouteClaim,
    RouteRecord,
)
from riskcert.theory.certificate.routes.hold_out import HoldOutEvidence
from riskcert.theory.certificate.routes.noisy import NoisyHoldOutRecord, noisy_rate
from riskcert.theory.certificate.routes.posterior import (
    AnnealedEvidence,
    PACBayesEvidence,
    TranscriptEvidence,
)
from riskcert.theory.certificate.slices import margin_bound, noisy_test, part_of
from riskcert.theory.certificate.workings import SavedModel
from riskcert.theory.record import Count
from riskcert.theory.rounding import float_below

OneNetworkEvidence = HoldOutEvidence | PACBayesEvidence | TranscriptEvidence | AnnealedEvidence


class RiskEvidence(RouteRecord):
    """Exact counts of one network's answers and ranking, on the units that another route leaves to count."""

    kind: Literal["risk"] = "risk"
    is_private: ClassVar[bool] = False
    name: str
    route: OneNetworkEvidence = Field(discriminator="kind")
    row_key: str = Field(pattern="^[0-9a-f]{32}$", description="What picked the row of each unit.")
    counts: RiskCounts

    def counted_units(self, data: DataFacts) -> int:
        return self.route.counted_units(data)

    def trained_units(self, data: DataFacts) -> int:
        return self.route.trained_units(data)

    def claim(self, data: DataFacts, budget: FailureBudget, privacy: PrivacyEvidence | None) -> RouteClaim:
        units, limits = self.counted_units(data), self.route.risk_limits(self.counts, data, budget)
        if self.name != self.route.name or not self._adds_up(units, data):
            raise InputError(f"The counts about risk do not add up to those of route {self.name!r}.")
        # The route's own tally takes a censored unit for a non-case.
        error = (
            self.counts.answers.mistakes.rate if self.counts.follow_up else self.route.errors.overall.error
        )
        return _claim(self, limits, data, budget, error or 0)

    def _adds_up(self, units: int, data: DataFacts) -> bool:
        counts, answers = self.counts, self.counts.answers
        if counts.follow_up is not None:
            return counts.follow_up.everyone.units == units and counts.is_consistent(is_exact=True)
        counted = answers.positives.units + answers.negatives.units
        if counted != units or not counts.is_consistent(is_exact=True):
            return False
        # With one row a unit, the route's own tallies are of the same rows.
        stated = (
            answers.positives if label == counts.positive else answers.negatives for label in data.classes
        )
        tallied = [(tally.mistakes, tally.units) for tally in self.route.errors.by_class]
        return data.unit is not None or [(part.events, part.units) for part in stated] == tallied

    def assumption_names(self) -> frozenset[str]:
        return self.route.assumption_names().union(*(claim.assumptions for claim in self.counts.claims))

    def warnings(self) -> tuple[str, ...]:
        return self.route.warnings()

    def margins(self, claim: RouteClaim, failure: float) -> dict[BoundPart, float]:
        return {"sampling": 1}

    def charges_threshold(self) -> bool:
        return self.route.charges_threshold()

    def workings_problems(self, saved: SavedModel) -> Iterator[str]:
        return self.route.workings_problems(saved)


class NoisyRiskEvidence(NoisyHoldOutRecord):
    """The same counts with noise, from the units beyond the first `training_units`."""

    kind: Literal["noisy-risk"] = "noisy-risk"
    name: Literal["private-hold-out"]
    training_units: Count
    epsilons: RiskEpsilons
    counts: RiskCounts

    def trained_units(self, data: DataFacts) -> int:
        return self.training_units

    def claim(self, data: DataFacts, budget: FailureBudget, privacy: PrivacyEvidence | None) -> RouteClaim:
        counts, epsilons, units = self.counts, self.epsilons, self.counted_units(data)
        if units < 1 or data.set_aside or not counts.is_consistent(is_exact=False):
            raise InputError(
                f"The evidence of route {self.name!r} does not fit its releases, or the data's size."
            )

        def first_failure(goal: Goal, failure: float) -> float:
            # Each edge was tested only against the goal, so no tighter bound is paid for.
            test = (
                noisy_test(epsilons.table, goal.most_wrong) if self.one_tail else margin_bound(epsilons.table)
            )
            if counts.table.threshold_for(goal, test, failure) != counts.threshold:
                raise InputError("The threshold is not the one that the noisy table gives for its goal.")
            return goal.most_wrong

        limits = Limits(
            rate=lambda release: self.rate_bound(epsilons.of_release(release)),
            mean=self._mean,
            prevalence=self.rate_bound(epsilons.answers),
            is_held_out=True,
            goal=first_failure,
            goal_choices=lambda goal, group: len(counts.table.edges),
        )
        return _claim(self, limits, data, budget, noisy_rate(counts.answers.mistakes.events, units))

    def _mean(self, releases: tuple[str, str], total: float, terms: int, failure: float) -> float:
        of_sum, of_terms = map(self.epsilons.of_release, releases)
        if self.one_tail:
            noises = (
                NoiseSum(of_sum, 1, in_events=True, in_total=False),
                NoiseSum(of_terms, 1, in_events=False, in_total=True),
            )
            most = terms + noise_margin(of_terms, part_of(failure, 10))
            return NoisyRate(total, terms, noises).upper_limit(most, float_below(Fraction(failure) * 9 / 10))
        each = part_of(failure, 8)
        up, down = noise_margin(of_sum, each), noise_margin(of_terms, each)
        return bentkus_bound(math.ceil(total) + up, terms - down, 6 * each)

    def count_epsilons(self) -> tuple[float, float]:
        return 0.0, self.epsilons.spent_on(self.counts)

    def margins(self, claim: RouteClaim, failure: float) -> dict[BoundPart, float]:
        return {"sampling": 1}


def _claim(
    route: RiskEvidence | NoisyRiskEvidence,
    limits: Limits,
    data: DataFacts,
    budget: FailureBudget,
    error: float,
) -> RouteClaim:
    """Derive the claims about risk, and from them the error in each class and overall."""
    counts = route.counts
    if len(data.classes) != 2 or counts.positive not in data.classes:
        raise InputError("The claims about risk are not for one of two classes.")

    def share(topic: str) -> float:
        return budget.share(f"{route.name}/{topic}")

    risk, point = counts.derive(limits, share), operating_point(counts, limits, share)
    bounds = {True: (counts.answers.positives, point.miss), False: (counts.answers.negatives, point.alarm)}
    return RouteClaim(
        name=route.name,
        predictor="one-network",
        error_bound=point.error(),
        measured_error=error,
        units=route.counted_units(data),
        classes=tuple(ClassClaim.of(label, *bounds[label == counts.positive]) for label in data.classes),
        risk=risk,
    )
