# SPDX-License-Identifier: GPL-2.0
"""A reply that refers to the page cache has the data as it was while the client held the file.

The reader in these tests leaves the reply in the server's queue, and another client rewrites the
file as soon as the server lets it.
"""

import select
import struct
import time
from contextlib import suppress

import pytest

from winclient import Access, Command, Disconnected, Protection, StatusError, requests
from winclient.connection import related
from winclient.constants import KIB, MIB
from winclient.requests import NO_FILE
from winclient.tree import read_data
from windows_site import ROCE, wait_until

OLD, NEW = b"o" * (2 * MIB), b"n" * (2 * MIB)
SHARE_READ = 1
EXCLUSIVE_LOCK, UNLOCK = 0x12, 0x4


def await_start_of_reply(client):
    assert select.select([client.tcp.connection.transport.socket], [], [], 60)[0]


def rewrite(server, patience):
    """Returns whether the server let it, within `patience` seconds."""
    with server.client(Protection.PLAIN) as client:
        tree, deadline = client.tree("share"), time.monotonic() + patience
        while time.monotonic() < deadline:
            with suppress(StatusError), tree.open("file") as file:
                return file.write(NEW) == len(NEW)
            time.sleep(0.1)
    return False


def old_bytes(reply):
    return read_data(reply).count(b"o")


@pytest.fixture
def reader(server):
    with server.client(Protection.PLAIN) as client:
        with client.tree("share").open("file") as file:
            file.write(OLD)
        yield client


def test_a_compound_reads_what_was_there_before_its_close(either):
    with either.client(Protection.PLAIN) as client:
        tree = client.tree("share")
        with tree.open("file") as file:
            file.write(OLD)
        compound = related(
            requests.create("file", Access.READ, share=SHARE_READ),
            requests.read(NO_FILE, len(OLD)),
            requests.close(NO_FILE),
        )
        sent = tree.channel.submit_compound([it.but(tree_id=tree.id) for it in compound])
        await_start_of_reply(client)
        assert rewrite(either, 30)
        assert old_bytes(tree.channel.wait(sent[1])) == len(OLD)


@pytest.mark.parametrize("release", ["close", "unlock"])
def test_a_release_waits_until_the_client_has_what_it_read(server, reader, release):
    tree, before = reader.tree("share"), server.counters()["read_bytes_tcp_zero_copy"]
    if release == "close":
        file = tree.open("file", access=Access.READ, share=SHARE_READ)
        request = requests.close(file.id)
    else:
        file = tree.open("file")
        tree.call(requests.lock(file.id, 0, len(OLD), EXCLUSIVE_LOCK)).check()
        request = requests.lock(file.id, 0, len(OLD), UNLOCK)
    read = tree.submit(requests.read(file.id, len(OLD)))
    await_start_of_reply(reader)
    released = tree.submit(request)
    rewrite(server, 1.5)
    assert old_bytes(tree.channel.wait(read)) == len(OLD)
    tree.channel.wait(released).check()
    assert rewrite(server, 30)
    assert server.counters()["read_bytes_tcp_zero_copy"] == before + len(OLD)


@pytest.mark.parametrize("command", [Command.TREE_DISCONNECT, Command.LOGOFF], ids=repr)
def test_pages_that_outlast_their_open_are_never_sent(server, reader, command):
    tree = reader.tree("share")
    file = tree.open("file", access=Access.READ, share=SHARE_READ)
    read = tree.submit(requests.read(file.id, len(OLD)))
    await_start_of_reply(reader)
    tree.submit(requests.empty(command))
    assert rewrite(server, 30)
    with pytest.raises(Disconnected):
        tree.channel.wait(read)


def test_pages_that_outlast_their_lease_are_never_sent(server, reader):
    tree = reader.tree("share")
    lease = struct.pack("<16sI12x", b"sixteen byte key", 7)
    file = tree.open("file", oplock=0xFF, contexts={b"RqLs": lease})
    read = tree.submit(requests.read(file.id, len(OLD)))
    await_start_of_reply(reader)
    assert rewrite(server, 90)
    with pytest.raises(Disconnected):
        tree.channel.wait(read)


def test_a_close_waits_for_a_reply_that_lacks_rdma_credits(site):
    size = 900 * KIB
    with site.client(Protection.PLAIN) as client:
        (channel,) = client.bind(client.connect_rdma(*ROCE.place))
        tree, link = client.tree("share"), channel.connection.transport
        with tree.open("file") as file:
            file.write(OLD)
        file = tree.open("file", access=Access.READ, share=SHARE_READ)
        link.behave(grant=False)
        before = site.server.counters()["read_bytes_rdma_inline"]
        read = tree.via(channel).submit(requests.read(file.id, size))
        wait_until(lambda: site.server.counters()["read_bytes_rdma_inline"] == before + size)
        closed = tree.submit(requests.close(file.id))
        rewrite(site.server, 1.5)
        link.behave(grant=True)
        assert old_bytes(channel.wait(read)) == size
        tree.channel.wait(closed).check()
        assert rewrite(site.server, 30)
        tree.via(channel).call(requests.echo()).check()
