"""Certifying fitted estimators, functions, point scores and vendors' ONNX files."""

import hashlib
import json

import numpy as np
import onnx
import polars as pl
import pytest
from scipy import special
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.svm import LinearSVC

import riskcert as rc
from riskcert.cli import main
from riskcert.models.graphs import Graph, Session


def patients(seed):
    rng = np.random.default_rng(seed)
    age, marker = rng.integers(30, 90, 500), rng.normal(size=500).round(2)
    is_ill = rng.random(500) < special.expit((age - 70) / 10 + marker)
    return pl.DataFrame({"age": age, "marker": marker, "outcome": np.where(is_ill, "ill", "well")})


OLD, NEW = patients(0), patients(1)
FITTED = LogisticRegression().fit(OLD.drop("outcome"), OLD["outcome"])
GOAL = {"target": "outcome", "positive": "ill", "sensitivity": 0.8}
WANTED = rc.certify(
    NEW.with_columns(p=FITTED.predict_proba(NEW.drop("outcome"))[:, 0]), probability="p", **GOAL
)


def rates(result):
    risk = result.certificate.risk
    return risk.sensitivity, risk.specificity, risk.auc


@pytest.mark.parametrize(
    "model",
    [
        FITTED,
        lambda rows: FITTED.predict_proba(rows[:, :2]),
        lambda rows: FITTED.predict_proba(rows[:, :2])[:, 0],
    ],
    ids=["estimator", "both classes", "the condition"],
)
@pytest.mark.parametrize("from_file", [False, True])
def test_an_estimator_or_a_function_gives_the_claims_of_its_probabilities(model, from_file, tmp_path):
    (table := NEW.with_columns(note=pl.lit("x"))).write_csv(path := tmp_path / "new.csv")
    assert rc.certify(path if from_file else table, model, **GOAL).certificate.risk == WANTED.certificate.risk


def test_an_estimator_is_certified_by_its_own_answers_when_no_risk_is_asked():
    wrong = (FITTED.predict(NEW.drop("outcome")) != NEW["outcome"].to_numpy()).mean()
    assert rc.certify(NEW, FITTED, target="outcome").certificate.claims.measured_error == pytest.approx(wrong)


def test_a_decision_function_is_a_score_for_either_class():
    machine = LinearSVC().fit(OLD.drop("outcome"), OLD["outcome"])
    for positive in ("ill", "well"):
        risk = rc.certify(NEW, machine, **GOAL | {"positive": positive}).certificate.risk
        assert (risk.auc > 0.75, risk.calibration) == (True, ())


