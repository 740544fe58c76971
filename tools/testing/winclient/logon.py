# SPDX-License-Identifier: GPL-2.0
"""SESSION_SETUP for a new session or a further channel (MS-SMB2 3.2.5.3)."""

import struct
from dataclasses import dataclass
from typing import Protocol

import spnego

from .connection import Connection
from .constants import Dialect, Flag, Status
from .errors import require
from .keys import Sealer, Signer, extend_preauth
from .message import Reply
from .negotiation import SIGNING_ENABLED, SIGNING_REQUIRED
from .requests import session_setup
from .session import Channel, Protection, Session, Tamper

IS_GUEST, IS_NULL, ENCRYPT_DATA = 1, 2, 4


class Mechanism(Protocol):
    """The client's side of one authentication."""

    @property
    def session_key(self) -> bytes: ...

    def step(self, token: bytes | None = None, /) -> bytes | None: ...


@dataclass(frozen=True)
class Credentials:
    user: str
    password: str

    def mechanism(self) -> Mechanism:
        if self == ANONYMOUS:
            return AnonymousNtlm()
        return spnego.client(
            spnego.Password(self.user, self.password),
            hostname="server",
            service="cifs",
            options=spnego.NegotiateOptions.use_negotiate,
        )


ANONYMOUS = Credentials("", "")


class AnonymousNtlm:
    """The two tokens of an anonymous logon (MS-NLMP 3.1.5.1.2), which pyspnego cannot make."""

    FLAGS = 0x0008_0A05  # Unicode, request target, NTLM, anonymous, extended session security.
    session_key = bytes(16)

    def step(self, challenge: bytes | None = None) -> bytes:
        if challenge is None:
            return struct.pack("<8sII16x", b"NTLMSSP", 1, self.FLAGS)
        lm_response, absent = struct.pack("<HHI", 1, 1, 64), struct.pack("<HHI", 0, 0, 65)
        return b"NTLMSSP\0\3\0\0\0" + lm_response + absent * 5 + struct.pack("<Ix", self.FLAGS)


class Logon:
    """One authentication, in steps, so that several can be under way at once."""

    def __init__(
        self,
        connection: Connection,
        credentials: Credentials,
        protection: Protection = Protection.SIGNED,
        bind_to: Session | None = None,
        previous: int = 0,
    ) -> None:
        self.connection = connection
        self.protection = protection
        self.bind_to = bind_to
        self.previous = previous
        self.session_id = bind_to.id if bind_to else 0
        self.preauth = connection.preauth
        self._mechanism = credentials.mechanism()
        self.token = self._mechanism.step() or b""

    def send(self, tamper: Tamper = bytes) -> None:
        mode = SIGNING_REQUIRED if self.protection == Protection.SIGNED else SIGNING_ENABLED
        signer = self.bind_to.signer if self.bind_to else None
        request = session_setup(self.token, bool(self.bind_to), mode, self.previous)
        request = request.but(session_id=self.session_id, flags=Flag.SIGNED if signer else 0)
        self._sent = self.connection.number(request)
        message = self._sent.encode(chained=False)
        if signer:
            message = signer.sign(message)
        self.preauth = extend_preauth(self.preauth, message)
        self.connection.transport.send(tamper(message))

    def receive(self) -> Channel | None:
        """The new channel, or None if there is another step to `send`."""
        reply = self.connection.wait(self._sent)
        if reply.status != Status.MORE_PROCESSING_REQUIRED:
            self.session_id = reply.check().session_id
            return self._finish(reply)
        if self.bind_to and self.bind_to.signer:
            valid = self.bind_to.signer.sign(reply.raw) == reply.raw
            require(valid, "a binding's challenge is not signed with the session's key")
        self.session_id = reply.session_id
        self.preauth = extend_preauth(self.preauth, reply.raw)
        self.token = self._mechanism.step(reply.buffer(*reply.fields("<4xHH"))) or b""
        return None

    def run(self) -> Channel:
        while True:
            self.send()
            if channel := self.receive():
                return channel

    def renew(self, channel: Channel) -> None:
        """Authenticates the session of `channel` again, which keeps its keys."""
        while True:
            reply = channel.call(session_setup(self.token, False, SIGNING_ENABLED))
            if reply.status != Status.MORE_PROCESSING_REQUIRED:
                reply.check()
                return
            self.token = self._mechanism.step(reply.buffer(*reply.fields("<4xHH"))) or b""

    def _finish(self, reply: Reply) -> Channel:
        flags, offset, length = reply.fields("<2xHHH")
        if flags & (IS_GUEST | IS_NULL) or isinstance(self._mechanism, AnonymousNtlm):
            session = Session(self.session_id, flags, None, None)
            return Channel(session, self.connection, None, Protection.PLAIN)
        # It verifies the mechListMIC, and brings the key of a Kerberos logon.
        self._mechanism.step(reply.buffer(offset, length))
        terms, key = self.connection.terms, self._mechanism.session_key
        signer = Signer.derive(terms.dialect, terms.signing, key, self.preauth)
        if reply.signed or self.bind_to or terms.dialect == Dialect.SMB311:
            require(signer.sign(reply.raw) == reply.raw, "the last logon reply is badly signed")
        sealer = Sealer(terms.dialect, terms.cipher, key, self.preauth) if terms.cipher else None
        session = self.bind_to or Session(self.session_id, flags, signer, sealer)
        if session.sealer:
            self.connection.sealers[session.id] = session.sealer
        protection = Protection.ENCRYPTED if session.flags & ENCRYPT_DATA else self.protection
        return Channel(session, self.connection, signer, protection)


def log_on(
    connection: Connection, credentials: Credentials, protection: Protection = Protection.SIGNED
) -> Channel:
    """Logs on, after negotiating if that is still to be done."""
    if not hasattr(connection, "terms"):
        connection.negotiate()
    return Logon(connection, credentials, protection).run()
