"""Find the column that says whose each row is, so that no person is counted as several units."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from riskcert.data.dataset import Dataset, column_ids, table_of, units_in
from riskcert.data.limits import LEAST_UNITS
from riskcert.data.measurements import MOST_CODES
from riskcert.data.schema import with_inputs
from riskcert.data.tables import cells
from riskcert.data.tables.table import Table
from riskcert.data.vouching import NOT_A_PERSON, option

_PERSON = "patient|subject|subj|usubj|person|participant"
_OWNER = f"{_PERSON}|pat|pt|case|record|user|sample"
_NUMBER = "(g?u)?u?id|ident(ifier)?|no|nr|nbr|num|number|code|key|hash|ref|mrn|(first|last|full)?name"
# These three are matched against a name's `letters`.
_ROW_NUMBER = re.compile(r"index|rownames?|unnamed\d+")
_PLAIN_ID = re.compile(rf"id(no|number|code)?|mrn(hash)?|[pe]id|id({_OWNER})|({_OWNER})({_NUMBER})(hash)?")
_PERSON_ID = re.compile(
    rf"mrn(hash)?|pid|(id)?({_PERSON})|(medicalrecord|pat|pt|{_PERSON})({_NUMBER})(hash)?"
)
_ID_LIKE = re.compile(
    rf"(?i:((full|first|fore|given|last|sur|family)[ _.]?)?name|({_OWNER}) ?#|ssn|(g?u)?uid|identifier"
    rf"|(stud(y|ent)|member|client|customer|nhs|hosp(ital)?|chart)({_NUMBER})"
    r"|.*[^a-z]((g?u)?u?id|identifier|no|nr|nbr|number|key|mrn))|.*[a-z](I[dD]|No|Number)"
)
# An id or a measurement, such as `pt` for the prothrombin time. Only the values can tell.
_SHORT_NAME = re.compile(rf"(?i){_OWNER}|.id")
_OF_OTHER_THINGS = re.compile(
    r"(?i)(site|ward|cent(re|er)|clinic|hospital.?id|region|batch|plate|visit|day|week|cycle|dose|fold).*"
)


def letters(name: str) -> str:
    """Reduce a column's name to its letters and digits, in lower case."""
    return re.sub(r"[\W_]", "", name.casefold())


def is_plain_id(name: str) -> bool:
    """Tell whether a column's name alone marks it as an id or a row number, which is no input by default."""
    return _is_named(_PLAIN_ID, name) or _is_named(_ROW_NUMBER, name)


def counts_upwards(text: pl.Series, *, backwards: bool = False) -> bool:
    """Tell whether a column holds strictly increasing whole numbers, like a row number."""
    # The first few cells nearly always settle it.
    parts = map(cells.to_numbers, (text.head(10), text))
    sign = -1 if backwards else 1
    return all((sign * np.diff(numbers) > 0).all() and (numbers % 1 == 0).all() for numbers in parts)


def person_columns(data: Dataset, *, by_name: bool = False) -> list[str]:
    """List the columns that plainly hold the ids of people or cases, judging `by_name` or by values too."""
    inputs = _input_names(data)
    return [
        text.name
        for text in _possible_ids(data)
        if _is_named(_PLAIN_ID, text.name)
        # A bare `subject` may be a school's, and a bare `patient` a yes or no.
        or (_is_named(_PERSON_ID, text.name) and (text.name not in inputs if by_name else _has_ids(text)))
    ]


def is_unique(ids: pl.Series) -> bool:
    return not cells.is_missing(ids).any() and cells.canonical_ids(ids).n_unique() == len(ids)


def with_unit(data: Dataset, *, is_private: bool) -> Dataset:
    """Make a plain id the unit, if no unit is named and the id may repeat. A private run goes by names."""
    if (table := table_of(data.inputs)) is None or data.schema.unit is not None:
        return data
    people = person_columns(data, by_name=is_private)
    if not data.lists_columns and data.schema.inputs.columns:
        columns = tuple(column for column in data.schema.inputs.columns if column.name not in people)
        data = replace(data, schema=with_inputs(data.schema, columns=columns))
    candidates = [name for name in people if name not in data.unique_ids]
    if not is_private:
        candidates = [name for name in candidates if _repeats(table.column(name), data)]
        candidates = [name for name in candidates if table.column(name).n_unique() >= LEAST_UNITS]
    if len(candidates) != 1 or (unit := candidates[0]) in _input_names(data):
        return data
    if not is_private and cells.is_missing(table.column(unit)).any():
        return data
    return replace(
        data,
        schema=data.schema.model_copy(update={"unit": unit}),
        unit_of_row=units_in(table, unit, exact=data.schema.exact_ids),
        unit_ids=column_ids(table, unit),
    )


