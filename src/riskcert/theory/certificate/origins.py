"""The origins of priors. The origin alone fixes which units are counted and what the prior costs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from riskcert.errors import InputError
from riskcert.theory.bounds import prices
from riskcert.theory.bounds.gibbs import gibbs_epsilon, require_lmax
from riskcert.theory.bounds.metering import metered_price
from riskcert.theory.certificate.mixing import Mixing
from riskcert.theory.certificate.workings import WORKINGS, SavedModel, misstated
from riskcert.theory.privacy.guarantee import Guarantee
from riskcert.theory.record import Count, PositiveCount, Record
from riskcert.theory.rounding import inflate

# Rejection sampling may take exp(tau x lmax) tries.
MOST_EXACT_ENERGY = 100
# A descent's own network seldom loses to a posterior around it, so `fit` gives it 3/4 of their budget.
NETWORK_RIVALS, POSTERIOR_RIVALS = inflate(4 / 3), 4


class _Origin(Record, ABC):
    """The base of every origin. A new one must name its route, and say which units it leaves and its cost."""

    route_name: ClassVar[str]

    @abstractmethod
    def uncounted_units(self, set_aside: int) -> int:
        """Count the units that stay out of the bound, given those that taught the preprocessing."""

    @abstractmethod
    def price(self, units: int, failure: float, statements: float) -> float:
        """Give the price of each of `statements` that share `failure`."""

    @abstractmethod
    def assumption_names(self) -> frozenset[str]:
        """Name what that price assumes."""

    def pure_epsilon(self, units: int) -> float | None:
        """Give the epsilon of a pure-DP prior, at which the published price is shown for comparison."""
        return None

    def declared_distance(self) -> float:
        """Give the 2-Wasserstein distance from the prior's law to the private one that is priced."""
        return 0.0

    def mixing_warning(self) -> str | None:
        return None

    def workings_problems(self, saved: SavedModel) -> Iterator[str]:
        """Say where the run's arrays contradict the price."""
        if "meter" in saved.workings:
            yield f"{WORKINGS} holds a meter, which the prior's origin does not pay for."


class DataFreeOrigin(_Origin):
    """The prior saw no data."""

    kind: Literal["data-free"] = "data-free"
    route_name: ClassVar[str] = "data-free"

    def uncounted_units(self, set_aside: int) -> int:
        return set_aside

    def price(self, units: int, failure: float, statements: float) -> float:
        return prices.data_free_price(failure, statements)

    def assumption_names(self) -> frozenset[str]:
        return frozenset()


class SplitOrigin(_Origin):
    """The prior was trained on `prior_units` units, which include any that were set aside."""

    kind: Literal["split"] = "split"
    route_name: ClassVar[str] = "split"
    prior_units: Count

    def uncounted_units(self, set_aside: int) -> int:
        return max(set_aside, self.prior_units)

    def price(self, units: int, failure: float, statements: float) -> float:
        return prices.data_free_price(failure, statements)

    def assumption_names(self) -> frozenset[str]:
        return frozenset()


class _PrivateOrigin(_Origin):
    """A prior that learnt from the counted units. Its price pays for that, so they stay in the bound."""

    def uncounted_units(self, set_aside: int) -> int:
        return set_aside


class PureOrigin(_PrivateOrigin):
    """The user's own mechanism made the prior, and the user declares it pure-DP."""

    kind: Literal["pure-dp"] = "pure-dp"
    route_name: ClassVar[str] = "pure-dp"
    guarantee: Guarantee

    choices_outside: bool = Field(default=False, description="Whether choices are priced outside the square.")

    def pure_epsilon(self, units: int) -> float:
        _require_relation(self.guarantee, "replace-one")
        return self.guarantee.epsilon(0)

    def price(self, units: int, failure: float, statements: float) -> float:
        return prices.pure_dp_price(
            units, self.pure_epsilon(units), failure, statements, choices_outside=self.choices_outside
        )

    def assumption_names(self) -> frozenset[str]:
        return frozenset({"pure-dp-prior"})


