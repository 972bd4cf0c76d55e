"""The tables about risk, as text that the summary and the page both show."""

import math
from collections.abc import Sequence

import numpy as np

from riskcert.report import amounts
from riskcert.report.nouns import noun
from riskcert.report.risk import estimates
from riskcert.report.risk.sentences import stated_in
from riskcert.theory.certificate.certificate import Certificate
from riskcert.theory.certificate.claims import Claims
from riskcert.theory.certificate.evidence import EarlierRun
from riskcert.theory.certificate.risk_claims import CLAIMS, RiskClaims
from riskcert.theory.certificate.risk_claims.base import Section
from riskcert.theory.estimates import Characteristics, Spread
from riskcert.theory.figures import TextTable, confidence_percent, decimal, percent

WITHHELD = "*"


def measures(certificate: Certificate) -> TextTable:
    """Set each bound beside its estimate and, where the counts are exact, its usual 95% interval."""
    stated = stated_in(certificate)
    headings = ("Measure", "At least", stated.estimate, "Usual 95% interval")[: 3 + stated.is_exact]
    rows = [row[: len(headings)] for claim in stated.counts.claims for row in claim.measures(stated)]
    return TextTable(headings, rows)


def sections(certificate: Certificate) -> list[Section]:
    stated = stated_in(certificate)
    return [section for claim in stated.counts.claims for section in claim.sections(stated)]


def of_a_thousand(certificate: Certificate) -> TextTable:
    """Scale the answers to 1,000 patients, in whole numbers that add up."""
    cells = stated_in(certificate).counts.answers.cells[[1, 0, 2, 3]].clip(0)
    hits, missed, alarmed, cleared = np.diff(
        (1000 * cells.cumsum() / max(cells.sum(), 1)).round(), prepend=0
    ).astype(int)
    return TextTable(
        ("Of 1,000 patients, about", "Flagged", "Cleared", "In all"),
        [
            ("With the condition", f"{hits} found", f"{missed} missed", f"{hits + missed:,}"),
            ("Without it", f"{alarmed} false alarms", f"{cleared} rightly", f"{alarmed + cleared:,}"),
        ],
    )


def calibration(certificate: Certificate) -> TextTable | None:
    if (found := estimates.calibration(certificate.evidence)) is None:
        return None
    rows: list[tuple[str, ...]] = [
        ("Calibration slope", decimal(found.slope), "1"),
        ("Observed over expected", decimal(found.observed_over_expected), "1"),
        ("Brier score", decimal(found.brier), "0"),
    ]
    return TextTable(("Measure", stated_in(certificate).estimate, "Ideal"), rows)


def net_benefit(certificate: Certificate) -> TextTable | None:
    if (found := estimates.net_benefit(certificate.evidence)) is None:
        return None
    stated, benefits = stated_in(certificate), {"Acting on this model": found.model}
    if stated.counts.versus is not None and found.versus is not None:
        benefits[f"Acting on {stated.counts.versus.column!r}"] = found.versus
    benefits["Acting on everyone"] = found.everyone
    return TextTable(
        (f"Net benefit per 100 patients, at a risk of {percent(found.risk)}", stated.estimate),
        [(name, f"{100 * benefit:z.2f}") for name, benefit in benefits.items()],
    )


def characteristics(described: Characteristics) -> TextTable:
    """Lay out the patients' characteristics, with a line for each column's missing values, if any."""
    names, sizes = zip(*described.outcomes, strict=True)

    def counted(name: str, counts: Sequence[int | None]) -> tuple[str, ...]:
        pairs = zip(counts, sizes, strict=False)
        return name, *(WITHHELD if n is None else f"{n:,} ({percent(n / size)})" for n, size in pairs)

    rows = [("Patients", *(f"{size:,}" for size in sizes))]
    for one in described.columns:
        rows += [(f"{one.column}, mean (SD)", *_spread_texts(one.spreads))] if one.spreads else []
        rows += [counted(f"{one.column}: {level}", counts) for level, counts in one.levels]
        rows += [counted(f"{one.column}: missing", one.missing)] if set(one.missing) != {0} else []
    return TextTable(("Column", *names), rows)


def _spread_texts(spreads: Sequence[Spread | None]) -> list[str]:
    """Format a line of means, all to the places that show two digits of the largest deviation."""
    widest = max((spread.deviation for spread in spreads if spread), default=0)
    form = ".4g"
    if 1e-4 <= widest < 1e9:
        form = f"z,.{max(int(widest < 100), 1 - math.floor(math.log10(widest)))}f"
    return [f"{one.mean:{form}} ({one.deviation:{form}})" if one else WITHHELD for one in spreads]


def side_by_side(certificate: Certificate) -> TextTable | None:
    """Set a validation's bounds beside those of the run that it validates."""
    if (earlier := certificate.evidence.validates) is None:
        return None
    averaged = earlier.averages_classes
    if averaged is None and (earlier.risk is not None or certificate.evidence.data.unit is None):
        averaged = False
    columns = [
        bounds_by_name(earlier, averaged, noun(certificate)),
        bounds_by_name(certificate.claims, certificate.evidence.averages_classes, noun(certificate)),
    ]
    rows = [(name, *(column.get(name, "-") for column in columns)) for name in columns[1] | columns[0]]
    return TextTable(("Bound", "The run's own data", "The new data"), rows)


def bounds_by_name(claims: Claims | EarlierRun, averaged: bool | None, unit: str) -> dict[str, str]:
    """Name a run's main bounds, to line them up with another's."""
    bounds = {
        "Confidence": confidence_percent(claims.confidence),
        f"{unit.capitalize()}s": f"{claims.units:,}",
    }
    assert claims.error_bound is not None
    bounds["Error at most"] = amounts.bound(claims, claims.error_bound)
    return bounds | losses_by_name(claims) | classes_by_name(claims, averaged) | risk_by_name(claims.risk)


def losses_by_name(claims: Claims | EarlierRun) -> dict[str, str]:
    """Name the bound of each loss after the first, which stands as the error."""
    return {f"Mean {one.name!r} at most": amounts.in_units(one, one.bound) for one in claims.losses[1:]}


def classes_by_name(claims: Claims | EarlierRun, averaged: bool | None) -> dict[str, str]:
    """Name each class's bound, so that one `averaged` over units never lines up with another kind."""
    names = {
        False: "Error on {!r} at most",
        True: "Per-patient error on {!r} at most",
        None: "Error on {!r}, as the run counted it, at most",
    }
    return {
        names[averaged].format(claim.label): amounts.bound(claims, claim.error_bound)
        for claim in claims.classes
    }


def risk_by_name(risk: RiskClaims | None) -> dict[str, str]:
    return {name: bound for claim in CLAIMS if risk for name, bound in claim.bounds(risk).items()}
