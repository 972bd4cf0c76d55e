"""Each clipping path beside those that would stand in for it, on the workloads of speed.py.

    OMP_NUM_THREADS=1 python benchmarks/clipping.py [--only TEXT] [--rounds 5]

It prints the median CPU time of a whole DP-SGD step, in milliseconds. The paths take turns.
"""

import argparse
import statistics
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from unittest import mock

import torch
from torch import nn
from workloads import WORKLOADS, Workload

import riskcert as rc
from riskcert.engine.clipping.clipper import Clipper
from riskcert.engine.clipping.per_unit import IsolatedGradients


def inapplicable(*_: object) -> None:
    """Answer that the model does not suit the path. A mock would add its own time to each step."""


def refuse(*_: object) -> None:
    raise RuntimeError("This path is switched off.")


# From the quickest: each path, the name that `loop.path` gives it, and the patch that switches it off.
PATHS = {
    "dense": ("dense", mock.patch.object(Clipper, "_dense_loss", inapplicable)),
    "one-pass": ("one-pass", mock.patch.object(Clipper, "_plain_layers", inapplicable)),
    "intercepted": ("vmap", mock.patch.object(IsolatedGradients, "_intercepted", refuse)),
    "listed": ("vmap", mock.patch.object(IsolatedGradients, "_listed", refuse)),
    "loop": ("loop", None),
}


def timer(work: Workload, path: str) -> Callable[[], float | None]:
    """Make a function that times a step on one path, or gives None if the model cannot take that path."""
    model, loss = work.build().train(), nn.CrossEntropyLoss(reduction="none")
    optimiser = torch.optim.SGD(model.parameters(), 0.01)
    budget = {"noise_multiplier": 1, "delta": 1e-7, "epochs": 100, "batch_size": work.batch_size}
    loop = rc.PrivateLoop(model, loss, *work.data(), **budget, seed=0, insecure_noise=True)
    steps = iter(loop)

    def seconds() -> float | None:
        with ExitStack() as patches:
            for _, switch in list(PATHS.values())[: list(PATHS).index(path)]:
                patches.enter_context(switch)
            started, count = time.process_time(), 0
            while (taken := time.process_time() - started) < 0.1:
                next(steps)
                optimiser.step()
                count += 1
        return taken / count if loop.path == PATHS[path][0] else None

    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the workloads whose names contain this text")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(torch.cpu.get_capabilities()["cpu_name"], end="\n\n")
    print(f"| Model | {' | '.join(PATHS)} |\n|{'---|' * (len(PATHS) + 1)}")
    for name in (name for name in WORKLOADS if options.only in name):
        timers = {path: timer(WORKLOADS[name], path) for path in PATHS}
        timers = {path: seconds for path, seconds in timers.items() if seconds()}  # which also warms them up
        rounds = [{path: seconds() for path, seconds in timers.items()} for _ in range(options.rounds)]
        cells = [
            f"{1000 * statistics.median(times[path] for times in rounds):,.1f}" if path in timers else "-"
            for path in PATHS
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
