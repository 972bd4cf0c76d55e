import json
import pickle
import pickletools
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from examples import ROOT, noisy_halfspace
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import riskcert as rc

QUICK = rc.CertifiedClassifier(rc.HoldOut(steps=15), random_state=0)


@pytest.fixture(scope="module")
def frame(patients):
    return pd.read_csv(patients)


@pytest.mark.filterwarnings("ignore::riskcert.DataWarning")
@parametrize_with_checks([QUICK])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_column_names_are_checked():
    check_dataframe_column_names_consistency("CertifiedClassifier", QUICK)


def test_frames_with_categories_and_gaps_survive_clone_pickle_and_a_pipeline(frame, patients):
    x, y = frame.drop(columns="outcome"), frame["outcome"]
    x = x.assign(code=pd.Categorical(np.arange(400) % 3 * 10))
    fitted = clone(make_pipeline(FunctionTransformer(), QUICK)).fit(x, y)
    copy = pickle.loads(pickle.dumps(fitted))
    assert copy[-1].certificate_ == fitted[-1].certificate_
    assert copy.predict(x).tolist() == fitted[-1].result_.predict(x).tolist()
    assert copy.score(x, y) > 0.85
    assert {c.name: c.levels for c in copy[-1].result_.schema.inputs.columns}["code"] == ("0", "10", "20")
    table = pl.read_csv(patients)
    assert clone(QUICK).fit(table.drop("outcome"), table["outcome"]).score(table.drop("outcome"), y) > 0.85


def test_a_private_fit_takes_a_schema_and_groups(frame, study):
    x, y = frame.drop(columns="outcome"), frame["outcome"]
    private = rc.CertifiedClassifier(rc.DPSGD(epsilon=5, delta=1e-4, epochs=10), schema=study)
    private.fit(x, y, groups=np.arange(400) // 2)
    assert (private.certificate_.epsilon, private.certificate_.evidence.data.units) == (5, 200)
    assert private.classes_.tolist() == ["ill", "well"]  # the schema has them in the other order
    assert private.classes_[private.predict_proba(x).argmax(1)].tolist() == private.predict(x).tolist()


def test_predictions_keep_the_spelling_of_y_unless_that_would_leak(frame, study, tmp_path):
    (schema := tmp_path / "s.toml").write_text(study.read_text().replace('"ill"]', '"ill", "unsure"]'))
    x, y = frame.drop(columns="outcome"), frame["outcome"].str.title()
    assert clone(QUICK).set_params(schema=schema).fit(x, y).score(x, y) > 0.85
    with pytest.raises(rc.InputError, match="must not show how y is spelt"):
        rc.CertifiedClassifier(rc.DPSGD(epsilon=1, delta=1e-4), schema=schema).fit(x, y)


STORED = ROOT / "tests/runs/format-1"
EXPECTED = json.loads((STORED / "estimators/expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_estimator_predicts_as_it_did(name, tmp_path):
    estimator, expected = pickle.loads((STORED / f"estimators/{name}.pickle").read_bytes()), EXPECTED[name]
    rows = {
        "table": pd.read_csv(STORED / "patients.csv").drop(columns="outcome"),
        "array": noisy_halfspace(600)[0],
        "images": np.load(STORED / "bars.npz")["x"],
    }[expected["data"]]
    assert set(estimator.predict(rows)) <= set(estimator.classes_)
    if expected["probabilities"] is not None:
        np.testing.assert_allclose(estimator.predict_proba(rows[:3]), expected["probabilities"], atol=1e-4)
    estimator.result_.save(tmp_path / "run")
    assert rc.check(tmp_path / "run").certificate == estimator.certificate_
    assert estimator.certificate_.error_bound == expected["error_bound"]
    assert repr(clone(estimator).method) == repr(estimator.method)


def test_an_old_estimator_keeps_its_public_rows_and_can_be_fitted_again():
    estimator = pickle.loads((STORED / "estimators/pate.pickle").read_bytes())
    assert isinstance(estimator.result_, rc.Result)
    refitted = clone(estimator).set_params(classes=estimator.classes_.tolist()).fit(*noisy_halfspace(600))
    assert refitted.certificate_.epsilon == estimator.certificate_.epsilon


@pytest.mark.slow
def test_only_an_old_pickle_loads_the_migration(tmp_path):
    (tmp_path / "new.pickle").write_bytes(pickle.dumps(clone(QUICK).fit(*noisy_halfspace(300))))
    program = (
        "import pickle, sys\n"
        "for path in sys.argv[1:]:\n"
        "    pickle.load(open(path, 'rb'))\n"
        "    print('riskcert.estimator.old_pickles' in sys.modules)"
    )
    paths = [tmp_path / "new.pickle", STORED / "estimators/hold-out.pickle"]
    printed = subprocess.check_output([sys.executable, "-c", program, *paths], text=True)
    assert printed.split() == ["False", "True"]


def test_a_pickle_names_nothing_private(frame):
    method = rc.PACBayes(prior=rc.SplitPrior(), steps=5, draws=1)
    fitted = rc.CertifiedClassifier(method, model="mlp").fit(frame.drop(columns="outcome"), frame["outcome"])
    named = {
        text for _, text, _ in pickletools.genops(pickle.dumps(fitted)) if str(text).startswith("riskcert.")
    }
    assert not named
    assert pickle.loads(pickle.dumps(fitted)).method == method


def test_a_fit_that_fails_leaves_no_earlier_certificate():
    x, y = noisy_halfspace(300)
    classifier = rc.CertifiedClassifier(rc.HoldOut(), random_state=0).fit(x, y)
    with pytest.raises(rc.InputError, match="needs at least"):
        classifier.set_params(sensitivity=0.9999, positive=1).fit(x, y)
    assert not hasattr(classifier, "certificate_")
    with pytest.raises(NotFittedError):
        classifier.predict(x)
