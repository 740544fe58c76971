# SPDX-License-Identifier: GPL-2.0
"""Resilient handles (MS-SMB2 3.3.5.15.9): their reconnect, their time and their lock sequences."""

import struct
import time
from contextlib import ExitStack

import pytest

import leases
from harness import PASSWORD, USER
from users import read, try_open
from winclient import (
    Access,
    Command,
    Connection,
    Credentials,
    Dialect,
    Offer,
    Option,
    Status,
    Tcp,
    Tree,
    log_on,
    requests,
)
from windows_site import refused

REQUEST_RESILIENCY = 0x0014_01D4
SHARED, EXCLUSIVE, UNLOCK = 0x11, 0x12, 0x4
RANGE_NOT_LOCKED = 0xC000_007E
LONGEST_MS = 300_000
each_dialect = pytest.mark.parametrize("dialect", [Dialect.SMB210, Dialect.SMB311])


@pytest.fixture
def connect(server):
    """Connects one client again and again. What it leaves open is closed at the end."""
    offers = {}
    with ExitStack() as stack:

        def connect(dialect=Dialect.SMB311):
            offer = offers.setdefault(dialect, Offer(dialects=[dialect]))
            connection = stack.enter_context(Connection(Tcp(server.address), offer)).negotiate()
            return Tree.connect(log_on(connection, Credentials(USER, PASSWORD)), "share")

        yield connect
    for left in server.status()["opens"]:
        server.guest.attempt(f"rsmbctl close open {left['id']}")


def resilient(tree, timeout_ms=LONGEST_MS, **how):
    file = tree.open("f", **how)
    assert tree.ioctl(REQUEST_RESILIENCY, struct.pack("<I4x", timeout_ms), file.id) == b""
    return file


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def lose(server, tree):
    tree.channel.connection.close()
    eventually(lambda: all(it["session"] is None for it in server.status()["opens"]))


def reconnect(tree, file, contexts=None):
    return tree.open("f", contexts={b"DHnC": file.id} | (contexts or {}))


def lock(file, flags, index, number):
    return file.tree.call(requests.lock(file.id, 0, 1, flags, index << 4 | number)).status


@each_dialect
def test_a_lock_or_unlock_that_is_sent_again_takes_effect_once(server, connect, dialect):
    file = resilient(connect(dialect))
    assert lock(file, SHARED, 1, 0) == Status.SUCCESS
    assert lock(file, SHARED, 64, 7) == Status.SUCCESS
    lose(server, file.tree)
    file = reconnect(connect(dialect), file)
    assert lock(file, SHARED, 1, 0) == lock(file, SHARED, 64, 7) == Status.SUCCESS
    assert lock(file, UNLOCK, 1, 1) == Status.SUCCESS
    lose(server, file.tree)
    file = reconnect(connect(dialect), file)
    assert lock(file, UNLOCK, 1, 1) == Status.SUCCESS
    # Of the two shared locks, exactly one is left.
    other = connect().open("f")
    assert lock(other, EXCLUSIVE, 0, 0) == Status.LOCK_NOT_GRANTED
    assert lock(file, UNLOCK, 1, 2) == Status.SUCCESS
    assert lock(file, UNLOCK, 1, 3) == RANGE_NOT_LOCKED
    assert lock(other, EXCLUSIVE, 0, 0) == Status.SUCCESS
    # A request that failed is not remembered as done.
    assert lock(file, SHARED, 2, 0) == lock(file, SHARED, 2, 0) == Status.LOCK_NOT_GRANTED


def test_its_share_mode_holds_until_its_time_is_up(server, connect, local):
    how = {"access": Access.ALL, "share": 0, "options": Option.DELETE_ON_CLOSE}
    other, file = connect(), resilient(connect(), 3000, **how)
    lost = time.monotonic()
    file.tree.channel.connection.close()
    eventually(lambda: try_open(other, "f") != Status.SHARING_VIOLATION)
    assert time.monotonic() - lost >= 3
    eventually(lambda: local("ls") == "")
    with refused(Status.OBJECT_NAME_NOT_FOUND):
        reconnect(other, file)


def test_a_reconnect_stops_the_clock(connect):
    again, file = connect(), resilient(connect(), 3000)
    file.tree.call(requests.empty(Command.LOGOFF)).check()
    file = reconnect(again, file)
    time.sleep(3.5)
    assert file.write(b"still open") == 10


def test_it_outlasts_the_break_of_its_lease_while_its_client_is_away(server, connect, alice):
    how = leases.lease(leases.ALL)
    file = resilient(connect(), **how)
    assert leases.granted(file) == leases.ALL
    file.write(b"old")
    lose(server, file.tree)
    with alice.open("f") as other:
        other.write(b"new")
    file = reconnect(connect(), file, how["contexts"])
    assert leases.granted(file) == 0
    assert file.read(3) == read(alice, "f") == b"new"


def test_it_cannot_be_claimed_while_in_use_or_after_a_tree_disconnect(connect):
    other, file = connect(), resilient(connect())
    with refused(Status.OBJECT_NAME_NOT_FOUND):
        reconnect(other, file)
    file.tree.disconnect()
    with refused(Status.OBJECT_NAME_NOT_FOUND):
        reconnect(other, file)


def test_a_refused_request_leaves_an_ordinary_handle(server, connect):
    file = connect().open("f")
    for request in (struct.pack("<I4x", LONGEST_MS + 1000), bytes(7)):
        with refused(Status.INVALID_PARAMETER):
            file.tree.ioctl(REQUEST_RESILIENCY, request, file.id)
    lose(server, file.tree)
    with refused(Status.OBJECT_NAME_NOT_FOUND):
        reconnect(connect(), file)
