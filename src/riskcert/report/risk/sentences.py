"""Sentences on the claims about risk. Each function takes a certificate that makes them."""

from riskcert.theory.certificate.certificate import Certificate
from riskcert.theory.certificate.risk_claims.base import Stated
from riskcert.theory.figures import confidence_percent, lower_percent, percent


def stated_in(certificate: Certificate) -> Stated:
    risk, counts = certificate.risk, certificate.evidence.risk_counts
    assert risk is not None
    assert counts is not None
    return Stated(risk, counts, certificate.claims.route, is_exact=certificate.evidence.privacy is None)


def headline(certificate: Certificate) -> str:
    """State what was asked for first: the goal's rate, or else the sensitivity. `findings` follow it."""
    risk, counts, *_ = stated_in(certificate)
    target = certificate.evidence.data.target
    cases = f"{risk.positive!r} cases" if target is None else f"cases ({target!r} is {risk.positive!r})"
    if (followed := counts.follow_up) is not None:
        cases = (
            f"cases ({target!r} is {risk.positive!r} before {followed.column!r} passes {followed.horizon:g})"
        )
    finds = f"finds at least {lower_percent(risk.sensitivity)} of new {cases}"
    clears = f"clears at least {lower_percent(risk.specificity)} of those without the condition"
    goal = counts.goal
    first, second = (clears, finds) if goal is not None and goal.rate == "specificity" else (finds, clears)
    met = "" if goal is None else f" That meets the goal of {confidence_percent(goal.at_least)} {goal.rate}."
    confidence = confidence_percent(certificate.confidence)
    rows = "" if certificate.evidence.data.unit is None else ", among one random row of each patient"
    return f"With {confidence} confidence, this model {first}, and {second}{rows}.{met}"


def findings(certificate: Certificate) -> list[str]:
    """Say what else was asked, such as whether the model is better than another score."""
    stated = stated_in(certificate)
    return [text for claim in stated.counts.claims for text in claim.sentences(stated)]


def cautions(certificate: Certificate) -> list[str]:
    """Say, before all else, if the model is not shown to be of use, or its probabilities are wrong."""
    stated = stated_in(certificate)
    return [caution for claim in stated.counts.claims for caution in claim.cautions(stated)]


def rule(certificate: Certificate) -> str:
    """Say whom the model flags."""
    risk, counts, *_ = stated_in(certificate)
    if counts.threshold > 1:
        return f"It never answers {risk.positive!r}."
    how = "of at least" if counts.is_inclusive else "above"
    if counts.is_score:
        return (
            f"It answers {risk.positive!r} at a score {how} {risk.threshold:.9g}. A score is no probability."
        )
    return f"It answers {risk.positive!r} when it gives that a probability {how} {risk.threshold!r}."


def notes(certificate: Certificate) -> list[str]:
    """Say what the figures rest on."""
    counts, evidence = stated_in(certificate).counts, certificate.evidence
    about = "" if evidence.privacy is None else "about "
    cases = f"{about}{counts.answers.positives.units:,} are cases"
    if counts.follow_up is not None:
        cases = f"an estimated {percent(counts.follow_up.everyone.risks[-1])} are cases by the horizon"
    sentences = [f"The bounds rest on {certificate.units:,} patients, of whom {cases}."]
    if evidence.data.unit is not None:
        sentences.append(
            f"Each {evidence.data.unit!r} gave one of its rows at random, so the claims are about a random "
            "row of a new patient."
        )
    if evidence.privacy is not None:
        sentences.append("Counts from the private data have noise, and the bounds allow for it.")
    if certificate.test_error is not None:
        sentences.append(f"Its error on the test data was {percent(certificate.test_error)}.")
    return sentences
