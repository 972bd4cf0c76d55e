"""Each statistical test here has a false-alarm rate of about 1e-4, and also rejects a wrong variant."""

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

from riskcert.engine.clipping.clipper import Clipper
from riskcert.engine.clipping.objective import Examples
from riskcert.engine.noise import gaussian
from riskcert.engine.noise.gaussian import noisy_mean
from riskcert.randomness import Stream, geometric_noise


def has_deviation(noise, deviation):
    return 5e-5 < stats.chi2.cdf(np.square(noise / deviation).sum(), noise.size) < 1 - 5e-5


@pytest.mark.parametrize("rate", [0.5, 1e-9], ids=["ordinary", "empty batch"])
def test_the_noise_is_sized_for_the_sum_and_is_new_for_every_tensor(rate):
    model = nn.Sequential(nn.Linear(70, 70), nn.Linear(70, 70))
    clipper = Clipper(
        model, lambda outputs, _: 0 * outputs[:, 0], Examples.of(torch.ones(20, 70), None), np.arange(21)
    )
    found = noisy_mean(clipper, 3, 2, rate, Stream.from_seed(0))
    first, second = (found[name].numpy().ravel() * rate / 0.5 for name in ("0.weight", "1.weight"))
    assert has_deviation(first, 0.6)
    assert not any(has_deviation(first, wrong) for wrong in (6, 0.06, 0.2, 0.54))
    assert abs(np.corrcoef(first, second)[0, 1]) < 3.9 / 70


def test_samples_are_poisson_and_not_of_one_size():
    stream = Stream.from_seed(0)
    sizes = np.array([len(stream.poisson_sample(1000, 0.1)) for _ in range(2000)])
    assert has_deviation(sizes - 100, 90**0.5)
    assert not has_deviation(sizes - 100, 8)
    assert not len(stream.poisson_sample(10**6, 1e-15))


@pytest.mark.parametrize("epsilon", [0.13, 1.0, 2.5])
def test_count_noise_is_two_sided_geometric(epsilon):
    stream, reach = Stream.from_seed(0), int(4 / epsilon) + 1
    drawn = np.clip([geometric_noise(epsilon, stream) for _ in range(6000)], -reach, reach)

    def fits(rate):
        chances = np.diff([0, *stats.dlaplace.cdf(np.arange(-reach, reach), rate), 1])
        return (
            stats.chisquare(np.bincount(drawn + reach, minlength=len(chances)), 6000 * chances).pvalue > 1e-4
        )

    assert fits(epsilon)
    assert not fits(1.3 * epsilon)
    assert not fits(epsilon / 1.3)


def test_noise_drawn_on_a_spare_core_is_the_same(monkeypatch):
    found = []
    for cores in (1, 1000):
        monkeypatch.setattr(gaussian, "_cores", lambda cores=cores: cores)
        with gaussian.drawn_ahead(2**18, Stream.from_seed(0), torch.device("cpu")) as noise:
            found.append(noise())
    assert torch.equal(*found)
