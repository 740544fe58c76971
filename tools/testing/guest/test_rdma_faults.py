# SPDX-License-Identifier: GPL-2.0
"""On adapters that do real DMA, a transfer fails alone, and a failed adapter is given up."""

import os
import time
from collections.abc import Callable
from contextlib import contextmanager
from itertools import count, islice, product
from typing import NamedTuple

import pytest

from adapter_profiles import BNXT_RE, CXGB4, MLX5, PROFILES, QEDR_IWARP
from adapters import ALL, reset_events
from labkit.machine import Dma, kernel_checks_itself
from winclient import Disconnected, Protection, Status, StatusError, requests
from winclient.constants import KIB, MIB
from winclient.tree import read_data
from windows_site import IWARP, PATIENCE_SECONDS, ROCE, by_name, refused, round_trip, wait_until

on_each_protocol = pytest.mark.parametrize("profile", [MLX5, CXGB4], ids=by_name)
on_each_device = pytest.mark.parametrize("device", [ROCE, IWARP], ids=by_name)
behind_bounce_buffers = pytest.mark.parametrize("dma_site", [Dma.BOUNCE], indirect=True, ids=str)

LENGTHS = [5147, 3780, 9000]
SIZE = sum(LENGTHS)
EXCLUSIVE_LOCK, UNLOCK = 0x2, 0x4


@pytest.fixture
def in_full(request):
    return request.config.getoption("all_rounds")


def verify_both_ways(placement, size, lengths=()):
    data = os.urandom(size)
    assert placement.write(data, lengths=lengths) == size
    assert placement.file.via(placement.tcp).read(size) == data
    assert placement.read(size, lengths=lengths) == data


@on_each_device
def test_large_folios_are_read_from_the_page_cache(dma_site, device):
    with dma_site.placement(device, Protection.PLAIN) as placement:
        dma_site.guest.run("dd if=/dev/urandom of=/srv/share/placed bs=2M count=1 iflag=fullblock")
        data = placement.file.via(placement.tcp).read(2 * MIB)
        before = dma_site.server.counters()["read_bytes_rdma_zero_copy"]
        for size in (512 * KIB, 2 * MIB):
            assert placement.read(size) == data[:size]
        moved = dma_site.server.counters()["read_bytes_rdma_zero_copy"] - before
        assert moved == 512 * KIB + 2 * MIB


def test_an_iwarp_write_with_descriptors_that_end_inside_pages(dma_site):
    with dma_site.placement(IWARP, Protection.PLAIN) as placement:
        verify_both_ways(placement, 5147 + 3780, [5147, 3780])


class Exchange(NamedTuple):
    """A request that is ready to be sent, and the check of its reply."""

    request: object
    check: Callable


class Subject:
    """A file on an RDMA channel, whose content is known."""

    def __init__(self, placement):
        self.placement, self.tree = placement, placement.file.tree
        self.over_tcp = placement.file.via(placement.tcp)
        self.content = os.urandom(SIZE)
        self.over_tcp.write(self.content)

    def placed_read(self):
        transfer = self.placement.prepare_read(SIZE, lengths=LENGTHS)

        def check(reply):
            assert self.placement.finish_read(transfer, reply) == self.content

        return Exchange(transfer.request, check)

    def placed_write(self):
        data = os.urandom(SIZE)
        transfer = self.placement.prepare_write(data, lengths=LENGTHS)

        def check(reply):
            assert self.placement.finish_write(transfer, reply) == SIZE
            self.content = data

        return Exchange(transfer.request, check)

    def inline_read(self):
        def check(reply):
            assert read_data(reply) == self.content

        return Exchange(requests.read(self.placement.file.id, SIZE), check)

    def succeeded(self, exchange, reply):
        """Either way the file must be right, and the connection must serve the next request."""
        try:
            exchange.check(reply)
        except StatusError as error:
            assert error.status == Status.INSUFFICIENT_RESOURCES
        assert self.over_tcp.read(2 * SIZE) == self.content
        assert self.placement.read(SIZE) == self.content
        return reply.status == Status.SUCCESS


@contextmanager
def faulty_adapter(site, profile):
    """Its connections must have left no mapping behind when they have ended."""
    with site.adapter(profile, checks_invalidation=True) as device:
        idle = site.fabric.mappings(device.name)
        try:
            yield device
        finally:
            site.inject("none")
        wait_until(lambda: site.fabric.mappings(device.name) <= idle)


