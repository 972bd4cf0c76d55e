"""Options that say how a table is written, where the file cannot show it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypedDict

from riskcert.errors import InputError

DecimalMark = Literal["point", "comma"]
DateOrder = Literal["day-first", "month-first"]


class LayoutOptions(TypedDict, total=False):
    """A `Layout`, as keyword arguments."""

    sheet: str | int | None
    names: Sequence[str] | str | None
    decimal: DecimalMark | None
    dates: DateOrder | None
    encoding: str | None


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How a table is written.

    Args:
        sheet: A workbook's sheet, by name or by number from 1. By default, the one that has the columns.
        names: The column names of a table that has no header, in order, with commas between them.
        decimal: The decimal mark, if a number such as 1,234 leaves it open.
        dates: The order of a date such as 01/02/2024, if the table leaves it open.
        encoding: That of text which is not UTF-8 or UTF-16, such as cp1251 or shift_jis.
    """

    sheet: str | int | None = None
    names: Sequence[str] | str | None = None
    decimal: DecimalMark | None = None
    dates: DateOrder | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        for name, known in (("decimal", ("point", "comma")), ("dates", ("day-first", "month-first"))):
            if getattr(self, name) not in (None, *known):
                raise InputError(f"{name} is {getattr(self, name)!r}. Use {known[0]!r} or {known[1]!r}.")
        try:
            "a".encode("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, TypeError, ValueError):
            raise InputError(f"encoding is {self.encoding!r}. Name one such as cp1252 or cp1251.") from None
        if not isinstance(self.sheet, str | int | None):
            raise InputError(f"sheet is {self.sheet!r}. Give its name, or its number from 1.")
        are_texts = isinstance(self.names, Sequence) and all(isinstance(name, str) for name in self.names)
        if self.names is not None and not (are_texts and self.names):
            raise InputError(f"names is {self.names!r}. List every column's name as text, in order.")

    @property
    def column_names(self) -> tuple[str, ...] | None:
        names = self.names.split(",") if isinstance(self.names, str) else self.names
        return None if names is None else tuple(name.strip() for name in names)

    def over(self, other: "Layout") -> "Layout":
        """Merge two layouts, taking from `other` what this one leaves open."""
        return replace(other, **{name: value for name, value in vars(self).items() if value is not None})
