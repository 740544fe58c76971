# SPDX-License-Identifier: GPL-2.0
"""The SMB2 header (MS-SMB2 2.2.1) on requests and replies."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from .constants import Flag, Status
from .errors import StatusError, require

PROTOCOL = b"\xfeSMB"
HEADER = struct.Struct("<4sHHIHHIIQIIQ16s")
SIGNATURE = slice(48, 64)


def padded(data: bytes) -> bytes:
    """`data`, filled up to the protocol's alignment of 8 bytes."""
    return data + bytes(-len(data) % 8)


@dataclass(frozen=True)
class Request:
    """A request body. Header fields that are None are filled in when it is sent."""

    command: int
    body: bytes
    payload: int = 0  # The larger of the bytes sent and expected, for the credit charge.
    flags: int = 0
    tree_id: int | None = None
    session_id: int | None = None
    message_id: int | None = None
    channel_sequence: int | None = None
    charge: int | None = None
    credits: int = 64
    async_id: int | None = None
    signature: bytes = b""  # As it was sent.

    def but(self, **changes: Any) -> Self:
        return replace(self, **changes)

    def encode(self, chained: bool) -> bytes:
        body = padded(self.body) if chained else self.body
        flags, low, high = self.flags, 0, self.tree_id or 0
        if self.async_id is not None:
            flags |= Flag.ASYNC
            high, low = divmod(self.async_id, 1 << 32)
        header = HEADER.pack(
            *(PROTOCOL, HEADER.size, self.charge or 0, self.channel_sequence or 0, self.command),
            *(self.credits, flags, HEADER.size + len(body) if chained else 0),
            *(self.message_id or 0, low, high, self.session_id or 0, b""),
        )
        return header + body


class Reply:
    """One element of a received message."""

    def __init__(self, raw: bytes, encrypted: bool, invalidated: int | None) -> None:
        require(len(raw) >= HEADER.size + 2, "a reply is shorter than its header")
        fields = HEADER.unpack_from(raw)
        require(fields[:2] == (PROTOCOL, HEADER.size), "a reply is not SMB2")
        self.raw = raw
        self.encrypted = encrypted
        self.invalidated = invalidated
        self.verified = False  # Whether its channel has found its signature good.
        self.status = Status(fields[3])
        self.command: int = fields[4]
        self.credits: int = fields[5]
        self.flags = Flag(fields[6])
        self.message_id: int = fields[8]
        self.async_id: int = fields[10] << 32 | fields[9]
        self.tree_id: int = fields[10]
        self.session_id: int = fields[11]
        require(Flag.RESPONSE in self.flags, "a reply lacks SERVER_TO_REDIR")

    def __repr__(self) -> str:
        return f"<reply {self.message_id} to command {self.command}: {self.status.name}>"

    @property
    def signed(self) -> bool:
        return Flag.SIGNED in self.flags

    @property
    def interim(self) -> bool:
        return Flag.ASYNC in self.flags and self.status == Status.PENDING

    @property
    def body(self) -> bytes:
        return self.raw[HEADER.size :]

    def check(self) -> Self:
        if self.status != Status.SUCCESS:
            raise StatusError(self.status)
        return self

    def fields(self, layout: str) -> tuple[Any, ...]:
        """The start of the body, by a `struct` layout."""
        require(len(self.body) >= struct.calcsize(layout), "a reply's body is too short")
        return struct.unpack_from(layout, self.raw, HEADER.size)

    def buffer(self, offset: int, length: int) -> bytes:
        """A variable part, by its offset from the header."""
        inside = HEADER.size <= offset <= len(self.raw) - length
        require(inside or not length, "a buffer lies outside its reply")
        return self.raw[offset : offset + length]


def elements(message: bytes) -> Iterator[bytes]:
    """Takes a compound apart."""
    while step := int.from_bytes(message[20:24], "little"):
        require(step % 8 == 0 and step < len(message), "NextCommand is misplaced")
        yield message[:step]
        message = message[step:]
    yield message
