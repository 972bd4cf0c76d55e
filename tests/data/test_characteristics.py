"""The table of patients is right, and tells of no few people."""

import numpy as np
import polars as pl
import pytest

import riskcert as rc
from riskcert.data.characteristics import describe
from riskcert.data.follow_up import by_horizon
from riskcert.data.schema import FollowUp


def described(columns, follow_up=None, **options):
    data = by_horizon(rc.read(pl.DataFrame(columns, nan_to_null=True), target="y", **options), follow_up)
    found = describe(data, 1, data.schema.inputs.columns, 10)
    return dict(found["outcomes"]), {one["column"]: one for one in found["columns"]}


def test_means_levels_and_missing_values_by_outcome():
    rows = np.arange(200)
    lab, is_case = np.where(rows % 4 == 0, np.nan, rows / 7), rows < 80
    sizes, found = described({"y": is_case * 1, "lab": lab, "sex": np.where(rows % 5, "F", "M")})
    assert sizes == {"All": 200, "Cases": 80, "Non-cases": 120}
    assert found["sex"]["levels"] == [("F", [160, 64, 96]), ("M", [40, 16, 24])]
    assert found["lab"]["missing"] == [50, 20, 30]
    for spread, values in zip(found["lab"]["spreads"], (lab, lab[is_case], lab[~is_case]), strict=True):
        expected = {"mean": np.nanmean(values), "deviation": np.nanstd(values, ddof=1)}
        assert spread == pytest.approx(expected, rel=5e-3)


@pytest.mark.parametrize("seed", range(20))
def test_no_count_is_small_and_none_follows_by_subtraction(seed):
    rng = np.random.default_rng(seed)
    ward = rng.choice(["east", "west", "north", "south", ""], 300, p=rng.dirichlet([3, 2, 0.5, 0.3, 0.3]))
    sizes, found = described({"y": (rng.random(300) < 0.2) * 1, "ward": ward})
    rows = [counts for _, counts in found["ward"]["levels"]] + [found["ward"]["missing"]]
    assert all((ward == level).sum() >= 10 for level, _ in found["ward"]["levels"] if level != "(other)")
    for size, counts in zip(sizes.values(), zip(*rows, strict=True), strict=True):
        shown = [count for count in counts if count is not None]
        assert not any(0 < count < 10 for count in (*shown, size - sum(shown)))
    assert all(total is None or total == sum(parts) for total, *parts in rows)


def test_a_mean_that_would_count_a_few_people_is_withheld_with_the_overall_one():
    rows = np.arange(200)
    dose = np.where(rows < 100, (rows < 3) * 2.5, rows)
    everyone, cases, others = described({"y": (rows < 100) * 1, "dose": dose})[1]["dose"]["spreads"]
    assert (everyone, cases, others["mean"]) == (None, None, 149.5)


@pytest.mark.parametrize(
    ("cases", "left", "expected"),
    [
        (30, 20, {"Cases": 30, "Non-cases": 50, "Unknown": 20}),
        (30, 4, {"Cases": 30, "Non-cases or unknown": 70}),
        (9, 20, {}),
    ],
)
def test_the_unknown_stand_apart_unless_an_outcome_has_few(cases, left, expected):
    rows = np.arange(100)
    columns = {"y": (rows < cases) * 1, "t": np.where(rows < cases + left, 1, 9), "age": rows % 40}
    assert described(columns, FollowUp(time="t", horizon=5, event="1"))[0] == {"All": 100} | expected


def test_a_patient_counts_once():
    rows = np.arange(120)
    sizes, found = described({"y": rows // 60, "who": rows // 3, "dose": rows % 3 + 2}, unit="who")
    assert (sizes["All"], found["dose"]["spreads"][0]["mean"]) == (40, 2)
