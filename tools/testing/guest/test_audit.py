# SPDX-License-Identifier: GPL-2.0
"""The audit log: what is recorded, where it goes, and what a slow log does."""

import json
import re
import shlex
import struct
import time

import pytest

import descriptors
import file_information as fi
import leases
from administration import LOG, afterwards, logon_status, session
from descriptors import refusal
from harness import OTHER_USER, USER
from mounts import unmount
from offloading import ZERO_TOKEN, offload_read, offload_write
from scratch import delete, doom, open_to_delete
from users import listing, open_directory, rename, share_with, try_open, write
from winclient import Access, Disposition, Offer, Option, Status, Tree, requests
from winclient.requests import InfoType, utf16

FILE = "/var/log/rsmbd-audit.log"
ROOT = "/srv/share"
DENIED = "fail (NT_STATUS_ACCESS_DENIED)"
LINK, DISPOSITION = 11, 13
MIB = 1 << 20

START_JOURNAL = """
    [ -s /etc/machine-id ] || systemd-machine-id-setup &>/dev/null
    mountpoint -q /sys/fs/cgroup || mount -t cgroup2 none /sys/fs/cgroup
    mkdir -p /run/systemd/journal /run/systemd/journald.conf.d
    printf '%s\\n' [Journal] Storage=volatile ReadKMsg=no RateLimitBurst=0 \
        >/run/systemd/journald.conf.d/test.conf
    setsid /usr/lib/systemd/systemd-journald &>/dev/null </dev/null & echo $! >/run/journald.pid
    until [ -S /run/systemd/journal/dev-log -a -S /run/systemd/journal/socket ]; do
        kill -0 $!; sleep 0.1
    done
    ln -s /run/systemd/journal/dev-log /dev/log
"""
STOP_JOURNAL = """
    kill -KILL $(</run/journald.pid)
    rsmbctl stop || true
    rm -rf /dev/log /run/systemd/journal* /run/log/journal /run/journald.pid
    umount /sys/fs/cgroup
"""
# Asks the module as the helper does, and prints whether the answer names the file "first".
ASK_FOR_RECORDS = """
import socket, struct
link = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 16)
def call(family, command, attributes=b""):
    header = struct.pack("IHH8xBB2x", 20 + len(attributes), family, 1, command, 1)
    link.send(header + attributes)
    return link.recv(1 << 16)
found = call(16, 3, struct.pack("HH8s", 10, 2, b"rsmbd"))
family = struct.unpack_from("H", found, found.index(struct.pack("HH", 6, 1), 20) + 4)[0]
print(b"first" in call(family, AUDIT_GET))
"""


def audited(success="none", failure="none", more="", modules=""):
    return share_with(f"""
        vfs objects = full_audit {modules}
        full_audit:success = {success}
        full_audit:failure = {failure}
        {more}
    """)


def eventually(get, is_done):
    deadline = time.monotonic() + 60
    while not is_done(value := get()):
        assert time.monotonic() < deadline, value
        time.sleep(0.2)
    return value


class Log:
    """The records in the helper's own file."""

    def __init__(self, server):
        self.server, self.seen = server, 0
        self.before = server.counters()["audit_records"]

    def select(self, success="none", failure="none", more="", modules="", options=""):
        more += "\nfull_audit:syslog = no"
        self.server.configure(options, audited(success, failure, more, modules))

    def all(self):
        return [
            json.loads(it) for it in self.server.guest.run(f"cat {FILE} 2>&- || :").splitlines()
        ]

    def new(self, at_least=0):
        """All that the server has made since the last call."""
        count = max(self.server.counters()["audit_records"] - self.before, self.seen + at_least)
        records = eventually(self.all, lambda it: len(it) >= count)
        records, self.seen = records[self.seen :], len(records)
        return records

    def messages(self, at_least=0):
        """The same as lines, with no address, and with paths from the share on."""
        lines = (re.sub(r"\|[\d.]+\|", "|", it["MESSAGE"], count=1) for it in self.new(at_least))
        return [line.replace(f"{ROOT}/", "") for line in lines]


@pytest.fixture
def log(server, guest):
    guest.run(f"rm -f {FILE}")
    with afterwards(guest, f"rsmbctl stop || true; rm -rf {FILE}"):
        yield Log(server)


