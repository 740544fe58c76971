# SPDX-License-Identifier: GPL-2.0
"""Continuously available shares: what comes back after a restart, to whom, and what does not."""

import os
import struct
from contextlib import ExitStack, closing

import pytest

import leases
from harness import OTHER_USER, PASSWORD, USER
from persistence import EXCLUSIVE, SHARED, SHARES, UNLOCK, Handle, delete, lock, rename, replayed
from storage import FAILING, WORKING, Disk
from winclient import (
    Access,
    Capability,
    Credentials,
    Disposition,
    Offer,
    Option,
    Status,
    Tree,
    WindowsClient,
    requests,
)
from windows_site import refused, wait_until

POWERLESS = "flakey $loop 0 0 180 1 drop_writes"
RECORDS = "/srv/share/.rsmbd-handles"
CONTINUOUS_AVAILABILITY = 0x10
CREATED = 2
MODE_INFORMATION, END_OF_FILE_INFORMATION = 16, 20
APP_INSTANCE_ID = bytes.fromhex("45bca66aefa7f74a9008fa462e144d74")
APP_INSTANCE_VERSION = bytes.fromhex("b982d0b73b56074fa07b524a8116a010")
DELETING = {"access": Access.READ_WRITE | Access.DELETE}
EXCLUSIVELY = {"share": 0}


class Node:
    """The server, and clients that stay the same machines when they connect again."""

    def __init__(self, server, stack):
        self.server, self.run, self.stack = server, server.guest.run, stack
        self.offers = {}
        self.disk = None

    def add_disk(self, mkfs="ext4 -F"):
        self.disk = self.stack.enter_context(closing(Disk(self.server.guest)))
        self.disk.format(mkfs)

    def connect(self, user=USER, share="available", machine=None):
        offer = self.offers.setdefault(machine or user, Offer())
        client = WindowsClient(self.server.address, Credentials(user, PASSWORD), offer=offer)
        return self.stack.enter_context(client).tree(share)

    def kill_helper(self):
        pid = self.server.status()["helper_pid"]
        self.run(f"kill -KILL {pid}; while [ -e /proc/{pid}/exe ]; do sleep 0.1; done")

    def restart(self, meanwhile="true"):
        self.run(f"rsmbctl stop; {meanwhile}; rsmbctl serve --detach")

    def reload_module(self):
        self.run("rmmod rsmbd; rsmbctl serve --detach")

    def cut_power(self):
        self.disk.become(POWERLESS)
        self.kill_helper()
        self.disk.unmount()
        self.disk.become(WORKING)
        self.run("mount /dev/dm-0 /srv/share; rsmbctl serve --detach")

    def opens(self):
        return {it["path"]: it for it in self.server.status()["opens"]}

    def names(self):
        return self.run("ls /srv/share").split()


@pytest.fixture
def node(server):
    server.configure(shares=SHARES)
    with ExitStack() as stack:
        yield Node(server, stack)
    server.guest.run("rsmbctl stop || true")


def app_instance(version):
    return {
        APP_INSTANCE_ID: struct.pack("<H2x16s", 20, b"one machine's id"),
        APP_INSTANCE_VERSION: struct.pack("<H6xQQ", 24, 0, version),
    }


def test_only_a_share_that_asks_for_it_is_continuously_available(server):
    with server.client() as client:
        assert Capability.PERSISTENT_HANDLES not in client.terms.capabilities
    server.configure(shares=SHARES)
    with server.client() as client:
        assert Capability.PERSISTENT_HANDLES in client.terms.capabilities
        for share, is_continuous in [("available", True), ("share", False)]:
            (capabilities,) = Tree.attempt(client.tcp, share).check().fields("<8xI")
            assert bool(capabilities & CONTINUOUS_AVAILABILITY) == is_continuous
            tree, handle = client.tree(share), Handle("file")
            with handle.take(tree, tree.call(handle.creation())).file as file:
                assert handle.is_persistent() == is_continuous
                file.set(requests.InfoType.FILE, MODE_INFORMATION, bytes(4))
                mode = file.query(requests.InfoType.FILE, MODE_INFORMATION)
                assert mode[0] == Option.WRITE_THROUGH * is_continuous


