"""A vote on secret shares, among processes on this machine. This is the one module that imports mpyc."""

import asyncio
import json
import sys
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np

from riskcert.errors import InputError
from riskcert.federated.capc.fixed_point import WholeLayer, Wholes, bits_needed

_LOOPBACK = "127.0.0.1"
_Outcome = TypeVar("_Outcome")


class Parties:
    """One party's connection to the others. A process can have only one, since mpyc's runtime is a global."""

    def __init__(self, ports: Sequence[int], index: int, timeout: float) -> None:
        self.index, self._timeout, self._is_broken = index, timeout, False
        addresses = [word for port in ports for word in ("-P", f"{_LOOPBACK}:{port}")]
        asyncio.set_event_loop(loop := asyncio.new_event_loop())
        # mpyc takes its settings from the command line. With --mix32-64bit it sends shares as plain bytes.
        kept = sys.argv
        sys.argv = ["mpyc", *addresses, f"-I{index}", "-K40", "--no-log", "--no-uvloop", "--mix32-64bit"]
        try:
            runtime: Any = import_module("mpyc.runtime")
        finally:
            sys.argv = kept
        # It would unpickle whatever a peer sends, and listen on every interface.
        runtime.pickle = SimpleNamespace(dumps=lambda value: json.dumps(value).encode(), loads=json.loads)
        vars(loop)["create_server"] = partial(loop.create_server, host=_LOOPBACK)
        loop.set_exception_handler(lambda *_: setattr(self, "_is_broken", True))
        self._mpc, self._loop = runtime.mpc, loop
        try:
            self._wait(self._mpc.start, is_connected=False)
        except OSError:
            raise InputError(
                f"Cannot listen on port {ports[index]}: it is in use. Give other --ports."
            ) from None

    def exchange(self, text: str) -> list[str]:
        """Send public text to every party, and return everyone's, in the order of the parties."""

        async def transfer() -> list[str]:
            return list(map(str, await self._mpc.transfer(text)))

        return self._wait(transfer)

    def vote(
        self,
        querier: int,
        widths: Mapping[int, Sequence[int]],
        queries: int,
        vote: int,
        secret: Wholes | tuple[Sequence[WholeLayer], Wholes],
    ) -> list[int] | None:
        """Find the classes with most noisy votes, the first of any that tie. Only the querier learns them.

        `widths` are each voter's, from inputs to classes. `secret` is the queries, or layers and noise.
        """
        mpc = self._mpc
        whole = mpc.SecInt(max(64, *(bits_needed(each[:-1]) for each in widths.values())))

        def shared(sender: int, values: Callable[[Any], Wholes], *shape: int) -> Any:
            given = values(secret) if sender == self.index else np.zeros(shape, object)
            return mpc.input(whole.array(given), senders=sender)

        def votes_of(voter: int, values: Any) -> Any:
            sizes = widths[voter]
            for at in range(len(sizes) - 1):
                values = values * (1 - (values < 0)) if at else values
                values = values @ shared(voter, lambda held, at=at: held[0][at].weights, *sizes[at : at + 2])  # type: ignore[misc]
                values = values + shared(voter, lambda held, at=at: held[0][at].bias, sizes[at + 1])  # type: ignore[misc]
            chosen = mpc.np_argmax(values, axis=1, arg_unary=True)
            return chosen * vote + shared(voter, lambda held: held[1], queries, sizes[-1])

        async def winners() -> list[int] | None:
            rows = shared(querier, lambda held: held, queries, next(iter(widths.values()))[0])
            first, *others = (votes_of(voter, rows) for voter in sorted(widths))
            revealed = await mpc.output(mpc.np_argmax(sum(others, first), axis=1), receivers=querier)
            return [int(label) for label in revealed] if querier == self.index else None

        return self._wait(winners)

    def close(self) -> None:
        self._wait(self._mpc.shutdown, is_connected=False)

    def _wait(
        self, work: Callable[[], Coroutine[Any, Any, _Outcome]], *, is_connected: bool = True
    ) -> _Outcome:
        async def watched() -> _Outcome:
            task, deadline = asyncio.ensure_future(work()), time.monotonic() + self._timeout
            while not (await asyncio.wait([task], timeout=0.2))[0]:
                has_left = is_connected and any(party.protocol is None for party in self._mpc.parties)
                if has_left or self._is_broken or time.monotonic() > deadline:
                    raise InputError(
                        "A party did not start, has left or is too slow, and all are needed. Start each with "
                        "the same --ports and its own --index, or raise --timeout."
                    )
            return task.result()

        return self._loop.run_until_complete(watched())
