# SPDX-License-Identifier: GPL-2.0
"""iWARP on a plain socket (RFC 5040, 5041, 5044, 6581), for a fault that no driver would make."""

import struct

from .constants import MIB
from .direct import IWARP_PORT
from .errors import require
from .transport import TIMEOUT_SECONDS, Received, Stream

MPA_START = struct.Struct(">16sHH")
ENHANCED_REVISION_2, REJECTED = 0x1002, 0x2000
TAGGED, LAST, VERSIONS, OPCODE = 0x8000, 0x4000, 0x0140, 0xF
WRITE, READ_REQUEST, READ_RESPONSE, SEND = 0, 1, 2, 3
UNTAGGED = struct.Struct(">8xI4x")
TRANSFER = struct.Struct("<HH4xIII4x")
CREDITS, READ_DEPTH, SEND_SIZE = 32, 4, 1364


class ShortReads(Stream):
    """An SMB Direct peer that ends each RDMA Read after `answer`. It has few credits.

    It first writes `ending` over the end of the memory that the Read is to fill.
    """

    def __init__(self, address: str, answer: bytes, ending: bytes = b"") -> None:
        super().__init__(address, IWARP_PORT, TIMEOUT_SECONDS)
        self.answer, self.ending, self._sent = answer, ending, 0
        depths = struct.pack(">HH", READ_DEPTH, READ_DEPTH)
        self.write(MPA_START.pack(b"MPA ID Req Frame", ENHANCED_REVISION_2, len(depths)) + depths)
        _, flags, length = MPA_START.unpack(self.read(MPA_START.size))
        require(not flags & REJECTED, "the connection was rejected")
        self.read(length)
        self._send(struct.pack("<HH2xHIII", 0x100, 0x100, CREDITS, SEND_SIZE, 8192, MIB))
        self._receive()

    def _write_segment(self, control: int, body: bytes) -> None:
        """With padding, and room for a CRC that was not negotiated."""
        header = struct.pack(">HH", 2 + len(body), VERSIONS | control)
        self.write(header + body + bytes(-len(body) % 4 + 4))

    def _read_segment(self) -> tuple[int, bytes]:
        length, control = struct.unpack(">HH", self.read(4))
        body = self.read(length - 2)
        self.read(-len(body) % 4 + 4)
        return control, body[UNTAGGED.size :]

    def _send(self, data: bytes) -> None:
        self._sent += 1
        self._write_segment(LAST | SEND, UNTAGGED.pack(self._sent) + data)

    def _receive(self) -> bytes:
        data = b""
        while True:
            control, body = self._read_segment()
            if control & OPCODE == READ_REQUEST:
                key, offset, size = struct.unpack_from(">IQI", body)
                if self.ending:
                    place = struct.pack(">IQ", key, offset + size - len(self.ending))
                    self._write_segment(TAGGED | LAST | WRITE, place + self.ending)
                for last, part in (0, self.answer), (LAST, b""):
                    sink = struct.pack(">IQ", key, offset)
                    self._write_segment(TAGGED | last | READ_RESPONSE, sink + part)
                    offset += len(part)
                continue
            require(control & OPCODE == SEND, f"unexpected RDMAP opcode {control & OPCODE}")
            data += body
            if control & LAST:
                return data

    def send(self, message: bytes) -> None:
        self._send(TRANSFER.pack(CREDITS, CREDITS, 0, TRANSFER.size, len(message)) + message)

    def receive(self) -> Received:
        while True:
            transfer = self._receive()
            remaining, offset, length = struct.unpack_from("<8xIII", transfer)
            require(not remaining, "the message is in fragments")
            if length:
                return Received(transfer[offset : offset + length])
