"""A monitor's result, and the folder that it is saved in again after every period."""

from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from riskcert.data.files import PathLike, file_hash, read_bytes
from riskcert.errors import InputError, warn_of
from riskcert.report.monitoring import render_monitor, summarise_monitor
from riskcert.theory.certificate.certificate import Certificate
from riskcert.theory.certificate.monitoring import MonitorRecord, continued, record_of
from riskcert.theory.record import Record
from riskcert.workflows.runs import store
from riskcert.workflows.runs.files import MONITOR, REPORT, WATCHED, as_json, parse_record

Stored = TypeVar("Stored", bound=Record)
_START_AGAIN = "To start again, name another folder, or pass --force (force=True in Python)."


class Monitoring:
    """What `monitor` found. `print` gives the summary in plain words.

    Attributes:
        alarm: Whether there is an alarm, in any period so far.
        record: The contents of monitor.json: `claims`, and the `evidence` that they follow from.
        certificate: The certificate whose bounds are watched.
    """

    def __init__(self, record: MonitorRecord, certificate_file: bytes) -> None:
        self.record, self._certificate_file = record, certificate_file
        self.certificate = parse_record(Certificate, certificate_file)
        self.alarm = record.claims.alarm

    def save(self, folder: PathLike, *, force: bool = False) -> "Monitoring":
        """Write the record and its page for their owner alone, or bring those of earlier periods up to date.

        Other files in the folder stay as they are.

        Args:
            folder: The folder to write.
            force: Start again in a folder whose monitor these periods do not continue.

        Returns:
            What was saved. It also has any alarm that the folder's monitor raised on an incomplete period.

        Raises:
            InputError: If the folder holds files and no monitor, or cannot be written. Without `force`, also
                if its monitor is of another certificate, or has periods that this one lacks.
        """
        with store.reserved(folder := Path(folder), MONITOR):
            store.require_free_folder(folder, force=True, marker=MONITOR)
            has_monitor = (folder / MONITOR).exists()
            saved = self._after(folder) if has_monitor and not force else self
            contents = {
                WATCHED: self._certificate_file,
                REPORT: render_monitor(saved.record, self.certificate).encode(),
                MONITOR: as_json(saved.record),
            }
            if has_monitor:  # a swap of the folder would cut off a log that a scheduler has open in it
                for name, content in contents.items():
                    store.write_file(folder / name, content, force=True)
            else:
                store.write_folder(folder, contents, force=False, marker=MONITOR)
        return saved

    def _after(self, folder: Path) -> "Monitoring":
        """Continue a folder's monitor. A fresh start would be a fresh chance of a false alarm."""
        earlier, new = _read(MonitorRecord, folder / MONITOR), self.record.evidence
        old = earlier.evidence
        if old.certificate_sha256 != new.certificate_sha256:
            raise InputError(f"{folder} holds the monitor of another certificate. {_START_AGAIN}")
        if (names := [one.name for one in old.periods]) != [one.name for one in new.periods[: len(names)]]:
            raise InputError(
                f"{folder} holds the periods from {names[0]} to {names[-1]}, and this data does not begin "
                f"with those. Give all the patients since deployment. {_START_AGAIN}"
            )
        pairs = zip(old.periods[:-1], new.periods, strict=False)
        if changed := [before.name for before, now in pairs if before.patients != now.patients]:
            warn_of(
                [
                    f"The number of patients in {', '.join(changed)} has changed since the last run. The "
                    "limit on false alarms across runs is proved for a file that grows only at its end, so "
                    "add each period when all its patients are in."
                ]
            )
        evidence = new.model_copy(update={"periods": continued(earlier, new.periods)})
        return Monitoring(record_of(self.certificate, evidence), self._certificate_file)

    def __str__(self) -> str:
        return summarise_monitor(self.record, self.certificate)

    def __repr__(self) -> str:
        return f"<Monitoring: alarm={self.alarm}, periods={len(self.record.evidence.periods)}>"


def read_monitor(folder: Path) -> tuple[MonitorRecord, Certificate, str]:
    """Read a monitor's record, its copy of the certificate, and that copy's SHA-256. Nothing is checked."""
    digest = file_hash(folder / WATCHED)
    return _read(MonitorRecord, folder / MONITOR), _read(Certificate, folder / WATCHED), digest


def _read(kind: type[Stored], path: Path) -> Stored:
    content = read_bytes(path)
    try:
        return parse_record(kind, content)
    except (ValueError, RecursionError) as error:
        cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        raise InputError(
            f"{path} is damaged, or from a newer riskcert ({cause}). Restore it from a copy, or run monitor "
            "again with --force (force=True in Python)."
        ) from None
