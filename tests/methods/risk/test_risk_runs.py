"""Claims about risk, from the options to what `predict`, `check` and the report then do."""

import dataclasses
import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from examples import edit_certificate, saved_route, write_patients
from scipy.stats import binom
from sklearn import linear_model
from sklearn.metrics import roc_auc_score

import riskcert as rc
from riskcert.cli import main
from riskcert.data.readers.card_file import read_card
from riskcert.data.units import Units
from riskcert.models.classifier import Decision
from riskcert.models.logistic import LogisticRegression
from riskcert.theory.bounds.risk import threshold_rank
from riskcert.theory.certificate.risk import EDGES, NOBODY
from riskcert.theory.certificate.risk_claims.auc import ranking_of
from riskcert.workflows.runs.files import RunFiles
from riskcert.workflows.runs.odds import specification_of

SCHEMA = """
target = "outcome"
classes = ["ill", "well"]
unique_ids = ["pid"]
[columns]
age = { range = [20, 100] }
dose = { range = [1, 16], log = true }
sex = { levels = ["F", "M"] }
"""
PRIVATE = rc.DPSGD(epsilon=3, delta=1e-5, epochs=10)


def clinic(rows, seed=0, intercept=-1.5):
    """The odds ratios are exp(0.05) a year, 1.5 a doubling of the dose, and 2 for men."""
    rng = np.random.default_rng(seed)
    age, dose, is_man = rng.integers(20, 100, rows), 2 ** rng.integers(0, 5, rows), rng.random(rows) < 0.4
    logit = intercept + 0.05 * (age - 60) + np.log(1.5) * (np.log2(dose) - 2) + np.log(2) * is_man
    return pl.DataFrame(
        {
            "pid": np.arange(rows) + rows * seed,
            "age": age,
            "dose": dose,
            "sex": np.where(is_man, "M", "F"),
            "ward": np.where(age > 80, "<old>", "young"),
            "risk": 1 / (1 + np.exp(-logit)),
            "outcome": np.where(rng.logistic(size=rows) < logit, "ill", "well"),
        }
    )


@pytest.fixture(scope="module")
def schema(tmp_path_factory):
    (path := tmp_path_factory.mktemp("clinic") / "clinic.toml").write_text(SCHEMA)
    return path


@pytest.fixture(scope="module")
def data(schema):
    return rc.read(clinic(4000), schema=schema)


@pytest.fixture(scope="module")
def goal_run(data, tmp_path_factory):
    run = tmp_path_factory.mktemp("goal") / "run"
    card = {"limits": "<script>One town.", "intended_use": "Triage."}
    rc.fit(data, rc.HoldOut(), sensitivity=0.8, by=["sex", "ward"], card=card, seed=0).save(run)
    return run


NEW = clinic(30_000, seed=1)
IS_ILL = (NEW["outcome"] == "ill").to_numpy()


@pytest.mark.slow
@pytest.mark.parametrize("goal", ["sensitivity", "specificity"])
@pytest.mark.parametrize(
    "method",
    [
        rc.PACBayes(),
        PRIVATE,
        rc.PACBayes(prior="split", steps=50, draws=5),
        rc.PACBayes(prior=rc.PrivatePrior(steps=20), steps=20, draws=2),
    ],
    ids=["auto", "dp-sgd", "split", "private prior"],
)
def test_predict_uses_the_threshold_and_the_bounds_hold_on_new_patients(data, method, goal, tmp_path):
    rc.fit(data, method, **{goal: 0.7}, by="sex", seed=0, insecure_noise=True).save(tmp_path / "run")
    result = rc.load(tmp_path / "run")
    risk, (labels, probabilities) = result.certificate.risk, result.predictor(NEW)
    flagged, men = labels == "ill", (NEW["sex"] == "M").to_numpy()
    assert (flagged == (probabilities[:, 0] >= risk.threshold)).all()
    assert getattr(risk, goal) >= 0.7
    assert 0.3 < risk.sensitivity <= flagged[IS_ILL].mean()
    assert 0.3 < risk.specificity <= 1 - flagged[~IS_ILL].mean()
    assert 0.6 < risk.auc <= roc_auc_score(IS_ILL, probabilities[:, 0])
    assert risk.ppv <= IS_ILL[flagged].mean()
    assert risk.npv <= 1 - IS_ILL[~flagged].mean()
    assert result.certificate.error_bound >= (flagged != IS_ILL).mean()
    assert risk.groups[1].sensitivity <= flagged[IS_ILL & men].mean()
    assert bool(risk.calibration) == result.certificate.claims.route.endswith("hold-out")
    assert rc.check(tmp_path / "run", data)


