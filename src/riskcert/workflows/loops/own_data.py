"""A user's rows grouped into units, what a module loses on them, and the run that certifies it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from riskcert.data.checks.copies import copies_among
from riskcert.data.checks.ids import is_named_like_an_id
from riskcert.data.checks.overlap import require_other_units, seen_rows, traces_of
from riskcert.data.dataset import Dataset, Inputs, distinct_ids, one_per_row, units_from_ids
from riskcert.data.hashing import fingerprint
from riskcert.data.readers.header import Request
from riskcert.data.readers.sources import open_table
from riskcert.data.schema import ArrayInputs, Schema
from riskcert.data.tables.layout import Layout
from riskcert.data.tables.table import Table
from riskcert.data.units import Indices, Units
from riskcert.data.vouching import EQUAL_ROWS
from riskcert.engine.clipping.rows import SAMPLED_ROWS, Rows
from riskcert.engine.features.features import Features
from riskcert.engine.network.bounded_loss import BoundedLoss
from riskcert.engine.network.network import Network
from riskcert.engine.outputs import ModuleOutputs
from riskcert.errors import InputError, refuse
from riskcert.methods.counting import Answers, at_goal
from riskcert.methods.settings.risk import RiskRequest, RiskTask
from riskcert.methods.tallying import tally_errors
from riskcert.models.classifier import Arrays, Classifier, Decision, Scores
from riskcert.models.kinds import loss_facts
from riskcert.models.module import ModuleScorer, probe_forms
from riskcert.randomness import Stream
from riskcert.theory.certificate.evidence import Evidence
from riskcert.theory.certificate.origins import MeteredOrigin
from riskcert.theory.certificate.routes.base import ModelFacts, TrainedBy
from riskcert.theory.certificate.tally import Errors
from riskcert.workflows.held_out import HeldOut
from riskcert.workflows.runs.predictor import pack
from riskcert.workflows.runs.result import Result, open_result

_SHORT_ROW = 256


class Scored(NamedTuple):
    """Units whose inputs are their rows' numbers, with each row's class scores or else its named loss."""

    units: Units
    scores: Scores
    named_losses: NDArray[np.float64] | None

    def answers(self, task: RiskTask | None = None, decision: Decision = Decision()) -> Answers:
        """Decide by the scores. The task's groups are for all the rows, in their own order."""
        if self.named_losses is not None:
            return Answers(self.units, 0, self.named_losses)
        return Answers.of(decision, self.scores, self.units, task and task.take(self.units.inputs))


