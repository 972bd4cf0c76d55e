"""Made-up units, each of which pushes a weight of its own as hard as the clip allows.

A canary that is left out stays in the data with a gradient of zero, as a zeroed unit does.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional

from riskcert.auditing.membership import Flags
from riskcert.data.units import Units
from riskcert.engine.clipping.clipper import class_clipper
from riskcert.engine.clipping.inspection import train_without_batch_state
from riskcert.engine.draws import normal
from riskcert.engine.network.dense import is_linear
from riskcert.engine.network.network import Network
from riskcert.engine.training.posterior import natural_scale
from riskcert.randomness import Stream
from riskcert.theory.rounding import Floats

# Unclipped, a canary's gradient is this many clips long, so that a missing clip shows.
_EXCESS = 1000
_MOST_ROWS = 10
_WRONG_START = 100.0


class _Planted(nn.Module):
    """The user's module, and a weight for each canary. The last input is 0, a canary's number, or -1."""

    def __init__(self, network: Network, canaries: int, label: int, gain: float) -> None:
        super().__init__()
        self.inner, self.shape, self.classes = network.copy_module(), network.input_shape, network.classes
        self.label, self.gain = label, gain
        self.planted = nn.Embedding(canaries + 1, 1, dtype=next(iter(network.trained.values())).dtype)
        nn.init.zeros_(self.planted.weight)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        outputs, number = self.inner(rows[:, :-1].reshape(-1, *self.shape)), rows[:, -1:]
        scores = getattr(outputs, "logits", outputs).reshape(len(rows), -1)
        canary_weight = self.planted(number[:, 0].long().clamp(min=0))
        # The push is zero but has a gradient, which therefore stays the same as the canary's weight moves.
        push = self.gain * (canary_weight - canary_weight.detach()) * (number > 0)
        pushed = functional.pad(push, (self.label, self.classes - 1 - self.label))
        return functional.pad(scores, (self.classes - scores.shape[1], 0)) * (number == 0) + pushed


@dataclass(frozen=True, eq=False)
class Canaries:
    """`count` canaries, in front of some `real` units and with as many rows as the largest of those.

    In a linear model, a single canary is an extra input column, which tests that model's own clipping path.
    """

    original: Network
    real: Units
    count: int
    clip: float

    def network(self) -> Network:
        """Build the network with a weight for each canary."""
        width = math.prod(self.original.input_shape) + 1
        module: nn.Module
        if self._is_column:
            module = nn.Linear(width, self.original.classes, dtype=self.original.input_dtype)
            nn.init.zeros_(module.bias)
            # Always wrong for the canary's label, and always right for its label when it is left out.
            nn.init.zeros_(module.weight).data[self._other_label, -1] = _WRONG_START
        else:
            module = _Planted(self.original, self.count, self._label, self._gain)
        return replace(self.original, template=module.eval(), input_shape=(width,))

    def units(self, included: Flags) -> Units:
        """Return the canaries, then the real units. A canary that is not `included` has no gradient."""
        real, rows = self.real, min(int(self.real.sizes.max()), _MOST_ROWS)
        marks, labels = np.where(included, np.arange(self.count) + 1, -1), np.full(self.count, self._label)
        if self._is_column:
            marks, labels = np.full(1, self._gain), np.where(included, self._label, self._other_label)
        copies = np.repeat(real.inputs[:1], rows * self.count, 0)
        planted = Units(
            self._marked(copies, marks.repeat(rows)),
            labels.repeat(rows),
            rows * np.arange(self.count + 1),
            real.class_weights,
        )
        return planted.followed_by(
            replace(real, inputs=self._marked(real.inputs, np.zeros(len(real.labels))))
        )

    def scores(self, trained: Network) -> Floats:
        """Measure how far each canary's weight has moved its way."""
        if self._is_column:
            column = trained.trained["weight"][:, -1].double()
            return (column[self._label] - column[self._other_label])[None].numpy()
        return trained.trained["planted.weight"][1:, 0].double().numpy()

    def _marked(self, rows: NDArray[Any], marks: NDArray[Any]) -> NDArray[Any]:
        kind = np.float32 if self.original.input_dtype.is_floating_point else np.int64
        return np.column_stack([rows.reshape(len(rows), -1).astype(kind), marks.astype(kind)])

    @property
    def _is_column(self) -> bool:
        return self.count == 1 and is_linear(self.original)

    @property
    def _gain(self) -> float:
        return _EXCESS * max(self.clip, 1)

    @property
    def _label(self) -> int:
        """The canaries' label: the class with the largest weight, since it has the whole clip."""
        return int(np.argmax(self.real.class_weights or [1]))

    @property
    def _other_label(self) -> int:
        return int(self._label == 0)


def longest_gradient(network: Network, units: Units, clip: float, stream: Stream, **options: Any) -> float:
    """Measure the longest clipped gradient, in clips, among the units as they are and made extreme.

    Unlike a canary, these take the model's own clipping path.
    """
    extreme = replace(units, labels=(units.labels + 1) % network.classes)
    if network.input_dtype.is_floating_point:
        extreme = replace(extreme, inputs=units.inputs * _EXCESS)
    module = train_without_batch_state(
        network.working_module(network.start + natural_scale(network) * normal(stream, network.size))
    )
    clipper = class_clipper(network, module, units.followed_by(extreme), **options)
    sums = (clipper.sum(np.array([unit]), clip, stream.child(f"{unit}")) for unit in range(clipper.units))
    return max(float(network.flatten(gradient).norm().nan_to_num(1e30, 1e30)) for gradient in sums) / clip
