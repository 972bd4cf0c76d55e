"""Pad rows to a few lengths, so that many can run together.

A row's padding follows from its own length. How to pad is settled once, from the model and made-up rows. So
no unit can change what the model sees of another.
"""

import inspect
import numbers
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from riskcert.engine.clipping.inspection import agree
from riskcert.engine.clipping.objective import Examples, Objective, Slot
from riskcert.engine.clipping.reentry import no_reentry
from riskcert.engine.draws import seeding_torch
from riskcert.engine.network.isolation import guarded_tensors, throwaway_copy
from riskcert.engine.network.network import named_tensors
from riskcert.engine.network.tokens import IGNORED
from riskcert.engine.products import differentiable, float32_layers
from riskcert.errors import InputError, warn_of
from riskcert.randomness import Stream

# What fills the inputs, or each named one. None pads rows that have an attention mask, and False pads none.
Pad = float | Mapping[str, float] | None

_FILLED_WITH_ZERO = ("mask", "type_ids", "position_ids")
# From 32 there are four to each doubling. Finer steps would cost more in calls than they save in tokens.
_BUCKETS = (8, 12, 16, 24, *(step << power for power in range(3, 28) for step in (4, 5, 6, 7)))
_PROBE_LENGTHS = 3, 12  # a short row shows more of what padding changes


@dataclass(frozen=True)
class Padding:
    """What fills each of a row's tensors, by its place, the lengths to fill them to, and any mask's place."""

    fills: Mapping[int, float]
    buckets: Sequence[int] = _BUCKETS
    mask: int | None = None

    def __call__(self, row: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        padded = list(row)
        if self.mask is not None and not row[self.mask][-1:].any():  # its owner has padded it
            return padded
        for place, fill in self.fills.items():
            length = (tensor := row[place]).shape[0]
            if missing := self.buckets[bisect_left(self.buckets, length)] - length:
                padded[place] = functional.pad(tensor, (0, 0) * (tensor.ndim - 1) + (0, missing), value=fill)
        return padded


def padding_for(objective: Objective, examples: Examples, pad: Pad) -> Padding:
    """Settle how rows are padded. Unasked, they are padded only if that changes no gradient."""
    model, names = objective.model, _names(objective.model, examples)
    if pad is False or (pad is None and "attention_mask" not in names.values()):
        return Padding({})
    every = _fills(_pad_token(model) if pad is None else pad, names, examples)
    mask = next((place for place, name in names.items() if name == "attention_mask"), None)
    padding = Padding(every, sorted({*_BUCKETS, *_sizes_in(model)}), mask if pad is None else None)
    # Labels may be one for each token, or several for the whole row.
    for fills in (every, {place: fill for place, fill in every.items() if names[place] != "labels"}):
        with suppress(Exception):  # the model need not accept made-up rows
            expected = _gradient(objective, row := _made_up_row(examples, fills, names))
            padding = replace(padding, fills=fills)
            break
    else:
        return Padding({}) if pad is None else padding
    try:
        found = _gradient(objective, Padding(fills, _PROBE_LENGTHS[1:])(row))
    except Exception as error:
        if pad is None:
            return Padding({})
        raise InputError(
            f"The model or its loss fails on a padded row ({error}). Name the tensors that have a row's "
            f"length, each with its filling, as in pad={ {names[place]: fills[place] for place in fills} }."
        ) from error
    if agree(expected, found, objective, floor=0):
        return padding
    if pad is None:
        return Padding({})
    warning = (
        "Padding changes this model's gradients, so it trains on other rows than the unpadded ones on which "
        "it is certified. No guarantee is weakened, but accuracy may be. Make the model and its loss ignore "
        "the padding, or leave out pad."
    )
    warn_of([warning])
    return padding


def _names(model: nn.Module, examples: Examples) -> dict[int, str]:
    """Name each tensor that has a length, by its key or its argument of `forward`. Targets are `labels`."""
    inputs, targets = examples.form
    if not isinstance(inputs, dict):
        listed = inputs if isinstance(inputs, tuple | list) else [inputs]
        arguments = [*inspect.signature(model.forward).parameters, *map(str, range(len(listed)))]
        inputs = dict(zip(arguments, listed, strict=False))
    named: list[tuple[str, Any]] = [*inputs.items(), ("labels", targets)]
    return {int(s): name for name, s in named if isinstance(s, Slot) and examples.tensors[s].ndim > 1}


def _fills(pad: Any, names: Mapping[int, str], examples: Examples) -> dict[int, float]:
    values = pad.values() if isinstance(pad, Mapping) else [pad]
    if not all(value is not True and isinstance(value, numbers.Real) for value in values):
        raise InputError(
            f"pad is {pad!r}. Give the number that fills the inputs, such as the padding token's id, or a "
            "dict with a number for each input's name, or False."
        )
    if isinstance(pad, Mapping):
        if unknown := pad.keys() - names.values():
            raise InputError(
                f"pad names {unknown.pop()!r}, but the tensors with a length are {list(names.values())}."
            )
        return {place: pad[name] for place, name in names.items() if name in pad}
    return {
        place: IGNORED if name == "labels" else 0 if str(name).endswith(_FILLED_WITH_ZERO) else pad
        for place, name in names.items()
        if name != "labels" or examples.tensors[place].dtype == torch.int64
    }


def _pad_token(model: nn.Module) -> int:
    tokens = (getattr(vars(layer).get("config"), "pad_token_id", None) for layer in model.modules())
    return next((token for token in tokens if isinstance(token, int)), 0)


def _sizes_in(model: nn.Module) -> set[int]:
    """List the sizes that may limit a row's length, as a table of positions does. No padding crosses one."""
    settings = (value for layer in model.modules() for value in vars(layer).values())
    tensors = [tensor for _, tensor in named_tensors(model)]
    shapes = (v.shape if torch.is_tensor(v) else [v] for v in (*settings, *tensors))
    return {size for shape in shapes for size in shape if type(size) is int and size > _BUCKETS[0]}


def _made_up_row(
    examples: Examples, fills: Mapping[int, float], names: Mapping[int, str]
) -> list[torch.Tensor]:
    """Make up a row whose length owes nothing to the data, and none of whose tokens is padding."""
    tensors = [
        tensor.new_empty(0, _PROBE_LENGTHS[0], *tensor.shape[2:]) if place in fills else tensor
        for place, tensor in enumerate(examples.tensors)
    ]
    row = [tensor[0] for tensor in replace(examples, tensors=tuple(tensors)).made_up(1).tensors]
    for place, fill in fills.items():
        if str(names[place]).endswith("mask"):
            row[place].fill_(1)
        elif not row[place].is_floating_point() and not str(names[place]).endswith(_FILLED_WITH_ZERO):
            row[place] += row[place] >= fill if fill >= 0 else 0
    return row


def _gradient(objective: Objective, row: Sequence[torch.Tensor]) -> torch.Tensor:
    trial = throwaway_copy(objective, guarded_tensors(objective)).eval()  # no dropout
    weights = [p for p in trial.model.parameters() if p.requires_grad]
    device = weights[0].device
    with seeding_torch(Stream.from_seed(0)), no_reentry(), float32_layers(), differentiable(trial, device):
        with torch.enable_grad():
            loss = trial([tensor[None].to(device) for tensor in row]).sum()
        gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
    return torch.cat([gradient.to_dense().flatten() for gradient in gradients])