@dataclass(frozen=True, eq=False)
class OwnData:
    """Rows, each one's unit, and the units' ids if the user gave any."""

    rows: Rows
    unit_of_row: Indices
    ids: NDArray[Any] | None

    @classmethod
    def of(cls, rows: Rows, units: Any) -> Self:
        rows.require_steady(thorough=False)
        if units is not None:
            return cls(rows, units_from_ids(units, len(rows)), one_per_row(units, "units", len(rows)))
        if len(np.unique(rows.origin()[1])) < len(rows):
            raise InputError(
                "This Subset takes some rows more than once, so one person would be several units. Take "
                "each once, or give units=."
            )
        return cls(rows, np.arange(len(rows)), None)

    @property
    def units(self) -> int:
        return int(self.unit_of_row.max()) + 1

    @property
    def unit(self) -> str | None:
        return None if self.ids is None else "unit id"

    def arranged(self, rank: Indices | None = None) -> Units:
        """Order the units by `rank`. Their inputs are their rows' numbers."""
        rows = np.arange(len(self.rows))
        return Units.arrange(rows, rows, self.unit_of_row if rank is None else rank[self.unit_of_row])

    def fingerprint(self) -> str:
        self.rows.require_steady(thorough=True)
        return fingerprint(self.rows.hashes(), self.unit_of_row)

    def set_fingerprint(self) -> str:
        """Hash which rows these are. A Dataset is known by the places that Subsets take, and by a sample.

        The order does not matter, except within the Dataset itself.
        """
        rows, places = self.rows, self.rows.origin()[1]
        if not rows.is_lazy or isinstance(rows.source, list):
            return fingerprint(np.sort(rows.hashes()))
        rows.require_steady(thorough=True)
        sample = np.argsort(places, kind="stable")[np.linspace(0, len(places) - 1, SAMPLED_ROWS, dtype=int)]
        return fingerprint(np.sort(places).astype(np.int64), rows.tensor_hashes(sample))

    def order_fingerprint(self) -> str:
        """Hash the rows in their order, and their units, without loading a whole Dataset."""
        if not self.rows.is_lazy or isinstance(self.rows.source, list):
            return self.fingerprint()
        return self.set_fingerprint() + fingerprint(self.rows.origin()[1], self.unit_of_row)

    def grouping(self) -> str | None:
        """Hash the units' sizes, by which a ledger tells groupings apart. None if each row is a unit."""
        return None if self.ids is None else fingerprint(np.sort(np.bincount(self.unit_of_row)))[:16]

    def require_apart_from(self, training: "OwnData") -> None:
        """Refuse held-out data that shares people or rows with the training data."""
        if (self.ids is None) != (training.ids is None):
            raise InputError(
                "The unit must be the same in training and in the hold-out. Give units= to both, or neither."
            )
        if self.ids is not None and training.ids is not None:
            require_other_units(
                distinct_ids(training.ids.tolist()), distinct_ids(self.ids.tolist()), "held-out"
            )
        (source, places), (training_source, training_places) = self.rows.origin(), training.rows.origin()
        if source is training_source and np.isin(places, training_places).any():
            raise InputError("The held-out data has rows of the training one. Give parts that share none.")
        for rows in (training.rows, self.rows):
            rows.require_steady(thorough=True)
        refuse(seen_rows(training.rows.hashes(), self.rows.hashes()))

    def scored(
        self, outputs: ModuleOutputs, counted: Units, loss: BoundedLoss | None, stream: Stream | None = None
    ) -> Scored:
        """Run a module once on each row of some units, as `arranged` gives them."""
        if loss is not None:
            losses = outputs.losses(self.rows, counted.inputs, loss, stream)
            unlabelled = replace(counted, labels=np.zeros(len(losses), np.int64))
            return Scored(unlabelled, np.empty((len(losses), 0)), losses)
        scores, labels = outputs.labelled_scores(self.rows, counted.inputs, stream)
        return Scored(replace(counted, labels=labels), scores, None)

    def tally(
        self,
        outputs: ModuleOutputs,
        counted: Units,
        loss: BoundedLoss | None,
        passes: int = 1,
        stream: Stream | None = None,
    ) -> Errors:
        """Tally the losses of whole passes over the counted units."""
        visits = counted.take(np.tile(np.arange(len(counted)), passes))
        answers = self.scored(outputs, visits, loss, stream).answers()
        labels = answers.units.labels
        units = replace(counted, labels=labels[: len(counted.labels)])
        return tally_errors(answers.losses, labels, visits.unit_of_row, units, answers.classes)

    def dataset(self, scored: Scored, columns: Any = None, vouched: Iterable[str] = ()) -> Dataset:
        """Describe these rows as a Dataset, whose inputs are any `columns` that groups are made from."""
        inputs: Inputs = np.arange(len(self.rows))[:, None]
        if columns is not None:
            inputs = open_table(columns, Request(Layout(), ()))
        if len(inputs) != len(self.rows):
            raise InputError(
                f"columns has {len(inputs):,} rows, and the data {len(self.rows):,}. Give one for each."
            )
        if isinstance(inputs, Table) and (ids := list(filter(is_named_like_an_id, inputs.cells.columns))):
            raise InputError(
                f"columns has {ids[0]!r}, which is named like an id. If it says whose each row is, give it "
                "as units=, and not among the columns. If not, rename it or leave it out."
            )
        labels = np.zeros(len(self.rows), np.int64)
        labels[scored.units.inputs] = scored.units.labels
        form, classes = ArrayInputs(shape=(), values="tensors"), tuple(range(scored.scores.shape[1]))
        schema = Schema(inputs=form, target=None, classes=classes, classes_declared=True, unit=self.unit)
        people = frozenset() if self.ids is None else distinct_ids(self.ids.tolist())
        return Dataset(
            schema, inputs, labels, self.unit_of_row.copy(), unit_ids=people, vouched=tuple(vouched)
        )

    def held_out(
        self,
        outputs: ModuleOutputs,
        loss: BoundedLoss | None,
        asked: RiskRequest,
        *originals: nn.Module,
        columns: Any = None,
        vouched: Iterable[str] = (),
    ) -> HeldOut:
        """Check that a module is one fixed function, and give its answers, with any claims about risk.

        It must not reach the weights of any `originals`. The levels of groups must be listed.
        """
        outputs.require_fixed(self.rows, *originals, gives_classes=loss is None, gives_risks=bool(asked))
        if asked and loss is not None:
            raise InputError(
                "Claims about risk are about right and wrong answers. Leave out them or the loss."
            )
        asked.require_exact_hold_out("A module's own rows")
        scored = self.scored(outputs, self.arranged(), loss)
        data = self.dataset(scored, columns, vouched)
        task = asked.task(data, None, np.arange(0)) if asked else None
        return HeldOut(data, scored.answers(task), self.fingerprint(), self.grouping())

    def input_units(self) -> Units:
        """Give the units with a hash in place of each row's inputs, by which a row can be recognised."""
        return Units.arrange(self.rows.input_hashes()[:, None], self.unit_of_row, self.unit_of_row)

    def workings(self, data: Dataset, stream: Stream, rank: Indices | None = None) -> Arrays:
        """Give the arrays from which `check` finds the counted units again, and `validate` spots them."""
        ranks = np.arange(self.units) if rank is None else rank
        order = {"unit_of_row": self.unit_of_row, "unit_rank": ranks}
        return order | traces_of(data, self.input_units(), stream.child("traces").key)

    def require_no_copies(self, vouched: Collection[str]) -> None:
        """Refuse rows that were oversampled or entered twice. A private run may not look for them."""
        rows, hashes = self.rows, self.rows.hashes()
        if EQUAL_ROWS in vouched or len(np.unique(hashes)) == len(hashes):
            return
        values, labels = hashes.view(np.uint8).reshape(len(rows), -1), np.zeros(len(rows), np.int64)
        # Long rows are not equal by chance, so their hashes can stand for them.
        if sum(leaf.numel() for leaf in rows.leaves(0)) <= _SHORT_ROW:
            flat = [
                torch.cat([leaf.flatten().cpu().double() for leaf in rows.leaves(row)])
                for row in range(len(rows))
            ]
            values = pad_sequence(flat, batch_first=True).cpu().numpy()
            target = rows.blind(rows.leaves(0))[1]
            if torch.is_tensor(target) and target.numel() == 1 and not target.is_floating_point():
                labels = np.array([int(rows.blind(rows.leaves(row))[1]) for row in range(len(rows))])
        refuse(copies_among(values, labels, self.unit_of_row))


