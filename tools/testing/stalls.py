# SPDX-License-Identifier: GPL-2.0
"""Three shares on three file systems: one to freeze, one whose NFS server can die, and a third."""

from collections.abc import Iterator
from contextlib import contextmanager

from harness import Server
from labkit.network import Guest
from mounts import nfs, unmount
from winclient import File, Request, requests

FROZEN, DEAD, HEALTHY = "/srv/share", "/mnt/dead", "/mnt/healthy"
EXPORT = "/mnt/export"
SHARES = "".join(
    f"[{name}]\npath = {path}\nread only = no\n"
    for name, path in [("frozen", FROZEN), ("dead", DEAD), ("healthy", HEALTHY)]
)


@contextmanager
def three_shares(server: Server) -> Iterator[None]:
    guest = server.guest
    guest.run(f"""
        mkdir -p {DEAD} {HEALTHY} {EXPORT}
        mount -t tmpfs -o mode=777 tmpfs {HEALTHY}
        mount -t tmpfs -o mode=777 tmpfs {EXPORT}
    """)
    try:
        with nfs(guest, EXPORT, DEAD):
            server.configure(shares=SHARES)
            yield
    finally:
        unmount(guest, HEALTHY)
        unmount(guest, EXPORT)


@contextmanager
def frozen(guest: Guest) -> Iterator[None]:
    guest.run("fsfreeze --freeze /srv")
    try:
        yield
    finally:
        guest.run("fsfreeze --unfreeze /srv")


@contextmanager
def dead(guest: Guest) -> Iterator[None]:
    """The NFS server hears nothing."""
    guest.run("tc qdisc add dev lo root netem loss 100%")
    try:
        yield
    finally:
        guest.run("tc qdisc del dev lo root")


def start_writes(file: File, blocks: list[bytes], flags: int = 0) -> list[Request]:
    """Sends a write for each block, and waits for their interim replies."""
    sent = [
        file.tree.submit(requests.write(file.id, block, number * len(block), flags))
        for number, block in enumerate(blocks)
    ]
    await_interim(file, *sent)
    return sent


def await_interim(file: File, *sent: Request) -> None:
    for request in sent:
        if not (reply := file.tree.channel.connection.wait_interim(request)).interim:
            raise AssertionError(f"{reply} came although the storage is stalled")
