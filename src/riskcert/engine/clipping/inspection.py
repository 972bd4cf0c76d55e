"""Check a model and its loss before private training, on made-up rows if they take those.

Isolation, not these probes, keeps a unit within the clip. They catch what isolation would silently change.
"""

import copy
import weakref
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import nn

from riskcert.engine.clipping.gradients import widened
from riskcert.engine.clipping.objective import Examples, Objective, keeps_state
from riskcert.engine.clipping.reentry import no_reentry, require_whole_graph
from riskcert.engine.draws import seeding_torch
from riskcert.engine.network.inspection import PROBE_ROWS, nearly_equal, refusing_tensors_of, require_runnable
from riskcert.engine.network.network import named_tensors, require_same_state
from riskcert.engine.products import float32_layers
from riskcert.errors import InputError, failures_explained
from riskcert.randomness import Stream

_COSTLY_ROW = 2**27  # in weights times tokens
_FEW_TOKENS = 8


def require_no_batch_state(module: nn.Module) -> None:
    """Refuse normalisation layers that use batch statistics or update running ones."""
    for name, layer in module.named_modules():
        if not isinstance(layer, nn.modules.batchnorm._NormBase):
            continue
        where = f"The {type(layer).__name__} layer {name.removeprefix('model.')!r}"
        if isinstance(layer, nn.modules.batchnorm._BatchNorm) and (
            layer.training or layer.running_mean is None
        ):
            raise InputError(
                f"{where} uses batch statistics, which mix units and cannot be clipped. Replace it with "
                "GroupNorm or LayerNorm or, if its running statistics are public, call its eval()."
            )
        if layer.training and layer.track_running_stats:
            raise InputError(
                f"{where} keeps statistics of the data, with no noise. Set track_running_stats=False."
            )


class GradientWatcher:
    """A gradient hook that changes nothing and only calls a method, whose owner it does not keep alive."""

    def __init__(self, method: Callable[[], None]) -> None:
        self._method = weakref.WeakMethod(method)

    def __call__(self, _gradient: torch.Tensor) -> None:
        if method := self._method():
            method()


def require_no_gradient_hooks(trained: Mapping[str, torch.Tensor]) -> None:
    """Refuse weights that have a gradient hook, which per-unit gradients would bypass."""
    for name, weights in trained.items():
        if not all(isinstance(hook, GradientWatcher) for hook in (weights._backward_hooks or {}).values()):
            raise InputError(
                f"The weights {name!r} have a gradient hook, which each unit's gradient would bypass. Remove "
                "it, and change the noisy .grad before the optimiser's step."
            )


def train_without_batch_state(module: nn.Module) -> nn.Module:
    """Put a module in training mode, for dropout, but keep its running statistics as they were given."""
    for layer in module.train().modules():
        # Spectral normalisation would go on with its power iteration.
        is_spectral = hasattr(layer, "_u") or hasattr(layer, "weight_u")
        if is_spectral or isinstance(layer, nn.modules.batchnorm._NormBase):
            layer.eval()
    return module


def inspect_objective(objective: Objective, examples: Examples) -> tuple[Sequence[torch.Tensor], int]:
    """Refuse what cannot be trained privately. Give rows that it runs on, and one's bytes of activations."""
    require_runnable(objective.model)
    require_no_batch_state(objective)
    try:
        return _inspect_on(objective, examples.made_up(PROBE_ROWS))
    except InputError:
        raise
    except Exception:  # it need not accept made-up rows, such as a label of 0
        if not len(examples):
            return (), 1
    with failures_explained():
        return _inspect_on(objective, examples)


