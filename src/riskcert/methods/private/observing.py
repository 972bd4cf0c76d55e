"""Publish a step's mean loss and clipped part with its gradient, as one Gaussian release, and steer the clip.

A unit adds its clipped gradient and its statistics to one sum over one Poisson sample. Each statistic is from
-1 to 1, times its weight in clips, so the unit adds a norm of at most clip x hypot(1, *weights). The noise is
that norm times the multiplier, so the step is the mechanism that the accountant is told of.
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from riskcert.engine.clipping.clipper import ClippedSum, Clipper
from riskcert.engine.distributed import ProcessGroup
from riskcert.engine.network.network import Tensors
from riskcert.engine.noise.gaussian import ROUNDING_ROOM, drawn_ahead, with_noise
from riskcert.methods.private.steps import PrivateSteps
from riskcert.methods.settings.private import LEAST_CLIP, MOST_CLIP
from riskcert.randomness import Stream
from riskcert.theory.privacy.guarantee import GaussianSteps

# The weights of the clipped part and of the loss. They raise the gradient's noise by 0.8%, or 3.8% with both.
_WEIGHTS = (0.125, 0.25)
# A norm this near the clip counts as partly clipped, so that rounding cannot move the count by a unit.
_NEARLY = 0.98
# The statistics' key among the gradients. No weight can have this name.
_STATISTICS = "."
# The stats average enough steps to bring the loss's noise down to this part of its bound, if so few will do.
_STEADY, _MOST_AVERAGED = 0.005, 20
# The part of the gradients that a steered clip aims to cut. The median norm would fall to nothing as soon
# as a classifier is sure of half its rows.
_CLIPPED_GOAL = 0.2
# How fast the clip's logarithm follows the clipped part, and the most variance that it takes from the noise.
_CLIP_RATE, _CLIP_WANDER = 0.2, 0.01


class LoopStats(NamedTuple):
    """Noisy estimates over a private loop's latest steps, which may be published. They are NaN before any.

    Attributes:
        loss: The units' mean loss, with each cut off at the loop's `loss_bound`.
        clipped: The part of the units' gradients that was clipped, from 0 to 1.
        steps: How many steps they average. That is up to 20 if batches are small for their noise.
    """

    loss: float
    clipped: float
    steps: int


class ObservedSteps(PrivateSteps):
    """Private steps that also publish the clipped part and, given a `loss_bound`, the mean loss.

    With `steers`, the clip follows a quantile of the norms, by the rule of Andrew et al. (2021).
    """

    def __init__(
        self,
        clipper: Clipper,
        clip: float,
        mechanism: GaussianSteps,
        stream: Stream,
        processes: ProcessGroup,
        *,
        loss_bound: float | None,
        steers: bool,
    ) -> None:
        super().__init__(clipper, clip, mechanism, stream, processes=processes)
        self._loss_bound, self._steers = loss_bound, steers
        clipper.notes_losses = loss_bound is not None
        self._weights = np.array(_WEIGHTS[: 1 + clipper.notes_losses])
        self._noise = mechanism.noise_multiplier * math.hypot(1, *self._weights)
        self._batch = mechanism.sample_rate * clipper.units
        self._rate = min(_CLIP_RATE, _CLIP_WANDER * (2 * _WEIGHTS[0] * self._batch / self._noise) ** 2)
        averaged = math.ceil((self._noise / (_WEIGHTS[1] * self._batch * _STEADY)) ** 2)
        self._latest: deque[NDArray[np.float64]] = deque(maxlen=min(averaged, _MOST_AVERAGED))

    @property
    def stats(self) -> LoopStats:
        assert self._loss_bound is not None
        side, loss = np.mean(self._latest or [[math.nan] * 2], 0)
        return LoopStats(
            float(loss) * self._loss_bound, float(_clipped_part(side).clip(0, 1)), len(self._latest)
        )

    def _sampled(self, mechanism: GaussianSteps, stream: Stream) -> Tensors:
        clipper, processes, clip = self._clipper, self._processes, self.clip
        units = stream.child("sample").poisson_sample(clipper.units, mechanism.sample_rate)
        local, dropout = units[processes.rank :: processes.size], stream.child(f"dropout {processes.rank}")
        trained, limit = list(clipper.trained().values()), clip * (1 - ROUNDING_ROOM)
        size = sum(map(torch.numel, trained)) + len(self._weights)
        with drawn_ahead(size * processes.leads, stream.child("noise"), trained[0].device) as noise:
            summed = clipper.measured_sum(local, limit, dropout)
            extras = torch.from_numpy(limit * self._weights * self._totals(summed, limit))
            extras = extras.to(next(iter(summed.total.values())))
            sums = processes.added(summed.total | {_STATISTICS: extras})
            if processes.leads:
                sums = with_noise(sums, noise(), self._noise * clip, 1 / self._batch)
        gradients = processes.shared_tensors(sums)
        self._latest.append(means := np.array(gradients.pop(_STATISTICS).tolist()) / (limit * self._weights))
        if self._steers:
            factor = math.exp(self._rate * (_clipped_part(means[0]) - _CLIPPED_GOAL))
            self.clip = min(max(clip * factor, LEAST_CLIP), MOST_CLIP)
        return gradients

    def _totals(self, summed: ClippedSum, limit: float) -> NDArray[np.float64]:
        """Add up each statistic over the units. Each unit's is from -1 to 1."""
        statistics = [np.interp(summed.norms / limit, [_NEARLY, 1], [-1, 1])]
        if self._loss_bound is not None:
            statistics.append(
                np.nan_to_num(summed.losses.clip(-self._loss_bound, self._loss_bound)) / self._loss_bound
            )
        return np.array([each.sum() for each in statistics])


def _clipped_part(side: np.float64) -> np.float64:
    """Convert a noisy mean of 1 for each clipped gradient, and -1 for each other, to the clipped part."""
    return (1 + side) / 2
