"""The verbs that use a finished run: `predict` and `check`."""

import sys
from pathlib import Path

import polars as pl

from riskcert.cli.output import Force, Json, print_json
from riskcert.errors import InputError
from riskcert.report.summary import summarise
from riskcert.workflows.check import check as check_run
from riskcert.workflows.run_files import CERTIFICATE, HASHED
from riskcert.workflows.store import require_free_file, write_file


def predict(
    run: Path,
    data: Path,
    /,
    *,
    out: Path | None = None,
    seed: int | None = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Predict each row's class. The CSV has a `prediction` column, then the class probabilities.

    Args:
        run: The run folder.
        data: Rows in the form of the training data. They need no labels. An IDX folder means its training
            images; name the t10k images file for those.
        out: The CSV file to write. Without it, the CSV goes to standard output.
        seed: Makes a randomised classifier's draws repeatable, for tests.
    """
    if out is not None:
        if out.resolve() in {path.resolve() for path in (data, *(run / n for n in (CERTIFICATE, *HASHED)))}:
            raise InputError(f"{out} is one of this command's inputs. Name another file for the predictions.")
        require_free_file(out, force=force)
    from riskcert.workflows.result import load  # torch is slow to import

    result = load(run)
    labels, probabilities = result.predictor(data, seed=seed)
    classes = result.schema.classes
    table = pl.DataFrame(
        {"prediction": [str(label) for label in labels]}
        | {f"probability_{label}": probabilities[:, place] for place, label in enumerate(classes)}
    )
    if out is not None:
        write_file(out, table.write_csv().encode(), force=force)
    if json:
        rows = {"predictions": labels.tolist(), "probabilities": probabilities.tolist()}
        print_json({"rows": len(labels), "classes": classes, **(rows if out is None else {"out": str(out)})})
    elif out is None:
        sys.stdout.write(table.write_csv())
    else:
        print(f"Wrote {len(labels):,} predictions to {out}.")


def check(run: Path, /, *, data: Path | None = None, json: Json = False) -> int:
    """Derive a run's claims again from its evidence and weights. Exits 1 if anything disagrees.

    Args:
        run: The run folder.
        data: The data that the run was fitted on, to count its mistakes again.
    """
    found = check_run(run, data)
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
        print("Passed. The claims follow from the evidence, and the weights are the certified ones.")
        print(f"{counted}\n\n{summarise(found.certificate)}")
    else:
        print("FAILED. Do not rely on this certificate.", *found.problems, sep="\n- ")
    return 0 if found else 1
