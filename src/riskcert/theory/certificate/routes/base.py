"""The base class of route evidence, the facts that it is given, and the claims that it gives."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Literal, Self

from pydantic import Field

from riskcert.errors import InputError
from riskcert.theory.certificate.budget import FailureBudget, Statement
from riskcert.theory.certificate.losses import LossRange, MeanClaim
from riskcert.theory.certificate.risk_claims import RiskClaims
from riskcert.theory.certificate.slices import Slice
from riskcert.theory.certificate.tally import Errors, Tally
from riskcert.theory.certificate.workings import SavedModel
from riskcert.theory.privacy.guarantee import Guarantee
from riskcert.theory.record import Count, PositiveCount, Record

PredictorKind = Literal["one-network", "randomised"]
BoundPart = Literal["measured", "sampling", "choices", "learning", "noise", "overfitting"]


class DataFacts(Record):
    """The data behind the run. In a private run, all that depends on its values is null."""

    units: PositiveCount
    rows: PositiveCount | None
    unit: str | None = Field(description="What joins rows into units, or null if each row is one.")
    target: str | None
    columns: tuple[str, ...] | None = Field(description="The input columns, or null for arrays.")
    classes: tuple[str, ...] = Field(description="Empty if a named loss is of targets that are not classes.")
    classes_declared: bool
    set_aside: Count = Field(description="Units that taught the preprocessing. No bound counts them.")
    development_units: Count = Field(default=0, description="The first so many of a fixed order.")
    ordered_by: str | None = Field(default=None, description="What placed the units in that order.")
    majority_class: str | None
    majority_errors: Tally | None = Field(description="The mistakes of always answering the majority class.")
    fingerprint: str | None = Field(description="SHA-256 of the encoded inputs, the labels and the units.")


class Threshold(Record):
    """Of two classes, `label` is predicted if its probability is above `probability`."""

    label: str
    probability: float = Field(gt=0, lt=1)

    def logit_threshold(self, classes: Sequence[object], temperature: float) -> float:
        """Compute the lead that the second class's score needs, if scores over `temperature` are logits."""
        logit = math.log(self.probability) - math.log1p(-self.probability)
        return temperature * (logit if self.label == str(classes[1]) else -logit)


def lead_needed(
    threshold: Threshold | None,
    classes: Sequence[object],
    temperature: float = 1.0,
    offsets: Sequence[float] | None = None,
    class_weights: Sequence[float] | None = None,
) -> float:
    """Compute the lead that the second of two classes needs, if logits are score / temperature + offset.

    With no threshold, the class with the larger weighted probability is predicted.
    """
    if offsets is None or len(classes) != 2:
        return 0.0 if threshold is None else threshold.logit_threshold(classes, temperature)
    first, second = map(math.log, class_weights or (1, 1))
    logit = first - second if threshold is None else threshold.logit_threshold(classes, 1)
    return temperature * (logit - (offsets[1] - offsets[0]))


def declared_threshold(
    positive: str, classes: Sequence[str], threshold: Threshold | None, class_weights: Sequence[float] | None
) -> tuple[float, bool]:
    """Give the positive class's threshold where there is no goal, and whether a tie meets it."""
    if threshold is None:
        weights = class_weights or (1, 1)
        return weights[1 - classes.index(positive)] / sum(weights), False
    return (
        (threshold.probability, False) if threshold.label == positive else (1 - threshold.probability, True)
    )


TrainedBy = Literal["function", "private-loop", "metered-loop", "posterior"]


class ModelFacts(Record):
    """The network and what it reads."""

    name: str = Field(description="A preset's name, or the class name of the user's module.")
    preset: bool
    features: str
    trained_weights: PositiveCount | None = Field(description="Null for an estimator or an outside model.")
    estimator: Literal["onnx", "kept-by-owner"] | None = Field(
        default=None, description="Where the model is, if a scikit-learn estimator was fitted."
    )
    backbone: str | None = Field(default=None, description="The pretrained model that gives the features.")
    threshold: Threshold | None = None
    class_weights: tuple[float, ...] | None = Field(default=None, description="In the order of the classes.")
    predictions: str | None = Field(
        default=None, description="The column that held an outside model's answers."
    )
    loss: str | None = Field(default=None, description="The loss that stands in for the 0-1 error.")
    losses: tuple[LossRange, ...] = Field(
        default=(),
        description="That loss and any others. If empty, its range is 0 to 1.",
    )
    trained_by: TrainedBy | None = Field(default=None, description="What of the user's own code trained it.")

    @property
    def is_outside(self) -> bool:
        return self.trained_weights is None and self.estimator is None


class VoteEvidence(Record):
    """How PATE's teachers were asked. The guarantee rests on the mechanisms, and not on this."""

    aggregator: Literal["gaussian", "confident", "laplace", "stable"]
    teachers: PositiveCount
    queries: PositiveCount
    answered: Count
    estimated_epsilon: float | None = Field(description="Data-dependent and noisy. It is no guarantee.")
    own_teacher: bool = Field(default=False, description="Whether it was the user's module or estimator.")


class PrivacyEvidence(Record):
    """The budget, which the claims repeat once the accountant confirms that the whole run keeps to it."""

    epsilon: float = Field(gt=0)
    delta: float = Field(ge=0, lt=1)
    training: Guarantee = Field(description="All that ran on the training units to make the model.")
    scoring: Guarantee | None = Field(default=None, description="What a search ran on units of their own.")
    votes: VoteEvidence | None = None
    recalibrated: bool = Field(default=False, description="Whether `training` includes a recalibration.")


