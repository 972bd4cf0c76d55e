"""Bound a rate whose count and total both have geometric noise, by one tail for sampling and noise together.

Each test is of `events - p total`, which is seldom far below 0 if the true rate is p or more.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from riskcert.theory.bounds.tails import clopper_pearson
from riskcert.theory.rounding import Floats

# The rates that a bound can be. They are closest together at the ends, where margins are smallest.
_RATES = np.sin(np.linspace(0, math.pi / 2, 4097)) ** 2
# The values that Chernoff's parameter tries, as parts of the largest that the noise allows.
_TILTS = special.expit(np.arange(-10, 5, 1 / 8))
_LARGEST_TILT = 20.0
_LATTICE, _BLOCKS_OF_TOTALS, _BLOCKS_OF_EVENTS = 1024, 64, 256


class NoiseSum(NamedTuple):
    """The sum of the noises of some cells, and which of a rate's two counts it is part of."""

    epsilon: float
    cells: int
    in_events: bool
    in_total: bool

    def weight(self, rate: ArrayLike) -> Floats:
        """Give the size of its factor in `events - rate * total`. The noise is symmetric, so has no sign."""
        return np.asarray(np.abs(self.in_events - np.multiply(rate, self.in_total)))


class NoisyRate(NamedTuple):
    """A published count of events and a published total, with the two independent noises in them."""

    events: float
    total: int
    noises: tuple[NoiseSum, NoiseSum]

    def chernoff_tail(self, rates: ArrayLike, most: int, tilts: Floats = _TILTS) -> Floats:
        """Bound the chance of so few events at each true rate, if the true total is at most `most`.

        The true count may be a binomial, or any sum of values in [0, 1] that is no more spread.
        """
        rate = np.asarray(rates, float)[..., None]
        steepest = np.maximum(*(noise.weight(rate) / noise.epsilon for noise in self.noises))
        tilt = tilts / np.maximum(steepest, 1 / _LARGEST_TILT)
        terms = [tilt * self.events, tilt * rate * (most - self.total)]
        terms.append(most * np.log1p(rate * np.expm1(-tilt)))
        for noise in self.noises:
            # The noise's moment generating function is 1 / (1 - ratio^2), written so as not to overflow.
            part, epsilon = tilt * noise.weight(rate), noise.epsilon
            ratio = np.exp((part - epsilon) / 2) * np.expm1(-part) / math.expm1(-epsilon)
            terms.append(-noise.cells * np.log1p(-(ratio**2)))
        # The terms nearly cancel, so the room for rounding follows their sizes.
        exponent = np.sum(terms, 0) + 1e-7 * np.abs(terms).sum(0)
        return np.asarray(np.exp(exponent.min(-1).clip(None, 0)))

    def upper_limit(self, most: int, failure: float) -> float:
        """Test fixed rates from 1 down by Chernoff's bound, and give the last before one is not rejected.

        The tail need not fall as the rate rises, so bisection could skip a rate that must stop the search.
        """
        if most < 1:
            return 1.0
        rates = _RATES[clopper_pearson(0, most, failure) <= _RATES]
        # A few tilts reject most of the rates, and so save time.
        kept = rates[self.chernoff_tail(rates, most, _TILTS[24::24]) > failure]
        for block in np.array_split(kept[::-1], len(kept) // 64 + 1):
            if (standing := block[self.chernoff_tail(block, most) > failure]).size:
                return float(rates[min(np.searchsorted(rates, standing[0], "right"), len(rates) - 1)])
        return float(rates[0])

    def binomial_tail(self, rate: float, least: int, most: int) -> float:
        """Sum the same chance for a binomial count, at the worst true total from `least` to `most`.

        It is 1 less the chance of surely more events, so whatever is rounded or left out raises it.
        """
        values, chances = _noise_from_below(self.noises, rate)
        beyond = np.append(chances[::-1].cumsum()[::-1], 0)
        # A block of totals has at least its first one's events, and expects at most its last one's.
        totals = _block_ends(max(least, 0), max(most, 0) + 1, _BLOCKS_OF_TOTALS)[:, None]
        first, last = totals[:-1], totals[1:] - 1
        reach = 8 * math.sqrt(last.max() * rate * (1 - rate)) + 8
        counts = _block_ends(max(rate * first.min() - reach, 0), rate * last.max() + reach, _BLOCKS_OF_EVENTS)
        at_least = special.betainc(counts.clip(1), (first - counts + 1).clip(1), rate)
        at_least = np.where(counts == 0, 1, at_least * (counts <= first))
        needed = self.events + rate * (last - self.total) - counts[:-1] + 1e-12 * (1 + last + abs(self.total))
        more = (-np.diff(at_least) * beyond[np.searchsorted(values, needed, "right")]).sum(1)
        return 1 - float(more.min()) + 1e-10


@lru_cache(maxsize=128)
def _noise_from_below(noises: tuple[NoiseSum, NoiseSum], rate: float) -> tuple[Floats, Floats]:
    """Give the law of a variable on a lattice that is never above the two weighted noises' sum."""
    reach = max(
        float(noise.weight(rate)) * (noise.cells + 8 * noise.cells**0.5 + 20) / noise.epsilon
        for noise in noises
    )
    lattice = np.arange(_LATTICE + 1) * (reach / _LATTICE)
    chances = np.ones(1)
    for noise in noises:
        # Each is the difference of two negative binomials, both rounded up here by less than a step.
        tops = np.floor(lattice / noise.weight(rate))
        part = np.diff(special.betainc(noise.cells, tops + 1, -math.expm1(-noise.epsilon)), prepend=0)
        chances = np.convolve(chances, np.convolve(part, part[::-1]))
    return (np.arange(len(chances)) - 2 * _LATTICE - 2) * (reach / _LATTICE), chances


def _block_ends(low: float, high: float, blocks: int) -> Floats:
    """Cut a range into at most so many blocks, at whole numbers."""
    return np.unique(np.linspace(math.floor(low), math.ceil(high), blocks + 1).round())
