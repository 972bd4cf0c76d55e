"""The files of SPSS, Stata and SAS give their true rows, times, labels and text."""

import datetime
import struct

import numpy as np
import polars as pl
import pyreadstat
import pytest

import riskcert as rc
from riskcert.cli import main
from riskcert.data.encoding import encode
from riskcert.data.learning import learn_schema

AGES = np.random.default_rng(0).integers(18, 90, 300).astype(float)
PEOPLE = pl.DataFrame({"age": AGES, "ill": (AGES + np.random.default_rng(1).normal(0, 20, 300) > 55) * 1.0})
QUICK = rc.HoldOut(steps=30)
WRITERS = {"sav": pyreadstat.write_sav, "dta": pyreadstat.write_dta, "xpt": pyreadstat.write_xport}


def written(path, frame, **options):
    WRITERS[path.suffix[1:]](pl.DataFrame(frame), path, **options)
    return path


def cells(path, name="x", **options):
    return rc.read(path, target="ill", **options).inputs.column(name).to_list()


def fit(path, **options):
    return rc.fit(rc.read(path, target="ill"), QUICK, model="linear", seed=0, **options)


@pytest.mark.parametrize("version", [5, 8])
@pytest.mark.parametrize("library", [240, 0])
def test_a_transport_file_of_several_tables_is_like_a_workbook(tmp_path, version, library):
    tables = {"AE": {"dose": [1.0] * 7}, "DM": PEOPLE, "DM2": PEOPLE.head(25)}
    path, parts = tmp_path / "t.xpt", []
    for name, frame in tables.items():
        content = written(path, frame, table_name=name, file_format_version=version).read_bytes()
        parts.append(content[library if parts else 0 :])
    path.write_bytes(b"".join(parts[:2]))
    assert list(map(float, cells(path, "age"))) == AGES.tolist()
    path.write_bytes(b"".join(parts))
    with pytest.raises(rc.InputError, match=r"tables \['DM', 'DM2'\].*--sheet"):
        cells(path, "age")
    assert [len(cells(path, "age", sheet=sheet)) for sheet in ("dm", 3)] == [300, 25]


@pytest.mark.parametrize(("version", "lost"), [(5, 1), (5, 24), (5, 80), (8, 160), (8, 240)])
def test_a_transport_file_that_was_cut_short_is_refused(tmp_path, version, lost):
    path = written(tmp_path / "t.xpt", PEOPLE.with_columns(x=pl.col("age")), file_format_version=version)
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(rc.InputError, match="cut short"):
        cells(path)


def test_a_stata_file_that_ends_within_its_labels_is_refused(tmp_path):
    path = written(tmp_path / "t.dta", PEOPLE, variable_value_labels={"ill": {0: "well", 1: "ill"}})
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(rc.InputError, match="cut short"):
        cells(path, "age")


@pytest.mark.parametrize(
    ("suffix", "form", "hour"),
    [
        *(("sav", form, 3600.0) for form in ("TIME8", "DTIME11")),
        *(("xpt", form, 3600.0) for form in ("TIME8.", "HHMM5.")),
        *(("dta", form, 3600e3) for form in ("%tcHH:MM:SS", "%tcHH:MM")),
    ],
)
def test_a_duration_is_a_number_of_days(tmp_path, suffix, form, hour):
    frame = {"x": [6 * hour, 30 * hour, 54 * hour, -12 * hour, None], "ill": [0.0, 1, 0, 1, 0]}
    path = written(tmp_path / f"t.{suffix}", frame, variable_format={"x": form})
    assert cells(path) == ["0.25", "1.25", "2.25", "-0.5", ""]


@pytest.mark.parametrize(("suffix", "form"), [("sav", "MTIME8"), ("xpt", "MMSS8."), ("dta", "%-tchh:mm_am")])
def test_a_duration_that_stored_runs_read_as_a_number_stays_one(tmp_path, suffix, form):
    frame = {"x": [3600.0, 108000.0], "ill": [0.0, 1]}
    assert cells(written(tmp_path / f"t.{suffix}", frame, variable_format={"x": form})) == ["3600", "108000"]


