# SPDX-License-Identifier: GPL-2.0
"""Everyday work on each file system, and on a share that spans them all."""

import os
import random
import struct

import pytest

import file_information as fi
from file_information import ARCHIVE, EARLIER, HIDDEN, LATER, connect, create, existing
from file_systems import FILE_SYSTEMS
from winclient import Protection, Status
from winclient.constants import KIB, MIB
from windows_site import refused

each_file_system = pytest.mark.parametrize("kind", FILE_SYSTEMS)


@pytest.fixture
def tree(volumes, kind):
    with connect(volumes, kind) as tree:
        yield tree


@each_file_system
def test_long_reads_cross_holes_gaps_in_the_cache_and_the_end(volumes, kind):
    chance, model = random.Random(1), bytearray(4 * MIB + 1234)
    with volumes.client(Protection.PLAIN) as client, client.tree(kind).open("patchy") as file:
        # Writes of different lengths leave folios of different sizes, and holes between them.
        lengths = [5 * KIB, 70 * KIB, MIB] * 3
        writes = [(chance.randrange(len(model) - it), it) for it in lengths]
        for offset, length in [*writes, (len(model) - 300 * KIB, 300 * KIB)]:
            model[offset : offset + length] = data = chance.randbytes(length)
            file.write(data, offset)
        path = f"/srv/all/{kind}/patchy"
        drop = f"sync {path}; dd if={path} of=/dev/null iflag=nocache bs=256K"
        for change in ("true", f"{drop} skip=5 count=3", f"{drop} count=0"):
            volumes.guest.run(change)
            for _ in range(12):
                offset, length = chance.randrange(len(model)), chance.randrange(16 * KIB, MIB)
                assert file.read(length, offset) == model[offset : offset + length]
        assert file.read(MIB, len(model) - 200 * KIB) == model[-200 * KIB :]


@each_file_system
def test_everyday_commands_through_a_mount(volumes, kind):
    with volumes.mount(share=kind) as mount:
        volumes.guest.run(f"""
            cd {mount}
            head -c 1100000 /dev/urandom >/tmp/data
            mkdir -p work/sub
            cat /tmp/data >work/sub/file
            cp work/sub/file work/copy
            mv work/sub work/moved
            ln work/copy work/link
            ln -s moved/file work/symlink
            truncate -s 5000 work/link
            touch -d @1612325106 work/link
            setfattr -n user.colour -v red work/link
            df . >/dev/null
            [ "$(ls work | xargs)" = "copy link moved symlink" ]
            cmp work/symlink /tmp/data
            cmp work/MOVED/File /tmp/data

            cd /srv/all/{kind}/work
            cmp moved/file /tmp/data
            cmp copy <(head -c 5000 /tmp/data)
            [ "$(stat -c '%h %Y %i' copy)" = "2 1612325106 $(stat -c %i {mount}/work/link)" ]
            [ "$(getfattr --only-values -n user.colour copy)" = red ]
            cd /
            rm -r {mount}/work
            [ ! -e /srv/all/{kind}/work ]
        """)


@each_file_system
def test_attributes_times_and_streams_outlast_the_open(tree):
    with create(tree, "described") as file:
        fi.set_basic(file, creation=EARLIER, write=LATER, attributes=HIDDEN)
        file.write(b"body")
    with create(tree, "described:Stream") as stream:
        fi.set_basic(stream, write=-1)
        stream.write(b"data")
        fi.rename(stream, ":Renamed")
    with existing(tree, "DESCRIBED") as file:
        described = fi.basic(file)
        assert fi.streams(file) == {"::$DATA": 4, ":Renamed:$DATA": 4}
    assert (described.creation, described.write) == (EARLIER, LATER)
    assert described.attributes == HIDDEN | ARCHIVE
    assert fi.content(tree, "described:renamed") == b"data"


@each_file_system
def test_a_sparse_file_shows_its_holes(tree):
    data = os.urandom(192 * KIB)
    with create(tree, "sparse", data) as file:
        fi.control(file, fi.SET_SPARSE)
        fi.control(file, fi.SET_ZERO_DATA, struct.pack("<qq", 64 * KIB, 128 * KIB))
        assert fi.allocated_ranges(file, MIB) == [(0, 64 * KIB), (128 * KIB, 64 * KIB)]
        fi.control(file, fi.SET_SPARSE, b"\0")
        fi.control(file, fi.SET_ZERO_DATA, struct.pack("<qq", 10, 64 * KIB))
        assert fi.allocated_ranges(file, MIB) == [(0, 192 * KIB)]
        assert file.read(MIB) == data[:10].ljust(128 * KIB, b"\0") + data[128 * KIB :]


@each_file_system
def test_blocks_are_cloned_exactly_where_it_is_offered(volumes, kind, tree):
    data = os.urandom(128 * KIB)
    with create(tree, "source", data) as source, create(tree, "clone") as target:
        assert fi.offers_cloning(target) == (kind in ("xfs", "btrfs"))
        if fi.offers_cloning(target):
            fi.clone(source, target, len(data))
            assert target.read(MIB) == data
            assert "shared" in volumes.guest.run(f"filefrag -sv /srv/all/{kind}/clone")
        else:
            with refused(Status.INVALID_DEVICE_REQUEST):
                fi.clone(source, target, len(data))


def test_server_side_copy_crosses_file_systems(volumes):
    data = os.urandom(100_001)
    with connect(volumes, "all") as tree:
        source = create(tree, "tmpfs\\original", data)
        for name in (*(f"{kind}\\copied" for kind in FILE_SYSTEMS), "btrfs\\copied-too"):
            target = create(tree, name)
            assert fi.copy_chunks(source, target, (0, 0, 8192), (8192, -1, 91_809)) == (
                2,
                0,
                100_001,
            )
            assert target.read(MIB) == data
            source = target


def test_file_ids_are_unique_and_survive_a_remount(volumes):
    directories = [*FILE_SYSTEMS, "btrfs\\first", "btrfs\\second"]

    def ids():
        found = {}
        with connect(volumes, "all") as tree:
            for directory in directories:
                parent, _, name = directory.rpartition("\\")
                found[directory] = fi.listing(tree, parent)[name].id
                with existing(tree, f"{directory}\\numbered") as file:
                    found[f"{directory}\\numbered"] = fi.file_id(file)
                    assert fi.listing(tree, directory)["numbered"].id == fi.file_id(file)
        return found

    inodes = volumes.guest.run("""
        cd /srv/all
        for name in first second; do btrfs -q subvolume create btrfs/$name; done
        touch {ext4,xfs,btrfs,tmpfs,btrfs/first,btrfs/second}/numbered
        stat -c %i btrfs/{first,second}/numbered
    """).split()
    assert inodes[0] == inodes[1]
    before = ids()
    assert len(set(before.values())) == 2 * len(directories)
    volumes.guest.run("""
        cd /srv
        rsmbctl stop
        umount all/{xfs,btrfs}
        mount btrfs.img all/btrfs
        mount xfs.img all/xfs
        rsmbctl serve --detach
    """)
    assert ids() == before
