"""Count an outside model's column of classes or scores, for `certify`, `validate` and `check`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from riskcert.data.checks.copies import copied_rows, copied_scores
from riskcert.data.dataset import Dataset, written_labels
from riskcert.data.follow_up import by_horizon, written_classes
from riskcert.data.readers.predictions import (
    predicted_labels,
    probabilities,
    read_predictions,
    scores,
)
from riskcert.data.readers.schema_file import Declaration
from riskcert.data.tables.layout import Layout
from riskcert.data.tables.spellings import as_written, forgiven_predictions
from riskcert.data.tables.table import Table
from riskcert.errors import InputError, warn_of
from riskcert.methods.risk.recounting import stated_follow_up, stated_task
from riskcert.methods.settings.risk import RiskTask
from riskcert.theory.bounds.risk import squashed
from riskcert.theory.certificate.certificate import Certificate
from riskcert.theory.certificate.routes.base import Threshold
from riskcert.workflows.held_out import HeldOut, Release
from riskcert.workflows.remeasure import recounted


def read_answers(
    data: Dataset, table: Table, column: str, threshold: Threshold | None, task: RiskTask | None
) -> HeldOut:
    """Read a column of an outside model's classes or, with a threshold or a task, of its probabilities."""
    if task is not None:
        risks = squashed(scores(table, column)) if task.is_score else probabilities(table, column)
        flagged = risks >= task.threshold if task.is_inclusive else risks > task.threshold
        return HeldOut.of_outside_model(
            data, np.where(flagged, task.positive, 1 - task.positive), task, risks
        )
    if threshold is None:
        return HeldOut.of_outside_model(data, predicted_labels(table, column, data.schema.classes))
    place = list(map(str, data.schema.classes)).index(threshold.label)
    return HeldOut.of_outside_model(
        data, np.where(probabilities(table, column) > threshold.probability, place, 1 - place)
    )


def answer_findings(
    held_out: HeldOut,
    labels: pl.Series,
    table: Table,
    column: str,
    threshold: Threshold | None,
    release: Release,
) -> list[str]:
    """List the findings about an outside model's column of classes or of probabilities."""
    data = held_out.data
    if threshold is None and held_out.answers.task is None:
        return list(_forgiven(data, labels, table, column))
    if release.epsilon is not None or any(copied_rows(data)):
        return []
    return list(copied_scores(scores(table, column), data))


def recount(certificate: Certificate, source: Any, layout: Layout) -> Iterator[str]:
    """Yield the ways in which a table of predictions contradicts the certificate that was made from it."""
    stated, model = certificate.evidence.data, certificate.evidence.model
    if model.predictions is None or certificate.evidence.privacy is not None:
        raise InputError(
            "This certificate has no exact count from a table to make again. Leave out the data."
        )
    follow_up = stated_follow_up(counts := certificate.evidence.risk_counts)
    classes = written_classes(stated.classes, follow_up)
    declared = Declaration(target=stated.target, classes=classes, unit=stated.unit, layout=layout)
    data, table, column = read_predictions(source, declared, model.predictions)
    data = by_horizon(data, follow_up)
    task = None if counts is None else stated_task(counts, data)
    held_out = read_answers(data, table, column, model.threshold, task)
    if model.threshold is None and task is None:
        warn_of(_forgiven(data, written_labels(data), table, column))
    facts = held_out.facts(exact=True)
    if facts.fingerprint != stated.fingerprint:
        yield "This table is not the one that was certified: their fingerprints differ."
    elif facts.majority_errors != stated.majority_errors:
        yield "The majority class's error is not what the certificate states."
    else:
        yield from recounted(held_out.answers.tally(bins=True), held_out.answers, certificate.evidence)


def _forgiven(data: Dataset, labels: pl.Series, table: Table, column: str) -> Iterator[str]:
    """Give a finding if reading two spellings as one class may turn a mistake into a success."""
    truth, predicted = (
        as_written(text, list(map(str, data.schema.classes))) for text in (labels, table.column(column))
    )
    return forgiven_predictions(
        truth, predicted, predicted_labels(table, column, data.schema.classes) == data.labels
    )
