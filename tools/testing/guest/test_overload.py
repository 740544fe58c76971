# SPDX-License-Identifier: GPL-2.0
"""More clients or data than the server has room for."""

import os
import resource
import socket
import struct
from contextlib import ExitStack, closing, suppress
from itertools import batched, count

import pytest

from administration import afterwards
from harness import Server
from labkit.network import Guest
from users import share_with
from winclient import (
    Access,
    Command,
    Connection,
    Disconnected,
    Option,
    Protection,
    Request,
    Status,
    Tcp,
    requests,
)
from winclient.connection import related
from winclient.requests import InfoType
from windows_site import round_trip, wait_until

MAX_STRANGERS = 512
LARGEST_FOR_STRANGERS = 68 << 10
MIB = 1 << 20
ANY_CHANGE = 0xFFF
STANDARD, NAMES, SINGLE_ENTRY = 5, 12, 2
EXCLUSIVE_AT_ONCE = 0x12
SMALL_SEND_BUFFERS = "sysctl -q net.ipv4.tcp_wmem='4096 16384 65536'"


@pytest.fixture(autouse=True)
def many_descriptors():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


@pytest.mark.parametrize(
    "start", [b"", LARGEST_FOR_STRANGERS.to_bytes(4) + b"\xfeSMB"], ids=["silent", "trickling"]
)
def test_a_thousand_strangers_keep_nobody_out(server, start):
    before = server.counters()["limit_refusals"]
    with ExitStack() as stack, server.client() as early:
        file = early.tree("share").open("file")
        for _ in range(1000):
            stranger = stack.enter_context(socket.create_connection((server.address, 445)))
            with suppress(ConnectionError):
                stranger.sendall(start)
        with server.client() as late:
            round_trip(late.tree("share").open("other"), 1000)
        round_trip(file, 1000)
        assert server.counters()["limit_refusals"] - before >= 1000 - MAX_STRANGERS
        held = server.guest.run("ss -Htn state established 'sport = :445' | wc -l")
        assert int(held) <= MAX_STRANGERS + 1


def test_a_thousand_clients_behind_one_address_are_served(server):
    with ExitStack() as stack:
        clients = [stack.enter_context(server.client(Protection.PLAIN)) for _ in range(1000)]
        files = [client.tree("share").open("file") for client in clients]
        for number, file in enumerate(files):
            file.write(number.to_bytes(2), 2 * number)
        assert files[0].read(2000) == b"".join(number.to_bytes(2) for number in range(1000))


@pytest.mark.timeout(3600)
def test_many_open_files_are_all_served(server, rounds):
    """Each file is as long as its name says, which a reply about another would not be."""
    numbers = rounds(3000, 100_000)
    server.guest.run(f"""
        mount -t tmpfs -o nr_inodes=1M,mode=777 tmpfs /srv/share; cd /srv/share
        perl -e 'open(F, ">$_") && truncate(F, $_) or die for 0..{numbers[-1]}'
    """)

    def in_compounds(many):
        return [reply.check() for batch in batched(many, 100) for reply in tree.compound(*batch)]

    with (
        afterwards(server.guest, "umount -l /srv/share"),
        server.client(Protection.PLAIN) as client,
    ):
        tree = client.tree("share")
        opened = in_compounds(requests.create(str(it), Access.READ) for it in numbers)
        ids = [reply.fields("<64x16s")[0] for reply in opened]
        sizes = in_compounds(
            requests.query_info(it, InfoType.FILE, STANDARD, limit=24) for it in ids
        )
        assert [reply.fields("<16xQ")[0] for reply in sizes] == list(numbers)
        assert_admits_a_newcomer(server)
        tree.disconnect()
    wait_until(lambda: not server.status()["opens"])


@pytest.fixture(scope="module")
def small_guest():
    """A machine with 256 MiB and a slow disk."""
    with closing(Guest(cpus=1, memory_mib=256)) as guest:
        server = Server(guest)
        guest.run("""
            umount /srv; modprobe dm-delay
            table="0 $(blockdev --getsz /dev/vda) delay /dev/vda 0 0 /dev/vda 0 200"
            dmsetup create --noudevsync slow --table "$table"
            mount -o noinit_itable /dev/dm-0 /srv
        """)
        yield server
        server.unload()


