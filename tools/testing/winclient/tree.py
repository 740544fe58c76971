# SPDX-License-Identifier: GPL-2.0
"""Tree connects and open files."""

from dataclasses import dataclass, replace
from typing import Any, Self

from . import requests
from .constants import Command
from .errors import StatusError, require
from .message import Reply, Request
from .session import Channel, Protection, Tamper

SHARE_ENCRYPT_DATA = 0x8000


@dataclass(frozen=True)
class Tree:
    channel: Channel
    id: int
    maximal_access: int

    @classmethod
    def connect(cls, channel: Channel, share: str) -> "Tree":
        reply = cls.attempt(channel, share).check()
        flags, maximal_access = reply.fields("<4xI4xI")
        if flags & SHARE_ENCRYPT_DATA:
            channel = channel.using(Protection.ENCRYPTED)
        return cls(channel, reply.tree_id, maximal_access)

    @staticmethod
    def attempt(channel: Channel, share: str) -> Reply:
        request = requests.tree_connect(rf"\\server\{share}")
        return at_least_signed(channel).call(request)

    def via(self, channel: Channel) -> "Tree":
        return replace(self, channel=channel)

    def submit(self, request: Request, tamper: Tamper = bytes) -> Request:
        return self.channel.submit(request.but(tree_id=self.id), tamper)

    def call(self, request: Request, tamper: Tamper = bytes) -> Reply:
        return self.channel.wait(self.submit(request, tamper))

    def compound(self, *compounded: Request) -> list[Reply]:
        return self.channel.compound([request.but(tree_id=self.id) for request in compounded])

    def open(self, path: str, **how: Any) -> "File":
        """Opens or creates a file; `how` goes to `requests.create`."""
        reply = self.call(requests.create(path, **how)).check()
        return File(self, reply.fields("<64x16s")[0], reply)

    def ioctl(self, code: int, data: bytes = b"", file: bytes = requests.NO_FILE) -> bytes:
        reply = self.call(requests.ioctl(file, code, data)).check()
        return reply.buffer(*reply.fields("<32xII"))

    def disconnect(self) -> None:
        self.call(requests.empty(Command.TREE_DISCONNECT)).check()


def at_least_signed(channel: Channel) -> Channel:
    """For the requests that are signed even in a plain session (MS-SMB2 3.2.4.1.1)."""
    plain = channel.protection == Protection.PLAIN
    return channel.using(Protection.SIGNED) if plain and channel.signer else channel


def read_data(reply: Reply) -> bytes:
    """The data of an inline READ reply."""
    offset, length, remaining = reply.check().fields("<2xBxII")
    require(remaining == 0, "DataRemaining is set in an inline read")
    return reply.buffer(offset, length)


def written(reply: Reply) -> int:
    """The count of a WRITE reply."""
    count: int = reply.check().fields("<4xI")[0]
    return count


@dataclass(frozen=True)
class File:
    """An open. `read` and `write` are one inline request each."""

    tree: Tree
    id: bytes
    created: Reply

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error in (None, AssertionError, StatusError):  # Otherwise the connection is of no use.
            self.close()

    def via(self, channel: Channel) -> "File":
        return replace(self, tree=self.tree.via(channel))

    def read(self, length: int, offset: int = 0) -> bytes:
        return read_data(self.tree.call(requests.read(self.id, length, offset)))

    def write(self, data: bytes, offset: int = 0) -> int:
        return written(self.tree.call(requests.write(self.id, data, offset)))

    def query(self, info_type: int, info_class: int, additional: int = 0) -> bytes:
        reply = self.tree.call(requests.query_info(self.id, info_type, info_class, additional))
        return reply.check().buffer(*reply.fields("<2xHI"))

    def set(self, info_type: int, info_class: int, data: bytes, additional: int = 0) -> None:
        self.tree.call(requests.set_info(self.id, info_type, info_class, data, additional)).check()

    def close(self) -> None:
        self.tree.call(requests.close(self.id)).check()
