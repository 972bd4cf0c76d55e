"""Labelled images: a folder for each class, or a table of path, label and person."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from riskcert.data import limits
from riskcert.data.dataset import Dataset, distinct_ids, joined_rows, take_rows, units_from_ids
from riskcert.data.files import is_path, reading, visible
from riskcert.data.images import SUFFIXES, ImageFiles
from riskcert.data.readers.labelled_tables import labelled
from riskcert.data.readers.schema_file import Declaration
from riskcert.data.schema import ArrayInputs, Schema, with_inputs
from riskcert.data.tables import cells
from riskcert.data.tables.table import Table
from riskcert.errors import InputError, require_count

_LARGEST_SIDE, _USUAL_SIDE = 1024, 64
_NOTES = (".txt", ".csv", ".tsv", ".json", ".xml", ".md", ".db", ".ini", ".toml", ".xlsx", ".pdf")


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def images_under(folder: Path) -> list[Path]:
    """List the images under a folder, in order of path.

    Hidden files and notes are passed over. Any other file is refused, since it may be a case.
    """
    image_paths = []
    for path in _entries(folder):
        if path.is_dir():
            if folder.resolve().is_relative_to(path.resolve()):
                raise InputError(f"{path} links to a folder that holds it. Remove that link.")
            image_paths += images_under(path)
        elif is_image(path):
            image_paths.append(path)
        elif path.suffix.lower() not in _NOTES:
            raise InputError(f"{path} is not an image that can be read. Convert it to PNG, or move it away.")
    return image_paths


def read_image_folders(folder: Path, unit: str | None, *, need_units: bool) -> Dataset:
    """Read images laid out as FOLDER/CLASS/IMAGE or, with the unit `folder`, FOLDER/CLASS/PERSON/IMAGE."""
    parts = {path.name.casefold().removesuffix("ing"): path for path in _entries(folder) if path.is_dir()}
    is_split = "train" in parts and all(name.startswith(("train", "test", "val")) for name in parts)
    if is_split and all(path.is_dir() or not is_image(path) for path in _entries(parts["train"])):
        data = read_image_folders(parts["train"], unit, need_units=need_units)
        has_test = "test" in parts and any(path.is_dir() for path in _entries(parts["test"]))
        test = read_image_folders(parts["test"], unit, need_units=False) if has_test else None
        return replace(data, default_test=test)
    classes = cells.in_natural_order([path.name for path in _entries(folder) if path.is_dir()])
    if not classes or any(map(is_image, _entries(folder))):
        raise InputError(
            f"{folder} holds neither IDX files, CIFAR's binary files nor just a folder of images for each "
            "class. Put each image in its class's folder, or give a table of paths and labels."
        )
    if len({cells.canonical(name) for name in classes}) < len(classes):
        raise InputError(f"Two class folders in {folder} differ only in spelling. Merge them, or rename one.")
    if {"train", "test"} <= parts.keys() or {"train", "val"} <= parts.keys():
        raise InputError(
            f"The folders in {folder} are splits, not classes. Give each a folder for every class."
        )
    limits.require_at_most("classes", len(classes), folder, "Give it one folder for each class.")
    files = [images_under(folder / name) for name in classes]
    if [] in files:
        raise InputError(f"{folder / classes[files.index([])]} holds no image. Fill it, or remove it.")
    images = ImageFiles([path for paths in files for path in paths])
    people = _people(folder, images, unit, need_units=need_units)
    schema = Schema(
        inputs=ArrayInputs(shape=images.usual_shape(), values="pixels"),
        target=None,
        classes=classes,
        classes_declared=False,
        unit=None if people is None else "folder",
    )
    labels = np.repeat(np.arange(len(classes)), list(map(len, files)))
    units = np.arange(len(images)) if people is None else units_from_ids(people, len(images))
    return Dataset(
        schema,
        images,
        labels,
        units,
        unit_ids=distinct_ids(people or ()),
        row_ids=None if people is None else np.array(people),
        joined_ids=joined_rows(people or (), units),
    )


def in_caseless_order(data: Dataset) -> Dataset | None:
    """Order a folder's images as older runs on Windows did, if that is another order."""
    if not isinstance(images := data.inputs, ImageFiles) or images.listing is not None:
        return None
    keys = [
        (label, [part.lower() for part in path.parts])
        for label, path in zip(data.labels.tolist(), images.paths, strict=True)
    ]
    rows = np.array(sorted(range(len(keys)), key=keys.__getitem__), dtype=np.int64)
    return take_rows(data, rows) if (np.diff(rows) < 0).any() else None


