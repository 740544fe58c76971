# SPDX-License-Identifier: GPL-2.0
"""A frozen file system or a dead NFS server holds up its own requests, and nothing else."""

import hashlib
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import stalls
from file_information import rename
from leases import READ, granted, lease, next_break
from stalls import await_interim, dead, frozen, start_writes
from winclient import (
    Access,
    Command,
    Connection,
    Disposition,
    Logon,
    Option,
    Protection,
    Status,
    Tcp,
    requests,
)
from winclient.constants import KIB, MIB
from winclient.tree import read_data, written
from windows_site import USER, round_trip, wait_until


@pytest.fixture(autouse=True)
def shares(server):
    with stalls.three_shares(server):
        yield


def blocks(count, size):
    return [os.urandom(size) for _ in range(count)]


def finish(file, sent):
    return sum(written(file.tree.channel.wait(it)) for it in sent)


def assert_holds(guest, path, data):
    assert guest.run(f"md5sum {path}").split()[0] == hashlib.md5(b"".join(data)).hexdigest()


def test_a_third_share_and_the_server_answer_and_no_write_is_lost(server, guest):
    on_ice, in_limbo = blocks(400, 16 * KIB), blocks(300, 4 * KIB)
    with server.client() as client:
        first, second, third = (
            client.tree(it).open("file") for it in ("frozen", "dead", "healthy")
        )
        with frozen(guest), dead(guest):
            held = start_writes(first, on_ice)
            lost = start_writes(second, in_limbo, requests.WRITE_THROUGH)

            first.tree.call(requests.echo()).check()
            assert client.interfaces()
            round_trip(third, MIB)
            with server.client() as newcomer:
                round_trip(newcomer.tree("healthy").open("new"), MIB)
            assert len(server.status()["opens"]) >= 3
            guest.run("rsmbctl reload")

            (unwanted,) = start_writes(first, [b"cancelled"])
            client.tcp.cancel(unwanted, client.tcp.connection.wait_interim(unwanted).async_id)
            assert client.tcp.wait(unwanted).status == Status.CANCELLED
        assert finish(first, held) == 400 * 16 * KIB
        assert finish(second, lost) == 300 * 4 * KIB
    assert_holds(guest, f"{stalls.FROZEN}/file", on_ice)
    assert_holds(guest, f"{stalls.EXPORT}/file", in_limbo)


@pytest.mark.parametrize("protection", Protection)
def test_the_replies_before_a_stalled_request_are_sent(server, guest, protection):
    with server.client(protection) as client, client.tree("frozen").open("file") as file:
        file.write(b"before")
        chain = (
            requests.read(file.id, 6),
            requests.write(file.id, b"after!"),
            requests.flush(file.id),
        )
        with frozen(guest):
            read, write, flush = client.tcp.submit_compound(
                [it.but(tree_id=file.tree.id) for it in chain]
            )
            assert read_data(client.tcp.wait(read)) == b"before"
            await_interim(file, write)
        assert written(client.tcp.wait(write)) == 6
        client.tcp.wait(flush).check()
        assert file.read(6) == b"after!"


@pytest.mark.parametrize("options", ["sign", "seal", "rdma"])
def test_linux_waits_for_a_compound_that_stalls(server, guest, options):
    guest.run(f"install -m 666 /dev/null {stalls.FROZEN}/old")
    with server.mount(options, share="frozen") as mount:
        with frozen(guest):
            guest.run(f"(mv {mount}/old {mount}/new; touch /tmp/moved) &>/dev/null & sleep 4")
        wait_until(lambda: guest.attempt("rm /tmp/moved").status == 0)
    assert guest.run(f"ls {stalls.FROZEN}").split() == ["new"]


def test_a_long_flush_gets_an_interim_reply(server, guest):
    with server.client() as client, client.tree("dead").open("file") as file:
        file.write(b"data")
        with dead(guest):
            flush = file.tree.submit(requests.flush(file.id))
            await_interim(file, flush)
        client.tcp.wait(flush).check()


@pytest.mark.parametrize("end", ["logoff", "disconnect", "new session"])
def test_a_session_ends_although_a_file_cannot_be_closed(server, guest, end):
    doomed = {"access": Access.READ_WRITE | Access.DELETE, "options": Option.DELETE_ON_CLOSE}
    with server.client() as client, server.client() as other:
        client.tree("frozen").open("doomed", **doomed)
        client.tree("healthy").open("exclusive", share=0)
        healthy = other.tree("healthy")
        with frozen(guest), Connection(Tcp(server.address)).negotiate() as spare:
            if end == "logoff":
                client.tcp.call(requests.empty(Command.LOGOFF)).check()
            elif end == "disconnect":
                client.close()
            else:
                Logon(spare, USER, previous=client.tcp.session.id).run()
            wait_until(lambda: healthy.call(requests.create("exclusive")).status == Status.SUCCESS)
    wait_until(lambda: not guest.run(f"ls {stalls.FROZEN}"))


