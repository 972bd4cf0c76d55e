import html
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from examples import ROOT, edit_certificate, noisy_halfspace
from scipy import special, stats

import riskcert as rc
from riskcert.cli import main
from riskcert.report import nouns, wording
from riskcert.report.page import render_comparison, render_page
from riskcert.report.risk import curves, tables
from riskcert.theory import figures
from riskcert.theory.certificate.certificate import bound_parts
from riskcert.theory.certificate.spending import best_attack, curve_of, privacy_curve
from riskcert.theory.privacy.guarantee import GaussianSteps


@pytest.mark.parametrize(
    ("bound", "text"), [(0.20001, "20.1%"), (0.05341, "5.4%"), (1e-9, "0.1%"), (1, "100.0%")]
)
def test_printed_bounds_are_rounded_up(bound, text):
    assert figures.bound_percent(bound) == text


def test_a_printed_confidence_is_never_rounded_up():
    assert [figures.confidence_percent(c) for c in (0.95, 0.9, 0.99999, 2 / 3)] == [
        "95%",
        "90%",
        "99.999%",
        "66.66%",
    ]


def test_the_page_and_the_summary_show_every_route_and_class(auto_result):
    certificate = auto_result.certificate
    page = html.unescape(render_page(certificate))
    for text in (page, str(auto_result)):
        for claim in (*certificate.claims.routes, *certificate.claims.classes):
            assert figures.bound_percent(claim.error_bound) in text
        assert "not private" in text
    assert all(
        nouns.assumption_text(assumption, certificate) in page for assumption in certificate.assumptions
    )
    assert "http" not in page


