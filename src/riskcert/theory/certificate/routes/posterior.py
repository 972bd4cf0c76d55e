"""The evidence behind PAC-Bayes bounds: a Gaussian posterior, a single network, or SGLD's chains."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar, Literal

from numpy.typing import NDArray
from pydantic import Field

from riskcert.errors import InputError
from riskcert.theory.bounds.gibbs import (
    annealed_complexity,
    bounded_cross_entropy,
    gibbs_kl_bound,
    kl_to_nearby_prior,
    lever_bound,
    log_mean_exp,
    squared_distance_bound,
)
from riskcert.theory.bounds.pac_bayes import pac_bayes_bound
from riskcert.theory.bounds.prices import data_free_price, published_price
from riskcert.theory.bounds.tails import mean_bound
from riskcert.theory.bounds.transcript import transcript_bound
from riskcert.theory.certificate.budget import FailureBudget, Statement
from riskcert.theory.certificate.losses import MeanClaim
from riskcert.theory.certificate.mixing import Mixing
from riskcert.theory.certificate.origins import NETWORK_RIVALS, MeteredOrigin, MeteredSGLDOrigin, Origin
from riskcert.theory.certificate.risk import EDGES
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
from riskcert.theory.certificate.slices import SliceBound, exact_bound, exact_rate
from riskcert.theory.certificate.tally import Errors, Tally
from riskcert.theory.certificate.workings import WEIGHTS, WORKINGS, GaussianWorkings, SavedModel, misstated
from riskcert.theory.record import PositiveCount
from riskcert.theory.rounding import inflate


class PosteriorRecord(RouteRecord):
    """The base of the evidence behind every PAC-Bayes bound."""

    is_private: ClassVar[bool] = False
    name: str
    origin: Origin
    scales: PositiveCount = Field(description="The length of the list that the prior's scale came from.")
    calibrations: PositiveCount = Field(
        default=1, description="With a threshold, the length of the list that the temperature came from."
    )
    errors: Errors

    @property
    @abstractmethod
    def choices(self) -> int:
        """How many statements the saved one is the best of."""

    @property
    @abstractmethod
    def randomised(self) -> bool:
        """Whether the predictor takes other weights for each row."""

    @property
    @abstractmethod
    def networks(self) -> int | None:
        """How many networks were run on every unit, or None if each visit drew its own."""

    @abstractmethod
    def complexity_under(self, budget: FailureBudget) -> float:
        """Give the complexity, or a limit on it that spends a share of the budget."""

    @abstractmethod
    def _terms(self, tally: Tally, statement: Statement, budget: FailureBudget) -> tuple[float, float]:
        """Give the error and the complexity that enter one bound."""

    @abstractmethod
    def _posterior_problems(self, saved: SavedModel) -> Iterator[str]:
        """Say where the run's arrays contradict the posterior."""

    def workings_problems(self, saved: SavedModel) -> Iterator[str]:
        yield from self._posterior_problems(saved)
        yield from self.origin.workings_problems(saved)

    def counted_units(self, data: DataFacts) -> int:
        return data.units - self.origin.uncounted_units(data.set_aside)

    def trained_units(self, data: DataFacts) -> int:
        return data.units

    def bound(self, error: float, complexity: float, count: int, statement: Statement, units: int) -> float:
        """Bound a mean loss from its value on `count` of the `units` that are counted."""
        return pac_bayes_bound(error, complexity, count, statement.price(self.origin, units, self.choices))

    def claim(self, data: DataFacts, budget: FailureBudget, privacy: PrivacyEvidence | None) -> RouteClaim:
        units, name, errors = self.counted_units(data), self.name, self.errors
        require_consistent(
            name, errors, data, due_name=self.origin.route_name, units=units, networks=self.networks
        )

        def bound(tally: Tally, statement: Statement) -> float:
            return self.bound(*self._terms(tally, statement, budget), tally.units, statement, units)

        overall, published = Statement.overall(budget, name, len(errors.by_loss)), None
        error_bound = bound(errors.overall, overall)
        if (epsilon := self.origin.pure_epsilon(units)) is not None:
            price = published_price(units, epsilon, overall.failure, self.choices)
            # The published bound has no share of the budget, so it may be no tighter than the route's.
            terms = self._terms(errors.overall, overall, budget)
            published = max(pac_bayes_bound(*terms, units, price), error_bound)
        return RouteClaim(
            name=name,
            predictor="randomised" if self.randomised else "one-network",
            error_bound=error_bound,
            measured_error=errors.overall.error,
            units=units,
            price=overall.price(self.origin, units, self.choices),
            published_bound=published,
            lever_bound=self._lever_bound(budget) if f"{name}/lever" in budget else None,
            classes=tallied_class_claims(name, errors, data, budget, bound),
            other_losses=tuple(
                MeanClaim(bound=bound(t, overall), measured=t.error) for t in errors.other_losses
            ),
        )

    def slice_bound(self, units: int, budget: FailureBudget) -> SliceBound:
        """Make one network's bound for a slice of the `units` that are counted."""
        return lambda part, failure: self._mean_bound(units, budget, exact_rate(part), part.units, failure)

    def _mean_bound(
        self, units: int, budget: FailureBudget, mean: float, count: int, failure: float
    ) -> float:
        statement = replace(Statement.overall(budget, self.name), failure=failure)
        return self.bound(mean, self.complexity_under(budget), count, statement, units) if count > 0 else 1.0

    def risk_limits(self, counts: RiskCounts, data: DataFacts, budget: FailureBudget) -> Limits:
        """Bound the slices that do not depend on the model. A goal's threshold is one more charged choice."""
        units = self.counted_units(data)
        require_consistent(
            self.name, self.errors, data, due_name=self.origin.route_name, units=units, networks=1
        )
        if self.randomised or self.origin.declared_distance():
            raise InputError("Claims about risk need one network, from a prior that is priced as it is.")
        if self.calibrations < (2 if counts.goal is None else len(EDGES)):
            raise InputError("The choice of the temperature, or of the threshold, is not charged.")

        def mean(releases: tuple[str, str], total: float, terms: int, failure: float) -> float:
            return self._mean_bound(units, budget, min(inflate(total / max(terms, 1)), 1), terms, failure)

        bound = self.slice_bound(units, budget)
        return Limits(
            rate=lambda release: bound,
            mean=mean,
            prevalence=exact_bound,
            is_held_out=False,
            goal=lambda goal, failure: bound(counts.answers.of(goal.rate), failure),
            goal_choices=lambda goal, group: 1,
        )

    def assumption_names(self) -> frozenset[str]:
        return self.origin.assumption_names() | {"independent-units", "ideal-noise"}

    def warnings(self) -> tuple[str, ...]:
        return self._unmixed("prior", self.origin.mixing_warning())

    def margins(self, claim: RouteClaim, failure: float) -> dict[BoundPart, float]:
        sampling, choices = (
            pac_bayes_bound(claim.measured_error, 0, claim.units, price)
            for price in (data_free_price(failure), claim.price or 0)
        )
        return {"sampling": sampling, "choices": choices, "learning": 1}

    def charges_threshold(self) -> bool:
        return self.calibrations > 1

    def _unmixed(self, part: str, sign: str | None) -> tuple[str, ...]:
        text = f"SGLD has not mixed for the {part} of route {self.name!r}: {sign}. Run more epochs."
        return () if sign is None else (text,)

    def _near_private_prior(
        self, complexity: float, least_variance: float | None, budget: FailureBudget
    ) -> float:
        """Raise the complexity for the declared distance from the prior's law to a private one."""
        if not (distance := self.origin.declared_distance()):
            return complexity
        if not self.randomised or least_variance is None:
            raise InputError("A Wasserstein distance can only be charged to a randomised classifier.")
        reach = squared_distance_bound(distance, budget.share(f"{self.name}/closeness"))
        return kl_to_nearby_prior(complexity, reach, least_variance)

    def _lever_bound(self, budget: FailureBudget) -> float:
        raise InputError("Lever's bound needs a Gibbs posterior with a data-free prior.")


