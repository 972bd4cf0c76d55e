"""A run's model and its decision as terms, which every format shares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from riskcert.data.encoding import column_spans
from riskcert.data.schema import Profile, Schema, TableInputs
from riskcert.exports.fields import Category, Field, field_of
from riskcert.exports.terms import Term, Value, apply, joined, pick, where
from riskcert.models.classifier import Classifier, Decision
from riskcert.models.dense import DenseStack
from riskcert.models.splines import SplineModel
from riskcert.theory.certificate.certificate import Certificate


@dataclass(frozen=True, eq=False)
class CertifiedModel:
    """All that an export holds. `sha256` is the hash of the certificate's file."""

    schema: Schema
    classifier: Classifier
    certificate: Certificate
    sha256: str
    seen_missing: Sequence[str] | None
    profile: Profile | None

    @property
    def name(self) -> str:
        return self.certificate.evidence.model.name

    @property
    def reads_a_table(self) -> bool:
        return isinstance(self.schema.inputs, TableInputs)

    @property
    def labels(self) -> list[str]:
        """The classes, as `riskcert predict` writes them."""
        return list(np.array(self.schema.classes).astype(str).tolist())

    @cached_property
    def fields(self) -> list[Field]:
        return list(map(field_of, self.schema.inputs.columns))

    @property
    def encoded(self) -> list[Term]:
        return [term for field in self.fields for term in field.encoded]


class Answer(NamedTuple):
    """The place of the predicted class, and each class's probability."""

    place: Term
    probabilities: list[Term]


def outputs_of(model: CertifiedModel, scorer: DenseStack | SplineModel) -> list[Term]:
    """Write down a table model's outputs. As in `predict`, float64 sums are rounded to float32 at the end."""
    if isinstance(scorer, SplineModel):
        encoded = model.encoded
        beyond = [
            apply("max", encoded[at] - knot, 0) for at, knot in zip(scorer.places, scorer.knots, strict=True)
        ]
        cubes = [part * part * part for part in beyond]
        sums = [
            joined("add", [line, *map(Term.__mul__, cubes, weights)])
            for line, weights in zip(
                _first_layer(model, scorer.weight, scorer.bias), scorer.cubes, strict=True
            )
        ]
    else:
        sums = _first_layer(model, *scorer.layers[0], scorer.centre, scorer.spread)
        for weight, bias in scorer.layers[1:]:
            hidden = [apply("max", one, 0) for one in sums]
            sums = [
                joined("add", list(map(Term.__mul__, hidden, row))) + constant
                for row, constant in zip(weight, bias, strict=True)
            ]
    return [apply("single", one) for one in sums]


def _first_layer(
    model: CertifiedModel,
    weight: NDArray[Any],
    bias: NDArray[Any],
    centre: Sequence[float] | None = None,
    spread: Sequence[float] | None = None,
) -> list[Term]:
    """Weigh the encoded inputs, with one look-up for a column of levels."""
    centres = np.array(centre or [0] * weight.shape[1], np.float32)
    spreads = np.array(spread or [1] * weight.shape[1], np.float32)
    parts = []
    for field, (_, start, end) in zip(model.fields, column_spans(model.schema), strict=True):
        if isinstance(field, Category):
            rows = ((field.rows - centres[start:end]) / spreads[start:end]).astype(np.float64)
            parts.append([pick(field.code, values) for values in weight[:, start:end] @ rows.T])
            continue
        for at, term in enumerate(field.encoded, start):
            if (centres[at], spreads[at]) != (0, 1):
                term = apply("single", apply("single", term - float(centres[at])) / float(spreads[at]))
            parts.append([term * slope for slope in weight[:, at]])
    return [joined("add", terms) + constant for *terms, constant in zip(*parts, bias, strict=True)]


def answer_of(outputs: Sequence[Term], decision: Decision) -> Answer:
    """Write down what a `Decision` does. A single output is the second class's score, against 0."""
    scores = [outputs[0] * 0, *outputs] if len(outputs) == 1 else list(outputs)
    logits = [score if decision.temperature == 1 else score / decision.temperature for score in scores]
    if decision.offsets is not None:
        logits = list(map(Term.__add__, logits, decision.offsets))
    most = joined("max", logits)
    # PostgreSQL raises an error where exp would underflow.
    odds = [apply("exp", apply("max", logit - most, -700)) for logit in logits]
    total = joined("add", odds)
    return Answer(_place(scores, decision, len(outputs) == 1), [one / total for one in odds])


def _place(scores: Sequence[Term], decision: Decision, is_single: bool) -> Term:
    if decision.cutoff is not None:
        # A comparison of scores is exact in every language, and their exp is not.
        lead = _last_lead_of_first_class(decision, np.float32 if is_single else np.float64)
        return where(scores[1] - scores[0] > lead, 1, 0)
    if len(scores) == 2:
        return where(scores[1] - decision.lead_needed > scores[0], 1, 0)
    place = _best(scores, 0)[0]
    assert isinstance(place, Term)
    return place


def _best(scores: Sequence[Term], first: int) -> tuple[Value, Term]:
    """Give the place and the value of the highest score, or of the first of any that tie."""
    if (half := len(scores) // 2) == 0:
        return first, scores[0]
    (left, ahead), (right, behind) = _best(scores[:half], first), _best(scores[half:], first + half)
    return where(behind > ahead, right, left), apply("max", ahead, behind)


def _last_lead_of_first_class(decision: Decision, precision: Callable[[float], Any]) -> float:
    """Find, by bisection, the largest lead of the second class at which the first is still predicted."""

    def is_second(lead: float) -> bool:
        return bool(decision.classes(np.array([[0, lead]]))[0])

    low, high = -(2.0**127), 2.0**127
    if is_second(low) or not is_second(high):
        return -1e300 if is_second(low) else 1e300
    while low < (middle := float(precision((low + high) / 2))) < high:
        low, high = (low, middle) if is_second(middle) else (middle, high)
    return low
