# SPDX-License-Identifier: GPL-2.0
"""What smbtorture does not try of opens: their lifetime, their limits and the share's settings."""

import os
import struct
import time

import pytest

from harness import OTHER_USER, USER
from users import listing, open_directory, share_with, try_open, write
from winclient import Access, Command, Disposition, Option, Request, Status, requests
from winclient.requests import InfoType, utf16

BATCH = 9
REQUEST_RESILIENCY = 0x0014_01D4
FILE_FORCED_CLOSED = 0xC000_00B6
APP_INSTANCE_ID = bytes.fromhex("45bca66aefa7f74a9008fa462e144d74")
APP_INSTANCE_VERSION = bytes.fromhex("b982d0b73b56074fa07b524a8116a010")
EXCLUSIVE, EXCLUSIVE_AT_ONCE = 0x2, 0x12
RANGE_NOT_LOCKED = 0xC000_007E
RENAME, LINK = 10, 11
MAX_LOCKS = 8192
# Holds a delegation on `f`, as nfsd would, and gives it back a second after its recall.
DELEGATE = """perl -e '
    $| = 1; open F, "<f" or die; $SIG{IO} = sub { sleep 1; exit };
    fcntl F, 1040, $request = pack "I S S", 0, 0, 0 or die; print "held\\n"; sleep 300'"""


@pytest.fixture(autouse=True)
def no_opens_of_earlier_tests(server):
    for left in server.status()["opens"]:
        server.guest.attempt(f"rsmbctl close open {left['id']}")


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def disconnect(server, tree):
    tree.channel.connection.close()
    eventually(lambda: all(open["session"] is None for open in server.status()["opens"]))


def reconnect(tree, file):
    return tree.call(requests.create("f", contexts={b"DHnC": file.id}))


def test_a_resilient_open_keeps_its_locks_for_its_user(server, tree_of, alice, bob):
    file = alice.open("f")
    alice.ioctl(REQUEST_RESILIENCY, struct.pack("<I4x", 300_000), file.id)
    alice.call(requests.lock(file.id, 0, 1, EXCLUSIVE_AT_ONCE)).check()
    disconnect(server, alice)
    again = tree_of(USER)
    other = again.open("f")
    assert again.call(requests.write(other.id, b"x")).status == Status.FILE_LOCK_CONFLICT
    assert reconnect(bob, file).status == Status.ACCESS_DENIED
    assert reconnect(tree_of(USER, "readonly"), file).status == Status.OBJECT_NAME_NOT_FOUND
    (file_id,) = reconnect(again, file).check().fields("<64x16s")
    again.call(requests.write(file_id, b"x")).check()


def test_a_durable_open_is_closed_when_its_time_is_up(server, alice, local):
    durable = {b"DH2Q": struct.pack("<I12x16s", 1000, os.urandom(16))}
    how = {"access": Access.ALL, "options": Option.DELETE_ON_CLOSE}
    file = alice.open("f", oplock=BATCH, contexts=durable, **how)
    assert b"DH2Q" in file.created.raw
    alice.channel.connection.close()
    eventually(lambda: not server.status()["opens"])
    assert local("ls") == ""


def test_a_local_writer_ends_a_disconnected_durable_open(server, tree_of, alice, local):
    file = alice.open("f", oplock=BATCH, contexts={b"DHnQ": bytes(16)})
    disconnect(server, alice)
    assert [open["durable"] for open in server.status()["opens"]] == [True]
    local("echo new >f")
    assert reconnect(tree_of(USER), file).status == Status.OBJECT_NAME_NOT_FOUND
    assert server.status()["opens"] == []


def test_only_a_newer_instance_of_an_application_takes_its_file(tree_of, alice):
    identity = struct.pack("<H2x16s", 20, os.urandom(16))

    def create(version):
        versioned = struct.pack("<H6xQQ", 24, 0, version)
        contexts = {APP_INSTANCE_ID: identity, APP_INSTANCE_VERSION: versioned}
        return requests.create("f", share=0, contexts=contexts)

    (first,) = alice.call(create(5)).check().fields("<64x16s")
    successor = tree_of(USER)
    assert successor.call(create(5)).status == FILE_FORCED_CLOSED
    successor.call(create(6)).check()
    assert alice.call(requests.close(first)).status == Status.FILE_CLOSED


def test_the_administrator_sees_and_closes_an_open(server, alice):
    open_directory(alice, "d").close()
    file = alice.open(r"d\f", oplock=BATCH)
    alice.call(requests.lock(file.id, 0, 1, EXCLUSIVE_AT_ONCE)).check()
    (shown,) = server.status()["opens"]
    assert (shown["share"], shown["path"], shown["locks"]) == ("share", "d/f", 1)
    server.guest.run(f"rsmbctl close open {shown['id']}")
    assert alice.call(requests.close(file.id)).status == Status.FILE_CLOSED


