from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import riskcert as rc
from riskcert.data.learning import learn_schema
from riskcert.data.units import Units


def table(dose, ward):
    return rc.read({"dose": dose, "ward": ward, "y": [0, 1] * 3}, target="y")


def test_only_the_units_set_aside_teach_the_schema():
    rank = np.array([5, 0, 1, 4, 2, 3])
    one = learn_schema(table([9, 1, 2, 9, 3, 9], list("baabab")), rank, 3)
    other = learn_schema(table([None, 1, 2, -1e6, 3, "x"], [None, *"aazaz"]), rank, 3)
    assert one == other
    dose, ward = one.inputs.columns
    assert (np.mean(dose.range), dose.flag_missing, ward.levels) == (2, False, ("a",))


def test_a_schema_that_one_run_learnt_is_learnt_again_by_the_next():
    data = table([1, 2, 3, 7, 8, 9], list("aaabbb"))
    learnt = replace(data, schema=learn_schema(data, np.arange(6), 3))
    assert learnt.schema.needs_learning
    assert learn_schema(learnt, np.arange(6)[::-1], 3).inputs.columns[1].levels == ("b",)


@given(st.lists(st.integers(0, 9), min_size=2, max_size=40), st.integers(0, 10))
def test_a_cut_loses_no_row_and_shares_no_unit(ids, before):
    unit = np.unique(ids, return_inverse=True)[1]
    units = Units.arrange(np.array(ids), np.arange(len(ids)), unit)
    first, rest = units.cut(min(before, len(units)))
    assert not set(first.inputs) & set(rest.inputs)
    assert sorted([*first.labels, *rest.labels]) == list(range(len(ids)))
    assert len(set(rest.inputs)) == len(rest)


@pytest.mark.parametrize("method", [rc.HoldOut(), rc.PACBayes(steps=50, draws=2)])
def test_a_skewed_measurement_keeps_its_order(method):
    rng = np.random.default_rng(0)
    creatinine = rng.lognormal(0, 0.3, 2000).round(2)
    data = rc.read({"creatinine": creatinine, "y": creatinine + rng.normal(0, 1, 2000) > 1.5}, target="y")
    result = rc.fit(data, method, seed=0)
    risks = result.predict_proba({"creatinine": [1, 2.5, 6, 10, 20]}, vouch="real-values:creatinine")[:, 1]
    assert (np.diff(risks) > 1e-4).all()


def test_genotypes_stay_apart_and_typed_words_do_not():
    rng = np.random.default_rng(0)
    gene, ward = rng.choice(["AA", "Aa", "aa"], 600), rng.choice(["East", "east", "West.", "west"], 600)
    data = rc.read({"gene": gene, "ward": ward, "y": (gene == "aa") ^ (rng.random(600) < 0.05)}, target="y")
    with pytest.warns(rc.DataWarning, match="'gene' has values that differ only in letter case"):
        result = rc.fit(data, rc.HoldOut(), seed=0)
    assert [len(column.levels) for column in result.schema.inputs.columns] == [3, 2]
    assert result.certificate.error_bound < 0.15
