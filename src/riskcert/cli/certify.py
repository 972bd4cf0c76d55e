"""The verb `certify`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from riskcert.cli.destinations import reserve_folder
from riskcert.cli.flags import Classes, GoalFlags, HeldOutOptions, PerClass, ThresholdFlag, class_list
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
    score: str | None = None,
    onnx: Path | None = None,
    inputs: Annotated[list[str] | None, Parameter(name="--input")] = None,
    classes: Classes = None,
    threshold: ThresholdFlag = None,
    per_class: PerClass = True,
    name: str = "unnamed",
    model_file: Path | None = None,
    options: HeldOutOptions = HeldOutOptions(),
    risk: GoalFlags = GoalFlags(),
) -> None:
    """Certify a model that was trained anywhere, by its mistakes on units that it never saw.

    Args:
        predictions: A table of held-out rows, with each one's true label and the model's answer.
        target: The column of true labels.
        prediction: The column of predicted labels or, with --threshold, of that class's probabilities.
        probability: In place of --prediction, the column of each row's probability of the condition. It asks
            for claims about risk. With no goal or threshold, a row is positive above 0.5.
        score: The same for a score on any scale, such as points. It needs a goal or a --threshold, and
            gets no claim about calibration.
        onnx: In place of a column of answers, a model to run on the table. Its SHA-256 is recorded.
        inputs: A column for an ONNX model that takes several as one input. Repeat the option, in order. By
            default all but the target and any ids.
        classes: All the labels. By default those that occur, except with --epsilon.
        per_class: Also bound each class's error, with a fifth of the failure budget.
        name: What the report calls the model.
        model_file: The model's file, whose SHA-256 the certificate then records.
    """
    if (out := options.out) is not None:
        replaced = replaced_files(out, [path.name for path in (model_file, onnx) if path is not None])
        reserve_folder(out, force=options.force, only=replaced if options.is_private else None)
        require_other_files(out, [REPORT, CERTIFICATE], [predictions, model_file, onnx, risk.card])
    require_outside(out, ledger=options.ledger)
    result = certify_predictions(
        predictions,
        prediction,
        target=target,
        classes=class_list(classes),
        threshold=threshold,
        probability=probability,
        score=score,
        onnx=onnx,
        inputs=inputs or (),
        per_class=per_class,
        name=name,
        model_file=model_file,
        **risk.keywords(),
        **options.keywords(),
    )
    finish(result, out, force=options.force, json=options.json)
