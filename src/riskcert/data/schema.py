"""The schema: what a model reads and predicts, and whether the user declared it or it was learnt."""

import math
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from riskcert.data import limits
from riskcert.data.tables.cells import Aliases, canonical

Label = bool | int | float | str


def _require_aliases(aliases: Aliases, values: tuple[str, ...], what: str) -> None:
    meanings = {canonical(value): value for value in values}
    for alias, value in aliases:
        if value not in values:
            raise ValueError(f"aliases names {value!r}: list it among confirmed {what}")
        if meanings.setdefault(canonical(alias), value) != value:
            raise ValueError(
                f"{alias!r} stands for both {meanings[canonical(alias)]!r} and {value!r}: keep one"
            )


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """Fill in the fields added since a pickle was made: an estimator's `public` may hold a schema."""
        defaults = {name: field.default for name, field in type(self).model_fields.items()}
        super().__setstate__(state | {"__dict__": defaults | state["__dict__"]})


class Column(_Frozen):
    """An input column: a number with a range, or a category with levels. With neither, it is to be learnt."""

    name: str
    range: tuple[float, float] | None = None
    log: bool = False
    date: bool = False  # the range is then in days since 1970
    levels: tuple[str, ...] | None = None
    aliases: Aliases = ()
    flag_missing: bool = True
    is_category: bool = False  # its source says so, so it is learnt as levels even if they are numbers
    learnt: bool = False
    missing: tuple[str, ...] = ()  # its own codes for a missing value
    censored: bool = False  # a cell such as >90 is read as its limit
    unit: str | None = Field(default=None, min_length=1)  # of measurement, which a cell may repeat
    encoding: Literal[1, 2] = 1  # see `data.encoding`. A new run sets 2, and a stored one keeps its own

    @property
    def declared(self) -> bool:
        return not self.learnt and (self.range is not None or self.levels is not None)

    def as_written(self, **others: Any) -> "Column":
        """Make a column whose cells are written as this one's are, with no range or levels but `others`."""
        return Column(
            **self.model_dump(include={"name", "flag_missing", "missing", "censored", "unit"}) | others
        )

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
        if len(self.levels or ()) > limits.MOST["levels"]:
            raise ValueError(f"it has more than the limit of {limits.MOST['levels']:,} levels: group them")
        if both := set(map(canonical, self.missing)).intersection(map(canonical, self.levels or ())):
            raise ValueError(f"{min(both)!r} is both a level and missing: keep one")
        _require_aliases(self.aliases, self.levels or (), "levels")
        return self


class TableInputs(_Frozen):
    """Inputs that are named columns of a table. Its other columns are not used."""

    kind: Literal["table"] = "table"
    columns: tuple[Column, ...]
    names: tuple[str, ...] | None = None  # of all the columns, for a file that has no header
    had_decimal_commas: bool = False  # so 1.234 in a new file is not taken for granted
    fields: ClassVar[None] = None


class TensorForm(_Frozen):
    """One tensor of a module's inputs: its key or place, its shape in a row, and its type."""

    name: str | int | None
    shape: tuple[int, ...]
    dtype: str


class ArrayInputs(_Frozen):
    """Inputs that are one array a row.

    `pixels` are bytes from an image file, divided by 255. Other values are used as given. With `fields`, a
    row is several named arrays, flattened and joined. `tensors` go to a module as they are, and need not have
    one shape.
    """

    kind: Literal["array"] = "array"
    shape: tuple[int, ...]
    values: Literal["real", "integer", "pixels", "tensors"]
    names: tuple[str, ...] | None = None  # of the columns, if the array came as a data frame
    paths: str | None = None  # the column, if a table listed the image files
    fields: tuple[TensorForm, ...] | None = None
    columns: ClassVar[tuple[Column, ...]] = ()


class FollowUp(_Frozen):
    """The column of each row's time, the horizon, and the labels of the `event` and of competing ones.

    Any other label means that the row was censored. A declaration has no `event` until a fit names it.
    """

    time: str
    horizon: float = Field(gt=0)
    competing: tuple[str, ...] = ()
    event: str | None = None


class Schema(_Frozen):
    """A description of a model's inputs, its classes, and what joins rows into units.

    Get one from `Dataset.schema`. To declare one, give `riskcert.read` a TOML file as `schema`.

    Attributes:
        inputs: A table's input columns with their ranges or levels, or an array's shape and kind of values.
        target: The name of the column or array that holds the labels, if one was named.
        classes: The labels, in the order of the model's outputs.
        classes_declared: Whether the user listed the classes. If not, they were read from the data.
        unit: The name of what says whose row each is, such as a column. None if each row is its own unit.
        class_aliases: Pairs of another spelling of a label and the class that it stands for.
        exact_ids: Whether ids that are written differently, such as `07` and `7`, are different people.
        follow_up: For an outcome in time, its column and horizon. The classes are then those by the horizon.

    Examples:
        >>> import riskcert
        >>> schema = riskcert.read({"age": [60, 71], "ill": ["no", "yes"]}, target="ill").schema
        >>> schema.target, schema.classes, schema.needs_learning
        ('ill', ('no', 'yes'), True)
    """

    inputs: Annotated[TableInputs | ArrayInputs, Field(discriminator="kind")]
    target: str | None
    classes: tuple[Label, ...]
    classes_declared: bool
    unit: str | None
    class_aliases: Aliases = ()
    exact_ids: bool = False
    follow_up: FollowUp | None = None

    @model_validator(mode="after")
    def _require_sensible(self) -> Self:
        _require_aliases(self.class_aliases, tuple(map(str, self.classes)), "classes")
        return self

    @property
    def takes_tensors(self) -> bool:
        """Whether the model is a module that the user trained, on rows that riskcert does not encode."""
        return isinstance(self.inputs, ArrayInputs) and self.inputs.values == "tensors"

    @property
    def needs_learning(self) -> bool:
        """Whether a fit must learn preprocessing. What an earlier run learnt is never taken as declared."""
        return not all(column.declared for column in self.inputs.columns)


def with_inputs(schema: Schema, **changes: Any) -> Schema:
    """Copy a schema, with changes to the description of its inputs."""
    return schema.model_copy(update={"inputs": schema.inputs.model_copy(update=changes)})


class ColumnProfile(_Frozen):
    """Round limits beyond a column's numbers, and how many rows had a value that the model does not know."""

    extent: tuple[float, float] | None
    doubtful: int = Field(ge=0)


class Profile(_Frozen):
    """What the certified table was like, to compare new rows with. A private run keeps none."""

    rows: int = Field(ge=1)
    columns: dict[str, ColumnProfile]
