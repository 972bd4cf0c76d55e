"""Certificates for a user's own training: they save, load and check, and refuse what they see is void."""

import copy
import dataclasses
import doctest
import inspect
import itertools
import pickle
import traceback

import numpy as np
import pytest
import torch
from examples import noisy_halfspace
from torch import nn
from torch.utils.data import Subset, TensorDataset, random_split

import riskcert as rc
from riskcert.cli import main
from riskcert.theory.bounds.transcript import transcript_bound
from riskcert.workflows.pipeline.checkpoints import open_checkpoint

LOSS = nn.CrossEntropyLoss(reduction="none")
X, Y = map(torch.as_tensor, noisy_halfspace(3000, flip=0.05))
Y = Y.long()
TRAIN, HELD_OUT = (TensorDataset(X[rows], Y[rows]) for rows in (slice(2000), slice(2000, None)))


class Named(nn.Module):
    """It takes its inputs by name, and would read any label that it was shown."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(5, 2)

    def forward(self, values, mask, labels=None):
        logits = self.layer(values * mask)
        return {"logits": logits if labels is None else logits + 99 * nn.functional.one_hot(labels, 2)}


def brier(outputs, labels):
    return (outputs.softmax(1)[:, 1] - labels) ** 2


def fresh():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 2))


def trained(loop, model, steps=None):
    optimiser = torch.optim.SGD(model.parameters(), 0.5)
    for _ in itertools.islice(loop, steps):
        optimiser.step()
    return loop


def private(model, data=TRAIN, loss=LOSS, **options):
    return rc.PrivateLoop(
        model, loss, data, **{"epsilon": 2, "delta": 1e-5, "steps": 20, "batch_size": 100} | options
    )


def metered(model, data=(X, Y), loss=LOSS, **options):
    return rc.MeteredLoop(
        model, loss, *data, **{"meter": 10, "steps": 20, "batch_size": 300, "seed": 0} | options
    )


def round_trip(result, folder, model, data=None, **options):
    result.save(run := folder / "run")
    assert main(["check", str(run)]) == main(["report", str(run)]) == 0
    assert rc.check(run, data, model=model, **options).problems == ()
    loaded = rc.load(run, model=model)
    assert loaded.certificate == result.certificate
    return loaded


def test_a_private_loop_certifies_once_with_its_whole_guarantee(tmp_path):
    loop = trained(private(model := fresh(), epsilon=None, noise_multiplier=1.0), model, 15)
    result = round_trip(loop.certify(HELD_OUT), tmp_path, fresh())
    certificate = result.certificate
    assert (result.predict(X) == model(X).argmax(1).numpy()).all()
    assert (result.predict(HELD_OUT) != Y[2000:].numpy()).mean() - 0.02 < certificate.error_bound < 0.2
    assert (certificate.units, certificate.evidence.data.fingerprint) == (1000, None)
    assert loop.epsilon < loop.total_epsilon <= certificate.epsilon < 1.001 * loop.total_epsilon
    with pytest.raises(rc.InputError, match="already published"):
        loop.certify(HELD_OUT)


@pytest.mark.slow
def test_a_restarted_private_loop_does_not_publish_again(tmp_path):
    trained(private(model := fresh(), checkpoint=tmp_path / "steps"), model, 10).certify(HELD_OUT)
    with pytest.raises(rc.InputError, match="already published"):
        trained(private(model, checkpoint=tmp_path / "steps"), model).certify(HELD_OUT)


@pytest.mark.parametrize("held_out", [Subset(TRAIN, range(5)), (X[1000:], Y[1000:])])
def test_held_out_rows_that_trained_the_model_are_refused_and_nothing_is_spent(held_out):
    loop = trained(private(model := fresh()), model)
    with pytest.raises(rc.InputError, match=r"rows of the training one|are the run's own"):
        loop.certify(held_out)
    assert loop.certify(HELD_OUT).certificate.epsilon == 2


def test_a_metered_loops_bound_is_the_formulas_at_its_measured_meter(tmp_path):
    loop = trained(metered(model := fresh()), model)
    certificate = round_trip(
        loop.certify(confidence=0.9, per_class=False), tmp_path, fresh(), (X, Y)
    ).certificate
    origin, error = certificate.evidence.saved.origin, (model(X).argmax(1) != Y).double().mean().item()
    prices = (rc.theory.metered_price(m, origin.tilt, 0.1, 2) for m in (origin.meter, origin.planned_meter))
    assert certificate.error_bound == pytest.approx(transcript_bound(error, 3000, *prices))
    assert (certificate.error_bound < 0.15, 3 < origin.meter < 20) == (True, True)
    assert {"own-loop", "planned-stop"} <= {assumption.name for assumption in certificate.assumptions}
    assert not rc.check(tmp_path / "run", (X.flip(0), Y.flip(0)), model=fresh())
    with pytest.raises(rc.InputError, match="other scores"):
        rc.load(tmp_path / "run", model=nn.Sequential(nn.Linear(5, 2), nn.Tanh()))


def test_a_metered_gradient_estimates_the_mean_clipped_gradient():
    next(iter(metered(model := fresh(), meter=1e5, steps=1, batch_size=3000, clip=0.5)))
    exact = rc.clipped_gradient_sum(model, LOSS, X, Y, 0.5)["0.weight"] / 3000
    assert torch.allclose(model[0].weight.grad, exact, atol=1e-3)


def test_an_early_stop_needs_its_owners_word_and_is_then_free_and_ends_the_loop():
    loop = trained(metered(model := fresh()), model, 5)
    with pytest.raises(rc.InputError, match=r'stopped after 5 of its 20.*vouch="early-stop"'):
        loop.certify()
    evidence = loop.certify(vouch="early-stop").certificate.evidence
    assert (evidence.saved.origin.rivals, evidence.vouched, evidence.warnings) == (2, ("early-stop",), ())
    posterior = rc.certify_posterior(model, scale=0.1, prior=loop, prior_scale=0.1, draws=1, seed=0)
    assert posterior.certificate.evidence.vouched == ("early-stop",)
    with pytest.raises(rc.InputError, match="has been certified"):
        list(loop)
    model[0].bias.data += 1
    with pytest.raises(rc.InputError, match="changed since"):
        loop.certify()


@pytest.mark.parametrize("make", [private, metered])
@pytest.mark.parametrize("slip", ["backward", "statistics", "frozen"])
def test_a_model_that_something_else_moved_is_refused(make, slip):
    model = nn.Sequential(nn.BatchNorm1d(5).requires_grad_(False), nn.Linear(5, 2)).eval()
    loop = trained(make(model, steps=2), model)
    if slip == "backward":
        LOSS(model(X), Y).mean().backward()
        torch.optim.SGD(model.parameters(), 0.1).step()
    elif slip == "statistics":
        model.train()(X)
    else:
        model[0].bias.data += X.mean(0)
    with pytest.raises(rc.InputError, match="with no noise"):
        loop.certify(*[HELD_OUT] * (make is private))


def test_a_model_is_never_shown_the_labels_that_it_is_counted_on():
    rows = {"values": X, "mask": torch.ones(3000, 5), "labels": torch.randint(2, (3000,))}
    loop = metered(
        model := Named(), (rows,), lambda outputs, labels: LOSS(outputs["logits"], labels), steps=2
    )
    assert trained(loop, model).certify().certificate.error_bound > 0.5


def test_a_regression_loss_is_certified_by_name_and_one_out_of_range_is_an_error(tmp_path):
    def clipped_error(outputs, targets):
        return (outputs[:, 0] - targets).abs().clamp(max=1)

    model, data = nn.Linear(5, 1), (X, X[:, 0] / 2)
    loop = trained(metered(model, data, lambda outputs, targets: (outputs[:, 0] - targets) ** 2 / 4), model)
    with pytest.raises(rc.InputError, match="give a loss"):
        loop.certify()
    with pytest.raises(rc.InputError, match="from 0 to 1"):
        loop.certify(loss=lambda outputs, targets: outputs[:, 0] - targets)
    result = round_trip(loop.certify(loss=clipped_error), tmp_path, model, data, loss=clipped_error)
    assert result.certificate.claims.measured_error == pytest.approx(
        clipped_error(model(X), data[1]).mean().item(), abs=1e-6
    )
    assert "mean 'clipped_error' loss of at most" in str(result)
    assert result.predict(X) == pytest.approx(model(X).detach().numpy(), abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    [
        rc.HoldOut(),
        rc.PACBayes(prior="private", steps=20, draws=2),
        rc.DPSGD(epsilon=2, delta=1e-5, epochs=3),
    ],
    ids=lambda m: m.name,
)
def test_fit_certifies_a_named_loss_of_a_module_that_takes_a_dict(method, tmp_path):
    named = {"values": X, "mask": torch.ones(3000, 5).long()}
    data = rc.Dataset.from_arrays(named, Y, classes=[0, 1])
    result = rc.fit(data, method, model=Named(), loss={"Brier": brier}, seed=0)
    result = round_trip(result, tmp_path, Named(), data, loss=brier)
    true = ((result.predict_proba(named)[:, 1] - Y.numpy()) ** 2).mean()
    assert true - 0.01 < result.certificate.error_bound < true + 0.08
    assert (result.certificate.evidence.model.loss, result.certificate.claims.baseline_error) == (
        "Brier",
        None,
    )


@pytest.mark.parametrize(
    "make",
    [lambda f: rc.HoldOut(train=f), lambda f: rc.PACBayes(prior=rc.SplitPrior(train=f), steps=20, draws=2)],
)
def test_a_training_function_gets_only_the_units_that_are_not_counted(make):
    def memorise(module, inputs, labels):
        seen.append(len(inputs.untyped_storage()) // inputs[0].nbytes)
        module.weight.data[1] = (2.0 * labels - 1) @ inputs

    seen, labels = [], np.random.default_rng(0).integers(2, size=300)
    model = nn.Linear(300, 2, bias=False)
    certificate = rc.fit(
        rc.Dataset.from_arrays(9 * np.eye(300), labels), make(memorise), model=model, seed=0
    ).certificate
    assert seen == [300 - certificate.units]
    assert certificate.error_bound > 0.5
    assert "own-function" in {assumption.name for assumption in certificate.assumptions}


def test_the_built_in_trainer_takes_a_rate_and_an_optimiser_and_a_users_error_keeps_its_cause():
    data, model = rc.Dataset.from_arrays(X, Y), fresh()
    slow = rc.fit(data, rc.HoldOut(optimiser="sgd", learning_rate=1e-9, steps=5), model=model)
    assert slow.predict_proba(X) == pytest.approx(model(X).softmax(1).detach().numpy(), abs=1e-6)
    with pytest.raises(rc.InputError) as caught:
        rc.fit(data, rc.HoldOut(train=lambda module, *_: module(X[:, :2])), model=model)
    assert any(
        frame.name == "<lambda>" for frame in traceback.extract_tb(caught.value.__cause__.__traceback__)
    )


def posterior_of(model, start, rows, steps=60):
    optimiser = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(steps):
        kl = rc.differentiable_kl(model.parameters(), 0.05, [p.detach() for p in start.parameters()], 0.5)
        error = 1 - model(X[rows]).softmax(1).gather(1, Y[rows, None]).mean()
        optimiser.zero_grad()
        rc.differentiable_bound(error, kl, len(Y[rows])).backward()
        optimiser.step()


@pytest.mark.slow
@pytest.mark.parametrize("randomised", [False, True])
@pytest.mark.parametrize("origin", ["data-free", "split", "metered", "renyi"])
def test_a_posterior_is_certified_against_each_kind_of_prior(origin, randomised, tmp_path):
    model, options = fresh(), {"inputs": X, "targets": Y}
    if origin == "split":
        posterior_of(model, fresh(), slice(1000))
        options["prior_units"] = range(1000)
    prior = start = copy.deepcopy(model)
    if origin in ("metered", "renyi"):
        loop = metered(model) if origin == "metered" else private(model, TensorDataset(X, Y), epsilon=0.3)
        prior, options, start = trained(loop, model), {}, copy.deepcopy(model)
    posterior_of(model, start, slice(None))
    result = rc.certify_posterior(
        model,
        **options,
        scale=0.05,
        prior=prior,
        prior_scale=[0.01, 0.5],
        randomised=randomised,
        draws=3,
        seed=0,
    )
    certificate = round_trip(result, tmp_path, fresh(), (X, Y)).certificate
    route = certificate.evidence.saved
    assert 0.05 < certificate.error_bound < 0.2
    assert (certificate.units, route.choices) == (2000 if origin == "split" else 3000, 2 if randomised else 6)
    kl = rc.theory.gaussian_kl(list(model.parameters()), [0.05] * 12, list(start.parameters()), [0.5] * 12)
    assert route.complexity == pytest.approx(kl, rel=1e-5 if randomised else 0.5)


def test_a_prior_that_is_the_posterior_or_a_weight_with_no_scale_is_refused():
    start, model = fresh(), fresh()
    posterior_of(model, start, slice(None), 5)
    for prior in (model, model.state_dict(), copy.deepcopy(model)):
        with pytest.raises(rc.InputError, match="posterior's own"):
            rc.certify_posterior(model, X, Y, scale=0.1, prior=prior, prior_scale=0.1)
    with pytest.raises(rc.InputError, match=r"'0\.bias' differs"):
        rc.certify_posterior(model, X, Y, scale={"0.weight": 0.1}, prior=start, prior_scale=0.1)


def test_the_differentiable_bound_has_the_formulas_value_and_slopes():
    point = torch.tensor([0.07, 300.0], dtype=torch.float64, requires_grad=True)
    assert rc.differentiable_bound(*point, 5000, 4).item() == rc.theory.pac_bayes_bound(*point, 5000, 4)
    assert torch.autograd.gradcheck(
        lambda at: rc.differentiable_bound(*at, 5000, 4), point, atol=1e-7, rtol=1e-4
    )


def test_certify_takes_a_module():
    model = fresh()
    wrong = (model(X).argmax(1) != Y).double().mean().item()
    for source in (rc.Dataset.from_arrays(X, Y), TensorDataset(X, Y), (X, Y)):
        assert rc.certify(source, model).certificate.claims.measured_error == pytest.approx(wrong)
    assert (
        rc.certify(rc.Dataset.from_arrays(X, Y), model, sensitivity=0.8).certificate.risk.sensitivity >= 0.8
    )
    # Each loss is counted as a coin flip, so about one seed in 1,000 gives a bound outside this range.
    noisy = rc.certify((X, Y), model, loss=brier, epsilon=2, confidence=0.999, seed=0, insecure_noise=True)
    true = brier(model(X), Y).mean().item()
    assert true < noisy.certificate.error_bound < true + 0.06


class Squashed(nn.Linear):
    def forward(self, rows):
        scores = super().forward(rows)
        return scores.sigmoid() if self.out_features == 1 else scores.softmax(1)


@pytest.mark.parametrize("outputs", [1, 2])
def test_certify_never_reads_a_modules_probabilities_as_logits(outputs):
    data, module = rc.Dataset.from_arrays(X, Y), Squashed(5, outputs)
    for options in ({"probability": module}, {"prediction": module, "sensitivity": 0.9}):
        with pytest.raises(rc.InputError, match="read as logits"):
            rc.certify(data, **options)


def test_certify_takes_the_classes_of_a_softmax():
    wrong = ((module := Squashed(5, 2))(X).argmax(1) != Y).double().mean().item()
    assert rc.certify(
        rc.Dataset.from_arrays(X, Y), module
    ).certificate.claims.measured_error == pytest.approx(wrong)


@pytest.mark.filterwarnings("ignore:.*exact copies")
def test_certify_scales_pixels_under_a_named_loss_too():
    data = rc.Dataset.from_arrays(np.full((20, 1, 8, 8), 255, np.uint8), np.arange(20) % 2)
    form = data.schema.inputs.model_copy(update={"values": "pixels"})
    data = dataclasses.replace(data, schema=data.schema.model_copy(update={"inputs": form}))
    module = nn.Sequential(nn.Flatten(), nn.Linear(64, 2, bias=False))
    nn.init.constant_(module[1].weight, 1 / 256)
    result = rc.certify(data, module, loss={"score": lambda outputs, _: outputs[:, 0].clamp(0, 1)})
    assert result.certificate.claims.measured_error == pytest.approx(0.25, abs=1e-4)


def test_a_training_function_may_return_its_weights():
    weights = {"0.weight": torch.zeros(2, 5), "0.bias": torch.tensor([0.0, 1.0])}
    result = rc.fit(rc.Dataset.from_arrays(X, Y), rc.HoldOut(train=lambda *_: weights), model=fresh(), seed=0)
    assert set(result.predict(X.numpy())) == {1}


@pytest.mark.parametrize("wrap", [nn.utils.parametrizations.spectral_norm, nn.utils.spectral_norm])
def test_fit_takes_spectral_norm_in_evaluation_mode(wrap):
    model = nn.Sequential(wrap(nn.Linear(5, 2))).eval()
    assert (
        rc.fit(
            rc.Dataset.from_arrays(X, Y, classes=[0, 1]),
            rc.DPSGD(epsilon=2, delta=1e-5, epochs=1),
            model=model,
        ).certificate.epsilon
        == 2
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", rc.theory.__all__)
def test_every_function_of_theory_takes_tensors(name):
    """Each docstring's example gives the same with tensors, which have gradients where they can."""
    function, found = getattr(rc.theory, name), []

    def as_tensor(value):
        tensor = torch.as_tensor(np.array(value))
        return tensor.requires_grad_() if tensor.is_floating_point() else tensor

    def both(*arguments, **options):
        with_tensors = function(
            *map(as_tensor, arguments), **{key: as_tensor(own) for key, own in options.items()}
        )
        found.append((with_tensors, function(*arguments, **options)))
        return found[-1][1]

    for example in doctest.DocTestParser().get_examples(inspect.getdoc(function)):
        exec(example.source, vars(inspect.getmodule(function)) | {name: both})
    assert found
    assert all(np.allclose(tensors, plain, rtol=1e-12) for tensors, plain in found)


