"""The certificate: evidence, the claims derived from it, and the hashes of the files that it is about."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Final, Literal

from riskcert.theory.certificate.assumptions import Assumption, assumptions_of
from riskcert.theory.certificate.budget import Statement
from riskcert.theory.certificate.claims import Claims, Status, claims_of
from riskcert.theory.certificate.errata import doubts_of, lasting_doubts
from riskcert.theory.certificate.evidence import EarlierRun, Evidence
from riskcert.theory.certificate.losses import LossClaim
from riskcert.theory.certificate.retest import Verdict
from riskcert.theory.certificate.risk_claims import RiskClaims
from riskcert.theory.certificate.routes.base import BoundPart
from riskcert.theory.record import Record

FORMAT_VERSION: Final = 1


class FileHash(Record):
    """A file of the run that the claims are about."""

    name: str
    sha256: str


class Certificate(Record):
    """What a run claims about its predictor, with all that is needed to derive the claims again."""

    format_version: Literal[1]
    claims: Claims
    assumptions: tuple[Assumption, ...]
    evidence: Evidence
    files: tuple[FileHash, ...]

    def __repr__(self) -> str:
        of_bound = () if self.error_bound is None else ("confidence", "units")
        shown = ("status", "error_bound", *of_bound, "epsilon", "delta")
        return f"Certificate({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"

    __str__ = __repr__

    @property
    def error_bound(self) -> float | None:
        """The most that the predictor's error on new units can be, at the stated confidence.

        None if the run states its privacy alone.
        """
        return self.claims.error_bound

    @property
    def confidence(self) -> float:
        return self.claims.confidence

    @property
    def status(self) -> Status:
        return self.claims.status

    @property
    def units(self) -> int:
        """The number of units behind the bound."""
        return self.claims.units

    @property
    def epsilon(self) -> float | None:
        """The whole run's epsilon, or None if the model is not private."""
        return self.claims.epsilon

    @property
    def delta(self) -> float | None:
        return self.claims.delta

    @property
    def test_error(self) -> float | None:
        return self.claims.test_error

    @property
    def risk(self) -> RiskClaims | None:
        """The bounds on sensitivity, specificity and the like, or None if none were asked for."""
        return self.claims.risk

    @property
    def losses(self) -> dict[str, LossClaim]:
        """Each named loss, with its `bound` and `measured` mean in its own units. The first is the error."""
        return {claim.name: claim for claim in self.claims.losses}

    @property
    def doubts(self) -> tuple[str, ...]:
        """The known reasons why the claims may be void, whatever their `status`."""
        return doubts_of(self.evidence)

    @property
    def goal(self) -> Verdict | None:
        """In a validation of a run with a goal, whether that is confirmed, undecided or refuted."""
        retest = self.claims.retest
        return None if retest is None or retest.rate == "error" else retest.verdict

    @property
    def refutes_run(self) -> bool:
        """Whether this is a validation that refutes its run's goal or, with no goal, its error bound."""
        return self.claims.retest is not None and self.claims.retest.verdict == "refuted"


def issue(evidence: Evidence, hashes: Mapping[str, str]) -> Certificate:
    """Make a certificate from evidence and file hashes. This is the one way: nothing in it is set by hand."""
    return Certificate(
        format_version=FORMAT_VERSION,
        claims=claims_of(evidence),
        assumptions=assumptions_of(evidence),
        evidence=evidence,
        files=tuple(FileHash(name=name, sha256=digest) for name, digest in hashes.items()),
    )


def as_earlier_run(certificate: Certificate) -> EarlierRun:
    """Collect what a validation keeps of the run that it validates."""
    claims, evidence = certificate.claims, certificate.evidence
    # A validation's counts store no goal, so its goal is that of the run which it validates.
    chosen_by = evidence.validates or evidence.risk_counts
    return EarlierRun(
        confidence=claims.confidence,
        units=claims.units,
        error_bound=claims.required_bound,
        classes=claims.classes,
        risk=claims.risk,
        goal=None if chosen_by is None else chosen_by.goal,
        averages_classes=evidence.averages_classes,
        is_in_doubt=bool(certificate.doubts),
        doubts=lasting_doubts(evidence),
        losses=claims.losses,
    )


def json_schema() -> str:
    """Generate the text of certificate.schema.json."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | Certificate.model_json_schema(), indent=2)


def bound_parts(certificate: Certificate) -> dict[BoundPart, float]:
    """Split the bound into the measured error and its margins. They explain it, and are no claims."""
    evidence, route, losses = certificate.evidence, certificate.evidence.saved, certificate.claims.losses
    claim = next(claim for claim in certificate.claims.routes if claim.name == route.name)
    if losses:  # the margins are on a scale of 0 to 1
        claim = route.claim(evidence.data, evidence.budget, evidence.privacy)
    reached = min(claim.measured_error, bound := claim.error_bound)
    parts: dict[BoundPart, float] = {"measured": reached}
    failure = Statement.overall(evidence.budget, route.name, len(claim.by_loss)).failure
    for part, level in route.margins(claim, failure).items():
        parts[part] = min(max(level, reached), bound) - reached
        reached += parts[part]
    if losses:
        low, width = losses[0].low, losses[0].high - losses[0].low
        parts = {part: low * (part == "measured") + width * size for part, size in parts.items()}
    return parts


def unsupported_claims(certificate: Certificate) -> list[str]:
    """Derive the claims and assumptions again, and say where the stored ones differ."""
    try:
        claims = claims_of(certificate.evidence)
    except (ValueError, OverflowError) as error:
        return [f"The evidence supports no claim. {error}"]
    # Compare only the stored fields: an older certificate lacks the claims that were added since.
    stated = certificate.claims.model_dump(exclude_unset=True)
    problems = list(_differences("claims", stated, claims.model_dump()))
    if certificate.assumptions != assumptions_of(certificate.evidence):
        problems.append("The assumptions are not the ones that the evidence needs.")
    return problems


def _differences(path: str, stated: object, derived: object) -> Iterator[str]:
    if isinstance(stated, dict) and isinstance(derived, dict):
        for key in stated:
            yield from _differences(f"{path}.{key}", stated[key], derived[key])
    elif isinstance(stated, tuple) and isinstance(derived, tuple):
        if len(stated) != len(derived):
            yield f"{path} has {len(stated)} entries, but the evidence gives {len(derived)}."
        for index, pair in enumerate(zip(stated, derived, strict=False)):
            yield from _differences(f"{path}[{index}]", *pair)
    elif not _same(stated, derived):
        yield f"{path} is {stated!r}, but the evidence gives {derived!r}."


def _same(stated: object, derived: object) -> bool:
    if isinstance(stated, float) and isinstance(derived, float):
        # Another machine's logarithm may differ in the last digits.
        return math.isclose(stated, derived, rel_tol=1e-11)
    return stated == derived
