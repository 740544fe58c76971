# SPDX-License-Identifier: GPL-2.0
"""Compressed files, which btrfs has and the other file systems do not."""

import struct

import pytest

import file_information as fi
from file_information import connect, create, existing
from winclient import Access, Option, Status
from winclient.constants import KIB, MIB
from winclient.requests import InfoType
from windows_site import refused

GET_COMPRESSION, SET_COMPRESSION = 0x9_003C, 0x9_C040
NONE, DEFAULT, LZNT1 = (struct.pack("<H", it) for it in range(3))
COMPRESSED, FILE_COMPRESSION, NO_COMPRESSION = 0x800, 0x10, 0x8000
COMPRESSION_INFORMATION, ATTRIBUTE_INFORMATION = 28, 5
TEXT = b"All work and no play.\n" * 20_000


def is_offered(file):
    (flags,) = struct.unpack_from("<I", file.query(InfoType.FILESYSTEM, ATTRIBUTE_INFORMATION))
    return bool(flags & FILE_COMPRESSION)


def is_compressed(file):
    """Each way of asking must give the same answer."""
    shown = bool(fi.basic(file).attributes & COMPRESSED)
    assert fi.control(file, GET_COMPRESSION) == (LZNT1 if shown else NONE)
    details = file.query(InfoType.FILE, COMPRESSION_INFORMATION)[8:]
    assert details == (LZNT1 + bytes([17, 12, 12, 0, 0, 0]) if shown else bytes(8))
    return shown


def is_stored_compressed(volumes, path):
    return "encoded" in volumes.guest.run(f"filefrag -sv /srv/all/btrfs/{path}")


@pytest.fixture
def btrfs(volumes):
    with connect(volumes, "btrfs") as tree:
        yield tree


@pytest.mark.parametrize("first", ["nothing", "allocation", "zeros"])
def test_what_is_written_to_a_compressed_file_is_stored_compressed(volumes, btrfs, first):
    with create(btrfs, first) as file:
        assert is_offered(file) and not is_compressed(file)
        fi.control(file, SET_COMPRESSION, DEFAULT)
        assert is_compressed(file)
        if first == "allocation":
            fi.set_size(file, MIB, fi.ALLOCATION)
        elif first == "zeros":
            fi.set_size(file, 256 * KIB)
            fi.control(file, fi.SET_ZERO_DATA, struct.pack("<QQ", 0, 256 * KIB))
        file.write(TEXT)
        assert is_stored_compressed(volumes, first)
        fi.control(file, SET_COMPRESSION, NONE)
        assert not is_compressed(file) and file.read(MIB) == TEXT


def test_new_files_inherit_it_unless_they_decline(volumes, btrfs):
    with btrfs.open("packed", access=Access.ALL, options=Option.DIRECTORY) as directory:
        fi.control(directory, SET_COMPRESSION, LZNT1)
    with create(btrfs, r"packed\heir", TEXT) as heir, create(btrfs, r"packed\heir:s") as stream:
        assert is_compressed(heir) and not is_compressed(stream)
        with refused(Status.NOT_SUPPORTED):
            fi.control(stream, SET_COMPRESSION, DEFAULT)
    with create(btrfs, r"packed\plain", TEXT, options=NO_COMPRESSION) as plain:
        assert not is_compressed(plain)
    assert is_stored_compressed(volumes, "packed/heir")
    assert not is_stored_compressed(volumes, "packed/plain")
    listed = fi.listing(btrfs, "packed")
    assert [listed[it].basic.attributes & COMPRESSED for it in ("heir", "plain")] == [COMPRESSED, 0]


def test_it_takes_the_right_to_write_and_not_the_ownership(volumes, btrfs):
    volumes.guest.run("install -m 666 /dev/null /srv/all/btrfs/roots")
    with existing(btrfs, "roots") as file, refused(Status.ACCESS_DENIED):
        fi.control(file, SET_COMPRESSION, DEFAULT)
    with existing(btrfs, "roots", Access.READ_WRITE) as file:
        fi.control(file, SET_COMPRESSION, DEFAULT)
        assert is_compressed(file)


@pytest.mark.parametrize(
    "make",
    [
        "touch $file; chattr +C $file",
        "mount -o remount,nodatasum .; touch $file; mount -o remount,datasum .",
    ],
    ids=["nodatacow", "nodatasum"],
)
def test_a_file_that_btrfs_would_not_compress_is_refused(volumes, btrfs, make):
    volumes.guest.run(f"cd /srv/all/btrfs; file=raw; rm -f $file; {make}; chmod 666 $file")
    with existing(btrfs, "raw", Access.READ_WRITE) as file:
        with refused(Status.NOT_SUPPORTED):
            fi.control(file, SET_COMPRESSION, DEFAULT)
        assert not is_compressed(file)


@pytest.mark.parametrize("kind", ["ext4", "xfs", "tmpfs"])
def test_other_file_systems_do_not_offer_it(volumes, kind):
    with connect(volumes, kind) as tree, create(tree, "file") as file:
        if kind == "ext4":
            # It keeps the flag, and does nothing about it.
            volumes.guest.run("chattr +c /srv/all/ext4/file")
        assert not is_offered(file) and not is_compressed(file)
        with refused(Status.NOT_SUPPORTED):
            fi.control(file, SET_COMPRESSION, DEFAULT)
        fi.control(file, SET_COMPRESSION, NONE)
