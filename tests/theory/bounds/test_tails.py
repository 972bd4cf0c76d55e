import math

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from riskcert import InputError, theory

mpmath.mp.dps = 400


def exact_kl(q, p):
    q, p = mpmath.mpf(q), mpmath.mpf(p)
    return (q * mpmath.log(q / p) if q else 0) + (1 - q) * mpmath.log((1 - q) / (1 - p))


@given(st.floats(0, 1), st.floats(1e-300, 50))
def test_kl_inverse_is_just_above_the_exact_value(q, c):
    p = theory.kl_inverse(q, c)
    assert q <= p <= 1
    assert p == 1 or exact_kl(q, p) >= c
    below = p * (1 - 1e-12) - 1e-290
    assert below <= q or exact_kl(q, below) < c


@given(st.integers(1, 300), st.floats(0, 1), st.floats(1e-12, 0.99))
def test_clopper_pearson_is_on_the_safe_side(trials, rate, failure):
    mistakes = min(int(rate * trials), trials - 1)
    p = mpmath.mpf(theory.clopper_pearson(mistakes, trials, failure))
    tail = sum(mpmath.binomial(trials, k) * p**k * (1 - p) ** (trials - k) for k in range(mistakes + 1))
    assert tail <= failure


@pytest.mark.slow
@pytest.mark.parametrize("true_error", [0.02, 0.2, 0.5, 0.9])
def test_noisy_count_bound_covers_exactly_and_ignoring_the_noise_does_not(true_error):
    trials, epsilon, failure = 30, 0.3, 0.05
    noise = np.arange(-90, 91)
    law = np.convolve(binom.pmf(range(trials + 1), trials, true_error), np.exp(-epsilon * abs(noise)))
    counts = np.arange(len(law)) - 90

    def failure_rate(bound):
        return sum(
            mass for count, mass in zip(counts, law / law.sum(), strict=True) if bound(count) < true_error
        )

    assert failure_rate(lambda k: theory.noisy_count_bound(int(k), trials, epsilon, failure)) <= failure
    naive = failure_rate(lambda k: theory.clopper_pearson(int(np.clip(k, 0, trials)), trials, failure))
    assert naive > failure or true_error < theory.clopper_pearson(0, trials, failure)


@pytest.mark.parametrize(
    "call",
    [
        lambda: theory.kl_inverse(1.1, 0.1),
        lambda: theory.kl_inverse(0.1, -1e-9),
        lambda: theory.clopper_pearson(11, 10, 0.05),
        lambda: theory.clopper_pearson(1.5, 10, 0.05),
        lambda: theory.clopper_pearson(1, 10, 0),
        lambda: theory.data_free_price(0.05, statements=0.5),
        lambda: theory.pure_dp_price(100, -1, 0.05),
        lambda: theory.published_price(100, 1, 0.05, slack=0.05),
        lambda: theory.renyi_price(100, 0.1, 0.05, order=3.9, slack=0.01),
        lambda: theory.renyi_price(100, math.nan, 0.05, order=5, slack=0.01),
        lambda: theory.renyi_price(100, 0.1, 0.05, order=5, slack=0.05),
        lambda: theory.pac_bayes_bound(0.1, math.nan, 100, 3),
        lambda: theory.pac_bayes_bound(0.1, -math.inf, 100, 3),
        lambda: theory.pac_bayes_bound(0.1, 1, 0, 3),
        lambda: theory.gaussian_kl([0], [0], [0], [1]),
        lambda: theory.gaussian_kl([0, 1], [1, 1], [0], [1]),
        lambda: theory.gaussian_log_ratio([0], [1], [0], [1], [math.nan]),
    ],
)
def test_arguments_out_of_range_are_refused(call):
    with pytest.raises(InputError):
        call()


def test_huge_prices_give_a_bound_of_one_and_no_overflow():
    price = theory.renyi_price(1000, 1e6, 0.05, order=1e4, slack=0.01)
    assert theory.pac_bayes_bound(0.1, 5, 1000, price) == 1
    assert theory.pac_bayes_bound(0.1, 5, 1000, theory.pure_dp_price(1000, 1e200, 0.05)) == 1
