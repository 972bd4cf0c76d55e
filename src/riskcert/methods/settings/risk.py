"""What a user asks to be certified about risk, and that request once the data's form is known."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypedDict

import numpy as np

from riskcert.data.checks.screening import ONLY_HOLD_OUTS
from riskcert.data.dataset import Dataset, class_codes, place_of, table_of
from riskcert.data.follow_up import follow_up_of
from riskcert.data.groups import Grouping, column_and_levels, groupings_of
from riskcert.data.schema import Column, FollowUp, Label
from riskcert.data.tables.table import Table
from riskcert.data.units import Indices
from riskcert.errors import InputError, require_number
from riskcert.methods.settings.claim_columns import Censoring, ClaimColumns, read_claim_columns
from riskcert.methods.settings.decisions import class_place
from riskcert.theory.certificate.budget import RiskShares
from riskcert.theory.certificate.risk import EDGES, Goal, Rate, condition_of
from riskcert.theory.certificate.routes.base import Threshold, declared_threshold

Groups = str | Sequence[str] | Mapping[str, Sequence[Label] | None]


@dataclass(frozen=True, eq=False)
class RiskTask:
    """The condition, any goal, and each row's groups. `threshold` is the one that holds without a goal."""

    positive: int
    label: str
    goal: Goal | None
    groupings: tuple[Grouping, ...]
    threshold: float
    is_inclusive: bool = False
    is_score: bool = False  # the risks, and the threshold, are `squashed` scores
    claim_columns: ClaimColumns = field(default_factory=dict)
    censoring: Censoring | None = None
    earlier_rate: Rate | None = None  # that a goal chose the threshold for, on other units
    edges: tuple[float, ...] = EDGES  # of a noisy table. They must owe nothing to the counted units

    def shares(self, *, has_calibration: bool = True) -> RiskShares:
        rate = None if self.goal is None else self.goal.rate
        return RiskShares(
            rate,
            len(self.groupings),
            has_calibration,
            (*self.claim_columns, *(["follow_up"] if self.censoring else [])),
        )

    def take(self, rows: Indices) -> "RiskTask":
        """Keep the groups and columns of some rows, in that order."""
        columns = {claim: (name, values[rows]) for claim, (name, values) in self.claim_columns.items()}
        censoring = self.censoring and self.censoring.take(rows)
        groupings = tuple(one.take(rows) for one in self.groupings)
        return replace(self, groupings=groupings, claim_columns=columns, censoring=censoring)

    def at(self, threshold: float) -> "RiskTask":
        """Fix a threshold that was chosen for a goal."""
        return replace(self, threshold=threshold, is_inclusive=True)


class ClaimOptions(TypedDict, total=False):
    """The keywords that ask for claims about risk, in `fit`, `select`, `certify` and the loops.

    Attributes:
        positive: Of two classes, the one that is the condition. It, or any of the others, asks for claims
            about risk. By default a label that plainly names a condition, such as yes or 1.
        sensitivity: Choose the threshold so that at least this part of the cases is certified to be found.
        specificity: The same for the units that are not cases. Give only one of the two.
        by: Columns within whose levels to bound sensitivity and specificity. They need not be inputs. A dict
            also lists each one's levels, which a private run needs unless the schema declares them.
        time: The column of follow-up time, where the target says how follow-up ended. It is never an input.
        horizon: With `time`, the time by which a case has had the event. Every claim is then about that.
        competing: With `time`, the labels of other events that end follow-up. Any other means censoring.
        versus: The column of another score, such as the one in use, over which to certify the model's gain.
            It is an input only if a schema lists it.
    """

    positive: Label | None
    sensitivity: float | None
    specificity: float | None
    by: Groups
    time: str | None
    horizon: float | None
    competing: Label | Sequence[Label] | None
    versus: str | None


