"""Arithmetic that is written down instead of done, so that it can be put into several languages."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

Value: TypeAlias = "Term | float"


@dataclass(frozen=True, eq=False)
class Term:
    """An operation on float64 values. An `input` has no arguments, and each language says how to read it.

    A language may evaluate both branches of a `where`, so neither may overflow or leave its domain.
    """

    operation: str
    arguments: tuple[Value, ...] = ()

    def __add__(self, other: Value) -> "Term":
        return Term("add", (self, other))

    def __sub__(self, other: Value) -> "Term":
        return Term("subtract", (self, other))

    def __mul__(self, other: Value) -> "Term":
        return Term("multiply", (self, other))

    def __truediv__(self, other: Value) -> "Term":
        return Term("divide", (self, other))

    def __gt__(self, other: Value) -> "Term":
        return Term("greater", (self, other))

    def equals(self, other: Value) -> "Term":
        return Term("equal", (self, other))


def apply(operation: str, *arguments: Value) -> Term:
    """Apply `log`, `exp`, `abs`, `max`, `min`, `or`, or `single`, which rounds to float32."""
    return Term(operation, arguments)


def where(condition: Term, then: Value, otherwise: Value) -> Term:
    return Term("where", (condition, then, otherwise))


def pick(place: Term, values: Iterable[float]) -> Term:
    return Term("pick", (place, *values))


def joined(operation: str, terms: Sequence[Term]) -> Term:
    """Combine terms in halves, since a database limits how deep an expression may be."""
    if (half := len(terms) // 2) == 0:
        return terms[0]
    return apply(operation, joined(operation, terms[:half]), joined(operation, terms[half:]))


def in_order(results: Iterable[Term]) -> list[Term]:
    """List every term that the results need, each after its arguments."""
    ordered: dict[Term, None] = {}
    waiting = [(term, False) for term in reversed(list(results))]
    while waiting:
        term, is_ready = waiting.pop()
        if is_ready:
            ordered[term] = None
        elif term not in ordered:
            waiting.append((term, True))
            waiting += [(one, False) for one in reversed(term.arguments) if isinstance(one, Term)]
    return list(ordered)