DAY = (datetime.date(2017, 3, 14) - datetime.date(1960, 1, 1)).days
SPSS_DAY = (datetime.date(2017, 3, 14) - datetime.date(1582, 10, 14)).days
NOON = "2017-03-14 12:00:00.500000"


@pytest.mark.parametrize(
    ("suffix", "form", "number", "text"),
    [
        *(("xpt", form, DAY, "2017-03-14") for form in ("DATE9.", "WORDDATE32.", "YYMMDDN8.", "MONYY7.")),
        *(("xpt", form, DAY * 86400 + 43200.5, NOON) for form in ("DTDATE7.", "DATETIME20.", "E8601DZ35.")),
        *(("dta", form, DAY, "2017-03-14") for form in ("%td", "%tdDD/NN/CCYY", "%-td", "%dD_m_Y")),
        *(("dta", form, DAY * 86400e3 + 43200500, NOON) for form in ("%tc", "%tcDDmonCCYY_HH:MM")),
        *(("sav", form, SPSS_DAY * 86400, "2017-03-14") for form in ("EDATE10", "MOYR8", "QYR8")),
        ("sav", "DATETIME20", SPSS_DAY * 86400 + 43200.5, NOON),
        ("dta", "%tm", -1, "1959-12-01"),
        ("dta", "%tq", 5, "1961-04-01"),
        ("dta", "%tw", 53, "1961-01-08"),
        ("dta", "%ty", 2017, "2017"),
        ("xpt", "DAYS3.", 12, "12"),
    ],
)
def test_a_date_is_read_in_any_format_and_one_out_of_range_is_named(tmp_path, suffix, form, number, text):
    def write(second):
        frame = {"x": [float(number), second], "y": [1.0, 2], "ill": [0.0, 1]}
        return written(tmp_path / f"t.{suffix}", frame, variable_format={"x": form})

    assert cells(write(None)) == [text, ""]
    if "-" in text:
        with pytest.raises(rc.InputError, match="row 2: column 'x' holds a date or time out of range"):
            cells(write(1e30))
        assert cells(write(-1e30), "y", ignore="x") == ["1", "2"]


@pytest.mark.parametrize("kind", [pl.Date, pl.Datetime("ms"), pl.Datetime("us", "UTC"), pl.List(pl.Date)])
def test_a_parquet_date_out_of_range_is_named(tmp_path, kind):
    far = 2**31 - 1 if kind in (pl.Date, pl.List) else 2**63 - 1
    frame = pl.DataFrame({"x": [[0], [far]] if kind == pl.List else [0, far], "y": [1, 2], "ill": [0, 1]})
    (frame := frame.cast({"x": kind})).write_parquet(path := tmp_path / "t.parquet")
    for source in (path, frame):
        with pytest.raises(rc.InputError, match="row 2: column 'x' holds a date or time out of range"):
            cells(source)
        assert cells(source, "y", ignore="x") == ["1", "2"]


@pytest.mark.parametrize(
    ("form", "text"), [("DATE11", "1582-10-16"), ("DATETIME20", "1582-10-16 00:00:00.000000"), ("TIME8", "2")]
)
def test_missing_codes_on_dates_and_times(tmp_path, form, text):
    path = written(
        tmp_path / "t.sav",
        {"x": [172800.0, 1e15, -5, 999], "ill": [0.0, 1, 0, 1]},
        variable_format={"x": form},
        missing_ranges={"x": [{"lo": -1e300, "hi": -1}, 1e15]},
        variable_value_labels={"x": {1e15: "never", 999: "unbekannt"}},
    )
    assert cells(path) == [text, "", "", ""]


def with_codes(path, labels, codes):
    ages = np.concatenate([codes, AGES[len(codes) :]])
    return written(path, PEOPLE.with_columns(age=ages), variable_value_labels={"age": labels})


