# SPDX-License-Identifier: GPL-2.0
"""`make demo-failover`: a node dies under a client that writes and verifies over RDMA."""

import json
import time

from applications import BLOCK, Linux, Share, Workload

from . import Cluster
from .manual import ADDRESSES
from .node import Node

SHARE = Share(ADDRESSES["machines"], "machines", "/srv/machines/share")
STARTED = time.monotonic()


def say(text: str) -> None:
    print(f"{time.monotonic() - STARTED:4.0f} s  {text}")


def show_holder(node: Node, workload: Workload) -> None:
    (open_id,) = workload.lasting_opens(node).values()
    counters = json.loads(node.run("rsmbctl status --json"))["counters"]
    placed = counters["write_bytes_rdma_placed"]
    assert placed, "no write has gone over RDMA"
    say(f"node {node.name} has the persistent open {open_id}")
    say(f"it has taken {placed:,} bytes of writes over RDMA")


def main() -> None:
    print("Two nodes with a shared disk, set up as in Documentation/failover.rst, and a client.")
    print("Without KVM this takes some minutes.\n")
    with Cluster(say) as cluster:
        client = cluster.client
        say(f"the client mounts //{SHARE.address}/{SHARE.name} with rdma,hard,persistenthandles")
        writer = Linux("disk", SHARE, client, "rdma")
        say(f"its program locks a file, writes blocks of {BLOCK >> 10} KiB and reads each back")
        with Workload(SHARE, [], [writer]) as workload:
            workload.await_progress()
            show_holder(cluster.one, workload)
            opens = workload.lasting_opens(cluster.one)

            cluster.switch.cut(cluster.one)
            killed = time.monotonic()
            say(f"KILLED the guest of node one, after {writer.steps} blocks")
            cluster.switch.await_fencing(cluster.one)
            say("node two has missed it, and has fenced it")
            workload.await_progress()
            say(f"the program goes on, after a pause of {time.monotonic() - killed:.0f} s")
            show_holder(cluster.two, workload)
            assert workload.lasting_opens(cluster.two) == opens

            blocks = writer.steps
            workload.check(cluster.two)
            say(f"a second client finds all {blocks} blocks intact, and the lock still held")
            workload.finish()
            say("the program has closed its file, and has seen no error")
        assert not (report := cluster.two.kernel_report() or client.kernel_report()), report
    print("\nThe RDMA devices are software, and the times say nothing about hardware.")


main()
