"""A sweep's rows and its figure."""

import io
from collections.abc import Sequence
from typing import Any

from riskcert.theory.bounds.gibbs import lever_bound
from riskcert.theory.certificate.certificate import Certificate
from riskcert.theory.certificate.routes.posterior import (
    AnnealedEvidence,
    LangevinEvidence,
    TranscriptEvidence,
)

Row = dict[str, Any]

_CURVES = {
    "bound": ("bound", "#1f5f8b", "-"),
    "published_bound": ("at the published price", "#6aa6cf", "-"),
    "lever_estimate": ("Lever, with no Monte Carlo term", "#b45309", "-"),
    "test_error": ("test error", "#222222", "--"),
    "train_error": ("training error", "#888888", ":"),
}


def sweep_row(certificate: Certificate, labels: str, method: str) -> Row:
    """Collect a Gibbs run's errors, bounds and mixing diagnostics as one row of a sweep."""
    claims, route = certificate.claims, certificate.evidence.saved
    claim = next(claim for claim in claims.routes if claim.name == claims.route)
    assert isinstance(route, AnnealedEvidence | LangevinEvidence | TranscriptEvidence)
    sampled = route if isinstance(route, LangevinEvidence) else None
    estimate = None
    if sampled is not None and claim.lever_bound is not None:
        # As the literature plots it: the chains' mean error stands in for the Gibbs classifier's.
        estimate = lever_bound(
            claim.measured_error, sampled.tau, claim.units, 1 - claims.confidence, sampled.lmax
        )
    return {
        "labels": labels,
        "method": method,
        "tau": _tau(route),
        "status": claims.status,
        "units": claims.units,
        "train_error": claims.measured_error,
        "test_error": claims.test_error,
        "bound": claims.error_bound,
        "published_bound": claim.published_bound,
        "lever_bound": claim.lever_bound,
        "lever_estimate": estimate,
        "complexity": route.complexity_under(certificate.evidence.budget),
        "r_hat": None if sampled is None else sampled.mixing.r_hat,
        "effective_samples": None if sampled is None else sampled.mixing.effective_samples,
        "spread": None if sampled is None else sampled.mixing.spread,
        "mixing_doubts": " ".join(route.warnings()),
        "warnings": "\n".join(certificate.evidence.warnings),
    }


def _tau(route: AnnealedEvidence | LangevinEvidence | TranscriptEvidence) -> float:
    if route.kind != "transcript":
        return route.tau
    assert route.origin.kind == "metered-sgld"
    return route.origin.tau


def draw_sweep(rows: Sequence[Row], title: str = "") -> bytes:
    """Draw a sweep as a PNG, with one panel for each method and kind of labels."""
    from matplotlib.figure import Figure  # slow to import

    kinds, methods = (list(dict.fromkeys(row[key] for row in rows)) for key in ("labels", "method"))
    figure = Figure(figsize=(max(3.4 * len(methods), 6), 2.8 * len(kinds) + 0.9), layout="constrained")
    panels = figure.subplots(len(kinds), len(methods), sharex=True, sharey=True, squeeze=False)
    legend = {}
    for kind, line in zip(kinds, panels, strict=True):
        for method, panel in zip(methods, line, strict=True):
            panel_rows = sorted(
                (r for r in rows if (r["labels"], r["method"]) == (kind, method)), key=lambda r: r["tau"]
            )
            for key, (name, colour, style) in _CURVES.items():
                if points := [(row["tau"], row[key]) for row in panel_rows if row[key] is not None]:
                    (legend[name],) = panel.plot(*zip(*points, strict=True), style, color=colour, marker=".")
            panel.set_visible(bool(panel_rows))
            status = " (conditional)" if any(row["status"] == "conditional" for row in panel_rows) else ""
            panel.set_title(f"{method}{status}, {kind} labels", fontsize=9, parse_math=False)
            panel.set(xscale="log", ylim=(-0.02, 1.02), xlabel="tau")
            panel.grid(alpha=0.3)
            panel.tick_params(labelbottom=True)
        line[0].set_ylabel("error")
    figure.legend(list(legend.values()), list(legend), loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(title, parse_math=False)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=100, metadata={"Software": None})
    return picture.getvalue()
