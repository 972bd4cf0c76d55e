"""The PAC-Bayes inequality that serves every prior, and the complexity of a Gaussian posterior."""

import math

import numpy as np
from numpy.typing import ArrayLike

from riskcert.errors import InputError, require_count, require_number
from riskcert.theory.bounds.tails import kl_inverse
from riskcert.theory.rounding import Floats, inflate
from riskcert.theory.tensors import takes_tensors


@takes_tensors
def pac_bayes_bound(error: float, complexity: float, units: int, price: float) -> float:
    """Bound the true error by the PAC-Bayes-kl inequality.

        kl_inverse(error, max(0, complexity + ln(2 sqrt(units)) + price) / units)

    Args:
        error: The error on the units behind the bound, in [0, 1].
        complexity: ln(dQ/dP) at one drawn network, or KL(Q || P) for the randomised classifier.
        units: The number of units behind the bound.
        price: The price of the prior's origin in nats, such as `data_free_price`. It carries the failure
            probability.

    Returns:
        An upper limit on the true error.

    Raises:
        InputError: If an argument is outside its range.

    Examples:
        >>> round(pac_bayes_bound(0.03, 1500, 60_000, price=6.397), 4)
        0.0848
    """
    units = require_count("units", units)
    complexity = require_number("complexity", complexity, -1e300)
    nats = inflate(complexity) + inflate(math.log(2 * math.sqrt(units)) + require_number("price", price, 0))
    return kl_inverse(error, inflate(max(0.0, nats) / units))


@takes_tensors
def gaussian_kl(mean: ArrayLike, scale: ArrayLike, prior_mean: ArrayLike, prior_scale: ArrayLike) -> float:
    """Compute KL(Q || P) between diagonal Gaussians: the complexity of the randomised classifier.

        sum(((mean - prior_mean)^2 + scale^2) / (2 prior_scale^2) - 1/2 + ln(prior_scale / scale))

    Args:
        mean: The posterior Q's mean, with one entry for each trained weight.
        scale: The posterior's standard deviation for each weight.
        prior_mean: The prior P's mean for each weight.
        prior_scale: The prior's standard deviation for each weight.

    Returns:
        The divergence in nats, rounded up.

    Raises:
        InputError: If the arrays differ in size or are not finite, or a scale is not above 0.

    Examples:
        >>> round(gaussian_kl([1.0], [1.0], [0.0], [1.0]), 6)
        0.5
    """
    shift, ratio = _standardise(mean, scale, prior_mean, prior_scale)
    return _sum_from_above(shift**2 / 2, (ratio - 1) * (ratio + 1) / 2, -np.log(ratio))


@takes_tensors
def gaussian_log_ratio(
    mean: ArrayLike, scale: ArrayLike, prior_mean: ArrayLike, prior_scale: ArrayLike, noise: ArrayLike
) -> float:
    """Compute ln(dQ/dP) between diagonal Gaussians at one drawn network: that network's complexity.

        w = mean + scale * noise
        sum(((w - prior_mean) / prior_scale)^2 / 2 - noise^2 / 2 + ln(prior_scale / scale))

    Args:
        mean: The posterior Q's mean, with one entry for each trained weight.
        scale: The posterior's standard deviation for each weight.
        prior_mean: The prior P's mean for each weight.
        prior_scale: The prior's standard deviation for each weight.
        noise: The standard normal draw that gives the network's weights w.

    Returns:
        The log density ratio in nats, rounded up. It may be negative.

    Raises:
        InputError: If the arrays differ in size or are not finite, or a scale is not above 0.

    Examples:
        >>> round(gaussian_log_ratio([1.0], [1.0], [0.0], [1.0], noise=[1.0]), 6)
        1.5
    """
    shift, ratio = _standardise(mean, scale, prior_mean, prior_scale)
    draw = _vector("noise", noise, shift.size)
    return _sum_from_above((shift + ratio * draw) ** 2 / 2, -(draw**2) / 2, -np.log(ratio))


def _standardise(
    mean: ArrayLike, scale: ArrayLike, prior_mean: ArrayLike, prior_scale: ArrayLike
) -> tuple[Floats, Floats]:
    """Express the posterior's mean and scale in units of the prior's scale."""
    size = np.size(mean)
    spread, prior_spread = _vector("scale", scale, size), _vector("prior_scale", prior_scale, size)
    if (spread <= 0).any() or (prior_spread <= 0).any():
        raise InputError("A Gaussian's scale is zero or negative. Give standard deviations above 0.")
    shift = _vector("mean", mean, size) - _vector("prior_mean", prior_mean, size)
    return shift / prior_spread, spread / prior_spread


def _vector(name: str, values: ArrayLike, size: int) -> Floats:
    vector = np.asarray(values, dtype=np.float64).ravel()
    if vector.size != size or not np.isfinite(vector).all():
        raise InputError(f"{name} is not {size} finite numbers. Give one for every trained weight.")
    return vector


def _sum_from_above(*terms: Floats) -> float:
    # The terms cancel, so the rounding margin follows their sizes, not their sum's.
    return float(np.sum(sum(terms)) + 1e-14 * sum(np.abs(term).sum() for term in terms))
