"""Time and memory to read, screen and encode a table of 50 columns. Run it on an idle machine.

python benchmarks/reading.py
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from processes import measured

import riskcert as rc
from riskcert.data.checks.screening import screen
from riskcert.data.encoding import encode
from riskcert.data.learning import learn_schema


def write(path: Path, rows: int) -> None:
    """Forty measurements, one in twenty of them missing, nine categories and a label."""
    rng = np.random.default_rng(0)
    numbers = {
        f"x{i}": rng.normal(50, 10, rows).round(2) + np.where(rng.random(rows) < 0.05, np.nan, 0)
        for i in range(40)
    }
    levels = {
        name: pl.Series(["north", "east", "south", "west"])[rng.integers(4, size=rows)]
        for name in "abcdefghiy"
    }
    frame = pl.DataFrame(numbers | levels).fill_nan(None)
    frame.write_parquet(path) if path.suffix == ".parquet" else frame.write_csv(path)


def read_and_encode(path: Path) -> float:
    started = time.perf_counter()
    data = rc.read(path, target="y")
    screen(data)
    encode(data.inputs, learn_schema(data, np.arange(data.units), 3000))
    return time.perf_counter() - started


def main() -> None:
    print("| File | Rows | Seconds | GB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for suffix in ("csv", "parquet"):
            for rows in (100_000, 1_000_000):
                measured(__file__, path := Path(folder, f"table.{suffix}"), rows)
                runs = sorted((measured(__file__, path) for _ in range(3)), key=lambda run: run["seconds"])
                print(f"| {suffix} | {rows:,} | {runs[1]['seconds']:.1f} | {runs[1]['gb']:.2f} |", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [path, rows]:
            print(json.dumps(write(Path(path), int(rows)) or {}))
        case [path]:
            print(json.dumps({"seconds": read_and_encode(Path(path))}))
        case _:
            main()