def test_groups_follow_their_rows_through_the_shuffle(goal_run):
    groups = {(group.column, group.level): group for group in rc.load(goal_run).certificate.risk.groups}
    assert groups["ward", "<old>"].sensitivity > 0.9 > groups["ward", "young"].sensitivity
    assert groups["ward", "<old>"].specificity < 0.1 < groups["ward", "young"].specificity
    assert groups["sex", "F"].units + groups["sex", "M"].units == rc.load(goal_run).certificate.units


def test_a_unit_with_several_rows_counts_once(schema, tmp_path):
    data = rc.read(pl.concat([clinic(900)] * 3), schema=schema, unit="pid")
    (result := rc.fit(data, rc.HoldOut(), sensitivity=0.7, by="ward", seed=0)).save(tmp_path / "run")
    assert sum(group.units for group in result.certificate.risk.groups) == result.certificate.units <= 540
    assert rc.check(tmp_path / "run", data)


def test_a_call_with_no_new_option_pays_no_share_for_them(data):
    certificate = rc.fit(data, rc.HoldOut(), seed=0).certificate
    assert certificate.risk is None
    assert [share.name for share in certificate.evidence.budget.shares] == [
        "hold-out/error",
        "hold-out/classes",
    ]


@pytest.mark.parametrize(
    ("method", "options", "cause"),
    [
        (rc.HoldOut(), {"sensitivity": 0.999}, "needs at least 3,5.. cases of 'ill'"),
        (PRIVATE, {"sensitivity": 0.999}, "only 2,400 are held out"),
        (rc.HoldOut(), {"sensitivity": 80}, "Use 0.8"),
        (rc.HoldOut(), {"sensitivity": 0.8, "specificity": 0.8}, "not both"),
        (rc.HoldOut(threshold={"ill": 0.3}), {"sensitivity": 0.8}, "chooses the threshold"),
        (rc.HoldOut(), {"positive": "sick"}, "positive names 'sick'"),
        (rc.HoldOut(), {"by": "age"}, "a few bands"),
        (rc.HoldOut(), {"by": "outcome"}, "is the target"),
        (PRIVATE, {"by": "ward"}, "--by ward=A,B"),
        (rc.PACBayes(prior="private"), {"by": "ward"}, "--by ward=A,B"),
        (rc.PACBayes(randomised=True), {"positive": "ill"}, "Use hold-out"),
        (rc.Gibbs(sampler="sgld"), {"positive": "ill"}, "Use hold-out"),
        (rc.DPSGD(epsilon=1, delta=1e-5, hold_out=0), {"positive": "ill"}, "need a hold-out"),
    ],
)
def test_what_cannot_be_certified_is_refused_before_training_or_charging(
    data, method, options, cause, tmp_path, monkeypatch
):
    monkeypatch.setattr("riskcert.models.kinds.Blueprint.learner", None)
    ledger = rc.Ledger.create(tmp_path / "ledger.json", epsilon=9, delta=1e-4)
    with pytest.raises(rc.InputError, match=cause):
        rc.fit(data, method, **options, ledger=ledger if method.is_private else None)
    assert not ledger.charges


