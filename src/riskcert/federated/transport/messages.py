"""What a server and its members say to each other: JSON and plain numbers, and never code or pickles."""

from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field

from riskcert.data.schema import Schema
from riskcert.federated.settings import Terms
from riskcert.models.kinds import NetworkPreset
from riskcert.theory.record import Record


class Message(NamedTuple):
    """One message between the server and a member.

    The server's topics are `invitation`, `start`, `update`, `report`, `refusal` and `result`. A member's is
    `answer`.
    """

    topic: str
    text: str = ""
    parts: tuple[bytes, ...] = ()


class Invitation(Record):
    """What the server proposes to a member: the terms, the schema and the model."""

    terms: Terms
    data_schema: Schema
    model: NetworkPreset
    features: str


class Reply(Record):
    """A member's reply to an invitation. Only a site states its size."""

    refusal: str | None = Field(default=None, max_length=2000)
    units: int | None = Field(default=None, ge=1, le=10**8)


def as_parts(vector: torch.Tensor) -> tuple[bytes, ...]:
    """Encode a vector as little-endian float32."""
    return (vector.numpy().astype("<f4").tobytes(),)


def as_vector(message: Message) -> torch.Tensor:
    """Decode a message's vector. The caller must check it: it may be of any length, and hold anything."""
    content = b"".join(message.parts)
    return torch.from_numpy(np.frombuffer(content, "<f4", len(content) // 4).copy()).double()
