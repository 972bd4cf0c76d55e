"""The estimates that a board reads agree with direct sums over the rows, and no claim rests on them."""

import html
import json

import numpy as np
import polars as pl
import pytest
from examples import write_cohort
from scipy import special
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score

import riskcert as rc
from riskcert.cli import main
from riskcert.report import nouns
from riskcert.report.page import render_page
from riskcert.report.risk import curves, estimates, tables
from riskcert.theory.certificate.assumptions import Assumption
from riskcert.theory.certificate.certificate import Certificate, issue


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    age, marker = rng.integers(50, 100, 6000), rng.normal(size=6000)
    logits = (age - 90) / 12 + marker
    columns = {"y": rng.binomial(1, special.expit(logits)), "p": special.expit(1.3 * logits), "age": age}
    columns |= {"old": special.expit((age - 90) / 12), "ward": np.where(np.arange(6000) < 15, "east", "west")}
    return columns | {"record": np.arange(6000) + 10**6}


def certified(rows, **options):
    return rc.certify(rows, target="y", probability="p", vouch=["not-a-person:record"], **options)


def benefit(rows, flagged, risk):
    return np.mean(flagged * np.where(rows["y"], 1, -risk / (1 - risk)))


def test_the_json_has_what_scikit_learn_and_direct_sums_give(rows, tmp_path, capsys):
    certified(rows, sensitivity=0.8, versus="old", by="ward").save(tmp_path / "run")
    assert main(["check", str(tmp_path / "run"), "--json"]) == 0
    found, y, p = json.loads(capsys.readouterr().out)["estimates"], rows["y"], rows["p"]
    slope = LogisticRegression(C=1e9).fit(special.logit(p)[:, None], y).coef_.item()
    expected = {"slope": slope, "observed_over_expected": y.sum() / p.sum(), "brier": brier_score_loss(y, p)}
    assert found["calibration"] == pytest.approx(expected, abs=2e-3)
    auc = pytest.approx(roc_auc_score(y[15:], p[15:]), abs=1e-6)
    assert found["groups"] == [{"column": "ward", "level": "west", "auc": auc}]
    risk = found["net_benefit"].pop("risk")
    flags = {"model": p >= risk, "everyone": True, "versus": rows["old"] >= risk}
    assert found["net_benefit"] == pytest.approx({key: benefit(rows, f, risk) for key, f in flags.items()})


def test_a_score_in_points_is_drawn_finely_and_gets_its_best_threshold(rows):
    certificate = certified(rows, sensitivity=0.8, versus="age").certificate
    found = estimates.net_benefit(certificate.evidence)
    best = max(benefit(rows, rows["age"] >= age, found.risk) for age in range(50, 101))
    assert best - 0.002 < found.versus <= best + 1e-12
    assert len(set(curves.roc(certificate).second)) > 30
    assert curves.decision(certificate).legend == ("This model", "age")
    assert '<strong class="finding">It is shown to be better' in render_page(certificate)


def test_an_outside_models_table_is_described_without_its_answers_and_ids(rows):
    described = certified(rows).certificate.evidence.characteristics
    assert [one.column for one in described.columns] == ["age", "old", "ward"]
    assert (
        tables.characteristics(described).rows[1][1] == f"{rows['age'].mean():.1f} ({rows['age'].std():.1f})"
    )


def test_no_claim_rests_on_them_and_a_run_without_them_is_drawn(rows):
    certificate = certified(rows, by="ward").certificate
    content = certificate.model_dump()
    del content["evidence"]["characteristics"], content["evidence"]["routes"][0]["counts"]["estimates"]
    bare = issue(Certificate.model_validate(content).evidence, {})
    assert bare.claims == certificate.claims
    assert ["Brier" in render_page(one) for one in (certificate, bare)] == [True, False]


def test_a_private_run_stores_none_and_estimates_from_its_noisy_table(rows):
    exact = estimates.calibration(certified(rows).certificate.evidence)
    private = certified(rows, classes=[0, 1], epsilon=4, seed=0, insecure_noise=True).certificate
    assert private.evidence.characteristics is private.evidence.risk_counts.estimates is None
    assert estimates.calibration(private.evidence).model_dump() == pytest.approx(exact.model_dump(), rel=0.1)
    drowned = certified(rows, classes=[0, 1], epsilon=0.005, seed=0, insecure_noise=True).certificate
    assert estimates.calibration(drowned.evidence) is None


def test_a_score_has_no_calibration_and_no_net_benefit(rows):
    scored = rc.certify(rows, target="y", score="age", sensitivity=0.8, vouch=["not-a-person:record"])
    assert estimates.as_json(scored.certificate.evidence) == {
        "net_benefit": None,
        "calibration": None,
        "groups": [],
    }


def test_under_censoring_the_curves_and_the_net_benefit_are_of_the_population(tmp_path):
    table = pl.read_csv(write_cohort(tmp_path / "cohort.csv", 4000))
    table = table.with_columns(p=1 - (-0.4 * ((pl.col("age") - 65) / 15 + pl.col("marker")).exp()).exp())
    options = {"time": "years", "horizon": 8, "positive": "died", "sensitivity": 0.8}
    certificate = rc.certify(table, target="status", probability="p", **options).certificate
    assert estimates.calibration(certificate.evidence).observed_over_expected == pytest.approx(1, abs=0.06)
    decision, followed = curves.decision(certificate), curves.follow_up(certificate)
    heights, values = zip(*decision.up[::-1], strict=True)
    at_no_risk = np.interp(decision.line[0][1], heights, np.array(values, float))
    assert at_no_risk == pytest.approx(100 * table["p"].mean(), abs=2.5)
    heights, values = zip(*((y, float(text[:-1]) / 100) for y, text in followed.up[::-1]), strict=True)
    is_flagged = table["p"] >= certificate.risk.threshold
    for line, among in ((followed.line, is_flagged), (followed.second, ~is_flagged)):
        assert np.interp(line[-1][1], heights, values) == pytest.approx(
            table["p"].filter(among).mean(), abs=0.04
        )
    page = html.unescape(render_page(certificate))
    assert "Kaplan-Meier curves" in page
    assert "<th>Unknown</th>" in page
    assert "unit" not in page


def test_a_column_called_unit_keeps_its_name(rows):
    stored = Assumption(name="x", basis="declared", text="A unit's 'care unit' owes nothing to these units.")
    shown = nouns.assumption_text(stored, certified(rows).certificate)
    assert shown == "A patient's 'care unit' owes nothing to these patients."
