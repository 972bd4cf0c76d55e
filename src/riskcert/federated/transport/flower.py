"""Messages over Flower's gRPC stream. This is the one module that imports Flower."""

import os
import queue
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

# Flower reads these as it is imported.
os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")
os.environ.setdefault("GRPC_VERBOSITY", "none")

import grpc
from flwr.common import Code, FitIns, FitRes, Parameters, Status, serde
from flwr.proto import transport_pb2, transport_pb2_grpc
from flwr.server.superlink.fleet.grpc_bidi.flower_service_servicer import FlowerServiceServicer
from flwr.supercore.grpc import generic_create_grpc_server

from riskcert.errors import InputError, printable
from riskcert.federated.transport.credentials import Address, ServerCredentials, SiteCredentials, is_site_name
from riskcert.federated.transport.messages import Message

_HANDSHAKE_SECONDS = 10
_CHANNEL = (
    ("grpc.max_receive_message_length", 2**30),
    ("grpc.max_send_message_length", 2**30),
    ("grpc.enable_http_proxy", 0),
    ("grpc.keepalive_time_ms", 360_000),
)


class Link:
    """The server's end of one member's connection. Flower takes it for a manager of that one client."""

    def __init__(self, name: str, context: Any, arrived: Callable[["Link"], None]) -> None:
        self.name, self._context, self._arrived = name, context, arrived

    def register(self, proxy: Any) -> bool:
        self._proxy = proxy
        self._arrived(self)
        return True

    def unregister(self, proxy: Any) -> None:
        """Do nothing, since `is_open` already shows that the member has left."""

    @property
    def is_open(self) -> bool:
        return bool(self._context.is_active())

    def ask(self, message: Message) -> Message | None:
        """Send a message, and wait for the answer. Return None if the link is closed or the answer is bad."""
        question = FitIns(
            Parameters(list(message.parts), "bytes"), {"topic": message.topic, "text": message.text}
        )
        try:
            answer = self._proxy.fit(question, None, None)
            return Message("answer", str(answer.metrics["text"]), tuple(answer.parameters.tensors))
        except Exception:  # a member may send anything
            return None

    def close(self) -> None:
        self._proxy.bridge.close()
        self._context.cancel()


class _Gate:
    def __init__(self, credentials: ServerCredentials | None, arrived: Callable[[Link], None]) -> None:
        self._credentials, self._arrived = credentials, arrived

    def Join(self, requests: Iterator[Any], context: Any) -> Iterator[Any]:  # noqa: N802
        stated = dict(context.invocation_metadata())
        name, token = stated.get("riskcert-name", ""), stated.get("riskcert-token", "")
        if not is_site_name(name) or not (self._credentials is None or self._credentials.admits(name, token)):
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "it does not know these credentials")
        with suppress(Exception):  # a broken connection is a member that no longer answers
            yield from FlowerServiceServicer(Link(name, context, self._arrived)).Join(requests, context)


@contextmanager
def listening(
    address: Address,
    credentials: ServerCredentials | None,
    arrived: Callable[[Link], None],
    *,
    members: int,
    most_bytes: int,
) -> Iterator[str]:
    """Listen for members within this block. Yield the bound address, where port 0 has become a free one."""
    tls = None
    if credentials is not None:
        tls = tuple(
            part.encode() for part in (credentials.certificate, credentials.certificate, credentials.key)
        )
    try:
        server = generic_create_grpc_server(
            (_Gate(credentials, arrived), transport_pb2_grpc.add_FlowerServiceServicer_to_server),
            str(address),
            max_concurrent_workers=2 * members + 16,
            max_message_length=most_bytes,
            certificates=tls,
        )
    except (SystemExit, RuntimeError, OSError):
        raise InputError(
            f"Cannot listen on {address}: it is in use, or is not this machine's. Give another --address."
        ) from None
    server.start()
    try:
        yield server.bound_address
    finally:
        server.stop(0).wait()


def answer_questions(
    address: Address,
    name: str,
    credentials: SiteCredentials | None,
    wait: float,
    answer: Callable[[Message], Message],
) -> None:
    """Connect to the server, and answer its messages until it hangs up."""
    _wait_for(address, wait)
    if credentials is None:
        channel = grpc.insecure_channel(str(address), _CHANNEL)
    else:
        channel = grpc.secure_channel(
            str(address), grpc.ssl_channel_credentials(credentials.certificate.encode()), _CHANNEL
        )
    outgoing: queue.SimpleQueue[Any] = queue.SimpleQueue()
    metadata = (("riskcert-name", name), ("riskcert-token", "" if credentials is None else credentials.token))
    try:
        grpc.channel_ready_future(channel).result(_HANDSHAKE_SECONDS)
        stub = transport_pb2_grpc.FlowerServiceStub(channel)
        for request in stub.Join(iter(outgoing.get, None), metadata=metadata):
            asked = serde.fit_ins_from_proto(request.fit_ins)
            topic, text = (str(asked.config.get(key, "")) for key in ("topic", "text"))
            answered = answer(Message(topic, text, tuple(asked.parameters.tensors)))
            reply = FitRes(
                Status(Code.OK, ""), Parameters(list(answered.parts), "bytes"), 0, {"text": answered.text}
            )
            outgoing.put(transport_pb2.ClientMessage(fit_res=serde.fit_res_to_proto(reply)))
    except grpc.FutureTimeoutError:
        raise InputError(
            f"The server at {address} refused the connection. If it has credentials, pass this site's with "
            "--credentials, and use the host name that they were made for. If it has none, pass none."
        ) from None
    except grpc.RpcError as error:
        if error.code() == grpc.StatusCode.UNAUTHENTICATED:
            raise InputError(
                f"The server refused this site: {printable(error.details())}. Ask its owner for this site's "
                "file."
            ) from None
    finally:
        outgoing.put(None)
        channel.close()


def _wait_for(address: Address, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while True:
        with suppress(OSError), socket.create_connection(address, _HANDSHAKE_SECONDS):
            return
        if time.monotonic() > deadline:
            raise InputError(f"No server answers at {address}. Start it, check the address, or raise --wait.")
        time.sleep(0.2)