def test_a_flush_can_come_before_the_reconnect_as_it_does_from_linux(node):
    flush = requests.flush(Handle("file").open(node.connect()).id)
    node.restart()
    for other in (
        node.connect(OTHER_USER, machine=USER),
        node.connect(machine="another"),
        node.connect(share="share"),
    ):
        assert other.call(flush).status == Status.FILE_CLOSED
    node.connect().call(flush).check()


@pytest.mark.parametrize("event", ["restart", "reload_module", "ext4 -F", "xfs -f", "btrfs -f"])
def test_all_that_an_open_holds_comes_back(node, event):
    if " " in event:
        node.add_disk(event)
    tree, data = node.connect(), os.urandom(5000)
    disk = Handle("disk", EXCLUSIVELY).open(tree)
    locked = Handle("locked").open(tree)
    cached = Handle("cached", caching=leases.READ | leases.HANDLE).open(tree)
    stream = Handle("host:stream", EXCLUSIVELY).open(tree)
    folder = Handle("folder", {"options": Option.DIRECTORY, "access": Access.READ}).open(tree)
    temporary = Handle("temporary", DELETING | {"options": Option.DELETE_ON_CLOSE}).open(tree)
    doomed, moved = (Handle(name, DELETING).open(tree) for name in ("doomed", "old"))
    Handle("closed", EXCLUSIVELY).open(tree).file.close()
    for request in [
        requests.write(disk.id, data),
        requests.write(stream.id, b"in a stream"),
        lock(locked.id, 1, EXCLUSIVE),
        lock(locked.id, 1, SHARED),
        lock(locked.id, 2, EXCLUSIVE),
        lock(locked.id, 2, UNLOCK),
        lock(locked.id, 2**64 - 1, SHARED, sequence=0x15),
        delete(doomed.id),
        rename(moved.id, r"folder\new"),
        requests.set_info(disk.id, 1, END_OF_FILE_INFORMATION, struct.pack("<Q", 4000)),
    ]:
        tree.call(request).check()
    before, epoch = node.opens(), cached.epoch

    getattr(node, event, node.cut_power)()

    assert node.opens() == {path: it | {"session": None} for path, it in before.items()}
    other = node.connect(OTHER_USER, "share")
    for name in ("disk", "locked", "cached"):
        with refused(Status.FILE_NOT_AVAILABLE):
            other.open(name, access=Access.READ)
    with refused(Status.ACCESS_DENIED):
        disk.reconnect(node.connect(OTHER_USER, machine=USER))
    tree = node.connect()
    for handle in (disk, locked, cached, stream, folder, temporary, doomed, moved):
        handle.reconnect(tree)
    assert (cached.caching, cached.epoch) == (leases.READ | leases.HANDLE, epoch + 1)
    assert disk.file.read(5000) == data[:4000]
    assert stream.file.read(100) == b"in a stream"
    with refused(Status.SHARING_VIOLATION):
        other.open("disk", access=Access.READ)
    other.open("closed", access=Access.READ)

    rival = other.open("locked", access=Access.READ)

    def is_free(offset, flags=EXCLUSIVE):
        return other.call(lock(rival.id, offset, flags)).status == Status.SUCCESS

    assert not is_free(1, SHARED) and is_free(2) and not is_free(2**64 - 1)
    tree.call(replayed(lock(locked.id, 2**64 - 1, SHARED, sequence=0x15))).check()
    for offset in (1, 2**64 - 1):
        tree.call(lock(locked.id, offset, UNLOCK)).check()
    assert is_free(2**64 - 1) and not is_free(1) and is_free(1, SHARED)
    assert {"temporary", "doomed"} <= set(node.names())
    temporary.file.close()
    doomed.file.close()
    assert not {"temporary", "doomed"} & set(node.names())


