import itertools

import pytest
import torch
from torch import nn

import riskcert as rc


def squared_error(outputs, targets):
    return (outputs[:, 0] - targets) ** 2


def loop_of(model, rows=1000, **options):
    x = torch.randn(rows, 3, generator=torch.Generator().manual_seed(0))
    settings = {"epsilon": 2, "delta": 1e-5, "epochs": 1, "batch_size": 100} | options
    return rc.PrivateLoop(model, squared_error, x, x @ torch.tensor([1.0, -2.0, 0.5]), **settings)


@pytest.mark.slow
def test_regression_learns_and_stops_at_the_budget():
    model = nn.Linear(3, 1)
    loop, optimiser = (
        loop_of(model, epochs=10, seed=0, insecure_noise=True),
        torch.optim.SGD(model.parameters(), 0.2),
    )
    for _ in loop:
        optimiser.step()
    assert (model.weight - torch.tensor([1.0, -2.0, 0.5])).norm() < 0.2
    assert (loop.steps_taken, len(loop), list(loop)) == (100, 100, [])
    assert loop.epsilon is loop.guarantee is None


def test_five_steps_and_five_more_cost_what_ten_do(tmp_path):
    model, gradients = nn.Linear(3, 1), set()
    first = loop_of(model, checkpoint=tmp_path / "steps")
    assert first.epsilon == 0
    gradients.update(model.bias.grad.item() for _ in itertools.islice(first, 5))
    second = loop_of(model, checkpoint=tmp_path / "steps")
    assert 0 < second.epsilon == first.epsilon < 1.9
    gradients.update(model.bias.grad.item() for _ in second)
    assert (len(gradients), list(first)) == (10, [])
    whole = loop_of(nn.Linear(3, 1))
    assert list(whole) == list(range(1, 11))
    assert 1.99 < second.epsilon == whole.epsilon <= 2
    with pytest.raises(rc.InputError, match="budget"):
        loop_of(nn.Linear(3, 1), checkpoint=tmp_path / "steps", epsilon=5)


def test_a_layer_that_is_unfrozen_in_mid_run_is_clipped_with_the_rest():
    model = nn.Sequential(nn.Linear(3, 50).requires_grad_(False), nn.Linear(50, 1))
    norms = []
    for step in loop_of(model, rows=1, epochs=3, epsilon=1e5, clip=0.1, seed=0, insecure_noise=True):
        assert (model[0].weight.grad is None) == (step != 2)
        norms.append(torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None]).norm())
        model[0].requires_grad_(step == 1)
    assert all(0.098 < norm < 0.102 for norm in norms)


def test_the_clip_and_the_noise_cannot_be_changed_in_mid_run():
    loop = loop_of(nn.Linear(3, 1))
    for name in ("clip", "noise_multiplier", "steps_taken"):
        with pytest.raises(AttributeError):
            setattr(loop, name, 0)


def test_a_person_with_many_rows_is_clipped_once():
    model, people = nn.Linear(1, 1, bias=False), ["a", "b", "A", "a ", "a"]
    x = torch.tensor([[9.0], [0.0], [9.0], [9.0], [9.0]])
    settings = {"epsilon": 1e5, "delta": 0.1, "epochs": 1, "batch_size": 2, "seed": 0, "insecure_noise": True}
    assert list(rc.PrivateLoop(model, lambda outputs, _: outputs, x, None, units=people, **settings)) == [1]
    assert model.weight.grad.item() == pytest.approx(0.5, abs=0.01)


def test_batch_norm_put_in_training_mode_later_is_refused():
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 1)).eval()
    loop = loop_of(model)
    model.train()
    with pytest.raises(rc.InputError, match="batch statistics"):
        list(loop)


@pytest.mark.parametrize(
    "options", [{"delta": 0.01}, {"clip": 0}, {"epsilon": float("nan")}, {"epochs": None}]
)
def test_bad_settings_are_refused(options):
    with pytest.raises(rc.InputError, match=next(iter(options))):
        loop_of(nn.Linear(3, 1), **options)


def test_the_total_epsilon_holds_wherever_the_loop_stops():
    x = torch.zeros(100, 2)
    loop = rc.PrivateLoop(
        nn.Linear(2, 1), lambda out, _: out[:, 0], x, None, epsilon=2, delta=1e-5, epochs=4, batch_size=10
    )
    next(iter(loop))
    assert loop.epsilon < 1 < 1.99 < loop.total_epsilon <= 2


def test_a_gradient_that_is_set_by_hand_stops_the_loop():
    loop, optimiser = loop_of(model := torch.nn.Linear(3, 1)), torch.optim.SGD(model.parameters(), 0.1)

    def train():
        for _ in loop:
            (model.weight.grad,) = torch.autograd.grad(model(torch.ones(3)).sum(), model.weight)
            optimiser.step()

    with pytest.raises(rc.InputError, match="backward"):
        train()
    assert loop.steps_taken == 1


@pytest.mark.parametrize("kind", [rc.PrivateLoop, rc.MeteredLoop])
def test_trained_weights_that_are_loaded_after_the_loop_is_built_are_refused(kind):
    x, y, loss = torch.randn(200, 30), torch.arange(200) % 2, torch.nn.CrossEntropyLoss(reduction="none")
    trained, model = (
        torch.nn.Sequential(torch.nn.Linear(30, 64), torch.nn.ReLU(), torch.nn.Linear(64, 2))
        for _ in range(2)
    )
    optimiser = torch.optim.Adam(trained.parameters(), 0.02)
    for _ in range(60):
        optimiser.zero_grad()
        loss(trained(x), y).mean().backward()
        optimiser.step()
    budget = {"epsilon": 2, "delta": 1e-5} if kind is rc.PrivateLoop else {}
    loop = kind(model, loss, x, y, steps=2, batch_size=50, **budget)
    model.load_state_dict(trained.state_dict())
    with pytest.raises(rc.InputError, match="pretrained=True"):
        list(loop)
