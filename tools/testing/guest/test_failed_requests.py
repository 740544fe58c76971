# SPDX-License-Identifier: GPL-2.0
"""A request that fails leaves its file as it was, and a CLOSE tells what could not be stored."""

import errno
import os
import struct
from contextlib import closing

import pytest

import file_information as fi
import mounts
import storage
from fault_commands import FILE_LEVEL_TRIM, ea_list
from file_information import ARCHIVE, HIDDEN, connect, create, existing
from harness import USER
from winclient import Access, Disposition, Option, Status, StatusError, requests
from winclient.connection import related
from winclient.constants import MIB
from winclient.requests import NO_FILE, InfoType
from windows_site import refused, wait_until

DATA = os.urandom(50_000)
TRUNCATING = [Disposition.OVERWRITE, Disposition.OVERWRITE_IF, Disposition.SUPERSEDE]


@pytest.fixture
def disk(server):
    with closing(storage.Disk(server.guest)) as disk:
        yield disk


@pytest.fixture
def faults(server):
    with storage.faultfs(server.guest, "/srv/backing") as faults:
        yield faults
    server.guest.run("rm -r /srv/backing")


def test_a_put_that_does_not_fit_on_nfs_fails(either, tmp_path):
    guest = either.guest
    (tmp_path / "file").write_bytes(os.urandom(3 * MIB))
    guest.run("mkdir -p /srv/tiny; mount -t tmpfs -o size=1M,mode=777 tmpfs /srv/tiny")
    # Samba cannot keep its ACLs on NFS.
    either.configure("vfs objects =")
    try:
        with mounts.nfs(guest, "/srv/tiny", squash="no_root_squash"):
            assert "NT_STATUS_DISK_FULL" in either.smbclient(f"put {tmp_path}/file file").stdout
    finally:
        mounts.unmount(guest, "/srv/tiny")


def test_a_close_in_a_compound_tells_of_its_write(server, faults):
    compound = related(
        requests.create("file"),
        requests.write(NO_FILE, DATA),
        requests.read(NO_FILE, 1, offset=MIB),
        requests.close(NO_FILE),
    )
    with connect(server) as tree, faults.failing("write", errno.EDQUOT):
        statuses = [reply.status for reply in tree.compound(*compound)]
        assert statuses == [Status.SUCCESS, Status.SUCCESS, Status.END_OF_FILE, Status.DISK_FULL]
        assert server.status()["opens"] == []


def test_a_close_waits_for_the_writes_before_it(server):
    data = DATA[:1000]
    with connect(server) as tree:
        file = tree.open("file", share=0)
        server.guest.run("fsfreeze --freeze /srv")
        try:
            sent = [
                tree.submit(it) for it in (requests.write(file.id, data), requests.close(file.id))
            ]
            tree.call(requests.echo()).check()
            with refused(Status.SHARING_VIOLATION):
                existing(tree, "file")
        finally:
            server.guest.run("fsfreeze --unfreeze /srv")
        assert [tree.channel.wait(it).status for it in sent] == [Status.SUCCESS] * 2
        assert fi.content(tree, "file") == data


def test_what_a_disconnect_cannot_store_is_logged(server, faults):
    earlier = len(server.guest.log())
    with faults.failing("write", errno.ENOSPC):
        with connect(server) as tree:
            file = create(tree, "file", DATA)
            line = f"inode {fi.file_id(file)} on device"
        wait_until(lambda: line in server.guest.log()[earlier:])


def test_the_first_flush_of_a_new_file_stores_its_name(server, faults):
    with connect(server) as tree, create(tree, "file", DATA) as file:
        with faults.failing("fsyncdir", errno.EIO), refused(Status.UNEXPECTED_IO_ERROR):
            tree.call(requests.flush(file.id)).check()
        with faults.failing() as calls:
            for _ in range(2):
                tree.call(requests.flush(file.id)).check()
        assert (calls.count("fsync"), calls.count("fsyncdir")) == (2, 1)


