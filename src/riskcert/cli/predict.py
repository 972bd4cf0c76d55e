"""The verb `predict`."""

import sys
from pathlib import Path

import polars as pl

from riskcert.cli.destinations import reserve_file
from riskcert.cli.flags import Force, Ids, Json, TableLayout, VouchFlag
from riskcert.cli.output import carried_columns, image_paths, print_json, safe_csv, say, write_csv
from riskcert.data.readers.sources import read_inputs
from riskcert.errors import escaped
from riskcert.workflows.runs.files import RUN_FILES
from riskcert.workflows.runs.predictor import parts_of
from riskcert.workflows.runs.result import load
from riskcert.workflows.runs.store import require_other_file


def predict(
    run: Path,
    data: Path,
    /,
    *,
    out: Path | None = None,
    ids: Ids = None,
    layout: TableLayout = TableLayout(),
    backbone: str | None = None,
    seed: int | None = None,
    vouch: VouchFlag = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Predict each row's class. The CSV has a `prediction` column, then the class probabilities.

    If some row has no value that the model knows for an input, the column `doubts` gives the reason, and
    `missing_inputs` names the input. A file with clearly more such rows than the certified data is refused.

    Args:
        run: The run folder.
        data: Rows in the form of the training data. They need no labels. An IDX folder means its training
            images; name the t10k images file for those.
        out: The CSV file to write. Without it, the CSV goes to standard output.
        ids: A column to copy into the CSV, after the probabilities. Repeat the option for several.
        backbone: Where the run's pretrained backbone now is, if it has moved.
        seed: Makes a randomised classifier's draws repeatable, for tests.
    """
    if out is not None:
        reserve_file(out, [data, backbone, *(run / name for name in RUN_FILES)], force=force)
    result = load(run, backbone=backbone)
    inputs, classes = read_inputs(data, result.schema, layout), result.schema.classes
    if out is not None:
        stored = parts_of(result.predictor)[0].backbone
        require_other_file(out, [*image_paths(inputs), None if stored is None else stored.facts.source])
    carried = carried_columns(inputs, ids or ())
    labels, probabilities = result.predictor(inputs, seed=seed, vouch=vouch or ())
    columns = [pl.Series("prediction", labels.astype(str))]
    columns += [
        pl.Series(f"probability_{label}", probabilities[:, place]) for place, label in enumerate(classes)
    ]
    doubts, marks = result.doubts(inputs), []
    if any(doubts):
        reasons = ["; ".join(map(": ".join, row.items())) or None for row in doubts]
        marks = [
            pl.Series("doubts", reasons),
            pl.Series("missing_inputs", ["; ".join(row) or None for row in doubts]),
        ]
    text = safe_csv(columns, carried, marks)
    if out is not None:
        write_csv(out, text, force=force)
    if json:
        rows = {"predictions": labels.tolist(), "probabilities": probabilities.tolist()}
        rows |= {"doubts": doubts, "missing_inputs": list(map(list, doubts))} if marks else {}
        named = {"ids": {column.name: column.to_list() for column in carried}} if carried else {}
        print_json(
            {"rows": len(labels), "classes": classes, **(rows | named if out is None else {"out": out})}
        )
    elif out is None:
        sys.stdout.write(escaped(text) if sys.stdout.isatty() else text)
    else:
        say(f"Wrote {len(labels):,} predictions to {out}.")
