"""Bound the error of a network that is a function of a metered transcript.

PAC-Bayes pays ln(2 sqrt(units)) to be tight at every price. Here the price is known roughly beforehand, so
the bound is made tight at that one. docs/theory/mathematics.md has the proof.
"""

import math

import numpy as np
from scipy import special

from riskcert.errors import require_number
from riskcert.theory.bounds.pac_bayes import pac_bayes_bound
from riskcert.theory.rounding import Floats, inflate

# Stored claims rest on these three. The true error's range is cut into cells, each with its own tilt.
_LOGITS = np.arange(-21 * 16, 21 * 16 + 1) / 16
_TILTS = (1e-9, 40.0)
# The weight that PAC-Bayes keeps, so that a price far from its plan loses at most ln(10) nats to it.
_RESERVE = 0.1


def transcript_bound(error: float, units: int, price: float, planned_price: float) -> float:
    """Bound the true error L by the largest that these both allow, with K = units x error.

        -t K - units ln(1 - L + L exp(-t)) <= price + ln(10 / 9)
        units kl(error, L) <= price + ln(10) + ln(2 sqrt(units))

    The tilt t follows from L, `units` and `planned_price`.

    Args:
        error: The mean loss on the units behind the bound, in [0, 1].
        units: The number of units behind the bound.
        price: The price at the measured meter.
        planned_price: The price that was expected, from sizes alone. The measured one would void the bound.

    Returns:
        An upper limit on the true error.

    Raises:
        InputError: If an argument is outside its range.

    Examples:
        >>> round(transcript_bound(0.1877, 7874, price=9.44, planned_price=9.4), 4)
        0.2074
    """
    price = require_number("price", price, 0)
    reserve = pac_bayes_bound(error, 0, units, inflate(price - math.log(_RESERVE)))
    middles = special.expit(np.append(_LOGITS, _LOGITS[-1] + 1 / 16) - 1 / 32)
    tilts = _chernoff_tilts(middles, require_number("planned_price", planned_price, 0) / units)
    limits = np.expm1(-tilts * error - (price - math.log1p(-_RESERVE)) / units) / np.expm1(-tilts)
    limits *= inflate(1.0)
    # The allowed errors need not form an interval, so every cell is tried.
    edges = np.concatenate([[0.0], special.expit(_LOGITS), [1.0]])
    return min(reserve, float(np.minimum(limits, edges[1:])[limits >= edges[:-1]].max()))


def _chernoff_tilts(rates: Floats, divergence: float) -> Floats:
    """Find the tilt that moves a coin of each rate down by this KL divergence, or else the largest tilt."""
    low, high = (np.full_like(rates, tilt) for tilt in _TILTS)
    for _ in range(55):
        tilts = np.sqrt(low * high)
        change = rates * np.expm1(-tilts)
        is_short = -tilts * rates * np.exp(-tilts) / (1 + change) - np.log1p(change) < divergence
        low, high = np.where(is_short, tilts, low), np.where(is_short, high, tilts)
    return high
