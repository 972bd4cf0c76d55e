import copy

import numpy as np
import pytest
import torch
from modules import ORDINARY, SLY
from scipy import stats
from torch.nn import functional

from riskcert.data.units import Units
from riskcert.engine.clipping import sum_clipped_gradients
from riskcert.engine.inspection import adopt
from riskcert.engine.noisy_descent import CLIP, noisy_gradient
from riskcert.engine.randomness import Stream

MODULES = ORDINARY | SLY


def network_of(name):
    torch.manual_seed(0)
    return adopt(MODULES[name](), (6,), 3, integer_inputs=False)


def units_of(sizes, outlier=None):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(sum(sizes), 6)).astype(np.float32)
    if outlier is not None:
        inputs[0] = outlier
    return Units.arrange(inputs, rng.integers(0, 3, sum(sizes)), np.repeat(np.arange(len(sizes)), sizes))


def one_unit_at_a_time(network, units, clip):
    total = 0
    for unit in range(len(units)):
        module = copy.deepcopy(network.template)
        rows = units.unit_of_row == unit
        scores = module(network.as_inputs(units.inputs[rows])).reshape(rows.sum(), -1)
        functional.cross_entropy(scores, torch.tensor(units.labels[rows])).backward()
        named = {name: p.grad if p.grad is not None else 0 * p for name, p in module.named_parameters()}
        gradient = network.flatten(named)
        total = total + gradient * (clip / gradient.norm()).clamp(max=1)
    return total


@pytest.mark.parametrize("sizes", [[1] * 9, [3, 1, 2, 1, 3]], ids=["rows", "people"])
@pytest.mark.parametrize("name", MODULES)
def test_the_sum_equals_a_loop_and_no_unit_moves_it_by_more_than_the_clip(name, sizes):
    network, clip = network_of(name), 1.5
    units = units_of(sizes, outlier=-1e4)
    total = sum_clipped_gradients(network, network.start, units, clip)
    # The engine clips a thousandth low, to leave room for rounding.
    torch.testing.assert_close(total, one_unit_at_a_time(network, units, 0.999 * clip), rtol=0, atol=1e-3)
    assert (total - sum_clipped_gradients(network, network.start, units.cut(1)[1], clip)).norm() <= clip


@pytest.mark.parametrize("name", ["linear", "in-place mlp", "tied"])
@pytest.mark.parametrize("outlier", [np.nan, np.inf, 3e38])
def test_a_gradient_that_is_not_finite_counts_as_zero(name, outlier):
    network, units = network_of(name), units_of([1] * 5, outlier)
    moved = [sum_clipped_gradients(network, network.start, part, 1.0) for part in (units, units.cut(1)[1])]
    assert (moved[0] - moved[1]).norm() <= 1


def test_the_noise_on_the_sum_has_the_stated_deviation():
    """False-alarm rate: 1e-4. Noise sized for the mean, or without the clip, or 10% low, is rejected."""
    network, units, stream = network_of("tied"), units_of([1] * 10), Stream.from_seed(0)
    exact = sum_clipped_gradients(network, network.start, units, CLIP)
    noisy = torch.stack([noisy_gradient(network, network.start, units, 2.0, stream) for _ in range(100)])
    noise = (10 * noisy - exact).flatten().numpy()

    def fits(deviation):
        return 5e-5 < stats.chi2.cdf(np.square(noise / deviation).sum(), noise.size) < 1 - 5e-5

    assert fits(2 * CLIP)
    assert not any(map(fits, (2 * CLIP / 10, 2.0, 0.9 * 2 * CLIP)))
    assert len(np.unique(noise)) == noise.size
