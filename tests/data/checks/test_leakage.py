"""A column that gives the outcome away is refused, until it is left out or vouched for."""

import numpy as np
import pytest

import riskcert as rc
from riskcert.data.checks.screening import screen

RNG = np.random.default_rng(0)
Y = np.repeat([0, 1], 100)
COLUMNS = {"age": RNG.normal(60, 9, 200).round(), "y": Y}
LEAKS = {
    "seq": np.arange(200),
    "countdown": -np.arange(200),
    "chapter": np.where(Y, RNG.choice(["heart", "lung"], 200), ""),
    "partly": np.where(Y * (RNG.random(200) < 0.8), "heart", ""),
    "months": Y * 60 + RNG.uniform(0, 60, 200),
    "futime": RNG.uniform(0, 4000, 200),
}


@pytest.mark.parametrize("name", LEAKS)
def test_a_leak_is_refused_until_it_is_settled(name, tmp_path):
    table, statement = COLUMNS | {name: LEAKS[name]}, f"known-beforehand:{name}"
    with pytest.raises(rc.InputError, match=f"--ignore {name} .*--vouch {statement}"):
        rc.fit(rc.read(table, target="y"), rc.HoldOut())
    assert screen(rc.read(table, target="y", ignore=name)).vouched == ()
    (schema := tmp_path / "s.toml").write_text(f"[columns]\nage = {{}}\n{name} = {{}}")
    for options in ({"vouch": statement}, {"schema": schema}):
        certificate = rc.fit(rc.read(table, target="y", **options), rc.HoldOut(steps=5)).certificate
        assert certificate.assumptions[-1].name == statement


def test_one_message_lists_every_finding():
    table = COLUMNS | LEAKS | {"dose": np.r_[-999, RNG.random(199)], "study_no": RNG.integers(0, 90, 200)}
    with pytest.raises(rc.InputError, match="There are 8 things") as refusal:
        rc.fit(rc.read(table, target="y"), rc.HoldOut())
    assert all(repr(name) in str(refusal.value) for name in table.keys() - COLUMNS.keys())


@pytest.mark.parametrize(
    "vouch", ["all", "known-beforehand", "known-beforehand:absent", "equal-rows:age", True]
)
def test_no_statement_turns_the_checks_off(vouch):
    with pytest.raises(rc.InputError, match=r"vouch has|no column 'absent'"):
        rc.read(COLUMNS, target="y", vouch=vouch)


def test_what_is_named_as_a_history_is_no_leak():
    names = ("family_history_cardiac_death", "prior_discharges", "cancer_survivor")
    assert (
        screen(rc.read(COLUMNS | {name: RNG.integers(0, 2, 200) for name in names}, target="y")).vouched == ()
    )
