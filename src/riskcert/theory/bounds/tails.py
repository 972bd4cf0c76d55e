"""Upper confidence limits for a mean of independent losses."""

import math
import sys
from functools import lru_cache

from scipy import special

from riskcert.errors import InputError, require_count, require_number, require_probability
from riskcert.theory.rounding import inflate, upper_end
from riskcert.theory.tensors import takes_tensors


@takes_tensors
def kl_inverse(q: float, c: float) -> float:
    """Invert the binary KL divergence in its second argument, from above.

        kl(q, p) = q ln(q/p) + (1-q) ln((1-q)/(1-p))

    Args:
        q: The measured rate, in [0, 1].
        c: The most that the divergence may be, in nats. At least 0.

    Returns:
        The largest p in [q, 1] with kl(q, p) <= c, rounded up.

    Raises:
        InputError: If an argument is outside its range.

    Examples:
        >>> round(kl_inverse(0.02, 0.01), 6)
        0.046516
    """
    q = require_number("q", q, 0, 1)
    c = require_number("c", c, 0, math.inf)
    if c == 0:
        return q
    return upper_end(lambda p: _kl_from_below(q, p) <= c, q, 1.0)


def _kl_from_below(q: float, p: float) -> float:
    """Compute kl(q, p) for q < p < 1, less the worst rounding error of its two nearly cancelling terms."""
    gap = p - q
    # Below 1e-300 the ratio could overflow; 1e-297 is more than the term can be there.
    loss = q * math.log1p(gap / q) if q > 1e-300 else 1e-297 * (q > 0)
    # log1p is accurate for a small gap, and the plain ratio when p nears 1.
    gain = (1 - q) * (-math.log1p(-gap / (1 - q)) if gap < (1 - q) / 2 else math.log((1 - q) / (1 - p)))
    return gain - loss - 8 * sys.float_info.epsilon * (gain + loss)


@takes_tensors
def mean_bound(mean_loss: float, count: int, failure: float) -> float:
    """Bound the expected mean of `count` independent losses in [0, 1].

        kl_inverse(mean_loss, ln(1/failure) / count)

    Args:
        mean_loss: The mean of the measured losses, in [0, 1].
        count: The number of losses, at least 1.
        failure: The probability that the bound is false, in (0, 1).

    Returns:
        An upper confidence limit on the expected mean.

    Raises:
        InputError: If an argument is outside its range.

    Examples:
        >>> round(mean_bound(0.0825, 400, 0.05), 4)
        0.1203
    """
    nats = -math.log(require_probability("failure", failure))
    return kl_inverse(mean_loss, inflate(nats / require_count("count", count)))


@takes_tensors
def clopper_pearson(mistakes: int, trials: int, failure: float) -> float:
    """Compute the exact (Clopper-Pearson) upper confidence limit for an error rate.

    Args:
        mistakes: The number K of trials that were wrong.
        trials: The number n of independent trials, at least 1.
        failure: The probability that the bound is false, in (0, 1).

    Returns:
        The 1 - failure quantile of Beta(K + 1, n - K), rounded up, or 1 if every trial was wrong.

    Raises:
        InputError: If an argument is outside its range, or there are more mistakes than trials.

    Examples:
        >>> round(clopper_pearson(5, 100, 0.05), 4)
        0.1023
    """
    mistakes = require_count("mistakes", mistakes, least=0)
    trials = require_count("trials", trials)
    failure = require_probability("failure", failure)
    if mistakes > trials:
        raise InputError(f"{mistakes} mistakes in {trials} trials is impossible. Give the mistakes first.")
    return 1.0 if mistakes == trials else _beta_quantile(mistakes, trials, failure)


@lru_cache(4096)  # a certificate's claims are derived again whenever it is saved or opened
def _beta_quantile(mistakes: int, trials: int, failure: float) -> float:
    # The tail itself is more accurate than SciPy's inverse of it, and bisection picks the safe side.
    limit = upper_end(lambda p: special.betaincc(mistakes + 1, trials - mistakes, p) > failure, 0.0, 1.0)
    return min(1.0, inflate(limit))
