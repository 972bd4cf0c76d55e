"""The formulas against independently computed values, which are exact to 15 significant digits."""

import math

import pytest

from riskcert import theory
from riskcert.theory.bounds import gibbs
from riskcert.theory.certificate.origins import PureOrigin, RenyiOrigin
from riskcert.theory.privacy.guarantee import GaussianSteps, Guarantee, PureMechanism


def assert_tight_from_above(value, exact, slack=1e-10):
    assert exact * (1 - 5e-15) <= value <= exact * (1 + slack) + 1e-13


@pytest.mark.parametrize(
    ("q", "c", "exact"),
    [
        (0, 0, 0.0),
        (0, 1e-18, 1e-18),
        (0, 0.05, 0.048770575499286),
        (0.02, 0.01, 0.0465159210677677),
        (0.1, 0.5, 0.574817291013339),
        (0.3, 0, 0.3),
        (0.5, 1e-20, 0.500000000070711),
        (1e-12, 1e-10, 1.05660228549321e-10),
        (0.999999, 1e-07, 0.99999938318305),
        (0.2, 20, 0.99999999999257),
        (0.4, 1000000.0, 1.0),
        (1, 0.3, 1.0),
        (0.25, math.inf, 1.0),
    ],
)
def test_kl_inverse(q, c, exact):
    assert_tight_from_above(theory.kl_inverse(q, c), exact)
    assert theory.kl_inverse(q, c) == pytest.approx(exact, rel=1e-12, abs=0)


@pytest.mark.parametrize(
    ("mistakes", "trials", "failure", "exact"),
    [
        (0, 100, 0.05, 0.0295130496070399),
        (5, 100, 0.05, 0.102253377643275),
        (190, 10000, 0.025, 0.0218702610252804),
        (99, 100, 0.05, 0.999487198583738),
        (100, 100, 0.05, 1.0),
        (0, 1, 0.05, 0.95),
        (3, 10000000, 1e-12, 3.67329475773988e-06),
    ],
)
def test_clopper_pearson(mistakes, trials, failure, exact):
    assert_tight_from_above(theory.clopper_pearson(mistakes, trials, failure), exact)


@pytest.mark.parametrize(
    ("error", "units", "failure", "exact"),
    [
        (0.0825, 400, 0.05, 0.120319044077437),
    ],
)
def test_hold_out_with_several_rows(error, units, failure, exact):
    assert_tight_from_above(theory.mean_bound(error, units, failure), exact)


@pytest.mark.parametrize(
    ("noisy", "trials", "epsilon", "failure", "exact"),
    [
        (50, 1000, 1, 0.05, 0.063086614395846),
        (50, 1000, 0.1, 0.05, 0.0769637126577802),
        (190, 10000, 0.5, 1e-06, 0.0264832753274274),
        (0, 200, 1, 0.05, 0.0210763720957741),
        (-3, 200, 0.1, 0.05, 0.107229727345965),
        (-40, 200, 0.5, 0.05, 0.0148670392312721),
        (205, 200, 0.5, 0.05, 1.0),
        (190, 200, 0.1, 0.05, 1.0),
        (150, 200, 0.1, 0.05, 0.873240575375782),
        (5, 100, 50, 0.05, 0.102253377643275),
    ],
)
def test_noisy_count(noisy, trials, epsilon, failure, exact):
    assert_tight_from_above(theory.noisy_count_bound(noisy, trials, epsilon, failure), exact)


@pytest.mark.parametrize(
    ("wrong", "right", "epsilon", "d1", "d2", "margin", "mistakes", "successes", "exact", "share"),
    [
        (12, 480, 1, 0.005, 0.015, 4, 16, 476, 0.0545478850790785, 0.025),
        (30, 900, 0.1, 0.001, 0.01, 62, 92, 838, 0.123982360096498, 0.012),
        (-20, 300, 0.5, 0.005, 0.015, 9, 0, 291, 0.0143283344282535, 0.025),
        (4, 3, 0.5, 0.005, 0.015, 9, 13, 0, 1.0, 0.025),
        (7, 93, 10, 0.01, 0.03, 0, 7, 93, 0.135990748339477, 0.05),
    ],
)
def test_noisy_class(wrong, right, epsilon, d1, d2, margin, mistakes, successes, exact, share):
    found = theory.noisy_class_bound(wrong, right, epsilon, d1, d2)
    assert (found.margin, found.mistakes, found.successes) == (margin, mistakes, successes)
    assert_tight_from_above(found.bound, exact)
    assert_tight_from_above(found.failure, share)