@pytest.fixture
def journal(guest):
    """Runs journald, also as syslog. Yields a function that waits until its records will do."""

    def records():
        lines = guest.run("journalctl -qa -o json -t smbd_audit").splitlines()
        return [json.loads(line) for line in lines]

    guest.run(START_JOURNAL)
    with afterwards(guest, STOP_JOURNAL):
        yield lambda will_do: eventually(records, will_do)


@pytest.mark.parametrize("transport", ["journal", "syslog", "samba"])
def test_records_have_sambas_form_and_destination(
    server, guest, local, journal, request, transport
):
    server = request.getfixturevalue("samba") if transport == "samba" else server
    if transport == "syslog":
        guest.run("rm /run/systemd/journal/socket")
    local(f"touch a; chown {USER} a")
    how = "full_audit:prefix = %u|%S|%I\nfull_audit:facility = LOCAL7\nfull_audit:priority = INFO"
    server.configure(shares=audited("renameat unlinkat", more=how))
    with fi.connect(server) as tree:
        address = tree.channel.connection.transport.socket.getsockname()[0]
        rename(tree, "a", "b")
        delete(tree, "b")
    records = journal(lambda it: len(it) >= 2)
    assert [it["MESSAGE"] for it in records] == [
        f"{USER}|share|{address}|renameat|ok|{ROOT}/a|{ROOT}/b",
        f"{USER}|share|{address}|unlinkat|ok|{ROOT}/b",
    ]
    assert {(it["SYSLOG_FACILITY"], it["PRIORITY"]) for it in records} == {("23", "6")}
    if transport == "journal":
        fields = [records[0][f"RSMBD_{it}"] for it in ("USER", "ADDRESS", "SHARE", "NEW_PATH")]
        assert fields == [USER, address, "share", f"{ROOT}/b"]


def test_each_change_is_recorded_and_data_once_for_each_open(server, log, tree_of):
    log.select("all !create_file !close !connect !logon")
    tree = tree_of(USER)
    open_directory(tree, "d", disposition=Disposition.CREATE).close()
    with fi.create(tree, r"D\f") as file, fi.create(tree, "copy") as copy:
        for offset in 0, 4:
            file.write(b"data", offset)
            file.read(4, offset)
        fi.copy_chunks(file, copy, (0, 0, 4), (4, 4, 4))
        fi.set_size(file, 6)
        fi.set_size(file, 0, fi.ALLOCATION)
        fi.set_basic(file, write=fi.EARLIER, attributes=fi.ARCHIVE)
        fi.set_ea(file, b"name", b"value")
        file.set(InfoType.FILE, LINK, struct.pack("<16xI", 8) + utf16("link"))
    descriptors.put(tree, "copy", [descriptors.full(descriptors.EVERYONE)])
    with fi.create(tree, "copy") as file:
        fi.control(file, fi.SET_ZERO_DATA, struct.pack("<qq", 0, 4))
        fi.rename(file, "link", replace=True)
    write(tree, "link:s")
    delete(tree, "link:s")
    listing(tree, "d")
    tree.disconnect()
    assert log.messages() == [
        f"{USER}|{operation}|ok|{path}"
        for operation, path in [
            ("mkdirat", "d"),
            ("pwrite", "d/f"),
            ("pread", "d/f"),
            ("offload_write", "d/f|copy"),
            *[("ftruncate", "d/f")] * 2,
            ("fntimes", "d/f"),
            ("fset_dos_attributes", "d/f"),
            ("fsetxattr", "d/f"),
            ("linkat", "d/f|link"),
            ("fset_nt_acl", "copy"),
            ("ftruncate", "copy"),
            ("pwrite", "copy"),
            ("unlinkat", "link"),
            ("renameat", "copy|link"),
            ("pwrite", "link:s"),
            ("unlinkat", "link:s"),
            ("readdir", "d"),
            ("disconnect", "share"),
        ]
    ]
    metrics = server.guest.run("rsmbctl metrics")
    assert re.search(r'^rsmbd_share_audit_records_total\{share="share"\} [1-9]', metrics, re.M)


