"""Seeded coverage trials of the bounds from noisy counts, in the worlds where they are nearest to failing.

Each runs until a sequential test decides, with a false-alarm rate of 0.001. Its power is 0.99 against a bound
that fails twice as often as its share allows.
"""

import itertools
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from scipy.stats import dlaplace

from riskcert.theory.bounds.noisy_rates import NoiseSum
from riskcert.theory.certificate.risk import EDGES, Goal, ScoreTable
from riskcert.theory.certificate.risk_claims.auc import ranking_of
from riskcert.theory.certificate.routes.risk import NoisyRiskEvidence
from riskcert.theory.certificate.slices import Slice, noisy_bound, noisy_test
from soundness.trials import is_caught

pytestmark = pytest.mark.slow

SHARE = 0.05
GOAL = Goal(rate="sensitivity", at_least=0.8)


def fails_too_often(is_false):
    rng = np.random.default_rng(0)
    return is_caught((is_false(rng) for _ in itertools.count()), SHARE, 2 * SHARE)


def noise(rng, epsilon, cells=1):
    return int(dlaplace.rvs(epsilon, size=cells, random_state=rng).sum())


def without_noise_in(count):
    """Cheat by leaving one of the two noises out of the tail."""
    honest = NoiseSum.weight

    def weight(own, rate):
        return honest(own, rate) * (1e-6 if own.in_events == (count == "events") else 1)

    return mock.patch.object(NoiseSum, "weight", weight)


def rate_trial(bound, units, rate, epsilon, cells):
    def is_false(rng):
        events = int(rng.binomial(units, rate))
        noisy = (n + noise(rng, epsilon, j) for n, j in zip((events, units - events), cells, strict=True))
        return bound(Slice(events=next(noisy), others=next(noisy), cells=cells), SHARE) < rate

    return is_false


@pytest.mark.parametrize(
    ("units", "rate", "epsilon", "cells"),
    [
        (150, 0.2, 1 / 6, (1, 1)),
        (5, 0.5, 1.0, (1, 1)),
        (110, 0.2, 0.7, (6, 30)),
        (300, 0.3, 1.0, (1, 1)),  # the size at which the form changes
        (3000, 0.02, 1.0, (1, 1)),
        (400, 0.9, 0.3, (2, 8)),
    ],
)
def test_a_noisy_rate_keeps_to_its_share(units, rate, epsilon, cells):
    for bound in (noisy_bound(epsilon), noisy_test(epsilon, rate - 1e-9)):
        assert not fails_too_often(rate_trial(bound, units, rate, epsilon, cells))


@pytest.mark.parametrize(("count", "rate"), [("events", 0.2), ("others", 0.8)])
def test_a_tail_that_forgets_one_noise_is_caught(count, rate):
    for bound in (noisy_bound(0.1), noisy_test(0.1, rate - 1e-9)):
        assert not fails_too_often(rate_trial(bound, 300, rate, 0.1, (6, 6)))
        with without_noise_in(count):
            assert fails_too_often(rate_trial(bound, 300, rate, 0.1, (6, 6)))


def goal_trial(choose, cases=600, epsilon=0.3):
    """Just too many cases are below the first edge, and no more are below any other, so all are false."""

    def is_false(rng):
        cells = np.zeros(len(EDGES) + 1, int)
        cells[1] = rng.binomial(cases, GOAL.most_wrong + 1e-6)
        cells[-2] = cases - cells[1]
        noisy = (cells + dlaplace.rvs(epsilon, size=len(cells), random_state=rng)).tolist()
        table = ScoreTable(edges=EDGES, positives=noisy, negatives=noisy)
        return choose(table, GOAL, noisy_test(epsilon, GOAL.most_wrong), SHARE) != GOAL.sure_threshold

    return is_false


def test_going_on_past_an_edge_that_failed_is_caught():
    def last_that_passes(table, goal, bound, failure):
        passed = (e for e in table.edges[-2:0:-3] if bound(table.answers_at(e).positives, failure) < 1)
        return next(passed, goal.sure_threshold)

    assert not fails_too_often(goal_trial(ScoreTable.threshold_for))
    assert fails_too_often(goal_trial(last_that_passes))


def auc_trial(of_sum, of_pairs, cases=200, misranked=0.3):
    """A case is below all the other units or above them all, which makes the ranking as spread as can be."""
    epsilons = {"misranked": of_sum, "pairs": of_pairs}
    route = SimpleNamespace(one_tail=True, epsilons=SimpleNamespace(of_release=epsilons.get))

    def is_false(rng):
        risks = np.append(rng.random(cases) >= misranked, np.full(2 * cases, 0.5))
        exact = ranking_of(risks, np.arange(len(risks)) < cases)
        total, pairs = exact.misranked + noise(rng, of_sum), exact.pairs + noise(rng, of_pairs)
        return NoisyRiskEvidence._mean(route, tuple(epsilons), total, pairs, SHARE) < misranked

    return is_false


@pytest.mark.parametrize(("count", "epsilons"), [("events", (0.03, 1.0)), ("total", (1.0, 0.01))])
def test_a_noisy_auc_keeps_to_its_share_and_one_that_forgets_a_noise_is_caught(count, epsilons):
    assert not fails_too_often(auc_trial(*epsilons))
    with without_noise_in(count):
        assert fails_too_often(auc_trial(*epsilons))


def test_a_noisy_auc_with_little_noise_keeps_to_its_share():
    assert not fails_too_often(auc_trial(20.0, 20.0))