class Reaching(nn.Module):
    """Its forward gets to its layer by another way than the layer's name."""

    def __init__(self, way):
        super().__init__()
        self.layer = nn.Linear(5, 2)
        self.closure, self.listed, self.way = lambda x: self.layer(x), [self.layer.weight], way

    def forward(self, x):
        return self.closure(x) if self.way == "closure" else x @ self.listed[0].T + self.layer.bias


@pytest.mark.parametrize(("way", "cause"), [("closure", "original's weights"), ("list", "plain list")])
def test_a_posterior_whose_drawn_weights_would_not_run_is_refused(way, cause):
    prior = copy.deepcopy(model := Reaching(way))
    posterior_of(model, prior, slice(None), 2)
    with pytest.raises(rc.InputError, match=cause):
        rc.certify_posterior(model, X, Y, scale=3, prior=prior, prior_scale=3, randomised=True)


def test_a_split_prior_that_was_never_copied_is_refused():
    with pytest.raises(rc.InputError, match="posterior's own"):
        rc.certify_posterior(
            model := fresh(), X, Y, scale=1, prior=model.state_dict(), prior_scale=1, prior_units=[0]
        )


def test_a_layer_that_is_unfrozen_in_mid_run_is_counted_and_watched():
    model = nn.Sequential(nn.Linear(5, 3).requires_grad_(False), nn.Linear(3, 2))
    loop, optimiser = metered(model, steps=3), torch.optim.SGD(model.parameters(), 0.1)
    for _ in loop:
        optimiser.step()
        model.requires_grad_(False)[0].requires_grad_()
    assert loop.certify().certificate.evidence.model.trained_weights == 26
    LOSS(model(X), Y).mean().backward()
    optimiser.step()
    with pytest.raises(rc.InputError, match="backward"):
        loop.certify()


