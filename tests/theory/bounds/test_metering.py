"""The meter and its price, against values computed at 80 digits and against the inequality they rest on."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

import riskcert as rc
from riskcert import theory
from riskcert.theory.bounds.metering import _curvature


def assert_tight_from_above(value, exact):
    assert exact <= value <= exact * (1 + 1e-10) + 1e-13


@pytest.mark.parametrize(
    ("ratio", "rate", "tilt", "exact"),
    [
        (0.3, 1, 0.5, 0.15),
        (800, 1, 3, 400.0),
        (0, 0.1, 0.5, 0.0),
        (1e-12, 0.01, 0.5, 5.016666666669169e-15),
        (1e-12, 1e-06, 0.05, 5.000004523812023e-19),
        (0.01, 1e-06, 0.5, 5.025085210799006e-09),
        (1, 1e-06, 1, 8.591405451681787e-07),
        (30, 1e-06, 0.05, 15.0),
        (800, 1e-06, 0.5, 400.0),
        (0.01, 0.01, 0.6, 5.037570118834093e-05),
        (1, 0.01, 0.05, 0.00866726263193875),
        (1, 0.1, 1, 0.08242211287901112),
        (4, 0.25, 0.3, 2.0),
        (0.5, 0.5, 0.5, 0.18078747378050952),
        (0.1, 0.999, 0.2, 0.05),
        (800, 0.1, 1, 400.0),
        (0.2, 0.001, 0.001, 0.0001108118531379548),
    ],
)
def test_what_a_unit_adds(ratio, rate, tilt, exact):
    assert_tight_from_above(theory.step_meter([ratio] * 4, rate, tilt), 4 * exact)


@pytest.mark.parametrize(
    ("units", "steps", "noise", "rate", "tilt", "exact"),
    [
        (60000, 10, 200, 1, 0.6, 7.5),
        (60000, 1000, 8, 0.01, 0.5, 47.400588803322464),
        (1000000, 100000, 1, 1e-06, 1, 0.08591409142287844),
        (5000, 200, 2, 0.1, 0.05, 1548.5518223998058),
        (1000, 50, 1000000.0, 0.05, 0.3, 6.418269230772439e-11),
        (100, 1, 0.035, 0.01, 0.5, 107485.1585036466),
        (200, 3, 4, 0.999, 0.25, 30.63811372508132),
    ],
)
def test_the_data_free_meter(units, steps, noise, rate, tilt, exact):
    assert_tight_from_above(theory.data_free_meter(units, steps, noise, rate, tilt), exact)


@pytest.mark.parametrize(
    ("meter", "tilt", "failure", "statements", "exact"),
    [
        (8, 0.6, 0.05, 4400, 29.17797921605033),
        (0, 1, 0.05, 1, 5.991464547107982),
        (0.001, 50, 0.01, 1, 4.748273589707853),
        (2000, 0.025, 0.3, 1, 2099.3628849773636),
        (120.5, 0.15, 0.025, 30, 170.257606529869),
        (1000000.0, 0.002, 1e-09, 1000000, 1012396.1716948681),
        (3, 1, 0.04, 12, 14.922658299524402),
    ],
)
def test_the_price(meter, tilt, failure, statements, exact):
    assert_tight_from_above(theory.metered_price(meter, tilt, failure, statements), exact)


def test_the_best_tilt_gives_a_square_and_so_does_the_pure_price_with_its_choices_outside():
    square = (math.sqrt(50) + math.sqrt(math.log(20))) ** 2 + math.log(30)
    assert theory.metered_price(50, theory.best_tilt(50, 0.05), 0.05, 30) == pytest.approx(square)
    assert theory.pure_dp_price(10_000, 0.2, 0.05, 30) == pytest.approx(square)
    assert theory.pure_dp_price(10_000, 0.2, 0.05, 30, choices_outside=False) > square + 10


def one_unit_moment(ratio, rate, tilt, added):
    """The integral of (the step's density, discounted by the meter)^(1 + s) / (the noise's density)^s."""
    x = np.linspace(-15, 25, 40_001)
    lift = np.exp(math.sqrt(ratio) * x - ratio / 2 - tilt * added)
    return np.trapezoid(norm.pdf(x) * (1 - rate + rate * lift) ** (1 + tilt), x)


@given(st.floats(1e-3, 25), st.floats(1e-3, 1), st.floats(1e-2, 1))
def test_both_meters_pay_for_the_moment_that_the_proof_bounds(ratio, rate, tilt):
    assert one_unit_moment(ratio, rate, tilt, theory.step_meter([ratio], rate, tilt)) <= 1 + 1e-11
    allowed = tilt * (1 + tilt) * theory.data_free_meter(1, 1, ratio**-0.5, rate, tilt)
    assert math.log(one_unit_moment(ratio, rate, tilt, 0)) <= allowed + 1e-11


@given(st.floats(1e-3, 1), st.floats(1e-2, 1))
def test_the_proofs_quadratic_lies_above_the_power(rate, tilt):
    u = np.geomspace(1e-9, 1e4, 2000) - rate
    assert (
        (1 + u) ** (1 + tilt) <= (1 + (1 + tilt) * u + _curvature(rate, tilt) * u**2) * (1 + 1e-12) + 1e-14
    ).all()


def test_a_tenth_less_would_not_pay_for_it():
    assert one_unit_moment(0.1, 0.01, 0.5, 0.9 * theory.step_meter([0.1], 0.01, 0.5)) > 1 + 1e-8


@pytest.mark.parametrize(
    "call",
    [
        lambda: theory.step_meter([-1], 1, 0.5),
        lambda: theory.step_meter([math.nan], 1, 0.5),
        lambda: theory.step_meter([1], 0.5, 1.5),
        lambda: theory.step_meter([1], 0, 0.5),
        lambda: theory.data_free_meter(10, 10, 1, 0.5, 1.5),
        lambda: theory.data_free_meter(10, 10, 0, 1, 0.5),
        lambda: theory.metered_price(-1, 0.5, 0.05),
        lambda: theory.metered_price(1, 0, 0.05),
        lambda: theory.metered_price(1, 0.5, 0.05, 0.5),
    ],
)
def test_arguments_for_which_nothing_is_proved_are_refused(call):
    with pytest.raises(rc.InputError):
        call()
