"""Evidence that may be published: a privacy budget and noisy counts, and the bounds that they support."""

from abc import abstractmethod
from collections.abc import Iterator
from fractions import Fraction
from typing import ClassVar, Literal

from pydantic import Field

from riskcert.errors import InputError
from riskcert.theory.bounds.metering import data_free_meter, metered_price
from riskcert.theory.bounds.noisy_counts import noise_margin, noisy_count_bound, privacy_bound
from riskcert.theory.bounds.pac_bayes import pac_bayes_bound
from riskcert.theory.bounds.tails import clopper_pearson, mean_bound
from riskcert.theory.bounds.transcript import transcript_bound
from riskcert.theory.certificate.budget import FailureBudget, Statement
from riskcert.theory.certificate.losses import MeanClaim
from riskcert.theory.certificate.routes.base import (
    BoundPart,
    ClassClaim,
    DataFacts,
    PrivacyEvidence,
    RouteClaim,
    RouteRecord,
)
from riskcert.theory.certificate.slices import Slice, SliceBound, margin_bound, noisy_bound
from riskcert.theory.certificate.workings import SavedModel
from riskcert.theory.privacy.accounting import Steps
from riskcert.theory.privacy.guarantee import ClippedSteps, Guarantee, PureMechanism, keeps_order, zero_out
from riskcert.theory.record import Count, Record
from riskcert.theory.rounding import float_above, float_below, inflate


class NoisyCount(Record):
    """Mistakes on one random row of each unit, plus two-sided geometric noise."""

    epsilon: float = Field(gt=0)
    mistakes: int


class NoisyClassCounts(Record):
    """The same for each class's mistakes and successes. A unit is in one count, so all cost one epsilon."""

    epsilon: float = Field(gt=0)
    mistakes: tuple[int, ...]
    successes: tuple[int, ...]


class NoisyRecord(RouteRecord):
    """The base of every private run's evidence. Its model is one network, with no posterior."""

    is_private: ClassVar[bool] = True

    @abstractmethod
    def count_epsilons(self) -> tuple[float, float]:
        """Give the most that the overall counts, and that the class counts, cost any unit."""

    @abstractmethod
    def _exposures(self, training: Guarantee, released: Guarantee) -> tuple[Guarantee, ...]:
        """List the guarantee of each group of units that trained or was counted. The counted come last."""

    def spending(self, privacy: PrivacyEvidence) -> tuple[Guarantee, ...]:
        """List the guarantee of each disjoint group of units. The run's epsilon is the largest of theirs."""
        # Adding guarantees raises an error if their relations or units differ.
        nothing = zero_out(privacy.training.unit)
        counts = (PureMechanism(epsilon=epsilon) for epsilon in self.count_epsilons() if epsilon)
        *trained, counted = self._exposures(nothing + privacy.training, zero_out(nothing.unit, *counts))
        return (*trained, *([] if privacy.scoring is None else [nothing + privacy.scoring]), counted)

    def charges_threshold(self) -> bool:
        return True

    def workings_problems(self, saved: SavedModel) -> Iterator[str]:
        return saved.plain_network_problems()


class NoisyHoldOutRecord(NoisyRecord):
    """Counts on units that did not train the model, so that no unit pays for both."""

    one_tail: bool = Field(
        default=False,
        description="Whether a rate's sampling and noise share one tail, or have a margin each.",
    )

    def rate_bound(self, epsilon: float) -> SliceBound:
        """Give the bound on a rate whose two counts have noise at `epsilon`."""
        return noisy_bound(epsilon) if self.one_tail else margin_bound(epsilon)

    def class_claims(
        self, counts: NoisyClassCounts, labels: tuple[str, ...], failure: float
    ) -> tuple[ClassClaim, ...]:
        """Bound each class from its noisy counts, at a failure probability of `failure` each."""
        if not len(labels) == len(counts.mistakes) == len(counts.successes):
            raise InputError("The noisy counts do not cover every class.")
        slices = [Slice(events=m, others=s) for m, s in zip(counts.mistakes, counts.successes, strict=True)]
        bound = self.rate_bound(counts.epsilon)
        return tuple(
            ClassClaim.of(label, part, bound(part, failure))
            for label, part in zip(labels, slices, strict=True)
        )

    def counted_units(self, data: DataFacts) -> int:
        return data.units - self.trained_units(data)

    def _exposures(self, training: Guarantee, released: Guarantee) -> tuple[Guarantee, ...]:
        return training, released

    def margins(self, claim: RouteClaim, failure: float) -> dict[BoundPart, float]:
        mistakes = round(claim.measured_error * claim.units)
        return {"sampling": clopper_pearson(mistakes, claim.units, failure), "noise": 1}

    def assumption_names(self) -> frozenset[str]:
        return frozenset({"independent-units"})

    def warnings(self) -> tuple[str, ...]:
        return ()


