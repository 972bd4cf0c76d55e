"""A reader's word for what a certificate calls a unit."""

import re

from riskcert.theory.certificate.assumptions import Assumption
from riskcert.theory.certificate.certificate import Certificate

# A quoted name is the user's own, and stays.
_UNIT = re.compile(r"""(?<!\w)(['"]).*?\1(?!\w)|\bunit(?=s?\b)""")
# The phrases that would not survive a change of that one word.
_PHRASES = {
    "Each row is a separate unit: no person": "No person",
    "one unit id": "one id",
    "no rows of these units": "nothing from these units",
}


def noun(certificate: Certificate) -> str:
    """Name one unit, by a word whose plural adds an s."""
    if certificate.evidence.protects_clients:
        return "client"
    return "row" if certificate.risk is None and certificate.evidence.data.unit is None else "patient"


def assumption_text(assumption: Assumption, certificate: Certificate) -> str:
    """Put that word into an assumption, whose stored text can never change."""
    text = assumption.text
    for stored, shown in _PHRASES.items():
        text = text.replace(stored, shown)
    return _UNIT.sub(lambda found: found[0] if found[1] else noun(certificate), text)
