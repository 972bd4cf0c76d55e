"""The usual losses, their ranges, and certificates of several at once."""

import json

import numpy as np
import pytest
import torch
from sklearn import metrics
from torch import nn

import riskcert as rc
from riskcert import losses
from riskcert.cli import main
from riskcert.engine.network.bounded_loss import BoundedLoss
from riskcert.theory.certificate.certificate import bound_parts

RANDOM = torch.Generator().manual_seed(0)
X, NEW = torch.randn(2, 600, 5, generator=RANDOM)
Y, NEW_Y = (X[:, 0] > 0).long(), (NEW[:, 0] > 0).long()
LOGITS, CLASSES = torch.randn(200, 6, generator=RANDOM), torch.randint(6, (200,), generator=RANDOM)
NATS = losses.Loss(
    lambda logits, y: losses.log_loss(4).function(logits, y) - 10, low=-10, high=-6, name="nats"
)
SEVERAL = [NATS, losses.brier(), losses.top_k(1)]
CROSS_ENTROPY = nn.CrossEntropyLoss(reduction="none")


def values(loss, outputs, targets):
    return loss.low + (loss.high - loss.low) * BoundedLoss.of(loss).of_rows(outputs, targets)[:, 0]


def linear(weight=3.0):
    model = nn.Linear(5, 2, bias=False)
    model.weight.data.zero_()[1, 0] = weight
    return model


def trained(loop, model):
    optimiser = torch.optim.SGD(model.parameters(), 0.5)
    for _ in loop:
        optimiser.step()
    return loop


def test_the_usual_losses_are_what_scikit_learn_computes():
    chances, yes = LOGITS.double().softmax(1), LOGITS.roll(1, 0) > 0
    expected = [
        (losses.top_k(3), LOGITS, CLASSES, 1 - metrics.top_k_accuracy_score(CLASSES, LOGITS, k=3)),
        (losses.log_loss(50), LOGITS, CLASSES, metrics.log_loss(CLASSES, chances)),
        (losses.brier(6), LOGITS, CLASSES, (chances - torch.eye(6)[CLASSES]).square().sum(1).mean()),
        (losses.brier(), X[:, 1:2], Y, metrics.brier_score_loss(Y, X[:, 1].sigmoid())),
        (losses.hamming(), LOGITS, yes, metrics.hamming_loss(yes, LOGITS > 0)),
        (losses.absolute_error(50), X[:, :1], X[:, 1], metrics.mean_absolute_error(X[:, 1], X[:, 0])),
        (losses.absolute_error(0.1), X[:, :2], X[:, :2] + 1, 0.1),
        (losses.log_loss(0.1), -9 * torch.eye(6)[CLASSES], CLASSES, 0.1),
    ]
    for loss, outputs, targets, mean in expected:
        assert values(loss, outputs, targets).mean() == pytest.approx(float(mean), abs=1e-6), loss.name


def test_token_error_is_a_mean_over_the_labels_that_count():
    logits = torch.eye(4)[torch.tensor([[1, 2, 3]] * 3)]
    labels = torch.tensor([[1, 2, 0], [-100, 1, 2], [-100] * 3])
    assert values(losses.token_error(), logits, labels) == pytest.approx([1 / 3, 1, 1])
    assert values(losses.token_error(shift=True), logits, labels) == pytest.approx([1, 0, 1])


@pytest.mark.parametrize(
    "loss", [losses.top_k(2), losses.log_loss(3), losses.brier(), losses.hamming(), losses.absolute_error(7)]
)
def test_nan_outputs_have_the_worst_loss(loss):
    assert values(loss, torch.full((4, 1), torch.nan), Y[:4]).tolist() == [loss.high] * 4


def test_a_model_that_ties_every_class_is_wrong():
    assert values(losses.top_k(5), torch.zeros(200, 6), CLASSES).all()


