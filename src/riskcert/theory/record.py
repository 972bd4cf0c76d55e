"""The base of every value that a certificate stores."""

from collections.abc import Sized
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Count = Annotated[int, Field(ge=0)]
PositiveCount = Annotated[int, Field(ge=1)]


class Record(BaseModel):
    """A stored value that is immutable, finite, and strict about unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def is_none(value: object) -> bool:
    """Tell a field that few runs have, so that the others need not store it."""
    return value is None


def is_empty(value: Sized) -> bool:
    """Tell the same of a tuple or a dict."""
    return not len(value)
