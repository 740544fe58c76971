# SPDX-License-Identifier: GPL-2.0
"""Privileges, backup intent, SACLs and `admin users`."""

import json
import random
import struct

import pytest

import descriptors
import robocopy
from administration import afterwards, failure
from descriptors import (
    ADMINISTRATORS,
    ALLOW,
    AUDIT,
    DACL,
    DENY,
    EVERYONE,
    INHERIT,
    MODIFY,
    OWNER,
    SACL,
    Ace,
    full,
    refusal,
)
from file_information import ARCHIVE, DIRECTORY, EARLIER, HIDDEN, LATER, READONLY, rename, set_basic
from harness import OTHER_USER, PASSWORD, USER
from robocopy import (
    DACL_AUTO_INHERITED,
    DACL_PROTECTED,
    SACL_AUTO_INHERITED,
    TO_BACK_UP,
    TO_RESTORE,
    Item,
    with_intent,
)
from scratch import mounted
from users import listing, open_directory, read, share_with, try_open, write
from winclient import Access, Disposition, Offer, Option, Status, StatusError, requests
from winclient.negotiation import POSIX_TAG
from winclient.requests import InfoType, utf16

OK, DENIED, NOT_HELD = Status.SUCCESS, Status.ACCESS_DENIED, Status.PRIVILEGE_NOT_HELD
INVALID_OWNER = Status(0xC000_005A)
INHERITED, SUCCESSES, FAILURES = 0x10, 0x40, 0x80
AUDITED = [Ace(AUDIT, EVERYONE, Access.DELETE, SUCCESSES)]
FOREIGN_USER, FOREIGN_GROUP = "S-1-5-21-7-8-9-1104", "S-1-5-21-7-8-9-513"
SYSTEM = "S-1-5-18"
STAFF = {
    "boss": "group add Administrators",
    "keeper": "group add 'backup operators'",
    "reader": "privilege grant backup",
    "writer": "privilege grant restore",
    "auditor": "privilege grant SeSecurityPrivilege",
    "taker": "privilege grant take-ownership",
}
CLOSED = f"mkdir d; echo secret >d/f; chown -R {USER} d; chmod -R go= d"
FILE_LINK_INFORMATION = 11
NET_RAW = "0x0100000200200000000000000000000000000000"
PROGRAM = f"install -m 6700 /dev/null f; setfattr -n security.capability -v {NET_RAW} f"
MODE_AND_CAPABILITIES = "stat -c %a f; getfattr -m security.capability f | grep -v '^#' || true"


@pytest.fixture(scope="module", autouse=True)
def sids(shared_server):
    guest, store = shared_server.guest, "/etc/rsmbd/accounts.json"
    undo = f"""
        mv {store}.unstaffed {store}
        for user in {" ".join(STAFF)}; do userdel $user; done
        rsmbctl reload 2>/dev/null || true
    """
    hire = "useradd {0}; echo {1} | rsmbctl user add {0} --password-stdin; rsmbctl {2} {0}\n"
    script = "".join(hire.format(user, PASSWORD, grant) for user, grant in STAFF.items())
    guest.run(f"cp -p {store} {store}.unstaffed\n{script}")
    with afterwards(guest, undo):
        yield descriptors.sids_in(guest)


def intent_status(tree, path, access, *how):
    try:
        with_intent(tree, path, access, *how).close()
    except StatusError as error:
        return error.status
    return OK


def get_sacl(tree, path, access=Access.SYSTEM_SECURITY):
    with tree.open(path, access=access, disposition=Disposition.OPEN) as file:
        return descriptors.sacl_in(file.query(InfoType.SECURITY, 0, SACL))


def put_sacl(tree, path, sacl, access=Access.SYSTEM_SECURITY):
    with tree.open(path, access=access, disposition=Disposition.OPEN) as file:
        file.set(InfoType.SECURITY, 0, descriptors.encode(sacl=sacl), SACL)


def put_with_intent(tree, path, dacl):
    with with_intent(tree, path, Access.WRITE_DAC) as file:
        file.set(InfoType.SECURITY, 0, descriptors.encode(dacl), DACL)


def link_with_intent(tree, path, target):
    name = utf16(target)
    with with_intent(tree, path, Access.READ) as file:
        file.set(InfoType.FILE, FILE_LINK_INFORMATION, struct.pack("<16xI", len(name)) + name)


