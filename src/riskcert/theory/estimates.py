"""The usual estimates of a risk model's quality. They describe a sample, and no claim rests on them."""

from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy import special

from riskcert.theory.record import Record
from riskcert.theory.rounding import Floats


class CalibrationEstimates(Record):
    """How well probabilities match outcomes. A figure is null where the sample does not settle it."""

    slope: float | None = Field(description="Below 1 if the risks are too extreme, and above 1 if too timid.")
    observed_over_expected: float | None
    brier: float = Field(description="The mean squared difference between the risk and the outcome.")

    @classmethod
    def of(cls, risks: Floats, is_case: NDArray[np.bool_]) -> Self:
        risks = risks.clip(0, 1)
        return cls(
            slope=_slope(special.logit(risks.clip(1e-9, 1 - 1e-9)), is_case),
            observed_over_expected=float(is_case.sum() / risks.sum()) if risks.sum() > 1e-9 else None,
            brier=float(np.mean((risks - is_case) ** 2)),
        )


def _slope(logits: Floats, is_case: NDArray[np.bool_]) -> float | None:
    """Regress the outcome on the logit of the risk. That has no solution unless the classes overlap."""
    from scipy import optimize  # slow to import

    cases, others = logits[is_case], logits[~is_case]
    if not (len(cases) and len(others) and cases.min() < others.max() and others.min() < cases.max()):
        return None
    inputs = np.column_stack([(logits - logits.mean()) / logits.std(), np.ones(len(logits))])

    def loss(line: Floats) -> tuple[float, Floats]:
        fitted = inputs @ line
        slopes = (special.expit(fitted) - is_case) @ inputs
        return float((np.logaddexp(0, fitted) - is_case * fitted).sum()), slopes

    return float(optimize.minimize(loss, np.zeros(2), jac=True).x[0] / logits.std())