@pytest.mark.parametrize(
    ("labels", "codes"),
    [
        ({-8: "Don't know", -9: "Refused to answer"}, [-8, -9]),
        ({9994: "Declined", 9995: "Unsure", 9996: "Not asked"}, [9994, 9995, 9996]),
        ({91: "91. Refused", 92: "DK / NA", 93: "Not known or not stated"}, [91, 92, 93]),
        ({18: "young", 40: "middle", 65: "old"}, []),
        ({18: "18-39", 40: "40-64", 65: "65+", 555: "Missing"}, [555]),
        ({18: "all teeth missing", 89: "89 or older"}, []),
    ],
)
def test_a_measurement_with_labels_is_its_numbers_without_the_non_answers(tmp_path, labels, codes):
    result = fit(path := with_codes(tmp_path / "t.dta", labels, codes))
    (column,) = result.schema.inputs.columns
    assert (column.levels, column.missing) == (None, tuple(map(str, sorted(codes))))
    plain = rc.read(
        {"age": [None] * len(codes) + AGES[len(codes) :].tolist(), "ill": PEOPLE["ill"]}, target="ill"
    )
    found = rc.read(path, target="ill")
    np.testing.assert_array_equal(encode(found.inputs, result.schema), encode(plain.inputs, result.schema))
    result.save(tmp_path / "run")
    assert rc.check(tmp_path / "run", data=path)
    draft = tmp_path / "s.toml"
    assert main(["schema", str(path), "--target", "ill", "--out", str(draft)]) == 0
    assert "age = { range" in draft.read_text()
    assert all(str(code) in draft.read_text() for code in codes)
    draft.write_text('target = "ill"\n[columns]\nage = { range = [18, 100] }')
    assert rc.read(path, schema=draft).inputs.measures("age").missing.sum() == len(codes)


@pytest.mark.parametrize("codes", [(97, 98, 99), (9994, 9995, 9996), (444, 555, 666), (-11, -22)])
def test_labelled_codes_in_other_words_are_refused(tmp_path, codes):
    labels = dict(zip(codes, ("verweigert", "weiss nicht", "nicht gefragt"), strict=False))
    with pytest.raises(rc.InputError, match="looks like a code for a missing value"):
        fit(with_codes(tmp_path / "t.sav", labels, codes))


def test_only_the_units_set_aside_decide_that_labels_are_on_a_measurement(tmp_path):
    seen = np.isin(np.arange(300), rc.development_rows(rc.read(PEOPLE, target="ill"), seed=0))
    frame = PEOPLE.with_columns(age=np.where(seen, 1 + AGES % 3, AGES))
    path = written(tmp_path / "t.dta", frame, variable_value_labels={"age": {1: "a", 2: "b", 3: "c"}})
    assert learn_schema(rc.read(path, target="ill"), 1 - seen, 1).inputs.columns[0].levels == ("a", "b", "c")


def test_a_labelled_non_answer_is_no_follow_up_time_and_events_may_be_named_by_code(tmp_path):
    frame = PEOPLE.with_columns(days=AGES[::-1] * 10, ill=np.arange(300) % 3 * 1.0)
    labels = {"days": {9994: "Not known"}, "ill": {0: "alive", 1: "relapse", 2: "dead"}}
    options = {"time": "days", "horizon": 500, "positive": 1, "competing": 2}
    result = fit(written(tmp_path / "t.dta", frame, variable_value_labels=labels), **options)
    assert (result.schema.follow_up.event, result.schema.follow_up.competing) == ("relapse", ("dead",))
    frame[0, "days"] = 9994.0
    with pytest.raises(rc.InputError, match="row 1: column 'days' is empty"):
        fit(written(tmp_path / "t.dta", frame, variable_value_labels=labels), **options)


def test_a_labelled_class_may_be_named_by_its_code(tmp_path):
    labels = {"variable_value_labels": {"ill": {1: "No", 2: "Yes"}}}
    path = written(tmp_path / "t.sav", PEOPLE.with_columns(pl.col("ill") + 1), **labels)
    with pytest.raises(rc.InputError, match="code of 'No', but reads as 'Yes'"):
        fit(path, positive=1)
    result = fit(path, positive="2")
    assert result.certificate.evidence.risk_counts.positive == "Yes"
    result.save(tmp_path / "run")
    other = written(tmp_path / "u.sav", PEOPLE.with_columns(pl.col("ill") + 1, pl.col("age") + 0.5), **labels)
    assert rc.validate(tmp_path / "run", other, positive=2).certificate.evidence.risk_counts.positive == "Yes"
    with pytest.raises(rc.InputError, match="code of 'No'"):
        rc.validate(tmp_path / "run", other, positive=1)
    method = rc.HoldOut(steps=1, threshold={2: 0.3}, class_weights={"No": 2.0})
    model = rc.fit(rc.read(path, target="ill"), method).certificate.evidence.model
    assert (model.threshold.label, model.class_weights) == ("Yes", (2.0, 1.0))


