"""Compare a loop's untuned settings: clip="auto" with a grid, and a metered loop with the built-in prior.

    python benchmarks/own_loops.py DATA [--runs 3]

DATA holds mnist/ (IDX files) and adult/ (adult.data and adult.test). The grid's search is not charged.
"""

import argparse
import gzip
import statistics
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

import riskcert as rc
from riskcert.data.encoding import encode

GRID = (0.03, 0.1, 0.3, 1, 3, 10, 30)
OPTIMISERS = {"SGD at 0.5": (torch.optim.SGD, 0.5), "Adam at 0.01": (torch.optim.Adam, 0.01)}
Pair = tuple[torch.Tensor, torch.Tensor]


class Task(NamedTuple):
    training: Pair
    test: Pair
    widths: tuple[int, int, int]


def digits(folder: Path) -> Task:
    def part(name: str, rows: int) -> Pair:
        images, labels = (
            torch.tensor(
                np.frombuffer(gzip.decompress((folder / f"{name}-{kind}-ubyte.gz").read_bytes()), np.uint8)
            )
            for kind in ("images-idx3", "labels-idx1")
        )
        pixels = images[16:].view(-1, 1, 28, 28)[:rows] / 255
        return nn.functional.avg_pool2d(pixels, 2).flatten(1), labels[8:][:rows].long()

    return Task(part("train", 20_000), part("t10k", 10_000), (196, 64, 10))


def adult(folder: Path) -> Task:
    def part(name: str) -> Pair:
        data = rc.read(folder / name, schema=Path(__file__).with_name("adult.toml"))
        return torch.tensor(encode(data.inputs, data.schema)), torch.tensor(data.labels)

    training = part("adult.data")
    return Task(training, part("adult.test"), (training[0].shape[1], 32, 2))


def network(task: Task, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    inputs, hidden, classes = task.widths
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, classes))


def metered_bounds(task: Task, seed: int) -> tuple[float, float]:
    """Give the bounds of the built-in private prior and of a loop, from the same starting weights."""
    model, data = network(task, seed), rc.Dataset.from_arrays(*task.training)
    built_in = rc.fit(data, rc.PACBayes(prior="private"), model=model, seed=seed)
    loop = rc.MeteredLoop(model, nn.CrossEntropyLoss(reduction="none"), *task.training, seed=seed)
    optimiser = loop.optimiser()
    for _ in loop:
        optimiser.step()
    return built_in.certificate.error_bound, loop.certify().certificate.error_bound


def accuracy(task: Task, optimiser_name: str, clip: Any, seed: int) -> float:
    model, (kind, rate) = network(task, seed), OPTIMISERS[optimiser_name]
    optimiser, loss = kind(model.parameters(), rate), nn.CrossEntropyLoss(reduction="none")
    settings: dict[str, Any] = {"epsilon": 3, "delta": 1e-5, "steps": 400, "batch_size": 256, "clip": clip}
    for _ in rc.PrivateLoop(model, loss, *task.training, **settings, seed=seed, insecure_noise=True):
        optimiser.step()
    rows, labels = task.test
    return 100 * (model(rows).argmax(1) == labels).double().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args()
    clips = (*GRID, "auto")
    print("| Task | Optimiser | " + " | ".join(map(str, clips)) + " |\n" + "|---" * (2 + len(clips)) + "|")
    tasks = {"MNIST": digits(given.data / "mnist"), "Adult": adult(given.data / "adult")}
    for name, task in tasks.items():
        for optimiser in OPTIMISERS:
            means = (
                statistics.mean(accuracy(task, optimiser, clip, seed) for seed in range(given.runs))
                for clip in clips
            )
            print(
                f"| {name} | {optimiser} | " + " | ".join(f"{mean:.1f}" for mean in means) + " |", flush=True
            )
    print("\n| Task | Built-in prior | Metered loop |\n|---|---|---|")
    for name, task in tasks.items():
        # A process for each loop, since loops on the same rows in one process pay for a choice among them.
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            bounds = zip(*pool.map(partial(metered_bounds, task), range(given.runs)), strict=True)
        print(f"| {name} | " + " | ".join(f"{statistics.mean(each):.4f}" for each in bounds) + " |")


if __name__ == "__main__":
    main()
