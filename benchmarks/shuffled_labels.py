"""Shuffle a table's labels, and compare each route's bound with its predictor's true error.

    python benchmarks/shuffled_labels.py TABLE SCHEMA [--runs 20]

A shuffled label is independent of its row, so the true error is 1 - sum over classes of
P(predicted class) P(class).
"""

import argparse
import tomllib
from pathlib import Path

import numpy as np
import polars as pl

import riskcert as rc

METHODS = {
    **{
        f"pac-bayes --prior {prior}": rc.PACBayes(prior=prior)
        for prior in ("auto", "data-free", "split", "private")
    },
    "hold-out": rc.HoldOut(),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("schema", type=Path)
    parser.add_argument("--runs", type=int, default=20)
    options = parser.parse_args()
    table = pl.read_csv(options.table, infer_schema=False)
    target = tomllib.loads(options.schema.read_text())["target"]
    print(
        "| `riskcert fit` | Lowest bound | Least margin over the true error | Violations |\n|---|---|---|---|"
    )
    for name, method in METHODS.items():
        bounds, errors = np.empty(options.runs), np.empty(options.runs)
        for seed in range(options.runs):
            data = rc.read(table.with_columns(table[target].shuffle(seed)), schema=options.schema)
            result = rc.fit(data, method, seed=seed)
            predicted = result.predict(data)
            right = [
                np.mean(predicted == c) * np.mean(data.labels == k) for k, c in enumerate(data.schema.classes)
            ]
            bounds[seed], errors[seed] = result.certificate.error_bound, 1 - sum(right)
        margins = bounds - errors
        print(
            f"| `{name}` | {bounds.min():.4f} | {margins.min():+.4f} | "
            f"{(margins < 0).sum()} of {options.runs} |"
        )


if __name__ == "__main__":
    main()
