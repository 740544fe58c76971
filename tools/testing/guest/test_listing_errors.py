# SPDX-License-Identifier: GPL-2.0
"""A listing or a lookup that cannot be completed fails, and never says that files are absent."""

import pytest

import file_information as fi
from users import open_directory, try_open
from winclient import Access, Disposition, Status, requests
from windows_site import refused

# Small inodes have no room for xattrs, and a long link has a block of its own.
FILL = """
    modprobe dm-mod
    truncate -s 16M /srv/image
    loop=$(losetup --find --show /srv/image)
    dmsetup create --noudevsync listing --table "0 32768 linear $loop 0"
    device=/dev/$(dmsetup info -c --noheadings -o blkdevname listing)
    mkfs.ext4 -qF -I 128 -O ^has_journal $device &>/dev/null
    mount -o noatime $device /srv/share; cd /srv/share
    mkdir files xattrs links
    seq -f files/a-rather-long-name-%g 200 | xargs touch
    setfattr -n user.DOSATTRIB -v '"0x2"' files/$(ls -f files | grep name | tail -1)
    touch xattrs/f; setfattr -n user.DOSATTRIB -v '"0x2"' xattrs/f
    ln -s ../files/./././././././././././././././././././././././a-rather-long-name-1 links/l
    cd /; umount /srv/share
    mount -o ro,inode_readahead_blks=0 $device /srv/share
    echo $loop
"""
# What is in memory when the disk fails.
CACHED = {
    "inodes": ("files", "ls -f files"),
    "names": ("files", "stat files"),
    "xattrs": ("xattrs", "ls xattrs; stat xattrs/f"),
    "link texts": ("links", "ls links; find links -size +0"),
}


@pytest.fixture
def fail_disk(server, local):
    """Puts the share on a disk, and gives a function that makes it fail after a script."""
    server.guest.run("rsmbctl stop")
    loop = server.guest.run(FILL).split()[-1]
    server.configure()
    yield lambda script: local(f"""
        {script}
        dmsetup suspend --nolockfs --noudevsync listing
        dmsetup load listing --table '0 32768 error'
        dmsetup resume --noudevsync listing
    """)
    server.guest.run(f"""
        rsmbctl stop; umount /srv/share
        dmsetup remove --noudevsync listing; losetup -d {loop}; rm /srv/image
    """)


@pytest.mark.parametrize("unreadable", CACHED)
def test_a_listing_reports_a_failing_disk(server, fail_disk, unreadable):
    directory, script = CACHED[unreadable]
    fail_disk(script)
    with fi.connect(server) as tree:
        with open_directory(tree, directory, disposition=Disposition.OPEN) as handle:
            query = requests.query_directory(handle.id, fi.ID_BOTH_DIRECTORY)
            statuses = [tree.call(query).status for _ in range(4)]
        assert statuses[-2:] == [Status.UNEXPECTED_IO_ERROR] * 2
        assert Status.NO_MORE_FILES not in statuses
    assert "NT_STATUS_UNEXPECTED_IO_ERROR" in server.smbclient(f"ls {directory}/*").stdout


def test_a_mount_learns_of_an_error_in_the_last_entry(server, fail_disk):
    with server.mount() as mount:
        fail_disk("stat files/* >/dev/null")
        assert "Input/output error" in server.guest.run(f"ls {mount}/files 2>&1 || true")
    with fi.connect(server) as tree:
        handle = open_directory(tree, "files", Access.READ_DATA, disposition=Disposition.OPEN)
        first = requests.query_directory(handle.id, fi.ID_BOTH_DIRECTORY, limit=1024)
        assert tree.call(first).status == Status.UNEXPECTED_IO_ERROR


def test_a_lookup_on_a_failing_disk_does_not_say_not_found(server, fail_disk):
    fail_disk("stat files")
    with fi.connect(server) as tree:
        for name in ("a-rather-long-name-7", "A-RATHER-LONG-NAME-7"):
            assert try_open(tree, rf"files\{name}") == Status.UNEXPECTED_IO_ERROR
            with refused(Status.UNEXPECTED_IO_ERROR):
                fi.listing(tree, "files", name)


def test_a_directory_that_cannot_be_searched_is_not_listed_as_empty(server, alice, local):
    local("mkdir -m 744 d; touch d/f")
    with refused(Status.ACCESS_DENIED):
        fi.listing(alice, "d")
    assert "NT_STATUS_ACCESS_DENIED" in server.smbclient("ls d/*").stdout


def test_a_name_of_more_than_255_bytes_is_listed_and_opened(alice, local):
    name = "語" * 200
    local(f"""
        truncate -s 8M /srv/image; mkfs.exfat /srv/image >/dev/null
        mkdir exfat; mount -o umask=0 /srv/image exfat; printf data >exfat/{name}
    """)
    try:
        assert fi.listing(alice, "exfat").keys() == {name}
        assert fi.listing(alice, "exfat", name).keys() == {name}
        assert fi.content(alice, rf"exfat\{name}") == b"data"
    finally:
        local("umount -l exfat; rm /srv/image")
