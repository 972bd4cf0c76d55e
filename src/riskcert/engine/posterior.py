"""Training a diagonal Gaussian over the weights, to trade its error against its distance from a prior."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from riskcert.data.units import Units
from riskcert.engine import losses
from riskcert.engine.batches import Batch, shuffled_batches
from riskcert.engine.dense import dense_layers, is_linear, output_moments
from riskcert.engine.descent import diverged
from riskcert.engine.network import Network
from riskcert.engine.progress import Track
from riskcert.engine.randomness import Stream

# leads(mean, scale, batch) gives each row's margins under that Gaussian; see losses.margins.
Leads = Callable[[torch.Tensor, torch.Tensor, Batch], torch.Tensor]

_WARM_UP = 0.15
_SCALE_SETTLED = 0.7
_LEAST_LOG_RATIO = -14.0


@dataclass(frozen=True, eq=False)
class Gaussian:
    """Independent normal weights, in float64."""

    mean: torch.Tensor
    scale: torch.Tensor


def natural_scale(network: Network) -> torch.Tensor:
    """For each weight, the size that its tensor starts at: a yardstick that needs no data."""
    if is_linear(network):
        return torch.ones(network.size, dtype=torch.float64)
    sizes = {}
    for name, start in network.trained.items():
        for_zeros = start[0].numel() ** -0.5 if start.ndim > 1 else 0.1
        size = float(start.double().square().mean().sqrt())
        sizes[name] = torch.full(start.shape, size if size > 1e-8 else for_zeros, dtype=torch.float64)
    return network.flatten(sizes)


def fit_posterior(
    network: Network,
    units: Units,
    prior: Gaussian,
    multipliers: Sequence[float],
    *,
    nats_per_error: Callable[[float, float], float],
    steps: int | None,
    stream: Stream,
    track: Track,
) -> tuple[Gaussian, float]:
    """Minimise nats_per_error(error, kl) x error + kl, with Adam.

    The prior's scale is multiplied by one of `multipliers`, which is returned with the posterior.
    """
    linear = is_linear(network)
    steps = steps or (600 if linear else 2000)
    # The posterior's mean and scale are measured in the prior's scale, so the KL does not depend on that.
    shift, log_ratio = (torch.zeros(network.size, requires_grad=True) for _ in range(2))
    log_multipliers = torch.tensor(multipliers, dtype=torch.float32).log()
    log_multiplier = torch.tensor(0.0 if linear else math.log(_START), requires_grad=True)
    rates = ((shift, 0.1 if linear else _RATE), (log_ratio, 0.05 if linear else _RATE2), (log_multiplier, 0.05 if linear else .01))
    optimiser = torch.optim.Adam([{"params": [p], "lr": rate} for p, rate in rates], betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    centre, yardstick = prior.mean.float(), prior.scale.float()
    leads_of = _dense_leads(network) if dense_layers(network) else _sampled_leads(network)
    chosen, error = 0, None
    with stream.seeding_torch(), torch.enable_grad():
        batches = shuffled_batches(network, units, 4096 if linear else 256)
        for step, batch in zip(track("training the posterior", steps), batches, strict=False):
            if step <= _SCALE_SETTLED * steps:
                log_multiplier.data.clamp_(log_multipliers.min(), log_multipliers.max())
                chosen = int((log_multipliers - log_multiplier).abs().argmin())
            settled = step > _SCALE_SETTLED * steps
            scale = yardstick * (log_multipliers[chosen] if settled else log_multiplier).exp()
            leads = leads_of(centre + scale * shift, scale * log_ratio.exp(), batch)
            chance = batch.mean(losses.chance_of_error(leads))
            kl = ((shift.square() + (2 * log_ratio).expm1()) / 2 - log_ratio).sum()
            if not math.isfinite((chance + kl).item()):
                raise diverged()
            error = chance.item() if error is None else 0.9 * error + 0.1 * chance.item()
            loss = batch.mean(losses.convex_loss(leads)) / 2 if step < _WARM_UP * steps else chance
            optimiser.zero_grad()
            (nats_per_error(error, kl.item()) * loss + kl).backward()
            optimiser.step()
            schedule.step()
            log_ratio.data.clamp_(min=_LEAST_LOG_RATIO)
    scale = prior.scale * multipliers[chosen]
    # In the module's own precision, so that saving the posterior does not change it.
    posterior = Gaussian(
        network.rounded(prior.mean + scale * shift.detach()), network.rounded(scale * log_ratio.detach().exp())
    )
    if not (posterior.mean.isfinite().all() and posterior.scale.isfinite().all()):
        raise diverged()
    return posterior, multipliers[chosen]
_START=0.3; _RATE=0.03; _RATE2=0.01

def _dense_leads(network: Network) -> Leads:
    """The last layer's noise is integrated out, which for a linear model leaves none."""
    layers = dense_layers(network)

    def leads(mean: torch.Tensor, scale: torch.Tensor, batch: Batch) -> torch.Tensor:
        named = network.unflatten(mean), network.unflatten(scale.square())
        centre, spread = output_moments(layers, *named, batch.inputs, torch.randn_like)
        return losses.margins(network.as_scores(centre), network.as_scores(spread), batch.labels)

    return leads


def _sampled_leads(network: Network) -> Leads:
    """Any module, at two opposite draws. Their difference shows how much smoothing the 0-1 loss can bear."""
    module = network.copy_module()
    usual: float | None = None

    def leads(mean: torch.Tensor, scale: torch.Tensor, batch: Batch) -> torch.Tensor:
        nonlocal usual
        noise = scale * torch.randn_like(mean)
        up, down = (network.run(module, network.unflatten(w), batch.inputs.clone()) for w in (mean + noise, mean - noise))
        variance = ((up - down) / 2).var(1).mean() + 1e-20
        usual = variance.item() if usual is None else 0.9 * usual + 0.1 * variance.item()
        # The running mean's value with this draw's gradient: larger scores alone must not look like progress.
        smoothing = (_SMOOTH * (usual + variance - variance.detach())).expand_as(up)
        return torch.stack([losses.margins(scores, smoothing, batch.labels) for scores in (up, down)])

    return leads
_SMOOTH=0.25
