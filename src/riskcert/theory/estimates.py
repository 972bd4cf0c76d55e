"""The usual estimates of a risk model's quality. They describe a sample, and no claim rests on them."""

from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy import special

from riskcert.theory.record import Count, PositiveCount, Record
from riskcert.theory.rounding import Floats


class CalibrationEstimates(Record):
    """How well probabilities match outcomes. A figure is null where the sample does not settle it."""

    slope: float | None = Field(description="Below 1 if the risks are too extreme, and above 1 if too timid.")
    observed_over_expected: float | None
    brier: float = Field(description="The mean squared difference between the risk and the outcome.")

    @classmethod
    def of(cls, risks: Floats, is_case: NDArray[np.bool_], weights: Floats | None = None) -> Self:
        """Estimate from rows, each of which stands for one person or for its positive weight of them."""
        risks, weights = risks.clip(0, 1), np.ones(len(risks)) if weights is None else weights
        expected = float(weights @ risks)
        return cls(
            slope=_slope(special.logit(risks.clip(1e-9, 1 - 1e-9)), is_case, weights),
            observed_over_expected=float(weights @ is_case) / expected if expected > 1e-9 else None,
            brier=float(np.average((risks - is_case) ** 2, weights=weights)),
        )


class GroupAuc(Record):
    column: str
    level: str
    auc: float


class RiskEstimates(Record):
    """What a report estimates from the counted rows, and cannot work out from their counts."""

    calibration: CalibrationEstimates | None = Field(description="Null for a score, or with too few cases.")
    groups: tuple[GroupAuc, ...] = Field(description="Those with enough cases, and enough others.")


class Spread(Record):
    mean: float
    deviation: float


class Characteristic(Record):
    """A column's figures, for each of the outcomes in turn. One that would tell of few people is null."""

    column: str
    spreads: tuple[Spread | None, ...] = Field(description="Empty unless it holds numbers.")
    levels: tuple[tuple[str, tuple[Count | None, ...]], ...]
    missing: tuple[Count | None, ...]


class Characteristics(Record):
    """The patients in all the data, each by their first row: everyone, and then those with each outcome."""

    outcomes: tuple[tuple[str, PositiveCount], ...] = Field(description="Each one's name and patients.")
    columns: tuple[Characteristic, ...]
    more_columns: Count = Field(description="How many are left out, to keep the table short.")


def _slope(logits: Floats, is_case: NDArray[np.bool_], weights: Floats) -> float | None:
    """Regress the outcome on the logit of the risk. That has no solution unless the classes overlap."""
    from scipy import optimize  # slow to import

    cases, others = logits[is_case], logits[~is_case]
    if not (len(cases) and len(others) and cases.min() < others.max() and others.min() < cases.max()):
        return None
    inputs = np.column_stack([(logits - logits.mean()) / logits.std(), np.ones(len(logits))])

    def loss(line: Floats) -> tuple[float, Floats]:
        fitted = inputs @ line
        slopes = (weights * (special.expit(fitted) - is_case)) @ inputs
        return float(weights @ (np.logaddexp(0, fitted) - is_case * fitted)), slopes

    return float(optimize.minimize(loss, np.zeros(2), jac=True).x[0] / logits.std())
