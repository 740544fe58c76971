# SPDX-License-Identifier: GPL-2.0
"""NT ACLs, and how they and the Unix permissions bear on each other."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

import descriptors
from descriptors import ALLOW, CREATOR_OWNER, DENY, EVERYONE, INHERIT, INHERIT_ONLY, Ace
from harness import OTHER_USER, USER
from users import listing, open_directory, read, share_with, try_open, write
from winclient import Access, Disposition, Status, StatusError
from winclient.requests import InfoType

OK, DENIED = Status.SUCCESS, Status.ACCESS_DENIED
INVALID_OWNER, INVALID_ACL = Status(0xC000_005A), Status(0xC000_0077)
SAMPLES = Path(__file__).parents[3] / "rust/proto/security/tests/samples.txt"
READ_FOR_ALL = Ace(ALLOW, EVERYONE, Access.READ)


@pytest.fixture(scope="module")
def sids(shared_server):
    """The users' SIDs, those made of their uids, and that of a further group of bob's."""
    *uids, gid, users = shared_server.guest.run(f"""
        groupadd -f crew
        usermod -aG crew {OTHER_USER}
        id -u {USER} {OTHER_USER}
        getent group crew | cut -d: -f3
        rsmbctl user list --json
    """).split(maxsplit=3)
    named = {user["name"]: user["sid"] for user in json.loads(users)}
    unix = [f"S-1-22-1-{uid}" for uid in uids]
    return SimpleNamespace(**named, unix_alice=unix[0], unix_bob=unix[1], crew=f"S-1-22-2-{gid}")


def refusal(action, *arguments, **options):
    with pytest.raises(StatusError) as error:
        action(*arguments, **options)
    return error.value.status


def full(sid, flags=0):
    return Ace(ALLOW, sid, Access.ALL, flags)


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


def test_a_local_chmod_wins_quietly(sids, alice, bob, local):
    write(alice, "f")
    descriptors.put(alice, "f", [full(EVERYONE)])
    before = local("chmod 600 f; dmesg | grep -c rsmbd || true")
    assert descriptors.get(alice, "f").dacl == [full(sids.alice)]
    assert try_open(bob, "f") == DENIED
    assert local("dmesg | grep -c rsmbd || true") == before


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


def test_without_acl_xattr_only_the_mirror_is_kept(sids, server, tree_of, local):
    server.configure(shares=share_with("vfs objects = streams_xattr"))
    alice = tree_of(USER)
    write(alice, "f")
    dacl = [full(sids.alice), Ace(ALLOW, sids.bob, Access.READ)]
    descriptors.put(alice, "f", dacl)
    assert descriptors.get(alice, "f").dacl == dacl
    assert "NTACL" not in local("getfattr -m - f")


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
