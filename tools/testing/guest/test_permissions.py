# SPDX-License-Identifier: GPL-2.0
"""NT ACLs, and how they and the Unix permissions bear on each other."""

from pathlib import Path

import pytest

import descriptors
from administration import logging_nothing
from descriptors import (
    ALLOW,
    CREATOR_OWNER,
    DENY,
    EVERYONE,
    INHERIT,
    INHERIT_ONLY,
    MODIFY,
    Ace,
    full,
    refusal,
)
from harness import OTHER_USER, USER
from users import listing, open_directory, read, rename, share_with, try_open, write
from winclient import Access, Disposition, Offer, Option, Status
from winclient.negotiation import POSIX_TAG
from winclient.requests import InfoType

OK, DENIED = Status.SUCCESS, Status.ACCESS_DENIED
INVALID_OWNER, INVALID_ACL = Status(0xC000_005A), Status(0xC000_0077)
SAMPLES = Path(__file__).parents[3] / "rust/proto/security/tests/samples.txt"
OPEN_REPARSE_POINT = 0x20_0000
READ_FOR_ALL = Ace(ALLOW, EVERYONE, Access.READ)


@pytest.fixture(scope="module")
def sids(shared_server):
    return descriptors.sids_in(shared_server.guest)


def test_a_mode_is_described_and_enforced(sids, alice, bob, local):
    local(f"echo data >f; chown {USER}:crew f; chmod 640 f")
    expected = (sids.alice, sids.crew, [full(sids.alice), Ace(ALLOW, sids.crew, Access.READ)])
    assert descriptors.get(alice, "f") == expected
    assert try_open(bob, "f") == OK
    assert try_open(bob, "f", Access.WRITE_DATA) == DENIED
    local("chgrp root f")
    assert try_open(bob, "f") == DENIED


def test_a_posix_acl_is_described_under_its_mask(sids, alice, local):
    local(f"touch f; chown {USER} f; setfacl --set u::rw,g::-,o::-,u:{OTHER_USER}:rw,m::r f")
    assert descriptors.get(alice, "f").dacl == [full(sids.alice), Ace(ALLOW, sids.bob, Access.READ)]


@pytest.mark.parametrize("trustee", ["bob", "unix_bob", "crew"])
def test_a_deny_entry_refuses(sids, alice, bob, local, trustee):
    write(alice, "f")
    deny = Ace(DENY, getattr(sids, trustee), Access.READ_DATA)
    descriptors.put(alice, "f", [deny, READ_FOR_ALL, Ace(ALLOW, sids.bob, Access.READ)])
    assert try_open(bob, "f") == DENIED
    assert try_open(bob, "f", Access.READ_ATTRIBUTES) == OK
    assert read(alice, "f") == b"data"


def test_setting_a_dacl_keeps_the_owner_and_is_mirrored(sids, alice, bob, local):
    write(alice, "f")
    dacl = [full(sids.alice), Ace(ALLOW, sids.bob, Access.READ_WRITE)]
    descriptors.put(alice, "f", dacl)
    stored = descriptors.get(alice, "f")
    assert (stored.owner, stored.dacl) == (sids.alice, dacl)
    mirror = ["user::rwx", f"user:{OTHER_USER}:rw-", "group::---", "mask::rw-", "other::---"]
    assert local("getfacl -c f").split() == mirror
    write(bob, "f")


def test_a_local_chmod_wins_quietly(sids, guest, alice, bob, local):
    write(alice, "f")
    descriptors.put(alice, "f", [full(EVERYONE)])
    with logging_nothing(guest):
        local("chmod 600 f")
        assert descriptors.get(alice, "f").dacl == [full(sids.alice)]
        assert try_open(bob, "f") == DENIED


def test_an_acl_without_a_fingerprint_stays_within_the_mode(alice, bob, local):
    descriptor = bytearray(descriptors.encode([full(EVERYONE)]))
    descriptor[16] += 8
    version_1 = "0100010000000200" + descriptor.hex()
    local(
        f"echo data >f; chown {USER} f; chmod 604 f; setfattr -n security.NTACL -v 0x{version_1} f"
    )
    assert descriptors.get(bob, "f").dacl == [full(EVERYONE)]
    assert try_open(bob, "f") == OK
    for right in (Access.WRITE_DATA, Access.WRITE_DAC, Access.WRITE_OWNER):
        assert try_open(bob, "f", right) == DENIED


def test_a_damaged_acl_allows_nothing_until_its_owner_mends_it(alice, bob, local):
    write(alice, "f")
    local("chmod 666 f; setfattr -n security.NTACL -v 0x04000400000002 f")
    assert {try_open(bob, "f") for _ in range(30)} == {DENIED}
    assert 1 <= int(local("dmesg | grep -c 'damaged security.NTACL'")) < 30
    descriptors.put(alice, "f", [READ_FOR_ALL])
    assert read(bob, "f") == b"data"


