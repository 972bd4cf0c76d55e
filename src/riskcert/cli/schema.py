"""The verb `schema`."""

from pathlib import Path

from riskcert.cli.destinations import reserve_file
from riskcert.cli.flags import Force, Json, TableLayout
from riskcert.cli.output import print_json, say
from riskcert.data.checks.screening import require_classes
from riskcert.data.drafting import draft_schema
from riskcert.data.readers.sources import read
from riskcert.data.tables.table import Table
from riskcert.errors import InputError, warn_of
from riskcert.workflows.runs.store import write_file


def schema(
    data: Path,
    /,
    *,
    target: str,
    unit: str | None = None,
    ignore: list[str] | None = None,
    layout: TableLayout = TableLayout(),
    seed: int | None = None,
    out: Path | None = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Draft a schema to confirm against the codebook. The draft shows values from the data: keep it private.

    Args:
        data: A table.
        target: The column to predict.
        unit: The column that says whose row each is, where one person has several.
        ignore: A column that is not an input. Repeat the option for several.
        seed: The seed that `fit` will get, if any, which decides the rows that the draft is taken from.
        out: The TOML file to write. Without it, the draft goes to standard output.
    """
    if out is not None:
        reserve_file(out, [data], force=force)
    dataset = read(data, target=target, unit=unit, ignore=ignore or (), **layout.options())
    if not isinstance(dataset.inputs, Table):
        raise InputError(f"{data} holds images or arrays, which need no schema. Give it to fit as it is.")
    require_classes(dataset)
    draft = draft_schema(dataset, dataset.inputs, ignore or (), seed)
    warn_of(draft.warnings)
    if out is not None:
        write_file(out, draft.text.encode(), force=force)
    if json:
        print_json({"schema": draft.text, "warnings": draft.warnings, "out": out})
    elif out is None:
        say(draft.text, end="")
    else:
        say(f"Wrote {out}. Check every line of it against the codebook.")
