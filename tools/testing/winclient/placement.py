# SPDX-License-Identifier: GPL-2.0
"""READ and WRITE by direct placement, with the RDMA transforms (MS-SMB2 3.2.4.6, 3.2.4.7)."""

import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass

from . import requests
from .constants import Dialect, Transform
from .direct import Direct, Region
from .errors import require
from .keys import TAG_SIZE, Sealer
from .message import Reply, Request, padded
from .requests import RdmaChannel
from .session import Channel, Protection
from .tree import File, written

DESCRIPTOR = struct.Struct("<QII")
RDMA_TRANSFORM = struct.Struct("<HHIH6x")
CRYPTO_TRANSFORM = struct.Struct("<HHH2x")
RESPONSE_RDMA_TRANSFORM = 1
FILLER = b"\xa5"
GUARD = FILLER * 8


class Scattered:
    """A registered buffer in pieces of the given lengths.

    The first piece has a token of its own. The others share one, and lie in reverse order with
    guard bytes between them, so that only a server that follows each descriptor gets them right.
    `skew` more guard bytes come first, which moves the pieces within their pages.
    """

    def __init__(
        self, link: Direct, lengths: Sequence[int], content: bytes | None = None, skew: int = 0
    ) -> None:
        self.link, self.lengths = link, lengths
        lead = skew + len(GUARD)
        self._places = [(0, lead)]
        sizes = [lead + lengths[0] + len(GUARD), lead]
        for length in reversed(lengths[1:]):
            self._places.insert(1, (1, sizes[1]))
            sizes[1] += length + len(GUARD)
        images = [bytearray(FILLER * size) for size in sizes[: len(lengths)]]
        taken = 0
        for (image, start), length in zip(self._places, lengths, strict=True):
            piece = (content or b"")[taken : taken + length]
            images[image][start : start + len(piece)] = piece
            taken += length
        self.regions: list[Region] = [
            link.register(bytes(image), writable=content is None) for image in images
        ]

    @property
    def first_token(self) -> int:
        return self.regions[0].token

    def descriptors(self) -> bytes:
        return b"".join(
            DESCRIPTOR.pack(self.regions[image].address + start, self.regions[image].token, length)
            for (image, start), length in zip(self._places, self.lengths, strict=True)
        )

    def release(self) -> None:
        for region in self.regions:
            self.link.release(region)

    def collect(self, count: int) -> bytes:
        """Releases the buffer and returns its first `count` bytes. The rest must be untouched."""
        images = [bytearray(self.link.release(region, fetch=True)) for region in self.regions]
        data = bytearray()
        for (image, start), length in zip(self._places, self.lengths, strict=True):
            placed = slice(start, start + min(length, count - len(data)))
            data += images[image][placed]
            images[image][placed] = FILLER * (placed.stop - start)
        require(len(data) == count, "the server claims to have placed more than fits")
        require(not b"".join(images).strip(FILLER), "the server wrote outside the data")
        return bytes(data)


def transform_for(channel: Channel) -> Transform:
    wanted = {Protection.SIGNED: Transform.SIGNING, Protection.ENCRYPTED: Transform.ENCRYPTION}
    transform = wanted.get(channel.protection, Transform.NONE)
    return transform if transform in channel.connection.terms.transforms else Transform.NONE


def protect(channel: Channel, data: bytes) -> tuple[bytes, bytes]:
    """The bytes to register, and their SMB2_RDMA_CRYPTO_TRANSFORM if one applies."""
    transform, sealer = transform_for(channel), channel.session.sealer
    if transform == Transform.ENCRYPTION and sealer:
        nonce = os.urandom(sealer.nonce_size)
        data, tag = sealer.encrypt(nonce, data)
    elif transform == Transform.SIGNING and channel.signer:
        nonce = os.urandom(channel.signer.nonce_size)
        tag = channel.signer.mac(nonce, data)
    else:
        return data, b""
    return data, padded(CRYPTO_TRANSFORM.pack(transform, len(tag), len(nonce)) + tag + nonce)


