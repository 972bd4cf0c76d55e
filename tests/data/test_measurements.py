"""Cells as laboratories and registries write them read as the plain table does, or are named."""

import datetime
import re
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest

import riskcert as rc
from riskcert.cli import main
from riskcert.data.checks.notices import training_notices
from riskcert.data.checks.screening import screen
from riskcert.data.encoding import encode
from riskcert.data.measurements import codes_among

VALUES = np.random.default_rng(0).integers(20, 91, 200)
OUTCOME = np.where(VALUES + np.random.default_rng(1).normal(0, 15, 200) > 55, "ill", "well")
# For each form: how a value is written, and the plain cell that it stands for.
FORMS = {
    "censored": lambda v: (f">{v}", v) if v > 80 else (f"<= {v}", v) if v < 25 else (v, v),
    "unit": lambda v: (f"{v} kg" if v % 2 else f"{v}KG", v),
    "money": lambda v: (f"${v}", v),
    "codes": lambda v: ("UNK", "") if v % 7 == 0 else ("not done", "") if v == 30 else (v, v),
    "mostly codes": lambda v: (v, v) if v % 5 < 2 else ("UNK", ""),
    "all at once": lambda v: ("UNK", "") if v % 9 == 0 else (f"{'>' * int(v > 85)}{v},5 mg/dL", f"{v}.5"),
    "sentinel": lambda v: ("-999", "") if v % 7 == 0 else (v, v),
}


def table(cells, **others):
    return {"x": [str(cell) for cell in cells], "outcome": OUTCOME, **others}


def schema(folder, line, top=""):
    (folder / "s.toml").write_text(
        f'target = "outcome"\nclasses = ["well", "ill"]\n{top}\n[columns]\n{line}\n'
    )
    return folder / "s.toml"


def said(cells, **options):
    return " ".join(training_notices(screen(rc.read(table(cells), target="outcome", **options))))


@pytest.mark.parametrize("form", [form for form in FORMS if form != "sentinel"])
def test_a_measurement_is_refused_with_a_line_that_settles_it(form, tmp_path):
    written, plain = zip(*map(FORMS[form], VALUES), strict=True)
    with pytest.raises(rc.InputError, match=r"row \d+: column 'x' holds") as refusal:
        rc.fit(rc.read(table(written), target="outcome"), rc.HoldOut())
    path = schema(tmp_path, re.search(r"x = \{.*?\}", str(refusal.value))[0])
    found, wanted = (
        rc.fit(rc.read(table(c), schema=path), rc.HoldOut(steps=5), seed=0) for c in (written, plain)
    )
    np.testing.assert_array_equal(found.predict_proba(table(written)), wanted.predict_proba(table(plain)))


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_a_draft_declares_them_for_a_private_run_and_its_predictions(form, tmp_path):
    written, plain = zip(*map(FORMS[form], VALUES), strict=True)
    pl.DataFrame(table(written)).write_csv(path := tmp_path / "t.csv")
    draft = tmp_path / "d.toml"
    assert main(["schema", str(path), "--target", "outcome", "--out", str(draft)]) == 0
    draft.write_text(draft.read_text().replace("confirmed = false", "confirmed = true"))
    with warnings.catch_warnings(action="error", category=rc.DataWarning):
        result = rc.fit(rc.read(path, schema=draft), rc.DPSGD(epsilon=8, delta=1e-4, epochs=1))
    result.save(tmp_path / "run")
    assert result.schema.inputs.columns[0].range[0] >= 10
    with warnings.catch_warnings(action="ignore"):
        np.testing.assert_array_equal(
            rc.load(tmp_path / "run").predict_proba(path), result.predict_proba(table(plain))
        )


def test_grades_are_levels_only_when_asked_and_doses_stay_levels(tmp_path):
    grades = np.array(["1", "2", "3", "3a"])[VALUES % 4]
    with pytest.raises(rc.InputError, match=re.escape(line := 'x = { levels = ["1", "2", "3", "3a"] }')):
        said(grades)
    assert said(grades, schema=schema(tmp_path, line)) == ""
    assert said(grades, schema=schema(tmp_path, line.replace(" }", ", from_data = true }"))) == ""
    assert said(np.array(["5 mg", "10 mg", "20 mg"])[VALUES % 3]) == ""


def test_another_unit_is_not_read_as_the_declared_one(tmp_path):
    with pytest.raises(rc.InputError, match="'150 lb'"):
        said(["150 lb", *(f"{v} kg" for v in VALUES[1:])], schema=schema(tmp_path, 'x = { unit = "kg" }'))


@pytest.mark.parametrize("code", ["-999", "9999", "999.0", "-9", "-1"])
def test_a_sentinel_is_refused_until_it_is_declared(code, tmp_path):
    cells = [code if row % 20 == 0 else value for row, value in enumerate(VALUES)]
    keys = f"missing = [{float(code):g}]"
    with pytest.raises(rc.InputError, match=re.escape(f"x = {{ {keys} }}")):
        said(cells)
    assert said(cells, vouch="real-values:x") == ""
    assert said(cells, schema=schema(tmp_path, f"x = {{ range = [18, 100], {keys} }}")) == ""


