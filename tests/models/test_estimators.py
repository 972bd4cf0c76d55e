"""Splines, trees and scikit-learn estimators, from `fit` to a stored run."""

import pickle

import joblib
import numpy as np
import onnx
import polars as pl
import pytest
from scipy import special
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, SplineTransformer, StandardScaler
from sklearn.svm import LinearSVC

import riskcert as rc
from riskcert.cli import main


def clinic(rows, seed=0):
    """The risk is U-shaped in sodium, which no straight line follows."""
    rng = np.random.default_rng(seed)
    sodium, age, ward = rng.normal(140, 4, rows), rng.uniform(20, 90, rows), rng.choice(list("ABC"), rows)
    risk = special.expit(((sodium - 140) / 4) ** 2 + (age - 55) / 30 + (ward == "C") - 2)
    columns = {"sodium": sodium.round(1), "age": np.where(rng.random(rows) < 0.1, np.nan, age.round())}
    return pl.DataFrame(columns | {"ward": ward, "ill": 1 * (rng.random(rows) < risk)})


TABLE, NEW = clinic(1200), clinic(300, 1)
DATA = rc.read(TABLE, target="ill")


def by_name(numbers=("sodium", "age"), levels=("ward",)):
    steps = [
        ("numbers", make_pipeline(SimpleImputer(), StandardScaler()), list(numbers)),
        ("levels", OneHotEncoder(handle_unknown="ignore"), levels if callable(levels) else list(levels)),
    ]
    return make_pipeline(ColumnTransformer(steps), LogisticRegression())


def resampling():
    from imblearn.over_sampling import RandomOverSampler
    from imblearn.pipeline import make_pipeline

    return make_pipeline(RandomOverSampler(), LogisticRegression())


MODELS = {
    "splines": lambda: "splines",
    "trees": lambda: "trees",
    "pipeline": lambda: make_pipeline(StandardScaler(), SelectKBest(k=3), LogisticRegression()),
    "forest": lambda: RandomForestClassifier(10),
    "no probabilities": LinearSVC,
    "named columns": by_name,
    "columns by type": lambda: by_name(levels=make_column_selector(dtype_exclude="number")),
    "resampling": resampling,
    "lightgbm": lambda: pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=10, verbose=-1),
    "xgboost": lambda: pytest.importorskip("xgboost").XGBClassifier(n_estimators=10),
}


@pytest.mark.filterwarnings("error:.*cannot be stored")
@pytest.mark.parametrize("name", MODELS)
def test_a_model_is_certified_stored_without_a_pickle_and_counted_again(name, tmp_path):
    model = MODELS[name]()
    result = rc.fit(DATA, rc.HoldOut(), model=model, sensitivity=0.8, by="ward")
    result.save(run := tmp_path / "run")
    assert not hasattr(model, "classes_")
    assert result.estimator is None
    assert {path.suffix for path in run.iterdir()} <= {".json", ".html", ".safetensors", ".onnx"}
    assert rc.check(run, TABLE)
    assert np.array_equal(rc.load(run).predict_proba(NEW), result.predict_proba(NEW))
    assert rc.validate(run, NEW).certificate.goal != "refuted"
    assert (
        rc.fit(DATA, rc.HoldOut(), model=model, sensitivity=0.8, by="ward").certificate == result.certificate
    )


def test_curves_and_trees_find_what_a_line_cannot_and_are_calibrated():
    linear, *others = rc.develop(DATA, model=["linear", "splines", "trees"]).models
    for trial in others:
        assert trial["auc"] > linear["auc"] + 0.1
        assert 0.75 < trial["calibration_slope"] < 1.3


def test_a_spline_is_straight_beyond_the_data():
    x = np.random.default_rng(0).normal(size=600)
    result = rc.fit(rc.Dataset.from_arrays(x, np.abs(x + np.sin(99 * x)) > 1), rc.HoldOut(), model="splines")
    logits = np.log(result.predict_proba(np.array([[3.0], [3.5], [4.0]]))) @ [-1, 1]
    assert np.diff(logits, 2) == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("model", ["splines", "trees", RandomForestClassifier(5)], ids=str)
def test_several_classes_keep_their_columns_though_training_lacks_one(model):
    x = np.random.default_rng(0).normal(size=(300, 2))
    data = rc.Dataset.from_arrays(
        x, np.where(x[:, 0] > 0, "a", np.where(x[:, 1] > 0, "c", "d")), classes=list("abcd")
    )
    result = rc.fit(data, rc.HoldOut(), model=model)
    assert result.predict([[1, 0], [-1, 1], [-1, -1]]).tolist() == list("acd")


class Spy(TransformerMixin, BaseEstimator):
    seen = None

    def fit(self, rows, labels):
        Spy.seen, self.fitted_ = rows, True
        return self

    def transform(self, rows):
        return rows


