"""Sentences on a certificate's bounds, which the summary and the page share."""

from decimal import ROUND_FLOOR

from riskcert.report import amounts
from riskcert.report.nouns import assumption_text, noun
from riskcert.report.risk import sentences
from riskcert.report.route_wording import predictor_cautions
from riskcert.theory.certificate.certificate import Certificate
from riskcert.theory.certificate.risk import condition_of
from riskcert.theory.certificate.routes.base import SiteClaim
from riskcert.theory.figures import bound_percent, confidence_percent, least_percent, lower_percent, percent


def heading(certificate: Certificate) -> str:
    """Give the words that stand before the headline: the status, unless that would read as good news."""
    if certificate.doubts:
        return "In doubt"
    if certificate.error_bound is None:
        return "Privacy only"
    return "What still holds" if certificate.refutes_run else certificate.status.capitalize()


def doubts(certificate: Certificate) -> list[str]:
    """Say, before all else, why the claims may be void."""
    return [f"This certificate may be void. {doubt}" for doubt in certificate.doubts]


def verdict(certificate: Certificate) -> list[str]:
    """Say whether a validation confirms or refutes its run's goal, or else its error bound."""
    if (retest := certificate.claims.retest) is None:
        return []
    stated = (
        f"error bound of {bound_percent(retest.stated)}"
        if retest.rate == "error"
        else f"goal of {confidence_percent(retest.stated)} {retest.rate}"
    )
    found = f"{retest.rate} is from {lower_percent(retest.lower)} to {bound_percent(retest.upper)}"
    if retest.loss is not None:
        loss = certificate.losses[retest.loss]
        stated = f"bound of {amounts.in_units(loss, retest.stated)} on {loss.name!r}"
        least = amounts.in_units(loss, retest.lower, ROUND_FLOOR)
        found = f"mean is from {least} to {amounts.in_units(loss, retest.upper)}"
    advice = {
        "confirmed": "",
        "undecided": f" More {noun(certificate)}s would narrow that.",
        "refuted": " Do not rely on the run's certificate for this population.",
    }
    return [
        f"{retest.verdict.capitalize()}: the run's {stated} is {retest.verdict} on the new data, where the "
        f"{found}."
        f"{advice[retest.verdict]}"
    ]


def headline(certificate: Certificate) -> str:
    return " ".join([main_claim(certificate), *findings(certificate)])


def findings(certificate: Certificate) -> list[str]:
    """Give the end of the headline, which stands on lines of its own."""
    return [] if certificate.risk is None else sentences.findings(certificate)


def main_claim(certificate: Certificate) -> str:
    """State what was asked for: the rates at the threshold, or else the error bound."""
    if certificate.risk is not None:
        return sentences.headline(certificate)
    claims, unit = certificate.claims, certificate.evidence.data.unit
    if claims.error_bound is None:
        return "This run makes no claim about how often its model is wrong."
    subject = "this randomised classifier" if claims.predictor == "randomised" else "this model"
    cases = "new cases" if unit is None else f"a new {noun(certificate)}'s rows (by {unit!r}), on average"
    if claims.sites:
        is_whole = all(site.error_bound is not None for site in claims.sites)
        cases += f", at each {'site' if is_whole else 'site that reported'}"
    if claims.losses:
        means = ", and ".join(
            f"a mean {one.name!r} loss of at most {amounts.in_units(one, one.bound)} "
            f"(on a scale of {one.low:g} to {one.high:g})"
            for one in claims.losses
        )
        return (
            f"With {confidence_percent(claims.confidence)} confidence, {subject} has {means} on {cases}. "
            f"Below, its error means {'the first' if claims.losses[1:] else 'that'} loss."
        )
    if (loss := certificate.evidence.model.loss) is not None:  # a run from before losses had ranges
        return (
            f"With {confidence_percent(claims.confidence)} confidence, {subject} has a mean {loss!r} loss of "
            f"at most {bound_percent(claims.error_bound)} on {cases}, where 100% is a loss of 1. Below, its "
            "error means that loss."
        )
    return (
        f"With {confidence_percent(claims.confidence)} confidence, {subject} is wrong on at most "
        f"{bound_percent(claims.error_bound)} of {cases}."
    )


def lead(certificate: Certificate) -> list[str]:
    """Say, before the headline, if the model is not shown to be of use, or its probabilities are wrong."""
    claims, counts = certificate.claims, certificate.evidence.risk_counts
    lines = [] if counts is None else sentences.cautions(certificate)
    # A threshold that was moved on purpose gives up overall error for fewer missed cases.
    if counts is not None and (counts.is_inclusive or counts.threshold != 0.5):
        return lines
    if claims.baseline_error is None or claims.required_bound < claims.baseline_error:
        return lines
    finding = "The bound does not show that the model beats always answering the majority class"
    assert claims.measured_error is not None
    if claims.measured_error >= claims.baseline_error and certificate.evidence.privacy is None:
        finding = "This model does not beat always answering the majority class"
    evidence = certificate.evidence
    takes_a_goal = len(evidence.data.classes) == 2 and evidence.model.trained_by in (None, "function")
    advice = " If missed cases matter, set a goal for them, as in --sensitivity 0.8 (sensitivity= in Python)."
    return [f"{finding} ({claims.majority_class!r}).{advice * takes_a_goal}", *lines]


def site_bound(claim: SiteClaim) -> str:
    return "none" if claim.error_bound is None else bound_percent(claim.error_bound)


