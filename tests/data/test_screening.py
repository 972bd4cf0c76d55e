import warnings

import numpy as np
import pytest

import riskcert as rc
from riskcert.data.screening import screen

ROWS = np.arange(100)


def screened(y=ROWS % 2, unit=None, **columns):
    screen(rc.read({"age": ROWS % 7, "y": y, **columns}, target="y", unit=unit))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"y": ROWS * 0}, "only one class"),
        ({"y": ROWS / 3}, "look like measurements"),
        ({"who": ROWS % 5, "unit": "who"}, "too few units: 5"),
        ({"dose": [*ROWS[1:], "<5"]}, "row 100: column 'dose' holds '<5'"),
        ({"dose": [f"{row},5" for row in ROWS]}, "decimal point"),
    ],
)
def test_data_that_cannot_be_certified_is_refused(columns, message):
    with pytest.raises(rc.InputError, match=message):
        screened(**columns)


@pytest.mark.parametrize("name", ["id", "Patient ID", "subject_id", "PatientID", "mrn"])
def test_repeated_ids_without_a_unit_are_reported(name):
    with pytest.warns(rc.DataWarning, match="pass --unit"):
        screened(**{name: ROWS // 2})


def test_free_text_is_reported():
    with pytest.warns(rc.DataWarning, match="seldom repeats"):
        screened(seen=[f"visit {row}" for row in ROWS])


def test_ordinary_columns_raise_no_warning():
    with warnings.catch_warnings(action="error"):
        screened(id=ROWS // 2, unit="id", ward=["a", "b", "c", None, "7"] * 20)
        screened(id=ROWS, lipid=ROWS % 9)
