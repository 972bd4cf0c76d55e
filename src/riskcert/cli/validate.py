"""The verb `validate`."""

from pathlib import Path

from riskcert.cli.destinations import reserve_folder
from riskcert.cli.flags import (
    By,
    CardFile,
    Force,
    InsecureNoise,
    Json,
    LayoutFlags,
    TableLayout,
    VouchFlag,
    group_columns,
)
from riskcert.cli.output import finish
from riskcert.workflows.runs.files import CERTIFICATE, REPORT
from riskcert.workflows.runs.store import require_other_files, require_outside
from riskcert.workflows.validate import validate as validate_run


def validate(
    run: Path,
    data: Path,
    /,
    *,
    out: Path | None = None,
    unit: str | None = None,
    positive: str | None = None,
    by: By = None,
    card: CardFile = None,
    confidence: float = 0.95,
    epsilon: float | None = None,
    ledger: Path | None = None,
    layout: LayoutFlags = TableLayout(),
    backbone: str | None = None,
    vouch: VouchFlag = None,
    seed: int | None = None,
    insecure_noise: InsecureNoise = False,
    force: Force = False,
    json: Json = False,
) -> int:
    """Certify a saved run on new patients at its own threshold, and set the two side by side.

    Exits 1 if they refute the run's goal or, if it has none, its error bound.

    Args:
        run: The run folder. It is not changed.
        data: Labelled rows that the model never saw, such as another site's or a later year's.
        out: A new folder to write. Without it, nothing is written.
        unit: The column that says whose row each is, if one person has several. By default the run's own.
        positive: Of two classes, the one that is the condition. By default the run's own.
        confidence: The probability with which all the new bounds hold together.
        epsilon: Release the counts with noise, at this privacy budget for the new units.
        ledger: The new data's ledger, to charge --epsilon to.
        backbone: Where the run's pretrained backbone now is, if it has moved.
        seed: Makes the choice of each unit's counted row repeatable, unless the release is private.
    """
    if out is not None:
        require_other_files(out, [REPORT, CERTIFICATE], [data, card, run / CERTIFICATE])
        is_private = epsilon is not None and not insecure_noise
        reserve_folder(out, force=force, only=[REPORT, CERTIFICATE] if is_private else None)
    require_outside(out, ledger=ledger)
    result = validate_run(
        run,
        data,
        unit=unit,
        positive=positive,
        by=group_columns(by),
        card=card,
        confidence=confidence,
        epsilon=epsilon,
        ledger=ledger,
        backbone=backbone,
        vouch=vouch or (),
        seed=seed,
        insecure_noise=insecure_noise,
        **layout.options(),
    )
    finish(result, out, force=force, json=json)
    return 1 if result.certificate.refutes_run else 0