def fail_each_mapping(site, subject, prepare, at_once, steps=None):
    """Fails `at_once` mappings from each one on. Returns whether each request succeeded."""
    neighbour = subject.tree.open("neighbour")
    data = round_trip(neighbour, 3000)
    outcomes = []
    for skip in islice(count(), steps):
        exchange = prepare()
        site.inject("mapping", skip, at_once)
        sent = subject.tree.submit(exchange.request)
        beside = subject.tree.submit(requests.read(neighbour.id, len(data)))
        reply = subject.tree.channel.wait(sent)
        assert read_data(subject.tree.channel.wait(beside)) == data
        struck = site.inject("none")
        succeeded = subject.succeeded(exchange, reply)
        if not struck.count:
            assert succeeded and outcomes
            break
        outcomes.append(succeeded)
    return outcomes


@on_each_protocol
def test_a_transfer_that_cannot_be_mapped_fails_alone(dma_site, profile, in_full):
    protections = [Protection.PLAIN, Protection.SIGNED] if in_full else [Protection.PLAIN]
    with faulty_adapter(dma_site, profile) as device:
        for protection in protections:
            with dma_site.placement(device, protection) as placement:
                subject = Subject(placement)
                for prepare in (subject.placed_read, subject.placed_write):
                    outcomes = fail_each_mapping(dma_site, subject, prepare, ALL)
                    assert outcomes.count(False) >= len(LENGTHS)
                    if in_full:
                        assert all(fail_each_mapping(dma_site, subject, prepare, 1))
                steps = None if in_full else 3
                assert all(fail_each_mapping(dma_site, subject, subject.inline_read, ALL, steps))


@contextmanager
def subject_beside_a_lock(site, device, protection):
    """Another request waits on the channel all the while, and must succeed at the end."""
    with site.placement(device, protection) as placement:
        subject = Subject(placement)
        holder = subject.over_tcp.tree
        held, waiting = holder.open("neighbour"), holder.open("neighbour")
        holder.call(requests.lock(held.id, 0, 1, EXCLUSIVE_LOCK)).check()
        beside = subject.tree.submit(requests.lock(waiting.id, 0, 1, EXCLUSIVE_LOCK))
        yield subject
        holder.call(requests.lock(held.id, 0, 1, UNLOCK)).check()
        subject.tree.channel.wait(beside).check()
        waiting.close()


def fail_each_allocation(site, device, protection, prepare, in_full):
    """Returns how many allocations the request makes.

    In full, each has a new channel, since some happen only once on one.
    """
    skips = count()
    while True:
        with subject_beside_a_lock(site, device, protection) as subject:
            for skip in skips:
                exchange = prepare(subject)
                site.inject("allocation", skip, 1)
                try:
                    reply = subject.tree.call(exchange.request)
                except Disconnected:
                    pytest.fail("\n".join(["the channel ended in", *site.inject("none").stack]))
                # With a count of 0 the probes stay, which is quicker.
                struck = site.inject("allocation", 0, 0)
                succeeded = subject.succeeded(exchange, reply)
                if not struck.count:
                    assert succeeded
                    return skip
                if in_full:
                    break


@behind_bounce_buffers
@on_each_protocol
def test_a_transfer_without_memory_fails_alone(dma_site, profile, in_full):
    protections = [Protection.PLAIN, Protection.SIGNED] if in_full else [Protection.PLAIN]
    kinds = [Subject.placed_write, Subject.placed_read, Subject.inline_read]
    with faulty_adapter(dma_site, profile) as device:
        for protection, prepare in product(protections, kinds):
            assert fail_each_allocation(dma_site, device, protection, prepare, in_full)


def await_quiet(site):
    """A connection that is still ending would give bounce buffers back."""
    wait_until(lambda: "rsmbd" not in site.guest.run("rdma resource show pd"))