@pytest.mark.parametrize(
    ("loss", "targets", "message"),
    [
        (losses.brier, Y, "Call it"),
        ([], Y, "at least one"),
        ([lambda *_: 0, lambda *_: 1], Y, "a name for each"),
        ("brier", Y, "riskcert.losses"),
        (losses.brier(3), Y, r"brier\(classes=2\)"),
        (losses.top_k(1), Y + 1, "targets suit it"),
        (losses.hamming(), Y, "one target for each output"),
        (losses.token_error(shift=True), Y, "shifts labels"),
        (losses.Loss(lambda outputs, _: outputs[:, 1], low=-1, high=2), Y, "from -1 to 2"),
        (lambda outputs, _: outputs["hidden"], Y, "nothing else"),
    ],
)
def test_a_loss_that_cannot_be_certified_is_explained(loss, targets, message):
    with pytest.raises(rc.InputError, match=message):
        rc.certify((X, targets), linear(), loss=loss)


@pytest.mark.parametrize("high", [0, np.inf, np.nan, "1"])
def test_a_range_must_be_finite_and_rise(high):
    with pytest.raises(rc.InputError, match="range"):
        losses.Loss(min, high=high)


def test_a_float32_clamp_is_within_its_declared_range():
    assert values(losses.Loss(lambda x, _: x[:, 0].clamp(0, 0.1), high=0.1), X, Y).max() == 0.1


def test_each_of_several_losses_has_its_part_of_the_failure_budget():
    together = rc.certify((X, Y), linear(), loss=SEVERAL, confidence=0.97).certificate
    for loss in SEVERAL:
        alone = rc.certify((X, Y), linear(), loss=loss, confidence=0.99).certificate
        assert together.losses[loss.name].bound == pytest.approx(alone.error_bound)
        assert alone.claims.measured_error == pytest.approx(
            values(loss, linear()(X).detach(), Y).mean(), abs=1e-6
        )
    assert -10 < together.error_bound == together.losses["nats"].bound < -9.7
    assert sum(bound_parts(together).values()) == pytest.approx(together.error_bound)


def test_several_noisy_counts_share_the_epsilon():
    certificate = rc.certify((X, Y), linear(), loss=SEVERAL, epsilon=0.3).certificate
    assert [count.epsilon for count in certificate.evidence.saved.by_loss] == pytest.approx([0.1] * 3)
    assert max(spent.epsilon(0) for spent in certificate.evidence.spending()) == pytest.approx(0.3)


def by_loop(kind, **options):
    torch.manual_seed(0)
    loop = kind(model := nn.Linear(5, 2), CROSS_ENTROPY, X, Y, steps=10, batch_size=200, seed=0, **options)
    return trained(loop, model)


def by_fit(method):
    data = rc.Dataset.from_arrays(X, Y, classes=[0, 1])
    torch.manual_seed(0)
    return rc.fit(data, method, model=nn.Linear(5, 2), loss=SEVERAL, seed=0, insecure_noise=True), data


PRIVATE = {"epsilon": 4, "delta": 1e-5}
RUNS = {
    "hold-out": lambda: by_fit(rc.HoldOut()),
    "pac-bayes": lambda: by_fit(rc.PACBayes(prior="data-free", steps=20, draws=2)),
    "randomised": lambda: by_fit(rc.PACBayes(prior="data-free", steps=20, randomised=True)),
    "dp-sgd": lambda: by_fit(rc.DPSGD(**PRIVATE, epochs=2)),
    "metered loop": lambda: (by_loop(rc.MeteredLoop, meter=5).certify(loss=SEVERAL), (X, Y)),
    "private loop": lambda: (
        by_loop(rc.PrivateLoop, **PRIVATE, insecure_noise=True).certify(NEW, NEW_Y, loss=SEVERAL),
        None,
    ),
}
QUICK = ("hold-out", "metered loop")


