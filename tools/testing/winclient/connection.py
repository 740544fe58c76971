# SPDX-License-Identifier: GPL-2.0
"""One transport connection: negotiation, message ids, credits and the matching of replies."""

from collections import deque
from collections.abc import Sequence
from typing import Self

from . import compression
from .constants import KIB, Capability, Command, Flag
from .errors import require
from .keys import TRANSFORM, TRANSFORM_PROTOCOL, Sealer, extend_preauth
from .message import Reply, Request, elements
from .negotiation import WILDCARD_DIALECT, Offer, Terms, multi_protocol
from .transport import Transport

UNSOLICITED = (1 << 64) - 1


class Connection:
    terms: Terms

    def __init__(self, transport: Transport, offer: Offer | None = None) -> None:
        self.transport = transport
        self.offer = offer or Offer()
        self.credits = 1
        self.next_id = 0
        self.preauth = bytes(64)
        self.sealers: dict[int, Sealer] = {}
        self._multi_credit = False
        self._unanswered: set[int] = set()
        self._replies: dict[int, Reply] = {}
        self._interim: dict[int, Reply] = {}
        self._breaks: deque[Reply] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.transport.close()

    def negotiate(self, smb1_first: bool = False) -> Self:
        if smb1_first:
            message_id = self._take_ids(1)
            self.transport.send(multi_protocol())
            self.terms = Terms(self.wait(message_id).check())
            if self.terms.dialect != WILDCARD_DIALECT:
                return self
        request = self.number(self.offer.request())
        sent = request.encode(chained=False)
        self.transport.send(sent)
        reply = self.wait(request).check()
        self.terms = Terms(reply)
        require(self.terms.dialect in self.offer.dialects, "the dialect was not offered")
        self.preauth = extend_preauth(extend_preauth(self.preauth, sent), reply.raw)
        self._multi_credit = Capability.LARGE_MTU in self.terms.capabilities
        return self

    def number(self, request: Request) -> Request:
        """Gives `request` its charge and its message id, after waiting for the credits."""
        charge = request.charge
        if charge is None:
            charge = max(1, -(-request.payload // (64 * KIB))) if self._multi_credit else 0
        message_id = request.message_id
        if message_id is None:
            message_id = self._take_ids(max(1, charge))
        elif request.command != Command.CANCEL:
            self._unanswered.add(message_id)
        credits = max(request.credits, charge) if request.credits else 0
        return request.but(charge=charge, message_id=message_id, credits=credits)

    def _take_ids(self, count: int) -> int:
        while self.credits < count:
            require(self._unanswered, f"{self.credits} credits are left, {count} are needed")
            self._receive()
        first = self.next_id
        self.next_id += count
        self.credits -= count
        self._unanswered.add(first)
        return first

    def call(self, request: Request) -> Reply:
        """An exchange outside any session."""
        request = self.number(request)
        self.transport.send(request.encode(chained=False))
        return self.wait(request)

    def wait(self, request: Request | int) -> Reply:
        """The final reply to a numbered request. Its signature is not checked here."""
        message_id = request if isinstance(request, int) else request.message_id
        assert message_id is not None
        while message_id not in self._replies:
            self._receive()
        self._interim.pop(message_id, None)
        return self._replies.pop(message_id)

    def wait_interim(self, request: Request) -> Reply:
        """The interim reply; or the final one, which stays for `wait`, if that comes first."""
        assert request.message_id is not None
        while not (reply := (self._replies | self._interim).get(request.message_id)):
            self._receive()
        return reply

    def wait_break(self) -> Reply:
        """The next oplock or lease break notification."""
        while not self._breaks:
            self._receive()
        return self._breaks.popleft()

    def _receive(self) -> None:
        message, invalidated = self.transport.receive()
        encrypted = message.startswith(TRANSFORM_PROTOCOL)
        if encrypted:
            session_id = TRANSFORM.unpack_from(message)[-1]
            require(session_id in self.sealers, "a message is encrypted for no known session")
            message = self.sealers[session_id].unseal(message)
        if message.startswith(compression.PROTOCOL):
            message = compression.expand(message)
        for element in elements(message):
            self._file(Reply(element, encrypted, invalidated))

    def _file(self, reply: Reply) -> None:
        if reply.message_id == UNSOLICITED:
            self._breaks.append(reply)
            return
        require(reply.message_id in self._unanswered, f"{reply} answers no request")
        self.credits += reply.credits
        if reply.interim:
            self._interim[reply.message_id] = reply
        else:
            self._unanswered.remove(reply.message_id)
            self._replies[reply.message_id] = reply


def related(*requests: Request) -> Sequence[Request]:
    """Makes each request after the first inherit the ids of the one before it."""
    first, *others = requests
    return [first, *(request.but(flags=request.flags | Flag.RELATED) for request in others)]