def test_an_open_names_who_logged_on_and_what_it_did(guest, log, tree_of):
    log.select("create_file close", more="force user = root")
    write(tree_of(USER), "f")
    opened, closed = log.new()
    assert opened["MESSAGE"].endswith(
        f"|create_file|ok|0x12019f|file|overwrite_if|{ROOT}/f|created"
    )
    assert (opened["RSMBD_USER"], opened["RSMBD_SID"]) == (USER, descriptors.sids_in(guest).alice)
    assert (closed["RSMBD_OPERATION"], closed["RSMBD_OPEN"]) == ("close", opened["RSMBD_OPEN"])
    assert guest.run(f"stat -c %a:%U {FILE}") == "600:root\n"


def test_refusals_are_recorded_with_their_status(log, local, tree_of):
    local("echo data >roots; chmod 755 .; install -dm 777 d; touch d/f d/g; chown alice d/?")
    log.select(failure="all")
    tree = tree_of(USER)
    assert try_open(tree, r"d\..\roots", Access.WRITE_DATA) == Status.ACCESS_DENIED
    assert refusal(delete, tree, "roots") == Status.ACCESS_DENIED
    assert refusal(rename, tree, r"d\f", r"d\g") == Status.OBJECT_NAME_COLLISION
    with fi.existing(tree, "roots") as file:
        assert [refusal(file.write, b"x") for _ in range(2)] == [Status.ACCESS_DENIED] * 2
        assert refusal(file.read, 1, 100) == Status.END_OF_FILE
        assert refusal(doom, file) == Status.ACCESS_DENIED
    assert log.messages() == [
        f"{USER}|create_file|{DENIED}|0x2|file|open|roots|",
        f"{USER}|create_file|{DENIED}|0x10000|file|open|roots|",
        f"{USER}|unlinkat|{DENIED}|roots",
        f"{USER}|renameat|fail (NT_STATUS_OBJECT_NAME_COLLISION)|d/f|d/g",
        f"{USER}|pwrite|{DENIED}|roots",
        f"{USER}|unlinkat|{DENIED}|roots",
    ]


def test_a_copy_that_fails_halfway_is_recorded_as_a_change(log, tree_of):
    log.select("pwrite", "pwrite")
    tree = tree_of(USER)
    with fi.create(tree, "from", b"data") as source, fi.create(tree, "to") as target:
        refusal(fi.copy_chunks, source, target, (0, 0, 4), (100, 4, 4))
    assert log.messages()[1:] == [
        f"{USER}|offload_write|ok|from|to",
        f"{USER}|offload_write|fail (NT_STATUS_INVALID_VIEW_SIZE)|from|to",
    ]


@pytest.mark.parametrize("failure", ["none", "pwrite"])
def test_a_change_that_fills_the_disk_is_recorded_once_by_either_list(
    guest, log, local, tree_of, failure
):
    local("""
        head -c 1M /dev/urandom >from; truncate -s 4M /srv/small.img; mkdir small
        mkfs.ext4 -qF -O ^has_journal,quota /srv/small.img
        mount -o loop,usrquota /srv/small.img small; chmod 777 small
        setquota alice 0 256K 0 0 /srv/share/small
    """)
    log.select("pwrite pread", failure)
    tree, full = tree_of(USER), "fail (NT_STATUS_DISK_FULL)"
    with afterwards(guest, f"umount -l {ROOT}/small; rm /srv/small.img"):
        for options in 0, Option.NO_BUFFERING:
            with fi.create(tree, r"small\f", options=options) as file:
                assert [refusal(file.write, b"x" * MIB) for _ in range(2)] == [Status.DISK_FULL] * 2
            assert log.messages() == [f"{USER}|pwrite|{full}|small/f"]
            local("rm small/f")
        with fi.existing(tree, "from") as source, fi.create(tree, r"small\to") as target:
            assert refusal(fi.copy_chunks, source, target, (0, 0, MIB)) == Status.DISK_FULL
    assert log.messages() == [f"{USER}|pread|ok|from", f"{USER}|offload_write|{full}|from|small/to"]


def test_a_refused_write_is_no_change(log, local, tree_of):
    local("echo data >f")
    log.select("pwrite")
    with fi.existing(tree_of(USER), "f") as file:
        assert refusal(file.write, b"x") == Status.ACCESS_DENIED
    assert log.messages() == []


