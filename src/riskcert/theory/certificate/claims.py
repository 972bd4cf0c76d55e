"""The claims of a certificate, as a pure function of its evidence."""

from typing import Literal

from pydantic import Field

from riskcert.errors import InputError
from riskcert.theory.certificate.assumptions import assumptions_of
from riskcert.theory.certificate.budget import OTHER_CANDIDATES
from riskcert.theory.certificate.evidence import Evidence, RouteEvidence
from riskcert.theory.certificate.losses import LossClaim
from riskcert.theory.certificate.retest import Retest, retest_of
from riskcert.theory.certificate.risk_claims import RiskClaims
from riskcert.theory.certificate.routes.base import (
    ClassClaim,
    PredictorKind,
    RouteClaim,
    SiteClaim,
    declared_threshold,
)
from riskcert.theory.privacy.calibration import require_small_delta
from riskcert.theory.record import Record

Status = Literal["certified", "conditional"]


class Claims(Record):
    """With probability `confidence`, every bound here holds at once."""

    error_bound: float | None = Field(
        description="The most that the saved predictor's true error can be. Null if only privacy is stated."
    )
    confidence: float
    status: Status
    vacuous: bool = Field(
        description="Whether guessing a class at random would meet the bound, or there is none."
    )
    units: int = Field(description="The units behind the bound.")
    predictor: PredictorKind
    route: str
    epsilon: float | None = Field(description="The whole run's, or null if it is not private.")
    delta: float | None
    measured_error: float | None = Field(
        description="The error on the units behind the bound; noisy if private."
    )
    test_error: float | None = Field(description="Measured on the test data. It is not a bound.")
    majority_class: str | None = Field(
        default=None, description="In a private run, judged from the noisy counts."
    )
    baseline_error: float | None = Field(description="The error of always answering the majority class.")
    warnings: tuple[str, ...]
    classes: tuple[ClassClaim, ...]
    routes: tuple[RouteClaim, ...]
    sites: tuple[SiteClaim, ...] = Field(default=(), description="The other bounds are the worst of these.")
    trusted: Literal["nobody", "server"] | None = Field(
        default=None, description="In a federation, whom a member must trust for its privacy."
    )
    risk: RiskClaims | None = Field(default=None, description="Null unless claims about risk were asked for.")
    retest: Retest | None = Field(default=None, description="A validation's verdict on its run.")
    losses: tuple[LossClaim, ...] = Field(
        default=(), description="Each named loss. The errors above are the first one."
    )

    @property
    def required_bound(self) -> float:
        """The error bound, for a use that needs one."""
        if self.error_bound is None:
            raise InputError(
                "This run states its privacy alone. Use validate to bound its error on new data."
            )
        return self.error_bound


def claims_of(evidence: Evidence) -> Claims:
    """Derive the claims. Evidence that contradicts itself, or overspends its budget, is an error."""
    names = [route.name for route in evidence.routes]
    if len(set(names)) < len(names):
        raise InputError("Two routes have one name, and would spend one share of the budget twice.")
    if evidence.saved_route not in names:
        raise InputError(f"The saved route {evidence.saved_route!r} has no evidence.")
    if evidence.states_privacy_alone:
        return _privacy_alone(evidence)
    if len(evidence.data.classes) < 2 and (evidence.data.classes or evidence.model.loss is None):
        raise InputError("An error is about at least two classes.")
    is_error, losses = evidence.model.loss is None, evidence.model.losses
    if losses and (losses[0].name != evidence.model.loss or evidence.risk_counts or evidence.sites_route):
        raise InputError("The named losses are not those that the evidence counts.")
    first = losses[0].above if losses else float
    threshold = evidence.model.threshold
    if threshold is not None and (
        len(evidence.data.classes) != 2 or threshold.label not in evidence.data.classes
    ):
        raise InputError("The threshold is not for one of two classes.")
    is_shifted = threshold is not None and threshold.probability != 0.5
    if is_shifted and not all(route.charges_threshold() for route in evidence.routes):
        raise InputError("The threshold rests on a temperature whose choice is not charged.")
    if evidence.search is not None and evidence.privacy is None:
        spent = sum(share.failure for share in evidence.budget.shares if share.name != OTHER_CANDIDATES)
        if spent * evidence.search.candidates > (1 - evidence.budget.confidence) * (1 + 1e-9):
            raise InputError("The failure budget is not shared among the search's candidates.")
    routes = tuple(claim_of(route, evidence) for route in evidence.routes)
    saved = routes[names.index(evidence.saved_route)]
    _require_fixed_threshold(evidence)
    epsilon, delta = _privacy(evidence)
    sites = evidence.sites_route
    majority, baseline = (None, None) if sites or not is_error else _baseline(evidence, saved)
    return Claims(
        error_bound=saved.error_bound,
        confidence=evidence.budget.confidence,
        status=_status(evidence),
        vacuous=saved.error_bound >= (1 - 1 / len(evidence.data.classes) if is_error else first(1)),
        units=saved.units,
        predictor=saved.predictor,
        route=saved.name,
        epsilon=epsilon,
        delta=delta,
        measured_error=saved.measured_error,
        test_error=None if evidence.test_errors is None else first(evidence.test_errors.error),
        majority_class=majority,
        baseline_error=baseline,
        warnings=(*evidence.warnings, *(text for route in evidence.routes for text in route.warnings())),
        classes=saved.classes,
        routes=routes,
        sites=sites.site_claims(evidence.data, evidence.budget) if sites else (),
        trusted=_trusted(evidence),
        risk=saved.risk,
        retest=retest_of(evidence, saved),
        losses=tuple(
            LossClaim(**dict(loss), **dict(mean)) for loss, mean in zip(losses, saved.by_loss, strict=False)
        ),
    )


