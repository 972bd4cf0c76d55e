"""Under vmap, gradients taken from activations equal a loop's, for stock transformers and awkward modules."""

import runpy
import sys
from functools import partial

import numpy as np
import pytest
import torch
from modules import Custom, linear
from torch import nn
from torch.nn import functional

import riskcert as rc
from riskcert.engine.clipping import interception
from riskcert.engine.clipping.clipper import Clipper
from riskcert.engine.clipping.objective import ClassLoss, Examples
from riskcert.engine.network.calling import call

LOSS = ClassLoss()


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def flat(parts):
    return torch.cat([part.double().flatten() for part in parts])


def assert_as_in_a_loop(model, x, y, *, loss=LOSS, rows=1, way="intercepted", path=None, clip=1e-3):
    examples, trained = Examples.of(x, y), [p for p in model.parameters() if p.requires_grad]
    starts, each = np.arange(0, len(y) + 1, rows), []
    for start in starts[:-1]:
        inputs, targets = examples.assemble([tensor[start : start + rows] for tensor in examples.tensors])
        value = loss(call(model, inputs), targets).mean()
        gradient = flat(torch.autograd.grad(value, trained, materialize_grads=True))
        each.append((gradient * (clip / gradient.norm()).clamp(max=1)).nan_to_num(0))
    clipper, units = Clipper(model, loss, examples, starts), np.arange(len(each))
    whole, without = (flat(clipper.sum(units[first:], clip).values()) for first in (0, 1))
    assert [way.name for way in clipper._strategies.values()] == [way] * (way is not None)
    assert clipper.path == (path or {"loop": "loop", None: "one-pass"}.get(way, "vmap")), clipper.slowness
    assert (whole - sum(each)).norm() <= 1e-3 * clip
    assert (whole - without).norm() <= clip * (1 + 1e-5)


def tokens(rows=6, length=8):
    mask = torch.arange(length) < torch.tensor([length, 3, 5] * (rows // 3))[:, None]
    return {"input_ids": torch.randint(1, 50, mask.shape) * mask, "attention_mask": mask.long()}


def stock(kind, task="SequenceClassification", **options):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    usual = {"vocab_size": 50, "pad_token_id": 0, "num_labels": 3, "max_position_embeddings": 16}
    config = transformers.AutoConfig.for_model(kind, **sizes | usual | options)
    return getattr(transformers, f"AutoModelFor{task}").from_config(config).eval()


@pytest.mark.parametrize(
    ("kind", "rows"), [("bert", 1), ("bert", 2), ("gpt2", 1), ("llama", 1), ("distilbert", 1)]
)
def test_a_stock_transformer_with_a_padding_mask_is_not_split(kind, rows, monkeypatch):
    monkeypatch.setattr(interception, "DivergedError", None)
    assert_as_in_a_loop(stock(kind), tokens(), torch.randint(3, (6,)), rows=rows)


def test_lora():
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(r=2, task_type="SEQ_CLS", init_lora_weights=False)
    assert_as_in_a_loop(peft.get_peft_model(stock("bert"), config).eval(), tokens(), torch.randint(3, (6,)))


def test_a_vit():
    model = stock("vit", "ImageClassification", image_size=8, patch_size=4)
    assert_as_in_a_loop(model, torch.randn(6, 3, 8, 8), torch.randint(3, (6,)))


def test_a_decoder_whose_head_is_its_embedding():
    def next_tokens(outputs, ids):
        return functional.cross_entropy(outputs.logits[:, :-1].mT, ids[:, 1:], reduction="none").mean(1)

    x = tokens()
    assert_as_in_a_loop(stock("gpt2", "CausalLM"), x, x["input_ids"], loss=next_tokens)


@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN, partial(nn.RNN, nonlinearity="relu")])
@pytest.mark.parametrize(
    "options", [{"batch_first": True}, {"num_layers": 2, "bidirectional": True}, {"bias": False}]
)
def test_a_recurrent_layer(kind, options, rows):
    def forward(module, x):
        start = module.start(x[:, 0]).expand(1 + 3 * module.rnn.bidirectional, -1, -1).contiguous()
        start = (start, 2 * start) if kind is nn.LSTM else start
        outputs, last = module.rnn(x if module.rnn.batch_first else x.transpose(0, 1), start)
        outputs = outputs if module.rnn.batch_first else outputs.transpose(0, 1)
        return module.head(outputs[:, 1, -20:] + (last[0] * last[1] if kind is nn.LSTM else last).sum(0))

    model = Custom(forward, rnn=kind(5, 20, **options), start=nn.Linear(5, 20), head=nn.Linear(20, 3))
    x = torch.randn(6, 4, 5)
    x[0, 2] = np.nan if rows == 2 else 1e3
    assert_as_in_a_loop(model, x, torch.randint(3, (6,)), rows=rows)


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_a_bag_of_embeddings(mode):
    x = tokens()["input_ids"]
    x[1] = 0
    assert_as_in_a_loop(nn.EmbeddingBag(50, 3, mode=mode, padding_idx=0), x, torch.randint(3, (6,)))


