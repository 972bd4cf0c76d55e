"""Each column is interpreted once, in the same way whether or not its texts repeat."""

import numpy as np
import polars as pl
import pytest

import riskcert as rc
from riskcert.data.checks.screening import screen
from riskcert.data.encoding import encode
from riskcert.data.learning import learn_schema
from riskcert.data.tables import table as tables

GRADES = ["++", "+", "-", "--"] * 20


def encoded(data):
    schema = learn_schema(data, np.arange(data.units), data.units)
    return schema, encode(data.inputs, schema)


def test_screening_and_encoding_parse_each_column_once(monkeypatch):
    parse, sizes = tables.parse, []
    monkeypatch.setattr(tables, "parse", lambda text, marks: sizes.append(len(text)) or parse(text, marks))
    rng = np.random.default_rng(0)
    columns = {"x": rng.random(400), "ward": rng.choice(["a", "b"], 400), "y": rng.integers(2, size=400)}
    data = screen(rc.read(columns, target="y"))
    encode(data.inputs, learn_schema(data, np.arange(400), 40))
    assert sorted(sizes) == [40, 40, 400, 400]


@pytest.mark.parametrize("copies", [1, 100])
def test_repeated_texts_are_read_as_single_ones_are(copies):
    texts = ["1.5", "1,234.5", "", "nA", "None", "inf", "\N{MINUS SIGN}2", "high"] * copies
    table = rc.read({"x": texts, "y": [0, 1] * 4 * copies}, target="y").inputs
    values, missing = table.measures("x")
    assert len(table.parsed("x").texts) == 8
    np.testing.assert_array_equal(values, [1.5, 1234.5, *[np.nan] * 4, -2, np.nan] * copies)
    assert np.flatnonzero(missing[-8:]).tolist() == [2, 3, 4]


def test_a_part_has_the_marks_of_the_whole_and_only_its_own_texts():
    table = rc.read({"x": ["1,234", "2,5", "NA", "3,25"] * 50, "y": [0, 1] * 100}, target="y").inputs
    part = table.take(np.arange(0, 200, 4))
    assert part.parsed("x").texts.to_list() == ["1,234"]
    assert set(part.measures("x").values) == {1.234}


def test_two_minus_signs_are_a_grade_among_plus_signs():
    schema, rows = encoded(rc.read({"x": GRADES, "y": [0] * 40 + [1] * 40}, target="y"))
    (column,) = schema.inputs.columns
    assert (set(column.levels), column.flag_missing) == (set(GRADES), False)
    assert (rows.sum(0) == 20).all()
    assert set(rc.read({"x": range(80), "y": GRADES}, target="y").schema.classes) == set(GRADES)


def test_two_minus_signs_are_missing_elsewhere_and_in_a_run_that_has_no_such_level():
    labels = [0] * 40 + [1] * 40
    schema, _ = encoded(rc.read({"x": ["a", "b", "-", "--"] * 20, "y": labels}, target="y"))
    assert "--" not in schema.inputs.columns[0].levels
    stored, _ = encoded(rc.read({"x": ["++", "+", "-", ""] * 20, "y": labels}, target="y"))
    rows = encode(rc.read({"x": GRADES, "y": labels}, target="y").inputs, stored)
    assert rows[3].tolist() == [0, 0, 0, 1]


def towns(path, encoding):
    rows = {"town": ["K\xf6ln", "M\xfcnchen", "Z\xfcrich"] * 40, "y": [0, 1] * 60}
    path.write_bytes(pl.DataFrame(rows).write_csv().encode(encoding))
    return path


def test_one_stray_byte_does_not_make_a_file_windows_1252(tmp_path):
    path = towns(tmp_path / "t.csv", "utf-8")
    path.write_bytes(path.read_bytes() + b"Gen\xe8ve,1\n")
    with pytest.raises(rc.InputError, match="--encoding"):
        rc.read(path, target="y")
    with pytest.raises(rc.InputError, match="line 122, is not text in utf-8"):
        rc.read(path, target="y", encoding="utf-8")


def test_windows_1252_draws_a_notice(tmp_path):
    with pytest.warns(rc.DataWarning, match="--encoding"):
        assert rc.read(towns(tmp_path / "t.csv", "cp1252"), target="y").inputs.column("town")[0] == "K\xf6ln"


@pytest.mark.parametrize("levels", [("≥65", "<65", "≤18"), ("€10", "€20", "5 €"), ("5 µg", "10 µg", "none")])
def test_utf8_with_many_symbols_is_never_garbled(tmp_path, levels):
    for seed in range(40):
        column = np.random.default_rng(seed).choice(levels, 30).tolist()
        text = "x,y\n" + "".join(f"{level},{row % 2}\n" for row, level in enumerate(column))
        (path := tmp_path / "t.csv").write_bytes(text.encode())
        assert rc.read(path, target="y").inputs.column("x").to_list() == column
        path.write_bytes(text.encode() + b"caf\xe9,1\n")
        with pytest.raises(rc.InputError, match="--encoding"):
            rc.read(path, target="y")
