"""What a reader is told first: a doubt about a stored run, and a validation's verdict."""

import bisect
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from examples import ROOT, edit_certificate
from scipy import stats

import riskcert as rc
from riskcert.cli import main
from riskcert.report.page import render_card
from riskcert.theory.certificate.errata import doubts_of

STORED = ROOT / "tests/runs/format-1"
NOISY = {"epsilon": 1, "seed": 0, "insecure_noise": True}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scored(size, right):
    """Make rows, half of them cases, of which the part `right` of each class is scored on its own side."""
    labels, places = np.arange(size) % 2, np.linspace(0, 1, size, endpoint=False)
    answers = np.where(places < right, labels, 1 - labels)
    return {"y": labels, "p": np.where(answers, 0.9 - places / 4, 0.1 + places / 4), "prediction": answers}


def save_run(*, has_goal):
    asked = {"probability": "p", "sensitivity": 0.8} if has_goal else {}
    rc.certify(scored(1000, 0.9), target="y", **asked).save("run")


def better(size):
    labels = np.arange(size) % 2
    return {"y": labels, "p": labels * 0.9 + np.linspace(0, 0.09, size), "prediction": labels}


@pytest.mark.parametrize("noise", [{}, NOISY], ids=["exact", "noisy"])
@pytest.mark.parametrize("has_goal", [True, False])
@pytest.mark.parametrize(
    ("rows", "verdict"),
    [(better(2000), "confirmed"), (better(20), "undecided"), (scored(2000, 0.4), "refuted")],
)
def test_a_validation_opens_with_its_verdict(rows, verdict, has_goal, noise, capsys):
    save_run(has_goal=has_goal)
    result = rc.validate("run", rows, **noise)
    assert result.certificate.goal == (verdict if has_goal else None)
    assert str(result).startswith(verdict.capitalize())
    pl.DataFrame(rows).write_csv("new.csv")
    flags = ["--epsilon", "1", "--seed", "0", "--insecure-noise"] * bool(noise)
    assert main(["validate", "run", "new.csv", "--out", "new", "--json", *flags]) == (verdict == "refuted")
    printed = json.loads(capsys.readouterr().out)
    assert (printed["goal"], printed["retest"]["verdict"]) == (result.certificate.goal, verdict)
    assert rc.check("new").ok
    for text in (str(result), result._repr_html_(), Path("new/report.html").read_text()):
        assert f"is {verdict} on the new data" in text
        assert ("Certified" in text) == (verdict != "refuted")


def test_a_noisy_validation_with_claims_about_risk_can_refute_an_error_bound():
    rc.certify(scored(1000, 0.9), target="y", probability="p").save("run")
    for noise in ({}, NOISY):
        retest = rc.validate("run", scored(2000, 0.4), **noise).certificate.claims.retest
        assert (retest.rate, retest.verdict) == ("error", "refuted")
        assert 0.5 < retest.lower < 0.6 < retest.upper


def test_a_goal_that_is_just_met_is_refuted_no_more_often_than_the_share_allows(tmp_path):
    save_run(has_goal=True)
    rc.validate("run", better(200)).save("new")
    evidence = rc.check("new").certificate.evidence
    assert sum(share.failure for share in evidence.budget.shares) <= 0.05

    def refutes(found):
        rows = better(200)
        rows["p"][1 : 2 * (100 - found) : 2] = 0.01
        return rc.validate("run", rows).certificate.refutes_run

    most = bisect.bisect_left(range(100), True, key=lambda found: not refutes(found)) - 1
    assert (
        stats.binom.cdf(most, 100, 0.8)
        <= evidence.budget.share("retest")
        < stats.binom.cdf(most + 1, 100, 0.8)
    )
    edit_certificate(tmp_path / "new", lambda content: content["claims"]["retest"].update(verdict="refuted"))
    assert not rc.check("new").ok


def test_a_stored_validation_has_no_verdict():
    checked = rc.check(STORED / "validation")
    assert (checked.ok, checked.certificate.goal, checked.certificate.claims.retest) == (True, None, None)


def assert_leads_with_doubt(run, words, capsys):
    assert main(["check", run]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert text.startswith("This certificate may be void.")
    assert main(["check", run, "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (next(iter(printed)), words in printed["doubts"][0], printed["status"]) == (
        "doubts",
        True,
        "certified",
    )
    other = str(STORED / "hold-out")
    for command in (["check", other, run], ["report", other, run], ["report", run, "--out", "page.html"]):
        assert main(command + ["--force"] * (command[0] == "report")) == 0
        assert capsys.readouterr().out.startswith("In doubt.")
    assert ">in doubt<" in Path("comparison.html").read_text()
    for shown in (text, Path("page.html").read_text(), render_card(rc.check(run).certificate)):
        assert "Certified" not in shown
        assert shown.index(words) < shown.index("95% confidence")


def test_a_run_with_an_erratum_leads_with_it(capsys):
    assert_leads_with_doubt(str(STORED / "pate"), "must be untrained", capsys)


@pytest.mark.parametrize(
    ("warning", "words", "lasts"),
    [
        ("If one person has several rows, this certificate is void: pass --unit id", "several rows", False),
        ("Column 'secret' all but gives the target away.", "gives the target away", True),
        ("The labels ['secret', 'Secret'] are read as one class.", "read as one class", True),
    ],
)
def test_a_stored_warning_that_may_void_a_run_leads(warning, words, lasts, tmp_path, capsys):
    save_run(has_goal=False)
    edit_certificate(
        tmp_path / "run", lambda c: [c[part].update(warnings=[warning]) for part in ("claims", "evidence")]
    )
    assert_leads_with_doubt("run", words, capsys)
    validation = rc.validate("run", better(200))
    assert "own data may be void" in str(validation)
    assert "secret" not in validation.certificate.model_dump_json()
    assert ("Certified" in str(validation)) != lasts
    if lasts:
        validation.save("new")
        assert_leads_with_doubt("new", words, capsys)


def test_a_warning_that_voids_nothing_raises_no_doubt():
    evidence = rc.certify(better(200), target="y").certificate.evidence
    warned = evidence.model_copy(update={"warnings": ("Column 'post-void volume' is empty.",)})
    assert doubts_of(warned) == ()
