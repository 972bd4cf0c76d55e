"""Tell from a module alone whether it has been trained. No data is read, so a private run may ask."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from scipy.special import betainc, erf
from torch import nn

from riskcert.engine.network.network import named_tensors

_MOST_WRITES = 16  # initialisers write to a tensor a few times, and an optimiser once a step
_FEWEST_VALUES = 24  # fewer distinct values were set by hand, or are too few to judge
_SIDE = 256  # a larger matrix is judged by a corner of about this side
_CHANCE = 1e-8  # of each quantile's test, for a true draw
_ROUNDING = 0.005  # as in bfloat16


def signs_of_training(module: nn.Module, *, by_values_alone: bool = False) -> Iterator[str]:
    """Describe each sign that a module has learnt something. What the hub published is no sign."""
    published = hub_tensors(module)
    for name, tensor in named_tensors(module):
        if name in published or nn.parameter.is_lazy(tensor):
            continue
        # One batch is how a module's builder finds a layer's size.
        if name.endswith("num_batches_tracked") and tensor > 1:
            yield f"{name!r} has counted {int(tensor):,} batches"
        if not isinstance(tensor, nn.Parameter):
            continue
        if not by_values_alone and tensor.grad is not None:
            yield f"{name!r} has a gradient"
        elif not by_values_alone and not tensor.is_inference() and tensor._version > _MOST_WRITES:
            yield f"{name!r} has been written to {tensor._version:,} times"
        elif tensor.dim() > 1 and tensor.is_floating_point() and not _may_be_initial(tensor.detach()):
            yield f"{name!r} is unlike any usual initialiser's draw"


def hub_tensors(module: nn.Module) -> set[str]:
    """Name the tensors that are still as the Hugging Face hub gave them, by the files in its local cache."""
    stored = defaultdict(list)
    for source in {vars(layer).get("name_or_path") for layer in module.modules()} - {None, ""}:
        for path in cached_weights(str(source)):
            with safe_open(path, "pt") as weights:
                for tensor in map(weights.get_tensor, weights.keys()):
                    stored[tensor.shape].append(_sample(tensor))
    return {
        name
        for name, tensor in named_tensors(module)
        if stored and any(_sample(tensor).equal(one.to(tensor.dtype)) for one in stored.get(tensor.shape, ()))
    }


def has_hub_weights(module: nn.Module) -> bool:
    """Say whether the hub gave the module some matrix. A vector of ones or zeros may match by chance."""
    published = hub_tensors(module)
    return any(name in published and weights.dim() > 1 for name, weights in module.named_parameters())


def cached_weights(source: str) -> list[Path]:
    try:
        from huggingface_hub import try_to_load_from_cache  # an extra

        config = try_to_load_from_cache(source, "config.json")
    except (ImportError, ValueError):  # such as a folder's path
        return []
    return list(Path(config).parent.glob("*.safetensors")) if isinstance(config, str) else []


def _sample(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().flatten()[:: tensor.numel() // 1000 + 1].to("cpu", copy=True)


def _may_be_initial(weights: torch.Tensor) -> bool:
    """Say whether a matrix is set by a rule, or has independent entries from a usual family at any scale."""
    rows = weights.to_dense().flatten(1)[: max(_SIDE, _SIDE**2 // max(weights.shape[1:].numel(), 1))]
    rows = rows[rows.any(1)].cpu().double()  # a padding row is zero
    lengths = rows.norm(dim=1)
    # Orthogonal, normalised and sinusoidal matrices have rows of one length.
    if not len(rows) or not lengths.isfinite().all() or (len(rows) > 2 and lengths.std() < 1e-4 * lengths[0]):
        return True
    corner = rows[:, : max(_SIDE, _SIDE**2 // len(rows))].numpy()
    if len(np.unique(values := corner[corner != 0])) < _FEWEST_VALUES:
        return True
    # Independent entries have no singular value far above this edge. Learning adds a part of low rank.
    edge = corner.std() * (np.sqrt(corner.shape).sum() + 2.5)
    return bool(np.linalg.norm(corner - corner.mean(), 2) < edge) and _has_usual_shape(values)


def _has_usual_shape(values: np.ndarray) -> bool:
    """Test the values' quantiles against a uniform law, a normal one, and one that is cut at 2 deviations."""
    count, spread = len(values), np.ptp(values) / 2
    ranks = np.unique(np.geomspace(2, 0.9 * count, 24).astype(int))  # from the top, where a bound would show
    bounded, normal = (
        np.sort(abs(values - centre))[count - ranks] / scale
        for centre, scale in ((values.min() + spread, spread), (values.mean(), values.std() * 2**0.5))
    )
    slack = np.array([[1 - _ROUNDING], [1 + _ROUNDING]])
    for shares in (bounded * slack, erf(bounded * slack * 2**0.5) / erf(2**0.5), erf(normal * slack)):
        least, most = betainc(count + 1 - ranks, ranks, shares.clip(0, 1))
        if (least < 1 - _CHANCE).all() and (most > _CHANCE).all():
            return True
    return False
