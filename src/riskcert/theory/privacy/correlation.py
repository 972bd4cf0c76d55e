"""The sensitivity and variance of noise that is correlated between steps.

A unit is in one batch, and the batches take turns. docs/theory/mathematics.md has the formulas.
"""

import math
from functools import lru_cache
from typing import Annotated, Literal, Self, assert_never

import numpy as np
from pydantic import Field, model_validator

from riskcert.theory.record import PositiveCount, Record
from riskcert.theory.rounding import Floats

NoiseName = Literal["buffered", "banded", "tree"]

MOST_STEPS = 10**6
_BUFFERS = 3


class TreeNoise(Record):
    """One draw for each complete dyadic interval of steps, read with Honaker's estimate."""

    kind: Literal["tree"] = "tree"

    def squared_sensitivity(self, steps: int, batches: int) -> float:
        """Compute the squared sensitivity.

        It is the most, over batches, of the sum over intervals of the squared turns inside.
        """
        first, totals = np.arange(min(batches, steps)), np.zeros(min(batches, steps), np.int64)
        for width in (2**height for height in range(steps.bit_length())):
            if width <= batches:  # a batch appears at most once in each interval
                totals += -((first - steps // width * width) // batches)
            else:
                before = -((first[:, None] - np.arange(0, steps + 1, width)) // batches)
                totals += (np.diff(before) ** 2).sum(1)
        return float(totals.max())

    def prefix_variances(self, steps: int) -> Floats:
        """Compute the noise's variance in the sum of the first 1, 2, ... steps, if one draw's is 1."""
        heights = np.arange(steps.bit_length())
        return np.asarray((np.arange(1, steps + 1)[:, None] >> heights & 1) @ (1 / (2 - 0.5**heights)))


class _Toeplitz(Record):
    """Toeplitz noise: each step's new draw, less earlier steps' noise under non-increasing coefficients."""

    def coefficients(self, steps: int) -> Floats:
        raise NotImplementedError

    def _filter(self) -> tuple[Floats, Floats]:
        """Give the numerator and the denominator of the coefficients' generating function."""
        raise NotImplementedError

    def squared_sensitivity(self, steps: int, batches: int) -> float:
        """Compute the first batch's squared sensitivity.

        It is the worst, since the coefficients never rise.
        """
        padded = np.pad(self.coefficients(steps), (0, -steps % min(batches, steps)))
        return float((padded.reshape(-1, min(batches, steps)).cumsum(0).ravel()[:steps] ** 2).sum())

    def prefix_variances(self, steps: int) -> Floats:
        from scipy.signal import lfilter  # slow to import

        return np.asarray(np.cumsum(lfilter(*self._filter()[::-1], np.ones(steps)) ** 2))


class BandedNoise(_Toeplitz):
    """The square root of the running sum, cut off after `bands` coefficients."""

    kind: Literal["banded"] = "banded"
    bands: PositiveCount = Field(le=MOST_STEPS)

    def coefficients(self, steps: int) -> Floats:
        later = np.arange(1, min(self.bands, steps))
        return np.pad(np.cumprod([1.0, *(1 - 0.5 / later)]), (0, steps - 1 - len(later)))

    def _filter(self) -> tuple[Floats, Floats]:
        return self.coefficients(self.bands), np.ones(1)


class BufferedNoise(_Toeplitz):
    """Coefficient k, from 1, is the sum over buffers of weight x decay^(k - 1)."""

    kind: Literal["buffered"] = "buffered"
    decays: tuple[Annotated[float, Field(ge=0, le=1)], ...] = Field(min_length=1, max_length=16)
    weights: tuple[Annotated[float, Field(ge=0)], ...]

    @model_validator(mode="after")
    def _require_no_rise(self) -> Self:
        if len(self.weights) != len(self.decays) or sum(self.weights) > 1:
            raise ValueError("each decay needs a weight, and the weights must add up to at most 1")
        return self

    def coefficients(self, steps: int) -> Floats:
        return np.concatenate([[1], np.power(self.decays, np.arange(steps - 1)[:, None]) @ self.weights])

    def _filter(self) -> tuple[Floats, Floats]:
        poles = np.poly(self.decays).astype(np.float64)
        parts = (w * np.atleast_1d(np.poly(np.delete(self.decays, i))) for i, w in enumerate(self.weights))
        return poles + np.pad(sum(parts, np.zeros(len(self.decays))), (1, 0)), poles


Correlation = Annotated[TreeNoise | BandedNoise | BufferedNoise, Field(discriminator="kind")]


def correlation_for(name: NoiseName, steps: int, batches: int, bands: int | None = None) -> Correlation:
    """Build the named kind of correlated noise for this many steps and batches."""
    match name:
        case "tree":
            return TreeNoise()
        case "banded":
            return BandedNoise(bands=min(bands or batches, steps))
        case "buffered":
            return _buffered(steps, batches)
    assert_never(name)


@lru_cache(maxsize=16)
def _buffered(steps: int, batches: int) -> BufferedNoise:
    """Tune buffered noise for the least mean variance of the running sums, at equal privacy.

    Any values would be sound.
    """
    from scipy.optimize import minimize  # slow to import

    def noise(point: Floats) -> BufferedNoise:
        decays, weights = 1 / (1 + np.exp(-point.reshape(2, _BUFFERS)))
        return BufferedNoise(decays=tuple(decays), weights=tuple(weights / max(1, 1.001 * weights.sum())))

    def cost(point: Floats) -> float:
        trial = noise(point)
        return math.log(trial.squared_sensitivity(steps, batches) * trial.prefix_variances(steps).mean())

    start = np.concatenate([np.linspace(0, math.log(batches), _BUFFERS), -1 - np.arange(_BUFFERS)])
    return noise(minimize(cost, start, bounds=[(-9, 8)] * len(start), options={"maxiter": 40}).x)
