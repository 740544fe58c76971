# SPDX-License-Identifier: GPL-2.0
"""The guest of the tests that use winclient.

Its server is never restarted, so that clients can idle in it while the other tests run.
"""

import json
import os
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

import pytest

import harness
from fabric import add_link
from labkit.machine import kernel_checks_itself
from labkit.network import Guest, ip
from winclient import (
    Connection,
    Credentials,
    Direct,
    Disconnected,
    Disposition,
    Placement,
    Protection,
    StatusError,
    Tcp,
    WindowsClient,
    windows,
)
from winclient.direct import AGENT_PORT, IWARP_PORT, ROCE_PORT

USER = Credentials(harness.USER, harness.PASSWORD)
OTHER_USER = Credentials(harness.OTHER_USER, harness.PASSWORD)
# Freeing all that a hoarder held takes minutes on the soak kernel.
PATIENCE_SECONDS = 900 if kernel_checks_itself() else 60
IDLE_PATIENCE_SECONDS = 400


class Device(NamedTuple):
    name: str
    interface: str
    address: str
    port: int

    @property
    def place(self):
        return self.address, self.port

    @property
    def add(self):
        return add_link(self.name, self.interface)


ROCE = Device("rxe0", "roce0", harness.ROCE_ADDRESS, ROCE_PORT)
IWARP = Device("siw0", "iwarp0", harness.IWARP_ADDRESS, IWARP_PORT)
# For long-lived clients: it is never removed. It has a link speed, and the host has a route to it.
STEADY = Device("rxe1", "steady0", "198.19.3.1", ROCE_PORT)
STEADY_ADDRESS6 = "fd00:19:3::1"

SHARES = f"""
{textwrap.dedent(harness.SHARES)}
[private]
path = /srv/share
valid users = {USER.user}
[sealed]
path = /srv/share
read only = no
smb encrypt = required
[small]
path = /srv/small
read only = no
"""


def by_name(value):
    return value.name


def flip(place, bits=1):
    """A function that changes one byte of a message."""

    def tamper(message):
        changed = bytearray(message)
        changed[place] ^= bits
        return bytes(changed)

    return tamper


@contextmanager
def refused(*statuses):
    with pytest.raises(StatusError) as refusal:
        yield
    assert refusal.value.status in statuses


def round_trip(file, size):
    data = os.urandom(size)
    assert windows.write(file, data) == size
    assert windows.read(file, size) == data
    return data


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.1)


def seconds_until_dropped(link):
    start = time.monotonic()
    with pytest.raises(Disconnected):
        link.receive()
    return time.monotonic() - start


class Site:
    def __init__(self, guest):
        self.guest = guest
        self.server = harness.Server(guest)
        self.fabric = self.server.fabric
        guest.run(f"""
            mkdir -m 777 /srv/share /srv/small
            mount -t tmpfs -o size=16M,nr_inodes=4k,mode=777 tmpfs /srv/small
            echo secret >/srv/secret
            ln -s .. /srv/share/up
            ln -s /srv/secret /srv/share/absolute
            winclient agent {guest.address} {AGENT_PORT} {self.fabric.clients_namespace}
        """)
        self.server.configure(shares=SHARES)

    def add_steady_device(self):
        """The host has one route to it, so only one site can have it."""
        self.fabric.add_device(
            STEADY.name, STEADY.interface, STEADY.address, STEADY_ADDRESS6, veth=True
        )
        self.await_reason(STEADY, "ready")
        ip(f"route add {STEADY.address} via {self.guest.address}")
        ip(f"route add {STEADY_ADDRESS6} via {self.guest.address6}")

    def await_reason(self, device, reason):
        def reasons():
            return {entry["address"]: entry["reason"] for entry in self.report("rdma")["addresses"]}

        wait_until(lambda: reasons().get(device.address) == reason)

    def client(self, protection=Protection.SIGNED, offer=None, credentials=USER):
        return WindowsClient(self.guest.address, credentials, protection, offer)

    def direct(self, device, parameters=None, **options):
        return Direct(self.guest.address, *device.place, parameters, **options)

    @contextmanager
    def placement(self, device=ROCE, protection=Protection.SIGNED, offer=None, parameters=None):
        """An empty file on an RDMA channel. The session's TCP channel is `.tcp`."""
        with self.client(protection, offer) as client:
            (channel,) = client.bind(client.connect_rdma(*device.place, parameters))
            file = client.tree("share").open("placed", disposition=Disposition.OVERWRITE_IF)
            placement = Placement(file.via(channel))
            placement.tcp = client.tcp
            yield placement

    def report(self, command):
        return json.loads(self.guest.run(f"rsmbctl {command} --json"))

    def holdings(self):
        """What the server holds for clients, and the verbs objects on the busy devices."""
        status = self.report("status")
        held = {
            (kind, e["id"]) for kind in ("connections", "sessions", "opens") for e in status[kind]
        }
        for device in json.loads(self.guest.run("rdma --json resource show")):
            if not device["ifname"].startswith(STEADY.name):
                held |= {(device["ifname"], k, n) for k in ("qp", "mr") for n in range(device[k])}
        return held

    @contextmanager
    def frozen(self):
        """Every change to the main share waits."""
        self.guest.run("fsfreeze --freeze /srv")
        try:
            yield
        finally:
            self.guest.run("fsfreeze --unfreeze /srv")

    @contextmanager
    def running(self, command):
        process = int(self.guest.run(f"{command} &>/dev/null & echo $!"))
        try:
            yield
        finally:
            self.guest.run(f"kill {process}")


