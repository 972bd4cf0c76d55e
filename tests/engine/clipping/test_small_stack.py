"""A settled clipper's sums in NumPy, against each row's own gradient."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn

from riskcert.engine.clipping.clipper import Clipper
from riskcert.engine.clipping.objective import ClassLoss, Examples

ROWS = 40
MODELS = {
    "one output": lambda: nn.Linear(6, 1),
    "relu": lambda: nn.Sequential(nn.Flatten(), nn.Linear(6, 9), nn.ReLU(), nn.Linear(9, 3)),
    "deep": lambda: nn.Sequential(
        nn.Linear(6, 9, bias=False), nn.SiLU(inplace=True), nn.Linear(9, 5), nn.Tanh(), nn.Linear(5, 2)
    ),
}


def settled(model, inputs, loss=ClassLoss(), **options):
    examples = Examples.of(inputs, torch.arange(ROWS) % 2)
    clipper = Clipper(model, loss, examples, np.arange(ROWS + 1), **options)
    clipper.settle(ROWS)
    assert clipper._stack is not None
    return clipper


def flat(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors]).double()


@pytest.mark.parametrize("lmax", [None, 4.0])
@pytest.mark.parametrize("name", MODELS)
def test_it_sums_the_clipped_gradients_at_the_present_weights(name, lmax):
    model, inputs, loss, shrink = MODELS[name](), torch.randn(ROWS, 6), ClassLoss(lmax=lmax), torch.rand(ROWS)
    clipper, units = settled(model, inputs, loss, shrink=shrink), np.arange(1, ROWS, 3)
    for weights in model.parameters():
        weights.detach().mul_(1.5)
    due = 0
    for unit in units:
        own = loss(model(inputs[unit : unit + 1]), torch.tensor([unit % 2])).sum()
        gradient = flat(torch.autograd.grad(own, list(model.parameters())))
        due += gradient * min(1, 1.5 * shrink[unit] / gradient.norm())
    assert torch.allclose(flat(clipper.sum(units, 1.5).values()), due, atol=2e-5)
    assert not flat(clipper.sum(units[:0], 1.5).values()).any()


@pytest.mark.parametrize("value", [1e-30, 1e9, 1e17, 1e25, 3e38, np.inf, np.nan])
@pytest.mark.parametrize("name", MODELS)
def test_no_row_moves_the_sum_by_more_than_the_clip_or_causes_a_warning(name, value):
    inputs = torch.randn(ROWS, 6)
    inputs[:2], inputs[2, 0] = value, -value
    clipper = settled(MODELS[name](), inputs)
    with warnings.catch_warnings(action="error"):
        sums = [flat(clipper.sum(np.arange(first, ROWS), 0.1).values()) for first in range(4)]
    assert (torch.stack(sums).diff(dim=0).norm(dim=1) <= 0.1 * (1 + 1e-4)).all()
