# SPDX-License-Identifier: GPL-2.0
"""Requests that arrive together: their framing, their CPUs and their replies."""

import os
import socket
import time
from contextlib import contextmanager

import pytest

import stalls
from traces import replies_by_cpu
from winclient import Protection, Signing, requests
from winclient.constants import KIB, MIB
from winclient.negotiation import Offer
from winclient.tree import read_data, written
from windows_site import wait_until


@contextmanager
def in_pieces(client, size=MIB):
    """Holds back what the client sends meanwhile, and then sends it in pieces of that size."""
    transport, held = client.tcp.connection.transport, []
    transport.write = held.append
    yield
    del transport.write
    data = b"".join(held)
    for start in range(0, len(data), size):
        transport.write(data[start : start + size])
        time.sleep(0.002)


def with_credits(tree):
    tree.call(requests.echo().but(credits=1000)).check()
    return tree


@pytest.fixture
def client(server):
    with server.client(Protection.PLAIN) as client:
        yield client


@pytest.mark.parametrize("piece", [MIB, 1023, 7])
def test_requests_are_served_however_they_are_cut(client, piece):
    tree, data = with_credits(client.tree("share")), os.urandom(8000)
    file = tree.open("file")
    with in_pieces(client, piece):
        sent = [
            tree.submit(requests.write(file.id, data[offset : offset + 200], offset))
            for offset in range(0, len(data), 200)
        ]
    assert sum(written(tree.channel.wait(it)) for it in sent) == len(data)
    assert file.read(len(data)) == data


def test_a_request_that_arrives_with_the_end_of_its_connection_is_served(server, client):
    tree = client.tree("share")
    file, transport = tree.open("file"), client.tcp.connection.transport
    file.write(b"first")
    transport.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
    tree.submit(requests.write(file.id, b"last."))
    transport.socket.shutdown(socket.SHUT_WR)
    wait_until(lambda: not server.status()["connections"])
    assert server.guest.run("cat /srv/share/file") == "last."


def test_other_cpus_take_a_share_of_a_burst_of_reads(server, client):
    tree, data = with_credits(client.tree("share")), os.urandom(64 * 4 * KIB)
    file = tree.open("file")
    file.write(data)
    offsets = range(0, len(data), 4 * KIB)
    with replies_by_cpu(server.guest) as counts:
        with in_pieces(client):
            sent = [tree.submit(requests.read(file.id, 4 * KIB, offset)) for offset in offsets]
        assert b"".join(read_data(tree.channel.wait(it)) for it in sent) == data
    assert len(counts) == server.guest.cpus
    assert sum(counts) == len(sent)


def test_a_request_that_blocks_holds_back_no_reply_of_its_burst(server):
    with stalls.three_shares(server), server.client(Protection.PLAIN) as client:
        held, other = (with_credits(client.tree(it)).open("file") for it in ("frozen", "healthy"))
        other.write(b"data")
        with stalls.frozen(server.guest):
            with in_pieces(client):
                first = other.tree.submit(requests.read(other.id, 4))
                write = held.tree.submit(requests.write(held.id, b"late"))
                last = other.tree.submit(requests.read(other.id, 4))
            assert [read_data(client.tcp.wait(it)) for it in (first, last)] == [b"data"] * 2
        assert written(client.tcp.wait(write)) == 4


def test_short_replies_are_whole_when_the_socket_takes_only_a_part(client):
    tree, data, size = with_credits(client.tree("share")), os.urandom(MIB), 13_001
    file = tree.open("file")
    file.write(data)
    offsets = range(0, 900 * 1001, 1001)
    sent = [tree.submit(requests.read(file.id, size, offset)) for offset in offsets]
    # Far more is asked for than both sockets hold.
    time.sleep(3)
    for offset, request in zip(offsets, sent, strict=True):
        assert read_data(tree.channel.wait(request)) == data[offset : offset + size]


def test_cmac_is_right_at_every_length_around_a_block_and_a_page(server):
    offer, data = Offer(signing=[Signing.CMAC]), os.urandom(70 * KIB)
    with server.client(Protection.SIGNED, offer) as client, client.tree("share").open("f") as file:
        for edge in (512, 4 * KIB, 64 * KIB):
            for size in range(edge - 114, edge - 60):
                file.write(data[:size])
                assert file.read(size) == data[:size]
