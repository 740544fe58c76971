# SPDX-License-Identifier: GPL-2.0
"""Server-side copies that their storage holds up: what they leave to others, and what they heed."""

import os
import struct
from contextlib import closing, contextmanager

import pytest

import file_information as fi
import storage
from file_information import create
from offloading import OFFLOAD_WRITE, offload_read, write_input
from stalls import await_interim
from winclient import Status, requests
from winclient.constants import KIB, MIB
from windows_site import round_trip

MORE_THAN_ALL_PLACES = 300
EXCLUSIVE_AT_ONCE = 0x12
SHARES = {"disk": storage.SHARE, "healthy": "/srv/healthy"}


@pytest.fixture
def client(server):
    """Of a share on an XFS whose disk can be suspended, and of one on another file system."""
    server.guest.run("modprobe xfs; mkdir -m 777 /srv/healthy")
    with closing(storage.Disk(server.guest)) as disk:
        disk.format("xfs -fK")
        sections = (f"[{name}]\npath = {path}\nread only = no\n" for name, path in SHARES.items())
        server.configure(shares="".join(sections))
        with server.client() as client:
            yield client
    server.guest.run("rm -r /srv/healthy")


@contextmanager
def between(guest, begin, end):
    guest.run(begin)
    try:
        yield
    finally:
        guest.run(end)


def suspended(guest):
    suspend = f"""
        sync -f {" ".join(SHARES.values())}
        echo 1 >/proc/sys/vm/drop_caches
        dmsetup suspend --nolockfs --noudevsync disk
    """
    return between(guest, suspend, "dmsetup resume --noudevsync disk")


def chunk_copy(source, length):
    key = fi.control(source, fi.REQUEST_RESUME_KEY)[:24]
    return fi.COPYCHUNK, key + struct.pack("<I4xqqI4x", 1, 0, 0, length)


def offloaded_copy(source, length):
    return OFFLOAD_WRITE, write_input(offload_read(source, 0, length).token, 0, length)


def start(target, copy, count=1):
    return [target.tree.submit(requests.ioctl(target.id, *copy, 16)) for _ in range(count)]


@pytest.mark.parametrize("prepare", [chunk_copy, offloaded_copy])
def test_a_stalled_source_leaves_the_share_of_the_target_usable(guest, client, prepare):
    data, healthy = os.urandom(4 * KIB), client.tree("healthy")
    source = create(client.tree("disk"), "source", data)
    target = create(healthy, "target", bytes(len(data)))
    copy = prepare(source, len(data))
    with suspended(guest):
        *sent, unwanted = start(target, copy, MORE_THAN_ALL_PLACES)
        await_interim(target, *sent)
        round_trip(healthy.open("other"), 64 * KIB)
        client.tcp.cancel(unwanted, client.tcp.connection.wait_interim(unwanted).async_id)
        assert client.tcp.wait(unwanted).status == Status.CANCELLED
    assert {client.tcp.wait(it).status for it in sent} == {Status.SUCCESS}
    assert target.read(MIB) == data


def test_copies_in_opposite_directions_do_not_wait_for_each_other(guest, client):
    data, trees = os.urandom(4 * KIB), [client.tree(it) for it in SHARES]
    copies = [chunk_copy(create(it, "source", data), len(data)) for it in trees]
    targets = [create(it, "target") for it in reversed(trees)]
    with suspended(guest):
        sent = []
        for target, copy in zip(targets, copies, strict=True):
            sent += start(target, copy, MORE_THAN_ALL_PLACES)
    assert {client.tcp.wait(it).status for it in sent} == {Status.SUCCESS}
    assert [it.read(MIB) for it in targets] == [data] * 2


@pytest.mark.parametrize(
    ("size", "length"), [(9 * MIB, 9 * MIB), (100, 512)], ids=["second step", "padding"]
)
def test_an_offloaded_write_stops_at_a_lock_that_is_taken_meanwhile(guest, client, size, length):
    tree, last = client.tree("disk"), length - 4
    source, target = create(tree, "source", b"new"), create(tree, "target")
    fi.set_size(source, size)
    target.write(b"kept", last)
    locker, copy = tree.open("target"), offloaded_copy(source, length)
    with between(guest, f"fsfreeze -f {storage.SHARE}", f"fsfreeze -u {storage.SHARE}"):
        (write,) = start(target, copy)
        await_interim(target, write)
        tree.call(requests.lock(locker.id, last, 4, EXCLUSIVE_AT_ONCE)).check()
    assert client.tcp.wait(write).status == Status.FILE_LOCK_CONFLICT
    assert (locker.read(3), locker.read(4, last)) == (b"new", b"kept")
