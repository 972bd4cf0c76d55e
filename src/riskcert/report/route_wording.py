"""Sentences on each route, and on each kind of evidence. One that has no entry here is an error."""

from collections.abc import Callable
from typing import Any, NamedTuple

from riskcert.theory.certificate.certificate import Certificate
from riskcert.theory.certificate.evidence import RouteEvidence
from riskcert.theory.certificate.routes.posterior import (
    AnnealedEvidence,
    LangevinEvidence,
    PACBayesEvidence,
    PosteriorRecord,
    TranscriptEvidence,
)
from riskcert.theory.certificate.routes.risk import RiskEvidence
from riskcert.theory.figures import bound_percent

ROUTE_TITLES = {
    "data-free": "PAC-Bayes, data-free prior",
    "split": "PAC-Bayes, split prior",
    "private": "PAC-Bayes, private prior",
    "pure-dp": "PAC-Bayes, the user's private prior",
    "gibbs": "PAC-Bayes, Gibbs prior",
    "metered-sgld": "PAC-Bayes, metered SGLD",
    "hold-out": "Hold-out",
    "private-hold-out": "Hold-out, released with noise",
    "sites": "A hold-out at each site, released with noise",
    "generalisation": "No hold-out: privacy limits overfitting",
}


def route_title(name: str) -> str:
    return ROUTE_TITLES[name]


class _Prose(NamedTuple):
    """The sentences for one kind of evidence. Each function takes that evidence, and the certificate."""

    basis: Callable[[Any, Certificate], list[str]]
    cautions: Callable[[Any, Certificate], list[str]]
    sampling: Callable[[Any, Certificate], list[str]]


def _nothing(route: RouteEvidence, certificate: Certificate) -> list[str]:
    return []


def _held_out(route: RouteEvidence, certificate: Certificate) -> list[str]:
    return [
        f"The model was made from {route.trained_units(certificate.evidence.data):,} units. The bound comes "
        f"from its mistakes on the other {certificate.units:,}, which it never saw."
    ]


def _drawn_anew(route: PACBayesEvidence, certificate: Certificate) -> list[str]:
    return [
        "It draws new weights for every prediction. Its mean weights are not certified."
    ] * route.randomised


def _meter(route: PosteriorRecord, certificate: Certificate) -> list[str]:
    if route.origin.kind != "metered":
        return []
    return [f"The prior was learnt with noise, and is priced by its meter of {route.origin.meter:.1f} nats."]


def _own_network(route: TranscriptEvidence, certificate: Certificate) -> list[str]:
    origin = route.origin
    source = (
        "noisy descent"
        if origin.kind == "metered"
        else f"SGLD at tau = {origin.tau:.4g}, which need not have mixed"
    )
    return [
        f"The network comes straight from {source}, and is priced by its meter of {origin.meter:.1f} nats."
    ]


def _annealed(route: AnnealedEvidence, certificate: Certificate) -> list[str]:
    return [f"The network is from a chain annealed to tau = {route.tau:.4g}, which need not have mixed."]


def _mixture(route: LangevinEvidence, certificate: Certificate) -> list[str]:
    return [f"It picks one of {route.chains} networks for every prediction. None is certified alone."]


def _chains(route: LangevinEvidence, certificate: Certificate) -> list[str]:
    r_hat, samples = route.mixing.r_hat, route.mixing.effective_samples
    mixing = "" if r_hat is None else f": R-hat {r_hat:.2f}, {samples:.0f} effective samples"
    return [f"SGLD ran {route.chains} chains at tau = {route.tau:.4g}{mixing}."]


def _of_its_route(part: str) -> Callable[[RiskEvidence, Certificate], list[str]]:
    return lambda risk, certificate: list(getattr(PROSE[risk.route.kind], part)(risk.route, certificate))


PROSE = {
    "hold-out": _Prose(_held_out, _nothing, _nothing),
    "pac-bayes": _Prose(_nothing, _drawn_anew, _meter),
    "transcript": _Prose(_nothing, _nothing, _own_network),
    "annealed": _Prose(_nothing, _nothing, _annealed),
    "sgld": _Prose(_nothing, _mixture, _chains),
    "private-hold-out": _Prose(_held_out, _nothing, _nothing),
    "generalisation": _Prose(_nothing, _nothing, _nothing),
    "data-free-meter": _Prose(_nothing, _nothing, _nothing),
    "sites": _Prose(_nothing, _nothing, _nothing),
    "risk": _Prose(_of_its_route("basis"), _of_its_route("cautions"), _of_its_route("sampling")),
    "noisy-risk": _Prose(_held_out, _nothing, _nothing),
}


def basis(certificate: Certificate) -> list[str]:
    """Say which units the bound comes from, where that is not all of them."""
    if certificate.evidence.model.is_outside:
        return [
            "The bound comes from the model\u2019s mistakes on units that, as its owner declares, it never "
            "saw."
        ]
    route = certificate.evidence.saved
    return PROSE[route.kind].basis(route, certificate)


def predictor_cautions(certificate: Certificate) -> list[str]:
    """Say how a randomised predictor works, and which of its networks are not certified."""
    route = certificate.evidence.saved
    return PROSE[route.kind].cautions(route, certificate)


def sampling_notes(certificate: Certificate) -> list[str]:
    """Say how a Gibbs posterior was sampled, and give the literature's bounds for comparison."""
    route = certificate.evidence.saved
    notes = PROSE[route.kind].sampling(route, certificate)
    for claim in certificate.claims.routes:
        if claim.published_bound is not None:
            published = bound_percent(claim.published_bound)
            notes.append(f"At the published price, the {claim.name!r} route's bound would be {published}.")
        if claim.lever_bound is not None:
            notes.append(
                f"Lever's bound, for the {claim.name!r} route's ideal Gibbs classifier and with a "
                f"Monte Carlo term that counts chains, is {bound_percent(claim.lever_bound)}."
            )
    return notes


def route_note(certificate: Certificate) -> str:
    """Name the route, or say how one of several was kept."""
    if len(certificate.claims.routes) == 1:
        return f"Route: {route_title(certificate.claims.route)}."
    is_tightest = certificate.error_bound == min(route.error_bound for route in certificate.claims.routes)
    kept = (
        "The one with the tightest bound was kept"
        if is_tightest
        else "Tighter ones ranked the units clearly worse than the one that was kept"
    )
    paid = "and every bound pays for that choice. A hold-out is usually tightest."
    return f"Each route trained its own model. {kept}, {paid}"