@behind_bounce_buffers
@on_each_device
def test_a_full_bounce_pool_fails_only_placement(dma_site, device):
    await_quiet(dma_site)
    with dma_site.placement(device, Protection.PLAIN) as placement:
        subject = Subject(placement)
        with dma_site.bounce_pool_full():
            with refused(Status.INSUFFICIENT_RESOURCES):
                placement.read(SIZE)
            with refused(Status.INSUFFICIENT_RESOURCES):
                placement.write(bytes(SIZE))
            assert placement.file.read(SIZE) == subject.content
        with dma_site.bounce_pool_full(room=1536 * KIB):
            verify_both_ways(placement, 3 * MIB)


@behind_bounce_buffers
def test_a_connection_that_cannot_be_mapped_is_refused(dma_site):
    await_quiet(dma_site)
    with faulty_adapter(dma_site, CXGB4) as device:
        with dma_site.bounce_pool_full(room=16 * KIB), pytest.raises(Disconnected):
            dma_site.direct(device).negotiate()
        with dma_site.placement(device) as placement:
            verify_both_ways(placement, SIZE)


def rdma_connections(site):
    return [it for it in site.server.status()["connections"] if it["local"]["transport"] == "rdma"]


def fail_during_transfers(site, profile, events, removes):
    """The events, and the removal if any, come when a transfer is mapped."""
    with (
        site.adapter(profile) as device,
        site.placement(device, Protection.PLAIN) as busy,
        site.placement(device, Protection.PLAIN) as idle,
    ):
        data = os.urandom(MIB)
        busy.write(data)
        busy.link.probe_seconds = 1
        failure = site.causing(device, *events)
        if removes:
            failure += f"rdma link delete {device.name}"
        mappings = f"{site.fabric.controls(device.name)}/mappings"
        site.guest.run(f"""
            rm -f /run/failed
            before=$(<{mappings})
            {{
                while (($(<{mappings}) <= before)); do
                    [ -e /sys/class/infiniband/{device.name} ] || exit
                done
                {failure}
                touch /run/failed
            }} &>/dev/null &
        """)
        with pytest.raises(Disconnected):
            deadline = time.monotonic() + PATIENCE_SECONDS
            while time.monotonic() < deadline:
                busy.write(data)
                assert busy.read(MIB) == data
        # The idle client sends nothing that could show the server the failure.
        wait_until(lambda: not rdma_connections(site))
        wait_until(lambda: not site.guest.attempt("ls /run/failed").status)
        assert idle.file.via(idle.tcp).read(2 * MIB) == data


@pytest.mark.parametrize("protocol", ["roce", "iwarp"])
def test_a_reset_ends_the_adapters_connections(dma_site, protocol, in_full):
    sample = [MLX5, QEDR_IWARP] if dma_site.guest.dma is Dma.IOMMU else [BNXT_RE, CXGB4]
    for profile in PROFILES if in_full else sample:
        if profile.protocol == protocol:
            events = reset_events(profile)
            # If no queue shows the reset, the removal that follows it ends the connections.
            is_silent = not profile.flushes_after_reset and "qp-fatal" not in events
            fail_during_transfers(dma_site, profile, events, removes=is_silent)


@pytest.mark.parametrize("event", ["qp-fatal", "cq-error", "removal"])
def test_a_failing_adapter_loses_its_connections(dma_site, event, in_full):
    sample = [MLX5] if dma_site.guest.dma is Dma.IOMMU else [CXGB4]
    for profile in [MLX5, CXGB4] if in_full else sample:
        removes = event == "removal"
        fail_during_transfers(dma_site, profile, [] if removes else [event], removes)


MISTAKES = {
    "virtual-address": "DMA to the virtual address",
    "beyond-the-mapping": "which are not mapped",
    "wrong-direction": "which are mapped for the other direction",
    "wrong-unmapping": "no mapping of 255 bytes",
}


def test_the_lab_reports_wrong_dma(dma_site):
    guest = dma_site.guest
    with dma_site.adapter(CXGB4) as device:
        for mistake, complaint in MISTAKES.items():
            assert not guest.kernel_report()
            dma_site.cause(device, mistake)
            mark = f"lab: made {mistake} at {len(guest.log())}"
            guest.run(f"echo {mark} >/dev/kmsg")
            wait_until(lambda mark=mark: mark in guest.log())
            assert guest.kernel_report()
            assert complaint in guest.log()
    if kernel_checks_itself():
        assert "frees DMA memory with different size" in guest.log()
        dma_site.fabric.assert_in_force(ROCE.name)
