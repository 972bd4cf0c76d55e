import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import riskcert as rc
from riskcert.theory.bounds.betting import GRID, betting_limit, histogram
from riskcert.theory.certificate.certificate import unsupported_claims


@pytest.mark.parametrize(
    ("values", "counts", "failure", "limit"),
    [
        ([0, 0.25, 0.5, 0.75, 1], [1, 3, 8, 18, 25], 0.01, 0.6581340952443911),
        ([0.6, 0.8, 0.9, 1], [20, 80, 120, 80], 0.04, 0.8616310048760994),
        ([0, 1], [45, 255], 0.04, 0.7803072458562869),
    ],
)
def test_the_limit_is_just_below_an_independent_value(values, counts, failure, limit):
    assert limit - 1e-9 < betting_limit([counts], failure, values) <= limit


@given(st.lists(st.floats(0, 1), min_size=1, max_size=40))
def test_a_histogram_keeps_the_mean_and_never_raises_the_limit(values):
    counts = histogram(np.array(values))
    assert GRID @ counts == pytest.approx(sum(values), abs=1e-9)
    assert betting_limit([counts], 0.05) <= betting_limit([[1] * len(values)], 0.05, values) + 1e-12


def people(wrong):
    labels = np.arange(wrong.size) % 2
    rows = {"ill": labels, "said": labels ^ wrong.ravel(), "person": np.arange(wrong.size) // wrong.shape[1]}
    return rc.certify(rows, target="ill", prediction="said", unit="person").certificate


def test_people_with_several_rows_gain_from_a_small_variance_and_lose_little_without_one():
    wrong = np.random.default_rng(0).permutation(np.arange(3000) < 450).reshape(300, 10)
    assert people(wrong).error_bound < 0.182
    assert (
        people(np.sort(wrong, axis=None).reshape(300, 10)).error_bound
        < rc.theory.mean_bound(0.15, 300, 0.04) + 0.004
    )


def test_a_histogram_that_is_not_of_the_tally_supports_no_claim():
    stored = people(np.arange(600).reshape(100, 6) % 5 == 0).model_dump()
    stored["evidence"]["routes"][0]["errors"]["overall"]["histogram"] = [100] + [0] * 20
    assert "histogram is not" in unsupported_claims(rc.Certificate(**stored))[0]


def scored(scores, ill):
    return rc.certify(
        {"ill": 1 * ill, "p": scores}, target="ill", probability="p", positive=1
    ).certificate.risk


@pytest.mark.parametrize("is_rare", [True, False])
def test_the_auc_gains_from_the_larger_class_whichever_that_is(is_rare):
    ill = (np.arange(1355) < 55) == is_rare
    scores = np.empty(1355)
    for side in (True, False):
        scores[ill == side] = np.linspace(0, 1, (ill == side).sum()) * 0.5 + 0.184 * side  # an AUC of 0.8
    assert 0.66 < scored(scores, ill).auc < 0.75


@pytest.mark.parametrize("units", [40, 200, 5000])
def test_every_range_of_calibration_says_something(units):
    rng = np.random.default_rng(0)
    scores = rng.beta(0.5, 2, units)
    ranges = scored(scores, rng.random(units) < scores).calibration
    assert max(one.width for one in ranges) <= {40: 0.6, 200: 0.45, 5000: 0.35}[units]
    assert sum(one.units for one in ranges) > 0.8 * units
    assert len(ranges) >= {40: 1, 200: 2, 5000: 8}[units]


def test_merging_hides_no_miscalibration():
    scores = np.r_[0.001, 0.95, np.full(200, 0.4)]
    assert [one.low for one in scored(scores, np.arange(202) % 20 == 5).miscalibrated] == [0.3]