def test_a_copy_that_a_close_ends_is_recorded(server, guest, log, local, tree_of):
    local("truncate -s 32M from to; chown alice to")
    log.select("pwrite pread", options=f"share:fake_fscaps = {fi.BLOCK_REFCOUNTING}")
    tree = tree_of(USER)
    source, target = fi.existing(tree, "from"), fi.existing(tree, "to", Access.READ_WRITE)
    extent = source.id + struct.pack("<qqq", 0, 0, 32 * MIB)
    guest.run("fsfreeze -f /srv")
    with afterwards(guest, "fsfreeze -u /srv"):
        copy = tree.submit(requests.ioctl(target.id, fi.DUPLICATE_EXTENTS, extent))
        assert log.messages(1) == [f"{USER}|pread|ok|from"]
        close = tree.submit(requests.close(target.id))
        eventually(server.status, lambda it: len(it["opens"]) == 1)
    assert tree.channel.wait(copy).status == Status.FILE_CLOSED
    tree.channel.wait(close).check()
    assert log.messages() == [f"{USER}|offload_write|fail (NT_STATUS_FILE_CLOSED)|from|to"]


def test_a_write_over_rdma_is_recorded(server, guest, log):
    log.select("pwrite")
    before = server.counters()["write_bytes_rdma_placed"]
    with server.mount("rdma") as mount:
        guest.run(f"dd if=/dev/zero of={mount}/f bs=64K count=1 conv=fsync")
    assert server.counters()["write_bytes_rdma_placed"] - before == 1 << 16
    assert f"{USER}|pwrite|ok|f" in log.messages()


def test_a_streams_rename_records_what_it_empties_fills_and_replaces(log, tree_of):
    tree = tree_of(USER)
    write(tree, "f")
    fi.create(tree, "f:x").close()
    log.select("pwrite unlinkat renameat")
    with fi.existing(tree, "f", Access.ALL) as file:
        fi.rename(file, ":x", replace=True)
        fi.rename(file, "::$DATA", replace=True)
    assert log.messages() == [
        f"{USER}|unlinkat|ok|f:x",
        f"{USER}|renameat|ok|f|f:x",
        f"{USER}|ftruncate|ok|f",
        f"{USER}|pwrite|ok|f:x",
        f"{USER}|renameat|ok|f:x|f",
        f"{USER}|pwrite|ok|f",
    ]


def test_a_rename_that_has_waited_names_the_path_that_it_took_away(log, local, tree_of):
    local("touch a held; chown alice a held")
    log.select("renameat")
    alice, bob = tree_of(USER), tree_of(OTHER_USER)
    held = fi.existing(bob, "held", **leases.lease(leases.ALL))
    with fi.existing(alice, "a", Access.ALL) as file:
        target = struct.pack("<?15xI", True, 8) + utf16("held")
        waiting = alice.submit(requests.set_info(file.id, InfoType.FILE, fi.RENAME, target))
        leases.next_break(bob)
        local("mv a b")
        held.close()
        alice.channel.wait(waiting).check()
    assert log.messages() == [f"{USER}|renameat|ok|b|held"]


def test_an_offloaded_copy_is_recorded_with_its_source(guest, log, local, tree_of):
    local("""
        modprobe xfs; truncate -s 320M ../audited.img; mkfs.xfs -q -K ../audited.img
        mkdir x; mount ../audited.img x; chmod 777 x
        truncate -s 512 x/from x/to; chmod 666 x/*
    """)
    try:
        log.select("pread pwrite", "pwrite")
        tree = tree_of(USER)
        with tree.open(r"x\from") as source, tree.open(r"x\to") as target:
            offload_write(target, offload_read(source, 0, 512).token, 0, 512)
            offload_write(target, ZERO_TOKEN, 0, 512)
            assert refusal(offload_write, target, ZERO_TOKEN, 512, 512) == Status.END_OF_FILE
        assert log.messages() == [
            f"{USER}|pread|ok|x/from",
            f"{USER}|offload_write|ok|x/from|x/to",
            f"{USER}|pwrite|ok|x/to",
            f"{USER}|offload_write|fail (NT_STATUS_END_OF_FILE)||x/to",
        ]
    finally:
        unmount(guest, f"{ROOT}/x")
        guest.run("rm /srv/audited.img")


