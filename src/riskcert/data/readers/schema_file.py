"""The schema file, in which a user declares the target, the classes, the unit and the columns."""

import datetime
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from riskcert.data.files import read_toml
from riskcert.data.follow_up import follow_up_of
from riskcert.data.schema import Column, FollowUp, Label
from riskcert.data.tables.cells import Aliases, answer
from riskcert.data.tables.dates import days_of
from riskcert.data.tables.layout import Layout
from riskcert.data.vouching import OF_LABELLED_ROWS, statements
from riskcert.errors import InputError

_LAYOUT_KEYS = ("sheet", "names", "decimal", "dates", "encoding")
_FILE_KEYS = (
    "target",
    "classes",
    "unit",
    "time",
    "horizon",
    "competing",
    "unique_ids",
    "exact_ids",
    "vouch",
    "columns",
    "aliases",
    "confirmed",
    "classes_from_data",
    *_LAYOUT_KEYS,
)
_COLUMN_KEYS = (
    "range",
    "log",
    "levels",
    "aliases",
    "missing",
    "censored",
    "unit",
    "flag_missing",
    "from_data",
)


@dataclass(frozen=True)
class Declaration:
    """What the user said about a table. None means that they left it open.

    A value that was taken from the data and is not confirmed is left open too, and named in `unconfirmed`.
    """

    target: str | None = None
    classes: tuple[Label, ...] | None = None
    unit: str | None = None
    columns: tuple[Column, ...] | None = None
    ignore: tuple[str, ...] = ()
    class_aliases: Aliases = ()
    layout: Layout = field(default_factory=Layout)
    unconfirmed: tuple[str, ...] = ()
    unique_ids: tuple[str, ...] = ()
    exact_ids: bool = False
    vouched: tuple[str, ...] = ()
    follow_up: FollowUp | None = None

    @property
    def named_columns(self) -> tuple[str, ...]:
        names = (self.target, self.unit, *self.ignore, *(column.name for column in self.columns or ()))
        return tuple(name for name in names if name is not None)


def read_declaration(path: Path) -> Declaration:
    """Read a TOML schema file."""
    content = read_toml(path)
    _require_keys(str(path), content, _FILE_KEYS)
    for key in ("target", "unit", "time"):
        if not isinstance(content.get(key, ""), str):
            raise InputError(f'{path}: {key} must be a column name in quotes, such as {key} = "name".')
    entries = content.get("columns")
    if entries is not None and not (isinstance(entries, dict) and entries):
        raise InputError(
            f"{path}: [columns] names no column. Add lines such as age = {{ range = [0, 100] }}."
        )
    confirmed = _flag(str(path), content, "confirmed")
    classes = _values(f"{path}: classes", content["classes"]) if "classes" in content else None
    unconfirmed = ["the classes"] if _flag(str(path), content, "classes_from_data") and not confirmed else []
    classes = None if unconfirmed else classes
    columns = []
    for name, entry in (entries or {}).items():
        place = f"{path}: column {name!r}"
        columns.append(_column(place, name, entry))
        if _flag(place, entry, "from_data") and not confirmed:
            unconfirmed.append(f"column {name!r}")
            with explained(place):
                columns[-1] = _unconfirmed(columns[-1])
    return Declaration(
        target=content.get("target"),
        classes=classes,
        unit=content.get("unit"),
        columns=tuple(columns) or None,
        class_aliases=_aliases(str(path), content),
        layout=Layout(**{key: content[key] for key in _LAYOUT_KEYS if key in content}),
        unconfirmed=tuple(unconfirmed),
        vouched=statements(content.get("vouch", ()), OF_LABELLED_ROWS),
        follow_up=follow_up_of(content.get("time"), content.get("horizon"), content.get("competing", ())),
        exact_ids=_flag(str(path), content, "exact_ids"),
        unique_ids=_texts(f"{path}: unique_ids", content["unique_ids"]) if content.get("unique_ids") else (),
    )


@contextmanager
def explained(place: str) -> Iterator[None]:
    """Turn a schema's validation error into an `InputError` that names `place`."""
    try:
        yield
    except ValidationError as error:
        fault = error.errors()[0]
        key = f"{fault['loc'][0]}: " if fault["loc"] else ""
        raise InputError(f"{place}: {key}{fault['msg'].removeprefix('Value error, ')}.") from None


def _column(place: str, name: str, entry: object) -> Column:
    if not isinstance(entry, dict):
        raise InputError(f'{place} must be {{ range = [low, high] }}, {{ levels = ["a", "b"] }} or {{}}.')
    _require_keys(place, entry, _COLUMN_KEYS, hint=" Put a name that has a dot in quotes.")
    given: dict[str, Any] = {key: value for key, value in entry.items() if key != "from_data"}
    given["aliases"] = _aliases(place, entry)
    for key in ("levels", "missing"):
        if key in entry:
            given[key] = _texts(f"{place}: {key}", entry[key])
    ends = entry.get("range")
    if isinstance(ends, list) and ends and all(isinstance(end, datetime.date) for end in ends):
        given |= {"range": tuple(map(days_of, ends)), "date": True}
    with explained(place):
        return Column(name=name, **given)


def _unconfirmed(column: Column) -> Column:
    """Leave a column to be learnt. One that lists numbers as its levels is learnt as a category."""
    is_coded = any(level[:1].isdigit() and answer(level) is None for level in column.levels or ())
    return column.as_written(aliases=column.aliases, is_category=is_coded)


def _aliases(place: str, content: dict[str, Any]) -> Aliases:
    if not isinstance(aliases := content.get("aliases", {}), dict):
        raise InputError(f'{place}: aliases must list other spellings, as in aliases = {{ M = ["male"] }}.')
    return tuple(
        (alias, value)
        for value, others in aliases.items()
        for alias in _texts(f"{place}: the aliases of {value!r}", others)
    )


def _flag(place: str, content: dict[str, Any], key: str) -> bool:
    if not isinstance(value := content.get(key, False), bool):
        raise InputError(f"{place}: {key} is {value!r}. Write true or false, with no quotes.")
    return value


def _values(place: str, values: object) -> tuple[Label, ...]:
    if not isinstance(values, list) or not values or any(isinstance(v, list | dict) for v in values):
        raise InputError(f'{place} must be a list such as ["no", "yes"].')
    return tuple(value if isinstance(value, int) else str(value) for value in values)


def _texts(place: str, values: object) -> tuple[str, ...]:
    return tuple(map(str, _values(place, values)))


def _require_keys(place: str, content: dict[str, Any], known: tuple[str, ...], hint: str = "") -> None:
    for key in content:
        if key not in known:
            raise InputError(f"{place} has the unknown key {key!r}. Use one of: {', '.join(known)}.{hint}")
