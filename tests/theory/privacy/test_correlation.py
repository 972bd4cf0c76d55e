"""Correlated noise: independently computed values, and the noise that the engine really makes."""

import itertools

import numpy as np
import pytest
import torch
from pydantic import ValidationError

from riskcert.engine.noise import correlated as correlated_noise
from riskcert.methods.private.steps import batch_in_turn, noises_of
from riskcert.randomness import Stream
from riskcert.theory.privacy.accounting import Steps, curve_epsilon, renyi_curve
from riskcert.theory.privacy.correlation import BandedNoise, BufferedNoise, TreeNoise, correlation_for
from riskcert.theory.privacy.guarantee import CorrelatedSteps, GaussianSteps, Guarantee

RAW = [1, -2, 0.5, 3, 0, -1, 2, 0.25]
ORDERS = (2, 3, 4, 5, 6, 8, 10, 12, 14, 16, 20, 24, 32, 48, 64)
BUFFERED = BufferedNoise(decays=(0.99, 0.6), weights=(0.15, 0.3))


def mechanism(form, steps, batches, noise=1):
    return CorrelatedSteps(noise_multiplier=noise, steps=steps, batches=batches, correlation=form)


def epsilon(steps, delta=1e-5, relation="zero-out"):
    return Guarantee(relation=relation, unit="row", mechanisms=(steps,)).epsilon(delta)


def from_raw(make, *settings):
    return [float(noise) for noise in make(iter(torch.tensor(RAW, dtype=torch.float64)), *settings)]


@pytest.mark.parametrize(
    ("steps", "squared", "renyi", "exact"),
    [
        (1, 1, 1.018150595044, 0.9263415039982),
        (7, 3, 1.855510636784, 1.698035204765),
        (8, 4, 2.168010636784, 1.993091404415),
        (100, 7, 2.964109167846, 2.728984318364),
        (1024, 11, 3.824411642354, 3.528352606608),
    ],
)
def test_a_tree_with_one_turn(steps, squared, renyi, exact):
    one = mechanism(TreeNoise(), steps, steps, noise=4)
    assert TreeNoise().squared_sensitivity(steps, steps) == squared
    assert exact <= epsilon(one) == pytest.approx(exact, rel=1e-8)
    assert curve_epsilon(renyi_curve(one.as_steps(), ORDERS), 1e-5, ORDERS) == pytest.approx(renyi, rel=1e-8)


def counted_directly(turns, steps):
    widths = [2**height for height in range(steps.bit_length())]
    intervals = [range(start, start + w) for w in widths for start in range(0, steps - w + 1, w)]
    return sum(sum(turn in interval for turn in turns) ** 2 for interval in intervals)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("batches", "epochs", "padding", "squared"),
    [(3, 2, 0, 8), (3, 2, 2, 12), (10, 5, 0, 45), (100, 20, 0, 425), (100, 20, 48, 926)],
)
def test_a_tree_with_several_turns(batches, epochs, padding, squared):
    """riskcert never pads, so the padded values only confirm the direct count that the next test uses."""
    steps = batches * epochs
    assert max(counted_directly(range(b, steps, batches), steps + padding) for b in range(batches)) == squared
    assert padding or TreeNoise().squared_sensitivity(steps, batches) == squared


def test_a_trees_sensitivity_is_that_of_the_batches_that_the_trainer_makes():
    for steps, batches in itertools.product(range(1, 36), range(1, 12)):
        taken = [batch_in_turn(mechanism(TreeNoise(), steps, batches), 13, step) for step in range(steps)]
        turns = [[step for step in range(steps) if unit in taken[step]] for unit in range(13)]
        assert all(set(np.diff(own)) <= {batches} for own in turns)
        worst = max(counted_directly(own, steps) for own in turns)
        assert TreeNoise().squared_sensitivity(steps, batches) == worst