def test_a_private_goal_that_the_noise_defeats_says_so_first(schema):
    data = rc.read(clinic(2000, intercept=-6), schema=schema)
    result = rc.fit(data, PRIVATE, sensitivity=0.8, seed=0, insecure_noise=True)
    assert str(result).startswith("This model is of no use")
    assert (result.certificate.risk.specificity, set(result.predict(NEW[:99]))) == (0, {"ill"})


def test_a_private_run_spends_its_epsilon_on_every_release_and_publishes_no_exact_count(data):
    by = {"sex": None, "ward": ["<old>", "young"]}
    certificate = rc.fit(data, PRIVATE, sensitivity=0.8, by=by).certificate
    spent, counts = certificate.evidence.saved.epsilons, certificate.evidence.risk_counts
    total = spent.table + spent.answers + spent.misranked + spent.pairs + 2 * spent.each_column
    assert (certificate.epsilon, certificate.claims.warnings) == (3, ())
    assert total == pytest.approx(3)
    assert certificate.evidence.spending()[-1].epsilon(0) >= total - 1e-12
    assert counts.ranking.variance is None
    assert min(counts.table.positives + counts.table.negatives) < 0  # fails once in a billion runs


def test_removing_a_unit_moves_each_released_ranking_count_by_at_most_one():
    for rng in map(np.random.default_rng, range(30)):
        risks, is_case = rng.integers(0, 4, 9) / 4, rng.random(9) < rng.random()
        whole = ranking_of(risks, is_case)
        assert whole.auc is None or whole.auc == pytest.approx(roc_auc_score(is_case, risks))
        for unit in range(9):
            less = ranking_of(np.delete(risks, unit), np.delete(is_case, unit))
            assert abs(np.ceil(whole.misranked) - np.ceil(less.misranked)) <= 1
            assert abs(whole.pairs - less.pairs) <= 1


@pytest.mark.parametrize("method", [rc.HoldOut(), PRIVATE], ids=["exact", "private"])
@pytest.mark.slow
def test_a_search_keeps_the_best_specificity_and_pays_for_it(data, method):
    useless = torch.nn.Sequential(torch.nn.Linear(7, 1), torch.nn.Hardtanh(-9, -8))
    result = rc.select(
        data, [rc.Candidate(method, useless), method], sensitivity=0.8, seed=1, insecure_noise=True
    )
    budget = result.certificate.evidence.budget
    assert result.certificate.evidence.search.winner == 2
    assert result.certificate.risk.specificity > 0.3
    assert method.is_private or budget.share("other-candidates") == pytest.approx(0.025)


def test_a_checkpoint_keeps_its_release_and_its_options(data, tmp_path):
    first, again = (rc.fit(data, PRIVATE, sensitivity=0.8, checkpoint=tmp_path / "kept") for _ in range(2))
    assert first.certificate == again.certificate
    with pytest.raises(rc.InputError, match="claims about risk"):
        rc.fit(data, PRIVATE, sensitivity=0.9, checkpoint=tmp_path / "kept")


@pytest.mark.parametrize("average", [None, 0.25])
def test_an_earlier_releases_checkpoint_keeps_its_hold_out_and_its_training(
    data, tmp_path, monkeypatch, average
):
    def fitted(method, **options):
        return rc.fit(data, method, sensitivity=0.8, seed=0, insecure_noise=True, **options)

    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(
            "riskcert.workflows.pipeline.checkpoints.MARKS", {"auto": "upright", "calibrates": True}
        )
        patch.setattr("riskcert.methods.private.dp_sgd.PrivateSteps", stop)
        with pytest.raises(KeyboardInterrupt):
            fitted(PRIVATE, checkpoint=tmp_path / "old")
    resumed = fitted(replace(PRIVATE, average=average), checkpoint=tmp_path / "old")
    plain = rc.fit(data, PRIVATE, seed=0, insecure_noise=True)
    assert (resumed.certificate.units, fitted(PRIVATE).certificate.units) == (1200, 2400)
    assert resumed.predict_proba(NEW) == pytest.approx(plain.predict_proba(NEW))


