import itertools
import math

import pytest

from riskcert import InputError, theory
from riskcert.theory.privacy.accounting import (
    Steps,
    curve_epsilon,
    gaussian_epsilon,
    renyi_curve,
    running_epsilon,
)
from riskcert.theory.privacy.calibration import calibrated_steps

# Noise, rate, steps, delta, and limits on epsilon from prv_accountant or from a 60-digit closed form.
CASES = {
    "mnist_60ep": (1.1, 0.004266666666666667, 14063, 1e-05, 2.3715483064, 2.3918365),
    "mnist_15ep": (1.3, 0.004266666666666667, 3516, 1e-05, 0.86108027135, 0.86800161),
    "sigma4_100ep": (4, 0.01, 10000, 1e-05, 0.94100541497, 0.95273224),
    "sigma4_400ep": (4, 0.01, 40000, 1e-05, 2.0169509451, 2.0491955),
    "unit": (1, 0.01, 1000, 1e-05, 1.8218058961, 1.8346699),
    "cifar": (1.54, 0.02048, 1464, 1e-05, 2.3783477229, 2.3942414),
    "cifar_huge_batch": (9.4, 0.32768, 2000, 1e-05, 7.4140179635, 7.4347423),
    "tabular": (2, 0.05, 400, 1e-05, 2.2389048295, 2.2539869),
    "few_steps": (3, 0.2, 50, 2.0833333333333333e-05, 1.954174077, 1.9674511),
    "imagenet_like": (2.5, 0.012788340630066182, 72000, 8e-07, 7.4167126596, 7.5133067),
    "one_step": (1, 0.01, 1, 1e-05, 0.1994504478, 0.19945045),
    "one_step_small_delta": (1, 0.00105, 1, 1e-08, 0.08019660446, 0.080196604),
    "one_step_loose_delta": (1, 0.00105, 1, 0.0001, 0.0024043400164, 0.00240434),
    "two_steps": (1, 0.1, 2, 1e-05, 1.9100366466, 1.9248904),
    "full_one": (1, 1, 1, 1e-05, 4.3771780957, 4.3771781),
    "full_100": (10, 1, 100, 1e-05, 4.3771780957, 4.3771781),
    "full_small_sigma": (0.1, 1, 1, 1e-05, 91.817289625, 91.81729),
    "full_huge_sigma": (1000, 1, 1, 1e-05, 0.0019387249699, 0.001938725),
    "full_delta_1e-12": (2, 1, 10, 1e-12, 11.992091055, 11.992091),
    "full_delta_1e-18": (2, 1, 10, 1e-18, 14.757778619, 14.757779),
    "full_tiny_sigma": (0.02, 1, 1, 1e-05, 1462.285016, 1462.285),
    "small_sigma": (0.5, 0.01, 1000, 1e-05, 13.350031041, 13.373913),
    "tiny_sigma": (0.1, 0.01, 10, 1e-05, 160.16038782, 160.2059),
    "large_sigma": (50, 0.01, 1000, 1e-05, 0.014924717911, 0.01772873),
    "tiny_q": (0.8, 1e-05, 100000, 1e-07, 0, 0.046770089),
    "tinier_q": (0.5, 1e-06, 1000000, 1e-08, 0.16529592256, 0.42547627),
    "million_steps": (1, 0.0001, 1000000, 1e-06, 0.46703235825, 0.5990924),
    "delta_1e-12": (1, 0.01, 1000, 1e-12, 3.904166596, 3.9244407),
    "delta_1e-16": (1, 0.01, 1000, 1e-16, 3.904166596, 5.5910658),
    "delta_large": (1, 0.01, 1000, 0.1, 0.16843288543, 0.17208575),
    "eps_zero": (5, 0.001, 10, 0.01, 0, 0),
    "large_eps": (0.6, 0.1, 2000, 1e-05, 128.33510313, 128.53512),
}


@pytest.mark.parametrize("name", CASES)
def test_epsilon_is_sound_and_tight(name):
    *steps, delta, lower, upper = CASES[name]
    epsilon = gaussian_epsilon([Steps(*steps)], delta)
    # At this delta the loss distribution may under-report, so the looser Renyi accountant answers.
    assert lower - 1e-9 <= epsilon <= upper * (1.12 if name == "delta_1e-12" else 1.01)


