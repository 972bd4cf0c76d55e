"""Turn a federation's rounds into a run, with members in this process or elsewhere."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from riskcert.data.encoding import encoded_shape
from riskcert.data.files import PathLike
from riskcert.data.readers.image_sets import require_image_size, with_image_size
from riskcert.data.readers.sources import read, read_like, source_kind
from riskcert.data.schema import Schema
from riskcert.data.units import Units
from riskcert.engine.features.features import FIXED, Features, choose_features
from riskcert.engine.network.network import Network
from riskcert.errors import InputError
from riskcert.federated.members import Members
from riskcert.federated.rounds import Rounds, terms_of
from riskcert.federated.settings import Federation, Terms
from riskcert.methods.measuring import measure
from riskcert.methods.settings.decisions import threshold_of
from riskcert.models.network import build_network
from riskcert.progress import Track
from riskcert.randomness import Stream
from riskcert.theory.certificate.budget import Shares, split_budget
from riskcert.theory.certificate.evidence import FederationEvidence
from riskcert.theory.certificate.routes.base import ModelFacts, lead_needed
from riskcert.workflows.pipeline.prepare import prepare
from riskcert.workflows.runs.facts import evidence_of, public_facts
from riskcert.workflows.runs.predictor import pack
from riskcert.workflows.runs.result import Result, open_result


@dataclass(frozen=True, eq=False, kw_only=True)
class Project:
    """What a federation is to train. It holds none of the members' data."""

    settings: Federation
    schema: Schema
    features: Features
    network: Network
    model: ModelFacts
    confidence: float
    test: Units | None
    simulated: bool = False
    seeded: bool = False
    vouched: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        settings: Federation,
        schema: Schema | None,
        test: PathLike | None,
        unit: str | None,
        model: str,
        features: str,
        image_size: int | None,
        confidence: float,
    ) -> Self:
        """Build a server's project, from a declared `schema` or from the form of public `test` data."""
        require_image_size(image_size)
        if schema is not None:
            public = None if test is None else read_like(test, schema, need_units=False)
        elif test is not None and source_kind(test) != "table":
            public = read(test)
            schema = with_image_size(public, image_size, backbone_side=None)
            public = public.default_test or public
        else:
            raise InputError(
                "The server needs the data's form. Give --schema for tables, and otherwise --test."
            )
        if features not in ("auto", *FIXED):
            raise InputError(f"features is {features!r}. A server takes auto, {', '.join(FIXED)}.")
        schema = schema.model_copy(update={"unit": unit or schema.unit})
        chosen = choose_features(features, encoded_shape(schema), suits_model=model != "cnn")
        network = build_network(model, schema, chosen.shape(encoded_shape(schema)), Stream.from_seed(None))
        facts = ModelFacts(
            name=model,
            preset=True,
            features=chosen.name,
            trained_weights=network.size,
            threshold=threshold_of(settings.threshold, schema.classes),
        )
        return cls(
            settings=settings,
            schema=schema,
            features=chosen,
            network=network,
            model=facts,
            confidence=confidence,
            test=None if public is None else prepare(public, schema, chosen).units,
        )

    @cached_property
    def terms(self) -> Terms:
        return terms_of(self.settings, self.network, lead_needed(self.model.threshold, self.schema.classes))

    def run(self, rounds: Rounds, members: Members, stream: Stream, track: Track) -> Result:
        """Run the rounds with the members, and certify the model."""
        has_sites = self.settings.has_sites
        schema = self.schema if has_sites else self.schema.model_copy(update={"unit": "client"})
        name = "sites" if has_sites else "private-hold-out"
        budget = split_budget(self.confidence, {name: Shares(self.terms.per_class)})
        outcome = rounds.run(members, schema.unit or "row", stream, track)
        evidence = evidence_of(
            method=f"federated {self.settings.algorithm}",
            seeded=self.seeded,
            vouched=self.vouched,
            warnings=(),
            data=public_facts(schema, rounds.units),
            model=self.model,
            budget=budget,
            routes=(outcome.evidence,),
            test_errors=None if self.test is None else measure(outcome.classifier, self.test).overall,
            privacy=outcome.privacy,
            federation=FederationEvidence(algorithm=self.settings.algorithm, simulated=self.simulated),
        )
        files = pack(evidence, outcome.classifier, schema, self.features, {})
        return open_result(
            files, None if self.model.preset else self.network.template, self.features.backbone
        )
