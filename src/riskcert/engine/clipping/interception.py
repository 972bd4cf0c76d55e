"""Intercept a module's calls under vmap, so that its layers' gradients come from their activations.

vmap keeps the units apart. A call that is known to treat rows alone is taken out of it, run on all the units
at once with plain weights, and records its inputs and output gradients. Every other use of a weight reaches a
stand-in with an axis for units, whose gradient autograd lists. So no use is missed, and none needs a check.

torch's public way out of vmap takes half a millisecond a call, so this uses private functions. They are
looked up when called: if torch drops one, `per_unit` falls back to plain vmap or to a loop.
"""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from riskcert.engine.clipping.gradients import Uses
from riskcert.engine.clipping.one_pass import windows
from riskcert.engine.clipping.recurrence import CELLS, Cell, State, unrolled
from riskcert.engine.products import LARGE, frozen_linear

# From a layer's inputs and output gradients to the record of its weights' gradients.
_Record = Callable[[torch.Tensor, torch.Tensor], None]
# In these, transformers asks whether a mask may be left out. "No" is always right, and splits no batch.
_MASK_SHORTCUTS = ("_ignore_causal_mask_sdpa", "_ignore_bidirectional_mask_sdpa")


class DivergedError(BaseException):
    """The signal that units take different sides of a branch. `taken` marks those on one side.

    It is no Exception, so that a module's own `except` cannot send every unit down a path that one chose.
    """

    def __init__(self, taken: torch.Tensor) -> None:
        self.taken = taken


class _Recorded(torch.autograd.Function):
    """The identity on a layer's outputs, whose backward pass hands their gradients to a record."""

    @staticmethod
    def forward(
        ctx: Any, outputs: torch.Tensor, inputs: torch.Tensor, _: torch.Tensor, record: _Record
    ) -> Any:
        ctx.mark_dirty(outputs)  # so that they need no copy
        ctx.save_for_backward(inputs)
        ctx.record = record
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        ctx.record(*ctx.saved_tensors, *gradients)
        return gradients[0], None, None, None


