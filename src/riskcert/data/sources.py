"""Reading DATA, whatever its form: a table, an .npz file or a folder of IDX files."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from riskcert.data import arrays
from riskcert.data.dataset import Dataset, Inputs
from riskcert.data.declaration import Declaration, read_declaration
from riskcert.data.files import PathLike
from riskcert.data.labelled_tables import table_dataset
from riskcert.data.schema import ArrayInputs, Schema, TableInputs
from riskcert.data.tables import Table, as_table, is_table, read_table
from riskcert.errors import InputError


def read(
    source: Any,
    *,
    target: str | None = None,
    schema: PathLike | None = None,
    unit: str | None = None,
    ignore: Sequence[str] = (),
) -> Dataset:
    """Read labelled data.

    Args:
        source: A CSV file, an .npz file with arrays `x` and `y`, a folder of IDX files, or a table in
            memory (a data frame, a dict of columns or a list of dicts).
        target: The column to predict. For an .npz file, the array of labels if it is not `y`.
        schema: A TOML file that declares a table's columns. What it leaves open is learnt at `fit`, from
            units that are set aside.
        unit: The column, or the .npz array, that says whose row each is.
        ignore: Columns that are not inputs.

    >>> visits = {"id": [1, 1, 2], "age": [60, 61, None], "ill": ["no", "yes", "no"]}
    >>> read(visits, target="ill", unit="id").units
    2
    """
    if schema is not None and not _is_path(schema):
        raise InputError(f"schema is a {type(schema).__name__}. Give the path of a TOML schema file.")
    ignored = (ignore,) if isinstance(ignore, str) else tuple(ignore)
    for name in (target, unit, *ignored):
        if not isinstance(name, str | None):
            raise InputError(f"{name!r} is not a column name. Give names as text.")
    if _holds_arrays(source):
        if schema is not None or ignored:
            raise InputError(f"{source} holds arrays, which are used as given. Leave out schema and ignore.")
        return _read_arrays(Path(source), target, unit)
    table = _open_table(source)
    declared = Declaration() if schema is None else read_declaration(Path(schema))
    for role, given, written in (("target", target, declared.target), ("unit", unit, declared.unit)):
        if given and written and table.column(given).name != table.column(written).name:
            raise InputError(f"The {role} is {given!r}, but {schema} says {written!r}. Give only one.")
    return table_dataset(
        table,
        replace(
            declared,
            target=declared.target if target is None else target,
            unit=declared.unit if unit is None else unit,
            ignore=ignored,
        ),
    )


def read_like(source: Any, schema: Schema, *, need_units: bool) -> Dataset:
    """Labelled data in the form of a run's training data, to test on or to measure again."""
    if isinstance(source, Dataset):
        _require_same_columns(getattr(source.schema.inputs, "names", None), schema)
        return source
    if _holds_arrays(source) != isinstance(schema.inputs, ArrayInputs):
        wanted = (
            "a table"
            if isinstance(schema.inputs, TableInputs)
            else "an .npz file, IDX files or Dataset.from_arrays(x, y)"
        )
        raise InputError(f"This data is not in the form of the training data. Give {wanted}.")
    if isinstance(schema.inputs, ArrayInputs):
        return _read_arrays(Path(source), schema.target, schema.unit, need_units=need_units)
    table = _open_table(source)
    has_units = schema.unit is not None and (need_units or table.find(schema.unit) is not None)
    unit = schema.unit if has_units else None
    return table_dataset(table, Declaration(schema.target, schema.classes, unit, schema.inputs.columns))


def read_inputs(source: Any, schema: Schema) -> Inputs:
    """Rows to predict. They need no labels."""
    if isinstance(source, Dataset):
        return read_like(source, schema, need_units=False).inputs
    if _holds_arrays(source):
        path = Path(source)
        if path.suffix.lower() == ".npz":
            return arrays.as_inputs(arrays.read_npz(path, "x")["x"], "x")
        return arrays.read_idx(_idx_file(path, _main_part(path), "images") if path.is_dir() else path, 3)
    if _is_path(source):
        return read_table(Path(source), keep_empty_rows=True)
    if isinstance(schema.inputs, TableInputs) and is_table(source):
        return as_table(source)
    _require_same_columns(arrays.column_names(source), schema)
    return arrays.as_inputs(source, "x")


def _require_same_columns(names: tuple[str, ...] | None, schema: Schema) -> None:
    fitted = schema.inputs.names if isinstance(schema.inputs, ArrayInputs) else None
    if names is not None and fitted is not None and names != fitted:
        raise InputError(f"The columns are {list(names)}. Give the fitted ones in order: {list(fitted)}.")


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _holds_arrays(source: Any) -> bool:
    if not _is_path(source):
        return False
    path = Path(source)
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    return path.is_dir() or path.suffix.lower() == ".npz" or path.name.endswith(("ubyte", "ubyte.gz"))


def _open_table(source: Any) -> Table:
    if _is_path(source):
        return read_table(Path(source))
    if is_table(source):
        return as_table(source)
    raise InputError(
        f"Cannot read a {type(source).__name__}. Give a path or a table, or use Dataset.from_arrays(x, y)."
    )


def _read_arrays(path: Path, target: str | None, unit: str | None, *, need_units: bool = True) -> Dataset:
    if path.suffix.lower() == ".npz":
        needed = ["x", target or "y", *([unit] if unit is not None and need_units else [])]
        found = arrays.read_npz(path, *needed, optional=unit)
        data = Dataset.from_arrays(found["x"], found[target or "y"], units=found.get(unit or ""))
        return replace(data, schema=data.schema.model_copy(update={"target": target, "unit": unit}))
    if target is not None or unit is not None:
        raise InputError(f"{path} holds IDX files, which have no columns. Leave out the target and the unit.")
    if not path.is_dir():
        raise InputError(f"{path} is one IDX file. Give the folder that holds the images and their labels.")
    part = _main_part(path)
    has_test = part == "train" and arrays.find_idx(path, "t10k", "images") is not None
    return replace(_idx_pair(path, part), default_test=_idx_pair(path, "t10k") if has_test else None)


def _main_part(folder: Path) -> str:
    has_train = any(arrays.find_idx(folder, "train", kind) for kind in ("images", "labels"))
    return "t10k" if not has_train and arrays.find_idx(folder, "t10k", "images") else "train"


def _idx_file(folder: Path, part: str, kind: str) -> Path:
    if (path := arrays.find_idx(folder, part, kind)) is None:
        name = f"{part}-{kind}-idx{3 if kind == 'images' else 1}-ubyte"
        raise InputError(
            f"{folder} has no file {name} or {name}.gz. Give IDX files, a CSV or, for other images, "
            "an .npz file."
        )
    return path


def _idx_pair(folder: Path, part: str) -> Dataset:
    images = arrays.read_idx(_idx_file(folder, part, "images"), 3)
    labels = arrays.read_idx(_idx_file(folder, part, "labels"), 1)
    if len(images) != len(labels):
        raise InputError(
            f"{folder} has {len(images):,} {part} images but {len(labels):,} labels. Use files of one set."
        )
    data = Dataset.from_arrays(images, labels)
    pixels = ArrayInputs(shape=images.shape[1:], values="pixels")
    return replace(data, schema=data.schema.model_copy(update={"inputs": pixels}))
