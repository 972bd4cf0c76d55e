"""Error bounds for private models, from counts that were published with two-sided geometric noise.

The noise Z has P(Z = z) proportional to exp(-epsilon |z|).
"""

import bisect
import math
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from riskcert.errors import require_count, require_number, require_probability
from riskcert.theory.bounds.tails import clopper_pearson, mean_bound
from riskcert.theory.rounding import float_below, inflate, upper_end
from riskcert.theory.tensors import takes_tensors

RISK_HOLD_OUT = 0.6
_UNITS_A_WEIGHT, _MOST_HELD_OUT = 20, 30_000


class NoisyClassBound(NamedTuple):
    """A class's bound, the counts that it rests on, and the failure probability that it spends."""

    bound: float
    mistakes: int
    successes: int
    margin: int
    failure: float


@takes_tensors
def noisy_count_bound(noisy_mistakes: int, trials: int, epsilon: float, failure: float) -> float:
    """Bound an error rate from a count of mistakes that has two-sided geometric noise Z.

        the supremum of the p with P(Binomial(trials, p) + Z <= noisy_mistakes) > failure

    Args:
        noisy_mistakes: The published count. It may be negative, or above `trials`.
        trials: The exact number of independent trials.
        epsilon: The count's epsilon, above 0. P(Z = z) is proportional to exp(-epsilon |z|).
        failure: The probability that the bound is false, in (0, 1).

    Returns:
        An upper limit on the error rate. It is never less than the Clopper-Pearson limit for no mistakes.

    Raises:
        InputError: If an argument is outside its range.

    Examples:
        >>> round(noisy_count_bound(50, 1000, 1.0, 0.05), 4)
        0.0631
    """
    from scipy.stats import binom  # slow to import

    floor = clopper_pearson(0, trials, failure)
    epsilon = require_number("epsilon", epsilon, 0, strict=True)
    counts = np.arange(trials + 1)
    room = require_number("noisy_mistakes", noisy_mistakes, strict=True) - counts
    tail = np.exp(-epsilon * np.where(room < 0, -room, room + 1)) / (1 + math.exp(-epsilon))
    noise_fits = np.where(room < 0, tail, 1 - tail)

    def plausible(p: float) -> bool:
        return inflate(float(binom.pmf(counts, trials, p) @ noise_fits)) > failure

    return min(1.0, inflate(upper_end(plausible, floor, 1.0))) if plausible(floor) else floor


@takes_tensors
def noisy_class_bound(
    noisy_mistakes: int, noisy_successes: int, epsilon: float, noise_failure: float, failure: float
) -> NoisyClassBound:
    """Bound one class's error from its noisy counts of mistakes and successes.

    Each count has two-sided geometric noise Z. Both move against the model by the least t >= 0 with P(Z > t)
    <= noise_failure, and then go into Clopper-Pearson at `failure`.

    Args:
        noisy_mistakes: The published count of the class's mistakes. It may be negative.
        noisy_successes: The published count of the class's right answers. It may be negative.
        epsilon: The epsilon of each count's noise, above 0.
        noise_failure: The probability that one count's noise passes the margin t, in (0, 1).
        failure: The probability that the Clopper-Pearson limit is false, in (0, 1).

    Returns:
        A named tuple of the `bound`, the moved `mistakes` and `successes`, the `margin` t, and the whole
            `failure` probability, which is 2 x noise_failure + failure.

    Raises:
        InputError: If an argument is outside its range.

    Examples:
        >>> round(noisy_class_bound(12, 480, 1.0, 0.005, 0.015).bound, 4)
        0.0545
    """
    epsilon = require_number("epsilon", epsilon, 0, strict=True)
    noise_failure = require_probability("noise_failure", noise_failure)
    failure = require_probability("failure", failure)
    require_number("noisy_mistakes", noisy_mistakes, strict=True)
    require_number("noisy_successes", noisy_successes, strict=True)
    margin = noise_margin(epsilon, noise_failure)
    mistakes = require_count("noisy_mistakes", max(0, noisy_mistakes + margin), least=0)
    successes = require_count("noisy_successes", max(0, noisy_successes - margin), least=0)
    bound = clopper_pearson(mistakes, mistakes + successes, failure) if successes else 1.0
    return NoisyClassBound(bound, mistakes, successes, margin, 2 * noise_failure + failure)


