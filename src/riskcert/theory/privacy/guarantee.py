"""Privacy guarantees: the mechanisms that ran, and the neighbours that they protect."""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import Annotated, Literal, TypeVar, assert_never

import numpy as np
from pydantic import Field

from riskcert.errors import InputError, require_number
from riskcert.theory.privacy.accounting import (
    ORDERS,
    Curve,
    Relation,
    Steps,
    best_of_curve,
    curve_epsilon,
    gaussian_epsilon,
    pure_curve,
    renyi_curve,
)
from riskcert.theory.privacy.check_ins import check_in_epsilon, check_in_rho
from riskcert.theory.privacy.correlation import MOST_STEPS, Correlation
from riskcert.theory.privacy.smooth_sensitivity import release_cost
from riskcert.theory.record import PositiveCount, Record
from riskcert.theory.rounding import float_above, float_below


class GaussianSteps(Record):
    """Sums over Poisson-sampled units, each clipped to C, with noise of deviation `noise_multiplier` x C."""

    kind: Literal["gaussian-steps"] = "gaussian-steps"
    noise_multiplier: float = Field(gt=0)
    steps: PositiveCount
    sample_rate: float = Field(default=1.0, gt=0, le=1)

    def as_steps(self) -> Steps:
        return Steps(self.noise_multiplier, self.sample_rate, self.steps)


class CorrelatedSteps(Record):
    """Sums over fixed batches in turn. The noise is made of draws of deviation `noise_multiplier` x C."""

    kind: Literal["correlated-steps"] = "correlated-steps"
    noise_multiplier: float = Field(gt=0)
    steps: PositiveCount = Field(le=MOST_STEPS)
    batches: PositiveCount = Field(description="A unit is in one step of every so many.")
    correlation: Correlation
    keeps_order: bool = Field(default=False, description="Whether batches follow the data's own order.")

    def as_steps(self) -> Steps:
        """Express the whole run as one Gaussian mechanism, with no sampling."""
        squared = self.correlation.squared_sensitivity(self.steps, self.batches)
        return Steps(self.noise_multiplier / math.sqrt(squared * (1 + 1e-9)), 1.0, 1)


ClippedSteps = GaussianSteps | CorrelatedSteps


class CheckIns(Record):
    """With `probability`, a unit asks for one secret slot. Each slot publishes one pure local randomiser."""

    kind: Literal["check-ins"] = "check-ins"
    local_epsilon: float = Field(gt=0, le=50)
    probability: float = Field(gt=0, le=1)
    slots: PositiveCount


class PureMechanism(Record):
    """Any mechanism that is epsilon-DP with no delta, run `repeats` times."""

    kind: Literal["pure"] = "pure"
    epsilon: float = Field(ge=0)
    repeats: PositiveCount = 1


class ApproximateMechanism(Record):
    """A mechanism of which only one (epsilon, delta) is known."""

    kind: Literal["approximate"] = "approximate"
    epsilon: float = Field(ge=0)
    delta: float = Field(gt=0, lt=1)


class SmoothRelease(Record):
    """A value plus Gaussian noise of `sigma` times its `beta`-smooth sensitivity."""

    kind: Literal["smooth"] = "smooth"
    beta: float = Field(gt=0, lt=1)
    sigma: float = Field(gt=0)


class BestOf(Record):
    """The best of a geometric number of trials. In each, a unit meets the mechanisms of one of `trials`."""

    kind: Literal["best-of"] = "best-of"
    mean: float = Field(ge=1, le=1e6)
    trials: tuple[tuple["Mechanism", ...], ...] = Field(min_length=1)


Mechanism = Annotated[
    ClippedSteps | CheckIns | PureMechanism | ApproximateMechanism | SmoothRelease | BestOf,
    Field(discriminator="kind"),
]
Kind = TypeVar("Kind", bound=Record)


def keeps_order(mechanisms: Iterable[Mechanism]) -> bool:
    """Say whether any mechanism, or any trial of a search, takes its batches in the data's own order."""
    return any(
        any(map(keeps_order, m.trials)) if isinstance(m, BestOf) else getattr(m, "keeps_order", False)
        for m in mechanisms
    )


def curve_of_all(mechanisms: Iterable[Mechanism]) -> Curve:
    """Compute the Renyi curve of the mechanisms' composition, under zero-out."""
    return sum(map(_curve, mechanisms), np.zeros(len(ORDERS)))


def _curve(mechanism: Mechanism) -> Curve:
    match mechanism:
        case GaussianSteps() | CorrelatedSteps():
            return renyi_curve(mechanism.as_steps())
        case CheckIns():
            rho = check_in_rho(mechanism.local_epsilon, mechanism.probability, mechanism.slots)
            return pure_curve(mechanism.local_epsilon).clip(max=np.array(ORDERS) * rho)
        case PureMechanism():
            return mechanism.repeats * pure_curve(mechanism.epsilon)
        case SmoothRelease():
            return np.array([release_cost(order, mechanism.beta, mechanism.sigma) for order in ORDERS])
        case BestOf():
            return best_of_curve(np.max(list(map(curve_of_all, mechanism.trials)), 0), mechanism.mean, 1)
        case ApproximateMechanism():
            return np.full(len(ORDERS), np.inf)
    assert_never(mechanism)


