"""Measure how often each guard refuses honest data, as docs/reference/results.md reports.

    python benchmarks/guards.py DATA [--runs 250]

DATA holds adult/adult.data, and flchain, framingham and support as tables/NAME.csv. Each trial takes
a random number of rows and a random choice of columns from one table, so that many are small or coarse.
"""

import argparse
import tomllib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

import riskcert as rc
from riskcert.data.checks.copies import copied_rows, copied_scores
from riskcert.data.checks.ids import doubtful_ids, with_unit
from riskcert.data.checks.leakage import suspect_inputs
from riskcert.data.checks.new_rows import NewRows, profile_of
from riskcert.data.checks.overlap import seen_before, traces_of
from riskcert.data.checks.values import misread_labels, misread_numbers
from riskcert.data.encoding import encode, missing_cells
from riskcert.data.learning import learn_schema, units_to_set_aside
from riskcert.data.units import Units


def tables(folder: Path) -> dict[str, pl.DataFrame]:
    """Read each table, with its target as `y`, and with no column that is known only afterwards."""
    names = tomllib.loads(Path(__file__).with_name("adult.toml").read_text())["names"]
    adult = pl.read_csv(folder / "adult/adult.data", has_header=False, new_columns=names, infer_schema=False)
    read = {"Adult": adult.drop_nulls().rename({"income": "y"})}
    for title, name, target, later in (
        ("flchain", "flchain", "death", ["futime", "chapter"]),
        ("Framingham", "framingham", "chd5", []),
        ("SUPPORT2", "support", "died180", []),
    ):
        table = pl.read_csv(folder / f"tables/{name}.csv", infer_schema=False)
        read[title] = table.drop(later).rename({target: "y"})
    return read


def refusals(table: pl.DataFrame, rng: np.random.Generator) -> Iterator[tuple[str, bool]]:
    """Try each guard on one random part of a table, and on a further part as the new rows."""
    inputs = [name for name in table.columns if name not in ("y", "pid")]
    kept = rng.choice(inputs, rng.integers(1, len(inputs) + 1), replace=False).tolist()
    table = table.select(*kept, *(set(table.columns) - set(inputs)))[rng.permutation(len(table))]
    size, new_size = (int(np.exp(rng.uniform(np.log(least), np.log(len(table) / 2)))) for least in (100, 1))
    data = rc.read(table[:size], target="y")
    if len(data.schema.classes) < 2:
        return
    data = with_unit(data, is_private=False)
    yield "A doubtful id", any(doubtful_ids(data))
    yield "Copied rows", any(copied_rows(data))
    yield "A column that gives the outcome away", bool(suspect_inputs(data))
    yield "Labels that are spelt alike", any(misread_labels(data))
    codes = (
        text for column in data.schema.inputs.columns for text in misread_numbers(data.inputs, column, ())
    )
    yield "A code for a missing value", any(codes)
    schema = learn_schema(data, np.arange(size), units_to_set_aside(size))
    encoded = encode(data.inputs, schema)
    scores = 1 / (1 + np.exp(-encoded.T @ (data.labels - data.labels.mean()) @ encoded.T / size * 10))
    yield "Copied scores", any(copied_scores(scores.round(rng.integers(2, 8)).astype(float), data))
    seen = [name for name, rows in missing_cells(data.inputs, schema).items() if rows[: size * 7 // 10].any()]
    new = rc.read(table[size : size + new_size], target="y", classes=data.schema.classes)
    rows = NewRows(new.inputs, schema, seen, profile_of(data.inputs, schema, seen))
    yield "New rows, in `predict`", any(rows.findings())
    old_units, new_units = (
        Units.arrange(encode(part.inputs, schema), part.labels, part.unit_of_row) for part in (data, new)
    )
    yield (
        "The run's own people, in `validate`",
        any(seen_before(new, new_units, traces_of(data, old_units, b"k"), size)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=int, default=250, help="for each table")
    options, refused, tried = parser.parse_args(), Counter(), Counter()
    for table in tables(options.data).values():
        for seed in range(options.runs):
            for guard, is_refused in refusals(table, np.random.default_rng(seed)):
                refused[guard] += is_refused
                tried[guard] += 1
    print("| Guard | Refused | Of |\n|---|---|---|")
    for guard in tried:
        print(f"| {guard} | {refused[guard]:,} | {tried[guard]:,} |")


if __name__ == "__main__":
    main()
