"""A federation's server."""

import sys
from collections.abc import Callable
from typing import cast

from riskcert.errors import InputError
from riskcert.federated.project import Project
from riskcert.federated.rounds import ClientRounds, Rounds, SiteRounds
from riskcert.federated.transport.credentials import Address, ServerCredentials
from riskcert.federated.transport.flower import listening
from riskcert.federated.transport.lobby import Lobby, RemoteMembers, ask_all
from riskcert.federated.transport.messages import Invitation, Message
from riskcert.models.kinds import NetworkPreset
from riskcert.randomness import Stream
from riskcert.workflows.pipeline.progress import show_progress
from riskcert.workflows.runs.files import CERTIFICATE, HASHED
from riskcert.workflows.runs.result import Result, contents_of


def serve(
    project: Project,
    members: int,
    address: Address,
    credentials: ServerCredentials | None,
    *,
    wait: float,
    timeout: float,
    keep: Callable[[Result], None],
) -> None:
    """Wait for the members, run the rounds, `keep` the result, and then send it to them."""
    settings, terms, network = project.settings, project.terms, project.network
    if settings.algorithm == "check-ins":
        raise InputError("Check-ins must be hidden from the network too. Use `riskcert federate simulate`.")
    rounds: Rounds | None = None if settings.has_sites else ClientRounds(settings, terms, network, members)
    model, features = cast(NetworkPreset, project.model.name), project.features.name
    invitation = Invitation(terms=terms, data_schema=project.schema, model=model, features=features)
    lobby = Lobby(invitation, members, timeout)
    most_bytes = min(8 * network.size + 2**24, 2**30)
    with listening(address, credentials, lobby.arrived, members=members, most_bytes=most_bytes) as bound:
        print(f"Listening on {bound} for {members} to join.", file=sys.stderr, flush=True)
        seated = lobby.members(wait)
        links = [link for link, _ in seated]
        try:
            rounds = rounds or SiteRounds(settings, terms, network, {link.name: n for link, n in seated})
        except InputError as error:
            ask_all(links, Message("refusal", str(error)), timeout)
            raise
        ask_all(links, Message("start"), timeout)
        remote = RemoteMembers(links, timeout)
        result = project.run(rounds, remote, Stream.from_seed(None), show_progress("federation"))
        keep(result)
        contents = contents_of(result)
        ask_all(links, Message("result", parts=tuple(contents[n] for n in (CERTIFICATE, *HASHED))), timeout)
