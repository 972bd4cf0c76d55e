"""Measure the bounds, times and memory that docs/results.md reports. Run it on an idle machine.

    python benchmarks/certificates.py DATA [--fashion FOLDER] [--runs 3] [--only TEXT]

DATA holds mnist/ (IDX files), tables/flchain.csv and tables/flchain.toml.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def cases(data: Path, fashion: Path | None) -> dict[str, list[str]]:
    sources = {
        "MNIST": [str(data / "mnist")],
        "flchain": [str(data / "tables/flchain.csv"), "--schema", str(data / "tables/flchain.toml")],
    } | ({} if fashion is None else {"Fashion-MNIST": [str(fashion)]})
    commands = [
        *(("MNIST", f"pac-bayes --prior {prior}") for prior in ("private", "data-free", "split")),
        ("MNIST", "hold-out"),
        *(("Fashion-MNIST", f"pac-bayes --prior {prior}") for prior in ("private", "data-free")),
        ("flchain", "pac-bayes"),
        *(("flchain", f"pac-bayes --prior {prior}") for prior in ("private", "data-free")),
        ("flchain", "hold-out"),
    ]
    return {
        f"{name} | `{command}`": ["fit", *command.split(), *sources[name]]
        for name, command in commands
        if name in sources
    }


def run_once(arguments: list[str], seed: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        command = [
            sys.executable,
            "-m",
            "riskcert",
            *arguments,
            "--out",
            folder,
            "--seed",
            str(seed),
            "--json",
        ]
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            assert process.stdout is not None
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"This failed: {' '.join(command)}")
    return json.loads(output) | {"seconds": time.perf_counter() - started, "gb": usage.ru_maxrss / 2**20}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--fashion", type=Path, help="a folder of Fashion-MNIST's IDX files")
    parser.add_argument("--runs", type=int, default=3, help="seeds 0, 1, ... are used")
    parser.add_argument("--only", default="", help="run the rows that contain this text")
    options = parser.parse_args()
    print("| Data | `riskcert fit` | Bound | Range | Units | Test error | Seconds | GB |")
    print("|---|---|---|---|---|---|---|---|")
    for title, arguments in cases(options.data, options.fashion).items():
        if options.only not in title:
            continue
        runs = sorted(
            (run_once(arguments, seed) for seed in range(options.runs)), key=lambda r: r["error_bound"]
        )
        middle = runs[len(runs) // 2]
        tested = "-" if middle["test_error"] is None else f"{middle['test_error']:.4f}"
        print(
            f"| {title} | {middle['error_bound']:.4f} | {runs[0]['error_bound']:.4f} to "
            f"{runs[-1]['error_bound']:.4f} | {middle['units']:,} | {tested} | "
            f"{statistics.median(r['seconds'] for r in runs):.0f} | {max(r['gb'] for r in runs):.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
