"""A monitor's record: each period's counts, and the alarms that follow from them and from a certificate."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Literal

from pydantic import Field

from riskcert.errors import InputError
from riskcert.theory.bounds.monitoring import evidence_of_rise
from riskcert.theory.certificate.certificate import Certificate
from riskcert.theory.certificate.risk import RATES, Rate
from riskcert.theory.figures import LEAST_PEOPLE
from riskcert.theory.record import Count, Record
from riskcert.theory.rounding import float_above

WatchedRate = Rate | Literal["error"]


class Counts(Record):
    """The patients whom a rate is about, such as the cases, and those of them that the model got wrong."""

    patients: Count
    mistakes: Count


class Period(Record):
    """The patients who were first seen in one period, each by one row."""

    name: str
    counts: dict[WatchedRate, Counts]
    flagged: Count | None = Field(description="Null if there are more than two classes.")
    unknown: Count = Field(default=0, description="Patients of unknown class, counted in the model's favour.")
    alarming_parts: tuple[dict[WatchedRate, Counts], ...] = Field(
        default=(), description="The counts that raised an alarm while the period was incomplete."
    )

    @property
    def patients(self) -> int:
        return sum(counts.patients for counts in self.counts.values())


class MovedInput(Record):
    """A summary of an input that has changed. It describes the data, and no claim rests on it."""

    column: str
    summary: Literal["mean", "level", "missing", "unfamiliar"]
    level: str | None
    compared_with: Literal["run", "first-periods"]
    before: float
    lately: float
    values: tuple[float | None, ...] = Field(description="One for each span; null for too few patients.")


class MonitorEvidence(Record):
    """What was counted, and for which certificate."""

    software: str
    certificate_sha256: str
    run: str = Field(description="Where the run was, for `check` to count again.")
    period: str = Field(description="The column that gave the periods.")
    unit: str | None
    vouched: tuple[str, ...]
    flagged_class: str | None
    rows: Count = Field(description="All the rows, with those of returning patients.")
    periods: tuple[Period, ...] = Field(min_length=1)
    moved: tuple[MovedInput, ...] | None = Field(description="Null if no inputs could be compared.")


class Watch(Record):
    """One certified bound, and the evidence against it."""

    rate: WatchedRate
    certified: float = Field(description="The least sensitivity or specificity, or the most error.")
    evidence: tuple[float, ...] = Field(description="After each period.")
    alarm: str | None = Field(description="The first period in which the evidence reached the alarm level.")


class MonitorClaims(Record):
    """An alarm asserts that a rate was worse than its certified bound in some period up to the alarm's.

    With probability `confidence`, no alarm is ever false.
    """

    alarm: bool
    confidence: float
    alarm_level: float
    watches: tuple[Watch, ...]


class MonitorRecord(Record):
    """What a monitor claims, with all that is needed to derive it again from the certificate."""

    format_version: Literal[1]
    claims: MonitorClaims
    evidence: MonitorEvidence


def watched_bounds(certificate: Certificate) -> dict[WatchedRate, float]:
    """Give the certified sensitivity and specificity, or else the certified error."""
    if certificate.risk is None:
        return {"error": certificate.claims.required_bound}
    return {rate: getattr(certificate.risk, rate) for rate in RATES}


def alarms_of(
    bounds: dict[WatchedRate, float], confidence: float, periods: Sequence[Period]
) -> MonitorClaims:
    """Test each bound at an equal part of the failure budget, so that an alarm can name its rate."""
    looks = (look for period in periods for look in (period.counts, *period.alarming_parts))
    if any(look.keys() != bounds.keys() for look in looks):
        raise InputError("The periods do not count the rates that the certificate bounds.")
    level, watches = float_above(len(bounds) / (1 - Fraction(repr(confidence)))), []
    for rate, bound in bounds.items():
        evidence = _evidence(periods, rate, bound if rate == "error" else float_above(1 - Fraction(bound)))
        alarm = next((one.name for one, value in zip(periods, evidence, strict=True) if value >= level), None)
        watches.append(Watch(rate=rate, certified=bound, evidence=evidence, alarm=alarm))
    alarmed = any(watch.alarm is not None for watch in watches)
    return MonitorClaims(alarm=alarmed, confidence=confidence, alarm_level=level, watches=tuple(watches))


def _evidence(periods: Sequence[Period], rate: WatchedRate, limit: float) -> tuple[float, ...]:
    """Give the evidence after each period or, if that was higher, after a part of it that raised an alarm."""

    def after_each(counts: Sequence[Counts]) -> list[float]:
        return evidence_of_rise([one.mistakes for one in counts], [one.patients for one in counts], limit)

    evidence = after_each(whole := [period.counts[rate] for period in periods])
    for place, period in enumerate(periods):
        for part in period.alarming_parts:
            evidence[place] = max(evidence[place], after_each([*whole[:place], part[rate]])[-1])
    return tuple(evidence)


def record_of(certificate: Certificate, evidence: MonitorEvidence) -> MonitorRecord:
    """Derive a monitor's claims."""
    claims = alarms_of(watched_bounds(certificate), certificate.confidence, evidence.periods)
    return MonitorRecord(format_version=1, claims=claims, evidence=evidence)


