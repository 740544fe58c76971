# SPDX-License-Identifier: GPL-2.0
"""Faults and races, over and over, in a guest that checks its heap. See `rounds` for how often."""

import os
import random
import struct
import time
from contextlib import ExitStack, closing

import pytest

from harness import IWARP_ADDRESS, ROCE_ADDRESS, Server
from labkit.machine import kernel_checks_itself
from labkit.network import Guest
from traffic import traffic
from winclient import Disposition, Logon, Option, Placement, Protection, Status, requests
from winclient.direct import AGENT_PORT
from windows_site import USER, refused, round_trip, wait_until

pytestmark = pytest.mark.timeout(7200)

# A bound against hangs under emulation and load, not a measure of speed. A stop waits 10 seconds
# for the client that does not answer its break.
STOP_LIMIT = 300 if kernel_checks_itself() else 45
STOPS = ["rsmbctl stop && rmmod rsmbd", "rmmod rsmbd"]
EXCLUSIVE = 2
LEASE, ALL_CACHING, ANY_CHANGE = 0xFF, 7, 0xFFF
KIB = 1 << 10


@pytest.fixture(scope="module")
def checked_server():
    with closing(Guest(cmdline="slub_debug=FZP")) as guest:
        server = Server(guest)
        guest.run(f"winclient agent {guest.address} {AGENT_PORT}")
        yield server
        server.unload()
        # Only a file system of which nothing is held can be unmounted.
        guest.run("umount /srv")
        guest.run("for cache in /sys/kernel/slab/kmalloc-*; do echo 1 >$cache/validate; done")
        assert not (report := guest.kernel_report()), report


@pytest.fixture
def server(checked_server):
    checked_server.reset()
    return checked_server


def leave_waiting(tree, request):
    sent = tree.submit(request)
    assert tree.channel.connection.wait_interim(sent).interim
    return sent


def watch(tree):
    directory = tree.open("quiet", options=Option.DIRECTORY)
    return directory, leave_waiting(tree, requests.change_notify(directory.id, ANY_CHANGE))


def obstruct(server, stack, with_break):
    """A blocked lock, a pending notify, replies that nobody reads and an unanswered lease break."""
    holder, waiter, deaf = (
        stack.enter_context(server.client(Protection.PLAIN)).tree("share") for _ in range(3)
    )
    holder.call(requests.lock(holder.open("locked").id, 0, 1, EXCLUSIVE)).check()
    leave_waiting(waiter, requests.lock(waiter.open("locked").id, 0, 1, EXCLUSIVE))
    watch(waiter)
    if with_break:
        lease = os.urandom(16) + struct.pack("<I12x", ALL_CACHING)
        holder.open("leased", oplock=LEASE, contexts={b"RqLs": lease})
        leave_waiting(waiter, requests.create("leased"))
    large = deaf.open("large")
    large.write(b"x", 1024 * KIB)
    for _ in range(24):
        deaf.submit(requests.read(large.id, 1024 * KIB))


def test_stopping_and_unloading_during_io(server, rounds, record_property):
    guest, slowest = server.guest, 0
    mounts = {"rxe": f"ip={ROCE_ADDRESS},rdma", "siw": f"ip={IWARP_ADDRESS},rdma"}
    with traffic(guest, **mounts, tcp=f"ip={server.address}") as flow:
        for number in rounds(2, 100):
            with ExitStack() as stack:
                # A stop waits 10 seconds for the answer to a break.
                obstruct(server, stack, with_break=number % 10 < 2)
                started = time.monotonic()
                guest.run(STOPS[number % 2], timeout=STOP_LIMIT)
                slowest = max(slowest, time.monotonic() - started)
            assert guest.run("ss -Hltn 'sport = :445'") == ""
            guest.run("while pidof -q rsmbctl; do sleep 0.1; done", timeout=STOP_LIMIT)
            guest.run("modprobe rsmbd; rsmbctl serve --detach")
            flow.assert_flows()
    guest.run("for name in rxe siw tcp; do cmp /tmp/traffic/$name.sent /srv/share/$name; done")
    record_property("slowest stop, in seconds", round(slowest, 1))


def log_off(client, file):
    client.tcp.log_off()
    return [Status.USER_SESSION_DELETED]


def disconnect_tree(client, file):
    file.tree.disconnect()
    return [Status.NETWORK_NAME_DELETED]


def close(client, file):
    file.close()
    return [Status.FILE_CLOSED]


def reconnect(client, file):
    Logon(client.connect_tcp(), USER, previous=client.tcp.session.id).run()
    return [Status.USER_SESSION_DELETED]


def reauthenticate(client, file):
    Logon(client.tcp.connection, USER).renew(client.tcp)


