"""Read DATA, whatever its form: a table, images or arrays."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Unpack

from riskcert.data import arrays
from riskcert.data.checks.ids import is_plain_id
from riskcert.data.dataset import (
    Dataset,
    Inputs,
    column_ids,
    distinct_ids,
    listed_classes,
    table_of,
    with_classes,
)
from riskcert.data.files import PathLike, decode, is_path, read_bytes
from riskcert.data.follow_up import by_horizon, follow_up_of, written_classes
from riskcert.data.images import ImageFiles
from riskcert.data.readers import array_sets, frames, image_sets, statistical, workbooks
from riskcert.data.readers.delimited import read_delimited
from riskcert.data.readers.header import Request
from riskcert.data.readers.labelled_tables import table_dataset
from riskcert.data.readers.schema_file import Declaration, read_declaration
from riskcert.data.schema import ArrayInputs, Label, Schema, TableInputs, TensorForm
from riskcert.data.tables import cells
from riskcert.data.tables.layout import Layout, LayoutOptions
from riskcert.data.tables.table import Table
from riskcert.data.vouching import OF_ARRAYS, OF_LABELLED_ROWS, Vouch, statements
from riskcert.errors import InputError

_OTHER_FORMATS = (".feather", ".pkl", ".json", ".jsonl", ".rds", ".rdata", ".arff")


def read(
    source: Any,
    *,
    target: str | None = None,
    schema: PathLike | None = None,
    unit: str | None = None,
    ignore: Sequence[str] = (),
    images: str | None = None,
    classes: Sequence[Label] | None = None,
    channels: int | None = None,
    time: str | None = None,
    horizon: float | None = None,
    competing: Label | Sequence[Label] = (),
    vouch: Vouch = (),
    **layout: Unpack[LayoutOptions],
) -> Dataset:
    """Read labelled data from a table, images or arrays.

    Args:
        source: A table in a file (text, a workbook, Parquet, SPSS, Stata or SAS) or in memory (a data frame,
            a dict of columns or a list of dicts); a folder of images for each class; an .npz file with arrays
            `x` and `y`, or a folder with x.npy and y.npy, which stay on disk; or a folder of IDX files or of
            CIFAR's binary files.
        target: The column to predict. For an .npz file, the array of labels if it is not `y`.
        schema: A TOML file that declares a table's columns. What it leaves open is learnt at `fit`, from
            units that are set aside.
        unit: The column, or the .npz array, that says whose row each is. For image folders, `folder` if each
            folder within a class is one person's, or `file`.
        ignore: Columns that are not inputs.
        images: The column of a table that holds each row's image file, which is then the only input.
        classes: All the labels, in the order of the model's outputs. By default those that occur. A private
            run needs them.
        channels: For image files, 1 for grey or 3 for colour. By default 1 if all the files are grey, and
            always 3 in a private run.
        time: The column of follow-up time, where the target says how follow-up ended. It is never an input.
        horizon: With `time`, the time by which a case has had the event.
        competing: With `time`, the labels of other events that end follow-up.
        vouch: Statements that settle a refusal, such as `"not-a-person:site_id"`. The refusal names the one
            that fits, and the certificate records it.
        **layout: How a table is written: `sheet`, a workbook's sheet by name or by number from 1; `names`,
            the columns of a table with no header; `decimal`, `point` or `comma`; `dates`, `day-first`
            or `month-first`; and `encoding`, of text that is not Unicode. An error asks for one where it is
            needed.

    Returns:
        The dataset, with nothing learnt from it yet.

    Raises:
        InputError: If the source or the schema cannot be read or exceeds a size limit, a named column is
            absent, a label or a unit id is missing, or an option does not fit the source or the schema.

    Examples:
        >>> visits = {"id": [1, 1, 2], "age": [60, 61, None], "ill": ["no", "yes", "no"]}
        >>> read(visits, target="ill", unit="id").units
        2
    """
    if schema is not None and not is_path(schema):
        raise InputError(f"schema is a {type(schema).__name__}. Give the path of a TOML schema file.")
    ignored = (ignore,) if isinstance(ignore, str) else tuple(ignore)
    for name in (target, unit, images, *ignored):
        if not isinstance(name, str | None):
            raise InputError(f"{name!r} is not a column name. Give names as text.")
    given_layout = Layout(**layout)
    listed = None if classes is None else listed_classes(classes)
    if (kind := source_kind(source)) != "table":
        if (
            schema is not None
            or ignored
            or images
            or follow_up_of(time, horizon, competing)
            or any(layout.values())
            or (target and kind == "images")
        ):
            raise InputError(
                f"{source} holds {kind}, and has no columns. Leave out the options for a table, and list "
                "any classes with --classes (classes= in Python)."
            )
        if kind == "arrays":
            data = array_sets.read_arrays(Path(source), target, unit)
        else:
            data = image_sets.read_image_folders(_folder(source), unit, need_units=True)
        data = replace(data, vouched=statements(vouch, OF_ARRAYS))
        return image_sets.with_channels(data if listed is None else with_classes(data, listed), channels)
    written = Declaration() if schema is None else read_declaration(Path(schema))
    if listed and written.classes and list(map(str, listed)) != list(map(str, written.classes)):
        raise InputError(
            f"The classes are {list(listed)}, but {schema} says {list(written.classes)}. Give one."
        )
    declared = replace(
        written,
        classes=written.classes or listed,
        unconfirmed=tuple(part for part in written.unconfirmed if not (listed and part == "the classes")),
        target=written.target if target is None else target,
        unit=written.unit if unit is None else unit,
        ignore=ignored,
        follow_up=follow_up_of(time, horizon, competing, written.follow_up),
        layout=given_layout.over(written.layout),
        vouched=(*written.vouched, *statements(vouch, OF_LABELLED_ROWS)),
    )
    table = open_table(source, Request(declared.layout, declared.named_columns))
    for role, asked, stated in (("target", target, written.target), ("unit", unit, written.unit)):
        if asked and stated and table.column(asked).name != table.column(stated).name:
            raise InputError(f"The {role} is {asked!r}, but {schema} says {stated!r}. Give only one.")
    if (images := images or _image_column(table, declared)) is not None:
        data = image_sets.image_table_dataset(table, declared, images, source)
    else:
        data = table_dataset(table, declared)
    return image_sets.with_channels(data, channels)


def read_like(
    source: Any,
    schema: Schema,
    *,
    need_units: bool,
    layout: Layout = Layout(),
    unique_ids: tuple[str, ...] = (),
) -> Dataset:
    """Read labelled data in the form of a run's training data, to test on or to measure again."""
    classes = written_classes(schema.classes, schema.follow_up)
    if isinstance(source, Dataset):
        _require_same_columns(source.schema.inputs.names, schema)
        if source.schema.inputs.fields != schema.inputs.fields:
            raise InputError(
                "This data does not have the named arrays that the model was fitted on. Give those."
            )
        if schema.follow_up is None:
            if source.schema.follow_up is not None:
                raise InputError(
                    "This data has follow-up time, and the run has no horizon. Give it to validate."
                )
            return source
        return by_horizon(with_classes(source, classes), schema.follow_up)
    form, kind = schema.inputs, source_kind(source)
    _require_form(kind, schema)
    if kind == "arrays":
        names = (schema.target, schema.unit) if array_sets.has_named_arrays(Path(source)) else (None, None)
        return array_sets.read_arrays(Path(source), *names, need_units=need_units)
    if kind == "images":
        return image_sets.read_image_folders(_folder(source), schema.unit, need_units=False)
    table = open_table(source, _request(schema, layout))
    has_units = schema.unit is not None and (need_units or table.find(schema.unit) is not None)
    declared = Declaration(
        target=schema.target,
        classes=classes,
        unit=schema.unit if has_units else None,
        columns=form.columns if isinstance(form, TableInputs) else None,
        class_aliases=schema.class_aliases,
        unique_ids=unique_ids,
        exact_ids=schema.exact_ids,
    )
    if isinstance(form, TableInputs):
        data = table_dataset(table, declared)
    else:
        data = image_sets.image_table_dataset(table, declared, _paths(table, form), source)
    return by_horizon(data, schema.follow_up)