def _inspect_on(objective: Objective, examples: Examples) -> tuple[Sequence[torch.Tensor], int]:
    device = next(objective.model.parameters()).device
    tensors = examples.take(torch.arange(PROBE_ROWS, device="cpu") % len(examples), device)
    try:
        trial = copy.deepcopy(objective)
    except Exception as error:
        raise InputError(
            f"The module cannot be copied ({error}). Keep no results of earlier calls in its attributes."
        ) from error
    with seeding_torch(Stream.from_seed(0)), float32_layers():
        with refusing_tensors_of(objective.model):
            brief = _brief_rows(trial, tensors)
            measured = tensors if brief is None else [tensor[:1] for tensor in tensors]
            saved = _saved_bytes(trial, measured)
        require_same_state(objective, trial, prefix="model.")
        _require_rows_alone(trial, brief or tensors)
    return tensors, (sum(tensor.nbytes for tensor in measured) + saved) // len(measured[0]) + 1


def _brief_rows(objective: Objective, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor] | None:
    """Cut the probe to a few tokens of two rows, if the model is large and takes those."""
    lengths = {t.shape[1] for t in tensors if t.ndim == 2 and not t.is_floating_point()}
    if max(lengths, default=0) * sum(map(torch.numel, objective.parameters())) < _COSTLY_ROW:
        return None
    brief = [t[:2, :_FEW_TOKENS] if t.ndim > 1 and t.shape[1] in lengths else t[:2] for t in tensors]
    try:
        with torch.no_grad():
            objective([tensor[:1] for tensor in brief])
    except Exception:  # the whole probe will show any true fault
        return None
    return brief


def _saved_bytes(objective: Objective, tensors: Sequence[torch.Tensor]) -> int:
    sizes: dict[int, int] = {}

    def note(saved: torch.Tensor) -> torch.Tensor:
        if saved.layout == torch.strided:
            sizes[saved.untyped_storage().data_ptr()] = saved.nbytes
        return saved.detach()

    with (
        torch.enable_grad(),
        torch.autograd.graph.saved_tensors_hooks(note, lambda saved: saved),
        no_reentry(),
    ):
        require_whole_graph(objective(tensors))
    dense = (tensor for _, tensor in named_tensors(objective) if tensor.layout == torch.strided)
    weights = {tensor.untyped_storage().data_ptr() for tensor in dense}
    return sum(size for place, size in sizes.items() if place not in weights)


def _require_rows_alone(objective: Objective, tensors: Sequence[torch.Tensor]) -> None:
    def losses(rows: Sequence[torch.Tensor], seed: int) -> torch.Tensor:
        with torch.no_grad(), seeding_torch(Stream.from_seed(seed)):
            row_losses: torch.Tensor = objective(rows)
        return row_losses

    whole = losses(tensors, 0)
    if not agree(whole, losses(tensors, 0), objective):
        raise keeps_state()
    if not agree(whole, losses(tensors, 1), objective):
        objective.eval()  # no dropout
        whole = losses(tensors, 0)
        if not agree(whole, losses(tensors, 1), objective):
            return  # it is random even so, and nothing can be compared
    try:
        alone = torch.cat([losses([t[row : row + 1] for t in tensors], 0) for row in range(len(whole))])
    except Exception as error:
        raise InputError(
            f"The model or its loss fails on a batch of one row ({error}), so units cannot be kept apart. "
            "Use no fixed batch size, no squeeze() without an axis, and no loss that compares rows."
        ) from error
    if not agree(whole, alone, objective):
        raise InputError(
            "A row's loss depends on the other rows in its batch, so the model or the loss couples units. "
            "Use no batch statistics, do not divide by a total over the batch, and set batch_first=True in "
            "sequence layers."
        )


def agree(first: torch.Tensor, second: torch.Tensor, objective: Objective, floor: float = 1e-5) -> bool:
    """Tell whether two results of an objective differ by no more than its precision explains."""
    is_half_precision = torch.is_autocast_enabled(first.device.type) or any(
        p.element_size() < 4 for p in objective.parameters()
    )
    return nearly_equal(widened(first), widened(second), 0.1 if is_half_precision else 1e-3, floor)