def test_a_second_loop_on_the_same_model_and_rows_is_refused():
    trained(metered(model := fresh(), steps=2), model)
    with pytest.raises(rc.InputError, match="earlier loop"):
        metered(model)
    with pytest.raises(rc.InputError, match="earlier loop"):
        trained(private(model, Subset(TensorDataset(X, Y), range(9, 999)), steps=2), model).certify(HELD_OUT)


@pytest.mark.parametrize(
    ("make", "order"), [(metered, "in turn"), (metered, "interleaved"), (private, "interleaved")]
)
def test_the_second_of_two_loops_on_one_model_is_stopped(make, order):
    model = fresh()
    loops = [make(model, steps=2), make(model, steps=2)]
    with pytest.raises(rc.InputError, match="earlier loop"):
        trained(itertools.chain(*loops) if order == "in turn" else zip(*loops, strict=True), model)
    assert loops[1].steps_taken == (order == "interleaved")  # both began at the same weights


def test_a_second_loop_is_noticed_on_shuffled_rows_and_through_a_new_wrapper():
    trained(metered(model := fresh(), steps=2), model)
    for again, data in ((model, (X.flip(0), Y.flip(0))), (nn.Sequential(model[0]), (X, Y))):
        with pytest.raises(rc.InputError, match="earlier loop"):
            metered(again, data)
    with pytest.raises(rc.InputError, match="earlier loop"):
        private(model)