def read_new_units(
    source: Any, schema: Schema, unit: str | None, layout: Layout, unique_ids: tuple[str, ...]
) -> Dataset:
    """Read labelled data in the form of a run's own, for a new bound, which must know whose each row is."""
    schema = schema.model_copy(update={"unit": unit or schema.unit})
    if not isinstance(source, Dataset) and source_kind(source) == "images":
        # Unlike `read_like`, require a unit for any inner folders, even if the run had none.
        _require_form("images", schema)
        return image_sets.read_image_folders(_folder(source), schema.unit, need_units=True)
    data = read_like(source, schema, need_units=False, layout=layout, unique_ids=unique_ids)
    if schema.unit is not None and data.schema.unit is None:
        raise InputError(f"The unit is {schema.unit!r}, and the data does not have it. Add those ids.")
    unit_column = data.schema.unit or ""
    if unit and table_of(data.inputs) is not None and cells.plain_text(unit) != cells.plain_text(unit_column):
        raise InputError(f"The unit is {unit!r}, but the data was read with {unit_column!r}. Give only one.")
    return data


def read_inputs(source: Any, schema: Schema, layout: Layout = Layout()) -> Inputs:
    """Read rows to predict. They need no labels."""
    form = schema.inputs
    if isinstance(source, Table | ImageFiles):
        return source
    if isinstance(source, Dataset):
        return read_like(source, schema, need_units=False).inputs
    if form.fields is not None and not is_path(source):
        return _fields_of(source, form.fields)
    reads_tables = isinstance(form, TableInputs) or form.values == "pixels"
    if not (is_path(source) or (reads_tables and frames.is_table(source))):
        _require_same_columns(arrays.column_names(source), schema)
        return arrays.as_inputs(source, "x")
    _require_form(kind := source_kind(source), schema)
    if kind == "arrays":
        return array_sets.read_array_inputs(Path(source))
    if kind == "images":
        if not (paths := image_sets.images_under(path) if (path := Path(source)).is_dir() else [path]):
            raise InputError(f"{source} holds no image. Give a folder of PNG or JPEG files.")
        return ImageFiles(paths)
    request = replace(_request(schema, layout), optional=schema.target, keeps_empty_rows=True)
    table = open_table(source, request)
    if isinstance(form, TableInputs):
        return table
    return image_sets.listed_images(table, _paths(table, form), source)


