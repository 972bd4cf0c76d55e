"""An exact draw from exp(-tau L~(w)) P(dw), by rejection from P."""

import math

import torch

from riskcert.data.units import Units
from riskcert.engine.draws import normal, uniform
from riskcert.engine.network.dense import dense_layers
from riskcert.engine.network.network import Network
from riskcert.engine.network.scoring import WeightedNetwork
from riskcert.engine.samplers.energy import Energy, bounded_losses, within_range
from riskcert.engine.training.posterior import Gaussian
from riskcert.errors import InputError
from riskcert.progress import Track
from riskcert.randomness import Stream

_AT_ONCE = 16


def draw_exactly(
    network: Network,
    units: Units,
    base: Gaussian,
    *,
    tau: float,
    lmax: float,
    most_tries: int,
    stream: Stream,
    track: Track,
) -> torch.Tensor:
    """Draw weights exactly from the Gibbs law, by rejection from `base`.

    Each proposal is kept with probability exp(-tau L~). Giving up is an error, never an inexact draw.
    """
    energy = Energy(network, units, lmax)
    labels, shares = torch.tensor(units.labels), torch.tensor(units.row_weights / len(units.labels))

    def isolated_loss(weights: torch.Tensor) -> torch.Tensor:
        scores = WeightedNetwork(network, weights).exact_scores(units.inputs)
        return within_range(bounded_losses(scores, labels, lmax), lmax) @ shares

    for _ in track("drawing the prior", math.ceil(most_tries / _AT_ONCE)):
        proposals = base.mean + base.scale * normal(stream, _AT_ONCE, network.size)
        # Privacy needs each unit's loss to depend on that unit alone. In a dense stack it plainly does.
        plain = bool(dense_layers(network))
        losses = energy.value(proposals) if plain else torch.stack([isolated_loss(w) for w in proposals])
        if (kept := uniform(stream, _AT_ONCE).log() < -tau * losses).any():
            return proposals[kept][0]
    raise InputError(
        f"No exact draw of the prior was accepted in {most_tries:,} tries at tau = {tau:g}. Lower the "
        "prior's tau, or let it use SGLD, which makes the certificate conditional."
    )
