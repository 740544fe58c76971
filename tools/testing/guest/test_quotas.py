# SPDX-License-Identifier: GPL-2.0
"""Free space by the user's and the group's quota, and the quota queries."""

import json
import re
import shlex
import struct

import pytest

import descriptors
import file_information as fi
import leases
from administration import afterwards, run
from descriptors import decode_sid, encode_sid, refusal, sids_in
from harness import OTHER_USER, PASSWORD, USER
from mounts import unmount
from users import open_directory, share_with, write
from winclient import Access, Disposition, Option, Status, requests
from winclient.requests import InfoType

MIB = 1 << 20
SIZE, ATTRIBUTE, CONTROL, FULL_SIZE = 3, 5, 6, 7
VOLUME_QUOTAS, TRACKED, ENFORCED, NO_LIMIT = 0x20, 1, 2, -1
RETRY = Status(0xC000_022D)
INDEX = r"$Extend\$Quota:$Q:$INDEX_ALLOCATION"
ACCOUNTS = "/etc/rsmbd/accounts.json"
FORMATS = {"ext4": "mkfs.ext4 -qF -b 4096 -O quota", "xfs": "mkfs.xfs -qf"}
SHARES = share_with("") + "[all]\npath = /srv/share\nread only = no\nforce user = root\n"
KEPT = "[kept]\npath = /srv/share\ninherit owner = yes\nread only = no\n"
SHOWN = "[shown]\npath = /srv/share\ninherit owner = yes\nread only = yes\n"


@pytest.fixture
def disk(server, guest):
    """Puts the share on a disk where alice has 1 of 8 (at most 12) MiB, and bob 0 of at most 4."""

    def mount(kind, options="usrquota,grpquota"):
        guest.run(f"""
            truncate -s 320M /srv/quota.img; {FORMATS[kind]} /srv/quota.img
            mount -o loop,{options} /srv/quota.img /srv/share; cd /srv/share; chmod 777 .
            setquota {USER} 8M 12M 0 0 /srv/share; setquota {OTHER_USER} 0 4M 0 0 /srv/share
            fallocate -l 1M taken; chown {USER}: taken
        """)

    yield mount
    guest.run("rsmbctl stop || true")
    unmount(guest, "/srv/share")
    guest.run("rm -f /srv/quota.img")


def volume(tree, info_class, path=""):
    with open_directory(tree, path, Access.READ_ATTRIBUTES, disposition=Disposition.OPEN) as it:
        return it.query(InfoType.FILESYSTEM, info_class)


def space(tree, path=""):
    """The MiB in all, and those left for the caller."""
    total, left, _, sectors, sector = struct.unpack("<3Q2I", volume(tree, FULL_SIZE, path))
    assert struct.unpack("<2Q2I", volume(tree, SIZE, path)) == (total, left, sectors, sector)
    return tuple(count * sectors * sector / MIB for count in (total, left))


def control(tree):
    """Whether quotas are offered, the default threshold and limit, and the flags."""
    is_offered = bool(volume(tree, ATTRIBUTE)[0] & VOLUME_QUOTAS)
    return is_offered, *struct.unpack("<24x2qI4x", volume(tree, CONTROL))


def query(index, *sids, start=None, restart=False, single=False, limit=65536):
    """What each user has taken, and their threshold and limit."""
    listed, first = b"", encode_sid(start) if start else b""
    for sid in map(encode_sid, reversed(sids)):
        listed = struct.pack("<II", 8 + len(sid) if listed else 0, len(sid)) + sid + listed
    data = struct.pack("<??2xII4x", single, restart, len(listed), len(first)) + listed + first
    reply = index.tree.call(requests.query_quota(index.id, data, limit)).check()
    entries = fi.chained(reply.buffer(*reply.fields("<2xHI")))
    return {decode_sid(entry[40:]): struct.unpack_from("<16x3q", entry) for entry in entries}


def open_index(tree):
    return tree.open(INDEX, disposition=Disposition.OPEN)


USED_AND_LIMITS = rf" *: +{MIB}/ +{8 * MIB}/ +{12 * MIB}\n"


def smbcquotas(server, share, *options):
    return run("smbcquotas", f"//{server.address}/{share}", "-U", f"{USER}%{PASSWORD}", *options)


