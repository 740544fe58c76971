# SPDX-License-Identifier: GPL-2.0
"""Random transfers on emulated adapters that do real DMA, with each version of Windows.

Each adapter meets one version in each DMA mode, and all of them with --all-rounds.
"""

import hashlib
import math
import os
import random
import re
from collections import Counter
from dataclasses import dataclass
from itertools import batched, cycle, pairwise

import pytest

from adapter_profiles import PROFILES
from winclient import (
    CLIENT_PROFILES,
    Disposition,
    Placement,
    Protection,
    WindowsClient,
    requests,
    windows,
)
from winclient.constants import KIB, MIB
from winclient.tree import read_data, written
from windows_site import USER, by_name

PAGE = 4 * KIB
LARGEST = 4 * MIB
# Around a page, a Send, a credit, a bounce buffer, a folio, and common registration lists.
EDGES = [1, 2, 3, 1340, 1341, 8168, 8169] + [
    size + step
    for size in (PAGE, 64 * KIB, 256 * KIB, 512 * KIB, MIB, 511 * PAGE, 2 * MIB)
    for step in (-1, 0, 1)
]
MOST_DESCRIPTORS = 512
IN_FLIGHT = 8
NAME = "round-trips"


def log_uniform(chance, most):
    return min(most, int(math.exp(chance.uniform(0, math.log(most + 1)))))


def descriptor_lengths(chance, size):
    """Cuts `size` at random places. Some lists describe more than there is data."""
    cuts = chance.sample(range(1, size), log_uniform(chance, min(size, MOST_DESCRIPTORS)) - 1)
    end = size + chance.choice([0, 0, log_uniform(chance, 2 * PAGE)])
    return [after - before for before, after in pairwise([0, *sorted(cuts), end])]


@dataclass
class Extent:
    """A range of the file, and how it travels. Without a `placement` it goes inline."""

    file: object
    offset: int
    size: int
    unbuffered: bool
    placement: Placement | None
    lengths: list[int]

    def __repr__(self):
        how = f"skew {self.placement.skew}, {self.lengths}" if self.placement else "inline"
        return f"{self.size} bytes at {self.offset}, unbuffered: {self.unbuffered}, {how}"

    def of(self, content):
        return bytes(content[self.offset : self.offset + self.size])


def plan(chance, file, offset, size):
    unbuffered, placement = chance.random() < 0.5, None
    # Windows sends small transfers inline, but other clients place them too.
    if windows.places(file, size if chance.random() < 0.25 else LARGEST):
        placement = Placement(file, skew=chance.randrange(PAGE), unbuffered=unbuffered)
    return Extent(file, offset, size, unbuffered, placement, descriptor_lengths(chance, size))


def start_write(extent, content):
    """Sends the request, and returns a function that checks its outcome."""
    file, data, placement = extent.file, extent.of(content), extent.placement
    if placement:
        transfer = placement.prepare_write(data, extent.offset, extent.lengths)
        request = transfer.request
    else:
        flags = requests.WRITE_UNBUFFERED * extent.unbuffered
        request = requests.write(file.id, data, extent.offset, flags)
    sent = file.tree.submit(request)

    def finish():
        reply = file.tree.channel.wait(sent)
        count = placement.finish_write(transfer, reply) if placement else written(reply)
        assert count == len(data)

    return finish


def start_read(extent, content):
    file, expected, placement = extent.file, extent.of(content), extent.placement
    if placement:
        transfer = placement.prepare_read(extent.size, extent.offset, extent.lengths)
        request = transfer.request
    else:
        flags = requests.READ_UNBUFFERED * extent.unbuffered
        request = requests.read(file.id, extent.size, extent.offset, flags=flags)
    sent = file.tree.submit(request)

    def finish():
        reply = file.tree.channel.wait(sent)
        data = placement.finish_read(transfer, reply) if placement else read_data(reply)
        # What does not fit the client's largest message takes more requests.
        while not placement and MIB - PAGE <= len(data) < len(expected):
            data += file.read(extent.size - len(data), extent.offset + len(data))
        is_intact = data == expected  # Keeps pytest from comparing megabytes.
        assert is_intact

    return finish


def run(start, extents, content):
    for batch in batched(extents, IN_FLIGHT, strict=False):
        for extent, finish in [(extent, start(extent, content)) for extent in batch]:
            try:
                finish()
            except Exception as error:
                error.add_note(f"{start.__name__}: {extent}")
                raise


def next_offset(chance, end):
    """Leaves a hole, which shows a write that overshoots. Some offsets start a page."""
    offset = end + log_uniform(chance, 64 * KIB) - 1
    return offset + -offset % chance.choice([1, 1, PAGE])


