# SPDX-License-Identifier: GPL-2.0
"""A session and its channels, which protect requests and verify replies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import accumulate

from .connection import Connection
from .constants import Command, Flag, Status
from .errors import require
from .keys import Sealer, Signer
from .message import HEADER, SIGNATURE, Reply, Request
from .requests import empty

Tamper = Callable[[bytes], bytes]


class Protection(Enum):
    PLAIN = auto()
    SIGNED = auto()
    ENCRYPTED = auto()


@dataclass
class Session:
    id: int
    flags: int
    signer: Signer | None  # Guests have no keys.
    sealer: Sealer | None
    channel_sequence: int = 0


@dataclass(frozen=True)
class Channel:
    """A session on one connection."""

    session: Session
    connection: Connection
    signer: Signer | None
    protection: Protection

    def using(self, protection: Protection) -> "Channel":
        """The same channel, with its requests protected in another way."""
        return Channel(self.session, self.connection, self.signer, protection)

    def prepare(self, request: Request) -> Request:
        """Fills in the header fields that `request` leaves open."""
        if request.session_id is None:
            request = request.but(session_id=self.session.id)
        if request.channel_sequence is None:
            request = request.but(channel_sequence=self.session.channel_sequence)
        if self.protection == Protection.SIGNED:
            request = request.but(flags=request.flags | Flag.SIGNED)
        return self.connection.number(request)

    def protect(self, elements: Sequence[bytes]) -> bytes:
        if self.protection == Protection.SIGNED:
            assert self.signer, "this session cannot sign"
            return b"".join(map(self.signer.sign, elements))
        if self.protection == Protection.ENCRYPTED:
            assert self.session.sealer, "this session cannot encrypt"
            return self.session.sealer.seal(self.session.id, b"".join(elements))
        return b"".join(elements)

    def submit_compound(self, requests: Sequence[Request], tamper: Tamper = bytes) -> list[Request]:
        """Sends one message. `tamper` changes it after it was signed or encrypted."""
        sent = [self.prepare(request) for request in requests]
        elements = [request.encode(chained=request is not sent[-1]) for request in sent]
        message = tamper(self.protect(elements))
        self.connection.transport.send(message)
        starts = accumulate(map(len, elements), initial=0)
        return [
            request.but(signature=message[start : start + HEADER.size][SIGNATURE])
            for request, start in zip(sent, starts, strict=False)
        ]

    def submit(self, request: Request, tamper: Tamper = bytes) -> Request:
        return self.submit_compound([request], tamper)[0]

    def wait(self, sent: Request) -> Reply:
        """The final reply, verified as in MS-SMB2 3.2.5.1.3. Its status may be an error."""
        reply = self.connection.wait(sent)
        require(reply.command == sent.command, f"{reply} is for another command")
        if reply.encrypted:
            return reply
        require(self.protection != Protection.ENCRYPTED, f"{reply} is not encrypted")
        # Like Windows, a server may return the signature of a request that it could not verify.
        echoed = reply.status != Status.SUCCESS and reply.raw[SIGNATURE] == sent.signature
        if reply.signed and self.signer and not echoed:
            reply.verified = self.signer.sign(reply.raw) == reply.raw
            require(reply.verified, f"{reply} is badly signed")
        elif reply.status == Status.SUCCESS:
            require(self.protection != Protection.SIGNED, f"{reply} is not signed")
        return reply

    def call(self, request: Request, tamper: Tamper = bytes) -> Reply:
        return self.wait(self.submit(request, tamper))

    def compound(self, requests: Sequence[Request]) -> list[Reply]:
        return [self.wait(sent) for sent in self.submit_compound(requests)]

    def cancel(self, sent: Request, async_id: int | None = None) -> None:
        cancel = empty(Command.CANCEL).but(message_id=sent.message_id, async_id=async_id)
        self.submit(cancel.but(charge=0, credits=0))

    def log_off(self) -> None:
        self.call(empty(Command.LOGOFF)).check()
