"""Keep a command's destination for it until it ends, so that it does no work that it cannot save."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path

from riskcert.data.files import PathLike
from riskcert.workflows.runs import store
from riskcert.workflows.runs.files import CERTIFICATE

_COMMAND: ContextVar[ExitStack] = ContextVar("command")


@contextmanager
def one_command() -> Iterator[None]:
    """Release, when the block ends, whatever was reserved in it."""
    with ExitStack() as reservations:
        reservations.callback(_COMMAND.reset, _COMMAND.set(reservations))
        yield


def reserve_folder(
    folder: Path, *, force: bool, marker: str = CERTIFICATE, only: Collection[str] | None = None
) -> None:
    """Keep other runs from a folder, and try it. The keywords are those of `require_free_folder`."""
    _COMMAND.get().enter_context(store.reserved(folder, marker))
    store.require_free_folder(folder, force=force, marker=marker, only=only)
    store.require_space(folder)


def reserve_file(path: Path, inputs: Iterable[PathLike | None], *, force: bool) -> None:
    """Keep other runs from a file, and try its place. It must be none of the command's `inputs`."""
    store.require_other_file(path, inputs)
    store.require_free_file(path, force=force)  # a device, say, has no place for a reservation
    _COMMAND.get().enter_context(store.reserved(path))
    store.require_free_file(path, force=force)
    store.require_space(path)
