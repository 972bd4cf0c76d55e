"""Labelled rows, grouped into units, with their schema."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from riskcert.data.arrays import as_array, as_inputs, column_names, joined_fields
from riskcert.data.images import ImageFiles
from riskcert.data.schema import ArrayInputs, Column, Label, Schema, TensorForm, with_inputs
from riskcert.data.tables.cells import (
    Aliases,
    alike_values,
    canonical,
    canonical_id,
    canonical_ids,
    is_missing,
    spelling_codes,
)
from riskcert.data.tables.layout import Layout
from riskcert.data.tables.spellings import joined_labels
from riskcert.data.tables.table import Table
from riskcert.data.vouching import OF_ARRAYS, Vouch, statements
from riskcert.errors import InputError, refuse

Inputs = Table | ImageFiles | NDArray[Any]


class Endings(NamedTuple):
    """Each row's time, and whether its follow-up then ended in the event or in a competing one."""

    time: NDArray[np.float64]
    is_event: NDArray[np.bool_]
    is_competing: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labelled rows, grouped into units, as they were given: nothing has been learnt from them yet.

    Make one with `riskcert.read` or `Dataset.from_arrays`. `len` gives its number of rows.

    Attributes:
        schema: The inputs, the classes and the unit, as far as they are known before a fit.
        inputs: The rows before encoding: a table of text, image files or an array.
        labels: Each row's class, as an index into `schema.classes`.
        unit_of_row: Each row's unit, numbered from 0 in order of first appearance.
        default_test: The test split that came with the data, such as MNIST's, if there is one.
        layout: How the table is written. A test file is read in the same way.
        unconfirmed: The parts of a drafted schema that were taken from the data and are not confirmed.
        unit_ids: The distinct unit ids, to tell whether two sets share people. Empty if there are no ids.
        channels_declared: Whether the user declared the number of channels of image files.
        spellings: The labels as they were spelt before declared classes replaced them, or else empty.
        ignored_columns: Columns that the schema declares and that are not inputs, which may still be groups.
        unique_ids: Id columns that the schema says name each person once, and that were found to.
        lists_columns: Whether a schema lists the input columns, which vouches that each is known beforehand.
        vouched: What the owner vouches for, which the certificate records.
        endings: How each row's follow-up ended, once the labels are those by a horizon.
        row_ids: Each row's unit id, if the ids came with no table.
        joined_ids: For ids that came with no table, two rows whose ids differ in spelling and are one unit.

    Examples:
        >>> data = Dataset.from_arrays([[0.5], [1.5], [2.5]], ["no", "yes", "no"], units=[7, 7, 9])
        >>> len(data), data.units, data.labels.tolist()
        (3, 2, [0, 1, 0])
    """

    schema: Schema
    inputs: Inputs = field(repr=False)
    labels: NDArray[np.int64] = field(repr=False)
    unit_of_row: NDArray[np.int64] = field(repr=False)
    default_test: "Dataset | None" = field(default=None, repr=False)
    layout: Layout = field(default_factory=Layout, repr=False)
    unconfirmed: tuple[str, ...] = field(default=(), repr=False)
    unit_ids: frozenset[str] = field(default=frozenset(), repr=False)
    channels_declared: bool = field(default=False, repr=False)
    spellings: tuple[str, ...] = field(default=(), repr=False)
    ignored_columns: tuple[Column, ...] = field(default=(), repr=False)
    unique_ids: tuple[str, ...] = field(default=(), repr=False)
    endings: Endings | None = field(default=None, repr=False)
    row_ids: NDArray[Any] | None = field(default=None, repr=False)
    joined_ids: tuple[int, ...] = field(default=(), repr=False)
    lists_columns: bool = field(default=False, repr=False)
    vouched: tuple[str, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        self.labels.flags.writeable = self.unit_of_row.flags.writeable = False

    @classmethod
    def from_arrays(
        cls, x: Any, y: Any, *, units: Any = None, classes: Sequence[Label] | None = None, vouch: Vouch = ()
    ) -> Self:
        """Make a dataset from inputs that are used as given, and one label for each row.

        Args:
            x: Finite numbers with the rows on the first axis: an array, a tensor, a data frame or a nested
                list. It is copied, except that a memory-mapped array stays on disk. A dict of such arrays is
                for a module that takes them by name.
            y: One label for each row.
            units: An id for each row; rows with one id belong to one person. By default each row is a unit.
            classes: All the labels, in the order of the model's outputs. By default the sorted labels of
                `y`. A private run needs them.
            vouch: As in `riskcert.read`. A column is named by its number, from 0.

        Returns:
            The dataset.

        Raises:
            InputError: If `x` is not a dense array of finite numbers, `y` or `units` does not have one value
                for each row, or `classes` repeats a class or lacks a label of `y`.

        Examples:
            >>> Dataset.from_arrays([[0.5], [1.5], [2.5]], ["no", "yes", "no"], units=[7, 7, 9]).units
            2
        """
        inputs, fields = joined_fields(x) if isinstance(x, Mapping) else (as_inputs(x, "x"), None)
        if inputs.ndim == 1:
            inputs = inputs[:, None]
        occurring, labels = np.unique(one_per_row(y, "y", len(inputs)), return_inverse=True)
        schema = Schema(
            inputs=ArrayInputs(
                shape=inputs.shape[1:],
                values="real" if inputs.dtype.kind == "f" else "integer",
                names=column_names(x),
                fields=None if fields is None else tuple(TensorForm(**field) for field in fields),
            ),
            target=None,
            classes=occurring.tolist(),
            classes_declared=False,
            unit=None if units is None else "unit id",
        )
        unit_of_row = np.arange(len(inputs)) if units is None else units_from_ids(units, len(inputs))
        ids = [] if units is None else one_per_row(units, "units", len(inputs)).tolist()
        data = cls(
            schema,
            inputs,
            labels,
            unit_of_row,
            unit_ids=distinct_ids(ids),
            row_ids=np.array(ids) if ids else None,
            joined_ids=joined_rows(ids, unit_of_row),
            vouched=statements(vouch, OF_ARRAYS),
        )
        return data if classes is None else with_classes(data, listed_classes(classes))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def units(self) -> int:
        """The number of independent units: rows, or people with several rows."""
        return int(self.unit_of_row.max()) + 1


_Data = TypeVar("_Data", bound=Dataset)


def listed_classes(classes: Sequence[Label]) -> tuple[Label, ...]:
    """Convert a user's list of classes to plain values, and refuse repeats."""
    if np.ndim(classes) != 1:
        raise InputError(f"classes is {classes!r}. List the labels, such as [0, 1].")
    declared = tuple(as_array(classes, "classes").tolist())
    if len(set(declared)) < len(declared):
        raise InputError(f"classes is {list(declared)}. List each class once.")
    return declared


