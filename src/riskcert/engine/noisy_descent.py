"""Full-batch gradient descent on clipped gradients with Gaussian noise."""

import math

import torch

from riskcert.data.units import Units
from riskcert.engine.clipping import sum_clipped_gradients
from riskcert.engine.network import Network
from riskcert.engine.progress import Track
from riskcert.engine.randomness import Stream

# So low that nearly every unit's gradient is scaled to this norm, and uses all of its sensitivity.
CLIP = 0.05
_MOMENTUM = 0.7


def noisy_gradient(
    network: Network, weights: torch.Tensor, units: Units, noise_multiplier: float, stream: Stream
) -> torch.Tensor:
    """The clipped sum plus N(0, (noise_multiplier x CLIP)^2) on every weight, over the number of units."""
    total = sum_clipped_gradients(network, weights, units, CLIP)
    return (total + noise_multiplier * CLIP * stream.normal(network.size)) / len(units)


def noisy_descent(
    network: Network,
    units: Units,
    *,
    steps: int,
    noise_multiplier: float,
    drift: float,
    stream: Stream,
    track: Track,
) -> torch.Tensor:
    """The weights after `steps` noisy gradients. Nothing else that is done here reads the data.

    The step size is the one at which noise alone would move each weight by about `drift`.
    """
    noise_per_step = noise_multiplier * CLIP / len(units)
    step_size = drift * (1 - _MOMENTUM) / (noise_per_step * math.sqrt(steps))
    weights = network.start
    velocity = torch.zeros_like(weights)
    for _ in track("learning the prior", steps):
        gradient = noisy_gradient(network, weights, units, noise_multiplier, stream)
        velocity = _MOMENTUM * velocity + gradient
        weights = weights - step_size * velocity
    return weights