@pytest.fixture
def small(small_guest):
    small_guest.reset()
    yield small_guest
    wait_until(lambda: not small_guest.status()["connections"])
    assert "oom-killer" not in small_guest.guest.log()


def connect_many(stack, server, number):
    return [
        stack.enter_context(server.client(Protection.PLAIN)).tree("share") for _ in range(number)
    ]


def memory_of(server):
    return int(server.guest.run("awk '/^MemTotal/ { print $2 }' /proc/meminfo")) << 10


def assert_admits_a_newcomer(server):
    with server.client() as late:
        round_trip(late.tree("share").open("newcomer"), 1000)


def test_clients_may_announce_more_than_the_memory(small):
    with ExitStack() as stack:
        trees = connect_many(stack, small, 80)
        for tree in trees:
            tree.channel.connection.transport.write((4 * MIB).to_bytes(4) + b"\xfeSMB")
        assert_admits_a_newcomer(small)
        assert len(small.status()["connections"]) >= len(trees)


def test_a_client_that_trickles_in_the_way_of_another_is_dropped(small):
    small.configure("smb2 max write = 8M")
    memory = memory_of(small)
    before = small.counters()["limit_refusals"]
    with ExitStack() as stack:
        # They fill the 16th of the memory that arriving messages have.
        tree, *tricklers = connect_many(stack, small, 1 + memory // 16 // (8 * MIB))
        for trickler in tricklers:
            trickler.channel.connection.transport.write((8 * MIB).to_bytes(4) + b"\xfeSMB")
        file, data = tree.open("file"), os.urandom(8 * MIB)
        tree.call(requests.write(file.id, data, 0)).check()
        assert 1 <= small.counters()["limit_refusals"] - before <= len(tricklers)
        assert file.read(MIB, 7 * MIB) == data[-MIB:]


def test_small_replies_that_nobody_reads_do_not_exhaust_the_memory(small):
    """Each connection alone may hold a 32nd of it."""
    small.guest.run(f"truncate -s 1M /srv/share/file; {SMALL_SEND_BUFFERS}")
    with ExitStack() as stack:
        for _ in range(40):
            tree = stack.enter_context(small.client(Protection.ENCRYPTED)).tree("share")
            file = tree.open("file", access=Access.READ)
            for _ in range(32):
                tree.submit(requests.read(file.id, 240 << 10))
        assert_admits_a_newcomer(small)


def test_waiting_requests_have_a_limit_for_the_server(small):
    def wait_all(tree, number):
        directory = tree.open("quiet", options=Option.DIRECTORY)
        sent = [
            tree.submit(requests.change_notify(directory.id, ANY_CHANGE)) for _ in range(number)
        ]
        return [tree.channel.connection.wait_interim(request).status for request in sent]

    with ExitStack() as stack:
        *greedy, modest = connect_many(stack, small, 20)
        statuses = []
        for tree in greedy:
            statuses.append(set(wait_all(tree, 500)))
            if statuses[-1] != {Status.PENDING}:
                break
        assert statuses[0] == {Status.PENDING}
        assert statuses[-1] == {Status.PENDING, Status.INSUFFICIENT_RESOURCES}
        assert set(wait_all(modest, 10)) == {Status.PENDING}
    wait_until(lambda: not small.status()["connections"])
    with ExitStack() as stack:
        assert set(wait_all(*connect_many(stack, small, 1), 500)) == {Status.PENDING}


def more_than_may_linger(stack, server, max_connections):
    trees = connect_many(stack, server, memory_of(server) // (3 * MIB) + max_connections)
    server.configure(f"max connections = {max_connections}\nipc timeout = 600")
    return trees


def negotiates(server):
    with suppress(Disconnected), Connection(Tcp(server.address)) as connection:
        return connection.negotiate()


def test_closed_connections_whose_requests_are_stuck_keep_new_ones_out(small):
    helper = small.status()["helper_pid"]
    with afterwards(small.guest, f"kill -CONT {helper}"):
        with ExitStack() as stack:
            trees = more_than_may_linger(stack, small, 1)
            small.guest.run(f"kill -STOP {helper}")
            for tree in trees:
                signed = tree.channel.using(Protection.SIGNED)
                signed.submit(requests.tree_connect(r"\\server\share"))
                tree.call(requests.echo()).check()
        wait_until(lambda: not small.status()["connections"])
        with small.counting_a_refusal():
            assert not negotiates(small)
    wait_until(lambda: negotiates(small))


def test_closed_connections_do_not_wait_for_memory_that_others_hold(small):
    size = 512 << 10
    small.guest.run(f"truncate -s 1M /srv/share/file; {SMALL_SEND_BUFFERS}")
    with ExitStack() as staying:
        deaf = [tree.open("file", access=Access.READ) for tree in connect_many(staying, small, 5)]
        with ExitStack() as leaving:
            for tree in more_than_may_linger(leaving, small, len(deaf) + 1):
                directory = tree.open("quiet", options=Option.DIRECTORY)
                sent = tree.submit(requests.change_notify(directory.id, ANY_CHANGE, False, size))
                assert tree.channel.connection.wait_interim(sent).interim
            for file in deaf:
                file.tree.call(requests.echo().but(credits=512)).check()
                for _ in range(48):
                    file.tree.submit(requests.read(file.id, size))
            # It comes to rest when their replies have taken all the memory for requests.
            wait_until(lambda: small.counters()["requests"] == small.counters()["requests"])
        wait_until(lambda: len(small.status()["connections"]) == len(deaf))
        # Each that lingered would count against this one.
        wait_until(lambda: negotiates(small))


def hoard_file(number):
    return [requests.create(f"file{number}")]


def hoard_listing(number):
    listing = requests.query_directory(requests.NO_FILE, NAMES, flags=SINGLE_ENTRY, limit=512)
    return related(requests.create("crowded", Access.READ), listing, listing, listing)


def hoard_pipe(number):
    return [requests.create("srvsvc")]


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("hoard", [hoard_file, hoard_listing, hoard_pipe])
def test_a_hoarder_is_refused_before_the_memory_ends(small, hoard):
    small.guest.run("mkdir /srv/share/crowded; cd $_; seq -f %0100g 100 | xargs touch")
    with small.client(Protection.PLAIN) as client:
        for start in count(step=1024):
            tree = client.tree("IPC$" if hoard is hoard_pipe else "share")
            compounds = (
                [it for number in batch for it in hoard(number)]
                for batch in batched(range(start, start + 1024), 16)
            )
            statuses = {reply.status for it in compounds for reply in tree.compound(*it)}
            if refusals := statuses - {Status.SUCCESS}:
                break
        assert refusals in ({Status.INSUFFICIENT_RESOURCES}, {Status.TOO_MANY_OPENED_FILES})
        assert start >= 2048
    wait_until(lambda: not small.status()["connections"])
    assert_admits_a_newcomer(small)


def test_locks_that_are_gone_hold_no_memory(small):
    """The tables of 128 files with 2,048 locks each would take 14 MiB."""

    def available():
        script = "echo 3 >/proc/sys/vm/drop_caches; awk '/^MemFree/ { print $2 }' /proc/meminfo"
        return int(small.guest.run(f"sync; {script}")) << 10

    small.configure(shares=share_with("smb only = yes"))
    # The last is held already, so that the others are taken back.
    ranges = b"".join(struct.pack("<QQI4x", at, 1, EXCLUSIVE_AT_ONCE) for at in range(2047, -1, -1))
    with small.client(Protection.PLAIN) as client:
        tree = client.tree("share")
        files = [tree.open(f"file{number}") for number in range(128)]
        before = available()
        for file in files:
            tree.call(requests.lock(file.id, 0, 1, EXCLUSIVE_AT_ONCE)).check()
            many = Request(Command.LOCK, struct.pack("<HH4x16s", 48, 2048, file.id) + ranges)
            assert tree.call(many).status == Status.LOCK_NOT_GRANTED
        assert before - available() < 7 * MIB


@pytest.mark.timeout(900)
def test_a_small_machine_with_a_slow_disk_takes_a_large_upload(small):
    data = os.urandom(4 * MIB)
    with small.client(Protection.PLAIN) as client:
        tree = client.tree("share")
        file = tree.open("file")
        for start in range(0, 256, 16):
            numbers = range(start, start + 16)
            writes = (
                requests.write(file.id, n.to_bytes(2) + data[2:], n * len(data)) for n in numbers
            )
            for request in [tree.submit(write) for write in writes]:
                tree.channel.wait(request).check()
        tree.call(requests.flush(file.id)).check()
        for number in range(0, 256, 15):
            assert file.read(len(data), number * len(data)) == number.to_bytes(2) + data[2:]
