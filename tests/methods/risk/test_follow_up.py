"""Outcomes in time, and the score in use, in every verb."""

import json

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

import riskcert as rc
from riskcert.cli import main

TIMING = {"time": "years", "horizon": 5}
CLAIMS = TIMING | {"positive": "died", "sensitivity": 0.8}


def cohort(rows, seed=0, *, competing=False, leaving=lambda marker: 8):
    rng = np.random.default_rng(seed)
    marker, age = rng.normal(size=rows), rng.normal(size=rows)
    died, left = rng.exponential(12 * np.exp(-marker - age / 2)), rng.exponential(leaving(marker), rows)
    operated = rng.exponential(15, rows) if competing else np.inf
    years = np.minimum(np.minimum(died, operated), left)
    status = np.where(years == died, "died", np.where(years == left, "alive", "operated"))
    columns = {"marker": marker, "age": age, "points": (age * 2).round(), "years": years, "status": status}
    return pl.DataFrame(columns | {"truth": (died <= 5) & (died < operated)})


def read(table, **options):
    return rc.read(table, target="status", ignore=["truth"], **options)


TABLE = cohort(4000)


@pytest.mark.parametrize("competing", [(), "operated"])
@pytest.mark.parametrize("model", ["linear", LogisticRegression()], ids=["preset", "estimator"])
def test_probabilities_and_claims_are_about_the_event_by_the_horizon(competing, model, tmp_path):
    table, new = (cohort(rows, seed, competing=bool(competing)) for rows, seed in ((6000, 0), (20_000, 1)))
    result = rc.fit(read(table), rc.HoldOut(), model=model, competing=competing, **CLAIMS)
    risk, rows, truth = (
        result.certificate.risk,
        new.select("marker", "age", "points"),
        new["truth"].to_numpy(),
    )
    flagged = result.predict(rows) == "died"
    assert result.schema.classes == ("alive", "died")
    assert result.predict_proba(rows)[:, 1].mean() == pytest.approx(truth.mean(), abs=0.025)
    assert (risk.sensitivity, risk.horizon) == (pytest.approx(0.8), 5)
    assert flagged[truth].mean() > 0.8
    assert 0 < (~flagged[~truth]).mean() - risk.specificity < 0.1
    assert risk.ppv < truth[flagged].mean()
    assert "independent-censoring" in [assumption.name for assumption in result.certificate.assumptions]
    result.save(run := tmp_path / "run")
    assert rc.check(run, table)
    assert rc.check(run, read(table))
    hastened = pl.col("years") / (1 + (pl.col("years") < 4))
    assert not rc.check(run, table.with_columns(hastened))
    assert rc.validate(run, new[:8000]).certificate.goal != "refuted"


def test_the_options_are_keys_of_a_schema_keywords_of_read_and_flags(tmp_path, capsys):
    TABLE.write_csv(path := tmp_path / "rows.csv")
    (schema := tmp_path / "study.toml").write_text('target = "status"\ntime = "years"\nhorizon = 5')
    wanted = rc.fit(read(TABLE), rc.HoldOut(), **CLAIMS).certificate
    assert "years" not in wanted.evidence.data.columns
    for data in (read(TABLE, **TIMING), read(path, schema=schema)):
        assert rc.fit(data, sensitivity=0.8).certificate.risk == wanted.risk
    flags = [
        "--target",
        "status",
        "--ignore",
        "truth",
        "--time",
        "years",
        "--horizon",
        "5",
        "--sensitivity",
        "0.8",
        "--json",
    ]
    assert main(["fit", "hold-out", str(path), *flags, "--out", str(tmp_path / "run")]) == 0
    assert json.loads(capsys.readouterr().out)["risk"]["specificity"] == wanted.risk.specificity
    assert main(["develop", str(path), *flags, "--versus", "points"]) == 0
    (trial,) = json.loads(capsys.readouterr().out)["models"]
    assert trial["expected"]["specificity"] == pytest.approx(wanted.risk.specificity, abs=0.15)
    assert trial["observed_over_expected"] == pytest.approx(1, abs=0.1)
    assert trial["expected"]["auc_gain"] > 0