def _fields_of(source: Any, fields: Sequence[TensorForm]) -> Inputs:
    names = [str(field.name) for field in fields]
    if isinstance(source, Mapping) and all(name in source for name in names):
        joined, forms = arrays.joined_fields({name: source[name] for name in names})
        if [form["shape"] for form in forms] == [field.shape for field in fields]:
            return joined
    shapes = {field.name: field.shape for field in fields}
    raise InputError(f"This model reads a dict whose rows have the shapes {shapes}. Give those.")


def unit_ids_in(source: Any, inputs: Inputs, schema: Schema) -> frozenset[str]:
    """Collect the ids of the people behind what `read_inputs` gave, as far as its source names them."""
    if isinstance(source, Dataset) and source.unit_ids:
        return source.unit_ids
    if schema.unit is None:
        return frozenset()
    if table_of(inputs) is not None:
        return column_ids(inputs, schema.unit)
    if isinstance(inputs, ImageFiles):
        return distinct_ids(image_sets.inner_folders(inputs, source, schema))
    return array_sets.read_unit_ids(Path(source), schema.unit) if is_path(source) else frozenset()


def source_kind(source: Any) -> Literal["table", "arrays", "images"]:
    if not is_path(source):
        return "table"
    path = Path(source)
    if not os.path.exists(path):  # noqa: PTH110 - it also answers for a name that is too long
        raise InputError(f"{path} does not exist. Check the path.")
    if array_sets.holds_arrays(path):
        return "arrays"
    return "images" if path.is_dir() or image_sets.is_image(path) else "table"