@pytest.mark.parametrize("method", [rc.HoldOut(), rc.DPSGD(epsilon=8, delta=1e-4, epochs=1)])
def test_a_usual_code_far_outside_a_declared_range_is_missing(method, tmp_path):
    path, tables = schema(tmp_path, "x = { range = [18, 100] }"), []
    for gaps in (["-999", "9999"], ["", ""]):
        tables.append(table([gaps[row % 2] if row % 5 == 0 else value for row, value in enumerate(VALUES)]))
    coded, blank = (rc.fit(rc.read(t, schema=path), method, seed=0, insecure_noise=True) for t in tables)
    np.testing.assert_array_equal(coded.predict_proba(table(VALUES)), blank.predict_proba(table(VALUES)))


def test_a_column_that_misses_its_range_is_refused(tmp_path):
    with pytest.raises(rc.InputError, match="unit of measurement"):
        said(VALUES * 18, schema=schema(tmp_path, "x = { range = [18, 100] }"))


@pytest.mark.parametrize("cells", [VALUES + 9, VALUES - 50, VALUES % 3 - 1, VALUES * 11])
def test_an_ordinary_value_is_no_sentinel(cells):
    assert said(cells) == ""


@pytest.mark.filterwarnings("ignore::riskcert.DataWarning")
@pytest.mark.parametrize("levels", [["AA", "Aa", "aa"], ["250.1", "250.10", "V10"], ["AS", "EU", "NA"]])
def test_no_level_is_lost(levels, tmp_path):
    cells = np.array(levels)[VALUES % 3]
    for path in (None, schema(tmp_path, f"x = {{ levels = {levels} }}")):
        data = rc.read(table(cells), target="outcome", schema=path)
        fitted = rc.fit(data, rc.HoldOut(steps=1)).schema
        assert encode(data.inputs, fitted).argmax(1).tolist() == (VALUES % 3).tolist()


def test_the_usual_word_for_missing_is_no_level():
    data = rc.read(table(np.array(["east", "north", "NA"])[VALUES % 3]), target="outcome")
    assert rc.fit(data, rc.HoldOut(steps=1)).schema.inputs.columns[0].levels == ("east", "north")


def test_groups_that_would_be_joined_are_refused():
    data = rc.read(
        table(VALUES, type=np.array(["AA", "aa", "B"])[VALUES % 3]), target="outcome", ignore="type"
    )
    risk = rc.fit(data, rc.HoldOut(steps=5), positive="ill", by="type").certificate.risk
    assert [group.level for group in risk.groups] == ["AA", "aa", "B"]
    with pytest.raises(rc.InputError, match=r"'type' has .'AA', 'aa'"):
        rc.fit(data, rc.HoldOut(steps=5), positive="ill", by={"type": ["AA", "B"]})


@pytest.mark.parametrize("forms", [("a{}X", "a{}x"), ("{}", "{}.0"), ("0{}", "{}"), ("P {}", "P{}")])
def test_ids_that_are_joined_draw_a_warning_and_exact_ids_keeps_them_apart(forms, tmp_path):
    ids = [forms[row % 2].format(row // 2 + 1) for row in range(200)]
    joined = rc.read(table(VALUES, pid=ids), target="outcome", unit="pid")
    assert (joined.units, "exact_ids" in " ".join(training_notices(joined))) == (100, True)
    assert "same person" in " ".join(training_notices(rc.Dataset.from_arrays(VALUES, OUTCOME, units=ids)))
    apart = rc.read(table(VALUES, pid=ids), unit="pid", schema=schema(tmp_path, "x = {}", "exact_ids = true"))
    assert (apart.units, list(training_notices(apart))) == (200, [])
    rc.fit(apart, rc.HoldOut(steps=5)).save(tmp_path / "run")
    assert rc.check(tmp_path / "run", table(VALUES, pid=ids)).problems == ()


def test_durations_are_days(tmp_path):
    columns = {"x": [datetime.timedelta(hours=36), None, datetime.timedelta(-2)], "outcome": [0, 1, 0]}
    pl.DataFrame(columns).write_parquet(tmp_path / "t.parquet")
    as_numpy = columns | {"x": np.array(columns["x"], "m8[s]")}
    for source in (columns, as_numpy, pd.DataFrame(columns), pl.DataFrame(columns), tmp_path / "t.parquet"):
        found = rc.read(source, target="outcome").inputs.measures("x")
        np.testing.assert_array_equal([found.values, found.missing], [[1.5, np.nan, -2], [0, 1, 0]])


def test_a_code_in_an_array_is_refused():
    x = np.c_[VALUES, np.where(VALUES % 9, VALUES, -999)]
    with pytest.raises(rc.InputError, match=r"Column 1 of the inputs holds -999.*real-values:1"):
        rc.CertifiedClassifier(rc.HoldOut(steps=5)).fit(x, OUTCOME)
    rc.CertifiedClassifier(rc.HoldOut(steps=5), vouch="real-values:1").fit(x, OUTCOME).predict(x)


def test_a_signed_score_is_not_taken_for_codes_but_a_surveys_negative_codes_are():
    rng = np.random.default_rng(0)
    assert not codes_among(rng.normal(0, 2, 2000).round())
    children = np.concatenate([rng.poisson(2, 2000), np.repeat([-1, -2, -3, -4], [5, 12, 3, 300])])
    assert set(codes_among(children * 1.0)) == {"-1", "-2", "-3", "-4"}
