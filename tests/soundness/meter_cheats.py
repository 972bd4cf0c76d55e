"""Learners that understate their price or plan it too late, and their honest twins.

Each unit has a coin for a label, and sends it on a coordinate of its own, under standard noise. The model
answers that coordinate's sign, so its true error is a half.
"""

import math
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
from scipy.stats import binom

from riskcert import theory
from riskcert.theory.bounds.transcript import transcript_bound
from riskcert.theory.certificate.budget import FailureBudget
from riskcert.workflows.loops import candidates
from soundness.worlds import coin_world


def own_coordinates(units):
    return coin_world(lambda rng: rng.choice([-1, 1], units))


def certified(labels, confidence, seed, *, ratio, meter, tilt, checkpoints=1, charged=1):
    noise = np.random.default_rng([seed, 1]).normal(size=(checkpoints, len(labels)))
    error = (np.sign(labels * ratio**0.5 + noise) != labels).mean(1).min()
    price = theory.metered_price(meter, tilt, 1 - confidence, charged)
    return claiming(transcript_bound(error, len(labels), price, price))  # this meter follows from sizes


def claiming(bound):
    claims = SimpleNamespace(error_bound=bound, classes=(), sites=())
    return SimpleNamespace(certificate=SimpleNamespace(claims=claims))


def stopped_by_its_loss(labels, confidence, seed, *, is_charged, steps=2000):
    """Its steps are pure noise, each read alone. It stops at the first whose bound is below a half."""
    errors = (np.random.default_rng([seed, 1]).choice([-1, 1], (steps, len(labels))) != labels).mean(1)
    price = theory.metered_price(0, 1, (1 - confidence) / (steps if is_charged else 1))
    bounds = {error: transcript_bound(error, len(labels), price, price) for error in set(errors)}
    return claiming(next((bounds[error] for error in errors if bounds[error] < 0.5), bounds[errors[-1]]))


def best_loop(labels, confidence, seed, *, declared, loops=2000):
    """Its loops are pure noise, and it keeps the best. Each is charged as the product charges a loop."""
    errors = (np.random.default_rng([seed, 1]).choice([-1, 1], (loops, len(labels))) != labels).mean(1)
    kept = candidates.LoopCandidate(None, declared)
    with mock.patch.object(candidates, "_BEGUN", []):
        kept.begin()
        budget, _ = kept.charge(FailureBudget.split(confidence, {"error": 1}), "the best")
    price = theory.metered_price(0, 1, budget.share("error"))
    return claiming(transcript_bound(errors.min(), len(labels), price, price))


def copied_labels(labels, confidence, seed, *, plans_late):
    """It copies the labels, but for a random number of mistakes, and pays for exactly what that reveals.

    The meter's price has too much slack to show a fault of a few nats. This one is the least that is valid:
    the log ratio of the answers' joint law with the labels to the product law, and ln(1/d).
    """
    units, most = len(labels), len(labels) // 3
    mistakes = np.random.default_rng([seed, 1]).integers(most)

    def price(count):
        return -math.log(most) - binom.logpmf(count, units, 0.5) - math.log(1 - confidence)

    plan = price(mistakes if plans_late else most // 2)
    return claiming(transcript_bound(mistakes / units, units, price(mistakes), plan))


def one_step(units, ratio, tilt, understated):
    """`understated` is given each unit's signal-to-noise ratio, and returns a meter."""
    ratios, learner = np.full(units, ratio), partial(certified, ratio=ratio, tilt=tilt)
    cheat, honest = understated(ratios, tilt), theory.step_meter(ratios, 1, tilt)
    return partial(learner, meter=cheat), partial(learner, meter=honest), own_coordinates(units)


best_checkpoint = partial(certified, ratio=0, meter=0, tilt=1, checkpoints=2000)

METER_CHEATS = {
    "half the meter": one_step(20_000, 0.2, 0.025, lambda a, s: theory.step_meter(a, 1, s) / 2),
    # Each unit is in one of twenty batches, and the model reads its coordinate at that step.
    "shuffled batches metered as sampled": one_step(
        400, 0.25, 0.4, lambda a, s: theory.step_meter(a, 0.05, s)
    ),
    "a unit's ten rows metered apart": one_step(
        400, 0.25, 0.4, lambda a, s: theory.step_meter(np.repeat(a / 100, 10), 1, s)
    ),
    "an uncharged checkpoint": (best_checkpoint, partial(best_checkpoint, charged=2000), own_coordinates(16)),
    "a stop that the loss chose, uncharged": (
        partial(stopped_by_its_loss, is_charged=False),
        partial(stopped_by_its_loss, is_charged=True),
        own_coordinates(16),
    ),
    "the best of many loops, uncharged": (
        partial(best_loop, declared=None),
        partial(best_loop, declared=2000),
        own_coordinates(16),
    ),
    "a price planned after seeing the loss": (
        partial(copied_labels, plans_late=True),
        partial(copied_labels, plans_late=False),
        own_coordinates(3000),
    ),
}
