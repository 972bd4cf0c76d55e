"""Modules of the kinds that users bring, for rows of 6 numbers and 3 classes."""

import torch
from torch import nn


class Custom(nn.Module):
    """Registers `layers`, and runs `function(self, x)`."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.function(self, x)


def linear(function):
    return Custom(function, head=nn.Linear(6, 3))


def stack(*layers):
    return nn.Sequential(nn.Linear(6, 6), *layers, nn.Linear(6, 3))


def tied():
    module = stack(nn.Tanh(), nn.Linear(6, 6), nn.Tanh())
    module[2].weight = module[0].weight
    return module


def used_twice():
    layer = nn.Linear(6, 6)
    return nn.Sequential(layer, nn.Tanh(), layer, nn.Linear(6, 3))


def frozen():
    module = stack(nn.ReLU())
    module[0].requires_grad_(False)
    return module


def hooked():
    module = stack(nn.ReLU())
    module[0].register_forward_hook(lambda layer, inputs, outputs: 10 * outputs)
    return module


def recurrent(kind):
    return Custom(
        lambda m, x: m.head(m.rnn(x.view(-1, 3, 2))[0][:, -1]),
        rnn=kind(2, 4, batch_first=True),
        head=nn.Linear(4, 3),
    )


def remember(module, x):
    scores = module.head(x + (getattr(module, "last", 0) if x.abs().max() > 50 else 0))
    module.last = x.sum()
    return scores


ORDINARY = {
    "linear": lambda: nn.Linear(6, 3),
    "in-place mlp": lambda: stack(
        nn.ReLU(inplace=True), nn.Dropout(), nn.Linear(6, 6, bias=False), nn.GELU()
    ),
    "float64": lambda: stack(nn.Tanh()).double(),
    "batch norm": lambda: stack(nn.BatchNorm1d(6)),
    "tied": tied,
    "used twice": used_twice,
    "frozen": frozen,
    "hooked": hooked,
    "unused layer": lambda: Custom(
        lambda m, x: m.head(x.mul_(2)), head=nn.Linear(6, 3), idle=nn.Linear(2, 2)
    ),
    "scalar weight": lambda: Custom(
        lambda m, x: (m.head(x) * m.gain).squeeze(),
        head=nn.Linear(6, 3),
        gain=nn.Parameter(torch.tensor(1.0)),
    ),
    "convolution": lambda: nn.Sequential(
        nn.Unflatten(1, (1, 6)),
        nn.Conv1d(1, 2, 3, padding=1, padding_mode="circular"),
        nn.Flatten(),
        nn.Linear(12, 3),
    ),
    "transformer": lambda: nn.Sequential(
        nn.Unflatten(1, (3, 2)),
        nn.TransformerEncoderLayer(2, 1, 4, batch_first=True),
        nn.Flatten(),
        nn.Linear(6, 3),
    ),
    "lstm": lambda: recurrent(nn.LSTM),
    "gru": lambda: recurrent(nn.GRU),
}

# These pass every probe, and misbehave only when they meet an outlier.
SLY = {
    "mixes rows": lambda: linear(lambda m, x: m.head(x - x.mean(0) if x.abs().max() > 50 else x)),
    "mixes rows with no branch": lambda: linear(lambda m, x: m.head(x + (x.abs().max() - 50).relu())),
    "remembers": lambda: linear(remember),
}