def test_class_bounds_on_people_say_what_they_average():
    data = rc.Dataset.from_arrays(*noisy_halfspace(100), units=np.arange(100) // 2)
    result = rc.fit(data, rc.HoldOut(), seed=0)
    for text in (render_page(result.certificate), " ".join(str(result).split())):
        assert "does not bound the error over all rows of the class" in text


def test_only_the_rate_on_a_random_row_of_each_unit_is_called_sensitivity(tmp_path):
    def visits(first):
        rows = np.arange(first, first + 600)
        return {"who": rows // 3, "y": (rows % 5 == 0).astype(int), "p": (rows % 5 == 0) * 0.5 + rows / 5000}

    averaged = rc.certify(visits(0), "p", target="y", unit="who", threshold=0.5)
    for text in (str(averaged), render_page(averaged.certificate), averaged._repr_html_()):
        assert ("Per-patient detection" in text, "Sensitivity" in text) == (True, False)
    averaged.save(tmp_path / "run")
    assert rc.check(tmp_path / "run").ok
    validation = rc.validate(tmp_path / "run", visits(601)).certificate
    rows = {name: cells for name, *cells in tables.side_by_side(validation).rows}
    assert rows["Per-patient error on '1' at most"][1] == "-"
    assert rows["Error on '1' at most"][0] == rows["Sensitivity at least"][0] == "-"
    assert "Per-patient error" in render_comparison([("a", averaged.certificate), ("b", validation)])


@pytest.mark.parametrize("shift", [0, 2])
def test_proven_miscalibration_is_said_and_harm_is_drawn(shift, tmp_path, capsys):
    """The calibrated model is accused for fewer than 1 in 250 seeds, which is calibration's share."""
    random = np.random.default_rng(0)
    logits = random.normal(-1, 1.5, 3000)
    rows = {"y": random.binomial(1, special.expit(logits)), "p": special.expit(logits + shift)}
    result = rc.certify(rows, target="y", probability="p")
    for text in (str(result), render_page(result.certificate), result._repr_html_()):
        assert ("is miscalibrated" in text.partition("Certified")[0]) == bool(shift)
    result.save(tmp_path / "run")
    assert main(["check", str(tmp_path / "run"), "--json"]) == 0
    assert bool(json.loads(capsys.readouterr().out)["miscalibrated"]) == bool(shift)
    curve = curves.decision(result.certificate)
    place = next(x for x, text in curve.across if text == "80%")
    heights, values = zip(*curve.up[::-1], strict=True)
    drawn = np.interp(dict(curve.line)[place], heights, np.array(values, float))
    assert drawn == pytest.approx(100 * np.mean((rows["p"] >= 0.8) * np.where(rows["y"], 1, -4)), abs=0.1)
    assert (drawn < -10) == bool(shift)


def test_names_stay_text_and_a_vacuous_bound_is_called_so():
    x, y = noisy_halfspace(30, flip=0.5)
    data = rc.read({"x": x[:, 0], "<i>y": np.where(y, "<script>", "b")}, target="<i>y")
    page = render_page(rc.fit(data, rc.HoldOut(), seed=0).certificate)
    assert "<script>" not in page
    assert "<i>" not in page
    assert "&lt;script&gt;" in page
    assert "The bound is vacuous" in page


def test_markup_and_dollar_signs_stay_text_on_every_page():
    name = "<b>$x$"
    rows = {name: [name, "b"] * 50, "prediction": [name] * 100}
    found = rc.certify(rows, target=name, classes=[name, "b"], name=name, epsilon=1)
    pages = (
        render_page(found.certificate),
        found._repr_html_(),
        render_comparison([(name, found.certificate)] * 2),
    )
    for page in pages:
        assert "<b>" not in page
        assert "&lt;b&gt;$x$" in page


def test_the_parts_add_up_to_the_bound(private_result, auto_result):
    for certificate in (private_result.certificate, auto_result.certificate):
        parts = bound_parts(certificate)
        assert sum(parts.values()) == pytest.approx(certificate.error_bound)
        assert (parts["measured"], min(parts.values()) >= 0) == (certificate.claims.measured_error, True)


def test_sensitivity_is_rounded_down_and_is_the_conditions():
    rows = {"y": ["ill"] * 20 + ["well"] * 80, "prediction": ["well"] * 100}
    assert wording.detection_rates(rc.certify(rows, target="y").certificate) == [
        "Sensitivity: it is right on at least 0.0% of true 'ill' cases.",
        "Specificity: it is right on at least 93.5% of true 'well' cases.",
    ]


@pytest.mark.parametrize("noise", [0.7, 2, 10])
@pytest.mark.parametrize("false_alarms", [0.01, 0.001])
def test_the_best_attack_is_just_above_a_gaussians_exact_one(noise, false_alarms):
    steps = GaussianSteps(noise_multiplier=noise, steps=1)
    curve = curve_of([rc.Guarantee(relation="zero-out", unit="row", mechanisms=(steps,))])
    exact = stats.norm.cdf(stats.norm.ppf(false_alarms) + 1 / noise)
    assert exact <= best_attack(curve, false_alarms) < 1.03 * exact


def test_report_rebuilds_compares_and_vouches_for_no_failed_run(auto_result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    auto_result.save("a")
    shutil.copytree(ROOT / "tests/runs/format-1/sgld", "b")
    page = Path("a/report.html")
    whole = page.read_bytes()
    page.write_text("edited")
    assert [main(["report", "a", *force]) for force in ([], ["--force"], [])] == [2, 0, 0]
    assert page.read_bytes() == whole
    assert main(["report", "a", "b"]) == 0
    assert all(text in Path("comparison.html").read_text() for text in ("CONDITIONAL", "which is 90%"))
    edit_certificate(Path("a"), lambda content: content["claims"].update(error_bound=0.001))
    assert (main(["report", "a", "--out", "new.html"]), Path("new.html").exists()) == (1, False)


def test_labels_1_and_2_do_not_say_which_is_the_condition():
    rows = {"y": [1] * 300 + [2] * 100, "prediction": [1] * 400}
    assert "if '2' is the condition" in wording.detection_rates(rc.certify(rows, target="y").certificate)[0]


def test_a_swapped_unit_is_charged_for_two_class_counts():
    rows = {"y": [0, 1] * 100, "prediction": [0] * 200}
    evidence = rc.certify(rows, target="y", classes=[0, 1], epsilon=1).certificate.evidence
    assert [privacy_curve(evidence, swapped=swapped)[0].epsilon for swapped in (False, True)] == [1, 1.5]


def test_a_person_in_a_client_gets_the_curve_for_replacing_the_client(halfspace):
    method = rc.Federation(epsilon=8, delta=2e-3, algorithm="dp-fedavg", rounds=1, sample_rate=1)
    certificate = rc.federate(halfspace, method, clients=300).certificate
    (steps,) = certificate.evidence.privacy.training.mechanisms
    exact = stats.norm.cdf(2 / steps.noise_multiplier + stats.norm.ppf(0.01))
    page, comparison = render_page(certificate), render_comparison([("a", certificate), ("b", certificate)])
    stated = re.search(r"name at most ([\d.]+)% of the people", page)[1]
    assert 100 * exact <= float(stated) <= 100
    assert f"{stated}% (of people" in comparison
    assert all(
        "client (all its rows)" in text and "Warning: The report" not in text for text in (page, comparison)
    )
