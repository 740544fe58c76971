# SPDX-License-Identifier: GPL-2.0
"""SMB Direct peers that break the rules are served or dropped as MS-SMBD says."""

import os
import struct

import pytest

from labkit.network import ip
from winclient import Connection, Disconnected, Parameters, Protection, Status, requests
from winclient.constants import KIB, MIB
from winclient.direct import Negotiated
from winclient.iwarp import ShortReads
from winclient.placement import DESCRIPTOR, Scattered
from winclient.requests import RdmaChannel
from winclient.tree import read_data
from windows_site import IWARP, ROCE, by_name, round_trip, wait_until

pytestmark = pytest.mark.usefixtures("bystander")
on_each_device = pytest.mark.parametrize("device", [ROCE, IWARP], ids=by_name)


def negotiate_request(versions=(0x100, 0x100), credits=255, receive=8192, fragmented=MIB):
    return struct.pack("<HH2xHIII", *versions, credits, 1364, receive, fragmented)


def transfer(data=b"", requested=255, remaining=0, offset=24, length=None):
    length = len(data) if length is None else length
    return struct.pack("<HH4xIII4x", requested, 1, remaining, offset, length) + data


@pytest.mark.parametrize(
    "message",
    [
        negotiate_request()[:19],
        negotiate_request(credits=0),
        negotiate_request(receive=127),
        negotiate_request(fragmented=131071),
    ],
    ids=["short", "no-credits", "receive-size", "fragmented-size"],
)
def test_bad_negotiate_request(site, message):
    link = site.direct(ROCE)
    link.send_raw(message)
    with pytest.raises(Disconnected):
        link.receive()


@on_each_device
def test_an_unknown_version_is_answered_before_the_end(site, device):
    link = site.direct(device)
    link.send_raw(negotiate_request(versions=(0x200, 0x300)))
    answer = Negotiated.decode(link.receive().message)
    assert answer == (0x100, 0x100, 0, 0, 0, Status.NOT_SUPPORTED, 0, 0, 0, 0)
    with pytest.raises(Disconnected):
        link.receive()


BAD_TRANSFERS = {
    "short": [transfer()[:19]],
    "no-credits-requested": [transfer(requested=0, offset=0)],
    "unaligned": [transfer(bytes(68), offset=28, length=64)],
    "data-beyond-the-end": [transfer(bytes(64), length=65)],
    "offset-wraps": [transfer(bytes(64), offset=0xFFFF_FFF8)],
    "above-the-reassembly-size": [transfer(bytes(64), remaining=64 * MIB)],
    "remaining-wraps": [transfer(bytes(64), remaining=0xFFFF_FFF0)],
    "ends-early": [transfer(bytes(64), remaining=200), transfer(bytes(64))],
    "grows": [transfer(bytes(64), remaining=8), transfer(bytes(64), remaining=8)],
    "above-the-receive-size": [transfer(bytes(3000), remaining=8)],
}


@pytest.mark.parametrize("case", BAD_TRANSFERS)
def test_bad_data_transfer(site, case):
    with site.placement() as placement:
        for message in BAD_TRANSFERS[case]:
            placement.link.send_raw(message)
        with pytest.raises(Disconnected):
            placement.link.receive()
        round_trip(placement.file.via(placement.tcp), 100)


@pytest.mark.parametrize("then", ["grants-again", "leaves"])
def test_a_client_that_stops_granting(site, then):
    with site.placement(parameters=Parameters(credits=8)) as placement:
        file, link = placement.file, placement.link
        data = round_trip(file, 100 * KIB)
        wait_until(lambda: link.counts().send_credits > 4)
        link.behave(grant=False)
        reads = [file.tree.submit(requests.read(file.id, len(data))) for _ in range(3)]
        wait_until(lambda: link.counts().peer_credits <= 1)
        assert file.via(placement.tcp).read(len(data)) == data
        if then == "grants-again":
            link.behave(grant=True)
            assert [read_data(placement.channel.wait(sent)) for sent in reads] == [data] * 3
        else:
            link.close()
        file.via(placement.tcp).close()


@on_each_device
@pytest.mark.parametrize("direction", ["read", "write"])
@pytest.mark.parametrize("fault", ["key", "address", "permission"])
def test_a_bad_descriptor_ends_only_its_channel(site, device, direction, fault):
    with site.placement(device, Protection.PLAIN) as placement:
        file, data = placement.file, os.urandom(9000)
        file.write(data)
        writable = (direction == "read") != (fault == "permission")
        buffer = Scattered(placement.link, [9000], None if writable else bytes(9000))
        address, token, length = DESCRIPTOR.unpack(buffer.descriptors())
        info = DESCRIPTOR.pack(
            address + (fault == "address") * MIB, token ^ (fault == "key") << 12, length
        )
        build = requests.read if direction == "read" else requests.placed_write
        with pytest.raises(Disconnected):
            file.tree.call(build(file.id, length, 0, placement.mode, info))
        assert file.via(placement.tcp).read(9000) == data


@pytest.mark.parametrize("ending", [b"", b"the peer's own end"], ids=["plainly", "with an ending"])
def test_a_read_that_the_peer_cuts_short_shows_no_earlier_data(site, ending):
    size, answer = 64 * KIB, b"sent"
    ip(f"route replace {IWARP.address} via {site.guest.address}")
    with site.client(Protection.PLAIN) as client:
        file = client.tree("share").open("short")
        with Connection(ShortReads(IWARP.address, answer, ending), client.offer) as connection:
            cutting = file.via(*client.bind(connection.negotiate()))
            write = requests.placed_write(
                file.id, size, 0, RdmaChannel.V1, DESCRIPTOR.pack(0, 1, size)
            )
            data = round_trip(file, size)
            for _ in range(8):
                with site.placement(IWARP, Protection.PLAIN) as other:
                    other.write(b"secret!!" * (size // 8))
                status, now = cutting.tree.call(write).status, file.read(size)
                if ending:
                    assert (status, now) == (0, answer.ljust(size - len(ending), b"\0") + ending)
                else:
                    assert (status, now) == (Status.UNEXPECTED_IO_ERROR, data)


@on_each_device
def test_a_client_that_vanishes_during_transfers(site, device):
    with site.placement(device, Protection.PLAIN) as placement:
        file = placement.file
        data = round_trip(file, MIB)
        transfers = [placement.prepare_read(MIB), placement.prepare_write(data)] * 2
        for each in transfers:
            file.tree.submit(each.request)
        placement.link.close()
        assert file.via(placement.tcp).read(MIB) == data
