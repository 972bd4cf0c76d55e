"""Read a linear model's weights as a formula and odds ratios, in its columns' units. Never imports torch."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskcert.data.encoding import column_spans
from riskcert.data.schema import Column, TableInputs
from riskcert.exports.fields import Number, field_of
from riskcert.report.risk.model_card import Coefficient, OddsRatio, Specification, outcome_of
from riskcert.workflows.runs.files import RunFiles

_WEIGHT, _BIAS = "1.weight", "1.bias"  # of the linear preset


def specification_of(files: RunFiles) -> Specification | None:
    """Give the formula of a linear preset on a table, or None for any other model."""
    model, schema = files.model, files.model.data_schema
    if model.preset != "linear" or model.randomised or not isinstance(schema.inputs, TableInputs):
        return None
    weights = files.weights[_WEIGHT].astype(float) / np.array(model.spread or 1) / model.temperature
    intercepts = files.weights[_BIAS] / np.float64(model.temperature) - (weights * (model.centre or 0)).sum(1)
    offsets = np.array(model.offsets or [0] * len(schema.classes))
    if is_binary := len(schema.classes) == 2:
        sign = 1 if outcome_of(files.certificate) == str(schema.classes[1]) else -1
        weights, intercepts, offsets = sign * weights, sign * intercepts, sign * np.diff(offsets)
    intercepts, coefficients, ratios, has_tails = intercepts + offsets, [], [], False
    for column, start, end in column_spans(schema):
        own = weights.T[start:end]
        if_missing = own[-1] if column.flag_missing else np.zeros(len(weights))
        terms: list[tuple[str, NDArray[Any]]]
        if isinstance(field := field_of(column), Number):
            low, high = np.log([field.low, field.high]) if column.log else (field.low, field.high)
            slope = 2 * own[0] / (high - low)
            at_middle = slope * (low + high) / 2  # which is where a missing value is put
            terms = [(_term(field), slope), ("missing", at_middle + if_missing)]
            intercepts, has_tails = intercepts - at_middle, has_tails or field.has_tails
        else:
            terms = [(f"is {level}", values) for level, values in zip(field.levels, own, strict=False)]
            terms += [("missing", if_missing)] * column.flag_missing
        coefficients += [Coefficient(column.name, term, tuple(values.tolist())) for term, values in terms]
        if is_binary:
            changes = list(_changes(column, [values[0] for _, values in terms]))
            if column.range is not None and column.flag_missing and column.name in (model.seen_missing or ()):
                changes.append(("missing, against the middle of its range", if_missing[0]))
            ratios += [OddsRatio(column.name, words, math.exp(min(logit, 700))) for words, logit in changes]
    return Specification(tuple(intercepts.tolist()), coefficients, has_tails, ratios)


def _term(field: Number) -> str:
    column = field.column
    value = "days since 1970" if column.date else "the value"
    limits = f"{'eased beyond' if field.has_tails else 'kept within'} {field.low:.7g} to {field.high:.7g}"
    return f"{'ln of ' * column.log}{value}, {limits}"


def _changes(column: Column, slopes: list[float]) -> Iterator[tuple[str, float]]:
    """Name the usual changes in a column, each with what it adds to the logit."""
    if column.log:
        yield "twice as much", slopes[0] * math.log(2)
    elif column.range is not None:
        yield ("a year later", slopes[0] * 365.25) if column.date else ("1 more", slopes[0])
    levels = column.levels or ()
    for level, slope in zip(levels[1:], slopes[1:], strict=False):
        yield f"{level}, against {levels[0]}", slope - slopes[0]