def test_lost_data_fails_every_later_flush_and_the_close(server, disk):
    disk.format()
    with connect(server) as tree:
        file = create(tree, "file", DATA)
        stream, reader = create(tree, "file:stream"), existing(tree, "file")
        tree.call(requests.flush(file.id)).check()
        file.write(os.urandom(len(DATA)))
        server.guest.run("sync -f /srv/share")
        file.write(os.urandom(len(DATA)))
        disk.become(storage.FAILING)
        # Another program is the first to be told, and no journal is written, so ext4 lives on.
        assert server.guest.attempt("""
            perl -e 'open F, "/srv/share/file"; exit !!syscall 277, fileno F, 0, 0, 7'
        """).status
        disk.become(storage.WORKING)
        for request in (
            *map(requests.flush, [file.id, file.id, stream.id]),
            requests.close(file.id),
        ):
            assert tree.call(request).status == Status.UNEXPECTED_IO_ERROR
        reader.close()
        with existing(tree, "file", Access.ALL) as again:
            again.write(DATA)
            tree.call(requests.flush(again.id)).check()


def furnish(tree):
    with create(tree, "file", DATA) as file:
        fi.set_ea(file, b"OLD", b"value")
        create(tree, "file:stream", b"beside").close()
        fi.set_basic(file, creation=fi.EARLIER, write=fi.LATER, attributes=ARCHIVE)


def describe(tree):
    with existing(tree, "file") as file:
        basic = fi.basic(file)._replace(access=0, change=0)
        return (
            basic,
            file.read(MIB),
            fi.eas(file),
            fi.streams(file),
            fi.content(tree, "file:stream"),
        )


# The disk has no room for the last, which is found only when the others are stored.
TOO_LARGE = {b"OLD": b"changed", b"NEW": b"added", b"LARGE": bytes(30_000)}
OBSTACLES = {
    "allocation": {b"AlSi": struct.pack("<q", 32 << 40)},
    "quota": {b"AlSi": struct.pack("<q", 20 * MIB)},
    "reserved attribute": {b"ExtA": ea_list({b"DOSATTRIB": b"x"})},
    "large attribute": {b"ExtA": ea_list(TOO_LARGE)},
}


@pytest.fixture
def tight(server, disk):
    """ext4 with one block of xattrs for each file, and a quota of 10 MiB."""
    disk.format("ext4 -F -O quota", "usrquota")
    server.guest.run(f"setquota {USER} 0 10240 0 0 /srv/share")
    with connect(server) as tree:
        furnish(tree)
        yield tree


def test_an_overwrite_that_fails_leaves_the_file_whole(tight):
    before = describe(tight)
    for disposition in TRUNCATING:
        for name, contexts in OBSTACLES.items():
            with pytest.raises(StatusError):
                tight.open("file", disposition=disposition, attributes=HIDDEN, contexts=contexts)
            assert describe(tight) == before, (disposition, name)


def test_an_overwrite_gets_what_it_asks_for(tight):
    contexts = {b"AlSi": struct.pack("<q", 8 * MIB), b"ExtA": ea_list({b"NEW": b"added"})}
    for _ in range(2):
        with create(tight, "file", attributes=HIDDEN, contexts=contexts) as file:
            assert file.created.fields("<40xqqI") == (8 * MIB, 0, HIDDEN | ARCHIVE)
            assert (fi.eas(file)[b"NEW"], fi.streams(file)) == (b"added", {"::$DATA": 0})


def test_a_list_of_attributes_is_stored_whole_or_not_at_all(tight):
    before = describe(tight)
    with existing(tight, "file", Access.ALL) as file, refused(Status.DISK_FULL):
        file.set(InfoType.FILE, fi.FULL_EA, ea_list(TOO_LARGE))
    assert describe(tight) == before


def test_an_allocation_that_fails_takes_none_of_the_quota(tight):
    with existing(tight, "file", Access.ALL) as file, refused(Status.DISK_FULL):
        fi.set_size(file, 200 * MIB, fi.ALLOCATION)
    with create(tight, "other", options=Option.WRITE_THROUGH) as other:
        for index in range(8):
            other.write(bytes(MIB), index * MIB)
    assert fi.content(tight, "file") == DATA


def test_a_trim_with_a_bad_range_trims_nothing(server):
    ranges = struct.pack("<II4q", 0, 2, 0, 8192, -1, -1)
    with connect(server) as tree, create(tree, "file", DATA) as file:
        with pytest.raises(StatusError):
            fi.control(file, FILE_LEVEL_TRIM, ranges)
        assert file.read(MIB) == DATA
