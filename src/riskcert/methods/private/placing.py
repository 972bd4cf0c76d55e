"""Place the edges among which a private goal chooses, by what training has already published.

Every edge on the safe side of the threshold adds noise to the count of mistakes, and a wide gap wastes the
other rate. Badly placed edges make a run less useful, and never make it false.
"""

import numpy as np
from scipy import special

from riskcert.methods.base import LogitRanges
from riskcert.methods.settings.risk import RiskTask
from riskcert.theory.certificate.risk import EDGES, RISK_GROUPS
from riskcert.theory.certificate.risk_claims import RiskEpsilons

# The expected rates of mistakes at the first and the last edge, and their least gap, as parts of the goal's.
_FIRST, _LAST, _LEAST_GAP = 0.3, 1.5, 0.025
# The expected mistakes from one edge to the next, in units of the noise's scale.
_GAP = 2.0


def goal_edges(task: RiskTask, ranges: LogitRanges, units: int, epsilon: float) -> tuple[float, ...]:
    """Choose the edges of the noisy table of a hold-out of `units`, from a recalibration's `ranges`."""
    if (goal := task.goal) is None:
        return EDGES
    # Count from the safest end: the lowest risks for a sensitivity, and the highest for a specificity.
    is_rising = goal.rate == "sensitivity"
    is_second = (task.positive == 1) == is_rising  # whether the goal's class is the one that logits are for
    low, high, parts = ranges.low, ranges.high, np.array(ranges.parts)
    if not is_second:
        low, high, parts = -high, -low, parts[::-1]
    logits = np.linspace(low, high, 8 * len(parts) + 1)
    expected = (units * np.repeat(parts / 8, 8) * special.expit((logits[1:] + logits[:-1]) / 2)).cumsum()
    if (allowed := goal.most_wrong * expected[-1]) <= 0:
        return EDGES
    gap = max(_GAP / RiskEpsilons.of(epsilon, task.shares()).table, _LEAST_GAP * allowed)
    places = np.interp(np.arange(_FIRST * allowed, _LAST * allowed, gap), expected, logits[1:])
    # Three digits, so that a person can copy the threshold.
    own = [float(f"{chance:.3g}") for chance in special.expit(places)]
    placed = own if is_rising else [round(1 - chance, 12) for chance in own]
    # Beyond them an edge costs little. The usual ones serve the curves, and a forecast that was too timid.
    beyond = (edge for edge in EDGES if (edge > max(placed) if is_rising else edge < min(placed)))
    return tuple(sorted({*RISK_GROUPS, *placed, *beyond}))
