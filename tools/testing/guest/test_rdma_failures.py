# SPDX-License-Identifier: GPL-2.0
"""What the log and `rsmbctl rdma` say of a connection that fails."""

import os
import time
from datetime import UTC, datetime

import pytest

from winclient import Disconnected, Protection, requests
from winclient.direct import ROCE_PORT
from winclient.placement import DESCRIPTOR, Scattered
from windows_site import Device, round_trip, wait_until

LOG_WINDOW_SECONDS = 5
RECORDS_KEPT = 64
# No connection of another test can end on this one.
OWN = Device("rxe-own", "own0", "198.18.120.1", ROCE_PORT)


class Failures:
    """Those on `OWN` since this was made."""

    def __init__(self, site):
        self.site = site
        self.start = site.server.counters()["rdma_failures"]
        self.count_before = self.port()["failures"]

    def port(self):
        return next(it for it in self.site.report("rdma")["ports"] if it["device"] == OWN.name)

    def count(self):
        return self.port()["failures"] - self.count_before

    def records(self):
        records = self.site.report("rdma")["failures"]
        return [it for it in records if it["device"] == OWN.name and it["number"] > self.start]

    def await_only(self):
        wait_until(self.records)
        (record,) = self.records()
        return record


@pytest.fixture(scope="module")
def own_device(site):
    site.fabric.add_device(OWN.name, OWN.interface, OWN.address)
    site.await_reason(OWN, "ready")
    yield
    site.guest.run(f"rdma link delete {OWN.name}; ip link delete {OWN.interface}")
    site.await_reason(OWN, None)


@pytest.fixture
def failures(site, own_device):
    return Failures(site)


def break_negotiation(site):
    link = site.direct(OWN)
    link.send_raw(b"short")
    with pytest.raises(Disconnected):
        link.receive()
    link.close()


def test_a_failed_transfer_is_logged_once_and_explained(site, failures):
    time.sleep(LOG_WINDOW_SECONDS)
    site.guest.run("echo lab: a bad key follows >/dev/kmsg")
    with site.placement(OWN, Protection.PLAIN) as placement:
        file = placement.file
        file.write(os.urandom(9000))
        buffer = Scattered(placement.link, [9000], None)
        address, token, length = DESCRIPTOR.unpack(buffer.descriptors())
        info = DESCRIPTOR.pack(address, token ^ 1 << 12, length)
        with pytest.raises(Disconnected):
            file.tree.call(requests.read(file.id, length, 0, placement.mode, info))
        record = failures.await_only()
    expected = {"kind": "completion", "cause": "remote access error", "started": True}
    assert record.items() >= {**expected, "vendor_code": 0, "device_port": 1}.items()
    assert record["local"] == {"address": OWN.address, "port": 445, "transport": "rdma"}
    now = datetime.fromtimestamp(int(site.guest.run("date +%s")), UTC)
    assert 0 <= (now - datetime.fromisoformat(record["time"])).total_seconds() < 600

    peer = "{address}:{port}".format(**record["peer"])
    log = site.guest.run("dmesg --notime").rpartition("a bad key follows")[2].splitlines()
    assert [line for line in log if line.startswith("rsmbd") and OWN.name in line] == [
        f"rsmbd: SMB Direct with {peer} on {OWN.name} port 1 failed: "
        "remote access error (vendor code 0x0)"
    ]
    text = site.guest.run("rsmbctl rdma")
    row = [record["time"], f"{OWN.name}/1", peer, "yes", "0x0", "remote", "access", "error"]
    assert row in [line.split() for line in text.splitlines()]
    assert "remote access error: the client refused access to its memory" in text


def test_an_orderly_end_is_no_failure_but_a_bad_start_is(site, failures):
    def is_connected():
        connections = site.report("status")["connections"]
        return any(it["local"]["address"] == OWN.address for it in connections)

    with site.placement(OWN) as placement:
        round_trip(placement.file, 9000)
    wait_until(lambda: not is_connected())
    break_negotiation(site)
    record = failures.await_only()
    expected = {"kind": "peer", "cause": "malformed negotiation", "started": False}
    assert record.items() >= {**expected, "vendor_code": None}.items()
    assert failures.count() == 1


def test_failures_are_counted_beyond_what_the_log_and_the_record_hold(site, failures):
    made = RECORDS_KEPT + 2
    for _ in range(made):
        break_negotiation(site)
    wait_until(lambda: failures.count() == made)
    numbers = [it["number"] for it in site.report("rdma")["failures"]]
    assert numbers == list(range(numbers[0], numbers[0] + RECORDS_KEPT))
    assert numbers[-1] >= failures.start + made
    assert "Failed connections (the latest 10 of " in site.guest.run("rsmbctl rdma")
    total = failures.port()["failures"]
    sample = f'rsmbd_rdma_port_failures_total{{device="{OWN.name}",port="1"}} {total}'
    assert sample in site.guest.run("rsmbctl metrics").splitlines()
