# SPDX-License-Identifier: GPL-2.0
"""A stream that outgrows its xattr is refused, and keeps what it had."""

import os

import pytest

from winclient import Status
from windows_site import refused

FILE_SYSTEMS = {
    "ext4": ("mkfs.ext4 -qF -b 4096", 3000, 5000, Status.DISK_FULL),
    "ea_inode": (
        "mkfs.ext4 -qF -b 4096 -O ea_inode",
        65_535,
        65_536,
        Status.FILE_SYSTEM_LIMITATION,
    ),
    "xfs": ("mkfs.xfs -qf", 65_535, 65_536, Status.FILE_SYSTEM_LIMITATION),
    "btrfs": ("mkfs.btrfs -qf", 16_000, 16_384, Status.DISK_FULL),
}


@pytest.mark.parametrize("name", FILE_SYSTEMS)
def test_the_limit(server, name):
    mkfs, fits, too_large, status = FILE_SYSTEMS[name]
    server.guest.run(f"""
        truncate -s 320M /srv/image
        {mkfs} /srv/image
        mount -o loop /srv/image /srv/share
        chmod 777 /srv/share
    """)
    try:
        with server.client() as client, client.tree("share").open("file:stream") as stream:
            data = os.urandom(fits)
            stream.write(data)
            for size, expected in [(too_large, status), (1 << 20, Status.FILE_SYSTEM_LIMITATION)]:
                with refused(expected):
                    stream.write(bytes(size))
                assert stream.read(1 << 20) == data
    finally:
        server.guest.run("umount -l /srv/share; rm /srv/image")
