"""The KL divergence and the PAC-Bayes bound in torch, to train a posterior on. They certify nothing."""

import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from riskcert.errors import InputError
from riskcert.theory.bounds.pac_bayes import pac_bayes_bound

# A number for all the weights, one tensor, or a tensor for each parameter in a list or by name.
Weights = float | torch.Tensor | Iterable[torch.Tensor] | Mapping[str, torch.Tensor]


def differentiable_kl(
    mean: Weights, scale: Weights, prior_mean: Weights, prior_scale: Weights
) -> torch.Tensor:
    """Compute KL(Q || P) between diagonal Gaussians, with gradients.

    Each argument is a number for all the weights, a tensor, or one for each parameter in a list or a dict.

    Args:
        mean: The posterior's mean.
        scale: The posterior's standard deviations.
        prior_mean: The prior's mean.
        prior_scale: The prior's standard deviations.

    Returns:
        The divergence in nats, as a float64 tensor with no axes.

    Raises:
        InputError: If the arguments are not for the same parameters.

    Examples:
        >>> float(differentiable_kl(torch.ones(4), 1.0, 0.0, 1.0))
        2.0
    """
    means = _named(mean)
    others = [
        dict.fromkeys(means, weights) if _is_shared(weights) else _named(weights)
        for weights in (scale, prior_mean, prior_scale)
    ]
    if any(not means.keys() <= weights.keys() for weights in others):
        raise InputError(
            "The means and scales are not for the same parameters. Give all as lists, or all by name."
        )
    total = []
    for name, values in means.items():
        spread, centre, prior_spread = (
            torch.as_tensor(weights[name], dtype=torch.float64, device=values.device) for weights in others
        )
        ratio, shift = spread / prior_spread, (values.double() - centre) / prior_spread
        total.append(((shift.square() + ratio.square() - 1) / 2 - ratio.log()).sum())
    return torch.stack(total).sum()


def _is_shared(weights: Weights) -> bool:
    return isinstance(weights, numbers.Real) or (isinstance(weights, torch.Tensor) and weights.ndim == 0)


def _named(weights: Any) -> dict[Any, Any]:
    if isinstance(weights, Mapping):
        return dict(weights)
    if isinstance(weights, Iterable) and not torch.is_tensor(weights):
        return dict(enumerate(weights))
    return {0: torch.as_tensor(weights, device=getattr(weights, "device", "cpu"))}


def differentiable_bound(
    error: torch.Tensor | float, complexity: torch.Tensor | float, units: int, price: float = math.log(20)
) -> torch.Tensor:
    """Compute `theory.pac_bayes_bound`, with its exact gradients in the error and the complexity.

    Args:
        error: A smooth stand-in for the error, in [0, 1].
        complexity: Such as `differentiable_kl`.
        units: The number of units behind the bound.
        price: The prior's price in nats. The default is a data-free prior's, at 95% confidence.

    Returns:
        The bound, as a float64 tensor with no axes. Once it is nearly 1, its gradients vanish: start the
            posterior at the prior.

    Raises:
        InputError: If an argument is outside its range.

    Examples:
        >>> round(float(differentiable_bound(0.03, 1500.0, 60_000, price=6.397)), 4)
        0.0848
    """
    measured, nats = (
        torch.as_tensor(value, dtype=torch.float64, device=getattr(value, "device", "cpu"))
        for value in (error, complexity)
    )
    bound = pac_bayes_bound(measured.item(), nats.item(), units, price)
    q = min(max(measured.item(), 1e-9), 1 - 2e-9)
    p = min(max(bound, q + 1e-12), 1 - 1e-9)
    # By implicit differentiation of kl(q, p) = nats / units.
    slope = p * (1 - p) / (p - q)
    line = slope * (math.log(p * (1 - q) / (q * (1 - p))) * measured + nats.to(measured.device) / units)
    return bound + (line - line.detach())