def test_two_models_may_share_a_frozen_layer():
    shared = nn.Linear(5, 5).requires_grad_(False)
    for model in (nn.Sequential(shared, nn.Linear(5, 2)) for _ in range(2)):
        assert trained(metered(model, steps=2), model).certify().certificate.units == 3000


def test_the_rows_of_an_earlier_loop_are_no_hold_out():
    trained(private(model := fresh(), HELD_OUT, steps=2), model)
    with pytest.raises(rc.InputError, match="earlier loop"):
        trained(private(model, steps=2, pretrained=True), model).certify(HELD_OUT)


@pytest.mark.slow
def test_a_loop_resumes_after_a_trial_that_was_undone(tmp_path):
    trained(private(model := fresh(), steps=2), model)
    model.load_state_dict(fresh().state_dict())
    for _ in range(2):
        loop = trained(private(model, steps=4, checkpoint=tmp_path / "steps"), model, 2)
    assert loop.certify(HELD_OUT).certificate.epsilon == 2


def test_running_a_cell_again_does_not_excuse_its_backward(tmp_path):
    optimiser = torch.optim.SGD((model := fresh()).parameters(), 0.5)
    next(turns := iter(private(model, steps=2, checkpoint=tmp_path / "steps")))
    LOSS(model(X), Y).mean().backward()
    optimiser.step()
    with pytest.raises(rc.InputError, match="backward"):
        next(turns)
    with pytest.raises(rc.InputError, match="earlier loop"):
        private(model, steps=2, checkpoint=tmp_path / "steps").certify(HELD_OUT)


