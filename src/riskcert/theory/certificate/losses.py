"""Named losses. Routes bound each on a scale from 0 to 1, and a claim states it in its own units."""

from fractions import Fraction

from pydantic import Field

from riskcert.errors import InputError
from riskcert.theory.record import Record
from riskcert.theory.rounding import float_above, float_below


class LossRange(Record):
    """A named loss, and the range that it was declared to have."""

    name: str
    low: float
    high: float

    def above(self, part: float) -> float:
        """Convert a part of the range to the loss's own units, rounded up."""
        return float_above(self._at(part))

    def below(self, part: float) -> float:
        return float_below(self._at(part))

    def _at(self, part: float) -> Fraction:
        if not self.low < self.high:
            raise InputError(f"The loss {self.name!r} has no range.")
        return Fraction(self.low) + Fraction(part) * (Fraction(self.high) - Fraction(self.low))


class MeanClaim(Record):
    """A bound on a loss's mean over new units, and its mean on the units behind the bound."""

    bound: float
    measured: float = Field(description="It has noise in a private run.")

    def in_units(self, loss: LossRange) -> "MeanClaim":
        return MeanClaim(bound=loss.above(self.bound), measured=loss.above(self.measured))


class LossClaim(MeanClaim, LossRange):
    """The same for a named loss, in its own units."""

    @property
    def vacuous(self) -> bool:
        """Whether any model would meet the bound."""
        return self.bound >= self.high
