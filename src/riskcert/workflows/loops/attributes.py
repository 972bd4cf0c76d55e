"""What a module keeps outside its state dict, where no scale, noise or price covers what it learns."""

import copy
import numbers
from collections import deque
from collections.abc import Callable, Collection, Hashable, Mapping
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

from riskcert.data.hashing import fingerprint
from riskcert.engine.clipping.gradients import widened
from riskcert.engine.network.inspection import close
from riskcert.engine.network.isolation import guarded_tensors, throwaway_copy
from riskcert.engine.network.network import named_tensors
from riskcert.errors import is_out_of_memory

_BOOKKEEPING = frozenset(vars(nn.Module()))
_CODE = (type, FunctionType, BuiltinFunctionType, MethodType, ModuleType, torch.dtype, torch.device)
_CONTAINERS = (list, tuple, set, frozenset, deque)
# An attribute can lead to a whole trainer, which is too much to read at every turn.
_DEPTH = 5


def attributes_of(module: nn.Module) -> dict[str, Any]:
    """Give every layer's plain attributes and non-persistent buffers, by their full names."""
    return {
        f"{path}.{key}".lstrip("."): getattr(layer, key)
        for path, layer in module.named_modules()
        for key in (vars(layer).keys() - _BOOKKEEPING)
        | (layer._non_persistent_buffers_set & layer._buffers.keys())
    }


def summaries_of(module: nn.Module) -> dict[str, Hashable]:
    """Summarise the values of each attribute, to tell later which have changed."""
    registered = {id(part) for part in (*module.modules(), *module.parameters())}
    return {name: _summary(value, registered, _DEPTH) for name, value in attributes_of(module).items()}


def differing(first: Mapping[str, Hashable], second: Mapping[str, Hashable]) -> list[str]:
    """Name the attributes whose summaries differ. One that is absent counts as None."""
    return sorted(name for name in {*first, *second} if first.get(name) != second.get(name))


def hash_of(tensor: torch.Tensor) -> str:
    return fingerprint(widened(tensor.detach().to_dense()).cpu().flatten().numpy())


def blanked(module: nn.Module) -> nn.Module:
    """Copy a module, with None for each attribute that could hold numbers which were learnt."""
    blank = throwaway_copy(module)
    for name, value in attributes_of(blank).items():
        layer, key = _place(blank, name)
        if _holds_numbers(value) and (torch.is_tensor(value) or not _is_stock_setting(layer, key)):
            setattr(layer, key, None)
    return blank


def detached_copy(module: nn.Module) -> nn.Module:
    """Copy a module quickly, even if an attribute has kept the result of an earlier call."""
    kept = {id(value): value.detach() for value in attributes_of(module).values() if torch.is_tensor(value)}
    return throwaway_copy(module, kept | {id(tensor): tensor for _, tensor in named_tensors(module)})


def brought_up_to(earlier: nn.Module, module: nn.Module, scheduled: Collection[str]) -> nn.Module:
    """Copy an earlier copy of a module, with the present weights, buffers, modes and `scheduled` values."""
    present, tensors = dict(named_tensors(module)), guarded_tensors(module)
    updated = throwaway_copy(
        earlier, {id(t): tensors[id(present[name])] for name, t in named_tensors(earlier) if name in present}
    )
    modes = {name: layer.training for name, layer in module.named_modules()}
    for name, layer in updated.named_modules():
        layer.training = modes.get(name, layer.training)
    for name in scheduled:
        setattr(*_place(updated, name), copy.deepcopy(getattr(*_place(module, name))))
    return updated


def answer_alike(answer: Callable[[nn.Module], torch.Tensor], first: nn.Module, second: nn.Module) -> bool:
    """Tell whether two modules give the same answer, or both fail to give one."""

    def attempt(module: nn.Module) -> torch.Tensor:
        try:
            return answer(module).reshape(1, -1)
        except Exception as error:  # the user's code may raise anything
            if is_out_of_memory(error):
                raise
            return torch.full((2, 1), torch.nan, device="cpu")

    return close(attempt(first), attempt(second))


def quoted(names: Collection[str]) -> str:
    return ", ".join(map(repr, list(names)[:5])) + f" and {len(names) - 5} more" * (len(names) > 5)


def _place(module: nn.Module, name: str) -> tuple[nn.Module, str]:
    path, _, key = name.rpartition(".")
    return module.get_submodule(path), key


def _summary(value: Any, registered: set[int], depth: int) -> Hashable:
    if value is None or isinstance(value, str | bytes):
        return value
    if isinstance(value, numbers.Number):
        return repr(value)  # NaN must equal itself
    if id(value) in registered or isinstance(value, _CODE) or not depth:
        return type(value).__name__
    if isinstance(value, np.ndarray):
        return hash(value.tobytes())
    if isinstance(value, torch.Tensor):
        return hash_of(torch.view_as_real(value.resolve_conj()) if value.is_complex() else value)
    if isinstance(value, Mapping):
        value = list(value.items())
    if isinstance(value, _CONTAINERS):
        return tuple(_summary(part, registered, depth - 1) for part in value)
    return type(value).__name__, _summary(getattr(value, "__dict__", None), registered, depth)


def _holds_numbers(value: Any) -> bool:
    if isinstance(value, Mapping):
        value = list(value.items())
    if isinstance(value, _CONTAINERS):
        return any(isinstance(part, bool) or _holds_numbers(part) for part in value)
    return not (value is None or isinstance(value, (bool, str, *_CODE)))


def _is_stock_setting(layer: nn.Module, key: str) -> bool:
    """Tell whether one of torch's own constructors sets this attribute, as it does a stride or a width."""
    kinds = (kind for kind in type(layer).__mro__ if kind.__module__.startswith("torch.nn."))
    setters = (vars(kind).get(name) for kind in kinds for name in ("__init__", "_init_flat_weights"))
    return any(key in setter.__code__.co_names for setter in setters if isinstance(setter, FunctionType))
