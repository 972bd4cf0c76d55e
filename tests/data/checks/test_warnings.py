import numpy as np
import pytest
from examples import bars
from riskcert.data.checks.warnings import mismatches, training_warnings

import riskcert as rc
from riskcert.data.schema import Column, TableInputs
from riskcert.report.page import render_page

ROWS = np.arange(100)
NOISE = np.random.default_rng(0).normal(size=(25, 3))


def table(y=ROWS % 2, unit=None, **columns):
    return rc.read({"age": ROWS % 7, "y": y, **columns}, target="y", unit=unit)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        *(
            (table(**{name: ROWS // 2}), "pass --unit")
            for name in ("id", "Patient ID", "USUBJID", "nhs_number", "StudyID")
        ),
        (table(seen=[f"visit {row}" for row in ROWS]), "seldom repeats"),
        (rc.Dataset.from_arrays(np.tile(bars(300)[0], (2, 1, 1)), np.arange(600) % 2), "exact copies"),
        (table(id=[f"{row // 2:0{3 + row % 2}}" for row in ROWS], unit="id"), "only in leading zeros"),
        (table(serial=ROWS * 3), "like a row number"),
        (table(y=["AA", "aa", "BB", "BB"] * 25), "['AA', 'aa'] are read as one class"),
        (rc.Dataset.from_arrays(np.tile(NOISE, (4, 1)), ROWS % 2), "75 of the 100 rows are exact copies"),
    ],
)
def test_signs_of_a_misleading_certificate_are_reported(data, message):
    assert message in " ".join(training_warnings(data))


def test_ordinary_data_raises_no_doubt():
    assert not list(training_warnings(table(id=ROWS // 2, unit="id", ward=["a", "b", "c", None, "7"] * 20)))
    assert not list(training_warnings(table(y=["1", "1.0", "0", "0"] * 25, id=ROWS, lipid=ROWS % 40)))
    assert not list(training_warnings(table(patient_age=ROWS % 41, pth=ROWS % 43)))


def test_ids_row_numbers_and_ignored_columns_are_not_inputs(tmp_path):
    (tmp_path / "t.csv").write_text(",Patient ID,ward_id,cause,age,y\n0,7,1,x,50,a\n")
    data = rc.read(tmp_path / "t.csv", target="y", ignore=["cause"])
    assert [column.name for column in data.schema.inputs.columns] == ["age", "ward_id"]


@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        (Column(name="v", levels=["F", "M"]), ["F", "male", "M"], "row 2: column 'v' holds 'male'"),
        (Column(name="v", levels=["F", "M"], learnt=True), ["female", "male", "M"], "not one of its levels"),
        (Column(name="v", range=[0.4, 2.5]), [88, 97, 1], "unit of measurement"),
        (Column(name="v", range=[0, 1], flag_missing=False), [None, None, 1], "expects it to be filled in"),
    ],
)
def test_values_that_the_schema_does_not_expect_are_reported(column, values, message):
    data = rc.read({"v": values, "y": [0, 1, 0]}, target="y")
    schema = data.schema.model_copy(update={"inputs": TableInputs(columns=[column])})
    assert message in " ".join(mismatches(data.inputs, schema))


def test_a_doubt_travels_with_the_certificate():
    with pytest.warns(rc.DataWarning):
        result = rc.fit(table(id=ROWS // 2), rc.HoldOut(), seed=0)
    for text in (str(result), render_page(result.certificate), *result.certificate.claims.warnings):
        assert "looks like an id" in text