@pytest.mark.parametrize(
    ("model", "epsilon", "held_out"), [("linear", 3, 2400), ("linear", 0.05, 1200), ("mlp", 3, 1200)]
)
def test_a_private_run_holds_out_less_where_its_model_would_starve(data, model, epsilon, held_out):
    method = replace(PRIVATE, epsilon=epsilon, epochs=1)
    assert rc.fit(data, method, model=model, positive="ill").certificate.units == held_out


@pytest.mark.parametrize("positive", ["ill", "well"])
@pytest.mark.parametrize("rate", ["sensitivity", "specificity"])
def test_a_private_goals_edges_are_close_together_where_its_threshold_falls(data, rate, positive):
    result = rc.fit(data, PRIVATE, positive=positive, seed=0, insecure_noise=True, **{rate: 0.8})
    counts, is_sensitivity = result.certificate.evidence.risk_counts, rate == "sensitivity"
    place = counts.table.edges.index(counts.threshold)
    own = result.predict_proba(NEW)[:, int(positive == "well")][
        ((positive == "ill") == is_sensitivity) == IS_ILL
    ]
    before, at, after = ((own < edge).mean() for edge in counts.table.edges[place - 1 : place + 2])
    assert 0.14 < (at if is_sensitivity else 1 - at) < 0.2
    assert after - before < 0.02


def test_a_private_goals_edges_owe_nothing_to_the_held_out_units(data, monkeypatch):
    def table():
        run = rc.fit(data, PRIVATE, sensitivity=0.8, seed=0, insecure_noise=True)
        return run.certificate.evidence.risk_counts.table

    def other_units(units, count, cut=Units.cut):
        training, held_out = cut(units, count)
        return training, replace(held_out, labels=1 - held_out.labels, inputs=-held_out.inputs)

    usual = table()
    monkeypatch.setattr(Units, "cut", other_units)
    assert (changed := table()) != usual
    assert changed.edges == usual.edges != EDGES


@pytest.mark.slow
def test_a_private_run_on_a_rare_outcome_is_of_use(schema):
    rare = rc.read(clinic(4500, intercept=-4.2), schema=schema)
    method = rc.DPSGD(epsilon=2, delta=1e-5)
    runs = [rc.fit(rare, method, sensitivity=0.8, by="sex", seed=s, insecure_noise=True) for s in range(3)]
    assert np.median([run.certificate.risk.specificity for run in runs]) > 0.35
    assert np.median([run.certificate.risk.auc for run in runs]) > 0.55


def test_pate_makes_the_claims_within_its_budget(data):
    method = rc.PATE(epsilon=6, delta=1e-5)
    certificate = rc.fit(data, method, public=NEW[:500], sensitivity=0.7).certificate
    assert (certificate.epsilon, certificate.evidence.privacy.recalibrated) == (6, True)
    assert certificate.risk.sensitivity >= 0.7


@pytest.mark.parametrize(
    "method",
    [rc.HoldOut(class_weights={"ill": 5}), PRIVATE, replace(PRIVATE, class_weights={"ill": 5})],
    ids=str,
)
def test_probabilities_are_the_populations(data, method):
    result = rc.fit(data, method, seed=0, insecure_noise=True)
    labels, risks = result.predict(NEW), result.predict_proba(NEW)[:, 0]
    slope = (
        linear_model.LogisticRegression(C=1e6).fit(np.log(risks / (1 - risks))[:, None], IS_ILL).coef_[0, 0]
    )
    assert 0.8 < slope < 1.25
    assert risks.mean() == pytest.approx(IS_ILL.mean(), abs=0.03)
    assert ((labels == "ill") == (risks > (1 / 6 if method.class_weights else 0.5))).all()


