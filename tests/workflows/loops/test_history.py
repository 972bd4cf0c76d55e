"""A later loop knows an earlier one's rows in any order, and its weights in any copy."""

import copy

import pytest
import torch
from torch import nn

import riskcert as rc

X = torch.randn(300, 4, generator=torch.Generator().manual_seed(31))
ROWS = list(zip(X, (X[:, 0] > 0).long(), strict=True))
LOSS = nn.CrossEntropyLoss(reduction="none")


class Lazy(torch.utils.data.Dataset):
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, row):
        return self.rows[row]


def run(model, rows, kind=rc.PrivateLoop):
    budget = {"epsilon": 1, "delta": 1e-5} if kind is rc.PrivateLoop else {}
    loop = kind(model, LOSS, rows, **budget, steps=2, batch_size=20, pretrained=True)
    optimiser = torch.optim.SGD([weights for weights in model.parameters() if weights.requires_grad], 0.1)
    for _ in loop:
        optimiser.step()
    return loop


@pytest.mark.parametrize("held", [list, Lazy])
@pytest.mark.parametrize("passed_on", [lambda model: model, copy.deepcopy])
def test_costs_add_on_shuffled_rows_and_on_a_copy_of_the_model(held, passed_on):
    first = run(model := nn.Linear(4, 2), held(ROWS))
    second = run(passed_on(model), held(ROWS[::-1]))
    assert second.total_epsilon == pytest.approx(2, abs=0.01)
    assert first.steps_taken == second.steps_taken == 2


@pytest.mark.parametrize(("kind", "rows"), [(rc.PrivateLoop, ROWS[1:]), (rc.MeteredLoop, ROWS[::-1])])
@pytest.mark.parametrize("passed_on", [lambda model: model, copy.deepcopy])
def test_steps_that_cannot_be_added_are_refused(kind, rows, passed_on):
    run(model := nn.Linear(4, 2), ROWS, kind)
    with pytest.raises(rc.InputError, match="An earlier loop"):
        run(passed_on(model), rows)


def test_other_rows_add_nothing_but_cannot_be_held_out():
    run(model := nn.Linear(4, 2), ROWS[:150])
    loop = run(model, ROWS[150:])
    assert loop.total_epsilon <= 1
    with pytest.raises(rc.InputError, match="An earlier loop"):
        loop.certify(ROWS[149::-1])


def test_a_merged_adapter_is_remembered():
    base = nn.Sequential(nn.Linear(4, 2).requires_grad_(False), nn.Linear(2, 2))
    run(nn.Sequential(base), ROWS)
    base[0].weight.copy_(base[1].weight.detach() @ base[0].weight)
    base[1] = nn.Linear(2, 2)
    with pytest.raises(rc.InputError, match="An earlier loop"):
        run(nn.Sequential(base), ROWS)


def test_metered_loops_on_shuffled_rows_are_candidates():
    rows = [(inputs + 1, label) for inputs, label in ROWS]
    loops = [run(nn.Linear(4, 2), order, rc.MeteredLoop) for order in (rows, rows[::-1])]
    assert loops[0].certify().certificate.evidence.search.candidates == 2


def test_held_out_rows_need_their_targets():
    with pytest.raises(rc.InputError, match="no targets"):
        run(nn.Linear(4, 2), ROWS[:150]).certify(X[150:], loss=rc.losses.top_k(1))
