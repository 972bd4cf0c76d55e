"""Compare the figures that a stored page marks with `data-claim`, and not its wording, with a certificate."""

import html
import re
from collections.abc import Iterator

from riskcert.report import amounts, privacy_wording, wording
from riskcert.report.risk import tables
from riskcert.theory import figures
from riskcert.theory.certificate.certificate import Certificate

# An element inside a marked one has another name, and no digit in its tags.
_MARKED = re.compile(r'<(\w+)[^<>]* data-claim="([^"]*)">(.*?)</\1>', re.DOTALL)
_FIGURE = re.compile(r"\d+(?:\.\d+)?(?:e-\d+)?%?")


def misstated_texts(page: str, certificate: Certificate) -> list[str]:
    """List each text of the certificate's whose figures the page lacks, or has changed.

    The whole page must follow one rounding: today's, or that of the release which stored it.
    """
    with figures.earlier_rounding():
        earlier = list(_misstated(page, certificate))
    return min(list(_misstated(page, certificate)), earlier, key=len)


def _misstated(page: str, certificate: Certificate) -> Iterator[str]:
    marks = [(name, _figures(html.unescape(text))) for _, name, text in _MARKED.findall(page)]
    if not marks:
        yield from (phrase.strip("<>") for phrase in _unmarked_phrases(certificate) if phrase not in page)
        return
    for name, text in (_sentences(certificate) | _cells(certificate)).items():
        if {stated for mark, stated in marks if mark == name} != {_figures(text)}:
            yield text


def _figures(text: str) -> tuple[str, ...]:
    return tuple(sorted(_FIGURE.findall(text)))


def _sentences(certificate: Certificate) -> dict[str, str]:
    texts = {"headline": wording.headline(certificate), "privacy": privacy_wording.privacy(certificate)}
    if certificate.risk is not None:
        texts["error_bound"] = figures.bound_percent(certificate.claims.required_bound)
    return texts | {f"detection.{i}": text for i, text in enumerate(wording.detection_rates(certificate))}


def _cells(certificate: Certificate) -> dict[str, str]:
    claims = certificate.claims
    if claims.risk is None:
        cells = {f"classes.{i}": amounts.bound(claims, c.error_bound) for i, c in enumerate(claims.classes)}
        return cells | {f"sites.{i}": wording.site_bound(site) for i, site in enumerate(claims.sites)}
    shown = (tables.measures(certificate), *(section.table for section in tables.sections(certificate)))
    texts = (cell for table in shown for row in table.rows for cell in row)
    return {text.claim: text for text in texts if isinstance(text, figures.Marked)}


def _unmarked_phrases(certificate: Certificate) -> Iterator[str]:
    """List the phrases that held the same figures in pages that were stored without marks."""
    if certificate.error_bound is not None:
        yield f"{figures.confidence_percent(certificate.confidence)} confidence"
        yield f"at most {figures.bound_percent(certificate.claims.required_bound)}"
    yield from (f">{text}<" for text in _cells(certificate).values())
    if certificate.evidence.privacy is not None:
        yield privacy_wording.budget(certificate.evidence.privacy)
    if (risk := certificate.risk) is not None:
        yield from (f"at least {figures.lower_percent(r)} of" for r in (risk.sensitivity, risk.specificity))
    elif wording.detection_rates(certificate):
        yield from (f"at least {figures.least_percent(c.error_bound)}" for c in certificate.claims.classes)