def continued(earlier: MonitorRecord, periods: Sequence[Period]) -> tuple[Period, ...]:
    """Carry over an earlier record's alarms on incomplete periods, so that later rows cannot undo them."""
    alarms, kept = {watch.alarm for watch in earlier.claims.watches}, list(periods)
    for place, old in enumerate(before := earlier.evidence.periods):
        parts = old.alarming_parts
        if place == len(before) - 1 and old.name in alarms and kept[place].patients > old.patients:
            parts += (old.counts,)
        kept[place] = kept[place].model_copy(update={"alarming_parts": parts})
    return tuple(kept)


def unsupported_alarms(certificate: Certificate, record: MonitorRecord) -> Iterator[str]:
    """Derive the claims again, and say where the stored ones differ."""
    try:
        stated, derived = record.claims, record_of(certificate, record.evidence).claims
    except (ValueError, OverflowError) as error:
        yield f"The evidence supports no claim. {error}"
        return
    verdicts = [
        claims.model_dump(exclude={"watches": {"__all__": {"evidence"}}}) for claims in (stated, derived)
    ]
    for key, value in verdicts[0].items():
        if value != verdicts[1][key]:
            yield f"claims.{key} is {value!r}, but the evidence gives {verdicts[1][key]!r}."
    for old, new in zip(stated.watches, derived.watches, strict=False):
        # Another machine's logarithm may differ in the last digits.
        pairs = zip(old.evidence, new.evidence, strict=False)
        if len(old.evidence) != len(new.evidence) or not all(math.isclose(*p, rel_tol=1e-8) for p in pairs):
            yield f"The evidence against the certified {old.rate} is not what the counts give."


def spans_of(periods: Sequence[Period], *, for_each_rate: bool = False) -> list[range]:
    """Join neighbouring periods until they have enough patients to show, in all or `for_each_rate`.

    A remnant joins the last span. An empty period between two spans is in neither.
    """
    spans: list[range] = []
    start, sizes = 0, dict.fromkeys(periods[0].counts, 0)
    for place, period in enumerate(periods):
        sizes = {rate: size + period.counts[rate].patients for rate, size in sizes.items()}
        if (min(sizes.values()) if for_each_rate else sum(sizes.values())) >= LEAST_PEOPLE:
            spans.append(range(start, place + 1))
            sizes = dict.fromkeys(sizes, 0)
        if not any(sizes.values()):
            start = place + 1
    if start < len(periods):
        spans[-1:] = [range(spans[-1].start if spans else start, len(periods))]
    return spans
