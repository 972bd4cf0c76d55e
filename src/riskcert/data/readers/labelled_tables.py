"""A Dataset from a table and what the user declared about it."""

import re
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from riskcert.data import limits
from riskcert.data.checks.ids import is_plain_id
from riskcert.data.dataset import Dataset, Inputs, column_ids, units_in
from riskcert.data.measurements import as_declared
from riskcert.data.readers.schema_file import Declaration, explained
from riskcert.data.schema import ArrayInputs, Column, Label, Schema, TableInputs, with_inputs
from riskcert.data.tables import cells
from riskcert.data.tables.table import Table
from riskcert.data.value_labels import with_non_answers
from riskcert.data.vouching import as_in_table
from riskcert.errors import InputError


def table_dataset(table: Table, declared: Declaration) -> Dataset:
    """Build a dataset from a table. The input columns stay as text until a fit encodes them."""
    target, unit = _roles(table, declared)
    columns = _input_columns(table, declared, target.name, unit)
    has_commas = declared.layout.decimal == "comma"
    form = TableInputs(columns=columns, names=declared.layout.column_names, had_decimal_commas=has_commas)
    table = as_declared(table, declared.columns or ())
    if declared.classes:  # a target with value labels is read as its codes, if the classes list those
        table = table.coded_as(target.name, list(map(str, declared.classes)))
    return labelled(table, declared, table, form)


def new_table_dataset(table: Table, declared: Declaration) -> Dataset:
    """Build a dataset for a new run, whose schema also takes the codes that the file labels non-answers."""
    data = table_dataset(table, declared)
    if not table.codebooks:
        return data
    assert isinstance(data.inputs, Table)
    columns = tuple(with_non_answers(data.inputs, column) for column in data.schema.inputs.columns)
    return replace(
        data, schema=with_inputs(data.schema, columns=columns), inputs=as_declared(data.inputs, columns)
    )


def labelled(table: Table, declared: Declaration, inputs: Inputs, form: TableInputs | ArrayInputs) -> Dataset:
    """Build a dataset of `inputs`, with the labels and the units that the table gives them."""
    target, unit = _roles(table, declared)
    classes = declared.classes or _occurring_classes(table, target)
    texts = tuple(map(str, classes))
    if len(set(texts)) < len(texts):
        raise InputError(f"The schema's classes are {list(classes)}. List each class once.")
    with explained("The schema"):
        schema = Schema(
            inputs=form,
            target=target.name,
            classes=classes,
            classes_declared=declared.classes is not None,
            unit=unit,
            class_aliases=declared.class_aliases,
            exact_ids=declared.exact_ids,
            follow_up=declared.follow_up,
        )
    labels = read_labels(table, target.name, texts, declared.class_aliases)
    units = np.arange(len(table)) if unit is None else units_in(table, unit, exact=declared.exact_ids)
    return Dataset(
        schema,
        inputs,
        labels,
        units,
        layout=declared.layout,
        unconfirmed=declared.unconfirmed,
        unit_ids=frozenset() if unit is None else column_ids(table, unit),
        ignored_columns=tuple(c for c in declared.columns or () if c not in form.columns),
        unique_ids=tuple(
            _unique_id(table, name, exact=declared.exact_ids)
            for name in declared.unique_ids
            if unit is None and table.find(name)
        ),
        lists_columns=declared.columns is not None,
        vouched=as_in_table(declared.vouched, table),
    )


def _unique_id(table: Table, name: str, *, exact: bool) -> str:
    """Confirm that a column has a different id in every row, and return its name."""
    units = units_in(table, name, exact=exact)
    if (repeated := np.bincount(units)[units] > 1).any():
        raise InputError(
            f"{table.describe_first(name, repeated)}, as another row does, but the schema lists it in "
            f'unique_ids. If one person has several rows, write unit = "{name}" in place of that.'
        )
    return table.column(name).name


