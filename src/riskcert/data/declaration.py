"""The schema file, in which a user declares the target, the classes, the unit and the columns."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from riskcert.data.files import read_text
from riskcert.data.schema import Column, Label
from riskcert.errors import InputError

_FILE_KEYS = ("target", "classes", "unit", "columns")
_COLUMN_KEYS = ("range", "log", "levels", "flag_missing")


@dataclass(frozen=True)
class Declaration:
    """What the user said about a table. None means that they left it open."""

    target: str | None = None
    classes: tuple[Label, ...] | None = None
    unit: str | None = None
    columns: tuple[Column, ...] | None = None
    ignore: tuple[str, ...] = ()


def read_declaration(path: Path) -> Declaration:
    """Read a TOML schema file."""
    try:
        content = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Correct that line.") from None
    _require_keys(str(path), content, _FILE_KEYS)
    for key in ("target", "unit"):
        if not isinstance(content.get(key, ""), str):
            raise InputError(f'{path}: {key} must be a column name in quotes, such as {key} = "name".')
    columns = content.get("columns")
    if columns is not None and not (isinstance(columns, dict) and columns):
        raise InputError(
            f"{path}: [columns] names no column. Add lines such as age = {{ range = [0, 100] }}."
        )
    return Declaration(
        target=content.get("target"),
        classes=_values(f"{path}: classes", content["classes"]) if "classes" in content else None,
        unit=content.get("unit"),
        columns=None if columns is None else tuple(_column(path, *item) for item in columns.items()),
    )


def _column(path: Path, name: str, entry: object) -> Column:
    place = f"{path}: column {name!r}"
    if not isinstance(entry, dict):
        raise InputError(f'{place} must be {{ range = [low, high] }}, {{ levels = ["a", "b"] }} or {{}}.')
    _require_keys(place, entry, _COLUMN_KEYS, hint=" Put a name that has a dot in quotes.")
    if "levels" in entry:
        entry = {**entry, "levels": tuple(map(str, _values(f"{place}: levels", entry["levels"])))}
    try:
        return Column(name=name, **entry)
    except ValidationError as error:
        fault = error.errors()[0]
        key = f"{fault['loc'][0]}: " if fault["loc"] else ""
        raise InputError(f"{place}: {key}{fault['msg'].removeprefix('Value error, ')}.") from None


def _values(place: str, values: object) -> tuple[Label, ...]:
    if not isinstance(values, list) or not values or any(isinstance(v, list | dict) for v in values):
        raise InputError(f'{place} must be a list such as ["no", "yes"].')
    return tuple(value if isinstance(value, int) else str(value) for value in values)


def _require_keys(place: str, content: dict[str, Any], known: tuple[str, ...], hint: str = "") -> None:
    for key in content:
        if key not in known:
            raise InputError(f"{place} has the unknown key {key!r}. Use one of: {', '.join(known)}.{hint}")
