# SPDX-License-Identifier: GPL-2.0
"""Guests on a bridge in the lab's own network namespace, which take commands over it."""

import itertools
import shlex
import socket
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from .machine import Dma, Machine

BRIDGE = "lab0"
AGENT_PORT = 7000
BOOT_SECONDS = 300
# RFC 2544 and RFC 4193 ranges. The namespace has no route to anywhere else.
HOST_ADDRESS = "198.18.0.1"
HOST_ADDRESS6 = "fd00:18::1"
STATUS_MARK = "\n\0status "

BUSY_TASKS = r"""
ps -eLo tid=,state=,time=,comm= | while read -r task state rest; do
    case $state in D | R) echo "$task $state $rest"; cat /proc/$task/stack || true ;; esac
done
"""

AGENT_UNIT = f"""
[Service]
ExecStart=/run/agent {AGENT_PORT}
Environment=HOME=/root LANG=C.UTF-8
[Install]
WantedBy=multi-user.target
"""
# Each would take an emulated guest many seconds, or wait for a terminal.
LEFT_OUT_UNITS = (
    "ldconfig systemd-udev-trigger systemd-hwdb-update systemd-firstboot systemd-logind "
    "getty.target"
)

_numbers = itertools.count(2)


def ip(commands: str) -> None:
    subprocess.run(["ip", "-batch", "-"], input=commands, text=True, check=True)


def create_bridge() -> None:
    names = {name for _, name in socket.if_nameindex()}
    if BRIDGE in names:
        return
    if any(name.startswith(("eth", "en", "wl")) for name in names):
        raise RuntimeError("guests need a network namespace of their own: use scripts/lab")
    ip(f"""link set lo up
        link add {BRIDGE} mtu 9000 type bridge
        address add {HOST_ADDRESS}/24 dev {BRIDGE}
        address add {HOST_ADDRESS6}/64 dev {BRIDGE} nodad
        link set {BRIDGE} up""")


@dataclass
class Outcome:
    status: int
    output: str


class CommandFailed(Exception):
    pass


class Guest(Machine):
    """A running guest with eth0 at `address` and `address6`. QEMU also gets `devices`."""

    def __init__(
        self,
        cpus: int | None = None,
        memory_mib: int | None = None,
        cmdline: str = "",
        dma: Dma | None = None,
        devices: Sequence[str] = (),
    ) -> None:
        number = next(_numbers)
        self.address, self.address6 = f"198.18.0.{number}", f"fd00:18::{number}"
        job = f"""
            modprobe virtio_net
            ip link set eth0 mtu 9000 up
            ip address add {self.address}/24 dev eth0
            ip address add {self.address6}/64 dev eth0 nodad
            cp /exchange/install/agent /run/agent
            /run/agent {AGENT_PORT}
        """
        super().__init__(job, cpus, memory_mib, dma)
        create_bridge()
        tap = f"tap{number}"
        ip(f"tuntap add {tap} mode tap\nlink set {tap} mtu 9000 master {BRIDGE} up")
        nic = [
            *("-netdev", f"tap,id=net,ifname={tap},script=no,downscript=no"),
            *("-device", f"virtio-net-pci,netdev=net,romfile=,mac=52:54:00:00:00:{number:02x}"),
        ]
        self._hardware = [*nic, *devices], cmdline
        try:
            self.power_on()
        except BaseException:
            self.close()
            raise

    def power_on(self) -> None:
        self.start(*self._hardware, stdin=subprocess.DEVNULL)
        self._await_agent()

    def _await_agent(self) -> None:
        deadline = time.monotonic() + BOOT_SECONDS
        while self.qemu.poll() is None and time.monotonic() < deadline:
            try:
                socket.create_connection((self.address, AGENT_PORT), timeout=0.5).close()
                return
            except OSError:
                time.sleep(0.2)
        raise RuntimeError(f"the guest did not come up:\n{self.log()[-4000:]}")

    def boot_systemd(self, units: str) -> None:
        """Hands the guest over to systemd, with only these `units` and the agent enabled."""
        self.run(f"""
            rm -r /etc/systemd/system/*.wants
            printf %s {shlex.quote(AGENT_UNIT)} >/etc/systemd/system/lab-agent.service
            systemctl --quiet enable lab-agent {units}
            systemctl --quiet mask {LEFT_OUT_UNITS}
            echo 'DefaultTimeoutStartSec={BOOT_SECONDS}' >>/etc/systemd/system.conf
            touch /run/boot-systemd
        """)
        self.run("""
            listener=$(pgrep --oldest --exact agent)
            kill $listener
            while [ -e /proc/$listener ]; do sleep 0.1; done
        """)
        self._await_agent()
        self.run("systemctl is-system-running --wait || true", BOOT_SECONDS)

    def attempt(self, script: str, timeout: float = 300) -> Outcome:
        """Runs `script` with `bash -e -o pipefail` as root."""
        if outcome := self._ask(script, timeout):
            return outcome
        log = self.log()[-3000:]
        raise CommandFailed(f"no answer from the guest to:\n{script}\n{log}\n{self._busy_tasks()}")

    def _busy_tasks(self) -> str:
        with suppress(OSError):
            if outcome := self._ask(BUSY_TASKS, 20):
                return outcome.output
        return "nor does it list its tasks"

    def _ask(self, script: str, timeout: float) -> Outcome | None:
        deadline = time.monotonic() + timeout
        received = b""
        with socket.create_connection((self.address, AGENT_PORT), timeout=30) as agent:
            agent.sendall(script.encode())
            agent.shutdown(socket.SHUT_WR)
            agent.settimeout(1)
            while self.qemu.poll() is None and time.monotonic() < deadline:
                try:
                    chunk = agent.recv(1 << 16)
                except TimeoutError:
                    continue
                received += chunk
                output, mark, status = received.decode(errors="replace").rpartition(STATUS_MARK)
                if mark and status:
                    return Outcome(int(status), output)
                if not chunk:
                    break
        return None

    def run(self, script: str, timeout: float = 300) -> str:
        """Like `attempt`, but returns the output and raises unless the script succeeds."""
        outcome = self.attempt(script, timeout)
        if outcome.status:
            raise CommandFailed(f"status {outcome.status} from:\n{script}\n{outcome.output}")
        return outcome.output
