"""Write a run folder or a file whole or not at all, and never over something without leave."""

import errno
import glob
import os
import re
import secrets
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Literal

import filelock

from riskcert.data.files import PathLike
from riskcert.errors import InputError
from riskcert.workflows.runs.files import AUDIT, CERTIFICATE, MONITOR, REPORT, ROC, RUN_FILES, WATCHED

_FORCE = "pass --force (force=True in Python)"
# Each kind of folder by the file that marks it: what it is called, and the files that it writes.
_FOLDERS: dict[str, tuple[str, tuple[str, ...]]] = {
    CERTIFICATE: ("a run", RUN_FILES),
    AUDIT: ("an audit", (AUDIT, ROC)),
    MONITOR: ("a monitor", (MONITOR, WATCHED, REPORT)),
}


# Files that no output may replace, known by their first bytes so that a damaged one is protected too.
_KEPT = {
    "a ledger": rb'(?s)^\W*\{.*"charges"\s*:\s*\[',
    "a checkpoint": rb'(?s)^.{8}\{"__metadata__".*"riskcert checkpoint"',
    "credentials": rb'(?s)^\W*\{.*"certificate"\s*:\s*"-----BEGIN',
}
Kept = Literal["a ledger", "a checkpoint", "credentials"]
# What the commands write. Such a file in an input folder is an earlier output, and no input.
_OUTPUTS = (".csv", ".tsv")
# What a system, or a write that is under way, puts in a folder that its user would call empty.
_LITTER = re.compile(r"\._.*|\.DS_Store|lost\+found|\..*\.(reserved|draft-[0-9a-f]{8})")
# The size of a trial write. A run of a preset model on a table is smaller.
_TRIAL_BYTES = 2**20
_RESERVED: ContextVar[tuple[Path, ...]] = ContextVar("reserved", default=())


def require_free_folder(
    folder: Path, *, force: bool, marker: str = CERTIFICATE, only: Collection[str] | None = None
) -> None:
    """Refuse a destination that `write_folder` would refuse. Call it before the work, not only after.

    `marker` is the file by which a folder of the same kind is known. A folder that is for publishing may
    hold `only` the files that the run will replace.
    """
    kind, written = _FOLDERS[marker]
    with writing(folder):
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file. Name a folder for the run.")
        names = {path.name for path in folder.iterdir()} if folder.exists() else set()
        if names := {name for name in names if not _LITTER.fullmatch(name)}:
            if not (folder / marker).exists():
                raise InputError(f"{folder} holds files that are not {kind}. Name a new or empty folder.")
            if only is not None and (others := sorted(names - set(only))):
                raise InputError(
                    f"{folder} also holds {', '.join(map(repr, others))}. A private run's folder is for "
                    "publishing, and its guarantee covers no other file. Move them, or name a new folder."
                )
            if not force:
                raise InputError(f"{folder} already holds {kind}. Name another folder, or {_FORCE}.")
        if marker != CERTIFICATE and any(
            (place / CERTIFICATE).exists() for place in folder.resolve().parents
        ):
            raise InputError(f"{folder} is in a run's folder, and {kind} is not private. Put it elsewhere.")
        if Path.cwd().is_relative_to(folder.resolve()):
            raise InputError(f"{folder} is or holds the current folder. Name a folder for the run alone.")
        for name in written:
            _require_replaceable(folder / name, None)
        if not (os.path.ismount(folder.resolve()) and os.access(folder, os.W_OK)):
            _require_writable(folder)


def require_free_file(path: Path, *, force: bool, kind: Kept | None = None) -> None:
    """Refuse a destination that `write_file` would refuse.

    A ledger, a checkpoint or credentials are replaced only by a file of the same `kind`.
    """
    with writing(path):
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file. Name a file to write.")
        _require_replaceable(path, kind)
        if path.exists() and not force:
            raise InputError(f"{path} already exists. Name another file, or {_FORCE}.")
        _require_writable(path)
        if os.path.ismount(path):
            raise InputError(
                f"{path} is mounted by itself, and cannot be replaced. Mount its folder instead."
            )


def _require_replaceable(path: Path, kind: Kept | None) -> None:
    if not path.is_file():
        return
    with path.open("rb") as file:
        start = file.read(4096)
    for held, mark in _KEPT.items():
        if held != kind and re.match(mark, start):
            raise InputError(f"{path} holds {held}, which even --force never replaces. Name another place.")


