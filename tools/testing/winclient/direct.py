# SPDX-License-Identifier: GPL-2.0
"""SMB Direct, through the agent that runs where the RDMA device is. See agent/control.h."""

import select
import struct
from collections import deque
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Self

from .constants import MIB
from .errors import Disconnected, Violation
from .transport import TIMEOUT_SECONDS, Received, Stream

AGENT_PORT = 7445
ROCE_PORT, IWARP_PORT = 445, 5445
FRAME = struct.Struct("<II")


class Order(IntEnum):
    CONNECT = 1
    NEGOTIATE = 2
    SEND = 3
    SEND_RAW = 4
    REGISTER = 5
    RELEASE = 6
    BEHAVE = 7
    PING = 8
    COUNT = 9


class Event(IntEnum):
    ANSWER = 1
    MESSAGE = 2
    CLOSED = 3
    VIOLATION = 4


@dataclass(frozen=True)
class Parameters:
    """The defaults are those of Windows (MS-SMBD 3.1.4.1); its read depths are not known."""

    credits: int = 255
    send_size: int = 1364
    receive_size: int = 8192
    fragmented_size: int = MIB
    incoming_reads: int = 16
    outgoing_reads: int = 16
    private_data: bytes = b""
    early_send: bool = False  # Confirm the connection only after the first Send. Not on iWARP.


class Negotiated(NamedTuple):
    """The Negotiate Response (MS-SMBD 2.2.2)."""

    min_version: int
    max_version: int
    version: int
    credits_requested: int
    credits_granted: int
    status: int
    max_read_write: int
    send_size: int
    receive_size: int
    fragmented_size: int

    @classmethod
    def decode(cls, message: bytes) -> "Negotiated":
        return cls(*struct.unpack_from("<HHH2xHHIIIII", message))


class Counts(NamedTuple):
    fragments_sent: int
    fragments_received: int
    empty_received: int
    largest_received: int
    keepalives_received: int
    send_credits: int
    peer_credits: int


class Region(NamedTuple):
    address: int
    token: int


class Direct:
    """An RDMA connection. Until `negotiate`, each Send that arrives is a message of its own."""

    negotiated: Negotiated
    # A disconnect can get lost. With this, `receive` finds out by a keepalive after so long.
    probe_seconds: float | None = None

    def __init__(
        self,
        agent: str,
        address: str,
        port: int = ROCE_PORT,
        parameters: Parameters | None = None,
        timeout: float = TIMEOUT_SECONDS,
    ) -> None:
        self.parameters = given = parameters or Parameters()
        self._agent = Stream(agent, AGENT_PORT, timeout)
        self._messages: deque[Received] = deque()
        self._end: Exception | None = None
        order = struct.pack(
            "<64s56sIIIHHBBBB",
            *(address.encode(), given.private_data, given.send_size, given.receive_size),
            *(given.fragmented_size, given.credits, port, given.incoming_reads),
            *(given.outgoing_reads, len(given.private_data), given.early_send),
        )
        answer = self._ask(Order.CONNECT, order)
        self.reports_invalidation = bool(answer[0])
        self.private_data = answer[1:]

    def negotiate(self) -> Self:
        self.negotiated = Negotiated.decode(self._ask(Order.NEGOTIATE))
        return self

    def send(self, message: bytes) -> None:
        self._order(Order.SEND, message)

    def send_raw(self, data: bytes) -> None:
        """One Send with no header added, whatever the credits."""
        self._order(Order.SEND_RAW, data)

    def receive(self) -> Received:
        if self.probe_seconds and not (self._messages or self._end):
            readable, _, _ = select.select([self._agent.socket], [], [], self.probe_seconds)
            if not readable:
                self.ping()
        while not self._messages:
            self._next_event()
        return self._messages.popleft()

    def register(self, content: bytes, writable: bool) -> Region:
        """Memory that the server may either read or write, and may invalidate."""
        answer = self._ask(Order.REGISTER, struct.pack("<I", writable) + content)
        return Region(*struct.unpack("<QI", answer))

    def release(self, region: Region, fetch: bool = False) -> bytes:
        return self._ask(Order.RELEASE, struct.pack("<II", region.token, fetch))

    def behave(self, grant: bool = True, answer_keepalives: bool = True) -> None:
        self._ask(Order.BEHAVE, bytes([grant, answer_keepalives]))

    def ping(self) -> None:
        """Sets SMB_DIRECT_RESPONSE_REQUESTED, and returns once the server has sent anything."""
        self._ask(Order.PING)

    def counts(self) -> Counts:
        return Counts(*struct.unpack("<7I", self._ask(Order.COUNT)))

    def close(self) -> None:
        self._agent.close()

    def _order(self, order: Order, data: bytes) -> None:
        if self._end:
            raise self._end
        self._agent.write(FRAME.pack(order, len(data)) + data)

    def _ask(self, order: Order, data: bytes = b"") -> bytes:
        self._order(order, data)
        while (answer := self._next_event()) is None:
            pass
        return answer

    def _next_event(self) -> bytes | None:
        if self._end:
            raise self._end
        event, size = FRAME.unpack(self._agent.read(FRAME.size))
        data = self._agent.read(size)
        if event == Event.ANSWER:
            return data
        if event == Event.MESSAGE:
            invalidated, token = struct.unpack_from("<II", data)
            self._messages.append(Received(data[8:], token if invalidated else None))
            return None
        self._end = (Violation if event == Event.VIOLATION else Disconnected)(data.decode())
        self.close()
        raise self._end