def plant(local, path, dacl, owner):
    """Stores an NT ACL as another server may have: in version 1, which has no fingerprint."""
    encoded = descriptors.encode(dacl, owner)
    offsets = [it and it + 8 for it in struct.unpack_from("<4I", encoded, 4)]
    value = struct.pack("<HHI4s4I", 1, 1, 0x20000, encoded[:4], *offsets) + encoded[20:]
    local(f"setfattr -n security.NTACL -v 0x{value.hex()} {path}")


def old_servers_tree(sids):
    shut_out = Ace(DENY, ADMINISTRATORS, Access.ALL, INHERIT)
    top = Item(
        *(ADMINISTRATORS, SYSTEM),
        [full(SYSTEM, INHERIT), Ace(ALLOW, sids.bob, MODIFY, INHERIT)],
        [Ace(AUDIT, EVERYONE, Access.WRITE_DATA, INHERIT | FAILURES)],
        DACL_PROTECTED | DACL_AUTO_INHERITED | SACL_AUTO_INHERITED,
        *(EARLIER, LATER, DIRECTORY, {}, {}),
    )
    file = top._replace(attributes=ARCHIVE, streams={"": b"data"}, control=0, sacl=None)
    large = random.Random(1).randbytes(100_000)
    return {
        "top": top,
        r"top\foreign": top._replace(
            owner=FOREIGN_USER,
            group=FOREIGN_GROUP,
            dacl=[shut_out, full(FOREIGN_USER, INHERIT)],
            attributes=DIRECTORY | HIDDEN,
            streams={"note": b"of a directory"},
        ),
        r"top\foreign\file": file._replace(
            owner=FOREIGN_USER,
            dacl=[shut_out._replace(flags=INHERITED), full(FOREIGN_USER, INHERITED)],
            sacl=[*AUDITED, Ace(AUDIT, FOREIGN_GROUP, Access.READ_DATA, INHERITED | FAILURES)],
            control=DACL_AUTO_INHERITED | SACL_AUTO_INHERITED,
            written=LATER + 1234567,
            attributes=ARCHIVE | READONLY,
            streams={"": large, "Zone.Identifier": b"[ZoneTransfer]", "large": large[::-1]},
            eas={b"ORIGIN": b"old server"},
        ),
        r"top\foreign\closed to all": file._replace(owner=SYSTEM, dacl=[]),
        r"top\denied": file._replace(
            owner=sids.alice,
            group=sids.crew,
            dacl=[Ace(DENY, sids.crew, Access.WRITE_DATA), Ace(ALLOW, sids.bob, MODIFY)],
            sacl=AUDITED,
        ),
    }


def test_a_tree_is_copied_in_with_backup_intent_and_reads_back_the_same(
    sids, guest, tree_of, local
):
    local("chmod 755 .")
    items, keeper = old_servers_tree(sids), tree_of("keeper")
    robocopy.restore(keeper, items)
    assert robocopy.back_up(keeper, "top") == items
    owners = local("cd top; stat -c %U . foreign foreign/file; stat -c %U:%G denied").split()
    assert owners == ["root"] * 3 + [f"{USER}:crew"]

    guest.run("rsmbctl stop; echo 3 >/proc/sys/vm/drop_caches; rsmbctl serve --detach")
    assert robocopy.back_up(tree_of("reader"), "top") == items
    boss, bob = tree_of("boss"), tree_of(OTHER_USER)
    assert read(bob, r"top\denied") == b"data"
    assert try_open(bob, r"top\denied", Access.WRITE_DATA) == DENIED
    assert try_open(bob, r"top\foreign") == try_open(boss, "top") == DENIED
    assert try_open(tree_of("keeper"), "top", Access.WRITE_DAC) == DENIED

    # A second run replaces what has changed.
    items[r"top\denied"] = items[r"top\denied"]._replace(streams={"": b"new"}, owner=sids.bob)
    del items[r"top\foreign\file"]
    with with_intent(boss, r"top\foreign\file", Access.WRITE_ATTRIBUTES) as file:
        set_basic(file, attributes=ARCHIVE)
    with_intent(boss, r"top\foreign\file", Access.DELETE, options=Option.DELETE_ON_CLOSE).close()
    robocopy.restore(boss, items)
    assert robocopy.back_up(boss, "top") == items


