"""SGLD, annealing and rejection against laws that are known exactly."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from examples import noisy_halfspace
from modules import ORDINARY
from scipy import stats
from torch import nn

from riskcert import InputError, theory
from riskcert.data.units import Units
from riskcert.engine.network.inspection import adopt
from riskcert.engine.samplers import annealing
from riskcert.engine.samplers.energy import Energy
from riskcert.engine.samplers.langevin import LangevinStep, Schedule, run_langevin
from riskcert.engine.samplers.rejection import draw_exactly
from riskcert.engine.training.posterior import Gaussian
from riskcert.methods.pac_bayes.gibbs import log_weights
from riskcert.methods.settings.non_private import Gibbs
from riskcert.progress import untracked
from riskcert.randomness import Stream


def vector(*values):
    return torch.tensor(values, dtype=torch.float64)


@pytest.mark.parametrize(("tau", "scale", "step"), [(0, 1, 0.5), (2, 0.5, 0.1), (50, 0.5, 0.01)])
def test_sgld_has_the_exact_stationary_variance_on_a_quadratic(tau, scale, step):
    """False-alarm rate: 1e-4 a case. The variance without the step's own bias is rejected."""
    torch.manual_seed(0)
    move, offset = LangevinStep(vector(step), tau, vector(scale), torch.float32), torch.zeros(20_000, 1)
    for _ in range(60):
        move(offset, offset.clone(), torch.randn_like(offset))  # L~ = w^2 / 2
    precision = tau + scale**-2

    def fits(variance):
        return 5e-5 < stats.chi2.cdf(offset.square().sum() / variance, len(offset)) < 1 - 5e-5

    assert fits(1 / (precision * (1 - step * precision / 2)))
    assert not fits(1 / precision)


class OneWeight:
    """A classifier with one weight, whose Gibbs law is known by quadrature."""

    def __init__(self, tau):
        x, y = noisy_halfspace(40, width=1)
        self.units = Units.arrange(x, y, np.arange(40))
        self.network = adopt(nn.Linear(1, 1, bias=False), (1,), 2, integer_inputs=False)
        self.energy, self.prior = Energy(self.network, self.units, 4), Gaussian(vector(-0.5), vector(1.5))
        self.grid = np.linspace(-12, 12, 4001)
        right = 1 / (1 + np.exp(-np.outer(self.grid, x[:, 0] * (2 * y - 1))))
        loss = -np.log(math.exp(-4) + (1 - 2 * math.exp(-4)) * right).mean(1)
        mass = stats.norm.pdf(self.grid, -0.5, 1.5) * np.exp(-tau * loss) * (self.grid[1] - self.grid[0])
        self.normaliser, self.cumulative = mass.sum(), (mass.cumsum() - mass / 2) / mass.sum()

    def agreement(self, draws):
        return stats.kstest(np.ravel(draws), lambda w: np.interp(w, self.grid, self.cumulative)).pvalue


@pytest.mark.slow
@pytest.mark.parametrize("tau", [3, 30])
def test_whole_sgld_chains_reach_the_gibbs_law(tau):
    """False-alarm rate: about 1e-4 a case. The law at twice the tau is rejected."""
    case = OneWeight(tau)
    run = run_langevin(
        case.energy, case.prior, [tau] * 150, 1000, Schedule(40, 0.25 * tau), Stream.from_seed(0), untracked
    )
    assert case.agreement(run.weights) > 1e-4 > OneWeight(2 * tau).agreement(run.weights)


def test_noise_that_float32_would_round_away_still_moves_the_chains():
    case = OneWeight(1)
    far = Gaussian(vector(1000.0), vector(1.0))
    run = run_langevin(case.energy, far, [1] * 4, 500, Schedule(40, 1e-12), Stream.from_seed(0), untracked)
    expected = math.sqrt(sum(1e-12 / math.sqrt(epoch) for epoch in range(1, 5)))
    assert float(run.weights.std()) == pytest.approx(expected, rel=0.2)


