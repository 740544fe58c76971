# SPDX-License-Identifier: GPL-2.0
"""How rsmbd's cost grows with clients, open files and directories, and what it leaves cached."""

import os
import random
import subprocess
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import batched
from statistics import median

from harness import PASSWORD, USER, Server
from labkit.network import Guest
from winclient import Access, Disposition, File, Protection, Request, Tree, requests

from .compare import cpu_ms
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


def cost_of_reads(server: Server, files: list[File]) -> float:
    return cost(server, lambda: [file.read(1) for file in random.choices(files, k=600)])


def in_compounds(tree: Tree, many: Iterable[Request]) -> list[File]:
    replies = (reply.check() for batch in batched(many, 100) for reply in tree.compound(*batch))
    return [File(tree, reply.fields("<64x16s")[0], reply) for reply in replies]


def clients(server: Server) -> Iterator[Figure]:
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

        files = [tree.open("file") for tree in connect(10)]
        files[0].write(b"x")
        few = cost_of_reads(server, files)
        files += [tree.open("file") for tree in connect(90)]
        yield "Cost of a read, 100 clients against 10", cost_of_reads(server, files) / few, 1.3
        before = memory(), threads()
        connect(500)
        yield "KiB for an idle client", (memory() - before[0]) / 500, 32
        yield (
            "Threads for an idle client, but for the workqueues'",
            (threads() - before[1]) / 500,
            0,
        )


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
    guests = [(2, 384, [parallelism, cache]), (1, 2048, [clients, files])]
    for cpus, memory_mib, parts in guests:
        with closing(Guest(cpus, memory_mib)) as guest:
            server = Server(guest)
            for part in parts:
                server.reset()
                yield from part(server)
            if fault := guest.kernel_report():
                raise RuntimeError(f"the guest's kernel reported a fault:\n{fault}")
