"""Time and memory to read, screen and encode a table, beside polars's time to read it.

Run it on an idle machine, with the names of some tables to measure only those:

python benchmarks/reading.py [long precise wide million parquet]
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from processes import measured

from riskcert.data.checks.screening import screen
from riskcert.data.encoding import encode
from riskcert.data.learning import learn_schema
from riskcert.data.readers.sources import read

# Each table's format, rows, columns, and the decimal places of its numbers.
TABLES = {
    "long": ("csv", 200_000, 50, 2),
    "precise": ("csv", 200_000, 50, 15),
    "wide": ("csv", 200, 4000, 2),
    "million": ("csv", 1_000_000, 50, 2),
    "parquet": ("parquet", 1_000_000, 50, 2),
}


def write(path: Path, rows: int, columns: int, places: int) -> None:
    """Four columns in five are measurements, with one value in twenty missing. The rest are categories."""
    rng = np.random.default_rng(0)
    numbers = {
        f"x{i}": rng.normal(50, 10, rows).round(places) + np.where(rng.random(rows) < 0.05, np.nan, 0)
        for i in range(columns * 4 // 5)
    }
    wards = pl.Series(["north", "east", "south", "west"])
    levels = {f"c{i}": wards[rng.integers(4, size=rows)] for i in range(columns // 5 - 1)}
    frame = pl.DataFrame(numbers | levels | {"y": rng.integers(2, size=rows)}).fill_nan(None)
    frame.write_parquet(path) if path.suffix == ".parquet" else frame.write_csv(path)


def read_and_encode(path: Path) -> None:
    data = read(path, target="y")
    screen(data)
    encode(data.inputs, learn_schema(data, np.arange(data.units), 3000))


def timed(reader: str, path: Path) -> dict[str, float]:
    work = {"riskcert": read_and_encode, "csv": pl.read_csv, "parquet": pl.read_parquet}[reader]
    started, used = time.perf_counter(), time.process_time()
    work(path)
    return {"seconds": time.perf_counter() - started, "cpu": time.process_time() - used}


def medians(reader: str, path: Path) -> dict[str, float]:
    runs = [measured(__file__, "--time", reader, path) for _ in range(3)]
    return {key: float(np.median([run[key] for run in runs])) for key in runs[0]}


def main(names: list[str]) -> None:
    print("| File | Rows | Columns | Decimals | Seconds | Times polars's | In processor time | GB |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            suffix, rows, columns, places = TABLES[name]
            measured(__file__, "--write", name, path := Path(folder, f"table.{suffix}"))
            ours, theirs = medians("riskcert", path), medians(suffix, path)
            ratios = " | ".join(f"{ours[key] / theirs[key]:.1f}" for key in ("seconds", "cpu"))
            size = f"{suffix} | {rows:,} | {columns:,} | {places}"
            print(f"| {size} | {ours['seconds']:.1f} | {ratios} | {ours['gb']:.2f} |", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--write", name, path]:
            print(json.dumps(write(Path(path), *TABLES[name][1:]) or {}))
        case ["--time", reader, path]:
            print(json.dumps(timed(reader, Path(path))))
        case names:
            main(names or list(TABLES))