def test_a_session_has_only_so_many_opens(server, tree_of, local):
    server.configure("max open files = 2")
    tree = tree_of(USER)
    first, _ = tree.open("a"), tree.open("b")
    with server.counting_a_refusal():
        assert tree.call(requests.create("c")).status == Status.INSUFFICIENT_RESOURCES
    assert local("ls").split() == ["a", "b"]
    first.close()
    assert tree.open("c").id != first.id
    assert tree.call(requests.close(first.id)).status == Status.FILE_CLOSED


def test_a_file_has_only_so_many_locks(server, tree_of):
    server.configure(shares=share_with("smb only = yes"))
    tree = tree_of(USER)
    file = tree.open("f")

    def lock(offsets):
        elements = b"".join(struct.pack("<QQI4x", at, 1, EXCLUSIVE_AT_ONCE) for at in offsets)
        head = struct.pack("<HH4x16s", 48, len(offsets), file.id)
        return tree.call(Request(Command.LOCK, head + elements)).status

    for first in range(1, MAX_LOCKS, 2048):
        assert lock(range(first, min(first + 2048, MAX_LOCKS))) == Status.SUCCESS
    with server.counting_a_refusal():
        assert lock([0, MAX_LOCKS]) == Status.INSUFFICIENT_RESOURCES
    assert lock([0]) == Status.SUCCESS


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", f"644 {USER} 755 {USER}"),
        ("create mask = 660\ndirectory mask = 770", f"660 {USER} 770 {USER}"),
        ("force create mode = 111\nforce directory mode = 2020", f"755 {USER} 2775 {USER}"),
        ("inherit owner = yes", f"644 {OTHER_USER} 755 {OTHER_USER}"),
    ],
)
def test_the_share_decides_on_the_mode_and_owner(server, tree_of, local, options, expected):
    server.configure(shares=share_with(options))
    local(f"chown {OTHER_USER} .")
    tree = tree_of(USER)
    write(tree, "f")
    open_directory(tree, "d").close()
    assert local("stat -c '%a %U' f d").split() == expected.split()


def test_vetoed_names_cannot_be_reached_or_made(server, tree_of, local):
    server.configure(shares=share_with("veto files = /*.key/"))
    local("mkdir d.key; touch a.key d.key/f; ln -s a.key link")
    tree = tree_of(USER)
    assert listing(tree) == set()
    assert try_open(tree, "A.KEY") == try_open(tree, "link") == Status.OBJECT_NAME_NOT_FOUND
    assert try_open(tree, r"d.key\f") == Status.OBJECT_PATH_NOT_FOUND
    assert try_open(tree, "b.key", disposition=Disposition.CREATE) == Status.ACCESS_DENIED


def test_a_fifo_is_never_opened(alice, local):
    local("mkfifo -m 666 pipe")
    assert try_open(alice, "pipe") == Status.ACCESS_DENIED


@pytest.mark.parametrize("deletes", [False, True])
def test_a_delegation_is_recalled_before_a_change(alice, local, deletes):
    write(alice, "f", b"old")
    local(f": >/run/held; {DELEGATE} >/run/held & until [ -s /run/held ]; do sleep 0.1; done")
    if deletes:
        alice.open("f", access=Access.DELETE, options=Option.DELETE_ON_CLOSE).close()
    else:
        write(alice, "f", b"new")
    assert local("cat f 2>/dev/null || echo gone") == ("gone" if deletes else "new")


def test_a_blocked_lock_of_a_resilient_open_ends_with_its_session(alice, tree_of):
    holder, file = tree_of(USER).open("f"), alice.open("f")
    holder.tree.call(requests.lock(holder.id, 0, 1, EXCLUSIVE_AT_ONCE)).check()
    alice.ioctl(REQUEST_RESILIENCY, struct.pack("<I4x", 300_000), file.id)
    blocked = alice.submit(requests.lock(file.id, 0, 1, EXCLUSIVE))
    assert alice.channel.connection.wait_interim(blocked).interim
    alice.channel.log_off()
    assert alice.channel.wait(blocked).status == RANGE_NOT_LOCKED


@pytest.mark.parametrize(
    ("make", "info_class"), [("touch", LINK), ("mkdir", RENAME)], ids=["link", "directory"]
)
def test_a_file_is_replaced_only_if_its_successor_arrives(alice, local, make, info_class):
    local(f"{make} source; echo old >target; chown {USER} source target")
    name = utf16("target")
    replacing = struct.pack("<?15xI", True, len(name)) + name
    with alice.open("source", access=Access.DELETE) as source:
        request = requests.set_info(source.id, InfoType.FILE, info_class, replacing)
        local("chattr +a source")
        refusal = alice.call(request).status
        local("chattr -a source")
        assert refusal == Status.ACCESS_DENIED
        assert local("ls -A; cat target").split() == ["source", "target", "old"]
        inode = local("stat -c %i source")
        alice.call(request).check()
    assert local("stat -c %i target") == inode
    assert listing(alice) - {"source"} == {"target"}
