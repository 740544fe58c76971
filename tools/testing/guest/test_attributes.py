# SPDX-License-Identifier: GPL-2.0
"""Which attributes and times are stored, which are ignored, and which are refused."""

import pytest

import file_information as fi
from file_information import ARCHIVE, HIDDEN, READONLY, basic, connect, create, existing, set_basic
from winclient import Access, Disposition, Option, Status
from windows_site import refused

FOREIGN = {
    "INTEGRITY_STREAM": 0x8000,
    "NO_SCRUB_DATA": 0x2_0000,
    "RECALL_ON_OPEN": 0x4_0000,
    "PINNED": 0x8_0000,
    "UNPINNED": 0x10_0000,
    "RECALL_ON_DATA_ACCESS": 0x40_0000,
}
YEAR = 365 * 86_400 * 10_000_000


def test_attributes_of_other_file_systems_are_ignored(either):
    with connect(either) as tree:
        for name, bit in FOREIGN.items():
            with create(tree, name, attributes=bit | HIDDEN) as file:
                assert basic(file).attributes == HIDDEN | ARCHIVE, name
            with tree.open(f"{name}.d", options=Option.DIRECTORY, attributes=bit) as directory:
                assert basic(directory).attributes == fi.DIRECTORY, name


def test_attributes_of_other_file_systems_can_be_sent_back(server):
    with connect(server) as tree, create(tree, "f") as file:
        set_basic(file, attributes=sum(FOREIGN.values()) | READONLY)
        assert basic(file).attributes == READONLY


def test_a_temporary_dot_file_becomes_an_ordinary_file(server):
    with connect(server) as tree:
        with create(tree, ".x.tmp", b"first") as file:
            assert basic(file).attributes == HIDDEN | ARCHIVE
            set_basic(file, write=fi.LATER, attributes=HIDDEN | ARCHIVE)
        with create(tree, ".x.tmp", b"second", attributes=HIDDEN | ARCHIVE) as file:
            fi.rename(file, "x")
        assert fi.listing(tree)["x"].basic.attributes == ARCHIVE
        create(tree, "x", b"third").close()
        assert fi.content(tree, "x") == b"third"


def test_rsync_to_a_mount_leaves_ordinary_files(either):
    with either.mount() as mount:
        either.guest.run(f"""
            echo data >/tmp/x; chmod 444 /tmp/x; rsync -a /tmp/x {mount}/x
            chmod 644 /tmp/x; echo more >>/tmp/x; rsync -a /tmp/x {mount}/x; rm /tmp/x
        """)
    with connect(either) as tree:
        assert not fi.listing(tree)["x"].basic.attributes & HIDDEN
        create(tree, "x", b"overwritten").close()


def test_a_file_that_was_hidden_stays_so_through_a_dot_name(server):
    with connect(server) as tree:
        with create(tree, "f", attributes=HIDDEN) as file:
            fi.rename(file, ".f")
            set_basic(file, attributes=HIDDEN | fi.SYSTEM)
            fi.rename(file, "f")
        assert fi.listing(tree)["f"].basic.attributes == HIDDEN | fi.SYSTEM


def test_a_dot_file_can_be_overwritten(server):
    with connect(server) as tree:
        for name in (".profile", "hidden"):
            create(tree, name, b"old", attributes=HIDDEN).close()
        create(tree, ".profile", b"new").close()
        assert fi.content(tree, ".profile") == b"new"
        with refused(Status.ACCESS_DENIED):
            create(tree, "hidden")


def test_a_write_time_that_the_file_system_cannot_hold_is_refused(server):
    with connect(server) as tree, create(tree, "f") as file:
        before = basic(file)
        for year in (1850, 2500):
            with refused(Status.INVALID_PARAMETER):
                set_basic(file, write=(year - 1601) * YEAR, attributes=HIDDEN)
        assert basic(file) == before


@pytest.fixture
def without_xattrs(local):
    local("mkdir plain; mount -t ramfs -o mode=777 ramfs plain")
    yield "plain"
    local("umount -l plain")


def test_read_only_is_refused_where_it_cannot_be_stored(server, without_xattrs):
    with connect(server) as tree, create(tree, rf"{without_xattrs}\f") as file:
        with refused(Status.NOT_SUPPORTED):
            set_basic(file, attributes=READONLY)
        set_basic(file, write=fi.LATER, attributes=HIDDEN)
        assert (basic(file).write, basic(file).attributes) == (fi.LATER, ARCHIVE)


def test_superseding_takes_the_right_to_delete(server, local):
    local("mkdir -m 755 d; install -m 666 /dev/null d/f; printf data >d/f")
    with connect(server) as tree:
        with refused(Status.ACCESS_DENIED):
            tree.open(r"d\f", disposition=Disposition.SUPERSEDE)
        with existing(tree, r"d\f", Access.READ_WRITE) as file:
            assert file.read(10) == b"data"
