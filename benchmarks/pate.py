"""PATE beside DP-SGD, as docs/reference/results.md reports it.

    python benchmarks/pate.py DATA [--runs 3]

DATA holds mnist/ and adult/. The last 1,000 of MNIST's test images, and the last half of adult.test, are for
scoring. The others are the public pool.
"""

import argparse
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import riskcert as rc
from riskcert.data.dataset import take_rows


def cases(folder: Path) -> Iterator[tuple[str, rc.Dataset, Any, dict[str, Any]]]:
    def parts(test: rc.Dataset, public: int) -> dict[str, rc.Dataset]:
        first, rest = np.split(np.arange(len(test)), [public])
        return {"public": take_rows(test, first), "test": take_rows(test, rest)}

    mnist, budget = rc.read(folder / "mnist", classes=range(10)), {"epsilon": 3, "delta": 1e-5}
    assert mnist.default_test is not None
    yield (
        "MNIST | PATE, 250 linear teachers",
        mnist,
        rc.PATE(**budget, teachers=250),
        parts(mnist.default_test, 9000),
    )
    schema = Path(__file__).with_name("adult.toml")
    adult, test = (rc.read(folder / "adult" / name, schema=schema) for name in ("adult.data", "adult.test"))
    halves = parts(test, len(test) // 2)
    yield "Adult | PATE, boosted trees", adult, rc.PATE(**budget, teacher="trees"), halves
    yield "Adult | DP-SGD", adult, rc.DPSGD(**budget), {"test": halves["test"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    print(
        "| Data | Method | Teachers | Queries | Test accuracy | Range | Bound | Seconds |\n"
        + "|---" * 8
        + "|"
    )
    for title, data, method, arguments in cases(options.data):
        started = time.perf_counter()
        found = [
            rc.fit(data, method, seed=seed, insecure_noise=True, **arguments).certificate
            for seed in range(options.runs)
        ]
        seconds, votes = (time.perf_counter() - started) / options.runs, found[0].evidence.privacy.votes
        right, bound = (
            sorted(1 - c.test_error for c in found),
            statistics.median(c.error_bound for c in found),
        )
        asked = "- | -" if votes is None else f"{votes.teachers} | {votes.queries}"
        accuracy = f"{statistics.median(right):.1%} | {right[0]:.1%} to {right[-1]:.1%}"
        print(f"| {title} | {asked} | {accuracy} | {bound:.4f} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
