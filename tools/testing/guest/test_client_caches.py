# SPDX-License-Identifier: GPL-2.0
"""What a client caches outlives a dead channel, a reload and a stop."""

import ctypes
import os
import shlex
import socket
import struct

import pytest

from administration import afterwards
from harness import CONFIG_PATH, GLOBAL, OTHER_USER, USER
from leases import (
    ALL,
    HANDLE,
    READ,
    acknowledgment,
    background,
    caching,
    durable,
    granted,
    is_durable,
    lease,
    next_break,
)
from users import read, share_with, try_open, write
from winclient import Access, Disposition, Offer, Status, requests

SO_ATTACH_FILTER = 26
BATCH_OPLOCK = 9


def drop_arriving_packets(channel):
    """Gives the socket a filter whose one instruction is "return 0"."""
    code = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))
    program = struct.pack("HP", 1, ctypes.addressof(code))
    channel.connection.transport.socket.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, program)


def is_connected(server, channel):
    _, port = channel.connection.transport.socket.getsockname()
    return bool(server.guest.run(f"ss -Htn state established dport = :{port}"))


def test_a_break_goes_around_a_dead_channel(either, tree_of):
    bob = tree_of(OTHER_USER)
    write(bob, "f", b"old")
    either.guest.run("setfattr -x security.NTACL /srv/share/f || true; chmod 666 /srv/share/f")
    with either.client() as client:
        (second,) = client.bind(client.connect_tcp())
        answer_breaks = caching(client.tree("share"), {"f": b"new"})
        drop_arriving_packets(client.tcp)
        opening = bob.submit(requests.create("f", Access.READ, Disposition.OPEN))
        answer_breaks(second)
        bob.channel.wait(opening).check()
        assert read(bob, "f") == b"new"


def test_a_break_that_needs_no_answer_goes_around_a_dead_channel(server, local):
    with server.client() as client:
        (second,) = client.bind(client.connect_tcp())
        tree = client.tree("share")
        write(tree, "f")
        assert granted(tree.open("f", access=Access.READ, **lease(READ))) == READ
        drop_arriving_packets(client.tcp)
        local("echo new >f")
        assert next_break(tree.via(second))[0] == 0


def test_a_dead_channel_is_given_up_when_another_answers(server, tree_of):
    bob = tree_of(OTHER_USER)
    server.guest.run("install -m 666 /dev/null /srv/share/f")
    with server.client() as client:
        (second,) = client.bind(client.connect_tcp())
        tree = client.tree("share")
        assert granted(tree.open("f", **lease(ALL))) == ALL
        drop_arriving_packets(client.tcp)
        opening = bob.submit(requests.create("f", Access.READ, Disposition.OPEN))
        next_break(tree.via(second))[1]()
        bob.channel.wait(opening).check()
        assert not is_connected(server, client.tcp) and is_connected(server, second)


def test_a_client_that_has_vanished_loses_its_file_before_its_break_times_out(server, tree_of):
    bob, timeouts = tree_of(OTHER_USER), server.counters()["break_timeouts"]
    server.guest.run("install -m 666 /dev/null /srv/share/f")
    with server.client() as client:
        assert granted(client.tree("share").open("f", share=0, **lease(ALL))) == ALL
        drop_arriving_packets(client.tcp)
        assert try_open(bob, "f") == Status.SUCCESS
        assert not is_connected(server, client.tcp)
    assert server.counters()["break_timeouts"] == timeouts


def test_an_oplock_break_goes_on_until_it_is_acknowledged(server, local):
    """The first channel takes the break, as a proxy would, and nobody reads it there."""
    with server.client() as client:
        (second,) = client.bind(client.connect_tcp())
        file = client.tree("share").open("f", oplock=BATCH_OPLOCK).via(second)
        with background(local, "cat f") as output:
            assert second.connection.wait_break().fields("<8x16s") == (file.id,)
            file.write(b"flushed")
            file.close()
            assert output() == "flushed"


@pytest.mark.parametrize(
    "change",
    ["create mask = 0600", "hide dot files = no", "veto files =", "vfs objects = recycle"],
)
def test_a_handle_outlives_a_reload_that_takes_no_access_away(server, tree_of, local, change):
    server.configure(shares=share_with("" if "veto" in change else "veto files = /*.key/"))
    alice, breaks = tree_of(USER), server.counters()["breaks"]
    file = alice.open("f", **durable(lease(ALL)))
    assert (granted(file), is_durable(file)) == (ALL, True)
    server.configure(shares=share_with(change))
    file.write(b"cached")
    assert server.counters()["breaks"] == breaks
    file.close()
    assert local("cat f") == "cached"


def test_a_reload_reaches_the_clients_that_stay(server, tree_of, local):
    server.configure(shares=share_with("read only = yes").replace("read only = no", ""))
    alice = tree_of(USER)
    assert try_open(alice, "f", Access.ALL, Disposition.CREATE) == Status.ACCESS_DENIED
    server.configure(shares=share_with("create mask = 0600"))
    write(alice, "f")
    assert local("stat -c %a f") == "600"


