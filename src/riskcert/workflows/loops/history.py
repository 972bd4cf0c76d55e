"""The loops that have trained each model in this process, so that none leaves another's steps unpaid."""

import itertools
import math
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray
from torch import nn
from torch.utils.data import Dataset, TensorDataset

from riskcert.data.checks.overlap import seen_rows
from riskcert.data.hashing import fingerprint
from riskcert.engine.clipping.rows import Rows
from riskcert.errors import InputError
from riskcert.theory.privacy.loop_cost import LoopCost
from riskcert.workflows.loops.own_data import OwnData

_CLOCK = itertools.count()
_QUICKLY_HASHED = 2**26  # values


class _KnownRows:
    """What a set of rows can be recognised by, without keeping them."""

    def __init__(self, rows: Rows) -> None:
        whole, self._places = rows.origin()
        self._first = fingerprint((rows if whole is rows.source else Rows(whole)).hashes(8))
        self._in_any_order = None if rows.is_lazy else rows.unordered_hash()
        # A Dataset's transform may have been changed between two loops.
        self._dataset = weakref.ref(whole) if isinstance(whole, Dataset) else lambda: None
        self._rows, self._hashes = weakref.ref(rows), np.zeros(0, np.uint64)
        self._overlaps = weakref.WeakKeyDictionary[_KnownRows, bool]()
        is_in_memory = not rows.is_lazy or isinstance(whole, list | TensorDataset)
        if is_in_memory and len(rows) * sum(t[0].numel() for t in rows.examples.tensors) <= _QUICKLY_HASHED:
            self.hashes()  # now, since their owner may shuffle them in place or let them go

    def hashes(self) -> NDArray[np.uint64]:
        """Give the rows' sorted hashes, or none if the rows have gone before any loop asked."""
        if not len(self._hashes) and (rows := self._rows()) is not None:
            self._hashes = np.sort(rows.hashes())
        return self._hashes

    def overlap(self, other: "_KnownRows") -> bool:
        if other not in self._overlaps:
            self._overlaps[other] = self._share_places(other) or self._share_values(other)
        return self._overlaps[other]

    def are_same(self, other: "_KnownRows") -> bool:
        if len(self._places) != len(other._places):
            return False
        wholes = {self._in_any_order, other._in_any_order} - {None}
        if self._share_places(other) and len(wholes) < 2:
            return np.array_equal(np.sort(self._places), np.sort(other._places))
        return len(self.hashes()) > 0 and np.array_equal(self.hashes(), other.hashes())

    def _share_places(self, other: "_KnownRows") -> bool:
        is_same_source = (
            self._first == other._first
            or (self._in_any_order is not None and self._in_any_order == other._in_any_order)
            or (self._dataset() is not None and self._dataset() is other._dataset())
        )
        return is_same_source and bool(np.isin(self._places, other._places).any())

    def _share_values(self, other: "_KnownRows") -> bool:
        theirs = other.hashes()
        ours = self.hashes() if len(theirs) else theirs
        is_any_shared = (theirs.searchsorted(ours) < theirs.searchsorted(ours, "right")).any()
        return bool(is_any_shared) and any(seen_rows(theirs, ours))

    def grouping(self, data: OwnData) -> str | None:
        """Hash which of these rows make up each unit. None if each row is one."""
        return None if data.ids is None else self._first + fingerprint(self._places, data.unit_of_row)