class ClassClaim(Record):
    """A bound on the part of a new unit's rows of one class that is wrong, averaged over units that have any.

    With one row a unit, that is the error on new cases of the class. In a private run, or beside claims
    about risk, it is the error on a random row of a new unit, given that row's class. In a private run,
    `measured_error` and `units` have noise.
    """

    label: str
    error_bound: float
    measured_error: float | None
    units: int

    @classmethod
    def of(cls, label: str, counts: Slice, error_bound: float) -> Self:
        return cls(label=label, error_bound=error_bound, measured_error=counts.rate, units=counts.units)


class SiteClaim(Record):
    """Bounds on the error at one site, on new units of its own population. Null if it did not report."""

    name: str
    error_bound: float | None
    measured_error: float | None
    units: int
    classes: tuple[ClassClaim, ...] = ()


class RouteClaim(Record):
    """One route's bounds. They are about that route's own predictor."""

    name: str
    predictor: PredictorKind
    error_bound: float
    measured_error: float
    units: int
    price: float | None = Field(default=None, description="What the prior and the choices cost, in nats.")
    published_bound: float | None = Field(
        default=None, description="At the published price, for a pure-DP prior."
    )
    lever_bound: float | None = Field(
        default=None, description="For the ideal Gibbs classifier, not the saved chains."
    )
    classes: tuple[ClassClaim, ...]
    risk: RiskClaims | None = None
    other_losses: tuple[MeanClaim, ...] = ()

    @property
    def by_loss(self) -> tuple[MeanClaim, ...]:
        return MeanClaim(bound=self.error_bound, measured=self.measured_error), *self.other_losses

    def in_units(self, losses: Sequence[LossRange]) -> Self:
        """Convert the figures from a scale of 0 to 1 to the units of the named losses, if there are any."""
        if len(self.other_losses) != len(losses[1:]):
            raise InputError(f"The evidence of route {self.name!r} does not count each named loss once.")
        if not losses:
            return self

        def converted(claim: Record) -> dict[str, Any]:
            names = ("error_bound", "measured_error", "published_bound", "lever_bound")
            return {
                name: losses[0].above(value) for name, value in claim if name in names and value is not None
            }

        classes = tuple(claim.model_copy(update=converted(claim)) for claim in self.classes)
        others = tuple(map(MeanClaim.in_units, self.other_losses, losses[1:]))
        return self.model_copy(update=converted(self) | {"classes": classes, "other_losses": others})


class RouteRecord(Record, ABC):
    """The evidence of one route. A new kind answers each of these questions, and none has a default.

    A kind declares its own `kind` and `name` fields, since their order is part of the format.
    """

    is_private: ClassVar[bool]

    @abstractmethod
    def counted_units(self, data: DataFacts) -> int:
        """Count the units behind the bound: the last so many of the run's random order."""

    @abstractmethod
    def trained_units(self, data: DataFacts) -> int:
        """Count the units that may have trained the model: the first so many of that order."""

    @abstractmethod
    def claim(self, data: DataFacts, budget: FailureBudget, privacy: PrivacyEvidence | None) -> RouteClaim:
        """Derive every bound that this evidence and its shares of the budget support."""

    @abstractmethod
    def assumption_names(self) -> frozenset[str]:
        """Name what those bounds assume, beyond what the run's data and model do."""

    @abstractmethod
    def warnings(self) -> tuple[str, ...]:
        """Say where the evidence itself speaks against an assumption, or has a gap."""

    @abstractmethod
    def margins(self, claim: RouteClaim, failure: float) -> dict[BoundPart, float]:
        """Give the level that the bound reaches as each margin is added to the measured error in turn."""

    @abstractmethod
    def charges_threshold(self) -> bool:
        """Say whether every choice behind a shifted threshold was paid for."""

    @abstractmethod
    def workings_problems(self, saved: SavedModel) -> Iterator[str]:
        """Say where the run's arrays contradict this evidence. Missing ones may raise KeyError."""


def tallied_class_claims(
    route: str,
    errors: Errors,
    data: DataFacts,
    budget: FailureBudget,
    bound: Callable[[Tally, Statement], float],
) -> tuple[ClassClaim, ...]:
    """Bound each class from its exact tally, if the budget has a share for that."""
    if f"{route}/classes" not in budget:
        return ()
    each = Statement.of_one_class(budget, route, len(data.classes))
    return tuple(
        ClassClaim(
            label=label,
            error_bound=bound(tally, each) if tally.visits else 1.0,
            measured_error=tally.error if tally.visits else None,
            units=tally.units,
        )
        for label, tally in zip(data.classes, errors.by_class, strict=True)
    )


def require_consistent(
    route: str, errors: Errors, data: DataFacts, *, due_name: str, units: int, networks: int | None
) -> None:
    """Refuse tallies that do not fit the data. Each of `networks` visits every unit, unless that is None."""
    overall, by_class = errors.overall, errors.by_class
    tallies = (*errors.by_loss, *by_class)
    faults = {
        f"counts {overall.units} units, but its origin leaves {units}": overall.units != units or units < 1,
        "is not of the kind that its name says": route != due_name,
        "counts its losses on different visits": any(
            (t.units, t.visits) != (units, overall.visits) for t in errors.other_losses
        ),
        "does not tally every class": len(by_class) != len(data.classes),
        "has class counts that do not add up": bool(by_class)
        and (
            overall.mistakes != sum(t.mistakes for t in by_class)
            or any(t.units > units or t.resolution != overall.resolution for t in by_class)
            or (data.unit is None and sum(t.units for t in by_class) != units)
        ),
        "does not run each network once on each unit": networks is not None
        and any(t.visits != networks * t.units for t in tallies),
        "has units of several rows, but the data has none": data.unit is None
        and any(group.rows_per_unit != 1 for t in tallies for group in t.groups),
    }
    for fault, is_present in faults.items():
        if is_present:
            raise InputError(f"The evidence of route {route!r} {fault}.")
