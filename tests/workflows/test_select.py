import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from examples import PATIENTS_SCHEMA, edit_certificate, noisy_halfspace
from scipy import stats
from torch import nn

import riskcert as rc
from riskcert.cli import main
from riskcert.data.dataset import take_rows
from riskcert.errors import NoModelError
from riskcert.methods.private import dp_sgd
from riskcert.methods.private import search as private_search
from riskcert.methods.private.steps import PrivateSteps
from riskcert.randomness import Stream
from riskcert.workflows.ledger import Cost
from riskcert.workflows.pipeline.checkpoints import open_checkpoint

DATA = rc.Dataset.from_arrays(*noisy_halfspace(3000), classes=[0, 1])


def private(**settings):
    return rc.DPSGD(**{"epsilon": 3, "delta": 1e-5, "epochs": 5, "batch_size": 5000} | settings)


def test_a_search_shares_the_failure_budget(halfspace, tmp_path):
    result = rc.select(halfspace, [rc.Candidate(rc.HoldOut(steps=1), "mlp"), rc.HoldOut()], seed=0)
    evidence = result.certificate.evidence
    assert (evidence.search.winner, result.certificate.confidence) == (2, 0.95)
    assert evidence.budget.share("hold-out/error") == pytest.approx(0.02)
    result.save(tmp_path / "run")
    assert rc.check(tmp_path / "run", halfspace)
    edit_certificate(tmp_path / "run", lambda content: content["evidence"]["search"].update(candidates=3))
    assert "not shared" in rc.check(tmp_path / "run").problems[0]


@pytest.mark.parametrize(("count", "payment"), [(2, "composition"), (12, "random-trials")])
def test_a_private_search_keeps_to_its_budget_and_shows_only_the_winner(
    count, payment, monkeypatch, tmp_path, capsys
):
    ran, train = [], dp_sgd.GradientTrainer.train
    monkeypatch.setattr(
        dp_sgd.GradientTrainer,
        "train",
        lambda s, units, given: ran.append((s.descent, len(units))) or train(s, units, given),
    )
    result = rc.select(
        DATA,
        [private(learning_rate=0.5 + k) for k in range(count)],
        progress=True,
        seed=3,
        insecure_noise=True,
    )
    evidence = result.certificate.evidence
    (charged, *_) = mechanisms = evidence.privacy.training.mechanisms
    assert evidence.search.paid_by == payment
    assert 2.85 < evidence.privacy.training.epsilon(1e-5) <= 3
    assert {size for _, size in ran} == {3000 - 900 - 350}
    if payment == "composition":
        assert tuple(steps for steps, _ in ran) == mechanisms
    else:
        assert charged.mean == count
        assert all((steps,) in charged.trials for steps, _ in ran)
    assert capsys.readouterr().err == "search: running the trials\n"
    result.save(tmp_path / "run")
    assert rc.check(tmp_path / "run", DATA)


def test_a_trial_that_diverges_loses(monkeypatch):
    def train(trainer, *arguments, train=dp_sgd.GradientTrainer.train):
        if not trainer.settings.clip:
            raise NoModelError
        return train(trainer, *arguments)

    monkeypatch.setattr(dp_sgd.GradientTrainer, "train", train)
    assert rc.select(DATA, [private(), private(clip=1)]).certificate.evidence.search.winner == 2


def test_a_trial_that_raises_ends_the_search(monkeypatch):
    train = dp_sgd.GradientTrainer.train
    monkeypatch.setattr(
        dp_sgd.GradientTrainer, "train", lambda s, *a: train(s, *a) if s.settings.clip else {}["777"]
    )
    with pytest.raises(rc.InputError, match=r"Candidate 1 fails.*for its owner only"):
        rc.select(DATA, [private(), private(clip=1)])


@pytest.mark.parametrize("count", [2, 12])
def test_a_row_that_one_candidate_cannot_take_ends_the_search_whatever_is_picked(count):
    def net(size):
        return nn.Sequential(nn.Embedding(size, 2), nn.Flatten(), nn.Linear(4, 2))

    x = np.random.default_rng(0).integers(0, 10, (200, 2))
    x[0, 1] = 12
    data = rc.Dataset.from_arrays(x, x[:, 0] > 4, classes=[False, True])
    candidates = [rc.Candidate(private(epochs=1), net(10 if k == 1 else 20)) for k in range(count)]
    for seed in range(3):
        with pytest.raises(rc.InputError, match="Candidate 2 fails"):
            rc.select(data, candidates, seed=seed, insecure_noise=True)


