"""Calibrate noise to a privacy budget."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

from riskcert.errors import InputError, require_number, require_probability
from riskcert.theory.privacy.accounting import LEAST_NOISE, MOST_NOISE
from riskcert.theory.privacy.correlation import MOST_STEPS, NoiseName, correlation_for
from riskcert.theory.privacy.guarantee import CorrelatedSteps, GaussianSteps, Guarantee, zero_out
from riskcert.theory.rounding import inflate

_Form = TypeVar("_Form", GaussianSteps, CorrelatedSteps)


def require_budget(epsilon: float, delta: float) -> None:
    require_number("epsilon", epsilon, 1e-6, 1e6)
    require_probability("delta", delta)


def require_small_delta(delta: float, units: int) -> None:
    """Refuse a delta above 1 / units, which would allow publishing somebody's whole record."""
    if delta > 1 / units:
        raise InputError(
            f"delta is {delta:g}, above one in {units:,} units, which would allow publishing somebody's "
            f"whole record. Use {10.0 ** -math.ceil(math.log10(units) + 1):g} or less."
        )


def sampling_schedule(units: int, batch_size: float, epochs: float) -> tuple[float, int]:
    """Convert a batch size and epochs to a sample rate and a number of steps."""
    rate = min(batch_size / units, 1.0)
    return rate, max(1, math.ceil(epochs / rate - 1e-9))


@lru_cache(maxsize=64, typed=True)
def calibrated_steps(
    epsilon: float, delta: float, sample_rate: float, steps: int, beside: Guarantee | None = None
) -> GaussianSteps:
    """Calibrate Gaussian steps to the least noise that keeps them, with what runs `beside`, in the budget.

    >>> round(calibrated_steps(3, 1e-5, 0.2, 200).noise_multiplier, 1)
    4.1
    """
    require_budget(epsilon, delta)
    form = GaussianSteps(noise_multiplier=1, steps=steps, sample_rate=sample_rate)
    return _calibrated(form, epsilon, delta, beside)


@lru_cache(maxsize=64, typed=True)
def calibrated_turns(
    epsilon: float,
    delta: float,
    batches: int,
    steps: int,
    noise: NoiseName,
    bands: int | None = None,
    beside: Guarantee | None = None,
) -> CorrelatedSteps:
    """Calibrate correlated steps, over fixed batches that take turns, as `calibrated_steps` does."""
    require_budget(epsilon, delta)
    if steps > MOST_STEPS:
        raise InputError(f"DP-FTRL takes at most {MOST_STEPS:,} steps, not {steps:,}. Use larger batches.")
    correlation = correlation_for(noise, steps, batches, bands)
    form = CorrelatedSteps(noise_multiplier=1, steps=steps, batches=batches, correlation=correlation)
    return _calibrated(form, epsilon, delta, beside)


def _calibrated(form: _Form, epsilon: float, delta: float, beside: Guarantee | None) -> _Form:
    others = beside or zero_out("row")
    # The search is over the accountant's own multiplier, which rounding must not take out of its range.
    sensitivity = 1 if isinstance(form, GaussianSteps) else inflate(1 / form.as_steps().noise_multiplier)

    def steps_at(noise: float) -> _Form:
        return form.model_copy(update={"noise_multiplier": noise * sensitivity})

    def epsilon_at(noise: float) -> float:
        return (others + others.model_copy(update={"mechanisms": (steps_at(noise),)})).epsilon(delta)

    return steps_at(least_noise(epsilon_at, epsilon))


def least_noise(epsilon_at: Callable[[float], float], epsilon: float) -> float:
    """Find the least noise multiplier, to a thousandth, at which `epsilon_at` gives at most `epsilon`."""
    # The slack lets another machine, or a later accountant, confirm the stated epsilon.
    target = epsilon * (1 - 2e-4)
    low, high, noise = None, None, 2.0
    while low is None or high is None or high[0] > low[0] * 1.001:
        spent = epsilon_at(noise)
        point = noise, math.log(min(max(spent / target, 1e-9), 1e9))
        low, high = (low, point) if spent <= target else (point, high)
        if high is not None and (high[0] <= LEAST_NOISE or high[1] > -1e-3):
            break
        if noise >= MOST_NOISE and high is None:
            raise InputError(f"No amount of noise reaches an epsilon of {epsilon:g}. Raise epsilon or delta.")
        if low is None or high is None:
            # Epsilon falls at least as fast as 1 / noise, so this brackets the answer in a step or two.
            noise *= math.exp(min(max(point[1], -1), 3) - (0.01 if low is None else -0.01))
        else:
            part = min(max((low[1] + 3e-4) / (low[1] - high[1]), 0.02), 0.98)
            noise = low[0] * (high[0] / low[0]) ** part
        noise = min(max(noise, LEAST_NOISE), MOST_NOISE)
    return high[0]
