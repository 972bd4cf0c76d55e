"""The verb `validate`."""

from pathlib import Path

from riskcert.cli.destinations import reserve_folder
from riskcert.cli.flags import ClaimFlags, HeldOutOptions
from riskcert.cli.output import finish
from riskcert.workflows.runs.files import CERTIFICATE, REPORT
from riskcert.workflows.runs.store import require_other_files, require_outside
from riskcert.workflows.validate import validate as validate_run


def validate(
    run: Path,
    data: Path,
    /,
    *,
    options: HeldOutOptions = HeldOutOptions(),
    backbone: str | None = None,
    risk: ClaimFlags = ClaimFlags(),
) -> int:
    """Certify a saved run on new patients at its own threshold, and set the two side by side.

    Exits 1 if they refute the run's goal or, if it has none, its error bound.

    Args:
        run: The run folder. It is not changed.
        data: Labelled rows that the model never saw, such as another site's or a later year's.
        options.out: A new folder to write. Without it, nothing is written.
        options.unit: The column that says whose row each is, if one person has several. By default the
            run's own.
        backbone: Where the run's pretrained backbone now is, if it has moved.
        risk.positive: Of two classes, the one that is the condition. By default the run's own.
    """
    if (out := options.out) is not None:
        require_other_files(out, [REPORT, CERTIFICATE], [data, risk.card, run / CERTIFICATE])
        reserve_folder(out, force=options.force, only=[REPORT, CERTIFICATE] if options.is_private else None)
    require_outside(out, ledger=options.ledger)
    result = validate_run(run, data, backbone=backbone, **risk.keywords(), **options.keywords())
    finish(result, out, force=options.force, json=options.json)
    return 1 if result.certificate.refutes_run else 0