class Interception(torch.overrides.TorchFunctionMode):
    """A torch function mode for one pass of some units. Make it inside vmap, and enter it around the module.

    `weights` has, by the id of each stand-in, the plain weights and the record of their uses. Differentiating
    with respect to `anchor` fills the records. `on_branch` is called before a value reaches Python.
    """

    def __init__(
        self,
        weights: Mapping[int, tuple[torch.Tensor, Uses]],
        units: int,
        anchor: torch.Tensor,
        on_branch: Callable[[], None],
    ) -> None:
        super().__init__()
        self._weights, self._units, self._anchor = weights, units, anchor
        self._level, self._on_branch = torch._C._functorch.current_level(), on_branch

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # The module may have a vmap of its own.
        is_handled = func in _HANDLERS and torch._C._functorch.current_level() == self._level
        answer = _HANDLERS[func](self, *args, **kwargs) if is_handled else NotImplemented
        return func(*args, **kwargs) if answer is NotImplemented else answer

    def _linear(self, input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> Any:
        return self._dense(input, weight, bias, is_transposed=False)

    def _addmm(self, *tensors: torch.Tensor, **options: Any) -> Any:
        """Handle a dense layer whose weights are transposed, as GPT-2's are."""
        if options or [tensor.ndim for tensor in tensors] != [1, 2, 2]:
            return NotImplemented
        return self._dense(*tensors[1:], tensors[0], is_transposed=True)

    def _dense(self, inputs: torch.Tensor, *layer: Any, is_transposed: bool) -> Any:
        if (parameters := self._layer(*layer)) is None or inputs.ndim == 0 or not inputs.numel():
            return NotImplemented
        (weight, weight_uses), (bias, bias_uses) = parameters
        is_trained = weight_uses or bias_uses
        weight = weight.T if is_transposed else weight
        fits = weight.ndim == 2 and (bias is None or bias.shape == weight.shape[:1])
        if not fits or not (is_trained or weight.numel() >= LARGE):
            return NotImplemented

        def record(rows: torch.Tensor, gradients: torch.Tensor) -> None:
            rows, gradients = self._by_unit(rows), self._by_unit(gradients)
            if weight_uses:
                weight_uses.add_product(*((rows, gradients) if is_transposed else (gradients, rows)))
            if bias_uses:
                bias_uses.add_listed(gradients.sum(1))

        with _outside_vmap():
            rows = (stacked := self._stacked(inputs)).flatten(0, -2)
            outputs = frozen_linear(rows, weight, bias, use_bfloat16=False)
            outputs = self._recorded(outputs, rows, record) if is_trained else outputs
            outputs = outputs.view(*stacked.shape[:-1], -1)
        return self._batched(outputs)

    def _embedding(
        self, input: torch.Tensor, weight: torch.Tensor, padding_idx: int | None = None, **options: Any
    ) -> Any:
        is_plain = options["max_norm"] is None and not options["scale_grad_by_freq"]
        if id(weight) not in self._weights or not is_plain or not input.numel():
            return NotImplemented
        table, uses = self._weights[id(weight)]

        def record(entries: torch.Tensor, gradients: torch.Tensor) -> None:
            if padding_idx is not None:
                gradients = gradients.masked_fill((entries == padding_idx % len(table))[:, None], 0)
            uses.add_lookups(self._by_unit(entries), self._by_unit(gradients))

        with _outside_vmap():
            entries = (stacked := self._stacked(input)).flatten().clone()
            outputs = self._recorded(table.index_select(0, entries), entries, record)
            outputs = outputs.view(*stacked.shape, -1)
        return self._batched(outputs)

    def _embedding_bag(self, input: torch.Tensor, weight: torch.Tensor, **options: Any) -> Any:
        """Handle bags that are whole rows, as look-ups and their sum or mean."""
        mode, padding, shares = options["mode"], options["padding_idx"], options["per_sample_weights"]
        if input.ndim != 2 or options["offsets"] is not None or shares is not None or mode == "max":
            return NotImplemented
        if (looked_up := self._embedding(input, weight, **options)) is NotImplemented:
            return NotImplemented
        is_kept = (input != (-1 if padding is None else padding % len(weight)))[..., None]
        total = looked_up.where(is_kept, 0).sum(1)
        return total / is_kept.sum(1).clamp(min=1) if mode == "mean" else total

    def _recurrent(self, *given: Any, cell: Cell) -> Any:
        """Handle a recurrent layer as its module calls it, unless it is packed or has projections."""
        if (
            len(given) != 9
            or not isinstance(given[3], bool)
            or torch.is_autocast_enabled(given[0].device.type)
        ):
            return NotImplemented
        inputs, start, weights, has_biases, depth, dropout, is_training, is_two_way, is_batch_first = given
        each, ways = 2 + 2 * has_biases, 1 + is_two_way
        if (parameters := self._layer(*weights)) is None or len(weights) != each * ways * depth:
            return NotImplemented
        with _outside_vmap():
            values = self._stacked(inputs)
            values = (values.movedim(2, 0) if is_batch_first else values.movedim(1, 0)).flatten(1, 2)
            parts = start if isinstance(start, tuple | list) else [start]
            starts, ends = [self._stacked(part).movedim(1, 0).flatten(1, 2) for part in parts], []
            for level in range(depth):
                values, outputs = functional.dropout(values, dropout, is_training and level > 0), []
                for way, layer in enumerate(range(level * ways, (level + 1) * ways)):
                    own = [*parameters[layer * each : (layer + 1) * each], *[(None, None)] * (4 - each)]
                    state = tuple(part[layer] for part in starts)
                    hidden, state = self._one_way(cell, values.flip(0) if way else values, state, own)
                    outputs.append(hidden.flip(0) if way else hidden)
                    ends.append(state)
                values = torch.cat(outputs, 2) if is_two_way else outputs[0]
            values = self._by_unit(values.transpose(0, 1))
            results = [values if is_batch_first else values.transpose(1, 2)]
            results += [self._by_unit(torch.stack(p, 1)).transpose(1, 2) for p in zip(*ends, strict=True)]
            # They are copies, since the module may change them in place.
            results = [result.clone(memory_format=torch.contiguous_format) for result in results]
        return tuple(map(self._batched, results))

    def _one_way(
        self, cell: Cell, steps: torch.Tensor, state: State, parameters: list[tuple[Any, Any]]
    ) -> tuple[torch.Tensor, State]:
        """Run one recurrent layer over axes (step, row, feature), and record it as two dense layers."""
        (entering, _), (returning, _), (bias, _), (hidden_bias, _) = parameters
        steps = steps.contiguous()
        factors = [steps.detach()]  # the hidden states follow

        def by_unit(values: torch.Tensor) -> torch.Tensor:
            return self._by_unit(values.transpose(0, 1)).flatten(1, 2)

        def record(sides: tuple[int, ...], _: torch.Tensor, gradients: torch.Tensor) -> None:
            gradients = by_unit(gradients.unflatten(0, factors[0].shape[:2]))
            summed = gradients.sum(1)
            for side in sides:
                if uses := parameters[side][1]:
                    uses.add_product(gradients, by_unit(factors[side]))
                if uses := parameters[2 + side][1]:
                    uses.add_listed(summed)

        rows = steps.flatten(0, 1)
        if cell.adds_inputs:
            gates = functional.linear(rows, entering, None if bias is None else bias + hidden_bias)
            gates = offsets = self._recorded(gates, rows, partial(record, (0, 1)))
        else:
            gates = self._recorded(functional.linear(rows, entering, bias), rows, partial(record, (0,)))
            offsets = torch.zeros_like(gates) if bias is None else hidden_bias.expand_as(gates).clone()
            offsets = self._recorded(offsets, rows, partial(record, (1,)))
        hidden, state = unrolled(cell, gates, offsets, returning, state)
        factors.append(hidden.detach()[:-1])
        return hidden[1:], state

    def _batch_norm(self, input: torch.Tensor, mean: Any, variance: Any, **options: Any) -> Any:
        """Handle a BatchNorm in evaluation mode, which scales and shifts each channel."""
        parameters = self._layer(options["weight"], options["bias"], mean, variance)
        if (
            parameters is None
            or options["training"]
            or input.ndim < 2
            or parameters[2][1]
            or parameters[3][1]
        ):
            return NotImplemented
        (scale, scale_uses), (shift, shift_uses), eps = *parameters[:2], options["eps"]

        def summed(values: torch.Tensor) -> torch.Tensor:
            return self._by_unit(values).sum([1, *range(3, values.ndim + 1)])

        def record(inputs: torch.Tensor, gradients: torch.Tensor) -> None:
            if scale_uses:
                scaled = functional.batch_norm(inputs, mean, variance, eps=eps).mul_(gradients)
                scale_uses.add_listed(summed(scaled))
            if shift_uses:
                shift_uses.add_listed(summed(gradients))

        with _outside_vmap():
            rows = self._stacked(input).flatten(0, 1)
            outputs = functional.batch_norm(rows, mean, variance, scale, shift, eps=eps)
            outputs = self._recorded(outputs, rows, record) if scale_uses or shift_uses else outputs
            outputs = self._by_unit(outputs)
        return self._batched(outputs)

    def _layer_norm(
        self, input: torch.Tensor, normalized_shape: Any, weight: Any, bias: Any, eps: float
    ) -> Any:
        shape = tuple(normalized_shape)
        if (parameters := self._layer(weight, bias)) is None or input.ndim < len(shape) or not input.numel():
            return NotImplemented
        (scale, scale_uses), (shift, shift_uses) = parameters

        def record(inputs: torch.Tensor, gradients: torch.Tensor) -> None:
            if scale_uses:
                scaled = functional.layer_norm(inputs, shape, eps=eps).mul_(gradients)
                scale_uses.add_listed(scaled.reshape(self._units, -1, *shape).sum(1))
            if shift_uses:
                shift_uses.add_listed(gradients.reshape(self._units, -1, *shape).sum(1))

        with _outside_vmap():
            outputs = functional.layer_norm(stacked := self._stacked(input), shape, scale, shift, eps)
            outputs = self._recorded(outputs, stacked, record) if scale_uses or shift_uses else outputs
        return self._batched(outputs)

    def _conv2d(self, *given: Any, **options: Any) -> Any:
        """Handle a convolution as nn.Conv2d calls it, if it has one group and no dilation."""
        is_plain = len(given) == 7 and given[5:] == ((1, 1), 1) and given[0].ndim == 4 and not options
        if not is_plain or not all(isinstance(pair, tuple) and len(pair) == 2 for pair in given[3:5]):
            return NotImplemented
        if (parameters := self._layer(*given[1:3])) is None or not parameters[0][1]:
            return NotImplemented
        (kernel, kernel_uses), (bias, bias_uses), (stride, padding) = *parameters, given[3:5]

        def record(images: torch.Tensor, gradients: torch.Tensor) -> None:
            gradients = gradients.movedim(1, -1).reshape(self._units, -1, len(kernel))
            patches = windows(images, kernel.shape[2:], stride, padding).movedim(-1, 3)
            kernel_uses.add_product(gradients, patches.reshape(*gradients.shape[:2], -1))
            if bias_uses:
                bias_uses.add_listed(gradients.sum(1))

        with _outside_vmap():
            images = self._stacked(given[0]).flatten(0, 1)
            outputs = self._recorded(functional.conv2d(images, kernel, bias, stride, padding), images, record)
            outputs = self._by_unit(outputs)
        return self._batched(outputs)

    def _attention(
        self, query: Any, key: Any, value: Any, attn_mask: Any = None, *others: Any, **options: Any
    ) -> Any:
        """Fold the units into attention's own axis for rows, since vmap has no rule for its fused kernels."""
        if any(part.ndim != 4 or len(part) != len(query) for part in (query, key, value)):
            return NotImplemented
        parts = [query, key, value]
        if attn_mask is not None:
            parts.append(attn_mask[(None,) * (4 - attn_mask.ndim)].expand(len(query), -1, -1, -1))
        with _outside_vmap():
            folded: list[Any] = [self._stacked(part).flatten(0, 1) for part in parts]
            folded += [None] * (attn_mask is None)
            outputs = self._by_unit(functional.scaled_dot_product_attention(*folded, *others, **options))
        return self._batched(outputs)

    def _truth(self, condition: torch.Tensor) -> Any:
        """Answer a branch as each unit alone would, if they all agree."""
        if not torch._C._functorch.is_batchedtensor(condition) or condition.numel() != 1:
            return NotImplemented
        if sys._getframe(2).f_code.co_name in _MASK_SHORTCUTS:
            return False
        with _outside_vmap():
            self._on_branch()
            taken = self._stacked(condition).reshape(self._units).bool()
            if taken.any() and not taken.all():
                raise DivergedError(taken)
            return bool(taken[0])

    def _contains(self, values: torch.Tensor, element: Any) -> Any:
        is_number = isinstance(element, torch.Tensor | int | float)
        return self._truth((values == element).any()) if is_number else NotImplemented

    def _requires_grad(self, tensor: torch.Tensor) -> bool:
        """Report the `requires_grad` that vmap hides, so that a gradient hook fails and is not skipped."""
        return bool(torch._C._functorch._unwrap_batched(tensor, self._level)[0].requires_grad)

    def _grad_fn(self, tensor: torch.Tensor) -> Any:
        raise RuntimeError("It reads a tensor's grad_fn, as a backward hook does.")

    def _layer(self, *weights: torch.Tensor | None) -> list[tuple[Any, Any]] | None:
        """Give each of a layer's plain weights and any record of its uses, or None if one was computed."""
        is_known = (
            w is None or id(w) in self._weights or not torch._C._functorch.is_batchedtensor(w)
            for w in weights
        )
        return [self._weights.get(id(w), (w, None)) for w in weights] if all(is_known) else None

    def _recorded(self, outputs: torch.Tensor, inputs: torch.Tensor, record: _Record) -> torch.Tensor:
        recorded: torch.Tensor = _Recorded.apply(outputs, inputs.detach(), self._anchor, record)  # type: ignore[no-untyped-call]
        return recorded

    def _stacked(self, tensor: torch.Tensor) -> torch.Tensor:
        """Give all the units' values of a tensor, on a new first axis."""
        values, axis = torch._C._functorch._unwrap_batched(tensor, self._level)
        if axis is None:
            return values.expand(self._units, *values.shape)
        return values.movedim(axis, 0) if axis else values

    def _by_unit(self, rows: torch.Tensor) -> torch.Tensor:
        return rows.unflatten(0, (self._units, -1))  # type: ignore[no-any-return]

    def _batched(self, stacked: torch.Tensor) -> torch.Tensor:
        return torch._C._functorch._add_batch_dim(stacked, 0, self._level)


@contextmanager
def _outside_vmap() -> Iterator[None]:
    layer = torch._C._functorch.pop_dynamic_layer_stack()
    try:
        yield
    finally:
        torch._C._functorch.push_dynamic_layer_stack(layer)


_HANDLERS: dict[Any, Callable[..., Any]] = {
    functional.linear: Interception._linear,
    torch.addmm: Interception._addmm,
    functional.embedding: Interception._embedding,
    functional.embedding_bag: Interception._embedding_bag,
    **{function: partial(Interception._recurrent, cell=cell) for function, cell in CELLS.items()},
    functional.batch_norm: Interception._batch_norm,
    functional.layer_norm: Interception._layer_norm,
    functional.conv2d: Interception._conv2d,
    functional.scaled_dot_product_attention: Interception._attention,
    torch.Tensor.__bool__: Interception._truth,
    torch.Tensor.__contains__: Interception._contains,
    inspect.getattr_static(torch.Tensor, "requires_grad").__get__: Interception._requires_grad,
    inspect.getattr_static(torch.Tensor, "grad_fn").__get__: Interception._grad_fn,
}
