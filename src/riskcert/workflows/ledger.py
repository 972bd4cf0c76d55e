"""One privacy budget for a data set, across runs. Never imports torch."""

import datetime
import hashlib
import secrets
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, ValidationError

from riskcert.data.dataset import Dataset
from riskcert.data.files import PathLike, is_path, read_bytes
from riskcert.data.hashing import fingerprint
from riskcert.data.images import ImageFiles
from riskcert.data.tables.table import Table
from riskcert.data.units import Indices
from riskcert.errors import InputError, require_number
from riskcert.theory.certificate.spending import UNNAMED_UNITS, exact_sum
from riskcert.theory.privacy.calibration import require_budget
from riskcert.theory.record import Record
from riskcert.workflows.runs.store import locked, require_free_file, write_file


class Charge(Record):
    """One run's entry in a ledger."""

    id: str
    time: str
    note: str
    unit: str
    epsilon: float = Field(gt=0)
    delta: float = Field(ge=0)
    grouping: str | None = Field(default=None, description="A hash of which rows make up each unit.")


class _Book(Record):
    format_version: Literal[1]
    epsilon: float = Field(gt=0)
    delta: float = Field(gt=0)
    charges: tuple[Charge, ...]
    vouched: tuple[Literal["same-units"], ...] | None = None


class PrivacyBudget(NamedTuple):
    epsilon: float
    delta: float


class Cost(NamedTuple):
    """What a run spends. `grouping` tells apart units whose name does not define them, such as clients."""

    budget: PrivacyBudget
    unit: str
    note: str
    grouping: str | None = None

    @classmethod
    def of(cls, epsilon: float, delta: float, data: Dataset, note: str) -> Self:
        unit = data.schema.unit or "row"
        grouping = grouping_of(data, data.unit_of_row) if unit in UNNAMED_UNITS else None
        return cls(PrivacyBudget(float(epsilon), float(delta)), unit, note, grouping)


class Ledger:
    """A file of charges under a cap. Epsilons and deltas add, which holds however each run was chosen.

    Args:
        path: An existing ledger's file. `Ledger.create` starts one.

    Raises:
        InputError: If the file is missing or damaged, or is no ledger.
    """

    def __init__(self, path: PathLike) -> None:
        if not is_path(path):
            raise InputError(f"ledger is {path!r}. Give the path of a ledger file.")
        self._path = Path(path).resolve()
        self._read()

    @classmethod
    def create(cls, path: PathLike, *, epsilon: float, delta: float) -> Self:
        """Start a ledger. An existing file is never replaced, since that would forget what was spent.

        Args:
            path: The file to write.
            epsilon: The most that all runs' epsilons may add up to.
            delta: The most that their deltas may add up to.

        Returns:
            The new ledger, with no charges.

        Raises:
            InputError: If the file exists or cannot be written, or the cap is out of range.
        """
        require_budget(epsilon, delta)
        require_free_file(file := Path(path).resolve(), force=True, kind="a ledger")
        with locked(file):
            if file.exists():
                raise InputError(f"{path} already exists, and a ledger's cap cannot change. Use it as it is.")
            book = _Book(format_version=1, epsilon=epsilon, delta=delta, charges=())
            write_file(file, _as_json(book), force=False)
        return cls(file)

    @property
    def cap(self) -> PrivacyBudget:
        """The most epsilon and delta that the charges may add up to."""
        book = self._read()
        return PrivacyBudget(book.epsilon, book.delta)

    @property
    def charges(self) -> tuple[Charge, ...]:
        """Each charge so far, oldest first."""
        return self._read().charges

    @property
    def spent(self) -> PrivacyBudget:
        """The sums of the charges' epsilons and deltas."""
        return _sum(self.charges)

    @property
    def vouched(self) -> tuple[str, ...]:
        """The owner's statements, on which the total rests."""
        return self._read().vouched or ()

    def vouch(self, statement: Literal["same-units"]) -> None:
        """Record a statement of the data's owner, which the ledger cannot check. It is never withdrawn.

        Args:
            statement: `same-units` says that in every run the unit ids, or the column of clients, stand for
                the same people or clients, although the runs' rows differ.

        Raises:
            InputError: If the statement is unknown, or the file cannot be written.
        """
        if statement != "same-units":
            raise InputError(f"A ledger knows no statement {statement!r}. Give 'same-units'.")
        with locked(self._path):
            self._write(self._read().model_copy(update={"vouched": (statement,)}))

    def charge(self, epsilon: float, delta: float, *, unit: str = "row", note: str = "") -> None:
        """Record a cost on the disk, or refuse it. Call it before the work.

        Args:
            epsilon: The epsilon that the work will spend.
            delta: The delta that it will spend.
            unit: What the guarantee protects. All of a ledger's charges must have the same.
            note: What the charge is for.

        Raises:
            InputError: If the total would pass the cap, or the unit is not that of the earlier charges.
        """
        budget = PrivacyBudget(
            require_number("epsilon", epsilon, 0, 1e6, strict=True), require_number("delta", delta, 0, 1)
        )
        charge(self, Cost(budget, str(unit), str(note)))

    def _write(self, book: _Book) -> None:
        write_file(self._path, _as_json(book), force=True, kind="a ledger")

    def _read(self) -> _Book:
        if not self._path.exists():
            raise InputError(
                f"There is no ledger at {self._path}. Check the path, or start one with `riskcert ledger "
                "FILE --epsilon E --delta D` (Ledger.create in Python)."
            )
        try:
            return _Book.model_validate_json(read_bytes(self._path), strict=True)
        except ValidationError:
            raise InputError(
                f"{self._path} is damaged, is from a newer riskcert, or is no ledger, so what was spent is "
                "unknown. Restore it, or upgrade."
            ) from None


