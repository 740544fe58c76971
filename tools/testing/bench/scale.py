# SPDX-License-Identifier: GPL-2.0
"""How rsmbd's cost grows with clients, open files and directories, and what it leaves cached."""

import os
import random
import subprocess
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import batched
from statistics import median

from harness import PASSWORD, ROCE_ADDRESS, USER, Server
from labkit.network import Guest
from traces import replies_by_cpu
from winclient import Access, Disposition, File, Protection, Request, Tree, requests
from winclient.constants import KIB
from winclient.direct import AGENT_PORT

from . import windows_work
from .compare import cpu_ms
from .meter import MeteredGuest
from .servers import DATA_BYTES
from .workloads import MIB

# A name, what was measured, and the most that it should be.
Figure = tuple[str, float, float]
MANY_FILES = 100_000


def meminfo_kib(server: Server, *fields: str) -> int:
    lines = map(str.split, server.guest.run("cat /proc/meminfo").splitlines())
    return sum(int(value) for name, value, *_ in lines if name[:-1] in fields)


def cost(server: Server, work: Callable[[], object]) -> float:
    def once() -> float:
        before = cpu_ms(server.guest)
        work()
        return cpu_ms(server.guest) - before

    return median(once() for _ in range(5))


def in_compounds(tree: Tree, many: Iterable[Request]) -> list[File]:
    replies = (reply.check() for batch in batched(many, 100) for reply in tree.compound(*batch))
    return [File(tree, reply.fields("<64x16s")[0], reply) for reply in replies]


def idle_clients(server: Server) -> Iterator[Figure]:
    def memory() -> int:
        server.guest.run("sync; echo 3 >/proc/sys/vm/drop_caches")
        return meminfo_kib(server, "Slab", "VmallocUsed", "Percpu", "KernelStack")

    def threads() -> int:
        return int(server.guest.run("ps -eL -o comm= | grep -vc ^kworker"))

    with ExitStack() as stack:

        def connect(count: int) -> list[Tree]:
            return [
                stack.enter_context(server.client(Protection.PLAIN)).tree("share")
                for _ in range(count)
            ]

        connect(100)
        before = memory(), threads()
        connect(500)
        yield "KiB for an idle client", (memory() - before[0]) / 500, 32
        yield (
            "Threads for an idle client, but for the workqueues'",
            (threads() - before[1]) / 500,
            0,
        )


def busy_clients() -> Iterator[Figure]:
    reads = 3000
    with closing(MeteredGuest()) as guest, ExitStack() as stack:
        server = Server(guest)
        server.reset()
        guest.run("head -c 4k /dev/urandom | install -m 666 /dev/stdin /srv/share/file")
        guest.load_symbols()
        opens: list[File] = []

        def work() -> None:
            for file in random.choices(opens, k=reads):
                file.read(4096)

        def costs(count: int) -> tuple[int, float]:
            while len(opens) < count:
                client = stack.enter_context(server.client(Protection.PLAIN))
                opens.append(client.tree("share").open("file"))
            return guest.measure(work, reads).instructions, cost(server, work)

        few, many = costs(10), costs(100)
        yield "Instructions for a read, 100 clients against 10", many[0] / few[0], 1.2
        yield "CPU time for a read, 100 clients against 10", many[1] / few[1], 1.2


def spread(server: Server) -> Iterator[Figure]:
    # Soft-RoCE then completes on one CPU, as an adapter interrupts one.
    server.guest.run(f"""
        echo 1 >/sys/devices/virtual/workqueue/cpumask
        head -c {DATA_BYTES} /dev/zero | install -m 666 /dev/stdin /srv/share/data
        winclient agent {server.address} {AGENT_PORT}
    """)
    work, _ = windows_work.random_io("data", False, 8 * KIB, 3000, 32)
    with server.client(Protection.PLAIN) as client, replies_by_cpu(server.guest) as counts:
        channels = client.bind(client.connect_rdma(ROCE_ADDRESS))
        work(windows_work.Session(client.tree("share"), channels))
    shares = [count / sum(counts) for count in counts]
    yield "Share of one RDMA connection's reads on the busiest of 4 CPUs", max(shares), 0.5
    yield "CPUs that serve less than a tenth of them", 4 - sum(it >= 0.1 for it in shares), 0


