"""How `--by` names a column and its levels."""

import json

import numpy as np
import polars as pl
import pytest

import riskcert as rc
from riskcert.cli import main
from riskcert.data.groups import column_and_levels, groupings_of

COLUMNS = {name: ["no", "yes"] * 100 for name in ("age", "age>=65", "age >= 80", "sex=F", "band")}


@pytest.mark.parametrize(
    ("word", "name", "levels"),
    [
        ("age>=65", "age>=65", None),
        ("age >= 80", "age >= 80", None),
        ("Sex=F", "Sex=F", None),
        ("age>=65=no, yes", "age>=65", ["no", "yes"]),
        ("sex=F=0,1", "sex=F", ["0", "1"]),
        ("band=>=65,<65", "band", [">=65", "<65"]),
        ("age=65", "age", ["65"]),
        ("age>=66", "age>=66", None),
    ],
)
def test_a_name_may_have_an_equals_sign(word, name, levels):
    table = rc.read(COLUMNS, target="band").inputs
    assert column_and_levels(word, table) == (name, levels)


def test_the_command_groups_by_such_names(tmp_path, capsys):
    rng = np.random.default_rng(0)
    rows = COLUMNS | {"risk": rng.random(200), "ill": rng.integers(2, size=200)}
    pl.DataFrame(rows).write_csv(path := tmp_path / "t.csv")
    words = f"certify {path} --target ill --probability risk --json --by age>=65 --by sex=F=no,yes"
    assert main(words.split()) == 0
    printed = json.dumps(json.loads(capsys.readouterr().out))
    assert '"age>=65"' in printed
    assert '"sex=F"' in printed


def test_an_empty_column_is_called_empty():
    data = rc.read(COLUMNS | {"site>=2": ["", "NA"] * 100}, target="band")
    with pytest.raises(rc.InputError, match=r"is empty in all 200 rows.* --by 'site>=2=A,B'"):
        groupings_of(data, {"site>=2": None}, np.arange(200))