class PACBayesEvidence(PosteriorRecord):
    """A Gaussian posterior, as one drawn network or as the randomised classifier."""

    kind: Literal["pac-bayes"] = "pac-bayes"
    draws: PositiveCount | None = Field(description="Networks drawn, or null for the randomised classifier.")
    complexity: float = Field(description="ln(dQ/dP) at the network, or KL(Q || P) if it is randomised.")
    least_prior_variance: float | None

    @property
    def choices(self) -> int:
        return self.scales * self.calibrations * (self.draws or 1)

    @property
    def randomised(self) -> bool:
        return self.draws is None

    @property
    def networks(self) -> int | None:
        return None if self.randomised else 1

    def complexity_under(self, budget: FailureBudget) -> float:
        return self.complexity

    def _terms(self, tally: Tally, statement: Statement, budget: FailureBudget) -> tuple[float, float]:
        error = (
            mean_bound(tally.error, tally.visits, statement.sampling()) if self.randomised else tally.error
        )
        return error, self._near_private_prior(self.complexity, self.least_prior_variance, budget)

    def _posterior_problems(self, saved: SavedModel) -> Iterator[str]:
        yield from saved.members_problems(None)
        gaussians = GaussianWorkings.from_arrays(saved.workings)
        yield from misstated("complexity", self.complexity, gaussians.complexity())
        yield from saved.prior_variance_problems(self.least_prior_variance)
        if not saved.is_posterior(gaussians):
            yield f"The weights in {WEIGHTS} are not the ones that the complexity was computed for."


