# SPDX-License-Identifier: GPL-2.0
"""The steps by which Windows gets from a TCP connection to RDMA."""

from collections.abc import Sequence
from typing import Self

from . import interfaces
from .connection import Connection
from .constants import Capability, Transform
from .direct import ROCE_PORT, Direct, Parameters
from .errors import require
from .logon import Credentials, Logon
from .negotiation import Offer
from .placement import Placement, transform_for
from .profiles import INLINE_LIMIT, Profile
from .session import Channel, Protection
from .transport import Tcp, Transport
from .tree import File, Tree

CHANNELS_PER_RDMA_INTERFACE = 2


class WindowsClient:
    """A session that began on TCP. Its RDMA agent is at `agent`, by default beside the server."""

    def __init__(
        self,
        address: str,
        credentials: Credentials,
        protection: Protection = Protection.SIGNED,
        offer: Offer | None = None,
    ) -> None:
        self.address, self.credentials = address, credentials
        self.agent = address
        self.offer = offer or Offer()
        self.parameters = Parameters()
        self._connections: list[Connection] = []
        first = self._adopt(Tcp(address), self.offer).negotiate(smb1_first=True)
        self.tcp = Logon(first, credentials, protection).run()
        self.terms = first.terms

    @classmethod
    def of(
        cls, profile: Profile, address: str, credentials: Credentials, protection: Protection
    ) -> Self:
        """A client that behaves as the Windows version of `profile`."""
        client = cls(address, credentials, protection, profile.offer_for(protection))
        client.parameters = profile.parameters
        return client

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for connection in self._connections:
            connection.close()

    def _adopt(self, transport: Transport, offer: Offer) -> Connection:
        self._connections.append(Connection(transport, offer))
        return self._connections[-1]

    def _negotiate_another(self, transport: Transport) -> Connection:
        return self._adopt(transport, self.offer.for_another_channel(self.terms)).negotiate()

    def tree(self, share: str) -> Tree:
        return Tree.connect(self.tcp, share)

    def interfaces(self) -> list[interfaces.Interface]:
        offered = Capability.MULTI_CHANNEL in self.tcp.connection.terms.capabilities
        require(offered, "the server does not offer multichannel")
        return interfaces.query(self.tree("IPC$"))

    def connect_tcp(self, address: str | None = None) -> Connection:
        return self._negotiate_another(Tcp(address or self.address))

    def connect_rdma(
        self, address: str, port: int = ROCE_PORT, parameters: Parameters | None = None
    ) -> Connection:
        link = Direct(self.agent, address, port, parameters or self.parameters)
        return self._negotiate_another(link.negotiate())

    def bind(self, *connections: Connection) -> list[Channel]:
        """Binds all connections at once: each step is sent on all before any reply is read."""
        protection, session = self.tcp.protection, self.tcp.session
        logons = [Logon(each, self.credentials, protection, session) for each in connections]
        channels: dict[Logon, Channel] = {}
        while unfinished := [logon for logon in logons if logon not in channels]:
            for logon in unfinished:
                logon.send()
            channels |= {logon: done for logon in unfinished if (done := logon.receive())}
        for connection in connections:
            connection.terms.require_agreement(self.terms)
        return [channels[logon] for logon in logons]

    def go_direct(self, among: Sequence[str], port: int = ROCE_PORT) -> list[Channel]:
        """Binds two channels to the best RDMA address of those that this client can reach."""
        offered = [str(e.address) for e in interfaces.ranked(self.interfaces()) if e.rdma]
        reachable = [address for address in offered if address in among]
        require(reachable, f"RDMA is offered on {offered}, not on {among}")
        count = CHANNELS_PER_RDMA_INTERFACE
        return self.bind(*(self.connect_rdma(reachable[0], port) for _ in range(count)))


def places(file: File, length: int) -> bool:
    """Whether Windows would use direct placement for a transfer of this length."""
    channel = file.tree.channel
    can_protect = channel.protection == Protection.PLAIN or transform_for(channel) != Transform.NONE
    return (
        isinstance(channel.connection.transport, Direct) and length > INLINE_LIMIT and can_protect
    )


def read(file: File, length: int, offset: int = 0) -> bytes:
    """One READ."""
    return (Placement(file) if places(file, length) else file).read(length, offset)


def write(file: File, data: bytes, offset: int = 0) -> int:
    """One WRITE."""
    return (Placement(file) if places(file, len(data)) else file).write(data, offset)
