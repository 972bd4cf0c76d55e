"""Train a Gaussian over the weights, to trade a smooth stand-in for its error against its complexity."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch.nn import functional

from riskcert.data.units import Units
from riskcert.engine.draws import seeding_torch
from riskcert.engine.network.dense import dense_layers, is_linear, output_moments
from riskcert.engine.network.network import Network
from riskcert.engine.training.axes import Axes
from riskcert.engine.training.optimiser import eager
from riskcert.engine.training.supervised import Batch, diverged, shuffled_batches
from riskcert.progress import Track
from riskcert.randomness import Stream


def margins(scores: torch.Tensor, variance: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Measure by how many deviations the true class leads each class, taking its lead over itself as vast."""
    true = labels[:, None]
    lead = (scores.gather(1, true) - scores) * (variance.gather(1, true) + variance + 1e-20).rsqrt()
    return lead.scatter(1, true, 1e4)


def chance_of_error(leads: torch.Tensor) -> torch.Tensor:
    """Compute the chance that a class overtakes the true one: exact for two, a little high for more."""
    chance: torch.Tensor = 1 - torch.special.ndtr(leads.clamp(-5, 6)).prod(-1)
    return chance


def convex_loss(leads: torch.Tensor) -> torch.Tensor:
    """Compute a logistic loss on the margins.

    Unlike the chance of error, it pulls on rows that are far wrong.
    """
    return functional.pad(-1.7 * leads, (1, 0)).logsumexp(-1)


def fit_temperature(
    scores: torch.Tensor,
    labels: torch.Tensor,
    temperatures: Sequence[float],
    offsets: Sequence[float] | None = None,
) -> float:
    """Fit a softmax temperature: the divisor of the scores with the least cross-entropy."""
    finite, shift = scores.double().nan_to_num(0, 1e30, -1e30), torch.tensor(offsets or 0.0)
    # Smoothing keeps the best temperature above 0 when no row is wrong.
    smoothing = 2 / (len(labels) + 2)
    return min(
        temperatures,
        key=lambda t: functional.cross_entropy(finite / t + shift, labels, label_smoothing=smoothing).item(),
    )


# leads(mean, scale, batch) gives each row's margins under that Gaussian; see margins.
Leads = Callable[[torch.Tensor, torch.Tensor, Batch], torch.Tensor]

_WARM_UP = 0.15
_SCALE_SETTLED = 0.7
_LEAST_LOG_RATIO = -14.0
_SMOOTHING = 0.06
_BATCH, _LINEAR_BATCH = 256, 4096


@dataclass(frozen=True, eq=False)
class Gaussian:
    """A distribution of independent normal weights, in float64."""

    mean: torch.Tensor
    scale: torch.Tensor


def natural_scale(network: Network) -> torch.Tensor:
    """Give each weight the size that its tensor starts at: a yardstick that needs no data."""
    if is_linear(network):
        # A linear model may start at zero. This scale gives scores of about 1 on inputs of about a third.
        return torch.full((network.size,), 3 / math.sqrt(math.prod(network.input_shape)), dtype=torch.float64)
    sizes = {}
    for name, start in network.trained.items():
        for_zeros = start[0].numel() ** -0.5 if start.ndim > 1 else 0.1
        size = float(start.double().square().mean().sqrt())
        sizes[name] = torch.full(start.shape, size if size > 1e-8 else for_zeros, dtype=torch.float64)
    return network.flatten(sizes)