def inner_folders(images: ImageFiles, source: object, schema: Schema) -> set[str]:
    """Name the folders between `source` and its images that are not classes, and so may be people."""
    if not is_path(source) or schema.unit != "folder":
        return set()
    names = {name for path in images.paths for name in path.relative_to(source).parts[:-1]}
    return names - set(map(str, schema.classes))


def with_channels(data: Dataset, channels: int | None) -> Dataset:
    """Declare the number of channels in which image files are decoded, if one is given."""
    if channels is None:
        return data
    form = data.schema.inputs
    if not (isinstance(data.inputs, ImageFiles) and isinstance(form, ArrayInputs)):
        raise InputError("channels is for image files. Leave it out.")
    if require_count("channels", channels) not in (1, 3):
        raise InputError(f"channels is {channels}. Give 1 for grey images, or 3 for colour.")
    schema = with_inputs(data.schema, shape=(int(channels), *form.shape[1:]))
    return replace(data, schema=schema, channels_declared=True)


def _people(folder: Path, images: ImageFiles, unit: str | None, *, need_units: bool) -> list[str] | None:
    steps = [path.relative_to(folder).parts for path in images.paths]
    nested = [len(parts) > 2 for parts in steps]
    if unit == "folder" and all(nested):
        return [parts[1] for parts in steps]
    if not need_units or unit == "file" or (unit is None and not any(nested)):
        return None
    if unit == "folder":
        raise InputError(f"{images.paths[nested.index(False)]} is in no person's folder. Move it into one.")
    cause = (
        f"{folder} has no column {unit!r}" if unit else f"The classes in {folder} have folders of their own"
    )
    raise InputError(
        f"{cause}. Pass --unit folder if each folder within a class is one person's, or --unit file if every "
        "image is of a different person (unit= in Python). If the inner folders are the classes, give the "
        "folder that holds them."
    )


def path_column(table: Table, ignored: tuple[str, ...] = ()) -> str | None:
    """Find the column whose first cell names an image file."""
    skipped = set(map(table.find, ignored))
    columns = (text for text in table.cells if text.name not in skipped)
    return next((text.name for text in columns if text[0].lower().endswith(SUFFIXES)), None)


def listed_images(table: Table, column: str, source: object) -> ImageFiles:
    """Locate the image files that a column names. Paths are taken from the table's own folder."""
    text, folder = table.column(column), Path(table.source).parent if is_path(source) else Path()
    paths = [folder / name.replace("\\", os.sep) for name in text]
    if (absent := np.array([not os.path.isfile(path) for path in paths])).any():  # noqa: PTH113
        raise InputError(
            f"{table.describe_first(column, absent)}, but {paths[absent.argmax()]} is no file. Give each "
            "image's path from the table's folder."
        )
    return ImageFiles(paths, table)


def image_table_dataset(table: Table, declared: Declaration, column: str, source: object) -> Dataset:
    """Build a dataset from a table of image paths, labels and any unit ids."""
    images = listed_images(table, column, source)
    form = ArrayInputs(shape=images.usual_shape(), values="pixels", paths=table.column(column).name)
    return labelled(table, declared, images, form)


def with_image_size(
    data: Dataset, side: int | None, *, backbone_side: int | None, is_private: bool = False
) -> Schema:
    """Return the schema with the size at which image files are decoded.

    A backbone enlarges small images itself. A private run takes no size from its files.
    """
    form = data.schema.inputs
    if not (isinstance(data.inputs, ImageFiles) and isinstance(form, ArrayInputs)):
        if side is not None and backbone_side is None:
            raise InputError("image_size is for image files and pretrained features. Leave it out.")
        return data.schema
    channels, *sides = form.shape
    if is_private:
        sides = [side or backbone_side or _USUAL_SIDE] * 2
    elif backbone_side is not None and not (side and data.channels_declared):
        sides = [min(length, backbone_side) for length in sides]
    elif side is not None:
        sides = [side, side]
    else:
        sides = [round(length * min(1, _USUAL_SIDE / max(sides))) for length in sides]
    return with_inputs(data.schema, shape=(channels, *(max(length, 8) for length in sides)))


def require_image_size(side: int | None) -> None:
    if side is not None and require_count("image_size", side, least=8) > _LARGEST_SIDE:
        raise InputError(f"image_size is {side}, above the limit of {_LARGEST_SIDE}. Give a smaller one.")


def _entries(folder: Path) -> list[Path]:
    with reading(folder):
        return visible(folder.iterdir())
