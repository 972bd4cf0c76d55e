"""Figures as text. A bound is rounded to its safe side."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from fractions import Fraction
from typing import NamedTuple, Self

from riskcert.theory.rounding import float_above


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


def bound_percent(bound: float) -> str:
    """Format a bound as a percentage, rounded up."""
    places = Decimal("0.01") if bound < 0.1 else Decimal("0.1")
    return f"{(Decimal(bound) * 100).quantize(places, ROUND_CEILING)}%"


def least_percent(error_bound: float) -> str:
    """Format the accuracy that an error bound implies as a percentage, rounded down."""
    return f"{100 - Decimal(bound_percent(error_bound).removesuffix('%'))}%"


def lower_percent(bound: float) -> str:
    """Format a lower bound as a percentage, rounded down."""
    return least_percent(float_above(1 - Fraction(bound)))


def lower_decimal(bound: float) -> str:
    """Format a lower bound to three places, rounded down."""
    return str(Decimal(bound).quantize(Decimal("0.001"), ROUND_FLOOR))


def rounded_up(value: float, digits: int) -> str:
    """Format a number to `digits` significant digits, rounded up."""
    return f"{Context(prec=digits, rounding=ROUND_CEILING).create_decimal(repr(value)).normalize():f}"


def epsilon_text(epsilon: float) -> str:
    return rounded_up(epsilon, 4)


def percent(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.2%}" if abs(rate) < 0.1 else f"{rate:.1%}"


def confidence_percent(confidence: float) -> str:
    """Format a confidence as a percentage: exact or, if it has many digits, rounded down."""
    percentage = Decimal(repr(confidence)) * 100
    places = Decimal(10) ** (min((100 - percentage).adjusted(), 0) - 2)
    return f"{percentage.quantize(places, ROUND_FLOOR).normalize():f}%"
