"""Lower limits for the mean of independent values in [0, 1], by betting. They adapt to the variance."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from riskcert.errors import require_probability
from riskcert.theory.rounding import Floats, upper_end

# The values that a histogram counts. Stored runs rest on these.
GRID = np.linspace(0, 1, 21)
Histogram = tuple[float, ...]


def histogram(values: Floats) -> Histogram:
    """Count values at the points of `GRID`. One between two points is shared so that its mean is kept.

    That only spreads the values, which can only lower a bettor's wealth.

    >>> histogram(np.array([0, 0.025, 0.1]))[:4]
    (1.5, 0.5, 1.0, 0.0)
    """
    places = values * (len(GRID) - 1)
    lower = np.minimum(places.astype(np.int64), len(GRID) - 2)
    above = places - lower
    counts = np.bincount(lower, 1 - above, len(GRID)) + np.bincount(lower + 1, above, len(GRID))
    return tuple(counts.tolist())


def is_histogram_of(counts: Histogram, size: int) -> bool:
    """Say whether `histogram` could have given these counts for `size` values."""
    return len(counts) == len(GRID) and min(counts) >= 0 and math.isclose(sum(counts), size, rel_tol=1e-9)


def distance(first: Histogram, second: Histogram) -> float:
    """Give the least total by which values must move to turn one histogram into the other."""
    return float(np.abs(np.subtract(first, second).cumsum()).mean())


def bets(size: int, failure: float) -> Floats:
    """Choose the parts of the wealth that are staked, from the number of values alone."""
    return np.minimum(0.95, 2.0 ** np.arange(5) * math.sqrt(-2 * math.log(failure) / size))


def betting_limit(
    histograms: Sequence[Sequence[float]],
    failure: float,
    values: ArrayLike = GRID,
    *,
    doubtful: Sequence[Sequence[float]] = (),
    size: int | None = None,
) -> float:
    """Bound a mean from below. Each histogram counts its own sample of `values`, and all have that mean.

    The limit is the trial mean m at which the average, over `bets` b and the histograms, of the product of
    1 - b + b value / m is 1 / failure. The samples may depend on each other. Each may also have any of its
    `doubtful` values, which count only where they lose. The bets then need a `size` that is fixed.

    >>> round(betting_limit([[1, 3, 8, 18, 25]], 0.01, [0, 0.25, 0.5, 0.75, 1]), 4)
    0.6581
    """
    counts, needed = np.array(histograms, float), -math.log(require_probability("failure", failure))
    losers = np.array(doubtful or np.zeros_like(counts), float)
    if not (size := round(counts.sum(1).max()) if size is None else size):
        return 0.0
    stakes = bets(size, failure)
    # Far more than the rounding error of the sums below, and of the histograms.
    needed += math.log(len(counts) * len(stakes)) + 1e-12 * size

    def is_kept(shortfall: float) -> bool:
        logs = np.log1p(np.outer(np.divide(values, 1 - shortfall) - 1, stakes))
        return bool(np.logaddexp.reduce(counts @ logs + losers @ logs.clip(max=0), axis=None) < needed)

    return max(1 - upper_end(is_kept, 0.0, 1.0) - 1e-15, 0.0)
