"""A user's rows grouped into units, what a module loses on them, and the run that certifies it."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.utils.rnn import pad_sequence

from riskcert.data.checks.copies import copies_among
from riskcert.data.checks.overlap import require_other_units, require_unseen_rows
from riskcert.data.dataset import distinct_ids, one_per_row, units_from_ids
from riskcert.data.hashing import fingerprint
from riskcert.data.schema import ArrayInputs, Schema
from riskcert.data.units import Indices, Units
from riskcert.data.vouching import EQUAL_ROWS
from riskcert.engine.clipping.rows import SAMPLED_ROWS, Rows
from riskcert.engine.network.bounded_loss import BoundedLoss
from riskcert.engine.network.network import Network
from riskcert.engine.outputs import ModuleOutputs
from riskcert.errors import InputError, refuse
from riskcert.methods.measuring import one_row_each
from riskcert.methods.private.releasing import as_mistakes, release_hold_out
from riskcert.methods.tallying import tally_errors
from riskcert.models.module import pack_module
from riskcert.randomness import Stream
from riskcert.theory.certificate.evidence import Evidence
from riskcert.theory.certificate.origins import MeteredOrigin
from riskcert.theory.certificate.routes.base import DataFacts, ModelFacts, TrainedBy
from riskcert.theory.certificate.routes.noisy import NoisyClassCounts, NoisyCount
from riskcert.theory.certificate.tally import Errors
from riskcert.workflows.runs.facts import public_facts, with_exact_facts
from riskcert.workflows.runs.files import Arrays
from riskcert.workflows.runs.result import Result, open_result

_SHORT_ROW = 256


class Measured(NamedTuple):
    """The tallies, and the counted units with their rows' classes as labels."""

    errors: Errors
    units: Units
    classes: int


@dataclass(frozen=True, eq=False)
class OwnData:
    """Rows, each one's unit, and the units' ids if the user gave any."""

    rows: Rows
    unit_of_row: Indices
    ids: NDArray[Any] | None

    @classmethod
    def of(cls, rows: Rows, units: Any) -> Self:
        rows.require_steady(thorough=False)
        if units is None and len(np.unique(rows.origin()[1])) < len(rows):
            raise InputError(
                "This Subset takes some rows more than once, so one person would be several units. Take "
                "each once, or give units=."
            )
        if units is None:
            return cls(rows, np.arange(len(rows)), None)
        return cls(rows, units_from_ids(units, len(rows)), one_per_row(units, "units", len(rows)))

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
        (own, places), (other, others) = self.rows.origin(), training.rows.origin()
        if own is other and np.isin(places, others).any():
            raise InputError("The held-out data has rows of the training one. Give parts that share none.")
        for rows in (training.rows, self.rows):
            rows.require_steady(thorough=True)
        require_unseen_rows(training.rows.hashes(), self.rows.hashes())

    def measure(
        self,
        outputs: ModuleOutputs,
        counted: Units,
        loss: BoundedLoss | None,
        passes: int = 1,
        stream: Stream | None = None,
    ) -> Measured:
        """Tally the losses of whole passes over the counted units."""
        places, visit = counted.rows_of(np.tile(np.arange(len(counted)), passes))
        found = outputs.judged(self.rows, counted.inputs[places], loss, stream)
        units = replace(counted, labels=found.labels[: len(counted.labels)])
        return Measured(
            tally_errors(found.losses, found.labels, visit, units, found.classes), units, found.classes
        )

    def released(
        self,
        outputs: ModuleOutputs,
        loss: BoundedLoss | None,
        epsilon: float,
        stream: Stream,
        *,
        per_class: bool,
    ) -> tuple[NoisyCount, NoisyClassCounts | None, int]:
        """Publish noisy counts of the losses on one random row of each unit, and the number of classes."""
        units = self.arranged()
        picked = one_row_each(units, stream.child("counted rows"))
        found = outputs.judged(self.rows, units.inputs[picked], loss)
        wrong, noise = as_mistakes(found.losses, stream.child("losses")), stream.child("count noise")
        counts = release_hold_out(wrong, found.labels, found.classes, epsilon, noise, per_class=per_class)
        return *counts, found.classes

    def public_facts(self, classes: int, units: int) -> DataFacts:
        form = ArrayInputs(shape=(), values="tensors")
        schema = Schema(
            inputs=form, target=None, classes=tuple(range(classes)), classes_declared=True, unit=self.unit
        )
        return public_facts(schema, units)

    def exact_facts(self, measured: Measured) -> DataFacts:
        facts, exact = self.public_facts(measured.classes, self.units), self.fingerprint()
        facts = with_exact_facts(facts, measured.units, exact) if measured.classes else facts
        return facts.model_copy(update={"rows": len(self.rows), "fingerprint": exact})

    def workings(self, rank: Indices | None = None) -> Arrays:
        """Give the arrays from which `check` finds the counted units again."""
        return {"unit_of_row": self.unit_of_row, "unit_rank": np.arange(self.units) if rank is None else rank}

    def require_no_copies(self, vouched: Collection[str]) -> None:
        """Refuse rows that were oversampled or entered twice. A private run may not look for them."""
        rows, hashes = self.rows, self.rows.hashes()
        if EQUAL_ROWS in vouched or len(np.unique(hashes)) == len(hashes):
            return
        values, labels = hashes.view(np.uint8).reshape(len(rows), -1), np.zeros(len(rows), np.int64)
        # Long rows are not equal by chance, so their hashes can stand for them.
        if sum(leaf.numel() for leaf in rows.leaves(0)) <= _SHORT_ROW:
            flat = [
                torch.cat([leaf.flatten().double() for leaf in rows.leaves(row)]) for row in range(len(rows))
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
        loss=None if loss is None else loss.name,
        trained_by=trained_by,
    )


def module_result(evidence: Evidence, outputs: ModuleOutputs, rows: Rows, workings: Arrays) -> Result:
    """Issue the run, and open it from its own bytes, so that what predicts now is what will after `load`."""
    return open_result(pack_module(evidence, outputs, rows, workings), outputs.network.template, None)