def test_a_pending_deletion_stays_that_of_the_user_who_asked(node):
    node.run(f"""
        cd /srv/share; install -d -o {OTHER_USER} theirs
        for name in file host; do install -m 666 -o {OTHER_USER} /dev/null theirs/$name; done
    """)
    tree, other = node.connect(), node.connect(OTHER_USER, "share")
    names = (r"theirs\file", r"theirs\host:stream", "kept:stream")
    handles = [Handle(name).open(tree) for name in names]
    deleting = {"access": Access.DELETE, "options": Option.DELETE_ON_CLOSE}
    doomed = [other.open(name, **deleting) for name in (names[0], r"theirs\host", names[2])]
    node.kill_helper()
    waiting = [other.submit(requests.close(it.id)) for it in doomed]
    for sent in waiting:
        other.channel.connection.wait_interim(sent)
    node.run("rsmbctl serve --detach")
    for sent in waiting:
        other.channel.wait(sent).check()
    for _ in range(2):
        node.restart()
        tree = node.connect()
        for handle in handles:
            handle.reconnect(tree)
    assert node.run("ls /srv/share/theirs").split() == ["file", "host"]
    for handle in handles:
        handle.file.close()
    assert (node.run("ls /srv/share/theirs"), node.names()) == ("", ["kept", "theirs"])
    with refused(Status.OBJECT_NAME_NOT_FOUND):
        tree.open("kept:stream", disposition=Disposition.OPEN)


def test_a_break_waits_for_the_owner_of_cached_writes(node):
    node.add_disk()
    handle = Handle("file", caching=leases.ALL).open(node.connect())
    handle.file.write(b"old")
    node.cut_power()
    tree = node.connect()
    assert handle.reconnect(tree).caching == leases.ALL
    tree.channel.connection.close()
    wait_until(lambda: node.opens()["file"]["session"] is None)
    other = node.connect(OTHER_USER)
    waiting = other.submit(requests.create("file", Access.READ))
    other.channel.connection.wait_interim(waiting)
    tree = node.connect()
    handle.reconnect(tree)
    state, acknowledge = leases.next_break(tree)
    handle.file.write(b"new")
    acknowledge()
    file = other.channel.wait(waiting).check().fields("<64x16s")[0]
    assert other.call(requests.read(file, 3)).check().raw.endswith(b"new")
    node.cut_power()
    assert not handle.reconnect(node.connect()).caching & ~state


def test_the_renames_of_a_file_take_turns(node):
    tree, other = node.connect(), node.connect(OTHER_USER)
    handle = Handle("file", DELETING, caching=leases.READ | leases.HANDLE).open(tree)
    first = other.submit(rename(other.open("file", access=Access.DELETE).id, "first"))
    _, acknowledge = leases.next_break(tree)
    # It has no break of its own to wait for.
    second = tree.submit(rename(handle.id, "second"))
    tree.channel.connection.wait_interim(second)
    assert node.names() == ["file"]
    acknowledge()
    other.channel.wait(first).check()
    tree.channel.wait(second).check()
    node.restart()
    assert list(node.opens()) == node.names() == ["second"]


def test_an_open_that_is_made_while_a_rename_waits_gets_both_names(node):
    tree, other = node.connect(), node.connect(OTHER_USER)
    cacher = Handle("old-name", caching=leases.READ | leases.HANDLE).open(tree)
    renamed = other.submit(rename(other.open("old-name", access=Access.DELETE).id, "new-name"))
    leases.next_break(tree)
    late = Handle("old-name").open(node.connect(machine="late"))
    # The records stay as a power cut leaves them that comes right after the rename.
    node.kill_helper()
    closed = tree.submit(requests.close(cacher.id))
    wait_until(lambda: node.names() == ["new-name"])
    other.channel.connection.wait_interim(renamed)
    tree.channel.connection.wait_interim(closed)
    node.restart()
    late.reconnect(node.connect(machine="late"))


def test_a_reconnect_waits_for_the_writes_of_the_lost_session(node):
    node.add_disk()
    lost, tree = node.connect(), node.connect()
    handle = Handle("file").open(lost)
    node.run("fsfreeze --freeze /srv/share")
    try:
        lost.submit(requests.write(handle.id, b"old"))
        node.run("until grep -qs percpu_rwsem_wait /proc/*/wchan; do sleep 0.1; done")
        lost.channel.connection.close()
        wait_until(lambda: node.opens()["file"]["session"] is None)
        waiting = tree.submit(handle.reconnection())
        tree.channel.connection.wait_interim(waiting)
    finally:
        node.run("fsfreeze --unfreeze /srv/share")
    assert handle.take(tree, tree.channel.wait(waiting)).file.read(3) == b"old"