def require_other_file(path: Path, inputs: Iterable[PathLike | None]) -> None:
    """Refuse to write over an input, by any of its names, or over a file in a folder that is an input."""
    with writing(path):
        for given in map(Path, filter(None, inputs)) if path.exists() else ():
            is_inside = path.resolve().is_relative_to(given.resolve()) and path.suffix.lower() not in _OUTPUTS
            if given.exists() and (path.samefile(given) or is_inside):
                raise InputError(f"{path} is one of this command's inputs. Name another place to write.")


def require_other_files(folder: Path, names: Iterable[str], inputs: Sequence[PathLike | None]) -> None:
    """Refuse to write the named files of a folder over an input file.

    Input folders are passed over, since an earlier run may lie in one.
    """
    for name in names:
        require_other_file(folder / name, [given for given in inputs if given and Path(given).is_file()])


def require_outside(folder: Path | None, **kept: Path | None) -> None:
    """Refuse a secret file inside the run folder, which is for publishing and may be replaced."""
    for name, path in kept.items():
        if folder is not None and path is not None and path.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"The {name} is secret, and the run folder is for publishing. Put it elsewhere.")


@contextmanager
def reserved(path: Path, marker: str = CERTIFICATE) -> Iterator[None]:
    """Keep every other writer from a destination, and clear what a killed one left. Calls may nest."""
    with ExitStack() as held:
        with writing(path):
            if (place := path.resolve()) not in _RESERVED.get():
                # The parent of a mount point need not be writable.
                home = place if os.path.ismount(place) and place.is_dir() else place.parent
                if home != place:
                    _require_writable(path)
                held.enter_context(_transient_lock(home / f".{place.name[:100]}.reserved", path))
                held.callback(_RESERVED.reset, _RESERVED.set((*_RESERVED.get(), place)))
                _clear_drafts(place, marker)
        yield


