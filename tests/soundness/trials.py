"""Counting false certificates."""

import itertools
import math
import warnings

import numpy as np
from scipy.stats import binom

# So low that a route which is a little wrong would often fail.
CONFIDENCE = 0.75
FALSE_ALARM, MISS = 0.001, 0.01


def outcomes(route, world, confidence=CONFIDENCE):
    """Say, for each of endless seeded runs, whether its certificate states a bound below the truth."""
    for seed in itertools.count():
        with warnings.catch_warnings(action="ignore"):
            result = route(world.draw(np.random.default_rng(seed)), confidence, seed)
            overall, by_class = world.errors(lambda rows: result.predict(rows, seed=seed))  # noqa: B023
        claims = result.certificate.claims
        yield any(
            overall > claim.error_bound
            or any(by_class.get(c.label, 0) > c.error_bound for c in claim.classes)
            for claim in (claims, *claims.sites)
        )


def violations(route, world, runs):
    return sum(itertools.islice(outcomes(route, world), runs))


def is_caught(are_false, allowed=1 - CONFIDENCE, broken=0.75):
    """Take runs until Wald's sequential test tells a failure rate of `allowed` from one of `broken`.

    By Ville's inequality, it catches a rate of at most `allowed` with probability at most FALSE_ALARM, and
    misses one of at least `broken` with probability at most MISS. A route that never fails needs few runs.
    """
    evidence = 0
    for is_false in are_false:
        evidence += math.log(broken / allowed if is_false else (1 - broken) / (1 - allowed))
        if not math.log(MISS) < evidence < -math.log(FALSE_ALARM):
            return evidence > 0
    raise AssertionError("The runs ended before the test could decide.")


def chance_if_sound(found, runs):
    """Of at least so many violations, if each run fails with all of its failure budget."""
    return float(binom.sf(found - 1, runs, 1 - CONFIDENCE))