def test_the_number_of_trials_is_geometric():
    """False-alarm rate: 1e-4."""
    stream = Stream.from_seed(0)
    counts = np.bincount(np.minimum([private_search.geometric_trials(5, stream) for _ in range(8000)], 15))[
        1:
    ]

    def fit_to(mean):
        expected = [*stats.geom.pmf(range(1, 15), 1 / mean), stats.geom.sf(14, 1 / mean)]
        return stats.chisquare(counts, 8000 * np.array(expected)).pvalue

    assert fit_to(5) > 1e-4 > fit_to(5.6)


@pytest.mark.parametrize("others", [rc.HoldOut(), private(epsilon=2), private(hold_out=0.5)])
def test_unlike_candidates_are_refused(others):
    with pytest.raises(rc.InputError, match=r"some are not|share one budget"):
        rc.select(DATA, [private(), others])


def test_a_search_says_when_no_candidate_uses_the_public_data(halfspace):
    with pytest.warns(rc.DataWarning, match="No candidate uses the public data"):
        rc.select(halfspace, [rc.HoldOut(steps=1)] * 2, public=noisy_halfspace(50, seed=9)[0], seed=0)


def test_a_search_says_once_that_unconfirmed_values_are_not_used(patients, tmp_path):
    (schema := tmp_path / "draft.toml").write_text("classes_from_data = true\n" + PATIENTS_SCHEMA)
    with pytest.warns(rc.DataWarning) as caught:
        rc.select(rc.read(patients, schema=schema), [rc.HoldOut(steps=1)] * 2, seed=0)
    assert sum("marked from_data" in str(warning.message) for warning in caught) == 1


