# SPDX-License-Identifier: GPL-2.0
"""Up to a limit a client is served. Beyond it, it is refused, and the refusal is counted."""

import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import batched

import pytest

from administration import NO_LOGON_SERVERS, afterwards, logon_status
from harness import OTHER_USER, USER
from labkit.network import HOST_ADDRESS6
from users import open_directory, share_with, try_open
from winclient import (
    ANONYMOUS,
    Connection,
    Disconnected,
    Logon,
    Protection,
    Status,
    Tcp,
    Tree,
    WindowsClient,
    log_on,
    requests,
)
from winclient.constants import KIB, MIB
from windows_site import USER as CREDENTIALS
from windows_site import refused, round_trip, seconds_until_dropped, wait_until

ANY_CHANGE = 0xFFF

# Sets the receive buffer of each netlink socket of a process. 438 is pidfd_getfd(), and 33 is
# SO_RCVBUFFORCE.
RESIZE_SOCKET = """
import contextlib, ctypes, os, socket, sys
pid, size = map(int, sys.argv[1:])
for number in os.listdir(f"/proc/{pid}/fd"):
    with contextlib.suppress(OSError):
        ours = ctypes.CDLL(None).syscall(438, os.pidfd_open(pid), int(number), 0)
        copy = socket.socket(fileno=ours)
        if copy.family == socket.AF_NETLINK:
            copy.setsockopt(socket.SOL_SOCKET, 33, size)
"""


@pytest.fixture
def connect(server):
    with ExitStack() as stack:
        yield lambda address=server.address: stack.enter_context(Connection(Tcp(address)))


def call_many(tree, request, count):
    """The statuses of so many of one request, sent in batches."""
    batches = ([tree.submit(request) for _ in batch] for batch in batched(range(count), 64))
    return {tree.channel.wait(sent).status for batch in batches for sent in batch}


def await_connections(server, count):
    wait_until(lambda: len(server.status()["connections"]) == count)


def test_connections_of_the_server(server, connect):
    server.configure("max connections = 2")
    await_connections(server, 0)
    first, stranger = log_on(connect(), CREDENTIALS), connect().negotiate()
    with server.counting_a_refusal():
        log_on(connect(), CREDENTIALS)
    seconds_until_dropped(stranger.transport)
    with server.counting_a_refusal(), pytest.raises(Disconnected):
        connect().negotiate()
    first.connection.close()
    await_connections(server, 1)
    log_on(connect(), CREDENTIALS)


def test_connections_from_one_address(server, connect):
    server.configure("max ip connections = 2")
    await_connections(server, 0)
    for _ in range(2):
        log_on(connect(), CREDENTIALS)
    with server.counting_a_refusal(), pytest.raises(Disconnected):
        connect().negotiate()
    log_on(connect(server.guest.address6), CREDENTIALS)


def test_sessions_of_the_server(server, connect):
    server.configure("max active sessions = 2")
    await_connections(server, 0)
    log_on(connect(), ANONYMOUS)
    first, _ = (log_on(connect(), CREDENTIALS) for _ in range(2))
    with server.counting_a_refusal(), refused(Status.REQUEST_NOT_ACCEPTED):
        log_on(connect(), CREDENTIALS)
    first.log_off()
    log_on(connect(), CREDENTIALS)


def test_sessions_of_a_connection(server, connect, pytestconfig):
    if not pytestconfig.getoption("all_rounds"):
        pytest.skip("4,096 logons take long: use --all-rounds")
    connection = log_on(connect(), CREDENTIALS).connection
    for batch in batched(range(4095), 32):
        logons = [Logon(connection, ANONYMOUS) for _ in batch]
        for _ in range(2):
            for logon in logons:
                logon.send()
            channels = [logon.receive() for logon in logons]
    with server.counting_a_refusal(), refused(Status.INSUFFICIENT_RESOURCES):
        log_on(connection, ANONYMOUS)
    channels[0].log_off()
    log_on(connection, ANONYMOUS)


def test_unfinished_logons_of_a_connection(server, connect):
    connection = connect().negotiate()
    logons = [Logon(connection, CREDENTIALS) for _ in range(64)]
    for logon in logons:
        logon.send()
        assert logon.receive() is None
    with server.counting_a_refusal(), refused(Status.INSUFFICIENT_RESOURCES):
        log_on(connection, CREDENTIALS)
    logons[0].run()
    log_on(connection, CREDENTIALS)


def test_channels_of_a_session(server):
    with server.client() as client:
        channels = [client.bind(client.connect_tcp())[0] for _ in range(31)]
        with server.counting_a_refusal(), refused(Status.INSUFFICIENT_RESOURCES):
            client.bind(client.connect_tcp())
        round_trip(client.tree("share").open("file").via(channels[-1]), 100)


def test_trees_of_a_session(server, alice):
    assert call_many(alice, requests.tree_connect(r"\\server\IPC$"), 4095) == {Status.SUCCESS}
    with server.counting_a_refusal():
        assert Tree.attempt(alice.channel, "share").status == Status.INSUFFICIENT_RESOURCES
    alice.disconnect()
    last = Tree.connect(alice.channel, "share")
    assert [len(session["trees"]) for session in server.status()["sessions"]] == [4096]
    server.configure(shares="")
    assert last.call(requests.create("file")).status == Status.NETWORK_NAME_DELETED


def test_trees_of_a_share(server, tree_of):
    server.configure(shares=share_with("max connections = 1"))
    await_connections(server, 0)
    first = tree_of(USER)
    with server.counting_a_refusal(), refused(Status.REQUEST_NOT_ACCEPTED):
        tree_of(OTHER_USER)
    first.disconnect()
    tree_of(OTHER_USER)


