import re
import zipfile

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


def xlsx(path, values, change=lambda xml: xml, form=None):
    with xlsxwriter.Workbook(path.with_suffix(".zip")) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["x", "outcome"])
        sheet.write_column(1, 0, values, form and book.add_format({"num_format": form}))
        sheet.write_column(1, 1, [row % 2 for row in range(len(values))])
    with zipfile.ZipFile(path.with_suffix(".zip")) as plain, zipfile.ZipFile(path, "w") as changed:
        for name in plain.namelist():
            changed.writestr(name, change(plain.read(name).decode()))
    return path


def ods(path, rows):
    """Write a sheet with two empty rows and an empty column before its table. Each row is its cells' XML."""
    prefixes = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text", "calcext")
    )
    lines = "".join(
        f"<table:table-row><table:table-cell/>{row}</table:table-row>"
        for row in (text("x") + text("outcome"), *(one + text(place % 2) for place, one in enumerate(rows)))
    )
    empty = (
        '<table:table-row table:number-rows-repeated="{}">'
        '<table:table-cell table:number-columns-repeated="16384"/></table:table-row>'
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {prefixes}><office:body><office:spreadsheet>"
            f'<table:table table:name="S">{empty.format(2)}{lines}{empty.format(10**6)}'
            "</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    return path


def cell(attributes, shown=""):
    return f"<table:table-cell {attributes}><text:p>{shown}</text:p></table:table-cell>"


def text(shown, more=""):
    return cell(f'office:value-type="string" {more}', shown)


def column(path):
    return rc.read(path, target="outcome").inputs.column("x").to_list()


def test_merged_cells_in_ods(tmp_path):
    covered = "<table:covered-table-cell/>"
    rows = [text("a", 'table:number-rows-spanned="3"'), covered, covered, "<table:table-cell/>", text("b")]
    assert column(ods(tmp_path / "t.ods", rows)) == ["a", "a", "a", "", "b"]


def test_a_time_in_ods_is_what_it_is_in_xlsx(tmp_path):
    times = {"PT06H00M00S": 0.25, "PT30H00M00S": 1.25, "P2DT6H": 2.25, "PT12H45M00S": 0.53125, "-PT6H": -0.25}
    rows = [cell(f'office:value-type="time" office:time-value="{time}"') for time in times]
    found = column(ods(tmp_path / "t.ods", rows))
    assert found == column(xlsx(tmp_path / "t.xlsx", list(times.values()), form="[h]:mm"))
    assert found[:2] == ["1899-12-31 06:00:00", "1900-01-01 06:00:00"]


def test_error_cells_in_ods_are_missing(tmp_path):
    zero = 'table:formula="of:=1/0" office:value-type="float" office:value="0"'
    rows = [text("#WERT!", 'calcext:value-type="error"'), text("#NV", 'calcext:value-type="error"')]
    rows += [text("#DIV/0!"), cell(zero, "Err:502"), cell(zero, "#NUM!"), cell(zero, "0"), text("#1")]
    assert column(ods(tmp_path / "t.ods", rows)) == ["", "", "", "", "", "0", "#1"]


def test_a_formula_with_no_stored_value_in_ods(tmp_path):
    with pytest.raises(rc.InputError, match="column 'x', has formulas with no stored value, as in row 5"):
        column(ods(tmp_path / "t.ods", [text(1), '<table:table-cell table:formula="of:=1+1"/>']))


@pytest.mark.parametrize("error", ["#SPILL!", "#CALC!", "#GETTING_DATA", "#DIV/0!"])
@pytest.mark.parametrize("formula", ["", "<f>A1</f>"])
def test_any_error_cell_in_xlsx_is_missing(tmp_path, error, formula):
    def change(xml):
        xml = xml.replace('"A3"><v>2</v>', f'"A3" t="e">{formula}<v>{error}</v>')
        return xml.replace('"A4"><v>3</v>', '"A4" t="str"><v>#3</v>')

    assert column(xlsx(tmp_path / "t.xlsx", [1, 2, 3], change)) == ["1", "", "#3"]


def test_text_that_looks_like_a_number_stays_as_it_is(tmp_path):
    codes = ["250.010", "250.01", "250.012", "042"]
    assert (
        column(xlsx(tmp_path / "t.xlsx", codes)) == column(ods(tmp_path / "t.ods", map(text, codes))) == codes
    )


@pytest.mark.parametrize(
    "stray",
    [
        '<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>',
        '<row r="1000000"><c r="ZZ1000000"><v>1</v></c></row>',
        f'<row r="1000000">{"<c/>" * 700}<c><v>1</v></c></row>',
    ],
    ids=["last", "within the limits", "unnumbered"],
)
def test_a_stray_cell_beyond_the_size_tag_is_refused_unless_it_is_empty(tmp_path, stray):
    def adding(row):
        return xlsx(
            tmp_path / "t.xlsx", [1, 2], lambda xml: xml.replace("</sheetData>", f"{row}</sheetData>")
        )

    with pytest.raises(rc.InputError, match=r"reaches row 1,0\S+ and column .* Delete the stray cells"):
        column(adding(stray))
    assert column(adding(stray.replace("<v>1</v>", ""))) == ["1", "2"]


def test_a_sheet_with_no_numbered_rows_or_cells(tmp_path):
    assert column(xlsx(tmp_path / "t.xlsx", [1, 2], lambda xml: re.sub(r' r="\w+"', "", xml))) == ["1", "2"]


def test_a_cell_that_repeats_over_the_whole_grid_in_ods_is_refused(tmp_path):
    stray = '</table:table-row><table:table-row table:number-rows-repeated="1000000">'
    with pytest.raises(rc.InputError, match="Delete the stray cells"):
        column(ods(tmp_path / "t.ods", [stray + text(1, 'table:number-columns-repeated="900"')]))


def test_a_readers_panic_becomes_a_message(tmp_path, monkeypatch):
    def panic(_):
        raise type("PanicException", (BaseException,), {})("slice index out of range")

    monkeypatch.setattr("fastexcel.read_excel", panic)
    with pytest.raises(rc.InputError, match="Save it again"):
        column(xlsx(tmp_path / "t.xlsx", [1, 2]))


def test_a_long_duration_loses_no_day(tmp_path):
    days = [0.25, 58.5, 59.5, 60.5, 61.5, 400]
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(2, 1, ["y", "stay"])
        sheet.write_column(3, 1, [0, 1] * 3)
        sheet.write_column(3, 2, days, book.add_format({"num_format": "[h]:mm"}))
    stays = rc.read(path, target="y").inputs.measures("stay", date=True).values
    assert (stays - stays[0] + days[0]).tolist() == pytest.approx(days)
