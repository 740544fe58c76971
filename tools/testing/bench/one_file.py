# SPDX-License-Identifier: GPL-2.0
"""How rsmbd's cost grows with the locks, opens and leases on one file."""

import struct
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import batched

from harness import Server
from labkit.network import Guest
from winclient import Access, Command, Protection, Request, Status, Tree, WindowsClient, requests

from .compare import cpu_ms
from .scale import Figure, in_compounds

FEW, MANY, MOST_GROWTH = 500, 5000, 15
EXCLUSIVE_AT_ONCE, UNLOCK = 0x12, 0x4
LEASE, READ, READ_AND_HANDLE = 0xFF, 1, 3
SHARE_READ = 1
SHARES = "".join(
    f"[{name}]\npath = /srv/share\nread only = no\nsmb only = {smb_only}\n"
    for name, smb_only in (("share", "no"), ("private", "yes"))
)

# It yields the name of each step when that is done, and None after what is not to be measured.
Scenario = Callable[[Tree, int], Iterator[str | None]]


def run_all(tree: Tree, many: Iterable[Request], status: int = Status.SUCCESS) -> None:
    for batch in batched(many, 100):
        for reply in tree.compound(*batch):
            if reply.status != status:
                raise RuntimeError(f"unexpected reply: {reply}")


def connect(client: WindowsClient, share: str) -> Tree:
    tree = client.tree(share)
    tree.call(requests.echo().but(credits=512))
    return tree


def locks(tree: Tree, count: int) -> Iterator[str | None]:
    holder, other = (tree.open(f"locks{count}").id for _ in range(2))
    offsets = range(2, 2 * count + 2, 2)
    yield None
    run_all(tree, (requests.lock(holder, at, 1, EXCLUSIVE_AT_ONCE) for at in offsets))
    yield "taking locks"
    run_all(tree, (requests.write(other, b"x", at) for at in offsets), Status.FILE_LOCK_CONFLICT)
    yield "checking writes against locks"
    ends = (0, offsets.stop)
    run_all(tree, (requests.lock(other, at, 1, EXCLUSIVE_AT_ONCE) for at in ends))
    run_all(tree, [requests.close(other)])
    yield "closing an open with locks around another's"
    run_all(tree, (requests.lock(holder, at, 1, UNLOCK) for at in offsets))
    yield "giving up locks"
    run_all(tree, [requests.close(holder)])


def leased(name: str, number: int) -> Request:
    wish = struct.pack("<QQII8x16s4x", number, hash(name) % 2**64, READ_AND_HANDLE, 0, b"")
    how = {b"RqLs": wish}
    return requests.create(name, Access.READ, share=SHARE_READ, oplock=LEASE, contexts=how)


def answer_breaks(tree: Tree, count: int) -> None:
    keys = [tree.channel.connection.wait_break().fields("<8x16s")[0] for _ in range(count)]
    answers = (struct.pack("<H6x16sI8x", 36, key, READ) for key in keys)
    run_all(tree, (Request(Command.OPLOCK_BREAK, answer) for answer in answers))


def leases(tree: Tree, count: int) -> Iterator[str | None]:
    name = f"leases{count}"
    files = in_compounds(tree, (leased(name, number) for number in range(count)))
    yield "opening with leases"
    writer = tree.submit(requests.create(name))
    answer_breaks(tree, count)
    tree.channel.wait(writer)
    yield "breaking and acknowledging leases"
    run_all(tree, [requests.create(name)] * count, Status.SHARING_VIOLATION)
    yield "refusing opens for their share mode"
    run_all(tree, (requests.close(file.id) for file in files))
    yield "closing opens with leases"


def costs(server: Server, share: str, scenario: Scenario, count: int) -> dict[str, float]:
    with server.client(Protection.PLAIN) as client:
        tree, spent = connect(client, share), {}
        before = cpu_ms(server.guest)
        for step in scenario(tree, count):
            after = cpu_ms(server.guest)
            if step:
                spent[step] = after - before
            before = after
    return spent


def longest_wait(server: Server) -> float:
    """The seconds that an unrelated client waits at most while many leases are broken."""
    with server.client(Protection.PLAIN) as holder, server.client(Protection.PLAIN) as other:
        tree, file = connect(holder, "share"), other.tree("share").open("unrelated")
        file.write(b"x")
        in_compounds(tree, (leased("storm", number) for number in range(MANY)))
        longest = 0.0
        with ThreadPoolExecutor(1) as pool:
            tree.submit(requests.create("storm"))
            # The answers are left out: they are requests, which take their turns like any others.
            breaks = pool.submit(
                lambda: [tree.channel.connection.wait_break() for _ in range(MANY)]
            )
            while not breaks.done():
                started = time.monotonic()
                file.read(1)
                longest = max(longest, time.monotonic() - started)
                time.sleep(0.01)
            breaks.result()
        return longest


def figures(server: Server) -> Iterator[Figure]:
    server.configure(shares=SHARES)
    for share, scenario, note in [
        ("private", locks, ", SMB only"),
        ("share", locks, ""),
        ("share", leases, ""),
    ]:
        # The first run pays for the emulator's translation of the code.
        _, few, many = (costs(server, share, scenario, count) for count in (100, FEW, MANY))
        for step, cost in many.items():
            yield f"Cost of {step}{note}, {MANY:,} against {FEW}", cost / few[step], MOST_GROWTH
    yield f"Seconds that another client waits while {MANY:,} leases break", longest_wait(server), 1


def measure() -> Iterator[Figure]:
    with closing(Guest(1, 2048)) as guest:
        server = Server(guest)
        server.reset()
        yield from figures(server)
        if fault := guest.kernel_report():
            raise RuntimeError(f"the guest's kernel reported a fault:\n{fault}")
