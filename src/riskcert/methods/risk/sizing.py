"""Say how many patients a goal needs, from the prevalence alone. These are forecasts, and never claims."""

import bisect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from scipy import special

from riskcert.errors import InputError
from riskcert.methods.settings.non_private import risk_hold_out
from riskcert.theory.bounds.noisy_counts import RISK_HOLD_OUT
from riskcert.theory.bounds.risk import cases_needed
from riskcert.theory.certificate.budget import RiskShares, split_budget
from riskcert.theory.certificate.risk import EDGES, Goal, noisy_cases_needed
from riskcert.theory.certificate.risk_claims import RiskEpsilons
from riskcert.theory.certificate.slices import Slice, exact_bound, noisy_test

# How far above the goal the threshold may aim, as parts of 1 - goal.
_MARGINS = (0.5, 0.25)
_SURE = 0.95


@dataclass(frozen=True)
class Size:
    """A study's size, and the rate at which its threshold is expected to aim so as to certify the goal."""

    units: int
    held_out: int
    cases: int
    aimed_at: float | None


@dataclass(frozen=True)
class Sizing:
    """A goal, for a class that is `part` of the units, under a default hold-out that may be private."""

    goal: Goal
    part: float
    confidence: float
    epsilon: float | None
    weights: int
    followed: float = 1.0  # the part of the units that censoring leaves until the horizon

    def least_cases(self) -> int:
        """Count the fewest held-out units of the goal's class that can certify it."""
        if self._table_epsilon is None:
            return cases_needed(self.goal.most_wrong, self._failure)
        return noisy_cases_needed(self.goal, self._table_epsilon, self._failure)

    def at(self, units: int) -> Size:
        # A private run holds out less for a large model or table. The forecast is for neither.
        exact = risk_hold_out(units, self.weights, self.part, self.goal)
        held_out = round(units * (exact if self.epsilon is None else RISK_HOLD_OUT))
        cases = round(held_out * self._usable(units))
        bound = (
            exact_bound
            if self._table_epsilon is None
            else noisy_test(self._table_epsilon, self.goal.most_wrong)
        )

        def fails(missed: int) -> bool:
            counts = Slice(events=missed, others=cases - missed, cells=(len(EDGES) // 3, len(EDGES) * 2 // 3))
            return bound(counts, self._failure) > self.goal.most_wrong

        allowed = math.ceil(cases * self.goal.most_wrong)
        rank = bisect.bisect_left(range(allowed), True, key=fails) or int(cases >= self.least_cases())
        return Size(units, held_out, cases, 1 - rank / (cases + 1) if rank else None)

    def sizes(self) -> list[Size]:
        """List the least size that will very likely have enough cases, and then roomier ones."""
        needed, room = self.least_cases(), self.goal.most_wrong

        def has_enough(size: Size) -> bool:
            return (
                size.held_out >= needed
                and special.bdtrc(needed - 1, size.held_out, self._usable(size.units)) >= _SURE
            )

        least = self._least(has_enough)

        def aims_within(margin: float, size: Size) -> bool:
            return (size.aimed_at or 1) <= self.goal.at_least + margin * room

        larger = (self._least(partial(aims_within, margin)) for margin in _MARGINS)
        return [least, *(size for size in larger if size.units > least.units)]

    def _usable(self, units: int) -> float:
        """Give the part of the units that are of the goal's class, and sure to be left after any thinning."""
        # Thinning by a band, and not by the truth, costs about four of its deviations at each end.
        deviation = math.sqrt((1 - self.followed) / self.followed / units)
        return self.part * self.followed * math.exp(-8 * deviation)

    @property
    def _shares(self) -> RiskShares:
        columns = () if self.followed == 1 else ("follow_up",)
        return RiskShares(self.goal.rate, group_columns=1, given_columns=columns)

    @property
    def _table_epsilon(self) -> float | None:
        return None if self.epsilon is None else RiskEpsilons.of(self.epsilon, self._shares).table

    @property
    def _failure(self) -> float:
        return split_budget(self.confidence, {"route": self._shares}).share(f"route/{self.goal.rate}")

    def _least(self, is_enough: Callable[[Size], bool]) -> Size:
        round_numbers = [digits * 10**power for power in range(8) for digits in range(10, 100)]
        if not is_enough(self.at(round_numbers[-1])):
            raise InputError("No study of under a billion units can certify this goal. Lower it.")
        return self.at(
            round_numbers[bisect.bisect_left(round_numbers, True, key=lambda n: is_enough(self.at(n)))]
        )
