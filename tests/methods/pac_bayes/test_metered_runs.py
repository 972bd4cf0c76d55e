"""Metered runs. Each mistake that would void the price is ruled out here, or by `Transcript`'s interface."""

import json
import math
from contextlib import suppress
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from examples import edit_certificate, noisy_halfspace, saved_route
from modules import Custom
from torch import nn

import riskcert as rc
from riskcert import theory
from riskcert.engine.noise.gaussian import ROUNDING_ROOM
from riskcert.methods.pac_bayes import gaussian, transcript
from riskcert.methods.pac_bayes.transcript import Transcript
from riskcert.randomness import Stream
from riskcert.theory.bounds.transcript import transcript_bound
from riskcert.theory.privacy.guarantee import GaussianSteps

FULL = GaussianSteps(noise_multiplier=2, steps=1)
METHODS = {
    "by the meter": rc.PACBayes(prior=rc.PrivatePrior(meter=30), steps=10, draws=2),
    "by rho": rc.PACBayes(prior=rc.PrivatePrior(rho=0.05, steps=6), steps=10, draws=2),
    "SGLD": rc.Gibbs(sampler="metered", epochs=4, chains=2),
}


def route_inputs(x, y, units=None, model="linear"):
    """What a fit would hand to its route."""
    data = rc.Dataset.from_arrays(x, y, units=units)
    with patch.object(gaussian, "run_pac_bayes", side_effect=StopIteration) as route, suppress(StopIteration):
        rc.fit(data, rc.PACBayes(prior="private"), model=model, seed=0)
    return route.call_args.args[2]


def opened(inputs, units=None):
    run = Transcript(replace(inputs, units=units or inputs.units, stream=Stream.from_seed(0)), 10)
    run.follow(inputs.network)
    return run


def origin_of(result):
    return result.certificate.evidence.routes[0].origin


def steps_of(inputs):
    """Each kind of step, as the vector that it publishes in deviations of its noise."""
    network, width, noise = inputs.network, inputs.network.input_shape[0], 2 / (1 - ROUNDING_ROOM)

    def gradient(run):
        found = run.gradient(network.start + 0.1, 0.7, FULL, 0, statistics=True)
        return torch.cat([found.total, torch.tensor([found.fullness, found.clipped]) / found.spread])

    def directions(run):
        moments, length = run.directions(network, torch.eye(width) * 2, 3.0, 2)
        return torch.cat([moments.flatten(), torch.tensor([length * 0.3 / 3])]) * run.size / (1.05 * noise)

    return gradient, directions, lambda run: run.mean_row(network, 1.5, 2) * run.size / (1.5 * noise)


