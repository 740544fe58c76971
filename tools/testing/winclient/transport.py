# SPDX-License-Identifier: GPL-2.0
"""What a connection needs of its transport, and Direct TCP (MS-SMB2 2.1)."""

import socket
from contextlib import suppress
from typing import NamedTuple, Protocol

from .errors import Disconnected

TIMEOUT_SECONDS = 120


class Received(NamedTuple):
    message: bytes
    invalidated: int | None = None


class Transport(Protocol):
    def send(self, message: bytes) -> None: ...
    def receive(self) -> Received: ...
    def close(self) -> None: ...


class Stream:
    """A TCP socket that raises Disconnected however the other side ends it."""

    def __init__(self, address: str, port: int, timeout: float) -> None:
        self.socket = socket.create_connection((address, port), timeout)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def keep_alive(self, seconds: int) -> None:
        """Probes a silent peer after so long, and gives it up after three times that."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, seconds)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, seconds)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 3000 * seconds)

    def write(self, data: bytes) -> None:
        try:
            self.socket.sendall(data)
        except ConnectionError as error:
            raise Disconnected(str(error)) from None

    def read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            try:
                chunk = self.socket.recv(size - len(data))
            except ConnectionError as error:
                raise Disconnected(str(error)) from None
            if not chunk:
                raise Disconnected("closed by the other side")
            data += chunk
        return bytes(data)

    def close(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # Wakes a thread that is reading.
        self.socket.close()


class Tcp(Stream):
    def __init__(self, address: str, port: int = 445, timeout: float = TIMEOUT_SECONDS) -> None:
        super().__init__(address, port, timeout)

    def send(self, message: bytes) -> None:
        self.write(len(message).to_bytes(4) + message)

    def receive(self) -> Received:
        return Received(self.read(int.from_bytes(self.read(4))))
