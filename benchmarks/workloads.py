"""The models and the made-up data that benchmarks/speed.py times."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn

VOCABULARY, TOKENS, WIDTH = 5000, 32, 64


class Workload(NamedTuple):
    build: Callable[[], nn.Module]
    shape: tuple[int, ...]
    rows: int
    batch_size: int

    def data(self) -> tuple[torch.Tensor, torch.Tensor]:
        torch.manual_seed(0)
        size = (self.rows, *self.shape)
        inputs = torch.randint(VOCABULARY, size) if self.build is Transformer else torch.rand(size)
        return inputs, torch.randint(10, (self.rows,))


def dense(*widths: int) -> nn.Module:
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def small_cnn() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 8, stride=2, padding=3), nn.Tanh(), nn.MaxPool2d(2, stride=1)),
        *(nn.Conv2d(16, 32, 4, stride=2), nn.Tanh(), nn.MaxPool2d(2, stride=1)),
        *(nn.Flatten(), nn.Linear(512, 32), nn.Tanh(), nn.Linear(32, 10)),
    )


class Block(nn.Module):
    """Attention from plain layers, which every contender can run unchanged."""

    def __init__(self) -> None:
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.mix = nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        queries, keys, contents = self.attend(values).unflatten(2, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        attended = (queries @ keys.mT / 4).softmax(-1) @ contents
        values = values + self.mix(attended.transpose(1, 2).flatten(2))
        return values + self.feed(values)


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(TOKENS, WIDTH)
        self.blocks, self.head = nn.Sequential(Block(), Block()), nn.Linear(WIDTH, 10)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        places = torch.arange(TOKENS, device=tokens.device).repeat(len(tokens), 1)
        return self.head(self.blocks(self.words(tokens) + self.places(places)).mean(1))


WORKLOADS = {
    "dense": Workload(lambda: dense(784, 600, 600, 10), (784,), 15_360, 256),
    "cnn": Workload(small_cnn, (1, 28, 28), 15_360, 512),
    "table": Workload(lambda: dense(100, 64, 10), (100,), 51_200, 256),
    "transformer": Workload(Transformer, (TOKENS,), 2560, 128),
}
