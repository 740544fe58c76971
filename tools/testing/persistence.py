# SPDX-License-Identifier: GPL-2.0
"""Persistent handles on winclient: asking for them, and coming back for them (MS-SMB2 3.2.4.4)."""

import os
import struct
from dataclasses import dataclass, field
from typing import Any, Self

from winclient import Command, File, Flag, Reply, Request, Tree, requests

PERSISTENT, LEASE = 2, 0xFF
SHARED, EXCLUSIVE, UNLOCK = 0x11, 0x12, 0x4
RENAME_INFORMATION, DISPOSITION_INFORMATION = 10, 13
SHARES = """
[available]
path = /srv/share
read only = no
continuous availability = yes
[share]
path = /srv/share
read only = no
"""


def context(reply: Reply, tag: bytes) -> bytes:
    """From the data of a create context on, or nothing if the reply lacks it."""
    return reply.raw.partition(tag + bytes(4))[2]


def replayed(request: Request) -> Request:
    return request.but(flags=request.flags | Flag.REPLAY)


def lock(file: bytes, offset: int, flags: int, sequence: int = 0) -> Request:
    """For one byte."""
    body = struct.pack("<HHI16sQQI4x", 48, 1, sequence, file, offset, 1, flags)
    return Request(Command.LOCK, body)


def rename(file: bytes, name: str) -> Request:
    text = requests.utf16(name)
    data = struct.pack("<16xI", len(text)) + text + bytes(4)
    return requests.set_info(file, requests.InfoType.FILE, RENAME_INFORMATION, data)


def delete(file: bytes) -> Request:
    return requests.set_info(file, requests.InfoType.FILE, DISPOSITION_INFORMATION, b"\1")


@dataclass
class Handle:
    """What a client remembers of one persistent open. `how` goes to `requests.create`."""

    name: str
    how: dict[str, Any] = field(default_factory=dict)
    caching: int = 0
    timeout_ms: int = 0
    contexts: dict[bytes, bytes] = field(default_factory=dict)
    guid: bytes = field(default_factory=lambda: os.urandom(16))
    key: bytes = field(default_factory=lambda: os.urandom(16))
    epoch: int = 0
    file: File = field(init=False)

    @property
    def id(self) -> bytes:
        return self.file.id

    def _request(self, contexts: dict[bytes, bytes]) -> Request:
        if self.caching:
            contexts[b"RqLs"] = struct.pack("<16sI28xH2x", self.key, self.caching, self.epoch)
        oplock = LEASE if self.caching else 0
        return requests.create(self.name, **{"oplock": oplock, **self.how}, contexts=contexts)

    def creation(self) -> Request:
        wish = struct.pack("<II8x16s", self.timeout_ms, PERSISTENT, self.guid)
        return self._request({b"DH2Q": wish} | self.contexts)

    def reconnection(self) -> Request:
        return self._request({b"DH2C": struct.pack("<16s16sI", self.id, self.guid, PERSISTENT)})

    def take(self, tree: Tree, reply: Reply) -> Self:
        """Notes what the reply to either request says."""
        self.file = File(tree, reply.check().fields("<64x16s")[0], reply)
        if self.caching:
            self.caching, self.epoch = struct.unpack_from("<16xI28xH", context(reply, b"RqLs"))
        return self

    def is_persistent(self) -> bool:
        return context(self.file.created, b"DH2Q")[4:8] == struct.pack("<I", PERSISTENT)

    def open(self, tree: Tree) -> Self:
        self.take(tree, tree.call(self.creation()))
        assert self.is_persistent()
        return self

    def reconnect(self, tree: Tree) -> Self:
        return self.take(tree, tree.call(self.reconnection()))