@pytest.mark.parametrize(
    ("failure", "statements", "exact"),
    [
        (0.05, 30, 6.39692965521615),
    ],
)
def test_data_free_price(failure, statements, exact):
    assert_tight_from_above(theory.data_free_price(failure, statements), exact)


@pytest.mark.parametrize(
    ("units", "epsilon", "failure", "exact"),
    [
        (50, 0.16, 0.05, 4.54038697963582),
        (50000, 0.16, 0.05, 206.78235871445),
        (1000, 0, 0.05, 2.99573227355399),
        (10000000, 0.001, 1e-12, 40.6349611183125),
    ],
)
def test_pure_price(units, epsilon, failure, exact):
    assert_tight_from_above(theory.pure_dp_price(units, epsilon, failure), exact)
    guarantee = Guarantee(relation="replace-one", unit="row", mechanisms=[PureMechanism(epsilon=epsilon)])
    assert_tight_from_above(PureOrigin(guarantee=guarantee).price(units, failure, 1), exact)


@pytest.mark.parametrize(
    ("units", "divergence", "order", "slack", "failure", "statements", "exact"),
    [
        (60000, 0.0151, 150, 0.04, 0.05, 1, 86.1158411812164),
        (60000, 0.0151, 150, 0.04, 0.05, 30, 99.2703088758482),
        (1000, 0.05, 4, 0.025, 0.05, 1, 667.313563484038),
        (500, 1e-05, 64, 0.01, 0.05, 1, 12.8755032994728),
        (60000, 1.001, 1000, 0.025, 0.05, 1, 105455.766585122),
        (1000000000000000, 1e-15, 4.5, 0.025, 0.05, 1, 24.511052002461),
    ],
)
def test_renyi_price(units, divergence, order, slack, failure, statements, exact):
    price = theory.renyi_price(units, divergence, failure, statements, order=order, slack=slack)
    assert_tight_from_above(price, exact)


@pytest.mark.parametrize(
    ("units", "rho", "failure", "statements", "exact"),
    [
        (60000, 0.0001, 0.05, 1, 83.0951721843575),
        (60000, 0.0001, 0.05, 30, 95.9144904268407),
        (60000, 1e-06, 0.05, 1, 11.9829290993688),
        (2000, 0.001, 0.025, 10, 51.7211640952496),
        (1000000, 1e-05, 1e-06, 1000, 491.954636241452),
        (1000, 0.5, 0.05, 1, 28480124.3482299),
    ],
)
def test_least_renyi_price(units, rho, failure, statements, exact):
    best = theory.gaussian_descent_price(units, rho, failure, statements)
    assert_tight_from_above(best.price, exact, slack=1e-8)
    steps = GaussianSteps(noise_multiplier=math.sqrt(10 / (2 * rho)), steps=10)
    guarantee = Guarantee(relation="zero-out", unit="row", mechanisms=[steps])
    origin = RenyiOrigin(guarantee=guarantee, order=best.order, slack=best.slack)
    assert_tight_from_above(origin.price(units, failure, statements), exact, slack=1e-8)


@pytest.mark.parametrize(
    ("units", "epsilon", "failure", "slack", "exact"),
    [
        (50, 0.16, 0.05, 0.025, 6.00354271763627),
        (50000, 0.16, 0.05, 0.025, 696.646381719528),
        (60000, 0.01, 0.05, 0.001, 10.791153026011),
    ],
)
def test_published_price(units, epsilon, failure, slack, exact):
    assert_tight_from_above(theory.published_price(units, epsilon, failure, slack=slack), exact)


