"""The claims of a certificate, as a pure function of its evidence."""

from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from riskcert.errors import InputError
from riskcert.theory.assumptions import assumptions_of
from riskcert.theory.evidence import Evidence, RouteEvidence
from riskcert.theory.record import Record
from riskcert.theory.routes import ClassClaim, PredictorKind, RouteClaim, claim_route

Status = Literal["certified", "conditional"]


class Claims(Record):
    """With probability `confidence`, every bound here holds at once."""

    error_bound: float = Field(description="The most that the saved predictor's true error can be.")
    confidence: float
    status: Status
    vacuous: bool = Field(description="Whether guessing a class at random would meet the bound.")
    units: int = Field(description="The units behind the bound.")
    predictor: PredictorKind
    route: str
    epsilon: float | None = Field(description="The whole run's, or null if the model is not private.")
    delta: float | None
    measured_error: float = Field(description="The error on the units behind the bound.")
    test_error: float | None = Field(description="Measured on the test data. It is not a bound.")
    baseline_error: float = Field(description="The error of always answering the majority class.")
    warnings: tuple[str, ...]
    classes: tuple[ClassClaim, ...]
    routes: tuple[RouteClaim, ...]


def mixing_doubts(routes: Iterable[RouteEvidence]) -> tuple[str, ...]:
    """A sentence for each SGLD run whose diagnostics speak against its convergence."""
    return tuple(
        f"SGLD has not mixed for the {part} of route {route.name!r}: {doubt}. Run more epochs."
        for route in routes
        for part, owner in (("prior", getattr(route, "origin", None)), ("posterior", route))
        if (mixing := getattr(owner, "mixing", None)) is not None and (doubt := mixing.doubt()) is not None
    )


def claims_of(evidence: Evidence) -> Claims:
    """Derive the claims. Evidence that contradicts itself, or overspends its budget, is an error."""
    names = [route.name for route in evidence.routes]
    if len(set(names)) < len(names):
        raise InputError("Two routes have one name, and would spend one share of the budget twice.")
    if evidence.saved_route not in names:
        raise InputError(f"The saved route {evidence.saved_route!r} has no evidence.")
    routes = tuple(claim_route(route, evidence.data, evidence.budget) for route in evidence.routes)
    saved = routes[names.index(evidence.saved_route)]
    conditional = any(assumption.basis == "unverifiable" for assumption in assumptions_of(evidence))
    return Claims(
        error_bound=saved.error_bound,
        confidence=evidence.budget.confidence,
        status="conditional" if conditional else "certified",
        vacuous=saved.error_bound >= 1 - 1 / len(evidence.data.classes),
        units=saved.units,
        predictor=saved.predictor,
        route=saved.name,
        epsilon=None,
        delta=None,
        measured_error=saved.measured_error,
        test_error=None if evidence.test_errors is None else evidence.test_errors.error,
        baseline_error=evidence.data.majority_errors.error,
        warnings=evidence.warnings + mixing_doubts(evidence.routes),
        classes=saved.classes,
        routes=routes,
    )