class PrivateHoldOutEvidence(NoisyHoldOutRecord):
    """A network trained on `training_units` units, with noisy counts from all the others."""

    kind: Literal["private-hold-out"] = "private-hold-out"
    name: str
    training_units: Count
    overall: NoisyCount
    by_class: NoisyClassCounts | None
    other_losses: tuple[NoisyCount, ...] = ()

    @property
    def by_loss(self) -> tuple[NoisyCount, ...]:
        return self.overall, *self.other_losses

    def trained_units(self, data: DataFacts) -> int:
        return self.training_units

    def claim(self, data: DataFacts, budget: FailureBudget, privacy: PrivacyEvidence | None) -> RouteClaim:
        units = _checked_units(self, data, self.kind)
        failure = Statement.overall(budget, self.name, len(self.by_loss)).failure
        first, *others = (
            MeanClaim(
                bound=noisy_count_bound(count.mistakes, units, count.epsilon, failure),
                measured=noisy_rate(count.mistakes, units),
            )
            for count in self.by_loss
        )
        classes: tuple[ClassClaim, ...] = ()
        if self.by_class is not None:
            each = Statement.of_one_class(budget, self.name, len(data.classes))
            classes = self.class_claims(self.by_class, data.classes, each.failure)
        return _claim(self, first.bound, units, classes).model_copy(update={"other_losses": tuple(others)})

    def count_epsilons(self) -> tuple[float, float]:
        overall = float_above(sum((Fraction(count.epsilon) for count in self.by_loss), Fraction()))
        return overall, 0.0 if self.by_class is None else self.by_class.epsilon


class _TrainingCountRecord(NoisyRecord):
    """A count on the units that trained the model, whose cost adds to that of training."""

    def counted_units(self, data: DataFacts) -> int:
        return data.units

    def trained_units(self, data: DataFacts) -> int:
        return data.units

    def _exposures(self, training: Guarantee, released: Guarantee) -> tuple[Guarantee, ...]:
        return (training + released,)

    def margins(self, claim: RouteClaim, failure: float) -> dict[BoundPart, float]:
        return {"sampling": mean_bound(claim.measured_error, claim.units, failure), "overfitting": 1}

    def assumption_names(self) -> frozenset[str]:
        return frozenset({"independent-units"})

    def warnings(self) -> tuple[str, ...]:
        return ()


class GeneralisationEvidence(_TrainingCountRecord):
    """A noisy count on the training units, and a point of the replace-one curve fixed before it."""

    kind: Literal["generalisation"] = "generalisation"
    name: str
    replace_one_epsilon: float = Field(ge=0)
    replace_one_delta: float = Field(ge=0, lt=1)
    overall: NoisyCount

    def claim(self, data: DataFacts, budget: FailureBudget, privacy: PrivacyEvidence | None) -> RouteClaim:
        units = _checked_units(self, data, self.kind)
        epsilon, delta = self.replace_one_epsilon, self.replace_one_delta
        if privacy is None or replace_one_epsilon(privacy.training, delta) > epsilon:
            raise InputError("The training does not have the replace-one guarantee that its bound rests on.")
        shares = budget.share(f"{self.name}/delta"), budget.share(f"{self.name}/error")
        bound = privacy_bound(_training_error(self, units, budget), units, epsilon, delta, *shares)
        return _claim(self, bound, units, ())

    def count_epsilons(self) -> tuple[float, float]:
        return self.overall.epsilon, 0.0


