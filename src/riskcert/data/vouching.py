"""What an owner vouches for, to settle a finding that the data alone cannot. The certificate records each."""

from collections.abc import Collection, Iterable, Sequence

from riskcert.errors import InputError

Vouch = str | Sequence[str]

# A statement that ends in a colon is followed by a column's name.
EQUAL_ROWS = "equal-rows"
NOT_A_PERSON = "not-a-person:"
KNOWN_BEFOREHAND = "known-beforehand:"


def statements(vouch: Vouch, known: Collection[str]) -> tuple[str, ...]:
    """List the statements in `vouch`, each once, and refuse any that is not of a `known` kind."""
    given = [vouch] if isinstance(vouch, str) or not isinstance(vouch, Iterable) else list(vouch)
    for statement in given:
        kind, colon, column = str(statement).partition(":")
        if kind + colon not in known or (colon and not column):
            listed = ", ".join(kind + "COL" * kind.endswith(":") for kind in known)
            raise InputError(f"vouch has {statement!r}. Here it takes: {listed}.")
    return tuple(dict.fromkeys(given))