@pytest.mark.filterwarnings("ignore:.*cannot be stored")
def test_a_pipeline_sees_only_the_training_units_and_named_columns_in_their_own_units():
    result = rc.fit(DATA, rc.HoldOut(), model=make_pipeline(Spy(), by_name()), positive=1)
    seen, rows = Spy.seen, TABLE[rc.development_rows(DATA)]
    assert len(seen) == len(rows) == len(TABLE) - result.certificate.units
    assert sorted(seen["ward"]) == sorted(rows["ward"])
    for name in ("sodium", "age"):
        assert np.sort(seen[name]) == pytest.approx(np.sort(rows[name].to_numpy()), rel=1e-5, nan_ok=True)


def test_an_estimator_that_cannot_be_converted_is_kept_by_its_owner(tmp_path, capsys):
    with pytest.warns(rc.DataWarning, match="joblib.dump"):
        result = rc.fit(DATA, rc.HoldOut(), model=make_pipeline(SplineTransformer(), LogisticRegression()))
    result.save(run := tmp_path / "run")
    joblib.dump(result.estimator, tmp_path / "kept.joblib")
    kept = joblib.load(tmp_path / "kept.joblib")
    assert "kept-estimator" in [assumption.name for assumption in result.certificate.assumptions]
    assert rc.check(run)
    assert rc.check(run, TABLE, model=kept)
    assert np.array_equal(rc.load(run, model=kept).predict(NEW), result.predict(NEW))
    NEW.write_csv(tmp_path / "new.csv")
    assert main(["predict", str(run), str(tmp_path / "new.csv")]) == 2
    assert "result.estimator" in capsys.readouterr().err
    kept[-1].intercept_ += 0.1
    with pytest.raises(rc.InputError, match="gives other scores"):
        rc.load(run, model=kept)


def test_the_classifier_takes_an_estimator_and_pickles():
    classifier = rc.CertifiedClassifier(model=RandomForestClassifier(5)).fit(TABLE.drop("ill"), TABLE["ill"])
    again = pickle.loads(pickle.dumps(classifier))
    assert np.array_equal(again.predict(NEW.drop("ill")), classifier.predict(NEW.drop("ill")))


def test_a_search_pays_for_choosing_among_kinds_of_model(tmp_path):
    TABLE.write_csv(path := tmp_path / "rows.csv")
    (search := tmp_path / "search.toml").write_text('[grid]\nmodel = ["linear", "splines", "trees"]')
    flags = [
        "--target",
        "ill",
        "--sensitivity",
        "0.8",
        "--search",
        str(search),
        "--out",
        str(tmp_path / "run"),
    ]
    assert main(["fit", "hold-out", str(path), *flags]) == 0
    evidence = rc.load(tmp_path / "run").certificate.evidence
    assert (evidence.search.candidates, evidence.model.name != "linear") == (3, True)


@pytest.mark.parametrize(
    ("method", "model", "cause"),
    [
        (rc.PACBayes(), "trees", "pac-bayes needs a network.*fit hold-out"),
        (rc.DPSGD(epsilon=1, delta=1e-5), "splines", "dp-sgd needs a network"),
        (rc.Gibbs(), LogisticRegression(), "gibbs needs a network"),
        (rc.HoldOut(learning_rate=0.1), "trees", "needs a network"),
        (rc.HoldOut(), LinearRegression(), "no classifier"),
        (rc.HoldOut(), FrozenEstimator(LogisticRegression().fit([[0], [1]], [0, 1])), "frozen part"),
        (
            rc.HoldOut(),
            GridSearchCV(by_name(), {"logisticregression": [FrozenEstimator(LogisticRegression())]}),
            "frozen part",
        ),
        (rc.HoldOut(), by_name(numbers=[0, 1]), "no fixed places"),
        (rc.HoldOut(), by_name(numbers=["weight"]), "fails on the training units"),
        (rc.HoldOut(class_weights={1: 3}), by_name(), "no sample weights"),
        (
            rc.HoldOut(),
            make_pipeline(FunctionTransformer(lambda rows: rows - rows.mean(0)), LogisticRegression()),
            "differently alone",
        ),
    ],
)
def test_what_cannot_work_is_refused(method, model, cause):
    with pytest.raises(rc.InputError, match=cause):
        rc.fit(DATA, method, model=model)


def test_a_changed_graph_fails_its_check_and_a_new_run_removes_it(tmp_path):
    rc.fit(DATA, rc.HoldOut(steps=3), model="trees").save(run := tmp_path / "run")
    graph = onnx.load(run / "estimator.onnx")
    graph.doc_string = "another"
    onnx.save(graph, run / "estimator.onnx")
    assert "estimator.onnx is not the file" in rc.check(run).problems[0]
    rc.fit(DATA, rc.HoldOut()).save(run, force=True)
    assert not (run / "estimator.onnx").exists()
