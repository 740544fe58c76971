# SPDX-License-Identifier: GPL-2.0
"""The information classes and controls of MS-FSCC, for tests that use winclient."""

import struct
from contextlib import contextmanager
from typing import NamedTuple

from harness import PASSWORD, USER
from winclient import Access, Credentials, Disposition, Option, Status, WindowsClient, requests
from winclient.requests import InfoType, utf16

READONLY, HIDDEN, SYSTEM, DIRECTORY, ARCHIVE = 0x1, 0x2, 0x4, 0x10, 0x20
REPARSE_POINT = 0x400
OPEN_REPARSE_POINT = 0x20_0000
BLOCK_REFCOUNTING = 0x800_0000

BASIC, STANDARD, INTERNAL, RENAME, FULL_EA, ALLOCATION, END_OF_FILE = 4, 5, 6, 10, 15, 19, 20
ALL, STREAMS, ID_BOTH_DIRECTORY = 18, 22, 37

SET_REPARSE_POINT, GET_REPARSE_POINT, DELETE_REPARSE_POINT = 0x900A4, 0x900A8, 0x900AC
SET_SPARSE, QUERY_ALLOCATED_RANGES, SET_ZERO_DATA = 0x900C4, 0x940CF, 0x980C8
DUPLICATE_EXTENTS, REQUEST_RESUME_KEY, COPYCHUNK = 0x98344, 0x140078, 0x1440F2

# 2020-01-02 03:04:05 and 2021-02-03 04:05:06 UTC.
EARLIER, LATER = 132_224_078_450_000_000, 132_567_987_060_000_000


class Basic(NamedTuple):
    creation: int = 0
    access: int = 0
    write: int = 0
    change: int = 0
    attributes: int = 0


class Entry(NamedTuple):
    basic: Basic
    size: int
    ea_size: int
    short_name: str
    id: int


@contextmanager
def connect(server, share="share"):
    with WindowsClient(server.address, Credentials(USER, PASSWORD)) as client:
        yield client.tree(share)


def create(tree, name, data=b"", **how):
    file = tree.open(name, access=Access.ALL, disposition=Disposition.OVERWRITE_IF, **how)
    if data:
        file.write(data)
    return file


def existing(tree, name, access=Access.READ, **how):
    return tree.open(name, access=access, disposition=Disposition.OPEN, **how)


def content(tree, name):
    with existing(tree, name) as file:
        return file.read(1 << 16)


def basic(file):
    return Basic(*struct.unpack("<4qI4x", file.query(InfoType.FILE, BASIC)))


def set_basic(file, **fields):
    file.set(InfoType.FILE, BASIC, struct.pack("<4qI4x", *Basic(**fields)))


def set_size(file, size, info_class=END_OF_FILE):
    file.set(InfoType.FILE, info_class, struct.pack("<q", size))


def file_id(file):
    return int.from_bytes(file.query(InfoType.FILE, INTERNAL), "little")


def control(file, code, data=b""):
    return file.tree.ioctl(code, data, file.id)


def chained(data):
    """The entries of a list in which each begins with the offset of the next."""
    while data:
        yield data
        (step,) = struct.unpack_from("<I", data)
        data = data[step:] if step else b""


def text(data, start, length):
    return data[start : start + length].decode("utf-16-le")


def streams(file):
    found = {}
    for entry in chained(file.query(InfoType.FILE, STREAMS)):
        length, size = struct.unpack_from("<4xIQ", entry)
        found[text(entry, 24, length)] = size
    return found


def set_ea(file, name, value):
    header = struct.pack("<4xxBH", len(name), len(value))
    file.set(InfoType.FILE, FULL_EA, header + name + b"\0" + value)


def eas(file):
    found = {}
    for entry in chained(file.query(InfoType.FILE, FULL_EA)):
        name, value = struct.unpack_from("<5xBH", entry)
        found[entry[8 : 8 + name]] = entry[9 + name : 9 + name + value]
    return found


def rename(file, name, replace=False):
    file.set(InfoType.FILE, RENAME, struct.pack("<?15xI", replace, len(utf16(name))) + utf16(name))


def listing(tree, path="", pattern="*", limit=1 << 16):
    """All entries but the two dots, by name. None may come twice."""
    found = {}
    with existing(tree, path, options=Option.DIRECTORY) as directory:
        query = requests.query_directory(directory.id, ID_BOTH_DIRECTORY, pattern, limit=limit)
        ends = (Status.NO_MORE_FILES, Status.NO_SUCH_FILE)
        while (reply := tree.call(query)).status not in ends:
            for entry in chained(reply.check().buffer(*reply.fields("<2xHI"))):
                fields = struct.unpack_from("<8x4qQ8xIIIB27xQ", entry)
                *times, size, attributes, length, ea_size, short_length, number = fields
                name, short_name = text(entry, 104, length), text(entry, 70, short_length)
                assert name not in found
                found[name] = Entry(Basic(*times, attributes), size, ea_size, short_name, number)
    return {name: entry for name, entry in found.items() if name not in (".", "..")}


def allocated_ranges(file, length):
    reply = control(file, QUERY_ALLOCATED_RANGES, struct.pack("<qq", 0, length))
    return list(struct.iter_unpack("<qq", reply))


def copy_chunks(source, target, *chunks):
    """Each chunk is a source offset, a target offset and a length."""
    key = control(source, REQUEST_RESUME_KEY)[:24]
    packed = b"".join(struct.pack("<qqI4x", *chunk) for chunk in chunks)
    reply = control(target, COPYCHUNK, key + struct.pack("<I4x", len(chunks)) + packed)
    return struct.unpack("<III", reply)


def offers_cloning(file):
    return bool(struct.unpack_from("<I", file.query(InfoType.FILESYSTEM, 5))[0] & BLOCK_REFCOUNTING)


def clone(source, target, size):
    set_size(target, size)
    control(target, DUPLICATE_EXTENTS, source.id + struct.pack("<qqq", 0, 0, size))
