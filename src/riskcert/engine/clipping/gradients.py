"""The forms in which several units' gradients of one parameter are held, most of them never written out."""

import functools
from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

import torch

from riskcert.engine.products import product, product_of_rounded, rounded

_BLOCK = 1024
_GRAM_ROUNDING = 2.0**-19  # a Gram norm's rounding error, relative to the squared norm with no cancellation
_MOST_CANCELLING = 256  # if tokens cancel the squared norm by a larger factor, the gradient is written out


class UnitGradients(Protocol):
    """One parameter's gradients, for several units."""

    def squared_norms(self) -> torch.Tensor:
        """Compute each unit's squared norm, as `in_float64` gives it. Call it before `weighted_sum`."""

    def weighted_sum(
        self, factors: torch.Tensor, usable: torch.Tensor | None, total: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Sum the gradients times their factors, into any `total`. Units not `usable` may be non-finite.

        The factors and the mask are on the gradients' device.
        """


Gradients = dict[str, UnitGradients]


class Listed(NamedTuple):
    """Gradients with the units on their first axis.

    `axes` gives the order in which the parameter has the rest.
    """

    gradients: torch.Tensor
    axes: tuple[int, ...] | None = None

    @classmethod
    def of(cls, gradients: torch.Tensor) -> "Listed":
        """Wrap gradients with their axes in memory order, so that they need no copy."""
        order = [0, *sorted(range(1, gradients.ndim), key=gradients.stride, reverse=True)]
        return cls(gradients.permute(order), tuple(order.index(axis) - 1 for axis in range(1, len(order))))

    def squared_norms(self) -> torch.Tensor:
        return squared_row_norms(self.gradients.reshape(len(self.gradients), -1))

    def weighted_sum(
        self, factors: torch.Tensor, usable: torch.Tensor | None, total: torch.Tensor | None = None
    ) -> torch.Tensor:
        rows = widened(without_dropped(self.gradients.reshape(len(factors), -1), usable))
        weighted = (factors.to(rows.dtype) @ rows).view(self.gradients.shape[1:])
        return _added(weighted if self.axes is None else weighted.permute(self.axes), total)


class Outer(NamedTuple):
    """A dense layer's gradients, one row a unit, held as the factors of their outer products.

    Each norm is then a product of norms. With `use_bfloat16`, the inputs must be values that bfloat16 can
    hold.
    """

    output_gradients: torch.Tensor
    inputs: torch.Tensor
    use_bfloat16: bool = False

    def squared_norms(self) -> torch.Tensor:
        # The norm is |output gradient| x |input|. If one square rounded to zero while the other was huge,
        # the gradient would escape clipping, so each square gets a floor.
        left, right = (squared_row_norms(rows).add_(1e-34) for rows in self[:2])
        return left.mul_(right)

    def weighted_sum(
        self, factors: torch.Tensor, usable: torch.Tensor | None, total: torch.Tensor | None = None
    ) -> torch.Tensor:
        left, right = without_dropped(self.output_gradients, usable), without_dropped(self.inputs, usable)
        if not self.use_bfloat16:
            return product((left * factors.to(left.dtype)[:, None]).T, right, total)
        # Rounding to bfloat16 can lengthen a gradient by 1/256, so shrink it by that first.
        scaled = rounded(left * (factors * (1 - 2**-8)).float()[:, None])
        return _added(product_of_rounded(scaled.T, right), total)


class Scattered(NamedTuple):
    """An embedding's gradients: one gradient for each entry of its table that a unit looked up."""

    owners: torch.Tensor
    entries: torch.Tensor
    output_gradients: torch.Tensor
    units: int
    table_size: int

    @classmethod
    def of(cls, entries: torch.Tensor, output_gradients: torch.Tensor, table_size: int) -> Self:
        """Build the gradients from tensors with axes (unit, look-up).

        A unit's gradients for one entry are added first, as its gradient has them.
        """
        keys = entries + table_size * torch.arange(len(entries), device=entries.device)[:, None]
        distinct, place = keys.flatten().unique(return_inverse=True)
        flat = merged = widened(output_gradients.flatten(0, 1))
        if len(distinct) < len(flat):
            merged = flat.new_zeros(len(distinct), flat.shape[1]).index_add_(0, place, flat)
        else:
            distinct = keys.flatten()
        return cls(distinct // table_size, distinct % table_size, merged, len(entries), table_size)

    def of_unit(self, unit: int) -> tuple[torch.Tensor, torch.Tensor]:
        is_of_unit = self.owners == unit
        return self.entries[is_of_unit], self.output_gradients[is_of_unit]

    def squared_norms(self) -> torch.Tensor:
        squares = squared_row_norms(self.output_gradients)
        return squares.new_zeros(self.units).index_add_(0, self.owners.to(squares.device), squares)

    def weighted_sum(
        self, factors: torch.Tensor, usable: torch.Tensor | None, total: torch.Tensor | None = None
    ) -> torch.Tensor:
        rows = without_dropped(self.output_gradients, None if usable is None else usable[self.owners])
        total = rows.new_zeros(self.table_size, rows.shape[1]) if total is None else total
        return total.index_add_(0, self.entries, rows * factors.to(rows.dtype)[self.owners, None])


class TokenOuter:
    """A matrix's gradients, each the sum of outer products over a unit's tokens, and of any look-ups in it.

    The factors have axes (unit, token, feature). Norms come from their Gram matrices, and are never too low.
    """

    def __init__(self, left: torch.Tensor, right: torch.Tensor, looked_up: Scattered | None = None) -> None:
        self._left, self._right, self._looked_up = left, right, looked_up
        self._written_out: list[int] = []

    def squared_norms(self) -> torch.Tensor:
        left, right = in_float64(_gram(self._left)), in_float64(_gram(self._right))
        # Each squared norm gets a floor, as in `Outer.squared_norms`.
        sizes = [gram.diagonal(0, 1, 2) + 1e-34 for gram in (left, right)]
        reach, squares = (sizes[0] * sizes[1]).sqrt_().sum(1), (left * right).sum((1, 2))
        if (looked_up := self._looked_up) is not None:
            lookup_squares = looked_up.squared_norms()
            reach = reach + lookup_squares.sqrt()
            squares = squares + lookup_squares + 2 * self._overlaps(looked_up)
        uncancelled = reach.square_()
        is_close = uncancelled <= _MOST_CANCELLING * squares
        bounds = torch.where(is_close, squares + _GRAM_ROUNDING * uncancelled, uncancelled)
        self._written_out = (~(is_close | (uncancelled < 1e-24))).nonzero()[:, 0].tolist()
        for unit in self._written_out:
            bounds[unit] = squared_row_norms(self._gradient(unit).view(1, -1))[0]
        return bounds

    def weighted_sum(
        self, factors: torch.Tensor, usable: torch.Tensor | None, total: torch.Tensor | None = None
    ) -> torch.Tensor:
        others = factors.clone()
        others[self._written_out] = 0
        left, right = without_dropped(self._left, usable), without_dropped(self._right, usable)
        scales = others.to(left.dtype)[:, None, None]
        left, right = (left * scales, right) if left.shape[2] < right.shape[2] else (left, right * scales)
        total = product(left.flatten(0, 1).T, right.flatten(0, 1), total)
        if self._looked_up is not None:
            self._looked_up.weighted_sum(others, usable, total)
        for unit in self._written_out:
            if usable is None or usable[unit]:
                total.add_(self._gradient(unit), alpha=float(factors[unit]))
        return total

    def _gradient(self, unit: int) -> torch.Tensor:
        gradient = self._left[unit].T @ self._right[unit]
        return gradient if self._looked_up is None else gradient.index_add_(0, *self._looked_up.of_unit(unit))

    def _overlaps(self, looked_up: Scattered) -> torch.Tensor:
        """Compute the inner product of each unit's two kinds of gradient."""
        each = zip(self._left, self._right, map(looked_up.of_unit, range(looked_up.units)), strict=True)
        return torch.stack(
            [
                (in_float64(left[:, entries].T @ right) * in_float64(rows)).sum()
                for left, right, (entries, rows) in each
            ]
        )


class Kernel(NamedTuple):
    """A convolution's gradients, held as those of a matrix with a row for each output channel."""

    matrix: UnitGradients
    shape: torch.Size

    def squared_norms(self) -> torch.Tensor:
        return self.matrix.squared_norms()

    def weighted_sum(
        self, factors: torch.Tensor, usable: torch.Tensor | None, total: torch.Tensor | None = None
    ) -> torch.Tensor:
        return self.matrix.weighted_sum(
            factors, usable, None if total is None else total.reshape(len(total), -1)
        ).reshape(self.shape)


class Uses:
    """The gradients from each use of one parameter in a forward pass, which must be added before a norm."""

    def __init__(self, shape: torch.Size) -> None:
        self._shape = shape
        self._listed: torch.Tensor | None = None
        self._products: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._lookups: list[tuple[torch.Tensor, torch.Tensor]] = []

    def add_listed(self, gradients: torch.Tensor) -> None:
        gradients = widened(gradients).reshape(len(gradients), *self._shape)
        self._listed = gradients if self._listed is None else self._listed + gradients

    def add_product(self, left: torch.Tensor, right: torch.Tensor) -> None:
        """Add a sum of outer products, whose factors have axes (unit, token, feature)."""
        left, right, (tokens, height), width = widened(left), widened(right), left.shape[1:], right.shape[2]
        if height * width <= tokens * (height + width):
            self.add_listed(left.mT @ right)  # it is no larger than its factors
        else:
            self._products.append((left, right))

    def add_lookups(self, entries: torch.Tensor, output_gradients: torch.Tensor) -> None:
        self._lookups.append((entries, output_gradients))

    def gradients(self) -> UnitGradients | None:
        """Join the uses, or return None if there was none."""
        looked_up = Scattered.of(*_joined(self._lookups), self._shape[0]) if self._lookups else None
        if (listed := self._listed) is not None:
            for left, right in self._products:
                listed = listed + (left.mT @ right).view(listed.shape)
            if looked_up is not None:
                listed = listed.index_put(looked_up[:2], looked_up.output_gradients, accumulate=True)
            return Listed.of(listed)
        if not self._products:
            return looked_up
        left, right = _joined(self._products)
        is_one_token = left.shape[1] == 1 and looked_up is None
        matrix = Outer(left[:, 0], right[:, 0]) if is_one_token else TokenOuter(left, right, looked_up)
        return matrix if len(self._shape) == 2 else Kernel(matrix, self._shape)


def _gram(factor: torch.Tensor) -> torch.Tensor:
    """Compute each unit's Gram matrix. A wide factor is taken in blocks, since float32 would lose digits."""
    if factor.shape[2] <= 2 * _BLOCK:
        return factor @ factor.mT
    return functools.reduce(torch.add, (in_float64(_gram(block)) for block in factor.split(_BLOCK, 2)))


def _joined(pairs: Sequence[tuple[torch.Tensor, torch.Tensor]]) -> tuple[torch.Tensor, torch.Tensor]:
    first, second = pairs[0] if len(pairs) == 1 else (torch.cat(each, 1) for each in zip(*pairs, strict=True))
    return first, second


def _added(addend: torch.Tensor, total: torch.Tensor | None) -> torch.Tensor:
    return addend if total is None else total.add_(addend)


def row_norms(rows: torch.Tensor) -> torch.Tensor:
    """Compute each row's norm. A long row is taken in blocks, since float32 would lose digits over it."""
    rows = widened(rows)
    if rows.shape[1] > 2 * _BLOCK:
        whole = rows.shape[1] - rows.shape[1] % _BLOCK
        blocks = torch.linalg.vector_norm(rows[:, :whole].unflatten(1, (-1, _BLOCK)), dim=2)
        blocks = in_float64(torch.cat([blocks, rows[:, whole:]], 1))
        return on_device(torch.linalg.vector_norm(blocks, dim=1), rows.device)
    norms: torch.Tensor = torch.linalg.vector_norm(rows, dim=1)
    return norms


def squared_row_norms(rows: torch.Tensor) -> torch.Tensor:
    return in_float64(row_norms(rows)).square_()


def has_float64(device: torch.device) -> bool:
    """Tell whether a device is known to have float64. Apple's MPS has none."""
    return device.type in ("cpu", "cuda")


def in_float64(values: torch.Tensor) -> torch.Tensor:
    """Convert values to float64, on the CPU if their device lacks it."""
    return (values if has_float64(values.device) else values.cpu()).double()


def on_device(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Move float64 values to a device, in float32 if it lacks float64."""
    return (values if has_float64(device) else values.float()).to(device)


def widened(values: torch.Tensor) -> torch.Tensor:
    """Widen half precision to float32, since its rounding would carry a clipped gradient past the clip."""
    return values.float() if values.element_size() < 4 else values


def without_dropped(rows: torch.Tensor, usable: torch.Tensor | None) -> torch.Tensor:
    """Zero the rows that are dropped, since 0 x NaN is NaN."""
    return rows if usable is None else torch.where(usable.view(-1, *[1] * (rows.ndim - 1)), rows, 0)
