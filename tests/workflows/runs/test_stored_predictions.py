"""Every stored run and estimator gives the answers that the release which wrote predictions.json gave."""

import json
import pickle

import numpy as np
import pytest
from examples import ROOT, noisy_halfspace, stored_module

import riskcert as rc

STORED = ROOT / "tests/runs/format-1"
MODELS = sorted(
    [path.parent for path in STORED.glob("*/model.json")] + list(STORED.glob("estimators/*.pickle"))
)
ROWS_WITH_PROBABILITIES = 12

pytestmark = pytest.mark.filterwarnings("ignore::riskcert.DataWarning")


def predictions(path):
    if path.suffix == ".pickle":
        result = pickle.loads(path.read_bytes()).result_
    else:
        result = rc.load(path, model=stored_module(path))
    form = result.schema.inputs
    if form.kind == "table":
        rows = STORED / ("cohort.csv" if path.name.startswith("cohort") else "patients.csv")
    elif len(form.shape) > 1:
        rows = np.load(STORED / ("grey.npz" if path.name.startswith("grey") else "bars.npz"))["x"][:120]
    else:
        rows = noisy_halfspace(120)[0]
    labels, probabilities = result.predictor(rows, seed=0)
    if not result.schema.classes:  # a run under a named loss gives the module's outputs
        labels, probabilities = labels.argmax(1), labels
    return {
        "labels": " ".join(map(str, labels[:120])),
        "probabilities": probabilities[:ROWS_WITH_PROBABILITIES].round(7).ravel().tolist(),
    }


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.name)
def test_a_stored_model_answers_as_it_did(path):
    stored, answers = json.loads((STORED / "predictions.json").read_text())[path.name], predictions(path)
    assert answers["labels"] == stored["labels"]
    np.testing.assert_allclose(answers["probabilities"], stored["probabilities"], atol=1e-5)
