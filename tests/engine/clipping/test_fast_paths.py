"""Every shortcut gives the loop's sum, and none lets a unit exceed the clip."""

from functools import partial

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.nn import functional

import riskcert as rc
from riskcert.data.units import Units
from riskcert.engine import products
from riskcert.engine.clipping import clipper as clipping
from riskcert.engine.clipping.clipper import Clipper
from riskcert.engine.clipping.objective import ClassLoss, Examples
from riskcert.engine.draws import fill_normal
from riskcert.engine.network.network import Network
from riskcert.engine.network.scoring import WeightedNetwork
from riskcert.engine.network.stacks import train_stack
from riskcert.engine.products import float32_products
from riskcert.randomness import Stream

STOCK = nn.CrossEntropyLoss(reduction="none")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def flat(named):
    return torch.cat([part.double().flatten() for part in named.values()])


def loop(model, loss, x, y):
    def clipped(row):
        output_gradients = torch.autograd.grad(
            loss(model(x[row, None]), y[row, None]).sum(), list(model.parameters())
        )
        gradient = flat(dict(enumerate(output_gradients)))
        return gradient * (1 / gradient.norm()).clamp(max=1)

    return sum(map(clipped, range(len(x))))


def wide(activation=nn.ReLU, outputs=5):
    return nn.Sequential(nn.Flatten(), nn.Linear(300, 256), activation(), nn.Linear(256, outputs))


def rows(count=70, classes=5):
    x = torch.randn(count, 300)
    x[0] *= 1e4
    return x, torch.randint(classes, (count,))


@pytest.mark.parametrize(
    ("model", "loss", "is_dense"),
    [
        (wide, STOCK, True),
        (lambda: wide(nn.Tanh), STOCK, True),
        (lambda: wide(outputs=1), ClassLoss(torch.tensor([0.3, 1])), True),
        *((partial(wide, kind), STOCK, True) for kind in (nn.GELU, nn.Sigmoid, partial(nn.GELU, "tanh"))),
        *(
            (partial(wide, partial(kind, inplace=True)), STOCK, True)
            for kind in (nn.SiLU, nn.ELU, nn.LeakyReLU)
        ),
        (lambda: nn.Sequential(nn.Linear(300, 5000, bias=False), nn.SiLU(), nn.Linear(5000, 2)), STOCK, True),
        (lambda: wide(nn.Dropout).eval(), STOCK, False),
        (wide, nn.CrossEntropyLoss(reduction="none", label_smoothing=0.2), False),
        (wide, nn.CrossEntropyLoss(reduction="none", ignore_index=1), False),
    ],
)
@pytest.mark.parametrize("onednn", [False, True])
def test_large_padded_layers_equal_the_loop(model, loss, is_dense, onednn, monkeypatch):
    monkeypatch.setattr(products, "_prefers_onednn", lambda: onednn and products._has_onednn())
    used, dense_sum = [], clipping.dense_sum
    monkeypatch.setattr(clipping, "dense_sum", lambda *a, **k: used.append(1) or dense_sum(*a, **k))
    model, (x, y) = model(), rows(classes=2)
    torch.testing.assert_close(
        flat(rc.clipped_gradient_sum(model, loss, x, y, 1)), loop(model, loss, x, y), atol=2e-5, rtol=0
    )
    assert bool(used) == is_dense


@pytest.mark.parametrize("activation", [nn.ReLU, nn.GELU, partial(nn.Dropout, 0)])
def test_bfloat16_never_exceeds_the_clip_even_among_copies_of_one_row(activation):
    model, (x, y) = wide(activation), rows(400)
    x[100:], y[100:] = x[99], y[99]  # the sum is then so large that rounding it would show
    clipper = Clipper(model, STOCK, Examples.of(x, y), np.arange(401), precision="bfloat16")
    alone = [flat(clipper.sum(np.array([unit]), 0.01)).norm() for unit in range(50)]
    whole, without = (flat(clipper.sum(np.arange(first, 400), 0.01)) for first in (0, 1))
    assert 0.0099 < max(alone) <= 0.01
    assert (whole - without).norm() <= 0.01 * (1 + 1e-3)
    exact = flat(rc.clipped_gradient_sum(model, STOCK, x, y, 0.01))
    assert 1e-4 < (whole - exact).norm() / exact.norm() < 0.1


def test_a_callers_low_precision_changes_no_count():
    network, x = Network(wide().eval(), (300,), torch.float32, 5), rows()[0].numpy()
    before = WeightedNetwork(network, network.start).exact_scores(x)
    with float32_products("bf16"):
        assert torch.equal(WeightedNetwork(network, network.start).exact_scores(x), before)