@dataclass(frozen=True, kw_only=True)
class RiskRequest:
    """`ClaimOptions`, checked and with their defaults."""

    positive: Label | None = None
    sensitivity: float | None = None
    specificity: float | None = None
    by: Groups = ()
    time: str | None = None
    horizon: float | None = None
    competing: Label | Sequence[Label] | None = None
    versus: str | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        if unknown := sorted(options.keys() - ClaimOptions.__annotations__):
            raise TypeError(f"There is no keyword argument {unknown[0]!r}.")
        return cls(**options)

    def __post_init__(self) -> None:
        if self.sensitivity is not None and self.specificity is not None:
            raise InputError(
                "One threshold can meet one goal. Give a sensitivity or a specificity, not both."
            )
        self.goal(), self.columns()
        if not isinstance(self.versus, str | None):
            raise InputError("versus must name a column of the table. Put the other score in one.")

    @property
    def claim_columns(self) -> dict[str, str]:
        """The column that each claim reads, as for `ClaimColumns`."""
        return {} if self.versus is None else {"versus": self.versus}

    @property
    def needs_exact_hold_out(self) -> bool:
        return any(option is not None for option in (self.time, self.horizon, self.versus)) or bool(
            np.size(() if self.competing is None else self.competing)
        )

    def follow_up(self, declared: FollowUp | None, classes: Sequence[Label]) -> FollowUp | None:
        """Complete any declared follow-up by these options, and name its event."""
        if (follow_up := follow_up_of(self.time, self.horizon, self.competing, declared)) is None:
            return None
        labels = [str(label) for label in classes if place_of(label, follow_up.competing) < 0]
        event = follow_up.event or (
            self.positive if self.positive is not None else len(labels) == 2 and condition_of(labels)
        )
        if event is None or event is False:
            raise InputError(f"Say which of {labels} is the event, with --positive (positive= in Python).")
        return follow_up.model_copy(update={"event": str(event)})

    def require_exact_hold_out(self, user: str) -> None:
        """Refuse, for a `user` that has no exact hold-out, the options that need one."""
        if self.needs_exact_hold_out:
            raise InputError(f"{user} can use neither follow-up time nor another score. {ONLY_HOLD_OUTS}")

    def __bool__(self) -> bool:
        return (
            self.positive is not None
            or self.goal() is not None
            or bool(self.columns() or self.claim_columns)
            or self.needs_exact_hold_out
        )

    def identity(self) -> list[Any]:
        """Describe the request as a checkpoint stores it."""
        goal, columns = self.goal(), list(self.columns().items())
        return [str(self.positive), goal and [goal.rate, goal.at_least], columns, *self.claim_columns.items()]

    def goal(self) -> Goal | None:
        rate: Rate = "sensitivity" if self.specificity is None else "specificity"
        if (least := getattr(self, rate)) is None:
            return None
        if 1 < require_number(rate, least) < 100:
            raise InputError(
                f"{rate} is {least:g}, but it is a part of 1, not a percentage. Use {least / 100:g}."
            )
        return Goal(rate=rate, at_least=require_number(rate, least, 1e-6, 1 - 1e-6))

    def columns(self, table: Table | None = None) -> dict[str, tuple[str, ...] | None]:
        """Give each column to group by, with its levels if they were listed."""
        by = () if self.by is None else [self.by] if isinstance(self.by, str) else self.by
        if not (isinstance(by, Iterable) and all(isinstance(name, str) for name in by)):
            raise InputError("by must name columns of the table, as in by=['sex'].")
        by = by if isinstance(by, Mapping) else dict(column_and_levels(word, table) for word in by)
        columns: dict[str, tuple[str, ...] | None] = dict.fromkeys(by)
        for name, levels in by.items():
            if levels is not None:
                columns[name] = listed = tuple(map(str, levels)) if np.ndim(levels) == 1 else ()
                if not 0 < len(set(listed)) == len(listed):
                    raise InputError(
                        f"The levels of {name!r} are {levels!r}. List each once, as in ['F', 'M']."
                    )
        return columns

    def task(
        self,
        data: Dataset,
        threshold: Threshold | None,
        visible: Indices,
        class_weights: Sequence[float] | None = None,
        known: Sequence[Column] = (),
    ) -> RiskTask:
        """Resolve the request against the data's form. Only the `visible` rows may give a column's levels."""
        classes, goal = data.schema.classes, self.goal()
        if len(classes) != 2:
            raise InputError(
                f"Claims about risk are for two classes, and there are {len(classes)}. Recode the target as "
                "the condition or not, or leave these options out: each class's error is bounded anyway."
            )
        if goal is not None and threshold is not None:
            raise InputError(f"A goal for {goal.rate} chooses the threshold. Leave out one of the two.")
        labels = list(map(str, classes))
        if (censoring := Censoring.of(data)) is None:
            replace(self, versus=None).require_exact_hold_out("This route")
        if (named := self.positive if censoring is None else censoring.declared.event) is None:
            named = condition_of(labels) if threshold is None else threshold.label
        if named is None:
            raise InputError(
                f"Say which of {labels} is the condition, with --positive (positive= in Python)."
            )
        positive = class_place("positive", named, classes, class_codes(data))
        usual, is_inclusive = declared_threshold(labels[positive], labels, threshold, class_weights)
        groupings = groupings_of(data, by := self.columns(table_of(data.inputs)), visible, known)
        columns, table = read_claim_columns(data, self.claim_columns), table_of(data.inputs)
        outcomes = (data.schema.target, censoring.declared.time if censoring else None)
        for name in filter(None, (self.versus, *by)):
            if table is not None and table.find(name) in outcomes:
                raise InputError(f"{name!r} is the outcome. Name a column that is known before it.")
        return RiskTask(
            positive,
            labels[positive],
            goal,
            groupings,
            usual,
            is_inclusive,
            claim_columns=columns,
            censoring=censoring,
        )
