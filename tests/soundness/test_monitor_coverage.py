"""Seeded trials of the monitor, in a world whose rates are exactly at their bounds in every month.

Scores take three values, so they tie at the threshold. A sound monitor is caught with probability at most
0.001, and one that raises a false alarm four times in ten is missed with probability at most 0.01.
"""

import itertools

import numpy as np
import pytest

from riskcert.data.dataset import Dataset
from riskcert.data.tables.periods import Periods
from riskcert.theory.bounds.tails import clopper_pearson
from riskcert.theory.certificate.monitoring import alarms_of
from riskcert.workflows.monitoring.counting import count_periods, first_rows
from soundness.trials import CONFIDENCE, is_caught

BOUNDS, MONTHS = {"sensitivity": 0.8, "specificity": 0.6}, 48


def deployment(seed, *, counts_returns=False, unknown=0.0, drops_unknown=False):
    """Count months of about 60 patients. Those whom the model got wrong come back, and some are censored."""
    rng = np.random.default_rng(seed)
    month = np.repeat(np.arange(MONTHS), rng.poisson(60, MONTHS) * (rng.random(MONTHS) < 0.9))
    is_case = rng.random(len(month)) < 0.3
    scores = np.where(is_case, *(rng.choice(3, len(month), p=p) for p in ([0.2, 0.5, 0.3], [0.6, 0.3, 0.1])))
    is_wrong = (scores >= 1) != is_case
    # A case is seen when it happens, and so the flagged non-cases, who are recalled, are the better known.
    is_known = is_case | is_wrong | (rng.random(len(month)) >= unknown)
    returns = np.flatnonzero(is_wrong & (month < MONTHS - 1) & (rng.random(len(month)) < 0.3))
    person, month = np.r_[np.arange(len(month)), returns], np.r_[month, month[returns] + 1]
    periods = Periods(tuple(map(str, range(MONTHS))), month, month * 1.0)
    rows = first_rows(Dataset.from_arrays(month, is_case[person], units=person), periods)
    if counts_returns:
        rows = np.arange(len(person))
    if drops_unknown:
        rows = rows[is_known[person][rows]]
    return count_periods(periods, rows, BOUNDS, is_wrong[person], is_case[person], is_known[person])


def alarms(periods):
    return alarms_of(BOUNDS, CONFIDENCE, periods).alarm


def alarms_afresh(periods):
    """Test each month by itself, with an exact test at the whole confidence."""
    tests = ((period.counts[rate], bound) for period in periods for rate, bound in BOUNDS.items())
    return any(
        counts.mistakes
        and clopper_pearson(counts.patients - counts.mistakes, counts.patients, (1 - CONFIDENCE) / 2) < bound
        for counts, bound in tests
    )


@pytest.mark.parametrize(
    ("monitor", "counting", "is_cheat"),
    [
        (alarms, {}, False),
        (alarms, {"unknown": 0.6}, False),
        (alarms_afresh, {}, True),
        (alarms, {"counts_returns": True}, True),
        (alarms, {"unknown": 0.6, "drops_unknown": True}, True),
    ],
)
@pytest.mark.slow
def test_only_cheats_raise_too_many_false_alarms(monitor, counting, is_cheat):
    are_false = (monitor(deployment(seed, **counting)) for seed in itertools.count())
    assert is_caught(are_false, broken=0.4) == is_cheat
