"""Refuse a GradScaler's step on a loop's gradients, which it would divide by a scale that they never had.

Torch has no hook for that, so the scaler's two methods are wrapped, but only while a loop is being iterated.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from torch import nn
from torch.amp.grad_scaler import GradScaler
from torch.optim import Optimizer

from riskcert.errors import InputError

_MODELS: list[nn.Module] = []
_ORIGINALS: dict[str, Callable[..., Any]] = {}


@contextmanager
def refusing_scalers(model: nn.Module) -> Iterator[None]:
    if not _MODELS:
        for name in ("step", "unscale_"):
            _ORIGINALS[name] = getattr(GradScaler, name)
            setattr(GradScaler, name, _guarded(_ORIGINALS[name]))
    _MODELS.append(model)
    try:
        yield
    finally:
        _MODELS.remove(model)
        if not _MODELS:
            for name, method in _ORIGINALS.items():
                setattr(GradScaler, name, method)


def _guarded(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def guarded(scaler: GradScaler, optimizer: Optimizer, *arguments: Any, **keywords: Any) -> Any:
        stepped = {id(weights) for group in optimizer.param_groups for weights in group["params"]}
        trained = (weights for model in _MODELS for weights in model.parameters() if weights.requires_grad)
        if scaler.is_enabled() and not stepped.isdisjoint(map(id, trained)):
            raise InputError(
                "A GradScaler would shrink the loop's gradients, which are clipped and never scaled. Leave "
                "out the scaler and backward(), and call optimiser.step(). For mixed precision, run the loop "
                "inside torch.autocast with bfloat16, which needs no scaler."
            )
        return method(scaler, optimizer, *arguments, **keywords)

    return guarded
