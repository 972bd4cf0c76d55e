"""Turn wrong rows into tallies. Never imports torch, so that `certify` is quick."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskcert.data.units import Indices, Units
from riskcert.theory.certificate.tally import Errors, Tally


def tally_errors(
    losses: NDArray[Any],
    labels: Indices,
    visit: Indices,
    units: Units,
    classes: int,
    *,
    bins: bool = False,
) -> Errors:
    """Tally mistakes overall and by class, given each row's label, its visit, and whether it was wrong.

    Named losses have a column each, from 0 to 1. The classes' tallies are of the first.
    """
    wrong, *others = np.atleast_2d(losses.T)

    def of_class(label: int) -> Tally:
        having = len(np.unique(units.unit_of_row[units.labels == label]))
        return Tally.count(wrong[labels == label], visit[labels == label], having, bins=bins)

    return Errors(
        overall=Tally.count(wrong, visit, len(units), bins=bins),
        by_class=tuple(map(of_class, range(classes))),
        other_losses=tuple(Tally.count(other, visit, len(units), bins=bins) for other in others),
    )


def tally_once(wrong: NDArray[np.bool_], units: Units) -> Tally:
    """Tally one visit to each unit, given which rows were wrong."""
    return Tally.count(wrong, units.unit_of_row, len(units))


def majority_baseline(units: Units) -> tuple[int, Tally]:
    """Find the commonest class, and tally the mistakes of always answering it."""
    majority = int(np.bincount(units.labels, units.row_weights).argmax())
    return majority, tally_once(units.labels != majority, units)
