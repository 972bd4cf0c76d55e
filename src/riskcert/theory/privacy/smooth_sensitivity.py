"""Publishing the data-dependent cost of Gaussian votes, with noise scaled to its smooth sensitivity."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from riskcert.theory.privacy.votes import check_cost, gaussian_formula, gaussian_log_miss, has_formula
from riskcert.theory.rounding import Floats, inflate, upper_end


class Check(NamedTuple):
    """The confident aggregator's test of the top count."""

    threshold: float
    sigma: float


def release_cost(order: float, beta: float, sigma: float) -> float:
    """Compute the worst Renyi divergence between normals whose scales differ by exp(beta).

    Papernot et al.'s Theorem 23 can be below the true divergence, and is not used.
    """
    room = order - (order - 1) * math.exp(2 * beta)
    if room <= 0:
        return math.inf
    return inflate(order / (2 * room * sigma**2)) - beta + inflate(-math.log(room) / (2 * (order - 1)))


@dataclass(frozen=True)
class AnswerCost:
    """One answer's cost, as a function of ln q, made monotone so that its sensitivity can be bounded."""

    sigma: float
    classes: int
    order: float

    @cached_property
    def flat_from(self) -> float:
        """ln q0, above which the cost is the data-independent one."""
        start = -max((1 + 1 / self.sigma) ** 2, ((self.order - 0.99) / self.sigma) ** 2)

        def is_cheaper(log_q: float) -> bool:
            return bool(gaussian_formula(log_q, self.sigma, self.order) < self.order / self.sigma**2)

        low = start
        while not is_cheaper(low):
            low *= 2
        return start if low == start else upper_end(is_cheaper, low, start)

    @cached_property
    def steep_from(self) -> float:
        """ln q1, the least that a neighbour of q0 can have."""
        return float(self._neighbour(self.flat_from, -1))

    @cached_property
    def plateau(self) -> float:
        at = self(self.steep_from)
        return float(max(self.order / self.sigma**2 - at, at - self(self._neighbour(self.steep_from, -1))))

    def __call__(self, log_q: Any) -> Any:
        formula = gaussian_formula(np.minimum(log_q, self.flat_from), self.sigma, self.order)
        return np.where(log_q < self.flat_from, formula, self.order / self.sigma**2)

    def is_usable(self) -> bool:
        """Say whether the cost, and its rise to a neighbour's, both grow with q."""
        below = np.geomspace(300, 1e-6, 3000)
        costs = self(self.flat_from - below)
        rises = self(self._neighbour(self.steep_from - below, 1)) - self(self.steep_from - below)
        grows = all((np.diff(values) >= -1e-9 * np.abs(values[1:])).all() for values in (costs, rises))
        return bool(has_formula(self.flat_from, self.sigma, self.order)) and grows

    def sensitivities(self, votes: ArrayLike) -> Floats:
        """Bound the local sensitivity at each distance from 0 to the number of teachers."""
        counts = np.sort(np.asarray(votes, np.int64))[::-1].copy()
        by_distance = np.full(counts.sum() + 1, self.plateau)
        widens = gaussian_log_miss(counts, self.sigma) > self.flat_from
        path = [counts.copy()]
        for _ in range(len(by_distance) - 1):
            runner_up = 1 + int(counts[1:].argmax())
            if (counts[runner_up] == 0) if widens else (counts[0] - counts[runner_up] < 2):
                break
            counts[[0, runner_up]] += (1, -1) if widens else (-1, 1)
            path.append(counts.copy())
        log_q = gaussian_log_miss(path, self.sigma)
        is_outside = log_q > self.flat_from if widens else log_q < self.steep_from
        log_q = log_q[: len(log_q) if is_outside.all() else is_outside.argmin()]
        rise, fall = (side * (self(self._neighbour(log_q, side)) - self(log_q)) for side in (1, -1))
        by_distance[: len(log_q)] = np.maximum(rise, fall)
        return by_distance

    def _neighbour(self, log_q: Any, side: int) -> Any:
        log_other_classes = math.log(self.classes - 1)
        moved = special.ndtri_exp(log_q - log_other_classes) + side * math.sqrt(2) / self.sigma
        return np.minimum(log_other_classes + special.log_ndtr(moved), 0)


def check_sensitivities(top: int, teachers: int, check: Check, order: float) -> Floats:
    """Find the largest step in the check's cost, from any top count within each distance."""
    steps = np.abs(np.diff(check_cost(np.arange(teachers + 1), *check, order)))
    beside = np.maximum(np.append(steps, 0), np.insert(steps, 0, 0))
    by_distance = np.zeros(teachers + 1)
    np.maximum.at(by_distance, np.abs(np.arange(teachers + 1) - top), beside)
    return np.maximum.accumulate(by_distance)


def cost_and_sensitivity(
    votes: ArrayLike, answered: ArrayLike, cost: AnswerCost, check: Check | None, beta: float
) -> tuple[float, float]:
    """Compute the queries' data-dependent Renyi cost and its beta-smooth sensitivity.

    Both must stay secret.
    """
    counts = np.asarray(votes, np.int64)
    teachers, answers = int(counts[0].sum()), counts[np.asarray(answered, bool)]
    total = float(cost(gaussian_log_miss(answers, cost.sigma)).sum()) if len(answers) else 0.0
    local = sum(map(cost.sensitivities, answers), np.zeros(teachers + 1))
    if check is not None:
        total += float(check_cost(counts.max(1), *check, cost.order).sum())
        local += sum(check_sensitivities(top, teachers, check, cost.order) for top in counts.max(1))
    return total, float((np.exp(-beta * np.arange(teachers + 1)) * local).max())


def released_epsilon(
    total: float, sensitivity: float, order: float, beta: float, sigma: float, delta: float, normal: float
) -> float:
    """Estimate the data-dependent epsilon with noise, after the fact. It may fall below the truth."""
    return (
        total
        + sensitivity * sigma * normal
        + release_cost(order, beta, sigma)
        - math.log(delta) / (order - 1)
    )
