# SPDX-License-Identifier: GPL-2.0
"""Runs the workloads against each server in turn, from a second guest."""

import itertools
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from harness import PASSWORD, USER
from labkit.network import Guest
from winclient import Credentials, Offer, Protection, Signing, WindowsClient

from .report import Samples
from .servers import PREPARE, PREPARE_CLIENT, WARM_UP, Contender
from .workloads import MIB, Workload

# A command in the guest still uses CPU after it has answered.
SETTLING_SECONDS = 0.7
# Linux's client offers no GMAC, and neither ksmbd nor Samba has it.
GMAC = [
    Workload(f"TCP GMAC, 1 MiB {verb}s", False, "gmac", verb, 64, "MiB", 0.9)
    for verb in ("read", "write")
]


def cpu_ms(guest: Guest) -> float:
    """The host's count for all of the guest's threads, which no sampling in the guest can miss."""
    threads = Path(f"/proc/{guest.qemu.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e6


class Comparison:
    def __init__(self, server: Guest, client: Guest, workloads: list[Workload]) -> None:
        self.server, self.client, self.workloads = server, client, workloads
        self.samples: Samples = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
        server.run(PREPARE)
        client.run(PREPARE_CLIENT)
        # What asking the guest costs by itself.
        counts = [self.switches() for _ in range(4)]
        self.idle_switches = min(later - earlier for earlier, later in itertools.pairwise(counts))

    def with_gmac(self, workload: Workload) -> float:
        credentials, offer = Credentials(USER, PASSWORD), Offer(signing=(Signing.GMAC,))
        with WindowsClient(self.server.address, credentials, Protection.SIGNED, offer) as client:
            file, data = client.tree("share").open("data"), os.urandom(MIB)
            started = time.monotonic()
            for offset in range(0, workload.count * MIB, MIB):
                if workload.script == "read":
                    file.read(MIB, offset)
                else:
                    file.write(data, offset)
            return (time.monotonic() - started) * 1000

    def visit(self, contender: Contender) -> Iterator[tuple[Workload, Callable[[], float]]]:
        """Each workload that `contender` can serve, with a function that gives its milliseconds."""
        self.server.run(contender.start)
        for (rdma, protection), group in itertools.groupby(
            self.workloads, lambda it: (it.rdma, it.protection)
        ):
            if protection == "gmac":
                for workload in group if contender.name == "rsmbd" else ():
                    yield workload, partial(self.with_gmac, workload)
            elif mount := contender.mount(self.server.address, rdma, protection):
                self.client.run(f"{mount}; {WARM_UP}")
                for workload in group:
                    script = contender.on_mount(workload.script)
                    yield workload, lambda it=script: float(self.client.run(it, 900))  # type: ignore[misc]
                self.client.run("umount /mnt")
        self.server.run(contender.stop)

    def record(self, workload: Workload, contender: Contender, **values: float) -> None:
        for metric, value in values.items():
            self.samples[workload.name][contender.name][metric].append(value)

    def switches(self) -> int:
        """The count before it syncs, so that no workload pays for the one before."""
        return int(self.server.run("grep ^ctxt /proc/stat; sync").split()[1])

    def time(self, contender: Contender) -> None:
        for workload, work in self.visit(contender):
            switches = self.switches()
            time.sleep(SETTLING_SECONDS)
            cpu = cpu_ms(self.server)
            latency = work() / workload.count
            self.record(
                workload,
                contender,
                cpu_ms=(cpu_ms(self.server) - cpu) / workload.count,
                latency_ms=latency,
                per_second=1000 / latency,
                switches=(self.switches() - switches - self.idle_switches) / workload.count,
            )
