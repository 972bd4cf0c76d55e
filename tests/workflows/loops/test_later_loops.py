"""A private loop that goes on from another adds its cost, and one with no hold-out states its privacy."""

import copy
import itertools
import json

import numpy as np
import pytest
import torch
from examples import noisy_halfspace
from torch import nn

import riskcert as rc
from riskcert.cli import main

LOSS = nn.CrossEntropyLoss(reduction="none")
ALL_X, ALL_Y = map(torch.as_tensor, noisy_halfspace(700))
X, Y, HELD_OUT = ALL_X[:400], ALL_Y[:400].long(), (ALL_X[400:], ALL_Y[400:].long())


def private(model, data=(X, Y), loss=LOSS, **options):
    settings = {"epsilon": 2, "delta": 1e-4, "steps": 4, "batch_size": 400} | options
    return rc.PrivateLoop(model, loss, *data, **settings)


def trained(model, *data, steps_now=None, **options):
    loop, optimiser = private(model, *data, **options), torch.optim.SGD(model.parameters(), 1)
    for _ in itertools.islice(loop, steps_now):
        optimiser.step()
    return loop


def test_later_loops_add_up_in_the_epsilon_the_ledger_and_the_certificate(tmp_path):
    model, ledger = nn.Linear(5, 2), rc.Ledger.create(tmp_path / "ledger", epsilon=4, delta=1e-3)
    first = trained(model, ledger=ledger, pretrained=True)
    first.certify(HELD_OUT)
    trained(model, epsilon=1, ledger=ledger, steps_now=1)  # stopped early, and paid for in full
    third = private(model, epsilon=0.5, ledger=ledger)
    assert (third.epsilon, third.delta) == (3, 3e-4)
    list(third)
    assert third.epsilon == third.total_epsilon == pytest.approx(3.5, abs=0.01)
    assert third.guarantee.epsilon(third.delta) < third.epsilon
    certificate = (result := third.certify(HELD_OUT)).certificate
    assert "Loop 3 took 4 noisy steps" in str(result)
    assert (certificate.epsilon, certificate.delta) == ledger.spent == (3.5, 3e-4)
    assert len(certificate.evidence.privacy.training.mechanisms) == 3
    assert sum(certificate.evidence.noisy_route.count_epsilons()) <= 0.5
    assert certificate.evidence.vouched == ("pretrained",)
    with pytest.raises(rc.InputError, match="later loop"):
        _ = first.epsilon
    with pytest.raises(rc.InputError, match="no prior"):
        rc.certify_posterior(model, prior=third, scale=0.1, prior_scale=0.1, draws=1)


@pytest.mark.parametrize("reruns_first", [False, True])
def test_a_checkpoint_keeps_the_earlier_cost_for_another_process(tmp_path, reruns_first):
    trained(model := nn.Linear(5, 2), checkpoint=tmp_path / "first")
    trained(model, epsilon=1, checkpoint=tmp_path / "second", steps_now=2)
    restarted = copy.deepcopy(model)
    if reruns_first:
        trained(restarted, checkpoint=tmp_path / "first")
    assert trained(restarted, epsilon=1, checkpoint=tmp_path / "second").certify().certificate.epsilon == 3
    assert trained(restarted, epsilon=1).certify().certificate.epsilon == 4


def test_a_loop_that_an_earlier_script_finished_is_paid_for_once(tmp_path):
    for steps_now in (2, None):
        trained(model := nn.Linear(5, 2), checkpoint=tmp_path / "steps", steps_now=steps_now)
    trained(restarted := copy.deepcopy(model), checkpoint=tmp_path / "steps")
    for each in (model, restarted):
        assert trained(each, epsilon=1, pretrained=True).certify().certificate.epsilon == 3


def test_a_restored_checkpoint_is_not_paid_for_by_its_copy(tmp_path):
    trained(model := nn.Linear(5, 2), checkpoint=(file := tmp_path / "steps"), steps_now=1)
    saved = file.read_bytes()
    trained(model, checkpoint=file)
    file.write_bytes(saved)
    for options in ({"checkpoint": file}, {}):
        with pytest.raises(rc.InputError, match="earlier loop"):
            trained(model, **options)