def files(server: Server) -> Iterator[Figure]:
    server.guest.run(f"""
        cd /srv/share
        mount -t tmpfs -o nr_inodes=1M tmpfs . && cd $PWD
        mkdir -m 777 small large
        (cd small; seq 1000 | xargs touch)
        (cd large; seq {MANY_FILES} | xargs touch)
    """)
    with server.client(Protection.PLAIN) as client:
        tree, names = client.tree("share"), iter(range(1 << 30))

        def create_in(directory: str) -> float:
            def create() -> None:
                for _ in range(60):
                    tree.open(rf"{directory}\new{next(names)}").close()

            return cost(server, create)

        small = create_in("small")
        yield "Cost of a create, 100,000 entries against 1,000", create_in("large") / small, 2

        def open_all(numbers: range) -> list[File]:
            paths = (rf"large\{number + 1}" for number in numbers)
            return in_compounds(
                tree, (requests.create(it, Access.READ, Disposition.OPEN) for it in paths)
            )

        def cost_of_queries(opens: list[File]) -> float:
            return cost(server, lambda: [it.query(1, 5) for it in random.choices(opens, k=600)])

        opens = open_all(range(1000))
        few = cost_of_queries(opens)
        opens += open_all(range(1000, MANY_FILES))
        yield "Cost of a query, 100,000 open files against 1,000", cost_of_queries(opens) / few, 1.3


def parallelism(server: Server) -> Iterator[Figure]:
    def idle_and_total() -> list[tuple[int, int]]:
        lines = server.guest.run("grep '^cpu[01]' /proc/stat").splitlines()
        return [(int(ticks[3]), sum(map(int, ticks))) for _, *ticks in map(str.split, lines)]

    server.guest.run("truncate -s 256M /srv/share/data; cat /srv/share/data >/dev/null")
    command = ["smbclient", f"//{server.address}/share", "-U", f"{USER}%{PASSWORD}"]
    before = idle_and_total()
    subprocess.run(
        [*command, "--client-protection=encrypt", "-c", "get data /dev/null"],
        check=True,
        capture_output=True,
    )
    pairs = zip(before, idle_and_total(), strict=True)
    idle = max((new[0] - old[0]) / (new[1] - old[1]) for old, new in pairs)
    yield "Idle share of the idler of 2 CPUs, in one client's encrypted read", idle, 0.25


def cache(server: Server) -> Iterator[Figure]:
    memory, data = server.guest.memory_mib * MIB, os.urandom(MIB)
    for mode in ("direct", "drop-behind"):
        server.configure(shares=f"[share]\npath = /srv/share\nread only = no\nio mode = {mode}")
        with server.client(Protection.PLAIN) as client, client.tree("share").open(mode) as file:
            for offset in range(0, 2 * memory, MIB):
                file.write(data, offset)
            cached = int(server.guest.run(f"fincore -nbo RES /srv/share/{mode}"))
        yield f"Share of memory cached after a {mode} write of twice as much", cached / memory, 0.1


def measure() -> Iterator[Figure]:
    yield from busy_clients()
    guests = [(4, 1024, [spread]), (2, 384, [parallelism, cache]), (1, 2048, [idle_clients, files])]
    for cpus, memory_mib, parts in guests:
        with closing(Guest(cpus, memory_mib)) as guest:
            server = Server(guest)
            for part in parts:
                server.reset()
                yield from part(server)
            if fault := guest.kernel_report():
                raise RuntimeError(f"the guest's kernel reported a fault:\n{fault}")