def claim_of(route: RouteEvidence, evidence: Evidence) -> RouteClaim:
    """Derive one route's bounds, and refuse counts that are not of the run's kind, noisy or exact."""
    if route.is_private != (evidence.privacy is not None):
        raise InputError("A private run has only noisy counts, and any other run only exact ones.")
    return route.claim(evidence.data, evidence.budget, evidence.privacy).in_units(evidence.model.losses)


def _privacy_alone(evidence: Evidence) -> Claims:
    epsilon, delta = _privacy(evidence)
    return Claims(
        error_bound=None,
        confidence=evidence.budget.confidence,
        status=_status(evidence),
        vacuous=True,
        units=0,
        predictor="one-network",
        route=evidence.saved_route,
        epsilon=epsilon,
        delta=delta,
        measured_error=None,
        test_error=None,
        baseline_error=None,
        warnings=evidence.warnings,
        classes=(),
        routes=(),
        trusted=_trusted(evidence),
    )


def _status(evidence: Evidence) -> Status:
    is_conditional = any(assumption.basis == "unverifiable" for assumption in assumptions_of(evidence))
    return "conditional" if is_conditional else "certified"


def _require_fixed_threshold(evidence: Evidence) -> None:
    """Refuse a threshold that no goal chose, unless it was fixed before the units were counted."""
    if (counts := evidence.risk_counts) is None or counts.goal is not None:
        return
    model, earlier = evidence.model, evidence.validates and evidence.validates.risk
    declared = declared_threshold(
        counts.positive, evidence.data.classes, model.threshold, model.class_weights
    )
    if (counts.threshold, counts.is_inclusive) != declared and not (
        earlier and earlier.threshold == counts.stated_threshold
    ):
        raise InputError("The threshold of the claims about risk is not the model's, and no goal chose it.")


def _privacy(evidence: Evidence) -> tuple[float, float] | tuple[None, None]:
    """Check that the run keeps to its privacy budget, and return the epsilon and delta that it claims.

    Whoever knows a seed can take the noise away, so a seeded run claims none.
    """
    privacy, data = evidence.privacy, evidence.data
    majority = (data.majority_class, data.majority_errors) if data.classes or privacy else ()
    exact = (data.rows, data.fingerprint, *majority)
    if any((fact is None) == (privacy is None) for fact in exact):
        raise InputError(
            "A private run states no exact fact about its data, and any other run states them all."
        )
    if privacy is None:
        return None, None
    if len(evidence.routes) > 1 or privacy.training.unit != (data.unit or "row"):
        raise InputError("A private run has one route, and protects the unit that its bound counts.")
    if bool(privacy.training.mechanisms) == evidence.model.is_outside:
        raise InputError("A private run says how its model was trained, unless that was done elsewhere.")
    # A loop's delta is judged by its training units alone, since the hold-out's release spends no delta.
    is_loop = evidence.model.trained_by == "private-loop"
    require_small_delta(privacy.delta, max(evidence.saved.trained_units(data), 1) if is_loop else data.units)
    if (spent := max(g.epsilon(privacy.delta) for g in evidence.spending())) > privacy.epsilon:
        raise InputError(f"The run spends an epsilon of {spent:.6g}, above its stated {privacy.epsilon:g}.")
    return (None, None) if evidence.seeded else (privacy.epsilon, privacy.delta)


def _trusted(evidence: Evidence) -> Literal["nobody", "server"] | None:
    federation, has_sites = evidence.federation, evidence.sites_route is not None
    if federation is None and not has_sites and not evidence.method.startswith("federated"):
        return None
    kinds = {
        "dp-sgd": "gaussian-steps",
        "dp-fedavg": "gaussian-steps",
        "dp-ftrl": "correlated-steps",
        "check-ins": "check-ins",
    }
    ran = [] if evidence.privacy is None else [m.kind for m in evidence.privacy.training.mechanisms]
    if federation is None or has_sites != federation.has_sites or ran != [kinds[federation.algorithm]]:
        raise InputError("The federation's algorithm is not the one that its evidence comes from.")
    return "nobody" if has_sites else "server"


def _baseline(evidence: Evidence, saved: RouteClaim) -> tuple[str | None, float | None]:
    is_censored = evidence.risk_counts is not None and evidence.risk_counts.follow_up is not None
    if evidence.data.majority_errors is not None and not is_censored:
        return evidence.data.majority_class, evidence.data.majority_errors.error
    if not (total := sum(claim.units for claim in saved.classes)):
        return None, None
    largest = max(saved.classes, key=lambda claim: claim.units)
    return largest.label, 1 - largest.units / total
