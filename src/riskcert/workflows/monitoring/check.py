"""Check a monitor's folder: its alarms against its counts and certificate, and its counts against data."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from riskcert.data.files import file_hash, read_bytes
from riskcert.errors import InputError
from riskcert.report.monitoring import misstated_marks
from riskcert.theory.certificate.certificate import unsupported_claims
from riskcert.theory.certificate.monitoring import MonitorEvidence, unsupported_alarms
from riskcert.workflows.check import CheckResult
from riskcert.workflows.monitoring.folder import read_monitor
from riskcert.workflows.monitoring.monitor import monitor
from riskcert.workflows.runs.files import CERTIFICATE, REPORT, WATCHED


def check_monitor(folder: Path, data: Any, **options: Any) -> CheckResult:
    """Derive the alarms again. With `data`, count again too, and pass `options` to `monitor`."""
    record, certificate, digest = read_monitor(folder)
    problems = [*unsupported_claims(certificate), *unsupported_alarms(certificate, record)]
    if digest != record.evidence.certificate_sha256:
        problems.append(f"{WATCHED} is not the certificate that was watched: its SHA-256 differs.")
    if not problems and (folder / REPORT).is_file():
        page = read_bytes(folder / REPORT).decode(errors="replace")
        problems += (
            f"{REPORT} does not say {text!r}, as the record does." for text in misstated_marks(page, record)
        )
    counts_again = data is not None and not problems
    if counts_again:
        problems += _miscounts(record.evidence, data, options)
    return CheckResult(certificate, tuple(problems), measured_again=counts_again, monitor=record)


def _miscounts(stated: MonitorEvidence, data: Any, options: dict[str, Any]) -> Iterator[str]:
    path = Path(stated.run, CERTIFICATE)
    if not path.is_file() or file_hash(path) != stated.certificate_sha256:
        raise InputError(
            f"To count again, the watched run must still be in {stated.run}. Put it back, run monitor again "
            "from where it now is, or leave out the data."
        )
    again = monitor(stated.run, data, period=stated.period, unit=stated.unit, vouch=stated.vouched, **options)
    periods = again.record.evidence.periods
    if [one.name for one in periods] != [one.name for one in stated.periods]:
        yield "This data does not have the record's periods. Give the file as it was when monitor last ran."
        return
    for old, new in zip(stated.periods, periods, strict=True):
        if old.model_copy(update={"alarming_parts": ()}) != new:
            yield f"The counts of {old.name} are not those that this data gives."
