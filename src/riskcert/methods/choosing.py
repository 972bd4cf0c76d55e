"""Choose among routes or candidates whose bounds all hold at once."""

from collections.abc import Sequence

import numpy as np

from riskcert.data.units import Units
from riskcert.methods.base import Outcome
from riskcert.theory.certificate.claims import Claims
from riskcert.theory.certificate.risk import Goal
from riskcert.theory.certificate.risk_claims.auc import ranking_of
from riskcert.theory.certificate.routes.base import RouteClaim

# How far a kept model's AUC may be below the best route's.
_AUC_TOLERANCE = 0.01


def shortfall(claims: Claims | RouteClaim, goal: Goal | None) -> float:
    """Give the bound to minimise: that on the error or, with a goal, on the other class's error."""
    if goal is None or claims.risk is None:
        return claims.required_bound if isinstance(claims, Claims) else claims.error_bound
    return 1 - {"sensitivity": claims.risk.specificity, "specificity": claims.risk.sensitivity}[goal.rate]


def ranking_well(outcomes: Sequence[Outcome], units: Units, classes: int) -> Sequence[Outcome]:
    """Drop the two-class networks that rank the units clearly worse than another does.

    Where one class is rare, a network that is mostly noise can have the tightest error bound.
    """
    scorers = [outcome.classifier.scorer for outcome in outcomes]
    if len(outcomes) == 1 or classes != 2 or any(scorer.randomised for scorer in scorers):
        return outcomes
    leads = (np.diff(scorer.scores(units.inputs).astype(np.float64))[:, 0] for scorer in scorers)
    aucs = [ranking_of(lead, units.labels == 1).auc or 0 for lead in leads]
    return [outcome for outcome, auc in zip(outcomes, aucs, strict=True) if auc >= max(aucs) - _AUC_TOLERANCE]