def test_each_privilege_gives_its_rights_and_only_with_intent(tree_of, local):
    local(CLOSED)
    rights = [Access.READ_DATA, Access.WRITE_DATA, Access.DELETE, Access.WRITE_DAC]
    for user, expected in {
        "boss": [OK, OK, OK, OK],
        "keeper": [OK, OK, OK, OK],
        "reader": [OK, DENIED, DENIED, DENIED],
        "writer": [DENIED, OK, OK, OK],
        "auditor": [DENIED] * 4,
        "taker": [DENIED] * 4,
        OTHER_USER: [DENIED] * 4,
    }.items():
        tree = tree_of(user)
        assert [intent_status(tree, r"d\f", right) for right in rights] == expected, user
        assert {try_open(tree, r"d\f", right) for right in rights} == {DENIED}, user
        assert intent_status(tree, r"d\new", Access.READ, Disposition.OPEN_IF) == expected[1], user
        local("rm -f d/new")


def test_a_backup_passes_a_closed_directory_only_to_read(tree_of, local):
    local("mkdir -m 700 d; mkdir -m 777 d/open; touch f d/open/f; chmod 666 f d/open/f")
    reader = tree_of("reader")
    assert intent_status(reader, r"d\open\f", Access.READ) == OK
    for right in (Access.WRITE_DATA, Access.DELETE):
        assert intent_status(reader, "f", right) == OK
        assert intent_status(reader, r"d\open\f", right) == DENIED
    assert intent_status(reader, r"d\open\new", Access.READ, Disposition.OPEN_IF) == DENIED


def test_a_backup_takes_no_name_out_of_a_closed_directory(tree_of, local):
    local("""
        mkdir -m 700 d; mkdir -m 777 d/open; touch open unreadable d/open/f d/open/own
        chmod 666 open d/open/f; chmod 622 unreadable; chown reader d/open/own
    """)
    reader = tree_of("reader")
    for path in (r"d\open\f", r"d\open\own", "unreadable"):
        assert refusal(link_with_intent, reader, path, "mine") == DENIED, path
    assert refusal(link_with_intent, reader, "open", r"d\open\new") == DENIED
    with with_intent(reader, r"d\open\f", Access.MAXIMUM_ALLOWED) as file:
        assert refusal(rename, file, "mine") == DENIED
    with with_intent(reader, "open", Access.DELETE) as file:
        assert refusal(rename, file, r"d\open\new") == DENIED
    link_with_intent(reader, "open", "mine")
    link_with_intent(tree_of("keeper"), r"d\open\f", "restored")
    assert local("stat -c %h mine restored").split() == ["2", "2"]


def test_the_most_that_a_backup_open_gets(tree_of, local):
    local(CLOSED)
    with with_intent(tree_of("reader"), r"d\f", Access.MAXIMUM_ALLOWED) as file:
        granted = int.from_bytes(file.query(InfoType.FILE, 8), "little")
    assert granted == Access.READ | Access.EXECUTE | Access.SYSTEM_SECURITY


def test_a_restore_renames_and_deletes_in_closed_and_sticky_directories(tree_of, local):
    local(f"{CLOSED}; mkdir -m 1700 sticky; chown {USER} sticky")
    keeper = tree_of("keeper")
    with with_intent(keeper, r"d\f", Access.DELETE) as file:
        rename(file, r"sticky\g")
    assert local("cat sticky/g") == "secret"
    for path in (r"sticky\g", "d"):
        with_intent(keeper, path, Access.DELETE, options=Option.DELETE_ON_CLOSE).close()
    assert local("find . -mindepth 1") == "./sticky"


def test_only_the_restore_privilege_names_any_owner(sids, tree_of, local):
    for user, expected in [("writer", OK), ("reader", INVALID_OWNER), ("taker", INVALID_OWNER)]:
        tree = tree_of(user)
        write(tree, user)
        given = {b"SecD": descriptors.encode(owner=sids.bob)}
        if expected == OK:
            descriptors.put(tree, user, owner=sids.bob)
            tree.open("made", contexts=given).close()
            assert local(f"stat -c %U {user} made").split() == [OTHER_USER] * 2
        else:
            for owner in (sids.bob, FOREIGN_USER):
                assert refusal(descriptors.put, tree, user, owner=owner) == expected


