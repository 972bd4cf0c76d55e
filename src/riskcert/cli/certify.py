"""The verb `certify`."""

from pathlib import Path

from riskcert.cli.destinations import reserve_folder
from riskcert.cli.flags import (
    Classes,
    Force,
    InsecureNoise,
    Json,
    LayoutFlags,
    PerClass,
    RiskFlags,
    RiskOptions,
    TableLayout,
    ThresholdFlag,
    VouchFlag,
    class_list,
)
from riskcert.cli.output import finish
from riskcert.workflows.certify import certify as certify_predictions
from riskcert.workflows.runs.certification import replaced_files
from riskcert.workflows.runs.files import CERTIFICATE, REPORT
from riskcert.workflows.runs.store import require_other_files, require_outside


def certify(
    predictions: Path,
    /,
    *,
    target: str,
    prediction: str = "prediction",
    probability: str | None = None,
    unit: str | None = None,
    out: Path | None = None,
    classes: Classes = None,
    threshold: ThresholdFlag = None,
    risk: RiskFlags = RiskOptions(),
    confidence: float = 0.95,
    per_class: PerClass = True,
    epsilon: float | None = None,
    name: str = "unnamed",
    model_file: Path | None = None,
    layout: LayoutFlags = TableLayout(),
    ledger: Path | None = None,
    vouch: VouchFlag = None,
    seed: int | None = None,
    insecure_noise: InsecureNoise = False,
    force: Force = False,
    json: Json = False,
) -> None:
    """Certify a model that was trained anywhere, by its mistakes on units that it never saw.

    Args:
        predictions: A table of held-out rows, with each one's true label and the model's answer.
        target: The column of true labels.
        prediction: The column of predicted labels or, with --threshold, of that class's probabilities.
        probability: In place of --prediction, the column of each row's probability of the condition. It asks
            for claims about risk. With no goal or threshold, a row is positive above 0.5.
        unit: The column that says whose row each is, where one person has several.
        out: The folder to write. Without it, nothing is written.
        classes: All the labels. By default those that occur, except with --epsilon.
        confidence: The probability with which all the certificate's bounds hold together.
        per_class: Also bound each class's error, with a fifth of the failure budget.
        epsilon: Release the counts with noise, at this privacy budget for the held-out units.
        name: What the report calls the model.
        model_file: The model's file, whose SHA-256 the certificate then records.
        ledger: The held-out data's ledger, to charge --epsilon to.
        seed: Makes the choice of each unit's counted row repeatable, unless the release is private.
    """
    if out is not None:
        replaced = replaced_files(out, [] if model_file is None else [model_file.name])
        reserve_folder(out, force=force, only=None if epsilon is None or insecure_noise else replaced)
        require_other_files(out, [REPORT, CERTIFICATE], [predictions, model_file, risk.card])
    require_outside(out, ledger=ledger)
    result = certify_predictions(
        predictions,
        prediction,
        target=target,
        unit=unit,
        classes=class_list(classes),
        threshold=threshold,
        probability=probability,
        confidence=confidence,
        per_class=per_class,
        epsilon=epsilon,
        name=name,
        model_file=model_file,
        ledger=ledger,
        vouch=vouch or (),
        seed=seed,
        insecure_noise=insecure_noise,
        **risk.options(),
        **layout.options(),
    )
    finish(result, out, force=force, json=json)
