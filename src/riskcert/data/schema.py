"""What a model reads and what it predicts, and whether the user declared it or it was learnt."""

import math
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Label = bool | int | float | str


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Column(_Frozen):
    """A number with a range, or a category with levels. With neither, it is still to be learnt."""

    name: str
    range: tuple[float, float] | None = None
    log: bool = False
    levels: tuple[str, ...] | None = None
    flag_missing: bool = True
    learnt: bool = False

    @property
    def declared(self) -> bool:
        return not self.learnt and (self.range is not None or self.levels is not None)

    @model_validator(mode="after")
    def _require_sensible(self) -> Self:
        if self.range is not None and self.levels is not None:
            raise ValueError("give a range or levels, not both")
        if self.range is not None and not 0 < self.range[1] - self.range[0] < math.inf:
            raise ValueError("write the range as [low, high], with low below high")
        if self.log and (self.range is None or self.range[0] <= 0):
            raise ValueError("log = true needs a range that starts above 0")
        if self.levels is not None and len(set(self.levels)) < len(self.levels):
            raise ValueError("list each level once")
        return self


class TableInputs(_Frozen):
    """Named columns. Others in the table are not used."""

    kind: Literal["table"] = "table"
    columns: tuple[Column, ...]


class ArrayInputs(_Frozen):
    """One array a row. `pixels` are bytes from an image file, divided by 255; the rest is used as given."""

    kind: Literal["array"] = "array"
    shape: tuple[int, ...]
    values: Literal["real", "integer", "pixels"]
    names: tuple[str, ...] | None = None  # of the columns, if the array came as a data frame


class Schema(_Frozen):
    """The inputs, the classes, and what joins rows into units."""

    inputs: Annotated[TableInputs | ArrayInputs, Field(discriminator="kind")]
    target: str | None
    classes: tuple[Label, ...]
    classes_declared: bool
    unit: str | None

    @property
    def needs_learning(self) -> bool:
        """Whether a fit must learn preprocessing. What an earlier run learnt is never taken as declared."""
        return isinstance(self.inputs, TableInputs) and not all(c.declared for c in self.inputs.columns)
