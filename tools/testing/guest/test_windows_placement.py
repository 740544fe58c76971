# SPDX-License-Identifier: GPL-2.0
"""Direct placement as Windows uses it: descriptor lists, invalidation and transforms."""

import os
import struct

import pytest

from labkit.machine import Dma
from winclient import (
    Cipher,
    Dialect,
    Disconnected,
    Offer,
    Placement,
    Protection,
    Signing,
    Status,
    Transform,
    Tree,
    log_on,
    requests,
)
from winclient.connection import related
from winclient.constants import KIB, MIB
from winclient.keys import Signer
from winclient.placement import DESCRIPTOR, RDMA_TRANSFORM, Scattered, protect
from winclient.requests import RdmaChannel
from windows_site import IWARP, ROCE, USER, by_name, flip, refused, wait_until

pytestmark = pytest.mark.usefixtures("bystander")
on_each_device = pytest.mark.parametrize("device", [ROCE, IWARP], ids=by_name)

PROTECTED = {
    **{a.name: (Protection.SIGNED, Offer(signing=[a])) for a in (Signing.HMAC, Signing.CMAC)},
    **{c.name: (Protection.ENCRYPTED, Offer(ciphers=[c])) for c in Cipher},
}


def verify_both_ways(placement, size, lengths=()):
    """Each direction is checked against TCP, so that one mistake cannot undo another."""
    data, over_tcp = os.urandom(size), placement.file.via(placement.tcp)
    assert placement.write(data, lengths=lengths) == size
    assert over_tcp.read(size) == data
    assert placement.read(size, lengths=lengths) == data


@on_each_device
@pytest.mark.parametrize(
    "lengths",
    [[0xFFFC0, 0x40], [1, 4095, 4097, 1, 70001], [17] * 4095, [5000, 0, 5000], [2 * MIB] * 2],
    ids=["0xfffc0+0x40", "uneven", "4095-entries", "empty-entry", "4-mib"],
)
def test_descriptor_lists(site, device, lengths):
    with site.placement(device, Protection.PLAIN) as placement:
        verify_both_ways(placement, sum(lengths), lengths)


@on_each_device
def test_short_reads_are_copied_and_long_ones_are_not(site, device):
    if site.guest.dma is Dma.BOUNCE:
        pytest.skip("behind bounce buffers, every read is mapped")
    with site.placement(device, Protection.PLAIN) as placement:
        data = os.urandom(MIB)
        placement.write(data)
        before = site.server.counters()
        # More at once than the connection has buffers.
        places = [(size, offset) for size in (1, 4097, 8 * KIB) for offset in range(0, 9000, 399)]
        transfers = [placement.prepare_read(*place) for place in places]
        sent = [placement.file.tree.submit(it.request) for it in transfers]
        for (size, offset), transfer, request in zip(places, transfers, sent, strict=True):
            reply = placement.channel.wait(request)
            assert placement.finish_read(transfer, reply) == data[offset : offset + size]
        middle = site.server.counters()
        assert placement.read(8 * KIB + 1) == data[: 8 * KIB + 1]
        after = site.server.counters()
    copied, mapped = "read_bytes_rdma_copied", "read_bytes_rdma_zero_copy"
    assert middle[copied] > before[copied]
    assert (after[copied], after[mapped]) == (middle[copied], middle[mapped] + 8 * KIB + 1)


@on_each_device
def test_descriptor_lists_are_trimmed_at_the_end_of_the_data(site, device):
    with site.placement(device, Protection.PLAIN) as placement:
        data = os.urandom(129 * KIB)
        placement.write(data, lengths=[64 * KIB] * 4)
        assert placement.read(MIB, lengths=[0xFFFC0, 0x40]) == data
        assert placement.read(MIB, lengths=[64 * KIB] * 16) == data
        assert placement.read(5000, 77, lengths=[64 * KIB] * 2) == data[77:5077]
        with refused(Status.END_OF_FILE):
            placement.read(MIB, len(data))


def test_descriptor_lists_in_a_compound(site):
    with site.placement() as placement:
        data = os.urandom(40 * KIB)
        placement.write(data)
        plain = Placement(placement.file, invalidate=False)
        halves = [plain.prepare_read(20 * KIB, offset) for offset in (0, 20 * KIB)]
        replies = plain.file.tree.compound(*related(*(half.request for half in halves)))
        assert b"".join(map(plain.finish_read, halves, replies)) == data


