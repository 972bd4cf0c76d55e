"""How often the checks of starting weights refuse a new module, and how often they see a trained one.

python benchmarks/starting_weights.py [SEEDS=100]
"""

import copy
import sys
from itertools import pairwise

import torch
from torch import nn
from torch.nn import init

from riskcert.engine.network.network import Network
from riskcert.engine.network.scoring import WeightedNetwork
from riskcert.workflows.pipeline.starting_weights import module_findings, unlikely_accuracy


def mlp(*widths):
    layers = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def cnn():
    return nn.Sequential(
        nn.Unflatten(1, (1, 8, 8)),
        nn.Conv2d(1, 16, 3),
        nn.ReLU(),
        nn.Conv2d(16, 16, 3),
        nn.Flatten(),
        mlp(256, 2),
    )


SHAPES = {
    "linear, 30 inputs": (30, lambda: mlp(30, 2)),
    "linear, 300 inputs": (300, lambda: mlp(300, 2)),
    "mlp 5-16-2": (5, lambda: mlp(5, 16, 2)),
    "mlp 30-64-2": (30, lambda: mlp(30, 64, 2)),
    "mlp 60-128-64-2": (60, lambda: mlp(60, 128, 64, 2)),
    "cnn": (64, cnn),
}
OTHERS = (
    lambda: nn.LSTM(12, 24),
    lambda: nn.TransformerEncoderLayer(32, 2, 64),
    lambda: nn.Embedding(50, 8, padding_idx=0),
    lambda: nn.utils.parametrizations.weight_norm(nn.Linear(20, 40)),
)
INITIALISERS = (
    lambda weights: weights,
    init.xavier_uniform_,
    init.xavier_normal_,
    init.kaiming_uniform_,
    init.kaiming_normal_,
    init.orthogonal_,
    init.zeros_,
    init.uniform_,
    init.trunc_normal_,
    lambda weights: init.trunc_normal_(weights, std=0.02),
)


def is_accurate(module, x, y):
    network = Network(module, x.shape[1:], torch.float32, 2)
    return any(
        unlikely_accuracy(network, lambda w: WeightedNetwork(network, w).rough_scores(x.numpy()), y.numpy())
    )


def new_modules(seeds):
    refused = []
    for seed in range(seeds):
        torch.manual_seed(seed)
        for build in (*(build for _, build in SHAPES.values()), *OTHERS):
            for initialise in INITIALISERS:
                module = build()
                for weights in module.parameters():
                    if weights.dim() > 1:
                        initialise(weights)
                refused.append(bool(module_findings(module.bfloat16() if seed % 4 == 3 else module)))
    print(f"New modules refused by their weights: {sum(refused)} of {len(refused):,}")
    refused = []
    for seed in range(5 * seeds):
        torch.manual_seed(seed)
        for width, build in SHAPES.values():
            y = torch.randint(2, (400,))
            refused.append(is_accurate(build(), torch.randn(400, width) + y[:, None], y))
    print(f"New modules refused as accurate, on easy data: {sum(refused)} of {len(refused):,}")


def trained_modules(seeds):
    print(f"\nSeen, of {seeds} each: as trained / as a copy / as a copy, in a run that is not private")
    print("| Module | Adam, 200 steps, coin labels | Adam, 200 steps, a signal | SGD, 20 steps, a signal |")
    for name, (width, build) in SHAPES.items():
        cells = []
        for optimise, rate, steps, signal in (
            ("Adam", 0.01, 200, 0),
            ("Adam", 0.01, 200, 2),
            ("SGD", 0.1, 20, 2),
        ):
            seen = torch.zeros(3, dtype=torch.int64)
            for seed in range(seeds):
                torch.manual_seed(seed)
                module, x = build(), torch.randn(400, width)
                y = (signal * x[:, 0] + torch.randn(400) > 0).long()
                optimiser = getattr(torch.optim, optimise)(module.parameters(), rate)
                for _ in range(steps):
                    nn.functional.cross_entropy(module(x), y).backward()
                    optimiser.step()
                    optimiser.zero_grad()
                as_copy = bool(module_findings(copy.deepcopy(module)))
                seen += torch.tensor(
                    [bool(module_findings(module)), as_copy, as_copy or is_accurate(module, x, y)]
                )
            cells.append(" / ".join(map(str, seen.tolist())))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 100
    new_modules(count)
    trained_modules(max(count // 10, 1))
