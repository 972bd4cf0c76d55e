"""Watch a certificate's bounds on the patients who came after deployment, period by period."""

import hashlib
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from riskcert.data.checks.notices import joined_ids
from riskcert.data.checks.screening import unit_findings
from riskcert.data.dataset import table_of
from riskcert.data.files import PathLike, read_bytes
from riskcert.data.tables.layout import Layout, LayoutOptions
from riskcert.data.tables.periods import read_periods
from riskcert.data.vouching import EQUAL_ROWS, NOT_A_PERSON, OTHER_PEOPLE, Vouch, statements
from riskcert.devices import cpu_by_default
from riskcert.errors import InputError, refuse, warn_of
from riskcert.methods.settings.claim_columns import Censoring
from riskcert.methods.settings.risk import RiskRequest
from riskcert.theory.certificate.certificate import Certificate
from riskcert.theory.certificate.monitoring import MonitorEvidence, record_of, spans_of, watched_bounds
from riskcert.theory.certificate.risk import condition_of
from riskcert.workflows.check import examine
from riskcert.workflows.held_out import HeldOut, Release
from riskcert.workflows.monitoring.counting import count_periods, first_rows
from riskcert.workflows.monitoring.drift import moved_inputs
from riskcert.workflows.monitoring.folder import Monitoring
from riskcert.workflows.runs.files import CERTIFICATE
from riskcert.workflows.runs.verify import require_no_problems
from riskcert.workflows.validate import SavedRun, new_answers

if TYPE_CHECKING:
    from torch import nn

_USE_A_TABLE = "Put the model's answers in a table, certify that column, and monitor that certificate."


@cpu_by_default()
def monitor(
    run: PathLike,
    data: Any,
    *,
    period: str,
    unit: str | None = None,
    vouch: Vouch = (),
    model: "nn.Module | None" = None,
    backbone: PathLike | None = None,
    **layout: Unpack[LayoutOptions],
) -> Monitoring:
    """Watch a run's certified sensitivity and specificity, or else its error, on the patients since then.

    An alarm asserts that a rate was worse than its bound in at least one period. However long and however
    often you look, the chance of any false alarm is at most one minus the certificate's confidence.

    Args:
        run: The run folder.
        data: A table of all the labelled rows since deployment, as for `validate`.
        period: The column that says when each row came. Dates are cut into months. Numbers, or text such
            as 2024-Q1, are periods as they are.
        unit: The column that says whose row each is, by default the run's own. Only a person's earliest
            row counts.
        vouch: As in `read`.
        model: As in `load`.
        backbone: As in `load`.
        layout: How `data` is written, as in `read`.

    Returns:
        The alarms and their evidence, to print or save. Its counts are exact, even for a private run.

    Raises:
        InputError: If the run fails its check, the data cannot be used or is the run's own, or the order of
            the periods is not clear.
    """
    if not isinstance(period, str) or not period:
        raise InputError(f"period is {period!r}. Give the name of the column that says when each row came.")
    vouched = statements(vouch, [EQUAL_ROWS, NOT_A_PERSON, OTHER_PEOPLE])
    certificate, problems, files = examine(run)
    require_no_problems(problems)
    # A column such as week_no is named like an id, and repeats.
    stated = (*vouched, NOT_A_PERSON + period)
    held_out = _new_answers(
        SavedRun(run, certificate, files, model, backbone), data, unit, stated, Layout(**layout)
    )
    patients, facts = held_out.data, certificate.evidence
    if (table := table_of(patients.inputs)) is None:
        raise InputError(f"This data has no columns, and so no periods. {_USE_A_TABLE}")
    period = table.column(period).name
    if period in (patients.schema.target, patients.schema.unit, table.find(facts.model.predictions or "")):
        raise InputError(f"{period!r} holds the labels, the ids or the answers. Name a column of times.")
    periods, flagged_class = read_periods(table, period), _flagged_class(certificate)
    is_wrong = np.empty(len(patients), bool)
    is_wrong[patients.unit_of_row.argsort(kind="stable")] = held_out.answers.losses
    is_case = None if flagged_class is None else patients.labels == facts.data.classes.index(flagged_class)
    rows = first_rows(patients, periods)
    censoring = Censoring.of(patients)
    is_known = None if censoring is None else censoring.outcomes.is_known
    counted = count_periods(periods, rows, watched_bounds(certificate), is_wrong, is_case, is_known)
    places = periods.of_row[rows]
    spans = [rows[(span.start <= places) & (places < span.stop)] for span in spans_of(counted)]
    certificate_file = read_bytes(Path(run, CERTIFICATE))
    evidence = MonitorEvidence(
        software=f"riskcert {version('riskcert')}",
        certificate_sha256=hashlib.sha256(certificate_file).hexdigest(),
        run=str(Path(run).resolve()),
        period=period,
        unit=patients.schema.unit,
        vouched=vouched,
        flagged_class=flagged_class,
        rows=len(patients),
        periods=counted,
        moved=moved_inputs(patients, None if files is None else files.model, period, spans),
    )
    return Monitoring(record_of(certificate, evidence), certificate_file)


def _new_answers(
    saved: SavedRun, source: Any, unit: str | None, vouched: tuple[str, ...], layout: Layout
) -> HeldOut:
    """Get the model's answers as `validate` does, and refuse copied rows and the run's own people."""
    run, certificate, files, *_ = saved
    earlier = certificate.evidence
    if earlier.validates is not None and earlier.model.predictions is None:
        raise InputError(f"{run} is a validation, and holds no model. Monitor the run that it validates.")
    if (
        certificate.claims.predictor == "randomised"
        or earlier.model.loss is not None
        or (earlier.model.predictions is None if files is None else files.model.data_schema.takes_tensors)
    ):
        raise InputError(
            "monitor needs one fixed classifier that reads a table, or a certificate that names a column of "
            f"answers. {_USE_A_TABLE}"
        )
    release = Release(
        method="monitor",
        confidence=certificate.confidence,
        per_class=False,
        epsilon=None,
        ledger=None,
        seed=None,
        insecure_noise=False,
        vouched=vouched,
    )
    held_out, findings = new_answers(saved, source, RiskRequest(), release, unit=unit, layout=layout)
    refuse([*findings, *unit_findings(held_out.data, is_private=False)])
    warn_of(joined_ids(held_out.data))
    return held_out


def _flagged_class(certificate: Certificate) -> str | None:
    """Name the class whose share of the answers is charted, if there are two."""
    evidence, classes = certificate.evidence, certificate.evidence.data.classes
    if evidence.risk_counts is not None:
        return evidence.risk_counts.positive
    if evidence.model.threshold is not None:
        return evidence.model.threshold.label
    return condition_of(classes) or classes[1] if len(classes) == 2 else None
