import numpy as np
import pytest
import xlsxwriter

import riskcert as rc


def test_merged_cells_are_filled_down_below_a_merged_title(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "visits.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.merge_range(1, 2, 2, 4, "Visits")
        sheet.write_row(3, 2, ["age", "patient_id", "outcome"])
        for person, age in enumerate(np.random.default_rng(0).integers(30, 90, 40).tolist()):
            sheet.merge_range(top := 4 + 4 * person, 3, top + 3, 3, f"p{person}")  # and an empty row
            sheet.write_column(top, 2, [age, age + 1, age + 2])
            sheet.write_column(top, 4, ["ill", "well", "ill"])
    data = rc.read(path, target="outcome", unit="patient_id")
    assert (len(data), data.units) == (120, 40)
    assert rc.fit(rc.read(path, target="outcome"), rc.HoldOut(steps=1)).certificate.evidence.data.units == 40


def test_an_id_that_is_left_blank_after_its_first_row_is_refused():
    rows = {
        "patient_id": [None if row % 3 else row for row in range(90)],
        "y": [0, 1] * 45,
        "prediction": [0] * 90,
    }
    with pytest.raises(rc.InputError, match="missing in 60 of 90 rows"):
        rc.certify(rows, target="y")
