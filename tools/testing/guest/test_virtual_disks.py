# SPDX-License-Identifier: GPL-2.0
"""What Hyper-V and SQL Server ask of a file and its volume, on each file system."""

import os
import struct

import pytest

import file_information as fi
from fault_commands import FILE_LEVEL_TRIM
from file_information import connect, create, existing
from file_systems import ON_DISKS
from winclient import Access, Disposition, Option, Status, requests
from winclient.constants import KIB, MIB
from winclient.requests import InfoType
from windows_site import refused

OPEN_BY_FILE_ID, SUPPORTS_OPEN_BY_FILE_ID = 0x2000, 0x100_0000
FS_ATTRIBUTES, VALID_DATA_LENGTH = 5, 39
QUERY_FILE_REGIONS, CACHED, NONCACHED = 0x9_0284, 1, 2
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


def regions(file, *wanted):
    """The offset, length and usage of each region, in the range with those three or in the file."""
    reply = fi.control(file, QUERY_FILE_REGIONS, struct.pack("<qqI4x", *wanted) if wanted else b"")
    found = list(struct.iter_unpack("<qqI4x", reply[16:]))
    assert reply == b"" or struct.unpack_from("<4I", reply) == (0, len(found), len(found), 0)
    return found


@each_file_system
def test_valid_data_has_its_space_and_none_of_the_disks_old_contents(volumes, kind, tree):
    volumes.guest.run(f"""
        cd /srv/all/{kind}
        yes secret | head -c 8M >deleted || true
        sync deleted; rm deleted; sync -f .
    """)
    with create(tree, "database", b"header", options=Option.NO_BUFFERING) as file:
        fi.set_size(file, 4 * MIB)
        fi.set_size(file, MIB, VALID_DATA_LENGTH)
        assert MIB <= allocated(volumes, kind, "database") < 2 * MIB
        fi.set_size(file, 4 * MIB, VALID_DATA_LENGTH)
        assert allocated(volumes, kind, "database") >= 4 * MIB
        assert regions(file) == [(0, 4 * MIB, CACHED)]
        content = b"".join(file.read(MIB, offset) for offset in range(0, 4 * MIB, MIB))
        assert content == b"header".ljust(4 * MIB, b"\0")


@pytest.mark.parametrize("kind", ["ext4"])
def test_a_valid_data_length_is_refused_where_it_has_no_meaning(tree):
    with create(tree, "short", b"data") as file, existing(tree, "short") as reader:
        for length in (5, -1):
            with refused(Status.INVALID_PARAMETER):
                fi.set_size(file, length, VALID_DATA_LENGTH)
        with refused(Status.ACCESS_DENIED):
            fi.set_size(reader, 4, VALID_DATA_LENGTH)
        with refused(Status.INFO_LENGTH_MISMATCH):
            file.set(InfoType.FILE, VALID_DATA_LENGTH, bytes(7))
        fi.set_size(file, 2, VALID_DATA_LENGTH)
        fi.control(file, fi.SET_SPARSE)
        with refused(Status.INVALID_PARAMETER):
            fi.set_size(file, 4, VALID_DATA_LENGTH)
        assert file.read(10) == b"data"
    with tree.open("folder", options=Option.DIRECTORY) as directory:
        with refused(Status.INVALID_PARAMETER):
            fi.set_size(directory, 0, VALID_DATA_LENGTH)
        with refused(Status.INVALID_PARAMETER):
            regions(directory)


@pytest.mark.parametrize("kind", ["ext4"])
def test_regions_end_with_the_file(tree):
    with create(tree, "regions") as file:
        assert regions(file) == [(0, 0, 0)]
        file.write(bytes(1000))
        assert regions(file, 10, 20, CACHED) == [(10, 20, CACHED)]
        assert regions(file, 900, MIB, NONCACHED) == [(900, 100, NONCACHED)]
        assert regions(file, 1000, 1, CACHED) == []
        for wanted in ((0, 0, CACHED), (-1, 5, CACHED), (1, (1 << 63) - 1, CACHED), (0, 1, 4)):
            with refused(Status.INVALID_PARAMETER):
                regions(file, *wanted)
        for data, limit in ((bytes(23), 40), (b"", 39)):
            reply = tree.call(requests.ioctl(file.id, QUERY_FILE_REGIONS, data, limit))
            assert reply.status == Status.BUFFER_TOO_SMALL
