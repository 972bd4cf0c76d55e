"""Call a user's module on inputs that are nested in dicts and tuples, and read what it returns."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence

from riskcert.errors import InputError

RAGGED_FIX = (
    "Give a torch Dataset whose rows are unpadded, each of its own length, to PrivateLoop or "
    "MeteredLoop. The module then gets rows of one length at a time, and needs no packing or offsets."
)


def arguments_for(module: nn.Module, inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Unpack a dict as keyword arguments, or a tuple as positional ones, if they fit the module."""
    if not isinstance(inputs, dict | tuple | list):
        return (inputs,), {}
    arguments, keywords = ((), inputs) if isinstance(inputs, dict) else (tuple(inputs), {})
    try:
        inspect.signature(module.forward).bind(*arguments, **keywords)
    except TypeError:
        return (inputs,), {}
    return arguments, keywords


def call(module: nn.Module, inputs: Any) -> Any:
    arguments, keywords = arguments_for(module, inputs)
    return module(*arguments, **keywords)


def logits_at(module: nn.Module, weights: dict[str, torch.Tensor], inputs: Any) -> torch.Tensor:
    """Call a module with `weights` in place of those that it holds, and take its logits."""
    return logits_of(torch.func.functional_call(module, weights, *arguments_for(module, inputs)))


def logits_of(outputs: Any) -> torch.Tensor:
    """Take the tensor that a module returns, or the `logits` of an object or a dict."""
    logits = _field(outputs, "logits", outputs)
    if isinstance(logits, PackedSequence):
        raise InputError(f"The module returns a PackedSequence. Return one tensor of scores. {RAGGED_FIX}")
    if not isinstance(logits, torch.Tensor):
        raise InputError(
            f"The module returns a {type(outputs).__name__}. Return a tensor of scores, or an object or a "
            "dict with them as logits."
        )
    return logits


def own_loss(outputs: Any, targets: Any = None) -> Any:
    """Take the `loss` of what a module returns, or None if it has none."""
    return _field(outputs, "loss", None)


def _field(outputs: Any, name: str, default: Any) -> Any:
    return outputs.get(name, default) if isinstance(outputs, Mapping) else getattr(outputs, name, default)


def map_leaves(tree: Any, function: Callable[[Any], Any]) -> Any:
    """Apply a function to each leaf, keeping the dicts and tuples around them."""
    if isinstance(tree, PackedSequence):
        raise InputError(f"A PackedSequence mixes its rows, so they cannot be kept apart. {RAGGED_FIX}")
    if isinstance(tree, Mapping):
        return {key: map_leaves(value, function) for key, value in tree.items()}
    if isinstance(tree, tuple | list):
        values = [map_leaves(value, function) for value in tree]
        return type(tree)(*values) if hasattr(tree, "_fields") else type(tree)(values)
    return function(tree)


def tensors_in(tree: Any) -> Iterator[torch.Tensor]:
    leaves: list[Any] = []
    map_leaves(tree, leaves.append)
    return (leaf for leaf in leaves if isinstance(leaf, torch.Tensor))
