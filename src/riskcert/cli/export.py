"""The verb `export`."""

from pathlib import Path

from riskcert.cli.destinations import reserve_file
from riskcert.cli.flags import Force, Ids, Json
from riskcert.cli.output import print_json, say
from riskcert.exports.formats import Format, format_of
from riskcert.workflows.runs.files import RUN_FILES
from riskcert.workflows.runs.result import certified_model, load


def export(
    run: Path,
    /,
    *,
    out: Path,
    format: Format | None = None,
    table: str | None = None,
    ids: Ids = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Write a run's model, with its encoding and its threshold, as a file that needs no Python.

    Args:
        run: The run folder.
        out: The file to write.
        format: `onnx` is a graph, `sql` a query for SQLite and PostgreSQL, and `html` a calculator page. By
            default, it is what the name of the file ends with.
        table: The table or view that the query reads.
        ids: A column for the query to copy, after the probabilities. Repeat the option for several.
    """
    name = format_of(out, format)
    reserve_file(out, [run / file for file in RUN_FILES], force=force)
    result = load(run)
    result.export(out, format=format, table=table, ids=ids or (), force=force)
    sha256, doubts = certified_model(result).sha256, result.certificate.doubts
    if json:
        print_json({"doubts": doubts, "format": name, "certificate_sha256": sha256, "out": out})
        return
    if doubts:
        say("In doubt. The export says why its claims may be void.", *doubts, sep="\n- ")
    say(f"Wrote {out}. The SHA-256 of its certificate is {sha256}.")