@pytest.mark.slow
def test_a_checkpoint_knows_a_list_in_any_order(tmp_path):
    rows = list(TRAIN)[:300]
    taken = [next(iter(private(fresh(), own, checkpoint=tmp_path / "list"))) for own in (rows, rows[::-1])]
    assert taken == [1, 2]


def test_a_loop_may_follow_another_from_the_same_start_and_a_prior_outlives_later_loops():
    first = trained(private(model := fresh(), steps=2), model)
    model.load_state_dict(fresh().state_dict())
    assert trained(private(model, steps=2), model).certify(HELD_OUT).certificate.epsilon == 2
    result = rc.certify_posterior(model, scale=0.1, prior=first, prior_scale=0.1, draws=1, seed=0)
    assert result.certificate.units == 2000
    for use in (lambda: first.certify(HELD_OUT), lambda: first.epsilon):
        with pytest.raises(rc.InputError, match="earlier loop"):
            use()


@pytest.mark.parametrize("second", ["another file", "steps"])
def test_a_new_checkpoint_does_not_share_an_earlier_loops_budget(second, tmp_path):
    trained(private(model := fresh(), steps=2, checkpoint=tmp_path / "steps"), model)
    (tmp_path / "steps").unlink()
    loop = trained(private(model, steps=2, checkpoint=tmp_path / second), model)
    assert loop.certify(HELD_OUT).certificate.epsilon == 2 + 2


