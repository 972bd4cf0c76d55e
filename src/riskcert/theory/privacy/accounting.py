"""The one adapter to dp-accounting. Every figure that leaves it is an upper limit on epsilon.

The library trusts its arguments, has a fixed grid that can ask for all the memory, and under-reports by
round-off at tiny deltas. This module validates, chooses and caps the grid, and picks the accountant.
"""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, reduce
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from riskcert.errors import InputError, require_count, require_number

Relation = Literal["zero-out", "replace-one"]

LEAST_NOISE, MOST_NOISE = 1e-3, 1e9
MOST_STEPS = 10**12

_LEAST_DISTRIBUTION_DELTA = 1e-10
_ROUND_OFF_PER_STEP = 1e-15
_POINTS_PER_DEVIATION = 20
_MOST_STEP_POINTS, _MOST_COMPOSED_POINTS = 300_000, 3_000_000
# Below 1,001 points, dp-accounting computes points ** steps as an exact integer, which is very slow.
_LEAST_STEP_POINTS = 1200
_ROUGH_POINTS_PER_DEVIATION, _MOST_ROUGH_POINTS = 5, 20_000
_STEP_BITS = 6
ORDERS = (
    *(1 + k / 10 for k in range(1, 100)),
    *range(11, 64),
    *(round(64 * 2 ** (k / 4)) for k in range(33)),
)
_LOW_ORDERS = tuple(order for order in ORDERS if order < 64)


class Steps(NamedTuple):
    """Gaussian noise on a sum of sensitivity 1 over a Poisson sample, `steps` times."""

    noise_multiplier: float
    sample_rate: float
    steps: int


def gaussian_epsilon(parts: Sequence[Steps], delta: float, relation: Relation = "zero-out") -> float:
    """Compute the least epsilon that an accountant vouches for, when all the parts run on the same units.

    >>> round(gaussian_epsilon([Steps(1.0, 0.01, 1000)], 1e-5), 2)
    1.83
    """
    return _least_epsilon(_merged(parts), require_number("delta", delta, 0, 1), relation)


@lru_cache(maxsize=1024)
def _least_epsilon(valid: tuple[Steps, ...], delta: float, relation: Relation) -> float:
    if not valid or delta in (0, 1):
        return math.inf if valid and delta == 0 else 0.0
    # A unit that is never sampled changes nothing, and delta covers the chance that it is.
    if math.fsum(part.steps * part.sample_rate for part in valid) * (1 + 1e-9) <= delta:
        return 0.0
    # Subsampling never raises epsilon, so the unsampled value is a bound, and exact if nothing samples.
    epsilons = [_unsampled_epsilon(valid, delta, relation)]
    if any(part.sample_rate < 1 for part in valid):
        distribution, is_fine = _loss_distribution(valid, relation)
        usable = _usable_delta(delta, sum(part.steps for part in valid))
        if distribution is not None and usable > 0:
            with np.errstate(all="ignore"):
                epsilons.append(float(distribution.get_epsilon_for_delta(usable)))
        # Under replace-one, the Renyi accountant would silently answer for zero-out.
        if relation == "zero-out" and not (is_fine and len(epsilons) > 1 and usable > 0.99 * delta):
            epsilons.append(_renyi_epsilon(valid, delta))
    least = min(epsilon for epsilon in epsilons if epsilon >= 0)
    # The library's root finders may stop on either side of the exact value.
    return least * (1 + 1e-9) + 1e-11 if least else 0.0


def running_epsilon(plan: Steps, taken: int, delta: float) -> float:
    """Bound the zero-out epsilon of a plan's first steps, quickly enough to be read after each.

    The steps are rounded up, by at most a 32nd, and composed on a coarser grid. Both only raise epsilon.

    >>> round(running_epsilon(Steps(1.0, 0.01, 2000), 1000, 1e-5), 1)
    1.8
    """
    whole, spare = gaussian_epsilon([plan], delta), max(taken.bit_length() - _STEP_BITS, 0)
    rounded = plan._replace(steps=-(-taken >> spare) << spare)
    if rounded.steps >= plan.steps or not whole:
        return whole
    return min(whole, _rough_epsilon(rounded, delta)) if taken else 0.0


