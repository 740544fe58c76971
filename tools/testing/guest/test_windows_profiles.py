# SPDX-License-Identifier: GPL-2.0
"""Each version of Windows on TCP and two RDMA channels, which must all be told the same."""

import os
import struct
from contextlib import contextmanager
from dataclasses import replace

import pytest

from winclient import (
    CLIENT_PROFILES,
    Logon,
    Offer,
    Placement,
    Protection,
    Status,
    Tree,
    WindowsClient,
    log_on,
    requests,
    windows,
)
from winclient.compression import literals, unchained
from winclient.constants import KIB, MIB
from winclient.negotiation import Context
from winclient.profiles import WINDOWS_10, WINDOWS_11_24H2
from winclient.tree import read_data, written
from windows_site import IWARP, ROCE, SHARES, USER, by_name, refused, round_trip

pytestmark = pytest.mark.usefixtures("bystander")
for_each_version = pytest.mark.parametrize("profile", CLIENT_PROFILES, ids=by_name)
PROTECTED = [Protection.SIGNED, Protection.ENCRYPTED]
# The whole pages that fit beside the headers, in the 1 MiB that Windows reassembles.
LONGEST_INLINE = MIB - 4 * KIB


def client_of(site, profile, protection=Protection.PLAIN):
    return WindowsClient.of(profile, site.guest.address, USER, protection)


@contextmanager
def reloaded(site, options):
    site.server.configure(options, SHARES)
    try:
        yield
    finally:
        site.server.configure(shares=SHARES)


@for_each_version
@pytest.mark.parametrize(
    ("protection", "device"),
    [(Protection.PLAIN, IWARP), *((protection, ROCE) for protection in Protection)],
    ids=by_name,
)
def test_goes_from_tcp_to_two_rdma_channels_and_moves_data(site, profile, protection, device):
    is_placed = protection == Protection.PLAIN or bool(profile.offer.transforms)
    size = MIB if is_placed else 200 * KIB
    with client_of(site, profile, protection) as client:
        file = client.tree("share").open("profile")
        first, second = client.go_direct([device.address], device.port)
        for writer, reader in [(first, second), (second, first)]:
            data = os.urandom(size)
            assert windows.write(file.via(writer), data) == size
            assert file.read(size) == data
            assert windows.read(file.via(reader), size) == data
        for channel in (first, second):
            assert (channel.connection.transport.counts().fragments_sent < 20) == is_placed


@pytest.mark.parametrize(
    ("options", "read", "write"),
    [
        ("", 4 * MIB, 4 * MIB),
        ("smbd max io size = 256K", 256 * KIB, 256 * KIB),
        ("smb2 max read = 8M\nsmb2 max write = 64K\nsmb2 max trans = 64K", 8 * MIB, 64 * KIB),
    ],
    ids=["default", "rdma-below-tcp", "uneven"],
)
def test_the_sizes_of_the_first_channel_work_on_all(site, options, read, write):
    data = os.urandom(read)
    with reloaded(site, options):
        for profile in (WINDOWS_10, WINDOWS_11_24H2):
            with client_of(site, profile) as client:
                assert (client.terms.max_read, client.terms.max_write) == (read, write)
                file = client.tree("share").open("sizes")
                (channel,) = client.bind(client.connect_rdma(*ROCE.place))
                assert channel.connection.transport.negotiated.max_read_write >= max(read, write)
                for start in range(write, read, write):
                    file.write(data[start : start + write], start)
                assert Placement(file.via(channel)).write(data[:write]) == write
                assert Placement(file.via(channel)).read(read) == data


def test_a_client_without_multichannel_is_not_held_to_the_rdma_size(site, connect_tcp):
    with reloaded(site, "smbd max io size = 256K"):
        assert connect_tcp(Offer(capabilities=0)).negotiate().terms.max_read == 4 * MIB


