# SPDX-License-Identifier: GPL-2.0
"""`rsmbctl rdma test`: it passes where RDMA works, and names the step where it does not."""

import json
import re
import textwrap

import pytest

import harness
from harness import ROCE_ADDRESS, ROCE_ADDRESS6
from rdma_network import ADDRESS, PEER_ADDRESS, SECOND_ADDRESS
from rdma_probe import Probe
from winclient.constants import KIB, MIB

IN_PEER = "nsenter --net=/run/netns/peer"
LOCAL = f"//{ROCE_ADDRESS}/share --address {ROCE_ADDRESS} --json"
SMALL = "smb2 max read = 64K\nsmb2 max write = 64K\n"
SEALED = "[sealed]\npath = /srv/share\nread only = no\nsmb encrypt = required\n"


@pytest.fixture(autouse=True)
def no_file_is_left(guest):
    guest.run("echo mine >/srv/share/users-file")
    yield
    assert guest.run("ls -A /srv/share; cat /srv/share/*").split() == ["users-file", "mine"]


@pytest.fixture
def small(server):
    """Requests of 64 KiB, which an emulated machine moves quickly."""
    server.configure(SMALL, textwrap.dedent(harness.SHARES) + SEALED)


@pytest.fixture
def copy(guest):
    """rsmbctl with no program beside it."""
    guest.run("mkdir /opt/copy; ln /usr/sbin/rsmbctl /opt/copy")
    yield "/opt/copy/rsmbctl"
    guest.run("rm -r /opt/copy")


def connect_peer(network, driver):
    network.guest.run(f"""
        ip link set port mtu 9000
        ip -n peer link set far mtu 9000
        ip -n peer address add {PEER_ADDRESS}/24 dev far
        {IN_PEER} rdma link add client type {driver} netdev far
    """)
    network.serve_on_port(driver)


def test_the_default_configuration_passes_on_roce_with_a_whole_report(network, server, guest):
    connect_peer(network, "rxe")
    before = server.counters()
    probe = Probe(guest, f"//{ADDRESS}/share --json", IN_PEER)
    path, report, after = probe.passed(ADDRESS), probe.report, server.counters()

    assert (path["local"]["device"], path["local"]["address"]) == ("client", PEER_ADDRESS)
    assert (path["local"]["server_port"], path["largest_io"]) == (445, 4 * MIB)
    assert path["smb_direct"]["send_size"] == 1364 and path["negotiated"]["cipher"]
    assert path["read"]["requests_in_flight"] == 16
    for counter, rate in (
        ("write_bytes_rdma_placed", "write"),
        ("read_bytes_rdma_zero_copy", "read"),
    ):
        assert after[counter] - before[counter] > path[rate]["bytes"] + 2 * path["largest_io"]
    assert {it["result"] for it in report["steps"] if it["address"] == ADDRESS} == {"ok"}
    # The server is on networks to which the peer has no route.
    assert {it["address"] for it in report["paths"] if it["skipped"]} >= {ROCE_ADDRESS}

    client = report["client"]
    assert client["kernel"] == guest.run("uname -r").strip()
    sent = [
        next(it for it in client[when] if it["device"] == "client")["counters"]["sent_pkts"]
        for when in ("adapters_before", "adapters_after")
    ]
    assert sent[0] < sent[1]
    accounts = json.loads(guest.run("cat /etc/rsmbd/accounts.json"))
    assert not any(user["nt_hash"] in probe.output for user in accounts["users"])
    assert not re.search(r"[0-9a-fA-F]{32}|(\d+,\s+){15}", probe.output), "it looks like a key"


def test_iwarp_passes_on_its_own_port_in_plain_words(network, guest, small):
    connect_peer(network, "siw")
    probe = Probe(guest, f"//{ADDRESS}/share", IN_PEER, limits="--time-limit 1200 --duration 1")
    assert probe.status == 0, probe.output
    assert f"RDMA works from {PEER_ADDRESS} (client) to {ADDRESS}, port 5445." in probe.output
    assert len(re.findall(r"(write|read) +[\d.]+ MB/s", probe.output)) == 2


