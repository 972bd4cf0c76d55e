"""A metered network's own bound, against Chernoff's, PAC-Bayes, and the mean that its proof rests on."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.stats import binom

import riskcert as rc
from riskcert import theory
from riskcert.theory.bounds.transcript import transcript_bound

TILTS_SHARE = math.log(0.9)


def test_it_matches_a_value_computed_independently_with_the_normal_approximation_to_its_tilt():
    bound = transcript_bound(1478 / 7874, 7874, 9.436944 + TILTS_SHARE, 9.4)
    assert bound == pytest.approx(0.20732120030578244, abs=1e-5)


@pytest.mark.parametrize("error", [0, 0.01, 0.2, 0.6, 0.95, 1])
@pytest.mark.parametrize(("units", "price"), [(50, 8), (7874, 9.4), (60_000, 130), (10**9, 500)])
def test_at_the_planned_price_it_is_chernoffs_bound_and_beats_pac_bayes(error, units, price):
    bound = transcript_bound(error, units, price, price)
    assert theory.kl_inverse(error, price / units) <= bound <= theory.pac_bayes_bound(error, 0, units, price)
    assert bound <= theory.kl_inverse(error, (1.04 * price + 0.2) / units)


@given(st.floats(0, 1), st.integers(1, 10**9), st.floats(0, 1e4), st.floats(0, 1e9))
def test_no_plan_beats_chernoffs_bound_or_loses_more_than_its_reserve(error, units, price, plan):
    bound = transcript_bound(error, units, price, plan)
    assert theory.kl_inverse(error, price / units) <= bound + 1e-12
    assert error <= bound <= theory.pac_bayes_bound(error, 0, units, price + 2.303)
    assert bound <= transcript_bound(min(error + 0.01, 1), units, price, plan)


def mean_of_f(units, true_error, plan):
    """Sum, over the counts of mistakes, the chance of each times exp(the largest price at which it fails)."""

    def excess(price, mistakes):
        return transcript_bound(mistakes / units, units, price, plan(price)) - true_error

    failing = [mistakes for mistakes in range(math.ceil(true_error * units)) if excess(0, mistakes) < 0]
    prices = [brentq(excess, 0, 300, (mistakes,), xtol=1e-6) for mistakes in failing]
    return binom.pmf(failing, units, true_error) @ np.exp(prices)


@pytest.mark.slow
@pytest.mark.parametrize(("true_error", "plan"), [(0.05, 1), (0.3, 3), (0.3, 12), (0.5, 100), (0.9, 8)])
def test_its_f_has_mean_at_most_one_unless_the_plan_follows_the_price(true_error, plan):
    """This is an exact sum, so it has no false alarms."""
    assert mean_of_f(40, true_error, lambda price: plan) <= 1
    if true_error >= 0.3:
        assert mean_of_f(40, true_error, lambda price: price) > 1.5


@pytest.mark.parametrize(
    "arguments", [(1.1, 10, 1, 1), (0.1, 0, 1, 1), (0.1, 10, -1, 1), (0.1, 10, 1, -1), (0.1, 10, 1, math.nan)]
)
def test_arguments_for_which_nothing_is_proved_are_refused(arguments):
    with pytest.raises(rc.InputError):
        transcript_bound(*arguments)
