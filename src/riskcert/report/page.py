"""A certificate as HTML: one file that needs no network and runs no script."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from riskcert.report import amounts, charts, method_wording, nouns, privacy_wording, route_wording, wording
from riskcert.report.risk import curves, model_card, sentences, tables
from riskcert.report.risk.model_card import Specification
from riskcert.theory import figures
from riskcert.theory.certificate.certificate import Certificate
from riskcert.theory.certificate.evidence import CardSection
from riskcert.theory.certificate.spending import best_attack, person_curve, privacy_curve


def render_page(
    certificate: Certificate, specification: Specification | None = None, card: Sequence[CardSection] = ()
) -> str:
    """Render a certificate's full report as one HTML page. `card` replaces the certificate's own."""
    curve = privacy_curve(certificate.evidence)
    return render(
        "report.html",
        certificate=certificate,
        card=card or certificate.evidence.card,
        specification=specification,
        segments=[] if certificate.error_bound is None else charts.segments(certificate),
        plot=charts.privacy_plot(curve, certificate.delta or 0) if curve else None,
    )


def render_card(certificate: Certificate) -> str:
    """Render a certificate as an HTML fragment, for a notebook."""
    return render("card.html", certificate=certificate)


def render_comparison(runs: Sequence[tuple[str, Certificate]]) -> str:
    """Render named certificates side by side, as one HTML page."""
    failure = sum(1 - Fraction(repr(certificate.confidence)) for _, certificate in runs)
    privacy_curves = [person_curve(certificate.evidence) for _, certificate in runs]
    bounds = [
        tables.losses_by_name(c.claims)
        | tables.classes_by_name(c.claims, c.evidence.averages_classes)
        | tables.risk_by_name(c.risk)
        for _, c in runs
    ]
    return render(
        "comparison.html",
        runs=runs,
        bounds=bounds,
        bound_names=list(dict.fromkeys(name for named in bounds for name in named)),
        attacks=[best_attack(curve, 0.01) if curve else None for curve in privacy_curves],
        together=max(0.0, float(1 - failure)),
    )


def render(name: str, **values: Any) -> str:
    """Fill in one of the templates."""
    import jinja2  # only writing a page needs it

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("riskcert.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        amounts=amounts,
        figures=figures,
        risk={"curves": curves, "model_card": model_card, "sentences": sentences, "tables": tables},
        nouns=nouns,
        wording=wording,
        method_wording=method_wording,
        route_wording=route_wording,
        privacy_wording=privacy_wording,
    )
    return environment.get_template(name).render(**values)