@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_a_layer_that_vmap_would_loop_over_is_called_a_loop():
    assert_as_in_a_loop(
        nn.EmbeddingBag(50, 3, mode="max"), tokens()["input_ids"], torch.arange(6) % 3, way="loop"
    )
    model = Custom(lambda m, x: m.rnn(x)[0][:, -1], rnn=nn.LSTM(5, 4, batch_first=True, proj_size=3))
    assert_as_in_a_loop(model, torch.randn(6, 4, 5), torch.arange(6) % 3, way="loop")


@pytest.mark.parametrize("rows", [1, 2])
def test_wide_convolutions_of_small_images_and_batch_norm_in_evaluation_mode(rows):
    model = nn.Sequential(
        *(nn.Conv2d(3, 32, 3, 2), nn.BatchNorm2d(32), nn.ReLU(inplace=True)),
        *(nn.Conv2d(32, 32, 3, padding=1), nn.Conv2d(32, 3, 3), nn.Flatten(), nn.BatchNorm1d(3)),
    )
    x = torch.randn(6, 3, 7, 7)
    model(3 * x + 1)
    assert_as_in_a_loop(model.eval(), x, torch.randint(3, (6,)), rows=rows)


def wide(function):
    return Custom(function, layer=nn.Linear(40, 40), norm=nn.LayerNorm(40), head=nn.Linear(40, 3))


def hooked(module, x):
    hidden = module.layer(x)
    if hidden.requires_grad:
        hidden.register_hook(lambda gradient: 5 * gradient)
    return module.head(hidden).mean(1)


AWKWARD = {
    "used twice": lambda m, x: m.head(m.layer(m.norm(m.layer(x)))).mean(1),
    "also used bare": lambda m, x: m.head(m.layer(x) @ m.layer.weight + m.norm.bias).mean(1),
    "changed in place": lambda m, x: m.head(m.norm(m.layer(x).relu_()).mul_(2)).mean(1),
    "on shared inputs": lambda m, x: m.head(x + m.layer(torch.ones(40))).mean(1),
    "under no_grad": lambda m, x: m.head(torch.no_grad()(m.layer)(x) + m.norm(x)).mean(1),
    "computed weights": lambda m, x: m.head(functional.linear(x, 2 * m.layer.weight, m.layer.bias)).mean(1),
    "its own vmap": lambda m, x: m.head(torch.vmap(m.layer, 1, 1)(x)).mean(1),
    "attends": lambda m, x: m.head(
        functional.scaled_dot_product_attention(*[m.layer(x)[:, None]] * 3, torch.eye(4), scale=1e-9)
    ).mean((1, 2)),
    "branches": lambda m, x: m.head(m.layer(x) if x[0, 0, 0] > 0 else m.norm(x)).mean(1),
}


@pytest.mark.parametrize("outlier", [1e3, np.nan])
@pytest.mark.parametrize("name", AWKWARD)
def test_every_use_of_a_weight_is_counted(name, outlier):
    x = torch.randn(7, 4, 40)
    x[0] *= outlier
    model = wide(lambda m, x: torch.cat([AWKWARD[name](m, row[None]) for row in x]))
    assert_as_in_a_loop(model, x, torch.randint(3, (7,)))


def test_a_hook_on_a_gradient_is_not_passed_over():
    assert_as_in_a_loop(wide(hooked), torch.randn(5, 4, 40), torch.randint(3, (5,)), way="listed")


@pytest.mark.parametrize("size", [1, 1e2, 1e4])
@pytest.mark.parametrize("is_plain", [False, True])
def test_tokens_that_nearly_cancel_are_clipped_by_what_is_left(size, is_plain):
    layer, x = nn.Linear(40, 40, bias=False), (torch.randn(6, 2, 40) * 64).round() / 64
    x[0] += size
    model = layer if is_plain else Custom(lambda m, x: m.layer(x), layer=layer)
    signs = torch.tensor([1.0, -1.0])[:, None]
    options = {
        "loss": lambda outputs, _: (outputs * signs).sum((1, 2)),
        "way": None if is_plain else "intercepted",
    }
    assert_as_in_a_loop(model, x, torch.zeros(6), **options)


def test_units_that_all_branch_apart():
    model = linear(lambda m, x: torch.cat([m.head(row[None]) * sum(bool(v > 0) for v in row) for row in x]))
    assert_as_in_a_loop(model, torch.randn(60, 6) + 0.5, torch.randint(3, (60,)), clip=10)