def _folder(source: Any) -> Path:
    if not Path(source).is_dir():
        raise InputError(f"{source} is one image. Give a folder that holds a folder for each class.")
    return Path(source)


def _request(schema: Schema, layout: Layout) -> Request:
    form = schema.inputs
    if isinstance(form, ArrayInputs):
        return Request(layout, tuple(filter(None, (schema.target, form.paths))))
    wanted = (schema.target, schema.unit, *(column.name for column in form.columns))
    layout = layout.over(Layout(names=form.names))
    return Request(layout, tuple(filter(None, wanted)), may_use_decimal_commas=form.had_decimal_commas)


def _image_column(table: Table, declared: Declaration) -> str | None:
    if declared.columns or (column := image_sets.path_column(table, declared.named_columns)) is None:
        return None
    used = {column, *map(table.find, declared.named_columns)}
    if declared.target and any(name not in used and not is_plain_id(name) for name in table.cells.columns):
        raise InputError(
            f"Column {column!r} names image files, and there are other columns too. Pass --images {column} "
            f"to classify the images, or --ignore {column} to use the others (images= or ignore= in Python)."
        )
    return column


def _paths(table: Table, form: ArrayInputs) -> str:
    if (column := table.find(form.paths or "") or image_sets.path_column(table)) is None:
        raise InputError(
            f"This model reads images, and {table.source} has no column of their paths. Add one."
        )
    return column


def _require_form(kind: str, schema: Schema) -> None:
    form = schema.inputs
    if isinstance(form, TableInputs) and kind != "table":
        raise InputError("This data is not in the form of the training data. Give a table.")
    if isinstance(form, ArrayInputs) and form.values != "pixels" and kind != "arrays":
        raise InputError(
            "This data is not in the form of the training data. Give an .npz file or "
            "Dataset.from_arrays(x, y)."
        )


def _require_same_columns(names: tuple[str, ...] | None, schema: Schema) -> None:
    fitted = schema.inputs.names if isinstance(schema.inputs, ArrayInputs) else None
    if names is not None and fitted is not None and names != fitted:
        raise InputError(f"The columns are {list(names)}. Give the fitted ones in order: {list(fitted)}.")


def open_table(source: Any, request: Request) -> Table:
    """Read a table from a file or from memory."""
    if is_path(source):
        return _read_file(Path(source), request)
    if frames.is_table(source):
        return frames.as_table(source, request.layout, wanted=request.wanted)
    raise InputError(
        f"Cannot read a {type(source).__name__}. Give a path or a table, or use Dataset.from_arrays(x, y)."
    )


def _read_file(path: Path, request: Request) -> Table:
    if path.suffix.lower() in _OTHER_FORMATS:
        raise InputError(
            f"{path.suffix} files are not supported. Save {path.name} as CSV, xlsx or Parquet, or arrays as "
            ".npz."
        )
    content = read_bytes(path)
    if (kind := statistical.kind_of(path, content)) is not None:
        return statistical.read_statistical(path, content, kind, request.layout)
    if content.startswith((workbooks.ZIP_MARK, workbooks.XLS_MARK)):
        return workbooks.read_workbook(path, content, request)
    if content.startswith(frames.PARQUET_MARK) and (b"\0" in content or path.suffix.lower() == ".parquet"):
        return frames.read_parquet(path, content, request.layout)
    text = decode(
        path, content, request.layout.encoding, "name its encoding with --encoding (encoding= in Python)"
    )
    del content
    return read_delimited(path, text, request)