@pytest.mark.parametrize("has_acl", [False, True])
def test_taking_ownership_opens_the_way_to_the_permissions(sids, alice, tree_of, local, has_acl):
    for user, owner, on_disk in [("taker", sids.taker, "taker"), ("boss", ADMINISTRATORS, "root")]:
        tree = tree_of(user)
        write(alice, user)
        local(f"chmod 600 {user}")
        if has_acl:
            descriptors.put(alice, user, [full(sids.alice)])
        assert try_open(tree, user, Access.WRITE_DAC) == DENIED
        assert try_open(tree_of("keeper"), user, Access.WRITE_OWNER) == DENIED
        descriptors.put(tree, user, owner=owner)
        descriptors.put(tree, user, [full(owner)])
        assert (read(tree, user), descriptors.get(tree, user).owner) == (b"data", owner)
        assert local(f"stat -c %U {user}") == on_disk
        assert try_open(alice, user) == try_open(alice, user, Access.WRITE_DAC) == DENIED


@pytest.mark.parametrize("options", ["", "vfs objects = acl_xattr"])
def test_taking_over_another_servers_acl_opens_nothing(sids, server, tree_of, local, options):
    server.configure(shares=share_with(options))
    alice, bob, boss, reader = map(tree_of, (USER, OTHER_USER, "boss", "reader"))
    for name, owner in [("f", sids.alice), ("g", ADMINISTRATORS)]:
        # Only the NT ACL lets bob in, and only Unix lets reader in.
        write(alice, name)
        local(f"chmod 600 {name}; setfacl -m u:reader:r {name}")
        dacl = [full(sids.alice), full(sids.bob)]
        plant(local, name, dacl, owner)
        assert descriptors.get(alice, name).dacl == dacl
        assert [try_open(it, name) for it in (alice, bob, reader)] == [OK, DENIED, DENIED]
        descriptors.put(boss, name, owner=ADMINISTRATORS)
        assert [try_open(it, name) for it in (alice, bob, reader)] == [OK, DENIED, DENIED]
        descriptors.put(boss, name, [full(ADMINISTRATORS)])
        assert (read(boss, name), try_open(alice, name, Access.WRITE_DAC)) == (b"data", DENIED)


def test_ownership_is_taken_again_after_a_local_change(sids, alice, tree_of, local):
    boss = tree_of("boss")
    write(alice, "f")
    for _ in range(2):
        local(f"chown {USER} f; chmod 600 f")
        descriptors.put(boss, "f", owner=ADMINISTRATORS)
        descriptors.put(boss, "f", [full(ADMINISTRATORS)])
        assert (read(boss, "f"), local("stat -c %U f")) == (b"data", "root")
    # An owner that the user could not name can still be sent back.
    descriptors.put(tree_of("taker"), "f", owner=ADMINISTRATORS)


def test_a_privileged_chmod_disarms_a_program(server, local):
    server.configure(shares=share_with(f"admin users = {USER}"))
    local(PROGRAM)
    with server.client(offer=Offer(posix=True)) as client:
        how = {"access": Access.WRITE_DAC, "disposition": Disposition.OPEN}
        file = client.tree("share").open("f", contexts={POSIX_TAG: bytes(4)}, **how)
        chmod = descriptors.encode([Ace(DENY, f"S-1-5-88-3-{0o6755}", 0)])
        file.set(InfoType.SECURITY, 0, chmod, DACL)
    assert local(f"{MODE_AND_CAPABILITIES}; stat -c %U f").split() == ["755", "root"]


def test_an_acl_that_does_not_fit_leaves_a_program_as_it_was(server, tree_of, local):
    with mounted(server, "mkfs.ext4 -qF -b 4096"):
        local(PROGRAM)
        keeper = tree_of("keeper")
        # The descriptor of the second fits, but not with its mirror.
        for count in (200, 130):
            readers = [Ace(ALLOW, f"S-1-22-1-{5000 + n}", Access.READ) for n in range(count)]
            assert refusal(put_with_intent, keeper, "f", readers) == Status.DISK_FULL
            assert local(MODE_AND_CAPABILITIES).split() == ["6700", "security.capability"]
        put_with_intent(keeper, "f", readers[:1])
        assert local(MODE_AND_CAPABILITIES) == "640"


