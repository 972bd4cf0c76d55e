import errno
import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import riskcert as rc
from riskcert.workflows.runs.store import write_file, write_folder


def snapshot(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_run_is_replaced_only_with_force_and_the_users_own_files_stay(
    private_result, auto_result, tmp_path
):
    run = tmp_path / "new" / "run"
    private_result.save(run)
    (run / "notes").mkdir()
    (run / "notes" / "report.html").write_text("mine")
    with pytest.raises(rc.InputError, match="--force"):
        auto_result.save(run)
    auto_result.save(run, force=True)
    assert rc.load(run).certificate == auto_result.certificate
    assert (run / "notes" / "report.html").read_text() == "mine"
    assert list(run.parent.iterdir()) == [run]


@pytest.mark.parametrize("is_folder", [True, False])
def test_of_writers_that_start_together_exactly_one_succeeds(tmp_path, is_folder):
    start = threading.Barrier(4)

    def write(place, content):
        start.wait()
        try:
            if is_folder:
                write_folder(place, {"certificate.json": content}, force=False)
            else:
                write_file(place, content, force=False)
        except rc.InputError:
            return None
        return content

    places = [tmp_path / str(trial) for trial in range(30)]
    with ThreadPoolExecutor(4) as pool:
        for place in places:
            (winner,) = filter(None, pool.map(write, [place] * 4, [b"a", b"b", b"c", b"d"]))
            assert (place / "certificate.json" if is_folder else place).read_bytes() == winner


def test_force_never_replaces_what_is_not_a_run(private_result, tmp_path):
    (tmp_path / "thesis.txt").write_text("years of work")
    for target, message in (
        ("", "not a run"),
        ("thesis.txt", "is a file"),
        ("thesis.txt/run", "not a writable"),
    ):
        with pytest.raises(rc.InputError, match=message):
            private_result.save(tmp_path / target, force=True)
    assert snapshot(tmp_path) == {Path("thesis.txt"): b"years of work"}


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
@pytest.mark.parametrize(
    ("owner", "name", "call"), [(os, "fsync", 2), (Path, "rename", 0), (Path, "rename", 1)]
)
def test_a_save_that_is_cut_short_leaves_the_earlier_run_untouched(
    private_result, auto_result, tmp_path, monkeypatch, owner, name, call, fault
):
    private_result.save(tmp_path / "run")
    before, real, calls = snapshot(tmp_path), getattr(owner, name), itertools.count()

    def failing(*arguments):
        if next(calls) == call:
            raise fault
        return real(*arguments)

    monkeypatch.setattr(owner, name, failing)
    with pytest.raises((KeyboardInterrupt, rc.InputError)):
        auto_result.save(tmp_path / "run", force=True)
    assert snapshot(tmp_path) == before
