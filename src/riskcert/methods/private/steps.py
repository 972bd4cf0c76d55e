"""The one object that samples, clips, noises and accounts, so that what runs is what is charged."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from riskcert.data.units import Indices
from riskcert.engine.clipping.clipper import Clipper
from riskcert.engine.distributed import ONE_PROCESS, ProcessGroup
from riskcert.engine.network.network import Tensors
from riskcert.engine.noise.blocks import StepDraws, draws_in_blocks, steps_at_once
from riskcert.engine.noise.correlated import (
    Noises,
    banded_noise,
    buffered_noise,
    independent_noise,
    tree_noise,
)
from riskcert.engine.noise.gaussian import ROUNDING_ROOM, noisy_mean, with_noise
from riskcert.errors import InputError
from riskcert.randomness import Stream
from riskcert.theory.privacy.correlation import BandedNoise, TreeNoise
from riskcert.theory.privacy.guarantee import ClippedSteps, CorrelatedSteps, GaussianSteps


class PrivateSteps:
    """A source of noisy gradients, which takes the mechanism's steps from `charged` on, and no more."""

    def __init__(
        self,
        clipper: Clipper,
        clip: float,
        mechanism: ClippedSteps,
        stream: Stream,
        charged: int = 0,
        processes: ProcessGroup = ONE_PROCESS,
    ) -> None:
        self._clipper, self.clip, self._stream, self._processes = clipper, clip, stream, processes
        self.mechanism, self.charged = mechanism, charged
        self._settled: Tensors | None = None
        self._draws: Iterator[StepDraws] | None = None
        if isinstance(mechanism, CorrelatedSteps):
            assert not charged, "the noise of the earlier steps is gone"
            size = sum(p.numel() for p in clipper.model.parameters() if p.requires_grad)
            self._noises = noises_of(mechanism, size, stream.child("noise"))

    @contextmanager
    def settled(self) -> Iterator[None]:
        """Speed up a run with no user's code between steps, where only the weights' values change."""
        mechanism, units = self.mechanism, self._clipper.units
        rate = mechanism.sample_rate if isinstance(mechanism, GaussianSteps) else 1 / mechanism.batches
        is_in_numpy = self._clipper.settle(rate * units)
        self._settled = dict(self._clipper.model.named_parameters())
        size = sum(map(torch.numel, self._clipper.trained().values()))
        if isinstance(mechanism, GaussianSteps) and steps_at_once(units, size) > 1:
            self._draws = draws_in_blocks(units, rate, size, self._stream, self.charged)
        # NumPy's threads and torch's would stall each other, and such small products need none.
        with threadpool_limits(1) if is_in_numpy else nullcontext():
            yield

    def take(self) -> None:
        """Leave the next noisy gradient in each trained parameter's `.grad`, and clear the others'."""
        if self.charged >= self.mechanism.steps:
            raise InputError(f"The privacy budget is spent: it covered {self.mechanism.steps:,} steps.")
        self.charged += 1  # first, so that a step that fails is still paid for
        stream = self._stream.child(f"step {self.charged}")
        if isinstance(mechanism := self.mechanism, GaussianSteps):
            gradients = self._sampled(mechanism, stream)
        else:
            gradients = self._in_turn(mechanism, stream)
        for name, weights in (
            self._settled.items() if self._settled else self._clipper.model.named_parameters()
        ):
            weights.grad = gradients[name].to(weights.dtype) if name in gradients else None

    def _sampled(self, mechanism: GaussianSteps, stream: Stream) -> Tensors:
        noise, rate = mechanism.noise_multiplier, mechanism.sample_rate
        drawn = None if self._draws is None else next(self._draws)
        return noisy_mean(
            self._clipper, self.clip, noise, rate, stream, processes=self._processes, drawn=drawn
        )

    def _in_turn(self, mechanism: CorrelatedSteps, dropout: Stream) -> Tensors:
        units = self._clipper.units
        batch = batch_in_turn(mechanism, units, self.charged - 1)
        sums = self._clipper.sum(batch, self.clip * (1 - ROUNDING_ROOM), dropout)
        noise = next(self._noises).to(next(iter(sums.values())).device) / mechanism.noise_multiplier
        return with_noise(sums, noise, mechanism.noise_multiplier * self.clip, mechanism.batches / units)


def batch_in_turn(mechanism: CorrelatedSteps, units: int, step: int) -> Indices:
    """Select the consecutive units of one step's batch. This is what keeps a unit's steps `batches` apart."""
    turn = step % mechanism.batches
    return np.arange(turn * units // mechanism.batches, (turn + 1) * units // mechanism.batches)


def noises_of(mechanism: ClippedSteps, size: int, stream: Stream) -> Noises:
    """Generate each step's noise, for a clip of 1."""
    draws = (mechanism.noise_multiplier * draw for draw in independent_noise(size, stream))
    if isinstance(mechanism, GaussianSteps):
        return draws
    if isinstance(form := mechanism.correlation, TreeNoise):
        return tree_noise(draws)
    if isinstance(form, BandedNoise):
        return banded_noise(draws, form.coefficients(form.bands).tolist())
    return buffered_noise(draws, form.decays, form.weights)
