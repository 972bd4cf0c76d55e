"""Keep a command's destination for it until it ends, so that it does no work that it cannot save."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path

from riskcert.workflows.runs.files import CERTIFICATE
from riskcert.workflows.runs.store import require_free_file, require_free_folder, require_space, reserved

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
    _COMMAND.get().enter_context(reserved(folder, marker))
    require_free_folder(folder, force=force, marker=marker, only=only)
    require_space(folder)


def reserve_file(path: Path, *, force: bool) -> None:
    """Keep other runs from a file, and try its place."""
    require_free_file(path, force=force)  # a device, say, has no place for a reservation
    _COMMAND.get().enter_context(reserved(path))
    require_free_file(path, force=force)
    require_space(path)
