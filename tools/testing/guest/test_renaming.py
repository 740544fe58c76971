# SPDX-License-Identifier: GPL-2.0
"""Renames that change only case, and renames, links and deletions that fail."""

import struct

import pytest

import descriptors
import file_information as fi
from descriptors import ALLOW, EVERYONE, Ace
from harness import OTHER_USER, USER
from scratch import delete, doom, immutable, mounted, open_to_delete
from users import open_directory, read, rename, share_with, try_open, write
from winclient import Access, Status
from winclient.requests import InfoType, utf16
from windows_site import refused

LINK = 11
FILE_SYSTEMS = {
    "casefold": ("mkfs.ext4 -qF -O casefold", "defaults", "chattr +F dir"),
    "exfat": ("mkfs.exfat", "umask=0", ""),
}


@pytest.fixture
def mac(server, tree_of):
    server.configure(shares=share_with("vfs objects = fruit streams_xattr acl_xattr"))
    return tree_of(USER)


def replace(tree, path, target):
    with open_to_delete(tree, path) as file:
        fi.rename(file, target, replace=True)


def with_fork(tree, name):
    write(tree, name, name.encode()[:9])
    write(tree, f"{name}:AFP_Resource", b"fork of " + name.encode()[:9])


def whole(tree, name):
    return read(tree, name), read(tree, f"{name}:AFP_Resource")


@pytest.mark.parametrize("kind", FILE_SYSTEMS)
def test_case_changes_where_the_file_system_ignores_it(server, local, kind):
    mkfs, options, prepare = FILE_SYSTEMS[kind]
    with mounted(server, mkfs, options), fi.connect(server) as tree:
        local(f"mkdir -m 777 dir; {prepare}")
        local("cd dir; mkdir b; touch a c é old; echo new >new; chmod 777 *")
        # A name is now cached under the spelling that it is to get.
        local("echo 2 >/proc/sys/vm/drop_caches; stat dir/C dir/OLD >/dev/null")
        for name in "abcé":
            rename(tree, rf"dir\{name}", rf"dir\{name.upper()}")
        replace(tree, r"dir\new", r"dir\OLD")
        assert set(local("ls -A dir").split()) == {"A", "B", "C", "É", "OLD"}
        assert read(tree, r"dir\old") == b"new\n"


def test_a_fork_changes_case_with_its_file(server, local):
    with mounted(server, FILE_SYSTEMS["casefold"][0]):
        local("mkdir -m 777 dir; chattr +F dir")
        server.configure(shares=share_with("vfs objects = fruit streams_xattr", "/srv/share/dir"))
        with fi.connect(server) as tree:
            with_fork(tree, "a")
            rename(tree, "a", "A")
            assert set(local("ls -A dir").split()) == {"A", "._A"}
            assert whole(tree, "A") == (b"a", b"fork of a")


@pytest.mark.parametrize("stuck", ["._new", "._old", "new", "old"])
@pytest.mark.parametrize("target", ["old", "OLD"])
def test_a_failed_rename_keeps_both_files_and_their_forks(server, mac, local, stuck, target):
    with_fork(mac, "new")
    with_fork(mac, "old")
    with open_to_delete(mac, "new") as file:
        with immutable(server, stuck), refused(Status.ACCESS_DENIED):
            fi.rename(file, target, replace=True)
        assert set(local("ls -A").split()) == {"new", "._new", "old", "._old"}
        assert read(mac, "old") == b"old" and local("grep -ac 'fork of old' ._old") == "1"
        fi.rename(file, target, replace=True)
    assert set(local("ls -A").split()) == {target, f"._{target}"}
    assert whole(mac, target) == (b"new", b"fork of new")


def test_replacing_a_file_by_its_short_name_keeps_the_long_one(alice, local):
    write(alice, "Annual report.docx")
    write(alice, "new", b"new")
    replace(alice, "new", fi.listing(alice)["Annual report.docx"].short_name)
    assert local("grep -r new") == "Annual report.docx:new"


def test_a_name_too_long_for_the_fork_is_refused(mac):
    with_fork(mac, "file")
    with refused(Status.OBJECT_NAME_INVALID):
        rename(mac, "file", "x" * 255)
    assert whole(mac, "file") == (b"file", b"fork of file")


def test_a_link_replaces_the_occupant_with_its_fork_or_not_at_all(server, mac, local):
    with_fork(mac, "old")
    request = struct.pack("<?15xI", True, 6) + utf16("old")
    with fi.create(mac, "new", b"new") as file:
        with immutable(server, "._old"), refused(Status.ACCESS_DENIED):
            file.set(InfoType.FILE, LINK, request)
        assert whole(mac, "old") == (b"old", b"fork of old")
        file.set(InfoType.FILE, LINK, request)
    assert local("ls -A; cat old").split() == ["new", "old", "new"]


def test_a_fork_that_cannot_be_deleted_is_reported(server, mac):
    with_fork(mac, "file")
    with immutable(server, "._file"), refused(Status.ACCESS_DENIED):
        delete(mac, "file")


def test_a_postponed_deletion_reports_its_failure(server, alice, local):
    open_directory(alice, "dir").close()
    write(alice, r"dir\file")
    # It holds a delegation, and makes the directory immutable when that is recalled.
    local("""
        cat >/tmp/delegate.py <<'END'
import fcntl, os, signal, struct
F_SETDELEG = 1040
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
fcntl.fcntl(os.open("dir/file", os.O_RDONLY), F_SETDELEG, struct.pack("IHH", 0, fcntl.F_RDLCK, 0))
open("delegated", "w").close()
if signal.sigtimedwait([signal.SIGIO], 60):
    os.system("chattr +i dir")
END
        python3 /tmp/delegate.py &>/dev/null </dev/null &
        until [ -e delegated ]; do kill -0 $!; sleep 0.1; done
    """)
    try:
        file = open_to_delete(alice, r"dir\file")
        doom(file)
        with refused(Status.ACCESS_DENIED):
            file.close()
        assert read(alice, r"dir\file") == b"data"
    finally:
        local("chattr -i dir")


def test_a_fork_is_no_more_open_than_its_file(server, mac, tree_of, local):
    def permissions(name):
        return local(f"getfacl -n {name} | tail -n +2")

    local(f"""
        echo data >file; chown {OTHER_USER}: file; chmod 600 file; setfacl -m u:{USER}:rw file
        setfacl -dm u:daemon:rw .
    """)
    write(mac, "file:AFP_Resource")
    assert permissions("._file") == permissions("file")
    bob = tree_of(OTHER_USER)
    descriptors.put(bob, "file", [Ace(ALLOW, EVERYONE, Access.ALL)])
    assert read(mac, "file:AFP_Resource") == b"data"
    descriptors.put(bob, "file", [Ace(ALLOW, descriptors.get(bob, "file").owner, Access.ALL)])
    assert permissions("._file") == permissions("file")
    server.configure()
    assert try_open(tree_of(USER), "._file") == Status.ACCESS_DENIED
