import numpy as np
import pytest
import torch
from modules import ORDINARY, SLY, linear, stack
from scipy import stats
from torch import nn

from riskcert import InputError
from riskcert.engine.network.dense import dense_layers
from riskcert.engine.network.inspection import adopt
from riskcert.engine.network.presets import build_preset
from riskcert.engine.network.scoring import WeightedNetwork
from riskcert.randomness import Stream

ROWS = np.random.default_rng(0).normal(size=(5, 6)).astype(np.float32)


def adopted(module):
    return adopt(module, (6,), 3, integer_inputs=False)


@pytest.mark.parametrize("name", SLY)
def test_an_outlier_cannot_change_another_rows_scores(name):
    network = adopted(SLY[name]())
    classifier = WeightedNetwork(network, network.start)
    together = classifier.exact_scores(np.vstack([ROWS * 1000, ROWS]))
    torch.testing.assert_close(together[5:], classifier.exact_scores(ROWS))
    torch.testing.assert_close(together[2:3], classifier.exact_scores(ROWS[2:3] * 1000))


def test_a_module_that_rewrites_a_buffer_on_an_outlier_is_refused():
    module = linear(lambda m, x: m.head(x + (m.shift.add_(1) if x.max() > 50 else m.shift)))
    module.register_buffer("shift", torch.zeros(1))
    network = adopted(module)
    with pytest.raises(InputError, match="changes 'shift'"):
        WeightedNetwork(network, network.start).exact_scores(ROWS * 1000)


def test_only_plain_dense_stacks_take_the_shortcuts():
    dense = {name for name, build in ORDINARY.items() if dense_layers(adopted(build()))}
    assert dense == {"linear", "in-place mlp", "float64"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["in-place mlp", "used twice", "convolution"])
def test_each_row_gets_the_law_of_a_fresh_draw_of_the_weights(name):
    """False-alarm rate: 1e-4 a case. A scale that is half as large again is rejected."""
    torch.manual_seed(0)
    network = adopted(ORDINARY[name]())
    scale = torch.full((network.size,), 0.4, dtype=torch.float64)
    draws = network.start + scale * torch.randn(3000, network.size)
    module, row = network.copy_module(), torch.tensor(ROWS[:1])
    exact = torch.cat([network.run(module, network.unflatten(weights), row) for weights in draws])

    def agreement(scale):
        scores = WeightedNetwork(network, network.start, scale).exact_scores(
            ROWS[[0] * 3000], Stream.from_seed(0)
        )
        return stats.ks_2samp(scores[:, 0] - scores[:, 1], exact[:, 0] - exact[:, 1]).pvalue

    assert agreement(scale) > 1e-4 > agreement(1.5 * scale)


def with_closure():
    module = linear(None)
    module.function = lambda _, x: module.head(x)
    return module


def with_list():
    module = linear(lambda m, x: x @ m.kept[0].T)
    module.kept = [module.head.weight]
    return module


def with_nan():
    module = nn.Linear(6, 3)
    module.weight.data[0, 0] = torch.nan
    return module


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (with_closure, "original's weights"),
        (with_list, "plain list"),
        (with_nan, "'weight' hold NaN"),
        (lambda: nn.Linear(5, 3), r"cannot run on a batch of shape \(7, 6\)"),
        (lambda: nn.Linear(6, 4), "4 scores a row, but there are 3 classes"),
        (lambda: nn.Linear(6, 3).requires_grad_(False), "no weights to train"),
        (lambda: nn.Linear(6, 3).bfloat16(), "module.float"),
        (lambda: nn.LazyLinear(3), "no shape yet"),
        (lambda: nn.Sequential(nn.Linear(6, 3), nn.Sigmoid()), "must be logits"),
        (lambda: nn.Sequential(nn.Embedding(2, 3, max_norm=1)), "max_norm"),
        (lambda: linear(lambda m, x: (m.head(x), x)), "one tensor of scores"),
        (lambda: linear(lambda m, x: m.head(x - x.mean(0))), "depend on the other rows"),
        (lambda: linear(lambda m, x: m.head(nn.functional.dropout(x))), "different scores for the same"),
        (lambda: stack(nn.BatchNorm1d(6, track_running_stats=False)), "batch of one row"),
    ],
)
def test_unsound_modules_are_refused_with_the_fix(build, message):
    with pytest.raises(InputError, match=message):
        adopted(build())


def test_an_unknown_preset_is_refused():
    with pytest.raises(InputError, match="no preset named 'resnet'"):
        build_preset("resnet", (28, 28), 10)