def test_a_channel_is_not_bound_with_less_than_the_session_was_told(site):
    with client_of(site, WINDOWS_10) as client:
        with reloaded(site, "smb2 max read = 1M"), refused(Status.REQUEST_NOT_ACCEPTED):
            Logon(client.connect_rdma(*ROCE.place), USER, bind_to=client.tcp.session).run()
        (channel,) = client.bind(client.connect_rdma(*ROCE.place))
        round_trip(client.tree("share").open("rebound").via(channel), 8 * KIB)


def test_compression_is_agreed_on_rdma_too_but_only_taken_there(site):
    data, request_compressed = bytes(64 * KIB), 0x02
    with site.placement() as placement:
        file, terms = placement.file, placement.channel.connection.terms
        assert terms.ids(Context.COMPRESSION) == placement.tcp.connection.terms.ids(
            Context.COMPRESSION
        )
        write = requests.write(file.id, data)
        reply = file.tree.call(write, lambda it: unchained(b"", literals(it), len(it)))
        assert written(reply) == len(data)
        before = placement.link.counts().fragments_received
        reply = file.tree.call(requests.read(file.id, len(data), flags=request_compressed))
        assert read_data(reply) == data
        assert placement.link.counts().fragments_received - before > 8


@pytest.mark.parametrize("protection", PROTECTED, ids=by_name)
def test_a_read_above_one_message_returns_the_pages_that_fit(site, protection):
    data = os.urandom(MIB)
    with client_of(site, WINDOWS_10, protection) as client:
        file = client.tree("share").open("too-long")
        file.write(data)
        (channel,) = client.bind(client.connect_rdma(*ROCE.place))
        file = file.via(channel)
        # Windows waits for the credits of a whole request.
        assert channel.connection.credits >= client.terms.max_write // (64 * KIB)
        assert file.read(MIB) == data[:LONGEST_INLINE]
        assert file.read(MIB, LONGEST_INLINE) == data[LONGEST_INLINE:]
        read = requests.read(file.id, MIB)
        all_or_nothing = read.but(body=read.body[:32] + struct.pack("<I", MIB) + read.body[36:])
        assert file.tree.call(all_or_nothing).status == Status.INVALID_PARAMETER


def begin_on_rdma(site, client, protection):
    """A session like that of Linux's client, with room for two credits' worth in a message."""
    parameters = replace(WINDOWS_10.parameters, fragmented_size=170 * KIB)
    client.tree("share").open("rationed").write(bytes(MIB))
    return log_on(client.connect_rdma(*ROCE.place, parameters), USER, protection)


@pytest.mark.parametrize(
    ("protection", "share"), [(Protection.ENCRYPTED, "share"), (Protection.PLAIN, "sealed")]
)
def test_a_session_that_began_on_rdma_and_encrypts_gets_few_credits(site, protection, share):
    with client_of(site, WINDOWS_10) as client:
        channel = begin_on_rdma(site, client, protection)
        file = Tree.connect(channel, share).open("rationed")
        assert file.read(128 * KIB) == bytes(128 * KIB)
        assert channel.connection.credits == 10
        with refused(Status.INVALID_PARAMETER):
            file.read(192 * KIB)
        assert file.read(192 * KIB, MIB - 5) == bytes(5)


def test_a_session_that_began_on_rdma_and_encrypts_late_is_expired_once(site):
    with client_of(site, WINDOWS_10) as client:
        channel = begin_on_rdma(site, client, Protection.PLAIN)
        plain = Tree.connect(channel, "share").open("rationed")
        assert Placement(plain).read(MIB) == bytes(MIB)
        with refused(Status.INVALID_PARAMETER):
            plain.read(192 * KIB)
        sealed = Tree.connect(channel, "sealed").open("rationed")
        with refused(Status.NETWORK_SESSION_EXPIRED):
            sealed.read(192 * KIB)
        Logon(channel.connection, USER).renew(channel.using(Protection.SIGNED))
        with refused(Status.INVALID_PARAMETER):
            sealed.read(192 * KIB)
        assert sealed.read(128 * KIB) == bytes(128 * KIB)
