"""Print and save results: as text, as JSON, or as CSV that is safe to open in a spreadsheet."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from riskcert.data.dataset import Inputs, table_of
from riskcert.data.images import ImageFiles
from riskcert.errors import InputError, escaped
from riskcert.report.risk import estimates
from riskcert.theory.certificate.certificate import Certificate
from riskcert.workflows.runs.certification import Certification
from riskcert.workflows.runs.files import REPORT
from riskcert.workflows.runs.store import write_file


def finish(result: Certification, out: Path | None, *, force: bool, json: bool, heading: str = "") -> None:
    """Save the result if `out` is given, and print its summary as text or as JSON."""
    if out is not None:
        result.save(out, force=force)
    if json:
        earlier = result.certificate.evidence.validates
        beside = {} if earlier is None else {"original": earlier.model_dump()}
        print_json(claims_as_json(result.certificate) | beside | {"run": out})
    elif out is None:
        say(f"{heading}{result}\n\nNothing was saved. Add --out RUN to keep the run and its report.")
    else:
        say(f"{heading}{result}\n\nSaved in {out}. The assumptions are in {out / REPORT}.")


def claims_as_json(certificate: Certificate) -> dict[str, object]:
    """Give a certificate's claims, after what a reader must know first."""
    wrong = () if certificate.risk is None else certificate.risk.miscalibrated
    return {
        "doubts": certificate.doubts,
        **({} if certificate.evidence.validates is None else {"goal": certificate.goal}),
        "miscalibrated": [group.model_dump() for group in wrong],
        **certificate.claims.model_dump(),
        "estimates": estimates.as_json(certificate.evidence),
    }


def say(*parts: object, sep: str = " ", end: str = "\n") -> None:
    """Print results, in which a user's names and cells stay text."""
    print(escaped(sep.join(map(str, parts))), end=end)


def print_json(content: Mapping[str, object]) -> None:
    print(json.dumps(content, indent=2, allow_nan=False, default=os.fspath))


def write_csv(path: Path, text: str, *, force: bool) -> None:
    """Write rows that are about people, for their owner alone."""
    # Without the mark, Excel would garble any letter beyond ASCII.
    write_file(path, text.encode("utf-8" if text.isascii() else "utf-8-sig"), force=force)


def carried_columns(inputs: Inputs, names: Sequence[str]) -> list[pl.Series]:
    """Pick the input columns to copy into a CSV: those named, or the paths of image files."""
    if (table := table_of(inputs)) is not None:
        return [table.column(name) for name in dict.fromkeys(table.column(name).name for name in names)]
    if names:
        raise InputError("This data has no columns to copy. Leave out --id.")
    if not isinstance(inputs, ImageFiles):
        return []
    return [pl.Series("path", [str(path).encode(errors="replace").decode() for path in inputs.paths])]


def image_paths(inputs: Inputs) -> Sequence[Path]:
    return inputs.paths if isinstance(inputs, ImageFiles) else ()


def safe_csv(columns: list[pl.Series], carried: list[pl.Series], last: Sequence[pl.Series] = ()) -> str:
    """Join the columns into CSV text in which a spreadsheet will run no cell as a formula."""
    taken = {column.name for column in (*columns, *last)}
    columns = columns + [c.alias(f"input_{c.name}") if c.name in taken else c for c in carried] + list(last)
    names = _as_text(pl.Series([column.name for column in columns]))
    safe = [_as_text(column) if column.dtype == pl.String else column for column in columns]
    return pl.DataFrame(dict(zip(names, safe, strict=True))).write_csv()


def _as_text(cells: pl.Series) -> pl.Series:
    """Prefix an apostrophe to each cell that a spreadsheet would run as a formula, except plain numbers."""
    is_formula = cells.str.contains(r"^\s*[-=+@]") & ~cells.str.contains(r"^[-+]?\d+(\.\d+)?$")
    return cells.zip_with(~is_formula, "'" + cells)
