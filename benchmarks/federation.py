"""Measure DP-FTRL, federations and secret votes, as docs/reference/results.md reports them.

    python benchmarks/federation.py DATA [--runs 3] [--only ftrl|sites|clients|votes]

DATA holds mnist/ (IDX files), tables/flchain.csv and tables/flchain.toml.
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl
from processes import measured

import riskcert as rc
from riskcert.engine.features.computing import apply_features


@cache
def digits(data: Path) -> list[rc.Dataset]:
    training = rc.read(data / "mnist", classes=range(10))
    parts = (training, training.default_test)
    return [rc.Dataset.from_arrays(apply_features("upright", part.inputs), part.labels) for part in parts]


def accuracies(errors: list[float]) -> str:
    return f"{1 - median(errors):.2%} | {1 - max(errors):.2%} to {1 - min(errors):.2%}"


def together(*commands: list[object]) -> list[dict]:
    with ThreadPoolExecutor(len(commands)) as pool:
        return list(pool.map(lambda own: measured("-m", "riskcert", "federate", *own, "--json"), commands))


def split_flchain(data: Path, folder: Path) -> list[Path]:
    """Three sites, and a fifth of the people for testing."""
    table = pl.read_csv(data / "tables/flchain.csv", infer_schema=False).sample(
        fraction=1, shuffle=True, seed=0
    )
    tested = len(table) // 5
    parts = [*(table[tested + site :: 3] for site in range(3)), table[tested:], table[:tested]]
    paths = [folder / f"{name}.csv" for name in ("a", "b", "c", "pooled", "test")]
    for part, path in zip(parts, paths, strict=True):
        part.write_csv(path)
    return paths


def ftrl(data: Path, folder: Path, runs: int) -> None:
    (training, test), budget = digits(data), {"epsilon": 3, "delta": 1e-5}
    methods = {
        "DP-SGD": rc.DPSGD(**budget),
        **{f"DP-FTRL, {name}": rc.DPFTRL(**budget, noise=name) for name in ("buffered", "banded", "tree")},
        "No sampling: the same batches, independent noise": rc.DPFTRL(**budget, noise="banded", bands=1),
        "No sampling: DP-SGD on full batches": rc.DPSGD(**budget, batch_size=training.units),
    }
    print("| Method | Test accuracy | Range |\n|---|---|---|")
    for title, method in methods.items():
        errors = [
            rc.fit(training, method, test=test, seed=seed, insecure_noise=True).certificate.test_error
            for seed in range(runs)
        ]
        print(f"| {title} | {accuracies(errors)} |", flush=True)


def sites(data: Path, folder: Path, runs: int) -> None:
    *own, pooled, test = split_flchain(data, folder)
    shared = ["--schema", data / "tables/flchain.toml", "--epsilon", 1, "--delta", 1e-5]
    rest = ["--test", test, "--out", folder / "run", "--force"]
    members = [["site", path, "--name", path.stem, *shared] for path in own]
    found = {
        "Pooled DP-SGD": [
            measured("-m", "riskcert", "fit", "dp-sgd", pooled, *shared, *rest, "--json") for _ in range(runs)
        ],
        "Three sites": [together(["server", "--sites", 3, *shared, *rest], *members)[0] for _ in range(runs)],
    }
    print("| Training | Test accuracy | Range | Bound | Seconds |\n|---|---|---|---|---|")
    for title, claims in found.items():
        bound, seconds = (median(run[key] for run in claims) for key in ("error_bound", "seconds"))
        print(
            f"| {title} | {accuracies([run['test_error'] for run in claims])} | {bound:.4f} | {seconds:.0f} "
            "|",
            flush=True,
        )


def clients(data: Path, folder: Path, runs: int) -> None:
    training, test = digits(data)
    print("| Algorithm | Epsilon | Test accuracy | Bound | Seconds |\n|---|---|---|---|---|")
    for algorithm in ("dp-fedavg", "dp-ftrl"):
        for epsilon in (0.5, 1, 3, 8):
            method, started = (
                rc.Federation(epsilon=epsilon, delta=1e-5, algorithm=algorithm),
                time.perf_counter(),
            )
            found = rc.federate(
                training, method, clients=1000, test=test, seed=0, insecure_noise=True
            ).certificate
            print(
                f"| `{algorithm}` | {epsilon} | {1 - found.test_error:.2%} | {found.error_bound:.3f} | "
                f"{time.perf_counter() - started:.0f} |",
                flush=True,
            )


def votes(data: Path, folder: Path, runs: int) -> None:
    first, second, *_, test = split_flchain(data, folder)
    pl.read_csv(test, infer_schema=False).head(200).write_csv(queries := folder / "queries.csv")
    print("| Voters' model | Seconds a query | Labels equal to the plaintext vote |\n|---|---|---|")
    for model in ("linear", "mlp"):
        plain, voters = [], []
        for index, path in enumerate((first, second), 1):
            result = rc.fit(
                rc.read(path, schema=data / "tables/flchain.toml"), rc.HoldOut(), model=model, seed=0
            )
            result.save(run := folder / f"{model}-{index}")
            plain.append(result.predict(queries).astype(int))
            voters.append(["capc", "--index", index, "--run", run, "--no-noise"])
        asked = together(
            ["capc", "--index", 0, "--queries", queries, "--out", folder / f"{model}.csv"], *voters
        )[0]
        equal = int((pl.read_csv(asked["out"])["label"].to_numpy() == np.minimum(*plain)).sum())
        print(f"| `{model}` | {asked['seconds_per_query']:.3f} | {equal} of 200 |", flush=True)


def main() -> None:
    tables = {table.__name__: table for table in (ftrl, sites, clients, votes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", choices=tables)
    options = parser.parse_args()
    for name in [options.only] if options.only else tables:
        with tempfile.TemporaryDirectory() as folder:
            tables[name](options.data, Path(folder), options.runs)
        print()


if __name__ == "__main__":
    main()