def unprotect(channel: Channel, info: bytes, data: bytes) -> bytes:
    """Checks placed data against the transform of its READ reply (MS-SMB2 3.2.5.11)."""
    start = RDMA_TRANSFORM.size + CRYPTO_TRANSFORM.size
    require(len(info) >= start, "the reply's transform is too short")
    require(RDMA_TRANSFORM.unpack_from(info) == (0, 0, 0, 1), "the transform header is wrong")
    transform, tag_size, nonce_size = CRYPTO_TRANSFORM.unpack_from(info, RDMA_TRANSFORM.size)
    require(transform == transform_for(channel), "the reply has the wrong kind of transform")
    key = channel.session.sealer if transform == Transform.ENCRYPTION else channel.signer
    assert key
    require((tag_size, nonce_size) == (TAG_SIZE, key.nonce_size), "a transform's size is wrong")
    tag, nonce = info[start:][:tag_size], info[start + tag_size :][:nonce_size]
    if isinstance(key, Sealer):
        return key.decrypt(nonce, data, tag)
    require(key.mac(nonce, data) == tag, "placed data is badly signed")
    return data


@dataclass(frozen=True)
class Transfer:
    """A request with the buffer that it names."""

    request: Request
    buffer: Scattered


class Placement:
    """Direct placement for a file on an RDMA channel.

    `lengths` gives the sizes of the descriptors; by default one covers the whole transfer.
    `skew` is as for `Scattered`, and `unbuffered` asks the server to pass its cache.
    """

    def __init__(
        self, file: File, invalidate: bool = True, skew: int = 0, unbuffered: bool = False
    ) -> None:
        self.skew, self.unbuffered = skew, unbuffered
        self.file, self.channel = file, file.tree.channel
        link = self.channel.connection.transport
        assert isinstance(link, Direct), "placement needs an RDMA channel"
        self.link = link
        self.invalidate = invalidate and self.channel.connection.terms.dialect >= Dialect.SMB302
        self.mode = RdmaChannel.V1_INVALIDATE if self.invalidate else RdmaChannel.V1

    def prepare_read(self, length: int, offset: int = 0, lengths: Sequence[int] = ()) -> Transfer:
        buffer = Scattered(self.link, lengths or [length], skew=self.skew)
        info, flags = buffer.descriptors(), requests.READ_UNBUFFERED * self.unbuffered
        return Transfer(requests.read(self.file.id, length, offset, self.mode, info, flags), buffer)

    def finish_read(self, transfer: Transfer, reply: Reply) -> bytes:
        self._check(transfer, reply)
        offset, length, placed, flags = reply.fields("<2xBxIII")
        data = transfer.buffer.collect(placed)
        if transform_for(self.channel) == Transform.NONE:
            require((length, flags) == (0, 0), "a placed read has inline data or flags")
            return data
        require(flags == RESPONSE_RDMA_TRANSFORM, "a protected read has no transform")
        return unprotect(self.channel, reply.buffer(offset, length), data)

    def read(self, length: int, offset: int = 0, lengths: Sequence[int] = ()) -> bytes:
        transfer = self.prepare_read(length, offset, lengths)
        return self.finish_read(transfer, self.file.tree.call(transfer.request))

    def prepare_write(self, data: bytes, offset: int = 0, lengths: Sequence[int] = ()) -> Transfer:
        return self.describe_write(*protect(self.channel, data), offset, lengths)

    def describe_write(
        self, data: bytes, crypto: bytes, offset: int = 0, lengths: Sequence[int] = ()
    ) -> Transfer:
        """A write of what `protect` returned."""
        buffer = Scattered(self.link, lengths or [len(data)], data, self.skew)
        mode, info = self.mode, buffer.descriptors()
        if crypto:
            header = RDMA_TRANSFORM.pack(RDMA_TRANSFORM.size + len(crypto), len(info), mode, 1)
            mode, info = RdmaChannel.TRANSFORM, header + crypto + info
        flags = requests.WRITE_UNBUFFERED * self.unbuffered
        request = requests.placed_write(self.file.id, len(data), offset, mode, info, flags)
        return Transfer(request, buffer)

    def finish_write(self, transfer: Transfer, reply: Reply) -> int:
        self._check(transfer, reply)
        transfer.buffer.release()
        return written(reply)

    def write(self, data: bytes, offset: int = 0, lengths: Sequence[int] = ()) -> int:
        transfer = self.prepare_write(data, offset, lengths)
        return self.finish_write(transfer, self.file.tree.call(transfer.request))

    def _check(self, transfer: Transfer, reply: Reply) -> None:
        if reply.status:
            transfer.buffer.release()
        reply.check()
        if self.link.reports_invalidation:
            expected = transfer.buffer.first_token if self.invalidate else None
            require(reply.invalidated == expected, f"{reply} invalidated {reply.invalidated}")
