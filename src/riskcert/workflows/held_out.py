"""Certify a finished model from its answers on unseen units. Only a private release loads torch."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskcert.data.checks.ids import with_unit
from riskcert.data.checks.notices import joined_ids
from riskcert.data.checks.screening import unit_findings, vouched_for
from riskcert.data.checks.values import joined_groups
from riskcert.data.dataset import Dataset, table_of
from riskcert.data.files import PathLike
from riskcert.data.hashing import digest, fingerprint
from riskcert.data.units import Indices, Units
from riskcert.data.vouching import as_in_table
from riskcert.errors import refuse, require_flag, require_number, require_seeding, warn_of
from riskcert.methods.risk.counting import Sample, keyed_rows, require_cases, require_units
from riskcert.methods.settings.risk import RiskTask
from riskcert.methods.tallying import tally_errors
from riskcert.theory.certificate.budget import FailureBudget, Shares, require_confidence, split_budget
from riskcert.theory.certificate.evidence import Evidence, RouteEvidence
from riskcert.theory.certificate.routes.base import DataFacts, ModelFacts, PrivacyEvidence
from riskcert.theory.certificate.routes.hold_out import HoldOutEvidence
from riskcert.theory.certificate.routes.noisy import PrivateHoldOutEvidence
from riskcert.theory.certificate.routes.risk import RiskEvidence
from riskcert.theory.privacy.guarantee import Guarantee
from riskcert.workflows.ledger import Cost, Ledger, PrivacyBudget, charge, open_ledger
from riskcert.workflows.runs.facts import evidence_of, public_facts, with_exact_facts


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Labelled rows, with a model's class for each and any probability of the condition."""

    data: Dataset
    predicted: Indices
    task: RiskTask | None = None
    risks: NDArray[np.float64] | None = None

    @cached_property
    def rows(self) -> Units:
        """Units whose inputs are the rows' places in the data."""
        return Units.arrange(np.arange(len(self.data)), self.data.labels, self.data.unit_of_row)

    def sample(self, picked: Indices) -> Sample:
        assert self.task is not None
        assert self.risks is not None
        rows = self.rows.inputs[picked]
        return Sample.of(self.task.take(rows), self.data.labels[rows], self.risks[rows], self.predicted[rows])

    def facts(self, *, exact: bool) -> DataFacts:
        data, units = self.data, self.rows
        facts = public_facts(data.schema, data.units).model_copy(update={"columns": None})
        answers = (self.predicted if self.risks is None else self.risks)[units.inputs]
        return (
            with_exact_facts(facts, units, fingerprint(answers, units.labels, units.starts))
            if exact
            else facts
        )

    def tallied(self) -> HoldOutEvidence:
        units, classes = self.rows, len(self.data.schema.classes)
        wrong = self.predicted[units.inputs] != units.labels
        errors = tally_errors(wrong, units.labels, units.unit_of_row, units, classes)
        return HoldOutEvidence(name="hold-out", training_units=0, errors=errors)

    def at(self, threshold: float) -> "HeldOut":
        """Answer by a threshold that was chosen for a goal."""
        assert self.task is not None
        assert self.risks is not None
        positive = self.task.positive
        predicted = np.where(self.risks >= threshold, positive, 1 - positive)
        return replace(self, task=self.task.at(threshold), predicted=predicted)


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

    @property
    def route_name(self) -> str:
        return "hold-out" if self.epsilon is None else "private-hold-out"

    def charged(self, unit: str | None, grouping: str | None) -> PrivacyEvidence | None:
        """Charge any ledger, and give the release's privacy, or None if its counts are to be exact."""
        book = open_ledger(self.ledger, is_private=self.epsilon is not None and not self.seeded)
        if self.epsilon is None:
            return None
        if book is not None:
            charge(book, Cost(PrivacyBudget(float(self.epsilon), 0.0), unit or "row", self.method, grouping))
        nothing = Guarantee(relation="zero-out", unit=unit or "row", mechanisms=())
        return PrivacyEvidence(epsilon=float(self.epsilon), delta=0, training=nothing)

    def visible_rows(self, data: Dataset) -> Indices:
        """List the rows whose values may shape the certificate: all of them, unless it is private."""
        return np.arange(len(data) if self.epsilon is None else 0)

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
        data, task = held_out.data, held_out.task
        findings = [*findings, *unit_findings(data, is_private=self.epsilon is not None)]
        if self.epsilon is None and task is not None:
            findings += joined_groups(data, task.groupings)
        refuse(findings)
        shares = Shares(self.per_class) if task is None else task.shares()
        budget = split_budget(self.confidence, {self.route_name: shares}, retests="validates" in others)
        if task is not None and self.epsilon is not None:
            require_units(task, data.units, self.epsilon, budget, "Lower the goal, or raise --epsilon.")
        privacy = self.charged(
            data.schema.unit, None if self.ledger is None else Cost.of(1, 0, data, "").grouping
        )
        route = (
            self._exact(held_out, budget)
            if privacy is None
            else self._noisy(held_out, privacy.epsilon, budget)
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
            **others,
        )

    def _exact(self, held_out: HeldOut, budget: FailureBudget) -> RouteEvidence:
        if (task := held_out.task) is None:
            return held_out.tallied()
        key = secrets.token_hex(16) if self.seed is None else 2 * digest(int(self.seed))
        picked = keyed_rows(held_out.rows, key)
        if task.goal is not None:
            failure = budget.share(f"hold-out/{task.goal.rate}")
            require_cases(task, held_out.rows.labels[picked], failure, "Lower the goal, or give more rows.")
            held_out = held_out.at(held_out.sample(picked).order_threshold(task.goal, failure))
        counts = held_out.sample(picked).pooled(is_free=True).counts()
        return RiskEvidence(name="hold-out", route=held_out.tallied(), row_key=key, counts=counts)

    def _noisy(self, held_out: HeldOut, epsilon: float, budget: FailureBudget) -> RouteEvidence:
        from riskcert.methods.measuring import one_row_each
        from riskcert.methods.private.releasing import release_hold_out
        from riskcert.methods.risk.noisy import release_risk
        from riskcert.randomness import Stream  # these load torch

        units, stream = held_out.rows, Stream.of_run(self.seed, is_repeatable=self.seeded)
        picked = one_row_each(units, stream.child("counted rows"))
        noise, labels = stream.child("count noise"), units.labels[picked]
        if held_out.task is not None:
            return release_risk(held_out.sample(picked), 0, epsilon, budget, noise)
        wrong, classes = held_out.predicted[units.inputs[picked]] != labels, len(held_out.data.schema.classes)
        overall, by_class = release_hold_out(wrong, labels, classes, epsilon, noise, per_class=self.per_class)
        return PrivateHoldOutEvidence(
            name="private-hold-out", training_units=0, overall=overall, by_class=by_class
        )
