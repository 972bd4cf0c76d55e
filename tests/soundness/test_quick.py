"""Seeded coverage trials of the error bounds, which run until a sequential test decides.

For each case the false-alarm rate is 0.001, and the power is 0.99 against a route that is false three times
in four.
"""

import numpy as np
import pytest

from soundness.cheats import CHEATS, split_by_row
from soundness.routes import ROUTES
from soundness.trials import is_caught, outcomes
from soundness.worlds import WORLDS

WORLD = WORLDS["ten rows a unit"]


@pytest.mark.parametrize("name", ROUTES)
@pytest.mark.slow
def test_a_route_keeps_to_its_budget_where_units_can_be_memorised(name):
    assert not is_caught(outcomes(ROUTES[name], WORLD))


@pytest.mark.parametrize("name", CHEATS)
@pytest.mark.slow
def test_a_cheat_is_caught_and_the_same_learner_without_it_is_not(name):
    cheat, honest, world = CHEATS[name]
    assert is_caught(outcomes(cheat, world))
    assert not is_caught(outcomes(honest, world))


@pytest.mark.parametrize("honest_turn", range(4))
@pytest.mark.slow
def test_a_route_that_is_false_three_times_in_four_is_caught(honest_turn):
    def route(data, confidence, seed):
        return (ROUTES["data-free prior"] if seed % 4 == honest_turn else split_by_row)(
            data, confidence, seed
        )

    assert is_caught(outcomes(route, WORLD))


@pytest.mark.parametrize("allowed", [0.001, 0.04, 0.25, 0.37])
def test_the_sequential_test_has_its_stated_false_alarm_rate_and_power(allowed):
    """Of 5,000 trials, at most 5 and 50 should go wrong. The false-alarm rate of each limit is below 1e-4."""
    rng = np.random.default_rng(0)

    def caught(rate):
        return sum(is_caught(rng.random(1000) < rate, allowed) for _ in range(5000))

    assert caught(allowed) <= 16
    assert caught(0.75) >= 5000 - 80
