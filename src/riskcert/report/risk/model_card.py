"""The model card: the owner's words, under TRIPOD+AI's headings where they fit, and any linear formula."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from riskcert.theory.certificate.certificate import Certificate
from riskcert.theory.certificate.evidence import CardSection
from riskcert.theory.certificate.risk import condition_of

# Each heading, in order, with the other names that it is known by.
_HEADINGS = {
    "Title": ("name",),
    "Description": ("summary", "background"),
    "Intended use": ("use", "purpose", "objectives"),
    "Participants": ("population", "target population", "patients"),
    "Source of data": ("data", "setting"),
    "Outcome": (),
    "Predictors": ("inputs",),
    "Missing data": (),
    "Fairness": (),
    "Limitations": ("limits",),
}


class OddsRatio(NamedTuple):
    """What a change in one column multiplies the odds of the outcome by, with the others unchanged."""

    column: str
    change: str
    ratio: float


class Coefficient(NamedTuple):
    """What one term of a column adds to each logit, for each unit of that term."""

    column: str
    term: str
    values: tuple[float, ...]


class Specification(NamedTuple):
    """A linear model's whole formula. Two classes have one logit, which is the outcome's."""

    intercepts: tuple[float, ...]
    coefficients: Sequence[Coefficient]
    has_tails: bool
    odds_ratios: Sequence[OddsRatio]


def outcome_of(certificate: Certificate) -> str:
    """Name the class whose odds the card gives: the condition if that is known, and otherwise the last."""
    classes = certificate.evidence.data.classes
    return certificate.risk.positive if certificate.risk else condition_of(classes) or classes[-1]


def sections(card: Sequence[CardSection]) -> list[CardSection]:
    """Put the known headings first, in their usual order and words. Any others follow as written."""
    known = {name.casefold(): heading for heading, others in _HEADINGS.items() for name in (heading, *others)}
    named = [
        CardSection(
            heading=known.get(re.sub(r"[-_]", " ", section.heading).casefold(), section.heading),
            text=section.text,
        )
        for section in card
    ]
    order = {heading: place for place, heading in enumerate(_HEADINGS)}
    return sorted(named, key=lambda section: order.get(section.heading, len(order)))