@pytest.mark.parametrize(
    ("error", "complexity", "units", "price", "exact_price", "exact"),
    [
        (0.03, 1500, 60000, theory.data_free_price(0.05, 30), 6.39692965521615, 0.0847631017147692),
        (0.1, -40, 500, theory.data_free_price(0.05, 1), 2.99573227355399, 0.1),
        (
            0,
            4.5,
            50,
            theory.pure_dp_price(50, 0.16, 0.05, 32, choices_outside=False),
            8.65502162607329,
            0.271001501165072,
        ),
        (
            0.025,
            800,
            60000,
            theory.renyi_price(60000, 0.0151, 0.05, 30, order=150, slack=0.04),
            99.2703088758482,
            0.0621212619559566,
        ),
    ],
)
def test_bound(error, complexity, units, price, exact_price, exact):
    assert_tight_from_above(price, exact_price)
    assert_tight_from_above(theory.pac_bayes_bound(error, complexity, units, price), exact)


@pytest.mark.parametrize(
    ("mean", "scale", "prior_mean", "prior_scale", "noise", "kl", "log_ratio"),
    [
        (
            [0.3, 0.25, -2],
            [0.5, 0.8, 1],
            [0, 0.5, -1],
            [1, 1, 2],
            [0.7, -1.2, 0.1],
            0.8806879124341,
            1.6839879124341,
        ),
        ([1, -2], [0.5, 3], [1, -2], [0.5, 3], [2, -0.5], 0.0, 0.0),
        (
            [0.01, 0, -5],
            [1e-06, 0.06, 1],
            [0, 0, 0],
            [1, 0.03, 10],
            [-3, 0.25, 4],
            16.0549984703989,
            3.02374844040287,
        ),
    ],
)
def test_gaussian_complexity(mean, scale, prior_mean, prior_scale, noise, kl, log_ratio):
    assert_tight_from_above(theory.gaussian_kl(mean, scale, prior_mean, prior_scale), kl)
    assert_tight_from_above(theory.gaussian_log_ratio(mean, scale, prior_mean, prior_scale, noise), log_ratio)


def test_randomised_bound():
    error = theory.mean_bound(0.031, 600_000, 0.01)
    assert_tight_from_above(error, 0.0316838604379807)
    bound = theory.pac_bayes_bound(error, 1500, 60_000, theory.data_free_price(0.04))
    assert_tight_from_above(bound, 0.0872893983591332)


@pytest.mark.parametrize(
    ("probability", "lmax", "loss", "least"),
    [
        (0, 4, 4.0, 0.0184854468258866),
        (0.7, 4, 0.367196177884704, 0.0184854468258866),
        (1, 40, 4.24835425529159e-18, 4.24835425529159e-18),
    ],
)
def test_bounded_cross_entropy(probability, lmax, loss, least):
    assert theory.bounded_cross_entropy(probability, lmax) == pytest.approx(loss, rel=1e-14, abs=0)
    assert theory.bounded_cross_entropy(1, lmax) == pytest.approx(least, rel=1e-14, abs=0)


def test_gibbs_epsilon_and_kl():
    assert_tight_from_above(theory.gibbs_epsilon(1000, 4, 50_000), 0.16)
    log_normaliser = gibbs.log_mean_exp([-905.5, -900.25, -912, -901])
    assert log_normaliser == pytest.approx(-901.245860349074, rel=1e-14)
    assert_tight_from_above(theory.gibbs_kl_bound(log_normaliser, 0.01, 3000, 4), 850.394690057403)


@pytest.mark.parametrize(
    ("error", "tau", "loss_range", "units", "exact"),
    [
        (0.1, 10, 4, 50, 0.718739134656018),
        (0.08, 1000, 4, 50000, 0.109854093182873),
        (0.08, 1000, None, 50000, 0.0910290317062049),
    ],
)
def test_lever_bound(error, tau, loss_range, units, exact):
    assert_tight_from_above(theory.lever_bound(error, tau, units, 0.05, loss_range), exact)


def test_a_prior_close_to_a_private_one():
    assert_tight_from_above(theory.kl_to_nearby_prior(120, 0.02, 0.2), 124.948979485566)
    reach = gibbs.squared_distance_bound(0.05, 0.01)
    assert_tight_from_above(reach, 0.25)
    assert_tight_from_above(theory.kl_to_nearby_prior(0, reach, 0.5), 0.25)


def test_annealed_certificate():
    complexity = theory.annealed_complexity([0, 1, 3, 10], [1.5, 0.875, 0.5, 0.25])
    assert_tight_from_above(complexity, 4.25)
    bound = theory.pac_bayes_bound(0.08, complexity, 50, theory.data_free_price(0.05))
    assert_tight_from_above(bound, 0.346922640652408)
