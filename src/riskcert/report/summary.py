"""The short summary in plain words."""

import textwrap

from riskcert.report import amounts, method_wording, privacy_wording, route_wording, wording
from riskcert.report.nouns import noun
from riskcert.report.risk import tables
from riskcert.theory.certificate.certificate import Certificate
from riskcert.theory.certificate.claims import Claims
from riskcert.theory.certificate.routes.base import ClassClaim, RouteClaim, SiteClaim
from riskcert.theory.figures import TextTable

_WIDTH = 100
_MOST_CLASSES = 12


def summarise(certificate: Certificate) -> str:
    """Summarise a certificate's claims as plain text, for a terminal."""
    claims = certificate.claims
    blocks = [
        wrapped(
            *wording.doubts(certificate),
            *wording.verdict(certificate),
            *wording.lead(certificate),
            f"{wording.heading(certificate)}: {wording.main_claim(certificate)}",
            *wording.findings(certificate),
            *wording.cautions(certificate),
            *wording.detection_rates(certificate),
            privacy_wording.privacy(certificate),
            *wording.measurements(certificate),
        )
    ]
    if (compared := tables.side_by_side(certificate)) is not None:
        blocks.append(aligned(compared))
    if claims.risk is not None:
        parts = [tables.measures(certificate), tables.of_a_thousand(certificate)]
        parts += [section.table for section in tables.sections(certificate)]
        estimated = (tables.calibration(certificate), tables.net_benefit(certificate))
        blocks += [aligned(table) for table in (*parts, *estimated) if table is not None and table.rows]
    elif claims.classes:
        worst = sorted(claims.classes, key=lambda c: -c.error_bound)[:_MOST_CLASSES]
        rows = [_row(c.label, c, claims) for c in claims.classes if c in worst]
        more = len(claims.classes) - len(worst)
        blocks.append(
            _table("True class", rows, certificate) + (f"\n  and {more} with lower bounds" if more else "")
        )
        if certificate.evidence.data.unit is not None:
            blocks.append(wrapped(wording.class_note(certificate)))
    if claims.sites:
        rows = [_row(site.name, site, claims) for site in claims.sites]
        blocks += [_table("Site", rows, certificate), wrapped(*wording.site_notes(certificate))]
    if len(claims.routes) > 1:
        rows = [
            _row(
                route_wording.ROUTE_TITLES[r.name] + (" (kept)" if r.name == claims.route else ""), r, claims
            )
            for r in claims.routes
        ]
        blocks.append(_table("Route", rows, certificate))
    blocks.append(
        wrapped(
            route_wording.route_note(certificate),
            *route_wording.sampling_notes(certificate),
            method_wording.training(certificate),
            *method_wording.decision_notes(certificate),
            *method_wording.inputs(certificate, most=12),
            *privacy_wording.training_notes(certificate),
        )
    )
    return "\n\n".join(blocks)


def wrapped(*sentences: str) -> str:
    return "\n".join(textwrap.fill(sentence, _WIDTH) for sentence in sentences)


def _row(name: str, claim: ClassClaim | SiteClaim | RouteClaim, claims: Claims) -> tuple[str, ...]:
    bound = "none" if claim.error_bound is None else amounts.bound(claims, claim.error_bound)
    return name, bound, amounts.measured(claims, claim.measured_error), f"{claim.units:,}"


def _table(heading: str, rows: list[tuple[str, ...]], certificate: Certificate) -> str:
    units = f"{noun(certificate).capitalize()}s"
    return aligned(TextTable((heading, "Error at most", "Measured", f"{units:>9}"), rows))


def aligned(table: TextTable) -> str:
    rows = [
        (row[0] if row[0].isprintable() else repr(row[0]), *row[1:]) for row in (table.headings, *table.rows)
    ]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join(["", row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows)
