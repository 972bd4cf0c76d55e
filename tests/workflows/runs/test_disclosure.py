"""A run's files name nobody, and give nobody's label."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

import riskcert as rc

RNG = np.random.default_rng(0)
NAMES = np.array([f"Person {chr(65 + i // 26)}{chr(97 + i % 26)}son" for i in range(150)])


@pytest.mark.filterwarnings("ignore::riskcert.DataWarning")
@pytest.mark.parametrize("visits", [1, 6])
def test_no_name_reaches_the_run(tmp_path, visits):
    who = np.repeat(np.arange(150), visits)
    table = {
        "mrn": who,
        "who": NAMES[who],
        "age": RNG.normal(60, 9, len(who)),
        "y": RNG.integers(0, 2, len(who)),
    }
    rc.fit(rc.read(table, target="y"), rc.HoldOut(steps=5), card={"use": "screening"}).save(tmp_path)
    assert not any(b"Person " in path.read_bytes() for path in tmp_path.iterdir())


@pytest.mark.parametrize(
    "method", [rc.HoldOut(steps=5), rc.PACBayes(prior="data-free", steps=5, draws=1), None]
)
def test_small_groups_are_pooled(tmp_path, method):
    ward = RNG.permutation(["AA"] * 400 + ["Aa"] * 385 + ["aa"] * 8 + ["Hermitage"] * 7)
    table = {"p": RNG.random(800), "ward": ward, "y": RNG.integers(0, 2, 800)}
    by = {"ward": ["AA", "Aa", "aa", "Hermitage"]}
    if method is None:
        result = rc.certify(table, target="y", probability="p", by=by)
    else:
        result = rc.fit(rc.read(table, target="y", ignore="ward"), method, by=by, seed=0)
    result.save(tmp_path)
    groups = result.certificate.evidence.risk_counts.groups
    assert [group.level for group in groups] == ["AA", "Aa", "(missing or other)"]
    # PAC-Bayes pays for all five groups, and for the 16 pools that four levels can make.
    assert [group.rivals for group in groups] == (
        [5, 5, 80] if isinstance(method, rc.PACBayes) else [None] * 3
    )
    assert not any(b"Hermitage" in path.read_bytes() for path in tmp_path.iterdir())
    assert rc.check(tmp_path, table).problems == ()


def test_no_hash_depends_on_a_label_and_two_runs_share_none(tmp_path):
    table, runs = {"mrn": np.arange(100), "age": RNG.normal(60, 9, 100)}, []
    for place, seed in enumerate((0, 0, None)):
        data = rc.read(table | {"y": RNG.integers(0, 2, 100)}, target="y")
        rc.fit(data, rc.HoldOut(steps=5), seed=seed).save(run := tmp_path / str(place))
        runs.append({k: set(v) for k, v in load_file(run / "workings.safetensors").items() if "hashes" in k})
    assert runs[0] == runs[1]
    assert [len(runs[0][name] - runs[2][name]) for name in ("id_hashes", "input_hashes")] == [100, 100]
    extent = json.loads((run / "model.json").read_text())["profile"]["columns"]["age"]["extent"]
    assert not set(extent) & set(table["age"])
