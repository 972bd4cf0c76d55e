"""The loops that have trained each model in this process, so that none certifies another's steps."""

import itertools
import weakref
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from torch import nn
from torch.utils.data import Dataset

from riskcert.data.hashing import fingerprint
from riskcert.engine.clipping.rows import Rows
from riskcert.errors import InputError

_CLOCK = itertools.count()


class LoopRecord:
    """One loop's rows, and when and from which weights it stepped on its model."""

    def __init__(self, model: nn.Module, rows: Rows, checkpoint: Path | None) -> None:
        whole, self._places = rows.origin()
        self._first_rows = fingerprint((rows if whole is rows.source else Rows(whole)).hashes(8))
        # A random transform changes the hash.
        self._dataset = weakref.ref(whole) if isinstance(whole, Dataset) else lambda: None
        self._checkpoint, self._history = checkpoint, _HISTORIES.setdefault(model, [])
        self._start: dict[str, str] = {}
        self._steps: set[int] = set()
        self._began = self._ended = -1

    def begin(self, weights: dict[str, str]) -> None:
        """Enter the loop in its model's history, with the hashes of the weights that it starts from."""
        self._start, self._began = weights, next(_CLOCK)
        self._history.append(self)

    def note_step(self, number: int) -> None:
        self._steps.add(number)
        self._ended = next(_CLOCK)

    def would_follow_another(self, weights: dict[str, str]) -> bool:
        """Say whether a loop that began at these weights would build on steps that it does not pay for."""
        return any(other._start != weights for other in self._unpaid())

    def is_alone(self) -> bool:
        """Say whether the model owes nothing to another loop on these rows, before this one or since."""
        has_rival = any(other._ended > self._began for other in self._unpaid())
        return not (has_rival or self.would_follow_another(self._start))

    def _unpaid(self) -> list["LoopRecord"]:
        return [
            other
            for other in self._history
            if other is not self and self._shares_rows(other) and not self._shares_budget(other)
        ]

    def _shares_rows(self, other: "LoopRecord") -> bool:
        is_same_object = self._dataset() is not None and self._dataset() is other._dataset()
        is_same_source = is_same_object or self._first_rows == other._first_rows
        return is_same_source and bool(np.isin(self._places, other._places).any())

    def _shares_budget(self, other: "LoopRecord") -> bool:
        # A file that was deleted or restored counts the same steps again.
        is_same_file = self._checkpoint is not None and self._checkpoint == other._checkpoint
        return is_same_file and self._steps.isdisjoint(other._steps)


_HISTORIES: weakref.WeakKeyDictionary[nn.Module, list[LoopRecord]] = weakref.WeakKeyDictionary()


def repeated_loop() -> InputError:
    return InputError(
        "An earlier loop or a later one has trained this model on these rows, and this loop would not pay "
        "for that. Build a new model, and plan all the steps in one loop."
    )


class CopiedLoop:
    """What a copy or a pickle of a loop gives. A working copy would repeat the loop's secret noise.

    Only its use is an error, so that an object which holds a loop can still be copied.
    """

    def __iter__(self) -> NoReturn:
        raise InputError(
            "This is a copy of a loop, which would repeat the original's noise. Build a new loop for each "
            "model. To resume a private one, give it a checkpoint."
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self.__iter__()
