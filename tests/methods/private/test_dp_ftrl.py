import numpy as np
import pytest
import torch
from examples import edit_certificate, noisy_halfspace
from torch import nn

import riskcert as rc
from riskcert.engine.clipping.clipper import Clipper
from riskcert.engine.clipping.objective import Examples
from riskcert.methods.private import dp_sgd
from riskcert.methods.private.steps import PrivateSteps
from riskcert.randomness import Stream
from riskcert.theory.privacy.calibration import calibrated_turns

BUDGET = {"epsilon": 3, "delta": 1e-4, "epochs": 3}


@pytest.mark.parametrize("noise", ["tree", "banded", "buffered"])
def test_it_learns_and_spends_nearly_all_its_budget(noise, halfspace, tmp_path):
    result = rc.fit(halfspace, rc.DPFTRL(**BUDGET, noise=noise), seed=0, insecure_noise=True)
    assert result.certificate.error_bound < 0.3
    assert 2.98 < result.certificate.evidence.privacy.training.epsilon(1e-4) <= 3
    result.save(tmp_path / "run")
    assert rc.check(tmp_path / "run")

    def more_turns(content):
        content["evidence"]["privacy"]["training"]["mechanisms"][0]["batches"] //= 2

    edit_certificate(tmp_path / "run", more_turns)
    assert "spends an epsilon" in rc.check(tmp_path / "run").problems[0]


def test_the_first_steps_noise_has_the_charged_size():
    """The variance of 40,000 draws is within 4%, with a false-alarm rate below 1e-7."""
    model, steps = nn.Linear(200, 200, bias=False), calibrated_turns(1, 1e-5, 4, 8, "banded")
    examples = Examples.of(torch.zeros(20, 200), torch.zeros(20))
    clipper = Clipper(model, lambda outputs, _: outputs.sum(1), examples, np.arange(21))
    PrivateSteps(clipper, 0.3, steps, Stream.from_seed(0)).take()
    assert float(model.weight.grad.var()) == pytest.approx((0.3 * steps.noise_multiplier / 5) ** 2, rel=0.04)


@pytest.mark.parametrize("keep_order", [True, False])
def test_every_unit_keeps_its_turn(keep_order, monkeypatch):
    x, y = noisy_halfspace(200)
    x[:, 1], seen, make = np.arange(200), [], dp_sgd.class_clipper

    def watched(network, module, units):
        clipper = make(network, module, units)
        real = clipper.sum
        clipper.sum = lambda batch, *rest: seen.append(units.inputs[batch, 1].tolist()) or real(batch, *rest)
        return clipper

    monkeypatch.setattr(dp_sgd, "class_clipper", lambda *given, **_: watched(*given))
    result = rc.fit(
        rc.Dataset.from_arrays(x, y, classes=[0, 1]),
        rc.DPFTRL(**BUDGET, batch_size=30, keep_order=keep_order),
        seed=0,
        insecure_noise=True,
    )
    assert (
        "public-order" in [assumption.name for assumption in result.certificate.assumptions]
    ) == keep_order
    epoch = [unit for batch in seen[:5] for unit in batch]
    assert seen == 3 * seen[:5]
    assert len(set(epoch)) == len(epoch) == 140
    assert (epoch == sorted(epoch)) == keep_order


def test_it_needs_no_hold_out_and_can_be_searched(halfspace):
    assert rc.fit(halfspace, rc.DPFTRL(**BUDGET, hold_out=0)).certificate.units == 600
    found = rc.select(halfspace, [rc.DPFTRL(**BUDGET), rc.DPFTRL(**BUDGET, noise="tree")]).certificate
    assert (found.epsilon, found.evidence.method) == (3, "dp-ftrl")


def test_refusals(halfspace, tmp_path):
    with pytest.raises(rc.InputError, match="Only dp-sgd keeps a checkpoint"):
        rc.fit(halfspace, rc.DPFTRL(**BUDGET), checkpoint=tmp_path / "checkpoint")
    with pytest.raises(rc.InputError, match="setting of banded noise"):
        rc.DPFTRL(**BUDGET, bands=4)
    with pytest.raises(rc.InputError, match="needs a random order"):
        rc.DPFTRL(**BUDGET, keep_order=True, hold_out=0)
    with pytest.raises(rc.InputError, match="noise is 'pink'"):
        rc.DPFTRL(**BUDGET, noise="pink")
