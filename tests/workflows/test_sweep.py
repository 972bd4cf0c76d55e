import json

import polars as pl
import pytest
from examples import ROOT
from polars.testing import assert_frame_equal

import riskcert as rc
from riskcert.cli import main
from riskcert.workflows import sweep as sweeping

pytestmark = pytest.mark.filterwarnings("ignore::riskcert.MixingWarning")

METHODS = {
    "sgld": rc.Gibbs(sampler="sgld", prior="data-free", epochs=10, normaliser="plain", normaliser_draws=50)
}


@pytest.mark.slow
def test_an_interrupted_sweep_resumes_with_the_cells_that_are_missing(halfspace, tmp_path, monkeypatch):
    whole = rc.sweep(halfspace, METHODS, [10, 100], out=tmp_path / "whole", seed=0, jobs=1)
    fits, fit = [], sweeping.fit

    def interrupted(*arguments, **options):
        fits.append(arguments)
        if len(fits) == 3:
            raise KeyboardInterrupt
        return fit(*arguments, **options)

    monkeypatch.setattr(sweeping, "fit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        rc.sweep(halfspace, METHODS, [10, 100], out=tmp_path / "cut", seed=0, jobs=1)
    assert_frame_equal(rc.sweep(halfspace, METHODS, [10, 100], out=tmp_path / "cut", jobs=1), whole)
    assert len(fits) == 5
    assert set(whole["units"]) == {480}
    assert (whole["bound"] > whole["test_error"]).all()
    errors = dict(whole.filter(tau=100).select("labels", "test_error").iter_rows())
    assert errors["true"] < 0.3 < errors["random"]


def test_a_stored_cell_that_may_be_void_is_not_listed_as_certified(halfspace, tmp_path):
    options = {"out": tmp_path, "labels": ["true"], "jobs": 1}
    assert rc.sweep(halfspace, METHODS, [10], **options)["status"].item() == "conditional"
    (cell,) = tmp_path.glob("cells/*/*.json")
    cell.write_text(json.dumps(json.loads(cell.read_text()) | {"warnings": "This certificate is void."}))
    with pytest.warns(rc.DataWarning, match="is void"):
        assert rc.sweep(halfspace, METHODS, [10], **options)["status"].item() == "in doubt"


@pytest.mark.slow
def test_another_sweep_or_folder_is_not_overwritten(halfspace, tmp_path):
    options = {"out": tmp_path / "sweep", "labels": ["true"], "jobs": 1}
    rc.sweep(halfspace, METHODS, [10], **options)
    with pytest.raises(rc.InputError, match="other data or settings"):
        rc.sweep(halfspace, METHODS, [10], model="mlp", **options)
    assert len(rc.sweep(halfspace, METHODS, [10], model="mlp", force=True, **options)) == 1
    with pytest.raises(rc.InputError, match="not a sweep"):
        rc.sweep(halfspace, METHODS, [10], out=tmp_path, force=True)
    with pytest.raises(rc.InputError, match="tau is 0"):
        rc.sweep(halfspace, METHODS, [0], out=tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_a_sweep_passes_on_the_warnings_of_its_cells_also_when_it_resumes(halfspace, tmp_path):
    for _ in range(2):
        with pytest.warns(rc.MixingWarning, match="1 of 1 cells"):
            rc.sweep(halfspace, METHODS, [10], out=tmp_path, labels=["true"], seed=0, jobs=1)


@pytest.mark.slow
def test_the_command_sweeps_a_table_in_parallel(patients, tmp_path, capsys):
    flags = "--taus 5 50 --routes one-stage two-stage annealed --labels true --epochs 4 --temperatures 5"
    flags += " --gibbs-prior.tau 1 --target outcome --jobs 2 --json"
    assert main(["sweep", str(patients), "--out", str(tmp_path), *flags.split()]) == 0
    table = pl.read_csv(json.loads(capsys.readouterr().out)["table"])
    assert table["status"].to_list() == ["conditional"] * 4 + ["certified"] * 2
    assert table["lever_bound"].is_null().to_list() == [False] * 2 + [True] * 4
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")


def test_a_new_sweep_takes_the_usual_features_and_one_of_format_1_resumes_with_hog(tmp_path, monkeypatch):
    taken = []

    def recording(*arguments, **options):
        taken.append((result := rc.fit(*arguments, **options)).certificate.evidence.model.features)
        return result

    monkeypatch.setattr(sweeping, "fit", recording)
    data, methods = (
        rc.read(ROOT / "tests/runs/format-1/grey.npz"),
        {"m": rc.Gibbs(sampler="metered", epochs=1)},
    )
    rc.sweep(data, methods, [10], labels=["true"], out=tmp_path, jobs=1, seed=0)
    manifest = tmp_path / "sweep.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 1}))
    rc.sweep(data, methods, [20], labels=["true"], out=tmp_path, jobs=1)
    assert taken == ["upright", "hog"]
