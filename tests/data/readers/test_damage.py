"""A damaged or oversized file gives a clean error, and never a traceback or an exhausted memory."""

import gzip
import io
import shutil
import zipfile
from contextlib import suppress

import numpy as np
import polars as pl
import pytest
from examples import PATIENTS_SCHEMA, ROOT, bars, write_idx
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import riskcert as rc
from riskcert.data import limits
from riskcert.data.checks.screening import screen
from riskcert.data.encoding import encode

STORED = ROOT / "tests/runs/format-1"
PIECES = [b"", b"0", b"-", b"e999", b'"', b",", b"[", b"}", b"\n", b"null", b"true", b"\xff\xff\xff", b"\0"]
DAMAGE = st.lists(
    st.tuples(st.floats(0, 1), st.sampled_from([0, 1, 4, 10**6]), st.sampled_from(PIECES)),
    min_size=1,
    max_size=3,
)


def damaged(content, damage):
    for place, removed, inserted in damage:
        at = int(place**2 * len(content))  # headers matter most
        content = content[:at] + inserted + content[at + removed :]
    return content


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("damage")
    write_idx(folder / "idx", "train", *bars(30))
    shutil.copytree(STORED / "auto", folder / "run")
    frame = pl.read_csv(STORED / "patients.csv")
    frame.write_csv(folder / "table.csv")
    frame.write_excel(folder / "table.xlsx")
    frame.write_parquet(folder / "table.parquet")
    (folder / "study.toml").write_text(PATIENTS_SCHEMA)
    return folder


def use(source, **options):
    data = rc.read(source, **options)
    screen(data)
    return data.schema.needs_learning or encode(data.inputs, data.schema).shape[0] == len(data)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "idx/train-images-idx3-ubyte.gz",
        "idx/train-labels-idx1-ubyte.gz",
        "study.toml",
        "run/certificate.json",
        "run/model.json",
        "table.csv",
        "table.xlsx",
        "table.parquet",
    ],
)
@given(damage=DAMAGE, unpacked=st.booleans())
def test_a_damaged_file_is_read_or_cleanly_refused(folder, name, damage, unpacked):
    whole = (path := folder / name).read_bytes()
    path.write_bytes(damaged(gzip.decompress(whole) if unpacked and name.endswith(".gz") else whole, damage))
    try:
        with suppress(rc.InputError):
            if name.startswith("run"):
                found = rc.check(folder / "run")
                assert not found or found.certificate.error_bound == pytest.approx(
                    rc.check(STORED / "auto").certificate.error_bound
                )
            elif name.startswith("idx"):
                assert use(folder / "idx")
            else:
                assert use(
                    path if name.startswith("table") else folder / "table.csv", schema=folder / "study.toml"
                )
    finally:
        path.write_bytes(whole)


@pytest.mark.parametrize("what", ["rows", "columns", "cells", "bytes"])
@pytest.mark.parametrize("name", ["table.csv", "table.xlsx", "table.parquet"])
def test_a_table_past_a_limit_is_refused(folder, monkeypatch, what, name):
    monkeypatch.setitem(limits.MOST, what, 3)
    with pytest.raises(rc.InputError, match=f"{what}, above the limit of 3"):
        rc.read(folder / name, target="outcome")


def test_a_file_that_unpacks_too_far_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED", 1000)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(bytes(10**6)))
    np.savez_compressed(tmp_path / "t.npz", x=np.zeros(10**6), y=np.zeros(10**6))
    for name in ("t.csv.gz", "t.npz"):
        with pytest.raises(rc.InputError, match="300 times its size"):
            rc.read(tmp_path / name, target="y")


def test_an_array_header_that_claims_too_much_is_refused(tmp_path):
    np.lib.format.write_array_header_1_0(
        file := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": (10**15,)}
    )
    with zipfile.ZipFile(tmp_path / "t.npz", "w") as archive:
        archive.writestr("x.npy", file.getvalue())
    with pytest.raises(rc.InputError, match="Cannot read"):
        rc.read(tmp_path / "t.npz")


def test_too_many_pixels_or_levels_are_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(limits.MOST, "pixels", 50)
    monkeypatch.setitem(limits.MOST, "levels", 2)
    (tmp_path / "images/a").mkdir(parents=True)
    Image.new("L", (8, 8)).save(tmp_path / "images/a/1.png")
    (tmp_path / "s.toml").write_text(PATIENTS_SCHEMA)
    with pytest.raises(rc.InputError, match="64 pixels, above the limit"):
        rc.read(tmp_path / "images")
    with pytest.raises(rc.InputError, match="limit of 2 levels"):
        rc.read(STORED / "patients.csv", schema=tmp_path / "s.toml")
