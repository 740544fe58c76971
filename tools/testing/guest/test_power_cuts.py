# SPDX-License-Identifier: GPL-2.0
"""The server's guest is killed at a random moment, and boots again with nothing but its disk.

Four applications in another guest work through that: Windows' and Linux's, over TCP and RDMA.
"""

import itertools
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest

from harness import CONFIG_PATH, PASSWORD, USER
from labkit.network import BOOT_SECONDS, Guest
from persistence import EXCLUSIVE, SHARED, SHARES, UNLOCK, Handle, delete, lock, rename, replayed
from winclient import (
    Access,
    Credentials,
    Disconnected,
    Disposition,
    Offer,
    Placement,
    Protection,
    Status,
    StatusError,
    WindowsClient,
    requests,
)
from winclient.direct import AGENT_PORT
from windows_site import wait_until

BLOCK = 32 << 10
ACCOUNT = Credentials(USER, PASSWORD)
# A server that is starting gives these for a moment, and Windows tries again.
STARTING = (Status.NO_LOGON_SERVERS, Status.BAD_NETWORK_NAME)
RDMA = """
    modprobe -a rdma_rxe rdma_ucm
    insmod /usr/lib/late_gid.ko
    rdma link add rxe0 type rxe netdev eth0
"""
FIRST_BOOT = f"""
    modprobe ext4; useradd {USER}
    mkfs.ext4 -q -E nodiscard,lazy_itable_init,lazy_journal_init /dev/vda
    mount -o noinit_itable /dev/vda /srv; mkdir -m 777 /srv/share
    echo {PASSWORD} | rsmbctl user add {USER} --password-stdin
    echo '{SHARES}' >{CONFIG_PATH}
    cp -a /etc/rsmbd /srv; sync
"""


def later_boot(number):
    """Every other time, the disk has another device number, as it has on another machine."""
    return f"""
        modprobe -a ext4 loop; useradd {USER}
        mount -o noinit_itable{",loop" * (number % 2)} /dev/vda /srv; cp -a /srv/rsmbd /etc
    """