@pytest.mark.slow
def test_the_default_keeps_no_model_that_ranks_badly_for_its_tight_bound(schema, monkeypatch):
    def backwards(*given, fit=LogisticRegression.fit):
        ((weights, _),) = (stack := fit(*given)).layers
        return dataclasses.replace(stack, layers=((-weights, np.float32([9])),))

    monkeypatch.setattr(LogisticRegression, "fit", backwards)
    monkeypatch.setattr("riskcert.methods.pac_bayes.gaussian.priors_that_can_pay", lambda *_: ["data-free"])
    # With so few steps the data-free network is mostly noise. At this seed it ranks above chance.
    data = rc.read(clinic(4000, intercept=-4.5), schema=schema)
    result = rc.fit(data, rc.PACBayes(steps=50, draws=5), seed=4)
    assert "--sensitivity" in str(result).partition("Certified")[0]
    monkeypatch.setattr("riskcert.workflows.pipeline.setup.ranking_well", lambda outcomes, *_: outcomes)
    tightest = rc.fit(data, rc.PACBayes(steps=50, draws=5), seed=4)
    assert [run.certificate.claims.route for run in (result, tightest)] == ["data-free", "hold-out"]
    kept, dropped = (roc_auc_score(IS_ILL, run.predict_proba(NEW)[:, 0]) for run in (result, tightest))
    assert kept > dropped + 0.1
    assert kept > 0.55
    assert dropped < 0.45


@pytest.mark.parametrize("method", [rc.HoldOut(), PRIVATE], ids=["exact", "private"])
def test_predict_marks_a_gap_that_training_did_not_see(schema, method, tmp_path, capsys):
    def blanked(rows, name):
        return rows.with_columns(pl.when(pl.col("pid") % 4 > 0).then(name))

    rc.fit(rc.read(blanked(clinic(4000), "dose"), schema=schema), method, seed=0, insecure_noise=True).save(
        run := tmp_path / "run"
    )
    for name, marks in (("dose", None), ("age", ["age", None, None, None])):
        blanked(NEW[:4], name).write_csv(tmp_path / "rows.csv")
        assert main(["predict", str(run), str(tmp_path / "rows.csv")]) == 0
        out, err = capsys.readouterr()
        assert pl.read_csv(out.encode()).to_dict(as_series=False).get("missing_inputs") == marks
        assert ("row 2: column 'age' is empty" in err) == bool(marks)


def test_the_report_has_the_curves_and_the_card_as_text_with_true_odds_ratios(goal_run):
    page = (goal_run / "report.html").read_text()
    assert page.count("<svg") == 3
    assert page.index("Intended use") < page.index("Limitations") < page.index("&lt;script&gt;One town.")
    assert "<script>" not in page
    assert "<old>" not in page
    found = [own.ratio for own in specification_of(RunFiles.read(goal_run)).odds_ratios]
    assert np.log(found) == pytest.approx([0.05, np.log(1.5), np.log(2)], rel=0.25)


@pytest.mark.parametrize(
    "edit",
    [
        lambda counts: counts["ranking"].update(misranked=counts["ranking"]["misranked"] / 2),
        lambda counts: counts["groups"][0]["answers"]["positives"].update(others=999),
        lambda counts: counts.update(threshold=0.5),
        lambda counts: counts.update(goal=None),
        lambda counts: counts.update(positive="well"),
    ],
)
def test_check_finds_counts_that_contradict_each_other_with_no_data(goal_run, edit, tmp_path):
    run = shutil.copytree(goal_run, tmp_path / "run")
    edit_certificate(run, lambda content: edit(saved_route(content)["counts"]))
    assert "The evidence supports no claim" in rc.check(run).problems[0]


def test_check_counts_the_groups_again_on_the_data(goal_run, data, tmp_path):
    (run := shutil.copytree(goal_run, tmp_path / "run")).joinpath("report.html").unlink()
    edit_certificate(
        run,
        lambda content: saved_route(content)["counts"]["groups"][0]["answers"]["positives"].update(events=0),
        rederive=True,
    )
    assert rc.check(run)
    assert not rc.check(run, data)


