# SPDX-License-Identifier: GPL-2.0
"""A disk that is full, fails, turns read-only or loses power never gives a false success."""

import itertools
import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest

from harness import USER, Server
from labkit.network import Guest
from storage import FAILING, WORKING, Disk
from winclient import Disconnected, Disposition, Option, Protection, Status, requests
from windows_site import refused, wait_until

BLOCK = 64 << 10
WRITE_THROUGH = 1
POWERLESS = "flakey $loop 0 0 180 1 drop_writes"
# Each is what a client sends so that the data is on the disk before the last reply.
PROMISES = {
    "flush": (0, 0, True),
    "write-through open": (Option.WRITE_THROUGH, 0, False),
    "write-through request": (0, WRITE_THROUGH, False),
    "direct and flush": (Option.NO_BUFFERING, 0, True),
    "direct and write-through": (Option.NO_BUFFERING | Option.WRITE_THROUGH, 0, False),
}


@pytest.fixture
def disk(server):
    with closing(Disk(server.guest)) as disk:
        yield disk


def store(file, data, flags, flushes, offset=0):
    file.tree.call(requests.write(file.id, data, offset, flags)).check()
    if flushes:
        file.tree.call(requests.flush(file.id)).check()


def test_what_was_promised_survives_a_loss_of_power(server, disk):
    disk.format()
    data = {name: os.urandom(BLOCK + 100) for name in PROMISES}
    for name, (options, flags, flushes) in PROMISES.items():
        server.configure()
        with server.client() as client:
            store(client.tree("share").open(name, options=options), data[name], flags, flushes)
            disk.become(POWERLESS)
            client.tree("share").open("lost").write(b"too late")
        disk.unmount()
        disk.become(WORKING)
        server.guest.run("mount /dev/dm-0 /srv/share; test ! -e /srv/share/lost")
        assert (
            server.guest.run(f"basenc -w0 --base16 '/srv/share/{name}'") == data[name].hex().upper()
        )


def append_for_ever(file, flags, flushes, acknowledged):
    with suppress(Disconnected, OSError):
        for size in itertools.cycle([BLOCK, 5000, 3 * BLOCK + 100]):
            data = os.urandom(size)
            store(file, data, flags, flushes, sum(map(len, acknowledged)))
            acknowledged.append(data)


def kill_while_writing(guest, count):
    """Returns the blocks of each promise's file that were acknowledged, `count` or more."""
    server = Server(guest)
    server.reset()
    blocks = {name: [] for name in PROMISES}
    with ThreadPoolExecutor(len(PROMISES)) as pool, ExitStack() as stack:
        writers = []
        for name, (options, *how) in PROMISES.items():
            tree = stack.enter_context(server.client(Protection.PLAIN)).tree("share")
            file = tree.open(name, options=options)
            writers.append(pool.submit(append_for_ever, file, *how, blocks[name]))
        wait_until(lambda: min(map(len, blocks.values())) >= count)
        tree = stack.enter_context(server.client()).tree("share")
        tree.open("unpromised").write(b"only in memory")
        assert not any(writer.done() for writer in writers)
        guest.qemu.kill()
        guest.qemu.wait()
    for writer in writers:
        writer.result()
    assert not (report := guest.kernel_report()), report
    return blocks


def read_from_disk(disk, name):
    command = ["debugfs", "-R", f'cat "/share/{name}"', disk]
    return subprocess.run(command, capture_output=True, check=True).stdout


@pytest.mark.timeout(3600)
def test_what_was_promised_survives_the_death_of_the_guest(rounds, record_property):
    total = 0
    for number in rounds(1, 5):
        with closing(Guest(memory_mib=512)) as guest:
            blocks = kill_while_writing(guest, random.Random(number).randint(5, 40))
            subprocess.run(["e2fsck", "-p", "-E", "journal_only", guest.disk], check=True)
            for name, acknowledged in blocks.items():
                assert read_from_disk(guest.disk, name).startswith(b"".join(acknowledged)), name
                total += len(acknowledged)
            assert read_from_disk(guest.disk, "unpromised") != b"only in memory"
    record_property("promised writes that outlived their guest", total)


@pytest.mark.parametrize("promise", PROMISES)
def test_a_failing_disk_is_reported(server, disk, promise):
    options, flags, flushes = PROMISES[promise]
    disk.format()
    with server.client() as client:
        file = client.tree("share").open("file", options=options)
        store(file, bytes(BLOCK), flags, flushes)
        disk.become(FAILING)
        with refused(Status.UNEXPECTED_IO_ERROR, Status.MEDIA_WRITE_PROTECTED):
            store(file, os.urandom(BLOCK), flags, flushes)


def test_a_read_of_a_failing_disk_gives_no_data(server, disk):
    disk.format()
    with server.client() as client:
        file = client.tree("share").open("file")
        store(file, os.urandom(BLOCK), 0, True)
        server.guest.run("dd if=/srv/share/file iflag=nocache count=0")
        disk.become(FAILING)
        with refused(Status.UNEXPECTED_IO_ERROR):
            file.read(BLOCK)


@pytest.mark.parametrize("options", [0, Option.NO_BUFFERING], ids=["cached", "direct"])
@pytest.mark.parametrize("limit", ["disk", "quota"])
def test_running_out_of_space_keeps_what_was_accepted(server, disk, limit, options):
    if limit == "quota":
        disk.format("xfs -f", "uquota")
        server.guest.run(f"xfs_quota -xc 'limit bhard=1m {USER}' /srv/share")
    else:
        disk.format()
        server.guest.run("""
            free=$(df -B1 --output=avail /srv/share | tail -1)
            fallocate -l $((free - 1000000)) /srv/share/ballast
        """)
    accepted = b""
    with server.client(Protection.PLAIN) as client:
        file = client.tree("share").open("file", options=options)
        with refused(Status.DISK_FULL):
            while len(accepted) < 2 << 20:
                data = os.urandom(BLOCK)
                accepted += data[: file.write(data, len(accepted))]
        file.tree.call(requests.flush(file.id)).check()
        assert accepted and file.read(len(accepted)) == accepted


def test_a_file_system_that_turns_read_only(server, disk):
    disk.format()
    with server.client() as client:
        tree = client.tree("share")
        with tree.open("file") as file:
            file.write(b"kept")
        server.guest.run("until mount -o remount,ro /srv/share; do sleep 0.2; done", timeout=30)
        for name, disposition in [("new", Disposition.CREATE), ("file", Disposition.OVERWRITE)]:
            with refused(Status.MEDIA_WRITE_PROTECTED):
                tree.open(name, disposition=disposition)
    assert server.smbclient("get file /dev/stdout").stdout.startswith("kept")
