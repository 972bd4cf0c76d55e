"""Audits find real leaks and planted faults, and pass what is sound.

A sound mechanism fails an audit with probability at most 0.05, and these seeds are far from that edge.
"""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from examples import noisy_halfspace
from sklearn.ensemble import RandomForestClassifier
from torch import nn

import riskcert as rc
from riskcert.cli import main
from riskcert.engine.clipping import clipper as clipping
from riskcert.engine.noise import gaussian as noisy_sums
from riskcert.engine.pate import aggregators
from riskcert.methods.private import dp_sgd
from riskcert.methods.private import steps as private_steps
from riskcert.randomness import Stream

METHOD = rc.DPSGD(epsilon=1, delta=1e-4, epochs=4, batch_size=200)
SMALL = {"canaries": 1000, "shadows": 4, "seed": 0}


@pytest.fixture(scope="module")
def people():
    x, y = noisy_halfspace(6000)
    return rc.Dataset.from_arrays(x, y, units=np.arange(6000) // 10)


def overfitted(x, y):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(x.shape[1], 64), nn.ReLU(), nn.Dropout(0.01), nn.Linear(64, 2))
    optimiser = torch.optim.Adam(module.parameters(), 0.01)
    for _ in range(400):
        optimiser.zero_grad()
        nn.functional.cross_entropy(module(torch.tensor(x)), torch.tensor(y)).backward()
        optimiser.step()
    return module


@pytest.mark.slow
def test_shadows_beat_the_loss_threshold_on_an_overfitted_network():
    x, y = noisy_halfspace(1200, flip=0.2, width=20)
    found = rc.audit(
        overfitted(x[:600], y[:600]), members=(x[:600], y[:600]), non_members=(x[600:], y[600:]), seed=0
    )
    rates = {name: attack.rates[0] for name, attack in found.attacks.items()}
    assert min(rates[name].true_positive_rate for name in ("lira", "rmia")) > rates["loss"].interval[1]
    assert found.attacks["loss"].auc > 0.55
    assert (found.ok, found.epsilon_lower_bound) == (True, None)
    assert "needs at least 1,000 non-members, and there are 600" in " ".join(str(found).split())


def test_a_forest_leaks_and_rows_that_it_never_saw_look_like_guessing():
    x, y = noisy_halfspace(900, flip=0.3)
    forest, groups = (
        RandomForestClassifier(10, random_state=0).fit(x[:300], y[:300]),
        np.arange(900).reshape(3, -1),
    )
    seen, unseen, others = ((x[rows], y[rows]) for rows in groups)
    assert rc.audit(forest, members=seen, non_members=unseen, seed=0).attacks["lira"].auc > 0.7
    low, high = (
        rc.audit(forest, members=others, non_members=unseen, shadows=4, seed=0).attacks["lira"].auc_interval
    )
    assert low < 0.5 < high
    with pytest.raises(rc.InputError, match="33% of the non-members are also members"):
        rc.audit(forest, members=seen, non_members=(x, y))


@pytest.mark.slow
def test_a_result_is_attacked_on_its_own_kind_of_data(auto_result, patients):
    others = {
        "age": [40, 70] * 60,
        "ward": ["east"] * 120,
        "marker": np.arange(120),
        "outcome": ["ill"] * 120,
    }
    found = rc.audit(auto_result, members=patients, non_members=others, shadows=4, seed=0).to_dict()
    assert (found["members"], found["non_members"], found["epsilon"]) == (400, 120, None)


@pytest.mark.parametrize("model", ["linear", "mlp"])
@pytest.mark.slow
def test_sound_training_passes_with_power(people, model):
    found = rc.audit(people, METHOD, model=model, **SMALL)
    assert found.epsilon_lower_bound < 1 < 3 < found.control_lower_bound
    assert all(rate.interval[0] < rate.allowed for attack in found.attacks.values() for rate in attack.rates)


def no_clipping(monkeypatch):
    monkeypatch.setattr(
        clipping._Sum, "factors", lambda self, units, device, squares: (torch.ones(len(squares)), None)
    )


def noise_divided_by_the_batch(monkeypatch):
    def noisy_mean(clipper, clip, noise, rate, *others, **options):
        return noisy_sums.noisy_mean(clipper, clip, noise / (rate * clipper.units), rate, *others, **options)

    monkeypatch.setattr(private_steps, "noisy_mean", noisy_mean)


def every_row_counted(monkeypatch):
    def of_rows(network, module, units, **options):
        return clipping.class_clipper(
            network, module, replace(units, starts=np.arange(len(units.labels) + 1)), **options
        )

    monkeypatch.setattr(dp_sgd, "class_clipper", of_rows)


@pytest.mark.slow
@pytest.mark.parametrize("plant", [no_clipping, noise_divided_by_the_batch, every_row_counted])
def test_a_planted_fault_is_caught_in_one_run(people, plant, monkeypatch):
    plant(monkeypatch)
    found = rc.audit(people, METHOD, **SMALL)
    assert not found
    assert str(found).startswith("FAILED")