@pytest.mark.parametrize(
    ("first", "data"),
    [
        ({"seed": 0, "insecure_noise": True}, (X, Y)),
        ({"units": np.arange(400) // 2}, (X, Y)),
        ({}, (X[:300], Y[:300])),
    ],
)
def test_costs_that_do_not_add_are_still_refused(first, data):
    trained(model := nn.Linear(5, 2), **first)
    with pytest.raises(rc.InputError, match="earlier loop"):
        private(model, data, pretrained=True)


@pytest.mark.parametrize("when", ["in the last turn", "between the loops", "before the first step"])
def test_a_step_with_no_noise_is_not_paid_for_by_either_loop(when):
    def slip():
        LOSS(model(X), Y).mean().backward()
        torch.optim.SGD(model.parameters(), 1).step()

    def script():
        trained(model)
        for _ in private(model):
            if when == "in the last turn":
                slip()
            break
        if when == "between the loops":
            slip()
        loop = private(model, pretrained=True)
        if when == "before the first step":
            model.bias.data += 1
        list(loop)

    model = nn.Linear(5, 2)
    with pytest.raises(rc.InputError, match="earlier loop"):
        script()


def test_deltas_may_not_add_up_to_more_than_one_in_the_units():
    trained(model := nn.Linear(5, 2), delta=2e-3)
    with pytest.raises(rc.InputError, match="delta adds up"):
        private(model, delta=2e-3)


def test_a_run_with_no_hold_out_states_its_privacy_alone(tmp_path, capsys):
    loop, run = trained(model := nn.Linear(5, 2)), tmp_path / "run"
    loop.certify().save(run)
    result = rc.load(run, model=nn.Linear(5, 2))
    certificate = result.certificate
    assert (certificate.error_bound, certificate.claims.measured_error) == (None, None)
    assert (certificate.epsilon, certificate.delta) == (2, 1e-4)
    assert (result.predict(X) == model(X).argmax(1).numpy()).all()
    assert {"independent-units", "separate-hold-out"}.isdisjoint(a.name for a in certificate.assumptions)
    assert rc.check(run)
    loop.certify(HELD_OUT).save(tmp_path / "counted")  # the counts were not used up
    for line in (
        f"check {run}",
        f"check {run} {tmp_path}/counted",
        f"report {run} {tmp_path}/counted --out {tmp_path}/both.html",
    ):
        assert main(line.split()) == 0
    for text in (
        str(result),
        result._repr_html_(),
        (run / "report.html").read_text(),
        capsys.readouterr().out,
    ):
        assert "no claim about how often" in " ".join(text.split())
        assert "epsilon 2 and delta 0.0001" in " ".join(text.split())
        assert not any(words in text for words in ("confidence", "wrong on at most", "vacuous", "Certified"))

    later = rc.validate(run, HELD_OUT, model=nn.Linear(5, 2)).certificate
    assert later.claims.measured_error == pytest.approx(
        (model(HELD_OUT[0]).argmax(1) != HELD_OUT[1]).double().mean()
    )
    assert (later.files, later.claims.retest) == (certificate.files, None)
    with pytest.raises(rc.InputError, match="run's own people"):
        rc.validate(run, (X, Y), model=nn.Linear(5, 2))


@pytest.mark.parametrize(("part", "change"), [("claims", {"error_bound": 0.1}), ("claims", {"epsilon": 1.0})])
def test_no_claim_can_be_written_into_such_a_run(tmp_path, part, change):
    trained(nn.Linear(5, 2)).certify().save(tmp_path / "run")
    stored = json.loads((file := tmp_path / "run" / "certificate.json").read_text())
    file.write_text(json.dumps(stored | {part: stored[part] | change}))
    assert next(iter(change)) in rc.check(tmp_path / "run").problems[0]


def test_such_a_run_may_have_no_classes_and_be_validated_by_any_loss(tmp_path):
    def gap(outputs, targets):
        return (outputs[:, 0] - targets).abs().clamp(max=1)

    loop = trained(model := nn.Linear(5, 1), (X, X[:, 0]), gap)
    with pytest.raises(rc.InputError, match="held-out rows"):
        loop.certify(loss=gap)
    (result := loop.certify()).save(tmp_path / "run")
    assert result.predict(X) == pytest.approx(model(X).detach().numpy(), abs=1e-5)
    later = rc.validate(tmp_path / "run", (HELD_OUT[0], HELD_OUT[0][:, 0]), model=model, loss=gap)
    assert later.certificate.evidence.model.loss == "gap"
