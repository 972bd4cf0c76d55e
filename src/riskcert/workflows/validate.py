"""Certify a saved run on new units, such as another site's or a later year's, at its own threshold."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

from riskcert.data.checks.overlap import require_unseen_rows, row_hashes
from riskcert.data.checks.warnings import label_warnings, mismatches, missing_warnings, repeated_rows
from riskcert.data.dataset import Dataset, with_classes, written_labels
from riskcert.data.files import PathLike
from riskcert.data.readers.card_file import Card
from riskcert.data.readers.predictions import read_predictions
from riskcert.data.readers.schema_file import Declaration
from riskcert.data.readers.sources import read_new_units
from riskcert.data.schema import Label
from riskcert.data.tables.layout import Layout, LayoutOptions
from riskcert.errors import InputError
from riskcert.methods.risk.recounting import stated_columns
from riskcert.methods.settings.risk import Groups, RiskRequest, RiskTask
from riskcert.theory.certificate.certificate import Certificate, issue
from riskcert.theory.certificate.evidence import EarlierRun
from riskcert.theory.certificate.risk import condition_of
from riskcert.theory.certificate.routes.base import DataFacts
from riskcert.workflows.certify import joined_spellings, read_answers
from riskcert.workflows.check import examine
from riskcert.workflows.held_out import HeldOut, Release
from riskcert.workflows.ledger import Ledger
from riskcert.workflows.runs.certification import Certification
from riskcert.workflows.runs.facts import card_of
from riskcert.workflows.runs.files import RunFiles
from riskcert.workflows.runs.verify import require_no_problems

if TYPE_CHECKING:
    from torch import nn


_SAME_SIZE = "This data has as many units as the run had. If they are the same people, the bounds are void."


def validate(
    run: PathLike,
    data: Any,
    *,
    unit: str | None = None,
    positive: Label | None = None,
    by: Groups = (),
    card: Card = None,
    confidence: float = 0.95,
    epsilon: float | None = None,
    ledger: PathLike | Ledger | None = None,
    model: "nn.Module | None" = None,
    backbone: PathLike | None = None,
    seed: int | None = None,
    insecure_noise: bool = False,
    **layout: Unpack[LayoutOptions],
) -> Certification:
    """Certify a saved run on units that it never saw, and set its own claims beside the new ones.

    The model and its threshold stay as they are. Of two classes, the claims are about risk if the condition
    is known. They hold for the population that the new units come from.

    Args:
        run: The run folder.
        data: Labelled rows in the form of the run's own. For a run from `certify`, they have the model's
            answers in the same column.
        unit: The column that says whose row each is, if one person has several. By default the run's own.
        positive: As in `fit`. By default the run's own.
        by: As in `fit`.
        card: As in `fit`. By default the run's own.
        confidence: The probability with which all the new bounds hold together.
        epsilon: Release the counts with noise, at this privacy budget for the new units.
        ledger: The new data's `Ledger`, to charge `epsilon` to.
        model: As in `load`.
        backbone: As in `load`.
        seed: Makes the choice of each unit's counted row repeatable, unless the release is private.
        insecure_noise: As in `fit`.
        layout: How `data` is written, as in `read`.

    Returns:
        A new certificate, to print or save. The run is not changed.

    Raises:
        InputError: If the run fails its check, the data cannot be used or is the run's own, or the ledger
            refuses the charge.
    """
    release = Release(
        method="validate",
        confidence=confidence,
        per_class=True,
        epsilon=epsilon,
        ledger=ledger,
        seed=seed,
        insecure_noise=insecure_noise,
    )
    asked, words = RiskRequest(positive=positive, by=by), card_of(card)
    certificate, problems, files = examine(run)
    require_no_problems(problems)
    earlier, claims = certificate.evidence, certificate.claims
    if claims.predictor == "randomised":
        raise InputError(
            "validate is for one fixed network, and this run's is randomised. Give its answers to certify."
        )
    if earlier.model.loss is not None or (files is not None and files.model.takes_tensors):
        raise InputError(
            "This run has your own module or loss. Load it, and give it to certify with the new data."
        )
    if files is None:
        held_out, found = _outside_answers(certificate, data, unit, Layout(**layout), asked, release)
    else:
        held_out, found = _own_answers(files, data, unit, Layout(**layout), asked, release, (model, backbone))
    if found and epsilon is not None:  # a private certificate cannot hold a warning about the values
        raise InputError(found[0])
    update = {"trained_weights": None, "preset": False}
    evidence = release.evidence(
        held_out,
        earlier.model.model_copy(update=update),
        found,
        public=[_SAME_SIZE] * (earlier.data.units == held_out.data.units),
        card=words or earlier.card,
        validates=EarlierRun(**{name: getattr(claims, name) for name in EarlierRun.model_fields}),
    )
    return Certification(issue(evidence, {file.name: file.sha256 for file in certificate.files}))


def _task(certificate: Certificate, data: Dataset, asked: RiskRequest, release: Release) -> RiskTask | None:
    """Resolve the claims about risk, at the run's own threshold."""
    model, counts = certificate.evidence.model, certificate.evidence.risk_counts
    labels = certificate.evidence.data.classes
    if counts is None and not (asked or (len(labels) == 2 and (model.threshold or condition_of(labels)))):
        return None
    named = asked.positive if counts is None or asked.positive is not None else counts.positive
    task = replace(asked, positive=named).task(
        data,
        model.threshold,
        release.visible_rows(data),
        model.class_weights,
        stated_columns(counts),
    )
    if counts is None:
        return task
    if task.label != counts.positive:
        raise InputError(f"This run's condition is {counts.positive!r}. Leave out positive.")
    return replace(task, threshold=counts.threshold, is_inclusive=counts.is_inclusive)


