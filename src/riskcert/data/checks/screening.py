"""Screen all the data before training or charging: settle what has one reading, and refuse what has two."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from riskcert.data import limits
from riskcert.data.checks.copies import copied_rows
from riskcert.data.checks.ids import doubtful_id_names, doubtful_ids, with_unit
from riskcert.data.checks.leakage import leaky_inputs, suspect_inputs
from riskcert.data.checks.values import coded_columns, misread_labels, misread_numbers, require_readable
from riskcert.data.dataset import Dataset
from riskcert.data.schema import FollowUp
from riskcert.data.tables.table import Table
from riskcert.data.vouching import KNOWN_BEFOREHAND
from riskcert.errors import InputError, refuse

ONLY_HOLD_OUTS = "Use `fit hold-out`, `develop`, or `certify` or `validate` with no epsilon."


def screen(
    data: Dataset,
    *,
    is_private: bool = False,
    least_units: int = limits.LEAST_UNITS,
    findings: Iterable[str] = (),
) -> Dataset:
    """Return training data with its unit settled, or refuse it with every finding, after those given."""
    refuse_follow_up(data.schema.follow_up)
    require_classes(data)
    data = with_unit(data, is_private=is_private)
    if data.units < least_units:
        raise InputError(
            f"The data has too few units: {data.units}, in {len(data)} rows. Give at least "
            f"{least_units}; a useful bound takes some hundreds."
        )
    suspects, vouched = suspect_inputs(data, by_name=is_private), data.vouched
    if data.lists_columns:
        vouched += tuple(KNOWN_BEFOREHAND + name for name in suspects)
    findings = [*findings, *_column_findings(data, is_private=is_private)]
    refuse([*findings, *unit_findings(data, is_private=is_private), *leaky_inputs(suspects, vouched)])
    return replace(data, vouched=vouched)


def refuse_follow_up(declared: FollowUp | None) -> None:
    """Stop a method that would take a censored row for a non-case."""
    if declared is not None:
        raise InputError(f"This method cannot use follow-up time. {ONLY_HOLD_OUTS}")


def unit_findings(data: Dataset, *, is_private: bool) -> Iterator[str]:
    """Give the findings about units and labels, which matter to any bound, whoever trained the model."""
    if data.schema.classes:  # rows under a named loss have no labels
        yield from misread_labels(data)
    if is_private:
        yield from doubtful_id_names(data)
    else:
        yield from doubtful_ids(data)
        yield from copied_rows(data)


def vouched_for(data: Dataset) -> tuple[str, ...]:
    """List the owner's statements about the data, for its certificate."""
    return tuple(dict.fromkeys([*data.vouched, *(f"one-row-each:{name}" for name in data.unique_ids)]))


def _column_findings(data: Dataset, *, is_private: bool) -> Iterator[str]:
    if isinstance(data.inputs, np.ndarray) and not (is_private or data.schema.inputs.fields):
        yield from coded_columns(data.inputs, data.vouched)
    if isinstance(data.inputs, Table):
        for column in data.schema.inputs.columns:
            try:
                require_readable(data.inputs, column)
            except InputError as error:
                yield str(error)
            else:
                yield from () if is_private else misread_numbers(data.inputs, column, data.vouched)


def require_classes(data: Dataset) -> None:
    """Refuse labels that have one class or too many, or a stray label from a second header or a total."""
    present = np.unique(data.labels)
    if len(present) < 2:
        raise InputError(
            f"{_labels(data)} are all {data.schema.classes[present[0]]!r}, which is only one class. "
            "Give rows of at least two classes, or name another target."
        )
    require_few_classes(data)
    if isinstance(table := data.inputs, Table) and not data.schema.classes_declared and len(data) >= 50:
        is_lone = np.bincount(data.labels)[data.labels] == 1
        if is_lone.any() and not is_lone[1:-3].any():
            raise InputError(
                f"{table.describe_first(str(data.schema.target), is_lone)}, as no other row does, so it "
                "looks like a second header or a total. Delete that row or, if it is data, declare the "
                "classes in a schema."
            )


def _labels(data: Dataset) -> str:
    return "The labels" if data.schema.target is None else f"The labels in {data.schema.target!r}"


def require_few_classes(data: Dataset) -> None:
    """Refuse labels with so many values that they look like measurements or ids."""
    classes = len(data.schema.classes)
    seen_once = int((np.bincount(data.labels) == 1).sum())
    has_many_rare = not data.schema.classes_declared and seen_once > max(10, classes / 5)
    if classes > limits.MOST["classes"] or has_many_rare:
        raise InputError(
            f"{_labels(data)} take {classes:,} values, {seen_once:,} of them only once, so they look like "
            f"measurements or ids. Name a target with at most {limits.MOST['classes']:,} classes, and "
            "declare them if many are rare."
        )
