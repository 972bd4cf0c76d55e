from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from riskcert import FailureBudget, InputError
from riskcert.theory.certificate.budget import RiskShares, Shares, Statement, split_budget


@given(st.floats(1e-6, 1 - 1e-9), st.lists(st.floats(1e-3, 1e3), min_size=1, max_size=12))
def test_shares_use_the_budget_and_never_exceed_it(confidence, weights):
    budget = FailureBudget.split(confidence, {str(i): weight for i, weight in enumerate(weights)})
    spent = sum(Fraction(budget.share(str(i))) for i in range(len(weights)))
    assert (1 - confidence) * (1 - 1e-6) <= spent <= 1 - Fraction(confidence)


@given(st.booleans(), st.booleans(), st.integers(2, 50))
def test_a_routes_statements_spend_no_more_than_the_budget(per_class, randomised, classes):
    budget = split_budget(0.95, {"r": Shares(per_class, randomised)})
    statements = [Statement.overall(budget, "r")]
    statements += [Statement.of_one_class(budget, "r", classes)] * classes if per_class else []
    spent = sum(Fraction(s.failure) + Fraction(s.sampling_failure or 0) for s in statements)
    assert 0.0499999 < spent <= Fraction(1, 20)
    assert sum(7 / Fraction(s.statements(7)) for s in statements) <= 1 + 1e-15


@pytest.mark.parametrize("goal", [None, "sensitivity", "specificity"])
@pytest.mark.parametrize("has_groups", [False, True])
def test_a_priors_price_leaves_the_prevalence_its_share(goal, has_groups):
    # Under a private prior, statements that fill only a part of `route_failure` may still fail that often.
    budget = split_budget(0.95, {"r": RiskShares(goal, has_groups, has_calibration=False)})
    spent = Fraction(Statement.overall(budget, "r").route_failure) + Fraction(budget.share("r/prevalence"))
    assert 0.0499999 < spent <= Fraction(1, 20)


def test_an_unnamed_share_cannot_be_spent():
    with pytest.raises(InputError, match="no share for 'other'"):
        FailureBudget.split(0.95, {"error": 1}).share("other")
