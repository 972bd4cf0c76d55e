"""Running a module on each row or unit alone, so that none can affect another's result.

A probe would miss a module that mixes rows only when it meets an outlier. Isolation does not.
"""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from riskcert.engine.network import Tensors, named_tensors

# function(module, *entries) gives named results for one entry of each argument.
PerEntry = Callable[..., Tensors]


def map_alone(function: PerEntry, module: nn.Module, *batches: torch.Tensor | Tensors) -> Tensors:
    """Apply `function` to each entry of the batches' first axis, and stack the results."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")
            stacked: Tensors = torch.vmap(lambda *entries: function(_amnesic(module), *entries))(*batches)
            return stacked
    except RuntimeError:
        # vmap refuses recurrent layers and branches on values. A true fault will recur in the loop.
        pass
    count = next(len(batch) for batch in batches if isinstance(batch, torch.Tensor))
    results = [function(_amnesic(module), *(_entry(b, index) for b in batches)) for index in range(count)]
    return {name: torch.stack([result[name] for result in results]) for name in results[0]}


def _amnesic(module: nn.Module) -> nn.Module:
    """A copy that shares the tensors: whatever it stores in an attribute is dropped with it."""
    return copy.deepcopy(module, {id(tensor): tensor for _, tensor in named_tensors(module)})


def _entry(batch: torch.Tensor | Tensors, index: int) -> Any:
    return {name: part[index] for name, part in batch.items()} if isinstance(batch, dict) else batch[index]
