# SPDX-License-Identifier: GPL-2.0
"""Shares and file systems that cannot store an NT ACL."""

from contextlib import contextmanager

import pytest

import descriptors
from descriptors import (
    ALLOW,
    AUTHENTICATED_USERS,
    DENY,
    EVERYONE,
    INHERIT,
    MODIFY,
    Ace,
    full,
    refusal,
)
from harness import OTHER_USER, USER
from mounts import nfs
from users import listing, open_directory, read, share_with, try_open, write
from winclient import Access, Disposition, Offer, Status
from winclient.negotiation import POSIX_TAG
from winclient.requests import InfoType

DENIED, UNSUPPORTED = Status.ACCESS_DENIED, Status.NOT_SUPPORTED
READ_FOR_ALL = Ace(ALLOW, EVERYONE, Access.READ)


@pytest.fixture(scope="module")
def sids(shared_server):
    return descriptors.sids_in(shared_server.guest)


@contextmanager
def mounted(guest, mkfs, options="defaults"):
    guest.run(f"""
        truncate -s 16M /srv/small; mkfs.{mkfs} /srv/small >/dev/null
        mount -o loop,{options} /srv/small /srv/share
    """)
    try:
        yield
    finally:
        guest.run("rsmbctl stop; umount /srv/share; rm /srv/small")


@pytest.fixture(params=["option", "exfat", "nfs"])
def unstoring(request, server):
    if request.param == "option":
        server.configure(shares=share_with("nt acl support = no"))
        yield
    elif request.param == "nfs":
        server.guest.run("mkdir -p -m 777 /srv/export")
        with nfs(server.guest, "/srv/export"):
            yield
            server.guest.run("rsmbctl stop")
        server.guest.run("rm -r /srv/export")
    else:
        server.guest.run("modprobe -a exfat nls_utf8")
        with mounted(server.guest, "exfat", f"umask=0,uid=$(id -u {USER})"):
            yield


def test_what_unix_cannot_enforce_is_refused_and_work_goes_on(
    sids, unstoring, server, alice, local
):
    write(alice, "f")
    open_directory(alice, "d").close()
    assert not descriptors.has_persistent_acls(alice)
    before, owner = local("getfacl f d"), full(sids.alice)
    for dacl in [
        [Ace(DENY, sids.crew, Access.READ_DATA), owner, Ace(ALLOW, sids.bob, Access.READ)],
        [Ace(DENY, EVERYONE, Access.DELETE), owner],
        [owner, Ace(ALLOW, EVERYONE, Access.READ | Access.APPEND_DATA)],
        [owner, Ace(ALLOW, sids.bob, Access.READ), Ace(ALLOW, sids.crew, MODIFY)],
        [owner, Ace(ALLOW, AUTHENTICATED_USERS, Access.READ)],
        [READ_FOR_ALL],
    ]:
        assert refusal(descriptors.put, alice, "f", dacl) == UNSUPPORTED, dacl
        contexts = {b"SecD": descriptors.encode(dacl)}
        assert refusal(alice.open, "new", contexts=contexts) == UNSUPPORTED, dacl
    inheritable = [full(sids.alice, INHERIT), READ_FOR_ALL._replace(flags=INHERIT)]
    assert refusal(descriptors.put, alice, "d", inheritable) == UNSUPPORTED
    for name in ("f", "d"):
        descriptors.put(alice, name, descriptors.get(alice, name).dacl)
    assert (local("getfacl f d"), listing(alice)) == (before, {"f", "d"})
    with server.mount() as mount:
        assert local(f"cp -a {mount}/f {mount}/d/copy; cat {mount}/d/copy") == "data"


def test_what_unix_enforces_exactly_is_accepted(sids, server, tree_of, local):
    server.configure(shares=share_with("nt acl support = no"))
    alice, bob = tree_of(USER), tree_of(OTHER_USER)
    write(alice, "f")
    dacl = [full(sids.alice), Ace(ALLOW, sids.bob, Access.READ)]
    descriptors.put(alice, "f", dacl)
    assert (descriptors.get(alice, "f").dacl, read(bob, "f")) == (dacl, b"data")
    alice.open("private", contexts={b"SecD": descriptors.encode(dacl[:1])}).close()
    assert try_open(bob, "private") == DENIED
    with server.client(offer=Offer(posix=True)) as client:
        how = {"access": Access.WRITE_DAC, "disposition": Disposition.OPEN}
        file = client.tree("share").open("private", contexts={POSIX_TAG: bytes(4)}, **how)
        chmod = descriptors.encode([Ace(DENY, f"S-1-5-88-3-{0o640}", 0)])
        file.set(InfoType.SECURITY, 0, chmod, descriptors.DACL)
    assert local("stat -c %a private; getfattr -m NTACL f private") == "640"


def test_a_mode_that_the_file_system_ignores_is_refused(sids, guest, tree_of):
    guest.run("modprobe -a exfat nls_utf8")
    with mounted(guest, "exfat", f"umask=0,uid=$(id -u {USER})"):
        alice, private = tree_of(USER), [full(sids.alice)]
        write(alice, "f")
        assert refusal(descriptors.put, alice, "f", private) == UNSUPPORTED
        assert (
            refusal(alice.open, "g", contexts={b"SecD": descriptors.encode(private)}) == UNSUPPORTED
        )
        assert listing(alice) == {"f"}


def test_an_acl_for_which_there_is_no_room_changes_nothing(sids, guest, tree_of, local):
    with mounted(guest, "ext4 -q -b 4096"):
        local("chmod 777 .; rmdir lost+found")
        alice = tree_of(USER)
        write(alice, "f")
        descriptors.put(alice, "f", [full(sids.alice)])
        before = local("getfattr -d -m - -e hex f; stat -c %a f")
        # The descriptor of the second fits, but not with its mirror.
        for count in (200, 130):
            readers = [Ace(ALLOW, f"S-1-22-1-{5000 + n}", Access.READ) for n in range(count)]
            assert refusal(descriptors.put, alice, "f", readers) == Status.DISK_FULL
            contexts = {b"SecD": descriptors.encode(readers)}
            assert refusal(alice.open, "g", contexts=contexts) == Status.DISK_FULL
        assert local("getfattr -d -m - -e hex f; stat -c %a f") == before
        assert listing(alice) == {"f"}
