"""The tables about risk, as text that the summary and the page both show."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from riskcert.report.risk.sentences import informative, parts_of, risk_interval
from riskcert.theory.certificate.certificate import Certificate
from riskcert.theory.certificate.claims import Claims
from riskcert.theory.certificate.evidence import EarlierRun
from riskcert.theory.certificate.risk_claims import RiskClaims
from riskcert.theory.certificate.slices import Slice, exact_bound, interval
from riskcert.theory.figures import bound_percent, confidence_percent, lower_decimal, lower_percent, percent

_USUAL = 0.05


class TextTable(NamedTuple):
    headings: tuple[str, ...]
    rows: list[tuple[str, ...]]


def _measured(certificate: Certificate) -> str:
    return "Estimate" if certificate.evidence.privacy is None else "Noisy estimate"


def _right(counts: Slice) -> str:
    return percent(counts.flipped().rate)


def rates(certificate: Certificate) -> TextTable:
    """Set each bound beside its estimate and, where the counts are exact, its usual 95% interval."""
    (risk, counts), is_exact = parts_of(certificate), certificate.evidence.privacy is None
    cases, others = counts.answers.positives, counts.answers.negatives
    slices = {
        "Sensitivity: cases that are flagged": (risk.sensitivity, cases),
        "Specificity: others that are cleared": (risk.specificity, others),
        "PPV: the flagged who are cases": (risk.ppv, Slice(events=others.events, others=cases.others)),
        "NPV: the cleared who are not": (risk.npv, Slice(events=cases.events, others=others.others)),
    }

    def usual(own: Slice) -> str:
        return (
            " to ".join(map(percent, interval(exact_bound, own.flipped(), _USUAL)))
            if is_exact and own.units
            else "-"
        )

    rows = [(name, lower_percent(bound), _right(own), usual(own)) for name, (bound, own) in slices.items()]
    auc, variance, delong = counts.ranking.auc, counts.ranking.variance, "-"
    if auc is not None and variance is not None:
        reach = special.ndtri(1 - _USUAL / 2) * math.sqrt(variance)
        delong = f"{max(auc - reach, 0):.3f} to {min(auc + reach, 1):.3f}"
    rows.append(
        (
            "AUC: a case outranks another",
            lower_decimal(risk.auc),
            "-" if auc is None else f"{auc:.3f}",
            delong,
        )
    )
    headings = ("Measure", "At least", _measured(certificate), "Usual 95% interval")[: 3 + is_exact]
    return TextTable(headings, [row[: len(headings)] for row in rows])


def groups(certificate: Certificate) -> TextTable:
    risk, counts = parts_of(certificate)
    measured = _measured(certificate)
    return TextTable(
        ("Group", "Sensitivity at least", measured, "Specificity at least", measured, "Cases", "Units"),
        [
            (
                f"{claim.column}: {claim.level}",
                *(lower_percent(claim.sensitivity), _right(own.answers.positives)),
                *(lower_percent(claim.specificity), _right(own.answers.negatives)),
                *(f"{own.answers.positives.units:,}", f"{claim.units:,}"),
            )
            for claim, own in zip(risk.groups, counts.groups, strict=True)
        ],
    )


def calibration(certificate: Certificate) -> TextTable:
    return TextTable(
        ("Predicted risk", "True risk is within", _measured(certificate), "Units"),
        [
            (f"{own.low:.0%} to {own.high:.0%}", risk_interval(own), percent(own.observed), f"{own.units:,}")
            for own in informative(parts_of(certificate)[0])
        ],
    )


def of_a_thousand(certificate: Certificate) -> TextTable:
    """Scale the answers to 1,000 patients, in whole numbers that add up."""
    answers = parts_of(certificate)[1].answers
    cases, others = answers.positives, answers.negatives
    cells = np.maximum([cases.others, cases.events, others.events, others.others], 0)
    found, missed, alarmed, cleared = np.diff(
        (1000 * cells.cumsum() / max(cells.sum(), 1)).round(), prepend=0
    ).astype(int)
    return TextTable(
        ("Of 1,000 patients, about", "Flagged", "Cleared", "In all"),
        [
            ("With the condition", f"{found} found", f"{missed} missed", f"{found + missed:,}"),
            ("Without it", f"{alarmed} false alarms", f"{cleared} rightly", f"{alarmed + cleared:,}"),
        ],
    )


def side_by_side(certificate: Certificate) -> TextTable | None:
    """Set a validation's bounds beside those of the run that it validates."""
    if (earlier := certificate.evidence.validates) is None:
        return None
    averaged = earlier.averages_classes
    if averaged is None and (earlier.risk is not None or certificate.evidence.data.unit is None):
        averaged = False
    columns = [
        bounds_by_name(earlier, averaged),
        bounds_by_name(certificate.claims, certificate.evidence.averages_classes),
    ]
    rows = [(name, *(column.get(name, "-") for column in columns)) for name in columns[1] | columns[0]]
    return TextTable(("Bound", "The run's own data", "The new data"), rows)


def bounds_by_name(claims: Claims | EarlierRun, averaged: bool | None) -> dict[str, str]:
    """Name a run's main bounds, to line them up with another's."""
    found = {"Confidence": confidence_percent(claims.confidence), "Units": f"{claims.units:,}"}
    found["Error at most"] = bound_percent(claims.error_bound)
    return found | classes_by_name(claims, averaged) | risk_by_name(claims.risk)


def classes_by_name(claims: Claims | EarlierRun, averaged: bool | None) -> dict[str, str]:
    """Name each class's bound, so that one `averaged` over units never lines up with another kind."""
    names = {
        False: "Error on {!r} at most",
        True: "Per-unit error on {!r} at most",
        None: "Error on {!r}, as the run counted it, at most",
    }
    return {names[averaged].format(claim.label): bound_percent(claim.error_bound) for claim in claims.classes}


def risk_by_name(risk: RiskClaims | None) -> dict[str, str]:
    if risk is None:
        return {}
    named = {
        "Sensitivity": risk.sensitivity,
        "Specificity": risk.specificity,
        "PPV": risk.ppv,
        "NPV": risk.npv,
    }
    found = {f"{name} at least": lower_percent(bound) for name, bound in named.items()}
    found["AUC at least"] = lower_decimal(risk.auc)
    for own in risk.groups:
        found[f"Sensitivity at least, {own.column}: {own.level}"] = lower_percent(own.sensitivity)
        found[f"Specificity at least, {own.column}: {own.level}"] = lower_percent(own.specificity)
    return found
