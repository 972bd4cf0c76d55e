"""The privacy cost of PATE's noisy votes. One unit can move one teacher's vote, on every query.

The data-dependent costs are those of Papernot et al. (2018). They hold only for the votes that they are
computed from, and reveal those votes: they are for study, and never a guarantee.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from riskcert.errors import InputError, require_count, require_number, require_probability
from riskcert.theory.rounding import Floats
from riskcert.theory.tensors import takes_tensors


def gaussian_log_miss(votes: ArrayLike, sigma: float) -> Floats:
    """Bound ln of the chance that Gaussian noise changes the winner. Classes are on the last axis."""
    of_each_loser = special.log_ndtr(-_gaps(votes) / (sigma * math.sqrt(2)))
    cap = math.log1p(-1 / (of_each_loser.shape[-1] + 1))
    return np.asarray(np.minimum(special.logsumexp(of_each_loser, axis=-1), cap))


def gaussian_vote_cost(log_miss: ArrayLike, sigma: float, order: float) -> Floats:
    """Compute the data-dependent Renyi cost of one answer. It is never more than order / sigma^2."""
    log_q = np.asarray(log_miss, np.float64)
    with np.errstate(all="ignore"):
        cost = np.where(has_formula(log_q, sigma, order), gaussian_formula(log_q, sigma, order), np.inf)
    return np.asarray(np.fmin(cost, order / sigma**2))


def gaussian_formula(log_q: Any, sigma: float, order: float) -> Any:
    """Evaluate the data-dependent Renyi bound at ln q. It is valid only where `has_formula` holds."""
    reach = sigma * np.sqrt(-log_q)
    stays = np.log1p(-np.exp(log_q))
    log_x = stays - np.log1p(-np.exp((log_q + reach / sigma**2) * (1 - 1 / reach)))
    log_y = (reach + 1) / sigma**2 - log_q / reach
    return np.logaddexp(stays + (order - 1) * log_x, log_q + (order - 1) * log_y) / (order - 1)


def has_formula(log_q: Any, sigma: float, order: float) -> Any:
    """Say where ln q meets the conditions of `gaussian_formula`."""
    reach = sigma * np.sqrt(-log_q)
    limit = (reach - 1) * reach / sigma**2 - reach * np.log((reach + 1) / (reach - 1))
    return (reach > 1) & (order < reach + 1) & (-log_q > reach / sigma**2) & (log_q <= limit)


def check_cost(top_votes: ArrayLike, threshold: float, sigma: float, order: float) -> Floats:
    """Compute the data-dependent cost of asking whether the top count, with noise, reaches the threshold."""
    log_miss = special.log_ndtr(-np.abs(threshold - np.asarray(top_votes, np.float64)) / sigma)
    return gaussian_vote_cost(log_miss, math.sqrt(2) * sigma, order)


@takes_tensors
def data_dependent_epsilon(votes: ArrayLike, sigma: float, delta: float) -> float:
    """Compute the data-dependent epsilon of answering every row of `votes` with Gaussian noise.

    Do not publish it. It holds only for these very votes and reveals them, so it is never a guarantee.

    Args:
        votes: The teachers' vote counts, with a row for each query and a column for each class.
        sigma: The standard deviation of the noise on each count, above 0.
        delta: The delta at which epsilon is stated, in (0, 1).

    Returns:
        The least epsilon over a grid of Renyi orders, by the analysis of Papernot et al. (2018).

    Raises:
        InputError: If an argument is outside its range, or `votes` lacks finite counts for two classes.

    Examples:
        >>> round(data_dependent_epsilon([[240, 10]] * 300, sigma=40, delta=1e-5), 2)
        0.39
    """
    log_miss = gaussian_log_miss(votes, require_number("sigma", sigma, 0, strict=True))
    level = -math.log(require_probability("delta", delta))
    return min(
        float(gaussian_vote_cost(log_miss, sigma, order).sum()) + level / (float(order) - 1)
        for order in np.geomspace(1.1, 1000, 200)
    )


class StableRule(NamedTuple):
    """Each sparse-vector run's epsilon, its Laplace scale, and the distance that an answer needs."""

    epsilon: float
    scale: float
    margin: float


def stable_rule(epsilon: float, delta: float, refusals: int) -> StableRule:
    """Calibrate the stable aggregator to (epsilon, delta)-DP.

    That holds over any number of queries, if it halts at the last of `refusals`.
    """
    level, refusals = math.log(2 / require_probability("delta", delta)), require_count("refusals", refusals)
    each = max(epsilon / refusals, math.sqrt(2 / refusals) * (math.sqrt(level + epsilon) - math.sqrt(level)))
    return StableRule(each, 2 / each, 4 / each * math.log(4 * refusals / (3 * delta)))


def distance_to_instability(votes: ArrayLike) -> Floats:
    """Count the teachers that can change their vote before the next one could change the winner."""
    return np.asarray(np.maximum(0, np.ceil(_gaps(votes).min(-1) / 2) - 1))


def _gaps(votes: ArrayLike) -> Floats:
    counts = np.sort(np.asarray(votes, np.float64))
    if counts.ndim == 0 or counts.shape[-1] < 2 or not np.isfinite(counts).all():
        raise InputError(
            "The votes need a finite count for each of at least two classes, on their last axis."
        )
    return counts[..., -1:] - counts[..., :-1]
