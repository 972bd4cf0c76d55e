"""Refuse data that is called public, or new, but comes from a run's own data.

Test data and PATE's public rows are used with no noise, and a validation needs units that the model never
saw. These are guards against a slip, and no proof that two sets are apart. Rows of a coarse table are often
equal by chance, so equal rows are counted against chance.
"""

import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from riskcert.data.checks.ids import id_columns, letters
from riskcert.data.dataset import Dataset, Inputs, column_ids, labels_under, table_of
from riskcert.data.encoding import encoded_parts
from riskcert.data.hashing import hashed_bytes
from riskcert.data.schema import Schema
from riskcert.data.tables import cells
from riskcert.data.units import Indices, Units
from riskcert.data.vouching import OTHER_PEOPLE, option
from riskcert.errors import InputError

# Each test refuses two independent samples of one population at most this often.
_FALSE_ALARM = 1e-5
# The part of the smaller set from which an overlap is no longer a few repeated entries.
_SUBSTANTIAL = 0.03
ID_TRACES = ("unit_hashes", "id_hashes")


def require_other_units(private: frozenset[str], public: frozenset[str], role: str) -> None:
    """Refuse public data that shares a unit id with the private data."""
    if shared := private & public:
        raise InputError(
            f"The {role} data shares {len(shared):,} unit ids with the private data, such as "
            f"{min(shared)!r}, and would be used with no privacy. Give other people's rows or, if these are "
            "other people, other ids."
        )


def require_other_rows(private: Dataset, public: Dataset | Inputs, schema: Schema, role: str) -> None:
    """Refuse public data that has more of the private data's rows than chance explains.

    Rows are compared as the model reads them and, if `public` has labels, with those too.
    """
    private_rows = _row_hashes(private.inputs, schema)
    public_rows = _row_hashes(public.inputs if isinstance(public, Dataset) else public, schema)
    pairs = [(private_rows, public_rows)]
    if isinstance(public, Dataset):
        public_labels = labels_under(public, schema.classes, schema.class_aliases)
        pairs.append((private_rows + private.labels, public_rows + public_labels))
    if any(_overlaps(*pair, private.unit_of_row) for pair in pairs):
        raise InputError(
            f"The {role} data is the private data, or has more of its rows than chance explains, and would "
            "be used with no privacy. Give other rows."
        )


def _row_hashes(inputs: Inputs, schema: Schema) -> Indices:
    # Adding 0 makes the two zeros one.
    parts = (part.astype(np.float32) + np.float32(0) for part in encoded_parts(inputs, schema))
    return np.array([hash(row.tobytes()) for part in parts for row in part], np.int64)


def _overlaps(private_rows: Indices, public_rows: Indices, unit_of_row: Indices) -> bool:
    """Test whether two sets of row hashes share more than chance explains."""
    kinds, places = np.unique(np.concatenate([private_rows, public_rows]), return_inverse=True)
    private_places, public_places = np.split(places, [len(private_rows)])
    private, public = (np.bincount(part, minlength=len(kinds)) for part in (private_places, public_places))
    owners = np.bincount(np.unique([private_places, unit_of_row], axis=1)[0], minlength=len(kinds))
    is_part = (public <= private).all() and np.count_nonzero(private) > 0.9 * len(private_rows)
    is_same = (private == public).all()
    return bool(is_part or is_same or _too_even(private, public) or _has_rare_rows(owners, public))


def _too_even(private: Indices, public: Indices) -> bool:
    """Test whether equal rows are shared between the sets more evenly than a random split would share them.

    The overlap is the sum, over distinct rows, of the smaller count. Chernoff's bound gives its chance.
    """
    overlap, smaller = int(np.minimum(private, public).sum()), int(min(private.sum(), public.sum()))
    part, tilts = smaller / (private.sum() + public.sum()), np.geomspace(1e-3, 50, 60)
    expected, log_chances = 0.0, -tilts * overlap
    for copies, kinds in zip(*np.unique(private + public, return_counts=True), strict=True):
        split = np.arange(copies + 1)
        shared, log_masses = np.minimum(split, copies - split), _log_binomial(split, copies, part)
        expected += kinds * float(np.exp(log_masses) @ shared)
        log_chances += kinds * np.array([special.logsumexp(log_masses + tilt * shared) for tilt in tilts])
    # A split that is stratified on a few coarse columns is as even, but neither half holds the other.
    if overlap < smaller and np.abs(private - public).max() <= 2 and smaller > 3 * len(private):
        return False
    is_substantial = overlap == smaller or overlap - expected > _SUBSTANTIAL * smaller / 2
    return is_substantial and log_chances.min() < math.log(_FALSE_ALARM)


