# SPDX-License-Identifier: GPL-2.0
"""What a share loses while two others are stalled."""

import os
import time
from collections.abc import Iterator
from contextlib import closing
from statistics import median

import stalls
from harness import Server
from labkit.network import Guest
from winclient import File, Protection, requests
from winclient.constants import KIB

from .scale import Figure

BLOCK = os.urandom(64 * KIB)


def seconds_for_work(file: File) -> float:
    """Writes and reads with 16 requests in flight."""

    def once() -> float:
        start = time.monotonic()
        for _ in range(10):
            both = [requests.write(file.id, BLOCK), requests.read(file.id, len(BLOCK))]
            for sent in [file.tree.submit(it) for it in both * 8]:
                file.tree.channel.wait(sent).check()
        return time.monotonic() - start

    file.write(BLOCK)
    return median(once() for _ in range(9))


def lost_rate(server: Server) -> float:
    """The part of its rate that it loses, with 400 writes stalled on each of the others."""
    with (
        stalls.three_shares(server),
        server.client(Protection.PLAIN) as stalled,
        server.client(Protection.PLAIN) as client,
    ):
        files = [stalled.tree(share).open("file") for share in ("frozen", "dead")]
        healthy = client.tree("healthy").open("file")
        before = seconds_for_work(healthy)
        with stalls.frozen(server.guest), stalls.dead(server.guest):
            held = [stalls.start_writes(it, [BLOCK] * 400, requests.WRITE_THROUGH) for it in files]
            during = seconds_for_work(healthy)
        for sent in (it for writes in held for it in writes):
            stalled.tcp.wait(sent).check()
        return 1 - (before + seconds_for_work(healthy)) / 2 / during


def measure() -> Iterator[Figure]:
    with closing(Guest(2, 2048)) as guest:
        server = Server(guest)
        server.reset()
        yield "Share of its rate that a share loses while two others stall", lost_rate(server), 0.2
        if fault := guest.kernel_report():
            raise RuntimeError(f"the guest's kernel reported a fault:\n{fault}")
