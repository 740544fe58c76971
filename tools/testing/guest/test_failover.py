# SPDX-License-Identifier: GPL-2.0
"""A cluster that is set up as the manual says loses nodes, under applications in a third guest.

The four applications of test_power_cuts.py work on the group `machines`, and one on `databases`.
"""

import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import pytest

from applications import Share, Windows, Workload
from cluster import Cluster, manual
from cluster.node import NAP, PATIENCE_SECONDS
from witness_client import AVAILABLE, UNAVAILABLE, Interface, WitnessClient

SHARES = {
    group: Share(address, group, f"/srv/{group}/share")
    for group, address in manual.ADDRESSES.items()
}


class Scene:
    """The cluster, the applications, and where each group should be."""

    def __init__(self, stack):
        self.cluster = stack.enter_context(Cluster())
        four = Workload.of_all_four(SHARES["machines"], self.cluster.client)
        self.main = stack.enter_context(four)
        self.main.slow_down()
        beside = Windows("beside", SHARES["databases"], None)
        self.beside = stack.enter_context(Workload(beside.share, [beside], []))
        self.beside.slow_down()
        self.holders = {self.main: self.cluster.one, self.beside: self.cluster.two}
        self.main.await_progress()
        self.opens = {it: it.lasting_opens(node) for it, node in self.holders.items()}
        self.lost = []

    def check(self):
        """Each group is served by its holder alone, with all that it had."""
        for workload, node in self.holders.items():
            workload.await_progress()
            workload.check(node)
            assert workload.lasting_opens(node) == self.opens[workload]
            if (other := self.cluster.other(node)).is_on:
                assert_holds_nothing_of(other, workload.share)
        assert self.cluster.switch.fenced == self.lost

    def give_up(self, node):
        for workload, holder in self.holders.items():
            if holder is node:
                self.holders[workload] = self.cluster.other(node)

    def kill(self, node):
        with self.main.at_full_speed():
            time.sleep(random.uniform(0, 2))
            self.cluster.switch.cut(node)
        self.cluster.switch.await_fencing(node)
        self.lost.append(node.name)
        self.give_up(node)

    def move(self, node):
        self.holders[self.main] = self.cluster.other(node)
        self.cluster.move(self.holders[self.main])

    def cut_link(self, node):
        """The node is well, and serves until its power is cut. Only then may the other begin."""
        with self.cluster.switch.slow_to_fence(node), self.main.at_full_speed():
            assert_holds_nothing_of(self.cluster.other(node), self.main.share)
            self.main.await_progress()
            assert node.serves("machines")
        self.cluster.switch.await_fencing(node)
        self.lost.append(node.name)
        self.give_up(node)

    def stop_server(self, node):
        """The groups leave it without a fence, and it can have them again after a cleanup."""
        node.run("systemctl stop rsmbd")
        self.give_up(node)
        self.check()
        assert self.cluster.failures(node)
        node.run(manual.commands("When something fails")[0])
        self.cluster.settle(node)

    def restart_server(self, node):
        """With a new module, and so slowly that the agent's monitor finds no server."""
        stop, start = manual.commands("Maintenance")[-1].rsplit("&&", 1)
        node.run(
            f"""
            {NAP}
            {stop} || exit
            until waiting=$(pgrep -x group); do nap 5; done
            nap 2
            {start}
            for pid in $waiting; do while [ -e /proc/$pid ]; do nap 1; done; done
            """,
            PATIENCE_SECONDS,
        )

    def bring_back(self, node, with_restart):
        """The wait for its boot is the cheapest time to restart the other node's server."""
        if node.is_on:
            return
        with ThreadPoolExecutor() as pool:
            booting = pool.submit(node.boot_again)
            if with_restart:
                self.restart_server(self.cluster.other(node))
        booting.result()
        if with_restart:
            self.check()
        assert not self.cluster.failures(node)

    def finish(self):
        for workload in self.holders:
            workload.finish()
        assert not self.cluster.failures(self.holders[self.main])
        reports = [it.kernel_report() for it in (*self.cluster.nodes, self.cluster.client)]
        assert not any(reports), reports


@contextmanager
def told_by(witness, share):
    """Samba's rpcclient finds the other node's witness, and hears of what happens inside."""
    offered = Interface(witness.name, witness.address, is_available=True, is_witness=True)
    deadline = time.monotonic() + PATIENCE_SECONDS
    with closing(WitnessClient(share.address)) as client:
        while offered not in (interfaces := client.interfaces()):
            assert time.monotonic() < deadline, interfaces
            time.sleep(2)
    with ThreadPoolExecutor() as pool, closing(WitnessClient(witness.address)) as client:
        handle = client.register(share.name, share.address)
        told = pool.submit(client.until_available, handle, PATIENCE_SECONDS)
        yield
        assert told.result() == [UNAVAILABLE, AVAILABLE]


def assert_holds_nothing_of(node, share):
    assert not node.serves(share.name)
    held = node.run("cat /proc/mounts; ip -oneline address")
    assert f" /srv/{share.name} " not in held and f" {share.address}/" not in held


@pytest.mark.timeout(4 * 3600)
def test_applications_work_through_failovers(rounds, record_property):
    first = ["kill", "move", "cut_link", "stop_server"]
    events = itertools.chain(first, itertools.cycle(["kill", "kill", "kill", "move"]))
    with ExitStack() as stack:
        scene = Scene(stack)
        seconds = []
        for number, event in zip(rounds(3, 20), events, strict=False):
            node = scene.holders[scene.main]
            scene.bring_back(scene.cluster.other(node), with_restart=number == 1)
            replays = scene.beside.replays()
            is_spared = scene.holders[scene.beside] is not node or event == "move"
            with told_by(scene.cluster.other(node), scene.main.share):
                started = time.monotonic()
                getattr(scene, event)(node)
            scene.main.await_progress()
            seconds.append(f"{event} {time.monotonic() - started:.0f}")
            print(seconds[-1])
            scene.check()
            assert (scene.beside.replays() == replays) == is_spared
        scene.finish()
        record_property("seconds of each round", ", ".join(seconds))
        record_property("steps of each application", scene.main.steps())
        record_property("requests that Windows replayed", scene.main.replays())
