# SPDX-License-Identifier: GPL-2.0
"""Clean Debian systems, which can be entered with chroot or booted."""

import json
import os
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from labkit.network import CommandFailed, Guest

RELEASE, VERSION = os.environ["RELEASE"], os.environ["VERSION"]
PACKAGING = Path(os.environ["PACKAGING"])
CHECKOUT = Path("/src/build/checkout")
SLOW = 1200
USER, PASSWORD = "alice", "open-sesame"
CONFIGURE = f"""
    mkdir -p /etc/rsmbd
    printf '[share]\\npath = /srv\\nread only = no\\n' >/etc/rsmbd/rsmbd.conf
    useradd {USER}
    echo {PASSWORD} | rsmbctl user add {USER} --password-stdin
"""
SOFT_ROCE = "rdma link add rxe0 type rxe netdev eth0"

# Takes the lab's commands, as a service or as PID 1.
AGENT = """#!/bin/bash
export PATH=/usr/local/sbin:/usr/sbin:/usr/bin HOME=/root
if [ $$ = 1 ]; then
    mount -t proc proc /proc
    mount -t sysfs sysfs /sys
    mount -t tmpfs tmpfs /run
    ip link set lo up
fi
mount -t tmpfs tmpfs /srv
mount --mkdir -t virtiofs exchange /exchange
exec bash /exchange/job
"""
AGENT_UNIT = "[Service]\nExecStart=/lab-agent\n[Install]\nWantedBy=multi-user.target\n"

CHROOT = """
    mount --bind "$0" "$0"
    mount --rbind /dev "$0/dev"
    mount -t proc proc "$0/proc"
    mount --mkdir --bind -o ro /src "$0/media/src"
    mount --mkdir --bind -o ro /lab/linux "$0/lab/linux"
    exec chroot "$0" env -i HOME=/root LANG=C.UTF-8 DEBIAN_FRONTEND=noninteractive \
        PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin "${@:2}" bash -e -o pipefail -c "$1"
"""
PROXIES = ("http_proxy", "https_proxy", "no_proxy")


def run(*command: str | Path) -> str:
    """Runs on the machine's network, which the tests' own namespace lacks, for apt and Cargo."""
    result = subprocess.run(
        ["nsenter", "--net=/proc/1/ns/net", *command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if result.returncode:
        raise CommandFailed(f"status {result.returncode} from {command}:\n{result.stdout[-8000:]}")
    return result.stdout


def messages(output: str) -> list[str]:
    return [line for line in output.splitlines() if line.startswith("rsmbd: ")]


def kernel_packages(release: str) -> str:
    return " ".join(f"linux-{part}-{release}" for part in ("binary-unsigned", "modules", "headers"))


def source_package(version: str) -> str:
    return f"linux-source-{'.'.join(version.split('.')[:2])}={version}"


class BootedSystem(Guest):
    """A guest that keeps what it writes to `root`."""

    def __init__(self, root: Path, image: Path, init: str) -> None:
        self.root, self.image, self.init = root, image, init
        super().__init__(cpus=1)

    def _share(self, tag: str, path: Path, cache: str) -> list[str]:
        return super()._share(tag, self.root if tag == "root" else path, cache)

    def start(self, devices: Sequence[str], cmdline: str = "", stdin: int | None = None) -> None:
        arguments = (
            "console=ttyS0 panic=-1 oops=panic mitigations=off no_timer_check cryptomgr.notests "
            f"rootfstype=virtiofs root=root rw init={self.init} systemd.mask=console-getty.service "
            "systemd.getty_auto=no systemd.default_timeout_start_sec=600"
        )
        # Of two such options, QEMU takes the later.
        super().start([*devices, "-kernel", str(self.image), "-append", arguments], cmdline, stdin)


class System:
    """Debian 13 with its stock kernel. It stays after the tests, to be looked into."""

    def __init__(self, name: str) -> None:
        self.root = PACKAGING / f"system-{name}"
        run("rm", "-rf", "--one-file-system", self.root)
        run("cp", "-a", os.environ["CLEAN_ROOT"], self.root)
        run("cp", "/etc/resolv.conf", self.root / "etc")
        run("cp", "/lab/host-certificates.crt", self.root)
        (self.root / "lab-agent").write_text(AGENT)
        (self.root / "etc/systemd/system/lab-agent.service").write_text(AGENT_UNIT)
        self.run("chmod +x /lab-agent; systemctl enable lab-agent; apt-get update")

    def run(self, script: str) -> str:
        """Runs `script` as root in a chroot, with the checkout at /media/src."""
        environment = [f"{name}={os.environ[name]}" for name in PROXIES if name in os.environ]
        environment.append("CARGO_HTTP_CAINFO=/host-certificates.crt")
        return run("unshare", "--mount", "bash", "-ec", CHROOT, self.root, script, *environment)

    def run_as(self, user: str, script: str) -> str:
        return self.run(f"runuser -u {user} -- bash -ec {shlex.quote('cd; ' + script)}")

    def install(self, packages: str) -> str:
        return self.run(f"apt-get install -y --no-install-recommends {packages}")

    @contextmanager
    def boot(self, release: str = RELEASE, image: Path | None = None) -> Iterator[Guest]:
        """Boots the installed kernel `release` into systemd, or `image` into nothing more."""
        init = "/lab-agent" if image else "/sbin/init"
        image = image or self.root / f"usr/lib/modules/{release}/vmlinuz.unsigned"
        with closing(BootedSystem(self.root, image, init)) as guest:
            yield guest
            guest.run("sync")
            assert not (report := guest.kernel_report()), report


def verify_mount(server: Guest, client: Guest) -> None:
    """Copies a file to the server and back over soft-RoCE."""
    server.run(
        f"""
        modprobe -q rdma_rxe || true
        {SOFT_ROCE}
        """,
        SLOW,
    )
    mount = f"mount -t cifs //{server.address}/share /mnt -o rdma,user={USER},password={PASSWORD}"
    digest = client.run(
        f"""
        head -c 4M /dev/urandom >/tmp/file
        # The server listens on a new device a moment after it appears.
        for attempt in 1 2 3 4 5; do {mount} >/dev/null 2>&1 && break; sleep 2; done
        mountpoint -q /mnt || {mount}
        cp /tmp/file /mnt
        umount /mnt
        {mount}
        cmp /tmp/file /mnt/file
        umount /mnt
        sha256sum </tmp/file
        """,
        SLOW,
    )
    assert server.run("sha256sum </srv/file") == digest
    counters = json.loads(server.run("rsmbctl status --json"))["counters"]
    assert counters["write_bytes_rdma_placed"] >= 4 << 20