def test_an_outside_model_never_sees_the_time_and_is_validated_at_the_same_horizon(tmp_path):
    def scored(seed):
        return cohort(3000, seed, competing=True).with_columns(score=pl.col("marker") * 10)

    options = CLAIMS | {"target": "status", "competing": ["operated"]}
    seen = []
    rc.certify(scored(0), lambda rows: seen.extend(rows.columns) or rows["score"], **options)
    assert not {"years", "status"} & set(seen)
    rc.certify(scored(0), score="score", **options).save(run := tmp_path / "run")
    assert rc.check(run, scored(0))
    assert rc.validate(run, scored(1)).certificate.risk.horizon == 5
    with pytest.raises(rc.InputError, match="horizon of 5"):
        rc.validate(run, scored(1), horizon=3)
    with pytest.raises(rc.InputError, match="private release can use neither"):
        rc.validate(run, scored(1), epsilon=1)


def test_a_run_with_no_horizon_is_validated_on_censored_patients(tmp_path):
    whole = TABLE.select(
        "marker", "age", status=pl.when("truth").then(pl.lit("died")).otherwise(pl.lit("alive"))
    )
    rc.fit(rc.read(whole, target="status"), rc.HoldOut(), sensitivity=0.8).save(run := tmp_path / "run")
    new = cohort(4000, 1, competing=True)
    assert rc.validate(run, new, competing="operated", **TIMING).certificate.risk.horizon == 5


@pytest.mark.parametrize("leaving", [lambda marker: 6 * np.exp(-marker), lambda marker: 6 * np.exp(marker)])
def test_censoring_that_depends_on_the_patient_is_refused(leaving):
    data = read(cohort(6000, leaving=leaving))
    for verb in (rc.fit, rc.develop):
        with pytest.raises(rc.InputError, match=r"Censoring depends on the patient.*--competing"):
            verb(data, rc.HoldOut(), **CLAIMS)


@pytest.mark.parametrize(
    ("table", "method", "options", "cause"),
    [
        (TABLE, rc.HoldOut(), {"horizon": 40}, "followed to the horizon of 40"),
        (TABLE, rc.HoldOut(), {"horizon": 1e-9}, "that column's units"),
        (TABLE, rc.HoldOut(), {"horizon": None}, "--horizon"),
        (TABLE, rc.HoldOut(), {"competing": "moved"}, "none of the labels"),
        (TABLE, rc.HoldOut(), {"test": TABLE}, "validate"),
        (TABLE, rc.HoldOut(), {"versus": "years"}, "is the outcome"),
        (cohort(500, competing=True), rc.HoldOut(), {}, "each competing one with --competing"),
        (TABLE.with_columns(pl.col("years") - 1), rc.HoldOut(), {}, "a number of at least 0"),
        (TABLE, rc.PACBayes(prior="private"), {}, "pac-bayes can use neither.*fit hold-out"),
        (TABLE, rc.DPSGD(epsilon=1, delta=1e-5), {}, "dp-sgd can use neither"),
    ],
)
def test_what_cannot_be_certified_is_refused(table, method, options, cause):
    with pytest.raises(rc.InputError, match=cause):
        rc.fit(read(table), method, **CLAIMS | options)


def test_a_declared_follow_up_is_never_passed_over(tmp_path):
    with pytest.raises(rc.InputError, match="follow-up time"):
        rc.sweep(read(TABLE, **TIMING), taus=[1.0], methods={"gibbs": rc.Gibbs()}, out=tmp_path / "sweep")
    with pytest.raises(rc.InputError, match="follow-up time"):
        rc.fit(read(TABLE, **TIMING), rc.Gibbs())


WHOLE = TABLE.drop("years", "status")


@pytest.mark.parametrize(("goal", "gained"), [("sensitivity", "specificity"), ("specificity", "sensitivity")])
def test_a_better_model_is_shown_to_be_better_than_a_score_that_is_no_input(goal, gained, tmp_path):
    result = rc.fit(rc.read(WHOLE, target="truth"), rc.HoldOut(), versus="points", **{goal: 0.8})
    risk, counts = result.certificate.risk, result.certificate.evidence.risk_counts
    assert "points" not in result.certificate.evidence.data.columns
    assert 0.1 < risk.auc_gain < counts.ranking.auc - counts.versus.ranking.auc
    assert getattr(risk, f"{gained}_gain") > 0.1
    assert counts.versus.matched.answers.of(goal).events == pytest.approx(
        counts.answers.of(goal).events, abs=1
    )
    assert "is shown to be better than 'points'" in " ".join(str(result).split())
    result.save(run := tmp_path / "run")
    assert rc.check(run, WHOLE)
    assert not rc.check(run, WHOLE.with_columns(points=pl.col("marker")))
    assert getattr(rc.validate(run, cohort(3000, 1), versus="points").certificate.risk, f"{gained}_gain") > 0


