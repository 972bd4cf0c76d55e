"""Surroundings that fail end in one message and an exit status, and lose nothing."""

import builtins
import errno
import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
from examples import ROOT

import riskcert as rc
from riskcert.cli import main
from riskcert.methods import hold_out

RUN = ROOT / "tests/runs/format-1/hold-out"


def fit(patients, out, *options):
    return main(
        ["fit", "hold-out", str(patients), "--target", "outcome", "--steps", "3", "--out", str(out), *options]
    )


def test_a_ledger_that_cannot_be_locked(tmp_path):
    ledger = rc.Ledger.create(tmp_path / "ledger", epsilon=1, delta=1e-5)
    (lock := tmp_path / ".ledger.lock").unlink(missing_ok=True)
    lock.mkdir()
    with pytest.raises(rc.InputError, match=r"Cannot write .*ledger"):
        ledger.charge(0.5, 0)
    assert ledger.charges == ()


@pytest.mark.slow
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_standard_output_on_a_full_disk():
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [sys.executable, "-m", "riskcert", "check", RUN], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "No space left" in done.stderr


@pytest.mark.parametrize("allocate", [lambda: bytearray(2**60), lambda: torch.empty(2**58)])
def test_running_out_of_memory(patients, tmp_path, monkeypatch, capsys, allocate):
    monkeypatch.setattr(hold_out, "answers_of", lambda *_: allocate())
    assert fit(patients, tmp_path / "run") == 2
    assert "not enough memory" in capsys.readouterr().err


def test_ctrl_c_during_start_up(monkeypatch):
    script = "import sys, riskcert.cli; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)

    def interrupted(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(builtins, "__import__", interrupted)
        status = main(["--help"])
    assert status == 130


@pytest.mark.parametrize("is_seen", [True, False])
def test_a_run_is_written_into_a_mount_point(patients, tmp_path, monkeypatch, is_seen):
    (out := tmp_path / "out").joinpath("lost+found").mkdir(parents=True)
    rename = Path.rename

    def busy(path, target):
        if out in (path, target):
            raise OSError(errno.EBUSY, "Device or resource busy")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", busy)
    monkeypatch.setattr(os.path, "ismount", lambda path: is_seen and path == out)
    assert fit(patients, out) == fit(patients, out, "--force") == 0
    assert rc.check(out).problems == ()
    assert not list(tmp_path.rglob(".*"))


def test_what_a_kill_left_is_cleared_and_a_run_that_it_moved_aside_is_put_back(patients, tmp_path, capsys):
    out = tmp_path / "run"
    assert fit(patients, out) == 0
    before = (out / "certificate.json").read_bytes()
    out.rename(tmp_path / ".run.earlier-0123abcd")
    (tmp_path / ".run.draft-89abcdef").mkdir()
    (other := tmp_path / ".run.b.draft-89abcdef").mkdir()
    assert fit(patients, out) == 2
    assert (out / "certificate.json").read_bytes() == before
    assert set(tmp_path.iterdir()) == {out, other}


@pytest.mark.parametrize("verb", [["fit", "hold-out", "--steps", "3", "--out", "run"], ["schema"]])
def test_terminal_escapes_stay_text(tmp_path, monkeypatch, capsys, verb):
    monkeypatch.chdir(tmp_path)
    rows = "".join(f"{row // 2},{row % 7},{'ab'[row % 2]}\x1b[2J\x9b\n" for row in range(100))
    Path("t.csv").write_text("pat\x1b[31m_id,x,out\x1b[1m\n" + rows, encoding="utf-8")
    assert main([*verb, "t.csv", "--target", "out\x1b[1m"]) == (2 if "fit" in verb else 0)
    printed = "".join(capsys.readouterr())
    assert "31m_id" in printed
    assert not {"\x1b", "\x9b"} & set(printed)


@pytest.mark.parametrize(
    "words",
    [
        [
            "fit",
            "pate",
            "t.csv",
            "--public",
            "p.csv",
            "--out",
            "r",
            "--epsilon",
            "1",
            "--delta",
            "1e-5",
            "--teachers",
        ],
        ["fit", "hold-out", "t.csv", "--out", "r", "--seed"],
        ["plan", "--units"],
    ],
)
def test_a_fraction_is_no_count(words, capsys):
    assert main([*words, "2.5"]) == 2
    assert f"{words[-1]} is 2.5. Give a whole number." in capsys.readouterr().err


@pytest.mark.slow
def test_a_vast_epsilon_prints_no_overflow(patients, study, tmp_path, capsys):
    words = ["fit", "dp-sgd", str(patients), "--schema", str(study), "--epsilon", "1000", "--delta", "1e-4"]
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        assert main([*words, "--epochs", "2", "--out", str(tmp_path / "run")]) == 0
