"""Check a module before it sees any data, and say how to fix it."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from riskcert.data.schema import TensorForm
from riskcert.engine.draws import normal, seeding_torch
from riskcert.engine.network.images import Shape
from riskcert.engine.network.network import Network, named_tensors, rewrites_itself
from riskcert.engine.network.scoring import WeightedNetwork
from riskcert.errors import InputError
from riskcert.randomness import Stream

PROBE_ROWS = 7


def adopt(
    module: nn.Module,
    shape: Shape,
    classes: int,
    *,
    integer_inputs: bool,
    fields: tuple[TensorForm, ...] | None = None,
) -> Network:
    """Check `module`, and wrap a copy of it in a `Network`. The user's own object is never run or changed."""
    # An embedding needs integers as they are; other layers need them as floats.
    network = Network(evaluated_copy(module), shape, torch.int64, classes, fields=fields)
    if not integer_inputs or _failure(network) is not None:
        network = replace(network, input_dtype=next(iter(network.trained.values())).dtype)
    if (failure := _failure(network)) is not None:
        raise InputError(
            f"The module cannot run on a batch of shape {(PROBE_ROWS, *shape)} ({failure}). It must take "
            "one tensor, or the dict that from_arrays was given, with the rows on the first axis, and "
            "return one tensor of scores."
        ) from failure
    with seeding_torch(Stream.from_seed(0)):
        _require_one_function_of_a_row(network)
        _require_given_weights(network, module)
    return network


def evaluated_copy(module: nn.Module) -> nn.Module:
    """Copy a module that can be saved to the CPU, in evaluation mode."""
    _require_plain_state(module)
    try:
        return copy.deepcopy(module).cpu().eval()
    except Exception as error:
        raise InputError(
            f"The module cannot be copied ({error}). Build it anew, and keep no results of earlier "
            "calls in its attributes."
        ) from error


def probe_rows(network: Network) -> NDArray[np.float32]:
    """Make up inputs that are the same on every machine."""
    values = Stream.from_seed(0).integers(1000, PROBE_ROWS * int(np.prod(network.input_shape)))
    rows = (values + 1) / 1000 if network.input_dtype.is_floating_point else values % 2
    if network.fields:  # a mask of zeros would leave nothing to attend to
        is_whole = np.concatenate([[f.dtype != "float32"] * math.prod(f.shape) for f in network.fields])
        rows = np.where(np.tile(is_whole, PROBE_ROWS), values % 4 > 0, rows)
    return rows.astype(np.float32).reshape(PROBE_ROWS, *network.input_shape)


def require_runnable(module: nn.Module) -> None:
    """Refuse a module that no training can use, whether or not it will be saved."""
    if isinstance(module, torch.jit.ScriptModule | nn.DataParallel | nn.parallel.DistributedDataParallel):
        raise InputError(f"The module is a {type(module).__name__}. Pass the plain module that it wraps.")
    for name, tensor in named_tensors(module):
        if nn.parameter.is_lazy(tensor):
            raise InputError(f"The module's {name!r} has no shape yet. Run it once on made-up inputs.")
        if tensor.is_complex():
            raise InputError(f"The module's {name!r} is {tensor.dtype}. Use two real tensors in its place.")
        # A buffer may hold infinities, as an attention mask does.
        values, is_weight = tensor.detach().to_dense(), isinstance(tensor, nn.Parameter)
        if not values.sum().isfinite() and (values.isnan().any() or (is_weight and values.isinf().any())):
            raise InputError(f"The module's weights {name!r} hold NaN or an infinity. Initialise them again.")
    if not any(weights.requires_grad for weights in module.parameters()):
        raise InputError("The module has no weights to train. Leave requires_grad on for at least one.")
    for name, layer in module.named_modules():
        if hasattr(layer, "_orig_mod") or layer._compiled_call_impl is not None:
            raise InputError("The module is compiled, so a copy would run the original. Pass it uncompiled.")
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag) and layer.max_norm is not None:
            raise rewrites_itself(f"{name}.weight")


def _require_plain_state(module: nn.Module) -> None:
    require_runnable(module)
    for name, tensor in named_tensors(module):
        if tensor.is_floating_point() and tensor.element_size() < 4:
            raise InputError(f"The module's {name!r} is {tensor.dtype}. Call module.float() first.")
    for name, value in module.state_dict().items():
        if not isinstance(value, torch.Tensor):
            raise InputError(f"The module's state {name!r} is no tensor, and cannot be saved. Use a buffer.")