def noise_margin(epsilon: float, failure: float) -> int:
    """Find the least t >= 0 with P(Z > t) <= failure."""
    reach = -(math.log(failure) + math.log1p(math.exp(-epsilon))) / epsilon
    return max(0, math.ceil(inflate(reach)) - 1)


@lru_cache(maxsize=1024)
def sum_margin(epsilon: float, cells: int, failure: float) -> int:
    """Find the least t >= 0 with P(Z_1 + ... + Z_cells > t) <= failure.

    Such a sum is the difference of two independent negative binomials, whose tail is summed exactly.

    >>> sum_margin(1.0, 10, 0.001)
    14
    """
    if cells < 2:
        return noise_margin(epsilon, failure) if cells else 0
    stop, left_out = -math.expm1(-epsilon), failure * 1e-6

    def beyond(counts: ArrayLike) -> Any:
        return special.betaincc(cells, np.add(counts, 1), stop)

    def least(is_enough: Callable[[int], bool]) -> int:
        return bisect.bisect_left(
            range(math.ceil(10 * (cells - math.log(left_out)) / stop)), True, key=is_enough
        )

    # Taking each block of counts at its lowest errs on the safe side. Only a tiny epsilon needs blocks.
    reach = least(lambda count: beyond(count) <= left_out)
    counts = np.arange(0, reach + (block := reach // 4096 + 1) + 1, block)
    chances = -np.diff([1, *beyond(counts[1:] - 1)])
    return least(lambda t: float(chances @ beyond(counts[:-1] + t)) * (1 + 1e-9) + left_out <= failure)


def hold_out_epsilons(
    epsilon: float, units: int, classes: int, *, per_class: bool, losses: int = 1
) -> tuple[float, float]:
    """Choose the epsilons that the overall count of each loss, and the class counts, spend.

    More than they need would only weaken the privacy.
    """
    half = epsilon / 2 if per_class else epsilon
    each = float_below(Fraction(half) / losses)
    return min(each, 25 / math.sqrt(units)), min(half, 50 * math.sqrt(classes / units)) if per_class else 0.0


def private_hold_out(units: int) -> float:
    """Choose the fraction of the units that a private method holds out.

    Private training needs its units more than ordinary training does.
    """
    return min(0.3, max(0.05, 3000 / units))


def private_risk_hold_out(units: int, weights: int, epsilon: float) -> float:
    """Choose that fraction for claims about risk, whose bounds rest on the few units of one class.

    It is 0.6, but less if that would starve a model of so many weights, or hold out more than is of use.

    >>> [private_risk_hold_out(5000, weights, 2.0) for weights in (20, 125, 2000)]
    [0.6, 0.5, 0.3]
    """
    needed = _UNITS_A_WEIGHT * weights / min(epsilon, 1)
    return max(private_hold_out(units), min(RISK_HOLD_OUT, 1 - needed / units, _MOST_HELD_OUT / units))


def training_count_epsilon(epsilon: float, units: int) -> float:
    """Choose the epsilon of a count on the training units: enough to be within about a point."""
    return min(max(400 / units, 0.01 * epsilon), 0.2 * epsilon)


@takes_tensors
def privacy_bound(
    error: float, units: int, epsilon: float, delta: float, delta_failure: float, failure: float
) -> float:
    """Bound a private model's true error from its error on the units that it was trained on.

    Training must be (epsilon, delta)-DP when one unit is **replaced**: a zero-out epsilon gives false bounds.

        U = mean_bound(error, units, failure)
        bound = (exp(epsilon) U + delta / delta_failure) / (1 + (exp(epsilon) - 1) U)

    Args:
        error: The error on the training units, or an upper limit on it.
        units: The number of training units.
        epsilon: The training's replace-one epsilon, at least 0.
        delta: The training's replace-one delta, in [0, 1].
        delta_failure: The failure probability that pays for `delta`, in (0, 1).
        failure: The failure probability that pays for sampling, in (0, 1).

    Returns:
        An upper limit on the true error, which fails with probability at most delta_failure + failure.

    Raises:
        InputError: If an argument is outside its range.

    Examples:
        >>> round(privacy_bound(0.05, 60_000, 1.0, 1e-5, 0.01, 0.04), 4)
        0.1313
    """
    limit = mean_bound(error, units, failure)
    slack = require_number("delta", delta, 0, 1) / require_probability("delta_failure", delta_failure)
    shrink = math.exp(-require_number("epsilon", epsilon, 0))
    return min(1.0, inflate((limit + slack * shrink) / (limit + (1 - limit) * shrink)))