def test_a_ledger_is_charged_before_training_and_once_for_a_resumed_run(tmp_path, monkeypatch):
    ledger, files = (
        rc.Ledger.create(tmp_path / "l.json", epsilon=5, delta=1e-4),
        {"checkpoint": tmp_path / "c"},
    )
    with monkeypatch.context() as patch:
        patch.setattr(dp_sgd.GradientTrainer, "train", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            rc.fit(DATA, private(), ledger=ledger, **files)
    assert ledger.spent == (3, 1e-5)
    rc.fit(DATA, private(), ledger=ledger, **files)
    with pytest.raises(rc.InputError, match="has 2 and 9e-05 left"):
        rc.fit(DATA, private(), ledger=tmp_path / "l.json")
    for method, seed in ((rc.HoldOut(), None), (private(epsilon=1), 0)):
        with pytest.raises(rc.InputError, match="not private, or has insecure noise"):
            rc.fit(DATA, method, ledger=ledger, seed=seed, insecure_noise=seed == 0)
    with pytest.raises(rc.InputError, match="same unit"):
        ledger.charge(0.1, 0, unit="patient")
    assert ledger.spent == (3, 1e-5)


def test_runs_at_once_never_pass_the_cap(tmp_path):
    rc.Ledger.create(path := tmp_path / "l.json", epsilon=0.7, delta=1e-5)
    with ThreadPoolExecutor(8) as pool:
        tries = [pool.submit(lambda: rc.Ledger(path).charge(0.1, 0)) for _ in range(20)]
    assert sum(done.exception() is None for done in tries) == len(rc.Ledger(path).charges) == 7
    path.write_text("{")
    with pytest.raises(rc.InputError, match="damaged"):
        rc.Ledger(path)


def test_check_gives_the_total_of_several_runs(tmp_path, capsys):
    runs = [str(tmp_path / name) for name in "abcd"]
    for run in runs:
        rc.fit(DATA, private(epsilon=1, hold_out=0)).save(run)
    assert main(["check", *runs, "--json"]) == 0
    total = json.loads(capsys.readouterr().out)
    assert (total["epsilon"], total["delta"]) == (4, 4e-5)
    assert 2 < total["planned_epsilon"] < 3


def test_a_copied_checkpoint_is_charged_again_and_a_typo_never(tmp_path):
    ledger = rc.Ledger.create(tmp_path / "l.json", epsilon=7, delta=1e-4)
    with pytest.raises(rc.InputError, match="no optimiser named"):
        rc.select(DATA, [private(), private(optimiser="adm")], ledger=ledger)
    rc.fit(DATA, private(), ledger=ledger, checkpoint=tmp_path / "c")
    (tmp_path / "copy").write_bytes((tmp_path / "c").read_bytes())
    for name, spent in (("c", 3), ("copy", 6)):
        rc.fit(DATA, private(), ledger=ledger, checkpoint=tmp_path / name)
        assert ledger.spent.epsilon == spent


def test_a_copy_from_mid_run_is_charged_again_even_if_it_resumes_first(tmp_path, monkeypatch):
    ledger, take = rc.Ledger.create(tmp_path / "l.json", epsilon=7, delta=1e-4), PrivateSteps.take

    def copy_and_stop(steps):
        if steps.charged == 1:
            (tmp_path / "copy").write_bytes((tmp_path / "c").read_bytes())
        if steps.charged == 4:
            raise KeyboardInterrupt
        take(steps)

    with monkeypatch.context() as patch:
        patch.setattr(PrivateSteps, "take", copy_and_stop)
        with pytest.raises(KeyboardInterrupt):
            rc.fit(DATA, private(), ledger=ledger, checkpoint=tmp_path / "c")
    for name in ("copy", "c"):
        rc.fit(DATA, private(), ledger=ledger, checkpoint=tmp_path / name)
        assert ledger.spent.epsilon == 6
    with pytest.raises(rc.InputError, match="Pass the ledger"):
        rc.fit(DATA, private(), checkpoint=tmp_path / "c")


def test_a_crash_between_the_checkpoint_and_the_ledger_costs_nothing(tmp_path):
    ledger = rc.Ledger.create(path := tmp_path / "l.json", epsilon=7, delta=1e-4)
    rc.fit(DATA, private(), ledger=ledger, checkpoint=tmp_path / "c")
    before = path.read_bytes()
    with open_checkpoint(tmp_path / "c") as checkpoint:
        checkpoint.charge_to(ledger, Cost.of(3, 1e-5, DATA, ""))
    path.write_bytes(before)
    rc.fit(DATA, private(), ledger=ledger, checkpoint=tmp_path / "c")
    assert ledger.spent.epsilon == 3


def test_clients_that_are_defined_differently_do_not_add(tmp_path, capsys):
    ledger, rows = rc.Ledger.create(tmp_path / "l.json", epsilon=9, delta=1e-3), np.arange(3000)
    method = rc.Federation(epsilon=1, delta=1e-5, algorithm="dp-fedavg", rounds=1)
    for name, wards in (("a", rows // 150), ("b", [f"ward {99 - ward}" for ward in rows // 150])):
        rc.federate(DATA, method, clients=wards, ledger=ledger).save(tmp_path / name)
    by_doctor = take_rows(DATA, np.argsort(rows % 20, kind="stable"))
    for data, others in ((DATA, rows % 20), (DATA, 20), (by_doctor, rows // 150)):
        with pytest.raises(rc.InputError, match="hold other rows"):
            rc.federate(data, method, clients=others, ledger=ledger)
    rc.federate(take_rows(DATA, rows[::-1]), method, clients=rows // 150, ledger=ledger)
    assert ledger.spent.epsilon == 3
    assert main(["check", str(tmp_path / "a"), str(tmp_path / "b"), "--json"]) == 0
    checked = json.loads(capsys.readouterr().out)
    assert (checked["epsilon"], "--vouch same-units" in checked["warnings"][0]) == (None, True)
    assert main(["check", str(tmp_path / "a"), str(tmp_path / "b"), "--vouch", "same-units", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["epsilon"] == 2


def test_unit_ids_that_group_rows_differently_are_refused_until_vouched_for(tmp_path):
    ledger, (x, y) = rc.Ledger.create(tmp_path / "l.json", epsilon=9, delta=1e-3), noisy_halfspace(400)
    first, second = (
        rc.Dataset.from_arrays(x, y, units=ids, classes=[0, 1])
        for ids in (np.arange(400) // 2, np.arange(400) % 200)
    )
    rc.fit(first, private(), ledger=ledger)
    with pytest.raises(rc.InputError, match="cannot confirm"):
        rc.fit(second, private(), ledger=ledger)
    assert ledger.spent.epsilon == 3
    assert main(["ledger", str(tmp_path / "l.json"), "--vouch", "same-units"]) == 0
    rc.fit(second, private(), ledger=ledger)
    assert (ledger.spent.epsilon, ledger.vouched) == (6, ("same-units",))


def test_a_loop_that_was_charged_to_a_ledger_resumes_only_with_it(tmp_path):
    ledger, (x, y) = rc.Ledger.create(tmp_path / "l.json", epsilon=9, delta=1e-3), noisy_halfspace(400)
    options = {"epsilon": 1, "delta": 1e-5, "steps": 2, "batch_size": 50, "checkpoint": tmp_path / "c"}

    def start(**paying):
        model = torch.nn.Linear(5, 2)
        rc.PrivateLoop(model, torch.nn.CrossEntropyLoss(reduction="none"), x, y, **options, **paying)

    start(ledger=ledger)
    with pytest.raises(rc.InputError, match="Pass the ledger"):
        start()
