"""A monitor's record in words, and as a page on which no figure describes fewer than ten patients."""

import html
import textwrap
from collections.abc import Iterator, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from functools import partial
from typing import NamedTuple

from riskcert.report import wording
from riskcert.report.page import render
from riskcert.report.timelines import evidence_axis, linear_axis, timeline
from riskcert.theory.certificate.certificate import Certificate
from riskcert.theory.certificate.monitoring import (
    MonitorEvidence,
    MonitorRecord,
    MovedInput,
    Period,
    Watch,
    WatchedRate,
    spans_of,
)
from riskcert.theory.figures import LEAST_PEOPLE, TextTable, rounded_up

_MOST_CHARTS = 6


class _Span(NamedTuple):
    """What may be shown of neighbouring periods. A figure is None if it is about too few patients."""

    name: str
    patients: int
    flagged: float | None
    rates: dict[WatchedRate, float | None]
    evidence: dict[WatchedRate, float | None]

    @classmethod
    def of(cls, record: MonitorRecord, span: range) -> "_Span":
        periods = record.evidence.periods[span.start : span.stop]
        rates = {watch.rate: _measured(periods, watch.rate) for watch in record.claims.watches}
        evidence = {
            watch.rate: None if rates[watch.rate] is None else max(watch.evidence[span.start : span.stop])
            for watch in record.claims.watches
        }
        return cls(
            _from_to(periods), sum(one.patients for one in periods), _flagged(periods), rates, evidence
        )


def summarise_monitor(record: MonitorRecord, certificate: Certificate) -> str:
    """Word a monitor's verdict for a terminal."""
    moved = dict.fromkeys(one.column for one in record.evidence.moved or ())
    paragraphs = [
        *wording.doubts(certificate),
        " ".join([f"{_marks(record)['verdict']}.", *_findings(record)]),
        f"{_coverage(record.evidence)} {_meaning(record)}",
        *([f"Inputs that have moved: {', '.join(moved)}."] if moved else []),
    ]
    return "\n\n".join(textwrap.fill(text, 100, break_on_hyphens=False) for text in paragraphs)


def render_monitor(record: MonitorRecord, certificate: Certificate) -> str:
    """Render a monitor's record as one HTML page."""
    evidence, claims = record.evidence, record.claims
    places = spans_of(evidence.periods, for_each_rate=True)
    spans = [_Span.of(record, span) for span in places]
    chart = partial(timeline, names=[period.name for period in evidence.periods], spans=places)
    watched = []
    for watch in claims.watches:
        rates, against = ([getattr(span, key)[watch.rate] for span in spans] for key in ("rates", "evidence"))
        axis = linear_axis([*rates, watch.certified], is_share=True)
        watched += [
            chart(
                f"Measured {watch.rate}. Dashed: the certified {_bound(watch)}",
                values=rates,
                axis=axis,
                guide=watch.certified,
                alarm=watch.alarm,
            ),
            chart(
                f"Evidence against it. Dashed: alarm level, {claims.alarm_level:,g}",
                values=against,
                axis=evidence_axis(claims.alarm_level),
                guide=claims.alarm_level,
                alarm=watch.alarm,
            ),
        ]
    # The other charts need no cases, and so can show shorter spans.
    chart = partial(chart, spans=(places := spans_of(evidence.periods)))
    shares = [_flagged(evidence.periods[span.start : span.stop]) for span in places]
    usual = _usual_share(certificate)
    title = f"Flagged as “{evidence.flagged_class}”"
    title += "" if usual is None else f". Dashed: {_percent(usual)}, in the certified data"
    return render(
        "monitor.html",
        certificate=certificate,
        evidence=evidence,
        claims=claims,
        marks=_marks(record),
        findings=_findings(record),
        coverage=_coverage(evidence),
        meaning=_meaning(record),
        watched=watched,
        flagged=chart(title, values=shares, axis=linear_axis([*shares, usual], is_share=True), guide=usual),
        moved=_moved_table(evidence.moved or ()),
        moved_charts=[
            chart(
                f"{_summary_name(one)}. Dashed: before",
                values=one.values,
                axis=linear_axis([*one.values, one.before], is_share=one.summary != "mean"),
                guide=one.before,
            )
            for one in (evidence.moved or ())[:_MOST_CHARTS]
        ],
        periods=_period_table(record, spans),
        empty=[period.name for period in evidence.periods if not period.patients],
    )


def misstated_marks(page: str, record: MonitorRecord) -> Iterator[str]:
    """Yield each verdict or bound of the record's that a stored page does not mark."""
    page = html.unescape(page)
    return (text for name, text in _marks(record).items() if f'data-claim="{name}">{text}<' not in page)


def _marks(record: MonitorRecord) -> dict[str, str]:
    """Give the texts that `check` looks for in a stored page, which therefore must not change."""
    marks = {"verdict": "ALARM" if record.claims.alarm else "No alarm"}
    for watch in record.claims.watches:
        marks |= {watch.rate: _bound(watch), f"{watch.rate}.alarm": watch.alarm or "none"}
    return marks