class Guarantee(Record):
    """Differential privacy for one relation and one unit. `+` composes two that agree on both."""

    relation: Relation
    unit: str
    mechanisms: tuple[Mechanism, ...]

    def __add__(self, other: "Guarantee") -> "Guarantee":
        """Compose two guarantees whose mechanisms ran on the same units.

        Args:
            other: A guarantee for the same relation and unit.

        Returns:
            A guarantee with the mechanisms of both.

        Raises:
            InputError: If the relations or the units differ.
        """
        if (self.relation, self.unit) != (other.relation, other.unit):
            raise InputError(
                f"A {self.relation} guarantee for each {self.unit} cannot be added to a {other.relation} "
                f"one for each {other.unit}. State both for the same relation and unit."
            )
        return self.model_copy(update={"mechanisms": self.mechanisms + other.mechanisms})

    def epsilon(self, delta: float) -> float:
        """Compute an epsilon that holds at `delta` for all the mechanisms together.

        It is the lesser of the sum of each kind's own epsilon and, under zero-out, the epsilon of the summed
        Renyi curves.

        Args:
            delta: The delta at which epsilon is stated, in [0, 1].

        Returns:
            An upper limit on epsilon. It is infinite if no finite one is known at this delta.

        Raises:
            InputError: If `delta` is outside [0, 1], or a mechanism is outside the accountant's range.
        """
        approximate = self._of(ApproximateMechanism)
        delta = float_below(
            Fraction(require_number("delta", delta, 0, 1)) - sum(Fraction(m.delta) for m in approximate)
        )
        if delta < 0:
            return math.inf
        added = [Fraction(m.epsilon) for m in approximate]
        pure = [Fraction(m.epsilon) * m.repeats for m in self._of(PureMechanism)]
        parts, windows = self._clipped_steps(), self._of(CheckIns)
        if len(self.mechanisms) == len(windows) == 1:
            local, probability, slots = windows[0].local_epsilon, windows[0].probability, windows[0].slots
            return min(local, check_in_epsilon(local, probability, slots, delta))
        pure += [Fraction(window.local_epsilon) for window in windows]
        # Any kind that is not added up here goes to `_curve`, so that none can be left out of the cost.
        summed = ClippedSteps | CheckIns | PureMechanism | ApproximateMechanism
        least, needs_curves = math.inf, not all(isinstance(m, summed) for m in self.mechanisms)
        if not needs_curves:
            least = float_above(sum(added + pure, Fraction()))
            least = least * (1 + 1e-9) + gaussian_epsilon(parts, delta, self.relation) if parts else least
        if self.relation == "zero-out" and (
            needs_curves or windows or any(m.repeats > 1 for m in self._of(PureMechanism))
        ):
            curve = curve_of_all(m for m in self.mechanisms if not isinstance(m, ApproximateMechanism))
            least = min(least, float_above(sum(added, Fraction())) + curve_epsilon(curve, delta))
        return least

    def resembles(self, other: "Guarantee") -> bool:
        """Say whether two guarantees have the same Gaussian steps, as nearly as two machines calibrate them.

        Other mechanisms, the relation and the unit are not compared.

        Args:
            other: The guarantee to compare with.

        Returns:
            Whether the noise multipliers, sample rates and numbers of steps agree to a relative 1e-5.
        """
        steps, others = np.array(self._clipped_steps()), np.array(other._clipped_steps())
        return steps.shape == others.shape and np.allclose(steps, others, rtol=1e-5, atol=0)

    def rho(self) -> float:
        """Compute a slope for the Renyi curve of Gaussian steps.

        Returns:
            A rho such that the divergence at order a is at most a x rho, in both directions.

        Raises:
            InputError: If any mechanism is not Gaussian steps.
        """
        if len(parts := self._clipped_steps()) < len(self.mechanisms):
            raise InputError("Only Gaussian steps have a straight Renyi curve. Use epsilon(delta).")
        # Replacing a unit moves a clipped sum by up to 2 C; zeroing it, by C.
        sensitivity = 2 if self.relation == "replace-one" else 1
        slopes = (m.steps / (2 * Fraction(m.noise_multiplier) ** 2) for m in parts)
        return float_above(sensitivity**2 * sum(slopes, Fraction()))

    def _clipped_steps(self) -> list[Steps]:
        return [m.as_steps() for m in self.mechanisms if isinstance(m, ClippedSteps)]

    def _of(self, kind: type[Kind]) -> list[Kind]:
        return [mechanism for mechanism in self.mechanisms if isinstance(mechanism, kind)]


def zero_out(unit: str, *mechanisms: Mechanism | None) -> Guarantee:
    """State what mechanisms guarantee when a unit's contribution is zeroed. None is one that did not run."""
    return Guarantee(relation="zero-out", unit=unit, mechanisms=tuple(m for m in mechanisms if m is not None))