def doubtful_ids(data: Dataset) -> Iterator[str]:
    """Give a finding for each column that may be a person's id, and is blank or repeats across units."""
    people = person_columns(data)
    # An id that only numbers the rows does not show that they are different people.
    named = (text.name for text in _possible_ids(data) if text.name in people and not counts_upwards(text))
    knows_people = any(_is_named(_PERSON_ID, name) for name in (data.schema.unit or "", *named))
    for text in _possible_ids(data):
        if text.name == data.schema.unit:
            continue
        if not (_is_named(_PERSON_ID, text.name) and text.name in people) and (
            knows_people or not (text.name in people or may_be_id(text))
        ):
            continue
        blank = int(cells.is_missing(text).sum())
        if _repeats(text, data):
            cause = f"its {len(text):,} rows have only {text.n_unique():,} values"
        elif data.schema.unit is None and 0 < blank < len(text):
            cause = f"it is missing in {blank:,} of {len(text):,} rows, which may continue the row above"
        else:
            continue
        yield f"Column {text.name!r} looks like an id, and {cause}. {_how_to_settle(data, text.name, blank)}"


def doubtful_id_names(data: Dataset) -> Iterator[str]:
    """Give a private run's findings about ids, which follow from the columns' names alone."""
    people, inputs, unit = person_columns(data, by_name=True), _input_names(data), data.schema.unit
    if unit is not None and unit not in people:
        return
    knows_people = any(_is_named(_PERSON_ID, name) for name in ([unit] if unit else data.unique_ids))
    for name in (text.name for text in _possible_ids(data) if text.name not in (unit, *data.unique_ids)):
        if not knows_people and (name in people or (is_named_like_an_id(name) and name not in inputs)):
            yield (
                f"Column {name!r} is named like an id, and a private run may not look whether it repeats. "
                f"{_how_to_settle(data, name, 0)} If it never repeats, a schema may list it in unique_ids."
            )


def is_named_like_an_id(name: str) -> bool:
    """Tell whether a name could be that of people's ids, and not only of sites, visits or the like."""
    is_id_like = _ID_LIKE.fullmatch(name) is not None and not _OF_OTHER_THINGS.fullmatch(name)
    return is_id_like or _is_named(_PLAIN_ID, name) or _is_named(_PERSON_ID, name)


def id_columns(data: Dataset) -> dict[str, str]:
    """Name each column that could tell the same people in another file, with the kind of id that it holds."""
    people = person_columns(data)
    columns = (text for text in _possible_ids(data) if text.name not in people)
    others = [text.name for text in columns if may_be_id(text) and not _repeats(text, data)]
    # `patient_id` in one file may be `subject_id` in the next.
    is_shared = re.compile(rf"pid|(pat|pt|{_PERSON})({_NUMBER})").fullmatch
    return {
        name: "person" if is_shared(letters(name)) else f"column {letters(name)}"
        for name in (*people, *others)
    }


def may_be_id(text: pl.Series) -> bool:
    """Tell whether a column's name and values could both be those of an id."""
    if not (_ID_LIKE.fullmatch(text.name) or _SHORT_NAME.fullmatch(text.name)):
        return False
    filled = text.filter(~cells.is_missing(text))
    least = LEAST_UNITS if is_named_like_an_id(text.name) else max(LEAST_UNITS, len(filled) / 50)
    return filled.n_unique() > least and not (cells.to_numbers(filled) % 1 > 0).any()


def _how_to_settle(data: Dataset, name: str, blank: int) -> str:
    steps = ["fill in every id"] * bool(blank)
    steps += ["take it out of the schema's [columns]"] * (data.lists_columns and name in _input_names(data))
    steps.append(f"pass --unit {shlex.quote(name)} (unit= in Python)")
    return f"If it says whose each row is, {', and '.join(steps)}. If not, pass {option(NOT_A_PERSON, name)}."


def _is_named(pattern: re.Pattern[str], name: str) -> bool:
    return pattern.fullmatch(letters(name)) is not None


def _has_ids(text: pl.Series) -> bool:
    """Tell ids from a few categories."""
    distinct = text.filter(~cells.is_missing(text)).unique()
    return len(distinct) > MOST_CODES or (len(distinct) > 2 and distinct.str.contains(r"\d").all())


def _possible_ids(data: Dataset) -> list[pl.Series]:
    """List the columns that could be ids: not the target, nor one that is vouched not to name people."""
    if (table := table_of(data.inputs)) is None:
        return []
    unvouched = (text for text in table.cells if NOT_A_PERSON + text.name not in data.vouched)
    return [text for text in unvouched if text.name != data.schema.target]


def _input_names(data: Dataset) -> set[str | None]:
    if isinstance(data.inputs, Table):
        return {data.inputs.find(column.name) for column in data.schema.inputs.columns}
    return set()


def _repeats(text: pl.Series, data: Dataset) -> bool:
    """Tell whether two units share a value of a column."""
    ids = text if data.schema.exact_ids else cells.canonical_ids(text)
    pairs = pl.DataFrame({"id": ids, "unit": data.unit_of_row}).filter(~cells.is_missing(text))
    return pairs.n_unique() > pairs["id"].n_unique()
