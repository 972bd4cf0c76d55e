"""Sentences on a run's privacy."""

from decimal import Decimal
from typing import NamedTuple, assert_never

from riskcert.theory.certificate.certificate import Certificate
from riskcert.theory.certificate.routes.base import PrivacyEvidence
from riskcert.theory.certificate.spending import best_attack, person_curve, privacy_curve
from riskcert.theory.figures import bound_percent, epsilon_text
from riskcert.theory.privacy.guarantee import (
    ApproximateMechanism,
    BestOf,
    CheckIns,
    CorrelatedSteps,
    GaussianSteps,
    Mechanism,
    PureMechanism,
    SmoothRelease,
)


def budget(privacy: PrivacyEvidence) -> str:
    """Format a privacy budget as its epsilon, rounded up, and its delta."""
    delta = Decimal(repr(privacy.delta)).normalize()
    return f"epsilon {epsilon_text(privacy.epsilon)} and delta {delta:{'g' if 0 < delta < 1e-9 else 'f'}}"


def privacy(certificate: Certificate) -> str:
    """State the run's privacy guarantee and whom it trusts, or why it claims none."""
    claims, evidence = certificate.claims, certificate.evidence
    if evidence.privacy is None and evidence.model.is_outside:
        return (
            "No privacy is claimed: this certificate has exact counts, and the model was trained elsewhere."
        )
    if evidence.privacy is None:
        return "The model is not private: its weights and this run can reveal facts about the training data."
    spent = budget(evidence.privacy)
    if claims.epsilon is None:
        return (
            "This run claims no privacy: its noise was seeded, and whoever knows the seed can take it away. "
            f"With secure noise it would have {spent}."
        )
    unit, one = protected_unit(certificate), _protected_noun(certificate)
    spent += f", against zeroing that {one}'s contribution. The number of {one}s is public"
    if evidence.model.is_outside:
        return (
            f"This certificate is differentially private for each held-out {unit}, with {spent}. It says "
            "nothing about the privacy of the model or of its training data."
        )
    trust = {
        "nobody": " Each site adds its own noise, and need not trust the server or the other sites.",
        "server": " The server sees the clients' updates, and must be trusted.",
        None: "",
    }[claims.trusted]
    if evidence.federation is not None and evidence.federation.simulated:
        trust += " This run was a simulation, in which one process held all the data."
    return f"The model and this run's files are differentially private for each {unit}, with {spent}.{trust}"


def protected_unit(certificate: Certificate) -> str:
    if certificate.evidence.protects_clients:
        return "client (all its rows)"
    unit = certificate.evidence.data.unit
    return "row" if unit is None else f"patient (all the rows with one {unit!r})"


def _protected_noun(certificate: Certificate) -> str:
    """With no column of ids, the guarantee is for a row, whoever's it is."""
    return protected_unit(certificate).partition(" ")[0]


def training_notes(certificate: Certificate) -> list[str]:
    """Describe the mechanisms behind a private model."""
    if (private := certificate.evidence.privacy) is None:
        return []
    if (votes := private.votes) is not None:
        notes = [
            f"{votes.teachers:,} secret teachers answered {votes.answered:,} of {votes.queries:,} queries "
            f"on public data, through the {votes.aggregator} aggregator. Only their student is saved."
        ]
        if votes.estimated_epsilon is not None:
            notes.append(
                f"A noisy, data-dependent estimate of the votes' epsilon is {votes.estimated_epsilon:.2f}. "
                "It was made after the fact, may be below the truth, and is no guarantee."
            )
        return notes
    if certificate.evidence.search is not None:
        return []
    if len(loops := private.training.mechanisms) > 1 and certificate.evidence.method == "private-loop":
        notes = [f"Loop {number} took {_steps_text(steps)}." for number, steps in enumerate(loops, 1)]
        added = "The stated epsilon and delta are their budgets' sums, which hold however each was chosen."
        return [*notes, added + " Any lower figure needs all their settings to have been fixed beforehand."]
    *before, last = private.training.mechanisms or [None]
    after = [("Recalibrating the probabilities", before.pop())] if private.recalibrated and before else []
    steps = [*(("Standardising the numeric columns", m) for m in before), ("Training", last), *after]
    return [f"{work} took {text}." for work, mechanism in steps if (text := _steps_text(mechanism))]


def _steps_text(mechanism: Mechanism | None) -> str | None:
    match mechanism:
        case GaussianSteps(steps=steps, sample_rate=rate, noise_multiplier=noise):
            return (
                f"{steps:,} noisy steps, at a sample rate of {rate:.3g} and a noise multiplier of {noise:.4g}"
            )
        case CorrelatedSteps(steps=steps, batches=batches, noise_multiplier=noise, correlation=form):
            return (
                f"{steps:,} steps over {batches:,} fixed batches in turn, with {form.kind} noise at a "
                f"multiplier of {noise:.4g}"
            )
        case CheckIns(slots=slots, local_epsilon=local):
            return (
                f"{slots:,} slots, each with one client's randomised update at a local epsilon of {local:.3g}"
            )
        case PureMechanism() | ApproximateMechanism() | SmoothRelease() | BestOf() | None:
            return None
    assert_never(mechanism)


class AttackNote(NamedTuple):
    """The text on membership attacks: the question, the most an attack achieves, and a related question's."""

    question: str
    limit: str
    other: str


def attack_note(certificate: Certificate) -> AttackNote:
    """Describe the best membership attack that the run's guarantee allows."""
    evidence, unit = certificate.evidence, protected_unit(certificate)
    one = _protected_noun(certificate)
    curve, has_clients = person_curve(evidence), evidence.protects_clients
    often, seldom = (bound_percent(best_attack(curve, rate)) for rate in (0.01, 0.001))
    other = bound_percent(best_attack(privacy_curve(evidence, swapped=not has_clients), 0.01))
    limit = (
        f"Even the best possible attack can expect to name at most {often} of the "
        f"{'people who' if has_clients else f'{one}s that'} were in the data, if it may wrongly name 1% of "
        f"the others. At 0.1% false alarms, that is at most {seldom}."
    )
    if has_clients:
        return AttackNote(
            "whether one person is among a client's rows, which is to tell one client from another in its "
            "place",
            limit,
            f"The stated epsilon, and the curve below, are for a whole {unit} that is used or left blank. A "
            f"test of that names at most {other} of the clients at 1% false alarms. The number of clients is "
            "public.",
        )
    return AttackNote(
        f"whether one {unit} was used or left blank",
        limit,
        f"Telling one {one} from another in its place is easier: at most {other} at 1% false alarms. That "
        f"is also the limit for a part of a {one}'s data. The number of {one}s is public.",
    )
