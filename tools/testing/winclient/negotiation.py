# SPDX-License-Identifier: GPL-2.0
"""The NEGOTIATE request and reply with their contexts (MS-SMB2 2.2.3, 2.2.4, 3.2.5.2)."""

import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

from .constants import KIB, Capability, Cipher, Command, Dialect, Signing, Transform
from .errors import require
from .message import HEADER, Reply, Request, padded
from .requests import utf16

SIGNING_ENABLED, SIGNING_REQUIRED = 1, 2
SHA512 = 1
WILDCARD_DIALECT = 0x02FF
LZNT1, LZ77, LZ77_HUFFMAN, PATTERN_V1, LZ4 = 1, 2, 3, 4, 5
POSIX_TAG = bytes.fromhex("93ad25509cb411e7b42383de968bcd7c")


class Context(IntEnum):
    """The negotiate contexts, in the order in which MS-SMB2 3.2.4.2.2.2 adds them."""

    PREAUTH = 1
    ENCRYPTION = 2
    COMPRESSION = 3
    RDMA_TRANSFORM = 7
    NETNAME = 5
    SIGNING = 8
    POSIX = 0x100


def words(values: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(values)}H", *values)


def multi_protocol(dialects: Sequence[str] = ("NT LM 0.12", "SMB 2.002", "SMB 2.???")) -> bytes:
    """The SMB1 negotiate with which Windows opens (MS-SMB2 3.2.4.2.2.1)."""
    names = b"".join(b"\x02" + name.encode() + b"\0" for name in dialects)
    fields = (b"\xffSMB", 0x72, 0x18, 0xC853, 0xFFFF, 0xFEFF, len(names))
    return struct.pack("<4sB4xBH12xHH4xxH", *fields) + names


@dataclass(frozen=True)
class Offer:
    """What the client offers. The defaults are those of Windows 11; () leaves a context out."""

    dialects: Sequence[int] = tuple(Dialect)
    capabilities: int = sum(Capability) - Capability.NOTIFICATIONS
    ciphers: Sequence[int] = (
        Cipher.AES128_GCM,
        Cipher.AES128_CCM,
        Cipher.AES256_GCM,
        Cipher.AES256_CCM,
    )
    signing: Sequence[int] = (Signing.GMAC, Signing.CMAC, Signing.HMAC)
    transforms: Sequence[int] = (Transform.ENCRYPTION, Transform.SIGNING)
    compression: Sequence[int] = (LZ77, LZ77_HUFFMAN, LZNT1)
    chained: bool = False
    posix: bool = False
    netname: str = "server"
    hashes: Sequence[int] = (SHA512,)
    security_mode: int = SIGNING_ENABLED
    guid: bytes = field(default_factory=lambda: os.urandom(16))

    def contexts(self) -> list[tuple[int, bytes]]:
        salt = os.urandom(32)
        lists = [
            (Context.PREAUTH, self.hashes, words([len(salt)]), salt),
            (Context.ENCRYPTION, self.ciphers, b"", b""),
            (Context.COMPRESSION, self.compression, words([0, self.chained, 0]), b""),
            (Context.SIGNING, self.signing, b"", b""),
            (Context.RDMA_TRANSFORM, self.transforms, bytes(6), b""),
        ]
        offered = {
            kind: words([len(ids)]) + before + words(ids) + after
            for kind, ids, before, after in lists
            if ids
        }
        offered[Context.NETNAME] = utf16(self.netname)
        offered[Context.POSIX] = POSIX_TAG * self.posix
        return [(kind.value, offered[kind]) for kind in Context if offered.get(kind)]

    def for_another_channel(self, first: "Terms") -> "Offer":
        """Offers only what the first connection agreed on (MS-SMB2 3.2.4.2.2.2)."""
        return replace(
            self,
            dialects=[first.dialect],
            ciphers=first.ids(Context.ENCRYPTION) or self.ciphers,
            signing=first.ids(Context.SIGNING) or self.signing,
            transforms=first.transforms or self.transforms,
        )

    def request(self, contexts: Sequence[tuple[int, bytes]] | None = None) -> Request:
        if contexts is None:
            contexts = self.contexts() if Dialect.SMB311 in self.dialects else []
        fixed = (36, len(self.dialects), self.security_mode, self.capabilities, self.guid)
        offset = HEADER.size + len(padded(bytes(36) + words(self.dialects))) if contexts else 0
        body = struct.pack("<HHH2xI16sIH2x", *fixed, offset, len(contexts)) + words(self.dialects)
        for kind, data in contexts:
            body = padded(body) + struct.pack("<HH4x", kind, len(data)) + data
        return Request(Command.NEGOTIATE, body)

    def validation(self) -> bytes:
        """The input of FSCTL_VALIDATE_NEGOTIATE_INFO (MS-SMB2 2.2.31.4)."""
        fields = (self.capabilities, self.guid, self.security_mode, len(self.dialects))
        return struct.pack("<I16sHH", *fields) + words(self.dialects)


