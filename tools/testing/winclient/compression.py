# SPDX-License-Identifier: GPL-2.0
"""Compressed messages (MS-SMB2 2.2.42) with plain LZ77 (MS-XCA 2.4)."""

import io
import struct

from .errors import require

PROTOCOL = b"\xfcSMB"
NONE, LZ77, PATTERN_V1 = 0, 2, 4
CHAINED = 1
PAYLOAD = struct.Struct("<HHI")


def decompress(data: bytes) -> bytes:
    stream, output = io.BytesIO(data), bytearray()
    nibbles: list[int] = []
    flags = ""

    def number(size: int) -> int:
        return int.from_bytes(stream.read(size), "little")

    while stream.tell() < len(data):
        if not flags:
            flags = f"{number(4):032b}"
            continue
        flag, flags = flags[0], flags[1:]
        if flag == "0":
            output += stream.read(1)
            continue
        back, length = divmod(number(2), 8)
        if length == 7:
            nibbles = nibbles or list(divmod(number(1), 16))
            length += nibbles.pop()
        if length == 22:
            length += number(1)
        if length == 277:
            length = number(2) or number(4)
        require(back < len(output), "a match starts before the data")
        for _ in range(length + 3):
            output.append(output[-back - 1])
    return bytes(output)


def literals(data: bytes) -> bytes:
    """`data` as LZ77 with no match."""
    return b"".join(bytes(4) + data[start : start + 32] for start in range(0, len(data), 32))


def expand(message: bytes) -> bytes:
    size, rest = int.from_bytes(message[4:8], "little"), message[8:]
    algorithm, flags, length = PAYLOAD.unpack_from(rest)
    if flags != CHAINED:
        data = decompress(rest[8 + length :])
        require(algorithm == LZ77 and len(data) == size, "a compressed message is wrong")
        return rest[8 : 8 + length] + data
    output = b""
    while rest:
        algorithm, _, length = PAYLOAD.unpack_from(rest)
        payload, rest = rest[8 : 8 + length], rest[8 + length :]
        if algorithm == LZ77:
            payload = decompress(payload[4:])
        elif algorithm == PATTERN_V1:
            payload = payload[:1] * int.from_bytes(payload[4:], "little")
        output += payload
    require(len(output) == size, "a chain does not add up")
    return output


def unchained(plain: bytes, compressed: bytes, size: int) -> bytes:
    header = PROTOCOL + struct.pack("<I", size) + PAYLOAD.pack(LZ77, 0, len(plain))
    return header + plain + compressed


def chained(size: int, *payloads: tuple[int, bytes]) -> bytes:
    parts = (
        PAYLOAD.pack(algorithm, index == 0, len(data)) + data
        for index, (algorithm, data) in enumerate(payloads)
    )
    return PROTOCOL + struct.pack("<I", size) + b"".join(parts)


def pattern(byte: int, count: int) -> tuple[int, bytes]:
    return PATTERN_V1, struct.pack("<B3xI", byte, count)
