"""A run as one ONNX graph, from a table's columns or an array to the prediction and the probabilities."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from riskcert.data.encoding import encoded_shape
from riskcert.data.schema import ArrayInputs
from riskcert.exports.fields import Category
from riskcert.exports.formulas import CertifiedModel, answer_of
from riskcert.exports.terms import Term, in_order, joined
from riskcert.models.dense import DenseStack
from riskcert.models.estimators import LEAST_PROBABILITY, GraphScorer
from riskcert.models.graphs import Graph
from riskcert.models.splines import SplineModel
from riskcert.report.summary import summarise

_OUTPUTS = ("prediction", "probabilities")
_ARRAY_TYPES = {"real": np.float32, "integer": np.int64, "pixels": np.uint8}
_OPERATORS = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div"} | {
    name: name.title() for name in ("greater", "equal", "or", "log", "exp", "abs", "max", "min", "where")
}

Names = dict[Term, str]


def graph_of(model: CertifiedModel) -> bytes:
    """Build the graph. A row that `predict` would refuse gets an empty prediction, and NaN probabilities."""
    graph, names, form = Graph(), Names(), model.schema.inputs
    if isinstance(form, ArrayInputs):
        rows, faults = graph.input("inputs", _ARRAY_TYPES[form.values], form.shape), []
        if form.values == "pixels":
            rows = graph.op("Div", graph.cast(rows, np.float32), np.float32(255))
    else:
        faults = _read_columns(graph, model, names)
        rows = graph.cast(_side_by_side(graph, model.encoded, names), np.float32)
    scores, count = _scores(graph, model, rows)
    outputs = [_given(graph.op("Slice", scores, [at], [at + 1], [1]), names) for at in range(count)]
    faults += [_given(graph.op("IsNaN", names[output]), names) for output in outputs]
    answer = answer_of(outputs, model.classifier.decision)
    is_refused = _side_by_side(graph, [joined("or", faults)], names)
    place = graph.op(
        "Where", is_refused, float(len(model.labels)), _side_by_side(graph, [answer.place], names)
    )
    places = graph.op("Reshape", graph.cast(place, np.int64), [-1])
    graph.output("prediction", graph.op("Gather", np.array([*model.labels, ""], object), places), object, [])
    chances = graph.op("Where", is_refused, math.nan, _side_by_side(graph, answer.probabilities, names))
    graph.output("probabilities", chances, np.float64, [len(model.labels)])
    built = graph.model()
    built.doc_string = summarise(model.certificate)
    onnx.helper.set_model_props(
        built, {"certificate_sha256": model.sha256, "classes": json.dumps(model.labels)}
    )
    return bytes(built.SerializeToString())


def _given(name: str, names: Names) -> Term:
    names[term := Term("input")] = name
    return term


def _side_by_side(graph: Graph, terms: Sequence[Term], names: Names) -> str:
    """Add whatever the terms need and the graph lacks, and join them as the columns of one value."""
    for term in in_order(terms):
        if term not in names:
            arguments = [names[one] if isinstance(one, Term) else float(one) for one in term.arguments]
            if term.operation == "single":
                names[term] = graph.cast(graph.cast(str(arguments[0]), np.float32), np.float64)
            else:
                names[term] = graph.op(_OPERATORS[term.operation], *arguments)
    return graph.op("Concat", *(names[term] for term in terms), axis=1)


def _read_columns(graph: Graph, model: CertifiedModel, names: Names) -> list[Term]:
    """Declare an input for each column, and return the tests for an infinite number."""
    faults = []
    for field in model.fields:
        name = field.column.name
        name = f"input_{name}" if name in (*_OUTPUTS, "") else name
        if isinstance(field, Category):
            # ONNX cannot trim a text, and some files have a space after each comma.
            known = {text: code for text, code in field.spellings.items() if code != field.unknown}
            known |= {f" {text}": code for text, code in known.items()}
            table = {"keys_strings": list(known), "values_int64s": list(known.values())}
            text = graph.input(name, object, [1])
            code = graph.op("LabelEncoder", text, domain="ai.onnx.ml", default_int64=field.unknown, **table)
            names[field.code] = graph.cast(code, np.float64)
        else:
            value = graph.input(name, np.float64, [1])
            names[field.is_empty] = graph.op("IsNaN", value)
            names[field.value] = graph.op("Where", names[field.is_empty], 0.0, value)
            faults.append(_given(graph.op("IsInf", value), names))
    return faults


def _scores(graph: Graph, model: CertifiedModel, rows: str) -> tuple[str, int]:
    """Add the scorer. Name its float64 outputs, and count them."""
    scorer, classes = model.classifier.scorer, len(model.labels)
    if (features := model.certificate.evidence.model.features) != "none":
        from riskcert.exports.tracing import traced_features  # it loads torch

        inner = traced_features(features, encoded_shape(model.schema))
        rows = _row_by_row(graph, inner, graph.cast(rows, np.float32))
    if not isinstance(scorer, DenseStack | SplineModel | GraphScorer):
        from riskcert.exports.tracing import traced_network

        inner, dtype = traced_network(scorer, model.name)
        return _row_by_row(graph, inner, graph.cast(rows, dtype)), classes
    rows = graph.op("Flatten", graph.cast(rows, np.float32))
    if isinstance(scorer, GraphScorer):
        # For one row or many, ONNX Runtime shares trees among threads, which changes how their sum rounds.
        chances = graph.cast(_row_by_row(graph, scorer.session.model, rows, copies=2), np.float64)
        return graph.op("Log", graph.op("Max", chances, LEAST_PROBABILITY)), classes
    if isinstance(scorer, SplineModel):
        inputs = graph.cast(rows, np.float64)
        values = _affine(graph, inputs, scorer.weight, scorer.bias)
        if scorer.knots.size:
            beyond = graph.op("Sub", graph.op("Gather", inputs, scorer.places, axis=1), scorer.knots)
            cubes = graph.op("Pow", graph.op("Max", beyond, 0.0), 3.0)
            values = graph.op("Add", values, graph.op("MatMul", cubes, scorer.cubes.T))
    else:
        if scorer.centre is not None:
            rows = graph.op("Sub", rows, np.array(scorer.centre, np.float32))
            rows = graph.op("Div", rows, np.array(scorer.spread, np.float32))
        values = graph.cast(rows, np.float64)
        for place, layer in enumerate(scorer.layers):
            values = _affine(graph, graph.op("Max", values, 0.0) if place else values, *layer)
    return graph.cast(graph.cast(values, np.float32), np.float64), 1 if classes == 2 else classes


def _affine(graph: Graph, values: str, weight: Any, bias: Any) -> str:
    return graph.op("Add", graph.op("MatMul", values, weight.T.astype(np.float64)), bias.astype(np.float64))


def _row_by_row(graph: Graph, inner: onnx.ModelProto, rows: str, copies: int = 1) -> str:
    """Run a graph on each row apart, in a batch of `copies` of that row."""
    body = Graph(f"{rows}/")
    given, wanted = (value[0].type.tensor_type for value in (inner.graph.input, inner.graph.output))
    row_type, result_type = (onnx.helper.tensor_dtype_to_np_dtype(one.elem_type) for one in (given, wanted))
    row = body.input(f"{rows}/row", row_type, [side.dim_value for side in given.shape.dim[1:]])
    (results,) = body.inline(inner, [body.op("Concat", *[row] * copies, axis=0)])
    unknown: Any = [None]
    body.output(
        f"{rows}/result", body.op("Flatten", body.op("Slice", results, [0], [1], [0])), result_type, unknown
    )
    scanned = graph.op("Scan", graph.op("Unsqueeze", rows, [1]), body=body.model().graph, num_scan_inputs=1)
    return graph.op("Flatten", scanned)
