# SPDX-License-Identifier: GPL-2.0
"""Clients are told the sectors of the device under a share (MS-FSA 2.1.5.13.10)."""

import struct
from contextlib import contextmanager

import pytest

import file_information as fi
from file_information import connect, create
from mounts import unmount
from winclient import Option, Status
from winclient.requests import InfoType
from windows_site import refused

POSITION, ALIGNMENT = 14, 17
FS_SIZE, FS_SECTOR_SIZE = 3, 11
ALIGNED_DEVICE, PARTITION_ALIGNED, NO_SEEK_PENALTY, TRIM = 1, 2, 4, 8
ALIGNED = ALIGNED_DEVICE | PARTITION_ALIGNED
MKFS = {
    "ext4": "mkfs.ext4 -qF -b 4096 -O ^has_journal -E nodiscard",
    "xfs": "mkfs.xfs -qfK",
    "btrfs": "mkfs.btrfs -qfK",
}


@contextmanager
def scsi_disk(guest, parameters, kind, start):
    """Mounts a disk in memory below the share, and yields the directory with its properties."""
    disk = guest.run(f"""
        modprobe -a sd_mod {kind}
        modprobe scsi_debug dev_size_mb=320 delay=0 {parameters}
        found=/sys/bus/pseudo/drivers/scsi_debug/adapter*/host*/target*/*/block/*
        until [ -b /dev/$(basename $found) ]; do sleep 0.1; done
        basename $found
    """).strip()
    try:
        guest.run(f"""
            device=/dev/{disk}
            if [ {start} != 0 ]; then
                # BLKPG_ADD_PARTITION, since the guest has no program that writes a table.
                perl -e 'open D, "<", shift or die;
                    $part = pack "q q i x132", {start}, 310 << 20, 1;
                    ioctl D, 0x1269, $call = pack "i i i x4 P", 1, 0, 152, $part or die $!' $device
                device+=1
            fi
            {MKFS[kind]} $device
            mkdir /srv/share/disk; mount $device /srv/share/disk; chmod 777 /srv/share/disk
        """)
        yield f"/sys/block/{disk}/queue"
    finally:
        unmount(guest, "/srv/share/disk")
        guest.run("until rmmod scsi_debug; do sleep 0.2; done")


@pytest.mark.parametrize(
    ("parameters", "kind", "start", "sizes", "flags", "offsets"),
    [
        ("", "ext4", 0, (512, 512, 4096, 512), ALIGNED, (0, 0)),
        ("sector_size=4096", "xfs", 0, (4096,) * 4, ALIGNED, (0, 0)),
        ("physblk_exp=5", "ext4", 0, (512, 4096, 4096, 4096), ALIGNED, (0, 0)),
        ("physblk_exp=3", "ext4", 63 * 512, (512, 4096, 4096, 4096), ALIGNED_DEVICE, (0, 3584)),
        (
            "physblk_exp=3 lowest_aligned=7",
            "ext4",
            63 * 512,
            (512, 4096, 4096, 4096),
            PARTITION_ALIGNED,
            (512, 3584),
        ),
    ],
    ids=["512", "4096", "16k-physical", "misplaced-partition", "shifted-disk"],
)
def test_the_device_is_described(server, parameters, kind, start, sizes, flags, offsets):
    with (
        scsi_disk(server.guest, parameters, kind, start) as queue,
        connect(server) as tree,
        create(tree, "disk\\f", options=Option.NO_BUFFERING) as file,
    ):
        for rotational, penalty in ((1, 0), (0, NO_SEEK_PENALTY)):
            server.guest.run(f"echo {rotational} >{queue}/rotational")
            told = struct.unpack("<7I", file.query(InfoType.FILESYSTEM, FS_SECTOR_SIZE))
            assert told == (*sizes, flags | penalty | TRIM, *offsets)
        sector = sizes[0]
        size = file.query(InfoType.FILESYSTEM, FS_SIZE)
        assert struct.unpack("<16xII", size) == (4096 // sector, sector)

        mask = int(server.guest.run(f"cat {queue}/dma_alignment"))
        assert struct.unpack("<I", file.query(InfoType.FILE, ALIGNMENT)) == (mask,)
        assert struct.unpack_from("<92xI", file.query(InfoType.FILE, fi.ALL)) == (mask,)

        file.set(InfoType.FILE, POSITION, struct.pack("<q", sector))
        with refused(Status.INVALID_PARAMETER):
            file.set(InfoType.FILE, POSITION, struct.pack("<q", sector // 2))
        # The server itself needs no alignment.
        assert file.write(b"odd", 4095) == 3
        assert file.read(3, 4095) == b"odd"


def test_btrfs_has_its_blocks_for_physical_sectors(server):
    with (
        scsi_disk(server.guest, "", "btrfs", 0),
        connect(server) as tree,
        create(tree, "disk\\f") as file,
    ):
        told = struct.unpack("<7I", file.query(InfoType.FILESYSTEM, FS_SECTOR_SIZE))
        assert told == (512, 4096, 4096, 4096, ALIGNED | TRIM, 0, 0)
        assert file.query(InfoType.FILE, ALIGNMENT) == bytes(4)
