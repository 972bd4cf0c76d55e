"""Turn labels that say how follow-up ended into classes: the event by a horizon, or not."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from riskcert.data.dataset import Dataset, Endings, class_codes, named_class, place_of, table_of
from riskcert.data.schema import FollowUp, Label
from riskcert.data.tables.cells import canonical
from riskcert.data.value_labels import with_numbers
from riskcert.errors import InputError, require_number

# With fewer followed to the horizon, in number or as a part of those with no event, it is mostly guesswork.
_LEAST_FOLLOWED, _LEAST_PART = 20, 0.1


def follow_up_of(
    time: Any, horizon: Any, competing: Any, declared: FollowUp | None = None
) -> FollowUp | None:
    """Check the options for follow-up. Any that is left out is taken from what was `declared` before."""
    labels = tuple(map(str, np.atleast_1d(() if competing is None else competing).tolist()))
    if (time, horizon, labels) == (None, None, ()):
        return declared
    if declared is not None:
        time, labels = time or declared.time, labels or declared.competing
        horizon = declared.horizon if horizon is None else horizon
    if not isinstance(time, str) or horizon is None:
        raise InputError(
            "An outcome in time needs the column of times and a horizon in its units, as in --time days "
            "--horizon 1826 (time= and horizon= in Python)."
        )
    horizon = require_number("horizon", horizon, 0, strict=True)
    return FollowUp(time=time, horizon=horizon, competing=labels, event=declared.event if declared else None)


def written_classes(classes: Sequence[Label], follow_up: FollowUp | None) -> tuple[Label, ...]:
    """List the labels that a table may have, for a run with these classes."""
    competing = () if follow_up is None else follow_up.competing
    return (*classes, *(label for label in competing if place_of(label, classes) < 0))


def by_horizon(data: Dataset, follow_up: FollowUp | None) -> Dataset:
    """Label the rows that had the event by the horizon. The others, known or not, take the other class."""
    if follow_up is None or data.endings is not None:
        return data
    if (table := table_of(data.inputs)) is None:
        raise InputError("Follow-up time is a column, and this data has none. Give a table.")
    schema, name = data.schema, table.column(follow_up.time).name
    if name in (schema.target, schema.unit):
        raise InputError(f"{name!r} is the target or the unit. Name the column of follow-up time.")
    time = with_numbers(table, name).measures(name).values
    if (wrong := ~((time >= 0) & (time < np.inf))).any():
        raise InputError(
            f"{table.describe_first(name, wrong)}. Give every row the time from its entry to its event or "
            "last contact, as a number of at least 0."
        )
    event, *competing = (_place(label, data) for label in (follow_up.event, *follow_up.competing))
    censored = [place for place in range(len(schema.classes)) if place not in (event, *competing)]
    if event in competing or len(censored) > 1 or not (censored or competing):
        raise InputError(
            f"The labels {list(schema.classes)} must be one event, one label for censoring, and any "
            "competing events. Name the event with --positive, and each competing one with --competing."
        )
    endings = Endings(time, data.labels == event, np.isin(data.labels, competing))
    kept = sorted([event, (censored or competing)[0]])
    is_case = endings.is_event & (time <= follow_up.horizon)
    classes, spelt = (
        tuple(schema.classes[place] for place in kept),
        [str(schema.classes[place]) for place in competing],
    )
    spelt += [alias for alias, label in schema.class_aliases if label in spelt]
    update = {
        "classes": classes,
        "class_aliases": tuple(pair for pair in schema.class_aliases if pair[1] in map(str, classes)),
        "follow_up": FollowUp(
            time=name,
            horizon=follow_up.horizon,
            competing=tuple({canonical(label): label for label in spelt[::-1]}.values())[::-1],
            event=str(schema.classes[event]),
        ),
    }
    labels = (is_case == (kept[1] == event)).astype(np.int64)
    return replace(
        data,
        schema=schema.model_copy(update=update),
        labels=labels,
        endings=endings,
        spellings=tuple(map(str, classes)),
    )


def _place(label: object, data: Dataset) -> int:
    codes = *class_codes(data), *data.schema.class_aliases
    if (place := named_class(label, data.schema.classes, codes)) < 0:
        raise InputError(
            f"{label!r} is none of the labels {list(data.schema.classes)}. Spell it as the table does."
        )
    return place


def require_reached(data: Dataset) -> None:
    """Refuse a horizon that too few rows are followed to, or that comes before every event."""
    if (endings := data.endings) is None or (follow_up := data.schema.follow_up) is None:
        return
    name, horizon = follow_up.time, follow_up.horizon
    if not (endings.is_event & (endings.time <= horizon)).any():
        raise InputError(
            f"No event comes by the horizon of {horizon:g}, and the median {name!r} is "
            f"{np.median(endings.time):g}. Give the horizon in that column's units."
        )
    is_followed = endings.time >= horizon
    eventless = (is_followed | ~(endings.is_event | endings.is_competing)).sum()
    if is_followed.sum() < max(_LEAST_FOLLOWED, _LEAST_PART * eventless):
        reached = np.quantile(endings.time, 0.75)
        raise InputError(
            f"Only {is_followed.sum():,} of {len(data):,} rows are followed to the horizon of {horizon:g}, "
            f"which is too few. Take a shorter one, in the units of {name!r}: a quarter reach {reached:g}."
        )