def _findings(record: MonitorRecord) -> list[str]:
    def finding(watch: Watch) -> str:
        side = "above" if watch.rate == "error" else "below"
        if watch.alarm is not None:
            return (
                f"The {watch.rate} was {side} its certified {_bound(watch)} in at least one period up to "
                f"{watch.alarm}."
            )
        if watch.certified == (watch.rate == "error"):
            return f"The certified {watch.rate} of {_bound(watch)} says nothing, and can raise no alarm."
        return f"The {watch.rate} is not shown to be {side} its certified {_bound(watch)}."

    return list(map(finding, sorted(record.claims.watches, key=lambda watch: watch.alarm is None)))


def _coverage(evidence: MonitorEvidence) -> str:
    periods = evidence.periods
    patients, unknown = sum(one.patients for one in periods), sum(one.unknown for one in periods)
    text = f"This covers {_from_to(periods)}, with {_people(patients)} patients."
    if evidence.rows > patients:
        text += " Each counts once, by their earliest row."
    if unknown:
        text += f" The outcome of {_people(unknown)} is not known, and they count in the model's favour."
    return text


def _meaning(record: MonitorRecord) -> str:
    chance = rounded_up(float(100 - 100 * Decimal(repr(record.claims.confidence))), 3)
    text = f"However often you look, the chance of ever raising a false alarm is at most {chance}%."
    if record.claims.alarm:
        return f"{text} An alarm does not say why a bound failed: find the cause, and validate again."
    return f"{text} The lack of an alarm does not show that a bound holds: for that, use validate."


def _measured(periods: Sequence[Period], rate: WatchedRate) -> float | None:
    if (patients := sum(period.counts[rate].patients for period in periods)) < LEAST_PEOPLE:
        return None
    wrong = sum(period.counts[rate].mistakes for period in periods) / patients
    return wrong if rate == "error" else 1 - wrong


def _flagged(periods: Sequence[Period]) -> float | None:
    if (patients := sum(period.patients for period in periods)) < LEAST_PEOPLE or periods[0].flagged is None:
        return None
    return sum(period.flagged or 0 for period in periods) / patients


def _usual_share(certificate: Certificate) -> float | None:
    """Give the share flagged among the patients behind the certificate, from its counts, noisy or exact."""
    if (counts := certificate.evidence.risk_counts) is None:
        return None
    missed, found, flagged, cleared = counts.answers.cells.clip(0).tolist()
    return float((found + flagged) / max(missed + found + flagged + cleared, 1))


def _period_table(record: MonitorRecord, spans: Sequence[_Span]) -> TextTable:
    rates, has_flags = (
        [watch.rate for watch in record.claims.watches],
        record.evidence.flagged_class is not None,
    )

    def row(span: _Span) -> Iterator[str]:
        yield from (span.name, _people(span.patients), *[_percent(span.flagged)] * has_flags)
        for rate in rates:
            yield from (_percent(span.rates[rate]), _evidence_text(span.evidence[rate]))

    headings = (text for rate in rates for text in (rate.capitalize(), "Evidence"))
    return TextTable(
        ("Period", "Patients", *["Flagged"] * has_flags, *headings), [tuple(row(s)) for s in spans]
    )


def _moved_table(moved: Sequence[MovedInput]) -> TextTable:
    def row(one: MovedInput) -> tuple[str, ...]:
        text = "{:,.4g}".format if one.summary == "mean" else _percent
        source = {"run": "the certified data", "first-periods": "the first periods"}[one.compared_with]
        return _summary_name(one), source, text(one.before), text(one.lately)

    return TextTable(("Input", "Compared with", "Before", "Latest periods"), list(map(row, moved)))


def _summary_name(moved: MovedInput) -> str:
    summaries = {
        "mean": "mean",
        "level": f"share that is “{moved.level}”",
        "missing": "share missing",
        "unfamiliar": "share unfamiliar to the model",
    }
    return f"{moved.column}: {summaries[moved.summary]}"


def _from_to(periods: Sequence[Period]) -> str:
    return periods[0].name if len(periods) == 1 else f"{periods[0].name} to {periods[-1].name}"


def _people(count: int) -> str:
    return f"{count:,}" if count >= LEAST_PEOPLE else f"fewer than {LEAST_PEOPLE}"


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _bound(watch: Watch) -> str:
    outwards = ROUND_CEILING if watch.rate == "error" else ROUND_FLOOR
    return f"{(Decimal(repr(watch.certified)) * 100).quantize(Decimal('0.1'), outwards)}%"


def _evidence_text(evidence: float | None) -> str:
    if evidence is None:
        return "-"
    return "over 10,000" if evidence > 1e4 else f"{Context(2, ROUND_FLOOR).create_decimal(evidence):,f}"
