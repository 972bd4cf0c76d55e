"""Arrays from IDX files, from .npz files and from memory."""

import math
import tokenize
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskcert.data.files import ZIP_ERRORS, read_bytes, require_small_archive, visible
from riskcert.errors import InputError

_LEAST_SIDE, _MOST_CHANNELS = 8, 4


def as_array(values: Any, name: str) -> NDArray[Any]:
    """Copy an array, a tensor or a nested list into a read-only array."""
    if np.ma.is_masked(values) or hasattr(values, "toarray"):
        raise InputError(f"{name} is sparse or masked. Give a dense array with every value filled in.")
    try:
        array = np.array(values.detach().cpu().numpy() if hasattr(values, "detach") else values)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} is not a regular array ({error}). Give every row one shape.") from None
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"{name} has no rows. Give an array with one entry for each row.")
    array.flags.writeable = False
    return array


def as_inputs(values: Any, name: str) -> NDArray[Any]:
    """Convert values to an array of finite numbers, with the rows on its first axis.

    A memory-mapped array stays on disk.
    """
    is_mapped = isinstance(values, np.memmap) and values.size and values.ndim
    array: NDArray[Any] = values if is_mapped else as_array(values, name)
    if array.dtype.kind not in "biuf":
        raise InputError(
            f"{name} holds {array.dtype} values, not numbers. Convert it, or read a table with riskcert.read."
        )
    if array.dtype.kind == "f":
        parts = np.array_split(array, min(len(array), array.size // 2**22 + 1))
        largest = np.finfo(np.float32).max
        usable = np.concatenate(
            [(np.abs(part) <= largest).reshape(len(part), -1).all(axis=1) for part in parts]
        )
        if not usable.all():
            raise InputError(
                f"{name}[{usable.argmin()}] holds NaN, an infinity or a number beyond float32. Arrays are "
                "used as given: replace it with a fixed value, or give a table, which may have missing cells."
            )
    return array


def column_names(values: Any) -> tuple[str, ...] | None:
    """Return a data frame's column names, or None for anything else."""
    return tuple(map(str, values.columns)) if hasattr(values, "columns") else None


def read_npz(path: Path, *names: str, optional: str | None = None) -> dict[str, NDArray[Any]]:
    """Read the named arrays of an .npz file, and the optional one if it is there."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            assert archive.zip is not None
            require_small_archive(path, archive.zip)
            held = list(archive.files)
            arrays = {name: archive[name] for name in held if name in (*names, optional)}
    except InputError:
        raise
    except (*ZIP_ERRORS, ValueError, MemoryError) as error:
        raise InputError(
            f"Cannot read {path} as an .npz file of plain arrays ({error}). "
            "Write it with numpy.savez(path, x=x, y=y), using no object arrays."
        ) from None
    for name in names:
        if name not in arrays:
            raise InputError(f"{path} has no array {name!r}, only {held}. Save one under that name.")
    return arrays


def map_npy(path: Path) -> NDArray[Any]:
    """Memory-map an .npy file, read-only."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, EOFError, SyntaxError, tokenize.TokenError) as error:
        raise InputError(
            f"Cannot map {path} ({error}). Write it with numpy.save, using no object array."
        ) from None


def find_idx(folder: Path, part: str, kind: str) -> Path | None:
    """Find the IDX file of a part (`train` or `t10k`) and a kind (`images` or `labels`), if there is one."""
    paths = visible(path for path in folder.glob(f"*{part}-{kind}*ubyte*") if path.is_file())
    if len({path.name.removesuffix(".gz").replace(".idx", "-idx") for path in paths}) > 1:
        raise InputError(f"{folder} has both {paths[0].name} and {paths[-1].name}. Keep one set in a folder.")
    return paths[0] if paths else None


def read_idx(path: Path, axes: int) -> NDArray[np.uint8]:
    """Read an IDX file of unsigned bytes. Images get a channel axis."""
    content = read_bytes(path)
    start = 4 + 4 * axes
    if content[:4] != bytes([0, 0, 8, axes]) or len(content) < start:
        raise InputError(f"{path} is not an IDX file of bytes with {axes} axes. Copy or download it again.")
    shape = [int(size) for size in np.frombuffer(content, ">u4", count=axes, offset=4)]
    if len(content) - start != math.prod(shape) or 0 in shape:
        raise InputError(
            f"{path} holds {len(content) - start:,} values, but its header says {shape}. "
            "Copy or download it again."
        )
    values = np.frombuffer(content, np.uint8, offset=start).reshape(shape)
    return values[:, None] if axes == 3 else values


def joined_fields(named: Mapping[str, Any]) -> tuple[NDArray[Any], list[dict[str, Any]]]:
    """Flatten and join a dict of arrays into one, and describe each so that it can be parted again."""
    parts = {name: as_inputs(named[name], f"x[{name!r}]") for name in sorted(named, key=str)}
    if len({len(part) for part in parts.values()}) != 1 or not all(isinstance(name, str) for name in parts):
        raise InputError(
            "x is a dict, so it needs text keys, and arrays that all have one entry for each row."
        )
    if answers := parts.keys() & {"label", "labels"}:
        raise InputError(
            f"x has {min(answers)!r}, from which a model could read its answer. Give that as y alone."
        )
    joined = np.concatenate([part.reshape(len(part), -1) for part in parts.values()], 1)
    if joined.dtype.kind == "f" and any(abs(p).max() > 2**24 for p in parts.values() if p.dtype.kind in "iu"):
        raise InputError("x has integers above 16 million beside fractions. Number those from 0.")
    kinds = {"b": "bool", "f": "float32", "i": "int64", "u": "int64"}
    return joined, [{"name": n, "shape": p.shape[1:], "dtype": kinds[p.dtype.kind]} for n, p in parts.items()]


def image_shape(shape: tuple[int, ...]) -> tuple[int, int, int] | None:
    """Return (channels, height, width) if a row of this shape is an image, with channels first or last."""
    match shape:
        case (height, width):
            channels = 1
        case (channels, height, width) if channels <= _MOST_CHANNELS:
            pass
        case (height, width, channels) if channels <= _MOST_CHANNELS:
            pass
        case _:
            return None
    return (channels, height, width) if min(height, width) >= _LEAST_SIDE else None