def lose_channel(client, file):
    client.tcp.connection.close()


@pytest.mark.parametrize(
    "disturb", [log_off, disconnect_tree, close, reconnect, reauthenticate, lose_channel]
)
def test_an_ending_races_with_io_on_other_channels(server, rounds, disturb):
    for number in rounds(2, 30):
        pick = random.Random(number)
        with server.client() as client, server.client() as other:
            file = client.tree("share").open("raced", disposition=Disposition.OVERWRITE_IF)
            channels = client.bind(client.connect_tcp(), client.connect_rdma(ROCE_ADDRESS))
            lanes = [file.via(channel) for channel in channels]
            watches = [(lane, watch(lane.tree)[1]) for lane in lanes]
            blocks, in_flight = [os.urandom(32 * KIB) for _ in range(pick.randint(1, 12))], []
            for index, block in enumerate(blocks):
                lane, offset = pick.choice(lanes), index * len(block)
                write = requests.write(lane.id, block, offset)
                if lane is lanes[1]:
                    write = Placement(lane).prepare_write(block, offset).request
                in_flight.append((lane, lane.tree.submit(write), offset, block))
                lane.tree.submit(requests.read(lane.id, len(block)))

            refusals = disturb(client, file)

            check = other.tree("share").open("raced")
            for lane, sent, offset, block in in_flight:
                if lane.tree.channel.wait(sent).status == Status.SUCCESS:
                    assert check.read(len(block), offset) == block
                else:
                    assert refusals
            check.close()
            for lane in lanes:
                if refusals:
                    with refused(*refusals):
                        lane.write(b"late")
                else:
                    round_trip(lane, 32 * KIB)
            check.tree.open(rf"quiet\{number}").close()
            for lane, sent in watches:
                was_ended = refusals and disturb is not close
                expected = Status.NOTIFY_CLEANUP if was_ended else Status.SUCCESS
                assert lane.tree.channel.wait(sent).status == expected
    wait_until(lambda: not server.status()["opens"])


# A link of its own, which loses packets as a wire does: silently. Soft-RoCE stops the queue pair of
# the connection manager for good when its interface is set down or refuses a packet, as it does
# without a carrier and while its qdisc is replaced.
WIRE_ADDRESS, WIRE_CLIENT = "198.18.50.1", "198.18.50.2"
ADD_LINK = f"""
    sysctl -q net.ipv4.conf.eth0.arp_ignore=1
    ip link add wire0 link eth0 up type macvlan
    ip address add {WIRE_ADDRESS}/24 dev wire0
    ip link add void0 up type dummy
    tc qdisc add dev wire0 clsact
    tc qdisc add dev wire0 root netem
"""
LOSE_CARRIER = """
    tc filter add dev wire0 egress matchall action mirred egress redirect dev void0
    ip link set wire0 protodown on
    sleep 3
    ip link set wire0 protodown off
    until [[ $(ip link show wire0) = *'state UP'* ]]; do sleep 0.1; done
    tc filter del dev wire0 egress
"""
IMPAIR = "tc qdisc change dev wire0 root netem"
ADD_DEVICE = "rdma link add wire type {driver} netdev {interface}"
LINK_FAULTS = [
    LOSE_CARRIER,
    f"{IMPAIR} loss 10%; sleep 3; {IMPAIR} loss 0",
    f"{IMPAIR} delay 60ms 50ms; sleep 3; {IMPAIR} delay 0",
]


def test_rdma_resumes_after_faults_of_the_device_and_the_link(server, rounds):
    # Lockdep reports soft-RoCE on a real link, where it frees packets with interrupts off.
    driver = "rxe" if server.guest.attempt("test -e /proc/lockdep").status else "siw"
    add_device = ADD_DEVICE.format(driver=driver, interface="wire0")
    faults = [f"rdma link delete wire; {add_device}", *LINK_FAULTS]
    server.guest.run(ADD_LINK + add_device)
    with closing(Guest(cpus=1, memory_mib=512)) as client:
        client.run(f"""
            modprobe -a rdma_rxe siw cifs
            ip address add {WIRE_CLIENT}/24 dev eth0
            {ADD_DEVICE.format(driver=driver, interface="eth0")}
        """)
        with traffic(client, wire=f"ip={WIRE_ADDRESS},rdma") as flow:
            for number in rounds(len(faults), 50):
                server.guest.run(faults[number % len(faults)])
                flow.assert_flows()
                if driver == "rxe":
                    assert "send_err 0" in server.guest.run("rdma statistic show link wire/1")
        sent = client.run("sha256sum </tmp/traffic/wire.sent")
    assert server.guest.run("rdma link delete wire; sha256sum </srv/share/wire") == sent
