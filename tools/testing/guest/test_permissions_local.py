# SPDX-License-Identifier: GPL-2.0
"""NT ACLs after a local change of the Unix permissions, and those that a share finds."""

import pytest

import descriptors
from descriptors import ALLOW, DENY, EVERYONE, INHERIT, INHERIT_ONLY, MODIFY, Ace, full, refusal
from harness import OTHER_USER, USER
from users import open_directory, read, share_with, try_open, write
from winclient import Access, Status

OK, DENIED = Status.SUCCESS, Status.ACCESS_DENIED
OBJECT_INHERIT = 0x1
GRANTING_NOTHING = ["chmod a-x", "chmod g+s", "chown root", "chgrp root", "setfacl -m u:nobody:-"]


@pytest.fixture(scope="module")
def sids(shared_server):
    return descriptors.sids_in(shared_server.guest)


def unmark(local, path):
    """Makes an NT ACL like one that another server stored, with a fingerprint that fits."""
    value = local(f"getfattr -e hex -n security.NTACL {path} | grep = | cut -dx -f2")
    local(f"setfattr -n security.NTACL -v 0x{value[:28]}{'0' * 128}{value[156:]} {path}")


def test_a_change_that_grants_nothing_opens_nothing(sids, alice, bob, local):
    denial, reader = Ace(DENY, sids.crew, Access.READ_DATA), Ace(ALLOW, sids.bob, Access.READ)
    appender = Ace(ALLOW, sids.bob, Access.READ | Access.APPEND_DATA)
    for number, change in enumerate(GRANTING_NOTHING):
        denied, log = f"denied{number}", f"log{number}"
        for name, dacl in [(denied, [denial, reader]), (log, [appender])]:
            write(alice, name)
            descriptors.put(alice, name, [*dacl, full(sids.alice)])
        local(f"{change} {denied} {log}")
        assert try_open(bob, denied) == try_open(bob, log, Access.WRITE_DATA) == DENIED, change
        assert try_open(bob, log, appender.mask) == OK, change
        assert descriptors.get(bob, denied).dacl[:2] == [denial, reader], change
        assert descriptors.get(bob, log).dacl[0] == appender, change


@pytest.mark.parametrize("change", ["chmod g-w", "setfacl -m g:crew:r"])
def test_a_change_that_takes_access_away_is_enforced_and_shown(sids, alice, bob, local, change):
    write(alice, "f")
    descriptors.put(alice, "f", [full(sids.alice), full(sids.crew)])
    local(f"{change} f")
    for _ in ("as it is", "once it is written back"):
        assert read(bob, "f") == b"data"
        assert (
            try_open(bob, "f", Access.WRITE_DATA) == try_open(bob, "f", Access.WRITE_DAC) == DENIED
        )
        descriptors.put(alice, "f", descriptors.get(alice, "f").dacl)


def test_a_change_that_grants_does_so_within_the_denials(sids, alice, bob, local):
    write(alice, "f")
    denial = Ace(DENY, sids.crew, Access.WRITE_DATA)
    descriptors.put(alice, "f", [denial, full(sids.alice)])
    local(f"setfacl -m u:{OTHER_USER}:rw f")
    for _ in ("as it is", "once it is written back"):
        assert read(bob, "f") == b"data"
        assert try_open(bob, "f", Access.WRITE_DATA) == DENIED
        descriptors.put(alice, "f", descriptors.get(alice, "f").dacl)


def test_a_new_owner_is_shown_and_gets_in(sids, alice, bob, local):
    write(alice, "f")
    descriptors.put(alice, "f", [full(sids.alice)])
    local(f"chown {OTHER_USER} f")
    write(bob, "f")
    assert descriptors.get(bob, "f").owner == sids.bob
    assert try_open(alice, "f") == DENIED


def test_a_changed_directory_still_passes_on_its_entries(sids, alice, bob, local):
    open_directory(alice, "d").close()
    denial = Ace(DENY, sids.crew, Access.READ_DATA, OBJECT_INHERIT | INHERIT_ONLY)
    descriptors.put(
        alice, "d", [denial, full(sids.alice, INHERIT), Ace(ALLOW, sids.bob, MODIFY, INHERIT)]
    )
    local("chmod g+s d")
    write(alice, r"d\f")
    assert (try_open(bob, r"d\f"), try_open(bob, r"d\f", Access.WRITE_DATA)) == (DENIED, OK)
    local(f"setfacl -d -x u:{OTHER_USER} d")
    write(alice, r"d\g")
    assert try_open(bob, r"d\g", Access.WRITE_DATA) == DENIED
    local("setfacl -k d")
    write(alice, r"d\h")
    assert (try_open(alice, r"d\h", Access.READ_WRITE), try_open(bob, r"d\h")) == (OK, DENIED)