def _roles(table: Table, declared: Declaration) -> tuple[pl.Series, str | None]:
    """Find the target's column, and the name of the unit's."""
    if declared.target is None:
        raise InputError(
            f"{table.source} needs a target. Name the column to predict with --target COL (target= in "
            "Python), or in a schema file."
        )
    target = table.column(declared.target)
    unit = None if declared.unit is None else table.column(declared.unit).name
    if unit == target.name:
        raise InputError(f"{unit!r} is both the target and the unit. The unit column holds a person's id.")
    _require_header(table, target)
    return target, unit


def _require_header(table: Table, target: pl.Series) -> None:
    names = table.cells.columns
    if not (target == target.name).any() or names == [str(place) for place in range(len(names))]:
        return
    numeric = ~np.isnan(cells.to_numbers(pl.Series(names)))
    if (numeric | [(column == column.name).any() for column in table.cells]).mean() > 0.5:
        raise InputError(
            f"The column names of {table.source} look like data: {target.name!r} is also one of that "
            "column's values. Have the header only once or, if there is none, list the columns with --names."
        )


def _occurring_classes(table: Table, target: pl.Series) -> tuple[Label, ...]:
    """List the classes that occur in the target.

    Labels keep the type that they had in memory. A file's are integers if they all are whole numbers.
    """
    if (spellings := target.n_unique()) > 10 * limits.MOST["classes"]:
        fix = "Name a target that holds categories."
        limits.require_at_most("classes", spellings, f"Column {target.name!r}", fix)
    texts = cells.in_natural_order(cells.distinct_values(target))
    if (column := table.originals.get(target.name)) is not None and texts:
        originals = list(column)
        typed = np.array([originals[(target == text).arg_max() or 0] for text in texts])
        return tuple(typed.tolist()) if typed.dtype.kind in "biuf" and np.isfinite(typed).all() else texts
    wholes = [re.fullmatch(r"(0|-?[1-9][0-9]{0,15})([.,]00?)?", text) for text in texts]
    return tuple(int(whole[1]) for whole in wholes if whole) if all(wholes) else texts


def _input_columns(table: Table, declared: Declaration, target: str, unit: str | None) -> tuple[Column, ...]:
    ignored = {table.find(name) or table.column(name).name for name in declared.ignore}
    # In order of name, so that the order of the file's columns changes nothing.
    named = declared.columns or tuple(
        Column(name=name, is_category=_is_category(table, name))
        for name in sorted(table.cells.columns, key=cells.plain_text)
        if name not in (target, unit, *table.from_index) and not is_plain_id(name)
    )
    columns = tuple(column for column in named if table.find(column.name) not in ignored)
    if not columns:
        raise InputError(f"{table.source} has no column to predict from. Add at least one input column.")
    for column in columns:
        if (name := table.column(column.name).name) in (target, unit):
            role = "target" if name == target else "unit"
            raise InputError(f"{name!r} is the {role}, so it cannot be an input. Remove it from [columns].")
    return columns


def _is_category(table: Table, name: str) -> bool:
    if name in table.codebooks:
        return table.codebooks[name].is_applied
    return str(getattr(table.originals.get(name), "dtype", "")).lower().startswith(("categor", "enum"))


def read_labels(
    table: Table, name: str, classes: tuple[str, ...], aliases: cells.Aliases = (), *, fix: str | None = None
) -> NDArray[np.int64]:
    """Read a column as indices into `classes`, and refuse missing, unknown or ambiguous labels."""
    labels = cells.to_codes(table.column(name), classes, aliases)
    if (labels == cells.MISSING).any():
        cell = table.describe_first(name, labels == cells.MISSING)
        raise InputError(f"{cell}. " + (fix or "Every row needs a label: fill it in, or remove the row."))
    if (labels == cells.UNKNOWN).any():
        cell = table.describe_first(name, labels == cells.UNKNOWN)
        raise InputError(
            f"{cell}, which is not one of the classes {list(classes)}. "
            + (fix or "Correct the label, or list it in the classes or their aliases.")
        )
    if len(set(map(cells.canonical, classes))) < len(classes):
        for text in table.column(name).unique(maintain_order=True):
            if len(alike := cells.alike_values(text, classes, aliases)) > 1:
                cell = table.describe_first(name, (table.column(name) == text).to_numpy())
                raise InputError(
                    f"{cell}, which could be any of the classes {alike}. Write it as one of them."
                )
    return labels