@lru_cache(maxsize=64)
def _rough_epsilon(part: Steps, delta: float) -> float:
    one, usable = part._replace(steps=1), _usable_delta(delta, part.steps)
    epsilons = [_unsampled_epsilon((part,), delta, "zero-out")]
    if part.sample_rate < 1:
        if usable > 0 and part.steps <= 10**6 and (distribution := _rough_step(one)) is not None:
            with np.errstate(all="ignore"):
                epsilons.append(float(distribution.self_compose(part.steps).get_epsilon_for_delta(usable)))
        else:
            epsilons.append(curve_epsilon(part.steps * renyi_curve(one, _LOW_ORDERS), delta, _LOW_ORDERS))
    return min(epsilon for epsilon in epsilons if epsilon >= 0) * (1 + 1e-9) + 1e-11


@lru_cache(maxsize=8)
def _rough_step(one: Steps) -> Any:
    """Compute one step's privacy loss distribution on a coarse grid, or None if no grid suits it."""
    import dp_accounting as dp

    span, deviation = _extent(one, "zero-out")
    wanted = min(deviation / _ROUGH_POINTS_PER_DEVIATION, span / _LEAST_STEP_POINTS)
    if not 1e-10 <= (grid := max(wanted, span / _MOST_ROUGH_POINTS)) <= 1:
        return None
    with suppress(ValueError, OverflowError), np.errstate(all="ignore"):  # as in `_loss_distribution`
        return dp.pld.privacy_loss_distribution.from_gaussian_mechanism(
            one.noise_multiplier, value_discretization_interval=grid, sampling_prob=one.sample_rate
        )
    return None


def _usable_delta(delta: float, steps: int) -> float:
    """Take a composed distribution's round-off from delta. Nothing is left of a tiny one."""
    return delta - _ROUND_OFF_PER_STEP * (100 + steps) if delta > _LEAST_DISTRIBUTION_DELTA else 0.0


def _merged(parts: Sequence[Steps]) -> tuple[Steps, ...]:
    """Validate the parts as plain floats, and join equal ones, so a split run costs what a whole one does."""
    steps: dict[tuple[float, float], int] = {}
    for part in parts:
        noise = require_number("noise_multiplier", part.noise_multiplier, LEAST_NOISE, math.inf)
        key = min(noise, MOST_NOISE), require_number("sample_rate", part.sample_rate, 0, 1)
        steps[key] = steps.get(key, 0) + require_count("steps", part.steps, least=0)
    if sum(steps.values()) > MOST_STEPS:
        raise InputError(f"There are {sum(steps.values()):,} steps. Give at most {MOST_STEPS:.0e}.")
    return tuple(Steps(*key, count) for key, count in sorted(steps.items()) if count and key[1])


def _unsampled_epsilon(parts: tuple[Steps, ...], delta: float, relation: Relation) -> float:
    import dp_accounting  # slow to import

    # Replacing a unit moves a clipped sum by up to 2 C; zeroing it, by C.
    shift = (2 if relation == "replace-one" else 1) * math.sqrt(
        sum(part.steps / part.noise_multiplier**2 for part in parts)
    )
    if shift > 1e3:  # the closed form loses precision here, and this tail bound nearly equals it
        return shift * shift / 2 + shift * math.sqrt(-2 * math.log(delta))
    with np.errstate(all="ignore"):
        return float(dp_accounting.get_epsilon_gaussian(1 / max(shift, 1e-8), delta))


def _renyi_epsilon(parts: tuple[Steps, ...], delta: float) -> float:
    """Convert the parts' Renyi curve. The high orders take seconds, and are left out if none can be best."""
    curve = np.sum([renyi_curve(part, _LOW_ORDERS) for part in parts], 0)
    # The curve never falls, and from order 64 on, converting takes less than 0.1 off it.
    if (epsilon := curve_epsilon(curve, delta, _LOW_ORDERS)) <= curve[-1] - 0.1:
        return epsilon
    return curve_epsilon(np.sum([renyi_curve(part) for part in parts], 0), delta)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    return "_compute_log_a_frac" not in record.getMessage()