class LoopRecord:
    """One loop's rows, and when and from which weights it stepped on its model."""

    def __init__(
        self, model: nn.Module, data: OwnData, weights: dict[str, str], checkpoint: Path | None
    ) -> None:
        self._model, self._rows, self._checkpoint = weakref.ref(model), _KnownRows(data.rows), checkpoint
        self._grouping = self._rows.grouping(data)
        self.start = weights  # the hashes of the weights before the first step
        self._steps: set[int] = set()
        self._began, self._ended = math.inf, -math.inf
        self.is_void = False  # something else was seen to move the model
        self.end: list[str] | None = None  # the hashes of all the tensors, as its last turn left them
        self.cost: LoopCost | None = None  # a private loop's own
        self.earlier: tuple[LoopCost, ...] = ()  # those of the private loops that it goes on from
        self._stored: tuple[LoopCost, ...] | None = None  # those that its checkpoint had, if it resumed

    def begin(self) -> None:
        self._began = next(_CLOCK)
        self._enter()

    def resume(self, earlier: Iterable[LoopCost]) -> None:
        """Note that the model has this loop's steps from a checkpoint, even if none is left to take."""
        self.earlier = self._stored = tuple(earlier)
        known = {other.cost.id for other in self._loops_on_the_model() if other.cost is not None}
        if self.cost is None or self.cost.id not in known:
            self._enter()

    def follow(self, tensors: list[str]) -> None:
        """Take on the costs of each private loop on these units that left the model with these hashes."""
        costs, model = list(self._stored or ()), self._layers()[0]
        _HISTORIES.setdefault(model, []).extend(_LEFT_BY.get(tuple(tensors), ()))
        if (own := self.cost) is not None:
            for other in sorted(filter(self._may_follow, self._loops_on_the_model()), key=lambda r: r._ended):
                if other.end == tensors and other.cost is not None:
                    costs += [cost for cost in (*other.earlier, other.cost) if cost.id != own.id]
        self.earlier = tuple({cost.id: cost for cost in costs}.values())

    def leave(self, tensors: list[str], *, has_moved: bool) -> None:
        """Note the hashes that the model's tensors now have, by which a copy of it is known too."""
        self.end = tensors
        if has_moved:
            _LEFT_BY[tuple(tensors)] = self._loops_on_the_model()

    def merged_with(self, stored: Sequence[LoopCost]) -> tuple[LoopCost, ...]:
        """List the costs for a checkpoint that has `stored`: every earlier one, and then the loop's own."""
        assert self.cost is not None
        return *{cost.id: cost for cost in (*stored[:-1], *self.earlier)}.values(), self.cost

    def _enter(self) -> None:
        for layer in self._layers():
            if layer is self._model() or any(p.requires_grad for p in layer.parameters()):
                _HISTORIES.setdefault(layer, []).append(self)

    def note_step(self, number: int) -> None:
        self._steps.add(number)
        self._ended, self.end = next(_CLOCK), None

    def has_unpaid_steps(self, rows: Rows | None = None) -> bool:
        """Say whether the model owes something to another loop on `rows`, which by default are this one's."""
        others = self._loops_on_the_model() - {self}
        resumed = set(filter(self._shares_budget, others))
        first = min({self, *resumed}, key=lambda record: record._began)
        # An earlier loop leaves nothing behind if the weights were put back to its own start.
        carried = [
            other
            for other in others - resumed
            if other._ended > first._began or other.start != first.start or other._stored is not None
        ]
        if rows is None:
            carried = [other for other in carried if not self._pays_for(other, others)]
        known = _KnownRows(rows) if carried and rows is not None else self._rows
        return any(known.overlap(other._rows) for other in carried)

    def earlier_loops_undone(self) -> list[bool]:
        """Say, for each earlier loop on the model, whether the weights were put back to its start."""
        # A loop that resumed, or went on from another, started from weights that had moved already.
        return [
            other.start == self.start and other._stored is None and not other.earlier
            for other in self._loops_on_the_model()
        ]

    def _may_follow(self, other: "LoopRecord") -> bool:
        if self.cost is None or other.cost is None or other.is_void:
            return False
        is_as_secret = self.cost.seeded or not other.cost.seeded
        return is_as_secret and self._grouping == other._grouping and self._rows.are_same(other._rows)

    def _pays_for(self, other: "LoopRecord", records: set["LoopRecord"]) -> bool:
        if other.cost is None or other.is_void or other.cost.id not in {cost.id for cost in self.earlier}:
            return False
        parts = (
            part for part in records - {other} if part.cost is not None and part.cost.id == other.cost.id
        )
        return all(map(other._shares_budget, parts))

    def _loops_on_the_model(self) -> set["LoopRecord"]:
        return {other for layer in self._layers() for other in _HISTORIES.get(layer, ())}

    def shares_rows(self, other: "LoopRecord") -> bool:
        return self._rows.overlap(other._rows)

    def _layers(self) -> list[nn.Module]:
        model = self._model()
        assert model is not None
        return list(model.modules())

    def _shares_budget(self, other: "LoopRecord") -> bool:
        # Step numbers repeat if the checkpoint was deleted or restored, and then the budget is not shared.
        is_same_file = self._checkpoint is not None and self._checkpoint == other._checkpoint
        return is_same_file and self._steps.isdisjoint(other._steps) and not other.is_void


# Histories are kept by layer, so that a new wrapper around the same weights inherits them.
_HISTORIES: weakref.WeakKeyDictionary[nn.Module, list[LoopRecord]] = weakref.WeakKeyDictionary()
_LEFT_BY: dict[tuple[str, ...], set[LoopRecord]] = {}  # the loops behind each set of tensors, by its hashes


REPEATED_LOOP = (
    "An earlier loop or a later one has trained this model on these rows, and this loop's certificate would "
    "not pay for that. Build a new model. Or, for a private loop to add an earlier one's cost to its own, "
    "leave that one's `for` first, keep its rows, its units and the weights that it left, and use only the "
    "later loop from then on."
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
