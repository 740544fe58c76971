# SPDX-License-Identifier: GPL-2.0
"""Compression, with the Windows-like client and with Linux's."""

import os
import struct

import pytest

from winclient import Dialect, Disconnected, Offer, Protection, compression, requests
from winclient.compression import LZ77, NONE, PATTERN_V1, chained, literals, pattern, unchained
from winclient.negotiation import Context
from winclient.tree import Tree, read_data, written
from windows_site import round_trip

REQUEST_COMPRESSED = 2
SHARE_COMPRESS_DATA = 0x10_0000
HEAD = 112
DATA = bytes(5000) + b"".join(b"line %d\n" % number for number in range(5000)) + b"z" * 70_000
CHAINS = Offer(compression=(PATTERN_V1, LZ77), chained=True)


def saved(server):
    return server.counters()["compression_saved_bytes"]


@pytest.mark.parametrize("protection", Protection, ids=lambda it: it.name)
@pytest.mark.parametrize("offer", [Offer(), CHAINS], ids=["unchained", "chained"])
def test_a_read_is_compressed_if_asked_and_worthwhile(server, offer, protection):
    with server.client(protection, offer) as client:
        file, before = client.tree("share").open("file"), saved(server)
        for data, saves in [(os.urandom(len(DATA)), False), (DATA, True)]:
            file.write(data)
            assert file.read(len(data)) == data and saved(server) == before
            request = requests.read(file.id, len(data), flags=REQUEST_COMPRESSED)
            assert read_data(file.tree.call(request)) == data
            assert (saved(server) - before > len(data) // 2) == saves


@pytest.mark.parametrize(
    "pack",
    [
        lambda it: unchained(it[:HEAD], literals(it[HEAD:]), len(it) - HEAD),
        lambda it: unchained(b"", literals(it), len(it)),
        lambda it: chained(
            len(it),
            (NONE, it[:HEAD]),
            pattern(0, 5000),
            (LZ77, struct.pack("<I", len(DATA) - 75_000) + literals(DATA[5000:-70_000])),
            pattern(ord("z"), 70_000),
        ),
    ],
    ids=["data", "whole", "chained"],
)
def test_a_compressed_write(server, pack):
    with server.client(offer=CHAINS) as client:
        file = client.tree("share").open("file")
        assert written(file.tree.call(requests.write(file.id, DATA), pack)) == len(DATA)
        assert file.read(len(DATA)) == DATA


@pytest.mark.parametrize(
    ("offer", "pack"),
    [
        (CHAINS, lambda it: chained(1 << 31, (NONE, it), pattern(0, (1 << 31) - len(it)))),
        (CHAINS, lambda it: chained(len(it), (NONE, it), pattern(0, 1 << 31))),
        (CHAINS, lambda it: chained(len(it) + 1, (NONE, it))),
        (CHAINS, lambda it: chained(len(it) + 16, (NONE, chained(len(it), (NONE, it))))),
        (Offer(), lambda it: chained(len(it), (NONE, it))),
        (Offer(compression=()), lambda it: unchained(b"", literals(it), len(it))),
    ],
    ids=["huge", "overrun", "short", "nested", "chain not agreed", "nothing agreed"],
)
def test_a_bad_message_ends_only_its_connection(server, offer, pack):
    with server.client(offer=offer) as client, server.client() as other:
        with pytest.raises(Disconnected):
            client.tcp.call(requests.echo(), pack)
        round_trip(other.tree("share").open("file"), 100)


def test_the_clients_decoder_agrees_with_the_specification():
    assert compression.decompress(bytes.fromhex("ffffff1f61626317000fff2601")) == b"abc" * 100


def test_it_can_be_turned_off(server):
    for option, algorithms in [("yes", [PATTERN_V1, LZ77]), ("no", [])]:
        server.configure(f"smb3 compression = {option}")
        with server.client(offer=CHAINS) as client:
            assert client.tcp.connection.terms.ids(Context.COMPRESSION) == algorithms


@pytest.mark.parametrize("chains", [False, True], ids=["unchained", "chained"])
@pytest.mark.parametrize("order", [[LZ77, PATTERN_V1], [PATTERN_V1, LZ77]], ids=str)
def test_the_algorithms_are_agreed_in_the_clients_order(server, order, chains):
    with server.client(offer=Offer(compression=order, chained=chains)) as client:
        assert client.tcp.connection.terms.ids(Context.COMPRESSION) == order
        file = client.tree("share").open("file")
        file.write(DATA)
        request = requests.read(file.id, len(DATA), flags=REQUEST_COMPRESSED)
        assert read_data(file.tree.call(request)) == DATA


def test_a_share_asks_for_compression_whatever_algorithms_were_agreed(server):
    def is_asked(offer):
        with server.client(offer=offer) as client:
            (flags,) = Tree.attempt(client.tcp, "share").check().fields("<4xI")
            return bool(flags & SHARE_COMPRESS_DATA)

    server.configure("compress data = yes")
    assert is_asked(Offer(compression=()))
    assert not is_asked(Offer(dialects=[Dialect.SMB302]))
    server.configure("compress data = yes\nsmb3 compression = no")
    assert not is_asked(Offer())


@pytest.mark.parametrize("options", ["compress", "compress,sign"])
def test_linuxs_client_writes_compressed(server, options):
    server.configure("compress data = yes")
    before = saved(server)
    with server.mount(options) as mount:
        server.guest.run(f"""
            (head -c 1M /dev/zero; seq 100000 | sed 's/$/ bottles of beer/') >/tmp/text
            cp /tmp/text {mount}/text
            sync {mount}/text
            cmp /tmp/text /srv/share/text
        """)
    assert saved(server) - before > 1 << 20