class GibbsOrigin(_PrivateOrigin):
    """The prior's mean is a draw from a Gibbs law with a data-free base: the exponential mechanism."""

    kind: Literal["gibbs"] = "gibbs"
    route_name: ClassVar[str] = "gibbs"
    tau: float
    lmax: float
    mixing: Mixing | None = Field(description="Of the SGLD chain that made the draw, or null if it is exact.")
    wasserstein: float = Field(
        ge=0, description="The declared distance from the draw's law to the Gibbs law."
    )

    choices_outside: bool = Field(default=False, description="Whether choices are priced outside the square.")

    def pure_epsilon(self, units: int) -> float:
        if self.mixing is None and self.tau * self.lmax > MOST_EXACT_ENERGY:
            raise InputError("The prior is stated to be an exact draw, at a tau where none can be made.")
        return gibbs_epsilon(self.tau, require_lmax(self.lmax), units)

    def price(self, units: int, failure: float, statements: float) -> float:
        return prices.pure_dp_price(
            units, self.pure_epsilon(units), failure, statements, choices_outside=self.choices_outside
        )

    def assumption_names(self) -> frozenset[str]:
        if self.wasserstein:
            return frozenset({"prior-nearly-converged"})
        return frozenset() if self.mixing is None else frozenset({"prior-converged"})

    def declared_distance(self) -> float:
        return self.wasserstein

    def mixing_warning(self) -> str | None:
        return None if self.mixing is None else self.mixing.warning()


class RenyiOrigin(_PrivateOrigin):
    """Noisy clipped gradient descent made the prior. Every statement uses the one order and slack."""

    kind: Literal["renyi"] = "renyi"
    route_name: ClassVar[str] = "private"
    guarantee: Guarantee
    order: float
    slack: float

    def price(self, units: int, failure: float, statements: float) -> float:
        _require_relation(self.guarantee, "zero-out")
        divergence = inflate((self.order + 1) * self.guarantee.rho())
        return prices.renyi_price(units, divergence, failure, statements, order=self.order, slack=self.slack)

    def assumption_names(self) -> frozenset[str]:
        return frozenset()


class _MeteredOrigin(_PrivateOrigin):
    """What every origin that is priced by its meter records."""

    guarantee: Guarantee = Field(description="What holds at the least noise that any step was allowed.")
    tilt: float = Field(gt=0, le=1, description="The s of the meter and the price, fixed from sizes.")
    meter: float = Field(ge=0, description="The measured sum over all steps, in nats.")
    planned_meter: float | None = Field(
        default=None,
        ge=0,
        description="The meter that sizes led to expect. If null, the steps' own network takes PAC-Bayes.",
    )

    def price(self, units: int, failure: float, statements: float) -> float:
        _require_relation(self.guarantee, "zero-out")
        if self.meter > inflate(units * self.guarantee.rho()) * 1.001:
            raise InputError("The meter is above the most that its clipped steps can measure.")
        return self.price_at(self.meter, failure, statements)

    def price_at(self, meter: float, failure: float, statements: float) -> float:
        """Give the price that a meter would have, such as the planned one."""
        return metered_price(meter, self.tilt, failure, statements)

    def assumption_names(self) -> frozenset[str]:
        return frozenset()

    def workings_problems(self, saved: SavedModel) -> Iterator[str]:
        readings, units = saved.workings["meter"], len(saved.workings["unit_rank"])
        steps = [m for m in self.guarantee.mechanisms if m.kind == "gaussian-steps"]
        if readings.shape != (sum(m.steps for m in steps),) or not (readings >= 0).all():
            yield f"{WORKINGS} does not hold one reading of the meter for each step."
            return
        most = np.repeat([units / (2 * m.noise_multiplier**2) for m in steps], [m.steps for m in steps])
        if (np.sort(readings) > 1.001 * np.sort(most) + 1e-12).any():
            yield "A reading of the meter is above the most that the prior's stated privacy allows."
        yield from misstated("meter", self.meter, math.fsum(readings))
        yield from misstated("tilt", self.tilt, float(saved.workings["tilt"][0]))
        if self.planned_meter is not None:
            yield from misstated(
                "planned meter", self.planned_meter, float(saved.workings["planned_meter"][0])
            )


class MeteredOrigin(_MeteredOrigin):
    """Noisy clipped gradient descent made the prior, and is priced by the gradients that units did have."""

    kind: Literal["metered"] = "metered"
    route_name: ClassVar[str] = "private"
    rivals: PositiveCount | Annotated[float, Field(ge=1)] = Field(
        description="One over its part of the budget, where the network and a posterior competed."
    )

    def price_at(self, meter: float, failure: float, statements: float) -> float:
        return super().price_at(meter, failure, self.rivals * statements)


class MeteredSGLDOrigin(_MeteredOrigin):
    """SGLD chains on Poisson batches, all on one meter. They need not have mixed."""

    kind: Literal["metered-sgld"] = "metered-sgld"
    route_name: ClassVar[str] = "metered-sgld"
    tau: float
    lmax: float


Origin = Annotated[
    DataFreeOrigin | SplitOrigin | PureOrigin | GibbsOrigin | RenyiOrigin | MeteredOrigin | MeteredSGLDOrigin,
    Field(discriminator="kind"),
]


def _require_relation(guarantee: Guarantee, relation: str) -> None:
    if guarantee.relation != relation:
        raise InputError(f"This price needs a {relation} guarantee, not a {guarantee.relation} one.")