def test_entries_are_inherited_over_smb_and_locally(sids, alice, bob, local):
    open_directory(alice, "d").close()
    creator, reader = full(CREATOR_OWNER, INHERIT | INHERIT_ONLY), Ace(ALLOW, sids.bob, Access.READ)
    descriptors.put(alice, "d", [full(sids.alice), creator, reader._replace(flags=INHERIT)])
    open_directory(alice, r"d\sub").close()
    write(alice, r"d\sub\f")
    assert descriptors.get(alice, r"d\sub\f").dacl == [full(sids.alice), reader]
    local("umask 077; echo local >d/sub/g")
    assert (read(bob, r"d\sub\f"), read(bob, r"d\sub\g")) == (b"data", b"local\n")
    assert try_open(bob, r"d\sub\f", Access.DELETE) == DENIED
    assert try_open(bob, r"d\sub\new", disposition=Disposition.CREATE) == DENIED


def test_a_file_is_created_with_its_descriptor(sids, alice, bob):
    dacl = [Ace(ALLOW, sids.alice, Access.READ)]
    with alice.open("f", contexts={b"SecD": descriptors.encode(dacl)}) as file:
        file.write(b"data")
    assert descriptors.get(alice, "f").dacl == dacl
    assert (try_open(alice, "f", Access.WRITE_DATA), try_open(bob, "f")) == (DENIED, DENIED)
    forged = {b"SecD": descriptors.encode(dacl, owner=sids.bob)}
    assert refusal(alice.open, "g", contexts=forged) == INVALID_OWNER
    assert listing(alice) == {"f"}


def test_only_the_owner_and_its_delegates_change_permissions(sids, alice, bob, local):
    write(alice, "f")
    local("chmod 777 f")
    assert refusal(descriptors.put, bob, "f", [full(sids.bob)]) == DENIED
    assert refusal(descriptors.put, alice, "f", owner=sids.bob) == INVALID_OWNER

    descriptors.put(alice, "f", [full(sids.bob)])
    with bob.open("f", access=Access.WRITE_DAC) as held:
        descriptors.put(alice, "f", [READ_FOR_ALL])
        regain = descriptors.encode([full(sids.bob)])
        assert refusal(held.set, InfoType.SECURITY, 0, regain, descriptors.DACL) == DENIED

    local("chmod u+s f")
    descriptors.put(alice, "f", [full(sids.bob)])
    descriptors.put(bob, "f", owner=sids.bob)
    assert local("stat -c '%U %a' f") == f"{OTHER_USER} 700"
    assert descriptors.get(bob, "f").owner == sids.bob


def test_too_long_an_acl_changes_nothing(sids, server, alice):
    write(alice, "f")
    descriptors.put(alice, "f", [full(sids.alice)])
    with server.counting_a_refusal():
        assert refusal(descriptors.put, alice, "f", [READ_FOR_ALL] * 1025) == INVALID_ACL
    assert descriptors.get(alice, "f").dacl == [full(sids.alice)]
    descriptors.put(alice, "f", [READ_FOR_ALL] * 1024)
    assert len(descriptors.get(alice, "f").dacl) == 1024


def test_the_default_share_enforces_the_denial_of_a_group(sids, either, tree_of):
    alice, bob = tree_of(USER), tree_of(OTHER_USER)
    write(alice, "f")
    reader = Ace(ALLOW, sids.unix_bob, Access.READ)
    descriptors.put(
        alice, "f", [Ace(DENY, sids.crew, Access.READ_DATA), full(sids.unix_alice), reader]
    )
    assert try_open(bob, "f") == DENIED
    assert descriptors.has_persistent_acls(alice)


def test_a_denial_of_delete_yields_only_to_an_entry_of_the_parent(alice, bob):
    for name in ("f", "g"):
        write(alice, name)
    open_directory(alice, "d").close()
    descriptors.put(alice, "d", [full(EVERYONE)])
    write(alice, r"d\f")
    for path in ("f", r"d\f"):
        descriptors.put(alice, path, [Ace(DENY, EVERYONE, Access.DELETE), full(EVERYONE)])
    assert {try_open(user, "f", Access.DELETE) for user in (alice, bob)} == {DENIED}
    assert refusal(rename, bob, "f", "h") == DENIED
    assert try_open(bob, "g", Access.DELETE) == try_open(bob, r"d\f", Access.DELETE) == OK


def test_a_symbolic_link_is_deleted_by_the_rights_to_its_directory(sids, alice, bob, local):
    open_directory(alice, "d").close()
    descriptors.put(alice, "d", [full(sids.alice), Ace(ALLOW, sids.bob, Access.READ_WRITE)])
    local("ln -s . d/link")
    how = {"access": Access.DELETE, "options": OPEN_REPARSE_POINT, "disposition": Disposition.OPEN}
    assert refusal(bob.open, r"d\link", **how) == DENIED
    alice.open(r"d\link", **how).close()


