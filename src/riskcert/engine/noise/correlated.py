"""Gaussian noise for one step after another, made so that much of it cancels in the running sum.

Each function turns independent draws into the steps' noise. What they hold is as secret as the data.
"""

import itertools
from collections import deque
from collections.abc import Iterator, Sequence

import torch

from riskcert.engine.draws import float32_normal
from riskcert.randomness import Stream

Noises = Iterator[torch.Tensor]


def independent_noise(size: int, stream: Stream) -> Noises:
    """Yield independent standard normal vectors without end."""
    while True:
        yield float32_normal(stream, size)


def tree_noise(draws: Noises) -> Noises:
    """Yield tree aggregation's noise, as the changes in the running sum's noise.

    Each interval is averaged with its two halves.
    """
    intervals: list[torch.Tensor] = []
    for step in itertools.count(1):
        estimate = change = next(draws)
        # The step completes one interval for each 0 that ends its binary digits.
        for height in range(1, (step & -step).bit_length()):
            halves = intervals.pop() + estimate
            merged = torch.lerp(halves, next(draws), 1 / (2 - 0.5**height))
            estimate, change = merged, change + merged - halves
        intervals.append(estimate)
        yield change


def banded_noise(draws: Noises, coefficients: Sequence[float]) -> Noises:
    """Yield the draws times the inverse of a banded Toeplitz matrix, whose first coefficient is 1."""
    latest: deque[torch.Tensor] = deque(maxlen=len(coefficients) - 1)
    for noise in draws:
        for coefficient, earlier in zip(coefficients[1:], latest, strict=False):
            noise = noise.sub(earlier, alpha=coefficient)
        latest.appendleft(noise)
        yield noise


def buffered_noise(draws: Noises, decays: Sequence[float], weights: Sequence[float]) -> Noises:
    """Yield the draws times the inverse of a buffered linear Toeplitz matrix, one buffer for each decay."""
    buffers = [torch.zeros((), device="cpu")] * len(decays)
    for noise in draws:
        for weight, buffer in zip(weights, buffers, strict=True):
            noise = noise.sub(buffer, alpha=weight)
        buffers = [noise.add(buffer, alpha=decay) for decay, buffer in zip(decays, buffers, strict=True)]
        yield noise
