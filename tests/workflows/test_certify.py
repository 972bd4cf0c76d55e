import json

import numpy as np
import pandas as pd
import pytest
from examples import edit_certificate, forgive_one_mistake, noisy_halfspace
from scipy import stats

import riskcert as rc
from riskcert.cli import main
from riskcert.methods import counting

TRUTH = np.array(["ill", "well", "well", "well"] * 100)
ANSWERS = np.where(np.arange(400) < 12, np.where(TRUTH == "ill", "well", "ill"), TRUTH)
ROWS = pd.DataFrame({"truth": TRUTH, "prediction": ANSWERS, "who": np.arange(400)})
VISITS = ROWS.assign(who=np.arange(400) // 4)
PRIVATE = {"target": "truth", "classes": ["well", "ill"], "epsilon": 0.5}


def test_12_mistakes_in_400_give_the_clopper_pearson_limit(tmp_path, capsys):
    ROWS.to_csv(table := tmp_path / "p.csv", index=False)
    run = str(tmp_path / "run")
    assert main(["certify", str(table), "--target", "truth", "--no-per-class", "--out", run, "--json"]) == 0
    claims = json.loads(capsys.readouterr().out)
    assert claims["error_bound"] == pytest.approx(stats.beta.ppf(0.95, 13, 388), rel=1e-9)
    assert (claims["status"], claims["units"], claims["epsilon"]) == ("certified", 400, None)
    assert rc.check(run, table).measured_again
    with pytest.raises(rc.InputError, match="trained elsewhere"):
        rc.load(run)
    edit_certificate(tmp_path / "run", forgive_one_mistake, rederive=True)
    assert not rc.check(run, table)


def test_people_are_counted_once():
    certificate = rc.certify(VISITS, target="truth", unit="who", per_class=False).certificate
    assert (certificate.units, certificate.error_bound) == (
        100,
        pytest.approx(rc.theory.mean_bound(0.03, 100, 0.05 * 2 / 3)),
    )


def test_a_function_never_sees_the_labels():
    seen = []
    found = rc.certify(ROWS, lambda rows: seen.extend(rows.columns) or rows["prediction"], target="truth")
    assert (seen, found.certificate.claims) == (
        ["prediction", "who"],
        rc.certify(ROWS, target="truth").certificate.claims,
    )
    x, y = noisy_halfspace(500)
    claims = rc.certify(rc.Dataset.from_arrays(x, y), lambda rows: rows[:, 0] > 0).certificate.claims
    assert claims.measured_error == pytest.approx(np.mean((x[:, 0] > 0) != y))


def test_a_threshold_turns_probabilities_into_predictions():
    rows = ROWS.assign(prediction=np.where(ANSWERS == "ill", 0.35, 0.25))
    assert rc.certify(
        rows, target="truth", threshold={"ill": 0.3}
    ).certificate.claims.measured_error == pytest.approx(0.03)


def test_a_private_release_has_its_noise_and_no_exact_fact(tmp_path, monkeypatch):
    spent = []
    monkeypatch.setattr(counting, "geometric_noise", lambda epsilon, _: spent.append(epsilon) or 5)
    found = rc.certify(ROWS, **PRIVATE)
    certificate, data = found.certificate, found.certificate.evidence.data
    assert (certificate.epsilon, certificate.delta, spent) == (0.5, 0, [0.25] * 5)
    assert (certificate.claims.measured_error, data.fingerprint, data.majority_errors) == (
        17 / 400,
        None,
        None,
    )
    assert "nothing about the privacy of the model" in " ".join(str(found).split())
    found.save(tmp_path / "run")
    assert rc.check(tmp_path / "run")
    assert rc.certify(ROWS, **PRIVATE, seed=1).certificate.epsilon == 0.5
    assert rc.certify(ROWS, **PRIVATE, seed=1, insecure_noise=True).certificate.epsilon is None


def test_the_models_file_is_bound_and_an_earlier_runs_weights_go(private_result, tmp_path):
    (model := tmp_path / "model.bin").write_text("trees")
    private_result.save(run := tmp_path / "run")
    rc.certify(ROWS, target="truth", model_file=model).save(run, force=True)
    assert {path.name for path in run.iterdir()} == {"certificate.json", "report.html"}
    (run / "model.bin").write_text("other trees")
    assert "model.bin is not the file" in rc.check(run).problems[0]


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        (
            {"prediction": ["dead", *ANSWERS[1:]]},
            {},
            "row 1: column 'prediction' holds 'dead', which is not one",
        ),
        ({"prediction": [None, *ANSWERS[1:]]}, {}, "Give every row a predicted class"),
        ({"prediction": 0.4}, {}, "declare a --threshold"),
        ({"truth": [*TRUTH[:-1], None]}, {}, "row 400: .* needs a label"),
        ({"truth": "ill", "prediction": "ill"}, {}, "only one class"),
        ({}, {"prediction": "truth"}, "cannot be the prediction"),
        ({}, {"prediction": lambda rows: [0]}, "one value for each of 400"),
        ({}, {"epsilon": 1}, "--classes"),
        ({}, {"threshold": 0.3}, "which class the threshold is for"),
        ({}, {"threshold": {"ill": 0.3}}, "probability from 0 to 1"),
    ],
)
def test_bad_predictions_name_the_cause(changes, options, message):
    with pytest.raises(rc.InputError, match=message):
        rc.certify(ROWS.assign(**changes), target="truth", **options)


def test_a_misspelt_keyword_is_named():
    with pytest.raises(TypeError, match="'sensitivty'"):
        rc.certify(ROWS, target="truth", sensitivty=0.9)
