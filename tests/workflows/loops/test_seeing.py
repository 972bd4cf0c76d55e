"""A loop's statistics, steered clip, progress and running epsilon."""

import itertools
import math

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import riskcert as rc
from riskcert.methods.private import observing
from riskcert.randomness import Stream

LOSS = nn.CrossEntropyLoss(reduction="none")
X = torch.randn(400, 5, generator=torch.Generator().manual_seed(0))
Y = (X[:, 0] > 0).long()
SEEDED = {"seed": 0, "insecure_noise": True}


def private(model, loss=LOSS, data=(X, Y), **options):
    settings = {"noise_multiplier": 2, "delta": 1e-4, "steps": 10, "batch_size": 400} | options
    return rc.PrivateLoop(model, loss, *data, **settings)


def linear(outputs, shifts):
    """At weights of zero, a row's gradient is the row, and its loss is its target."""
    return outputs[:, 0] + shifts


def zeros(width):
    nn.init.zeros_((model := nn.Linear(width, 1, bias=False)).weight)
    return model


@pytest.fixture
def _no_noise(monkeypatch):
    monkeypatch.setattr(Stream, "fill_normal", lambda self, out, deviation: out.fill(0))


@pytest.fixture
def releases(monkeypatch):
    """Each step's exact sums, its noise's deviation, and its noisy sums."""
    seen, with_noise = [], observing.with_noise

    def noted(sums, noise, deviation, scale):
        exact = torch.cat([part.flatten() for part in sums.values()]).double()
        noisy = with_noise(sums, noise, deviation, scale)
        seen.append((exact, deviation, torch.cat([part.flatten() for part in noisy.values()]) / scale))
        return noisy

    monkeypatch.setattr(observing, "with_noise", noted)
    return seen


@pytest.mark.parametrize(
    "options", [{"stats": True, "clip": 3}, {"clip": "auto"}, {"stats": True, "clip": "auto"}]
)
@pytest.mark.parametrize("loss", [1e30, -1e30, math.inf, math.nan])
def test_no_unit_moves_the_release_by_more_than_its_noise_covers(releases, options, loss):
    rows, shifts = torch.cat([X[:50], torch.full((3, 5), 1e6)]), torch.tensor([0.5] * 50 + [loss] * 3)
    for size in (50, 53):
        data, people = (rows[:size], shifts[:size]), np.minimum(np.arange(size), 50)
        list(private(zeros(5), linear, data, steps=1, units=people, **options))
    (without, deviation, _), (with_unit, same_deviation, _) = releases
    moved = float((with_unit - without).norm()) / (deviation / 2)
    assert deviation == same_deviation
    assert moved <= 1
    assert moved > (0.96 if math.isnan(loss) else 0.998)  # so noise for the gradient alone would fail


def test_every_coordinate_has_the_noise_of_the_whole_release(releases):
    """False-alarm rate: 3e-6. Noise for the gradient alone is 3.7% less, which is 10 standard errors."""
    list(
        private(
            zeros(100), linear, (torch.zeros(9, 100), torch.ones(9)), steps=400, stats=True, clip=3, **SEEDED
        )
    )
    noise = torch.stack([noisy - exact for exact, _, noisy in releases]).numpy()

    def fits(values, deviation):
        chance = stats.chi2.cdf((values**2).sum() / deviation**2, values.size)
        return 5e-7 < chance < 1 - 5e-7

    right = 2 * 3 * math.sqrt(1 + 1 / 16 + 1 / 64)
    assert [fits(noise[:, :-2], scale) for scale in (right, 2 * 3, 1.04 * right)] == [True, False, False]
    for statistic in noise.T[-2:]:
        assert [fits(statistic, scale) for scale in (right, right / 2, 2 * right)] == [True, False, False]


class Wrapped(nn.Module):
    def __init__(self, layer, between=lambda rows: rows):
        super().__init__()
        self.layer, self.between = layer, between

    def forward(self, rows):
        return self.layer(self.between(rows))


