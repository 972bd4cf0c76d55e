"""Take a request from its validation to its result.

Privacy rests on one order: validate, charge the ledger, and only then prepare the data. Every verb that
trains gets an `Admission`, a `Setup` from that, and its units from the setup, which refuses them until they
are paid for.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskcert.data.checks.new_rows import NewRows, profile_of
from riskcert.data.checks.notices import training_notices
from riskcert.data.checks.overlap import require_other_rows, require_other_units, traces_of
from riskcert.data.checks.private_runs import unconfirmed_notices, undeclared_parts
from riskcert.data.checks.screening import screen, vouched_for
from riskcert.data.checks.values import joined_groups
from riskcert.data.dataset import class_codes, column_ids
from riskcert.data.encoding import encoded_parts, encoded_shape, missing_cells, missing_places
from riskcert.data.files import PathLike
from riskcert.data.follow_up import by_horizon, require_reached
from riskcert.data.hashing import fingerprint
from riskcert.data.images import ImageFiles
from riskcert.data.learning import learn_schema
from riskcert.data.order import Order, ordering
from riskcert.data.readers.image_sets import with_channels, with_image_size
from riskcert.data.readers.sources import read_inputs, read_like, unit_ids_in
from riskcert.data.schema import Schema
from riskcert.data.units import Indices, Units
from riskcert.data.vouching import REAL_VALUES
from riskcert.engine.features.features import Features, choose_features
from riskcert.errors import InputError, refuse, warn_of
from riskcert.methods.base import Checkpoint, Cuts, Outcome, PlanInputs, RouteInputs
from riskcert.methods.choosing import ranking_well, shortfall
from riskcert.methods.measuring import measure
from riskcert.methods.plans import planner_of
from riskcert.methods.settings.decisions import class_weights_of, threshold_of
from riskcert.methods.settings.risk import RiskTask
from riskcert.models.classifier import Scorer
from riskcert.models.kinds import Blueprint, is_module, is_network, loss_facts, name_of, owners_part
from riskcert.randomness import Stream
from riskcert.theory.certificate.budget import FailureBudget
from riskcert.theory.certificate.claims import claim_of
from riskcert.theory.certificate.evidence import Evidence, SearchEvidence
from riskcert.theory.certificate.routes.base import ModelFacts, Threshold
from riskcert.workflows.ledger import Cost, Ledger, open_ledger
from riskcert.workflows.pipeline.checkpoints import pay
from riskcert.workflows.pipeline.prepare import Prepared, prepare
from riskcert.workflows.pipeline.request import FitRequest, require_arguments
from riskcert.workflows.runs.cache import cached_features
from riskcert.workflows.runs.facts import characteristics_of, evidence_of, public_facts, with_exact_facts
from riskcert.workflows.runs.predictor import pack
from riskcert.workflows.runs.result import Result, open_result


class Admission:
    """Requests on one data set that have passed every free check, and the ledger that they owe.

    Attributes:
        requests: Those that were given, with their data as the checks settled it.
        vouched: The statement about starting weights that any of them needs. A search rests on them all.
    """

    def __init__(self, requests: Sequence[FitRequest], ledger: PathLike | Ledger | None = None) -> None:
        first = requests[0]
        require_arguments(first.data, first.method, first.model, first.device)
        follow_up = first.risk.follow_up(first.data.schema.follow_up, first.data.schema.classes)
        requests = [request.with_follow_up(follow_up) for request in requests]
        for request in requests:
            request.require_sound()
        first = requests[0]
        if any(request.is_private != first.is_private for request in requests):
            raise InputError("Some candidates are private and some are not. Search each kind on its own.")
        self._ledger = open_ledger(
            ledger if first.processes.leads else None, is_private=first.is_private and not first.seeded
        )
        data, is_private = first.data, first.is_private
        findings: list[str] = []
        self.vouched: tuple[str, ...] = ()
        if any(request.has_own_weights for request in requests):
            from riskcert.workflows.pipeline.starting_weights import vouched_weights, weight_findings

            findings += (finding for request in requests for finding in weight_findings(request))
            self.vouched = max(map(vouched_weights, requests))
        findings += undeclared_parts(data) if is_private else ()
        data = screen(data, is_private=is_private, least_units=first.least_units, findings=findings)
        require_reached(data := by_horizon(data, follow_up))
        if is_private and isinstance(data.inputs, ImageFiles) and not data.channels_declared:
            data = with_channels(data, 3)  # or one colour file among grey ones would show
        warn_of(unconfirmed_notices(data))
        self.requests = [replace(request, data=data) for request in requests]
        self.is_paid = not first.is_private

    def charge(self, cost: Cost, checkpoint: Checkpoint | None = None) -> None:
        pay(self._ledger, cost, checkpoint)
        self.is_paid = True


@dataclass(frozen=True, eq=False, kw_only=True)
class Setup:
    """A request with its schema completed and its features chosen. No unit has been encoded yet."""

    request: FitRequest
    admission: Admission
    rank: Indices
    development: int
    set_aside: int
    schema: Schema
    features: Features
    blueprint: Blueprint
    threshold: Threshold | None
    class_weights: tuple[float, ...] | None
    risk: RiskTask | None

    @classmethod
    def begin(
        cls,
        request: FitRequest,
        admission: Admission,
        stream: Stream,
        order: Order | None = None,
        set_aside: int | None = None,
    ) -> "Setup":
        """Set an admitted request up. By default the order is random, and the method sets units aside."""
        data, method = request.data, request.method
        rank, development = order or Order(stream.public_child("split").permutation(data.units))
        if set_aside is None:
            cuts = Cuts(data.units, development, claims_risk=bool(request.risk))
            set_aside = (
                planner_of(method).preprocessing_units(method, cuts) if data.schema.needs_learning else 0
            )
        features, schema = _features(request, learn_schema(data, rank, set_aside))
        shape, start = features.shape(encoded_shape(schema)), stream.public_child("starting weights")
        blueprint = Blueprint(request.model, schema, shape, start, request.device, request.processes)
        class_weights = class_weights_of(method.label_weights(), schema.classes, class_codes(data))
        threshold, risk = threshold_of(method.threshold, schema.classes, class_codes(data)), None
        if request.risk:
            # Hold-out bounds condition on group membership, so group levels may be read from all rows.
            places = rank[data.unit_of_row]
            visible = np.flatnonzero(places < (data.units if method.counts_unseen_units() else set_aside))
            risk = request.risk.task(data, threshold, visible, class_weights).take(
                places.argsort(kind="stable")
            )
            refuse(() if request.is_private else joined_groups(data, risk.groupings))
        return cls(
            request=request,
            admission=admission,
            rank=rank,
            development=development,
            set_aside=set_aside,
            schema=schema,
            features=replace(features, device=request.device),
            blueprint=blueprint,
            class_weights=class_weights,
            threshold=threshold,
            risk=risk,
        )

    def sizes(self) -> PlanInputs:
        data = self.request.data
        seen = np.unique(data.unit_of_row, return_index=True)[1][self.rank < self.development]
        return PlanInputs(
            schema=self.schema,
            units=data.units,
            development_labels=data.labels[seen],
            rows_per_unit=len(data) / data.units,
            blueprint=self.blueprint,
            pool=self.public_rows(),
            risk=self.risk,
        )

    def public_rows(self, *, guarded: bool = True) -> NDArray[Any] | None:
        """Compute the features of the unlabelled public data, if the method uses any."""
        if self.request.public is None or not self.request.method.uses_public_data:
            return None
        inputs = read_inputs(self.request.public, self.schema, self.request.data.layout)
        if guarded:
            require_other_units(
                self.request.data.unit_ids, unit_ids_in(self.request.public, inputs, self.schema), "public"
            )
            require_other_rows(self.request.data, inputs, self.schema, "public")
        rows = NewRows(inputs, self.schema)
        refuse(rows.findings([one for one in self.request.data.vouched if one.startswith(REAL_VALUES)]))
        warn_of(rows.notices())
        return np.concatenate(
            [cached_features(self.features, part) for part in encoded_parts(inputs, self.schema)]
        )

    def prepared(self, unneeded: int = 0) -> Prepared:
        """Encode the data, in the run's order. This is the first step that a private run pays for.

        The first `unneeded` units may get no features.
        """
        if not self.admission.is_paid:
            raise RuntimeError("Private data was asked for before its cost was charged.")
        is_on_disk = isinstance(self.request.data.inputs, np.memmap) and is_network(self.request.model)
        return prepare(
            self.request.data,
            self.schema,
            self.features,
            self.rank,
            self.request.track("data"),
            self.blueprint.network.as_inputs(np.empty(0)).numpy().dtype if is_on_disk else None,
            unneeded,
        )

    def route_inputs(
        self, name: str, units: Units, budget: FailureBudget, stream: Stream, checkpoint: Checkpoint
    ) -> RouteInputs:
        return RouteInputs(
            name=name,
            units=replace(units, class_weights=self.class_weights),
            set_aside=self.set_aside,
            development=self.development,
            unit=self.request.unit,
            blueprint=self.blueprint,
            budget=budget,
            stream=stream,
            track=self.request.track(name),
            checkpoint=checkpoint,
            processes=self.request.processes,
            classes=self.schema.classes,
            threshold=self.threshold,
            risk=self.risk,
            loss=self.request.loss,
            has_features=self.features.name != "none",
            arrivals=self.rank.argsort(),
        )

    def warnings(self, units: Units) -> tuple[str, ...]:
        """Warn of the data, and return what the certificate is to keep of that."""
        request = self.request
        if request.is_private:
            return ()
        if is_module(request.model):
            from riskcert.workflows.pipeline.starting_weights import accuracy_findings

            refuse(accuracy_findings(request, self.blueprint.network, units))
        return warn_of(training_notices(request.data))

    def model_facts(self, scorer: Scorer) -> ModelFacts:
        model, is_kept = self.request.model, owners_part(scorer) is not None
        return ModelFacts(
            name=name_of(model),
            preset=isinstance(model, str),
            features=self.features.name,
            backbone=None if self.features.backbone is None else _backbone_name(self.request.features),
            trained_weights=scorer.size,
            estimator=None if scorer.size is not None else "kept-by-owner" if is_kept else "onnx",
            threshold=self.threshold,
            class_weights=self.class_weights,
            **loss_facts(self.request.loss),
            trained_by="function" if self.request.method.has_own_training() else None,
        )

    def evidence(
        self,
        budget: FailureBudget,
        outcomes: Sequence[Outcome],
        prepared: Prepared,
        warnings: tuple[str, ...],
        search: SearchEvidence | None,
    ) -> Evidence:
        request = self.request
        facts = public_facts(self.schema, request.data.units, self.set_aside)
        if self.development:
            facts = facts.model_copy(
                update={"development_units": self.development, "ordered_by": ordering(request.data)}
            )
        return evidence_of(
            method=request.method.name,
            seeded=request.seeded,
            vouched=(*vouched_for(request.data), *self.admission.vouched),
            warnings=warnings,
            data=facts if request.is_private else with_exact_facts(facts, *prepared),
            model=self.model_facts(outcomes[0].classifier.scorer),
            budget=budget,
            routes=tuple(outcome.evidence for outcome in outcomes),
            privacy=outcomes[0].privacy,
            search=search,
            card=request.card,
            characteristics=None
            if request.is_private
            else characteristics_of(request.data, self.schema, self.risk),
        )

    def result(
        self,
        evidence: Evidence,
        outcomes: Sequence[Outcome],
        units: Units,
        test: Units | None,
        stream: Stream,
    ) -> Result:
        """Keep the best route, measure it on any test data, and issue the certificate.

        Every route's bounds hold at once, so the choice may rest on anything.
        """
        best = min(
            ranking_well(outcomes, units, len(self.schema.classes)),
            key=lambda outcome: shortfall(claim_of(outcome.evidence, evidence), self.request.risk.goal()),
        )
        tested = None if test is None else measure(best.classifier, test, stream).overall
        evidence = evidence.model_copy(update={"saved_route": best.evidence.name, "test_errors": tested})
        # Opened from its own bytes, so that what predicts now is what will predict after `load`.
        module = None if isinstance(self.request.model, str) else owners_part(best.classifier.scorer)
        data, seen = self.request.data, self._seen_missing(best, evidence)
        of_the_data: dict[str, Any] = {"seen_missing": seen, "unique_ids": data.unique_ids}
        workings = best.workings
        if not self.request.is_private:
            # The salt is the run's own, so that runs cannot be linked, and yet the same at each repeat.
            salt = bytes.fromhex(fingerprint(units.inputs[:1000]))
            workings = workings | traces_of(data, units, salt) | {"unit_rank": self.rank}
            of_the_data["profile"] = profile_of(data.inputs, self.schema, seen or ())
        files = pack(evidence, best.classifier, self.schema, self.features, workings, **of_the_data)
        return open_result(files, module, self.features.backbone)

    def _seen_missing(self, best: Outcome, evidence: Evidence) -> tuple[str, ...] | None:
        """Name the columns that training saw missing, or give None if a private run did not release that."""
        data = self.request.data
        if self.request.is_private:
            places, often = missing_places(self.schema), best.often_missing
            return None if often is None else tuple(name for name in places if places[name] in often)
        trained = self.rank[data.unit_of_row] < best.evidence.trained_units(evidence.data)
        return tuple(
            name for name, rows in missing_cells(data.inputs, self.schema).items() if rows[trained].any()
        )


def _features(request: FitRequest, schema: Schema) -> tuple[Features, Schema]:
    """Choose the features, and return them with the schema, whose image size is then settled."""
    if encoded_shape(schema) == (0,):
        raise InputError(
            "No input column is usable: in the units set aside, none is numeric and none repeats a value. "
            "Declare the columns' ranges or levels in a schema."
        )
    if schema.inputs.fields and (not is_module(request.model) or request.features not in ("auto", "none")):
        raise InputError(
            "Inputs in a dict are for a module that takes them by name. Give model=, and no features."
        )
    suits_model = not (is_module(request.model) or request.model == "cnn" or request.method.needs_pixels())
    features = choose_features(
        request.features, encoded_shape(schema), request.image_size, suits_model=suits_model
    )
    side = None if features.backbone is None else features.backbone.facts.side
    return features, with_image_size(
        replace(request.data, schema=schema),
        request.image_size,
        backbone_side=side,
        is_private=request.is_private,
    )


def _backbone_name(source: str) -> str:
    return Path(source).resolve().name if Path(source).is_dir() else source


def prepare_test_data(setup: Setup, client: str | None = None) -> Units | None:
    """Prepare any test data. `client` is the column of a federation's clients, if they are its units."""
    request, schema, features = setup.request, setup.schema, setup.features
    data, is_private = request.data, request.is_private
    if request.test is not None:
        test = read_like(request.test, schema, need_units=False, layout=data.layout)
    # Nobody has said that the images in a folder named test are public.
    elif data.default_test is None or (is_private and isinstance(data.inputs, ImageFiles)):
        return None
    else:
        test = data.default_test
    if is_private:
        require_other_units(data.unit_ids, unit_ids_in(test, test.inputs, schema), "test")
        if client is not None:
            require_other_units(column_ids(data.inputs, client), column_ids(test.inputs, client), "test")
        require_other_rows(data, test, schema, "test")
    units = prepare(test, schema, features, track=request.track("test data")).units
    # The test error is only a measurement, so even a file that `predict` would refuse is used.
    usual = None if is_private else profile_of(data.inputs, schema, ())
    warn_of(NewRows(test.inputs, schema, None, usual).notices())
    return units