def _outside_answers(
    certificate: Certificate,
    source: Any,
    unit: str | None,
    layout: Layout,
    asked: RiskRequest,
    release: Release,
) -> tuple[HeldOut, list[str]]:
    stated, model = certificate.evidence.data, certificate.evidence.model
    if model.predictions is None:
        raise InputError(
            "This certificate holds no model, and names no column of answers. Validate the run that holds "
            "the model, or use certify."
        )
    declared = Declaration(
        target=stated.target, classes=stated.classes, unit=unit or stated.unit, layout=layout
    )
    data, table, column = read_predictions(source, declared, model.predictions)
    has_labels = model.threshold is None and certificate.risk is None
    if asked and has_labels:
        raise InputError(
            "This run's answers are classes, and claims about risk need probabilities. Use certify."
        )
    held_out = read_answers(
        data, table, column, model.threshold, None if has_labels else _task(certificate, data, asked, release)
    )
    if (
        held_out.task is not None
        and model.threshold is not None
        and model.threshold.label != held_out.task.label
    ):
        raise InputError(f"This run's probabilities are of {model.threshold.label!r}. Leave out positive.")
    _require_new(
        stated,
        held_out.facts(exact=True).fingerprint,
        replace(held_out, risks=None).facts(exact=True).fingerprint,
    )
    is_exact = release.epsilon is None
    return held_out, joined_spellings(
        data, written_labels(data), table, column, has_labels=has_labels, any_case=is_exact
    )


def _own_answers(
    files: RunFiles,
    source: Any,
    unit: str | None,
    layout: Layout,
    asked: RiskRequest,
    release: Release,
    code: tuple[Any, Any],
) -> tuple[HeldOut, list[str]]:
    from riskcert.engine.network.classifier import require_decided  # these load torch
    from riskcert.workflows.pipeline.prepare import prepare
    from riskcert.workflows.runs.predictor import parts_of, restore_predictor

    schema = files.model.data_schema
    data = with_classes(read_new_units(source, schema, unit, layout, files.model.unique_ids), schema.classes)
    schema = schema.model_copy(update={"unit": data.schema.unit})
    task = _task(files.certificate, data, asked, release)
    features, classifier = parts_of(restore_predictor(files, *code))
    units, fingerprint = prepare(data, schema, features)
    _require_new(files.certificate.evidence.data, fingerprint)
    if (own := files.workings.get("row_hashes")) is not None:
        require_unseen_rows(own, row_hashes(units))
    scores = classifier.scores(units.inputs)
    scores = scores[data.unit_of_row.argsort(kind="stable").argsort()]
    risks = None if task is None else classifier.probabilities(scores)[:, task.positive]
    found = list(label_warnings(data, any_case=release.epsilon is None))
    if release.epsilon is not None:
        return HeldOut(data, classifier.decide(scores), task, risks), found
    found += [*repeated_rows(data), *mismatches(data.inputs, schema, gaps=False)]
    found += missing_warnings(data.inputs, schema, files.model.seen_missing)
    return HeldOut(data, require_decided(classifier.decide(scores)), task, risks), found


def _require_new(earlier: DataFacts, *fingerprints: str | None) -> None:
    if earlier.fingerprint is not None and earlier.fingerprint in fingerprints:
        raise InputError("This is the data that the run was made from. Give units that it has never seen.")