@pytest.mark.usefixtures("_no_noise")
@pytest.mark.filterwarnings("ignore::riskcert.errors.SpeedWarning")
@pytest.mark.parametrize("people", [None, np.arange(60) // 3])
@pytest.mark.parametrize(
    ("path", "wrap", "loss"),
    [
        ("one-pass", lambda layer: layer, LOSS),
        ("one-pass", lambda layer: layer, lambda outputs, labels: LOSS(outputs, labels)),
        ("vmap", Wrapped, LOSS),
        ("loop", lambda layer: Wrapped(layer, lambda rows: torch.tensor(rows.tolist())), LOSS),
    ],
)
def test_the_statistics_are_those_of_the_units_on_every_path(path, wrap, loss, people):
    torch.manual_seed(0)
    layer, x, y, size = nn.Linear(5, 2), X[:60], Y[:60], 1 if people is None else 3
    losses = LOSS(layer(x), y).view(-1, size).mean(1)
    gradients = (torch.autograd.grad(each, [*layer.parameters()], retain_graph=True) for each in losses)
    norms = torch.tensor([math.hypot(*(part.norm() for part in parts)) for parts in gradients])
    loop = private(
        wrap(layer), loss, (x, y), steps=1, stats=True, loss_bound=0.9, units=people, noise_multiplier=0.1
    )
    assert math.isnan(loop.stats.loss)
    assert (loop.path, list(loop)) == (path, [1])
    assert loop.stats.loss == pytest.approx(losses.clamp(max=0.9).mean().item(), abs=1e-3)
    assert (norms > 1).double().mean() - 1e-3 <= loop.stats.clipped <= (norms > 0.97).double().mean() + 1e-3


@pytest.mark.usefixtures("_no_noise")
def test_a_person_whose_rows_differ_in_length_has_one_loss():
    rows = [(torch.ones(1 + row % 2, 5), torch.tensor(float(row))) for row in range(6)]
    model = Wrapped(zeros(5), lambda rows: rows.mean(1))
    loop = private(
        model, linear, (rows,), steps=1, stats=True, units=[0, 0, 0, 0, 0, 1], noise_multiplier=0.01
    )
    list(loop)
    assert loop.stats.loss == pytest.approx((2 + 5) / 2, abs=1e-3)


@pytest.mark.parametrize("size", [0.1, 100])
def test_an_automatic_clip_comes_to_cut_a_fifth_of_the_gradients(size):
    loop = private(
        zeros(5), linear, (size * X, torch.zeros(400)), steps=100, clip="auto", stats=True, **SEEDED
    )
    list(loop)
    assert loop.clip == pytest.approx(size * X.norm(dim=1).quantile(0.8).item(), rel=0.05)
    assert loop.stats.clipped == pytest.approx(0.2, abs=0.05)


def test_noise_that_drowns_the_clipped_part_does_not_carry_the_clip_away():
    loop = private(zeros(5), linear, (X, torch.zeros(400)), steps=300, batch_size=4, clip="auto", **SEEDED)
    assert all(0.5 < loop.clip < 4 for _ in loop)


def test_statistics_cost_no_more_and_resume_with_their_clip(tmp_path):
    def loop(**options):
        return private(
            zeros(5), linear, (100 * X, torch.zeros(400)), noise_multiplier=None, epsilon=8, **options
        )

    plain, first = loop(), loop(clip="auto", stats=True, checkpoint=tmp_path / "steps")
    clips = [first.clip for _ in itertools.islice(first, 4)]
    second = loop(clip="auto", stats=True, checkpoint=tmp_path / "steps")
    assert second.clip == clips[-2] > 1  # as the last step was counted
    assert (len(first), len(second), second.total_steps, list(second)) == (10, 6, 10, [5, 6, 7, 8, 9, 10])
    assert loop(clip=2, checkpoint=tmp_path / "steps").clip == 2
    list(plain)
    assert (second.epsilon, second.guarantee) == (plain.epsilon, plain.guarantee)


@pytest.mark.parametrize(
    "options", [{"clip": "median"}, {"stats": "yes"}, {"loss_bound": 0}, {"progress": "bar"}]
)
def test_bad_settings_are_refused(options):
    with pytest.raises(rc.InputError, match=next(iter(options))):
        private(nn.Linear(5, 2), **options)


def test_statistics_must_be_asked_for():
    with pytest.raises(rc.InputError, match="stats=True"):
        _ = private(nn.Linear(5, 2), clip="auto").stats


def test_progress_and_repr_say_how_far_a_loop_has_come(capsys):
    loop = private(nn.Linear(5, 2), noise_multiplier=None, epsilon=2, steps=20, stats=True, progress=True)
    assert repr(loop).startswith("<PrivateLoop: step 0 of 20, epsilon 0 of 2 at delta 0.0001, 400 units")
    assert list(loop) == list(range(1, 21))
    printed, lines = (shown := capsys.readouterr()).out, shown.err.splitlines()
    assert (printed, len(lines)) == ("", 10)
    assert lines[-1].startswith(f"step 20 of 20, epsilon 2 of 2 at delta 0.0001, loss {loop.stats.loss:.3g}")
    assert "no guarantee" in repr(private(nn.Linear(5, 2), **SEEDED))


def test_a_terminal_gets_a_bar(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("FORCE_COLOR", "1")
    loop = rc.MeteredLoop(nn.Linear(5, 2), LOSS, X, Y, steps=3, batch_size=50, progress=True, seed=0)
    assert list(loop) == [1, 2, 3]
    assert "step 3 of 3 " in capsys.readouterr().err
    assert repr(loop) == "<MeteredLoop: step 3 of 3, 400 units, clip 1>"


@pytest.mark.parametrize("is_used", [False, True])
def test_a_grad_scaler_is_refused_on_the_loops_weights_alone(is_used):
    model, other, scaler = nn.Linear(5, 2), nn.Linear(5, 2), torch.amp.GradScaler("cpu")
    step, turns = torch.amp.GradScaler.step, iter(private(model))
    next(turns)
    if is_used:  # it would then shrink the gradients, and raise nothing
        scaler.scale(other(X).sum()).backward()
        scaler.step(torch.optim.SGD(other.parameters(), 0.1))
    with pytest.raises(rc.InputError, match="GradScaler"):
        scaler.step(torch.optim.SGD(model.parameters(), 0.1))
    torch.amp.GradScaler("cpu", enabled=False).step(torch.optim.SGD(model.parameters(), 0.1))
    list(turns)
    assert torch.amp.GradScaler.step is step


@pytest.mark.parametrize(("loss", "cause"), [(LOSS, "have no targets"), (None, "returns none")])
def test_rows_with_no_labels_are_named_as_the_cause(loss, cause):
    with pytest.raises(rc.InputError, match=cause):
        private(nn.Linear(5, 2), loss, (X,))


def test_a_bfloat16_model_is_certified_in_float32_or_refused_before_it_trains():
    with pytest.raises(rc.InputError, match=r"\.float\(\)"):
        private(nn.Linear(5, 2).bfloat16(), data=(X.bfloat16(), Y))
    model, tokens = nn.Sequential(nn.Embedding(900, 2), nn.Flatten()).bfloat16(), torch.arange(800)[:, None]
    loop, optimiser = private(model, data=(tokens[:400], Y), steps=2), torch.optim.SGD(model.parameters(), 9)
    for _ in loop:
        optimiser.step()
    result = loop.certify(tokens[400:], Y)
    assert model[0].weight.dtype == torch.bfloat16
    assert result.predict_proba(tokens) == pytest.approx(model(tokens).double().softmax(1).detach().numpy())