def test_a_score_is_not_shown_to_be_better_than_itself():
    rows = WHOLE.with_columns(risk=1 / (1 + (-pl.col("marker")).exp()))
    result = rc.certify(rows, target="truth", probability="risk", versus="marker")
    assert -0.02 < result.certificate.risk.auc_gain <= 0
    assert "not shown to be better" in " ".join(str(result).split())


def test_a_schema_may_make_the_other_score_an_input(tmp_path):
    (schema := tmp_path / "study.toml").write_text('target = "truth"\n[columns]\nmarker = {}\npoints = {}')
    certificate = rc.fit(rc.read(WHOLE, schema=schema), rc.HoldOut(), versus="points").certificate
    assert "points" in certificate.evidence.data.columns


@pytest.mark.parametrize(
    ("points", "method", "cause"),
    [
        (-pl.col("marker"), rc.HoldOut(), "falls as the risk rises"),
        (pl.when(pl.col("age") > -2).then("points"), rc.HoldOut(), "Give every row a number"),
        (pl.col("points"), rc.PACBayes(prior="split"), "can use neither"),
    ],
)
def test_a_comparison_that_would_mislead_is_refused(points, method, cause):
    with pytest.raises(rc.InputError, match=cause):
        rc.fit(rc.read(WHOLE.with_columns(points=points), target="truth"), method, versus="points")


def test_plan_asks_for_more_patients_under_censoring_and_they_are_enough(capsys):
    def plan(*flags):
        assert main(["plan", "--prevalence", "0.38", "--sensitivity", "0.8", "--json", *flags]) == 0
        return json.loads(capsys.readouterr().out)["sizes"][-1]

    whole, censored = plan(), plan("--horizon", "5", "--time", "5.5")
    assert censored["units"] > 1.8 * whole["units"]
    assert censored == plan("--censored", str(1 - 0.5 ** (5 / 5.5)))
    counts = rc.fit(read(cohort(censored["units"])), rc.HoldOut(), **CLAIMS).certificate.evidence.risk_counts
    assert sum(counts.answers.positives.fewest) == pytest.approx(censored["cases"], rel=0.25)


def test_a_monitor_takes_no_censored_patient_for_a_false_alarm_and_still_finds_a_fall(tmp_path):
    rc.fit(read(TABLE), rc.HoldOut(), **CLAIMS).save(run := tmp_path / "run")

    def watched(table):
        return rc.monitor(run, table.with_columns(month=pl.int_range(len(table)) // 500), period="month")

    assert not watched(cohort(6000, 1, leaving=lambda marker: np.exp(-2 * marker))).alarm
    assert watched(cohort(6000, 1, leaving=lambda marker: 100).with_columns(pl.col("marker") - 1)).alarm


@pytest.mark.parametrize("goal", ["sensitivity", "specificity"])
def test_breaking_a_point_scores_ties_at_random_is_no_gain(goal):
    points = (WHOLE["marker"].to_numpy() * 1.2).round().clip(-1, 2)
    rows = WHOLE.with_columns(points=points, noisy=points + np.random.default_rng(0).random(len(points)) / 2)
    risk = rc.certify(rows, target="truth", score="noisy", versus="points", **{goal: 0.7}).certificate.risk
    assert max(risk.auc_gain, risk.specificity_gain or -1, risk.sensitivity_gain or -1) < 0


def test_a_group_that_is_followed_for_another_time_is_refused():
    early, late = cohort(3000, 0, leaving=lambda marker: 50), cohort(3000, 1, leaving=lambda marker: 2)
    table = pl.concat([early.with_columns(site=pl.lit("A")), late.with_columns(site=pl.lit("B"))])
    with pytest.raises(rc.InputError, match="depends on the group"):
        rc.fit(rc.read(table, target="status", ignore=["truth", "site"]), by="site", **CLAIMS)


def test_validate_takes_a_datasets_follow_up_and_never_a_time_that_the_model_reads(tmp_path):
    new = cohort(3000, 1)
    rc.fit(read(TABLE), rc.HoldOut(), sensitivity=0.8).save(tmp_path / "leaky")
    with pytest.raises(rc.InputError, match="reads 'years'"):
        rc.validate(tmp_path / "leaky", new, **TIMING)
    rc.fit(read(TABLE.drop("years")), rc.HoldOut(), sensitivity=0.8).save(run := tmp_path / "run")
    assert (
        rc.validate(run, read(new, **TIMING)).certificate.risk
        == rc.validate(run, new, **TIMING).certificate.risk
    )
