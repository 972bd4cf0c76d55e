"""A site or a client in a process of its own. It trusts the server with no more than its owner allowed."""

import sys
from dataclasses import dataclass, field

import torch
from pydantic import TypeAdapter, ValidationError

from riskcert.data.checks.screening import screen
from riskcert.data.dataset import Dataset
from riskcert.data.encoding import encoded_shape
from riskcert.engine.features.features import FIXED, choose_features
from riskcert.errors import InputError, printable
from riskcert.federated.agreement import agreed_schema
from riskcert.federated.members import Member, Report, new_member, site_steps, site_training_units
from riskcert.federated.transport.messages import Invitation, Message, Reply, as_parts, as_vector
from riskcert.models.network import build_network
from riskcert.randomness import Stream
from riskcert.workflows.ledger import Cost, Ledger, PrivacyBudget, require_room
from riskcert.workflows.pipeline.checkpoints import pay
from riskcert.workflows.pipeline.prepare import prepare
from riskcert.workflows.runs.files import CERTIFICATE, HASHED, RunFiles
from riskcert.workflows.runs.predictor import parts_of
from riskcert.workflows.runs.result import Result, network_of, open_result


@dataclass(eq=False)
class Participant:
    """A site's or a client's side of one federation.

    Afterwards it has a `result`, a `failure`, or neither if it was cut off.
    """

    data: Dataset
    name: str
    limit: PrivacyBudget
    trusts_server: bool
    ledger: Ledger | None
    result: Result | None = field(default=None, init=False)
    failure: InputError | None = field(default=None, init=False)
    has_spent: bool = field(default=False, init=False)
    _member: Member | None = field(default=None, init=False)
    _counted: tuple[torch.Tensor, Report] | None = field(default=None, init=False)

    def answer(self, message: Message) -> Message:
        """Answer one of the server's messages. The ledger is charged at the first after the invitation."""
        if message.topic == "refusal":
            self.failure = self.failure or InputError(
                f"The server refused this site. {printable(message.text)}"
            )
            return Message("answer")
        if message.topic == "invitation" and self._member is None and self.failure is None:
            return Message("answer", self._consider(message.text).model_dump_json())
        if self._member is None or message.topic not in ("start", "update", "report", "result"):
            raise _misbehaves("asks out of turn")
        # The guarantee covers the secret sampling, so charge a client even if it is never picked.
        if not self.has_spent:
            pay(self.ledger, self._cost)
            self.has_spent = True
        if message.topic == "start":
            return Message("answer")
        if message.topic == "result":
            self.result = self._checked(message.parts)
            return Message("answer")
        weights = as_vector(message)
        if len(weights) != self._size or not weights.isfinite().all():
            raise _misbehaves("sent weights that are not this model's")
        if message.topic == "update":
            return Message("answer", parts=as_parts(self._member.update(weights)))
        self._counted = weights, self._member.report(weights)
        return Message("answer", TypeAdapter(Report).dump_json(self._counted[1]).decode())

    def _consider(self, text: str) -> Reply:
        """Accept or refuse an invitation.

        The server learns why its terms or schema do not suit, and nothing of the rows or the ledger.
        """
        reason = None
        try:
            self._invitation = invitation = self._acceptable(text)
            schema, terms = agreed_schema(self.data, invitation.data_schema), invitation.terms
            features = choose_features(invitation.features, encoded_shape(schema), suits_model=True)
            if is_site := terms.has_sites:
                site_steps(terms, self.data.units)
            reason, stream = "It cannot take part. The site's own output says why.", Stream.from_seed(None)
            self._cost = Cost.of(terms.epsilon, terms.delta, self.data, "federate")
            if not is_site:
                self._cost = self._cost._replace(unit="client", grouping="all the rows")
            if self.ledger is not None:
                require_room(self.ledger, self._cost)
            if is_site:
                screen(self.data, is_private=True)
            shape, start = features.shape(encoded_shape(schema)), stream.child("starting weights")
            network = build_network(invitation.model, schema, shape, start)
            rank = stream.child("split").permutation(self.data.units)
            units = prepare(self.data, schema, features, rank).units
            self._member = new_member(terms, network, units, stream.child("member"))
        except InputError as error:
            self.failure = InputError(printable(str(error)))
            return Reply(refusal=reason or str(self.failure))
        self._size = network.size
        print(f"Agreed to {terms.algorithm} at epsilon {terms.epsilon:g}.", file=sys.stderr, flush=True)
        return Reply(units=self.data.units if is_site else None)

    def _acceptable(self, text: str) -> Invitation:
        try:
            invitation = Invitation.model_validate_json(text)
        except ValidationError:
            raise InputError("The invitation cannot be read. Use the server's release of riskcert.") from None
        terms = invitation.terms
        if invitation.features not in FIXED:
            raise InputError(
                "The server asks for features that this release lacks. Use the server's release."
            )
        if terms.epsilon > self.limit.epsilon or terms.delta > self.limit.delta:
            raise InputError(
                f"The server asks for epsilon {terms.epsilon:g} and delta {terms.delta:g}, above this site's "
                f"{self.limit.epsilon:g} and {self.limit.delta:g}. Agree on one budget."
            )
        if not terms.has_sites and not self.trusts_server:
            raise InputError(
                f"Under {terms.algorithm} the server sees updates with no noise. Pass --trust-server to "
                "allow that."
            )
        return invitation

    def _checked(self, parts: tuple[bytes, ...]) -> Result:
        """Open the server's run, if it is the one that this member took part in.

        A site confirms that its bounds are about the model that it counted, and rest on its counts.
        """
        names, invitation = (CERTIFICATE, *HASHED), self._invitation
        if len(parts) != len(names):
            raise _misbehaves("sent a run that lacks files")
        files = RunFiles.parse(dict(zip(names, parts, strict=True)))
        invited = (invitation.model, invitation.features, None)
        if (files.model.preset, files.model.features, files.model.centre) != invited:
            raise _misbehaves("sent a run of another model")
        result, terms = open_result(files, None, None), invitation.terms
        evidence, classifier = result.certificate.evidence, parts_of(result.predictor)[1]
        is_same = (result.certificate.epsilon, result.certificate.delta) == (terms.epsilon, terms.delta)
        is_same &= str(result).replace("\n", "").isprintable()
        if terms.has_sites:
            sites = () if evidence.sites_route is None else evidence.sites_route.sites
            stated = [(s.units, s.training_units, s.counts) for s in sites if s.name == self.name]
            is_same &= (
                self._counted is not None
                and stated
                == [(self.data.units, site_training_units(terms, self.data.units), self._counted[1])]
                and torch.equal(network_of(result).weights, self._counted[0])
                and (classifier.decision.lead_needed, result.schema)
                == (terms.lead_needed, invitation.data_schema)
            )
        if not is_same or evidence.federation is None or evidence.federation.algorithm != terms.algorithm:
            raise _misbehaves("sent a run that is not the one that this site took part in")
        return result


def _misbehaves(how: str) -> InputError:
    return InputError(f"The server {how}, so this site has left. Tell the server's owner.")