def test_a_file_system_without_posix_acls(sids, server, tree_of, local):
    entry = AUDITED[0]._replace(flags=SUCCESSES | INHERIT)
    local("mkdir -m 777 audited")
    put_sacl(tree_of("auditor"), "audited", [entry])
    with mounted(server, "mkfs.btrfs -qf -K", "noacl", "/srv/share/bare"):
        local(f"cp -r --preserve=xattr audited bare; cd bare; chmod 777 audited; {PROGRAM}")
        runnable = [full("S-1-22-1-0"), Ace(ALLOW, EVERYONE, Access.READ | Access.EXECUTE)]
        put_with_intent(tree_of("keeper"), r"bare\f", runnable)
        assert local(f"cd bare; {MODE_AND_CAPABILITIES}") == "755"

        alice, auditor = tree_of(USER), tree_of("auditor")
        write(alice, r"bare\audited\f")
        assert get_sacl(auditor, r"bare\audited\f") == AUDITED
        assert local("stat -c %a bare/audited/f") == "644"
        with_sacl = {b"SecD": descriptors.encode(sacl=AUDITED)}
        assert refusal(auditor.open, r"bare\audited\g", contexts=with_sacl) == Status.NOT_SUPPORTED


def test_setting_a_sacl_leaves_a_resource_fork_open(server, tree_of, local):
    server.configure(shares=share_with("vfs objects = fruit streams_xattr"))
    for name in ("f", "f:AFP_Resource"):
        write(tree_of(USER), name)
    put_sacl(tree_of("auditor"), "f", AUDITED)
    assert local("stat -c %a f ._f").split() == ["644", "644"]
    assert read(tree_of(OTHER_USER), "f:AFP_Resource") == b"data"


def test_a_sacl_is_neither_shown_to_others_nor_lost_by_them(sids, alice, tree_of, local):
    auditor = tree_of("auditor")
    write(alice, "f")
    before = descriptors.get(alice, "f")
    put_sacl(auditor, "f", AUDITED)
    assert descriptors.get(alice, "f") == before
    assert try_open(alice, "f", Access.SYSTEM_SECURITY) == NOT_HELD
    assert intent_status(alice, "f", Access.SYSTEM_SECURITY) == NOT_HELD
    assert try_open(tree_of("keeper"), "f", Access.SYSTEM_SECURITY) == NOT_HELD
    emptied = descriptors.encode([full(sids.alice)], sids.alice, sacl=[])
    with alice.open("f", access=Access.MAXIMUM_ALLOWED) as file:
        assert refusal(file.query, InfoType.SECURITY, 0, DACL | SACL) == DENIED
        assert refusal(file.set, InfoType.SECURITY, 0, emptied, DACL | SACL) == DENIED
        file.set(InfoType.SECURITY, 0, emptied, OWNER | DACL)
        assert descriptors.sacl_in(file.query(InfoType.SECURITY, 0, DACL)) is None
    with with_intent(tree_of("reader"), "f", TO_BACK_UP) as file:
        assert refusal(file.set, InfoType.SECURITY, 0, emptied, SACL) == DENIED
    write(alice, "f")
    local("chmod 640 f")
    descriptors.put(alice, "f", descriptors.get(alice, "f").dacl)
    assert get_sacl(auditor, "f") == AUDITED

    with_sacl = {b"SecD": descriptors.encode([full(EVERYONE)], sacl=AUDITED)}
    assert refusal(alice.open, "g", contexts=with_sacl) == NOT_HELD
    auditor.open("g", disposition=Disposition.CREATE, contexts=with_sacl).close()
    assert get_sacl(auditor, "g") == AUDITED


@pytest.mark.parametrize("has_dacl", [False, True])
def test_a_sacl_is_inherited_whoever_creates(sids, alice, bob, tree_of, local, has_dacl):
    auditor, entry = tree_of("auditor"), AUDITED[0]._replace(flags=SUCCESSES | INHERIT)
    open_directory(alice, "d").close()
    if has_dacl:
        descriptors.put(
            alice,
            "d",
            [
                full(sids.alice, INHERIT),
                Ace(ALLOW, sids.auditor, MODIFY, INHERIT),
                Ace(ALLOW, sids.bob, MODIFY, INHERIT),
            ],
        )
    put_sacl(auditor, "d", [entry])
    evading = {b"SecD": descriptors.encode(sacl=[], control=0x2000)}
    open_directory(alice, r"d\sub", contexts=evading).close()
    write(alice, r"d\sub\f")
    assert (get_sacl(auditor, r"d\sub"), get_sacl(auditor, r"d\sub\f")) == ([entry], AUDITED)
    assert read(bob, r"d\sub\f") == b"data"
    assert try_open(bob, r"d\sub\f", Access.WRITE_DATA) == (OK if has_dacl else DENIED)
    assert has_dacl or local("stat -c %a d/sub d/sub/f").split() == ["755", "644"]


