# SPDX-License-Identifier: GPL-2.0
"""A share of the allocations that are made on rsmbd's behalf fails. It needs the soak kernel."""

import select
from contextlib import contextmanager, suppress

import pytest

from harness import ROCE_ADDRESS
from traffic import traffic
from winclient import Command, Direct, Disconnected, Status, StatusError, Tcp
from winclient.direct import AGENT_PORT, ROCE_PORT
from winclient.driver import Driver
from windows_site import USER, round_trip, wait_until

pytestmark = pytest.mark.timeout(3600)

INJECTORS = "/sys/kernel/debug/{failslab,fail_page_alloc}"
ARM = f"""
    text=$(awk '$2 ~ /^[tT]$/ && $4 == "[rsmbd]" {{ print "0x" $1 }}' /proc/kallsyms | sort)
    for injector in {INJECTORS}; do
        cd $injector
        head -n 1 <<<$text >require-start
        tail -n 1 <<<$text >require-end
        echo 10 >stacktrace-depth
        echo 0 | tee verbose ignore-gfp-wait
        echo -1 >times
    done
    echo 0 | tee min-order ignore-gfp-highmem
"""


@pytest.fixture
def failing(server):
    guest = server.guest
    if guest.attempt(f"ls {INJECTORS}").status:
        pytest.skip("this kernel has no fault injection: run `make soak`")
    guest.run(ARM)
    # A disk's file system may answer a failed allocation by going read-only.
    guest.run("mount -t tmpfs -o size=64M,nr_inodes=4k,mode=777 tmpfs /srv/share")

    percents = [0]

    @contextmanager
    def failing(percent):
        guest.run(f"echo {percent} | tee {INJECTORS}/probability")
        percents.append(percent)
        try:
            yield
        finally:
            percents.pop()
            guest.run(f"echo {percents[-1]} | tee {INJECTORS}/probability")

    yield failing
    guest.run("rsmbctl reload || rsmbctl serve --detach")
    with server.client() as client, client.tree("share").open("afterwards") as file:
        round_trip(file, 1 << 20)
    wait_until(lambda: not any(server.status()[kind] for kind in ("connections", "opens")))
    guest.run("rsmbctl stop; umount /srv/share")


@pytest.fixture(scope="module")
def agent(shared_server):
    shared_server.guest.run(f"winclient agent {shared_server.address} {AGENT_PORT}")


class WatchedTcp(Tcp):
    """Without memory for its FIN, Linux ends a connection in silence. This looks in the guest."""

    def __init__(self, guest):
        super().__init__(guest.address)
        self.guest = guest

    def receive(self):
        if not select.select([self.socket], [], [], 20)[0]:
            port = self.socket.getsockname()[1]
            if not self.guest.run(f"ss -Htn state established 'dport = :{port}'"):
                raise Disconnected("in silence")
        return super().receive()


@pytest.mark.parametrize("transport", ["tcp", "rdma"])
def test_each_request_is_answered_or_disconnected(server, failing, agent, rounds, transport):
    def connect():
        if transport == "tcp":
            return WatchedTcp(server.guest)
        # Its hundreds of buffers would hardly ever all be granted.
        with failing(0):
            link = Direct(server.address, ROCE_ADDRESS, ROCE_PORT).negotiate()
        # Without memory for its message, the connection manager disconnects in silence.
        link.probe_seconds = 5
        return link

    driver = Driver(1, connect, USER, "share")
    unrefused = {Command.CREATE, Command.QUERY_INFO, Command.SET_INFO}
    # Chance decides which requests meet a failure, so it goes on until these have.
    for number in range(100):
        with failing(1 + number % 3), suppress(StatusError, Disconnected):
            driver.run(100)
        unrefused -= {it for it, why in driver.outcomes if why == Status.INSUFFICIENT_RESOURCES}
        if not unrefused and number >= rounds(6, 100)[-1]:
            break
    assert not unrefused


def test_no_write_is_acknowledged_and_lost(server, failing, rounds):
    mounts = {"tcp": f"ip={server.address}", "sealed": f"ip={server.address},seal"}
    with traffic(server.guest, **mounts, rxe=f"ip={ROCE_ADDRESS},rdma") as flow:
        for _ in rounds(2, 10):
            with failing(1):
                server.guest.run("sleep 10")
            flow.assert_flows()


def test_the_server_starts_or_says_why_not(server, failing, rounds):
    refusals = []
    for _ in rounds(10, 40):
        server.guest.attempt("rsmbctl stop")
        with failing(2):
            outcome = server.guest.attempt("rsmbctl serve --detach && rsmbctl reload")
        refusals += [outcome.output] if outcome.status else []
    assert refusals
    assert all("rsmbctl: " in refusal for refusal in refusals), refusals
    server.guest.attempt("rsmbctl stop")
