"""What a column's value labels mean: its categories, or notes on some values of a measurement."""

import re
from collections.abc import Mapping

import numpy as np
import polars as pl
from numpy.typing import NDArray

from riskcert.data.measurements import SENTINELS, as_declared
from riskcert.data.schema import Column
from riskcert.data.tables import cells
from riskcert.data.tables.table import Table

_PHRASE = (
    r"refus(ed|al)|declined|(do|does|did) ?(not|n'?t) (know|remember|recall)|dk|unknown|unsure|inapplicable"
    r"|missing( data| value)?|n/?a|skip(ped)?|prefer(red)? not|can ?(not|'?t) say"
    r"|no (answer|response|data|information)"
    r"|not (known|sure|asked|stated|answered|applicable|available|recorded|reported|ascertained|done"
    r"|measured|collected|assessed)"
)
# The whole label must say so: "all teeth missing" is an answer.
_NON_ANSWER = re.compile(rf"[\W\d]*(({_PHRASE})( to (answer|say))?\b( or |\W)*+)+\d*\)?")
_LONG_CODE = re.compile(r"-?(99+\d|[789]{3,})")
_FEW = 5


def name_categories(labels: Mapping[float, str], *, is_nominal: bool) -> bool:
    """Tell from the labels of numbers alone whether those are categories.

    A measurement may have labels too: for its codes such as 999, or for the two ends of its range.
    """
    named = [code for code in labels if not _looks_like_a_code(code)]
    if all(_is_non_answer(labels[code]) for code in named):
        return False
    return len(named) > 2 or (len(named) == 2 and (is_nominal or abs(named[0] - named[1]) <= 10))


def is_missing_code(code: float, label: str) -> bool:
    """Tell whether a labelled number among dates or durations stands for a missing one."""
    return _looks_like_a_code(code) or _is_non_answer(label)


def with_non_answers(table: Table, column: Column) -> Column:
    """Add to a measurement's missing codes those whose labels say that there was no answer."""
    book = table.codebooks.get(table.column(column.name).name)
    if book is None or column.levels is not None or (book.is_applied and column.range is None):
        return column
    codes = [code for code, label in book.labels.items() if _is_non_answer(label)]
    return column.model_copy(update={"missing": tuple(dict.fromkeys([*column.missing, *codes]))})


def as_measured(table: Table, column: Column) -> tuple[Table, Column]:
    """Read a labelled column that is still to be learnt as numbers, without non-answers, if it measures.

    Labels on ranges look like categories, so only the rows can tell. Pass those that may be learnt from.
    """
    book = table.codebooks.get(table.find(column.name) or "")
    if book is None or not book.labels or column.declared:
        return table, column
    if book.is_applied:
        values = table.column(column.name).unique()
        others = values.filter(~values.is_in([*book.labels.values(), ""]))
        are_numbers = not np.isnan(cells.to_numbers(pl.Series([*book.labels, *others]))).any()
        if not (are_numbers and len(others) > max(len(book.labels), _FEW)):
            return table, column
        table, column = table.coded_as(column.name, None), column.as_written()
    column = with_non_answers(table, column)
    return as_declared(table, [column]), column


def with_numbers(table: Table, name: str) -> Table:
    """Give a table in which a measurement with value labels is its numbers, and its non-answers are empty."""
    return as_measured(table, Column(name=name))[0]


def labelled_codes(table: Table, column: Column) -> dict[str, NDArray[np.bool_]]:
    """Find the labelled numbers that lie apart from a measurement's own values, each with its rows."""
    if (book := table.codebooks.get(table.column(column.name).name)) is None or book.is_applied:
        return {}
    values = table.measures(column.name).values
    codes = cells.to_numbers(pl.Series(list(book.labels), dtype=pl.String))
    others = np.unique(values[~np.isin(values, codes) & ~np.isnan(values)])
    declared = column.range if column.declared else None

    def is_apart(code: float, label: str) -> bool:
        if declared is not None:
            return not (declared[0] <= code <= declared[1] or _names_a_limit(code, label))
        if len(others) <= _FEW or _names_a_limit(code, label):
            return False
        least, most = others[0], others[-1]
        # Labels at both ends mark a scale. A label on the highest values alone may mark a non-answer.
        is_on_top = code > most and (_looks_like_a_code(code) or not ((codes >= 0) & (codes <= most)).any())
        is_beyond = code < 0 <= least or is_on_top
        return bool(is_beyond or not 2 * least - most <= code <= 2 * most - least)

    return {
        text: rows
        for (text, label), code in zip(book.labels.items(), codes.tolist(), strict=True)
        if (rows := values == code).any() and is_apart(code, label)
    }


def _is_non_answer(label: str) -> bool:
    return _NON_ANSWER.fullmatch(cells.plain_text(label)) is not None


def _looks_like_a_code(code: float) -> bool:
    return code in SENTINELS or _LONG_CODE.fullmatch(f"{code:.15g}") is not None


def _names_a_limit(code: float, label: str) -> bool:
    """Tell a label such as "99 or older" from one such as "99. Not known", which only repeats its code."""
    limit = rf"([<>≤≥]=? ?{code:.15g}|{code:.15g}( \w+)? ?(\+|or |and )).*"
    return re.fullmatch(limit, cells.plain_text(label)) is not None