@pytest.mark.parametrize("goal", ["sensitivity", "specificity"])
@pytest.mark.parametrize("option", ["score", "probability"])
@pytest.mark.parametrize("shift", [0, -5, -7, 700])
def test_points_have_a_threshold_on_their_own_scale_and_no_calibration(goal, option, shift, tmp_path):
    def with_points(table):
        return table.with_columns(points=pl.col("age") // 10 + (pl.col("marker") > 0) + shift)

    table = with_points(NEW)
    result = rc.certify(table, target="outcome", positive="ill", **{option: "points", goal: 0.8})
    risk, answers = result.certificate.risk, result.certificate.evidence.risk_counts.answers
    assert (table["points"] >= risk.threshold).sum() == answers.positives.others + answers.negatives.events
    assert goal == "specificity" or risk.threshold % 1 == 0
    assert (risk.calibration, risk.miscalibrated) == ((), ())
    result.save(run := tmp_path / "run")
    assert "Calibration" not in (run / "report.html").read_text()
    assert rc.check(run, table)
    assert rc.validate(run, with_points(OLD)).certificate.risk.threshold == risk.threshold


@pytest.mark.parametrize("options", [{}, {"sensitivity": 0.8, "epsilon": 1, "classes": ["ill", "well"]}])
def test_a_score_needs_a_goal_and_exact_counts(options):
    with pytest.raises(rc.InputError, match="needs a goal"):
        rc.certify(NEW, score="age", target="outcome", positive="ill", **options)


@pytest.mark.parametrize("zipmap", [True, False])
def test_a_vendors_file_is_run_and_its_hash_recorded(zipmap, tmp_path, capsys):
    graph = to_onnx(FITTED, np.zeros((1, 2), np.float32), options={"zipmap": zipmap}, target_opset=18)
    onnx.save(graph, file := tmp_path / "vendor.onnx")
    NEW.with_row_index("patient_id").write_csv(path := tmp_path / "new.csv")
    flags = ["--target", "outcome", "--positive", "ill", "--sensitivity", "0.8", "--json"]
    assert main(["certify", str(path), "--onnx", str(file), *flags, "--out", str(tmp_path / "run")]) == 0
    assert json.loads(capsys.readouterr().out)["risk"]["specificity"] == rates(WANTED)[1]
    (recorded,) = rc.check(tmp_path / "run").certificate.files
    assert recorded.sha256 == hashlib.sha256(file.read_bytes()).hexdigest()
    wider = NEW.select("outcome", "marker", "age", extra=1)
    with pytest.raises(rc.InputError, match="takes 2 columns"):
        rc.certify(wider, onnx=file, **GOAL)
    assert rates(rc.certify(wider, onnx=file, inputs=["age", "marker"], **GOAL))[:2] == rates(WANTED)[:2]


def saved(graph, folder):
    (folder / "model.onnx").write_bytes(graph.SerializeToString())
    return folder / "model.onnx"


def graph_of(build, *names):
    graph = Graph()
    graph.output(
        "risk", build(graph, *(graph.input(name, np.float32, [1]) for name in names)), np.float32, [1]
    )
    return graph.model()


def test_a_graph_sees_one_row_at_a_time_and_never_the_labels(tmp_path):
    centred = graph_of(lambda g, age: g.op("Sub", age, g.op("ReduceMean", age)), "age")
    assert rc.certify(NEW, onnx=saved(centred, tmp_path), **GOAL).certificate.risk.auc < 0.5
    with pytest.raises(rc.InputError, match="would read the labels"):
        rc.certify(
            NEW, onnx=saved(graph_of(lambda g, *both: g.op("Add", *both), "age", "outcome"), tmp_path), **GOAL
        )


def reading_a_file(nested):
    model = graph_of(lambda g, age: g.op("Add", age, np.float32(1)), "age")
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights.bin")
    if nested:
        return graph_of(
            lambda g, age: g.op("If", True, then_branch=model.graph, else_branch=model.graph), "age"
        )
    return model


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (reading_a_file(nested=False), "another file"),
        (reading_a_file(nested=True), "another file"),
        (graph_of(lambda g, age: g.op("EPContext", age, domain="com.microsoft"), "age"), "could load code"),
        (graph_of(lambda g, age: g.op("PyOp", age, domain="ai.onnx.contrib"), "age"), "could load code"),
        (graph_of(lambda g, age: g.op("RandomNormalLike", age), "age"), "not one fixed model"),
        (graph_of(lambda g, age: g.op("Unheard", age), "age"), "not a model that"),
    ],
)
def test_a_graph_that_could_do_more_than_compute_is_refused(model, cause):
    with pytest.raises(rc.InputError, match=cause):
        Session(model.SerializeToString())


def test_another_kind_of_file_is_refused(tmp_path):
    (file := tmp_path / "model.onnx").write_bytes(b"\x80\x04 a pickle, perhaps")
    with pytest.raises(rc.InputError, match="not an ONNX file"):
        rc.certify(NEW, onnx=file, **GOAL)


def test_a_score_is_certified_at_the_cut_off_in_use():
    certificate = rc.certify(NEW, score="age", target="outcome", threshold={"ill": 64.5}).certificate
    assert certificate.risk.threshold == 64.5
    assert certificate.claims.measured_error == pytest.approx(
        ((NEW["age"] >= 65) != (NEW["outcome"] == "ill")).mean()
    )


def test_a_model_that_would_be_misread_is_refused():
    wary = FixedThresholdClassifier(LogisticRegression(), threshold=0.2).fit(
        OLD.drop("outcome"), OLD["outcome"]
    )
    with pytest.raises(rc.InputError, match="does not decide at"):
        rc.certify(NEW, wary, target="outcome", positive="ill")
    assert rc.certify(NEW, FITTED, target="outcome", positive="ill").certificate.risk.threshold == 0.5
    with pytest.raises(rc.InputError, match="another class's"):
        rc.certify(NEW, lambda rows: FITTED.predict_proba(rows)[:, 1], **GOAL)
