"""Populations in which any predictor's true error is known."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import riskcert as rc


class World(NamedTuple):
    """`errors` gives a predictor's true error overall, and a dict of it in each class, if that is known."""

    draw: Callable[[np.random.Generator], rc.Dataset]
    errors: Callable[[Callable], tuple[float, dict[str, float]]]


def coin_world(draw):
    """A world whose labels are fair coins, so that any predictor's true error is a half."""
    return World(draw, lambda predict: (0.5, {}))


def coin_labels(units, width, rows=1):
    """With more inputs than units, all the labels can be memorised."""

    def draw(rng):
        owner = np.repeat(np.arange(units), rows)
        x = rng.normal(size=(units, width))[owner] + 0.05 * rng.normal(size=(len(owner), width))
        ids = owner if rows > 1 else None
        return rc.Dataset.from_arrays(
            x.astype(np.float32) / 3, rng.integers(0, 2, units)[owner], units=ids, classes=[0, 1]
        )

    return coin_world(draw)


def cells(units=300, count=256, width=12):
    """A finite population with a noisy linear rule, so that errors are sums over its cells."""
    points = np.random.default_rng(0).normal(size=(count, width)).astype(np.float32) / 3
    chance = 1 / (1 + np.exp(-6 * points[:, 0]))

    def draw(rng):
        cell = rng.integers(count, size=units)
        return rc.Dataset.from_arrays(points[cell], (rng.random(units) < chance[cell]) * 1, classes=[0, 1])

    def errors(predict):
        # The repeats estimate a randomised predictor's error to within about 0.003.
        says_one = predict(np.tile(points, (100, 1))).reshape(100, count).mean(0)
        missed, false = chance * (1 - says_one), (1 - chance) * says_one
        return (missed + false).mean(), {
            "1": missed.sum() / chance.sum(),
            "0": false.sum() / (1 - chance).sum(),
        }

    return World(draw, errors)


WORLDS = {
    "signal": cells(),
    "memorisable": coin_labels(200, 400),
    "ten rows a unit": coin_labels(100, 200, rows=10),
}
