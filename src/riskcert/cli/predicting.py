"""The verb `predict`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import polars as pl
from cyclopts import Parameter

from riskcert.cli.output import Force, Json, LayoutFlags, TableLayout, print_json
from riskcert.data.dataset import Inputs, table_of
from riskcert.data.images import ImageFiles
from riskcert.data.sources import read_inputs
from riskcert.errors import InputError
from riskcert.workflows.run_files import CERTIFICATE, HASHED
from riskcert.workflows.store import require_free_file, require_other_file, write_file


def predict(
    run: Path,
    data: Path,
    /,
    *,
    out: Path | None = None,
    ids: Annotated[list[str] | None, Parameter(name="--id")] = None,
    layout: LayoutFlags = TableLayout(),
    backbone: str | None = None,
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
        ids: A column to copy into the CSV, after the probabilities. Repeat the option for several.
        backbone: Where the run's pretrained backbone now is, if it has moved.
        seed: Makes a randomised classifier's draws repeatable, for tests.
    """
    if out is not None:
        require_other_file(out, [data, *(run / name for name in (CERTIFICATE, *HASHED))])
        require_free_file(out, force=force)
    from riskcert.workflows.result import load  # torch is slow to import

    result = load(run, backbone=backbone)
    inputs, classes = read_inputs(data, result.schema, layout), result.schema.classes
    carried = _carried(inputs, ids or ())
    labels, probabilities = result.predictor(inputs, seed=seed)
    columns = [pl.Series("prediction", labels.astype(str))]
    columns += [
        pl.Series(f"probability_{label}", probabilities[:, place]) for place, label in enumerate(classes)
    ]
    text = _safe_csv(columns, carried)
    if out is not None:
        # Without the mark, Excel would garble any letter beyond ASCII.
        write_file(out, text.encode("utf-8" if text.isascii() else "utf-8-sig"), force=force)
    if json:
        rows = {"predictions": labels.tolist(), "probabilities": probabilities.tolist()}
        named = {"ids": {column.name: column.to_list() for column in carried}} if carried else {}
        print_json(
            {"rows": len(labels), "classes": classes, **(rows | named if out is None else {"out": str(out)})}
        )
    elif out is None:
        sys.stdout.write(text)
    else:
        print(f"Wrote {len(labels):,} predictions to {out}.")


def _carried(inputs: Inputs, names: Sequence[str]) -> list[pl.Series]:
    if (table := table_of(inputs)) is not None:
        return [table.column(name) for name in dict.fromkeys(table.column(name).name for name in names)]
    if names:
        raise InputError("This data has no columns to copy. Leave out --id.")
    if not isinstance(inputs, ImageFiles):
        return []
    return [pl.Series("path", [str(path).encode(errors="replace").decode() for path in inputs.paths])]


def _safe_csv(columns: list[pl.Series], carried: list[pl.Series]) -> str:
    taken = {column.name for column in columns}
    columns = columns + [c.alias(f"input_{c.name}") if c.name in taken else c for c in carried]
    names = _as_text(pl.Series([column.name for column in columns]))
    safe = [_as_text(column) if column.dtype == pl.String else column for column in columns]
    return pl.DataFrame(dict(zip(names, safe, strict=True))).write_csv()


def _as_text(cells: pl.Series) -> pl.Series:
    """An apostrophe keeps a spreadsheet from running a cell as a formula. Plain numbers need none."""
    is_formula = cells.str.contains(r"^\s*[-=+@]") & ~cells.str.contains(r"^[-+]?\d+(\.\d+)?$")
    return cells.zip_with(~is_formula, "'" + cells)