def test_an_open_comes_back_once_a_local_program_gives_up_its_lease(node):
    handle = Handle("file").open(node.connect())
    holder = "f = open('/srv/share/file'); fcntl.fcntl(f, fcntl.F_SETLEASE, fcntl.F_RDLCK)"
    node.restart(f"""
        python3 -c "import fcntl, time; {holder}; time.sleep(300)" &>/dev/null &
        until grep -q LEASE /proc/locks; do sleep 0.1; done""")
    wait_until(lambda: "file" in node.opens())
    handle.reconnect(node.connect())


def test_a_tree_disconnect_is_on_the_disk_before_its_reply(node):
    node.add_disk()
    tree = node.connect()
    Handle("file", EXCLUSIVELY).open(tree)
    tree.open("temporary", options=Option.DELETE_ON_CLOSE, **DELETING)
    tree.disconnect()
    node.cut_power()
    assert (node.opens(), node.names()) == ({}, ["file", "lost+found"])


def test_a_file_without_a_birth_time_gets_no_persistent_open(node):
    node.add_disk("ext4 -F -I 128")
    tree, handle = node.connect(), Handle("file")
    assert not handle.take(tree, tree.call(handle.creation())).is_persistent()


def test_a_local_program_waits_one_break_for_an_owner_who_is_away(node):
    tree = node.connect()
    handle = Handle("file", caching=leases.ALL).open(tree)
    tree.channel.connection.close()
    wait_until(lambda: node.opens()["file"]["session"] is None)
    node.run("cat /srv/share/file", timeout=90)
    assert handle.reconnect(node.connect()).caching == 0


def test_replays_and_application_instances_outlive_the_server(node):
    tree = node.connect()
    new = Handle("new", EXCLUSIVELY | {"disposition": Disposition.CREATE}).open(tree)
    emptied = Handle("emptied", {"disposition": Disposition.OVERWRITE_IF}).open(tree)
    emptied.file.write(b"once")
    first = Handle("machine", EXCLUSIVELY, contexts=app_instance(2)).open(tree)
    node.restart()
    tree = node.connect()
    for handle in (new, emptied):
        before = handle.id[:8]
        handle.take(tree, tree.call(replayed(handle.creation())))
        assert (handle.id[:8], handle.file.created.fields("<4xI")[0]) == (before, CREATED)
    assert emptied.file.read(10) == b"once"
    tree.call(requests.write(new.id, b"later").but(channel_sequence=1)).check()
    stale = tree.call(requests.write(new.id, b"stale").but(channel_sequence=0))
    assert stale.status == Status.FILE_NOT_AVAILABLE

    host = node.connect(machine="another host")
    with refused(Status.FILE_FORCED_CLOSED):
        Handle("machine", EXCLUSIVELY, contexts=app_instance(1)).open(host)
    second = Handle("machine", EXCLUSIVELY, contexts=app_instance(3)).open(host)
    node.restart()
    with refused(Status.OBJECT_NAME_NOT_FOUND):
        first.reconnect(node.connect())
    second.reconnect(node.connect(machine="another host"))


def test_a_create_that_was_cut_off_finds_its_own_file_and_no_other(node):
    node.run(f"mkdir -m 555 /srv/share/closed; install -o {USER} /dev/null /srv/share/older")
    cut_off, late = (
        Handle(name, {"disposition": Disposition.CREATE}) for name in (r"closed\new", "older")
    )
    # Each leaves the records as a power cut does that comes right after the file is made.
    tree = node.connect()
    assert tree.call(cut_off.creation()).status == Status.ACCESS_DENIED
    assert tree.call(late.creation()).status == Status.OBJECT_NAME_COLLISION
    node.restart(f"install -o {USER} /dev/null /srv/share/closed/new")
    tree = node.connect()
    assert tree.call(replayed(late.creation())).status == Status.OBJECT_NAME_COLLISION
    cut_off.take(tree, tree.call(replayed(cut_off.creation())))
    assert cut_off.is_persistent() and cut_off.file.created.fields("<4xI") == (CREATED,)


def test_a_create_that_failed_half_way_finds_its_own_file(node):
    node.run("mkdir -m 555 /srv/share/closed")
    tree, handle = node.connect(), Handle(r"closed\new", {"disposition": Disposition.CREATE})
    assert tree.call(handle.creation()).status == Status.ACCESS_DENIED
    node.run(f"install -o {USER} /dev/null /srv/share/closed/new")
    assert handle.take(tree, tree.call(replayed(handle.creation()))).is_persistent()