def with_classes(data: _Data, classes: tuple[Label, ...]) -> _Data:
    """Relabel the rows under a declared list of classes. It refuses to join codes that look alike."""
    labels, texts = labels_under(data, classes), list(map(str, classes))
    refuse(joined_labels(spellings := label_spellings(data), texts, data.schema.class_aliases))
    schema = data.schema.model_copy(update={"classes": classes, "classes_declared": True})
    return replace(data, schema=schema, labels=labels, spellings=tuple(spellings))


def without_inputs(data: Dataset, names: Iterable[str]) -> Dataset:
    """Take some of a table's columns out of the inputs."""
    if not isinstance(table := data.inputs, Table):
        return data
    left_out = {table.column(name).name for name in names}
    columns = tuple(
        column for column in data.schema.inputs.columns if table.find(column.name) not in left_out
    )
    return replace(data, schema=with_inputs(data.schema, columns=columns))


def written_labels(data: Dataset) -> pl.Series:
    """Return each row's label, as its source spells it."""
    if (table := table_of(data.inputs)) is not None and table.find(data.schema.target or "") is not None:
        return table.column(data.schema.target or "")
    return pl.Series(list(map(str, data.schema.classes))).gather(data.labels)


def label_spellings(data: Dataset) -> pl.Series:
    """List every way in which the source spells a label."""
    return pl.Series(data.spellings) if data.spellings else written_labels(data).unique()


def class_codes(data: Dataset) -> Aliases:
    """Pair each class with its other name, if the target has value labels: its code, or else its label."""
    table, classes = table_of(data.inputs), list(map(str, data.schema.classes))
    if table is None or (book := table.codebooks.get(table.find(data.schema.target or "") or "")) is None:
        return ()
    pairs = book.labels.items() if book.is_applied else zip(book.labels.values(), book.labels, strict=True)
    places = ((other, place_of(name, classes)) for other, name in pairs)
    return tuple((other, classes[place]) for other, place in places if place >= 0)


def labels_under(data: Dataset, classes: Sequence[Label], aliases: Aliases = ()) -> NDArray[np.int64]:
    """Return each row's label as an index into another list of classes."""
    places = [place_of(label, classes, aliases) for label in data.schema.classes]
    labels: NDArray[np.int64] = np.array(places, dtype=np.int64)[data.labels]
    if (labels < 0).any():
        stranger = data.schema.classes[data.labels[labels.argmin()]]
        raise InputError(
            f"The label {stranger!r} is not one of the classes {list(classes)}. "
            "Correct the label, or declare a class list that has it."
        )
    return labels


