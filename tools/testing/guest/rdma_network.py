# SPDX-License-Identifier: GPL-2.0
"""Links and RDMA devices that a test makes in the shared guest, and the server's view of them."""

import json
import time

from harness import PASSWORD, USER
from winclient import Credentials, WindowsClient

ADDRESS, SECOND_ADDRESS, ADDRESS6 = "198.18.110.1", "198.18.110.3", "fd00:110::1"
PEER_ADDRESS = "198.18.110.2"
GROUP = 110
LOG_MARK = "lab: new network"
PATIENCE_SECONDS = 60


class Network:
    """`port` is a veth whose other end, `far`, is in the namespace `peer`."""

    def __init__(self, server):
        self.server, self.guest = server, server.guest
        self.devices = self.guest.run(f"""
            echo {LOG_MARK} >/dev/kmsg
            ip netns add peer
            ip link add port group {GROUP} up type veth peer far netns peer
            ip -n peer link set far up
            echo /sys/class/infiniband/*
        """).split()

    def close(self):
        self.guest.run(f"""
            umount -alf -t cifs
            [ ! -e /sys/module/flawed_rdma ] || rmmod flawed_rdma
            for device in /sys/class/infiniband/*; do
                [[ " {" ".join(self.devices)} " = *" $device "* ]] ||
                    rdma link delete ${{device##*/}}
            done
            ip link delete group {GROUP}
            ip netns delete peer
        """)

    def serve_on_port(self, driver="rxe"):
        self.guest.run(f"""
            ip address add {ADDRESS}/24 dev port
            rdma link add device type {driver} netdev port
        """)
        return self.await_reason(ADDRESS, "ready")

    def add_peer_device(self):
        """Soft-RoCE in `peer`, for `transfer(from_peer=True)`."""
        self.guest.run(f"""
            ip -n peer address add {PEER_ADDRESS}/24 dev far
            nsenter --net=/run/netns/peer rdma link add client type rxe netdev far
        """)

    def report(self):
        return json.loads(self.guest.run("rsmbctl rdma --json"))

    def entry(self, address):
        return next((e for e in self.report()["addresses"] if e["address"] == address), {})

    def port(self, device):
        return next(port for port in self.report()["ports"] if port["device"] == device)

    def await_entry(self, address, **expected):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            entry = self.entry(address)
            found = {name: entry.get(name) for name in expected}
            if found == expected or time.monotonic() > deadline:
                assert found == expected
                return entry

    def await_reason(self, address, reason):
        """`None` is for an address that is gone."""
        return self.await_entry(address, reason=reason)

    def listeners(self):
        listeners = self.server.status()["listeners"]
        return {(e["address"], e["port"]) for e in listeners if e["transport"] == "rdma"}

    def offered(self):
        """The interface list that a client gets."""
        with WindowsClient(self.server.address, Credentials(USER, PASSWORD)) as client:
            return {str(entry.address): entry for entry in client.interfaces()}

    def log(self):
        """The server's lines since this network was made."""
        lines = self.guest.run("dmesg --notime").rpartition(LOG_MARK)[2].splitlines()
        return [line.removeprefix("rsmbd: ") for line in lines if line.startswith("rsmbd: ")]

    def transfer(self, address, options="rdma", from_peer=False):
        """Mounts, and copies a file there and back. Returns the outcome."""
        enter = "nsenter --net=/run/netns/peer" if from_peer else ""
        options = f"user={USER},password={PASSWORD},ip={address},nosharesock,cache=none,{options}"
        return self.guest.attempt(f"""
            mkdir -p /mnt/smb
            {enter} mount -t cifs //server/share /mnt/smb -o {options}
            trap 'umount /mnt/smb' EXIT
            head -c 70000 /dev/urandom >/tmp/data
            cp /tmp/data /mnt/smb/data
            cmp /tmp/data /srv/share/data
            cmp /tmp/data /mnt/smb/data
        """)

    def assert_serves(self, address, **how):
        outcome = self.transfer(address, **how)
        assert outcome.status == 0, outcome.output

    def assert_refuses(self, address, **how):
        assert "mount error" in self.transfer(address, **how).output
