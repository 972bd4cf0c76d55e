"""Confidential and private collaboration: one party asks, and the others' models answer by a secret vote."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from pydantic import Field, ValidationError

from riskcert.data.checks.new_rows import NewRows
from riskcert.data.dataset import Inputs
from riskcert.data.encoding import encoded_parts, encoded_shape
from riskcert.data.schema import Label, Schema
from riskcert.engine.draws import normal
from riskcert.engine.features.features import FIXED, Features
from riskcert.errors import InputError, printable, refuse, warn_of
from riskcert.federated.agreement import require_same_encoding
from riskcert.federated.capc.fixed_point import WholeLayer, Wholes, whole_inputs, whole_layers
from riskcert.federated.capc.secret_sharing import Parties
from riskcert.randomness import Stream
from riskcert.theory.privacy.calibration import calibrated_steps
from riskcert.theory.record import PositiveCount, Record
from riskcert.workflows.ledger import Cost, Ledger, PrivacyBudget, require_room
from riskcert.workflows.pipeline.checkpoints import pay
from riskcert.workflows.runs.predictor import parts_of
from riskcert.workflows.runs.result import Result

_GRID = 2**16
_QUERIES_AT_ONCE = 50


class SecretAggregator(NamedTuple):
    """The noise of a secret vote, of which any `honest` of the voters add enough between them.

    `deviation` is that of one voter's noise, in votes.
    """

    voters: int
    honest: int
    deviation: float

    @classmethod
    def of(cls, voters: int, queries: int, budget: tuple[float, float] | None) -> Self:
        # With the querier there are voters + 1 parties, of which fewer than half may collude.
        honest = voters - voters // 2
        if budget is None:
            return cls(voters, honest, 0.0)
        # A changed vote lowers one count and raises another, so the L2 sensitivity is sqrt(2).
        needed = math.sqrt(2) * calibrated_steps(*budget, 1.0, queries).noise_multiplier
        return cls(voters, honest, needed / math.sqrt(honest))

    @property
    def vote(self) -> int:
        """One vote's size on the grid. The honest voters can split it equally, so rounding costs nothing."""
        return self.honest * _GRID

    @property
    def total_deviation(self) -> float:
        return self.deviation * math.sqrt(self.voters)

    def noise(self, queries: int, classes: int, stream: Stream) -> Wholes:
        drawn = normal(stream, queries, classes).numpy() * self.deviation * self.vote
        return np.array(np.rint(drawn).astype(np.int64), object)


class _Offer(Record):
    """All that a voter makes public. The querier offers nothing."""

    data_schema: Schema
    features: str
    widths: tuple[PositiveCount, ...] = Field(min_length=2, max_length=3)
    budget: tuple[float, float] | None


class _Message(Record):
    offer: _Offer | None = None
    queries: PositiveCount | None = None
    refusal: str | None = None


class Voter(NamedTuple):
    """A party that answers queries: its public offer, its secret layers and its ledger."""

    offer: _Offer
    layers: list[WholeLayer]
    ledger: Ledger | None

    @classmethod
    def of(cls, run: Result, budget: PrivacyBudget | None, ledger: Ledger | None) -> "Voter":
        model, (features, classifier) = run.certificate.evidence.model, parts_of(run.predictor)
        if model.name not in ("linear", "mlp") or classifier.scorer.randomised or features.name not in FIXED:
            raise InputError("A voter needs one linear or mlp network, with no pretrained backbone. Fit one.")
        if run.schema.needs_learning or not (
            run.schema.classes_declared or run.schema.inputs.kind == "array"
        ):
            raise InputError(
                "Some of this run's schema was learnt from its data, and the other parties would see it. Fit "
                "again with the --schema that they all declare."
            )
        is_shared = run.certificate.evidence.federation is not None
        findings = {
            "This run's classes were read from its data, and the other parties would see them. Fit again "
            "with --classes.": not run.schema.classes_declared,
            "This run is a federation's, so its people may be behind another voter too, and the noise hides "
            "only one vote. Vote with a run of your own data.": is_shared,
        }
        if budget is not None:
            refuse(finding for finding, applies in findings.items() if applies)
        layers = whole_layers(classifier)
        widths = (*(len(layer.weights) for layer in layers), len(run.schema.classes))
        offer = _Offer(data_schema=run.schema, features=features.name, widths=widths, budget=budget)
        return cls(offer, layers, ledger)


