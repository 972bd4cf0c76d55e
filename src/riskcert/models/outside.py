"""Run a model that was trained elsewhere: a function, a fitted estimator or an ONNX file."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from riskcert.data.arrays import as_array
from riskcert.data.checks.ids import is_plain_id
from riskcert.data.dataset import Dataset, place_of, table_of
from riskcert.data.files import is_path, read_bytes
from riskcert.data.schema import Label
from riskcert.data.tables import cells
from riskcert.data.tables.table import Table
from riskcert.errors import InputError

_ONNX_TYPES = {"float": np.float32, "double": np.float64, "int32": np.int32, "int64": np.int64, "bool": bool}


class Output(NamedTuple):
    """What a model gives for each row: a label, scores, or both. `classes` name the columns of the scores."""

    labels: NDArray[Any] | None
    scores: NDArray[Any] | None
    classes: Sequence[Any] | None = None

    def answers(self, classes: Sequence[Label]) -> NDArray[Any]:
        """Give each row's predicted class."""
        if self.labels is not None:
            return self.labels
        assert self.scores is not None
        if self.scores.ndim == 1:
            raise InputError(
                "The model gives one score for each row. Give a goal, such as --sensitivity 0.8."
            )
        return np.asarray(np.take(self._columns(classes), self.scores.argmax(1)))

    def risks(self, classes: Sequence[Label], condition: int) -> NDArray[Any]:
        """Give each row's score for one of two classes."""
        if self.scores is None:
            raise InputError(
                "Claims about risk need probabilities or scores, and this model gives only classes."
            )
        if self.classes is None and self.scores.ndim == 1:
            return self.scores
        places = [place_of(label, classes) for label in self._columns(classes)]
        if sorted(places) != [0, 1]:
            raise InputError(
                f"The model's classes are {list(self._columns(classes))}, and the table's "
                f"{list(classes)}. Spell the labels alike."
            )
        # A decision function's one score is the second class's lead.
        return (
            self.scores * (1 if places[1] == condition else -1)
            if self.scores.ndim == 1
            else self.scores[:, places.index(condition)]
        )

    def _columns(self, classes: Sequence[Label]) -> Sequence[Any]:
        assert self.scores is not None
        if self.classes is None and self.scores.shape[1] != len(classes):
            raise InputError(
                f"The model gives {self.scores.shape[1]} scores a row, for the classes {list(classes)}. "
                "List them all, in its order, with --classes (classes= in Python)."
            )
        return classes if self.classes is None else self.classes


@dataclass(frozen=True)
class OnnxFile:
    """A vendor's model. `columns` fill its one input, if that takes several."""

    path: Path
    columns: Sequence[str] = ()


def is_runnable(model: object) -> bool:
    return callable(model) or isinstance(model, OnnxFile) or hasattr(model, "predict")


def run_outside(model: Any, source: Any, data: Dataset) -> Output:
    """Run a model on the rows of `source`, which was read as `data`. It never sees their labels."""
    table = table_of(data.inputs)
    if isinstance(model, OnnxFile):
        return _of_graph(model, data, table)
    rows = data.inputs if table is None else _as_given(source, table, data)
    if hasattr(model, "predict"):
        return _of_estimator(model, rows, len(data))
    values = _one_a_row(model(rows), len(data))
    return Output(values if values.ndim == 1 else None, values)


def _one_a_row(result: Any, rows: int) -> NDArray[Any]:
    values = as_array(result, "The predict function's result")
    if values.shape[:1] != (rows,) or values.ndim > 2:
        raise InputError(
            f"The predict function gave shape {values.shape}. Return one value for each of {rows} rows, or "
            "one for each row and class."
        )
    return values[:, 0] if values.shape[1:] == (1,) else values


def _outcome_columns(data: Dataset) -> set[str]:
    follow_up = data.schema.follow_up
    return {str(data.schema.target), *([] if follow_up is None else [follow_up.time])}


def _as_given(source: Any, table: Table, data: Dataset) -> Any:
    """Drop the labels from the user's own table, keeping its type. A file becomes a polars frame."""
    hidden = _outcome_columns(data)
    if is_path(source):
        return pl.DataFrame([_typed(table, name) for name in table.cells.columns if name not in hidden])
    if isinstance(source, list | tuple):
        return [_as_given(row, table, data) for row in source]
    if isinstance(source, Mapping):
        return {key: value for key, value in source.items() if str(key).strip() not in hidden}
    if isinstance(source, pl.DataFrame):
        return source.select(column for column in source if column.name.strip() not in hidden)
    return source.drop(columns=[name for name in source.columns if str(name).strip() in hidden])


def _typed(table: Table, name: str) -> pl.Series:
    numbers, text = table.measures(name), table.column(name)
    return (
        text.set(pl.Series(cells.is_missing(text)), None)
        if numbers.unreadable.any()
        else pl.Series(name, numbers.values)
    )


