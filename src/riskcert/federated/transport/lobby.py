"""The members as a server sees them: admitting them, and asking them with a time limit."""

import sys
import threading
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import torch
from pydantic import TypeAdapter, ValidationError

from riskcert.errors import InputError, printable
from riskcert.federated.members import Report, site_training_units
from riskcert.federated.transport.flower import Link
from riskcert.federated.transport.messages import Invitation, Message, Reply, as_parts, as_vector


def ask_all(links: Sequence[Link], message: Message, timeout: float) -> list[Message | None]:
    """Ask the members at once, and return their answers, with None for any that gave none.

    A member that is late is cut off, so that its answer is never taken for a later round's.
    """
    with ThreadPoolExecutor(len(links) or 1) as pool:
        asked = {pool.submit(link.ask, message): link for link in links if link.is_open}
        try:
            wait(asked, timeout)
        finally:
            for future, link in asked.items():
                if not future.done():
                    link.close()
    answers = {link: future.result() for future, link in asked.items()}
    return [answers.get(link) for link in links]


class Lobby:
    """The server's waiting room, which invites whoever arrives until its seats are taken."""

    def __init__(self, invitation: Invitation, seats: int, timeout: float) -> None:
        self._invitation = Message("invitation", invitation.model_dump_json())
        self._terms, self._seats, self._timeout = invitation.terms, seats, timeout
        self._seated: dict[str, tuple[Link, int]] = {}
        self._lock, self._has_begun = threading.Lock(), False

    def arrived(self, link: Link) -> None:
        threading.Thread(target=self._admit, args=[link], daemon=True).start()

    def members(self, seconds: float) -> list[tuple[Link, int]]:
        """Wait until every seat is taken. Return each member's link and size, in the order of their names."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            with self._lock:
                self._has_begun = len(self._present()) == self._seats
                if self._has_begun:
                    return [self._seated[name] for name in sorted(self._seated)]
            time.sleep(0.05)
        raise InputError(
            f"Only {len(self._seated)} of {self._seats} joined in {seconds:g} seconds, and nothing was "
            "spent. Start the others, ask for fewer, or raise --wait."
        )

    def _present(self) -> dict[str, tuple[Link, int]]:
        self._seated = {name: seat for name, seat in self._seated.items() if seat[0].is_open}
        return self._seated

    def _admit(self, link: Link) -> None:
        try:
            units = self._size_of(link)
            with self._lock:
                if self._has_begun or len(self._present()) == self._seats:
                    raise InputError("The federation is full.")
                if link.name in self._seated:
                    raise InputError("A site of this name has joined already. Give each its own name.")
                self._seated[link.name] = link, units
                _say(f"{link.name} joined: {len(self._seated)} of {self._seats}.")
        except InputError as error:
            _say(f"{link.name} was refused. {error}")
            ask_all([link], Message("refusal", str(error)), self._timeout)
            link.close()

    def _size_of(self, link: Link) -> int:
        (answer,) = ask_all([link], self._invitation, self._timeout)
        reply = Reply(refusal="It gave no usable answer to the invitation.")
        with suppress(ValidationError):
            reply = reply if answer is None else Reply.model_validate_json(answer.text)
        if reply.refusal is not None:
            raise InputError(printable(reply.refusal))
        if self._terms.has_sites:
            site_training_units(self._terms, reply.units or 0)  # it refuses a site that is too small to cut
        return reply.units or 0


class RemoteMembers:
    """The members of a federation, reached over their links with a time limit."""

    def __init__(self, links: Sequence[Link], timeout: float) -> None:
        self._links, self._timeout = links, timeout

    def updates(self, places: Iterable[int], weights: torch.Tensor) -> list[torch.Tensor | None]:
        return [None if a is None else as_vector(a) for a in self._ask("update", places, weights)]

    def reports(self, places: Iterable[int], weights: torch.Tensor) -> list[Report | None]:
        return list(map(_report_in, self._ask("report", places, weights)))

    def _ask(self, topic: str, places: Iterable[int], weights: torch.Tensor) -> list[Message | None]:
        links = [self._links[place] for place in places]
        return ask_all(links, Message(topic, parts=as_parts(weights)), self._timeout)


def _report_in(answer: Message | None) -> Report | None:
    try:
        return None if answer is None else TypeAdapter(Report).validate_json(answer.text, strict=True)
    except ValidationError:
        return None


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
