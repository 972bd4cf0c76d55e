"""Run torch's recurrent layers one step at a time, since their fused kernels hide the gates' gradients."""

from collections.abc import Callable
from typing import NamedTuple

import torch

State = tuple[torch.Tensor, ...]


class Cell(NamedTuple):
    """A kind of recurrent layer. `step(gates, inputs, state)` gives the next state, the hidden one first.

    `gates` is what the hidden state gives. It includes what the inputs give if `adds_inputs`.
    """

    step: Callable[[torch.Tensor, torch.Tensor, State], State]
    adds_inputs: bool = True


def _lstm(gates: torch.Tensor, _: torch.Tensor, state: State) -> State:
    write, forget, candidate, show = gates.chunk(4, 1)
    memory = torch.addcmul(forget.sigmoid() * state[1], write.sigmoid(), candidate.contiguous().tanh())
    return show.sigmoid() * memory.tanh(), memory


def _gru(gates: torch.Tensor, inputs: torch.Tensor, state: State) -> State:
    width = state[0].shape[1]
    (switches, candidate), (given_switches, given) = (
        t.split_with_sizes([2 * width, width], 1) for t in (gates, inputs)
    )
    reset, keep = (switches + given_switches).sigmoid().chunk(2, 1)
    return (torch.lerp(torch.addcmul(given, reset, candidate).tanh(), state[0], keep),)


CELLS = {
    torch.lstm: Cell(_lstm),
    torch.gru: Cell(_gru, adds_inputs=False),
    torch.rnn_tanh: Cell(lambda gates, *_: (gates.tanh(),)),
    torch.rnn_relu: Cell(lambda gates, *_: (gates.relu(),)),
}


def unrolled(
    cell: Cell, inputs: torch.Tensor, offsets: torch.Tensor, weight: torch.Tensor, state: State
) -> tuple[torch.Tensor, State]:
    """Run a cell over rows listed step by step. A step's gates are its offsets plus `weight` x hidden.

    It gives every hidden state, from the starting one, and the last state.
    """
    hidden, weight = [state[0]], weight.T.contiguous()
    for given, offset in zip(*(part.split(len(state[0])) for part in (inputs, offsets)), strict=True):
        state = cell.step(torch.addmm(offset, state[0], weight), given, state)
        hidden.append(state[0])
    return torch.stack(hidden), state