def test_an_outside_models_threshold_is_an_order_statistic(tmp_path, capsys):
    (rows := clinic(300)).write_csv(path := tmp_path / "rows.csv")
    words = f"certify {path} --target outcome --probability risk --sensitivity 0.8 --by sex --json"
    assert main([*words.split(), "--out", str(tmp_path / "run")]) == 0
    risk, cases = json.loads(capsys.readouterr().out)["risk"], rows.filter(outcome="ill")["risk"].sort()
    assert 0.998 < risk["threshold"] / cases[threshold_rank(len(cases), 0.2, 0.0285) - 1] < 1
    assert list(risk["groups"][0]) == ["column", "level", "sensitivity", "specificity", "units"]
    assert rc.check(tmp_path / "run", path)
    again = rc.validate(tmp_path / "run", NEW[:3000]).certificate.risk
    assert (again.threshold, again.sensitivity > 0.8) == (risk["threshold"], True)


@pytest.mark.parametrize("goal", ["sensitivity", "specificity"])
@pytest.mark.parametrize("tie", [0, 1e-42, 0.3, 0.7, 0.9999, 0.9999999, 0.99999994, 1])
def test_a_goals_threshold_keeps_a_tie_on_its_side_however_it_is_applied(goal, tie, tmp_path):
    rows = {"y": [0, 1] * 100, "p": np.full(200, tie, np.float32)}
    result = rc.certify(rows, target="y", probability="p", **{goal: 0.8})
    threshold, score = result.certificate.risk.threshold, np.float32(tie)
    ways = (score >= threshold, float(score) >= threshold, float(str(score)) >= float(f"{threshold:.15g}"))
    assert set(ways) == {goal == "sensitivity"}
    result.save(tmp_path / "run")
    assert rc.check(tmp_path / "run", rows)


@pytest.mark.parametrize(("threshold", "answer"), [(0, 1), (NOBODY, 0), (0.5, -1)])
def test_a_threshold_that_is_sure_of_its_goal_answers_rows_with_no_score_too(threshold, answer):
    assert Decision(cutoff=(1, threshold)).classes(np.full((1, 2), np.nan)).tolist() == [answer]