class Terms:
    """What the server answered."""

    def __init__(self, reply: Reply) -> None:
        fields = reply.fields("<2xHHH16sIIII16x4xI")
        self.security_mode: int = fields[0]
        self.dialect: int = fields[1]
        self.server_guid: bytes = fields[3]
        self.capabilities = Capability(fields[4])
        self.max_transact: int = fields[5]
        self.max_read: int = fields[6]
        self.max_write: int = fields[7]
        require(min(fields[5:8]) >= 64 * KIB, "a maximum size is under 64 KiB")
        self.contexts: dict[int, bytes] = {}
        if self.dialect == Dialect.SMB311:
            self._read_contexts(reply, fields[8], fields[2])

    def _read_contexts(self, reply: Reply, offset: int, count: int) -> None:
        for _ in range(count):
            require(offset % 8 == 0, "a negotiate context is not aligned")
            kind, length = struct.unpack("<HH4x", reply.buffer(offset, 8))
            require(kind not in self.contexts, f"negotiate context {kind} is repeated")
            self.contexts[kind] = reply.buffer(offset + 8, length)
            offset += 8 + length + -length % 8
        require(self.ids(Context.PREAUTH) == [SHA512], "the pre-authentication hash is wrong")

    def ids(self, kind: Context) -> list[int]:
        """The algorithms that a context lists; none if it is absent."""
        data = self.contexts.get(kind)
        if data is None:
            return []
        start = {Context.PREAUTH: 4, Context.COMPRESSION: 8, Context.RDMA_TRANSFORM: 8}.get(kind, 2)
        return list(struct.unpack_from(f"<{int.from_bytes(data[:2], 'little')}H", data, start))

    @property
    def signing(self) -> Signing:
        default = Signing.CMAC if self.dialect >= Dialect.SMB300 else Signing.HMAC
        return Signing(next(iter(self.ids(Context.SIGNING)), default))

    @property
    def cipher(self) -> Cipher | None:
        if self.dialect == Dialect.SMB311:
            return next((Cipher(id) for id in self.ids(Context.ENCRYPTION) if id), None)
        return Cipher.AES128_CCM if Capability.ENCRYPTION in self.capabilities else None

    @property
    def transforms(self) -> list[int]:
        return self.ids(Context.RDMA_TRANSFORM)

    def require_agreement(self, first: "Terms") -> None:
        """Checks a further connection against the first.

        MS-SMB2 3.2.5.2 has a client compare the first four. The others are the session's here:
        a request is built before its channel is chosen, and replayed on another one.
        """
        for name in (
            *("server_guid", "dialect", "security_mode", "capabilities"),
            *("max_read", "max_write", "max_transact", "cipher", "signing", "transforms"),
        ):
            ours, theirs = getattr(self, name), getattr(first, name)
            require(ours == theirs, f"{name} is {theirs} on the first channel and {ours} on this")

    def validation(self) -> bytes:
        """What FSCTL_VALIDATE_NEGOTIATE_INFO must return (MS-SMB2 2.2.32.6)."""
        fields = (self.capabilities, self.server_guid, self.security_mode, self.dialect)
        return struct.pack("<I16sHH", *fields)