@lru_cache(maxsize=2)
def _loss_distribution(parts: tuple[Steps, ...], relation: Relation) -> tuple[Any, bool]:
    """Compose the privacy loss distribution, and say whether its grid is a fine one.

    The distribution is None if no grid is affordable.
    """
    import dp_accounting as dp

    # Unsampled steps are one Gaussian.
    parts = tuple(Steps(z / math.sqrt(n), 1.0, 1) if q == 1 else Steps(z, q, n) for z, q, n in parts)
    spans, deviations = np.array([_extent(part, relation) for part in parts]).T
    steps = np.array([part.steps for part in parts], dtype=np.float64)
    variances = steps * deviations**2
    # The library cuts the composed tails by Chernoff bounds, at orders that follow one step's span.
    width = np.sum(np.minimum(steps * spans, variances / spans + 70 * spans + 20 * np.sqrt(variances)))
    wanted = min(math.sqrt(variances.sum() / steps.sum()) / _POINTS_PER_DEVIATION, spans.max() / 20_000)
    wanted = min(wanted, spans[steps.argmax()] / _LEAST_STEP_POINTS)
    affordable = max(spans.max() / _MOST_STEP_POINTS, width / _MOST_COMPOSED_POINTS, 1e-10)
    grid = float(max(wanted, affordable))
    if grid > 1 or (steps[spans / grid < _LEAST_STEP_POINTS - 1] > 10**5).any():
        return None, False
    relations = dp.NeighboringRelation
    neighbours = relations.REPLACE_ONE if relation == "replace-one" else relations.ADD_OR_REMOVE_ONE

    def distribution(part: Steps) -> Any:
        one = dp.pld.privacy_loss_distribution.from_gaussian_mechanism(
            part.noise_multiplier,
            value_discretization_interval=grid,
            sampling_prob=part.sample_rate,
            neighboring_relation=neighbours,
        )
        return one if part.steps == 1 else one.self_compose(part.steps)

    try:
        with np.errstate(all="ignore"):
            return reduce(lambda a, b: a.compose(b), map(distribution, parts)), affordable <= 4 * wanted
    except (ValueError, OverflowError):  # its own checks fail on round-off, far from any useful setting
        return None, False


def _extent(part: Steps, relation: Relation) -> tuple[float, float]:
    """Estimate the span of one step's privacy loss over ten deviations of noise, and its root mean square."""
    noise, rate, _ = part
    draws = np.linspace(-10, 10, 401)

    def remove(at: Any) -> Any:
        exponent = at / noise - 0.5 / noise**2
        return exponent if rate == 1 else np.logaddexp(math.log1p(-rate), math.log(rate) + exponent)

    def loss(at: Any) -> Any:
        return remove(at) - (remove(-at) if relation == "replace-one" else 0)

    absent, present = loss(draws), loss(draws + 1 / noise)
    density = np.exp(-(draws**2) / 2)
    square = ((1 - rate) * absent**2 + rate * present**2) @ density / density.sum()
    return max(float(present.max() - absent.min()), 1e-300), max(math.sqrt(square), 1e-150)


Curve = NDArray[np.float64]


@lru_cache(maxsize=256)
def renyi_curve(part: Steps, orders: tuple[float, ...] = ORDERS) -> Curve:
    """Compute the Renyi curve under zero-out. Curves add under composition."""
    import dp_accounting as dp

    accountant = dp.rdp.RdpAccountant(list(orders))
    # It logs each fractional order at which its series does not converge, and leaves that order out.
    logging.getLogger("absl").addFilter(_is_worth_logging)
    with np.errstate(all="ignore"):
        for noise, rate, steps in _merged([part]):
            accountant.compose(dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(noise)), steps)
    # A divergence that rounds to zero or below would be read as perfect privacy.
    curve: Curve = np.nan_to_num(accountant.rdp, nan=np.inf, posinf=np.inf).clip(min=0)
    return curve * (1 + 1e-9) + 1e-14 * part.steps


def pure_curve(epsilon: float) -> Curve:
    """Bound the Renyi curve of a pure epsilon-DP mechanism."""
    return np.asarray(np.minimum(epsilon, np.array(ORDERS) * epsilon**2 / 2))


def best_of_curve(trial: Curve, mean: float, shape: float, orders: tuple[float, ...] = ORDERS) -> Curve:
    """Compute the Renyi curve of the best of a random number of trials, by Papernot and Steinke (2022).

    Shape 1 is geometric.
    """
    # dp-accounting's public event takes one kind of trial, but we need the worst of several.
    from dp_accounting.rdp.rdp_privacy_accountant import _compute_rdp_repeat_and_select

    curve: Curve = np.array(_compute_rdp_repeat_and_select(orders, trial, float(mean), float(shape)))
    return curve * (1 + 1e-9)


def curve_epsilon(curve: Curve, delta: float, orders: tuple[float, ...] = ORDERS) -> float:
    """Convert a Renyi curve to an epsilon at `delta`."""
    import dp_accounting as dp

    if delta <= 0:
        return math.inf
    return float(dp.rdp.compute_epsilon(orders, np.maximum(curve, 1e-14), delta)[0]) * (1 + 1e-9)