class DataFreeMeterEvidence(_TrainingCountRecord):
    """A noisy count on the training units, and the tilt of a meter that follows from the mechanisms alone."""

    kind: Literal["data-free-meter"] = "data-free-meter"
    name: str
    tilt: float = Field(gt=0, le=1)
    is_planned: bool = Field(default=False, description="Whether the bound is made for its price alone.")
    overall: NoisyCount

    def claim(self, data: DataFacts, budget: FailureBudget, privacy: PrivacyEvidence | None) -> RouteClaim:
        units = _checked_units(self, data, "generalisation")
        assert privacy is not None
        price = private_model_price(privacy.training, units, self.tilt, meter_failure(self.name, budget))
        error = _training_error(self, units, budget)
        if self.is_planned:  # this price follows from sizes, so it is its own plan
            bound = transcript_bound(error, units, price, price)
        else:
            bound = pac_bayes_bound(error, 0, units, price)
        return _claim(self, bound, units, ()).model_copy(update={"price": price})

    def count_epsilons(self) -> tuple[float, float]:
        return self.overall.epsilon, 0.0


class PrivacyOnlyEvidence(NoisyRecord):
    """A private model whose mistakes nobody counted. It supports no bound."""

    kind: Literal["privacy-only"] = "privacy-only"
    name: Literal["privacy-only"] = "privacy-only"

    def counted_units(self, data: DataFacts) -> int:
        return 0

    def trained_units(self, data: DataFacts) -> int:
        return data.units

    def claim(self, data: DataFacts, budget: FailureBudget, privacy: PrivacyEvidence | None) -> RouteClaim:
        raise InputError("A run that states its privacy alone has one route, a private model and no bound.")

    def count_epsilons(self) -> tuple[float, float]:
        return 0.0, 0.0

    def _exposures(self, training: Guarantee, released: Guarantee) -> tuple[Guarantee, ...]:
        return (training,)

    def margins(self, claim: RouteClaim, failure: float) -> dict[BoundPart, float]:
        return {}

    def assumption_names(self) -> frozenset[str]:
        return frozenset()

    def warnings(self) -> tuple[str, ...]:
        return ()


CountedEvidence = PrivateHoldOutEvidence | GeneralisationEvidence | DataFreeMeterEvidence


def _checked_units(route: CountedEvidence, data: DataFacts, name: str) -> int:
    if (units := route.counted_units(data)) < 1 or route.name != name or data.set_aside:
        raise InputError(f"The evidence of route {route.name!r} does not fit its name, or the data's size.")
    return units


def _claim(route: CountedEvidence, bound: float, units: int, classes: tuple[ClassClaim, ...]) -> RouteClaim:
    return RouteClaim(
        name=route.name,
        predictor="one-network",
        error_bound=bound,
        measured_error=noisy_rate(route.overall.mistakes, units),
        units=units,
        classes=classes,
    )


def noisy_rate(mistakes: int, units: int) -> float:
    """Estimate an error rate from a noisy count, which may be negative or above `units`."""
    return min(max(mistakes / units, 0.0), 1.0)


def _training_error(route: CountedEvidence, units: int, budget: FailureBudget) -> float:
    """Bound the error on the training units from its noisy count."""
    margin = noise_margin(route.overall.epsilon, budget.share(f"{route.name}/noise"))
    return float_above(Fraction(min(max(route.overall.mistakes + margin, 0), units), units))


def replace_one_epsilon(training: Guarantee, delta: float) -> float:
    """Read the training's guarantee under the replace-one relation, which only clipped sums allow."""
    _clipped_steps(training)
    return training.model_copy(update={"relation": "replace-one"}).epsilon(delta)


def private_model_price(training: Guarantee, units: int, tilt: float, failure: float) -> float:
    """Price a private model by the data-free meter. Correlated steps count as their one Gaussian step."""
    meters = (
        data_free_meter(units, steps, noise, rate, tilt) for noise, rate, steps in _clipped_steps(training)
    )
    return metered_price(inflate(sum(meters)), tilt, failure)


def meter_failure(route: str, budget: FailureBudget) -> float:
    """Add up the shares that the meter may spend. It has no use for delta's, and so takes that too."""
    return float_below(Fraction(budget.share(f"{route}/error")) + Fraction(budget.share(f"{route}/delta")))


def _clipped_steps(training: Guarantee) -> list[Steps]:
    steps = [m.as_steps() for m in training.mechanisms if isinstance(m, ClippedSteps)]
    if not steps or len(steps) < len(training.mechanisms):
        raise InputError("A bound with no hold-out needs a model that was trained by Gaussian steps alone.")
    if keeps_order(training.mechanisms):
        raise InputError("A bound with no hold-out needs the units in a random order.")
    return steps