def test_a_posix_acl_alone_keeps_its_meaning(sids, alice, bob, local):
    local(f"mkdir d; chown {USER} d; setfacl -m u:{OTHER_USER}:rx,g:crew:rwx,d:g:crew:rwx d")
    write(alice, r"d\f")
    assert read(bob, r"d\f") == b"data"
    assert (
        try_open(bob, r"d\f", Access.WRITE_DATA) == try_open(bob, "d", Access.WRITE_DATA) == DENIED
    )


def test_an_acl_that_a_share_may_have_ignored_only_takes_away(sids, server, tree_of, local):
    server.configure(
        shares=share_with("create mask = 0640")
        + "[adopting]\npath = /srv/share\nread only = no\nvfs objects = acl_xattr\n"
    )
    alice, bob = tree_of(USER), tree_of(OTHER_USER)
    open_directory(alice, "d").close()
    denial = Ace(DENY, sids.crew, Access.READ_EA, INHERIT)
    delegate = Ace(ALLOW, sids.bob, Access.READ | Access.WRITE_DAC)
    heirs = Ace(ALLOW, sids.bob, MODIFY, OBJECT_INHERIT | INHERIT_ONLY)
    dacl = [denial, full(sids.alice, INHERIT), delegate, heirs, Ace(ALLOW, sids.crew, MODIFY)]
    descriptors.put(alice, "d", dacl)
    unmark(local, "d")
    assert try_open(bob, "d", Access.READ_DATA) == OK
    for right in (Access.READ_EA, Access.WRITE_DATA, Access.WRITE_DAC):
        assert try_open(bob, "d", right) == DENIED
    write(alice, r"d\f")
    assert try_open(bob, r"d\f") == try_open(bob, r"d\f", Access.WRITE_DATA) == DENIED
    assert descriptors.get(alice, r"d\f").dacl[0] == denial._replace(flags=0)
    descriptors.put(alice, "d", owner=EVERYONE)
    assert refusal(descriptors.put, bob, "d", [full(sids.bob)]) == DENIED

    alice, bob = tree_of(USER, "adopting"), tree_of(OTHER_USER, "adopting")
    write(alice, r"d\g")
    assert try_open(bob, r"d\g", Access.WRITE_DATA) == try_open(bob, "d", Access.WRITE_DAC) == OK


def test_an_acl_that_was_out_of_force_passes_on_no_access(sids, server, tree_of, local):
    server.configure(shares=share_with("create mask = 0600\nvfs objects = acl_xattr"))
    alice, bob = tree_of(USER), tree_of(OTHER_USER)
    open_directory(alice, "d").close()
    descriptors.put(alice, "d", [full(sids.alice), full(sids.bob, OBJECT_INHERIT)])
    unmark(local, "d")
    local("chmod g-w d")
    write(alice, r"d\f")
    assert (try_open(alice, r"d\f"), try_open(bob, r"d\f")) == (OK, DENIED)


def test_a_user_who_is_kept_below_a_group_stays_there(sids, alice, bob, local):
    open_directory(alice, "d").close()
    descriptors.put(alice, "d", [full(sids.alice, INHERIT), Ace(ALLOW, sids.crew, MODIFY, INHERIT)])
    write(alice, r"d\old")
    local(f"setfacl -m d:u:{OTHER_USER}:- d; setfacl -m u:{OTHER_USER}:r d/old")
    write(alice, r"d\new")
    descriptors.put(alice, r"d\old", descriptors.get(alice, r"d\old").dacl)
    assert try_open(bob, r"d\new") == try_open(bob, r"d\old", Access.WRITE_DATA) == DENIED
    assert read(bob, r"d\old") == b"data"


def test_a_mode_that_is_wider_than_an_adopted_acl_opens_nothing(sids, server, tree_of, local):
    server.configure(shares=share_with("vfs objects = acl_xattr"))
    alice, bob = tree_of(USER), tree_of(OTHER_USER)
    write(alice, "f")
    descriptors.put(alice, "f", [full(sids.alice)])
    unmark(local, "f")
    local("chmod 644 f")
    assert (try_open(alice, "f"), try_open(bob, "f")) == (OK, DENIED)
    assert descriptors.get(alice, "f").dacl == [full(sids.alice)]
