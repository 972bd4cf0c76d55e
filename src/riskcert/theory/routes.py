"""From one route's evidence to its bounds.

A route owns the shares named `ROUTE/error` and, if it bounds each class, `ROUTE/classes`. A randomised
classifier also has `ROUTE/error-sampling` and `ROUTE/classes-sampling` for its Monte Carlo estimates.
The classes split their shares equally.
"""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, Self

from pydantic import Field

from riskcert.errors import InputError
from riskcert.theory.bounds import pac_bayes_bound
from riskcert.theory.budget import FailureBudget
from riskcert.theory.evidence import DataFacts, HoldOutEvidence, PACBayesEvidence, RouteEvidence
from riskcert.theory.origins import Origin
from riskcert.theory.record import Record
from riskcert.theory.rounding import float_above, float_below
from riskcert.theory.tails import clopper_pearson, mean_bound
from riskcert.theory.tally import Tally

PredictorKind = Literal["one-network", "randomised"]

ROUTE_NAMES = {
    "hold-out": "hold-out",
    "data-free": "data-free",
    "split": "split",
    "renyi": "private",
    "pure-dp": "pure-dp",
}


class ClassClaim(Record):
    """A bound on the part of a new unit's rows of one class that is wrong, averaged over units that have any.

    With one row a unit, that is the error on new cases of the class.
    """

    label: str
    error_bound: float
    measured_error: float | None
    units: int


class RouteClaim(Record):
    """One route's bounds. They are about that route's own predictor."""

    name: str
    predictor: PredictorKind
    error_bound: float
    measured_error: float
    units: int
    price: float | None = Field(description="What the prior and the choices cost, in nats.")
    classes: tuple[ClassClaim, ...]


def share_weights(route: str, *, per_class: bool, randomised: bool) -> dict[str, float]:
    """One route's shares, with weights that have the same total for every route."""
    weights = {"error": 80.0, "classes": 20.0} if per_class else {"error": 100.0}
    if randomised:
        weights = {
            name + suffix: weight * part
            for name, weight in weights.items()
            for suffix, part in (("", 0.75), ("-sampling", 0.25))
        }
    return {f"{route}/{name}": weight for name, weight in weights.items()}


@dataclass(frozen=True)
class Statement:
    """The part of the budget behind one bound: the overall one, or one class's."""

    failure: float
    route_failure: float
    sampling_failure: float | None

    @classmethod
    def overall(cls, budget: FailureBudget, route: str) -> Self:
        return cls._of(budget, route, "error", parts=1)

    @classmethod
    def of_one_class(cls, budget: FailureBudget, route: str, classes: int) -> Self:
        return cls._of(budget, route, "classes", parts=classes)

    @classmethod
    def _of(cls, budget: FailureBudget, route: str, topic: str, parts: int) -> Self:
        def part(name: str) -> float:
            return float_below(Fraction(budget.share(name)) / parts)

        names = [name for name in (f"{route}/error", f"{route}/classes") if name in budget]
        total = float_below(sum((Fraction(budget.share(name)) for name in names), Fraction()))
        sampling = f"{route}/{topic}-sampling"
        return cls(part(f"{route}/{topic}"), total, part(sampling) if sampling in budget else None)

    def rivals(self, choices: int) -> float:
        """How many statements of this size would use up the route's share, with `choices` behind each."""
        return float_above(choices * Fraction(self.route_failure) / Fraction(self.failure))

    def price(self, origin: Origin, units: int, choices: int) -> float:
        """All of a route's bounds rest on one prior, so they are priced together."""
        return origin.price(units, self.route_failure, self.rivals(choices))


def counted_units(route: RouteEvidence, data: DataFacts) -> int:
    """The m or n behind a route's bound: the last so many units of the run's random order."""
    if isinstance(route, HoldOutEvidence):
        return data.units - max(route.training_units, data.set_aside)
    return data.units - route.origin.uncounted_units(data.set_aside)


def claim_route(route: RouteEvidence, data: DataFacts, budget: FailureBudget) -> RouteClaim:
    """Compute every bound that a route's evidence and its shares of the budget support."""
    units = counted_units(route, data)
    randomised = isinstance(route, PACBayesEvidence) and route.draws is None
    _require_consistent(route, data, units, randomised)

    def price(statement: Statement) -> float | None:
        if isinstance(route, HoldOutEvidence):
            return None
        return statement.price(route.origin, units, route.scales * (route.draws or 1))

    def bound(tally: Tally, statement: Statement) -> float:
        if not tally.visits:
            return 1.0
        nats = price(statement)
        if isinstance(route, PACBayesEvidence) and nats is not None:
            error = _sampled_error(tally, statement) if randomised else tally.error
            return pac_bayes_bound(error, route.complexity, tally.units, nats)
        # The declaration decides, not the sample: new units may have several rows even if these have one.
        if data.unit is None:
            return clopper_pearson(tally.mistakes, tally.units, statement.failure)
        return mean_bound(tally.error, tally.units, statement.failure)

    classes: tuple[ClassClaim, ...] = ()
    if f"{route.name}/classes" in budget:
        each = Statement.of_one_class(budget, route.name, len(data.classes))
        classes = tuple(
            ClassClaim(
                label=label,
                error_bound=bound(tally, each),
                measured_error=tally.error if tally.visits else None,
                units=tally.units,
            )
            for label, tally in zip(data.classes, route.errors.by_class, strict=True)
        )
    overall = Statement.overall(budget, route.name)
    return RouteClaim(
        name=route.name,
        predictor="randomised" if randomised else "one-network",
        error_bound=bound(route.errors.overall, overall),
        measured_error=route.errors.overall.error,
        units=units,
        price=price(overall),
        classes=classes,
    )


def _sampled_error(tally: Tally, statement: Statement) -> float:
    if statement.sampling_failure is None:
        raise InputError("The failure budget has no share for the randomised classifier's sampling error.")
    return mean_bound(tally.error, tally.visits, statement.sampling_failure)


def _require_consistent(route: RouteEvidence, data: DataFacts, units: int, randomised: bool) -> None:
    overall, by_class = route.errors.overall, route.errors.by_class
    tallies = (overall, *by_class)
    faults = {
        f"counts {overall.units} units, but its origin leaves {units}": overall.units != units or units < 1,
        "is not of the kind that its name says": route.name
        != ROUTE_NAMES[getattr(route, "origin", route).kind],
        "does not tally every class": len(by_class) != len(data.classes),
        "has class counts that do not add up": overall.mistakes != sum(t.mistakes for t in by_class)
        or any(t.units > units for t in by_class)
        or (data.unit is None and sum(t.units for t in by_class) != units),
        "does not visit each unit once": not randomised and any(t.visits != t.units for t in tallies),
        "has units of several rows, but the data has none": data.unit is None
        and any(group.rows_per_unit != 1 for t in tallies for group in t.groups),
    }
    for fault, found in faults.items():
        if found:
            raise InputError(f"The evidence of route {route.name!r} {fault}.")