class Idlers:
    """Three RDMA connections that do nothing; two of them should be dropped for it."""

    def __init__(self, site, stack):
        client = stack.enter_context(site.client())
        (channel,) = client.bind(client.connect_rdma(*STEADY.place))
        self.answering = client.tree("share").open("idle").via(channel)
        deaf = site.direct(STEADY, timeout=IDLE_PATIENCE_SECONDS)
        client.bind(Connection(deaf.negotiate(), client.offer).negotiate())
        deaf.behave(answer_keepalives=False)
        watchers = ThreadPoolExecutor()
        self.deaf = watchers.submit(seconds_until_dropped, deaf)
        # Its time runs from here, so nothing may come between this and its watcher.
        mute = site.direct(STEADY, timeout=IDLE_PATIENCE_SECONDS)
        self.mute = watchers.submit(seconds_until_dropped, mute)
        for link in (deaf, mute):
            stack.callback(link.close)


@pytest.fixture(scope="session")
def site(request):
    with closing(Guest(memory_mib=1024, dma=request.config.getoption("dma"))) as guest:
        site = Site(guest)
        site.add_steady_device()
        with ExitStack() as stack:
            if any("idlers" in test.fixturenames for test in request.session.items):
                site.idlers = Idlers(site, stack)
            yield site
        site.server.unload()


@pytest.fixture
def idlers(site):
    return site.idlers


@pytest.fixture(scope="module")
def bystanders_files(site):
    """Also checks that the module's tests leave nothing behind."""
    before = site.holdings()
    with site.client(credentials=OTHER_USER) as client:
        file = client.tree("share").open("bystander")
        yield [file, file.via(*client.bind(client.connect_rdma(*STEADY.place)))]
    try:
        wait_until(lambda: site.holdings() <= before)
    finally:
        assert site.holdings() - before == set()


@pytest.fixture
def bystander(bystanders_files):
    """Another user, who must still be served over TCP and RDMA after the test."""
    yield
    for file in bystanders_files:
        round_trip(file, 100)


def connector(make_transport):
    with ExitStack() as stack:
        yield lambda offer=None: stack.enter_context(Connection(make_transport(), offer))


@pytest.fixture
def connect_tcp(site):
    yield from connector(lambda: Tcp(site.guest.address))


@pytest.fixture(params=["tcp", "rdma"])
def connect(site, request):
    """Makes connections, on which SMB2 is still to be negotiated, over each transport in turn."""
    if request.param == "tcp":
        yield from connector(lambda: Tcp(site.guest.address))
    else:
        yield from connector(lambda: site.direct(ROCE).negotiate())