@pytest.mark.parametrize("form", ["subset", "dataset", "tensors"])
def test_a_checkpoint_resumes_only_on_its_own_rows(form, tmp_path):
    def loop(seed):
        part = random_split(TensorDataset(X, Y), [0.7, 0.3], torch.Generator().manual_seed(seed))[0]
        tensors = X[part.indices], Y[part.indices]
        data = [part] if "subset" in form else [TensorDataset(*tensors)] if "dataset" in form else tensors
        settings = {"noise_multiplier": 2, "delta": 1e-5, "steps": 2, "batch_size": 10}
        return rc.PrivateLoop(fresh(), LOSS, *data, checkpoint=tmp_path / "steps", **settings)

    assert next(iter(loop(0))) == 1
    with pytest.raises(rc.InputError, match="differs in its training rows"):
        loop(1)
    assert list(loop(0)) == [2]


def test_a_checkpoint_takes_its_rows_in_any_order_and_may_lack_their_hash(tmp_path):
    def loop(rows):
        return private(fresh(), Subset(TRAIN, rows), steps=3, checkpoint=tmp_path / "steps")

    next(iter(loop(range(500))))
    assert next(iter(loop(range(500)[::-1]))) == 2
    with open_checkpoint(tmp_path / "steps") as stored:  # as the first release wrote it
        del stored.state.identity["training rows"]
        stored.save()
    assert list(loop(range(500))) == [3]


