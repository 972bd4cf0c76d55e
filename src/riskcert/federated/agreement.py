"""Agree on one schema for data that is in several places."""

from pathlib import Path

from riskcert.data.checks.screening import refuse_follow_up
from riskcert.data.dataset import Dataset
from riskcert.data.images import ImageFiles
from riskcert.data.learning import for_new_run
from riskcert.data.readers.schema_file import explained, read_declaration
from riskcert.data.schema import ArrayInputs, Column, Schema, TableInputs
from riskcert.data.tables.cells import plain_text
from riskcert.errors import InputError


def declared_schema(path: Path) -> Schema:
    """Build a schema from a schema file alone, which must then leave nothing open."""
    declared = read_declaration(path)
    refuse_follow_up(declared.follow_up)
    lacking = {
        "the target": declared.target is None,
        "the classes": len(set(map(str, declared.classes or ()))) < max(2, len(declared.classes or ())),
        "the columns": declared.columns is None,
        **{f"column {column.name!r}": not column.declared for column in declared.columns or ()},
    }
    if parts := [part for part, lacks in lacking.items() if lacks]:
        raise InputError(
            f"{path} does not declare and confirm {parts[0]}, and there is no data here to learn from. "
            "Declare the target, two or more classes, and each column's range or levels."
        )
    with explained(str(path)):
        schema = Schema(
            inputs=TableInputs(columns=declared.columns or ()),
            target=declared.target,
            classes=declared.classes or (),
            classes_declared=True,
            unit=declared.unit,
            class_aliases=declared.class_aliases,
        )
    return for_new_run(schema, declared.columns or ())


def agreed_schema(data: Dataset, shared: Schema) -> Schema:
    """Return the schema by which to encode this data, if it and the shared one encode every row alike."""
    local = data.schema
    refuse_follow_up(local.follow_up)
    if plain_text(local.unit or "") != plain_text(shared.unit or ""):
        raise _differ(
            f"the unit, which is {local.unit or 'a row'!r} here and {shared.unit or 'a row'!r} there"
        )
    if isinstance(local.inputs, TableInputs) and isinstance(shared.inputs, TableInputs):
        places = {plain_text(column.name): place for place, column in enumerate(shared.inputs.columns)}
        columns = sorted(local.inputs.columns, key=lambda column: places.get(plain_text(column.name), -1))
        local = for_new_run(local, columns)
    elif isinstance(shared.inputs, ArrayInputs) and isinstance(local.inputs, ArrayInputs):
        # Image files are resized as they are read, and a member need not have every class.
        form = shared.inputs.shape if isinstance(data.inputs, ImageFiles) else local.inputs.shape
        local = shared.model_copy(update={"inputs": local.inputs.model_copy(update={"shape": form})})
    require_same_encoding(local, shared)
    return local


def require_same_encoding(local: Schema, shared: Schema) -> None:
    """Refuse two schemas that would encode a row differently, and name the first difference."""
    if list(map(str, local.classes)) != list(map(str, shared.classes)):
        raise _differ(
            f"the classes of {local.target!r}: {list(local.classes)} here, {list(shared.classes)} there"
        )
    if isinstance(local.inputs, ArrayInputs) and isinstance(shared.inputs, ArrayInputs):
        forms = [f"{form.values} {form.shape}" for form in (local.inputs, shared.inputs)]
        if forms[0] != forms[1]:
            raise _differ(f"the inputs, which are {forms[0]} here and {forms[1]} there")
        return
    if not (isinstance(local.inputs, TableInputs) and isinstance(shared.inputs, TableInputs)):
        raise _differ("the kind of data: one is a table, and the other is not")
    if plain_text(local.target or "") != plain_text(shared.target or ""):
        raise _differ(f"the target column, which is {local.target!r} here and {shared.target!r} there")
    here, there = ({plain_text(c.name): c for c in form.columns} for form in (local.inputs, shared.inputs))
    for key, column in (here | there).items():
        if (actual := _described(here.get(key))) != (wanted := _described(there.get(key))):
            raise _differ(f"column {column.name!r}, which is {actual} here and {wanted} there")
    for first, second in zip(here, there, strict=True):
        if first != second:
            raise _differ(f"the place of column {here[first].name!r}")


def _described(column: Column | None) -> str:
    if column is None:
        return "absent"
    stated = column.model_dump(
        include={"range", "log", "date", "levels", "flag_missing", "censored", "unit"}, exclude_defaults=True
    )
    # The saved model reads every site's rows by the one list of aliases, and of missing codes.
    stated |= {"missing": sorted(column.missing)} if column.missing else {}
    stated |= {"aliases": dict(sorted(column.aliases))} if column.aliases else {}
    lines = (f"{key} = {list(value) if isinstance(value, tuple) else value}" for key, value in stated.items())
    return "{" + ", ".join(lines) + "}"


def _differ(part: str) -> InputError:
    return InputError(f"The schemas differ in {part}. Give everyone the same schema file.")
