"""Recalibrate a private two-class model on its training units, by noisy sums that its budget pays for.

Clipping distorts the loss, so a private model's own probabilities are usually too extreme.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import special

from riskcert.data.encoding import missing_places
from riskcert.data.schema import TableInputs
from riskcert.data.units import Units
from riskcert.engine.draws import normal
from riskcert.engine.network.network import Network
from riskcert.engine.noise.gaussian import on_grid
from riskcert.errors import InputError
from riskcert.methods.base import LogitRanges, PlanInputs, Recalibration, RouteInputs
from riskcert.methods.private.standardising import standardise
from riskcert.models.network import at_start
from riskcert.randomness import Stream
from riskcert.theory.privacy.calibration import calibrated_steps
from riskcert.theory.privacy.guarantee import GaussianSteps

# The leads' centre, their spread and the flags of missing inputs take a step each. The table of classes by
# lead has the noise of the mean of seven steps, and so costs seven.
_TABLE_STEPS = 7
_STEPS = 3 + _TABLE_STEPS
_LONGEST_LEAD, _RANGES = 24.0, 16
_LEAST_SHRINKAGE = 0.85
# With more noise than this on a part of all the units, the fit would do more harm than good.
_MOST_ERROR, _ENOUGH_ERROR = 0.03, 0.001


@dataclass(frozen=True)
class Recalibrator:
    """The steps that recalibrate, and the places of the inputs' flags for missing values."""

    mechanism: GaussianSteps
    flags: tuple[int, ...]

    @classmethod
    def of(
        cls, epsilon: float, delta: float, units: int, sizes: PlanInputs, *, asked: bool | None
    ) -> Self | None:
        """Calibrate the steps to a budget, or return None if the model is not to be recalibrated.

        By default it is, for a table or for claims about risk, if it has two classes and enough units.
        """
        if asked and sizes.network.classes != 2:
            raise InputError("recalibrate is for two classes. Leave it out.")
        is_wanted = isinstance(sizes.schema.inputs, TableInputs) or sizes.risk is not None
        if not (asked or (asked is None and is_wanted and sizes.network.classes == 2)):
            return None
        noise = calibrated_steps(epsilon, delta, 1.0, _STEPS).noise_multiplier
        if not asked and noise / units > _MOST_ERROR:
            return None
        mechanism = GaussianSteps(noise_multiplier=max(noise, _ENOUGH_ERROR * units), steps=_STEPS)
        return cls(mechanism, tuple(missing_places(sizes.schema).values()))

    def run(self, network: Network, units: Units, inputs: RouteInputs) -> Recalibration:
        """Recalibrate once: a checkpoint keeps the result, since fresh noise would be a second release."""
        state = inputs.checkpoint.state
        if state.recalibration is None:
            state.recalibration = inputs.processes.shared(
                self._fit(network, units, inputs.stream.child("recalibration"))
            )
            inputs.checkpoint.save()
        return state.recalibration

    def _fit(self, network: Network, units: Units, stream: Stream) -> Recalibration:
        noise = self.mechanism.noise_multiplier
        scores = at_start(network).exact_scores(units.inputs).double()
        leads = (scores[:, 1] - scores[:, 0]).nan_to_num(0).clamp(-_LONGEST_LEAD, _LONGEST_LEAD).numpy()
        scaled = replace(units, inputs=leads[:, None] / _LONGEST_LEAD)
        standardisation = standardise(scaled, (0,), self.mechanism, stream)
        centre, spread = (_LONGEST_LEAD * part[0] for part in standardisation)
        edges = np.linspace(-1.3, 1.3, _RANGES + 1)
        ranges = np.searchsorted(edges[1:-1], (leads - centre) / spread)

        def noisy(sums: NDArray[Any], scale: float) -> NDArray[np.float64]:
            deviation = noise * scale
            return on_grid(torch.from_numpy(sums) + deviation * normal(stream, len(sums)), deviation).numpy()

        # A unit's rows share a weight of 1.
        weights = 1 / units.sizes[units.unit_of_row]
        table = noisy(
            np.bincount(units.labels * _RANGES + ranges, weights, 2 * _RANGES), _TABLE_STEPS**-0.5
        ).reshape(2, -1)
        places = (edges[1:] + edges[:-1]) / 2
        line = _logistic_fit(places, table, noise * _TABLE_STEPS**-0.5)
        slope, intercept = _shrunk(
            *line, places, table.sum(0).clip(0), min(network.size, units.inputs[0].size)
        )
        often: tuple[int, ...] = ()
        if self.flags:
            sensitivity = math.sqrt(len(self.flags))
            missing = noisy(weights @ units.inputs[:, self.flags].clip(0, 1), sensitivity)
            often = tuple(np.array(self.flags)[missing > 4 * noise * sensitivity].tolist())
        # A range that is all noise would seem to hold many of a rare class, if its risk is high.
        totals, (low, high) = table.sum(0), (slope * edges[[0, -1]] + intercept).tolist()
        parts = np.where(totals > 2 * noise * (2 / _TABLE_STEPS) ** 0.5, totals, 0) / len(units)
        filled = LogitRanges(low, high, tuple(parts.tolist()))
        return Recalibration(spread / slope, intercept - slope * centre / spread, often, filled)


def _logistic_fit(
    places: NDArray[np.float64], table: NDArray[np.float64], noise: float
) -> tuple[float, float]:
    """Fit a rising logistic curve to noisy counts of each class at some places, by weighted least squares."""
    from scipy import optimize  # slow to import

    others, cases = table
    totals, fitted = (cases + others).clip(0), np.array([1.0, 0.0])
    for _ in range(4):
        chances = special.expit(fitted[0] * places + fitted[1])
        deviations = np.sqrt(totals * chances * (1 - chances) + noise**2 * (chances**2 + (1 - chances) ** 2))

        def residuals(
            line: NDArray[np.float64], deviations: NDArray[np.float64] = deviations
        ) -> NDArray[np.float64]:
            missed = (cases - (cases + others) * special.expit(line[0] * places + line[1])) / deviations
            return np.append(missed, line / 10)  # a weak prior keeps the fit finite

        fitted = optimize.least_squares(residuals, fitted, bounds=([0.05, -30], [100, 30])).x
    return float(fitted[0]), float(fitted[1])


def _shrunk(
    slope: float, intercept: float, places: NDArray[np.float64], totals: NDArray[np.float64], weights: int
) -> tuple[float, float]:
    """Flatten a line that was fitted on the training units, by van Houwelingen and le Cessie's factor.

    A model separates its own training units better than new ones.
    """
    chances = special.expit(slope * places + intercept)
    information = totals * chances * (1 - chances) + 1e-9
    centre = np.average(places, weights=information)
    statistic = slope**2 * float(information @ (places - centre) ** 2)
    factor = max(1 - weights / max(statistic, 1), _LEAST_SHRINKAGE)
    return factor * slope, float(intercept + (1 - factor) * slope * centre)