@pytest.mark.parametrize("make", [private, metered])
@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy, lambda loop: pickle.loads(pickle.dumps(loop))])
def test_a_copy_of_a_loop_never_repeats_its_noise(make, copied):
    other = copied(make(fresh(), steps=2))
    for use in (list, lambda loop: loop.certify()):
        with pytest.raises(rc.InputError, match="copy of a loop"):
            use(other)


def test_a_model_that_holds_its_own_loop_is_certified():
    model = fresh()
    model.loop = private(model, steps=2)
    assert trained(model.loop, model).certify(HELD_OUT).certificate.epsilon == 2


def test_a_gradient_with_no_noise_does_not_outlast_the_loop():
    loop, optimiser = private(model := fresh(), steps=2), torch.optim.SGD(model.parameters(), 0.5)
    for _ in loop:
        optimiser.step()
        LOSS(model(X), Y).mean().backward()
    before = model[0].weight.clone()
    optimiser.step()
    assert torch.equal(model[0].weight, before)


def test_prior_units_may_be_a_mask_of_any_type_and_never_a_count():
    def counted(prior_units):
        options = {"scale": 0.1, "prior_scale": 0.1, "draws": 1, "seed": 0, "prior_units": prior_units}
        return rc.certify_posterior(
            nn.Sequential(nn.Linear(5, 2)), X, Y, prior=prior, **options
        ).certificate.units

    prior, mask = fresh(), torch.arange(3000) < 700
    assert {counted(form) for form in (mask, mask.long(), mask.float()[:, None], range(700))} == {2300}
    with pytest.raises(rc.InputError, match="prior_units has no rows"):
        counted(700)
    with pytest.raises(rc.InputError, match="mask of 1,000 entries"):
        counted(mask[:1000].long())


@pytest.mark.parametrize("make", [private, metered])
def test_weights_that_are_loaded_after_the_last_step_need_their_owners_word(make):
    loop, held_out = trained(make(model := fresh(), steps=2), model), [HELD_OUT] * (make is private)
    model.load_state_dict(fresh().state_dict())
    with pytest.raises(rc.InputError, match=r'after the loop.s last step.*vouch="changed-weights"'):
        loop.certify(*held_out)
    certificate = loop.certify(*held_out, vouch="changed-weights").certificate
    assert (certificate.assumptions[-1].name, certificate.evidence.warnings) == ("changed-weights", ())


