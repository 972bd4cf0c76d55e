"""Seeded coverage trials of several losses at once, each with a range of its own.

Each runs until a sequential test decides, with a false-alarm rate of 0.001. Its power is 0.99 against bounds
that fail twice as often as the budget allows.
"""

import itertools
from unittest import mock

import numpy as np
import pytest

from riskcert.data.schema import ArrayInputs, Schema
from riskcert.data.units import Units
from riskcert.methods.counting import Answers, count_held_out, hold_out_name
from riskcert.randomness import Stream
from riskcert.theory.certificate.budget import Statement
from riskcert.theory.certificate.losses import LossRange
from riskcert.workflows.held_out import claims_budget
from riskcert.workflows.runs.facts import public_facts
from soundness.trials import is_caught

pytestmark = pytest.mark.slow

BUDGET, ROWS = 0.3, np.arange(200)
RANGES = [LossRange(name=str(place), low=place - 5, high=2 * place) for place in range(24)]
RATES = np.linspace(0.3, 0.6, len(RANGES))
UNITS = Units.arrange(ROWS, 0 * ROWS, ROWS)
FACTS = public_facts(
    Schema(
        inputs=ArrayInputs(shape=(), values="tensors"),
        target=None,
        classes=(),
        classes_declared=True,
        unit=None,
    ),
    len(ROWS),
)


def fails_too_often(epsilon):
    """Losses that are independent, and at the ends of their ranges, are the hardest to bound together."""
    rng = np.random.default_rng(0)

    def is_false(seed):
        answers = Answers(UNITS, 0, (rng.random((len(ROWS), len(RANGES))) < RATES).astype(float))
        budget = claims_budget(1 - BUDGET, hold_out_name(epsilon), answers, per_class=False)
        route = count_held_out(answers, budget, Stream.from_seed(seed), epsilon=epsilon, per_class=False)
        claims = route.claim(FACTS, budget, None).in_units(RANGES).by_loss
        means = (loss.low + rate * (loss.high - loss.low) for loss, rate in zip(RANGES, RATES, strict=True))
        return any(claim.bound < mean for claim, mean in zip(claims, means, strict=True))

    return is_caught(map(is_false, itertools.count()), BUDGET, 2 * BUDGET)


@pytest.mark.parametrize("epsilon", [None, 4])
def test_the_bounds_on_several_losses_hold_together(epsilon):
    assert not fails_too_often(epsilon)


@pytest.mark.parametrize("epsilon", [None, 4])
def test_quoting_the_best_of_several_losses_uncharged_is_caught(epsilon):
    honest = Statement.overall
    with mock.patch.object(Statement, "overall", lambda budget, route, losses=1: honest(budget, route)):
        assert fails_too_often(epsilon)
