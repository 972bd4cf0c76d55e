"""Publish noisy sums over the counted units, and meter what each unit added to them.

A learner holds a `Transcript` and never the units, so only what is published can steer it. Each step takes
fresh coins and noise, puts noise on every coordinate, and is never skipped. The meter is read once, at the
end.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from riskcert.data.units import Units
from riskcert.engine.clipping.clipper import Clipper, class_clipper
from riskcert.engine.draws import float32_normal
from riskcert.engine.network.network import Network
from riskcert.engine.noise.gaussian import ROUNDING_ROOM, drawn_ahead, on_grid
from riskcert.engine.products import float32_products
from riskcert.methods.base import RouteInputs
from riskcert.randomness import Stream
from riskcert.theory.bounds.metering import best_tilt, step_meter
from riskcert.theory.certificate.budget import Statement
from riskcert.theory.privacy.guarantee import GaussianSteps, Guarantee, zero_out
from riskcert.theory.rounding import inflate

# The weight of a gradient's two statistics beside the gradient itself. They take about 2% of its meter.
_STATISTICS = 0.14
_UNITS_AT_ONCE = 4096


class NoisyGradient(NamedTuple):
    """One step's sum of clipped gradients, divided by its noise's deviation, and two noisy statistics.

    `fullness` estimates the units' mean squared norm, in clips, and `clipped` the part of that which comes
    from clipped gradients. Both have noise of deviation `spread`.
    """

    total: torch.Tensor
    fullness: float
    clipped: float
    spread: float

    def to_mean(self, clip: float) -> float:
        """Give the factor that makes `total` an estimate of the units' mean clipped gradient."""
        return clip * self.spread * _STATISTICS


class Metered(NamedTuple):
    """What each step added to the meter, and the privacy that all the steps have at their least noise."""

    readings: NDArray[np.float64]
    guarantee: Guarantee
    tilt: float
    planned_meter: float | None = None

    @property
    def meter(self) -> float:
        return inflate(math.fsum(self.readings))

    def workings(self) -> dict[str, NDArray[np.float64]]:
        plan = {} if self.planned_meter is None else {"planned_meter": np.array([self.planned_meter])}
        return {"meter": self.readings, "tilt": np.array([self.tilt]), **plan}

    def origin_fields(self) -> dict[str, Any]:
        """Give what every metered origin records."""
        return {name: getattr(self, name) for name in ("guarantee", "tilt", "meter", "planned_meter")}


