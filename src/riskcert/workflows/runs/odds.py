"""Read a linear model's weights as odds ratios, in its columns' own units. Never imports torch."""

import math

import numpy as np

from riskcert.data.schema import TableInputs
from riskcert.report.risk.model_card import OddsRatio, outcome_of
from riskcert.workflows.runs.files import RunFiles

_WEIGHT = "1.weight"  # of the linear preset


def odds_ratios(files: RunFiles) -> list[OddsRatio]:
    """List the odds ratios of a linear preset on a table with two classes, or nothing for any other model."""
    model, schema = files.model, files.model.data_schema
    is_linear = model.preset == "linear" and not model.randomised and len(schema.classes) == 2
    if not (is_linear and isinstance(schema.inputs, TableInputs)):
        return []
    sign = 1 if outcome_of(files.certificate) == str(schema.classes[1]) else -1
    weights = files.weights[_WEIGHT][0].astype(float)
    slopes = iter(sign * weights / np.array(model.spread or 1) / model.temperature)
    ratios = []
    for column in schema.inputs.columns:
        changes: dict[str, float] = {}
        if column.range is not None:
            (low, high), slope = column.range, 2 * next(slopes)
            if column.log:
                changes["twice as much"] = slope * math.log(2) / math.log(high / low)
            else:
                step, words = (365.25, "a year later") if column.date else (1, "1 more")
                changes[words] = slope * step / (high - low)
        else:
            levels = [(level, next(slopes)) for level in column.levels or ()]
            for level, slope in levels[1:]:
                first, base = levels[0]
                changes[f"{level}, against {first}"] = slope - base
        if column.flag_missing:
            slope = next(slopes)
            if column.range is not None and column.name in (model.seen_missing or ()):
                changes["missing, against the middle of its range"] = slope
        for words, logit in changes.items():
            ratios.append(OddsRatio(column.name, words, math.exp(min(logit, 700))))
    return ratios
