"""Privacy guarantees: the mechanisms that ran, and the neighbours that they protect."""

from fractions import Fraction
from typing import Annotated, Literal, TypeVar

import numpy as np
from pydantic import Field

from riskcert.errors import InputError, require_number
from riskcert.theory.accounting import Relation, Steps, gaussian_epsilon
from riskcert.theory.record import PositiveCount, Record
from riskcert.theory.rounding import float_above


class GaussianSteps(Record):
    """Sums over Poisson-sampled units, each clipped to C, with noise of deviation `noise_multiplier` x C."""

    kind: Literal["gaussian-steps"] = "gaussian-steps"
    noise_multiplier: float = Field(gt=0)
    steps: PositiveCount
    sample_rate: float = Field(default=1.0, gt=0, le=1)


class PureMechanism(Record):
    """Any mechanism that is epsilon-DP with no delta."""

    kind: Literal["pure"] = "pure"
    epsilon: float = Field(ge=0)


Mechanism = Annotated[GaussianSteps | PureMechanism, Field(discriminator="kind")]
Kind = TypeVar("Kind", GaussianSteps, PureMechanism)


class Guarantee(Record):
    """Differential privacy for one relation and one unit. `+` composes two that agree on both."""

    relation: Relation
    unit: str
    mechanisms: tuple[Mechanism, ...]

    def __add__(self, other: "Guarantee") -> "Guarantee":
        if (self.relation, self.unit) != (other.relation, other.unit):
            raise InputError(
                f"A {self.relation} guarantee for each {self.unit} cannot be added to a {other.relation} "
                f"one for each {other.unit}. State both for the same relation and unit."
            )
        return self.model_copy(update={"mechanisms": self.mechanisms + other.mechanisms})

    def epsilon(self, delta: float) -> float:
        """An epsilon that holds at `delta`. Pure mechanisms add theirs to that of the Gaussian steps."""
        delta = require_number("delta", delta, 0, 1)
        pure = float_above(sum((Fraction(m.epsilon) for m in self._of(PureMechanism)), Fraction()))
        parts = [Steps(m.noise_multiplier, m.sample_rate, m.steps) for m in self._of(GaussianSteps)]
        return pure * (1 + 1e-9) + gaussian_epsilon(parts, delta, self.relation) if parts else pure

    def resembles(self, other: "Guarantee") -> bool:
        """Whether the two differ only as two machines' calibrations of the same Gaussian steps may."""
        own, others = (
            np.array([(m.noise_multiplier, m.sample_rate, m.steps) for m in g._of(GaussianSteps)])
            for g in (self, other)
        )
        return own.shape == others.shape and np.allclose(own, others, rtol=1e-5, atol=0)

    def rho(self) -> float:
        """A slope for the Renyi curve: the divergence at order a is at most a x rho, both ways."""
        if self._of(PureMechanism):
            raise InputError("Only Gaussian steps have a straight Renyi curve. Use epsilon(delta).")
        # Replacing a unit moves a clipped sum by up to 2 C; zeroing it, by C.
        sensitivity = 2 if self.relation == "replace-one" else 1
        slopes = (m.steps / (2 * Fraction(m.noise_multiplier) ** 2) for m in self._of(GaussianSteps))
        return float_above(sensitivity**2 * sum(slopes, Fraction()))

    def _of(self, kind: type[Kind]) -> list[Kind]:
        return [mechanism for mechanism in self.mechanisms if isinstance(mechanism, kind)]
