"""The estimates that a report works out from a certificate's counts. No claim rests on them."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from riskcert.theory.certificate.evidence import Evidence
from riskcert.theory.certificate.risk import ScoreTable
from riskcert.theory.certificate.risk_claims.versus import VersusCounts
from riskcert.theory.certificate.routes.risk import NoisyRiskEvidence
from riskcert.theory.estimates import CalibrationEstimates
from riskcert.theory.figures import LEAST_PEOPLE
from riskcert.theory.rounding import Floats


class NetBenefit(NamedTuple):
    """The cases found for each patient, less the false alarms weighed by the odds of a `risk`."""

    risk: float
    model: float
    everyone: float
    versus: float | None


def flagged(table: ScoreTable) -> tuple[Floats, Floats]:
    """Count the cases, and the others, at or above each edge. Noisy counts are made monotone and positive."""
    from scipy import optimize  # slow to import

    hits, alarms = (
        optimize.isotonic_regression(np.cumsum(cells[::-1])[::-1][1:], increasing=False).x.clip(0)
        for cells in (table.positives, table.negatives)
    )
    return hits, alarms


def shares_flagged(table: ScoreTable) -> tuple[Floats, Floats]:
    """Give the same as parts of all who are in the table, which under censoring is the thinned sample."""
    hits, alarms = flagged(table)
    total = max(hits[0] + alarms[0], 1)
    return hits / total, alarms / total


def benefit_of_other(versus: VersusCounts, risks: ArrayLike) -> Floats:
    """Give the other score's net benefit at each risk. One that is no probability gets its best threshold."""
    (hits, alarms), risks = shares_flagged(versus.table), np.asarray(risks)
    odds = risks / (1 - risks)
    if versus.is_probability:
        found, false = (np.interp(risks, versus.table.edges, shares) for shares in (hits, alarms))
        return np.asarray(found - false * odds)
    return np.asarray((hits - np.outer(odds, alarms)).max(axis=1).clip(0))


def net_benefit(evidence: Evidence) -> NetBenefit | None:
    """Estimate the net benefit at the model's own threshold, if that is a risk."""
    if (counts := evidence.risk_counts) is None or counts.is_score or not 0 < (risk := counts.threshold) < 1:
        return None
    cells = counts.answers.cells.clip(0)
    (missed, hits, alarms, cleared), odds = (cells / max(cells.sum(), 1)).tolist(), risk / (1 - risk)
    other = None if counts.versus is None else float(benefit_of_other(counts.versus, [risk])[0])
    return NetBenefit(risk, hits - alarms * odds, hits + missed - (alarms + cleared) * odds, other)


def calibration(evidence: Evidence) -> CalibrationEstimates | None:
    """Give the stored estimates or, for a private run, make them from the middles of its noisy table."""
    if not isinstance(route := evidence.saved, NoisyRiskEvidence):
        counts = evidence.risk_counts
        return None if counts is None or counts.estimates is None else counts.estimates.calibration
    edges = np.array(route.counts.table.edges)
    cases, others = (-np.diff(above) for above in flagged(route.counts.table))
    noise = math.sqrt(2 * len(edges)) / route.epsilons.table  # the standard deviation of a class's total
    if min(cases.sum(), others.sum()) < max(LEAST_PEOPLE, 4 * noise):
        return None
    middles, weights = np.tile((edges[1:] + edges[:-1]) / 2, 2), np.concatenate([cases, others])
    is_case, kept = np.arange(len(weights)) < len(cases), weights > 0
    return CalibrationEstimates.of(middles[kept], is_case[kept], weights[kept])


def as_json(evidence: Evidence) -> dict[str, Any] | None:
    """Collect the estimates of a run with claims about risk."""
    if (counts := evidence.risk_counts) is None:
        return None
    benefit, fit, groups = net_benefit(evidence), calibration(evidence), counts.estimates
    return {
        "net_benefit": None if benefit is None else benefit._asdict(),
        "calibration": None if fit is None else fit.model_dump(),
        "groups": [] if groups is None else [group.model_dump() for group in groups.groups],
    }