@contextmanager
def _transient_lock(file: Path, destination: Path) -> Iterator[None]:
    """Hold a lock that leaves nothing behind: neither its file, nor any empty folder that was made for it."""
    made = [parent for parent in file.parents if not parent.exists()]
    file.parent.mkdir(parents=True, exist_ok=True)
    busy = InputError(f"Another run is writing {destination}. Name another place, or wait for it to end.")
    with open(file, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as opened:
        try:
            lock = filelock.FileLock(file).acquire(blocking=False)
        except filelock.Timeout:
            raise busy from None
        with lock:
            # Its last holder may have removed the file meanwhile, and a lock on that would keep nobody out.
            if not (file.exists() and os.path.samestat(os.fstat(opened.fileno()), file.stat())):
                raise busy
            try:
                yield
            finally:
                with suppress(OSError):
                    file.unlink()
                    for parent in made:
                        parent.rmdir()


def require_space(path: Path) -> None:
    """Write a trial file at a reserved destination. Nothing less shows a full disk or a spent quota."""
    place = path.resolve()
    trial = _beside(place / place.name if place.is_dir() else place, "draft")
    with writing(path):
        try:
            _write_durably(trial, os.urandom(_TRIAL_BYTES), secret=True)
        finally:
            trial.unlink(missing_ok=True)


def write_folder(
    folder: Path,
    contents: Mapping[str, bytes],
    *,
    force: bool,
    secret: bool = True,
    replaced: Iterable[str] = (),
    marker: str = CERTIFICATE,
) -> None:
    """Write beside the folder, then swap.

    A `secret` folder can be read only by its owner, and keeps the files that the user added to an earlier
    run. Any other is for publishing, and is refused if it has such files.
    """
    dropped = {*contents, *replaced}
    with reserved(folder, marker), writing(folder):
        require_free_folder(folder, force=force, marker=marker, only=None if secret else dropped)
        if not os.path.ismount(place := folder.resolve()):
            try:
                return _swap(place, contents, dropped, secret=secret)
            except OSError as error:
                if error.errno not in (errno.EBUSY, errno.EXDEV):  # ismount misses some mounts
                    raise
        return _fill(place, contents, dropped, marker, secret=secret)


def keep_to_owner(path: Path) -> None:
    """Close an existing file or folder to others. One that belongs to someone else stays as it is."""
    with suppress(OSError):
        path.chmod(0o700 if path.is_dir() else 0o600)


def _swap(folder: Path, contents: Mapping[str, bytes], dropped: set[str], *, secret: bool) -> None:
    draft, earlier = _beside(folder, "draft"), _beside(folder, "earlier")
    try:
        _write_all(draft, contents, secret=secret)
        if folder.exists():
            shutil.copytree(
                folder,
                draft,
                symlinks=True,
                dirs_exist_ok=True,
                ignore=lambda inside, _: dropped if Path(inside) == folder else (),
            )
            if secret:  # the copy brought the earlier folder's mode
                keep_to_owner(draft)
            folder.rename(earlier)
        draft.rename(folder)
    finally:
        if earlier.exists() and draft.exists():
            earlier.rename(folder)
        shutil.rmtree(draft, ignore_errors=True)
        shutil.rmtree(earlier, ignore_errors=True)


def _fill(
    folder: Path, contents: Mapping[str, bytes], dropped: set[str], marker: str, *, secret: bool
) -> None:
    """Write into a mount point, which cannot be swapped. It has its `marker` only while it is whole."""
    draft = _beside(folder / folder.name, "draft")
    try:
        _write_all(draft, contents, secret=secret)
        if secret:
            keep_to_owner(folder)
        for name in (marker, *dropped):
            (folder / name).unlink(missing_ok=True)
        for name in sorted(contents, key=marker.__eq__):
            (draft / name).replace(folder / name)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _write_all(folder: Path, contents: Mapping[str, bytes], *, secret: bool) -> None:
    folder.mkdir(0o700 if secret else 0o777, parents=True)
    for name, content in contents.items():
        _write_durably(folder / name, content, secret=secret)


def _clear_drafts(path: Path, marker: str = CERTIFICATE) -> None:
    """Remove what a killed write to `path` left behind, and put back a run that it had moved aside."""
    pattern = f".{glob.escape(path.name[:100])}.*-{'[0-9a-f]' * 8}"
    for left in (*path.parent.glob(pattern), *path.glob(pattern)):
        role = left.name[len(path.name[:100]) + 2 : -9]
        with suppress(OSError):
            if role == "earlier" and (left / marker).exists() and not (path / marker).exists():
                left.rename(path)
            elif role in ("draft", "earlier"):
                # Renamed first, so that a write that is still going on fails, and does not publish a part.
                claimed = left.rename(_beside(left.with_name(path.name), "draft"))
                shutil.rmtree(claimed) if claimed.is_dir() else claimed.unlink()


def write_file(
    path: Path, content: bytes, *, force: bool, secret: bool = True, kind: Kept | None = None
) -> None:
    """Write a file whole or not at all. A `secret` one can be read only by its owner."""
    require_free_file(path, force=force, kind=kind)
    with ExitStack() as held, writing(path):
        if not force:  # of two writers that both found the place free, only one may go on
            held.enter_context(reserved(path))
            require_free_file(path, force=False, kind=kind)
        path = path.resolve()
        draft = _beside(path, "draft")
        _clear_drafts(path)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            _write_durably(draft, content, secret=secret)
            draft.replace(path)
            _sync_folder(path.parent)
        finally:
            draft.unlink(missing_ok=True)


def _require_writable(path: Path) -> None:
    parent = next(parent for parent in path.resolve().parents if parent.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"Cannot write {path}: {parent} is not a writable folder. Name another place.")


def _beside(path: Path, role: str) -> Path:
    return path.with_name(f".{path.name[:100]}.{role}-{secrets.token_hex(4)}")


def _sync_folder(folder: Path) -> None:
    """Flush a folder, so that a rename survives a power cut. Some systems cannot do this."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _write_durably(path: Path, content: bytes, *, secret: bool) -> None:
    mode = 0o600 if secret else 0o666
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write `path` into an `InputError` that says what to do."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Name a place that is writable and has room."
        ) from None


@contextmanager
def already_spent(epsilon: float | None, delta: float | None) -> Iterator[None]:
    """Add to a failure to save what the work has cost, if it was private."""
    try:
        yield
    except InputError as error:
        if epsilon is None:
            raise
        raise InputError(
            f"{error} The work has already spent epsilon {epsilon:g} and delta {delta:g}, and any ledger "
            "keeps that charge."
        ) from None


@contextmanager
def locked(path: Path, *, blocking: bool = True) -> Iterator[None]:
    """Keep other processes from a file, by a lock beside it."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(path.with_name(f".{path.name}.lock")).acquire(blocking=blocking)
        except filelock.Timeout:
            raise InputError(f"Another run is using {path}. Wait for it to end, or stop it.") from None
    with lock:
        yield
