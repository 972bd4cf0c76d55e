"""Thresholds and class weights change the predictor, and the claims are about the changed one."""

from dataclasses import replace

import numpy as np
import pytest
from examples import edit_certificate, saved_route

import riskcert as rc

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1500, 2)).astype(np.float32)
DATA = rc.Dataset.from_arrays(
    X, np.where(X[:, 0] + RNG.normal(size=1500) > 1.3, "ill", "well"), classes=["ill", "well"]
)
METHODS = {
    "hold-out": rc.HoldOut(),
    "pac-bayes": rc.PACBayes(prior="data-free", steps=100, draws=3),
    "private prior": rc.PACBayes(prior="private", steps=100, draws=3),
    "dp-sgd": rc.DPSGD(epsilon=5, delta=1e-5, epochs=5),
    "annealed": rc.Gibbs(temperatures=20, chains=2),
}


def missed(result):
    return result.certificate.claims.classes[0].measured_error


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_the_saved_predictor_applies_the_threshold_that_was_counted(name, tmp_path):
    plain, eager = (
        rc.fit(DATA, replace(METHODS[name], threshold=t), seed=0, insecure_noise=True)
        for t in (None, {"ill": 0.1})
    )
    assert missed(eager) < missed(plain) - 0.1
    eager.save(tmp_path / "run")
    loaded = rc.load(tmp_path / "run")
    np.testing.assert_array_equal(loaded.predict(X) == "ill", loaded.predict_proba(X)[:, 0] > 0.1)
    assert rc.check(tmp_path / "run", DATA)
    assert "probability above 0.1" in " ".join(str(loaded).split())


@pytest.mark.parametrize("name", list(METHODS)[:-1])
def test_a_class_weight_finds_more_of_its_class(name):
    plain, weighted = (
        rc.fit(DATA, replace(METHODS[name], class_weights=w), seed=0, insecure_noise=True)
        for w in (None, {"ill": 6})
    )
    assert missed(weighted) < missed(plain) - 0.2
    assert weighted.certificate.claims.baseline_error == pytest.approx(
        plain.certificate.claims.baseline_error, abs=0.02
    )


def test_the_temperature_behind_a_threshold_is_charged(tmp_path):
    plain, eager = (
        rc.fit(DATA, replace(METHODS["pac-bayes"], threshold=t), seed=0, insecure_noise=True)
        for t in (None, {"ill": 0.1})
    )
    prices = [result.certificate.claims.routes[0].price for result in (plain, eager)]
    assert prices[1] - prices[0] == pytest.approx(np.log(113))
    eager.save(tmp_path / "run")
    edit_certificate(tmp_path / "run", lambda content: saved_route(content).update(calibrations=1))
    assert "not charged" in rc.check(tmp_path / "run").problems[0]