def test_a_tiny_slope_beside_a_vast_input_is_still_clipped():
    model, x = nn.Linear(2, 1), torch.full((1, 2), 1e19)
    assert (
        flat(rc.clipped_gradient_sum(model, lambda outputs, _: 1e-24 * outputs[:, 0], x, None, 1e-6)).norm()
        <= 1e-6
    )


class Words(nn.Module):
    def __init__(self, other_use, **options):
        super().__init__()
        self.table, self.head, self.other_use = nn.Embedding(6, 4, **options), nn.Linear(4, 3), other_use

    def forward(self, ids):
        states = self.table(ids).tanh().mean(1) + self.table(ids[:, 0])
        return self.head(states + self.other_use(self.table.weight, ids))


@pytest.mark.parametrize(
    ("other_use", "options", "is_tapped"),
    [
        (lambda table, ids: table.shape[1], {"padding_idx": 2}, True),
        (lambda table, ids: functional.embedding(ids[:, 1], table, padding_idx=-1), {}, True),
        (lambda table, ids: table[ids[:, 1]], {}, False),
        (lambda table, ids: torch.stack([table, table]).sum(), {}, False),
        (lambda table, ids: table.T[:, 0], {}, False),
        (lambda table, ids: torch.vmap(torch.sum)(table)[:4], {}, False),
        (lambda table, ids: 0, {"scale_grad_by_freq": True}, False),
    ],
)
def test_an_embedding_takes_the_shortcut_only_if_it_is_just_looked_up(other_use, options, is_tapped):
    model, x, y = Words(other_use, **options), torch.randint(6, (12, 9)), torch.randint(3, (12,))
    clipper = Clipper(model, STOCK, Examples.of(x, y), np.arange(13))
    torch.testing.assert_close(
        flat(clipper.sum(np.arange(12), 1)), loop(model, STOCK, x, y), atol=2e-5, rtol=0
    )
    assert clipper.path == "vmap"
    assert (next(iter(clipper._strategies.values())).listed_bytes < model.table.weight.nbytes) == is_tapped


def test_quick_normals_are_standard_independent_and_long_tailed(monkeypatch):
    """False-alarm rate: below 3e-4."""
    values = fill_normal(Stream.from_seed(0), torch.empty(200_001), 3).numpy() / 3
    assert stats.kstest(values, "norm").pvalue > 1e-4 > stats.kstest(values * 1.03, "norm").pvalue
    for lag in (1, 2**15, 2**16):  # a cosine's partner is 2^15 later
        assert abs(np.corrcoef(values[lag:] ** 2, values[:-lag] ** 2)[0, 1]) < 0.012

    class Zeros:
        def update(self, plain):
            return plain

        def update_into(self, plain, raw):
            raw[: len(plain)] = plain

    monkeypatch.setattr(Stream, "_cipher", Zeros())
    assert 10.8 < fill_normal(Stream.from_seed(0), torch.empty(2)).max() < 11


@pytest.mark.parametrize("rate", [0.001, 1.5 / 256, 0.3])
def test_a_poisson_sample_has_its_rate_beyond_the_first_byte(rate):
    """False-alarm rate: 1e-4 each."""
    taken = len(Stream.from_seed(0).poisson_sample(10**7, rate))
    assert (
        stats.binomtest(taken, 10**7, rate).pvalue > 1e-4 > stats.binomtest(taken, 10**7, 1.1 * rate).pvalue
    )


@pytest.mark.parametrize("last", [nn.Identity(), nn.LayerNorm(2)], ids=["dense", "any module"])
def test_a_stack_learns_and_each_network_sees_only_its_own_units(last):
    layers = [nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2), last][: 3 if isinstance(last, nn.Identity) else 4]
    network, x = Network(nn.Sequential(*layers).eval(), (3,), torch.float32, 2), torch.randn(120, 3).numpy()

    def trained(inputs):
        units, members = (
            Units.arrange(inputs, (x[:, 0] > 0) * 1, np.arange(120)),
            np.arange(120).reshape(3, 40),
        )
        settings = {"steps": 40, "batch_size": 16, "learning_rate": 0.1, "stream": Stream.from_seed(0)}
        return train_stack(network, units, members, network.start.repeat(3, 1), **settings)

    clean, spoilt = trained(x), trained(np.where(np.arange(120)[:, None] == 50, np.nan, x))
    assert [torch.equal(*pair) for pair in zip(clean, spoilt, strict=True)] == [True, False, True]
    assert (
        WeightedNetwork(network, clean[0]).exact_scores(x).argmax(1).numpy() == (x[:, 0] > 0)
    ).mean() > 0.85
