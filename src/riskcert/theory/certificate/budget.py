"""The failure budget: how 1 - confidence is shared among a certificate's statements.

A route owns `ROUTE/error` and, if it bounds each class, `ROUTE/classes`, which the classes split equally.
Several named losses split `ROUTE/error` equally, and the classes' bounds are about the first.
Where an error is estimated from draws, `ROUTE/error-sampling` and `ROUTE/classes-sampling` pay for that.
Other shares, such as `ROUTE/normaliser`, pay for one event on which all the route's bounds rest.
A route that makes claims about risk owns a share for each topic of those claims, and no other.
"""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, Self

from riskcert.errors import InputError, require_probability
from riskcert.theory.certificate.origins import Origin
from riskcert.theory.certificate.risk_claims import claims_for
from riskcert.theory.certificate.risk_claims.base import Asked
from riskcert.theory.certificate.slices import part_of
from riskcert.theory.record import Record
from riskcert.theory.rounding import float_above, float_below

# The share that pays for a search's losing candidates.
OTHER_CANDIDATES = "other-candidates"
# The share that a validation keeps for the bound that can refute its run.
RETEST = "retest"


class Share(Record):
    """The probability that the statements under one name may be false."""

    name: str
    failure: float


class FailureBudget(Record):
    """Named shares of 1 - confidence, split before the data is read.

    >>> budget = FailureBudget.split(0.95, {"error": 4, "classes": 1})
    >>> round(budget.share("error"), 6)
    0.04
    """

    confidence: float
    shares: tuple[Share, ...]

    @classmethod
    def split(cls, confidence: float, weights: Mapping[str, float]) -> Self:
        """Share out 1 - confidence in proportion to `weights`, rounding every share down.

        Args:
            confidence: The probability that all the statements hold at once, in (0, 1).
            weights: A finite weight above 0 for each share, by name.

        Returns:
            A budget whose shares add up to at most 1 - confidence.

        Raises:
            InputError: If `confidence` or a weight is outside its range, or there are no weights.
        """
        confidence = require_confidence(confidence)
        if not weights or not all(0 < weight < float("inf") for weight in weights.values()):
            raise InputError("A failure budget needs at least one share. Give each a weight above 0.")
        per_weight = _total(confidence) / sum(map(Fraction, weights.values()))
        shares = (Share(name=k, failure=float_below(per_weight * Fraction(w))) for k, w in weights.items())
        return cls(confidence=confidence, shares=tuple(shares))

    def share(self, name: str) -> float:
        """Look up the failure probability of one share.

        Args:
            name: The name that the share was given when the budget was split.

        Returns:
            The probability that the statements under that name may be false.

        Raises:
            InputError: If there is no such share, or the budget is overspent or names a share twice.
        """
        self._require_sound()
        for share in self.shares:
            if share.name == name:
                return share.failure
        raise InputError(f"The failure budget has no share for {name!r}. Name it when the budget is split.")

    def __contains__(self, name: str) -> bool:
        return any(share.name == name for share in self.shares)

    def _require_sound(self) -> None:
        if len({share.name for share in self.shares}) < len(self.shares):
            raise InputError("The failure budget names one share twice. Give each statement its own.")
        spent = sum(Fraction(require_probability(share.name, share.failure)) for share in self.shares)
        if spent > _total(require_confidence(self.confidence)):
            raise InputError(
                f"The failure budget spends {float(spent):g}, more than a confidence of "
                f"{self.confidence:g} leaves. Make it with FailureBudget.split."
            )


def require_confidence(confidence: float) -> float:
    """Return `confidence` if it is a probability, with a hint if it looks like a percentage."""
    if isinstance(confidence, numbers.Real) and 1 < confidence < 100:
        raise InputError(
            f"confidence is {confidence:g}, but it is a probability, not a percentage. "
            f"Use {confidence / 100:g}."
        )
    return require_probability("confidence", confidence)


def _total(confidence: float) -> Fraction:
    # The float and its printed decimal differ slightly. The larger confidence is safe for both.
    return 1 - max(Fraction(confidence), Fraction(repr(confidence)))


