# SPDX-License-Identifier: GPL-2.0
"""One machine of the cluster, and the hardware that the machines share."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from applications import RDMA
from labkit.machine import Machine
from labkit.network import CommandFailed, Guest, ip

from .manual import DISKS

PATIENCE_SECONDS = 900
LINK = "cluster0"
DISK_BYTES = 4 << 30
# A guest's root is thrown away, so these stand for what a real node has on its own disk.
SETTINGS = "/etc/{passwd,group,shadow,rsmbd,corosync} /srv/{machines,databases}"
# Of the system's own services, a node needs only the journal and D-Bus. The rest double its boot.
LEAN_BOOT = """
    cd /usr/lib/systemd
    rm -r system-generators system/{sysinit,sockets,timers,multi-user}.target.wants /var/log/journal
    rm -r /etc/init.d
    mkdir system/sysinit.target.wants /run/{lock,resource-agents}
    ln -s ../systemd-journald.service system/sysinit.target.wants
    echo PCMK_logfile=none >>/etc/default/pacemaker
"""
# An emulated guest on a busy host takes most of a second to start sleep(1).
NAP = "exec 9<> <(:); nap() { read -rt $1 -u 9 || true; }"
PATIENT_START = f"""
[Service]
ExecStartPost=/src/tools/testing/cluster/patient_start
TimeoutStartSec={PATIENCE_SECONDS}
"""


@contextmanager
def shared_hardware() -> Iterator[list[str]]:
    """Makes the switch of the cluster's link, and gives QEMU's arguments for the disks."""
    with ExitStack() as stack:
        ip(f"link add {LINK} up type bridge")
        stack.callback(ip, f"link delete {LINK}")
        arguments = []
        for name in DISKS:
            disk = stack.enter_context(tempfile.TemporaryFile(dir="/var/tmp"))
            disk.truncate(DISK_BYTES)
            path = f"/proc/{os.getpid()}/fd/{disk.fileno()}"
            options = "format=raw,if=none,cache=unsafe,discard=unmap,file.locking=off"
            arguments += ["-drive", f"id={name},file={path},{options}"]
            arguments += ["-device", f"virtio-blk-pci,drive={name},serial={name}"]
        yield arguments


class Node(Guest):
    """A guest with the shared disks, soft-RoCE on eth0, and the cluster's link on eth1."""

    def __init__(self, number: int, name: str, disks: list[str]) -> None:
        self.number, self.name = number, name
        self.controller = f"10.0.1.{number}"
        self._tap = f"{LINK}-{name}"
        ip(f"tuntap add {self._tap} mode tap\nlink set {self._tap} master {LINK} up")
        link = [
            *("-netdev", f"tap,id=link,ifname={self._tap},script=no,downscript=no"),
            *("-device", f"virtio-net-pci,netdev=link,romfile=,mac=52:54:00:00:01:{number:02x}"),
        ]
        # The emulator translates a program anew for each address at which it is loaded.
        # khugepaged has the lowest priority, and stalls RCU when a busy CPU preempts it.
        super().__init__(1, 1024, "norandmaps transparent_hugepage=never", devices=[*link, *disks])

    @property
    def is_on(self) -> bool:
        return self in Machine.running

    def start_systemd(self, units: str = "") -> None:
        self.run(f"""
            echo {self.name} >/etc/hostname
            echo 127.0.1.1 {self.name} >>/etc/hosts
            ip address add 10.0.0.{self.number}/24 dev eth1
            ip link set eth1 up
            {RDMA}
            mkdir -p /dev/disk/by-id
            for disk in vda vdb vdc; do
                serial=$(</sys/block/$disk/serial)
                [ -z "$serial" ] || ln -s /dev/$disk /dev/disk/by-id/$serial
            done
            # As the resource agents' package does it outside the lab.
            ln -sf gawk /usr/bin/awk
            {LEAN_BOOT}
            cp /src/tools/rsmbctl/rsmbd.service /usr/lib/systemd/system
            cp /src/tools/testing/cluster/fence_lab /usr/sbin
            mkdir /etc/systemd/system/pacemaker.service.d
            echo '{PATIENT_START}' >/etc/systemd/system/pacemaker.service.d/lab.conf
            [ ! -e /exchange/settings ] || tar -xPf /exchange/settings
        """)
        self.boot_systemd(units)

    def save_settings(self) -> None:
        self.run(f"tar -cPf /exchange/settings {SETTINGS}")

    def boot_again(self) -> None:
        """Returns when it has joined the cluster."""
        ip(f"link set {self._tap} master {LINK}")
        self.power_on()
        self.start_systemd("rsmbd corosync pacemaker")
        self.await_joining()

    def cut_link(self) -> None:
        """Until it boots again. Clients, the disks and the power switch still reach it."""
        ip(f"link set {self._tap} nomaster")

    def await_joining(self) -> None:
        """This and `await_group` start few programs, which would take the CPU from the cluster."""
        script = """
            exec 3< <(exec journalctl --follow --no-tail --output=cat --unit=pacemaker)
            grep -m1 -E -e '-> S_(NOT_DC|IDLE)|Shutting down Pacemaker' <&3
            kill $!
        """
        if "Shutting down" in self.run(script, PATIENCE_SECONDS):
            raise RuntimeError(f"Pacemaker has given up on {self.name}")

    def await_group(self, group: str) -> None:
        script = f"""
            {NAP}
            until [ -e /run/resource-agents/rsmbd-group-{group} ]; do nap 1; done
        """
        self.run(script, PATIENCE_SECONDS)

    def serves(self, group: str) -> bool:
        outcome = self.attempt(f"rsmbctl cluster check {group}")
        if outcome.status not in (0, 3):
            raise CommandFailed(outcome.output)
        return outcome.status == 0

    def journal(self) -> str:
        if not self.is_on:
            return "It is off."
        try:
            return self.attempt("journalctl --no-pager --no-hostname -n 80", 60).output
        except (CommandFailed, OSError):
            return self.log()[-4000:]

    def close(self) -> None:
        super().close()
        ip(f"link delete {self._tap}")
