"""What a Gaussian mechanism publishes lies on a grid that does not depend on the data."""

import numpy as np
import pytest
import torch
from examples import noisy_halfspace
from torch import nn

import riskcert as rc
from riskcert.data.units import Units
from riskcert.engine.noise.gaussian import grid_for
from riskcert.engine.training.optimiser import Descent
from riskcert.methods.private.dp_sgd import standardise
from riskcert.randomness import Stream
from riskcert.theory.privacy.guarantee import GaussianSteps

DATA = rc.Dataset.from_arrays(*noisy_halfspace(400), classes=[0, 1])
BUDGET = {"epsilon": 1, "delta": 1e-5}


def assert_on_grid(values, deviation):
    steps = np.asarray(values, np.float64) / grid_for(deviation)
    assert 1 / 1500 < grid_for(deviation) / deviation < 1 / 700
    assert (steps % 1 == 0).all()
    assert (steps % 2 == 1).any()


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_a_loops_gradient(value):
    model = nn.Linear(500, 1, bias=False)
    loop = rc.PrivateLoop(
        model,
        lambda out, _: out[:, 0],
        torch.full((1, 500), value),
        None,
        **BUDGET,
        epochs=1,
        batch_size=1,
        seed=0,
        insecure_noise=True,
    )
    next(iter(loop))
    assert_on_grid(model.weight.grad, loop.noise_multiplier)


@pytest.mark.parametrize("algorithm", [None, "dp-fedavg", "dp-ftrl"])
def test_correlated_and_federated_gradients(algorithm, monkeypatch):
    seen = []
    monkeypatch.setattr(
        Descent, "step", lambda self, average: seen.extend(self._module[1].weight.grad[0].tolist())
    )
    if algorithm is None:
        result, clip, expected = (
            rc.fit(DATA, rc.DPFTRL(**BUDGET, epochs=1, batch_size=70), seed=0, insecure_noise=True),
            0.5,
            70,
        )
    else:
        method = rc.Federation(**BUDGET, algorithm=algorithm, rounds=4)
        result, clip, expected = rc.federate(DATA, method, clients=100, seed=0, insecure_noise=True), 0.1, 14
    (steps,) = result.certificate.evidence.privacy.training.mechanisms
    assert_on_grid(seen, steps.noise_multiplier * clip / expected)


def test_noisy_means():
    units = Units.arrange(np.random.default_rng(0).random((1000, 36)), np.zeros(1000, int), np.arange(1000))
    steps = GaussianSteps(noise_multiplier=3, steps=2)
    assert_on_grid(standardise(units, tuple(range(36)), steps, Stream.from_seed(0)).centre, 3 * 6 / 1000)
