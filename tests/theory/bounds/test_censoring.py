import numpy as np
import pytest

from riskcert.theory.bounds.censoring import Kept, Outcomes, thinned

ROWS = np.array(
    [
        [1, 1, 20],
        [1, 0, 10],
        [2, 1, 15],
        [2, 0, 30],
        [3.5, 1, 25],
        [4, 0, 40],
        [5, 1, 5],
        [5, 0, 12],
        [9, 0, 143],
    ]
)
TIME, EVENT = (ROWS[:, place].repeat(ROWS[:, 2].astype(int)) for place in (0, 1))
COHORT = Outcomes(TIME, EVENT == 1, np.zeros(300, bool), 5)


def test_the_band_is_just_outside_independent_values():
    lower, upper = COHORT.band(np.array([1, 2, 3.5, 5]), 0.01)
    known_lower = np.array([0.933254300796991, 0.8920970320403689, 0.7589564654503388, 0.547621926927347])
    known_upper = np.array([1, 1, 0.9358518618172377, 0.7841797298079747])
    assert np.concatenate([lower, upper]) == pytest.approx(
        np.concatenate([known_lower, known_upper]), abs=1e-7
    )
    assert (lower <= known_lower).all()
    assert (upper >= known_upper).all()


def test_the_risks_are_those_of_scikit_survival_with_ties_and_competing_events():
    estimators = pytest.importorskip("sksurv.nonparametric")
    rng = np.random.default_rng(0)
    time, ending = rng.integers(1, 12, 400) * 1.0, rng.integers(0, 3, 400)
    times, survival = estimators.kaplan_meier_estimator(ending == 1, time)
    assert Outcomes(time, ending == 1, ending < 0, 11).incidence(times) == pytest.approx(1 - survival)
    times, risks = estimators.cumulative_incidence_competing_risks(ending, time)
    assert Outcomes(time, ending == 1, ending == 2, 11).incidence(times) == pytest.approx(risks[1])


def test_thinning_keeps_all_who_reach_the_horizon_and_none_who_left():
    kept = thinned(COHORT, COHORT, np.random.default_rng(0).random(300), 0.01)
    assert set(kept[TIME >= 5]) == {Kept.SURE}
    assert set(kept[(TIME < 5) & (EVENT == 0)]) == {Kept.UNKNOWN}
    assert set(kept[(TIME < 5) & (EVENT == 1)]) == {Kept.DROPPED, Kept.POSSIBLE, Kept.ESTIMATED, Kept.SURE}
