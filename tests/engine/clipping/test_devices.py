"""Clipping on a device that is not the CPU and has no float64, as Apple's MPS has none.

The device is a stand-in: meta tensors whose values are kept on the CPU. No test here uses a GPU.
"""

from unittest import mock

import numpy as np
import pytest
import torch
from modules import Custom, linear, recurrent, stack
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import riskcert as rc
from riskcert.engine.clipping.clipper import Clipper
from riskcert.engine.clipping.objective import ClassLoss, Examples
from riskcert.engine.draws import seeding_torch
from riskcert.engine.products import float32_layers
from riskcert.randomness import Stream

aten, LOSS = torch.ops.aten, nn.CrossEntropyLoss(reduction="none")
MAY_MIX = (aten.copy_.default, aten.index.Tensor, aten.index_put_.default)


class StandIn(TorchDispatchMode):
    """Gives meta tensors values. Like a GPU it refuses to mix devices, and like MPS it refuses float64."""

    def __init__(self):
        super().__init__()
        self.twins = {}  # each storage's counterpart on the other device

    def twin(self, tensor, device):
        storage = tensor.untyped_storage()
        if storage._cdata not in self.twins:
            other = torch.UntypedStorage(storage.nbytes(), device=device)
            self.twins |= {storage._cdata: other, other._cdata: storage}
        place = self.twins[storage._cdata], tensor.storage_offset(), tensor.shape, tensor.stride()
        return torch.empty(0, dtype=tensor.dtype, device=device).set_(*place)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
        is_there = any(tensor.is_meta for tensor in tensors)
        assert func in MAY_MIX or not is_there or all(t.is_meta or not t.ndim for t in tensors), func
        if kwargs.get("device") is not None:
            is_there, kwargs["device"] = kwargs["device"].type == "meta", torch.device("cpu")
        given = tree_map_only(torch.Tensor, lambda t: self.twin(t, "cpu") if t.is_meta else t, (args, kwargs))
        result = func(*given[0], **given[1])
        if args and result is given[0][0] and torch.is_tensor(result):
            return (
                args[0].as_strided_(result.shape, result.stride()) if func is aten.squeeze_.dim else args[0]
            )
        if not is_there:
            return result
        assert all(getattr(leaf, "dtype", None) != torch.float64 for leaf in tree_leaves(result)), func
        return tree_map_only(torch.Tensor, lambda tensor: self.twin(tensor, "meta"), result)


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)  # meta has no autocast
    with StandIn():
        yield


def tied_table():
    def forward(module, x):
        hidden = module.table((x > 0).long() + torch.arange(6, device=x.device))
        return (nn.functional.linear(hidden, module.table.weight) + module.wide(hidden))[..., :3].mean(1)

    return Custom(forward, table=nn.Embedding(2100, 30), wide=nn.Linear(30, 2100))


MODELS = {
    "dense": lambda: stack(nn.Tanh()),
    "dense and wide": lambda: nn.Sequential(nn.Linear(6, 3000), nn.Tanh(), nn.Linear(3000, 3)),
    "one-pass": lambda: stack(nn.LayerNorm(6)),
    "vmap": tied_table,
    "vmap with a branch": lambda: linear(lambda m, x: m.head(x) * (2 if m.head.bias.sum() > 0 else 3)),
    "vmap with an LSTM": lambda: recurrent(nn.LSTM),
    "loop": lambda: linear(lambda m, x: m.head(x) * (1 + 0 * x[0, 0].item())),
}


@pytest.mark.usefixtures("stand_in")
@pytest.mark.parametrize("name", MODELS)
def test_a_model_that_is_moved_after_its_clipper_is_built_gives_the_same_sum(name):
    torch.manual_seed(0)
    model, examples = MODELS[name](), Examples.of(torch.randn(5, 6), torch.arange(5) % 3)
    clipper = Clipper(model, ClassLoss(), examples, np.arange(6))
    expected = clipper.sum(np.arange(5), 0.1)
    model.to("meta")
    for each in (clipper, Clipper(model, ClassLoss(), examples, np.arange(6))):
        found = each.sum(np.arange(5), 0.1)
        assert (each.path, {part.device.type for part in found.values()}) == (name.split()[0], {"meta"})
        torch.testing.assert_close({key: part.cpu() for key, part in found.items()}, expected)


@pytest.mark.usefixtures("stand_in")
@pytest.mark.parametrize("kind", ["private", "metered"])
def test_a_loop_takes_ragged_units_on_such_a_device(kind):
    model = Custom(lambda m, x: m.head(m.table(x).sum(1)), table=nn.Embedding(9, 4, 0), head=nn.Linear(4, 2))
    rows = [(torch.randint(1, 9, (3 + 2 * row,)), row % 2) for row in range(8)]
    options = {"steps": 2, "batch_size": 4, "pad": 0, "units": np.arange(8) // 2}
    if kind == "private":
        loop = rc.PrivateLoop(model, LOSS, rows, noise_multiplier=9, delta=1e-3, **options)
    else:
        loop = rc.MeteredLoop(model, LOSS, rows, **options)
    model.to("meta")
    assert list(loop) == [1, 2]
    assert all(weights.grad.is_meta and weights.grad.cpu().any() for weights in model.parameters())
    held_out = [[(torch.randint(1, 9, (4,)), row % 2) for row in range(8)]] if kind == "private" else []
    loop.certify(*held_out, **{"units": np.arange(9, 17)} if held_out else {})


def test_apples_generator_is_seeded_and_put_back(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch, "mps", mps := mock.Mock())
    with seeding_torch(Stream.from_seed(0)):
        mps.manual_seed.assert_called_once_with(torch.initial_seed())
    mps.set_rng_state.assert_called_once_with(mps.get_rng_state())


def test_a_module_may_set_cudnns_flags():
    def forward(module, x):
        with torch.backends.cudnn.flags(enabled=False):
            return module.head(x)

    x, y = torch.randn(40, 6), torch.arange(40) % 3
    loop = rc.PrivateLoop(linear(forward), LOSS, x, y, noise_multiplier=9, delta=1e-3, steps=1, batch_size=9)
    assert (list(loop), loop.path) == ([1], "vmap")


@pytest.mark.parametrize("precision", ["tf32", "ieee"])
def test_full_precision_is_set_and_put_back_however_the_caller_set_it(precision):
    cudnn = torch.backends.cudnn
    cudnn.conv.fp32_precision = precision
    try:
        with float32_layers():
            assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == ("ieee", "ieee")
        assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == (precision, "tf32")
    finally:
        cudnn.conv.fp32_precision = "tf32"
    assert cudnn.allow_tf32
