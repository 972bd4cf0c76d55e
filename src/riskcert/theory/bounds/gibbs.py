"""Bounds for Gibbs posteriors: Q(dw) proportional to exp(-tau L~(w)) P(dw).

L~ is the mean bounded cross-entropy of the units, and Z = E_P exp(-tau L~) is Q's normaliser.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from riskcert.errors import InputError, require_count, require_number, require_probability
from riskcert.theory.bounds.prices import data_free_price
from riskcert.theory.bounds.tails import kl_inverse
from riskcert.theory.rounding import inflate
from riskcert.theory.tensors import takes_tensors


def require_tau(tau: float, name: str = "tau") -> float:
    return require_number(name, tau, 0, 1e15, strict=True)


def require_lmax(lmax: float) -> float:
    if not math.log(2) < require_number("lmax", lmax) <= 80:
        raise InputError(f"lmax is {lmax!r}. Give a number above ln 2 = 0.693 and at most 80, such as 4.")
    return float(lmax)


@takes_tensors
def bounded_cross_entropy(probability: float, lmax: float = 4.0) -> float:
    """Compute the bounded cross-entropy of one prediction.

        -ln(exp(-lmax) + (1 - 2 exp(-lmax)) probability)

    Args:
        probability: The probability given to the true class, in [0, 1].
        lmax: The largest loss: above ln 2, and at most 80.

    Returns:
        The loss. It is least at a probability of 1, and `lmax` at 0.

    Raises:
        InputError: If an argument is outside its range.

    Examples:
        >>> round(bounded_cross_entropy(0.7), 4)
        0.3672
    """
    floor = math.exp(-require_lmax(lmax))
    probability = require_number("probability", probability, 0, 1)
    if probability < 0.5:
        return -math.log(floor + (1 - 2 * floor) * probability)
    return -math.log1p(-floor - (1 - 2 * floor) * (1 - probability))


@takes_tensors
def gibbs_epsilon(tau: float, loss_range: float, units: int) -> float:
    """Compute the pure epsilon of one exact draw from a Gibbs posterior with a data-free prior.

        2 tau loss_range / units

    Args:
        tau: The inverse temperature, which multiplies the mean loss. Above 0.
        loss_range: The most that one unit's loss can vary, such as `lmax`.
        units: The number of units in the mean loss.

    Returns:
        The epsilon when one unit is replaced, rounded up.

    Raises:
        InputError: If an argument is outside its range.

    Examples:
        >>> round(gibbs_epsilon(1000, 4, 50_000), 6)
        0.16
    """
    return inflate(
        2 * require_tau(tau) * require_number("loss_range", loss_range, 0) / require_count("units", units)
    )


def log_mean_exp(log_weights: ArrayLike) -> float:
    """Compute ln Z^, from the logarithms of the weights whose mean is Z^."""
    values = _finite("log_weights", log_weights)
    return float(special.logsumexp(values)) - math.log(values.size)


@takes_tensors
def gibbs_kl_bound(log_normaliser: float, failure: float, tau: float, lmax: float = 4.0) -> float:
    """Bound a Gibbs posterior's KL(Q || P), and ln(dQ/dP) everywhere, from an estimate of its normaliser.

        -ln Z^ + ln(1 / failure) - tau lmin

    lmin is the least bounded cross-entropy, `bounded_cross_entropy(1, lmax)`.

    Args:
        log_normaliser: ln Z^, for an unbiased, non-negative estimate Z^ of E_P exp(-tau x mean loss).
        failure: The probability that the bound is false, in (0, 1).
        tau: The inverse temperature, above 0.
        lmax: The largest bounded cross-entropy: above ln 2, and at most 80.

    Returns:
        An upper limit on the complexity, in nats.

    Raises:
        InputError: If an argument is outside its range.

    Examples:
        >>> round(gibbs_kl_bound(-901.25, 0.01, tau=3000), 1)
        850.4
    """
    least = require_tau(tau) * bounded_cross_entropy(1, lmax)
    negative_log_normaliser = -require_number("log_normaliser", log_normaliser, strict=True)
    return inflate(negative_log_normaliser) + data_free_price(failure) + inflate(-least)


@takes_tensors
def annealed_complexity(taus: ArrayLike, losses: ArrayLike) -> float:
    """Compute the complexity of an annealed chain's last network. It holds however badly the chain mixed.

        -taus[N] losses[N] + the sum of (taus[k] - taus[k-1]) losses[k-1]

    Args:
        taus: The inverse temperatures, which rise strictly from taus[0] = 0 to taus[N].
        losses: The mean bounded cross-entropy at each. losses[0] is at the draw from the prior, and losses[k]
            is after the moves at taus[k].

    Returns:
        The complexity in nats, for `pac_bayes_bound`.

    Raises:
        InputError: If the arrays are empty, not finite or of unequal length, or `taus` does not rise from 0.

    Examples:
        >>> round(annealed_complexity([0, 1, 3, 10], [1.5, 0.875, 0.5, 0.25]), 6)
        4.25
    """
    path, surrogate = _finite("taus", taus), _finite("losses", losses)
    if path.size != surrogate.size or path[0] != 0 or (np.diff(path) <= 0).any():
        raise InputError("Annealing needs temperatures that rise from 0, and one loss for each.")
    return inflate(float(np.diff(path) @ surrogate[:-1])) + inflate(float(-path[-1] * surrogate[-1]))


@takes_tensors
def lever_bound(
    error: float, tau: float, units: int, failure: float, loss_range: float | None = 4.0
) -> float:
    """Bound a Gibbs classifier's true error, by Lever, Laviolette and Shawe-Taylor.

    The prior must be data-free.

        t = tau x loss_range
        l = ln(4 sqrt(units) / failure)
        bound = kl_inverse(error, (t sqrt(2 l / units) + t^2 / (2 units) + l) / units)

    Args:
        error: The Gibbs classifier's error on the units, or an upper limit on it.
        tau: The inverse temperature, above 0.
        units: The number of units behind the bound.
        failure: The probability that the bound is false, in (0, 1).
        loss_range: The most that one unit's loss can vary. If the energy is the 0-1 error itself, pass None:
            then t = tau, and l has 2 for 4.

    Returns:
        An upper limit on the true error.

    Raises:
        InputError: If an argument is outside its range.

    Examples:
        >>> round(lever_bound(0.08, 1000, 50_000, 0.05), 4)
        0.1099
    """
    units = require_count("units", units)
    reach = require_tau(tau) * (1 if loss_range is None else require_number("loss_range", loss_range, 0))
    level = math.log((2 if loss_range is None else 4) * math.sqrt(units)) + data_free_price(failure)
    nats = reach * math.sqrt(2 * level / units) + reach * reach / (2 * units) + level
    return kl_inverse(error, inflate(nats / units))


@takes_tensors
def kl_to_nearby_prior(kl: float, squared_distance: float, least_variance: float) -> float:
    """Bound the KL to a Gaussian prior whose mean is near the one that was used.

        (sqrt(2 kl) + sqrt(squared_distance / least_variance))^2 / 2

    Args:
        kl: KL(Q || P) for the prior P that was used, at least 0.
        squared_distance: A limit on the squared Euclidean distance between the two priors' means.
        least_variance: The least variance of any weight under the prior, above 0.

    Returns:
        An upper limit on the KL to the nearby prior, in nats.

    Raises:
        InputError: If an argument is outside its range.

    Examples:
        >>> round(kl_to_nearby_prior(120, 0.02, 0.2), 3)
        124.949
    """
    variance = require_number("least_variance", least_variance, 0, strict=True)
    distance = math.sqrt(require_number("squared_distance", squared_distance, 0) / variance)
    root = math.sqrt(2 * require_number("kl", kl, 0)) + distance
    return inflate(root * root / 2)


def squared_distance_bound(wasserstein: float, failure: float) -> float:
    """Bound two coupled draws' squared distance, by Markov's inequality on a 2-Wasserstein distance."""
    distance = require_number("wasserstein", wasserstein, 0)
    return inflate(distance * distance / require_probability("failure", failure))


def _finite(name: str, values: ArrayLike) -> np.ndarray[tuple[int], np.dtype[np.float64]]:
    array = np.asarray(values, dtype=np.float64).ravel()
    if not array.size or not np.isfinite(array).all():
        raise InputError(f"{name} is empty, or holds NaN or an infinity. Give finite numbers.")
    return array