def test_a_branch_that_writes_to_a_closure_is_refused():
    gain, x = [1.0], torch.randn(6, 6)
    x[0] *= 1e3

    def forward(module, x):
        if x.abs().max() > 50:
            gain[0] *= -1
        return module.head(x) * gain[0]

    with pytest.raises(rc.InputError, match="Keep no state"):
        rc.clipped_gradient_sum(linear(forward), LOSS, x, torch.randint(3, (6,)), 1)


@pytest.mark.parametrize("is_trained", [False, True])
def test_a_large_weight_that_a_branch_rewrites_is_refused_and_left_whole(is_trained):
    def forward(module, x):
        if x.abs().max() > 50:
            module.large.weight.detach().zero_()
        return module.head(module.large(x))

    large, x = nn.Linear(300, 300).requires_grad_(is_trained), torch.randn(4, 300)
    x[0] *= 1e3
    with pytest.raises(rc.InputError, match=r"changes 'large\.weight'"):
        rc.clipped_gradient_sum(
            Custom(forward, large=large, head=nn.Linear(300, 3)), LOSS, x, torch.arange(4) % 3, 1
        )
    assert large.weight.all()


def test_a_random_branch_keeps_its_odds():
    """False-alarm rate: below 1e-4."""
    model = Custom(
        lambda m, x: (m.a if torch.rand([]) < 0.2 else m.b)(x), a=nn.Linear(1, 1), b=nn.Linear(1, 1)
    )
    total = rc.clipped_gradient_sum(model, lambda outputs, _: outputs[:, 0], torch.zeros(300, 1), None, 2)
    assert 32 < total["a.bias"] < 88


def test_an_outlier_that_needs_the_loop_changes_how_no_other_unit_is_rounded():
    def forward(module, x):
        x = x / x.abs().max().item() if x.abs().max() > 50 else x
        return module.head(module.norm(module.layer(x)).tanh()).mean(1)

    x = torch.randn(1, 3, 40).repeat(300, 1, 1).bfloat16()
    x[0] *= 100
    clipper = Clipper(wide(forward).bfloat16(), LOSS, Examples.of(x, torch.zeros(300).long()), np.arange(301))
    (whole, slow), (without, quick) = (
        (flat(clipper.sum(np.arange(first, 300), 1).values()), clipper.path) for first in (0, 1)
    )
    assert (whole - without).norm() <= 1 + 1e-4
    assert (slow, quick) == ("loop", "vmap")


def test_a_very_wide_layer_stays_within_the_clip():
    x = torch.full((1, 2, 150_528), 1.31) * torch.tensor([1, -0.875])[:, None]
    model = Custom(lambda m, x: m.layer(x), layer=nn.Linear(150_528, 8, bias=False))
    total = rc.clipped_gradient_sum(model, lambda outputs, _: outputs.sum((1, 2)), x, None, 1)
    assert 0.99 < flat(total.values()).norm() <= 1 + 1e-4


def test_inference_mode_changes_nothing():
    model, x, y = linear(lambda m, x: m.head(x)), torch.randn(5, 6), torch.randint(3, (5,))
    with torch.inference_mode():
        found = rc.clipped_gradient_sum(model, LOSS, x, y, 1)
    torch.testing.assert_close(found, rc.clipped_gradient_sum(model, LOSS, x, y, 1))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_layer_is_refused_and_a_graph_module_is_not():
    x, y = torch.randn(5, 6), torch.randint(3, (5,))
    with pytest.raises(rc.InputError, match="scripted"):
        rc.clipped_gradient_sum(nn.Sequential(torch.jit.script(nn.Linear(6, 3))), LOSS, x, y, 1)
    assert_as_in_a_loop(torch.fx.symbolic_trace(nn.Sequential(nn.Linear(6, 3))), x, y)


def test_a_module_that_reads_its_weights_values_or_has_a_sparse_buffer():
    x, y = torch.randn(5, 6), torch.randint(3, (5,))
    assert_as_in_a_loop(linear(lambda m, x: m.head(x) * m.head.bias[0].item()), x, y, way="listed")
    model = linear(lambda m, x: m.head(x @ m.links.to_dense()))
    model.register_buffer("links", torch.eye(6).to_sparse())
    assert_as_in_a_loop(model, x, y)


def test_the_module_imports_without_torchs_private_names(monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(torch._C, "_functorch")
        patch.delitem(sys.modules, "torch._C._functorch")
        patch.delattr(torch._C, "TensorBase")
        assert "Interception" in runpy.run_path(interception.__file__)


@pytest.mark.parametrize("name", ["current_level", "pop_dynamic_layer_stack", "_add_batch_dim"])
def test_plain_vmap_stands_in_for_a_private_function_that_torch_drops(name, monkeypatch):
    model, x, y = Residual(), torch.randn(6, 4), torch.randint(4, (6,))
    assert_as_in_a_loop(model, x, y)
    monkeypatch.delattr(torch._C._functorch, name)
    assert_as_in_a_loop(model, x, y, way="listed")


class Residual(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)

    def forward(self, rows):
        return rows + super().forward(rows)
