"""The privacy cost of runs: the whole privacy curve, the best attack that it allows, and totals."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from riskcert.theory.certificate.evidence import Evidence
from riskcert.theory.privacy.accounting import curve_epsilon
from riskcert.theory.privacy.guarantee import Guarantee, PureMechanism, curve_of_all
from riskcert.theory.rounding import inflate

_DELTAS = tuple(10 ** (-step / 4) for step in range(2, 33))
_MOST_CASES = 30
# Two runs may give one of these names to different groups of rows.
UNNAMED_UNITS = ("client", "unit id")


class Point(NamedTuple):
    delta: float
    epsilon: float


def curve_of(guarantees: Sequence[Guarantee], deltas: Sequence[float] = _DELTAS) -> list[Point]:
    """Compute the privacy curve of guarantees on disjoint groups of units. The worst holds for everyone."""
    epsilons = [[guarantee.epsilon(delta) for delta in deltas] for guarantee in guarantees]
    return [Point(delta, max(column)) for delta, *column in zip(deltas, *epsilons, strict=True)]


def privacy_curve(evidence: Evidence, *, swapped: bool = False) -> list[Point]:
    """Compute a run's privacy curve from the largest delta down. It is empty if no privacy is claimed.

    `swapped` is for one unit replaced by another, and not zeroed.
    """
    privacy, route = evidence.privacy, evidence.noisy_route
    if privacy is None or evidence.seeded or route is None:
        return []
    deltas = sorted({*_DELTAS, privacy.delta}, reverse=True)
    guarantees = route.spending(privacy)
    curve = curve_of(guarantees, deltas)
    if not swapped:
        return curve
    *others, released = (g.model_copy(update={"relation": "replace-one"}) for g in guarantees)
    # A search for a goal also releases tables. They spend less than the hold-out's tables, which get the
    # whole epsilon, so counting the hold-out's twice covers a swap in either.
    if by_class := route.count_epsilons()[1]:  # a swap moves two of these counts
        released += released.model_copy(update={"mechanisms": (PureMechanism(epsilon=by_class),)})
    # A swap is also two zeroings, which covers mechanisms that have no replace-one curve.
    twice = [
        Point(min(1, (1 + math.exp(min(epsilon, 700))) * delta), 2 * epsilon) for delta, epsilon in curve
    ]
    return curve_of([*others, released], deltas) + twice


def person_curve(evidence: Evidence) -> list[Point]:
    """Compute the privacy curve for one person's presence.

    Where whole clients are protected, that replaces a client by another.
    """
    return privacy_curve(evidence, swapped=evidence.protects_clients)


def best_attack(curve: Sequence[Point], false_alarms: float) -> float:
    """Bound the fraction of members that any test can name, if it wrongly names `false_alarms` of the rest.

    The least over the curve of exp(epsilon) a + delta, and of 1 - exp(-epsilon) (1 - delta - a).

    >>> round(best_attack([Point(delta=0, epsilon=1)], 0.01), 4)
    0.0272
    """
    limits = (
        min(
            math.exp(min(epsilon, 700)) * false_alarms + delta,
            1 - math.exp(-epsilon) * (1 - delta - false_alarms),
        )
        for delta, epsilon in curve
    )
    return min(1.0, inflate(min(limits, default=1.0)))


class Total(NamedTuple):
    """The privacy cost of several runs together.

    The sums hold however the runs were chosen. `planned_epsilon` needs their settings fixed beforehand.
    """

    epsilon: float
    delta: float
    planned_epsilon: float
    unit: str


def exact_sum(values: Iterable[float]) -> Fraction:
    """Add floats exactly as the decimals that were written, so that 0.1 and 0.2 fit a cap of 0.3."""
    return sum((Fraction(repr(float(value))) for value in values), Fraction())


def total_of(runs: Sequence[Evidence]) -> Total | None:
    """Add up the runs' privacy costs.

    Return None if one claims no privacy, or they protect different units.
    """
    budgets = [run.privacy for run in runs if run.privacy is not None and not run.seeded]
    if len(budgets) < len(runs):
        return None
    groups = [run.spending() for run in runs]
    if len({run[0].unit for run in groups}) > 1:
        return None
    epsilon, delta = float(exact_sum(b.epsilon for b in budgets)), float(exact_sum(b.delta for b in budgets))
    return Total(epsilon, delta, min(epsilon, _worst_case(groups, min(delta, 1))), groups[0][0].unit)


def _worst_case(runs: Sequence[tuple[Guarantee, ...]], delta: float) -> float:
    """Compose the runs for the unit that fares worst.

    In each run a unit is in one group, such as training or hold-out, whatever its values.
    """
    picks = [
        list(itertools.combinations_with_replacement(run, count)) for run, count in Counter(runs).items()
    ]
    if math.prod(map(len, picks)) <= _MOST_CASES:
        return max(reduce(add, itertools.chain(*case)).epsilon(delta) for case in itertools.product(*picks))
    worst = [np.max([curve_of_all(group.mechanisms) for group in run], 0) for run in runs]
    return curve_epsilon(np.sum(worst, 0), delta)
