# SPDX-License-Identifier: GPL-2.0
"""The cost of continuous availability: to bring opens back, to do I/O, and to other shares."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from statistics import median

from harness import Server
from labkit.network import Guest
from persistence import SHARES, Handle
from winclient import File, Offer, Option, Protection, Request, Tree, requests
from winclient.constants import KIB

from .meter import MeteredGuest
from .scale import Figure

OPENS, IN_FLIGHT, REQUESTS = 10_000, 64, 200
BLOCK = os.urandom(8 * KIB)
# The meter's readings of the same work differ by a few in a hundred.
SAME = 1.05
ORDINARY = "[share]\npath = /srv/share\nread only = no\n"
APART = "[available]\npath = /srv/available\nread only = no\ncontinuous availability = yes\n"


def send_all(tree: Tree, handles: list[Handle], make: Callable[[Handle], Request]) -> None:
    tree.call(requests.echo().but(credits=512))
    for first in range(0, len(handles), IN_FLIGHT):
        some = handles[first : first + IN_FLIGHT]
        for handle, sent in [(it, tree.submit(make(it))) for it in some]:
            handle.take(tree, tree.channel.wait(sent))


def coming_back(server: Server, count: int) -> Figure:
    """From the helper's start, with nothing cached, until the client has all of its opens again."""
    server.configure(shares=SHARES)
    server.guest.run(f"cd /srv/share; umask 0; seq {count} | xargs touch; sync")
    offer, handles = Offer(), [Handle(str(number + 1)) for number in range(count)]
    forget = "echo 3 >/proc/sys/vm/drop_caches"
    with server.client(Protection.PLAIN, offer) as client:
        server.guest.run(forget)
        start = time.monotonic()
        send_all(client.tree("available"), handles, Handle.creation)
        opening = time.monotonic() - start
        if not all(it.is_persistent() for it in handles):
            raise RuntimeError("not all opens are persistent")
        server.guest.run(f"rsmbctl stop; {forget}")
    start = time.monotonic()
    server.guest.run("rsmbctl serve --detach")
    with server.client(Protection.PLAIN, offer) as client:
        send_all(client.tree("available"), handles, Handle.reconnection)
        returning = time.monotonic() - start
    print(f"{count:,} opens took {opening:.1f} s, and were back in {returning:.1f} s", flush=True)
    return (
        f"Time until {count:,} persistent opens are back, against opening",
        returning / opening,
        2,
    )


def costs(guest: MeteredGuest, file: File) -> dict[str, float]:
    """The instructions of the server's kernel threads for each request."""

    def cost(work: Callable[[], object]) -> float:
        def repeat() -> None:
            for _ in range(REQUESTS):
                work()

        return median(guest.measure(repeat, REQUESTS).in_threads for _ in range(3))

    file.write(BLOCK)
    return {
        "READ": cost(lambda: file.read(len(BLOCK))),
        "WRITE": cost(lambda: file.write(BLOCK)),
        "CREATE and CLOSE": cost(lambda: file.tree.open("other").close()),
    }


def requests_beside(guest: MeteredGuest) -> Iterator[Figure]:
    server = Server(guest)
    server.reset()
    guest.run("mkdir -m 777 /srv/available")
    guest.load_symbols()

    def ordinary() -> dict[str, float]:
        with server.client(Protection.PLAIN) as client:
            return costs(guest, client.tree("share").open("file", options=Option.WRITE_THROUGH))

    server.configure(shares=ORDINARY)
    alone = ordinary()
    server.configure(shares=ORDINARY + APART)
    with server.client(Protection.PLAIN) as client:
        persistent = costs(guest, Handle("file").open(client.tree("available")).file)
        beside = ordinary()
    for kind in ("READ", "WRITE"):
        name = f"Cost of {kind} on a persistent open, against write-through on another share"
        yield name, persistent[kind] / alone[kind], SAME
    for kind, cost in beside.items():
        yield f"Cost of {kind} beside a continuously available share", cost / alone[kind], SAME


def measure(count: int = OPENS) -> Iterator[Figure]:
    with closing(Guest(2, 2048)) as guest:
        server = Server(guest)
        server.reset()
        yield coming_back(server, count)
        fault = guest.kernel_report()
    with closing(MeteredGuest()) as metered:
        yield from requests_beside(metered)
        if fault := fault or metered.kernel_report():
            raise RuntimeError(f"a guest's kernel reported a fault:\n{fault}")
