# SPDX-License-Identifier: GPL-2.0
"""Storage for a share that tests can make fail: a disk and a FUSE file system."""

import socket
from contextlib import contextmanager

from mounts import unmount

FAULTFS_PORT = 7100
SHARE = "/srv/share"
FAILING = "error"
WORKING = "linear $loop 0"


class Disk:
    """A device-mapper device under the share."""

    def __init__(self, guest):
        self.guest = guest
        self.loop = guest.run("""
            modprobe dm-flakey
            rm -f /srv/image; truncate -s 320M /srv/image
            losetup --find --show /srv/image
        """).strip()
        guest.run(f"dmsetup create --noudevsync disk --table '0 655360 linear {self.loop} 0'")

    def format(self, mkfs="ext4 -F", options="defaults"):
        self.guest.run(f"""
            mkfs.{mkfs} -q /dev/dm-0
            mount -o {options} /dev/dm-0 {SHARE}; chmod 777 {SHARE}; sync -f {SHARE}
        """)

    def become(self, target):
        self.guest.run(f"""
            loop={self.loop}
            dmsetup suspend --nolockfs --noudevsync disk
            dmsetup load disk --table "0 655360 {target}"
            dmsetup resume --noudevsync disk
        """)

    def unmount(self):
        self.guest.run("rsmbctl stop || true")
        unmount(self.guest, SHARE)

    def close(self):
        self.unmount()
        self.guest.run(f"dmsetup remove --noudevsync disk; losetup -d {self.loop}; rm /srv/image")


class Faults:
    """Gives orders to a running faultfs (tools/testing/faultfs)."""

    def __init__(self, orders):
        self.orders = orders

    def _order(self, line):
        self.orders.write(line + "\n")
        self.orders.flush()
        return self.orders.readline().split()

    @contextmanager
    def failing(self, operation="nothing", errno=0, skip=0, count=1 << 30):
        """Yields a list, which afterwards has the calls made. Those that failed begin with `!`."""
        calls = []
        self._order(f"{operation} {errno} {skip} {count}")
        try:
            yield calls
        finally:
            calls += self._order("nothing 0 0 0")


@contextmanager
def faultfs(guest, directory, at=SHARE, cached=True):
    """Shows `directory` through FUSE. If `cached`, the kernel keeps writes until a close."""
    mode = "cached" if cached else "uncached"
    guest.run(f"""
        while ss -Hltn | grep -q ':{FAULTFS_PORT} '; do sleep 0.1; done
        mkdir -p -m 777 {directory} {at}
        faultfs {directory} {at} {guest.address} {FAULTFS_PORT} {mode}
    """)
    try:
        link = socket.create_connection((guest.address, FAULTFS_PORT), timeout=60)
        with link, link.makefile("rw") as orders:
            yield Faults(orders)
    finally:
        unmount(guest, at)
