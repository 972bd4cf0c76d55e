"""Matrix products, by the quickest route that this processor has."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from typing import Any, Literal

import torch
from torch import nn
from torch.nn import functional

Precision = Literal["auto", "float32", "bfloat16"]

# Below this many weights, a product takes less time than choosing a better route to it.
LARGE = 2**16
_BACKENDS: Any = torch.backends  # its types leave out the settings of precision


@cache
def _has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


@cache
def _prefers_onednn() -> bool:
    """Tell whether oneDNN beats torch's default library, which is Intel's and slower on other processors."""
    facts: Any = getattr(torch.cpu, "get_capabilities", dict)()
    return _has_onednn() and "Intel" not in facts.get("cpu_name", "")


@cache
def _has_bfloat16() -> bool:
    return _has_onednn() and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


def uses_bfloat16(precision: Precision) -> bool:
    """Tell whether large products round their factors to bfloat16."""
    return precision == "bfloat16" or (precision == "auto" and _has_bfloat16())


def float32_products(factors: str = "ieee") -> AbstractContextManager[None]:
    """Set the precision of float32 matrix products, to full by default, whatever the caller set.

    torch.set_float32_matmul_precision would round where nothing allows for it.
    """
    return _precisions((_BACKENDS.mkldnn.matmul, factors), (_BACKENDS.cuda.matmul, "ieee"))


@contextmanager
def float32_layers() -> Iterator[None]:
    """Keep products, convolutions and recurrent layers in float32. By default cuDNN rounds to TF32."""
    backends = _BACKENDS.cudnn.conv, _BACKENDS.cudnn.rnn, _BACKENDS.mkldnn.matmul, _BACKENDS.cuda.matmul
    full = [(backend, "ieee") for backend in backends]
    with ExitStack() as undo:
        # `cudnn.flags` fails unless this older switch agrees with the newer ones, which setting it resets.
        with suppress(RuntimeError):  # the caller has already set them apart
            was_allowed = _BACKENDS.cudnn.allow_tf32
            undo.enter_context(_precisions(*full))
            undo.callback(setattr, _BACKENDS.cudnn, "allow_tf32", was_allowed)
            _BACKENDS.cudnn.allow_tf32 = False
        with _precisions(*full):
            yield


@contextmanager
def _precisions(*settings: tuple[Any, str]) -> Iterator[None]:
    before = [(backend, backend.fp32_precision) for backend, _ in settings]
    for backend, precision in settings:
        backend.fp32_precision = precision
    try:
        yield
    finally:
        for backend, precision in before:
            backend.fp32_precision = precision


def no_autocast(device: torch.device) -> AbstractContextManager[Any]:
    is_on = torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if is_on else nullcontext()


@contextmanager
def differentiable(module: nn.Module, device: torch.device) -> Iterator[None]:
    """Switch cuDNN off around a recurrent layer in evaluation mode, whose backward pass it refuses."""
    was_on = torch.backends.cudnn.enabled
    if device.type == "cuda" and any(isinstance(m, nn.RNNBase) and not m.training for m in module.modules()):
        torch.backends.cudnn.enabled = False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = was_on


def product(left: torch.Tensor, right: torch.Tensor, total: torch.Tensor | None = None) -> torch.Tensor:
    """Compute left @ right, in their own precision and with no gradient, and add it to any `total`."""
    if not _takes_onednn(left, right):
        return left @ right if total is None else total.addmm_(left, right)
    if not left.is_contiguous() and len(left) > 2 * right.shape[1]:  # oneDNN would copy the wider factor
        result = _onednn_linear(right.T, left, None).T.contiguous()
    else:
        result = _onednn_linear(left, right.T, None)
    return result if total is None else total.add_(result)


def affine(rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    """Apply a dense layer, as `product` would."""
    return (_onednn_linear if _takes_onednn(rows, weight.T) else functional.linear)(rows, weight, bias)


class QuickDenseLayers(torch.overrides.TorchFunctionMode):
    """A context in which any module's dense layers go through `affine`, for passes with no gradient."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not functional.linear or kwargs or len(args) != 3 or args[0].ndim < 2:
            return func(*args, **(kwargs or {}))
        return affine(args[0].flatten(0, -2), *args[1:]).unflatten(0, args[0].shape[:-1])


def _onednn_linear(rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    outputs: torch.Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return outputs


def _takes_onednn(left: torch.Tensor, right: torch.Tensor) -> bool:
    if not _prefers_onednn() or not left.is_cpu or not left.dtype == right.dtype == torch.float32:
        return False
    return left.numel() * right.shape[1] >= 64 * LARGE and min(*left.shape, right.shape[1]) >= 8


def pads_batches(use_bfloat16: bool) -> bool:
    """Tell whether large products go to oneDNN, which compiles a kernel for each size of batch."""
    return use_bfloat16 or _prefers_onednn()


def product_of_rounded(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Multiply float32 matrices whose values bfloat16 can hold. The sums stay in float32."""
    with float32_products("bf16"):
        return left @ right


def rounded(values: torch.Tensor) -> torch.Tensor:
    """Round values to bfloat16, and return them as float32."""
    return values.bfloat16().float()


def frozen_linear(
    values: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, *, use_bfloat16: bool
) -> torch.Tensor:
    """Apply a dense layer that passes gradients back to its inputs only."""
    is_plain = weight.dtype == values.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if is_plain and use_bfloat16 and weight.numel() >= LARGE:
        outputs = functional.linear(values.bfloat16(), weight.bfloat16()).float()
    elif not is_plain or values.ndim < 2 or not _takes_onednn(values.flatten(0, -2), weight.T):
        return functional.linear(values, weight, bias)
    elif values.ndim == 2:
        outputs = tracked_product(values, weight.T)
    else:
        outputs = tracked_product(values.flatten(0, -2), weight.T).unflatten(0, values.shape[:-1])
    return outputs if bias is None else outputs.add_(bias)


def tracked_product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Compute `product`, with gradients."""
    result: torch.Tensor = _Product.apply(left, right)  # type: ignore[no-untyped-call]
    return result


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(left, right)
        return product(left, right)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, torch.Tensor | None]:
        (left, right), (gradient,) = ctx.saved_tensors, gradients
        needs_left, needs_right = ctx.needs_input_grad
        # A weight's gradient gets the weight's own layout, so that nothing has to transpose it.
        for_right = product(gradient.T, left).T if needs_right else None
        return product(gradient, right.T) if needs_left else None, for_right
