import numpy as np
import pytest
import torch
from scipy import stats

from riskcert.engine.draws import normal
from riskcert.randomness import Stream


def test_normals_are_standard_and_a_wrong_scale_is_seen():
    """False-alarm rate: 1e-4."""
    values = normal(Stream.from_seed(0), 200_001).numpy()
    assert stats.kstest(values, "norm").pvalue > 1e-4
    assert stats.kstest(values * 1.03, "norm").pvalue < 1e-4


def test_normals_reach_beyond_eight_and_a_half_deviations(monkeypatch):
    monkeypatch.setattr(Stream, "_words", lambda self, count: np.zeros(count, np.uint64))
    assert 8.5 < normal(Stream.from_seed(0), 2).max() < 9


def test_purposes_and_successive_calls_are_uncorrelated():
    """False-alarm rate: below 1e-5 (six pairs, at five deviations)."""
    root = Stream.from_seed(0)
    noise, draws = root.child("noise"), root.child("draws")
    values = [normal(stream, 10_000).numpy() for stream in (root, noise, noise, draws)]
    assert np.abs(np.corrcoef(values) - np.eye(4)).max() < 0.05


def test_a_purpose_is_handed_out_once():
    root = Stream.from_seed(0)
    root.child("noise")
    with pytest.raises(RuntimeError, match="already"):
        root.child("noise")


def test_only_a_seed_repeats_a_stream_and_all_its_bits_count():
    def first(seed):
        torch.manual_seed(0)
        return normal(Stream.from_seed(seed), 1).item()

    assert first(1) == first(1)
    assert len({first(1), first(1 + 2**32), first(None), first(None)}) == 4
