"""The processes that train one model together, over torch.distributed. They all hold the same data.

One process alone loads no torch.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from riskcert.errors import InputError

if TYPE_CHECKING:
    from riskcert.engine.network.network import Tensors

Value = TypeVar("Value")


@dataclass(frozen=True)
class ProcessGroup:
    """The processes that train one model together, led by rank 0.

    Every process must make the same calls in the same order.
    """

    rank: int = 0
    size: int = 1

    @classmethod
    def joined(cls) -> "ProcessGroup":
        """Join the default process group, starting it from torchrun's settings if there is none yet."""
        from torch import distributed

        if not distributed.is_initialized():
            try:
                distributed.init_process_group("gloo")
            except (ValueError, RuntimeError) as error:
                raise InputError(
                    f"Cannot join the other processes ({error}). Start them with torchrun."
                ) from None
        return cls(distributed.get_rank(), distributed.get_world_size())

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def shared(self, value: Value) -> Value:
        """Broadcast the leader's value to every process."""
        held = [value]
        if self.size > 1:
            from torch import distributed

            with _together():
                distributed.broadcast_object_list(held, 0)
        return held[0]

    def require_same(self, facts: dict[str, Any]) -> None:
        """Refuse to go on unless every process has the same facts."""
        if self.size == 1:
            return
        from torch import distributed

        everyones: list[Any] = [None] * self.size
        with _together():
            distributed.all_gather_object(everyones, facts)
        for name, fact in facts.items():
            if any(theirs[name] != fact for theirs in everyones):
                raise InputError(
                    f"The processes differ in their {name}. Give every one all the data, and the same "
                    "settings."
                )

    def added(self, tensors: "Tensors") -> "Tensors":
        """Sum tensors over all processes. Only the leader gets the sums."""
        return self._exchanged(tensors, "reduce") if self.size > 1 else tensors

    def shared_tensors(self, tensors: "Tensors") -> "Tensors":
        """Broadcast the leader's tensors to every process."""
        return self._exchanged(tensors, "broadcast") if self.size > 1 else tensors

    def _exchanged(self, tensors: "Tensors", exchange: str) -> "Tensors":
        import torch
        from torch import distributed

        names = sorted(tensors)  # an empty batch may list them in another order
        flat = torch.cat([tensors[name].detach().flatten() for name in names])
        flat = flat.cpu() if distributed.get_backend() == "gloo" else flat
        with _together():
            getattr(distributed, exchange)(flat, 0)
        parts = dict(zip(names, flat.split([tensors[name].numel() for name in names]), strict=True))
        return {name: parts[name].view(tensor.shape).to(tensor) for name, tensor in tensors.items()}


ONE_PROCESS = ProcessGroup()


@contextmanager
def _together() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise InputError(
            "Another process has stopped. Start them all again: a checkpoint has every step that was charged."
        ) from error