def test_inherited_entries_are_not_cut_by_the_create_mask(sids, either, tree_of):
    alice, bob = tree_of(USER), tree_of(OTHER_USER)
    open_directory(alice, "d").close()
    descriptors.put(
        alice, "d", [full(sids.unix_alice, INHERIT), Ace(ALLOW, sids.crew, MODIFY, INHERIT)]
    )
    write(alice, r"d\f")
    write(bob, r"d\f", b"changed")
    assert read(alice, r"d\f") == b"changed"


@pytest.mark.parametrize("own", ["read", "denial"])
def test_the_entries_of_a_user_and_a_group_add_up(sids, alice, bob, local, own):
    entry = {
        "read": Ace(ALLOW, sids.bob, Access.READ, INHERIT),
        "denial": Ace(DENY, sids.bob, Access.WRITE_OWNER, INHERIT),
    }[own]
    open_directory(alice, "d").close()
    descriptors.put(
        alice, "d", [entry, full(sids.alice, INHERIT), Ace(ALLOW, sids.crew, MODIFY, INHERIT)]
    )
    open_directory(alice, r"d\sub").close()
    write(alice, r"d\f")
    write(bob, r"d\f", b"changed")
    write(bob, r"d\f:stream")
    write(bob, r"d\sub\new")
    rename(bob, r"d\f", r"d\sub\moved")
    assert listing(bob, r"d\sub") == {"new", "moved"}
    assert (read(bob, r"d\sub\moved"), read(bob, r"d\sub\moved:stream")) == (b"changed", b"data")
    bob.open(r"d\sub\moved", access=Access.DELETE, options=Option.DELETE_ON_CLOSE).close()
    assert local("ls d/sub") == "new"


def test_entries_add_up_only_for_a_member_of_the_group(sids, alice, bob, local):
    open_directory(alice, "d").close()
    reader, others = (
        Ace(ALLOW, sids.bob, Access.READ, INHERIT),
        Ace(ALLOW, "S-1-22-2-4242", MODIFY, INHERIT),
    )
    descriptors.put(alice, "d", [full(sids.alice, INHERIT), reader, others])
    write(alice, r"d\f")
    assert read(bob, r"d\f") == b"data"
    assert {try_open(bob, r"d\f", right) for right in (Access.WRITE_DATA, Access.DELETE)} == {
        DENIED
    }
    assert try_open(bob, r"d\new", disposition=Disposition.CREATE) == DENIED
    assert f"user:{OTHER_USER}:r--" in local("getfacl -c d/f").split()


def test_a_posix_client_gets_its_mode_and_the_inherited_denials(sids, server, alice, bob, local):
    open_directory(alice, "d").close()
    denial = Ace(DENY, sids.crew, Access.READ_DATA, INHERIT | INHERIT_ONLY)
    descriptors.put(alice, "d", [denial, full(sids.alice, INHERIT), full(sids.bob, INHERIT)])
    with server.client(offer=Offer(posix=True)) as client:
        client.tree("share").open(
            "d\\f", contexts={POSIX_TAG: (0o640).to_bytes(4, "little")}
        ).close()
    assert local("stat -c %a d/f") == "640"
    assert (try_open(alice, r"d\f", Access.READ_WRITE), try_open(bob, r"d\f")) == (OK, DENIED)


def test_writing_back_what_is_shown_opens_nothing(sids, server, tree_of, local):
    server.configure(shares=share_with("create mask = 0600"))
    alice, bob = tree_of(USER), tree_of(OTHER_USER)
    local(f"mkdir -m 755 d; touch f; chown {USER}:crew d f; chmod 604 f")
    for name in ("d", "f"):
        descriptors.put(alice, name, descriptors.get(alice, name).dacl)
    write(alice, r"d\new")
    assert try_open(bob, "f") == try_open(bob, r"d\new") == DENIED


def test_unreadable_files_can_be_hidden(sids, server, tree_of, local):
    server.configure(shares=share_with("hide unreadable = yes"))
    alice, bob = tree_of(USER), tree_of(OTHER_USER)
    for name in ("open", "by-mode", "by-acl"):
        write(alice, name)
    local("chmod 600 by-mode")
    descriptors.put(alice, "by-acl", [Ace(DENY, sids.crew, Access.READ_EA), READ_FOR_ALL])
    assert (listing(alice), listing(bob)) == ({"open", "by-mode", "by-acl"}, {"open"})


def test_samples_of_both_servers_are_in_force(alice, local):
    samples = [line.split() for line in SAMPLES.read_text().splitlines() if line[0] != "#"]
    script = ""
    for name, mode, *values in samples:
        script += (
            f"{'mkdir' if mode.startswith('40') else 'touch'} {name}; chown 1001:1001 {name}\n"
        )
        names = ("security.NTACL", "system.posix_acl_access", "system.posix_acl_default")
        for xattr, value in zip(names, values, strict=False):
            script += f"setfattr -n {xattr} -v 0x{value} {name}\n"
    local(script)
    for name, _, value, *_ in samples:
        shown = descriptors.get(alice, name).dacl
        assert descriptors.encode(shown)[28:].hex() in value, name