@pytest.mark.usefixtures("no_grid")
@pytest.mark.parametrize("size", [0.05, 1, 1e4])
@pytest.mark.parametrize("model", ["linear", "mlp", "custom"])
def test_a_unit_is_metered_for_all_that_its_rows_add_to_each_kind_of_step(model, size):
    if model == "custom":
        # Built under the test's seed: some weights leave the unit a gradient below float32's last bit.
        model = Custom(lambda m, x: m.head(x), head=nn.Linear(5, 2))
    x, y = noisy_halfspace(60)
    inputs = route_inputs(x * size, y, np.arange(60) // 3, model)
    first, rest = inputs.units.cut(19)
    for step in steps_of(inputs):
        runs = opened(inputs), opened(inputs, first)
        # The same noise is in both, so the difference is the last unit's vector, whatever the others are.
        added = float((step(runs[0]) - step(runs[1])).square().sum()) / 2
        alone = opened(inputs, rest)
        step(alone)
        metered = runs[0].close().meter - runs[1].close().meter
        assert added <= metered <= min(1.01 * added, 1.001 / 8)
        assert metered == pytest.approx(alone.close().meter, rel=1e-3)


def test_every_coordinate_gets_the_noise_that_is_metered():
    """The deviation of 9,000 draws is within 4%, with a false-alarm rate below 1e-5 in all."""
    for width, kinds in ((9000, (0, 2)), (95, (1,))):
        inputs = route_inputs(np.zeros((20, width), np.float32), np.arange(20) % 2)
        for kind in kinds:
            assert steps_of(inputs)[kind](opened(inputs)).std() == pytest.approx(1, rel=0.04)


def test_an_empty_sample_is_a_step_like_any_other_and_no_two_steps_share_coins_or_noise():
    inputs = route_inputs(*noisy_halfspace(20))
    run, rare = opened(inputs), GaussianSteps(noise_multiplier=1, steps=40, sample_rate=0.05)
    totals = [run.gradient(inputs.network.start, 1, rare, 0, statistics=False).total for _ in range(40)]
    metered = run.close()
    assert len({tuple(total.tolist()) for total in totals}) == len(metered.readings) == 40
    assert 5 < (metered.readings < 1e-12).sum() < 25
    assert metered.guarantee.mechanisms == (rare,)
    with pytest.raises(RuntimeError, match="has been read"):
        run.gradient(inputs.network.start, 1, rare, 0, statistics=False)


@pytest.mark.parametrize("name", METHODS)
def test_only_the_transcript_steers_and_the_tilt_follows_from_sizes(name, monkeypatch):
    """With the published numbers held fixed, other data lead to the same steps and the same networks."""
    published, runs = [], []
    with_noise, own = Transcript._with_noise, gaussian.certify_own_network

    def recorded(self, total, noise):
        published.append(with_noise(self, total, noise))
        return published[-1].clone()

    def kept(network, checkpoints, origin, *rest):
        runs.append((network.standardisation, torch.stack(checkpoints), origin))
        return own(network, checkpoints, origin, *rest)

    monkeypatch.setattr(gaussian, "certify_own_network", kept)
    monkeypatch.setattr("riskcert.methods.pac_bayes.metered_sgld.certify_own_network", kept)
    monkeypatch.setattr(Transcript, "_with_noise", recorded)
    rc.fit(rc.Dataset.from_arrays(*noisy_halfspace(3000)), METHODS[name], seed=0)
    monkeypatch.setattr(Transcript, "_with_noise", lambda *_: published.pop(0))
    x, y = noisy_halfspace(3000, seed=1, flip=0.4)
    rc.fit(rc.Dataset.from_arrays(x / 20, y), METHODS[name], seed=0)
    (centre, weights, origin), (other_centre, other_weights, other) = runs
    assert not published
    assert (centre, origin.tilt, origin.guarantee) == (other_centre, other.tilt, other.guarantee)
    assert origin.planned_meter == other.planned_meter > 0
    assert torch.equal(weights, other_weights)
    assert origin.meter != other.meter


def test_steps_are_metered_at_the_rate_of_their_coins(halfspace, monkeypatch):
    drawn, metered, sample, meter = [], [], Stream.poisson_sample, transcript.step_meter

    def recorded(stream, size, rate):
        drawn.append((len(chosen := sample(stream, size, rate)), rate))
        return chosen

    monkeypatch.setattr(Stream, "poisson_sample", recorded)
    monkeypatch.setattr(
        transcript, "step_meter", lambda a, q, s: metered.append((len(a), q)) or meter(a, q, s)
    )
    rc.fit(halfspace, METHODS["SGLD"], seed=0)
    assert drawn == metered
    assert len({size for size, _ in drawn}) > 10


def test_a_row_that_depends_on_its_batch_is_never_summed_as_if_it_did_not(halfspace):
    module = Custom(lambda m, x: m.head(x - x.mean(0)), head=nn.Linear(5, 2))
    with pytest.raises(rc.InputError, match="other rows"):
        rc.fit(halfspace, METHODS["SGLD"], model=module, seed=0)


@pytest.mark.parametrize(("name", "choices"), [("by the meter", 4 / 3), ("SGLD", 4)])
def test_every_statement_pays_the_whole_meter_and_every_choice(halfspace, name, choices):
    certificate = rc.fit(halfspace, METHODS[name], seed=0).certificate
    (route,), claims = certificate.evidence.routes, certificate.claims
    assert (route.kind, certificate.status, certificate.epsilon) == ("transcript", "certified", None)
    tallies, bounds = (route.errors.overall, *route.errors.by_class), (claims, *claims.classes)
    for tally, claim, part in zip(tallies, bounds, (1.25, 10, 10), strict=True):
        prices = (
            theory.metered_price(meter, route.origin.tilt, 0.05, choices * part)
            for meter in (route.origin.meter, route.origin.planned_meter)
        )
        assert claim.error_bound == pytest.approx(transcript_bound(tally.error, tally.units, *prices))


def test_a_posterior_that_wins_pays_for_having_had_a_rival(halfspace):
    method = rc.PACBayes(prior=rc.PrivatePrior(meter=1e-3), steps=150, draws=5, per_class=False)
    certificate = rc.fit(halfspace, method, seed=0).certificate
    (route,) = certificate.evidence.routes
    price = theory.metered_price(route.origin.meter, route.origin.tilt, 0.05, 4 * 5 * route.scales)
    assert (route.kind, certificate.claims.routes[0].price) == ("pac-bayes", pytest.approx(price))


def test_rho_is_the_priors_privacy_and_a_planned_meter_is_about_what_is_spent():
    data = rc.Dataset.from_arrays(*noisy_halfspace(4000, flip=0.02))
    by_rho, by_meter = (origin_of(rc.fit(data, METHODS[name], seed=0)) for name in ("by rho", "by the meter"))
    assert by_rho.guarantee.rho() == pytest.approx(0.05)
    assert by_rho.meter < 4000 * 0.05
    assert 18 < by_meter.meter < 40


def test_metered_sgld_samples_the_gibbs_law():
    """With no signal in the inputs, the weights' law is the prior. False-alarm rate: below 1e-6."""
    data = rc.Dataset.from_arrays(np.zeros((200, 4000), np.float32), np.arange(200) % 2)
    method = rc.Gibbs(sampler="metered", tau=1, scale=0.5, step_size=0.1, epochs=100)
    with patch.object(gaussian, "rough_error", return_value=0):  # the last network, and not the average
        weights = rc.fit(data, method, seed=0).predictor._classifier.scorer.stored().weights["1.weight"]
    assert weights.std() == pytest.approx(0.5, rel=0.06)


@pytest.mark.parametrize("name", METHODS)
def test_check_derives_the_price_again_from_the_readings(name, halfspace, tmp_path):
    result = rc.fit(halfspace, METHODS[name], seed=0)
    result.save(run := tmp_path / "run")
    assert rc.check(run, halfspace).problems == ()
    readings = safetensors.numpy.load_file(run / "workings.safetensors")["meter"]
    assert math.fsum(readings) == pytest.approx(origin_of(result).meter)


def overstate_privacy(route):
    route["origin"]["guarantee"]["mechanisms"][0]["noise_multiplier"] *= 100


@pytest.mark.parametrize(
    ("name", "edit", "problem"),
    [
        ("by the meter", lambda route: route["origin"].update(meter=route["origin"]["meter"] / 2), "meter"),
        ("by the meter", lambda route: route["origin"].update(rivals=1), "not paid for"),
        ("by the meter", overstate_privacy, "stated privacy"),
        ("SGLD", lambda route: route["origin"].update(tilt=0.3), "tilt"),
        ("SGLD", lambda route: route["origin"].update(planned_meter=route["origin"]["meter"]), "planned"),
        ("SGLD", lambda route: route.update(checkpoints=1), "not paid for"),
    ],
)
def test_check_refuses_an_edit_that_the_workings_contradict(name, edit, problem, tmp_path):
    rc.fit(rc.Dataset.from_arrays(*noisy_halfspace(3000)), METHODS[name], seed=0).save(
        run := tmp_path / "run"
    )
    edit_certificate(run, lambda content: edit(saved_route(content)), rederive=True)
    assert problem in " ".join(rc.check(run).problems)


@pytest.mark.parametrize("bias", [True, False])
def test_the_saved_weights_alone_are_the_certified_network(bias, tmp_path):
    x, y = noisy_halfspace(3000)
    x = x + 0.5 * bias
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(5, 8, bias=bias), nn.ReLU(), nn.Linear(8, 2))
    result = rc.fit(rc.Dataset.from_arrays(x, y), METHODS["by the meter"], model=module, seed=0)
    result.save(tmp_path / "run")
    module.load_state_dict(safetensors.torch.load_file(tmp_path / "run/weights.safetensors"))
    assert (module(torch.tensor(x, dtype=torch.float32)).argmax(1).numpy() == result.predict(x)).all()
    assert result.certificate.error_bound < 0.25