def test_an_unmoved_mean_needs_its_owners_word():
    options = {"scale": 0.1, "prior": fresh(), "prior_scale": 0.1, "prior_units": range(9), "draws": 1}
    with pytest.raises(rc.InputError, match='vouch="unmoved-mean"'):
        rc.certify_posterior(fresh(), X, Y, **options)
    evidence = rc.certify_posterior(fresh(), X, Y, vouch="unmoved-mean", **options).certificate.evidence
    assert (evidence.vouched, evidence.warnings) == (("unmoved-mean",), ())


@pytest.mark.parametrize("loss", [None, brier])
def test_an_accurate_prior_is_refused_unless_it_is_declared_pretrained(loss):
    torch.manual_seed(0)
    x, y, prior = X[:200], Y[:200], nn.Sequential(nn.Linear(5, 400), nn.ReLU(), nn.Linear(400, 400))
    optimiser = torch.optim.Adam(prior.append(nn.Linear(400, 2)).parameters(), 1e-3)
    for _ in range(30):
        optimiser.zero_grad()
        LOSS(prior(x), y).mean().backward()
        optimiser.step()
    (model := copy.deepcopy(prior))[0].bias.data += 1e-3
    options = {"scale": 0.01, "prior": prior, "prior_scale": 0.01, "draws": 1, "loss": loss, "seed": 0}
    with pytest.raises(rc.InputError, match="pretrained=True"):
        rc.certify_posterior(model, x, y, **options)
    evidence = rc.certify_posterior(
        model, X[200:400], Y[200:400], pretrained=True, **options
    ).certificate.evidence
    assert (evidence.vouched, evidence.warnings) == (("pretrained",), ())


def test_a_small_prior_that_is_accurate_by_luck_is_accepted():
    x, prior = X[:300, :1], nn.Linear(1, 2, bias=False)
    prior.weight.data = torch.tensor([[-0.3], [0.4]])
    options = {"scale": 0.1, "prior": prior, "prior_scale": 0.1, "draws": 1, "seed": 0}
    result = rc.certify_posterior(nn.Linear(1, 2, bias=False), x, (x[:, 0] > 0).long(), **options)
    assert result.certificate.evidence.vouched == ()


def test_training_rows_with_many_copies_are_still_known_as_a_hold_out():
    x, y = (torch.cat([own[:700], own[:300]]) for own in (X, Y))
    loop = trained(private(model := fresh(), TensorDataset(x, y), steps=2), model)
    with pytest.raises(rc.InputError, match="are the run's own"):
        loop.certify(x.clone(), y)


def test_a_finished_checkpoint_can_still_be_certified(tmp_path):
    trained(private(model := fresh(), checkpoint=tmp_path / "steps"), model)
    restarted = private(copy.deepcopy(model), checkpoint=tmp_path / "steps")
    assert (list(restarted), restarted.certify(HELD_OUT).certificate.epsilon) == ([], 2)


def test_a_sigmoid_scores_of_several_widths_and_repeated_rows_are_refused():
    with pytest.raises(rc.InputError, match="must be logits"):
        rc.certify((X, Y), nn.Sequential(nn.Linear(5, 1), nn.Sigmoid(), nn.Flatten(0)))
    with pytest.raises(rc.InputError, match="different numbers of scores"):
        rc.certify(
            [(torch.ones(width, 5), 0) for width in (2, 3)], nn.Sequential(nn.Linear(5, 1), nn.Flatten())
        )
    with pytest.raises(rc.InputError, match="more than once"):
        private(fresh(), Subset(TRAIN, [*range(500)] * 2))


def test_views_of_a_dict_may_have_its_keys_in_any_order():
    rows = {"values": X, "mask": torch.ones(3000, 5)}
    views = lambda row: [row, dict(reversed(row.items()))]  # noqa: E731
    loss = lambda outputs, labels: LOSS(outputs["logits"], labels)  # noqa: E731
    assert list(metered(Named(), (rows, Y), loss, steps=2, augment=views)) == [1, 2]