def site_notes(certificate: Certificate) -> list[str]:
    """Say what a federation's figures rest on, and which sites missed rounds."""
    route, private = certificate.evidence.sites_route, certificate.evidence.privacy
    if route is None or private is None:
        return []
    steps = getattr(private.training.mechanisms[0], "steps", 0)
    return [
        f"Each site's bounds come from its own held-out {noun(certificate)}s. The other figures are the "
        "worst site's.",
        *(
            f"Site {site.name!r} gave a usable gradient in {site.rounds:,} of {steps:,} rounds."
            for site in route.sites
            if site.rounds < steps
        ),
    ]


def cautions(certificate: Certificate) -> list[str]:
    """List what a reader must not miss: unverifiable conditions, warnings and a weak bound."""
    claims = certificate.claims
    lines = [
        f"This holds only on a condition that nobody can check: {assumption_text(assumption, certificate)}"
        for assumption in certificate.assumptions
        if assumption.basis == "unverifiable"
    ]
    lines += [f"Warning: {warning}" for warning in claims.warnings if warning not in certificate.doubts]
    if (earlier := certificate.evidence.validates) is not None and earlier.is_in_doubt:
        lines.append("The bounds on the run's own data may be void. `riskcert check` on the run says why.")
    if claims.vacuous and claims.risk is None and claims.error_bound is not None:
        baseline = "guessing a class at random" if certificate.evidence.model.loss is None else "any model"
        lines.append(f"The bound is vacuous: {baseline} would meet it.")
    lines += [
        f"The bound on {one.name!r} is vacuous: any model would meet it."
        for one in claims.losses[1:]
        if one.vacuous
    ]

    return lines + predictor_cautions(certificate)


def class_note(certificate: Certificate) -> str:
    """Say what a class's bound is about."""
    if certificate.evidence.data.unit is None:
        return "Each class's bound is on the error among new cases that truly belong to it."
    if not certificate.evidence.averages_classes:
        return (
            f"Each class's bound is on the error on one random row of a new {noun(certificate)}, when that "
            "row is of the class. One whose rows are mostly of other classes counts for little. It does not "
            "bound the error over all rows of the class, which is higher if those with many rows are harder."
        )
    return (
        "Each class's bound is on the part of a patient's rows of that class that is wrong, averaged over "
        "new patients who have any. It does not bound the error over all rows of the class, which is higher "
        "if patients with many such rows are harder."
    )


def measurements(certificate: Certificate, *, baseline: bool = True) -> list[str]:
    """State the measured errors and, with `baseline`, that of always answering the majority class."""
    if certificate.risk is not None:
        return [sentences.rule(certificate), *sentences.notes(certificate)]
    if certificate.error_bound is None:
        return ["Its mistakes were not counted. To bound them, validate the run on new people."]
    claims, is_noisy = certificate.claims, certificate.evidence.privacy is not None
    tested = (
        ""
        if claims.test_error is None
        else f", and {amounts.measured(claims, claims.test_error)} on the test data"
    )
    about = "about " if is_noisy else ""
    if claims.sites and all(site.error_bound is None for site in claims.sites):
        return [f"No site counted its mistakes{tested.replace(', and', ', but its error was')}."]
    lines = [
        f"Its error was {about}{amounts.measured(claims, claims.measured_error)} on the {claims.units:,} "
        f"{noun(certificate)}s behind the bound{tested}."
    ]
    lines += [
        f"Its mean {one.name!r} loss was {about}{amounts.in_units(one, one.measured)}."
        for one in claims.losses[1:]
    ]
    if baseline and claims.majority_class is not None:
        rate = percent(claims.baseline_error)
        lines.append(f"Always answering {claims.majority_class!r} would be wrong {about}{rate} of the time.")
    return lines + ["Counts from the private data have noise, and the bounds allow for it."] * is_noisy


def unit_note(certificate: Certificate) -> str:
    """Say what one unit is: a row, a person or a client."""
    if (unit := certificate.evidence.data.unit) is None:
        return "Each row is taken to be a different person or case."
    if certificate.claims.trusted == "server":
        return "Each client counts once, with all its rows, however many it has."
    return (
        f"A patient here is one person or case: all the rows with the same {unit!r}. Those rows are never "
        "split between training and testing, and each patient counts the same however many there are."
    )


def detection_rates(certificate: Certificate) -> list[str]:
    """State sensitivity and specificity or, where each unit's rows are averaged, those averages.

    If the labels do not show which is the condition, the text says so.
    """
    if len(classes := certificate.claims.classes) != 2 or certificate.risk or certificate.evidence.model.loss:
        return []

    condition = condition_of([claim.label for claim in classes])
    positive, negative = sorted(classes, key=lambda claim: (claim.label != condition, claim.units))
    proviso = f", if {positive.label!r} is the condition" if condition is None else ""
    names, cases = ("Sensitivity", "Specificity"), "cases"
    if certificate.evidence.averages_classes:
        names = ("Per-patient detection", "Per-patient clearance")
        cases = "rows, averaged over patients who have any"
    elif certificate.evidence.data.unit is not None:
        cases = f"cases, among one random row of each {noun(certificate)}"
    return [
        f"{name}: it is right on at least {least_percent(claim.error_bound)} of true {claim.label!r} {cases}."
        for name, claim in ((names[0] + proviso, positive), (names[1], negative))
    ]
