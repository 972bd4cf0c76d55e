"""The NumPy models are those that torch and scikit-learn would give."""

import numpy as np
import pytest
from examples import noisy_halfspace
from sklearn import linear_model

import riskcert as rc
from riskcert.data.units import Units
from riskcert.models import logistic
from riskcert.progress import untracked
from riskcert.workflows.runs.predictor import parts_of
from riskcert.workflows.runs.result import network_of


@pytest.mark.parametrize("model", ["linear", "mlp"])
@pytest.mark.parametrize("method", [rc.HoldOut(steps=20), rc.DPSGD(epsilon=8, delta=1e-4, epochs=1)])
def test_a_dense_stack_scores_as_its_torch_preset(patients, study, model, method):
    result, rows = (
        rc.fit(rc.read(patients, schema=study), method, model=model),
        noisy_halfspace(50, width=8)[0],
    )
    scores = parts_of(result.predictor)[1].scorer.scores(rows)
    np.testing.assert_allclose(scores, network_of(result).scores(rows), atol=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_logistic_regression_is_scikit_learns(classes, monkeypatch):
    monkeypatch.setattr(logistic, "_RIDGES", (3.0,))
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(-1, 1, (200, 4)), np.ones((1, 4))]
    x = np.r_[x, -x]  # centred, and scaled to one range, as the learner would make them
    y = (x[:, :classes] + rng.normal(size=(len(x), classes))).argmax(1)
    units = Units.arrange(x, y, np.arange(len(y)))
    ((weight, bias),) = (
        logistic.LogisticRegression(1 if classes == 2 else 3).fit(units, None, untracked).layers
    )
    expected = linear_model.LogisticRegression(C=1 / 3, tol=1e-8).fit(x, y)
    np.testing.assert_allclose(np.c_[weight, bias], np.c_[expected.coef_, expected.intercept_], atol=2e-3)
