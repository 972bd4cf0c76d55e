"""The verb `check`."""

from pathlib import Path

from riskcert.cli.output import Json, LayoutFlags, TableLayout, print_json
from riskcert.report.summary import summarise
from riskcert.workflows.check import check as check_run


def check(
    run: Path,
    /,
    *,
    data: Path | None = None,
    layout: LayoutFlags = TableLayout(),
    backbone: str | None = None,
    json: Json = False,
) -> int:
    """Derive a run's claims again from its evidence and weights. Exits 1 if anything disagrees.

    Args:
        run: The run folder.
        data: The data that the run was fitted on, to count its mistakes again.
        backbone: Where the run's pretrained backbone now is, if it has moved.
    """
    found = check_run(run, data, backbone=backbone, **layout.options())
    if json:
        claims = found.certificate.claims.model_dump()
        # A failed check vouches for nothing, so it repeats no claim.
        verdict = {"ok": found.ok, "problems": found.problems, "measured_again": found.measured_again}
        print_json(verdict | (claims if found else dict.fromkeys(claims)))
    elif found:
        counted = (
            "The saved model's mistakes were counted again on the data, and agree.\n"
            "Any test error, and the counts of routes that were not kept, were taken as stated."
            if found.measured_again
            else "The counts of mistakes were taken as stated: add --data to count them again."
        )
        if found.certificate.evidence.privacy is not None:
            counted = "A private run keeps no exact count, so its noisy ones were taken as stated." + (
                "" if data is None else "\nThe model's error on the data does not contradict the bound."
            )
        weights = (
            "" if found.certificate.evidence.model.is_outside else ", and the weights are the certified ones"
        )
        print(f"Passed. The claims follow from the evidence{weights}.")
        print(f"{counted}\n\n{summarise(found.certificate)}")
    else:
        print("FAILED. Do not rely on this certificate.", *found.problems, sep="\n- ")
    return 0 if found else 1