@pytest.mark.parametrize("asked", [True, False])
@pytest.mark.parametrize("protection", Protection, ids=by_name)
def test_invalidation_is_of_the_first_token_and_only_when_asked(site, protection, asked):
    with site.placement(protection=protection) as placement:
        placement = Placement(placement.file, invalidate=asked)
        for prepare, argument in (
            (placement.prepare_write, bytes(9000)),
            (placement.prepare_read, 9000),
        ):
            transfer = prepare(argument, lengths=[4000, 5000])
            reply = placement.file.tree.call(transfer.request).check()
            assert reply.invalidated == (transfer.buffer.first_token if asked else None)


@on_each_device
def test_invalidation_makes_the_token_useless(site, device):
    with site.placement(device, Protection.PLAIN) as placement:
        tree = placement.file.tree
        kept = Placement(placement.file, invalidate=False).prepare_write(bytes(9000))
        spent = placement.prepare_write(bytes(9000))
        for transfer in (kept, kept, spent):
            tree.call(transfer.request).check()
        with pytest.raises(Disconnected):
            tree.call(spent.request)


def test_invalidation_is_not_valid_in_smb_3_0(site):
    with site.placement(offer=Offer(dialects=[Dialect.SMB300])) as placement:
        verify_both_ways(placement, 9000)
        placement.mode = RdmaChannel.V1_INVALIDATE
        for transfer in (placement.prepare_read(9000), placement.prepare_write(bytes(9000))):
            reply = placement.file.tree.call(transfer.request)
            assert (reply.status, reply.invalidated) == (Status.INVALID_PARAMETER, None)


@pytest.mark.parametrize(
    ("offered", "answer"),
    [
        ([1, 2], {Transform.ENCRYPTION, Transform.SIGNING}),
        ([2], {Transform.SIGNING}),
        ([9, 1], {Transform.ENCRYPTION}),
        ([9], {Transform.NONE}),
    ],
)
def test_transforms_context_is_answered(connect, offered, answer):
    assert sorted(connect(Offer(transforms=offered)).negotiate().terms.transforms) == sorted(answer)


@pytest.mark.parametrize("name", PROTECTED)
def test_transforms_keep_direct_placement(site, name):
    protection, offer = PROTECTED[name]
    with site.placement(protection=protection, offer=offer) as placement:
        verify_both_ways(placement, 4097)
        verify_both_ways(placement, 300_001, [300_001 - 0x40, 0x40])
        assert len(placement.read(MIB)) == 300_001
        assert placement.link.counts().fragments_received < 20


@pytest.mark.parametrize("name", PROTECTED)
def test_transform_layout_a_forged_write_does_not_reach_the_file(site, name):
    protection, offer = PROTECTED[name]
    signed = protection == Protection.SIGNED
    with site.placement(protection=protection, offer=offer) as placement:
        placement.file.write(b"before")
        data, crypto = protect(placement.channel, os.urandom(9000))
        for forged in [(flip(-1)(data), crypto), (data, flip(8)(crypto)), (data[:-1], crypto)]:
            reply = placement.file.tree.call(placement.describe_write(*forged).request)
            assert reply.status == (
                Status.INVALID_SIGNATURE if signed else Status.AUTH_TAG_MISMATCH
            )
        assert placement.file.read(9000) == b"before"


def test_transform_layout_with_gmac_repeats_no_nonce(site, monkeypatch):
    uses, mac = set(), Signer.mac

    def recording(signer, nonce, data):
        uses.add((nonce, data))
        return mac(signer, nonce, data)

    with site.client(offer=Offer(signing=[Signing.GMAC])) as client:
        monkeypatch.setattr(Signer, "mac", recording)
        # A session with GMAC has one channel, so it starts on RDMA.
        channel = log_on(client.connect_rdma(*ROCE.place), USER)
        assert channel.signer.algorithm == Signing.GMAC
        placement = Placement(Tree.connect(channel, "share").open("gmac"))
        for _ in range(4):
            data = os.urandom(20 * KIB)
            placement.write(data)
            assert placement.read(len(data)) == placement.file.read(len(data)) == data
        data, crypto = protect(channel, data)
        monkeypatch.undo()
        forged = placement.describe_write(flip(-1)(data), crypto).request
        assert placement.file.tree.call(forged).status == Status.INVALID_SIGNATURE
    assert len({nonce for nonce, _ in uses}) == len(uses) > 30


def test_transform_layout_a_short_signature_proves_nothing(site):
    with site.placement() as placement:
        data, crypto = protect(placement.channel, os.urandom(9000))
        for kept in (0, 8):
            short = struct.pack("<HHH2x", 2, kept, 12) + crypto[8:][:kept] + crypto[24:]
            with refused(Status.INVALID_SIGNATURE, Status.INVALID_PARAMETER):
                placement.file.tree.call(placement.describe_write(data, short).request).check()
        with refused(Status.END_OF_FILE):
            placement.file.read(1)


