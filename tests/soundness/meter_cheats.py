"""Learners that understate their meter, and their honest twins.

Each unit has a coin for a label, and sends it on a coordinate of its own, under standard noise. The model
answers that coordinate's sign, so its true error is a half.
"""

from functools import partial
from types import SimpleNamespace

import numpy as np

from riskcert import theory
from soundness.worlds import coin_world


def own_coordinates(units):
    return coin_world(lambda rng: rng.choice([-1, 1], units))


def certified(labels, confidence, seed, *, ratio, meter, tilt, checkpoints=1, charged=1):
    noise = np.random.default_rng([seed, 1]).normal(size=(checkpoints, len(labels)))
    error = (np.sign(labels * ratio**0.5 + noise) != labels).mean(1).min()
    price = theory.metered_price(meter, tilt, 1 - confidence, charged)
    bound = theory.pac_bayes_bound(error, 0, len(labels), price)
    claims = SimpleNamespace(error_bound=bound, classes=(), sites=())
    return SimpleNamespace(certificate=SimpleNamespace(claims=claims))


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
}
