"""A module as a function of one flat vector, which holds every number that is trained."""

import copy
import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional

from riskcert.data.schema import TensorForm
from riskcert.engine.network.calling import logits_at
from riskcert.engine.network.images import Shape
from riskcert.engine.products import LARGE, differentiable
from riskcert.errors import InputError

Tensors = dict[str, torch.Tensor]


class Standardisation(NamedTuple):
    """A fixed rescaling, under which each input becomes (input - centre) / spread."""

    centre: tuple[float, ...]
    spread: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Network:
    """A module as a function of one flat vector of its trained weights.

    `template` is in evaluation mode and is never run, so no data can leave a trace in it.
    """

    template: nn.Module
    input_shape: Shape
    input_dtype: torch.dtype
    classes: int
    standardisation: Standardisation | None = None
    device: str = "cpu"  # where training computes. Weights are kept, and mistakes counted, on the CPU
    fields: tuple[TensorForm, ...] | None = None  # the named tensors that a row is parted into, if any

    @cached_property
    def trained(self) -> Tensors:
        """The starting value of each trained parameter. Tied ones appear once."""
        return {name: p.detach() for name, p in self.template.named_parameters() if p.requires_grad}

    @property
    def size(self) -> int:
        return sum(start.numel() for start in self.trained.values())

    @property
    def start(self) -> torch.Tensor:
        return self.flatten(self.trained)

    def flatten(self, named: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """Join named weights into one float64 vector on the CPU."""
        return torch.cat([named[name].detach().cpu().double().flatten() for name in self.trained])

    def unflatten(self, flat: torch.Tensor) -> Tensors:
        """Split flat weights into named ones, in the module's own precision. Leading axes are kept."""
        parts = flat.split([start.numel() for start in self.trained.values()], dim=-1)
        return {
            name: part.to(start.dtype).reshape((*flat.shape[:-1], *start.shape))
            for (name, start), part in zip(self.trained.items(), parts, strict=True)
        }

    def rounded(self, flat: torch.Tensor) -> torch.Tensor:
        """Round flat weights to the module's own precision."""
        return self.flatten(self.unflatten(flat))

    def as_inputs(self, rows: NDArray[Any], *, copy: bool = True) -> torch.Tensor:
        """Convert rows to the module's input type, and apply any standardisation.

        It copies by default, since a module may change its input in place.
        """
        if rows.dtype.kind == "f" and not self.input_dtype.is_floating_point and (rows % 1).any():
            raise InputError("This model reads whole numbers, but the inputs have fractions. Give integers.")
        convert = torch.tensor if copy or not rows.flags.writeable else torch.as_tensor
        inputs = convert(rows, dtype=self.input_dtype)
        if self.standardisation is None:
            return inputs
        centre, spread = (torch.tensor(part, dtype=self.input_dtype) for part in self.standardisation)
        return (inputs - centre).div_(spread)

    def copy_module(self, weights: torch.Tensor | None = None) -> nn.Module:
        """Copy the module for the caller, with the given weights or the starting ones."""
        module = cheap_copy(self.template)
        if weights is not None:
            self.set_weights(module, weights)
        return module

    def working_module(self, weights: torch.Tensor | None = None) -> nn.Module:
        """Copy the module as `copy_module` does, and move it to the training device."""
        return self.copy_module(weights).to(self.device)

    def set_weights(self, module: nn.Module, weights: torch.Tensor) -> None:
        for name, value in self.unflatten(weights).items():
            module.get_parameter(name).detach().copy_(value)

    def with_state(self, state: Mapping[str, torch.Tensor], kept: Collection[str] = ()) -> "Network":
        """Return the same network, starting from a state dict, which is whole but for the `kept` tensors."""
        module = self.copy_module()
        missing, unexpected = module.load_state_dict(state, strict=not kept)
        if odd := {*missing, *unexpected}.difference(kept):
            raise RuntimeError(f"{min(odd)!r} is in only one of the module and the state dict")
        return replace(self, template=module)

    def run(self, module: nn.Module, weights: Tensors, inputs: torch.Tensor) -> torch.Tensor:
        """Run a copy of the template on any device, and return a score for each row and class on the CPU."""
        if self.device != "cpu":
            device = next(module.parameters()).device
            weights, inputs = {name: part.to(device) for name, part in weights.items()}, inputs.to(device)
        with differentiable(module, inputs.device):
            logits = logits_at(module, weights, self.parted(inputs))
        return self.as_scores(logits.reshape(len(inputs), -1))

    def parted(self, inputs: torch.Tensor) -> torch.Tensor | Tensors:
        """Give a batch of rows in the form that the module takes."""
        if self.fields is None:
            return inputs
        parts = inputs.split([math.prod(field.shape) for field in self.fields], 1)
        return {
            str(field.name): (
                part if field.dtype == "float32" else part.to(getattr(torch, field.dtype))
            ).reshape(len(inputs), *field.shape)
            for field, part in zip(self.fields, parts, strict=True)
        }

    def as_scores(self, outputs: torch.Tensor) -> torch.Tensor:
        """Convert outputs to class scores on the CPU.

        A single output for two classes is the second one's score, against 0 for the first.
        """
        outputs = outputs.cpu()
        return functional.pad(outputs, (1, 0)) if self.classes == 2 and outputs.shape[1] == 1 else outputs

    @contextmanager
    def guarded(self, weights: torch.Tensor) -> Iterator[nn.Module]:
        """Yield a module with `weights`, and refuse it afterwards if a weight or a buffer has changed."""
        module = self.copy_module(weights)
        before = cheap_copy(module)
        yield module
        require_same_state(before, module)


def cheap_copy(module: nn.Module) -> nn.Module:
    """Copy a module. A large frozen weight takes no memory until something writes to it."""
    shared = {}
    for weights in module.parameters():
        is_plain = type(weights) is nn.Parameter and weights.layout == torch.strided
        if is_plain and not weights.requires_grad and weights.numel() >= LARGE:
            with suppress(RuntimeError):  # torch may not own its memory, which is then a file's or an array's
                shared[id(weights)] = nn.Parameter(weights.detach()._lazy_clone(), requires_grad=False)
    return copy.deepcopy(module, shared)


def named_tensors(module: nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    return itertools.chain(module.named_parameters(), module.named_buffers())


def train_only(module: nn.Module, names: Collection[str]) -> nn.Module:
    """Freeze all of a module's weights except the named ones, in place."""
    for name, weights in module.named_parameters():
        weights.requires_grad_(name in names)
    return module


def require_same_state(before: nn.Module, after: nn.Module, prefix: str = "") -> None:
    """Refuse a module whose parameters or buffers changed as it ran."""
    earlier = dict(named_tensors(before))
    for name, tensor in named_tensors(after):
        if name not in earlier or not are_equal(tensor, earlier[name]):
            raise rewrites_itself(name.removeprefix(prefix))


def are_equal(first: torch.Tensor, second: torch.Tensor) -> bool:
    first, second = first.to_dense(), second.to_dense()
    # A copy on write still has the original's address if nothing wrote to either.
    address = torch._C._data_address  # type: ignore[attr-defined]
    places = [(address(t), t.storage_offset(), t.shape, t.stride()) for t in (first, second)]
    return places[0] == places[1] or torch.equal(first, second)


def rewrites_itself(name: str) -> InputError:
    """Build the error for a module that changes its own tensor `name` as it runs."""
    return InputError(
        f"The module changes {name!r} as it runs, so it would learn from the data outside the "
        "guarantee. Remove that update (for an embedding, its max_norm)."
    )
