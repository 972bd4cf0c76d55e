"""Certify a finished model from its answers on unseen units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskcert.data.checks.ids import with_unit
from riskcert.data.checks.notices import joined_ids
from riskcert.data.checks.screening import unit_findings, vouched_for
from riskcert.data.checks.values import joined_groups
from riskcert.data.dataset import Dataset, table_of
from riskcert.data.files import PathLike
from riskcert.data.follow_up import require_reached
from riskcert.data.hashing import fingerprint
from riskcert.data.schema import FollowUp
from riskcert.data.tables.layout import Layout, LayoutOptions
from riskcert.data.units import Indices, Units
from riskcert.data.vouching import as_in_table
from riskcert.errors import refuse, require_flag, require_number, require_seeding, warn_of
from riskcert.methods.counting import Answers, count_held_out, hold_out_name
from riskcert.methods.risk.counting import require_units
from riskcert.methods.settings.risk import ClaimOptions, RiskRequest, RiskTask
from riskcert.randomness import Stream
from riskcert.theory.certificate.budget import FailureBudget, Shares, require_confidence, split_budget
from riskcert.theory.certificate.evidence import Evidence
from riskcert.theory.certificate.routes.base import DataFacts, ModelFacts, PrivacyEvidence
from riskcert.theory.privacy.guarantee import zero_out
from riskcert.workflows.ledger import Cost, Ledger, open_ledger
from riskcert.workflows.pipeline.checkpoints import pay
from riskcert.workflows.runs.facts import characteristics_of, evidence_of, public_facts, with_exact_facts


class HeldOutOptions(ClaimOptions, LayoutOptions):
    """The keywords that ask for claims about risk, and those that say how a table is written."""


def claims_and_layout(options: Mapping[str, Any]) -> tuple[RiskRequest, Layout]:
    of_layout = {name: value for name, value in options.items() if name in LayoutOptions.__annotations__}
    return RiskRequest.of({name: options[name] for name in options.keys() - of_layout}), Layout(**of_layout)


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Labelled data, a model's answers on it in the order of its units, and what identifies the two."""

    data: Dataset
    answers: Answers
    fingerprint: str
    grouping: str | None = None  # for a ledger, if the data's own rows do not show it

    @classmethod
    def of_outside_model(
        cls,
        data: Dataset,
        predicted: Indices,
        task: RiskTask | None = None,
        risks: NDArray[np.float64] | None = None,
    ) -> "HeldOut":
        """Take each row's predicted class, and any probability of the condition, in the data's own order."""
        units = Units.arrange(np.arange(len(data)), data.labels, data.unit_of_row)
        rows, classes = units.inputs, len(data.schema.classes)
        answers = Answers(
            units,
            classes,
            predicted[rows] != units.labels,
            task and task.take(rows),
            None if risks is None else risks[rows],
        )
        return cls(
            data,
            answers,
            fingerprint((predicted if risks is None else risks)[rows], units.labels, units.starts),
        )

    def facts(self, *, exact: bool) -> DataFacts:
        facts = public_facts(self.data.schema, self.data.units).model_copy(update={"columns": None})
        return with_exact_facts(facts, self.answers.units, self.fingerprint) if exact else facts


@dataclass(frozen=True, kw_only=True)
class Release:
    """The options that `certify` and `validate` share."""

    method: str
    confidence: float
    per_class: bool
    epsilon: float | None
    ledger: PathLike | Ledger | None
    seed: int | None
    insecure_noise: bool
    vouched: tuple[str, ...]

    def __post_init__(self) -> None:
        require_confidence(self.confidence)
        require_flag("per_class", self.per_class)
        require_seeding(self.seed, self.insecure_noise)
        if self.epsilon is not None:
            require_number("epsilon", self.epsilon, 1e-6, 1e6)

    @property
    def seeded(self) -> bool:
        """Whether the seed fixes all the randomness. In a private release that must be asked for."""
        return self.seed is not None and (self.insecure_noise or self.epsilon is None)

    def visible_rows(self, data: Dataset) -> Indices:
        """List the rows whose values may shape the certificate: all of them, unless it is private."""
        return np.arange(len(data) if self.epsilon is None else 0)

    def require_able(self, asked: RiskRequest, follow_up: FollowUp | None = None) -> None:
        """Refuse what a private release cannot certify, with any `follow_up` of an earlier run."""
        if self.epsilon is not None:
            replace(asked, time=asked.time or (follow_up.time if follow_up else None)).require_exact_hold_out(
                "A private release"
            )

    def settled(self, data: Dataset) -> Dataset:
        """Give held-out data its owner's statements, and a plain id as its unit."""
        table = table_of(data.inputs)
        vouched = self.vouched if table is None else as_in_table(self.vouched, table)
        return with_unit(
            replace(data, vouched=(*data.vouched, *vouched)), is_private=self.epsilon is not None
        )

    def evidence(
        self, held_out: HeldOut, model: ModelFacts, findings: Sequence[str], **others: Any
    ) -> Evidence:
        """Count the answers, exactly or with noise that any ledger is charged for first.

        Before that, the data is refused if there are `findings`, or any about its units, labels or groups.
        """
        data, task = held_out.data, held_out.answers.task
        findings = [*findings, *unit_findings(data, is_private=self.epsilon is not None)]
        if self.epsilon is None and task is not None:
            findings += joined_groups(data, task.groupings)
        refuse(findings)
        require_reached(data)
        budget = claims_budget(
            self.confidence,
            hold_out_name(self.epsilon),
            held_out.answers,
            self.per_class,
            retests="validates" in others,
        )
        if task is not None and self.epsilon is not None:
            require_units(task, data.units, self.epsilon, budget, "Lower the goal, or raise --epsilon.")
        ledger, privacy = (
            open_ledger(self.ledger, is_private=self.epsilon is not None and not self.seeded),
            None,
        )
        if self.epsilon is not None:
            cost = Cost.of(self.epsilon, 0, data, self.method)
            pay(ledger, cost._replace(grouping=held_out.grouping or cost.grouping))
            nothing = zero_out(cost.unit)
            privacy = PrivacyEvidence(epsilon=float(self.epsilon), delta=0, training=nothing)
        stream = Stream.of_run(self.seed, is_repeatable=self.seeded) if privacy else Stream.fixed(self.seed)
        route = count_held_out(
            held_out.answers,
            budget,
            stream,
            repeats=data.schema.unit is not None,
            epsilon=None if privacy is None else privacy.epsilon,
            per_class=self.per_class and bool(data.schema.classes),
        )
        return evidence_of(
            method=self.method,
            seeded=self.seeded,
            vouched=vouched_for(data),
            warnings=() if privacy else warn_of(joined_ids(data)),
            data=held_out.facts(exact=privacy is None),
            model=model,
            budget=budget,
            routes=(route,),
            privacy=privacy,
            characteristics=None
            if privacy
            else characteristics_of(data, data.schema, task, model.predictions),
            **others,
        )


def claims_budget(
    confidence: float, name: str, answers: Answers, per_class: bool, *, retests: bool = False
) -> FailureBudget:
    """Split the failure budget for one route, by what was asked for and never by how the answers did."""
    if answers.task is None:
        return split_budget(confidence, {name: Shares(per_class and answers.classes > 0)}, retests=retests)
    return split_budget(
        confidence, {name: answers.task.shares(has_calibration=name.endswith("hold-out"))}, retests=retests
    )
