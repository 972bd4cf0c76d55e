"""Copied rows are refused, and rows that are equal by chance are not."""

import numpy as np
import pytest
import torch
from examples import bars

import riskcert as rc
from riskcert.data.checks.copies import copied_rows

RNG = np.random.default_rng(0)
Y = np.r_[np.zeros(600, int), np.ones(30, int)]
X = RNG.normal(size=(630, 6)).round(2)


def oversampled(copies):
    return np.r_[np.arange(600), np.repeat(np.arange(600, 630), copies)]


def table(x, y, vouch=(), **others):
    return rc.read(
        {f"v{j}": values for j, values in enumerate(x.T)} | others | {"y": y}, target="y", vouch=vouch
    )


@pytest.mark.parametrize(
    "rows", [oversampled(2), oversampled(20), RNG.integers(0, 630, 630), np.arange(660) % 630]
)
@pytest.mark.parametrize("number", [None, "index", "patient_id", "serial"])
def test_copies_are_refused_whatever_numbers_the_rows(rows, number):
    numbers = {number: RNG.permutation(len(rows))} if number else {}
    with pytest.raises(rc.InputError, match=r"exact copies.*--vouch equal-rows"):
        rc.fit(table(X[rows], Y[rows], **numbers), rc.HoldOut())


def test_copies_are_found_in_a_few_ordinary_columns_and_in_images():
    x, rows = (
        np.c_[RNG.integers(30, 90, 630), RNG.integers(0, 2, 630), RNG.integers(90, 200, 630)],
        oversampled(5),
    )
    assert any(copied_rows(table(x[rows], Y[rows])))
    assert any(copied_rows(rc.Dataset.from_arrays(bars(630)[0][rows], Y[rows])))


def test_copies_are_refused_by_certify_and_by_loops():
    rows = oversampled(8)
    x, y, model = torch.tensor(X[rows], dtype=torch.float32), torch.tensor(Y[rows]), torch.nn.Linear(6, 2)
    scores = {"y": Y[rows], "p": RNG.random(630)[rows]}
    twice = {"y": np.tile(RNG.integers(0, 2, 300), 2), "p": np.tile(RNG.random(300), 2)}
    loss = torch.nn.CrossEntropyLoss(reduction="none")
    for call in (
        lambda **vouch: rc.certify(scores, target="y", probability="p", **vouch),
        lambda **vouch: rc.certify(twice, target="y", probability="p", **vouch),
        lambda **vouch: rc.certify((x, y), model, **vouch),
        lambda **vouch: rc.certify(rc.Dataset.from_arrays(x, y), model, **vouch),
        lambda **vouch: rc.MeteredLoop(model, loss, x, y, steps=2, batch_size=50, **vouch),
    ):
        with pytest.raises(rc.InputError, match="exact copies"):
            call()
        call(vouch="equal-rows")


def test_one_persons_copies_pass_and_a_declaration_is_recorded():
    rows = oversampled(8)
    assert (
        rc.fit(table(X[rows], Y[rows], mrn=rows), rc.HoldOut(steps=5)).certificate.evidence.data.units == 630
    )
    result = rc.fit(table(X[rows], Y[rows], "equal-rows"), rc.HoldOut(steps=5))
    assert "None is a copy of another" in result.certificate.assumptions[-1].text


@pytest.mark.parametrize("seed", range(40))
def test_rows_that_are_equal_by_chance_pass(seed):
    """Each trial's false alarms are below one in a thousand, as benchmarks/guards.py measures."""
    rng = np.random.default_rng(seed)
    rows, levels = int(10 ** rng.uniform(2, 3.7)), rng.integers(2, 12, rng.integers(1, 9))
    hidden = rng.normal(size=(rows, 1))
    x = ((hidden + rng.normal(size=(rows, len(levels)))) * levels / 6).round()
    y = hidden[:, 0] + rng.normal(size=rows) * (seed % 2) > rng.uniform(0, 1.5)
    one_hot = (x[:, :, None] == np.arange(-2, 3)).reshape(rows, -1)
    assert not any(copied_rows(table(x, y)))
    assert not any(copied_rows(rc.Dataset.from_arrays(one_hot, y)))
    rc.certify({"y": y, "p": 1 / (1 + np.exp(-x.mean(1)))}, target="y", probability="p", positive=True)


def test_neither_a_later_column_nor_rounding_hides_copies():
    rows = oversampled(3)
    columns = {f"v{j}": values for j, values in enumerate(X[rows].T)} | {"key": RNG.random(len(rows))}
    assert copied_rows(rc.read(columns | {"y": Y[rows]}, target="y", ignore="key"))
    with pytest.raises(rc.InputError, match="exact copies"):
        rc.certify({"y": Y[rows], "p": RNG.random(630).round(2)[rows]}, target="y", probability="p")
