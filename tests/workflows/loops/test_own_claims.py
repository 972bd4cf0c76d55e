"""A user's own training makes the claims about risk that `fit` does, and its run can be validated."""

import copy

import numpy as np
import pytest
import torch
from examples import noisy_halfspace
from torch import nn

import riskcert as rc

LOSS = nn.CrossEntropyLoss(reduction="none")


def rows(count, seed):
    return tuple(map(torch.tensor, noisy_halfspace(count, seed=seed)))


def trained(kind, model, x, y, **options):
    loop = kind(model, LOSS, x, y, steps=30, batch_size=300, seed=0, **options)
    optimiser = torch.optim.SGD(model.parameters(), 0.5)
    for _ in loop:
        optimiser.step()
    return loop


def certified(way, model, **claims):
    x, y = rows(3000, 0)
    claims |= {"columns": {"side": np.where(x[:, 1] > 0, "left", "right")}}
    if way == "private":
        loop = trained(rc.PrivateLoop, model, *rows(3000, 1), epsilon=3, delta=1e-5, insecure_noise=True)
        return loop.certify(x, y, **claims)
    loop = trained(rc.MeteredLoop, model, x, y, meter=10)
    if way == "metered":
        return loop.certify(**claims)
    return rc.certify_posterior(model, prior=loop, scale=0.01, prior_scale=0.01, draws=2, seed=0, **claims)


@pytest.mark.filterwarnings("ignore:The groups' counts were not made again")
@pytest.mark.parametrize("way", ["private", "metered", "posterior"])
def test_a_loop_meets_its_goal_on_new_rows_and_is_validated(way, tmp_path):
    """The claims hold with a chance of 0.95, and the seeds are fixed."""
    model, (x, y) = nn.Linear(5, 2), rows(20_000, 2)
    result = certified(way, model, sensitivity=0.8, by={"side": ["left", "right"]}, card={"use": "Triage."})
    risk, flagged = result.certificate.risk, result.predict(x) == 1
    assert 0.8 <= risk.sensitivity <= flagged[y == 1].mean()
    assert 0.3 < risk.specificity <= 1 - flagged[y == 0].mean()
    assert [group.level for group in risk.groups] == ["left", "right"]
    assert (flagged == (result.predict_proba(x)[:, 1] >= risk.threshold)).all()

    result.save(tmp_path)
    assert rc.check(tmp_path, None if way == "private" else rows(3000, 0), model=model).problems == ()
    later = rc.validate(tmp_path, (x[:4000], y[:4000]), model=model).certificate
    assert (later.goal, later.risk.threshold) == ("confirmed", risk.threshold)
    with pytest.raises(rc.InputError, match=r"run's own|as many units"):
        rc.validate(tmp_path, rows(3000, 1) if way == "private" else rows(2000, 0), model=model)


def test_certify_makes_claims_about_a_module_on_tensors_unless_it_gives_probabilities():
    model, (x, y) = nn.Linear(5, 2), rows(1000, 3)
    trained(rc.MeteredLoop, model, *rows(3000, 0))
    assert rc.certify((x, y), model, sensitivity=0.8).certificate.risk.specificity > 0.5
    with pytest.raises(rc.InputError, match="softmax"):
        rc.certify((x, y), nn.Sequential(copy.deepcopy(model), nn.Softmax(1)), sensitivity=0.8)


def test_a_named_loss_is_validated_by_that_loss(tmp_path):
    def brier(logits, labels):
        return (logits.softmax(1)[:, 1] - labels).square()

    loop = trained(rc.MeteredLoop, model := nn.Linear(5, 2), *rows(3000, 0))
    with pytest.raises(rc.InputError, match="right and wrong answers"):
        loop.certify(loss=brier, positive=1)
    loop.certify(loss=brier).save(tmp_path)
    x, y = rows(1000, 1)
    claims = rc.validate(tmp_path, (x, y), model=model, loss=brier).certificate.claims
    assert claims.measured_error == pytest.approx(brier(model(x), y).mean().item(), abs=1e-4)
    with pytest.raises(rc.InputError, match="Give loss="):
        rc.validate(tmp_path, (x, y), model=model)
    with pytest.raises(rc.InputError, match="named loss is 'brier'"):
        rc.validate(tmp_path, (x, y), model=model, loss={"other": brier})


@pytest.mark.parametrize("way", ["metered", "posterior", "validate"])
def test_groups_stay_with_their_rows_when_the_units_are_interleaved(way, tmp_path):
    """One group's labels are coin tosses, and the other's are easy. No goal is set."""

    def study(seed):
        (x, y), rng = rows(4000, seed), np.random.default_rng(seed)
        is_toss = x[:, 1] > 0
        y = torch.where(is_toss, torch.tensor(rng.integers(0, 2, 4000)), (x[:, 0] > 0).long())
        groups = {"by": {"g": ["toss", "easy"]}, "columns": {"g": np.where(is_toss, "toss", "easy")}}
        return x, y, rng.permutation(4000) // 2 + 4000 * seed, groups

    model, (x, y, ids, groups) = nn.Linear(5, 2), study(0)
    loop = trained(rc.MeteredLoop, model, x, y, meter=10, units=ids)
    if way == "posterior":
        result = rc.certify_posterior(model, prior=loop, scale=0.01, prior_scale=0.01, draws=2, **groups)
    else:
        result = loop.certify(**groups)
        result.save(tmp_path)
        with pytest.warns(rc.DataWarning, match="groups' counts were not made again"):
            assert rc.check(tmp_path, (x, y), model=model)
    if way == "validate":
        x, y, ids, groups = study(1)
        result = rc.validate(tmp_path, (x, y), model=model, units=ids, **groups)
    toss, easy = (group.sensitivity + group.specificity for group in result.certificate.risk.groups)
    assert toss < 1 < 1.4 < easy


def test_an_id_is_never_passed_over(tmp_path):
    loop = trained(rc.MeteredLoop, model := nn.Linear(5, 2), *rows(3000, 0))
    with pytest.raises(rc.InputError, match=r"'patient_id'.*units="):
        loop.certify(positive=1, columns={"patient_id": np.arange(3000) // 20})
    loop.certify().save(tmp_path / "loop")
    with pytest.raises(rc.InputError, match="Give the ids as units="):
        rc.validate(tmp_path / "loop", rows(500, 1), model=model, unit="household")
    answers = {"y": [0, 1] * 50, "prediction": [0, 1] * 50}
    rc.certify(answers, target="y").save(tmp_path / "outside")
    with pytest.raises(rc.InputError, match="Name a column with unit="):
        rc.validate(tmp_path / "outside", answers, units=np.arange(100) // 10)


def test_a_loops_run_with_no_traces_needs_the_owners_word(tmp_path, monkeypatch):
    monkeypatch.setattr("riskcert.workflows.loops.own_data.traces_of", lambda *_: {})
    trained(rc.MeteredLoop, model := nn.Linear(5, 2), *rows(3000, 0)).certify().save(tmp_path)
    with pytest.raises(rc.InputError, match="other-people"):
        rc.validate(tmp_path, rows(1500, 0), model=model)
    assert rc.validate(tmp_path, rows(1500, 1), model=model, vouch="other-people").certificate.units == 1500


def test_exact_claims_about_risk_refuse_scores_that_are_nan():
    class Root(nn.Linear):
        def forward(self, x):
            return super().forward((x + 3).sqrt())

    with pytest.raises(rc.InputError, match="scores are NaN"):
        rc.certify(rows(3000, 0), Root(5, 2), sensitivity=0.8)