class LoopPrior(NamedTuple):
    """The network that a loop's noisy steps made, on which data, and at what price."""

    network: Network
    data: OwnData
    origin: MeteredOrigin
    workings: Arrays
    vouched: tuple[str, ...]
    seeded: bool


def module_facts(network: Network, loss: BoundedLoss | None, trained_by: TrainedBy | None) -> ModelFacts:
    return ModelFacts(
        name=type(network.template).__name__,
        preset=False,
        features="none",
        trained_weights=network.size,
        **loss_facts(loss),
        trained_by=trained_by,
    )


def module_result(
    evidence: Evidence, outputs: ModuleOutputs, rows: Rows, held_out: HeldOut, workings: Arrays
) -> Result:
    """Issue the run, and open it from its own bytes, so that what predicts now is what will after `load`."""
    forms, schema = probe_forms(outputs, rows, is_private=evidence.privacy is not None), held_out.data.schema
    schema = schema.model_copy(update={"inputs": schema.inputs.model_copy(update={"fields": forms})})
    classifier = Classifier(ModuleScorer(outputs, bool(schema.classes), forms))
    classifier = at_goal(classifier, evidence.saved, held_out.answers.task)
    return open_result(
        pack(evidence, classifier, schema, Features("none"), workings), outputs.network.template, None
    )