@pytest.mark.slow
def test_epsilon_never_rises_with_the_noise():
    noises = (0.001, 0.02, 0.3, 0.99, 1, 1.01, 7, 300, 1e6)
    found = [gaussian_epsilon([Steps(noise, 0.01, 500)], 1e-6) for noise in noises]
    assert all(math.inf > more >= less >= 0 for more, less in itertools.pairwise(found))


def test_a_split_run_costs_what_a_whole_one_does():
    whole = gaussian_epsilon([Steps(2, 0.1, 10)], 1e-5)
    assert gaussian_epsilon([Steps(2, 0.1, 5), Steps(2.0, 0.1, 5), Steps(1, 0.5, 0)], 1e-5) == whole
    assert (
        gaussian_epsilon([Steps(2, 0.1, 10), Steps(5, 1, 2)], 1e-5) > whole > gaussian_epsilon([], 1e-5) == 0
    )


@pytest.mark.parametrize("delta", [1e-5, 1e-12])
def test_replacing_a_unit_costs_about_twice_as_much(delta):
    steps = [Steps(8, 0.1, 400)]
    assert gaussian_epsilon(steps, delta, "replace-one") > 1.9 * gaussian_epsilon(steps, delta)


@pytest.mark.parametrize(
    ("steps", "delta"),
    [
        *(((noise, 0.1, 10), 1e-5) for noise in (math.nan, -1, 0)),
        *(((1, rate, 10), 1e-5) for rate in (math.nan, 1.5)),
        *(((1, 0.1, count), 1e-5) for count in (2.5, -1, 10**13)),
        *(((1, 0.1, 10), delta) for delta in (math.nan, -1e-5)),
    ],
)
def test_nonsense_is_refused(steps, delta):
    with pytest.raises(InputError):
        gaussian_epsilon([Steps(*steps)], delta)


@pytest.mark.slow
@pytest.mark.parametrize("epsilon", [0.01, 1, 1000])
def test_calibration_spends_nearly_all_of_the_budget_and_no_more(epsilon):
    noise = calibrated_steps(epsilon, 1e-5, 0.1, 100).noise_multiplier
    assert 0.99 * epsilon < gaussian_epsilon([Steps(noise, 0.1, 100)], 1e-5) <= epsilon


@pytest.mark.parametrize(
    ("arguments", "bound"),
    [
        ((0.05, 60_000, 1, 1e-5, 0.01, 0.04), 0.131337877046236),
        ((0.1, 1000, 0, 0, 0.01, 0.04), 0.125775134410652),
        ((0, 5000, 3, 1e-6, 0.025, 0.025), 0.0146469937818447),
        ((0.2, 1000, 0.5, 0.02, 0.01, 0.04), 1),
        ((0.02, 60_000, 800, 1e-5, 0.01, 0.04), 1),
    ],
)
def test_the_bound_that_privacy_implies(arguments, bound):
    assert bound - 1e-15 <= theory.privacy_bound(*arguments) <= bound * (1 + 1e-9)


@pytest.mark.parametrize("relation", ["zero-out", "replace-one"])
def test_delta_covers_a_unit_that_is_hardly_ever_sampled_and_no_more(relation):
    assert gaussian_epsilon([Steps(0.01, 1e-9, 200)], 1e-5, relation) == 0
    assert gaussian_epsilon([Steps(0.01, 1e-7, 200)], 1e-5, relation) > 100


@pytest.mark.slow
@pytest.mark.parametrize("steps", [Steps(0.5, 0.01, 100), Steps(30, 0.01, 10)])
def test_leaving_out_high_orders_changes_no_epsilon(steps):
    assert gaussian_epsilon([steps], 1e-12) == pytest.approx(curve_epsilon(renyi_curve(steps), 1e-12))


@pytest.mark.parametrize(
    "name", ["unit", "mnist_15ep", "few_steps", "two_steps", "full_100", "full_delta_1e-12"]
)
def test_a_running_epsilon_is_never_too_low_and_at_most_a_little_high(name):
    noise, rate, steps, delta, low, high = CASES[name]
    plan = Steps(noise, rate, steps + 200)
    assert low <= running_epsilon(plan, steps, delta) <= 1.02 * high
    assert running_epsilon(plan, 0, delta) == 0
    assert running_epsilon(plan, plan.steps, delta) == gaussian_epsilon([plan], delta)


def test_a_running_epsilon_rounds_its_steps_up():
    plan = Steps(10, 1, 300)
    for delta, steps in itertools.product((1e-5, 1e-12), range(301)):
        assert running_epsilon(plan, steps, delta) >= gaussian_epsilon([Steps(10, 1, steps)], delta)