def test_samba_and_rsmbd_read_each_others_sacls(request, server, guest, tree_of):
    theirs, dacl = [Ace(AUDIT, FOREIGN_USER, Access.WRITE_DAC, FAILURES)], [full(EVERYONE)]
    alice = tree_of(USER)
    for name in ("ours", "theirs"):
        write(alice, name)
        descriptors.put(alice, name, dacl)
    put_sacl(tree_of("auditor"), "ours", AUDITED)
    samba = request.getfixturevalue("samba")
    with afterwards(guest, f"net sam rights revoke {USER} SeSecurityPrivilege"):
        guest.run(f"net sam rights grant {USER} SeSecurityPrivilege")
        # Samba wants more rights beside the one for the SACL.
        alice, access = tree_of(USER), Access.ALL | Access.SYSTEM_SECURITY
        assert get_sacl(alice, "ours", access) == AUDITED
        put_sacl(alice, "theirs", theirs, access)
    samba.close()
    server.configure()
    assert get_sacl(tree_of("auditor"), "theirs") == theirs


def test_no_privilege_exceeds_the_share(sids, server, tree_of, local):
    shares = f"""
        [readonly]
        [change]
        read only = no
        share acl = {EVERYONE}:ALLOWED/CHANGE
        [forced]
        force user = {OTHER_USER}
    """
    server.configure("path = /srv/share\nadmin users = reader", shares)
    local(f"{CLOSED}; touch f")
    for user in ("boss", "reader"):
        readonly, change = tree_of(user, "readonly"), tree_of(user, "change")
        assert intent_status(readonly, r"d\f", TO_BACK_UP) == OK
        for right in (Access.WRITE_DATA, Access.DELETE, Access.WRITE_DAC, Access.WRITE_OWNER):
            assert intent_status(readonly, r"d\f", right) == DENIED
        assert intent_status(readonly, "new", Access.READ, Disposition.CREATE) == DENIED
        assert intent_status(change, r"d\f", Access.READ_WRITE) == OK
        assert intent_status(change, r"d\f", Access.WRITE_DAC) == DENIED
        assert try_open(change, "f", Access.WRITE_OWNER) == DENIED
        assert {refusal(put_sacl, it, "f", AUDITED) for it in (readonly, change)} == {DENIED}
        given = {b"SecD": descriptors.encode([full(EVERYONE)], owner=sids.bob)}
        assert refusal(change.open, "new", contexts=given) == INVALID_OWNER
    assert intent_status(tree_of("boss", "forced"), r"d\f", Access.READ_DATA) == DENIED


def test_no_privilege_reaches_out_of_the_share(server, tree_of, local):
    server.configure(shares=share_with("admin users = reader\nveto files = /*.key/"))
    alice = tree_of(USER)
    with alice.open("f:large") as stream:
        robocopy.fill(stream, bytes(100_000))
    store = local("ls -A | grep -vx f")
    local("""
        echo secret >../outside; chmod 600 ../outside; ln -s ../outside link; touch a.key
        mknod -m 600 node c 1 3; mknod -m 777 open-node c 1 3
        install -m 4700 /dev/null written; install -m 6700 /dev/null opened
    """)
    everyone = descriptors.encode([full(EVERYONE)])
    with afterwards(server.guest, "rm /srv/outside"):
        for tree in (tree_of("boss"), tree_of("reader")):
            for path in ("link", "a.key", store, "node"):
                for right in (Access.READ_DATA, Access.WRITE_DATA, Access.WRITE_DAC):
                    assert intent_status(tree, path, right) != OK, (path, right)
            assert try_open(tree, "node", Access.WRITE_OWNER) == DENIED
            with with_intent(tree, "open-node", Access.WRITE_DAC) as node:
                assert refusal(node.set, InfoType.SECURITY, 0, everyone, DACL) == DENIED
            with with_intent(tree, "written", Access.WRITE_DATA) as file:
                file.write(b"#!/bin/sh\n")
            with with_intent(tree, "opened", Access.WRITE_DAC) as file:
                file.set(InfoType.SECURITY, 0, everyone, DACL)
            assert local("stat -c %a written opened node").split() == ["700", "777", "600"]
            assert descriptors.get(alice, "opened").dacl == [full(EVERYONE)]
            local("chmod 4700 written; chmod 6700 opened")