def place_of(label: object, classes: Sequence[Label], aliases: Aliases = ()) -> int:
    """Find a label's index among the classes, or -1. An exact spelling wins over a similar one."""
    texts = list(map(str, classes))
    if str(label) in texts:
        return texts.index(str(label))
    if len(alike := alike_values(str(label), texts, aliases)) > 1:
        raise InputError(f"The label {label!r} could be any of the classes {alike}. Write it as one of them.")
    return spelling_codes(texts, aliases).get(canonical(str(label)), -1)


def named_class(name: object, classes: Sequence[Label], codes: Aliases) -> int:
    """Find the class that a user names by its label or by one of its `codes`, or give -1."""
    plain, coded = place_of(name, classes), place_of(name, classes, codes)
    if plain not in (coded, -1):
        raise InputError(
            f"{name!r} is the code of {classes[coded]!r}, but reads as {classes[plain]!r}. Give the label."
        )
    return coded


def units_from_ids(units: Any, rows: int) -> NDArray[np.int64]:
    """Number each row's unit from its id. Different spellings of one id are one unit."""
    ids = one_per_row(units, "units", rows)
    if ids.dtype.kind == "U":
        ids = np.array([canonical_id(text) for text in ids.tolist()])
    return number_units(ids)


def units_in(table: Table, unit: str, *, exact: bool = False) -> NDArray[np.int64]:
    """Number each row's unit from a column of ids, and refuse missing ids."""
    ids = table.column(unit)
    if (absent := is_missing(ids)).any():
        raise InputError(f"{table.describe_first(unit, absent)}. Every row needs a unit id: fill it in.")
    # Two spellings of one id would put one person on both sides of a split.
    return number_units((ids if exact else canonical_ids(ids)).rank("dense").to_numpy())


def joined_rows(ids: Iterable[object], unit_of_row: NDArray[np.int64]) -> tuple[int, ...]:
    """Find the first two rows that are one unit though their ids are written differently, if any are."""
    firsts: dict[int, tuple[object, int]] = {}
    for row, (spelling, unit) in enumerate(zip(ids, unit_of_row.tolist(), strict=False)):
        if (first := firsts.setdefault(unit, (spelling, row)))[0] != spelling:
            return first[1], row
    return ()


def distinct_ids(ids: Iterable[object]) -> frozenset[str]:
    """Collect the distinct ids, in their canonical spelling."""
    return frozenset(canonical_id(str(one)) for one in set(ids))


def column_ids(inputs: Inputs, name: str) -> frozenset[str]:
    """Give the ids in a column, or none if the rows have no such column."""
    table = table_of(inputs)
    if table is None or table.find(name) is None:
        return frozenset()
    return frozenset(canonical_ids((ids := table.column(name)).filter(~is_missing(ids)).unique()))


def number_units(ids: NDArray[Any]) -> NDArray[np.int64]:
    """Number the units from 0, in the order in which they first appear."""
    _, first_row, unit = np.unique(ids, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_row))[unit]


def one_per_row(values: Any, name: str, rows: int) -> NDArray[Any]:
    """Convert labels or ids to a flat array with one value for each row, and refuse missing ones."""
    array = as_array(values, name)
    if array.shape not in ((rows,), (rows, 1)):
        raise InputError(
            f"{name} has shape {array.shape}, but x has {rows} rows. Give one value for each row."
        )
    array = array.ravel()
    if array.dtype.kind not in "biufU":
        texts = [value.decode() if isinstance(value, bytes) else value for value in array.tolist()]
        absent = np.array([text is None or str(text) in ("nan", "<NA>", "NaT") for text in texts])
        array = np.array(texts if all(isinstance(text, int) for text in texts) else [str(t) for t in texts])
    else:
        absent = ~np.isfinite(array) if array.dtype.kind == "f" else np.zeros(rows, dtype=bool)
    if absent.any():
        raise InputError(f"{name}[{absent.argmax()}] is missing. Fill it in, or remove that row.")
    return array


def table_of(inputs: Inputs) -> Table | None:
    """Return the table that holds the rows or lists their images, if there is one."""
    table = inputs.listing if isinstance(inputs, ImageFiles) else inputs
    return table if isinstance(table, Table) else None


def take_inputs(inputs: Inputs, rows: NDArray[np.int64]) -> Inputs:
    return inputs[rows] if isinstance(inputs, np.ndarray) else inputs.take(rows)


def take_rows(data: Dataset, rows: NDArray[np.int64]) -> Dataset:
    """Select rows as a new dataset, with their units numbered again from 0."""
    inputs, units = take_inputs(data.inputs, rows), number_units(data.unit_of_row[rows])
    return replace(
        data,
        inputs=inputs,
        labels=data.labels[rows],
        unit_of_row=units,
        default_test=None,
        unit_ids=frozenset(),
        row_ids=None if data.row_ids is None else data.row_ids[rows],
        endings=data.endings and Endings._make(part[rows] for part in data.endings),
        joined_ids=(),
    )
