"""Evidence: what training records, and all that a claim may rest on."""

from typing import Annotated, Literal

from pydantic import Field

from riskcert.theory.certificate.budget import FailureBudget
from riskcert.theory.certificate.losses import LossClaim
from riskcert.theory.certificate.risk import Goal
from riskcert.theory.certificate.risk_claims import RiskClaims, RiskCounts
from riskcert.theory.certificate.routes.base import ClassClaim, DataFacts, ModelFacts, PrivacyEvidence
from riskcert.theory.certificate.routes.hold_out import HoldOutEvidence
from riskcert.theory.certificate.routes.noisy import CountedEvidence, NoisyRecord, PrivacyOnlyEvidence
from riskcert.theory.certificate.routes.posterior import (
    AnnealedEvidence,
    LangevinEvidence,
    PACBayesEvidence,
    TranscriptEvidence,
)
from riskcert.theory.certificate.routes.risk import NoisyRiskEvidence, RiskEvidence
from riskcert.theory.certificate.routes.sites import SitesEvidence
from riskcert.theory.certificate.tally import Tally
from riskcert.theory.estimates import Characteristics
from riskcert.theory.privacy.guarantee import Guarantee
from riskcert.theory.record import Count, PositiveCount, Record

TalliedEvidence = (
    HoldOutEvidence | PACBayesEvidence | TranscriptEvidence | AnnealedEvidence | LangevinEvidence
)
RouteEvidence = Annotated[
    TalliedEvidence
    | CountedEvidence
    | SitesEvidence
    | RiskEvidence
    | NoisyRiskEvidence
    | PrivacyOnlyEvidence,
    Field(discriminator="kind"),
]
Algorithm = Literal["dp-sgd", "dp-fedavg", "dp-ftrl", "check-ins"]


def has_sites(algorithm: Algorithm) -> bool:
    """Say whether an algorithm's members are a few sites that add their own noise, and not many clients."""
    return {"dp-sgd": True, "dp-fedavg": False, "dp-ftrl": False, "check-ins": False}[algorithm]


class FederationEvidence(Record):
    """The data stayed with sites, under `dp-sgd`, or with clients."""

    algorithm: Algorithm
    simulated: bool = Field(description="Whether one process played every part.")

    @property
    def has_sites(self) -> bool:
        """Whether the members are a few sites that add their own noise, and not many clients."""
        return has_sites(self.algorithm)


class SearchEvidence(Record):
    """The run is the best of several candidates. It says nothing of how the others did."""

    candidates: PositiveCount
    winner: PositiveCount = Field(description="Its place in the list, from 1.")
    paid_by: Literal["failure-budget", "composition", "random-trials"]


class CardSection(Record):
    """A part of a model card, in the owner's own words. No claim rests on it."""

    heading: str
    text: str


class EarlierRun(Record):
    """What the run that is being validated claims on its own data, to set beside the new claims."""

    confidence: float
    units: PositiveCount
    error_bound: float
    classes: tuple[ClassClaim, ...]
    risk: RiskClaims | None
    goal: Goal | None = None
    averages_classes: bool | None = Field(
        default=None, description="Whether its classes' bounds average each unit's rows. Null if unknown."
    )
    is_in_doubt: bool = Field(default=False, description="Whether its own claims may be void.")
    doubts: tuple[str, ...] = Field(default=(), description="Those of its doubts that new data cannot lift.")
    losses: tuple[LossClaim, ...] = ()


class Evidence(Record):
    """Every route that ran, and the one whose predictor was kept."""

    software: str
    revision: Count = Field(default=0, description="Rises when a fault that overstated claims is corrected.")
    method: str
    seeded: bool = Field(description="Whether a seed fixed all the run's randomness, with any privacy noise.")
    vouched: tuple[str, ...] = Field(default=(), description="The owner's statements: KIND or KIND:COLUMN.")
    warnings: tuple[str, ...] = Field(description="Signs in the data that an assumption may not hold.")
    data: DataFacts
    model: ModelFacts
    budget: FailureBudget
    routes: tuple[RouteEvidence, ...] = Field(min_length=1)
    saved_route: str
    test_errors: Tally | None
    privacy: PrivacyEvidence | None = None
    search: SearchEvidence | None = None
    federation: FederationEvidence | None = None
    card: tuple[CardSection, ...] = ()
    validates: EarlierRun | None = None
    characteristics: Characteristics | None = None  # no claim reads it

    @property
    def protects_clients(self) -> bool:
        """Whether the unit of privacy is a whole client of a federation."""
        return self.federation is not None and not self.federation.has_sites

    @property
    def states_privacy_alone(self) -> bool:
        """Whether the run is a private loop's that counted no mistakes, and so has no bound."""
        is_loop = self.privacy is not None and self.model.trained_by == "private-loop"
        return is_loop and self.routes == (PrivacyOnlyEvidence(),)

    @property
    def averages_classes(self) -> bool:
        """Whether a class's bound averages each unit's rows of it, and is not about one random row."""
        return self.data.unit is not None and self.privacy is None and self.risk_counts is None

    @property
    def spares_development(self) -> bool:
        """Whether the run has development units, and no route counts any of them."""
        first = self.data.development_units
        return first > 0 and all(
            route.counted_units(self.data) + first <= self.data.units for route in self.routes
        )

    @property
    def saved(self) -> RouteEvidence:
        """The evidence of the route whose predictor was kept."""
        return next(route for route in self.routes if route.name == self.saved_route)

    @property
    def risk_counts(self) -> RiskCounts | None:
        """What the kept route counted for its claims about risk, if it makes any."""
        return route.counts if isinstance(route := self.saved, RiskEvidence | NoisyRiskEvidence) else None

    @property
    def noisy_route(self) -> NoisyRecord | None:
        """A private run's one route."""
        return route if isinstance(route := self.routes[0], NoisyRecord) else None

    @property
    def sites_route(self) -> SitesEvidence | None:
        """The one route of a federation of sites."""
        return route if isinstance(route := self.routes[0], SitesEvidence) else None

    def spending(self) -> tuple[Guarantee, ...]:
        """List the guarantee of each disjoint group of units, or nothing if the run is not private."""
        route = self.noisy_route
        return () if route is None or self.privacy is None else route.spending(self.privacy)
