"""Measure the bounds, times and memory that docs/reference/results.md reports. Run it on an idle machine.

    python benchmarks/certificates.py DATA [--fashion FOLDER] [--cifar FOLDER] [--runs 3] [--only REGEX]

DATA holds mnist/ (IDX files), adult/ (adult.data and adult.test), and flchain and support as
tables/NAME.csv and tables/NAME.toml.
"""

import argparse
import re
import statistics
import tempfile
from pathlib import Path
from typing import Any

from processes import measured


def cases(data: Path, fashion: Path | None, cifar: Path | None) -> dict[str, list[object]]:
    adult = ["--schema", Path(__file__).with_name("adult.toml"), "--test", data / "adult/adult.test"]
    sources: dict[str, list[object]] = {
        "MNIST": [data / "mnist"],
        "flchain": [data / "tables/flchain.csv", "--schema", data / "tables/flchain.toml"],
        "SUPPORT2": [data / "tables/support.csv", "--schema", data / "tables/support.toml"],
        "Adult": [data / "adult/adult.data", *adult],
    } | {name: [folder] for name, folder in (("Fashion-MNIST", fashion), ("CIFAR-10", cifar)) if folder}
    digits = ["--classes", ",".join(map(str, range(10)))]
    routes = ("pac-bayes --prior private", "pac-bayes --prior data-free", "hold-out")
    commands = [
        *(("MNIST", route) for route in (*routes, "pac-bayes --prior split")),
        *(("Fashion-MNIST", route) for route in routes),
        *(("MNIST", f"{route} --model cnn") for route in routes),
        *(("CIFAR-10", f"{route} --features facebook/dinov2-small --image-size 168") for route in routes),
        *((name, route) for name in ("flchain", "SUPPORT2", "Adult") for route in ("pac-bayes", *routes)),
        ("Adult", "hold-out --model splines"),
        ("Adult", "hold-out --model trees"),
        ("flchain", "gibbs --sampler metered"),
        ("flchain", "dp-sgd --epsilon 1 --delta 1e-5 --hold-out 0"),
        ("MNIST", "dp-sgd --epsilon 3 --delta 1e-5"),
        ("MNIST", "dp-sgd --epsilon 3 --delta 1e-5 --model cnn"),
        *(
            (name, "dp-sgd --epsilon 3 --delta 1e-5 --features scattering")
            for name in ("MNIST", "Fashion-MNIST")
        ),
        *((name, "dp-sgd --epsilon 1 --delta 1e-5") for name in ("flchain", "Adult")),
    ]
    return {
        f"{name} | `{command}`": [*command.split(), *sources[name], *digits * ("MNIST" in name)]
        for name, command in commands
        if name in sources
    }


def run_once(arguments: list[object], seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        return measured(
            "-m", "riskcert", "fit", *arguments, "--out", folder, "--seed", seed, "--insecure-noise", "--json"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--fashion", type=Path, help="a folder of Fashion-MNIST's IDX files")
    parser.add_argument("--cifar", type=Path, help="CIFAR-10 as train/CLASS/*.jpg and test/CLASS/*.jpg")
    parser.add_argument("--runs", type=int, default=3, help="seeds 0, 1, ... are used")
    parser.add_argument("--only", default="", help="run the rows that match this")
    options = parser.parse_args()
    print("| Data | `riskcert fit` | Bound | Range | Units | Their error | Test error | Seconds | GB |")
    print("|---|---|---|---|---|---|---|---|---|")
    for title, arguments in cases(options.data, options.fashion, options.cifar).items():
        if not re.search(options.only, title):
            continue
        runs = sorted(
            (run_once(arguments, seed) for seed in range(options.runs)), key=lambda r: r["error_bound"]
        )
        middle = runs[len(runs) // 2]
        tested = (
            "-" if middle["test_error"] is None else f"{statistics.median(r['test_error'] for r in runs):.4f}"
        )
        print(
            f"| {title} | {middle['error_bound']:.4f} | {runs[0]['error_bound']:.4f} to "
            f"{runs[-1]['error_bound']:.4f} | {middle['units']:,} | {middle['measured_error']:.4f} | "
            f"{tested} | {statistics.median(r['seconds'] for r in runs):.0f} | "
            f"{max(r['gb'] for r in runs):.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
