"""Draw the samples and noise of many small steps at once, since starting a cipher costs more than using it.

The draws of steps that are still to come are as secret as the stream's key.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from riskcert.data.units import Indices
from riskcert.engine.draws import float32_normal
from riskcert.randomness import Stream

# So much stays in the processor's cache.
_BLOCK_BYTES = 2**20


class StepDraws(NamedTuple):
    """One step's Poisson sample, and its standard normal noise."""

    units: Indices
    noise: torch.Tensor


def steps_at_once(units: int, size: int) -> int:
    """Count the steps in a block, where each takes a byte for each unit and `size` normals."""
    return min(_BLOCK_BYTES // (units + 4 * size), 64)


def draws_in_blocks(
    units: int, sample_rate: float, size: int, stream: Stream, spent: int
) -> Iterator[StepDraws]:
    """Yield the draws of each step after the first `spent`.

    A step's draws follow from the stream and its number, so a resumed run repeats no other step's.
    """
    steps = steps_at_once(units, size)
    for first in itertools.count(spent - spent % steps, steps):
        block = stream.child(f"steps {first + 1} to {first + steps}")
        taken = block.child("sample").poisson_sample(steps * units, sample_rate)
        samples = np.split(taken % units, taken.searchsorted(np.arange(1, steps) * units))
        noise = float32_normal(block.child("noise"), steps, size)
        yield from itertools.islice(map(StepDraws, samples, noise), max(spent - first, 0), None)
