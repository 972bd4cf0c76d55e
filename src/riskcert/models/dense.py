"""The presets `linear` and `mlp` in NumPy, so that using them loads no torch."""

import itertools
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from riskcert.models.classifier import ModelSpec, Scores, StoredModel, other_model
from riskcert.randomness import Stream

_NUMBERS_AT_ONCE = 2**19


@dataclass(frozen=True, eq=False)
class DenseStack:
    """Pairs of a weight matrix and a bias, with ReLU between them, on inputs that may be standardised.

    Two classes have one output, which is the second one's score against 0 for the first.
    """

    layers: tuple[tuple[NDArray[np.float32], NDArray[np.float32]], ...]
    centre: tuple[float, ...] | None = None
    spread: tuple[float, ...] | None = None
    randomised = False

    @classmethod
    def restored(cls, stored: StoredModel, name: str, inputs: int, classes: int) -> Self:
        """Rebuild a stack from a run, and refuse weights that do not fit its inputs and classes."""
        spec, names = stored.spec, _names({"linear": 1, "mlp": 2}[name])
        if stored.weights.keys() != set(names):
            raise other_model(name, "its weights have other names")
        arrays = [stored.weights[key] for key in names]
        widths = [inputs, *(bias.size for bias in arrays[1:-1:2]), 1 if classes == 2 else classes]
        shapes = [
            shape for before, after in itertools.pairwise(widths) for shape in ((after, before), (after,))
        ]
        if [array.shape for array in arrays] != shapes or any(array.dtype != np.float32 for array in arrays):
            raise other_model(name, "its weights have another shape or precision")
        if (spec.centre or spec.spread) and not len(spec.centre or ()) == len(spec.spread or ()) == inputs:
            raise other_model(name, "its centres and spreads do not fit its inputs")
        return cls(tuple(zip(arrays[::2], arrays[1::2], strict=True)), spec.centre, spec.spread)

    @property
    def size(self) -> int:
        return sum(weight.size + bias.size for weight, bias in self.layers)

    def scores(self, rows: NDArray[Any], stream: Stream | None = None) -> Scores:
        step = max(1, _NUMBERS_AT_ONCE // math.prod(rows.shape[1:]))
        with np.errstate(all="ignore"):  # huge inputs give NaN, which the caller reports
            outputs = np.concatenate(
                [self._outputs(rows[at : at + step]) for at in range(0, len(rows), step)]
            )
        return np.pad(outputs, ((0, 0), (1, 0))) if outputs.shape[1] == 1 else outputs

    def stored(self) -> StoredModel:
        names, arrays = _names(len(self.layers)), (array for layer in self.layers for array in layer)
        spec = ModelSpec(
            trained=names, randomised=False, members=None, centre=self.centre, spread=self.spread
        )
        return StoredModel(spec, dict(zip(names, arrays, strict=True)), {})

    def _outputs(self, rows: NDArray[Any]) -> NDArray[np.float32]:
        inputs: NDArray[Any] = np.asarray(rows, np.float32).reshape(len(rows), -1)
        if self.centre is not None:
            inputs = (inputs - np.array(self.centre, np.float32)) / np.array(self.spread, np.float32)
        # In float32, a row's last digits would depend on the size of its batch.
        values = inputs.astype(np.float64)
        for place, (weight, bias) in enumerate(self.layers):
            values = (np.maximum(values, 0) if place else values) @ weight.T.astype(np.float64) + bias
        return values.astype(np.float32)


def _names(layers: int) -> tuple[str, ...]:
    """Name the weights as torch's presets do, whose layers are at the odd places of a Sequential."""
    return tuple(f"{2 * place + 1}.{part}" for place in range(layers) for part in ("weight", "bias"))