def test_a_deletion_is_recorded_when_it_happens_and_for_who_asked(server, log, local, tree_of):
    local("touch spared held lost stopped; mkdir d; touch d/junk; chown -R alice .")
    log.select("unlinkat", more="veto files = /junk/\ndelete veto files = yes")
    alice, bob = tree_of(USER), tree_of(OTHER_USER)
    with open_to_delete(alice, "spared") as file:
        doom(file)
        file.set(InfoType.FILE, DISPOSITION, b"\0")
    with fi.existing(bob, "held"):
        delete(alice, "held")
        assert log.messages() == []
    delete(alice, "d")
    with fi.connect(server) as tree:
        open_to_delete(tree, "lost", options=Option.DELETE_ON_CLOSE)
    names = ["held", "d/junk", "d", "lost"]
    assert log.messages(4) == [f"{USER}|unlinkat|ok|{name}" for name in names]
    open_to_delete(alice, "stopped", options=Option.DELETE_ON_CLOSE)
    server.guest.run("rsmbctl stop")
    assert [it["RSMBD_PATH"] for it in log.all()[4:]] == [f"{ROOT}/stopped"]


def test_a_recycled_file_is_recorded_with_its_place_in_the_bin(log, tree_of):
    log.select("unlinkat", modules="recycle")
    tree = tree_of(USER)
    write(tree, "f")
    delete(tree, "f")
    assert log.messages() == [f"{USER}|unlinkat|ok|f|.recycle/{USER}/f"]


def test_a_namesake_that_is_replaced_in_the_bin_is_recorded(log, tree_of):
    log.select("unlinkat", more="recycle:versions = no", modules="recycle")
    tree, in_bin = tree_of(USER), f".recycle/{USER}/f"
    for _ in range(2):
        write(tree, "f")
        delete(tree, "f")
    paths = [f"f|{in_bin}", in_bin, f"f|{in_bin}"]
    assert log.messages() == [f"{USER}|unlinkat|ok|{path}" for path in paths]


def test_a_wrong_password_that_makes_a_guest_is_a_failure_of_the_user(server, log):
    log.select("logon", "logon", "guest ok = yes", options="map to guest = bad password")
    assert server.smbclient("ls", user=f"{USER}%wrong").returncode == 0
    assert log.messages() == [
        f"|logon|fail (NT_STATUS_LOGON_FAILURE)|{USER}",
        "nobody|logon|ok|nobody",
    ]


def test_logons_and_connects_are_recorded(server, log):
    log.select("connect", "connect", f"invalid users = {OTHER_USER}")
    for user in USER, OTHER_USER:
        with session(server, user) as channel:
            Tree.attempt(channel, "SHARE")
    assert logon_status(server, "eve|ok\n\0", "wrong") == Status.LOGON_FAILURE
    assert log.messages() == [
        f"{USER}|logon|ok|{USER}",
        f"{USER}|connect|ok|share",
        f"{OTHER_USER}|logon|ok|{OTHER_USER}",
        f"{OTHER_USER}|connect|{DENIED}|share",
        r"|logon|fail (NT_STATUS_LOGON_FAILURE)|eve\x7cok\x0a\x00",
    ]


def test_a_name_cannot_forge_or_hide_a_record(log, local, tree_of):
    log.select("unlinkat pwrite", "create_file")
    tree = tree_of(USER)
    for sent, shown in [
        ("a\uf00abob\uf027ok", r"a\x0abob\x7cok"),
        ("\uf01b[2J\u2028\u202e\ud800\uf0ff", r"\x1b[2J\xe2\x80\xa8\xe2\x80\xae\xed\xa0\x80\xff"),
        ("\uf026x0a\uf022s", r"\x5cx0a\x3as"),
        ("f:|\n", r"f:\x7c\x0a"),
    ]:
        tree.open(sent, access=Access.ALL, options=Option.DELETE_ON_CLOSE).close()
        assert log.messages() == [f"{USER}|unlinkat|ok|{shown}"]
    assert try_open(tree, "x\n|\0") == Status.OBJECT_NAME_INVALID
    assert [it["RSMBD_PATH"] for it in log.new()] == [rf"{ROOT}/x\x0a\x7c?"]
    with fi.create(tree, "deep") as file:
        local(f"for _ in {{1..20}}; do mkdir {'d' * 250}; cd d*d; done; mv {ROOT}/deep .")
        file.write(b"data")
    assert re.fullmatch(r"\.\.\.(/d{250})+/deep", log.new()[0]["RSMBD_PATH"])


