"""What a private run needs of its data: that all which it publishes about the data's form is public."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from riskcert.data.dataset import Dataset
from riskcert.data.doubts import is_plain_id
from riskcert.data.schema import TableInputs
from riskcert.data.tables import Table
from riskcert.errors import InputError


def require_public_schema(data: Dataset) -> None:
    if not isinstance(form := data.schema.inputs, TableInputs):
        return
    lacking = [f"column {column.name!r}" for column in form.columns if not column.declared]
    lacking += [] if data.schema.classes_declared else ["the classes"]
    if lacking:
        more = f" and {len(lacking) - 3} more" if len(lacking) > 3 else ""
        raise InputError(
            f"A private run cannot learn ranges, levels or classes from the data, and no schema declares "
            f"{', '.join(lacking[:3])}{more}. Declare them from the codebook, and pass --schema FILE "
            "(schema= in Python). `riskcert schema` drafts one."
        )


def public_doubts(data: Dataset) -> Iterator[str]:
    """Doubts that follow from the column names alone, and so reveal nothing."""
    if isinstance(data.inputs, Table) and data.schema.unit is None:
        for name in filter(is_person_id, data.inputs.cells.columns):
            yield (
                f"Column {name!r} is named like an id. If one person has several rows, this run protects "
                f"only single rows and its bounds are void: pass --unit {name} (unit= in Python)."
            )


def is_person_id(name: str) -> bool:
    return is_plain_id(name) and not name.casefold().startswith(("unnamed", "index", "row"))


def require_other_rows(test: NDArray[Any], private: NDArray[Any]) -> None:
    """A guard against a slip. Where few rows are distinct, a public one equals a private one by chance."""
    tested, own = (Counter(hash(row.tobytes()) for row in rows) for rows in (test, private))
    if tested == own or (tested <= own and len(own) > 0.9 * len(private)):
        raise InputError(
            "The test data is the private data, or a part of it, and its exact error would be published. "
            "Leave it out."
        )