def fit_posterior(
    axes: Axes,
    units: Units,
    prior: Gaussian,
    multipliers: Sequence[float],
    *,
    nats_per_error: Callable[[float, float], float],
    steps: int | None,
    stream: Stream,
    track: Track,
) -> tuple[Gaussian, float]:
    """Fit a Gaussian posterior, by minimising nats_per_error(error, kl) x error + kl with Adam.

    Both Gaussians are in coordinates along the `axes`. The prior's scale is multiplied by one of
    `multipliers`, which is returned with the posterior.
    """
    network = axes.network
    linear = is_linear(network)
    steps = steps or (600 if linear else 2000)
    # The posterior's mean and scale are measured in the prior's scale, so the KL does not depend on that.
    shift, log_ratio = (torch.zeros(network.size, requires_grad=True) for _ in range(2))
    log_multipliers = torch.tensor(multipliers, dtype=torch.float32).log()
    log_multiplier = torch.tensor(0.0 if linear else math.log(0.3), requires_grad=True)
    groups = [{"params": [shift], "lr": 0.1}, {"params": [log_ratio, log_multiplier], "lr": 0.04}]
    optimiser = eager(torch.optim.Adam)(groups, betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    centre, yardstick = prior.mean.float(), prior.scale.float()
    batches, leads_of = (_dense_leads if dense_layers(network) else _sampled_leads)(axes, units)
    chosen, error = 0, None
    with seeding_torch(stream), torch.enable_grad():
        for step, batch in zip(track("training the posterior", steps), batches, strict=False):
            settled = step > _SCALE_SETTLED * steps
            if not settled:
                log_multiplier.data.clamp_(log_multipliers.min(), log_multipliers.max())
                chosen = int((log_multipliers - log_multiplier).abs().argmin())
            scale = yardstick * (log_multipliers[chosen] if settled else log_multiplier).exp()
            leads = leads_of(centre + scale * shift, scale * log_ratio.exp(), batch)
            chance = batch.mean(chance_of_error(leads))
            kl = ((shift.square() + (2 * log_ratio).expm1()) / 2 - log_ratio).sum()
            if not math.isfinite((chance + kl).item()):
                raise diverged()
            error = chance.item() if error is None else 0.9 * error + 0.1 * chance.item()
            loss = batch.mean(convex_loss(leads)) / 2 if step < _WARM_UP * steps else chance
            optimiser.zero_grad()
            (nats_per_error(error, kl.item()) * loss + kl).backward()
            optimiser.step()
            schedule.step()
            log_ratio.data.clamp_(min=_LEAST_LOG_RATIO)
    scale = prior.scale * multipliers[chosen]
    # In the module's own precision, so that saving the posterior does not change it.
    posterior = Gaussian(
        network.rounded(prior.mean + scale * shift.detach()),
        network.rounded(scale * log_ratio.detach().exp()),
    )
    if not (posterior.mean.isfinite().all() and posterior.scale.isfinite().all()):
        raise diverged()
    return posterior, multipliers[chosen]


def _dense_leads(axes: Axes, units: Units) -> tuple[Iterator[Batch], Leads]:
    """Make the batches and the margin function for a dense stack.

    The last layer's noise is integrated out, which for a linear model leaves none.
    """
    network = axes.network
    first, *later = (
        replace(layer, before=(*layer.before, axes.rotations.get(layer.weight, torch.nn.Identity())))
        for layer in dense_layers(network)
    )
    size = _LINEAR_BATCH if is_linear(network) else _BATCH
    batches = shuffled_batches(network, units, size, lambda rows: first.activate(rows.flatten(1)))
    layers = (replace(first, before=()), *later)

    def leads(mean: torch.Tensor, scale: torch.Tensor, batch: Batch) -> torch.Tensor:
        named = (network.unflatten(flat.to(network.device)) for flat in (mean, scale.square()))
        centre, spread = output_moments(
            layers, next(named), next(named), batch.inputs.to(network.device), torch.randn_like
        )
        return margins(network.as_scores(centre), network.as_scores(spread), batch.labels)

    return batches, leads


def _sampled_leads(axes: Axes, units: Units) -> tuple[Iterator[Batch], Leads]:
    """Make the batches and the margin function for any module.

    It runs at two opposite draws, with the 0-1 loss smoothed over part of the scores' spread.
    """
    network = axes.network
    module, batches = network.working_module(), shuffled_batches(network, units, _BATCH)

    def leads(mean: torch.Tensor, scale: torch.Tensor, batch: Batch) -> torch.Tensor:
        noise = scale * torch.randn_like(mean)
        drawn = (network.unflatten(axes.along(flat, back=True)) for flat in (mean + noise, mean - noise))
        pair = [network.run(module, weights, batch.inputs.clone()) for weights in drawn]
        # The smoothing grows with the scores, so that merely scaling them up does not look like progress.
        smoothing = (_SMOOTHING * torch.cat(pair).var(1).mean()).expand_as(pair[0])
        return torch.stack([margins(scores, smoothing, batch.labels) for scores in pair])

    return batches, leads
