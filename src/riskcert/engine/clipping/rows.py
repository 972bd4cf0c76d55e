"""A user's rows, as tensors or as a map-style Dataset that is loaded lazily and may be ragged.

Only rows of one shape are stacked, so no row can change what a model sees of another.
"""

import hashlib
import inspect
import pickle
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, Sampler, Subset, TensorDataset

from riskcert.data.units import Indices
from riskcert.engine.clipping.objective import Examples, Slot
from riskcert.engine.network.calling import map_leaves
from riskcert.errors import InputError

# A row's tensors, with no axis for rows.
Leaves = list[torch.Tensor]
# From one row's inputs to its views.
Augment = Callable[[Any], Any]
_LABEL_KEYS = ("labels", "label")
# So many that a transform which changes one row in fifty is seen to be random.
SAMPLED_ROWS = 256
_FEW_ROWS = 8
_HASHED_VALUES = 2**15  # at once, so that they stay in the processor's cache


class Rows:
    """Inputs and targets, row by row. `examples` has their form, and all their tensors unless `is_lazy`."""

    def __init__(self, inputs: Any, targets: Any = None) -> None:
        _require_indexable(inputs)
        self.is_lazy = is_by_row(inputs, targets)
        if self.is_lazy and isinstance(inputs, list):
            inputs, targets = inputs if targets is None else list(zip(inputs, targets, strict=True)), None
        self.source = inputs

        if not self.is_lazy:
            self.examples = Examples.of(inputs, targets)
        elif targets is not None:
            raise InputError("A Dataset gives its own targets, as (inputs, target) pairs. Leave out targets.")
        elif len(inputs):
            leaves, form = _taken_apart(_pair(inputs[0]))
            self.examples = Examples(tuple(leaf[None] for leaf in leaves), form)
        if not len(self):
            raise InputError("The inputs have no rows. Give at least one.")

    @classmethod
    def of(cls, data: Any, targets: Any = None) -> Self:
        """Read rows as the constructor does, or from the one argument (inputs, targets)."""
        is_pair = targets is None and isinstance(data, tuple) and len(data) == 2
        return cls(*data) if is_pair else cls(data, targets)

    def __len__(self) -> int:
        return len(self.source if self.is_lazy else self.examples)

    @property
    def has_targets(self) -> bool:
        return self.blind(self.examples.tensors)[1] is not None

    def leaves(self, row: int) -> Leaves:
        if not self.is_lazy:
            return [tensor[row] for tensor in self.examples.tensors]
        return self._in_form(_pair(self.source[int(row)]), row)

    def views(self, row: int, augment: Augment | None) -> list[Leaves]:
        """Load a row's views: `augment` gives a list of them, a stack on a new first axis, or one."""
        if augment is None:
            return [self.leaves(row)]
        inputs, target = self.examples.assemble(self.leaves(row))
        views = augment(inputs)
        if isinstance(views, torch.Tensor) and isinstance(inputs, torch.Tensor) and views.ndim > inputs.ndim:
            views = list(views)
        views = views if isinstance(views, list) else [views]
        if not views:
            raise InputError("augment gave no view. Return at least one for every row.")
        return [self._in_form((view, target), row) for view in views]

    def batches(self, rows: Indices, most: int) -> Iterator[tuple[Indices, Leaves]]:
        """Stack the listed rows by shape, at most `most` at a time, each with their places in that list."""
        if not self.is_lazy:
            for places in np.split(np.arange(len(rows)), range(most, len(rows), most)):
                yield places, self.examples.take(torch.tensor(rows[places]), torch.device("cpu"))
            return
        loaded = ((place, [self.leaves(row)]) for place, row in enumerate(rows))
        for places, (tensors,) in alike(loaded, lambda shapes: most):
            yield places, [tensor[:, 0].cpu() for tensor in tensors]

    def blind(self, tensors: Sequence[torch.Tensor]) -> tuple[Any, Any]:
        """Rebuild inputs and targets with any labels taken out of the model's sight."""
        inputs, targets = self.examples.assemble(tensors)
        if (key := _label_key(inputs)) is not None:
            targets = inputs[key] if targets is None else targets
            inputs = {name: value for name, value in inputs.items() if name not in _LABEL_KEYS}
        return inputs, targets

    def for_training(self, model: nn.Module) -> Examples:
        """Make a dict's labels the targets, and keep them among the inputs if the model takes them."""
        inputs, targets = self.examples.form
        if (key := _label_key(inputs)) is None or not isinstance(model, nn.Module):
            return self.examples
        names, label = inspect.signature(model.forward).parameters, inputs[key]
        takes_any = (
            any(parameter.kind is parameter.VAR_KEYWORD for parameter in names.values())
            and "labels" not in names
        )
        if key not in names and inputs.keys() & names and not takes_any:
            inputs = {name: value for name, value in inputs.items() if name != key}
            inputs |= {"labels": label} if "labels" in names else {}
        return replace(self.examples, form=(inputs, label if targets is None else targets))

    def hashes(self, most: int | None = None) -> NDArray[np.uint64]:
        """Hash the values of each row, or of the first few, whatever their type and their keys' order."""
        return self._hashes([Slot(place) for place in range(len(self.examples.tensors))], most)

    def input_hashes(self) -> NDArray[np.uint64]:
        """Hash each row's inputs, without its target."""
        inputs, parts = self.examples.form[0], list[Any]()
        if _label_key(inputs) is not None:
            inputs = {name: value for name, value in inputs.items() if name not in _LABEL_KEYS}
        map_leaves(inputs, parts.append)
        return self._hashes([part for part in parts if part is not None])

    def unordered_hash(self) -> int:
        """Hash some columns of tensors that hold all the rows, quickly and whatever the rows' order."""
        tables = (tensor.reshape(len(tensor), -1) for tensor in self.examples.tensors)
        return _hash(
            [table[:, :: table.shape[1] // 16 + 1].cpu().double().sort(0).values for table in tables]
        )

    def tensor_hashes(self, rows: Indices) -> NDArray[np.uint64]:
        """Hash each tensor of the listed rows."""
        return np.sort(np.array([[_hash([tensor]) for tensor in self.leaves(row)] for row in rows], "<u8"))

    def require_steady(self, *, thorough: bool) -> None:
        """Refuse a Dataset that gives another row when it is asked again.

        Unless `thorough`, it loads only a few rows, as long as those draw on no global random generator.
        """
        if not self.is_lazy or isinstance(self.origin()[0], list):
            return
        before = _generator_states()
        for count in (_FEW_ROWS, SAMPLED_ROWS):
            sample = np.linspace(0, len(self) - 1, count, dtype=int)
            if (self.tensor_hashes(sample) != self.tensor_hashes(sample)).any():
                raise InputError(
                    "This Dataset gives a different row each time that it is asked for the same one, as it "
                    "does with a random transform. So rows that trained the model could not be told from "
                    "new ones, nor be counted again. Take the random transforms out of the Dataset. To "
                    "train with them, give them to the loop as augment=, a function from one row's inputs "
                    "to its views."
                )
            if not thorough and _generator_states() == before:
                return

    def has_in_memory(self, tensor: torch.Tensor) -> bool:
        """Tell whether a tensor is a view that starts at one of these rows. No value is read."""
        whole, places = self.origin()
        if tensor.layout != torch.strided or (self.is_lazy and not isinstance(whole, TensorDataset)):
            return False
        tables = whole.tensors if self.is_lazy else self.examples.tensors
        return any(tensor.data_ptr() in t.data_ptr() + places * t.stride(0) * t.itemsize for t in tables)

    def origin(self) -> tuple[Any, Indices]:
        """Follow any Subsets down to what they take rows from, and give these rows' places in it too."""
        whole, places = self.source, np.arange(len(self))
        while isinstance(whole, Subset):
            places, whole = np.asarray(whole.indices)[places], whole.dataset
        return whole, places

    def _hashes(self, parts: Sequence[Slot | torch.Tensor], most: int | None = None) -> NDArray[np.uint64]:
        """Hash some of each row's tensors, with any that all rows share."""
        count = len(range(len(self))[:most])
        if (tables := self._tables()) is None:
            rows = map(self.leaves, range(count))
            return np.array(
                [_hash([row[p] if isinstance(p, Slot) else p for p in parts]) for row in rows], "<u8"
            )
        places, digests = torch.from_numpy(self.origin()[1][:count]).long(), list[bytes]()
        for block in places.split(_HASHED_VALUES // (1 + sum(table[0].numel() for table in tables)) + 1):
            columns = [
                _bytes_by_row(tables[p][block] if isinstance(p, Slot) else p.expand(len(block), *p.shape))
                for p in parts
            ]
            digests += map(_digest, zip(*columns, strict=True)) if parts else [_digest([])] * len(block)
        return np.frombuffer(b"".join(digests), "<u8").copy()

    def _tables(self) -> Sequence[torch.Tensor] | None:
        """Give the tensors that hold all the rows of `origin`, unless rows can only be loaded one by one."""
        whole = self.source
        while type(whole) is Subset:  # a subclass may change its rows
            whole = whole.dataset
        if type(whole) is TensorDataset:
            return whole.tensors
        return None if self.is_lazy else self.examples.tensors

    @cached_property
    def _kind(self) -> tuple[str, list[tuple[int, torch.dtype]]]:
        return repr(self.examples.form), [(t.ndim - 1, t.dtype) for t in self.examples.tensors]

    def _in_form(self, pair: tuple[Any, Any], row: int) -> Leaves:
        leaves, form = _taken_apart(pair, self.examples.form)
        if (repr(form), [(t.ndim, t.dtype) for t in leaves]) != self._kind:
            raise InputError(
                f"Row {row} does not have the keys, types and number of axes of the first. Rows and their "
                "views may differ only in length."
            )
        return leaves


def is_by_row(inputs: Any, targets: Any) -> bool:
    """Tell a Dataset or a list of rows from tensors that each have all the rows."""
    if isinstance(inputs, list):
        return _holds_rows(inputs, targets)
    return not isinstance(inputs, torch.Tensor | np.ndarray | Mapping | tuple)


def alike(
    units: Iterable[tuple[int, list[Leaves]]], most: Callable[[Leaves], int]
) -> Iterator[tuple[Indices, list[Leaves]]]:
    """Stack units whose rows all have one shape, with axes (unit, row), and yield them with their numbers.

    A unit whose rows differ in shape comes alone, as one such stack for each shape.
    """
    waiting: dict[object, list[tuple[int, list[Leaves]]]] = defaultdict(list)
    room: dict[object, int] = {}

    def stacked(group: list[tuple[int, list[Leaves]]]) -> tuple[Indices, list[Leaves]]:
        numbers, each = zip(*group, strict=True)
        tensors = _stack([row for rows in each for row in rows])
        return np.array(numbers), [[t.unflatten(0, (len(each), len(each[0]))) for t in tensors]]

    for unit, rows in units:
        by_shape: dict[object, list[Leaves]] = defaultdict(list)
        for leaves in rows:
            by_shape[_shapes(leaves)].append(leaves)
        if len(by_shape) > 1:
            yield np.array([unit]), [[t[None] for t in _stack(piece)] for piece in by_shape.values()]
            continue
        if (kind := (len(rows), *by_shape)) not in room:
            room[kind] = most(_stack(rows))
        # They are copied, since a Dataset may write the next unit's row to the same memory.
        waiting[kind].append((unit, [[tensor.clone() for tensor in row] for row in rows]))
        if len(waiting[kind]) >= room[kind]:
            yield stacked(waiting.pop(kind))
    yield from map(stacked, waiting.values())


def _hash(leaves: Leaves) -> int:
    return int.from_bytes(_digest(tensor.cpu().double().numpy().tobytes() for tensor in leaves), "little")


def _digest(values: Iterable[bytes]) -> bytes:
    """Hash a row's tensors, each as float64. Stored runs hold these hashes, so they must never change."""
    return hashlib.blake2b(b"".join(sorted(values)), digest_size=8).digest()


def _bytes_by_row(table: torch.Tensor) -> list[bytes]:
    values, size = table.detach().cpu().double().numpy().tobytes(), 8 * table[0].numel()
    return [values[row * size : (row + 1) * size] for row in range(len(table))]


def _generator_states() -> bytes:
    return pickle.dumps((torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()))


def _shapes(leaves: Leaves) -> tuple[torch.Size, ...]:
    return tuple(leaf.shape for leaf in leaves)


def _stack(rows: Sequence[Leaves]) -> Leaves:
    return [torch.stack(column) for column in zip(*rows, strict=True)]


def _require_indexable(inputs: Any) -> None:
    if isinstance(inputs, DataLoader | Sampler | IterableDataset | Iterator):
        raise InputError(
            f"The data is a {type(inputs).__name__}, which picks and batches rows itself. The guarantee "
            "needs each unit to be sampled by a secret coin and kept apart from the others. Give the "
            "map-style Dataset, such as loader.dataset, or a Subset of it if a sampler left rows out."
        )
    if isinstance(inputs, str) or not (hasattr(inputs, "__len__") and hasattr(inputs, "__getitem__")):
        raise InputError(
            f"The data is a {type(inputs).__name__}. Give tensors, or a map-style torch Dataset."
        )


def _holds_rows(items: list[Any], targets: Any) -> bool:
    """Tell a list of rows from a list of tensors that each have all the rows."""
    if targets is None and items and isinstance(items[0], tuple | Mapping):
        return True
    lengths = {len(item) if hasattr(item, "__len__") else None for item in items}
    if targets is None:
        return len(lengths) > 1
    return (
        isinstance(targets, torch.Tensor | np.ndarray | list)
        and len(targets) == len(items)
        and lengths != {len(items)}
    )


def _pair(item: Any) -> tuple[Any, Any]:
    """Split a Dataset's item into inputs and a target, which is the last of several."""
    if not isinstance(item, tuple | list) or len(item) < 2:
        return item[0] if isinstance(item, tuple | list) else item, None
    return item[0] if len(item) == 2 else tuple(item[:-1]), item[-1]


def _label_key(inputs: Any) -> str | None:
    return next((key for key in _LABEL_KEYS if key in inputs), None) if isinstance(inputs, dict) else None


def _taken_apart(pair: tuple[Any, Any], like: Any = None) -> tuple[Leaves, tuple[Any, Any]]:
    """Take a row apart into its tensors and their form, with dicts' keys in the order of the form `like`."""
    leaves: Leaves = []

    def place(value: Any, usual: Any) -> Any:
        if isinstance(value, torch.Tensor):
            leaves.append(value.detach() if value.requires_grad else value)
            return Slot(len(leaves) - 1)
        if isinstance(value, Mapping):
            usual = (
                usual if isinstance(usual, dict) and usual.keys() == value.keys() else dict.fromkeys(value)
            )
            return {key: place(value[key], form) for key, form in usual.items()}
        if isinstance(value, tuple) or (isinstance(value, list) and value and torch.is_tensor(value[0])):
            is_alike = isinstance(usual, tuple | list) and len(usual) == len(value)
            parts = map(place, value, usual if is_alike else [None] * len(value))
            return list(parts) if isinstance(usual, list) else tuple(parts)
        if value is None:
            return None
        try:
            return place(torch.as_tensor(value, device="cpu"), usual)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(
                f"A row holds a {type(value).__name__}. Give tensors, arrays or numbers, alone or in a dict "
                "or tuple, and leave out any text."
            ) from error

    return leaves, place(pair, like)
