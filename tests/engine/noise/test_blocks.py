"""Draws for many steps at once. Each statistical limit has a false-alarm rate of about 1e-4."""

import itertools

import numpy as np
import torch
from scipy import stats

from riskcert.engine.noise.blocks import draws_in_blocks, steps_at_once
from riskcert.randomness import Stream


def draws(count, spent=0, units=50, rate=0.2, size=30):
    return list(itertools.islice(draws_in_blocks(units, rate, size, Stream.from_seed(0), spent), count))


def is_standard(values):
    return 5e-5 < stats.chi2.cdf(np.square(values).sum(), values.size) < 1 - 5e-5


def test_each_step_takes_each_unit_by_its_own_coin():
    taken = np.array([np.bincount(step.units, minlength=50) for step in draws(2000)])
    assert taken.shape == (2000, 50)
    assert taken.max() == 1
    coins = (taken - 0.2) / 0.4
    assert is_standard(coins.sum(0) / 2000**0.5)
    assert is_standard(coins.sum(1) / 50**0.5)
    assert not is_standard(coins.sum(1) / 40**0.5)
    for lag in (1, steps_at_once(50, 30)):
        assert abs((coins[lag:] * coins[:-lag]).mean()) < 3.9 / coins[lag:].size ** 0.5


def test_each_step_has_standard_noise_of_its_own():
    noise = torch.stack([step.noise for step in draws(2000)]).double().numpy()
    assert is_standard(noise)
    assert not is_standard(noise * 1.03)
    block = steps_at_once(50, 30)
    for lag in (1, block // 2, block):  # the halves of a block share their Box-Muller pairs
        assert abs((noise[lag:] * noise[:-lag]).mean()) < 3.9 / noise[lag:].size ** 0.5


def test_a_resumed_run_has_the_draws_of_a_whole_one():
    whole, block = draws(200), steps_at_once(50, 30)
    for spent in (1, block - 1, block, block + 1):
        for step, same in zip(draws(200 - spent, spent), whole[spent:], strict=True):
            assert np.array_equal(step.units, same.units)
            assert torch.equal(step.noise, same.noise)


def test_a_step_may_take_no_unit_or_all():
    assert [len(step.units) for step in draws(70, rate=1e-12)] == [0] * 70
    assert all(np.array_equal(step.units, np.arange(50)) for step in draws(70, rate=1))
