# SPDX-License-Identifier: GPL-2.0
"""A session outlives its channels, and `rsmbctl rdma` shows how far each client has come."""

import os
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from winclient import (
    ANONYMOUS,
    Capability,
    Dialect,
    Disconnected,
    Disposition,
    Flag,
    Logon,
    Offer,
    Placement,
    Status,
    requests,
)
from winclient.constants import KIB
from windows_site import ROCE, USER, refused, round_trip, wait_until

pytestmark = pytest.mark.usefixtures("bystander")
BLOCK = 256 * KIB


def replay(file, data, offset):
    """Repeats a write that a lost channel left unanswered (MS-SMB2 3.2.7.1)."""
    request = requests.write(file.id, data, offset).but(flags=Flag.REPLAY)
    wait_until(lambda: file.tree.call(request).status != Status.FILE_NOT_AVAILABLE)


def offers_rdma(client, device):
    return any(e.rdma for e in client.interfaces() if str(e.address) == device.address)


def test_rdma_link_delete_during_a_verified_write(site):
    device = ROCE  # siw cannot be removed while a program, such as the agent, has it open.
    with site.client() as client, ThreadPoolExecutor() as background:
        file = client.tree("share").open("failover", disposition=Disposition.OVERWRITE_IF)
        lanes = [Placement(file.via(c)) for c in client.go_direct([device.address], device.port)]
        blocks, deletion = [b""] * 8, None
        with pytest.raises(Disconnected):
            for number in range(100_000):
                slot = number % len(blocks)
                blocks[slot] = os.urandom(BLOCK)
                lanes[number % 2].write(blocks[slot], slot * BLOCK)
                if number == len(blocks):
                    deletion = background.submit(site.guest.run, f"rdma link delete {device.name}")
        try:
            client.tcp.session.channel_sequence += 1
            replay(file, blocks[slot], slot * BLOCK)
            deletion.result()
            assert file.read(len(blocks) * BLOCK) == b"".join(blocks)
            wait_until(lambda: not offers_rdma(client, device))
        finally:
            site.guest.run(device.add)
        wait_until(lambda: offers_rdma(client, device))
        for channel in client.go_direct([device.address], device.port):
            round_trip(file.via(channel), BLOCK)


def test_the_session_goes_on_without_its_first_channel(site):
    with site.client() as client:
        file = client.tree("share").open("orphan")
        first, second = client.go_direct([ROCE.address])
        file.tree.call(requests.lock(file.id, 0, 10, 0x12)).check()
        client.tcp.connection.close()
        first.connection.close()
        round_trip(file.via(second), BLOCK)
        (again,) = client.bind(client.connect_tcp())
        with refused(Status.FILE_LOCK_CONFLICT):
            file.tree.via(again).open("orphan").write(b"x")


def test_logoff_on_one_channel_ends_the_session_on_all(site):
    with site.client() as client:
        file = client.tree("share").open("logoff")
        first, second = client.go_direct([ROCE.address])
        first.log_off()
        for channel in (client.tcp, second):
            with refused(Status.USER_SESSION_DELETED):
                file.via(channel).read(1)


def test_channel_sequence_numbers(site):
    with site.placement() as placement:
        file = placement.file

        def status(request, sequence, flags=0):
            return file.tree.call(request.but(channel_sequence=sequence, flags=flags)).status

        changes = [
            requests.write(file.id, b"stale"),
            requests.set_info(file.id, requests.InfoType.FILE, 20, struct.pack("<Q", 1)),
            requests.ioctl(file.id, 0x0009_00C4, b"\1"),
        ]
        for current in (1, 0x8000, 0xFFFF, 0):
            assert status(requests.write(file.id, b"fresh"), current) == Status.SUCCESS
            for stale in ((current - 1) & 0xFFFF, current ^ 0x8000):
                for flags in (0, Flag.REPLAY):
                    refusals = {status(change, stale, flags) for change in changes}
                    assert refusals == {Status.FILE_NOT_AVAILABLE}
                assert status(requests.read(file.id, 5), stale) == Status.SUCCESS
        assert file.read(9) == b"fresh"


def test_a_replay_waits_for_the_write_of_the_old_channel(site):
    with site.placement() as placement:
        old, new = placement.file, placement.file.via(placement.tcp)
        request = requests.write(old.id, b"new").but(channel_sequence=1, flags=Flag.REPLAY)
        with site.frozen():
            stuck = old.tree.submit(requests.write(old.id, b"old"))
            with refused(Status.END_OF_FILE):
                old.read(1)
            site.guest.run("true")
            assert new.tree.call(request).status == Status.FILE_NOT_AVAILABLE
        placement.channel.wait(stuck).check()
        placement.tcp.session.channel_sequence = 1
        replay(new, b"new", 0)
        assert new.read(9) == b"new"


def progress(site, client):
    clients = site.report("rdma")["clients"]
    (entry,) = (entry for entry in clients if int(entry["session"]) == client.tcp.session.id)
    return entry["step"], entry["hint"]


def test_rsmbctl_rdma_follows_a_client_step_by_step(site):
    with site.client() as client:
        file = client.tree("share").open("steps")
        assert progress(site, client)[0] == "offered-multichannel"
        client.interfaces()
        step, hint = progress(site, client)
        assert step == "asked-interfaces" and "Get-SmbClientNetworkInterface" in hint
        client.bind(client.connect_tcp())
        assert progress(site, client)[0] == "asked-interfaces"
        binding = Logon(client.connect_rdma(*ROCE.place), USER, bind_to=client.tcp.session)
        binding.send()
        binding.receive()
        assert progress(site, client)[0] == "connected"
        channel = binding.run()
        assert progress(site, client)[0] == "bound"
        round_trip(file.via(channel), BLOCK)
        assert progress(site, client)[0] == "moved-data"


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ({"credentials": ANONYMOUS}, "guest sessions cannot bind"),
        ({"offer": Offer(dialects=[Dialect.SMB210])}, "SMB 3"),
        ({"offer": Offer(capabilities=Capability.LARGE_MTU)}, "multichannel"),
    ],
    ids=["guest", "old-dialect", "no-multichannel"],
)
def test_rsmbctl_rdma_says_why_a_client_cannot_start(site, how, words):
    with site.client(**how) as client:
        assert words.lower() in progress(site, client)[1].lower()