def round_trips(site, files, chance, sizes):
    """Writes these sizes and reads them from other places. Returns what was verified."""
    content, writes = bytearray(), []
    for file, size in zip(cycle(files), sizes, strict=False):
        offset = next_offset(chance, len(content))
        content += bytes(offset - len(content)) + chance.randbytes(size)
        writes.append(plan(chance, file, offset, size))
    chance.shuffle(writes)
    run(start_write, writes, content)

    # An unbuffered read goes to the disk only for what is not cached.
    path = f"/srv/share/{NAME}"
    digest = site.guest.run(f"md5sum {path}; sync {path}; dd if={path} iflag=nocache count=0")
    assert digest.split()[0] == hashlib.md5(content).hexdigest(), writes

    reads = [
        plan(chance, file, chance.randint(0, len(content) - size), size)
        for file, size in zip(cycle(files), sizes, strict=False)
    ]
    # One more runs past the end of the file.
    rest = log_uniform(chance, min(len(content), 256 * KIB))
    reads.append(plan(chance, chance.choice(files), len(content) - rest, 2 * rest))
    run(start_read, reads, content)

    tally = Counter(transfers=len(writes) + len(reads))
    for kind, extents in [("write", writes), ("read", reads)]:
        for extent in extents:
            tally[kind, bool(extent.placement)] += len(extent.of(content))
    return tally


def one_session(site, device, profile, chance, sizes):
    """Its transfers take turns on two channels, and are plain, signed and encrypted in turn."""
    with WindowsClient.of(profile, site.guest.address, USER, Protection.PLAIN) as client:
        assert client.terms.max_read == client.terms.max_write == LARGEST
        with client.tree("share").open(NAME, disposition=Disposition.OVERWRITE_IF) as file:
            channels = client.go_direct([device.address], device.port)
            ways = zip(channels * 3, [*Protection] * 2, strict=True)
            files = [file.via(channel.using(protection)) for channel, protection in ways]
            return round_trips(site, files, chance, sizes)


@pytest.mark.parametrize("adapter", PROFILES, ids=by_name)
def test_random_transfers_arrive_intact(dma_site, adapter, rounds, request, record_property):
    site, case = dma_site, request.node.callspec
    chance = random.Random(case.id + os.environ.get("RSMBD_LAB_SEEDS", ""))
    first = PROFILES.index(adapter) + (case.params["dma_site"] == "iommu") * 2
    tally, turns = Counter(), rounds(1, len(CLIENT_PROFILES))
    with site.adapter(adapter) as device:
        before = site.server.counters()
        for turn in turns:
            profile = CLIENT_PROFILES[(first + turn) % len(CLIENT_PROFILES)]
            # The first transfer is plain, so each version places it.
            sizes = [LARGEST] if turn == 0 else []
            sizes += [log_uniform(chance, most) for most in [LARGEST] * 6 + [64 * KIB] * 3]
            sizes += [*chance.sample(EDGES, 2), 1]
            tally += one_session(site, device, profile, chance, sizes)
        after = site.server.counters()
    site.guest.run(f"rm /srv/share/{NAME}")

    moved = Counter({name: after[name] - before[name] for name in after})
    assert moved["connections"] == 3 * len(turns)
    assert moved["write_bytes_rdma_placed"] == tally["write", True]
    placed_reads = moved["read_bytes_rdma_zero_copy"] + moved["read_bytes_rdma_copied"]
    assert placed_reads == tally["read", True]
    transfers = tally.pop("transfers")
    record_property(f"round trips, {case.id}", f"{transfers} transfers, {tally.total()} bytes")


@pytest.mark.parametrize("protocol", ["roce", "iwarp"])
def test_linux_moves_mebibytes_by_rdma(dma_site, protocol):
    adapter = next(profile for profile in PROFILES if profile.protocol == protocol)
    server = dma_site.server
    with dma_site.adapter(adapter) as device, server.mount("rdma", device.address) as mount:
        before = server.counters()
        options = dma_site.guest.run(f"""
            head -c 2M /dev/urandom >/tmp/original
            dd if=/tmp/original of={mount}/{NAME} bs=1M oflag=direct status=none
            cmp /tmp/original /srv/share/{NAME}
            dd if={mount}/{NAME} bs=1M iflag=direct status=none | cmp - /tmp/original
            cmp {mount}/{NAME} /tmp/original
            rm /tmp/original {mount}/{NAME}
            findmnt -no OPTIONS {mount}
        """)
        after = server.counters()
    assert int(re.search(r"rsize=(\d+)", options)[1]) >= MIB
    assert after["connections"] == before["connections"]
    assert after["write_bytes_rdma_placed"] - before["write_bytes_rdma_placed"] == 2 * MIB
    assert after["read_bytes_rdma_zero_copy"] - before["read_bytes_rdma_zero_copy"] == 4 * MIB
