# SPDX-License-Identifier: GPL-2.0
"""Builds the request bodies of MS-SMB2 2.2.5 to 2.2.39."""

import struct
from collections.abc import Mapping
from enum import IntEnum

from .constants import Access, Command, Disposition
from .message import HEADER, Request, padded

NO_FILE = b"\xff" * 16  # In a related compound: the file of the previous request.
SHARE_ALL = 7
IMPERSONATION = 2
IS_FSCTL = 1
READ_UNBUFFERED = 1
WRITE_THROUGH, WRITE_UNBUFFERED = 1, 2


class InfoType(IntEnum):
    FILE = 1
    FILESYSTEM = 2
    SECURITY = 3
    QUOTA = 4


class RdmaChannel(IntEnum):
    NONE = 0
    V1 = 1
    V1_INVALIDATE = 2
    TRANSFORM = 3


def utf16(text: str) -> bytes:
    return text.encode("utf-16-le", "surrogatepass")


def empty(command: Command) -> Request:
    """ECHO, LOGOFF, TREE_DISCONNECT or CANCEL."""
    return Request(command, struct.pack("<H2x", 4))


def echo() -> Request:
    return empty(Command.ECHO)


def session_setup(token: bytes, binding: bool, security_mode: int, previous: int = 0) -> Request:
    fields = (25, binding, security_mode, HEADER.size + 24, len(token), previous)
    return Request(Command.SESSION_SETUP, struct.pack("<HBB8xHHQ", *fields) + token)


def tree_connect(path: str) -> Request:
    name = utf16(path)
    fixed = struct.pack("<H2xHH", 9, HEADER.size + 8, len(name))
    return Request(Command.TREE_CONNECT, fixed + name)


def create_contexts(contexts: Mapping[bytes, bytes]) -> bytes:
    chain = b""
    for tag, data in reversed(list(contexts.items())):
        name = padded(tag)
        rest = name + (padded(data) if chain else data)
        step, data_offset = 16 + len(rest) if chain else 0, 16 + len(name) if data else 0
        chain = struct.pack("<IHH2xHI", step, 16, len(tag), data_offset, len(data)) + rest + chain
    return chain


def create(
    path: str,
    access: int = Access.READ_WRITE,
    disposition: int = Disposition.OPEN_IF,
    options: int = 0,
    share: int = SHARE_ALL,
    attributes: int = 0,
    oplock: int = 0,
    contexts: Mapping[bytes, bytes] | None = None,
) -> Request:
    name, chain = utf16(path), create_contexts(contexts or {})
    start = HEADER.size + 56
    fixed = struct.pack(
        "<HxBI16xIIIIIHHII",
        *(57, oplock, IMPERSONATION, access, attributes, share, disposition, options),
        *(start, len(name), start + len(padded(name)) if chain else 0, len(chain)),
    )
    return Request(Command.CREATE, fixed + (padded(name) + chain if chain else name or b"\0"))


def close(file: bytes) -> Request:
    return Request(Command.CLOSE, struct.pack("<H6x16s", 24, file))


def flush(file: bytes) -> Request:
    return Request(Command.FLUSH, struct.pack("<H6x16s", 24, file))


def read(
    file: bytes, length: int, offset: int = 0, channel: int = 0, info: bytes = b"", flags: int = 0
) -> Request:
    remaining, info_offset = (length, HEADER.size + 48) if info else (0, 0)
    fields = (49, 0x50, flags, length, offset, file, channel, remaining, info_offset, len(info))
    return Request(Command.READ, struct.pack("<HBBIQ16s4xIIHH", *fields) + (info or b"\0"), length)


def write(file: bytes, data: bytes, offset: int = 0, flags: int = 0) -> Request:
    fixed = struct.pack("<HHIQ16s12xI", 49, HEADER.size + 48, len(data), offset, file, flags)
    return Request(Command.WRITE, fixed + (data or b"\0"), len(data))


def placed_write(
    file: bytes, length: int, offset: int, channel: int, info: bytes, flags: int = 0
) -> Request:
    fields = (49, offset, file, channel, length, HEADER.size + 48, len(info), flags)
    return Request(Command.WRITE, struct.pack("<H6xQ16sIIHHI", *fields) + info, length)


def lock(file: bytes, offset: int, length: int, flags: int, sequence: int = 0) -> Request:
    fields = (48, 1, sequence, file, offset, length, flags)
    return Request(Command.LOCK, struct.pack("<HHI16sQQI4x", *fields))


def ioctl(file: bytes, code: int, data: bytes = b"", limit: int = 65536) -> Request:
    fields = (57, code, file, HEADER.size + 56 if data else 0, len(data), limit, IS_FSCTL)
    body = struct.pack("<H2xI16sII12xII4x", *fields) + (data or b"\0")
    return Request(Command.IOCTL, body, max(len(data), limit))


def query_directory(
    file: bytes, info_class: int, pattern: str = "*", flags: int = 0, limit: int = 65536
) -> Request:
    name = utf16(pattern)
    fields = (33, info_class, flags, file, HEADER.size + 32, len(name), limit)
    body = struct.pack("<HBB4x16sHHI", *fields) + (name or b"\0")
    return Request(Command.QUERY_DIRECTORY, body, limit)


def change_notify(file: bytes, events: int, recursive: bool = False, limit: int = 4096) -> Request:
    body = struct.pack("<HHI16sI4x", 32, recursive, limit, file, events)
    return Request(Command.CHANGE_NOTIFY, body, limit)


def query_info(
    file: bytes, info_type: int, info_class: int, additional: int = 0, limit: int = 65536
) -> Request:
    body = struct.pack("<HBBI8xI4x16sx", 41, info_type, info_class, limit, additional, file)
    return Request(Command.QUERY_INFO, body, limit)


def query_quota(file: bytes, data: bytes, limit: int = 65536) -> Request:
    """`data` is an SMB2_QUERY_QUOTA_INFO."""
    fields = (41, InfoType.QUOTA, limit, HEADER.size + 40, len(data), file)
    body = struct.pack("<HBxIH2xI8x16s", *fields) + data
    return Request(Command.QUERY_INFO, body, max(len(data), limit))


def set_info(
    file: bytes, info_type: int, info_class: int, data: bytes, additional: int = 0
) -> Request:
    fields = (33, info_type, info_class, len(data), HEADER.size + 32, additional, file)
    return Request(Command.SET_INFO, struct.pack("<HBBIH2xI16s", *fields) + data, len(data))