def catalog(name, labels):
    """Lay out a 32-bit catalog of one numeric format, which says that it is in Windows-1252."""
    content = bytearray(1024 + 4 * 4096)
    content[12:32] = bytes.fromhex("c2ea8163b31411cfbd92080009c7318c181f1011")
    content[37], content[70], content[216:224] = 1, 62, b"9.0401M0"
    struct.pack_into("<3I", content, 196, 1024, 4096, 4)
    struct.pack_into("<4sIH40xc", content, 1024 + 4096 + 856, b"XLSR", 4, 16, b"O")
    block = struct.pack("<8x8s22x2I60x", name.ljust(8), len(labels), len(labels))
    for place, code in enumerate(labels):
        block += struct.pack("<2xH6xI8x", 24, place) + struct.pack(">d", -code)
    block += b"".join(struct.pack("<8xH", len(label)) + label + b"\0" for label in labels.values())
    struct.pack_into(f"<6xH8x{len(block)}s", content, 1024 + 3 * 4096 + 16, len(block), block)
    return bytes(content)


@pytest.mark.parametrize("form", ["WARD.", "WARD8.", "ward8.2"])
def test_a_catalog_with_a_width_an_encoding_or_damage(tmp_path, monkeypatch, form):
    # No library writes a sas7bdat file, so a transport file stands in for one.
    stand_in = written(tmp_path / "t.xpt", {"x": [1.0, 2], "ill": [0.0, 1]}, variable_format={"x": form})
    monkeypatch.setattr(
        pyreadstat, "read_sas7bdat", lambda _, **options: pyreadstat.read_xport(stand_in, **options)
    )
    (path := tmp_path / "t.sas7bdat").write_bytes(b"table")
    whole = catalog(b"WARD", {1: "юг".encode("cp1251"), 2: "запад".encode("cp1251")})
    (tmp_path / "formats.sas7bcat").write_bytes(whole)
    assert cells(path, encoding="cp1251") == ["юг", "запад"]
    (tmp_path / "formats.sas7bcat").write_bytes(whole[:3000])
    with pytest.raises(rc.InputError, match=r"Cannot read \S*formats.sas7bcat"):
        cells(path)


def in_encoding(path, word, encoding):
    """Write a file in which a word is a column's name, a value and a label."""
    raw = word.encode(encoding)
    frame = {(mark := "q" * len(raw)): [mark, "plain"], "x": [1.0, 2], "ill": [0.0, 1]}
    written(path, frame, variable_value_labels={"x": {1: mark, 2: "plain"}})
    path.write_bytes(path.read_bytes().replace(mark.encode(), raw))
    return path


@pytest.mark.parametrize("suffix", ["sav", "dta"])
@pytest.mark.parametrize(
    ("word", "encoding"),
    [("café", "latin-1"), ("café", "mac_roman"), ("東京", "euc_jp"), ("đông", "cp1258"), ("שלום", "cp1255")],
)
def test_any_encoding_that_python_names(tmp_path, suffix, word, encoding):
    path = in_encoding(tmp_path / f"t.{suffix}", word, encoding)
    assert cells(path, word, encoding=encoding) == cells(path, encoding=encoding) == [word, "plain"]


@pytest.mark.parametrize(("word", "page"), [("đông", 1258), ("שלום", 1255)])
def test_a_code_page_with_combining_accents_keeps_each_last_letter(tmp_path, word, page):
    path = in_encoding(tmp_path / "t.sav", word, f"cp{page}")
    content = path.read_bytes().replace(struct.pack("<I", 65001), struct.pack("<I", page))
    path.write_bytes(content.replace(b"\5\0\0\0UTF-8", b"\x0c\0\0\0windows-%d" % page))
    assert cells(path, word) == cells(path) == [word, "plain"]
