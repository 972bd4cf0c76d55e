"""A table's encoded rows as named columns again, for a pipeline that selects columns by name."""

from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from riskcert.data.encoding import column_spans, encoded_shape
from riskcert.data.schema import Column, Schema
from riskcert.data.tables import cells
from riskcert.errors import InputError
from riskcert.models.graphs import Graph, Session


def selects_columns(estimator: Any, schema: Schema) -> bool:
    """Say whether an estimator has a ColumnTransformer, and so needs a table's columns by name."""
    from sklearn.compose import ColumnTransformer
    from sklearn.pipeline import Pipeline

    parts = [estimator, *estimator.get_params().values()]
    selectors = [part for part in parts if isinstance(part, ColumnTransformer)]
    if not (selectors and schema.inputs.columns):
        return False
    picks = [pick for selector in selectors for *_, pick in selector.transformers]
    if isinstance(estimator, Pipeline) and estimator[0] in selectors:
        picks = [pick for *_, pick in estimator[0].transformers]
        if not all(callable(pick) or all(isinstance(name, str) for name in np.ravel(pick)) for pick in picks):
            raise InputError(
                "A table's columns have no fixed places. Give the ColumnTransformer their names."
            )
    return any(callable(pick) or any(isinstance(name, str) for name in np.ravel(pick)) for pick in picks)


@dataclass(frozen=True, eq=False)
class NamedColumns:
    """The inverse of a table's encoding. It is a graph, so that a stored pipeline can begin with it.

    Numbers are in their own units, within any declared range, and NaN where missing. Levels are text, and
    empty where missing or unknown, except that answers such as yes and no, and numeric codes, are numbers.
    """

    schema: Schema

    def decoded(self, graph: Graph, rows: str) -> list[tuple[str, str, bool]]:
        """Add the decoding to a graph. Give each column's name and value, and whether it is text."""
        columns = []
        for column, start, end in column_spans(self.schema):
            if column.levels == ():
                continue
            values = _level_values(column)
            span = graph.op("Slice", rows, [start], [end - column.flag_missing], [1])
            if column.range is None:
                # A row with no level falls to the last place.
                padded = graph.op("Pad", span, [0, 0, 0, 1], np.float32(0.5))
                value = graph.op("Gather", values, graph.op("ArgMax", padded, axis=1))
            else:
                value = _unscaled(graph, span, column, *column.range)
                if column.flag_missing:
                    is_missing = graph.cast(graph.op("Slice", rows, [end - 1], [end], [1]), bool)
                    value = graph.op("Where", is_missing, np.float32("nan"), value)
            columns.append((column.name, value, values.dtype == object))
        return columns

    def frame(self, rows: NDArray[np.float32]) -> Any:
        if find_spec("pandas") is None:
            raise InputError("A pipeline that selects columns by name needs pandas. Run pip install pandas.")
        import pandas as pd

        session, names = self._session
        values = session.run({"rows": rows}).values()
        return pd.DataFrame({name: value[:, 0] for name, value in zip(names, values, strict=True)})

    def made_up(self, uniforms: NDArray[np.float32]) -> NDArray[np.float32]:
        """Turn random numbers into encoded rows with no gaps, and each category at its first level."""
        rows = np.zeros_like(uniforms)
        for column, start, _ in column_spans(self.schema):
            if column.levels != ():
                rows[:, start] = 1 if column.range is None else uniforms[:, start] - 0.5
        return rows

    @cached_property
    def _session(self) -> tuple[Session, list[str]]:
        graph = Graph()
        columns = self.decoded(graph, graph.input("rows", np.float32, encoded_shape(self.schema)))
        for place, (_, value, is_text) in enumerate(columns):
            graph.output(str(place), value, object if is_text else np.float32, [1])
        return Session(graph.model().SerializeToString()), [name for name, *_ in columns]


def _level_values(column: Column) -> NDArray[Any]:
    """List what each level stands for, and then what no level does."""
    levels = column.levels or ()
    numbers = [0, 1] if levels == ("no", "yes") else cells.to_numbers(pl.Series(levels, dtype=pl.String))
    if np.isnan(numbers).any():
        return np.array([*levels, ""], object)
    return np.array([*numbers, np.nan], np.float32)


def _unscaled(graph: Graph, scaled: str, column: Column, low: float, high: float) -> str:
    value = graph.cast(scaled, np.float64)
    if column.learnt:  # its tails are logarithmic
        size = graph.op("Abs", value)
        tail = graph.op("Mul", graph.op("Sign", value), graph.op("Exp", graph.op("Sub", size, 1.0)))
        value = graph.op("Where", graph.op("Greater", size, 1.0), tail, value)
    low, high = np.log([low, high]) if column.log else (low, high)
    value = graph.op("Add", graph.op("Mul", value, (high - low) / 2), (high + low) / 2)
    return graph.cast(graph.op("Exp", value) if column.log else value, np.float32)
