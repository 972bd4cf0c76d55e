import json

import pytest

import riskcert as rc
from riskcert.cli import main


@pytest.fixture
def plan(capsys):
    def call(line):
        assert main(["plan", *line.split(), "--json"]) == 0
        found = json.loads(capsys.readouterr().out)
        return {route["route"]: route for route in found["routes"]}, found["recommended"]

    return call


def test_hold_out_forecasts_are_the_bounds_at_the_expected_count(plan):
    routes, best = plan("--units 5000 --error 0.1 --epsilon 0.2 --delta 1e-5")
    assert routes["hold-out"]["error_bound"] == pytest.approx(rc.theory.clopper_pearson(150, 1500, 0.04))
    noisy = rc.theory.noisy_count_bound(150, 1500, 0.1, 0.04)
    assert routes["private-hold-out"]["error_bound"] == pytest.approx(noisy, abs=1e-3)
    assert (best, routes["pate"]["error_bound"]) == ("private-hold-out", None)


def test_a_pac_bayes_forecast_is_near_a_real_run(plan, halfspace):
    claims = rc.fit(halfspace, rc.PACBayes(prior="data-free"), seed=0).certificate.claims
    routes, best = plan(f"pac-bayes --units 600 --error {claims.measured_error} --weights 6")
    assert (routes["data-free"]["error_bound"], best) == (
        pytest.approx(claims.error_bound, abs=0.03),
        "hold-out",
    )


def test_the_units_needed_are_about_the_least_that_do(plan):
    for name, route in plan("--units 500 --error 0.1 --bound 0.13 --epsilon 1 --delta 1e-7")[0].items():
        if name != "generalisation":
            enough, fewer = (
                plan(f"--units {int(part * route['units_needed'])} --error 0.1 --epsilon 1 --delta 1e-7")[0][
                    name
                ]
                for part in (1, 0.85)
            )
            assert enough["error_bound"] <= 0.13 < (fewer["error_bound"] or 1)
        else:
            assert route["units_needed"] is None
