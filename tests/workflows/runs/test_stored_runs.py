"""Runs that released versions wrote must keep opening. Add folders to tests/runs; never change one."""

import json
import shutil

import pytest
import torch
from examples import ROOT, noisy_halfspace, stored_module
from torch import nn

import riskcert as rc
from riskcert.cli import main
from riskcert.theory.certificate.errata import errata_of

STORED = ROOT / "tests/runs"
RUNS = sorted(path.parent for path in STORED.glob("*/*/certificate.json"))


def test_every_kind_of_route_has_a_stored_run():
    kinds = {route.kind for run in RUNS for route in rc.check(run).certificate.evidence.routes}
    assert kinds == {
        "hold-out",
        "pac-bayes",
        "annealed",
        "sgld",
        "private-hold-out",
        "generalisation",
        "sites",
        "transcript",
        "data-free-meter",
        "risk",
        "noisy-risk",
        "privacy-only",
    }


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}/{run.name}")
def test_a_stored_run_passes_its_check(run):
    if run.name.startswith(("outside", "validation")):
        assert rc.check(run).problems == ()
        return
    if run.name.startswith("own"):
        x, y = noisy_halfspace(200)
        model, is_private = stored_module(run), run.name.startswith("own-priva")
        loss = [rc.losses.log_loss(4), rc.losses.top_k(1)] if run.name == "own-losses" else None
        assert rc.check(run, None if is_private else (x, y), model=model, loss=loss).problems == ()
        return
    tables = {"bars": "bars.npz", "grey": "grey.npz", "cohort": "cohort.csv"}
    data = run.parent / tables.get(run.name.partition("-")[0], "patients.csv")
    assert rc.check(run, None if run.name.startswith("federated") else data).problems == ()


def test_a_stored_ledger_keeps_its_charges():
    ledger = rc.Ledger(STORED / "format-1/study.ledger")
    assert (ledger.cap, ledger.spent) == ((100, 1e-3), (70, 2e-4))


def test_a_stored_checkpoint_resumes_with_the_steps_that_are_left(study, tmp_path):
    checkpoint = shutil.copy(STORED / "format-1/stopped.checkpoint", tmp_path)
    data = rc.read(STORED / "format-1/patients.csv", schema=study)
    result = rc.fit(data, rc.DPSGD(epsilon=8, delta=1e-4, epochs=5), checkpoint=checkpoint)
    assert result.certificate.epsilon == 8
    with pytest.raises(rc.InputError, match="differs in its settings"):
        rc.fit(data, rc.DPSGD(epsilon=9, delta=1e-4, epochs=5), checkpoint=checkpoint)


def test_a_checkpoint_that_meant_hog_by_auto_still_does(tmp_path):
    path = STORED / "format-1/grey.npz"
    data = rc.read(path, classes=rc.read(path).schema.classes)
    method = rc.DPSGD(epsilon=8, delta=1e-4, epochs=1)
    stored, new = shutil.copy(STORED / "format-1/grey.checkpoint", tmp_path), tmp_path / "new"
    runs = [rc.fit(data, method, checkpoint=path) for path in (stored, stored, new, new)]
    assert [run.certificate.evidence.model.features for run in runs] == ["hog", "hog", "upright", "upright"]


@pytest.mark.slow
@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}/{run.name}")
def test_only_runs_with_a_known_fault_are_warned_of(run, tmp_path, capsys):
    known = {"search": "raised an error", "own-private-loop": "different splits", "pate": "be untrained"}
    known |= dict.fromkeys(("federated-fedavg", "federated-ftrl", "federated-check-ins"), "a whole client")
    assert main(["check", str(run), "--json"]) == 0
    checked = json.loads(capsys.readouterr().out)["warnings"]
    if run.name not in known:
        assert tuple(checked) == rc.check(run).certificate.claims.warnings
        return
    assert known[run.name] in checked[0]
    assert main(["report", str(run), "--out", str(page := tmp_path / "report.html")]) == 0
    assert known[run.name] in capsys.readouterr().err
    assert known[run.name] in page.read_text()


def test_only_a_module_that_could_keep_other_state_or_a_private_loop_has_the_third_revisions_faults():
    def faults(name, module):
        evidence = rc.check(STORED / "format-1" / name).certificate.evidence
        model = evidence.model.model_copy(update={"name": module})
        assert not errata_of(evidence.model_copy(update={"model": model, "revision": 3}))
        text = " ".join(errata_of(evidence.model_copy(update={"model": model, "revision": 2})))
        return "outside its state dict" in text, "random transforms" in text

    for name in ("own-posterior", "own-metered-loop", "own-private-loop"):
        is_private = name == "own-private-loop"
        assert (faults(name, "Linear"), faults(name, "Net")) == ((False, is_private), (True, is_private))
    assert faults("hold-out", "Net") == (False, False)


def test_faults_are_warned_of_only_before_the_revision_that_mended_them():
    x, y = torch.linspace(0, 1, 200)[:, None], torch.arange(200) % 2
    scales = {"scale": 1, "prior_scale": 1, "draws": 1, "seed": 0}
    posterior, prior = nn.Linear(1, 2), nn.Linear(1, 2)
    results = {
        "If scores tie": rc.certify(
            {"y": y.numpy(), "p": x[:, 0].numpy()}, target="y", probability="p", sensitivity=0.8
        ),
        "a mask of zeros": rc.certify_posterior(posterior, x, y, prior=prior, prior_units=[0, 1], **scales),
    }
    results["did not scale pixels"] = rc.certify((x, y), prior, loss={"half": lambda _, labels: labels / 2})
    runs = {words: result.certificate.evidence for words, result in results.items()}
    sites = rc.check(STORED / "format-1/federated-sites").certificate.evidence
    real = sites.federation.model_copy(update={"simulated": False})
    runs["missing codes"] = sites.model_copy(update={"federation": real, "revision": 2})
    for words, evidence in runs.items():
        (warning,) = errata_of(evidence.model_copy(update={"revision": 1}))
        assert words in warning
        assert not errata_of(evidence)