def test_transform_layout_malformed_writes_are_refused(site):
    with site.placement() as placement:
        file = placement.file
        data, crypto = protect(placement.channel, os.urandom(9000))
        descriptors = Scattered(placement.link, [9000], data).descriptors()

        def info(crypto=crypto, gap=0, length=16, channel=RdmaChannel.V1, count=1):
            header = RDMA_TRANSFORM.pack(16 + len(crypto) + gap, length, channel, count)
            return header + crypto + bytes(gap) + descriptors

        def status(info, tree=file.tree):
            return tree.call(requests.placed_write(file.id, 9000, 0, 3, info)).status

        for case, broken in {
            "short": info()[:15],
            "no transform": info(count=0),
            "two transforms": info(crypto * 2, count=2),
            "unknown type": info(b"\3" + crypto[1:]),
            "encryption in a signed request": info(b"\1" + crypto[1:]),
            "descriptors apart": info(gap=8),
            "descriptors beyond the end": info(length=32),
            "no descriptor": info(length=0),
            "inner channel none": info(channel=RdmaChannel.NONE),
            "inner channel transform": info(channel=RdmaChannel.TRANSFORM),
        }.items():
            assert status(broken) == Status.INVALID_PARAMETER, case
        assert status(info(), file.tree.via(placement.tcp)) == Status.INVALID_PARAMETER
        assert status(info()) == Status.SUCCESS


def test_bad_descriptor_lists_are_refused(site):
    with site.placement(protection=Protection.PLAIN) as placement:
        file, too_much = placement.file, placement.channel.connection.terms.max_write + 1
        file.write(b"before")
        good = Scattered(placement.link, [9000], bytes(9000)).descriptors()
        address, token, _ = DESCRIPTOR.unpack(good)
        empty, huge = (DESCRIPTOR.pack(address, token, length) for length in (0, 0xFFFF_FFFF))
        overlong = requests.placed_write(file.id, 9000, 0, 1, good * 4095)
        overlong_read = requests.read(file.id, 9000, 0, 1, good * 4095)
        for case, request in {
            "no list": requests.placed_write(file.id, 9000, 0, 1, b""),
            "half an entry": requests.placed_write(file.id, 9000, 0, 1, good[:8]),
            "first entry empty": requests.placed_write(file.id, 9000, 0, 1, empty + good),
            "less than the data": requests.placed_write(file.id, 9001, 0, 1, good),
            "no data": requests.placed_write(file.id, 0, 0, 1, good),
            "above the write size": requests.placed_write(file.id, too_much, 0, 1, huge),
            "unknown channel": requests.placed_write(file.id, 9000, 0, 4, good),
            "longer than its message": overlong.but(body=overlong.body[:200]),
            "read: longer than its message": overlong_read.but(body=overlong_read.body[:200]),
            "read: no list": requests.read(file.id, 9000, 0, 1),
            "read: no length": requests.read(file.id, 0, 0, 1, good),
            "read: less than the data": requests.read(file.id, 6, 0, 1, empty),
            "read: transform channel": requests.read(file.id, 9000, 0, 3, good),
        }.items():
            assert file.tree.call(request).status == Status.INVALID_PARAMETER, case
        on_tcp = file.tree.via(placement.tcp).call(requests.read(file.id, 9000, 0, 1, good))
        assert on_tcp.status == Status.INVALID_PARAMETER
        assert file.read(9000) == b"before"


REWRITER = """
import mmap, os
with open("/srv/share/rewritten", "r+b") as file, mmap.mmap(file.fileno(), 0) as pages:
    fills = [os.urandom(len(pages)) for _ in range(7)]
    while True:
        for fill in fills:
            pages[:] = fill
"""


def test_signed_reads_verify_while_the_file_is_rewritten(site):
    size = 128 * KIB
    with site.client() as client:
        file = client.tree("share").open("rewritten")
        file.write(bytes(size))
        channels = client.go_direct([ROCE.address])
        readers = [file, file.via(channels[0]), *(Placement(file.via(each)) for each in channels)]
        with site.running(f"python3 -c '{REWRITER}'"):
            wait_until(lambda: file.read(size) != bytes(size))
            seen = [{reader.read(size) for _ in range(12)} for reader in readers]
    assert all(len(versions) > 1 for versions in seen)
