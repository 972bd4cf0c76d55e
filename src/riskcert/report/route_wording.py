"""Sentences on each route, and on each kind of evidence. One that has none here is an error."""

from collections.abc import Sequence
from typing import NamedTuple, assert_never

from riskcert.report import amounts
from riskcert.report.nouns import noun
from riskcert.theory.certificate.certificate import Certificate
from riskcert.theory.certificate.evidence import RouteEvidence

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
    "privacy-only": "No hold-out, and no bound",
}


class _Prose(NamedTuple):
    """What is said of one kind of evidence: its units, a randomised predictor, and how it was sampled."""

    basis: Sequence[str] = ()
    cautions: Sequence[str] = ()
    sampling: Sequence[str] = ()


def _prose(route: RouteEvidence, certificate: Certificate) -> _Prose:
    match route.kind:
        case "risk":
            return _prose(route.route, certificate)
        case "hold-out" | "private-hold-out" | "noisy-risk":
            held_out = (
                f"The model was made from {route.trained_units(certificate.evidence.data):,} "
                f"{noun(certificate)}s. The bound comes from its mistakes on the other "
                f"{certificate.units:,}, which it never saw."
            )
            return _Prose(basis=[held_out])
        case "pac-bayes":
            drawn = ["It draws new weights for every prediction. Its mean weights are not certified."]
            meter = []
            if route.origin.kind == "metered":
                meter = [f"The prior was learnt with noise, and is {_priced(route.origin.meter)}."]
            if certificate.evidence.model.trained_by == "posterior":
                meter.append(f"The posterior's complexity is {route.complexity:,.1f} nats.")
            return _Prose(cautions=drawn if route.randomised else [], sampling=meter)
        case "transcript":
            origin, source = route.origin, "noisy descent"
            if origin.kind == "metered-sgld":
                source = f"SGLD at tau = {origin.tau:.4g}, which need not have mixed"
            straight = f"The network comes straight from {source}, and is {_priced(origin.meter)}."
            return _Prose(sampling=[straight])
        case "annealed":
            chain = f"a chain annealed to tau = {route.tau:.4g}, which need not have mixed"
            return _Prose(sampling=[f"The network is from {chain}."])
        case "sgld":
            r_hat, samples = route.mixing.r_hat, route.mixing.effective_samples
            mixing = "" if r_hat is None else f": R-hat {r_hat:.2f}, {samples:.0f} effective samples"
            picks = f"It picks one of {route.chains} networks for every prediction. None is certified alone."
            ran = f"SGLD ran {route.chains} chains at tau = {route.tau:.4g}{mixing}."
            return _Prose(cautions=[picks], sampling=[ran])
        case "generalisation" | "data-free-meter" | "sites" | "privacy-only":
            return _Prose()
    assert_never(route)


def _priced(meter: float) -> str:
    return f"priced by its meter of {meter:.1f} nats"


def basis(certificate: Certificate) -> list[str]:
    """Say which units the bound comes from, where that is not all of them."""
    if certificate.evidence.model.is_outside:
        return [
            f"The bound comes from the model\u2019s mistakes on {noun(certificate)}s that, as its owner "
            "declares, it never saw."
        ]
    return list(_prose(certificate.evidence.saved, certificate).basis)


def predictor_cautions(certificate: Certificate) -> list[str]:
    """Say how a randomised predictor works, and which of its networks are not certified."""
    return list(_prose(certificate.evidence.saved, certificate).cautions)


def sampling_notes(certificate: Certificate) -> list[str]:
    """Say how a Gibbs posterior was sampled, and give the literature's bounds for comparison."""
    notes = list(_prose(certificate.evidence.saved, certificate).sampling)
    for claim in certificate.claims.routes:
        if claim.published_bound is not None:
            published = amounts.bound(certificate.claims, claim.published_bound)
            notes.append(f"At the published price, the {claim.name!r} route's bound would be {published}.")
        if claim.lever_bound is not None:
            lever = amounts.bound(certificate.claims, claim.lever_bound)
            notes.append(
                f"Lever's bound, for the {claim.name!r} route's ideal Gibbs classifier and with a "
                f"Monte Carlo term that counts chains, is {lever}."
            )
    return notes


def route_note(certificate: Certificate) -> str:
    """Name the route, or say how one of several was kept."""
    if len(certificate.claims.routes) <= 1:
        return f"Route: {ROUTE_TITLES[certificate.claims.route]}."
    is_tightest = certificate.error_bound == min(route.error_bound for route in certificate.claims.routes)
    kept = (
        "The one with the tightest bound was kept"
        if is_tightest
        else f"Tighter ones ranked the {noun(certificate)}s clearly worse than the one that was kept"
    )
    paid = "and every bound pays for that choice. A hold-out is usually tightest."
    return f"Each route trained its own model. {kept}, {paid}"
