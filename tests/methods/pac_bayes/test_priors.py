from types import SimpleNamespace

import numpy as np
import pytest
import torch
from examples import bars
from sklearn.datasets import load_digits
from torch import nn

import riskcert as rc
from riskcert.methods.base import PlanInputs
from riskcert.methods.plans import plan


def fit_with(data, learn, model="linear", epsilon=0.1):
    method = rc.PACBayes(
        prior=rc.PureDPPrior(learn=learn, epsilon=epsilon), steps=40, draws=2, per_class=False
    )
    return rc.fit(data, method, model=model, seed=0).certificate


def test_a_users_prior_sees_the_counted_units_and_pays_its_declared_epsilon(patients):
    seen = []

    def learn(module, inputs, labels, units):
        seen.append((len(inputs), len(labels), len(units.unique())))

    certificate = fit_with(rc.read(patients, target="outcome"), learn)
    assert seen == [(360, 360, 360)]
    price = rc.theory.pure_dp_price(360, 0.1, 0.05, 2 * certificate.evidence.routes[0].scales)
    assert certificate.claims.routes[0].price == pytest.approx(price)
    assert ("pure-dp-prior", "declared") in [(a.name, a.basis) for a in certificate.assumptions]
    assert (certificate.status, certificate.epsilon) == ("certified", None)


def test_a_good_prior_lowers_the_complexity_however_it_is_handed_back(halfspace):
    good = torch.tensor([[30.0, 0, 0, 0, 0]])

    def in_place(module, *_):
        module[1].weight.data.copy_(good)

    learners = (in_place, lambda *_: {"1.weight": good.numpy(), "1.bias": np.zeros(1)}, lambda *_: None)
    first, second, untrained = (
        fit_with(halfspace, learn).evidence.routes[0].complexity for learn in learners
    )
    assert first == second < untrained


def run_in_training_mode(module, inputs, *_):
    module.train()(inputs)


@pytest.mark.parametrize(
    ("learn", "message"),
    [
        (lambda *_: {}, "'0.weight' are missing"),
        (lambda module, *_: {k: v * torch.nan for k, v in module.named_parameters()}, "NaN"),
        (lambda *_: 0.3, "returned a float"),
        (run_in_training_mode, "changed '0.running_mean'"),
    ],
)
def test_a_bad_prior_is_refused(halfspace, learn, message):
    with pytest.raises(rc.InputError, match=message):
        fit_with(halfspace, learn, nn.Sequential(nn.BatchNorm1d(5), nn.Linear(5, 2)))


@pytest.mark.slow
def test_a_private_prior_beats_a_data_free_one_when_there_is_much_to_learn():
    digits = load_digits()
    images = np.kron(digits.images, np.ones((2, 2)))
    data = rc.Dataset.from_arrays(images, digits.target)
    private, data_free = (
        rc.fit(data, rc.PACBayes(prior=prior, steps=150, draws=10), seed=0).certificate
        for prior in ("private", "data-free")
    )
    assert private.units == data_free.units == 1797
    assert private.error_bound < data_free.error_bound - 0.02


@pytest.mark.parametrize(
    ("units", "weights", "randomised", "routes"),
    [
        (800, 20, False, ["data-free", "split", "hold-out"]),
        (8000, 20, False, ["split", "private", "hold-out"]),
        (60_000, 6000, False, ["split", "private", "hold-out"]),
        (2000, 1_000_000, False, ["split", "hold-out"]),
        (60_000, 6000, True, ["split", "private"]),
    ],
)
def test_auto_picks_routes_by_size_and_gives_each_an_equal_part(units, weights, randomised, routes):
    planned = plan(
        rc.PACBayes(randomised=randomised),
        0.95,
        PlanInputs(
            schema=None, units=units, blueprint=SimpleNamespace(network=SimpleNamespace(size=weights))
        ),
    )
    assert list(planned.routes) == routes
    for route in routes:
        spent = sum(share.failure for share in planned.budget.shares if share.name.startswith(f"{route}/"))
        assert spent == pytest.approx(0.05 / len(routes))


@pytest.mark.parametrize(
    "build",
    [
        lambda: rc.PACBayes(prior="privat"),
        lambda: rc.PACBayes(prior=rc.PrivatePrior),
        lambda: rc.PACBayes(draws=0),
        lambda: rc.PACBayes(draws=2.5),
        lambda: rc.PACBayes(randomised=True, draws=3),
        lambda: rc.PrivatePrior(rho=0),
        lambda: rc.PrivatePrior(meter=0),
        lambda: rc.PrivatePrior(meter=5, rho=0.01),
        lambda: rc.PrivatePrior(rho=float("nan")),
        lambda: rc.SplitPrior(fraction=1),
        lambda: rc.HoldOut(hold_out=20),
        lambda: rc.PureDPPrior(learn=print, epsilon=-1),
        lambda: rc.PureDPPrior(learn=None, epsilon=1),
        lambda: rc.fit(rc.Dataset.from_arrays(*bars(30)), rc.HoldOut(hold_out=0.001)),
    ],
)
def test_bad_settings_are_refused(build):
    with pytest.raises(rc.InputError):
        build()


def test_a_centre_is_charged_with_the_prior_and_is_part_of_the_saved_predictor(tmp_path):
    data = rc.Dataset.from_arrays(*bars(3000))
    result = rc.fit(data, rc.PACBayes(prior=rc.PrivatePrior(rho=0.03, steps=5), steps=20, draws=2), seed=0)
    guarantee = result.certificate.evidence.routes[0].origin.guarantee
    assert [mechanism.steps for mechanism in guarantee.mechanisms] == [1, 2, 5]
    assert guarantee.rho() == pytest.approx(0.03)
    result.save(tmp_path / "run")
    assert rc.check(tmp_path / "run", data)