def test_validate_refuses_a_dataset_that_was_read_with_another_unit(goal_run, schema):
    visits = NEW[:500].with_columns(person=pl.col("pid") // 10, visit=pl.col("pid"))
    with pytest.raises(rc.InputError, match="was read with 'visit'"):
        rc.validate(goal_run, rc.read(visits, schema=schema, unit="visit"), unit="person")
    assert (
        rc.validate(goal_run, rc.read(visits, schema=schema, unit="person"), unit="person").certificate.units
        == 50
    )


def test_validate_finds_a_shift_at_the_runs_own_threshold(goal_run, tmp_path, capsys):
    shifted = NEW[:3000].with_columns(pl.col("age") - 25)
    shifted.write_csv(path := tmp_path / "later.csv")
    assert main(f"validate {goal_run} {path} --by sex --out {tmp_path}/later --json".split()) == 1
    found, own = json.loads(capsys.readouterr().out), rc.load(goal_run)
    assert (
        found["risk"]["threshold"] == found["original"]["risk"]["threshold"] == own.certificate.risk.threshold
    )
    with pytest.warns(rc.DataWarning, match="'age'"):
        measured = (own.predict(shifted, vouch="real-values:age") == "ill")[IS_ILL[:3000]].mean()
    assert measured - 0.06 < found["risk"]["sensitivity"] < measured < 0.8
    assert "The new data" in (tmp_path / "later/report.html").read_text()
    assert rc.check(tmp_path / "later")
    assert main(f"validate {goal_run} {path} --out {goal_run} --force".split()) == 2


def test_a_private_validation_is_charged_and_the_runs_own_data_is_refused(data, goal_run, tmp_path):
    ledger = rc.Ledger.create(tmp_path / "ledger.json", epsilon=9, delta=1e-4)
    certificate = rc.validate(goal_run, NEW[:3000], by="ward", epsilon=2, ledger=ledger).certificate
    assert (certificate.epsilon, ledger.spent.epsilon, certificate.evidence.data.rows) == (2, 2, None)
    with pytest.raises(rc.InputError, match="never seen"):
        rc.validate(goal_run, clinic(4000))
    assert not certificate.claims.warnings
    rc.fit(data, PRIVATE).save(tmp_path / "private")
    with pytest.raises(rc.InputError, match="as many as it had"):
        rc.validate(tmp_path / "private", clinic(4000))
    assert rc.validate(tmp_path / "private", NEW[:4000], vouch="other-people").certificate.units == 4000


def test_validate_refuses_an_export_that_includes_the_runs_own_patients(patients, tmp_path):
    rc.fit(rc.read(patients, target="outcome"), rc.HoldOut(), seed=0).save(tmp_path / "run")
    later = pl.read_csv(write_patients(tmp_path / "later.csv", 900, seed=1), infer_schema=False)
    assert rc.validate(tmp_path / "run", later).certificate.units == 900
    with pytest.raises(rc.InputError, match="are the run's own"):
        rc.validate(tmp_path / "run", pl.concat([later, pl.read_csv(patients, infer_schema=False)[1:]]))


def test_a_groups_other_spellings_reach_check_and_validate(tmp_path):
    (schema := tmp_path / "wards.toml").write_text(
        SCHEMA + 'ward = { levels = ["old", "young"], aliases = { old = ["<old>"] } }'
    )
    data = rc.read(clinic(600), schema=schema, ignore=["ward"])
    rc.fit(data, rc.HoldOut(), by="ward", seed=0).save(run := tmp_path / "run")
    clinic(600).write_csv(tmp_path / "rows.csv")
    assert rc.check(run, tmp_path / "rows.csv")
    groups = rc.validate(run, NEW[:500], by="ward").certificate.risk.groups
    assert [(group.level, group.units > 50) for group in groups] == [("old", True), ("young", True)]


def test_the_estimator_takes_the_same_words_and_pickles_them():
    rows = clinic(1000)
    fitted = rc.CertifiedClassifier(positive="ill", sensitivity=0.8, by=["sex"], random_state=0)
    copy = pickle.loads(pickle.dumps(fitted.fit(rows["age", "dose", "sex"], rows["outcome"])))
    assert copy.certificate_.risk.sensitivity >= 0.8
    assert (copy.predict(NEW["age", "dose", "sex"]) == "ill")[IS_ILL].mean() > 0.8


def test_plan_gives_enough_patients_for_a_goal(capsys):
    assert main(["plan", "--prevalence", "0.04", "--sensitivity", "0.8", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["cases_needed"] == 16
    assert 0.95 <= binom.sf(15, round(0.6 * found["units_needed"]), 0.04) < 0.98


def test_a_drafted_schema_settles_a_unique_id_and_a_repeat_is_then_refused(schema, tmp_path, capsys):
    clinic(300).write_csv(path := tmp_path / "rows.csv")
    assert main(["schema", str(path), "--target", "outcome"]) == 0
    assert 'unique_ids = ["pid"]' in capsys.readouterr().out
    with pytest.raises(rc.InputError, match='write unit = "pid"'):
        rc.read(pl.concat([clinic(300)] * 2), schema=schema)


def test_a_markdown_card_keeps_every_word(tmp_path):
    (path := tmp_path / "card.md").write_text("First.\n\n# Limits\nOne.\n## Funding\nNone.\n# Limits\nTwo.")
    assert read_card(path) == {"Description": "First.", "Limits": "One.\nTwo.", "Funding": "None."}


def test_validate_takes_no_goal(tmp_path):
    with pytest.raises(rc.InputError, match="keeps the run's threshold"):
        rc.validate(tmp_path, {}, sensitivity=0.9)