@pytest.mark.parametrize(
    "change, status",
    [("create mask = 0600", Status.SUCCESS), ("read list = alice", Status.ACCESS_DENIED)],
)
def test_a_reconnect_does_not_bring_back_what_a_reload_took_away(server, local, change, status):
    local("echo data >f")
    offer, wishes = Offer(), durable(lease(ALL))
    with server.client(offer=offer) as client:
        file = client.tree("share").open("f", access=Access.READ, **wishes)
        assert is_durable(file)
    server.configure(shares=share_with(change))
    reconnect = file.id + wishes["contexts"].pop(b"DH2Q")[16:] + bytes(4)
    wishes["contexts"][b"DH2C"] = reconnect
    with server.client(offer=offer) as client:
        assert client.tree("share").call(requests.create("f", **wishes)).status == status


def test_turning_oplocks_off_recalls_the_cache_and_keeps_the_handle(server, alice, local):
    file = alice.open("f", **lease(ALL))
    server.configure(shares=share_with("oplocks = no"))
    state, acknowledge = next_break(alice)
    acknowledge()
    assert (state, file.write(b"data")) == (0, 4)


def reload(shares):
    return f"printf %s {shlex.quote(GLOBAL + shares)} >{CONFIG_PATH}; rsmbctl reload"


def close(kind):
    ids = f"import json, sys; print(*(it['id'] for it in json.load(sys.stdin)['{kind}s']))"
    listed = f"$(rsmbctl status --json | python3 -c {shlex.quote(ids)})"
    return f"for id in {listed}; do rsmbctl close {kind} $id; done"


ENDINGS = {
    "stop": "rsmbctl stop",
    "unload": "rmmod rsmbd; modprobe rsmbd",
    "removed": reload("[other]\npath = /srv/share\n"),
    "read-only": reload("[share]\npath = /srv/share\n"),
    "moved": reload(share_with("", path="/srv")),
    "vetoed": reload(share_with("veto files = /a/")),
    "encrypted": reload(share_with("smb encrypt = required")),
    "forced": reload(share_with(f"force user = {OTHER_USER}")),
    "account": f"rsmbctl user del {USER}",
    "session": close("session"),
    "open": close("open"),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_cached_writes_are_recalled_before_a_handle_is_taken_away(server, alice, local, ending):
    if ending == "account":
        # Adding the user again would give her another SID.
        server.guest.run("cp -p /etc/rsmbd/accounts.json{,.before}")
    restore = "mv /etc/rsmbd/accounts.json{.before,}; rsmbctl reload"
    answer_breaks = caching(alice, {"a": b"first", "b": b"second"})
    with (
        afterwards(server.guest, restore if ending == "account" else ""),
        background(local, ENDINGS[ending]) as output,
    ):
        answer_breaks()
        output()
        assert local("cat a b") == "firstsecond"
        if ending not in ("stop", "unload"):
            assert server.status()["opens"] == []


def test_nothing_is_opened_while_a_client_that_lost_a_share_sends_its_cache(server, alice, local):
    file = alice.open("f", **lease(ALL))
    with background(local, ENDINGS["removed"]) as output:
        next_break(alice)
        assert try_open(alice, "f") == Status.ACCESS_DENIED
        file.write(b"late")
        # It never acknowledges.
        output()
    assert alice.call(requests.write(file.id, b"x")).status == Status.NETWORK_NAME_DELETED
    assert local("cat f") == "late"


def test_linux_sends_its_cache_before_a_stop(server, local):
    with server.mount() as mount:
        writer = local(f"""
            perl -e 'open F, ">{mount}/f"; syswrite F, "cached"; open R, ">/run/written"; sleep' \\
                &>/dev/null & echo $!
            until rm /run/written 2>/dev/null; do sleep 0.1; done
        """)
        # While it has the file, the mount and its session would outlive the test.
        end_writer = f"kill {writer}; while [ -e /proc/{writer} ]; do sleep 0.1; done"
        with afterwards(server.guest, f"rsmbctl serve --detach; {end_writer}"):
            assert local("stat -c %s f; rsmbctl stop; cat f").split() == ["0", "cached"]


def test_an_open_waits_for_the_last_of_many_leases(alice, bob, local):
    local("install -m 666 /dev/null f")
    keys = [os.urandom(16) for _ in range(200)]
    how = {"access": Access.READ, "share": 1}
    files = [alice.open("f", **how, **lease(READ | HANDLE, key)) for key in keys]
    assert {granted(file) for file in files} == {READ | HANDLE}
    writer = bob.submit(requests.create("f"))
    broken = [alice.channel.connection.wait_break().fields("<8x16s4xI") for _ in keys]
    assert sorted(broken) == sorted((key, READ) for key in keys)
    for key, file in zip(keys, files, strict=True):
        if file is not files[-1]:
            alice.call(acknowledgment(key, READ)).check()
        file.close()
    assert bob.channel.wait(writer).status == Status.SUCCESS
