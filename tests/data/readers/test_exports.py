"""The files of SPSS, Stata, SAS, R and REDCap, other encodings, and awkward workbooks."""

import re
import zipfile

import numpy as np
import polars as pl
import pyreadstat
import pytest
import xlsxwriter

import riskcert as rc
from riskcert.cli import main
from riskcert.data import limits
from riskcert.data.encoding import encode

AGES = np.random.default_rng(0).integers(20, 90, 60).astype(float)
CODED = pl.DataFrame({"age": np.where(AGES > 85, 999, AGES), "ward": 1 + AGES % 3, "outcome": AGES % 2})
LABELS = {
    "age": {999: "refused"},
    "ward": {1: "east", 2: "north", 3: "west", 4: "south"},
    "outcome": {0: "well", 1: "ill"},
}


def read(path, **options):
    return rc.read(path, target="outcome", **options)


@pytest.fixture(params=["sav", "zsav", "dta"])
def labelled(request, tmp_path):
    path, options = tmp_path / f"t.{request.param}", {"variable_value_labels": LABELS}
    options["column_labels"] = {"age": "Age\x1b at entry"}
    if request.param == "dta":
        pyreadstat.write_dta(CODED, path, **options)
    else:
        pyreadstat.write_sav(
            CODED, path, compress=request.param == "zsav", missing_ranges={"age": [999]}, **options
        )
    return path


def test_value_labels_are_the_levels_and_the_codebook(labelled, tmp_path):
    draft = tmp_path / "s.toml"
    assert read(labelled).inputs.cells["ward"].to_list() == [LABELS["ward"][code] for code in CODED["ward"]]
    assert main(["schema", str(labelled), "--target", "outcome", "--out", str(draft)]) == 0
    assert 'ward = { levels = ["east", "north", "west", "south"] }' in draft.read_text()
    assert "Age  at entry" in draft.read_text()
    data = rc.read(labelled, schema=draft)
    assert (data.schema.classes, data.schema.classes_declared) == (("well", "ill"), True)
    assert data.inputs.measures("age").missing.tolist() == (AGES > 85).tolist()


def test_a_schema_may_list_the_codes_instead(labelled, tmp_path):
    lines = "classes = [0, 1]\n[columns]\nward = { levels = [1, 2, 3] }\n"
    lines += "age = { range = [0, 99], missing = [999] }"
    (path := tmp_path / "s.toml").write_text(lines)
    found, plain = (read(source, schema=path) for source in (labelled, CODED))
    assert found.labels.tolist() == plain.labels.tolist()
    for inputs in (found.inputs, read(labelled).inputs):
        np.testing.assert_array_equal(encode(inputs, plain.schema), encode(plain.inputs, plain.schema))


def test_a_sas_transport_file(tmp_path):
    pyreadstat.write_xport(CODED, tmp_path / "t.xpt")
    assert read(tmp_path / "t.xpt").inputs.cells.equals(CODED.cast(pl.Int64).cast(pl.String))


