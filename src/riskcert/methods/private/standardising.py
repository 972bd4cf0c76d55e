"""Centre and scale numeric columns by noisy statistics of the training units."""

import math

import numpy as np
import torch
from numpy.typing import NDArray

from riskcert.data.units import Units
from riskcert.engine.draws import normal
from riskcert.engine.network.network import Standardisation
from riskcert.engine.noise.gaussian import on_grid
from riskcert.randomness import Stream
from riskcert.theory.privacy.calibration import calibrated_steps
from riskcert.theory.privacy.guarantee import GaussianSteps

_MOST_ERROR, _ENOUGH_ERROR = 0.04, 0.003


def standardising_steps(
    epsilon: float, delta: float, units: int, columns: int, *, only_if_it_pays: bool
) -> GaussianSteps | None:
    """Calibrate the two full-batch sums that standardise numeric columns.

    Noise adds in squares, so a third of the budget raises training's by about 5%.
    """
    least = calibrated_steps(epsilon / 3, delta, 1.0, 2).noise_multiplier
    if only_if_it_pays and least * math.sqrt(columns) / units > _MOST_ERROR:
        return None
    return GaussianSteps(noise_multiplier=max(least, _ENOUGH_ERROR * units / math.sqrt(columns)), steps=2)


def standardise(
    units: Units, places: tuple[int, ...], mechanism: GaussianSteps, stream: Stream
) -> Standardisation:
    """Estimate the columns' centres and spreads, by a noisy mean and then a noisy mean distance from it."""
    deviation = mechanism.noise_multiplier * math.sqrt(len(places)) / len(units)

    def noisy_mean(values: NDArray[np.float64]) -> NDArray[np.float64]:
        # A unit adds the mean of its rows: at most 1 in each column, and so sqrt(columns) in norm.
        of_units = np.add.reduceat(values.clip(-1, 1), units.starts[:-1]) / units.sizes[:, None]
        noisy = torch.from_numpy(of_units.mean(0)) + deviation * normal(stream, len(places))
        return on_grid(noisy, deviation).numpy()

    values = units.inputs[:, places].astype(np.float64)
    centres, spreads = np.zeros(units.inputs.shape[1]), np.ones(units.inputs.shape[1])
    centres[list(places)] = centre = noisy_mean(values).clip(-1, 1)
    # The distance is centred too, so that it has the whole of [-1, 1].
    distance = (noisy_mean(2 * np.abs(values - centre) - 1) + 1) / 2
    # This gives a normal column a deviation of about a half, and never magnifies the noise alone.
    spreads[list(places)] = 2.5 * distance.clip(0, 1) + 2.5 * deviation + 0.03
    return Standardisation(tuple(centres.tolist()), tuple(spreads.tolist()))


def stretched(standardisation: Standardisation, places: tuple[int, ...], factor: float) -> Standardisation:
    """Make some standardised columns `factor` times as wide."""
    centres, spreads = standardisation
    return Standardisation(centres, tuple(s / factor if at in places else s for at, s in enumerate(spreads)))
