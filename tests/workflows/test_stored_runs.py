"""Runs that released versions wrote must keep opening. Add folders to tests/runs; never change one."""

from pathlib import Path

import pytest

import riskcert as rc

RUNS = sorted(path.parent for path in (Path(__file__).parents[1] / "runs").glob("*/*/certificate.json"))


def test_every_kind_of_route_has_a_stored_run():
    kinds = {route.kind for run in RUNS for route in rc.check(run).certificate.evidence.routes}
    assert kinds == {"hold-out", "pac-bayes", "annealed", "sgld"}


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}/{run.name}")
def test_a_stored_run_checks_and_predicts_as_it_did(run):
    data = run.parent / ("bars.npz" if run.name.startswith("bars") else "patients.csv")
    assert rc.check(run, data).problems == ()
    result = rc.load(run)
    assert set(result.predict(data, seed=0).tolist()) == set(result.schema.classes)