@pytest.mark.slow
@pytest.mark.parametrize("method", [rc.DPSGD, rc.DPFTRL])
def test_a_private_run_takes_the_data_free_form_whatever_its_data(method, tmp_path):
    routes = []
    for flip in (0.02, 0.4):
        data = rc.Dataset.from_arrays(*noisy_halfspace(5000, flip=flip), classes=[0, 1])
        result = rc.fit(
            data, method(epsilon=1, delta=1e-5, hold_out=0, epochs=2), seed=0, insecure_noise=True
        )
        routes.append((result.certificate.evidence.routes[0].tilt, result.certificate.claims.routes[0].price))
        assert result.certificate.error_bound < flip + 0.2
    assert routes[0] == routes[1]
    result.save(run := tmp_path / "run")
    assert rc.check(run, data).problems == ()
    assert set(saved_route(json.loads((run / "certificate.json").read_text()))) == {
        "kind",
        "name",
        "tilt",
        "is_planned",
        "overall",
    }


@pytest.mark.parametrize("setting", [{"prior": "private"}, {"temperatures": 5}, {"normaliser": "plain"}])
def test_the_metered_sampler_refuses_settings_that_it_would_ignore(setting):
    with pytest.raises(rc.InputError, match=next(iter(setting))):
        rc.Gibbs(sampler="metered", **setting)