def block(number):
    return number.to_bytes(4) * (BLOCK // 4)


class Windows:
    """An application, and below it what Windows does when it loses the server (MS-SMB2 3.2.7.1)."""

    def __init__(self, name, server, agent):
        self.name, self.server, self.agent = name, server, agent
        self.offer, self.sequence = Offer(), 0
        self.handles, self.closing = [], None
        self.sequences = (index << 4 | n for n in itertools.cycle(range(16)) for index in (1, 2))
        self.steps, self.replays = 0, 0
        self.is_stopping = False
        self.between_steps = threading.Lock()
        self.connect()
        self.disk = self.open(Handle(name))

    def connect(self):
        self.client = WindowsClient(self.server.address, ACCOUNT, Protection.PLAIN, self.offer)
        self.client.tcp.session.channel_sequence = self.sequence
        self.tree = self.client.tree("available")
        if self.agent:
            self.client.agent = self.agent.address
            self.tree = self.tree.via(
                *self.client.bind(self.client.connect_rdma(self.server.address))
            )

    def recover(self):
        deadline = time.monotonic() + BOOT_SECONDS
        self.sequence += 1
        while True:
            self.client.close()
            try:
                self.connect()
                break
            except (Disconnected, OSError, StatusError) as error:
                is_refusal = isinstance(error, StatusError) and error.status not in STARTING
                if is_refusal or time.monotonic() > deadline:
                    raise
                time.sleep(0.5)
        for handle in list(self.handles):
            reply = self.tree.call(handle.reconnection())
            if handle is self.closing and reply.status == Status.OBJECT_NAME_NOT_FOUND:
                self.handles.remove(handle)
            else:
                handle.take(self.tree, reply)

    def call(self, make):
        """Sends what `make` returns, if anything, until there is a reply."""
        mark = None
        while True:
            try:
                request = make()
                return request and self.tree.call(mark(request) if mark else request).check()
            except (Disconnected, OSError):
                self.recover()
                mark, self.replays = replayed, self.replays + 1

    def open(self, handle):
        reply = self.call(handle.creation)
        assert handle.take(self.tree, reply).is_persistent()
        self.handles.append(handle)
        return handle

    def close(self, handle):
        self.closing = handle
        self.call(lambda: requests.close(handle.id) if handle in self.handles else None)
        with suppress(ValueError):
            self.handles.remove(handle)

    def lock(self, offset, flags):
        sequence = next(self.sequences)
        self.call(lambda: lock(self.disk.id, offset, flags, sequence))

    def writing(self, data, offset):
        if not self.agent:
            return requests.write(self.disk.id, data, offset)
        self.placed = Placement(self.disk.file).prepare_write(data, offset)
        return self.placed.request

    def step(self, number):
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

    def run(self):
        while not self.is_stopping:
            with self.between_steps:
                self.step(self.steps)
                self.steps += 1
            time.sleep(0.01)

    def check(self, rival, first):
        with self.between_steps, rival.open(self.name) as file:
            for number in range(first, self.steps):
                assert file.read(BLOCK, (number + 1) * BLOCK) == block(number), number
                is_free = rival.call(lock(file.id, number, EXCLUSIVE)).status == Status.SUCCESS
                assert is_free == (number != self.steps - 1), number
            names = self.server.run(f"cd /srv/share; echo {self.name}.*").split()
            assert set(names) == {f"{self.name}.{it}" for it in range(0, self.steps, 2)}


class Linux:
    """fixtures/keep_writing.py on a mount of its own."""

    def __init__(self, name, server, guest, options):
        self.name, self.guest = name, guest
        options += f",user={USER},password={PASSWORD},persistenthandles,hard,echo_interval=10"
        guest.run(f"""
            mkdir /mnt/{name}; touch /exchange/{name}
            mount -t cifs //{server.address}/available /mnt/{name} -o nosharesock,{options}
            python3 /src/tools/testing/guest/fixtures/keep_writing.py \
                /mnt/{name}/{name} /run/stop &>/exchange/{name} &
        """)

    def output(self):
        return (self.guest.exchange / self.name).read_text()

    @property
    def steps(self):
        if "Traceback" in (output := self.output()):
            log = self.guest.run("sleep 3; dmesg | tail -40")
            pytest.fail(f"{self.name}: {self.output()[-600:]}\n{log}")
        return output.replace("done\n", "").count("\n")

    def check(self, rival, first):
        with rival.open(self.name) as file:
            assert rival.call(lock(file.id, 0, SHARED)).status == Status.LOCK_NOT_GRANTED
            for number in range(first, self.steps):
                assert file.read(BLOCK, (number + 1) * BLOCK) == block(number), number


def lasting_opens(server, applications):
    """The id of each application's open."""
    opens = json.loads(server.run("rsmbctl status --json"))["opens"]
    names = {it.name for it in applications}
    return {it["path"]: it["id"] for it in opens if it["persistent"] and it["path"] in names}


@pytest.mark.timeout(4 * 3600)
def test_applications_work_through_power_cuts(rounds, record_property):
    with ExitStack() as stack:
        server, client = (stack.enter_context(closing(Guest(1, 768))) for _ in range(2))
        server.run(f"{FIRST_BOOT}{RDMA}rsmbctl serve --detach")
        client.run(f"{RDMA}modprobe cifs; winclient agent {client.address} {AGENT_PORT}")
        windows = [Windows("windows-tcp", server, None), Windows("windows-rdma", server, client)]
        linux = [Linux(f"linux-{it}", server, client, it) for it in ("sign", "rdma")]
        everyone = windows + linux
        pool = stack.enter_context(ThreadPoolExecutor())
        running = [pool.submit(it.run) for it in windows]

        @stack.callback
        def stop():
            for application in windows:
                application.is_stopping = True

        checked = dict.fromkeys(everyone, 0)

        def check_progress():
            marks = {it: it.steps + 2 for it in everyone}
            deadline = time.monotonic() + BOOT_SECONDS
            while behind := [it.name for it, mark in marks.items() if it.steps < mark]:
                assert not any(it.done() and it.result() is None for it in running)
                assert time.monotonic() < deadline, f"{behind} did not go on"
                time.sleep(0.2)
            with WindowsClient(server.address, ACCOUNT, Protection.PLAIN) as rival:
                for application, mark in marks.items():
                    application.check(rival.tree("share"), max(checked[application] - 1, 0))
                    checked[application] = mark

        check_progress()
        opens = lasting_opens(server, everyone)
        assert len(opens) == len(everyone)
        for number in rounds(2, 50):
            time.sleep(random.uniform(0, 2))
            server.cut_power()
            # It stands in for the keepalives by which Windows would find out.
            for application in windows:
                application.client.close()
            server.power_on()
            server.run(f"{later_boot(number)}{RDMA}rsmbctl serve --detach")
            check_progress()
            assert lasting_opens(server, everyone) == opens
        stop()
        client.run("touch /run/stop")
        wait_until(lambda: all(it.steps and it.output().endswith("done\n") for it in linux))
        for application in running:
            application.result()
        assert not (report := server.kernel_report() or client.kernel_report()), report
        record_property("steps of each application", {it.name: it.steps for it in everyone})
        record_property("requests that Windows replayed", sum(it.replays for it in windows))