@pytest.mark.parametrize("name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in RUNS])
def test_every_route_states_and_checks_several_losses_in_their_own_units(name, tmp_path):
    result, data = RUNS[name]()
    result.save(tmp_path)
    assert main(["check", str(tmp_path)]) == 0
    assert rc.check(tmp_path, data, model=nn.Linear(5, 2), loss=SEVERAL).problems == ()
    claims = result.certificate.losses
    assert list(claims) == [loss.name for loss in SEVERAL]
    assert all(one.low <= one.measured < one.bound < one.high for one in claims.values())
    assert all(one.error_bound <= -6 for one in result.certificate.claims.classes)


def test_a_metered_loop_pays_for_each_loss():
    one, three = (by_loop(rc.MeteredLoop, meter=5).certify(loss=loss) for loss in (NATS, SEVERAL))
    prices = [result.certificate.claims.routes[0].price for result in (one, three)]
    assert prices[1] - prices[0] == pytest.approx(np.log(3))


def test_check_counts_every_loss_again_and_needs_each_in_the_evidence(tmp_path):
    by_loop(rc.MeteredLoop, meter=5).certify(loss=SEVERAL).save(tmp_path)
    assert not rc.check(tmp_path, (X, Y), model=nn.Linear(5, 2), loss=[*SEVERAL[:2], losses.brier().function])
    with pytest.raises(rc.InputError, match="its ranges"):
        rc.check(tmp_path, (X, Y), model=nn.Linear(5, 2), loss=SEVERAL[::-1])
    stored = json.loads((path := tmp_path / "certificate.json").read_text())
    stored["evidence"]["routes"][0]["errors"]["other_losses"].pop()
    path.write_text(json.dumps(stored))
    assert "each named loss once" in rc.check(tmp_path).problems[0]


@pytest.mark.parametrize("epsilon", [None, 5])
def test_a_validation_is_refuted_by_any_of_the_losses(epsilon, tmp_path):
    both = [losses.Loss(lambda logits, _: 0 * logits[:, 0], name="nothing"), NATS]
    by_loop(rc.MeteredLoop, meter=5).certify(loss=both).save(tmp_path)
    options = {"model": nn.Linear(5, 2), "epsilon": epsilon, "seed": 0, "insecure_noise": True}
    assert not rc.validate(tmp_path, (NEW, NEW_Y), loss=both, **options).certificate.refutes_run
    retest = rc.validate(tmp_path, (NEW, 1 - NEW_Y), loss=both, **options).certificate.claims.retest
    assert (retest.verdict, retest.loss) == ("refuted", "nats")
    assert -10 < retest.stated < retest.lower < retest.upper < -6
    with pytest.raises(rc.InputError, match="same names, ranges"):
        rc.validate(
            tmp_path, (NEW, NEW_Y), loss=[both[0], losses.Loss(NATS.function, name="nats")], **options
        )


def test_a_run_that_states_its_privacy_alone_is_validated_on_any_losses(tmp_path):
    by_loop(rc.PrivateLoop, **PRIVATE, insecure_noise=True).certify().save(tmp_path)
    new = (NEW[:500], NEW_Y[:500])
    validated = rc.validate(tmp_path, new, model=nn.Linear(5, 2), loss=SEVERAL)
    assert -10 < validated.certificate.losses["nats"].bound < -9
    assert "'Brier score'" in str(validated)


def test_several_losses_need_a_private_run_to_have_a_hold_out():
    with pytest.raises(rc.InputError, match="needs a hold-out"):
        by_fit(rc.DPSGD(**PRIVATE, hold_out=0))


class InADict(nn.Linear):
    def forward(self, inputs):
        return {"logits": super().forward(inputs)}


@pytest.mark.parametrize("read", [lambda logits: logits, lambda outputs: outputs["logits"]])
def test_one_function_serves_as_the_training_loss_and_the_certified_one(read):
    def chance_of_error(outputs, labels):
        return 1 - (-CROSS_ENTROPY(read(outputs), labels)).exp()

    torch.manual_seed(0)
    loop = rc.MeteredLoop(
        model := InADict(5, 2), chance_of_error, X, Y, meter=9, steps=9, batch_size=300, seed=0
    )
    measured = trained(loop, model).certify(loss=chance_of_error).certificate.claims.measured_error
    assert measured == pytest.approx(1 - model(X)["logits"].softmax(1)[range(600), Y].mean().item(), abs=1e-6)
    assert measured < 0.45


def test_the_summary_and_the_page_give_each_bound_in_its_own_units(tmp_path):
    result = by_fit(rc.HoldOut())[0]
    result.save(tmp_path)
    summary, page = " ".join(str(result).split()), (tmp_path / "report.html").read_text()
    assert summary.count("%") == 1  # the confidence
    for claim in result.certificate.losses.values():
        stated = f"{np.ceil(claim.bound * 1e4) / 1e4:.4f}"
        assert f"{claim.name!r} loss of at most {stated}" in summary
        (tmp_path / "report.html").write_text(page.replace(stated, "0.0001"))
        assert not rc.check(tmp_path)
