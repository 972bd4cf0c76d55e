import json
import tomllib

import numpy as np
import polars as pl
import pytest

import riskcert as rc
from riskcert.cli import main
from riskcert.data.encoding import encode
from riskcert.data.schema_text import toml_line

PRIVATE = rc.DPSGD(epsilon=2, delta=1e-4, epochs=1)


@pytest.fixture
def drafted(patients, tmp_path, capsys):
    table = pl.read_csv(patients).with_columns(
        patient_id=pl.int_range(pl.len()) // 2,
        serial=pl.int_range(pl.len()),
        cause=pl.when(pl.col("outcome") == "ill").then(pl.lit("heart")),
        futime=pl.int_range(pl.len()) % 17,
        **{'seen "on".': pl.date(2021, 3, pl.int_range(pl.len()) % 28 + 1)},
    )
    table.write_csv(data := tmp_path / "t.csv")
    assert (
        main(["schema", str(data), "--target", "outcome", "--out", str(tmp_path / "s.toml"), "--json"]) == 0
    )
    return data, tmp_path / "s.toml", json.loads(capsys.readouterr().out)["warnings"]


def test_a_draft_warns_of_ids_repeated_people_and_leaks(drafted):
    _, schema, warnings = drafted
    draft = tomllib.loads(schema.read_text())
    assert [warning.split("'")[1] for warning in warnings] == ["patient_id", "serial", "cause", "futime"]
    assert (draft["unit"], list(draft["columns"])) == ("patient_id", ["age", "ward", "marker", 'seen "on".'])
    assert all(column["from_data"] for column in draft["columns"].values())


def test_values_from_the_data_are_never_used_until_they_are_confirmed(drafted):
    data, schema, _ = drafted
    with pytest.raises(rc.InputError, match="confirmed = true"):
        rc.fit(rc.read(data, schema=schema), PRIVATE)
    with pytest.warns(rc.DataWarning, match="marked from_data"):
        result = rc.fit(rc.read(data, schema=schema), rc.PACBayes(prior="data-free", steps=5, draws=1))
    assert result.certificate.units == 170
    assert all(column.learnt for column in result.schema.inputs.columns)
    schema.write_text(schema.read_text().replace("confirmed = false", "confirmed = true"))
    assert rc.fit(rc.read(data, schema=schema), PRIVATE).certificate.epsilon == 2


def test_aliases_of_levels_and_labels(tmp_path):
    (schema := tmp_path / "s.toml").write_text(
        'target = "y"\nclasses = ["well", "ill"]\naliases = { ill = ["sick", 2] }\n'
        '[columns]\nsex = { levels = ["F", "M"], aliases = { M = ["male", 1] } }'
    )
    data = rc.read({"sex": ["Male", "f", "1.0"], "y": ["SICK", "well", "2"]}, schema=schema)
    assert data.labels.tolist() == [1, 0, 1]
    np.testing.assert_array_equal(encode(data.inputs, data.schema), [[0, 1, 0], [1, 0, 0], [0, 1, 0]])


@pytest.mark.parametrize("text", ['a "b"', "\x1b[2J", "\\e", "\x7f\x9b", "two\nlines", "é.x", ""])
def test_any_text_is_written_as_printable_toml_that_reads_back(text):
    line = toml_line({text: {"levels": [text]}})
    assert line.isprintable()
    assert tomllib.loads(line) == {text: {"levels": [text]}}
