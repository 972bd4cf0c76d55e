"""Check a run: its claims against its evidence, and its evidence against its files.

Only running a torch model on the data loads torch.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from riskcert.data.files import PathLike, file_hash, read_bytes
from riskcert.data.tables.layout import Layout, LayoutOptions
from riskcert.errors import InputError, warn_of
from riskcert.report.marks import misstated_texts
from riskcert.theory.certificate.certificate import Certificate, unsupported_claims
from riskcert.theory.certificate.errata import errata_of
from riskcert.theory.certificate.monitoring import MonitorRecord
from riskcert.workflows.answer_columns import recount
from riskcert.workflows.remeasure import problems_with_data
from riskcert.workflows.runs.files import REPORT, RunFiles, read_certificate
from riskcert.workflows.runs.verify import changed_file, find_problems

if TYPE_CHECKING:
    from torch import nn

    from riskcert.engine.network.bounded_loss import NamedLoss


@dataclass(frozen=True)
class CheckResult:
    """What `check` found. It is true if the run passed.

    Attributes:
        certificate: The run's certificate, as stated. Rely on it only if the run passed with no `doubts`.
        problems: A sentence for each disagreement that was found.
        measured_again: Whether the data was given and used to count the mistakes again.
        monitor: For a monitor's folder, its record. `certificate` is then the one that it watches.
    """

    certificate: Certificate
    problems: tuple[str, ...]
    measured_again: bool
    monitor: MonitorRecord | None = None

    @property
    def ok(self) -> bool:
        """Whether no problem was found."""
        return not self.problems

    @property
    def warnings(self) -> tuple[str, ...]:
        """The warnings of faults that were found since the certificate was issued, and then its own."""
        return (*errata_of(self.certificate.evidence), *self.certificate.claims.warnings)

    @property
    def doubts(self) -> tuple[str, ...]:
        """The known reasons why the claims may be void, although they follow from the evidence."""
        return self.certificate.doubts

    def __bool__(self) -> bool:
        return self.ok


def check_run(
    run: PathLike,
    data: Any = None,
    *,
    model: "nn.Module | None" = None,
    backbone: PathLike | None = None,
    loss: "NamedLoss" = None,
    **layout: Unpack[LayoutOptions],
) -> CheckResult:
    """Derive a run's claims again, and count again on any data. The arguments are those of `check`."""
    certificate, problems, files = examine(run)
    problems = problems or tuple(_report_problems(Path(run) / REPORT, certificate))
    if data is None or problems:
        return CheckResult(certificate, problems, measured_again=False)
    if certificate.evidence.federation is not None:
        raise InputError(
            "A federation's data has no one owner, and is not measured again. Leave out the data."
        )
    if files is None:
        problems = tuple(recount(certificate, data, Layout(**layout)))
        return CheckResult(certificate, problems, measured_again=True)
    if (loss is None) != (certificate.evidence.model.loss is None):
        raise InputError(
            "To count again, give loss= exactly if the certificate names a loss, from Python. Or leave out "
            "the data."
        )
    problems = tuple(problems_with_data(files, data, Layout(**layout), model, backbone, loss))
    return CheckResult(certificate, problems, measured_again=certificate.evidence.privacy is None)


def examine(run: PathLike) -> tuple[Certificate, tuple[str, ...], RunFiles | None]:
    """Check a run without its data. Return its certificate, its problems, and any files of its model."""
    certificate = read_certificate(run)
    warn_of(errata_of(certificate.evidence))
    if not certificate.evidence.model.is_outside:
        files = RunFiles.read(run)
        return files.certificate, find_problems(files), files
    # The model's file need not be in the folder, but a file of that name must have the certified hash.
    beside = {file: Path(run, Path(file.name).name) for file in certificate.files}
    changed = [
        changed_file(file.name)
        for file, path in beside.items()
        if path.is_file() and file_hash(path) != file.sha256
    ]
    return certificate, (*unsupported_claims(certificate), *changed), None


def _report_problems(path: Path, certificate: Certificate) -> Iterator[str]:
    """Yield the certificate's figures that the report does not state.

    The page has no hash, so that a later release can redraw it.
    """
    if path.is_file():
        for text in misstated_texts(read_bytes(path).decode(errors="replace"), certificate):
            yield f"{REPORT} does not say {text!r}, as the certificate does."