class TranscriptEvidence(PosteriorRecord):
    """One network that is itself a function of the noisy steps, and so has no complexity."""

    kind: Literal["transcript"] = "transcript"
    randomised: ClassVar[bool] = False
    networks: ClassVar[int] = 1
    complexity: ClassVar[float] = 0.0
    origin: MeteredOrigin | MeteredSGLDOrigin = Field(discriminator="kind")
    checkpoints: PositiveCount = Field(description="How many such networks it is the best of.")

    @property
    def choices(self) -> int:
        return self.scales * self.calibrations * self.checkpoints

    def complexity_under(self, budget: FailureBudget) -> float:
        return self.complexity

    def _terms(self, tally: Tally, statement: Statement, budget: FailureBudget) -> tuple[float, float]:
        return tally.error, self.complexity

    def bound(self, error: float, complexity: float, count: int, statement: Statement, units: int) -> float:
        if (plan := self.origin.planned_meter) is None:
            return super().bound(error, complexity, count, statement, units)
        planned = self.origin.price_at(plan, statement.route_failure, statement.statements(self.choices))
        return transcript_bound(error, count, statement.price(self.origin, units, self.choices), planned)

    def margins(self, claim: RouteClaim, failure: float) -> dict[BoundPart, float]:
        if self.origin.planned_meter is None:
            return super().margins(claim, failure)
        return {"sampling": mean_bound(claim.measured_error, claim.units, failure), "choices": 1}

    def _posterior_problems(self, saved: SavedModel) -> Iterator[str]:
        yield from saved.plain_network_problems()
        if self.checkpoints * (self.origin.rivals if self.origin.kind == "metered" else 1) < NETWORK_RIVALS:
            yield "The network was the best of at least two, and that choice is not paid for."


class AnnealedEvidence(PosteriorRecord):
    """One network from an annealed chain: the best of all chains, at all their stopping points."""

    kind: Literal["annealed"] = "annealed"
    randomised: ClassVar[bool] = False
    networks: ClassVar[int] = 1
    chains: PositiveCount
    stops: PositiveCount
    tau: float
    lmax: float
    complexity: float

    @property
    def choices(self) -> int:
        return self.scales * self.calibrations * self.chains * self.stops

    def complexity_under(self, budget: FailureBudget) -> float:
        return self.complexity

    def _terms(self, tally: Tally, statement: Statement, budget: FailureBudget) -> tuple[float, float]:
        return tally.error, self._near_private_prior(self.complexity, None, budget)

    def _posterior_problems(self, saved: SavedModel) -> Iterator[str]:
        yield from saved.members_problems(None)
        taus, losses = saved.workings["taus"], saved.workings["losses"]
        yield from misstated("complexity", self.complexity, annealed_complexity(taus, losses))
        yield from misstated("tau", self.tau, float(taus[-1]))
        yield from _impossible_losses(losses, self.lmax)


Normaliser = Literal["plain", "guided", "annealed"]


class LangevinEvidence(PosteriorRecord):
    """The last networks of all SGLD chains. The predictor picks one of them at random for each row."""

    kind: Literal["sgld"] = "sgld"
    randomised: ClassVar[bool] = True
    chains: PositiveCount
    tau: float
    lmax: float
    least_prior_variance: float
    normaliser: Normaliser
    log_normaliser: float = Field(description="ln Z^, for an unbiased estimate Z^ of E_P exp(-tau L~).")
    mixing: Mixing

    @property
    def choices(self) -> int:
        return self.scales * self.calibrations

    @property
    def networks(self) -> int | None:
        return self.chains

    def complexity_under(self, budget: FailureBudget) -> float:
        """Limit ln(dQ/dP) at all weights, and so at any networks that are drawn from Q."""
        failure = budget.share(f"{self.name}/normaliser")
        return max(0.0, gibbs_kl_bound(self.log_normaliser, failure, self.tau, self.lmax))

    def _terms(self, tally: Tally, statement: Statement, budget: FailureBudget) -> tuple[float, float]:
        complexity = self.complexity_under(budget)
        if self.origin.declared_distance():
            complexity += data_free_price(statement.sampling())
        return tally.error, self._near_private_prior(complexity, self.least_prior_variance, budget)

    def assumption_names(self) -> frozenset[str]:
        return super().assumption_names() | {"posterior-converged"}

    def warnings(self) -> tuple[str, ...]:
        return super().warnings() + self._unmixed("posterior", self.mixing.warning())

    def _posterior_problems(self, saved: SavedModel) -> Iterator[str]:
        yield from saved.members_problems(self.chains)
        log_weights = saved.workings["log_weights"]
        yield from misstated("normaliser", self.log_normaliser, log_mean_exp(log_weights))
        yield from saved.prior_variance_problems(self.least_prior_variance)
        if self.normaliser != "guided":
            yield from _impossible_losses(-log_weights / self.tau, self.lmax)

    def _lever_bound(self, budget: FailureBudget) -> float:
        if self.origin.kind != "data-free":
            return super()._lever_bound(budget)
        tally = self.errors.overall
        # Successive iterates are not independent draws, so the Monte Carlo term counts chains.
        error = mean_bound(tally.error, self.chains, budget.share(f"{self.name}/lever-sampling"))
        failure = budget.share(f"{self.name}/lever") / self.choices
        return lever_bound(error, self.tau, tally.units, failure, self.lmax)


def _impossible_losses(losses: NDArray[Any], lmax: float) -> Iterator[str]:
    if not ((losses >= bounded_cross_entropy(1, lmax) * (1 - 1e-9)) & (losses <= lmax * (1 + 1e-9))).all():
        yield f"{WORKINGS} holds losses that the stated tau and lmax cannot give."