def test_an_owner_who_stays_away_loses_the_open(node):
    how = DELETING | {"options": Option.DELETE_ON_CLOSE}
    handle = Handle("file", how, timeout_ms=3000).open(node.connect())
    node.restart("sleep 4; test -e /srv/share/file")
    wait_until(lambda: node.names() == [])
    node.restart()
    with refused(Status.OBJECT_NAME_NOT_FOUND):
        handle.reconnect(node.connect())


def test_no_open_expires_while_its_share_is_refused(node):
    def edit(sql):
        script = f"import sqlite3; sqlite3.connect('{RECORDS}/db/opens.db').execute('{sql}')"
        return f'flock {RECORDS}/db python3 -c "{script}"'

    how = DELETING | {"options": Option.DELETE_ON_CLOSE}
    Handle("file", how, timeout_ms=1000).open(node.connect())
    # This fails the last step of a restore, after the module has the open.
    node.restart(edit("CREATE TRIGGER fails AFTER UPDATE ON server BEGIN DELETE FROM absent; END"))
    with refused(Status.BAD_NETWORK_NAME):
        node.connect()
    node.run("sleep 2")
    assert list(node.opens()) == node.names() == ["file"]
    node.run(edit("DROP TRIGGER fails"))
    wait_until(lambda: node.names() == [])


def test_what_changed_while_the_server_was_down(node):
    tree = node.connect()
    deleting = DELETING | {"options": Option.DELETE_ON_CLOSE}
    replaced, removed = (Handle(name, deleting).open(tree) for name in ("replaced", "removed"))
    changed = Handle("changed", caching=leases.READ | leases.HANDLE).open(tree)
    moved = Handle("old").open(tree)
    barred = Handle("barred", deleting).open(node.connect(OTHER_USER))
    node.run("mv /srv/share/old /srv/share/moved")
    node.restart(f"""
        cd /srv/share; rm replaced removed; echo other >replaced; echo more >>changed
        sed -i '/continuous/a read list = {OTHER_USER}' /etc/rsmbd/rsmbd.conf""")
    assert set(node.opens()) == {"changed", "moved"}
    assert node.names() == ["barred", "changed", "moved", "replaced"]
    tree = node.connect()
    assert changed.reconnect(tree).caching == 0
    moved.reconnect(tree)
    for handle, owner in [(replaced, tree), (removed, tree), (barred, node.connect(OTHER_USER))]:
        with refused(Status.OBJECT_NAME_NOT_FOUND):
            handle.reconnect(owner)


def test_changes_wait_for_a_new_helper_and_writes_do_not(node):
    tree = node.connect()
    kept, closed = (Handle(name).open(tree) for name in ("kept", "closed"))
    node.run("rsmbctl reload")
    node.kill_helper()
    waiting = [tree.submit(it) for it in (lock(kept.id, 9, EXCLUSIVE), requests.close(closed.id))]
    for sent in waiting:
        tree.channel.connection.wait_interim(sent)
    assert kept.file.write(b"data") == 4
    node.run("rsmbctl serve --detach")
    for sent in waiting:
        tree.channel.wait(sent).check()
    assert set(node.opens()) == {"kept"}
    node.kill_helper()
    node.restart()
    assert {path: it["locks"] for path, it in node.opens().items()} == {"kept": 1}


def test_the_most_locks_that_a_file_can_have_come_back(node):
    node.server.configure(shares=SHARES.replace("[share]", "smb only = yes\n[share]"))
    tree = node.connect()
    handle = Handle("file").open(tree)
    for first in range(0, 8192, 2048):
        ranges = (struct.pack("<QQI4x", at, 1, EXCLUSIVE) for at in range(first, first + 2048))
        body = struct.pack("<HH4x16s", 48, 2048, handle.id) + b"".join(ranges)
        tree.call(lock(handle.id, 0, 0).but(body=body)).check()
    tree.call(lock(handle.id, 0, UNLOCK)).check()
    node.restart()
    assert node.opens()["file"]["locks"] == 8191