def _of_estimator(estimator: Any, rows: Any, count: int) -> Output:
    if isinstance(rows, Mapping | list | tuple):
        rows = pl.DataFrame(rows, strict=False)
    if (names := getattr(estimator, "feature_names_in_", None)) is not None and set(names) <= set(
        getattr(rows, "columns", ())
    ):
        rows = rows[list(names)]
    score = getattr(estimator, "predict_proba", None) or getattr(estimator, "decision_function", None)
    try:
        labels, scores = estimator.predict(rows), None if score is None else _one_a_row(score(rows), count)
    except (ValueError, TypeError, KeyError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"The estimator fails on these rows ({cause}). Fit it first, and give the table as it expects "
            "it, or give a function that picks its columns."
        ) from error
    classes = getattr(estimator, "classes_", None)
    labels = _one_a_row(labels, count)
    # A regressor has no classes, and what it predicts is its score.
    return Output(None, labels) if classes is None else Output(labels, scores, np.asarray(classes).tolist())


def _of_graph(model: OnnxFile, data: Dataset, table: Table | None) -> Output:
    from riskcert.models.graphs import Session  # slow to import

    session = Session(read_bytes(model.path), model.path)
    feeds = {one.name: _feed(one, len(session.inputs), model, data, table) for one in session.inputs}
    # One row at a time, so that no answer can depend on another row.
    runs = [
        session.run({name: values[row : row + 1] for name, values in feeds.items()})
        for row in range(len(data))
    ]
    labels: list[NDArray[Any]] = []
    scores, classes = [], _stated_classes(session.model)
    for name, first in runs[0].items():
        if isinstance(first, list) and isinstance(first[0], dict):
            classes = list(first[0])
            scores.append(np.array([[run[name][0][key] for key in classes] for run in runs], np.float32))
        else:
            values = _one_a_row([np.ravel(run[name]) for run in runs], len(data))
            (scores if values.dtype.kind == "f" else labels).append(values)
    if len(labels) > 1 or len(scores) > 1:
        raise InputError(
            f"{model.path} has the outputs {list(runs[0])}. Keep one of classes and one of scores."
        )
    if not scores:  # whole numbers may be points as well as classes
        return Output(labels[0], labels[0] if labels[0].dtype.kind in "iu" else None)
    return Output(labels[0] if labels else None, scores[0], classes if scores[0].ndim == 2 else None)


def _stated_classes(model: Any) -> list[Any] | None:
    """Find the classes that a graph's scores are for: in its metadata, or else in its classifier."""
    for entry in model.metadata_props:
        if entry.key == "classes" and model.producer_name == "riskcert":
            return list(json.loads(entry.value))
    lists = (one for node in model.graph.node for one in node.attribute if one.name.startswith("classlabels"))
    return next((list(one.ints) or [text.decode() for text in one.strings] for one in lists), None)


def _feed(wanted: Any, inputs: int, model: OnnxFile, data: Dataset, table: Table | None) -> NDArray[Any]:
    """Gather the values for one input of a graph: the column of its name, or several columns side by side."""
    kind = wanted.type.removeprefix("tensor(").removesuffix(")")
    if kind != "string" and kind not in _ONNX_TYPES:
        raise InputError(
            f"The input {wanted.name!r} of {model.path} is a {wanted.type}. Give it numbers or text."
        )
    if table is None:
        return np.asarray(data.inputs, _ONNX_TYPES.get(kind, object))
    names = list(model.columns) if inputs == 1 else []
    if not names and (inputs > 1 or table.find(wanted.name) is not None):
        names = [wanted.name]
    elif not names:
        roles = (*_outcome_columns(data), data.schema.unit)
        names = [name for name in table.cells.columns if name not in roles and not is_plain_id(name)]
    if hidden := _outcome_columns(data).intersection(map(table.find, names)):
        raise InputError(
            f"{model.path} would read the labels in {min(hidden)!r}. Give a model that does not."
        )
    if isinstance(width := wanted.shape[1] if len(wanted.shape) > 1 else 1, int) and width != len(names):
        raise InputError(
            f"The input {wanted.name!r} of {model.path} takes {width} columns, and would get {names}. Name "
            "each in order with --input (inputs= in Python)."
        )
    values = np.column_stack([_cells_as(table, name, kind) for name in names])
    return values if len(wanted.shape) > 1 else values[:, 0]


def _cells_as(table: Table, name: str, kind: str) -> NDArray[Any]:
    if kind == "string":
        return np.where(cells.is_missing(text := table.column(name)), "", text.to_numpy()).astype(object)
    numbers = table.measures(name)
    if numbers.unreadable.any():
        raise table.unreadable(name, numbers.unreadable, fix="The model takes a number there.")
    if kind not in ("float", "double") and (wrong := numbers.values % 1 != 0).any():
        raise InputError(
            f"{table.describe_first(name, wrong)}, but the model takes a whole number. Fill it in."
        )
    return numbers.values.astype(_ONNX_TYPES[kind])