def _failure(network: Network) -> Exception | None:
    try:
        with seeding_torch(Stream.from_seed(0)):
            WeightedNetwork(network, network.start).rough_scores(probe_rows(network))
    except Exception as error:  # the user's code may raise anything
        return error
    return None


def _require_one_function_of_a_row(network: Network) -> None:
    weights, rows = _probe_weights(network), probe_rows(network)
    with torch.no_grad(), network.guarded(weights) as module:
        first, again = (network.run(module, {}, network.as_inputs(rows)) for _ in range(2))
    if first.shape[1] != network.classes:
        raise InputError(
            f"The module gives {first.shape[1]} scores a row, but there are {network.classes} classes. "
            f"End it with {network.classes} outputs, or declare the classes."
        )
    if not close(first, again):
        raise InputError(
            "The module gives different scores for the same inputs in evaluation mode, so it is not one "
            "fixed network. Use nn.Dropout for dropout, and keep no state between calls."
        )
    if not close(first, WeightedNetwork(network, weights).exact_scores(rows)):
        raise InputError(
            "The module's scores for a row depend on the other rows in its batch. Use LayerNorm or "
            "GroupNorm in place of batch statistics, and set batch_first=True in sequence layers."
        )
    if isinstance(network.template, nn.Sequential) and isinstance(network.template[-1], nn.Sigmoid):
        raise InputError("The module ends in a Sigmoid, but scores must be logits. Remove that last layer.")


@contextmanager
def refusing_tensors_of(original: nn.Module) -> Iterator[None]:
    """Refuse any use of the original's tensors while a copy runs, since a closure can reach past the copy."""
    outside = {id(tensor) for _, tensor in named_tensors(original)}
    outside |= {id(v) for layer in original.modules() for v in vars(layer).values() if torch.is_tensor(v)}

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if any(id(argument) in outside for argument in (*args, *(kwargs or {}).values())):
                raise InputError(
                    "A copy of the module still uses the original's weights, as a lambda that mentions "
                    "self does, or a loss that reads the model. Make that lambda a method, return further "
                    "loss terms from forward, and leave penalties to the optimiser's weight_decay."
                )
            return func(*args, **(kwargs or {}))

    with Watch():
        yield


def _require_given_weights(network: Network, original: nn.Module) -> None:
    """Refuse a module that reaches past the weights that are set, as it can through a plain list."""
    weights, inputs = _probe_weights(network), network.as_inputs(probe_rows(network))
    with torch.no_grad():
        module = network.copy_module(weights)
        with refusing_tensors_of(original):
            held = network.run(module, {}, inputs.clone())
        handed = network.run(network.copy_module(), network.unflatten(weights), inputs)
    if not close(held, handed):
        raise reaches_past_its_weights()


def reaches_past_its_weights() -> InputError:
    return InputError(
        "The module reaches a parameter through a plain list or dict, where training cannot replace "
        "it. Use nn.ParameterList or nn.ParameterDict."
    )


def _probe_weights(network: Network) -> torch.Tensor:
    # Away from the start, where a layer of zeros could hide what the others do.
    return network.start + 0.05 * normal(Stream.from_seed(0), network.size)


def probe_scores(weighted: WeightedNetwork) -> torch.Tensor:
    """Score made-up inputs of both signs and many sizes, to tell whether a module's code has changed."""
    rows = probe_rows(weighted.network)
    scores = [weighted.rough_scores(rows)]
    if weighted.network.input_dtype.is_floating_point:
        for size in (1, 30, 1000):
            with suppress(Exception):  # a module need not accept these
                scores.append(weighted.rough_scores(size * (2 * rows - 1)))
    return torch.cat(scores).double()


def close(scores: torch.Tensor, others: torch.Tensor) -> bool:
    """Tell whether two sets of scores differ by rounding alone. Each row is judged with its probe's batch."""
    if scores.shape != others.shape:
        return False
    pairs = zip(*(part.cpu().double().split(PROBE_ROWS) for part in (scores, others)), strict=True)
    return all(nearly_equal(first, second, 1e-3, 1e-6) for first, second in pairs)


def nearly_equal(first: torch.Tensor, second: torch.Tensor, share: float, floor: float = 0) -> bool:
    """Tell whether no entry differs by more than `floor` plus a `share` of the first's largest finite one."""
    largest = first.nan_to_num(0, 0, 0).abs().max().item()
    return torch.allclose(first, second, rtol=0, atol=share * largest + floor, equal_nan=True)