class Shares(NamedTuple):
    """The shares that a route needs. `others` names those beside its errors' and their sampling's."""

    per_class: bool
    sampled: bool = False
    others: tuple[str, ...] = ()

    def weights(self, route: str) -> dict[str, float]:
        """Name and weight one route's shares. The weights have the same total for every route."""
        topics = {"error": 80.0, "classes": 20.0} if self.per_class else {"error": 100.0}
        parts = {"": 0.75, "-sampling": 0.25} if self.sampled else {"": 1.0}
        left = 1 - len(self.others) / 8
        weights = {
            name + end: weight * part * left for name, weight in topics.items() for end, part in parts.items()
        }
        weights |= dict.fromkeys(self.others, 12.5)
        return {f"{route}/{name}": weight for name, weight in weights.items()}


class RiskShares(Asked):
    """The shares that a route's claims about risk need."""

    def weights(self, route: str) -> dict[str, float]:
        weights = {topic: w for claim in claims_for(self) for topic, w in claim.shares(self).items()}
        return {f"{route}/{topic}": 100 * w / sum(weights.values()) for topic, w in weights.items() if w}


def risk_topics() -> list[str]:
    return [topic for claim in claims_for(Asked(None, 0)) for topic in claim.shares(Asked(None, 0))]


def split_budget(
    confidence: float,
    routes: Mapping[str, Shares | RiskShares],
    other_candidates: int = 0,
    *,
    retests: bool = False,
) -> FailureBudget:
    """Split the failure budget equally among the routes, which is what keeping the best costs.

    Each of a search's `other_candidates` gets as much as all the routes together. A validation that `retests`
    its run gives that test a tenth as much.
    """
    weights: dict[str, float] = {}
    for name, shares in routes.items():
        weights |= shares.weights(name)
    if retests:
        weights[RETEST] = sum(weights.values()) / 10
    if other_candidates:
        weights[OTHER_CANDIDATES] = other_candidates * sum(weights.values())
    return FailureBudget.split(confidence, weights)


@dataclass(frozen=True)
class Statement:
    """The part of the budget behind one bound: the overall one, or one class's.

    `route_failure` is the total of the route's shares whose bounds are priced together.
    """

    failure: float
    route_failure: float
    sampling_failure: float | None

    @classmethod
    def overall(cls, budget: FailureBudget, route: str, losses: int = 1) -> Self:
        """Take one loss's part of the error's share or, beside claims about risk, the sensitivity's share."""
        return cls._of(budget, route, "sensitivity" if f"{route}/sensitivity" in budget else "error", losses)

    @classmethod
    def of_one_class(cls, budget: FailureBudget, route: str, classes: int) -> Self:
        return cls._of(budget, route, "classes", parts=classes)

    @classmethod
    def _of(cls, budget: FailureBudget, route: str, topic: str, parts: int) -> Self:
        def part(name: str) -> float:
            return part_of(budget.share(name), parts)

        # A private prior's price may use all of `route_failure`, however few statements share it. The
        # prevalence's bound uses no prior, so its share must stay out of that total.
        priced = {"error", "classes", *risk_topics()} - {"prevalence"}
        names = [name for topic in priced if (name := f"{route}/{topic}") in budget]
        total = float_below(sum((Fraction(budget.share(name)) for name in names), Fraction()))
        sampling = f"{route}/{topic}-sampling"
        return cls(part(f"{route}/{topic}"), total, part(sampling) if sampling in budget else None)

    def sampling(self) -> float:
        if self.sampling_failure is None:
            raise InputError(
                "The failure budget has no share for the randomised classifier's sampling error."
            )
        return self.sampling_failure

    def statements(self, choices: int) -> float:
        """Count the statements of this size that would fill the route's share, with `choices` behind each."""
        return float_above(choices * Fraction(self.route_failure) / Fraction(self.failure))

    def price(self, origin: Origin, units: int, choices: int) -> float:
        """Compute this statement's price. A route's bounds all rest on one prior, so are priced together."""
        return origin.price(units, self.route_failure, self.statements(choices))
