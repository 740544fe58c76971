# SPDX-License-Identifier: GPL-2.0
"""A share on each of the file systems that servers commonly have."""

import pytest

FILE_SYSTEMS = ["ext4", "xfs", "btrfs", "tmpfs"]
WITH_REFLINKS = ["xfs", "btrfs"]
ON_DISKS = ["ext4", *WITH_REFLINKS]


@pytest.fixture(scope="module")
def volumes(shared_server):
    """A share for each of FILE_SYSTEMS below /srv/all, which is the share `all`."""
    shared_server.reset()
    shared_server.guest.run("""
        modprobe -a loop xfs btrfs
        mkdir -p /srv/all/{ext4,xfs,btrfs,tmpfs}
        cd /srv
        truncate -s 320M xfs.img btrfs.img
        mkfs.xfs -q -K xfs.img
        mkfs.btrfs -q -K btrfs.img
        mount xfs.img all/xfs
        mount btrfs.img all/btrfs
        mount -t tmpfs tmpfs all/tmpfs
        chmod 777 all/*
    """)
    paths = {"all": "", **{kind: kind for kind in FILE_SYSTEMS}}
    shares = (f"[{name}]\npath = /srv/all/{path}\nread only = no\n" for name, path in paths.items())
    shared_server.configure(shares="".join(shares))
    yield shared_server
    shared_server.guest.run(
        "rsmbctl stop; umount /srv/all/{xfs,btrfs,tmpfs}; rm -r /srv/{all,*.img}"
    )


def is_shared(volumes, path):
    """Whether the first blocks of a file below /srv/all belong to another file too."""
    extents = volumes.guest.run(f"filefrag -sv /srv/all/{path}").splitlines()
    return "shared" in next(line for line in extents if line.lstrip().startswith("0:"))
