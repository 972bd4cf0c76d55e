"""Hold-out bounds for a model that was trained elsewhere. Only a module loads torch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, cast

import numpy as np
import polars as pl

from riskcert.data.checks.overlap import ID_TRACES, traces_of
from riskcert.data.checks.screening import require_few_classes
from riskcert.data.dataset import Dataset, class_codes, listed_classes, place_of, with_classes, written_labels
from riskcert.data.files import PathLike, file_hash
from riskcert.data.follow_up import by_horizon
from riskcert.data.readers.card_file import Card
from riskcert.data.readers.frames import as_table
from riskcert.data.readers.predictions import (
    read_held_out,
    read_predictions,
)
from riskcert.data.readers.schema_file import Declaration
from riskcert.data.schema import Label
from riskcert.data.tables.layout import Layout
from riskcert.data.tables.table import Table
from riskcert.data.vouching import EQUAL_ROWS, NOT_A_PERSON, Vouch, statements
from riskcert.devices import cpu_by_default
from riskcert.errors import InputError, require_number
from riskcert.methods.settings.decisions import ThresholdSetting, require_threshold, threshold_of
from riskcert.methods.settings.risk import RiskRequest, RiskTask
from riskcert.models.outside import OnnxFile, Output, is_runnable, run_outside
from riskcert.theory.bounds.risk import squashed
from riskcert.theory.certificate.certificate import issue
from riskcert.theory.certificate.risk_claims.auc import ranking_of
from riskcert.theory.certificate.routes.base import ModelFacts, Threshold
from riskcert.workflows.answer_columns import answer_findings, read_answers
from riskcert.workflows.held_out import HeldOut, HeldOutOptions, Release, claims_and_layout
from riskcert.workflows.ledger import Ledger
from riskcert.workflows.runs.certification import Certification
from riskcert.workflows.runs.facts import card_of

if TYPE_CHECKING:
    from riskcert.engine.network.bounded_loss import NamedLoss


@cpu_by_default()
def certify(
    source: Any,
    prediction: Any = "prediction",
    *,
    target: str | None = None,
    unit: str | None = None,
    classes: Sequence[Label] | None = None,
    threshold: ThresholdSetting = None,
    probability: Any = None,
    score: Any = None,
    onnx: PathLike | None = None,
    inputs: Sequence[str] = (),
    card: Card = None,
    vouch: Vouch = (),
    loss: "NamedLoss" = None,
    confidence: float = 0.95,
    per_class: bool = True,
    epsilon: float | None = None,
    name: str = "unnamed",
    model_file: PathLike | None = None,
    ledger: PathLike | Ledger | None = None,
    seed: int | None = None,
    insecure_noise: bool = False,
    **options: Unpack[HeldOutOptions],
) -> Certification:
    """Certify any model by its mistakes on units that it never saw.

    Args:
        source: A table of held-out rows, in a file or in memory, or a Dataset of arrays. For a module,
            also a torch Dataset or (inputs, targets).
        prediction: The column of the model's answers, a fitted estimator, or a function. The function gets
            the table without its target, or the Dataset's array. It gives each row's class or, for claims
            about risk, its probabilities or score. A module is run on each row alone, and gives logits.
        target: The column of true labels.
        unit: The column that says whose row each is, where one person has several.
        classes: All the labels. By default those that occur, except in a private release.
        threshold: For two classes, as in {"ill": 0.3}. The answers are then that class's probabilities.
        probability: In place of `prediction`, the column of each row's probability of the condition, or a
            function that gives it. It asks for claims about risk. With no goal or threshold, a row is
            positive above 0.5.
        score: The same for a score on any scale, which rises with the risk. It needs a goal or a threshold
            on its own scale, and gets no claim about calibration.
        onnx: In place of `prediction`, an ONNX file to run, whose SHA-256 the certificate records. Each of
            its inputs gets the column of that name.
        inputs: The columns, in order, for an ONNX file that takes them as one input. By default all but the
            target and any ids.
        card: As in `fit`.
        vouch: As in `read`.
        loss: For a module, as in `PrivateLoop.certify`.
        confidence: The probability with which all the certificate's bounds hold together.
        per_class: Also bound each class's error, with a fifth of the failure budget.
        epsilon: Release the counts with noise, at this privacy budget for the held-out units.
        name: What the report calls the model.
        model_file: The model's file, whose SHA-256 the certificate then records.
        ledger: The held-out data's `Ledger`, to charge `epsilon` to.
        seed: Picks other rows to count, where a unit has several and the release is not private.
        insecure_noise: As in `fit`.
        options: Claims about risk, as in `fit`, and how a table is written, as in `read`.

    Returns:
        The certificate, to print or save.

    Raises:
        InputError: If the table or the settings cannot be used, or the ledger refuses the charge.

    Examples:
        >>> rows = {"truth": [0, 1] * 200, "prediction": [1, 0] * 6 + [0, 1] * 194}
        >>> round(certify(rows, target="truth", per_class=False).certificate.error_bound, 4)
        0.0482
    """
    threshold = threshold if score is None else _on_risk_scale(threshold)
    require_threshold(threshold)
    release = Release(
        method="certify",
        confidence=confidence,
        per_class=per_class,
        epsilon=epsilon,
        ledger=ledger,
        seed=seed,
        insecure_noise=insecure_noise,
        vouched=statements(vouch, [EQUAL_ROWS, NOT_A_PERSON]),
    )
    (asked, layout), words = claims_and_layout(options), card_of(card)
    release.require_able(asked)
    graph = None if onnx is None else OnnxFile(Path(onnx), tuple(inputs))
    given = [way for way in (probability, score, graph) if way is not None]
    if len(given) + (not isinstance(prediction, str) or prediction != "prediction") > 1:
        raise InputError(
            "Give either the model's predictions or its probabilities, score or ONNX file, and not both."
        )
    if inputs and graph is None:
        raise InputError("inputs names the columns for an ONNX file. Give that file, or leave it out.")
    prediction, probability = graph or prediction, probability if score is None else score
    is_module = hasattr(prediction if probability is None else probability, "state_dict")
    hashes = {Path(path).name: file_hash(Path(path)) for path in (model_file, onnx) if path is not None}
    if loss is not None or (is_module and not isinstance(source, Dataset)):
        if not is_module or any(
            option is not None for option in (probability, threshold, target, unit, classes)
        ):
            raise InputError(
                "A named loss, or a torch Dataset, needs a module as the prediction, and takes no threshold "
                "or option for a table. For those, give Dataset.from_arrays."
            )
        from riskcert.workflows.loops.hold_out import module_held_out  # it loads torch

        held_out, model = module_held_out(source, cast(Any, prediction), loss, asked, release)
        model = model.model_copy(update={} if name == "unnamed" else {"name": str(name)})
        return Certification(issue(release.evidence(held_out, model, (), card=words), hashes))
    if is_module:
        prediction, probability = _of_module(
            source, prediction if probability is None else probability, classes, asked, threshold, probability
        )
    if asked and probability is None and threshold is None and isinstance(prediction, str):
        raise InputError(
            "Claims about risk need each row's probability of the condition. Name that column with "
            "--probability (probability= in Python)."
        )
    prediction = prediction if probability is None else probability
    listed = None if classes is None else listed_classes(classes)
    declared = Declaration(target=target, classes=listed, unit=unit, layout=layout)
    source = source.collect() if isinstance(source, pl.LazyFrame) else source
    if isinstance(prediction, str):
        data, table, column = read_predictions(source, declared, prediction)
    elif is_runnable(prediction):
        data, column = read_held_out(source, declared), "prediction"
    else:
        raise InputError("prediction is neither a column's name nor a function. Put the answers in a column.")
    truth = written_labels(data)
    if isinstance(source, Dataset) and listed is not None:
        data = with_classes(data, listed)
    _require_classes(data, is_private=epsilon is not None)
    data = release.settled(by_horizon(data, asked.follow_up(None, data.schema.classes)))
    rule = threshold_of(threshold, data.schema.classes, class_codes(data))
    task = asked.task(data, rule, release.visible_rows(data)) if asked or probability is not None else None
    if task is not None and rule is not None and rule.label != task.label:
        raise InputError(
            f"The threshold is for {rule.label!r}. Give it, and the probabilities, for {task.label!r}."
        )
    if not isinstance(prediction, str):
        output = run_outside(prediction, source, data)
        table = _answers_table(output, data, rule, task)
    if task is not None and (score is not None or _looks_like_score(table, column, prediction, release)):
        if (task.goal is None and (score is None or rule is None)) or epsilon is not None:
            raise InputError(
                "A score that is no probability needs a goal, such as --sensitivity 0.8, or a --threshold "
                "with --score. With --epsilon, first map it to probabilities by a fixed rule."
            )
        task = replace(task, is_score=True)
    held_out = read_answers(data, table, column, rule, task)
    findings = answer_findings(held_out, truth, table, column, rule, release)
    if not isinstance(prediction, str) and epsilon is None:
        findings += _misread_output(output, held_out, has_rule=rule is not None)
    model = ModelFacts(
        name=graph.path.name if graph and name == "unnamed" else str(name),
        preset=False,
        features="none",
        trained_weights=None,
        threshold=rule,
        predictions=column if isinstance(prediction, str) else None,
    )
    certificate = issue(release.evidence(held_out, model, findings, card=words), hashes)
    traces = traces_of(data, None, bytes.fromhex(held_out.fingerprint)) if epsilon is None else {}
    return Certification(certificate, traces if traces.keys() & ID_TRACES else None)


def _on_risk_scale(threshold: ThresholdSetting) -> ThresholdSetting:
    """Move a threshold on a score to the scale on which scores are counted."""
    if isinstance(threshold, Mapping):
        return {label: cast(float, _on_risk_scale(value)) for label, value in threshold.items()}
    return (
        None
        if threshold is None
        else float(squashed(np.array(require_number("threshold", threshold, -1e9, 1e9))))
    )


def _misread_output(output: Output, held_out: HeldOut, *, has_rule: bool) -> Iterator[str]:
    """Give a finding if what would be certified is plainly not how the model is meant to be read."""
    answers, classes = held_out.answers, held_out.data.schema.classes
    if (task := answers.task) is None or answers.risks is None:
        return
    ranking = ranking_of(answers.risks, answers.units.labels == task.positive)
    if ranking.is_reversed:
        yield (
            f"The model's scores fall as the risk of {task.label!r} rises, so they are likely another "
            "class's. Name that class with --positive, or list the model's order with --classes."
        )
    elif (
        task.goal is None
        and not has_rule
        and output.labels is not None
        and output.labels is not output.scores
    ):
        own = np.array([place_of(label, classes) for label in output.labels.tolist()]) != held_out.data.labels
        if (own[answers.units.inputs] != answers.losses)[np.abs(answers.risks - 0.5) > 1e-6].any():
            yield (
                "The model does not decide at a probability of 0.5. Give its own --threshold, or a goal such "
                "as --sensitivity 0.8."
            )


def _answers_table(output: Output, data: Dataset, rule: Threshold | None, task: RiskTask | None) -> Table:
    """Put a model's classes in a column or, for a threshold or claims about risk, its scores."""
    classes, label = data.schema.classes, task.label if task else rule.label if rule else None
    values = (
        output.answers(classes)
        if label is None
        else output.risks(classes, list(map(str, classes)).index(label))
    )
    return as_table({"prediction": values}, Layout(), "The predict function's result")