@pytest.mark.parametrize("kind", FORMATS)
def test_free_space_and_smbcquotas_are_as_with_samba(disk, either, kind):
    disk(kind)
    either.configure(shares=SHARES)
    with fi.connect(either) as tree:
        assert space(tree) == (8, 7)
    # By number, since Samba's names depend on the servers that have run in this guest before.
    sid = "S-1-22-1-" + either.guest.run(f"id -u {USER}").strip()
    assert re.search(USED_AND_LIMITS, smbcquotas(either, "all", "--numeric", "-u", sid))
    assert re.search(USED_AND_LIMITS, smbcquotas(either, "all", "--numeric", "--list"))
    assert re.search(r"Enabled: On\n Deny Disk: +On", smbcquotas(either, "all", "--fs"))


def test_smbcquotas_finds_and_shows_a_users_name(disk, server):
    disk("ext4")
    server.configure(shares=SHARES)
    for options in (["-u", USER], ["--list"]):
        assert re.search(rf"\\{USER}{USED_AND_LIMITS}", smbcquotas(server, "all", *options))


@pytest.mark.parametrize("kind", FORMATS)
def test_free_space_is_the_least_that_the_owners_of_a_new_file_have(
    disk, server, local, tree_of, kind
):
    disk(kind)
    server.configure(shares=SHARES + KEPT)
    alice, bob = tree_of(USER), tree_of(OTHER_USER)
    assert space(bob) == (4, 4)
    assert space(tree_of(USER, "all"))[0] > 200
    local(f"""
        setquota -g {USER} 0 6M 0 0 /srv/share; setquota -g staff 0 2M 0 0 /srv/share
        install -dm 2777 -g staff team; install -dm 2755 -g staff closed
        install -dm 777 -o {OTHER_USER} bobs
    """)
    assert space(alice) == space(alice, "closed") == (6, 5)
    assert space(alice, "team")[0] == 2
    assert space(tree_of(USER, "kept"), "bobs")[0] == 4
    local("setquota -g alice 0 0 0 0 /srv/share; head -c 9M /dev/zero >more; chown alice more")
    assert space(alice) == (8, 0)


def test_who_cannot_add_to_a_directory_does_not_see_its_owners_quota(disk, server, local, tree_of):
    disk("ext4")
    server.configure(shares=SHARES + KEPT + SHOWN)
    local(f"install -dm 777 -o {OTHER_USER} bobs")
    assert space(tree_of(USER, "kept"), "bobs")[0] == 4
    assert space(tree_of(USER, "shown"), "bobs") == (8, 7)
    no_files = descriptors.Ace(descriptors.DENY, sids_in(server.guest).alice, Access.WRITE_DATA, 0)
    descriptors.put(tree_of(OTHER_USER), "bobs", [no_files, descriptors.full(descriptors.EVERYONE)])
    assert space(tree_of(USER, "kept"), "bobs") == (8, 7)


@pytest.mark.parametrize("kind", FORMATS)
def test_only_an_administrator_sees_the_quotas_of_others(disk, server, guest, tree_of, kind):
    disk(kind)
    sids, accounts = sids_in(guest), json.loads(guest.run(f"cat {ACCOUNTS}"))
    own, bobs = {sids.alice: (MIB, 8 * MIB, 12 * MIB)}, {sids.bob: (0, NO_LIMIT, 4 * MIB)}
    with open_index(tree_of(USER)) as index:
        assert query(index, sids.alice) == query(index, restart=True) == own
        assert refusal(query, index) == Status.NO_MORE_ENTRIES
        for others in [sids.bob], [sids.unix_bob], [sids.alice, sids.bob], ["S-1-5-21-1-2-3-4"]:
            assert refusal(query, index, *others) == Status.ACCESS_DENIED
        assert refusal(query, index, start=sids.bob) == Status.ACCESS_DENIED
    assert f"{12 * MIB}" in smbcquotas(server, "share")
    assert "ACCESS_DENIED" in smbcquotas(server, "share", "-u", OTHER_USER)

    group = {"name": "Administrators", "sid": "S-1-5-32-544", "gid": None, "is_alias": True}
    promoted = json.dumps(accounts | {"groups": [group | {"members": [sids.alice]}]})
    guest.run(f"cp -p {ACCOUNTS} /tmp; echo {shlex.quote(promoted)} >{ACCOUNTS}; rsmbctl reload")
    with afterwards(guest, f"mv /tmp/accounts.json {ACCOUNTS}"), open_index(tree_of(USER)) as index:
        everyone = query(index, restart=True)
        assert everyone.items() > (own | bobs).items()
        one_by_one = [query(index, restart=not n, single=True) for n in range(len(everyone))]
        assert one_by_one == [{sid: quota} for sid, quota in everyone.items()]
        assert refusal(query, index) == Status.NO_MORE_ENTRIES
        assert query(index, start=sids.bob) == bobs
        assert query(index, sids.bob, "S-1-5-21-1-2-3-4") == bobs | {"S-1-5-21-1-2-3-4": (0, 0, 0)}
        assert query(index, sids.bob, sids.alice, limit=100) == bobs
        assert refusal(query, index, sids.bob, limit=40) == Status.BUFFER_TOO_SMALL
        assert query(index, *[sids.bob] * 1024) == bobs
        with server.counting_a_refusal():
            assert refusal(query, index, *[sids.bob] * 1025) == Status.INSUFFICIENT_RESOURCES


