"""Limits on the size of the data. Each is checked before the memory that it guards is allocated."""

from riskcert.errors import InputError

LEAST_UNITS = 20

MOST = {
    "rows": 100_000_000,
    "columns": 100_000,
    "cells": 1_000_000_000,
    "encoded numbers": 4_000_000_000,
    "classes": 1000,
    "levels": 10_000,
    "pixels": 100_000_000,
    "bytes": 8 * 2**30,
}
# Real data compresses by less than this ratio. A decompression bomb compresses by more.
ALWAYS_UNPACKED, _MOST_RATIO = 256 * 2**20, 300


def require_at_most(what: str, count: int, owner: object, fix: str) -> None:
    if count > MOST[what]:
        raise InputError(f"{owner} has {count:,} {what}, above the limit of {MOST[what]:,}. {fix}")


def require_table_size(owner: object, rows: int, columns: int) -> None:
    require_at_most("columns", columns, owner, "Keep only those that the model needs.")
    require_at_most("rows", rows, owner, "Take a random sample of the units.")
    require_at_most("cells", rows * columns, owner, "Delete the rows and columns that are not needed.")


def require_unpacked_size(owner: object, unpacked: int, packed: int) -> None:
    """Refuse a compressed file that unpacks to too many bytes, or to too many times its size."""
    require_at_most("bytes", unpacked, f"{owner}, unpacked,", "Take a random sample of the units.")
    if unpacked > max(ALWAYS_UNPACKED, _MOST_RATIO * packed):
        raise InputError(
            f"{owner} unpacks to more than the limit of {_MOST_RATIO} times its size. If you trust it, give "
            "it uncompressed."
        )
