"""Split a batch into parts whose gradients fit in memory."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from riskcert.data.units import Indices

# oneDNN compiles a kernel for each size of batch that it meets, so sizes are padded to multiples of this.
_PADDING = 16

# Units, and their rows, with axes (unit, row). Rows beyond those of the units are padding.
Part = tuple[Indices, torch.Tensor]


class UnitParts:
    """A splitter of batches into parts that fit in memory.

    Unit `u` owns the rows `starts[u]` to `starts[u + 1]`. A row's activations take `row_bytes`.
    """

    def __init__(self, starts: Indices, row_bytes: int, most_bytes: float, *, is_on_cpu: bool) -> None:
        self._starts, self._sizes = starts, np.diff(starts)
        self._row_bytes, self._most_bytes, self.is_on_cpu = row_bytes, most_bytes, is_on_cpu
        self.has_one_row_each = bool((self._sizes == 1).all())

    def most(self, rows: float, listed_bytes: int, quickest: int) -> int:
        """Count the units that a part may have, if each is as large as so many usual rows."""
        each = 1.5 * (self._row_bytes * rows + listed_bytes)
        fitting, quick = int(self._most_bytes // each), max(32, int(quickest // each))
        return max(1, min(fitting, quick) if self.is_on_cpu else fitting)

    def __call__(
        self, units: Indices, listed_bytes: Callable[[int], int], quickest: int, *, pads: bool
    ) -> Iterator[Part]:
        """Yield parts whose units have one size. `listed_bytes` gives the bytes of such a unit's gradient."""
        sizes = self._sizes[units]
        for size in ([1] if len(units) else []) if self.has_one_row_each else np.unique(sizes):
            most = self.most(size, listed_bytes(size), quickest)
            alike = units[sizes == size]
            step = -(-len(alike) // -(-len(alike) // most))
            multiple = _PADDING if pads and step >= 2 * _PADDING else 1
            step += -step % multiple
            for start in range(0, len(alike), step):
                chosen = alike[start : start + step]
                padded = np.resize(chosen, len(chosen) + -len(chosen) % multiple) if multiple > 1 else chosen
                yield chosen, torch.from_numpy(self._starts[padded, None] + np.arange(size))