def test_these_files_keep_to_the_limits_and_a_damaged_one_says_so(labelled, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(limits.MOST, "cells", 100)
        with pytest.raises(rc.InputError, match="above the limit"):
            read(labelled)
    labelled.write_bytes(labelled.read_bytes()[: 2000 if labelled.suffix == ".dta" else -200])
    with pytest.raises(rc.InputError, match="Export it again"):
        read(labelled)


@pytest.mark.parametrize("separator", [" ", "\t", ","])
@pytest.mark.parametrize("quote", ['"', ""])
def test_rs_header_is_one_cell_short(tmp_path, separator, quote):
    rows = [[f"{quote}age{quote}", f"{quote}outcome{quote}"]]
    rows += [[f"{quote}{row + 1}{quote}", f"{age:g}", "ab"[row % 2]] for row, age in enumerate(AGES)]
    (path := tmp_path / "t.txt").write_text("".join(separator.join(row) + "\n" for row in rows))
    data = read(path)
    assert [column.name for column in data.schema.inputs.columns] == ["age"]
    assert data.inputs.measures("age").values.tolist() == AGES.tolist()


def test_a_header_that_lacks_its_last_name_is_not_taken_for_rs(tmp_path):
    (path := tmp_path / "t.csv").write_text("id,outcome\n" + "".join(f"{n},{n % 2},5\n" for n in range(30)))
    with pytest.raises(rc.InputError, match="has 3 cells"):
        read(path)


def test_a_repeated_name_matters_only_if_it_is_used(tmp_path):
    (path := tmp_path / "t.csv").write_text("age,done,done,outcome\n1,a,b,0\n2,a,b,1\n")
    (tmp_path / "s.toml").write_text("[columns]\nage = {}")
    assert len(read(path, ignore="done")) == len(read(path, schema=tmp_path / "s.toml")) == 2
    for options in ({}, {"unit": "done"}):
        with pytest.raises(rc.InputError, match="two columns named 'done'"):
            read(path, **options)


@pytest.mark.parametrize("second", ["years,", "years,label", "Age at entry,Outcome"])
def test_a_second_header_row_is_called_that(tmp_path, second):
    rows = "".join(f"{age:g},{'ab'[row % 2]}\n" for row, age in enumerate(AGES))
    (path := tmp_path / "t.csv").write_text(f"age,outcome\n{second}\n{rows}")
    with pytest.raises(rc.InputError, match="header of two rows"):
        read(path)
    path.write_text(f"age,outcome\nUNK,a\n{rows}")
    assert len(read(path)) == len(AGES) + 1


def test_another_encoding_is_refused_and_can_be_named(tmp_path):
    (path := tmp_path / "t.csv").write_bytes("x,outcome\n1,здоров\n2,ещё\n".encode("cp1251"))
    with pytest.raises(rc.InputError, match="--encoding"):
        read(path)
    assert set(read(path, encoding="cp1251").schema.classes) == {"здоров", "ещё"}
    for encoding in ("ascii", "base64", "nonsense"):
        with pytest.raises(rc.InputError, match=encoding):
            read(path, encoding=encoding)


def workbook(path, cells, change=lambda xml: xml):
    with xlsxwriter.Workbook(path.with_suffix(".zip")) as book:
        sheet = book.add_worksheet()
        for row, values in enumerate([("x", "y", "outcome"), *((c, 1, n % 2) for n, c in enumerate(cells))]):
            sheet.write_row(row, 1, values)
    with zipfile.ZipFile(path.with_suffix(".zip")) as plain, zipfile.ZipFile(path, "w") as changed:
        for name in plain.namelist():
            changed.writestr(name, change(plain.read(name)))
    return path


def test_with_decimal_commas_a_text_has_thousands_and_a_number_is_itself(tmp_path):
    path = workbook(tmp_path / "t.xlsx", ["1.250", 1.125, "2.125", "980,5", 3.5])
    assert read(path, decimal="comma").inputs.measures("x").values.tolist() == [1250, 1.125, 2125, 980.5, 3.5]


def test_a_size_tag_that_claims_the_whole_grid(tmp_path):
    def change(xml):
        return re.sub(rb'<dimension ref="[^"]*"', b'<dimension ref="A1:AMJ1048576"', xml)

    assert len(read(workbook(tmp_path / "t.xlsx", [1, 2], change))) == 2


@pytest.mark.parametrize("value", [b"<v>0</v>", b"<v></v>", b"<v/>", b""])
def test_formulas_with_no_stored_value(tmp_path, value):
    def storing(value):
        return workbook(
            tmp_path / "t.xlsx", [5, "=1+1"], lambda xml: xml.replace(b"</f><v>0</v>", b"</f>" + value)
        )

    with pytest.raises(rc.InputError, match="column 'x', has formulas with no stored value, as in row 3"):
        read(storing(value))
    assert len(read(storing(value), ignore="x")) == 2
    assert read(storing(b"<v>2</v>")).inputs.measures("x").values.tolist() == [5, 2]
