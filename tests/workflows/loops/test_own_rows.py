"""Loops on Datasets, ragged rows and views: the clipped sum is that of one unit at a time."""

import types
import warnings

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, RandomSampler, TensorDataset

import riskcert as rc

LOSS = nn.CrossEntropyLoss(reduction="none")
# One full batch with next to no noise, so that the gradient is the clipped mean.
EXACT = {
    "noise_multiplier": 1e-3,
    "steps": 1,
    "batch_size": 999,
    "delta": 1e-3,
    "clip": 0.1,
    "seed": 0,
    "insecure_noise": True,
}


class Bag(nn.Module):
    """Its mean over positions would show any padding."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(20, 4), nn.Linear(4, 2)

    def forward(self, input_ids, labels=None):
        logits = self.head(self.embed(input_ids).mean(1))
        return types.SimpleNamespace(
            logits=logits, loss=None if labels is None else functional.cross_entropy(logits, labels)
        )


class Offsets(nn.Module):
    def __init__(self):
        super().__init__()
        self.bag = nn.EmbeddingBag(20, 2)

    def forward(self, ids, offsets=None):
        return self.bag(ids, offsets)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.gru = nn.Embedding(20, 3), nn.GRU(3, 2, batch_first=True)

    def forward(self, ids):
        return self.gru(self.embed(ids))[1][0]


class Packed(Recurrent):
    def forward(self, ids):
        lengths = (ids >= 0).sum(1)
        return self.gru(nn.utils.rnn.pack_padded_sequence(self.embed(ids), lengths, batch_first=True))[1][0]


def sentences(count=12, seed=0):
    generator = torch.Generator().manual_seed(seed)
    rows = [torch.randint(20, (2 + row % 4,), generator=generator) for row in range(count)]
    return [(ids, int(ids.float().mean() > 9.5)) for ids in rows]


def one_at_a_time(model, units):
    total = 0
    for rows in units:
        outputs = [(model(x[None]), torch.tensor([y])) for x, y in rows]
        loss = sum(LOSS(getattr(found, "logits", found), y) for found, y in outputs) / len(rows)
        gradient = torch.cat([part.flatten() for part in torch.autograd.grad(loss, list(model.parameters()))])
        total = total + gradient * min(1, 0.1 / gradient.norm())
    return total / len(units)


def gradient_of(model, *data, loss=LOSS, **options):
    with warnings.catch_warnings(action="ignore", category=rc.SpeedWarning):
        assert list(rc.PrivateLoop(model, loss, *data, **EXACT, **options)) == [1]
    return torch.cat([weights.grad.flatten() for weights in model.parameters()])


@pytest.mark.parametrize("kind", [Bag, Offsets, Recurrent, Packed])
@pytest.mark.parametrize("rows_each", [1, 3])
def test_ragged_rows_are_not_padded_unasked_and_a_unit_is_clipped_whole(kind, rows_each):
    model, rows = kind(), sentences()
    units = [rows[start : start + rows_each] for start in range(0, 12, rows_each)]
    ids = None if rows_each == 1 else [row // rows_each for row in range(12)]
    found = gradient_of(model, rows, loss=lambda out, y: LOSS(getattr(out, "logits", out), y), units=ids)
    assert torch.allclose(found, one_at_a_time(model, units), atol=3e-4)


@pytest.mark.parametrize("loss", [None, lambda outputs, _: outputs.loss])
@pytest.mark.parametrize("key", ["labels", "label"])
def test_a_module_may_take_a_dict_and_return_its_own_loss(loss, key):
    model, rows = Bag(), sentences()
    items = [{"input_ids": ids.tolist(), key: label} for ids, label in rows]
    assert torch.allclose(
        gradient_of(model, items, loss=loss), one_at_a_time(model, [[row] for row in rows]), atol=3e-4
    )


@pytest.mark.parametrize("augment", [lambda x: [x, -2 * x], lambda x: torch.stack([x, -2 * x])])
def test_views_are_averaged_before_they_are_clipped(augment):
    model, x, y = nn.Sequential(nn.Linear(3, 2)), torch.randn(9, 3), torch.arange(9) % 2
    units = [[(row, int(label)), (-2 * row, int(label))] for row, label in zip(x, y, strict=True)]
    for data in ((x, y), (TensorDataset(x, y),)):
        assert torch.allclose(
            gradient_of(model, *data, augment=augment), one_at_a_time(model, units), atol=2e-4
        )


def test_a_dataset_is_loaded_only_where_it_is_sampled():
    asked = []

    class Lazy(torch.utils.data.Dataset):
        def __len__(self):
            return 100_000

        def __getitem__(self, row):
            asked.append(row)
            return torch.full((3,), row / 1e5), row % 2

    loop = rc.PrivateLoop(
        nn.Linear(3, 2), LOSS, Lazy(), noise_multiplier=1.1, steps=3, batch_size=20, delta=1e-6
    )
    assert list(loop) == [1, 2, 3]
    assert 20 < len(asked) < 120
    assert (loop.noise_multiplier, loop.path, loop.guarantee.mechanisms[0].sample_rate) == (
        1.1,
        "one-pass",
        2e-4,
    )


def test_the_slow_path_is_named_and_warned_of_once_with_its_cause():
    loop = rc.PrivateLoop(Packed(), LOSS, sentences(), **EXACT | {"steps": 3})
    with pytest.warns(rc.SpeedWarning, match="vmap cannot run this model or its loss: .+") as caught:
        list(loop)
    assert (len(caught), loop.path) == (1, "loop")
    assert (
        rc.PrivateLoop(nn.Linear(3, 2), LOSS, torch.randn(9, 3), torch.arange(9) % 2, **EXACT).path == "dense"
    )


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ((DataLoader(sentences()),), "secret coin"),
        ((RandomSampler(sentences()),), "secret coin"),
        ((iter(sentences()),), "secret coin"),
        ((nn.utils.rnn.pack_sequence([torch.ones(2)] * 3), torch.ones(3)), "rows are unpadded"),
        (((torch.ones(9).long(), torch.tensor([0, 2, 5])), torch.ones(3).long()), "rows are unpadded"),
        (([{"text": "hello", "labels": 1}],), "leave out any text"),
        ((TensorDataset(torch.ones(3, 2)), torch.ones(3)), "its own targets"),
    ],
)
def test_what_mixes_or_picks_rows_is_refused_with_the_rewrite(data, cause):
    with pytest.raises(rc.InputError, match=cause):
        rc.PrivateLoop(Offsets(), LOSS, *data, **EXACT)


@pytest.mark.parametrize("extra", [{"epsilon": 1}, {"epochs": 1}, {"noise_multiplier": None}])
def test_one_of_each_pair_of_settings_is_needed(extra):
    with pytest.raises(rc.InputError, match="either"):
        rc.PrivateLoop(Bag(), None, sentences(), **EXACT | extra)


@pytest.mark.slow
def test_a_ledger_is_charged_once_for_a_loop_and_its_restart(tmp_path):
    ledger, x = rc.Ledger.create(tmp_path / "ledger", epsilon=3, delta=1e-3), torch.randn(50, 3)

    def loop(**options):
        settings = {"epsilon": 2, "delta": 1e-4, "steps": 4, "batch_size": 9, "ledger": ledger}
        return rc.PrivateLoop(nn.Linear(3, 2), LOSS, x, torch.arange(50) % 2, **settings, **options)

    next(iter(loop(checkpoint=tmp_path / "steps")))
    assert list(loop(checkpoint=tmp_path / "steps")) == [2, 3, 4]
    assert ledger.spent == (2, 1e-4)
    with pytest.raises(rc.InputError, match="left"):
        loop()
