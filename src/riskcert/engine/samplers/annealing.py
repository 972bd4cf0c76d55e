"""Annealed importance sampling from the prior towards exp(-tau L~), with Metropolis-corrected moves.

Positions are in the prior's own units: w = w0 + s0 x position, in float64.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from riskcert.engine.draws import normal, uniform
from riskcert.engine.samplers.energy import Energy
from riskcert.engine.training.posterior import Gaussian
from riskcert.progress import Track
from riskcert.randomness import Stream

LEAPS = 10
_LONGEST_STEP = math.pi / 2 / LEAPS
_ACCEPTANCE = 0.75
_PILOT_CHAINS = 4


class State(NamedTuple):
    """Each chain's position, with L~ and its gradient there."""

    position: torch.Tensor
    loss: torch.Tensor
    gradient: torch.Tensor


Evaluate = Callable[[torch.Tensor], State]


def temperatures(tau: float, count: int) -> NDArray[np.float64]:
    """Space 0 and `count` more temperatures up to `tau`, densely near 0, where L~ varies most."""
    return tau * np.linspace(0, 1, count + 1) ** 4


def hamiltonian_move(
    evaluate: Evaluate, state: State, tau: float, step: float, stream: Stream
) -> tuple[State, torch.Tensor]:
    """Make a move that leaves exp(-tau L~) N(0, I) invariant, and give each chain's chance of accepting it.

    The prior's part of the motion is a rotation, made exactly, so weights that the loss ignores cost nothing.
    """
    chains = len(state.position)
    # Trajectory lengths are random, since a fixed one could match a period and return to the start.
    angle = step * (0.7 + 0.6 * uniform(stream, chains, 1))
    cos, sin, kick = angle.cos(), angle.sin(), angle * tau / 2
    momentum = normal(stream, *state.position.shape)

    def hamiltonian(at: State, momentum: torch.Tensor) -> torch.Tensor:
        return tau * at.loss + (at.position.square().sum(1) + momentum.square().sum(1)) / 2

    before, proposal = hamiltonian(state, momentum), state
    for _ in range(LEAPS):
        momentum = momentum - kick * proposal.gradient
        position = proposal.position * cos + momentum * sin
        momentum = momentum * cos - proposal.position * sin
        proposal = evaluate(position)
        momentum = momentum - kick * proposal.gradient
    chance = (before - hamiltonian(proposal, momentum)).clamp(max=0).exp().nan_to_num(0)
    accepted = uniform(stream, chains) < chance
    kept = (
        torch.where(accepted.view(-1, *[1] * (new.ndim - 1)), new, old)
        for new, old in zip(proposal, state, strict=True)
    )
    return State(*kept), chance


def pilot_steps(
    evaluate: Evaluate, chains: int, size: int, taus: NDArray[np.float64], stream: Stream, track: Track
) -> NDArray[np.float64]:
    """Tune a step size for each of `taus` in a shorter, adaptive run. The chains that count never adapt."""
    count = min(max(len(taus) // 4, 30), 80)
    sampled = taus[np.unique(np.linspace(1, len(taus) - 1, count).round().astype(int))]
    state = evaluate(normal(stream, min(chains, _PILOT_CHAINS), size))
    log_steps = [math.log(_LONGEST_STEP)]
    for index in track("tuning the moves", len(sampled)):
        state, chance = hamiltonian_move(evaluate, state, sampled[index], math.exp(log_steps[-1]), stream)
        log_steps.append(min(log_steps[-1] + float(chance.mean()) - _ACCEPTANCE, log_steps[0]))
    smooth = np.convolve(np.pad(log_steps[1:], 3, mode="edge"), np.ones(7) / 7, mode="valid")
    return np.asarray(np.exp(np.interp(taus, sampled, smooth)))


def anneal_with_pilot(
    energy: Energy, prior: Gaussian, taus: NDArray[np.float64], chains: int, stream: Stream, track: Track
) -> Iterator[State]:
    """Tune the step sizes in a pilot run, and then anneal with them."""

    def evaluate(position: torch.Tensor) -> State:
        loss, gradient = energy.value_and_gradient(prior.mean + prior.scale * position)
        return State(position, loss, gradient * prior.scale)

    size = len(prior.mean)
    steps = pilot_steps(evaluate, chains, size, taus, stream.child("pilot"), track)
    return anneal(evaluate, chains, size, taus, steps, stream.child("annealing"), track)


def anneal(
    evaluate: Evaluate,
    chains: int,
    size: int,
    taus: NDArray[np.float64],
    steps: NDArray[np.float64],
    stream: Stream,
    track: Track,
) -> Iterator[State]:
    """Yield exact draws from the prior, and then the state after the move at each later tau."""
    state = evaluate(normal(stream, chains, size))
    yield state
    for index in track("annealing", len(taus) - 1):
        state, _ = hamiltonian_move(evaluate, state, taus[index + 1], steps[index + 1], stream)
        yield state