@pytest.mark.slow
def test_a_fault_that_only_the_models_own_path_has_is_caught(halfspace, monkeypatch):
    real = clipping.dense_sum

    def unclipped(layers, inputs, labels, loss, _, **options):
        return real(layers, inputs, labels, loss, lambda squares: (torch.ones(len(squares)), None), **options)

    monkeypatch.setattr(clipping, "dense_sum", unclipped)
    found = rc.audit(halfspace, METHOD, **SMALL)
    assert not found
    assert "clips long" in str(found)


@pytest.mark.slow
def test_dp_ftrl_is_not_refuted_unless_its_noise_is_too_small(halfspace, monkeypatch):
    method, noises_of = rc.DPFTRL(epsilon=1, delta=1e-4, epochs=2, batch_size=100), private_steps.noises_of
    assert str(rc.audit(halfspace, method, **SMALL)).startswith("Not refuted")
    monkeypatch.setattr(private_steps, "noises_of", lambda *given: (n / 20 for n in noises_of(*given)))
    assert not rc.audit(halfspace, method, **SMALL)


def test_a_loops_result_is_refused_with_the_fix():
    x = np.random.default_rng(0).normal(size=(100, 2)).astype(np.float32)
    y = (x[:, 0] > 0).astype(np.int64)
    loop = rc.MeteredLoop(
        nn.Linear(2, 2), nn.CrossEntropyLoss(reduction="none"), x, y, batch_size=50, steps=1
    )
    list(loop)
    with pytest.raises(rc.InputError, match="Audit that module"):
        rc.audit(loop.certify(), members=(x, y), non_members=(-x, 1 - y))


def test_nan_scores_are_no_sign_of_privacy():
    (x, y), module = noisy_halfspace(200), nn.Linear(5, 2)
    module.register_forward_hook(lambda _, rows, scores: scores + (rows[0][:, :1] + 2).log())
    with pytest.raises(rc.InputError, match="NaN"):
        rc.audit(module, members=(x[:100], y[:100]), non_members=(x[100:], y[100:]))


@pytest.mark.slow
def test_repeated_trainings_catch_one_unit_that_is_counted_ten_times(halfspace, monkeypatch):
    def trials():
        found = rc.audit(halfspace, replace(METHOD, batch_size=600, epochs=1), trials=150, **SMALL)
        return found.to_dict()["tests"][1]

    sound, sample = trials(), Stream.poisson_sample
    assert sound["result"]["lower_bound"] < 1 < sound["control"]["lower_bound"]
    monkeypatch.setattr(Stream, "poisson_sample", lambda *a: np.concatenate([[0] * 9, sample(*a)]))
    assert trials()["result"]["lower_bound"] > 1


@pytest.mark.slow
@pytest.mark.parametrize("aggregator", ["gaussian", "confident"])
def test_pates_aggregator_passes_and_fails_with_a_tenth_of_its_noise(aggregator, monkeypatch):
    data, pool = rc.Dataset.from_arrays(*noisy_halfspace(4000)), noisy_halfspace(100, seed=1)[0]
    method = rc.PATE(epsilon=3, delta=1e-4, teachers=60, queries=10, aggregator=aggregator)
    found = rc.audit(data, method, public=pool, trials=400, shadows=4, seed=0)
    assert found.epsilon_lower_bound < 3 < found.control_lower_bound
    if aggregator == "gaussian":
        winners = aggregators.gaussian_winners
        monkeypatch.setattr(aggregators, "gaussian_winners", lambda v, sigma, s: winners(v, sigma / 10, s))
        assert not rc.audit(data, method, public=pool, trials=400, shadows=4, seed=0)


@pytest.mark.slow
def test_an_audit_that_cannot_refute_the_claim_says_so(halfspace):
    assert "NO POWER" in " ".join(str(rc.audit(halfspace, replace(METHOD, epsilon=30), **SMALL)).split())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"canaries": 10}, r"Give at least \d+"),
        ({"trials": 5}, r"Give at least \d+"),
        ({"rates": [0.001]}, "needs 1,000 non-members"),
        ({"shadows": 5}, "even number"),
        ({"members": ()}, "makes its own split"),
    ],
)
def test_bad_sizes_are_refused_with_the_number_needed(halfspace, options, message):
    with pytest.raises(rc.InputError, match=message):
        rc.audit(halfspace, METHOD, **options)


@pytest.mark.slow
def test_the_command_draws_curves_away_from_runs_and_exits_1_on_a_fault(
    patients, study, auto_result, tmp_path, capsys, monkeypatch
):
    shared = [str(patients), "--schema", str(study), "--shadows", "4", "--seed", "0"]
    assert main(["audit", "hold-out", *shared, "--out", str(tmp_path / "audit")]) == 0
    assert "for the data's owner only" in " ".join(capsys.readouterr().out.split())
    assert (tmp_path / "audit/roc.png").read_bytes().startswith(b"\x89PNG")
    auto_result.save(tmp_path / "run")
    for out in ("audit", "run", "run/inside"):
        assert main(["audit", "hold-out", *shared, "--out", str(tmp_path / out)]) == 2
    no_clipping(monkeypatch)
    budget = ["--epsilon", "1", "--delta", "1e-3", "--epochs", "2", "--canaries", "500", "--json"]
    assert main(["audit", "dp-sgd", *shared, *budget]) == 1
    found = json.loads(capsys.readouterr().out)
    assert min(found["epsilon_lower_bound"], found["control_lower_bound"]) > found["epsilon"] == 1