def grouping_of(data: Dataset, unit_of_row: Indices, column: str = "") -> str:
    """Hash which rows make up each unit, whatever their order. Any `column` that names the units follows."""
    rows: Iterable[bytes]
    if isinstance(data.inputs, Table):
        cells = data.inputs.cells
        rows = (repr(row).encode() for row in cells.select(sorted(cells.columns)).iter_rows())
    elif isinstance(data.inputs, ImageFiles):
        rows = data.inputs.digests
    else:
        rows = (row.tobytes() for row in data.inputs)
    hashes = np.frombuffer(b"".join(hashlib.blake2b(row, digest_size=8).digest() for row in rows), "<u8")
    sums = np.zeros(unit_of_row.max() + 1, np.uint64)
    np.add.at(sums, unit_of_row, hashes)
    return f"{fingerprint(np.sort(sums))[:16]}:{column}"


def require_room(ledger: Ledger, cost: Cost) -> None:
    """Refuse now what a charge would be refused for."""
    _require_room(ledger._read(), cost, ledger._path)


def charge(
    ledger: Ledger,
    cost: Cost,
    receipts: Collection[str] = (),
    keep: Callable[[list[str]], None] = lambda receipts: None,
) -> None:
    """Pay, unless one of the `receipts` shows that it is paid.

    A receipt works once, so a copy of a checkpoint that has since moved on is charged again. `keep` is handed
    the present receipt and the next before the ledger changes, so that a crash between the two loses nothing.
    """
    key = secrets.token_hex(8)
    with locked(ledger._path):
        book = ledger._read()
        paid = [c for c in book.charges if c.id in receipts and (c.epsilon, c.delta) == cost.budget]
        if paid:
            charges = [c.model_copy(update={"id": key}) if c is paid[0] else c for c in book.charges]
        else:
            _require_room(book, cost, ledger._path)
            now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
            named: dict[str, Any] = {"note": cost.note, "unit": cost.unit, "grouping": cost.grouping}
            charges = [*book.charges, Charge(id=key, time=now, **named, **cost.budget._asdict())]
        keep([*(c.id for c in paid[:1]), key])
        ledger._write(book.model_copy(update={"charges": tuple(charges)}))


def _as_json(book: _Book) -> bytes:
    return book.model_dump_json(indent=2, exclude_none=True).encode() + b"\n"


def _require_room(book: _Book, cost: Cost, path: Path) -> None:
    """Refuse a cost that is not known to add to the others, or passes the cap."""
    if book.charges and book.charges[0].unit.casefold() != cost.unit.casefold():
        raise InputError(
            f"{path} counts privacy for each {book.charges[0].unit}, and this run for each {cost.unit}. "
            "Those do not add: use the same unit. A private run counts rows if the schema lists its id in "
            "unique_ids."
        )
    rows, _, column = (cost.grouping or "").partition(":")
    # Collect the columns that named the units of charges for other rows: None if a charge has no grouping.
    earlier = (charge.grouping.partition(":") if charge.grouping else None for charge in book.charges)
    others = {None if parts is None else parts[2] for parts in earlier if parts is None or parts[0] != rows}
    if cost.unit == "client" and rows and others - {None, column or None}:
        raise InputError(
            f"{path} counts privacy for clients that hold other rows than this run's do. Those do not add: "
            "give every run the same clients, by one column or by the same ids, and do not deal them at "
            "random."
        )
    if (total := _sum([*book.charges, cost.budget])).epsilon > book.epsilon or total.delta > book.delta:
        left = _sum([book, *(PrivacyBudget(-charge.epsilon, -charge.delta) for charge in book.charges)])
        raise InputError(
            f"This run needs epsilon {cost.budget.epsilon:g} and delta {cost.budget.delta:g}, but {path} has "
            f"{left.epsilon:g} and {left.delta:g} left. Ask for no more than that."
        )
    if others and cost.grouping is not None and not book.vouched:
        raise InputError(
            f"{path} cannot confirm that its earlier runs had the same units ({cost.unit!r}) as this one, "
            "and costs for different units do not add. If they stand for the same people in every run, "
            "record that with `riskcert ledger FILE --vouch same-units` (Ledger.vouch in Python). If not, "
            "group the rows as the earlier runs did."
        )


def open_ledger(ledger: "PathLike | Ledger | None", *, is_private: bool) -> Ledger | None:
    """Open the ledger, if one is given. Refuse it for a run that claims no privacy."""
    if ledger is not None and not is_private:
        raise InputError(
            "A run that is not private, or has insecure noise, would spend more than any cap. Make it "
            "private, or leave out the ledger."
        )
    return ledger if ledger is None or isinstance(ledger, Ledger) else Ledger(ledger)


def _sum(budgets: Sequence[PrivacyBudget | Charge | _Book]) -> PrivacyBudget:
    return PrivacyBudget(
        float(exact_sum(b.epsilon for b in budgets)), float(exact_sum(b.delta for b in budgets))
    )
