"""What an owner vouches for, to settle a finding that the data alone cannot. The certificate records each."""

import shlex
from collections.abc import Collection, Iterable, Sequence

from riskcert.data.tables.table import Table
from riskcert.errors import InputError

Vouch = str | Sequence[str]

# A statement that ends in a colon is followed by a column's name.
EQUAL_ROWS = "equal-rows"
NOT_A_PERSON = "not-a-person:"
KNOWN_BEFOREHAND = "known-beforehand:"
REAL_VALUES = "real-values:"
OTHER_PEOPLE = "other-people"

OF_ARRAYS = (EQUAL_ROWS, REAL_VALUES)
OF_LABELLED_ROWS = (EQUAL_ROWS, NOT_A_PERSON, KNOWN_BEFOREHAND, REAL_VALUES)


def option(kind: str, column: str = "") -> str:
    """Write the option that makes a statement, for a message."""
    return f"--vouch {shlex.quote(kind + column)} (vouch= in Python)"


def statements(vouch: Vouch, known: Collection[str]) -> tuple[str, ...]:
    """List the statements in `vouch`, each once, and refuse any that is not of a `known` kind."""
    given = [vouch] if isinstance(vouch, str) or not isinstance(vouch, Iterable) else list(vouch)
    for statement in given:
        kind, colon, column = str(statement).partition(":")
        if kind + colon not in known or (colon and not column):
            listed = ", ".join(kind + "COL" * kind.endswith(":") for kind in known)
            raise InputError(f"vouch has {statement!r}. Here it takes: {listed}.")
    return tuple(dict.fromkeys(given))


def as_in_table(vouched: Iterable[str], table: Table) -> tuple[str, ...]:
    """Spell each statement's column as the table does, and refuse one that it lacks."""
    parts = (statement.partition(":") for statement in vouched)
    return tuple(kind + colon + (column and table.column(column).name) for kind, colon, column in parts)
