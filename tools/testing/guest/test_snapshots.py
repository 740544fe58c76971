# SPDX-License-Identifier: GPL-2.0
"""Previous versions."""

import struct

import pytest

from winclient import Access, Disposition, Option, Status, requests
from windows_site import refused

TOKEN = "@GMT-2020.02.03-04.05.06"
SECONDS = 1580702706
FILETIME = (SECONDS + 11644473600) * 10**7
TIMEWARP = {b"TWrp": struct.pack("<Q", FILETIME)}
ENUMERATE_SNAPSHOTS, SET_ZERO_DATA = 0x144064, 0x980C8
SHADOW = "vfs objects = shadow_copy2 streams_xattr acl_xattr\n"

# Each makes `$snapshot` of the volume, in which the share is a directory.
LAYOUTS = {
    "btrfs": (SHADOW, f"snapshot=.snapshots/{TOKEN}"),
    "snapper": (
        "vfs objects = snapper",
        """snapshot=.snapshots/7/snapshot
        mkdir -p .snapshots/7
        echo '<snapshot><date>2020-02-03 04:05:06</date></snapshot>' >.snapshots/7/info.xml""",
    ),
    "zfs": (
        SHADOW
        + r"""shadow:snapdir = .zfs/snapshot
        shadow:snapprefix = ^auto_\(daily\)\{0,1\}$
        shadow:delimiter = -20
        shadow:format = -%Y-%m-%d-%H%M%S""",
        "snapshot=.zfs/snapshot/auto_daily-2020-02-03-040506; mkdir -p .zfs/snapshot/other",
    ),
}


def tokens(tree):
    with tree.open("", options=Option.DIRECTORY) as root:
        return tree.ioctl(ENUMERATE_SNAPSHOTS, file=root.id)[12:].decode("utf-16-le").strip("\0")


@pytest.fixture
def volume(server):
    server.guest.run("""
        mkdir -p /volume
        truncate -s 128M /srv/volume
        mkfs.btrfs -qf /srv/volume
        mount -o loop /srv/volume /volume
    """)
    yield
    server.guest.run("umount -l /volume; rm /srv/volume")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_restore_with_linuxs_client(server, volume, layout):
    options, prepare = LAYOUTS[layout]
    server.guest.run(f"""
        cd /volume
        mkdir -m 777 data
        echo old >data/file
        {prepare}
        mkdir -p $(dirname $snapshot)
        btrfs -q subvolume snapshot -r . $snapshot
        rm data/file
    """)
    server.configure(shares=f"[share]\npath = /volume/data\nread only = no\n{options}")
    with server.client() as client:
        assert tokens(client.tree("share")) == TOKEN
    with server.mount(f"snapshot={FILETIME}", at="/mnt/old") as old, server.mount() as new:
        server.guest.run(f"cp {old}/file {new}/file")
    assert server.guest.run("cat /volume/data/file") == "old\n"


@pytest.fixture
def shadowed(server):
    """A snapshot that is an ordinary directory, which only the server keeps from changing."""
    server.guest.run(f"""
        cd /srv/share
        snapshot=.snapshots/{TOKEN}
        mkdir -p $snapshot
        echo old >$snapshot/foo
        chown -R alice .
    """)
    options = f"{SHADOW}shadow:mountpoint = /srv/share"
    server.configure(shares=f"[share]\npath = /srv/share\nread only = no\n{options}")
    return server


def test_nothing_changes_a_snapshot(shadowed):
    with shadowed.client() as client:
        tree = client.tree("share")
        file = tree.open("foo", access=Access.MAXIMUM_ALLOWED, contexts=TIMEWARP)
        for request in [
            requests.ioctl(file.id, SET_ZERO_DATA, struct.pack("<QQ", 0, 3)),
            requests.create("foo:new", contexts=TIMEWARP),
            requests.create("foo", Access.ALL, options=Option.DELETE_ON_CLOSE, contexts=TIMEWARP),
        ]:
            assert tree.call(request).status == Status.MEDIA_WRITE_PROTECTED
        assert file.read(9) == b"old\n"


def test_a_link_is_no_snapshot_and_neither_is_an_unknown_time(shadowed):
    shadowed.guest.run(f"cd /srv/share/.snapshots; rm -r {TOKEN}; ln -s /etc {TOKEN}")
    with shadowed.client() as client:
        assert tokens(client.tree("share")) == ""
        with refused(Status.OBJECT_NAME_NOT_FOUND):
            client.tree("share").open(
                "passwd", access=Access.READ, disposition=Disposition.OPEN, contexts=TIMEWARP
            )
