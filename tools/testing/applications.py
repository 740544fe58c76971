# SPDX-License-Identifier: GPL-2.0
"""Applications that must work through the loss of their server with no error.

They are Windows' and Linux's, each over TCP and RDMA, and keep one persistent open with a lock.
"""

import itertools
import json
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self

from harness import PASSWORD, USER
from labkit.network import Guest
from persistence import EXCLUSIVE, SHARED, UNLOCK, Handle, delete, lock, rename, replayed
from winclient import (
    Access,
    Credentials,
    Disconnected,
    Disposition,
    Offer,
    Placement,
    Protection,
    Reply,
    Request,
    Status,
    StatusError,
    Tree,
    WindowsClient,
    requests,
)
from winclient.direct import AGENT_PORT, Direct
from winclient.transport import Tcp

BLOCK = 32 << 10
ACCOUNT = Credentials(USER, PASSWORD)
OUTAGE_SECONDS = 600
KEEPALIVE_SECONDS = 5
SLOW_STEP_SECONDS = 20
RDMA = """
    modprobe -a rdma_rxe rdma_ucm
    insmod /usr/lib/late_gid.ko
    rdma link add rxe0 type rxe netdev eth0
"""


def block(number: int) -> bytes:
    return number.to_bytes(4) * (BLOCK // 4)


def prepare_client(guest: Guest) -> None:
    guest.run(f"{RDMA}modprobe cifs; winclient agent {guest.address} {AGENT_PORT}")


@dataclass(frozen=True)
class Share:
    """Where applications work. A server that comes back may at first refuse with `starting`."""

    address: str
    name: str
    directory: str
    starting: Collection[Status] = ()


class Windows:
    """An application, and below it what Windows does when it loses the server (MS-SMB2 3.2.7.1)."""

    def __init__(self, name: str, share: Share, agent: Guest | None) -> None:
        self.name, self.share, self.agent = name, share, agent
        self.offer, self.sequence = Offer(), 0
        self.handles: list[Handle] = []
        self.closing: Handle | None = None
        self.sequences = (index << 4 | n for n in itertools.cycle(range(16)) for index in (1, 2))
        self.steps, self.replays = 0, 0
        self._hurried = threading.Event()
        self._hurried.set()
        self.is_stopping = False
        self.between_steps = threading.Lock()
        self.connect()
        self.disk = self.open(Handle(name))

    def connect(self) -> None:
        self.client = WindowsClient(self.share.address, ACCOUNT, Protection.PLAIN, self.offer)
        self.client.tcp.session.channel_sequence = self.sequence
        self.tree = self.client.tree(self.share.name)
        if self.agent:
            self.client.agent = self.agent.address
            self.tree = self.tree.via(
                *self.client.bind(self.client.connect_rdma(self.share.address))
            )
        link = self.tree.channel.connection.transport
        if isinstance(link, Direct):
            link.probe_seconds = KEEPALIVE_SECONDS
        elif isinstance(link, Tcp):
            link.keep_alive(KEEPALIVE_SECONDS)

    def recover(self) -> None:
        deadline = time.monotonic() + OUTAGE_SECONDS
        self.sequence += 1
        while True:
            self.client.close()
            try:
                # TCP would wait ever longer between its tries.
                socket.create_connection((self.share.address, 445), 2).close()
                self.connect()
                return self.reclaim()
            except (Disconnected, OSError, StatusError) as error:
                is_final = (
                    isinstance(error, StatusError) and error.status not in self.share.starting
                )
                if is_final or self.is_stopping or time.monotonic() > deadline:
                    raise
                time.sleep(1)

    def reclaim(self) -> None:
        for handle in list(self.handles):
            reply = self.tree.call(handle.reconnection())
            if handle is self.closing and reply.status == Status.OBJECT_NAME_NOT_FOUND:
                self.handles.remove(handle)
            else:
                handle.take(self.tree, reply)

    def call(self, make: Callable[[], Request | None]) -> Reply | None:
        """Sends what `make` returns, if anything, until there is a reply."""
        is_replay = False
        while True:
            try:
                if (request := make()) is None:
                    return None
                return self.tree.call(replayed(request) if is_replay else request).check()
            except (Disconnected, OSError):
                self.recover()
                is_replay, self.replays = True, self.replays + 1

    def open(self, handle: Handle) -> Handle:
        reply = self.call(handle.creation)
        assert reply and handle.take(self.tree, reply).is_persistent()
        self.handles.append(handle)
        return handle

    def close(self, handle: Handle) -> None:
        self.closing = handle
        self.call(lambda: requests.close(handle.id) if handle in self.handles else None)
        with suppress(ValueError):
            self.handles.remove(handle)

    def lock(self, offset: int, flags: int) -> None:
        sequence = next(self.sequences)
        self.call(lambda: lock(self.disk.id, offset, flags, sequence))

    def writing(self, data: bytes, offset: int) -> Request:
        if not self.agent:
            return requests.write(self.disk.id, data, offset)
        self.placed = Placement(self.disk.file).prepare_write(data, offset)
        return self.placed.request

    def step(self, number: int) -> None:
        """It leaves a block, the lock on byte `number` alone, and every other time a file."""
        self.call(lambda: self.writing(block(number), (number + 1) * BLOCK))
        if self.agent:
            with suppress(Disconnected, OSError):
                self.placed.buffer.release()
        # Taken twice, an exclusive lock would fail, and a shared one would outlast its unlock.
        self.lock(number, EXCLUSIVE if number % 2 else SHARED)
        if number:
            self.lock(number - 1, UNLOCK)
        how = {"disposition": Disposition.CREATE, "access": Access.READ_WRITE | Access.DELETE}
        small = self.open(Handle(f"{self.name}.new", how))
        self.call(lambda: rename(small.id, f"{self.name}.{number}"))
        if number % 2:
            self.call(lambda: delete(small.id))
        self.close(small)

    def run(self) -> None:
        while not self.is_stopping:
            with self.between_steps:
                self.step(self.steps)
                self.steps += 1
            time.sleep(0.01)
            self._hurried.wait(SLOW_STEP_SECONDS)

    def hurry(self, is_hurried: bool) -> None:
        (self._hurried.set if is_hurried else self._hurried.clear)()

    def check(self, rival: Tree, first: int, server: Guest) -> None:
        with self.between_steps, rival.open(self.name) as file:
            for number in range(first, self.steps):
                assert file.read(BLOCK, (number + 1) * BLOCK) == block(number), number
                is_free = rival.call(lock(file.id, number, EXCLUSIVE)).status == Status.SUCCESS
                assert is_free == (number != self.steps - 1), number
            names = server.run(f"cd {self.share.directory}; echo {self.name}.*").split()
            assert set(names) == {f"{self.name}.{it}" for it in range(0, self.steps, 2)}


class Linux:
    """guest/fixtures/keep_writing.py on a mount of its own."""

    def __init__(self, name: str, share: Share, guest: Guest, options: str) -> None:
        self.name, self.guest = name, guest
        options += f",user={USER},password={PASSWORD},hard,persistenthandles,echo_interval=10"
        guest.run(f"""
            mkdir /mnt/{name}; touch /exchange/{name}
            mount -t cifs //{share.address}/{share.name} /mnt/{name} -o nosharesock,{options}
            python3 /src/tools/testing/guest/fixtures/keep_writing.py \
                /mnt/{name}/{name} /run/stop /exchange/{name}.slow &>/exchange/{name} &
        """)

    def hurry(self, is_hurried: bool) -> None:
        slow = self.guest.exchange / f"{self.name}.slow"
        if is_hurried:
            slow.unlink(missing_ok=True)
        else:
            slow.touch()

    def output(self) -> str:
        return (self.guest.exchange / self.name).read_text()

    @property
    def steps(self) -> int:
        if "Traceback" in (output := self.output()):
            log = self.guest.run("sleep 3; dmesg | tail -40")
            raise AssertionError(f"{self.name}: {self.output()[-600:]}\n{log}")
        return output.replace("done\n", "").count("\n")

    def check(self, rival: Tree, first: int, server: Guest) -> None:
        with rival.open(self.name) as file:
            assert rival.call(lock(file.id, 0, SHARED)).status == Status.LOCK_NOT_GRANTED
            for number in range(first, self.steps):
                assert file.read(BLOCK, (number + 1) * BLOCK) == block(number), number


class Workload:
    """Applications that run on one share while this context lasts."""

    def __init__(self, share: Share, windows: list[Windows], linux: list[Linux]) -> None:
        self.share, self.windows, self.linux = share, windows, linux
        self.everyone: list[Windows | Linux] = [*windows, *linux]
        self._checked = dict.fromkeys(self.everyone, 0)
        self._is_hurried = True

    @classmethod
    def of_all_four(cls, share: Share, client: Guest) -> Self:
        windows = [Windows("windows-tcp", share, None), Windows("windows-rdma", share, client)]
        linux = [Linux(f"linux-{it}", share, client, it) for it in ("sign", "rdma")]
        return cls(share, windows, linux)

    def __enter__(self) -> Self:
        self._pool = ThreadPoolExecutor()
        self._running = [self._pool.submit(it.run) for it in self.windows]
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_windows()
        self._pool.shutdown()

    def _stop_windows(self) -> None:
        for application in self.windows:
            application.is_stopping = True
        self._hurry(True)

    def _hurry(self, is_hurried: bool) -> None:
        self._is_hurried = is_hurried
        for application in self.everyone:
            application.hurry(is_hurried)

    def slow_down(self) -> None:
        """Unless they are awaited, they take only a few steps a minute, and leave the CPU free."""
        self._hurry(False)

    @contextmanager
    def at_full_speed(self) -> Iterator[None]:
        self._hurry(True)
        self.await_progress()
        yield
        self.slow_down()

    def _await(self, late: Callable[[], list[str]]) -> None:
        deadline = time.monotonic() + OUTAGE_SECONDS
        while names := late():
            for application in self._running:
                if application.done():
                    application.result()
            assert time.monotonic() < deadline, f"{names} did not go on"
            time.sleep(0.2)

    def await_progress(self) -> None:
        """Until each application has made a whole step."""
        marks = {it: it.steps + 2 for it in self.everyone}

        def late() -> list[str]:
            behind = [it for it, mark in marks.items() if it.steps < mark]
            for application in self.everyone:
                application.hurry(self._is_hurried or application in behind)
            return [it.name for it in behind]

        self._await(late)

    def check(self, server: Guest, through: str | None = None) -> None:
        """Another client, on this share or `through` another, finds every write and lock."""
        with WindowsClient(self.share.address, ACCOUNT, Protection.PLAIN) as rival:
            tree = rival.tree(through or self.share.name)
            for application, checked in self._checked.items():
                self._checked[application] = application.steps
                application.check(tree, max(checked - 1, 0), server)

    def lasting_opens(self, server: Guest) -> dict[str, int]:
        """The id of each application's open."""
        opens = json.loads(server.run("rsmbctl status --json"))["opens"]
        names = {it.name for it in self.everyone}
        ids = {it["path"]: it["id"] for it in opens if it["persistent"] and it["path"] in names}
        assert ids.keys() == names, ids
        return ids

    def finish(self) -> None:
        """Each application ends, with no error."""
        self._stop_windows()
        for linux in self.linux:
            linux.guest.run("touch /run/stop")
        self._await(
            lambda: [it.name for it in self.linux if not (it.steps and "done" in it.output())]
        )
        for application in self._running:
            application.result()

    def steps(self) -> dict[str, int]:
        return {it.name: it.steps for it in self.everyone}

    def replays(self) -> int:
        return sum(it.replays for it in self.windows)
