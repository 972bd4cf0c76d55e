"""Reentrant gradient checkpoints, which keep the weights inside them out of the graph."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch.utils.checkpoint import CheckpointFunction, checkpoint

from riskcert.errors import InputError


@contextmanager
def no_reentry() -> Iterator[None]:
    """Run torch's reentrant checkpoints as the other kind, which computes the same.

    A reentrant one hides its weights from `autograd.grad`. `backward()` would reach them, but would also
    leave a unit's gradient, unclipped, on any other weights that the loss refers to.
    """

    def apply(function: Callable[..., Any], keeps_generators: bool, *arguments: Any) -> Any:
        return checkpoint(function, *arguments, use_reentrant=False, preserve_rng_state=keeps_generators)

    CheckpointFunction.apply = apply  # type: ignore[method-assign]
    try:
        yield
    finally:
        with suppress(AttributeError):  # another thread may have been first
            del CheckpointFunction.apply  # the inherited one is back


def require_whole_graph(loss: torch.Tensor) -> None:
    """Refuse another library's reentrant checkpoint, inside which weights would get a gradient of zero."""
    waiting, seen = [loss.grad_fn], set()
    while waiting:
        if (node := waiting.pop()) is None or node in seen:
            continue
        if "checkpoint" in node.name().lower():
            raise InputError(
                f"The model has a reentrant gradient checkpoint ({node.name()}), which hides its weights "
                "from each unit's gradient. Use torch.utils.checkpoint in its place, or turn it off."
            )
        seen.add(node)
        waiting += [earlier for earlier, _ in node.next_functions]
