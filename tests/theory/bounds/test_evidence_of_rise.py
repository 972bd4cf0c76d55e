import itertools
import math
from fractions import Fraction

import pytest

from riskcert import InputError
from riskcert.theory.bounds.monitoring import evidence_of_rise

MISTAKES, UNITS = [2, 3, 1, 7, 9, 8], [18, 20, 15, 19, 21, 17]


def exactly(mistakes, units, limit):
    limit, last = Fraction(limit), len(units)
    total = Fraction(12, last + 12)
    for start, rise in itertools.product(range(1, last + 1), (16, 8, 4, 2)):
        rate, wrong, size = limit + (1 - limit) / rise, sum(mistakes[start - 1 :]), sum(units[start - 1 :])
        ratio = (rate / limit) ** wrong * ((1 - rate) / (1 - limit)) ** (size - wrong)
        total += Fraction(12, (start + 11) * (start + 12)) * ratio / 4
    return total


def test_reference_values():
    expected = [0.93965854782, 0.88343532753, 0.82180436454, 0.93305814543, 2.63528105014, 27.21734175948]
    assert evidence_of_rise(MISTAKES, UNITS, 0.2) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("limit", [1e-6, 0.2, 0.6, 0.999])
def test_it_rounds_down(limit):
    for last, value in enumerate(evidence_of_rise(MISTAKES, UNITS, limit), start=1):
        assert 1 - 1e-8 < Fraction(value) / exactly(MISTAKES[:last], UNITS[:last], limit) < 1


@pytest.mark.parametrize(("rate", "is_fair"), [(0.2, True), (0.1, False)])
def test_a_period_is_a_fair_bet_at_the_limit_and_a_losing_one_below(rate, is_fair):
    expected = sum(
        math.comb(9, k)
        * rate**k
        * (1 - rate) ** (9 - k)
        * evidence_of_rise([*MISTAKES, k], [*UNITS, 9], 0.2)[-1]
        for k in range(10)
    )
    before = evidence_of_rise(MISTAKES, UNITS, 0.2)[-1]
    assert expected == pytest.approx(before) if is_fair else expected < before


def test_edges():
    assert evidence_of_rise([5, 0], [9, 0], 0.2)[1] == pytest.approx(evidence_of_rise([5], [9], 0.2)[0])
    assert evidence_of_rise([9], [9], 1.0) == [1]
    assert evidence_of_rise([0, 1], [9, 9], 0.0)[1] > 1e6
    assert evidence_of_rise([10**6], [10**6], 0.01) == [pytest.approx(1e300)]
    with pytest.raises(InputError, match="more than its patients"):
        evidence_of_rise([3], [2], 0.2)
