"""Random check-ins: independently computed values, and every outcome of small cases."""

import functools
import itertools
import math

import numpy as np
import pytest
import torch

from riskcert.federated.rounds import randomise, randomised_norm
from riskcert.randomness import Stream
from riskcert.theory.privacy.check_ins import check_in_epsilon, check_in_rho
from riskcert.theory.privacy.guarantee import CheckIns, Guarantee


@pytest.mark.parametrize(
    ("local", "chance", "slots", "expected"),
    [(1, 1, 1000, 0.4749252307505), (0.5, 0.1, 1000, 0.01384965729373), (2, 0.1, 10_000, 0.09144216526113)],
)
def test_reference_values(local, chance, slots, expected):
    assert check_in_epsilon(local, chance, slots, 1e-6) == pytest.approx(expected, rel=1e-8)


def outcomes(clients, empty, chance, slots):
    """The law of all the slots' bits, where each client is its randomiser's chance of a 1."""
    law = 0
    for asked in itertools.product(range(-1, slots), repeat=len(clients)):
        weight = math.prod(1 - chance if slot < 0 else chance / slots for slot in asked)
        ones = [
            np.mean([c for c, a in zip(clients, asked, strict=True) if a == s] or [empty])
            for s in range(slots)
        ]
        law = law + weight * functools.reduce(np.outer, [[1 - one, one] for one in ones]).ravel()
    return law


def worst_slope(local, chance, slots):
    """The most that a Renyi divergence is, over its order."""
    high = 1 / (1 + math.exp(-local))
    ends, found = (1 - high, high), 0
    for *others, empty in [*itertools.product(ends, repeat=3), *itertools.product(ends)]:
        first, second = (outcomes([own, *others], empty, chance, slots) for own in ends)
        for order, (p, q) in itertools.product((1.01, 2, 8), [(first, second), (second, first)]):
            found = max(found, math.log((p**order * q ** (1 - order)).sum()) / (order - 1) / order)
    return found


@pytest.mark.parametrize(("local", "chance", "slots"), [(0.1, 1, 4), (0.5, 0.3, 3), (1, 1, 5), (3, 0.5, 2)])
def test_no_small_case_exceeds_the_bound(local, chance, slots):
    assert worst_slope(local, chance, slots) <= check_in_rho(local, chance, slots)


def test_enumeration_would_catch_a_bound_that_was_too_low():
    assert worst_slope(0.1, 1, 4) > check_in_rho(0.1, 1, 4) / 2


def test_windows_compose():
    window = CheckIns(local_epsilon=1, probability=1, slots=1000)
    one = Guarantee(relation="zero-out", unit="client", mechanisms=(window,))
    assert one.epsilon(1e-6) < (one + one).epsilon(1e-6) < 2 * one.epsilon(1e-6)
    assert one.epsilon(0) == 1


@pytest.mark.slow
def test_the_randomiser_is_unbiased_and_leans_by_no_more_than_epsilon():
    """Five deviations, for a false-alarm rate below 1e-5. A tenth more epsilon would be 6 out."""
    stream, vector, draws = Stream.from_seed(0), torch.tensor([0.6, 0, -0.8], dtype=torch.float64), 20_000
    outputs = torch.stack([randomise(5 * vector, 1, stream) for _ in range(draws)])
    assert outputs.norm(dim=1).numpy() == pytest.approx(randomised_norm(3, 1))
    assert outputs.mean(0).numpy() == pytest.approx(
        vector.numpy(), abs=5 * randomised_norm(3, 1) / math.sqrt(3 * draws)
    )
    assert float((outputs @ vector > 0).double().mean()) == pytest.approx(1 / (1 + math.exp(-1)), abs=0.0157)