def test_rejection_is_exact_and_gives_up_only_with_an_error():
    """False-alarm rate: 1e-4. The law at twice the tau is rejected."""
    case, stream = OneWeight(3), Stream.from_seed(0)

    def draw(tau, tries):
        options = {"tau": tau, "lmax": 4, "most_tries": tries, "stream": stream, "track": untracked}
        return draw_exactly(case.network, case.units, case.prior, **options).item()

    draws = [draw(3, 10_000) for _ in range(800)]
    assert case.agreement(draws) > 1e-4 > OneWeight(6).agreement(draws)
    with pytest.raises(InputError, match="Lower the prior's tau"):
        draw(500, 100)


def quadratic(position):
    return annealing.State(position, (position - 1).square().sum(1) / 2, position - 1)


@pytest.mark.parametrize("step", [0.1, 0.003, 0.9], ids=["mixing", "crawling", "mostly rejected"])
def test_annealed_weights_are_unbiased_however_badly_the_chain_mixes(step):
    """False-alarm rate: about 1e-4 for each of two means, at four standard errors."""
    tau, taus = 8, annealing.temperatures(8, 4)
    states = list(
        annealing.anneal(quadratic, 100_000, 2, taus, np.full(5, step), Stream.from_seed(0), untracked)
    )
    losses = torch.stack([state.loss for state in states]).numpy()
    weights = np.exp(-np.diff(taus) @ losses[:-1])
    normaliser = math.exp(-tau / (1 + tau)) / (1 + tau)

    def agrees(values, exact):
        return abs(values.mean() - exact) < 4 * stats.sem(values)

    assert agrees(weights, normaliser)
    assert agrees(weights * states[-1].position[:, 0].numpy(), normaliser * tau / (1 + tau))
    # Weighing after each move, not before it, is the classic fault. A chain that never moves hides it.
    assert step == 0.003 or not agrees(np.exp(-np.diff(taus) @ losses[1:]), normaliser)
    assert theory.annealed_complexity(taus, losses[:, 0]) == pytest.approx(
        -tau * losses[-1, 0] - math.log(weights[0])
    )


@pytest.mark.parametrize("kind", ["plain", "guided", "annealed"])
def test_each_estimate_of_the_normaliser_is_unbiased(kind):
    """False-alarm rate: about 1e-4 a case, at four standard errors."""
    case = OneWeight(20)
    settings = Gibbs(sampler="sgld", normaliser=kind, normaliser_draws=4000, temperatures=5, epochs=20)
    given = SimpleNamespace(stream=Stream.from_seed(0), track=untracked)
    weights = np.exp(log_weights(settings, case.energy, case.prior, 20, 40, given)[1]) / case.normaliser
    assert abs(weights.mean() - 1) < 4 * stats.sem(weights) < 0.3


@pytest.mark.parametrize("name", ORDINARY)
def test_several_chains_at_once_equal_each_alone_and_people_weigh_the_same(name):
    torch.manual_seed(0)
    network, x = adopt(ORDINARY[name](), (6,), 3, integer_inputs=False), noisy_halfspace(5, width=6)[0]
    units = Units.arrange(x, np.array([0, 1, 2, 0, 1]), np.array([0, 0, 0, 0, 1]))
    weights = network.start + 0.3 * torch.randn(3, network.size)
    energy = Energy(network, units, 4)
    whole, (batch,) = energy.value_and_gradient(weights), energy.epoch(3, 5)
    for chain, own in enumerate(weights):
        leaf = own.clone().requires_grad_()
        scores = network.run(network.copy_module(), network.unflatten(leaf), network.as_inputs(x))
        right = scores.softmax(1)[range(5), units.labels]
        losses = -(math.exp(-4) + (1 - 2 * math.exp(-4)) * right).log()
        loss = (losses[:4].mean() + losses[4]) / 2
        for found in (whole, energy.estimate(weights, batch)):
            assert found[0][chain].item() == pytest.approx(loss.item(), rel=1e-4)
            gradient = torch.autograd.grad(loss, leaf, retain_graph=True)[0]
            torch.testing.assert_close(found[1][chain].double(), gradient, rtol=1e-3, atol=1e-4)
