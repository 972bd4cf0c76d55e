"""Labelled arrays in files: an .npz file, or a folder of .npy files, IDX files or CIFAR's binary files."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskcert.data import arrays
from riskcert.data.dataset import Dataset, distinct_ids, one_per_row
from riskcert.data.files import read_bytes, read_text, visible
from riskcert.data.schema import ArrayInputs
from riskcert.errors import InputError

_CIFAR_IMAGE = (3, 32, 32)
_CIFAR_PIXELS = 3072
_CIFAR_NAMES = ("batches.meta.txt", "fine_label_names.txt")


def holds_arrays(path: Path) -> bool:
    """Tell from file names whether a path holds NumPy, IDX or CIFAR arrays."""
    if path.is_dir():
        return any(visible(path.glob(pattern)) for pattern in ("*ubyte*", "*.bin", "data_batch_1", "x.npy"))
    return path.suffix.lower() in (".npz", ".npy", ".bin") or path.name.endswith(("ubyte", "ubyte.gz"))


def has_named_arrays(path: Path) -> bool:
    return path.suffix.lower() == ".npz" or (path / "x.npy").exists()


def _named_arrays(path: Path, *names: str, optional: str | None = None) -> dict[str, NDArray[Any]]:
    if not path.is_dir():
        return arrays.read_npz(path, *names, optional=optional)
    present = [optional] if optional and (path / f"{optional}.npy").exists() else []
    return {name: arrays.map_npy(path / f"{name}.npy") for name in (*names, *present)}


def read_arrays(path: Path, target: str | None, unit: str | None, *, need_units: bool = True) -> Dataset:
    """Read labelled arrays. The test split of an IDX or CIFAR folder becomes `default_test`."""
    if path.suffix.lower() == ".npy":
        raise InputError(f"{path} is one array. Give a folder that holds x.npy and y.npy.")
    if has_named_arrays(path):
        needed = ["x", target or "y", *([unit] if unit is not None and need_units else [])]
        by_name = _named_arrays(path, *needed, optional=unit)
        data = Dataset.from_arrays(by_name["x"], by_name[target or "y"], units=by_name.get(unit or ""))
        return replace(data, schema=data.schema.model_copy(update={"target": target, "unit": unit}))
    if target is not None or unit is not None:
        raise InputError(f"{path} holds images, which have no columns. Leave out the target and the unit.")
    if _is_cifar(path):
        return _read_cifar(path)
    if not path.is_dir():
        raise InputError(f"{path} is one IDX file. Give the folder that holds the images and their labels.")
    part = _main_part(path)
    has_test = part == "train" and arrays.find_idx(path, "t10k", "images") is not None
    return replace(_idx_pair(path, part), default_test=_idx_pair(path, "t10k") if has_test else None)


def read_array_inputs(path: Path) -> NDArray[Any]:
    """Read only the inputs from array files, for prediction."""
    if path.suffix.lower() == ".npy":
        return arrays.as_inputs(arrays.map_npy(path), "x")
    if has_named_arrays(path):
        return arrays.as_inputs(_named_arrays(path, "x")["x"], "x")
    if _is_cifar(path):
        return np.asarray(_read_cifar(path).inputs)
    return arrays.read_idx(_idx_file(path, _main_part(path), "images") if path.is_dir() else path, 3)


def read_unit_ids(path: Path, unit: str) -> frozenset[str]:
    """Read the distinct ids in the array named `unit`, or none if there is no such array."""
    by_name = _named_arrays(path, optional=unit) if has_named_arrays(path) else {}
    return distinct_ids(one_per_row(by_name[unit], unit, len(by_name[unit])).tolist() if by_name else ())


def _pixel_data(images: NDArray[np.uint8], labels: NDArray[Any]) -> Dataset:
    data = Dataset.from_arrays(images, labels)
    pixels = ArrayInputs(shape=images.shape[1:], values="pixels")
    return replace(data, schema=data.schema.model_copy(update={"inputs": pixels}))


def _main_part(folder: Path) -> str:
    has_train = any(arrays.find_idx(folder, "train", kind) for kind in ("images", "labels"))
    return "t10k" if not has_train and arrays.find_idx(folder, "t10k", "images") else "train"


def _idx_file(folder: Path, part: str, kind: str) -> Path:
    if (path := arrays.find_idx(folder, part, kind)) is None:
        name = f"{part}-{kind}-idx{3 if kind == 'images' else 1}-ubyte"
        raise InputError(f"{folder} has no file {name} or {name}.gz. Give it the whole set of IDX files.")
    return path


def _idx_pair(folder: Path, part: str) -> Dataset:
    images = arrays.read_idx(_idx_file(folder, part, "images"), 3)
    labels = arrays.read_idx(_idx_file(folder, part, "labels"), 1)
    if len(images) != len(labels):
        raise InputError(
            f"{folder} has {len(images):,} {part} images but {len(labels):,} labels. Use files of one set."
        )
    return _pixel_data(images, labels)


def _is_cifar(path: Path) -> bool:
    return not visible(path.glob("*ubyte*")) if path.is_dir() else path.suffix.lower() == ".bin"


def _read_cifar(path: Path) -> Dataset:
    if not path.is_dir():
        return _cifar_batches([path])
    if not (files := visible(path.glob("*.bin"))):
        raise InputError(f"{path} holds CIFAR's pickles, which can run code. Download its binary version.")
    test = [file for file in files if file.name.startswith("test")]
    if training := [file for file in files if file not in test]:
        return replace(_cifar_batches(training), default_test=_cifar_batches(test) if test else None)
    return _cifar_batches(test)


def _cifar_batches(files: list[Path]) -> Dataset:
    """Read CIFAR's records, each a label and an image. CIFAR-100 has a coarse label before its fine one."""
    start = 2 if files[0].name in ("train.bin", "test.bin") else 1
    batches = []
    for file in files:
        content = np.frombuffer(read_bytes(file), np.uint8)
        is_whole = len(content) > 0 and len(content) % (start + _CIFAR_PIXELS) == 0
        if not is_whole or content[start - 1 :: start + _CIFAR_PIXELS].max() >= 10**start:
            raise InputError(f"{file} is not a whole CIFAR binary file. Copy or download it again.")
        batches.append(content.reshape(-1, start + _CIFAR_PIXELS))
    records = np.concatenate(batches)
    labels: NDArray[Any] = records[:, start - 1]
    if (listing := files[0].with_name(_CIFAR_NAMES[start - 1])).exists():
        names = np.array(read_text(listing).split())
        if len(names) <= labels.max():
            raise InputError(f"{listing} names only {len(names)} classes. Copy or download it again.")
        labels = names[labels]
    return _pixel_data(records[:, start:].reshape(-1, *_CIFAR_IMAGE), labels)
