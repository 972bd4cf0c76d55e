"""Evidence that a rate of mistakes has passed a limit, which may be looked at as often as anyone likes."""

import math
from collections.abc import Sequence

import numpy as np

from riskcert.errors import InputError

# Stored monitors rest on these. Each rise is a part of the way from the limit to 1.
_RISES = np.array([1 / 16, 1 / 8, 1 / 4, 1 / 2])
# Half of the stake is on a rise that starts within this many periods.
_PATIENCE = 12
# A higher limit is a weaker claim, so a limit of 0 may be raised to keep the ratios finite.
_LEAST_LIMIT = 1e-12
_MOST_EVIDENCE = 1e300


def evidence_of_rise(mistakes: Sequence[int], units: Sequence[int], limit: float) -> list[float]:
    """Give, after each period, the evidence against a rate of at most `limit` in every period.

    It averages likelihood ratios over the size of a rise and the period in which it starts. While the limit
    holds, it ever reaches 1 / d with probability at most d. It is rounded down.

    >>> [round(value, 2) for value in evidence_of_rise([2, 9, 10], [18, 18, 18], 0.2)]
    [0.94, 2.52, 225.69]
    """
    if not all(0 <= wrong <= size for wrong, size in zip(mistakes, units, strict=True)):
        raise InputError("A period's mistakes are negative, or more than its patients.")
    if limit >= 1:
        return [1.0] * len(units)
    limit = max(limit, _LEAST_LIMIT)
    if_wrong, if_right = np.log1p(_RISES * (1 - limit) / limit), np.log1p(-_RISES)
    log_wealths, total, evidence = np.full(len(_RISES), -np.inf), 0, []
    for period, (wrong, size) in enumerate(zip(mistakes, units, strict=True), start=1):
        unstaked = _PATIENCE / (period + _PATIENCE)
        log_wealths = np.logaddexp(log_wealths, math.log(unstaked / (period + _PATIENCE - 1)))
        log_wealths += wrong * if_wrong + (size - wrong) * if_right
        staked = np.logaddexp.reduce(log_wealths) - math.log(len(_RISES))
        total += size + 1
        # Far more than the rounding error of the sums above.
        log_evidence = np.logaddexp(staked, math.log(unstaked)) - 1e-12 * total
        evidence.append(math.exp(min(log_evidence, math.log(_MOST_EVIDENCE))))
    return evidence
