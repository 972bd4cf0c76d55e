"""Weights inside a reentrant gradient checkpoint get their true gradient, or the model is refused."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import CheckpointFunction, checkpoint

import riskcert as rc

LOSS = nn.CrossEntropyLoss(reduction="none")
pytestmark = pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")


class Wrapped(nn.Module):
    def __init__(self, wrap, first):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.inner, self.head = nn.Linear(3, 3), nn.Linear(3, 3), nn.Linear(3, 2)
        self.wrap = wrap
        self.first.requires_grad_(first == "trained")

    def forward(self, rows):
        values = self.first(rows)
        return self.head(self.wrap(self.inner, values).tanh())


class OtherCheckpoint(torch.autograd.Function):
    @staticmethod
    def forward(ctx, layer, values):
        return layer(values)


def summed(wrap, first="trained"):
    rows = torch.randn(6, 3, generator=torch.Generator().manual_seed(0))
    return rc.clipped_gradient_sum(Wrapped(wrap, first), LOSS, rows, torch.arange(6) % 2, 0.1)


@pytest.mark.parametrize("first", ["trained", "frozen"])
def test_a_reentrant_checkpoint_changes_no_gradient(first):
    plain = summed(lambda layer, values: layer(values), first)
    checkpointed = summed(lambda layer, values: checkpoint(layer, values, use_reentrant=True), first)
    assert plain["inner.weight"].any()
    torch.testing.assert_close(checkpointed, plain)
    assert "apply" not in vars(CheckpointFunction)


def test_another_librarys_checkpoint_is_refused():
    with pytest.raises(rc.InputError, match="reentrant"):
        summed(lambda layer, values: OtherCheckpoint.apply(layer, values))