class MeteredSteps:
    """Noisy steps over `size` units, and their meter.

    `planned_meter` and `failure` fix the tilts of the price and the bound, and must follow from sizes alone.
    """

    def __init__(self, size: int, planned_meter: float, failure: float, stream: Stream, unit: str) -> None:
        self.size, self._stream, self._unit = size, stream, unit
        self.plan, self._failure, self._tilt = (
            float(planned_meter),
            failure,
            best_tilt(planned_meter, failure),
        )
        self._readings: list[float] = []
        self._steps: Counter[tuple[float, float]] = Counter()  # by least noise multiplier and sample rate
        self._is_closed = False

    def noisy_sum(
        self,
        clipper: Clipper,
        clip: float,
        least: GaussianSteps,
        noise_multiplier: float,
        *,
        statistics: bool,
    ) -> NoisyGradient:
        """Publish one step at `least`'s sample rate.

        Its noise is never below `least`'s, which is its privacy.
        """
        noise_multiplier, rate = max(noise_multiplier, least.noise_multiplier), least.sample_rate
        stream = self._next_step(least.noise_multiplier, rate)
        sample = stream.child("sample").poisson_sample(self.size, rate)
        size = sum(map(torch.numel, clipper.trained().values())) + 2
        with drawn_ahead(size, stream.child("noise"), torch.device("cpu")) as drawn:
            clipped = clipper.measured_sum(sample, clip * (1 - ROUNDING_ROOM), stream.child("dropout"))
            noise = drawn()
        # In clips, and rounded up by the room that was left.
        squares, weight = (clipped.norms / (clip * (1 - ROUNDING_ROOM))) ** 2, _STATISTICS * statistics
        extras = weight * np.stack([squares, squares * clipped.is_clipped])
        deviation = noise_multiplier * math.sqrt(1 + 2 * weight**2)
        self._readings[-1] = step_meter((squares + (extras**2).sum(0)) / deviation**2, rate, self._tilt)
        total = torch.cat(
            [
                *(part.cpu().flatten() for part in clipped.total.values()),
                torch.from_numpy(clip * extras.sum(1)),
            ]
        )
        noisy = self._with_noise(total.div_(clip * deviation), noise)
        spread = deviation / (_STATISTICS * rate * self.size)
        return NoisyGradient(noisy[:-2], spread * float(noisy[-2]), spread * float(noisy[-1]), spread)

    def with_rows(self, units: Units) -> "MeteredRows":
        """Hand over, before the first step, to steps that can read these units' rows."""
        assert not self._readings
        self._is_closed = True
        return MeteredRows(units, self.plan, self._failure, self._stream, self._unit)

    def close(self) -> Metered:
        """End the run, and read the meter. It is a statistic of the data, so no step may follow it."""
        self._is_closed = True
        mechanisms = (
            GaussianSteps(noise_multiplier=z, steps=n, sample_rate=q) for (z, q), n in self._steps.items()
        )
        return Metered(np.array(self._readings), zero_out(self._unit, *mechanisms), self._tilt, self.plan)

    def _next_step(self, least_noise: float, sample_rate: float) -> Stream:
        if self._is_closed:
            raise RuntimeError("The meter has been read, so a further step could follow it.")
        self._steps[least_noise, sample_rate] += 1
        self._readings.append(0.0)  # an interrupted step publishes nothing, so its reading stays 0
        return self._stream.child(f"step {self._steps.total()}")

    def _with_noise(self, total: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
        """Publish a sum with its step's standard normal noise. Nothing else leaves the data."""
        return on_grid(total + noise, 1)


class MeteredRows(MeteredSteps):
    """Noisy steps that can also publish the moments of the units' rows."""

    def __init__(self, units: Units, planned_meter: float, failure: float, stream: Stream, unit: str) -> None:
        super().__init__(len(units), planned_meter, failure, stream, unit)
        self._units, self.is_on_disk = units, isinstance(units.inputs, np.memmap)

    def mean_row(self, network: Network, limit: float, noise_multiplier: float) -> torch.Tensor:
        """Publish the mean of the units' mean rows, each cut to a norm of `limit`."""
        total, norms = torch.zeros(network.input_shape, dtype=torch.float64), []
        for rows in self._mean_rows(network):
            rows = rows / rows.norm(dim=1, keepdim=True).clamp(min=limit)
            total += rows.sum(0)
            norms.append(rows.norm(dim=1))
        return limit * self._full_batch(total, torch.cat(norms), noise_multiplier)

    def directions(
        self, network: Network, change: torch.Tensor, limit: float, noise_multiplier: float
    ) -> tuple[torch.Tensor, float]:
        """Publish the second moments of the units' directions after a linear `change`, and their mean norm.

        A norm counts as at most `limit`. The moments' noise has deviation 1.05 noise_multiplier / size.
        """
        width, parts = len(change), []
        total = torch.zeros(width * width + 1, dtype=torch.float64)
        for rows in self._mean_rows(network):
            with float32_products():
                rows = (rows.float() @ change).nan_to_num(0, 0, 0)
                lengths = rows.double().norm(dim=1)
                rows = (rows / lengths.clamp(min=1e-30)[:, None]).float()
                total[:-1] += (rows.T @ rows).flatten() / 1.05
            lengths = 0.3 * (lengths / limit).clamp(max=1)
            total[-1] += lengths.sum() / 1.05
            parts.append((rows.double().norm(dim=1) ** 4 + lengths**2).sqrt() / 1.05)
        means = 1.05 * self._full_batch(total, torch.cat(parts), noise_multiplier)
        return means[:-1].view(width, width), float(means[-1]) * limit / 0.3

    def _full_batch(self, total: torch.Tensor, norms: torch.Tensor, noise_multiplier: float) -> torch.Tensor:
        """Publish the mean of vectors whose `norms` are at most 1."""
        stream = self._next_step(noise_multiplier, 1.0)
        self._readings[-1] = step_meter((norms / noise_multiplier).square().numpy(), 1, self._tilt)
        deviation = noise_multiplier / (1 - ROUNDING_ROOM)
        noise = float32_normal(stream.child("noise"), *total.shape)
        return self._with_noise(total / deviation, noise) * (deviation / self.size)

    def _mean_rows(self, network: Network) -> Iterator[torch.Tensor]:
        """Give each unit's mean row, as the network reads it, in float64."""
        for first in range(0, self.size, _UNITS_AT_ONCE):
            starts = self._units.starts[first : first + _UNITS_AT_ONCE + 1]
            rows = network.as_inputs(self._units.inputs[starts[0] : starts[-1]]).double().numpy()
            if len(rows) >= len(starts):
                rows = np.add.reduceat(rows, starts[:-1] - starts[0]) / np.diff(starts)[:, None]
            yield torch.from_numpy(rows).nan_to_num(0, 0, 0)


class Transcript(MeteredRows):
    """The noisy steps of one of `fit`'s metered routes."""

    def __init__(self, inputs: RouteInputs, planned_meter: float) -> None:
        units, stream = inputs.units.cut(inputs.set_aside)[1], inputs.stream.child("transcript")
        failure = Statement.overall(inputs.budget, inputs.name).route_failure
        super().__init__(units, planned_meter, failure, stream, inputs.unit)

    def follow(self, network: Network, change: torch.Tensor | None = None, lmax: float | None = None) -> None:
        """Choose the network, any linear `change` of its inputs and any cap on the loss, for later steps."""
        units = self._units
        if change is not None:
            units = replace(
                units, inputs=(network.as_inputs(units.inputs) @ change.to(network.input_dtype)).numpy()
            )
            network = replace(network, standardisation=None)
        self._network, self._module = network, network.working_module()
        self._clipper = class_clipper(network, self._module, units, lmax=lmax)

    def gradient(
        self,
        weights: torch.Tensor,
        clip: float,
        least: GaussianSteps,
        noise_multiplier: float,
        *,
        statistics: bool,
    ) -> NoisyGradient:
        """Publish one step of the followed network, at these weights."""
        self._network.set_weights(self._module, weights)
        return self.noisy_sum(self._clipper, clip, least, noise_multiplier, statistics=statistics)
