"""Run a module on each row or unit alone, so that none can affect another's result.

A probe would miss a module that mixes rows only when it meets an outlier. Isolation does not.
"""

import copy
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from operator import itemgetter
from typing import Any, TypeVar

import torch
from torch import nn

from riskcert.engine.network.calling import map_leaves
from riskcert.engine.network.network import Tensors, named_tensors
from riskcert.engine.products import LARGE

_ATOMS = frozenset({type(None), bool, int, float, str})
_PLAIN = (torch.Tensor, nn.Parameter)
_TABLES = frozenset({OrderedDict, dict, set})
Module = TypeVar("Module", bound=nn.Module)

# function(module, *entries) gives the result for one entry of each argument.
PerEntry = Callable[..., torch.Tensor]


def map_alone(function: PerEntry, module: nn.Module, *batches: torch.Tensor | Tensors) -> torch.Tensor:
    """Apply `function` to each entry of the batches' first axis, and stack the results."""
    with suppress(Exception):  # a true fault will recur in the loop
        return vectorised(function, module, *batches)
    count = next(len(batch) for batch in batches if isinstance(batch, torch.Tensor))
    each = (map_leaves(batches, itemgetter(index)) for index in range(count))
    return torch.stack([function(throwaway_copy(module), *entries) for entries in each])


def vectorised(function: PerEntry, module: nn.Module, *batches: torch.Tensor | Tensors) -> torch.Tensor:
    """Do the work of `map_alone` with vmap, which refuses recurrent layers, random draws and branches."""
    with quiet_vmap():
        stacked: torch.Tensor = torch.vmap(lambda *entries: function(throwaway_copy(module), *entries))(
            *batches
        )
    return stacked


@contextmanager
def quiet_vmap() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")
        yield


def guarded_tensors(module: nn.Module) -> dict[int, torch.Tensor]:
    """Copy a module's tensors, by their ids. A large one takes no memory until something writes to it."""
    return {id(tensor): _guarded(tensor) for _, tensor in named_tensors(module)}


def _guarded(tensor: torch.Tensor) -> torch.Tensor:
    if type(tensor) in _PLAIN and tensor.layout == torch.strided and tensor.numel() >= LARGE:
        with suppress(RuntimeError):  # torch may not own its memory, which is then a file's or an array's
            return _like(tensor, tensor.detach()._lazy_clone())
    return copy.deepcopy(tensor) if type(tensor) not in _PLAIN else _like(tensor, tensor.detach().clone())


def _like(tensor: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    return nn.Parameter(values, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else values


def throwaway_copy(module: Module, tensors: Mapping[int, torch.Tensor] | None = None) -> Module:
    """Copy a module quickly, so that whatever it stores in an attribute is dropped with the copy.

    It shares the module's tensors, or has `tensors` in their place, by their ids.
    """
    memo: dict[int, Any] = {id(t): t for _, t in named_tensors(module)} if tensors is None else dict(tensors)
    # deepcopy alone would spend most of a loop's time on each layer's dozen empty tables of hooks.
    plain = [m for m in module.modules() if not (hasattr(m, "__deepcopy__") or isinstance(m, nn.RNNBase))]
    memo |= {id(layer): object.__new__(type(layer)) for layer in plain}
    for layer in reversed(plain):  # children first, since a module that copies itself may look at them
        copies = {
            key: _copied(value, memo) for key, value in vars(layer).items() if type(value) not in _ATOMS
        }
        vars(memo[id(layer)]).update(vars(layer), **copies)
    return copy.deepcopy(module, memo)


def _copied(value: Any, memo: dict[int, Any]) -> Any:
    if (kind := type(value)) in _TABLES and not value:
        return memo.setdefault(id(value), kind())
    if kind is dict and id(value) not in memo and all(id(v) in memo or v is None for v in value.values()):
        memo[id(value)] = {key: memo.get(id(v)) for key, v in value.items()}  # a layer's children or weights
    return copy.deepcopy(value, memo)
