"""The evidence of a federation of sites. Each has its own bounds, and the run's are the worst of them."""

from typing import Literal

from pydantic import Field

from riskcert.errors import InputError
from riskcert.theory.bounds.noisy_counts import noisy_count_bound
from riskcert.theory.certificate.budget import FailureBudget, Statement
from riskcert.theory.certificate.routes.base import (
    ClassClaim,
    DataFacts,
    PrivacyEvidence,
    RouteClaim,
    SiteClaim,
)
from riskcert.theory.certificate.routes.noisy import (
    NoisyClassCounts,
    NoisyCount,
    NoisyHoldOutRecord,
    noisy_rate,
)
from riskcert.theory.certificate.slices import part_of
from riskcert.theory.record import Count, PositiveCount, Record


class SiteCounts(Record):
    """What a site publishes about the final model's mistakes on its own held-out units."""

    overall: NoisyCount
    by_class: NoisyClassCounts | None


class SiteEvidence(Record):
    name: str
    units: PositiveCount
    training_units: Count
    rounds: Count = Field(description="Those in which its gradient was used. It is charged for them all.")
    counts: SiteCounts | None = Field(description="Null if it gave none that could be used.")


class SitesEvidence(NoisyHoldOutRecord):
    """A network that several sites trained, each on units of its own and under the one mechanism."""

    kind: Literal["sites"] = "sites"
    name: str
    sites: tuple[SiteEvidence, ...] = Field(min_length=1)

    def site_claims(self, data: DataFacts, budget: FailureBudget) -> tuple[SiteClaim, ...]:
        """Derive each site's bounds.

        Every site has an equal part of the budget, whether or not it reported.
        """
        sites = self.sites
        if sum(site.units for site in sites) != data.units or any(s.training_units >= s.units for s in sites):
            raise InputError("The sites' sizes do not fit the data's.")
        if len({site.name for site in sites}) < len(sites) or self.name != self.kind:
            raise InputError("Two sites have one name, or the route has another kind's.")
        return tuple(self._site_claim(site, data.classes, budget) for site in sites)

    def _site_claim(self, site: SiteEvidence, labels: tuple[str, ...], budget: FailureBudget) -> SiteClaim:
        units = site.units - site.training_units
        if site.counts is None:
            return SiteClaim(name=site.name, error_bound=None, measured_error=None, units=units)
        overall, by_class = site.counts.overall, site.counts.by_class
        failure = part_of(Statement.overall(budget, self.name).failure, len(self.sites))
        classes: tuple[ClassClaim, ...] = ()
        if by_class is not None:
            each = Statement.of_one_class(budget, self.name, len(labels))
            classes = self.class_claims(by_class, labels, part_of(each.failure, len(self.sites)))
        return SiteClaim(
            name=site.name,
            error_bound=noisy_count_bound(overall.mistakes, units, overall.epsilon, failure),
            measured_error=noisy_rate(overall.mistakes, units),
            units=units,
            classes=classes,
        )

    def claim(self, data: DataFacts, budget: FailureBudget, privacy: PrivacyEvidence | None) -> RouteClaim:
        """Take the worst of the sites' bounds, so that each holds at every site that reported."""
        claims = self.site_claims(data, budget)
        reported = [claim for claim in claims if claim.error_bound is not None]
        worst = max(reported or claims, key=lambda claim: claim.error_bound or 0)
        return RouteClaim(
            name=self.name,
            predictor="one-network",
            error_bound=1.0 if worst.error_bound is None else worst.error_bound,
            measured_error=1.0 if worst.measured_error is None else worst.measured_error,
            units=worst.units,
            classes=tuple(
                max(alike, key=lambda claim: claim.error_bound)
                for alike in zip(*(claim.classes for claim in reported), strict=False)
            ),
        )

    def warnings(self) -> tuple[str, ...]:
        return tuple(
            f"Site {site.name!r} gave no usable counts, so no bound covers it."
            for site in self.sites
            if site.counts is None
        )

    def trained_units(self, data: DataFacts) -> int:
        return sum(site.training_units for site in self.sites)

    def count_epsilons(self) -> tuple[float, float]:
        counts = [site.counts for site in self.sites if site.counts is not None]
        return (
            max((count.overall.epsilon for count in counts), default=0.0),
            max((count.by_class.epsilon for count in counts if count.by_class is not None), default=0.0),
        )

    def assumption_names(self) -> frozenset[str]:
        return frozenset({"independent-at-each-site", "separate-sites"})
