"""Small made-up data sets, the manual's examples, and ways to tamper with a run."""

import contextlib
import gzip
import hashlib
import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import torch

from riskcert.theory.certificate.certificate import Certificate, issue

ROOT = Path(__file__).parents[1]


def noisy_halfspace(rows, seed=0, flip=0.1, width=5):
    """The label is the sign of the first input, flipped with probability `flip`."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, width)).astype(np.float32)
    return x, ((x[:, 0] > 0) ^ (rng.random(rows) < flip)).astype(int)


def bars(rows, seed=0, side=12):
    """Noisy images of a level bar (0), an upright bar (1) or both (2)."""
    rng = np.random.default_rng(seed)
    images = rng.integers(0, 60, (rows, side, side), dtype=np.uint8)
    labels = rng.integers(0, 3, rows)
    for image, label, (top, left) in zip(images, labels, rng.integers(4, side - 5, (rows, 2)), strict=True):
        if label != 1:
            image[top : top + 2] = 255
        if label != 0:
            image[:, left : left + 2] = 255
    return images, labels


def keep_start(module, *rows):
    """A prior that learns nothing. A stored estimator refers to it by this name."""


def stored_module(run):
    """The module that a stored run needs, if any. One has a frozen bias, of which it holds only a hash."""
    if not run.name.startswith("own"):
        return None
    module = torch.nn.Linear(5, 2)
    if run.name == "own-pretrained":
        module.bias = torch.nn.Parameter(torch.tensor([0.25, -0.5]), requires_grad=False)
    return module


def write_idx(folder, part, images, labels):
    folder.mkdir(exist_ok=True)
    for kind, array in (("images", images), ("labels", labels.astype(np.uint8))):
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        path = folder / f"{part}-{kind}-idx{array.ndim}-ubyte.gz"
        path.write_bytes(gzip.compress(header + array.tobytes()))
    return folder


def write_patients(path, rows=400, seed=0):
    """A numeric, a categorical and a sometimes missing column, each of which bears on the outcome."""
    rng = np.random.default_rng(seed)
    age, marker = rng.integers(30, 90, rows), rng.lognormal(size=rows).round(2)
    ward, untested = rng.choice(["east", "north", "west"], rows), rng.random(rows) < 0.2
    ill = (age - 60) / 10 + 2 * (ward == "east") - 2 * untested + rng.normal(size=rows) / 2 > 0
    lines = [
        f"{a},{w},{'' if u else m},{'ill' if i else 'well'}"
        for a, w, m, u, i in zip(age, ward, marker, untested, ill, strict=True)
    ]
    path.write_text("\n".join(["age,ward,marker,outcome", *lines, ""]))
    return path


def write_tutorial_files(folder):
    """Run the tutorial's Python, which writes its data, and save the files that it has the reader write."""
    page = "docs/tutorials/tutorial.md"
    with contextlib.chdir(folder):
        exec(*blocks(page, "python"), {})
    for name, language in (("flchain.toml", "toml"), ("card.md", "md")):
        (folder / name).write_text(*blocks(page, language))


def write_cohort(path, rows=1500, seed=0):
    """Patients who die or leave at a time in years, with a score in points that knows only their age."""
    rng = np.random.default_rng(seed)
    age, marker = rng.integers(40, 90, rows), rng.normal(size=rows).round(2)
    death, leaving = rng.exponential(20 * np.exp((65 - age) / 15 - marker)), rng.uniform(2, 20, rows)
    columns = {
        "age": age,
        "marker": marker,
        "points": age // 10,
        "years": np.minimum(death, leaving).round(2),
    }
    pl.DataFrame(columns | {"status": np.where(death <= leaving, "died", "alive")}).write_csv(path)
    return path


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert found
    return found


def documented(page, *verbs):
    """The manual's own command lines for these verbs."""
    lines = (ROOT / page).read_text().splitlines()
    return [line for line in lines if line.startswith(tuple(f"riskcert {verb} " for verb in verbs))]


def edit_certificate(run, edit, *, rederive=False):
    """Apply `edit` to the JSON. With `rederive`, cover the tracks by deriving claims and hashes again."""
    path = run / "certificate.json"
    content = json.loads(path.read_text())
    edit(content)
    if rederive:
        (run / "report.html").unlink(missing_ok=True)
        hashes = {
            f["name"]: hashlib.sha256((run / f["name"]).read_bytes()).hexdigest() for f in content["files"]
        }
        content = issue(Certificate.model_validate(content).evidence, hashes).model_dump()
    path.write_text(json.dumps(content))


def saved_route(content):
    return next(r for r in content["evidence"]["routes"] if r["name"] == content["evidence"]["saved_route"])


def forgive_one_mistake(content):
    errors = saved_route(content)["errors"]
    for tally in (errors["overall"], max(errors["by_class"], key=lambda t: t["groups"][0]["mistakes"])):
        tally["groups"][0]["mistakes"] -= 1
        tally.pop("histogram", None)


PATIENTS_SCHEMA = """
target = "outcome"
classes = ["well", "ill"]

[columns]
age = { range = [18, 110] }
marker = { range = [0.05, 20], log = true }
ward = { levels = ["east", "north", "west"] }
"""
