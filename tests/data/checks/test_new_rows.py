"""`predict` marks the rows whose values its model does not know, and refuses a file of many."""

import io

import numpy as np
import polars as pl
import pytest

import riskcert as rc
from riskcert.cli import main

SCHEMA = 'classes = [0, 1]\n[columns]\nglucose.range = [2, 12]\nsmoker.levels = ["current", "never"]'
FAULTS = {
    "far out of range": ("glucose", 108.0),
    "code for a missing value": ("glucose", -999.0),
    "missing": ("glucose", np.nan),
    "unknown level": ("smoker", "smokes"),
}


def draw(rows, seed, column="glucose", value=None, spoilt=0):
    rng = np.random.default_rng(seed)
    table = {"glucose": rng.normal(6, 1, rows).round(2), "smoker": rng.choice(["current", "never"], rows)}
    table["y"] = (table["glucose"] + 2 * (table["smoker"] == "current") > 7).astype(int)
    if spoilt:
        table[column][:spoilt] = value
    return table


@pytest.fixture(scope="module", params=["learnt", "declared", "private"])
def result(request, tmp_path_factory):
    (schema := tmp_path_factory.mktemp("schema") / "s.toml").write_text(SCHEMA)
    data = rc.read(draw(3000, 0), target="y", schema=None if request.param == "learnt" else schema)
    method = rc.DPSGD(epsilon=8, delta=1e-5, epochs=2) if request.param == "private" else rc.HoldOut(steps=50)
    return rc.fit(data, method, seed=0, insecure_noise=True)


@pytest.mark.parametrize("reason", FAULTS)
def test_a_few_doubtful_rows_are_marked_and_many_are_refused(result, reason):
    column, _ = fault = FAULTS[reason]
    few, many = (draw(400, 1, *fault, spoilt) for spoilt in (2, 180))
    with pytest.warns(rc.DataWarning, match=f"column '{column}'"):
        assert len(result.predict(few)) == 400
    assert result.doubts(few) == [{column: reason}] * 2 + [{}] * 398
    with pytest.raises(rc.InputError, match=f"column '{column}'.*179 more.*real-values:{column}"):
        result.predict_proba(many)
    with pytest.warns(rc.DataWarning):
        assert len(result.predict(many, vouch=f"real-values:{column}")) == 400


@pytest.mark.filterwarnings("error::riskcert.DataWarning")
def test_honest_rows_draw_no_mark(result):
    assert len(result.predict(draw(20_000, 2))) == 20_000


def test_a_smaller_number_for_the_same_measurement_is_seen():
    table = draw(1000, 0) | {"creatinine": np.random.default_rng(0).lognormal(4.4, 0.5, 1000).round()}
    result = rc.fit(rc.read(table, target="y"), rc.HoldOut(steps=5))
    with pytest.raises(rc.InputError, match=r"'creatinine'.*unit of measurement"):
        result.predict(table | {"creatinine": table["creatinine"] / 88.4})


def test_as_many_rare_levels_as_the_certified_data_had_pass():
    def with_towns(seed):
        towns = np.random.default_rng(seed).zipf(1.3, 1000)
        return draw(1000, seed) | {"town": [f"Town of {town:x}ville" for town in towns]}

    result = rc.fit(rc.read(with_towns(0), target="y"), rc.HoldOut(steps=5))
    assert len(result.predict(with_towns(1))) == 1000
    assert sum(map(bool, result.doubts(with_towns(1)))) > 200


def test_the_command_writes_each_reason(result, tmp_path, capsys):
    result.save(tmp_path / "run")
    pl.DataFrame(draw(50, 1, "smoker", "smokes", 1)).write_csv(tmp_path / "new.csv")
    assert main(["predict", str(tmp_path / "run"), str(tmp_path / "new.csv")]) == 0
    written = pl.read_csv(io.StringIO(capsys.readouterr().out))
    assert written["doubts"].to_list() == ["smoker: unknown level"] + [None] * 49


def test_a_few_wrong_values_in_the_certified_data_hide_no_other_unit():
    table = draw(2000, 0) | {"pressure": np.r_[np.zeros(10), np.random.default_rng(0).normal(85, 20, 1990)]}
    result = rc.fit(rc.read(table, target="y"), rc.HoldOut(steps=5))
    with pytest.raises(rc.InputError, match="'pressure'"):
        result.predict(table | {"pressure": table["pressure"] / 7.5})


def test_the_long_tail_of_the_certified_data_is_not_marked():
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"marker": rng.lognormal(0, 1, 3000), "y": rng.integers(0, 2, 3000)})
    result = rc.fit(rc.read(rows, target="y"), rc.HoldOut(), seed=0)
    assert not any(result.doubts(rows))
    assert result.doubts(pl.DataFrame({"marker": [500.0]})) == [{"marker": "far out of range"}]