def test_honakers_variances():
    expected = [1, 2 / 3, 5 / 3, 4 / 7, 11 / 7, 1.238095238095, 2.238095238095, 8 / 15, 23 / 15, 1.2, 2.2]
    expected += [1.104761904762, 2.104761904762, 1.771428571429, 2.771428571429, 0.5161290322581]
    assert TreeNoise().prefix_variances(16) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("steps", "bands", "batches", "squared", "exact", "last"),
    [
        (8, 8, 8, 1.718379259109, 0.4575200038367, -0.73095703125),
        (100, 10, 10, 17.91343941586, 1.655533487121, -0.73095703125),
        (100, 20, 10, 29.93134231005, 2.204227924537, -0.73095703125),
        (95, 4, 10, 14.8828125, 1.493868424361, 0.1005859375),
    ],
)
def test_banded_noise(steps, bands, batches, squared, exact, last):
    form = BandedNoise(bands=bands)
    assert form.squared_sensitivity(steps, batches) == pytest.approx(squared, rel=1e-9)
    assert epsilon(mechanism(form, steps, batches, noise=10)) == pytest.approx(exact, rel=1e-8)
    noise = from_raw(correlated_noise.banded_noise, form.coefficients(bands).tolist())
    assert [*noise[:4], noise[-1]] == pytest.approx([1, -2.5, 1.375, 2.9375, last])


def test_buffered_noise():
    assert BUFFERED.coefficients(6) == pytest.approx([1, 0.45, 0.3285, 0.255015, 0.21034485, 0.1829694015])
    assert BUFFERED.squared_sensitivity(100, 20) == pytest.approx(22.11224037605, rel=1e-9)
    assert from_raw(correlated_noise.buffered_noise, BUFFERED.decays, BUFFERED.weights) == pytest.approx(
        [1, -2.45, 1.274, 2.97651, -1.3434966, -1.365723694, 2.31117878504, -0.6065513803964]
    )
    with pytest.raises(ValidationError, match="at most 1"):
        BufferedNoise(decays=(0.5, 0.5), weights=(0.7, 0.7))


@pytest.mark.parametrize(
    ("rate", "noise", "rounds", "delta", "expected"),
    [(0.006549388942012, 1, 5000, 1e-9, 4.211470597308), (0.1, 1.5, 100, 1e-5, 3.951042926986)],
)
def test_fedavg(rate, noise, rounds, delta, expected):
    orders = tuple(range(2, 34))
    curve = renyi_curve(Steps(noise, rate, rounds), orders)
    assert curve_epsilon(curve, delta, orders) == pytest.approx(expected, rel=1e-8)
    assert epsilon(GaussianSteps(noise_multiplier=noise, steps=rounds, sample_rate=rate), delta) < expected


def test_replacing_a_unit_is_like_halving_the_noise():
    halved = epsilon(mechanism(BUFFERED, 40, 8, noise=5))
    assert epsilon(mechanism(BUFFERED, 40, 8, noise=10), relation="replace-one") == pytest.approx(halved)


def stated_covariance(form, steps):
    """Of the running sums."""
    if not isinstance(form, TreeNoise):
        lags = np.subtract.outer(np.arange(steps), np.arange(steps))
        mixing = np.linalg.inv(np.tril(form.coefficients(steps)[lags])).cumsum(0)
        return mixing @ mixing.T

    def estimate(start, width):
        """Its weight on each interval's draw."""
        own = 1 / (2 - 1 / width)
        halves = [estimate(start + half * width // 2, width // 2) for half in (0, 1) if width > 1]
        return {(start, width): own} | {k: (1 - own) * w for half in halves for k, w in half.items()}

    sums = [
        {k: w for h in range(5) if t >> h & 1 for k, w in estimate(t >> h + 1 << h + 1, 2**h).items()}
        for t in range(1, steps + 1)
    ]
    return np.array([[sum(w * b.get(k, 0) for k, w in a.items()) for b in sums] for a in sums])


@pytest.mark.parametrize("name", ["tree", "banded", "buffered"])
def test_the_measured_covariance_is_the_stated_one(name):
    """Each entry may be 6 deviations out, for a false-alarm rate below 1e-6."""
    steps, size, form = 13, 200_000, correlation_for(name, 13, 4)
    noises = noises_of(mechanism(form, steps, 4, noise=3), size, Stream.from_seed(0))
    sums = torch.stack(list(itertools.islice(noises, steps))).double().cumsum(0).numpy()
    measured, stated = sums @ sums.T / size, 9 * stated_covariance(form, steps)
    room = 6 * np.sqrt(2 * np.outer(stated.diagonal(), stated.diagonal()) / size)
    assert stated.diagonal() == pytest.approx(9 * form.prefix_variances(steps))
    assert (abs(measured - stated) < room).all()
    for wrong in (0.95 * stated, 9 * stated_covariance(BandedNoise(bands=1), steps)):
        assert (abs(measured - wrong) > room).any()