def _looks_like_score(table: Table, column: str, model: object, release: Release) -> bool:
    """Tell a score from probabilities. A column that was called those must be of whole points to pass."""
    values = table.measures(column).values
    is_beyond = release.epsilon is None and bool(((values < 0) | (values > 1)).any())
    return is_beyond and not (isinstance(model, str) and (values % 1).any())


def _of_module(
    data: Dataset,
    module: Any,
    classes: Sequence[Label] | None,
    asked: RiskRequest,
    threshold: ThresholdSetting,
    probability: Any,
) -> tuple[Any, Any]:
    """Turn a module into the function behind `prediction`, or that behind `probability` if that is needed."""
    from riskcert.workflows.loops.hold_out import module_answers  # it loads torch

    data = data if classes is None else with_classes(data, listed_classes(classes))
    if not asked and threshold is None and probability is None:
        return module_answers(module, data, None), None
    positive = (
        replace(asked, by=()).task(data, threshold_of(threshold, data.schema.classes), np.arange(0)).positive
    )
    answers = module_answers(module, data, positive)
    return ("prediction", answers) if asked or probability is not None else (answers, None)


def _require_classes(data: Dataset, *, is_private: bool) -> None:
    if is_private and not data.schema.classes_declared:
        raise InputError(
            "A private release cannot take the classes from the data. List them with --classes (classes= "
            "in Python)."
        )
    if len(data.schema.classes) < 2:
        raise InputError(
            "The labels are of only one class. List all the classes with --classes (classes= in Python)."
        )
    require_few_classes(data)
