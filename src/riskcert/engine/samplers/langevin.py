"""Stochastic gradient Langevin dynamics for exp(-tau L~(w)) N(w; w0, s0^2), with several chains at once."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from riskcert.engine.draws import fill_normal, seeding_torch
from riskcert.engine.samplers.energy import Energy
from riskcert.engine.training.posterior import Gaussian
from riskcert.errors import InputError
from riskcert.progress import Track
from riskcert.randomness import Stream

_TRACE_LENGTH = 200


class Schedule(NamedTuple):
    batch_size: int
    step_size: float


class Chains(NamedTuple):
    """The last weights, and traces of shape (chains, samples) from the later half of the last tau."""

    weights: torch.Tensor
    losses: torch.Tensor
    spreads: torch.Tensor


class LangevinStep:
    """One Langevin update, made in place on the offset w - w0.

    It is w <- w - h grad U + sqrt(2 h) xi, for U = tau L~ + |w - w0|^2 / (2 s0^2).
    """

    def __init__(self, step: torch.Tensor, tau: float, scale: torch.Tensor, dtype: torch.dtype) -> None:
        self._pull, self._push = (step / scale**2).to(dtype), (step * tau).to(dtype)
        self._noise = (2 * step).sqrt().to(dtype)

    def __call__(self, offset: torch.Tensor, gradient: torch.Tensor, noise: torch.Tensor) -> None:
        offset.addcmul_(offset, self._pull, value=-1).addcmul_(gradient, self._push, value=-1)
        offset.addcmul_(noise, self._noise)


def run_langevin(
    energy: Energy,
    prior: Gaussian,
    taus: Sequence[float],
    chains: int,
    schedule: Schedule,
    stream: Stream,
    track: Track,
) -> Chains:
    """Run SGLD from w0 for one epoch at each of `taus`, with h = step_size / (1/s0^2 + tau) / sqrt(epoch)."""
    batch_size, step_size = schedule
    first_step = step_size / (prior.scale**-2 + taus[-1])
    # In float32, noise far below a weight's own size would be rounded away.
    least_noise = (2 * first_step / math.sqrt(len(taus))).sqrt() / prior.scale
    dtype = torch.float32 if least_noise.min() > 1e-3 else torch.float64
    centre, precision = prior.mean.to(dtype), (prior.scale**-2).to(dtype)
    offset = torch.zeros(chains, len(centre), dtype=dtype)
    noise, work = torch.empty(offset.shape, dtype=torch.float32), torch.empty_like(offset)
    per_epoch = energy.batches_per_epoch(batch_size)
    watched = math.ceil(taus.count(taus[-1]) * per_epoch / 2)
    every = math.ceil(watched / _TRACE_LENGTH)
    remaining = len(taus) * per_epoch
    losses, spreads, recent, noises = [], [], [], stream.child("noise")
    with seeding_torch(stream):
        for epoch in track("sampling", len(taus)):
            step = LangevinStep(first_step / math.sqrt(epoch + 1), taus[epoch], prior.scale, dtype)
            for batch in energy.epoch(chains, batch_size):
                loss, gradient = energy.estimate(torch.add(centre, offset, out=work), batch, out=work)
                step(offset, gradient, fill_normal(noises, noise))
                remaining -= 1
                if remaining < watched:
                    recent.append(loss)
                    if remaining % every == 0:
                        losses.append(torch.stack(recent).mean(0))
                        spreads.append(torch.square(offset, out=work) @ precision / len(centre))
                        recent.clear()
            _require_stable(offset.square() @ precision, len(centre), taus[-1] * energy.lmax, step_size)
    return Chains(prior.mean + offset, torch.stack(losses, 1), torch.stack(spreads, 1))


def guiding_offset(
    energy: Energy, prior: Gaussian, tau: float, epochs: int, schedule: Schedule, stream: Stream, track: Track
) -> torch.Tensor:
    """Fit the shift of the prior that brings it nearest to the Gibbs law, by SGD with averaged iterates."""
    centre, scale = prior.mean.float(), prior.scale.float()
    offset, average, noise = (torch.zeros(1, len(centre), dtype=torch.float32) for _ in range(3))
    averaged = 0
    with seeding_torch(stream):
        for epoch in track("fitting a guide", epochs):
            step = schedule.step_size / (scale**-2 + tau) / math.sqrt(epoch + 1)
            pull, push = step / scale**2, step * tau
            for batch in energy.epoch(1, schedule.batch_size):
                gradient = energy.estimate((centre + offset).addcmul_(noise.normal_(), scale), batch)[1]
                offset.addcmul_(offset, pull, value=-1).addcmul_(gradient, push, value=-1)
                if epoch >= epochs // 4:
                    averaged += 1
                    average.lerp_(offset, 1 / averaged)
            _require_stable(offset.square() @ scale**-2, len(centre), tau * energy.lmax, schedule.step_size)
    return average[0].double()


def _require_stable(squared_distances: torch.Tensor, size: int, most_kl: float, step_size: float) -> None:
    # No law within that KL of the prior puts mass much beyond sqrt(size) + sqrt(2 KL) deviations.
    reach = 1.5 * (math.sqrt(size) + math.sqrt(2 * most_kl)) + 10
    if not (squared_distances < reach**2).all():
        raise InputError(
            f"An SGLD chain diverged at step_size {step_size:g}. Lower step_size, to a tenth say. If the "
            "inputs are large, divide them by a fixed number."
        )
