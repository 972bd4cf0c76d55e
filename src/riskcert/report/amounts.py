"""A run's errors as text: percentages or, under named losses, numbers in a loss's own units."""

from decimal import ROUND_CEILING, ROUND_HALF_EVEN, Decimal

from riskcert.theory.certificate.claims import Claims
from riskcert.theory.certificate.evidence import EarlierRun
from riskcert.theory.certificate.losses import LossRange
from riskcert.theory.figures import bound_percent, percent


def in_units(loss: LossRange, value: float, rounding: str = ROUND_CEILING) -> str:
    """Format a value of a loss to a ten-thousandth of its range or finer, by default rounded up."""
    places = Decimal(1).scaleb(min(Decimal(repr(loss.high - loss.low)).adjusted() - 4, 0))
    return f"{Decimal(value).quantize(places, rounding):f}"


def bound(claims: Claims | EarlierRun, value: float) -> str:
    return in_units(claims.losses[0], value) if claims.losses else bound_percent(value)


def measured(claims: Claims, value: float | None) -> str:
    return (
        in_units(claims.losses[0], value, ROUND_HALF_EVEN)
        if claims.losses and value is not None
        else percent(value)
    )
