"""Sentences on the claims about risk. Each function takes a certificate that makes them."""

from collections.abc import Iterator

from riskcert.theory.certificate.certificate import Certificate
from riskcert.theory.certificate.risk import RiskCounts
from riskcert.theory.certificate.risk_claims import RiskClaims, RiskGroupClaim
from riskcert.theory.figures import bound_percent, confidence_percent, lower_decimal, lower_percent, percent


def parts_of(certificate: Certificate) -> tuple[RiskClaims, RiskCounts]:
    risk, counts = certificate.risk, certificate.evidence.risk_counts
    assert risk is not None
    assert counts is not None
    return risk, counts


def headline(certificate: Certificate) -> str:
    """State what was asked for first: the goal's rate, or else the sensitivity."""
    risk, counts = parts_of(certificate)
    target = certificate.evidence.data.target
    cases = f"{risk.positive!r} cases" if target is None else f"cases ({target!r} is {risk.positive!r})"
    found = f"finds at least {lower_percent(risk.sensitivity)} of new {cases}"
    cleared = f"clears at least {lower_percent(risk.specificity)} of those without the condition"
    goal = counts.goal
    first, second = (cleared, found) if goal is not None and goal.rate == "specificity" else (found, cleared)
    met = "" if goal is None else f" That meets the goal of {confidence_percent(goal.at_least)} {goal.rate}."
    confidence = confidence_percent(certificate.confidence)
    rows = "" if certificate.evidence.data.unit is None else ", among one random row of each unit"
    return f"With {confidence} confidence, this model {first}, and {second}{rows}.{met}"


def lead(certificate: Certificate) -> list[str]:
    """Say, before all else, if the model is not shown to be of any use."""
    risk, counts = parts_of(certificate)
    if counts.is_one_answer:
        who = "everyone" if counts.threshold == 0 else "nobody"
        fixes = {
            "hold-out": "Too many of its probabilities tie at the end of the scale. It needs finer ones, or",
            "private-hold-out": "It needs more held-out units, a larger epsilon or",
        }
        fix = fixes.get(certificate.claims.route, "It needs a plain hold-out, more units or")
        return [
            f"This model is of no use: only by flagging {who} could its goal be certified. {fix} a lower "
            "goal."
        ]
    if risk.sensitivity + risk.specificity <= 1:
        return [
            "The bounds do not show that, at its threshold, this model finds cases better than chance would."
        ]
    return []


def miscalibration(certificate: Certificate) -> list[str]:
    """Say if the bounds prove the probabilities wrong, and where they are furthest off."""
    risk = parts_of(certificate)[0]
    if not (wrong := risk.miscalibrated):
        return []
    worst = max(wrong, key=lambda group: max(group.low - group.upper, group.lower - group.high))
    return [
        f"This model is miscalibrated: its probabilities are proven wrong in {len(wrong)} of "
        f"{len(risk.calibration)} ranges. Where it predicts {worst.low:.0%} to {worst.high:.0%}, the true "
        f"risk is {risk_interval(worst)}. Do not read them as risks."
    ]


def rule(certificate: Certificate) -> str:
    """Say whom the model flags."""
    risk, counts = parts_of(certificate)
    if counts.threshold > 1:
        return f"It never answers {risk.positive!r}."
    how = "of at least" if counts.is_inclusive else "above"
    return f"It answers {risk.positive!r} when it gives that a probability {how} {risk.threshold!r}."


def notes(certificate: Certificate) -> list[str]:
    """Say what the figures rest on."""
    counts, evidence = parts_of(certificate)[1], certificate.evidence
    about = "" if evidence.privacy is None else "about "
    found = [
        f"The bounds rest on {certificate.units:,} units, of which "
        f"{about}{counts.answers.positives.units:,} are cases."
    ]
    if evidence.data.unit is not None:
        found.append(
            f"Each {evidence.data.unit!r} gave one of its rows at random, so the claims are about a random "
            "row of a new unit."
        )
    if evidence.privacy is not None:
        found.append("Counts from the private data have noise, and the bounds allow for it.")
    if certificate.test_error is not None:
        found.append(f"Its error on the test data was {percent(certificate.test_error)}.")
    return found


def stated_figures(risk: RiskClaims) -> Iterator[str]:
    """List the bounds as the page's tables write them, for `check` to look for."""
    rates = (risk.sensitivity, risk.specificity, risk.ppv, risk.npv)
    yield from map(lower_percent, (*rates, *(b for g in risk.groups for b in (g.sensitivity, g.specificity))))
    yield lower_decimal(risk.auc)
    yield from map(risk_interval, informative(risk))


def informative(risk: RiskClaims) -> list[RiskGroupClaim]:
    """Leave out the risk groups that are empty, or hold little but noise."""
    return [group for group in risk.calibration if (group.lower, group.upper) != (0, 1)]


def risk_interval(group: RiskGroupClaim) -> str:
    return f"{lower_percent(group.lower)} to {bound_percent(group.upper)}"
