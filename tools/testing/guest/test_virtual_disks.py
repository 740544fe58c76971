# SPDX-License-Identifier: GPL-2.0
"""What Hyper-V and SQL Server ask of a file and its volume, on each file system."""

import os
import struct

import pytest

import file_information as fi
from fault_commands import FILE_LEVEL_TRIM
from file_information import connect, create, existing
from file_systems import ON_DISKS
from winclient import Access, Disposition, Status, requests
from winclient.constants import KIB, MIB
from winclient.requests import InfoType
from windows_site import refused

OPEN_BY_FILE_ID, SUPPORTS_OPEN_BY_FILE_ID = 0x2000, 0x100_0000
FS_ATTRIBUTES = 5
EXCLUSIVE_AT_ONCE = 0x12
each_file_system = pytest.mark.parametrize("kind", ON_DISKS)


@pytest.fixture
def tree(volumes, kind):
    with connect(volumes, kind) as tree:
        yield tree


def allocated(volumes, kind, name):
    path = f"/srv/all/{kind}/{name}"
    return 512 * int(volumes.guest.run(f"sync {path}; stat -c %b {path}"))


def trim(file, *ranges):
    packed = b"".join(struct.pack("<QQ", *it) for it in ranges)
    reply = fi.control(file, FILE_LEVEL_TRIM, struct.pack("<II", 0, len(ranges)) + packed)
    return struct.unpack("<I", reply)[0]


@each_file_system
def test_a_trim_frees_whole_pages_and_nothing_beside_them(volumes, kind, tree):
    model = bytearray(os.urandom(512 * KIB))
    with create(tree, "trimmed", bytes(model)) as file:
        before = allocated(volumes, kind, "trimmed")
        ranges = [(100, 132 * KIB), (200 * KIB + 1, 4 * KIB), (448 * KIB, MIB), (2 * MIB, MIB)]
        assert trim(file, *ranges) == 4
        model[4 * KIB : 132 * KIB], model[448 * KIB :] = bytes(128 * KIB), bytes(64 * KIB)
        assert file.read(MIB) == model
        assert before - allocated(volumes, kind, "trimmed") == 192 * KIB


@pytest.mark.parametrize("kind", ["ext4"])
def test_a_trim_respects_locks_and_rights(tree):
    data = os.urandom(8 * KIB)
    with create(tree, "kept", data) as file, existing(tree, "kept") as reader:
        with refused(Status.ACCESS_DENIED):
            trim(reader, (0, 8 * KIB))
        tree.call(requests.lock(reader.id, 5000, 1, EXCLUSIVE_AT_ONCE)).check()
        with refused(Status.FILE_LOCK_CONFLICT):
            trim(file, (0, 8 * KIB))
        assert reader.read(MIB) == data


@pytest.mark.parametrize("kind", ["ext4"])
def test_opening_by_file_id_is_refused_and_not_offered(tree):
    """MS-SMB2 2.2.13 and 3.3.5.20.2."""
    with create(tree, "numbered") as file:
        number = fi.file_id(file).to_bytes(8, "little").decode("utf-16-le", "surrogatepass")
        (offered,) = struct.unpack_from("<I", file.query(InfoType.FILESYSTEM, FS_ATTRIBUTES))
    assert not offered & SUPPORTS_OPEN_BY_FILE_ID
    for name in (number, "numbered"):
        opening = requests.create(name, Access.READ, Disposition.OPEN, OPEN_BY_FILE_ID)
        assert tree.call(opening).status == Status.NOT_SUPPORTED
