"""The two tails of a noisy rate, against outside values and against sums over every outcome."""

import numpy as np
import pytest
from scipy.stats import binom, dlaplace

from riskcert.theory.bounds.noisy_rates import NoiseSum, NoisyRate
from riskcert.theory.bounds.tails import clopper_pearson
from riskcert.theory.certificate.slices import Slice, margin_bound, noisy_bound, noisy_test


def rate_of(events, others, cells, epsilon):
    noises = NoiseSum(epsilon, cells[0], True, True), NoiseSum(epsilon, cells[1], False, True)
    return NoisyRate(events, events + others, noises)


def summed_tail(events, others, cells, epsilon, rate, total):
    def noise(count):
        chances = np.ones(1)
        for _ in range(count):
            chances = np.convolve(chances, dlaplace.pmf(np.arange(-60, 61), epsilon))
        return np.arange(len(chances)) - 60 * count, chances

    (first, of_first), (second, of_second) = map(noise, cells)
    room = events - rate * (events + others - total) - (1 - rate) * first[:, None] + rate * second
    return of_first @ binom.cdf(np.floor(room + 1e-9), total, rate) @ of_second


@pytest.mark.parametrize(
    ("events", "others", "cells", "epsilon", "rate", "most", "expected"),
    [
        (36, 114, (1, 1), 1 / 6, 0.45, 205, 0.01897472336853467),
        (11, 99, (3, 5), 1.0, 0.2, 123, 0.063801588155192),
        (-2, 60, (1, 7), 1.0, 0.2, 71, 0.0004257203984835327),
    ],
)
def test_chernoffs_tail(events, others, cells, epsilon, rate, most, expected):
    """The outside values keep the tilt below epsilon. Ours may go on to where the noise's moments end."""
    noisy, tilts = rate_of(events, others, cells, epsilon), np.linspace(0, max(rate, 1 - rate), 20_001)
    assert noisy.chernoff_tail(rate, most, tilts) == pytest.approx(expected, rel=1e-3)
    assert noisy.chernoff_tail(rate, most) < 1.01 * expected


@pytest.mark.parametrize(
    ("events", "others", "cells", "epsilon", "rate", "least", "most"),
    [
        (11, 99, (3, 5), 1.0, 0.2, 100, 123),
        (-2, 20, (1, 2), 0.5, 0.5, 0, 30),
        (3, 400, (2, 1), 0.5, 0.03, 330, 470),
        (1900, 8100, (1, 1), 1.0, 0.2, 9995, 10_005),
        (10, 90, (1, 1), 50.0, 0.2, 100, 100),
        (80, 20, (2, 3), 1.0, 0.9, 95, 105),
    ],
)
def test_the_binomial_tail_is_just_above_the_sum(events, others, cells, epsilon, rate, least, most):
    worst = max(summed_tail(events, others, cells, epsilon, rate, n) for n in range(least, most + 1))
    noisy = rate_of(events, others, cells, epsilon)
    assert worst <= noisy.chernoff_tail(rate, most)
    assert worst <= noisy.binomial_tail(rate, least, most) < 2.5 * worst


@pytest.mark.parametrize(("events", "others", "epsilon"), [(36, 114, 1 / 6), (-30, 60, 0.1), (3, 2, 1.0)])
def test_every_rate_above_the_limit_is_rejected_and_the_next_below_is_not(events, others, epsilon):
    noisy, most = rate_of(events, others, (1, 1), epsilon), events + others + 55
    limit = noisy.upper_limit(most, 0.01)
    assert limit == 1 or noisy.chernoff_tail(np.linspace(limit, 1, 500), most).max() <= 0.01
    assert noisy.chernoff_tail(limit - 0.0004, most) > 0.01


def test_one_tail_is_much_tighter_in_a_small_slice_and_hardly_looser_in_a_large_one():
    small, large = Slice(events=36, others=114), Slice(events=3000, others=7000)
    assert noisy_bound(1 / 6)(small, 0.01) < margin_bound(1 / 6)(small, 0.01) - 0.1
    assert noisy_bound(2)(large, 0.01) == pytest.approx(margin_bound(2)(large, 0.01), abs=3e-4)


@pytest.mark.parametrize("epsilon", [1e-6, 1.0, 1e4])
@pytest.mark.parametrize(("events", "others"), [(0, 0), (-50, 100), (100, -50), (-90, -90), (10**11, 10**12)])
def test_odd_counts_give_a_bound(events, others, epsilon):
    counts = Slice(events=events, others=others, cells=(2, 3))
    assert clopper_pearson(0, 10**13, 0.01) < noisy_bound(epsilon)(counts, 0.01) <= 1
    assert noisy_test(epsilon, 0.2)(counts, 0.01) in (0.2, 1)