def _has_rare_rows(owners: Indices, public: Indices) -> bool:
    """Test whether many public rows are some private unit's, where hardly any two units share a row.

    A unit's own copies of a row would hide this from `_too_even`.
    """
    chance = (owners[owners > 1].sum() + 10) / owners.sum()
    distinct, shared = np.count_nonzero(public), np.count_nonzero(public * owners)
    is_substantial = shared > (chance + _SUBSTANTIAL) * distinct
    return bool(
        chance < 0.1 and is_substantial and special.bdtrc(shared - 1, distinct, chance) < _FALSE_ALARM
    )


def _log_binomial(counts: Indices, trials: int, chance: float) -> NDArray[np.float64]:
    ways = -special.betaln(counts + 1, trials - counts + 1) - math.log(trials + 1)
    return np.asarray(ways + counts * math.log(chance) + (trials - counts) * math.log1p(-chance))


def traces_of(
    data: Dataset, units: Units | None, key: bytes, earlier_rows: int | None = None
) -> dict[str, NDArray[Any]]:
    """Hash a run's people and its encoded rows under a key, so that `validate` can know them again.

    The hashes are sorted, and cover no label.
    """
    traces: dict[str, NDArray[Any]] = {"trace_key": np.frombuffer(key, np.uint8)}
    for name, ids in zip(ID_TRACES, (data.unit_ids, _named_ids(data, earlier_rows)), strict=True):
        if ids:
            traces[name] = _hashed((one.encode() for one in ids), key)
    if units is not None:
        traces["input_hashes"] = _hashed(map(hashed_bytes, units.inputs), key)
    return traces


def seen_before(
    data: Dataset, units: Units | None, traces: Mapping[str, NDArray[Any]], rows: int | None
) -> Iterator[str]:
    """Give a finding if new data has people or rows that are in a run's traces. The run had `rows` rows."""
    new = traces_of(data, units, traces.get("trace_key", np.zeros(0)).tobytes(), rows)
    shared = max(len(np.intersect1d(new.get(name, ()), traces.get(name, ()))) for name in ID_TRACES)
    if shared and OTHER_PEOPLE not in data.vouched:
        yield (
            f"{shared:,} of these ids are those of the run's own people. "
            "Leave out all their rows or, if these are other people who are numbered alike, pass "
            f"{option(OTHER_PEOPLE)}."
        )
    if units is not None and "input_hashes" in traces:
        yield from seen_rows(traces["input_hashes"], new["input_hashes"])
    if units is not None and "row_hashes" in traces:  # a stored run's, which cover the label and have no key
        pairs = zip(units.inputs, units.labels.tolist(), strict=True)
        labelled = (hashed_bytes(row).tobytes() + label.to_bytes(4) for row, label in pairs)
        yield from seen_rows(traces["row_hashes"], _hashed(labelled, b""))


def _named_ids(data: Dataset, earlier_rows: int | None) -> set[str]:
    """Collect the ids in the columns that may hold them, each after its kind."""
    if (table := table_of(data.inputs)) is None:
        return set()
    columns = id_columns(data)
    if earlier_rows not in (None, len(table)):
        # An `id` that counts 1, 2, 3 in a file of another length is a row number, and names nobody.
        numbers = {name: cells.to_numbers(table.column(name)) for name in columns if letters(name) == "id"}
        for name in (name for name, ids in numbers.items() if ids[0] <= 1 and (np.diff(ids) == 1).all()):
            del columns[name]
    return {f"{kind}:{one}" for name, kind in columns.items() for one in column_ids(table, name)}


def _hashed(values: Iterable[bytes | memoryview], key: bytes) -> NDArray[np.uint64]:
    digests = (hashlib.blake2b(value, digest_size=8, key=key).digest() for value in values)
    return np.sort(np.frombuffer(b"".join(digests), "<u8"))


def seen_rows(earlier: NDArray[np.uint64], new: NDArray[np.uint64]) -> Iterator[str]:
    """Give a finding if more `new` row hashes are among a run's `earlier` ones than chance explains."""
    if _overlaps(earlier.view(np.int64), new.view(np.int64), np.arange(len(earlier))):
        yield (
            f"{np.isin(new, earlier).sum():,} of these {len(new):,} rows are the run's own, so the model has "
            "seen them. Give only units that it has never seen."
        )