@pytest.mark.parametrize(("user", "most"), [(CREDENTIALS, 2048), (ANONYMOUS, 8)])
def test_pipes_of_a_tree(server, connect, user, most):
    tree, srvsvc = Tree.connect(log_on(connect(), user), "IPC$"), requests.create("srvsvc")
    first = tree.open("srvsvc")
    assert call_many(tree, srvsvc, most - 1) == {Status.SUCCESS}
    with server.counting_a_refusal():
        assert tree.call(srvsvc).status == Status.TOO_MANY_OPENED_FILES
    first.close()
    tree.open("srvsvc")


def test_a_flood_of_closed_pipes_only_delays_a_question(server, connect):
    """With a smaller socket, 100 pipes do what takes more than 100,000."""
    helper, channel = server.status()["helper_pid"], log_on(connect(), CREDENTIALS)
    tree = Tree.connect(channel, "IPC$")
    assert call_many(tree, requests.create("srvsvc"), 100) == {Status.SUCCESS}
    with afterwards(server.guest, "rsmbctl stop"):
        server.guest.run(f"python3 -c {shlex.quote(RESIZE_SOCKET)} {helper} 4096")
        with afterwards(server.guest, f"kill -CONT {helper}"):
            server.guest.run(f"kill -STOP {helper}")
            tree.disconnect()
            question = channel.submit(requests.tree_connect(r"\\server\share"))
            dropped = "awk '$2 == 16 { sum += $9 } END { print sum }' /proc/net/netlink"
            before = int(server.guest.run(dropped))
            assert before > 0
            wait_until(lambda: int(server.guest.run(dropped)) > before)
        assert channel.wait(question).status == Status.SUCCESS


def test_requests_in_a_compound(server, alice):
    assert call_many(alice, requests.echo(), 128) == {Status.SUCCESS}  # This earns the credits.
    assert {it.status for it in alice.compound(*[requests.echo()] * 128)} == {Status.SUCCESS}
    with server.counting_a_refusal(), pytest.raises(Disconnected):
        alice.compound(*[requests.echo()] * 129)


@pytest.mark.parametrize(("logs_on", "longest"), [(False, 68 * KIB), (True, 8 * MIB + 68 * KIB)])
def test_the_length_of_a_message(server, connect, logs_on, longest):
    connection = connect().negotiate()
    if logs_on:
        log_on(connection, CREDENTIALS)
    with server.counting_a_refusal():
        connection.transport.write((longest + 1).to_bytes(4) + b"\xfeSMB")
        assert seconds_until_dropped(connection.transport) < 30


def test_credits(server, connect):
    server.configure("smb2 max credits = 300")
    connection, greedy = connect().negotiate(), requests.echo().but(credits=65535)
    connection.call(greedy)
    assert connection.credits == 8
    channel = log_on(connection, CREDENTIALS)
    for _ in range(10):
        channel.call(greedy)
    assert connection.credits == 300


def test_waiting_requests_of_a_connection(server, alice):
    notify = requests.change_notify(open_directory(alice, "quiet").id, ANY_CHANGE)
    waiting = [alice.submit(notify) for _ in range(511)]
    assert all(alice.channel.connection.wait_interim(sent).interim for sent in waiting)
    with server.counting_a_refusal():
        assert alice.call(notify).status == Status.INSUFFICIENT_RESOURCES
    alice.channel.cancel(waiting[0])
    assert alice.channel.wait(waiting[0]).status == Status.CANCELLED
    assert alice.channel.connection.wait_interim(alice.submit(notify)).interim


def test_the_length_of_a_path(server, alice):
    longest = "a\\" * 2047 + "a"
    assert try_open(alice, longest) == Status.OBJECT_PATH_NOT_FOUND
    with server.counting_a_refusal():
        assert try_open(alice, longest + "a") == Status.OBJECT_NAME_INVALID


def test_a_helper_that_does_not_answer_fails_logons_in_time(server, alice):
    # The last logon has to fit in it too, behind the questions that the helper still finds.
    server.configure("ipc timeout = 8")
    helper = server.status()["helper_pid"]
    with afterwards(server.guest, f"kill -CONT {helper}"), ThreadPoolExecutor(40) as clients:
        server.guest.run(f"kill -STOP {helper}")
        assert set(clients.map(logon_status, [server] * 40)) == {NO_LOGON_SERVERS}
        round_trip(alice.open("file"), 100)
    assert logon_status(server) == Status.SUCCESS


def test_the_late_the_idle_and_the_dead_are_dropped(server, connect):
    """One test, since each takes a minute or two."""
    server.configure("deadtime = 1")
    with (
        server.client() as busy,
        WindowsClient(server.guest.address6, CREDENTIALS, Protection.PLAIN) as dead,
        afterwards(server.guest, f"ip route del blackhole {HOST_ADDRESS6}"),
    ):
        kept = busy.tree("share").open("kept")
        dead.tree("share").open("held", share=0)
        server.guest.run(f"ip route add blackhole {HOST_ADDRESS6}")
        with server.counting_a_refusal(), ThreadPoolExecutor() as watchers:
            links = [connect().negotiate(), log_on(connect(), CREDENTIALS).connection]
            for seconds in watchers.map(seconds_until_dropped, (it.transport for it in links)):
                assert seconds > 50
        round_trip(kept, 100)
        tree = kept.tree
        assert try_open(tree, "held") == Status.SHARING_VIOLATION
        time.sleep(30)
        wait_until(lambda: try_open(tree, "held") == Status.SUCCESS)
