"""Figures as text. A bound is rounded to its safe side."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from fractions import Fraction
from typing import NamedTuple, Self

from riskcert.theory.rounding import float_above

# No cell of an estimate describes fewer people than this.
LEAST_PEOPLE = 10
_IS_EARLIER = ContextVar("earlier rounding", default=False)


class Marked(str):
    """Text whose figures `check` compares with the certificate. A page marks it by the name `claim`."""

    claim: str

    def __new__(cls, claim: str, text: str) -> Self:
        marked = super().__new__(cls, text)
        marked.claim = claim
        return marked


class TextTable(NamedTuple):
    headings: tuple[str, ...]
    rows: list[tuple[str, ...]]


@contextmanager
def earlier_rounding() -> Iterator[None]:
    """Format bounds as some stored pages have them: with two places for an error of less than 10%."""
    token = _IS_EARLIER.set(True)
    try:
        yield
    finally:
        _IS_EARLIER.reset(token)


def bound_percent(bound: float) -> str:
    """Format a bound as a percentage, rounded up to one place. A bound above 0 is never shown as 0."""
    places = Decimal("0.01") if _IS_EARLIER.get() and bound < 0.1 else Decimal("0.1")
    return f"{(Decimal(bound) * 100).quantize(places, ROUND_CEILING)}%"


def least_percent(error_bound: float) -> str:
    """Format the accuracy that an error bound implies as a percentage, rounded down."""
    return f"{100 - Decimal(bound_percent(error_bound).removesuffix('%'))}%"


def lower_percent(bound: float) -> str:
    """Format a lower bound as a percentage, rounded down from the decimal that the certificate stores.

    >>> lower_percent(0.95), lower_percent(0.99999), lower_percent(-0.0001)
    ('95.0%', '99.9%', '-0.1%')
    """
    if _IS_EARLIER.get():
        return least_percent(float_above(1 - Fraction(bound)))
    return f"{(Decimal(str(bound)) * 100).quantize(Decimal('0.1'), ROUND_FLOOR):z}%"


def lower_decimal(bound: float) -> str:
    """Format a lower bound to three places, rounded down."""
    return str(Decimal(bound).quantize(Decimal("0.001"), ROUND_FLOOR))


def rounded_up(value: float, digits: int) -> str:
    """Format a number to `digits` significant digits, rounded up."""
    return f"{Context(prec=digits, rounding=ROUND_CEILING).create_decimal(repr(value)).normalize():f}"


def epsilon_text(epsilon: float) -> str:
    return rounded_up(epsilon, 4)


def percent(rate: float | None) -> str:
    """Format an estimate to one place, so that "a few" reads as neither none nor all.

    >>> percent(0), percent(0.0004), percent(0.05), percent(0.9996), percent(-0.0001)
    ('0.0%', '<0.1%', '5.0%', '>99.9%', '0.0%')
    """
    if rate is None:
        return "-"
    return "<0.1%" if 0 < rate < 0.0005 else ">99.9%" if 0.9995 <= rate < 1 else f"{rate:z.1%}"


def decimal(figure: float | None) -> str:
    return "-" if figure is None else f"{figure:z.3f}"


def confidence_percent(confidence: float) -> str:
    """Format a confidence as a percentage: exact or, if it has many digits, rounded down."""
    percentage = Decimal(repr(confidence)) * 100
    places = Decimal(10) ** (min((100 - percentage).adjusted(), 0) - 2)
    return f"{percentage.quantize(places, ROUND_FLOOR).normalize():f}%"