class Collaboration(NamedTuple):
    """The outcome of a secret vote. Only the querier has labels."""

    labels: list[Label] | None
    queries: int
    budget: tuple[float, float] | None
    aggregator: SecretAggregator
    seconds_per_query: float


def collaborate(parties: Parties, role: Voter | Callable[[Schema], Inputs]) -> Collaboration:
    """Take part in a secret vote, as a voter or as the querier. Nothing is spent until everyone has agreed.

    The querier's `role` is a function that reads its rows.
    """
    messages = _exchange(parties, _Message(offer=role.offer if isinstance(role, Voter) else None))
    offers = {party: message.offer for party, message in enumerate(messages) if message.offer is not None}
    _together(parties, lambda: _require_agreement(offers, len(messages)), is_public=True)
    querier, offer = min(set(range(len(messages))) - set(offers)), offers[min(offers)]
    schema, budget = offer.data_schema, offer.budget
    rows = _together(parties, lambda: None if isinstance(role, Voter) else _encoded(role(schema), offer))
    asked = _Message(queries=None if rows is None else len(rows))
    count = _exchange(parties, asked)[querier].queries or 1
    aggregator, stream = SecretAggregator.of(len(offers), count, budget), Stream.from_seed(None)
    unit = (role.offer.data_schema.unit if isinstance(role, Voter) else None) or "row"
    ledger = role.ledger if isinstance(role, Voter) else None
    cost = Cost(PrivacyBudget(*budget or (0, 0)), unit, "capc")
    _together(parties, lambda: None if ledger is None else require_room(ledger, cost))
    _together(parties, lambda: pay(ledger, cost))
    widths, places, started = {party: offers[party].widths for party in offers}, [], time.perf_counter()
    for first in range(0, count, _QUERIES_AT_ONCE):
        size = min(_QUERIES_AT_ONCE, count - first)
        secret: Any = None if rows is None else rows[first : first + size]
        if isinstance(role, Voter):
            secret = role.layers, aggregator.noise(size, len(schema.classes), stream)
        places += parties.vote(querier, widths, size, aggregator.vote, secret) or []
    parties.close()
    labels = None if rows is None else [schema.classes[place] for place in places]
    return Collaboration(labels, count, budget, aggregator, (time.perf_counter() - started) / count)


def _require_agreement(offers: dict[int, _Offer], parties: int) -> None:
    if len(offers) != parties - 1:
        raise InputError(f"{parties - len(offers)} parties have queries. Give exactly one of them --queries.")
    first, *others = offers.values()
    for other in others:
        require_same_encoding(first.data_schema, other.data_schema)
        if (other.features, other.budget) != (first.features, first.budget):
            raise InputError("The voters differ in their features or budgets. Give them all the same.")
    row = encoded_shape(first.data_schema)
    inputs = math.prod(Features(first.features).shape(row)) if first.features in FIXED else 0
    classes = len(first.data_schema.classes)
    if any((offer.widths[0], offer.widths[-1]) != (inputs, classes) for offer in offers.values()):
        raise InputError("A voter's model does not fit the schema. Use one release of riskcert.")


def _encoded(inputs: Inputs, offer: _Offer) -> Any:
    rows = NewRows(inputs, offer.data_schema)
    refuse(rows.findings())
    warn_of(rows.notices())
    parts = map(Features(offer.features), encoded_parts(inputs, offer.data_schema))
    return whole_inputs(np.concatenate(list(parts)))


_Outcome = TypeVar("_Outcome")


def _together(parties: Parties, step: Callable[[], _Outcome], *, is_public: bool = False) -> _Outcome:
    """Run a step at every party, and stop them all if it fails at any.

    The others learn why only if the cause `is_public`.
    """
    try:
        outcome = step()
    except InputError as error:
        _exchange(parties, _Message(refusal=str(error) if is_public else "Its own output says why."))
        parties.close()
        raise InputError(printable(str(error))) from None
    for party, message in enumerate(_exchange(parties, _Message())):
        if message.refusal is not None:
            parties.close()
            raise InputError(
                f"Party {party} cannot take part, so no query was answered. {printable(message.refusal)}"
            )
    return outcome


def _exchange(parties: Parties, message: _Message) -> list[_Message]:
    try:
        return [_Message.model_validate_json(text) for text in parties.exchange(message.model_dump_json())]
    except ValidationError:
        raise InputError("A party's message cannot be read. Use one release of riskcert.") from None