def test_status_lists_a_file_that_is_stuck(server, guest):
    with server.client() as client:
        tree = client.tree("frozen")
        file = tree.open("file")
        with frozen(guest):
            overwrite = tree.submit(requests.create("file", disposition=Disposition.OVERWRITE))
            await_interim(file, overwrite)
            listed = (it for it in server.status()["opens"] if it["share"] == "frozen")
            assert {(it["path"], it["stalled"]) for it in listed} == {("file", True)}
            assert "stalled" in guest.run("rsmbctl status")
        client.tcp.wait(overwrite)
        assert not any(it["stalled"] for it in server.status()["opens"])


def test_a_directory_is_renamed_while_a_file_of_another_share_is_stuck(server, guest):
    with server.client() as client:
        tree = client.tree("frozen")
        file = tree.open("file")
        directory = client.tree("healthy").open(
            "old", access=Access.READ | Access.DELETE, options=Option.DIRECTORY
        )
        with frozen(guest):
            overwrite = tree.submit(requests.create("file", disposition=Disposition.OVERWRITE))
            await_interim(file, overwrite)
            rename(directory, "new")
        client.tcp.wait(overwrite)
    assert guest.run(f"ls {stalls.HEALTHY}").split() == ["new"]


def test_readers_hear_of_an_overwrite_that_stalled_beyond_the_time_of_a_break(server, guest):
    guest.run(f"echo old | install -m 666 /dev/stdin {stalls.FROZEN}/file")
    with ExitStack() as stack:
        writer, *readers = (stack.enter_context(server.client()).tree("frozen") for _ in range(4))
        files = [it.open("file", access=Access.READ, **lease(READ)) for it in readers]
        assert [granted(it) for it in files] == [READ] * 3
        with frozen(guest):
            overwrite = writer.submit(requests.create("file", disposition=Disposition.OVERWRITE))
            time.sleep(37)
        writer.channel.wait(overwrite).check()
        assert [next_break(it)[0] for it in readers] == [0] * 3


def test_connects_to_a_dead_share_leave_room_for_logons(server, guest):
    guest.run(f"mkdir -m 777 {stalls.EXPORT}/unseen")
    server.configure(shares=f"{stalls.SHARES}[unseen]\npath = {stalls.DEAD}/unseen\n")
    guest.run("echo 2 >/proc/sys/vm/drop_caches")
    with server.client() as client:
        with dead(guest):
            sent = [client.tcp.submit(requests.tree_connect(r"\\server\unseen")) for _ in range(60)]
            with server.client() as newcomer:
                round_trip(newcomer.tree("healthy").open("new"), KIB)
            assert client.tcp.wait(sent[-1]).status == Status.BAD_NETWORK_NAME
        wait_until(lambda: client.tcp.call(requests.tree_connect(r"\\server\unseen")).status == 0)


def test_stalled_writes_beyond_all_budgets_slow_only_their_clients(server, guest):
    """Together they write three eighths of the memory, and the budgets hold two."""
    data, count = os.urandom(MIB), guest.memory_mib * 3 // 8 // 12

    def flood(file):
        return finish(file, [file.tree.submit(requests.write(file.id, data)) for _ in range(count)])

    with ExitStack() as stack, ThreadPoolExecutor(12) as threads:
        clients = [stack.enter_context(server.client(Protection.PLAIN)) for _ in range(13)]
        healthy = clients.pop().tree("healthy").open("file")
        files = [client.tree("frozen").open("file") for client in clients]
        for client in clients:
            client.tcp.connection.transport.socket.settimeout(600)
        with frozen(guest):
            start_writes(files[0], [data])
            floods = [threads.submit(flood, file) for file in files]
            seen = [-1, server.counters()["requests"]]
            while seen[-1] != seen[-2] or seen[-1] - seen[1] < guest.memory_mib // 8:
                guest.run("sleep 2")
                seen.append(server.counters()["requests"])
            assert seen[-1] - seen[1] < 12 * count
            round_trip(healthy, MIB)
        assert [it.result() for it in floods] == [count * MIB] * 12