def test_a_snapshot_is_backed_up_with_its_sacls(server, tree_of, local):
    server.configure(
        shares=share_with("vfs objects = shadow_copy2\nshadow:mountpoint = /srv/share")
    )
    local(CLOSED)
    boss = tree_of("boss")
    with with_intent(boss, r"d\f", TO_RESTORE) as file:
        file.set(InfoType.SECURITY, 0, descriptors.encode(sacl=AUDITED), SACL)
    snapshot = ".snapshots/@GMT-2020.01.02-03.04.05"
    local(f"mkdir -p {snapshot}; cp -a d {snapshot}; rm -r d")
    how = {"options": Option.BACKUP_INTENT, "contexts": {b"TWrp": EARLIER.to_bytes(8, "little")}}
    with boss.open(r"d\f", access=TO_BACK_UP, disposition=Disposition.OPEN, **how) as file:
        assert file.read(99) == b"secret\n"
        assert descriptors.sacl_in(file.query(InfoType.SECURITY, 0, SACL)) == AUDITED
        emptied = descriptors.encode(sacl=[])
        assert (
            refusal(file.set, InfoType.SECURITY, 0, emptied, SACL) == Status.MEDIA_WRITE_PROTECTED
        )


def test_admin_users_have_every_right_on_their_share(sids, server, tree_of, local):
    other = "[other]\npath = /srv/share"
    server.configure(shares=share_with("admin users = @crew\nhide unreadable = yes") + other)
    local(CLOSED)
    alice, bob = tree_of(USER), tree_of(OTHER_USER)
    descriptors.put(alice, r"d\f", [Ace(DENY, EVERYONE, Access.ALL)])
    assert (listing(bob, "d"), read(bob, r"d\f")) == ({"f"}, b"secret\n")
    assert try_open(tree_of(OTHER_USER, "other"), r"d\f") == DENIED
    write(bob, r"d\new")
    assert local("stat -c %U d/new") == OTHER_USER
    descriptors.put(bob, r"d\new", [], owner=sids.alice)
    put_sacl(bob, r"d\new", AUDITED)
    bob.open(r"d\f", access=Access.ALL, options=Option.DELETE_ON_CLOSE).close()
    assert local("stat -c '%n %U' d/*") == f"d/new {USER}"


def test_a_grant_and_a_revocation_apply_to_connected_clients(guest, bob, alice, local):
    local(CLOSED)
    write(alice, "f")
    descriptors.put(alice, "f", [full(ADMINISTRATORS)])
    assert try_open(bob, "f") == intent_status(bob, r"d\f", Access.READ) == DENIED
    with afterwards(guest, "rsmbctl group del Administrators @crew"):
        added = guest.run("rsmbctl group add administrators @crew")
        assert added == "Added Unix Group\\crew to administrators.\n"
        assert read(bob, "f") == b"data"
        held = with_intent(bob, r"d\f", Access.READ)
    assert bob.call(requests.read(held.id, 1)).status == Status.NETWORK_NAME_DELETED


def test_the_lists_and_their_errors(guest):
    def names(command, key, field):
        listed = json.loads(guest.run(f"rsmbctl {command} list --json"))
        return {it[key]: [who["name"].split("\\")[1] for who in it[field]] for it in listed}

    groups = {"Administrators": ["boss"], "Backup Operators": ["keeper"]}
    assert names("group", "name", "members") == groups
    assert names("privilege", "privilege", "holders") == {
        "backup": [*groups, "reader"],
        "restore": [*groups, "writer"],
        "security": ["Administrators", "auditor"],
        "take-ownership": ["Administrators", "taker"],
    }
    assert "GUEST\\keeper" in guest.run("rsmbctl group list")
    assert "no user or group ghost" in failure(guest, "rsmbctl privilege grant backup ghost")
    assert "was not granted" in failure(guest, "rsmbctl privilege revoke backup boss")
    assert "not among the groups" in failure(guest, "rsmbctl group add Users boss")