def test_a_full_a_frozen_and_a_failing_disk(node):
    node.add_disk("xfs -f")
    tree = node.connect()
    handle = Handle("file").open(tree)
    node.run("""
        for size in 64M 4M 256K 4K; do
            while fallocate -l $size /srv/share/ballast$((++n)) 2>/dev/null; do :; done
        done
    """)
    with refused(Status.DISK_FULL):
        for offset in range(0, 8 << 20, 1 << 15):
            handle.file.write(bytes(1 << 15), offset)
    for offset in range(20):
        tree.call(lock(handle.id, offset, EXCLUSIVE)).check()
    node.run("rm /srv/share/ballast*; fsfreeze --freeze /srv/share")
    try:
        waiting = tree.submit(lock(handle.id, 20, EXCLUSIVE))
        tree.channel.connection.wait_interim(waiting)
        node.connect(OTHER_USER)
    finally:
        node.run("fsfreeze --unfreeze /srv/share")
    tree.channel.wait(waiting).check()
    node.disk.become(FAILING)
    with refused(Status.UNEXPECTED_IO_ERROR):
        Handle("file", {"disposition": Disposition.OPEN}).open(tree)
    node.cut_power()
    assert [it["locks"] for it in node.server.status()["opens"]] == [21]


def test_clients_cannot_reach_the_records(node):
    Handle("file").open(node.connect())
    node.run(f"ln -s .rsmbd-handles /srv/share/link; test -s {RECORDS}/db/opens.db")
    node.server.configure(shares=f"{SHARES}force user = root\ndelete veto files = yes\n")
    assert "handles" not in node.server.smbclient("ls").stdout
    tree = node.connect(share="share")
    for name in (".rsmbd-handles", r".RSMBD-handles\db", r"link\db\opens.db"):
        reply = tree.call(requests.create(name, Access.READ, Disposition.OPEN))
        assert reply.status in (Status.OBJECT_NAME_NOT_FOUND, Status.OBJECT_PATH_NOT_FOUND), name
    tree.open("folder", options=Option.DIRECTORY, access=Access.READ)
    with refused(Status.ACCESS_DENIED, Status.OBJECT_NAME_NOT_FOUND):
        tree.open(r"folder\.rsmbd-handles")


def test_a_local_user_can_neither_move_the_records_nor_take_their_name(node):
    def check():
        for command in (f"mv {RECORDS} /srv/share/x", f"rmdir {RECORDS}", f"mkdir {RECORDS}"):
            assert node.run(f"runuser -u {USER} -- {command} 2>/dev/null || echo no") == "no\n"

    check()
    handle = Handle("file").open(node.connect())
    node.run("rsmbctl stop")
    check()
    node.run("rsmbctl serve --detach")
    handle.reconnect(node.connect())


@pytest.mark.parametrize(
    ("damage", "reason", "cure"),
    [
        (f"cd {RECORDS}/db; rm *; seq 1000 >opens.db; cd", "not a database", f"rm {RECORDS}/db/*"),
        (f"chattr -i {RECORDS}; chown {USER} {RECORDS}", "not root's alone", f"rm -r {RECORDS}"),
        ("chmod o+w /srv", "others than root can replace /srv/share", "chmod o-w /srv"),
    ],
    ids=["damaged", "planted", "replaceable"],
)
def test_records_that_cannot_be_trusted_close_the_shares_of_their_files(node, damage, reason, cure):
    node.run("mkdir -p /srv/elsewhere")
    node.server.configure(shares=f"{SHARES}[above]\npath = /srv\n[apart]\npath = /srv/elsewhere\n")
    Handle("file").open(node.connect())
    node.restart(damage)
    for share in ("available", "share", "above"):
        with refused(Status.BAD_NETWORK_NAME):
            node.connect(share=share)
    node.connect(share="apart")
    (refusal,) = node.server.status()["unavailable_shares"]
    assert refusal["share"] == "available" and reason in refusal["reason"]
    assert reason in node.run(f"rsmbctl reload 2>&1; {cure}")
    Handle("file").open(node.connect())
    assert node.server.status()["unavailable_shares"] == []


def test_a_disk_without_opens_can_be_unmounted_and_one_with_opens_can_come_late(node):
    node.add_disk()
    tree = node.connect()
    Handle("file").open(tree).file.close()
    tree.disconnect()
    node.run("until umount /srv/share; do sleep 0.2; done; mount /dev/dm-0 /srv/share", timeout=30)
    handle = Handle("file").open(node.connect())
    node.restart("umount /srv/share")
    node.run("mount /dev/dm-0 /srv/share")
    handle.reconnect(node.connect())
