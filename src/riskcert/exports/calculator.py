"""A table model as a calculator: one HTML page, which holds its own script and needs no network."""

from collections.abc import Sequence
from typing import Any

from riskcert.data.tables.dates import date_of
from riskcert.errors import InputError
from riskcert.exports.fields import Category, Field
from riskcert.exports.formulas import CertifiedModel, answer_of, outputs_of
from riskcert.exports.terms import Term, in_order
from riskcert.models.dense import DenseStack
from riskcert.models.splines import SplineModel
from riskcert.report.page import render
from riskcert.report.risk.model_card import outcome_of

_OPERATIONS = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "greater": "{0} > {1}",
    "equal": "{0} === {1}",
    "or": "{0} || {1}",
    "log": "Math.log({0})",
    "exp": "Math.exp({0})",
    "abs": "Math.abs({0})",
    "max": "Math.max({0}, {1})",
    "min": "Math.min({0}, {1})",
    "where": "{0} ? {1} : {2}",
    "single": "Math.fround({0})",
}


def calculator_of(model: CertifiedModel) -> str:
    """Write the page. Its script is given `row`, with a level's code, a number or NaN for each column."""
    scorer, names, trees = model.classifier.scorer, dict[Term, str](), None
    for place, field in enumerate(model.fields):
        if isinstance(field, Category):
            names[field.code] = f"row[{place}]"
        else:
            names |= {field.value: f"(row[{place}] || 0)", field.is_empty: f"Number.isNaN(row[{place}])"}
    lines: list[str] = []
    if model.reads_a_table and isinstance(scorer, DenseStack | SplineModel):
        outputs = outputs_of(model, scorer)
    else:
        from riskcert.exports.trees import trees_of  # it loads ONNX Runtime

        if not model.reads_a_table or (trees := trees_of(scorer, len(model.labels))) is None:
            raise InputError(
                "A calculator is for the models linear, splines, mlp and trees on a table, and this run has "
                f"{model.name}{'' if model.reads_a_table else ' on arrays'}. Use the format onnx."
            )
        encoded = _array(model.encoded, names, lines)
        lines.append(f"const scores = treeScores({encoded});")
        outputs = [Term("input") for _ in model.labels]
        names |= {output: f"scores[{place}]" for place, output in enumerate(outputs)}
    answer = answer_of(outputs, model.classifier.decision)
    results = _array([answer.place, *answer.probabilities], names, lines)
    classes = model.certificate.evidence.data.classes
    timed = model.schema.follow_up
    return render(
        "calculator.html",
        certificate=model.certificate,
        sha256=model.sha256,
        formula="\n".join([*lines, f"return {results};"]),
        model={
            "labels": model.labels,
            "target": model.schema.target,
            "horizon": "" if timed is None else f" by a {timed.time} of {timed.horizon:g}",
            "outcome": classes.index(outcome_of(model.certificate)) if len(classes) == 2 else None,
            "fields": [_described(field, model) for field in model.fields],
            "trees": trees,
        },
    )


def _array(terms: Sequence[Term], names: dict[Term, str], lines: list[str]) -> str:
    """Add a line for each term that is needed and has no name yet, and list the terms' names."""
    for term in in_order(terms):
        if term not in names:
            first, *rest = (
                names[one] if isinstance(one, Term) else repr(float(one)) for one in term.arguments
            )
            is_pick = term.operation == "pick"
            text = (
                f"[{', '.join(rest)}][{first}]"
                if is_pick
                else _OPERATIONS[term.operation].format(first, *rest)
            )
            names[term] = f"v{len(names)}"
            lines.append(f"const {names[term]} = {text};")
    return f"[{', '.join(names[term] for term in terms)}]"


def _described(field: Field, model: CertifiedModel) -> dict[str, Any]:
    """Give what the page shows of a column, and what it needs to say that a value is unusual."""
    column, seen = field.column, model.seen_missing
    described = {
        "name": column.name,
        "knowsGaps": column.flag_missing if seen is None else column.name in seen,
    }
    if isinstance(field, Category):
        return described | {"levels": field.levels}
    extent = None if model.profile is None else model.profile.columns[column.name].extent
    # A learnt range reaches below 0 even where the values do not.
    low = max(field.low, 0) if column.learnt and extent is not None and extent[0] >= 0 else field.low
    ends = [
        str(date_of(end)) if column.date else f"{end:.{3 if column.learnt and end < 1000 else 6}g}"
        for end in (low, field.high)
    ]
    return described | {
        "levels": None,
        "unit": column.unit,
        "isDate": column.date,
        "range": (low, field.high),
        "ends": ends,
        "isClipped": not field.has_tails,
        "extent": extent,
        "gapCodes": field.gap_codes,
    }