def test_a_reload_and_a_reconnect_apply_to_open_files(server, log):
    offer, wishes = Offer(), leases.durable(leases.lease(leases.ALL))
    with server.client(offer=offer) as client:
        file = client.tree("share").open("f", **wishes)
        file.write(b"unseen")
        assert log.new() == []
        log.select("pwrite")
        file.write(b"seen")
    wishes["contexts"][b"DH2C"] = file.id + wishes["contexts"].pop(b"DH2Q")[16:] + bytes(4)
    with server.client(offer=offer) as client:
        client.tree("share").open("f", **wishes).write(b"again")
    first, second = log.new()
    assert first["RSMBD_OPEN"] == second["RSMBD_OPEN"]
    assert first["RSMBD_SESSION"] != second["RSMBD_SESSION"]


def test_records_wait_for_a_helper_and_for_a_log_that_works(server, guest, log, tree_of):
    log.select("pwrite")
    tree, helper = tree_of(USER), server.status()["helper_pid"]
    guest.run(f"kill -KILL {helper}; while [ -e /proc/{helper}/exe ]; do sleep 0.1; done")
    write(tree, "first")
    script = f"""
        command=$(sed -n 's/.*AUDIT_GET: u8 = \\(.*\\);/\\1/p' /src/rust/proto/uapi.rs)
        for user in root {USER}; do
            setpriv --reuid $user python3 -Sc "AUDIT_GET = $command"{shlex.quote(ASK_FOR_RECORDS)}
        done
    """
    assert guest.run(script).split() == ["True", "False"]
    guest.run("rsmbctl serve --detach")
    assert log.messages() == [f"{USER}|pwrite|ok|first"]
    guest.run(f"rm {FILE}; mkdir {FILE}")
    write(tree, "second")
    eventually(lambda: guest.run(f"tail -1 {LOG}"), lambda it: "records are held back" in it)
    guest.run(f"rmdir {FILE}")
    assert [it["RSMBD_PATH"] for it in eventually(log.all, bool)] == [f"{ROOT}/second"]


def test_a_log_that_stands_still_holds_up_nobody_and_drops_are_counted(
    server, guest, journal, tree_of
):
    # The helper's own log goes to syslog too once it starts beside one.
    guest.run("rsmbctl stop")
    closed = "[closed]\npath = /srv/share\nvalid users = root\n"
    server.configure(shares=audited("unlinkat", "create_file") + closed)
    tree, missing = tree_of(USER), "\\".join(["m" * 250] * 16)
    guest.run("kill -STOP $(</run/journald.pid)")
    attempts = 0
    while server.counters()["audit_drops"] == 0:
        assert {try_open(tree, missing) for _ in range(100)} == {Status.OBJECT_PATH_NOT_FOUND}
        attempts += 100
    for _ in range(50):
        assert Tree.attempt(tree.channel, "closed").status == Status.ACCESS_DENIED
    assert logon_status(server) == Status.SUCCESS
    tree.open("important", access=Access.ALL, options=Option.DELETE_ON_CLOSE).close()
    counters = server.counters()
    assert counters["audit_records"] + counters["audit_drops"] == attempts + 1
    assert f"\nrsmbd_audit_drops_total {counters['audit_drops']}\n" in guest.run("rsmbctl metrics")
    guest.run("kill -CONT $(</run/journald.pid)")
    *_, deleted, notice = journal(lambda it: len(it) > counters["audit_records"])
    assert deleted["RSMBD_PATH"] == f"{ROOT}/important"
    assert notice["RSMBD_DROPPED"] == str(counters["audit_drops"])


def test_check_names_each_difference_once(guest):
    share = audited("openat stat unlinkat", "stat", "full_audit:log_secdesc = yes")
    config = shlex.quote(share + share.replace("[share]", "[other]"))
    report = guest.run(f"echo {config} >/tmp/audit.conf; rsmbctl check --config /tmp/audit.conf")
    warnings = re.findall(r': warning: .*?"(\w+)', report)
    assert warnings == ["stat", "openat", "full_audit"], report