def test_xfs_gives_its_default_limits_to_all_but_root(disk, server, local, tree_of):
    disk("xfs")
    local(f"setquota {USER} 0 0 0 0 /srv/share; xfs_quota -xc 'limit -d bsoft=5m bhard=6m' .")
    server.configure(shares=SHARES)
    assert control(tree_of(USER)) == (True, 5 * MIB, 6 * MIB, ENFORCED)
    assert space(tree_of(USER)) == (5, 4)
    assert space(tree_of(USER, "all"))[0] > 200


def test_quotas_that_are_only_counted_take_no_space_away(disk, tree_of):
    disk("ext4", "defaults")
    alice = tree_of(USER)
    assert control(alice) == (True, NO_LIMIT, NO_LIMIT, TRACKED)
    assert space(alice)[0] > 200


def test_a_frozen_disk_can_still_be_browsed(disk, guest, tree_of):
    disk("ext4")
    bob = tree_of(OTHER_USER)
    guest.run("fsfreeze -f /srv/share")
    with afterwards(guest, "fsfreeze -u /srv/share"), open_index(bob) as index:
        assert space(bob)[0] > 200
        assert refusal(query, index, restart=True) == RETRY
    assert space(bob) == (4, 4)


def test_a_disk_that_an_error_made_read_only_can_still_be_browsed(disk, guest, tree_of):
    disk("ext4", "usrquota,grpquota,errors=remount-ro")
    guest.run("""
        device=$(findmnt -no SOURCE /srv/share)
        echo test >/sys/fs/ext4/${device##*/}/trigger_fs_error
    """)
    assert space(tree_of(OTHER_USER))[0] > 200


def test_without_quotas_none_are_offered_and_the_index_gives_no_access(server, alice, local):
    write(alice, "file")
    assert control(alice) == (False, NO_LIMIT, NO_LIMIT, 0)
    with alice.open(INDEX.lower(), access=Access.ALL, disposition=Disposition.OPEN) as index:
        assert refusal(query, index, restart=True) == Status.NOT_SUPPORTED
        assert alice.call(requests.query_directory(index.id, 1)).status == Status.ACCESS_DENIED
        assert refusal(fi.set_basic, index, attributes=fi.HIDDEN) == Status.ACCESS_DENIED
        assert alice.call(requests.query_quota(index.id, b"\0")).status == Status.INVALID_PARAMETER
    wishes = leases.durable(leases.lease(leases.ALL))
    for _ in range(2):
        with alice.open(INDEX, **wishes) as index:
            assert (leases.granted(index), leases.is_durable(index)) == (0, False)
    for how in {"disposition": Disposition.SUPERSEDE}, {"options": Option.DELETE_ON_CLOSE}:
        assert refusal(alice.open, INDEX, access=Access.ALL, **how) == Status.ACCESS_DENIED
    assert local("ls -A") == "file"
    assert server.torture("share", "smb2.create.quota-fake-file") == {"quota-fake-file": "success"}