@pytest.mark.parametrize(
    ("options", "arguments", "protection"),
    [
        ("server signing = mandatory", "share", "signed"),
        ("server smb3 signing algorithms = HMAC-SHA256", "share --sign", "signed"),
        ("", "sealed", "encrypted"),
        (
            "smb encrypt = required\nserver smb3 encryption algorithms = AES-256-CCM",
            "share",
            "encrypted",
        ),
    ],
    ids=["mandatory-signing", "hmac", "encrypted-share", "encrypted-session"],
)
def test_protected_data_is_placed(server, guest, options, arguments, protection):
    server.configure(SMALL + options, textwrap.dedent(harness.SHARES) + SEALED)
    probe = Probe(guest, f"//[{ROCE_ADDRESS6}]/{arguments} --address {ROCE_ADDRESS6} --json")
    assert probe.passed(ROCE_ADDRESS6)["placed_data_protected"]
    assert probe.report["protection"] == protection
    assert ROCE_ADDRESS6 in [it["address"] for it in probe.report["local_server"]["addresses"]]


def test_a_user_who_may_lock_little_memory_gets_a_smaller_test(guest):
    def as_nobody(kib):
        user = "setpriv --reuid=65534 --regid=65534 --clear-groups"
        return Probe(guest, LOCAL, f"prlimit --memlock={kib * KIB} {user}")

    modes = guest.run("stat -c 'chmod %a %n' /dev/infiniband/*; chmod 666 /dev/infiniband/*")
    try:
        enough, too_little = as_nobody(2700), as_nobody(64)
    finally:
        guest.run(modes)
    path = enough.passed(ROCE_ADDRESS)
    assert path["short_of_locked_memory"] and path["largest_io"] < MIB
    assert "ulimit -l" in too_little.failed("connect", "too little memory")["check"]


def test_a_machine_without_a_device(guest):
    hide = "mount -t tmpfs tmpfs /dev/infiniband; mount -t tmpfs tmpfs /sys/class"
    prefix = f"""unshare --mount sh -c '{hide}; exec "$@"' sh"""
    Probe(guest, LOCAL, prefix).failed("devices", "no RDMA device")


def test_a_build_without_librdmacm_says_what_is_missing(guest, copy):
    record = Probe(guest, LOCAL, program=copy).failed("devices", "cannot run rsmbd-rdma")
    assert "librdmacm-dev" in record["check"]


def test_failures_before_rdma_are_named(guest):
    Probe(guest, f"{LOCAL} --port 446").failed("tcp", "refused")
    record = Probe(guest, LOCAL, password="not-this-one").failed("logon", "password is wrong")
    assert record["nt_status"] == "0xc000006d"
    Probe(guest, f"//{ROCE_ADDRESS}/absent --json").failed("share", "no such share")
    Probe(guest, f"//{ROCE_ADDRESS}/readonly --json").failed("create", "may not create a file")


def test_a_server_without_rdma(server, guest):
    server.configure("smb direct = no")
    Probe(guest, f"//{ROCE_ADDRESS}/share --json").failed("interfaces", "no address for RDMA")
    record = Probe(guest, LOCAL).failed("connect", "nothing accepts RDMA connections")
    assert record["rdma_error"]["event"] == "RDMA_CM_EVENT_REJECTED"


def test_a_client_on_none_of_the_rdma_networks(network, guest):
    guest.run(f"""
        ip address add {SECOND_ADDRESS}/24 dev port
        ip -n peer address add {PEER_ADDRESS}/24 dev far
    """)
    Probe(guest, f"//{SECOND_ADDRESS}/share --json", IN_PEER).failed("address", "route to any")


def test_packets_that_are_dropped_end_in_a_time_limit(network, guest):
    """The peer speaks RoCE, which the server's iWARP device does not hear."""
    guest.run(f"""
        ip -n peer address add {PEER_ADDRESS}/24 dev far
        {IN_PEER} rdma link add client type rxe netdev far
    """)
    network.serve_on_port("siw")
    probe = Probe(guest, f"//{ADDRESS}/share --json", IN_PEER, limits="--time-limit 180")
    assert "same protocol" in probe.failed("connect", "no answer within 15.0 seconds")["check"]


@pytest.mark.parametrize(
    ("step", "words"), [("write", "reached the file is wrong"), ("read", "came back is wrong")]
)
def test_damaged_data_is_found_and_its_direction_named(guest, small, copy, step, words):
    guest.run("cp /src/tools/testing/guest/faulty_adapter.py /opt/copy/rsmbd-rdma")
    record = Probe(guest, LOCAL, f"DAMAGE={step}", copy).failed(step, words)
    assert re.match(r"length \d+ at offset \d+: ", record["cause"])


def test_a_password_in_the_arguments_is_refused(guest):
    outcome = guest.attempt(f"rsmbctl rdma test //{ROCE_ADDRESS}/share --user alice%hush")
    assert outcome.status == 1 and "takes no password" in outcome.output
    assert "hush" not in outcome.output
