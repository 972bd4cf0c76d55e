"""No output replaces a ledger, a checkpoint, credentials or an input."""

import errno
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from examples import ROOT, noisy_halfspace, write_patients

import riskcert as rc
from riskcert.cli import main
from riskcert.workflows.runs import store

STORED = ROOT / "tests/runs/format-1"
WRITERS = [
    "predict run patients.csv",
    "report run",
    "schema patients.csv --target outcome",
    "label patients.csv patients.csv --schema study.toml --epsilon 50 --delta 1e-5",
]


@pytest.fixture(autouse=True)
def _in_a_study(tmp_path, monkeypatch, study):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(STORED / "hold-out", "run")
    for path in (STORED / "patients.csv", STORED / "study.ledger", STORED / "stopped.checkpoint", study):
        shutil.copy(path, ".")
    main(["federate", "credentials", "keys", "--host", "localhost", "--sites", "north"])


def refused(command, kept, capsys):
    before = Path(kept).read_bytes()
    assert main([*command.split(), "--force"]) == 2
    assert Path(kept).read_bytes() == before
    return capsys.readouterr().err


@pytest.mark.parametrize("command", WRITERS)
@pytest.mark.parametrize(
    "kept", ["study.ledger", "stopped.checkpoint", "keys/server.json", "keys/site-north.json"]
)
def test_records_are_never_replaced(command, kept, capsys):
    assert "never replaces" in refused(f"{command} --out {kept}", kept, capsys)


def test_inputs_are_never_replaced_under_any_name(capsys):
    Path("link.csv").hardlink_to("patients.csv")
    shutil.copy("patients.csv", "run/report.html")
    for command, kept in (
        ("predict run patients.csv --out link.csv", "link.csv"),
        ("predict run patients.csv --out run/model.json", "run/model.json"),
        ("fit hold-out run/report.html --target outcome --out run", "run/report.html"),
    ):
        assert "one of this command's inputs" in refused(command, kept, capsys)


def test_a_record_in_a_run_folder_is_kept(capsys):
    shutil.copy("study.ledger", "run/model.json")
    assert "a ledger" in refused(
        "fit hold-out patients.csv --target outcome --out run", "run/model.json", capsys
    )


PRIVATE = {
    "fit": "fit dp-sgd patients.csv --schema study.toml --epsilon 1 --delta 1e-5 --epochs 1",
    "certify": "certify answers.tsv --target y --classes 0 1 --epsilon 1",
    "validate": f"validate {STORED / 'hold-out'} new.csv --epsilon 1",
    "federate": "federate simulate patients.csv --schema study.toml --sites 2 --epsilon 1 --delta 1e-5",
    "label": "label many.csv new.csv --schema study.toml --epsilon 50 --delta 1e-5",
}


@pytest.fixture
def ledger():
    write_patients(Path("new.csv"), 60, seed=9)
    write_patients(Path("many.csv"), 600, seed=8)
    Path("answers.tsv").write_text("y\tprediction\n" + "0\t0\n1\t0\n" * 50)
    return rc.Ledger.create("new.ledger", epsilon=99, delta=1e-3)


def charged(verb, out):
    return main([*PRIVATE[verb].split(), "--ledger", "new.ledger", "--out", out, "--force"])


def private_certification(**options):
    rows = {"y": [0, 1] * 50, "prediction": [0] * 100}
    return rc.certify(rows, target="y", classes=[0, 1], epsilon=1, **options)


@pytest.mark.parametrize("verb", ["fit", "certify", "validate", "federate"])
def test_a_private_run_refuses_a_folder_with_other_files_before_it_is_charged(verb, ledger, capsys):
    shutil.copy("patients.csv", "run")
    assert (charged(verb, "run"), ledger.charges) == (2, ())
    assert "'patients.csv'" in capsys.readouterr().err


def test_saving_a_private_run_refuses_a_folder_with_other_files():
    shutil.copy("patients.csv", "run")
    with pytest.raises(rc.InputError, match=r"also holds 'patients.csv'\."):
        private_certification().save("run", force=True)
    Path("run/patients.csv").unlink()
    private_certification().save("run", force=True)
    assert {path.name for path in Path("run").iterdir()} == {"certificate.json", "report.html"}


def fill_disk(monkeypatch, is_full):
    """Make writing under out/ fail once `is_full` says so."""
    write = store._write_durably

    def failing(path, *arguments, **options):
        if "out" in path.relative_to(Path.cwd()).parts and is_full():
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, *arguments, **options)

    monkeypatch.setattr(store, "_write_durably", failing)


@pytest.mark.parametrize("verb", PRIVATE)
def test_a_full_disk_is_found_before_the_ledger_is_charged(verb, ledger, monkeypatch, capsys):
    fill_disk(monkeypatch, lambda: True)
    assert (charged(verb, "out/new"), ledger.charges, Path("out").exists()) == (2, (), False)
    assert "No space left" in capsys.readouterr().err


@pytest.mark.parametrize("verb", ["certify", "label"])
def test_a_save_that_fails_later_says_what_was_spent(verb, ledger, monkeypatch, capsys):
    fill_disk(monkeypatch, lambda: ledger.charges)
    assert charged(verb, "out/new") == 2
    assert f"already spent epsilon {ledger.spent.epsilon:g} and" in capsys.readouterr().err


@pytest.mark.parametrize("verb", PRIVATE)
def test_a_second_run_to_one_place_is_refused_before_it_is_charged(verb, ledger, capsys):
    with store.reserved(Path("out")), ThreadPoolExecutor(1) as other:
        assert (other.submit(charged, verb, "out").result(), ledger.charges) == (2, ())
    assert "Another run is writing" in capsys.readouterr().err


def modes(*names):
    return {stat.S_IMODE(p.stat().st_mode) for name in names for p in (Path(name), *Path(name).rglob("*"))}


def test_only_a_private_run_is_readable_by_others(ledger):
    mask = os.umask(0o022)
    try:
        private_certification().save("private")
        assert main(["report", "private", "--out", "private.html"]) == 0
        private_certification(seed=0, insecure_noise=True).save("insecure")
        rc.load("run").save(shutil.copytree("private", "replaced"), force=True)
        for command in (
            "report run private --out both.html",
            "report run --force",
            "schema patients.csv --target outcome --out draft.toml",
            "predict run new.csv --out answers.csv",
        ):
            assert main(command.split()) == 0
        ledger.charge(1, 0)
        rc.sweep(rc.Dataset.from_arrays(*noisy_halfspace(60)), {"a": rc.Gibbs()}, [1], out="sweep", jobs=1)
    finally:
        os.umask(mask)
    assert modes("private", "private.html") == {0o755, 0o644}
    assert modes("insecure", "replaced", "sweep") == {0o700, 0o600}
    assert modes("both.html", "run/report.html", "draft.toml", "answers.csv", "new.ledger") == {0o600}
