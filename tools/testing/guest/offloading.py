# SPDX-License-Identifier: GPL-2.0
"""The two controls of an offloaded copy (MS-FSCC 2.3.41 to 2.3.44)."""

import struct
from typing import NamedTuple

import file_information as fi

OFFLOAD_READ, OFFLOAD_WRITE = 0x9_4264, 0x9_8268
READ_FILE_NOT_SUPPORTED, WRITE_FILE_NOT_SUPPORTED = 0xC000_A2A3, 0xC000_A2A4
ALL_ZERO_BEYOND = 1
ZERO_TOKEN = struct.pack(">I2xH504x", 0xFFFF_0001, 504)


class Read(NamedTuple):
    flags: int
    length: int
    token: bytes


def read_input(offset, length, lifetime_ms=60_000, size=32):
    return struct.pack("<I4xI4xQQ", size, lifetime_ms, offset, length)


def write_input(token, offset, length, token_offset=0, size=544):
    return struct.pack("<I4xQQQ", size, offset, length, token_offset) + token


def offload_read(file, *fields, **named):
    reply = fi.control(file, OFFLOAD_READ, read_input(*fields, **named))
    size, *rest = struct.unpack("<IIQ512s", reply)
    assert size == len(reply)
    return Read(*rest)


def offload_write(file, *fields, **named):
    reply = fi.control(file, OFFLOAD_WRITE, write_input(*fields, **named))
    assert reply[:8] == struct.pack("<II", 16, 0)
    return struct.unpack("<8xQ", reply)[0]
