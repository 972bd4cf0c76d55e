"""Under a default device other than the CPU. Any tensor that lands on `meta` has no values, and so fails."""

import copy

import pytest
import torch
from examples import noisy_halfspace
from torch import nn
from torch.utils.data import TensorDataset

import riskcert as rc

LOSS = nn.CrossEntropyLoss(reduction="none")
X, Y = map(torch.as_tensor, noisy_halfspace(300))
Y = Y.long()
BUDGET = {"epsilon": 2, "delta": 1e-5}


class Own(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(5, 2)

    def forward(self, rows):
        return self.layer(rows)


class Branching(Own):
    def forward(self, rows):
        return self.layer(rows) * (1 + 0 * rows.sum().item())


@pytest.fixture
def on_meta():
    def start():
        torch.set_default_device("meta")

    yield start
    assert torch.get_default_device().type == "meta"
    torch.set_default_device(None)


@pytest.mark.parametrize(
    "method",
    [
        rc.DPSGD(**BUDGET, epochs=1, optimiser="adam"),
        rc.DPFTRL(**BUDGET, epochs=1),
        rc.PACBayes(prior=rc.PrivatePrior(steps=3), steps=3, draws=1),
    ],
    ids=lambda method: method.name,
)
def test_a_run_is_fitted_and_used(method, halfspace, on_meta, tmp_path):
    models = [Own() for _ in range(3)]
    on_meta()
    rc.fit(halfspace, method, model=models[0]).save(run := tmp_path / "run")
    assert rc.check(run, halfspace, model=models[1])
    assert len(rc.load(run, model=models[2]).predict(halfspace)) == 600


@pytest.mark.parametrize("build", [lambda: nn.Linear(5, 2), Own, Branching], ids=["dense", "vmap", "loop"])
@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.filterwarnings("ignore::riskcert.SpeedWarning")
def test_the_loops_train_and_certify(build, is_lazy, on_meta):
    private, metered = build(), build()
    rows, held_out = (X[:200], Y[:200]), TensorDataset(X[200:], Y[200:])
    rows = ([(x.numpy(), int(y)) for x, y in zip(*rows, strict=True)],) if is_lazy else rows
    on_meta()
    loop = rc.PrivateLoop(private, LOSS, *rows, **BUDGET, steps=2, batch_size=20, stats=is_lazy)
    assert all(next(private.parameters()).grad.any() for _ in loop)
    assert loop.certify(held_out).certificate.epsilon <= 2
    loop = rc.MeteredLoop(metered, LOSS, *rows, steps=2, batch_size=20, pretrained=build is Branching)
    optimiser = loop.optimiser()
    for _ in loop:
        optimiser.step()
    assert loop.certify().certificate.status == "certified"
    assert rc.certify_posterior(metered, scale=0.1, prior=loop, prior_scale=0.1, draws=1)


def test_the_other_helpers_follow_their_arguments(on_meta):
    model = Own()
    prior = copy.deepcopy(model)
    on_meta()
    assert all(total.is_cpu for total in rc.clipped_gradient_sum(model, LOSS, X, Y, clip=1).values())
    kl = rc.differentiable_kl(model.parameters(), 0.1, prior.parameters(), 0.5)
    assert 0 < rc.differentiable_bound(0.1, kl, units=900).item() < 1


def test_the_estimator_fits_and_predicts(on_meta):
    estimator = rc.CertifiedClassifier(rc.DPSGD(**BUDGET, epochs=1), classes=[0, 1])
    on_meta()
    assert len(estimator.fit(X.numpy(), Y.numpy()).predict(X.numpy())) == 300
