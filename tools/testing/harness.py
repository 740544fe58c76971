# SPDX-License-Identifier: GPL-2.0
"""rsmbd in a guest, with the accounts, disk and RDMA devices that most tests want."""

import json
import re
import shlex
import subprocess
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fabric import Fabric, RealDmaFabric
from labkit.network import Guest
from winclient import Credentials, Offer, Protection, WindowsClient

USER, OTHER_USER, PASSWORD = "alice", "bob", "open-sesame"
# Inside the guest, on interfaces with soft-RoCE and soft-iWARP.
ROCE_ADDRESS, ROCE_ADDRESS6 = "198.18.100.1", "fd00:100::1"
IWARP_ADDRESS, IWARP_ADDRESS6 = "198.18.101.1", "fd00:101::1"
CONFIG_PATH = "/etc/rsmbd/rsmbd.conf"
GLOBAL = "[global]\n"
SHARES = """
    [share]
    path = /srv/share
    read only = no
    [readonly]
    path = /srv/share
"""

PREPARE = f"""
    # Only UNLOAD needs kmemleak's scans, which are slow.
    echo scan=off 2>/dev/null >/sys/kernel/debug/kmemleak || true
    modprobe -a rsmbd dummy ext4 loop rdma_ucm cifs
    insmod /usr/lib/late_gid.ko
    mkfs.ext4 -q -O ea_inode -E nodiscard,lazy_itable_init,lazy_journal_init /dev/vda
    mount -o noinit_itable /dev/vda /srv
    for user in {USER} {OTHER_USER}; do
        useradd $user
        echo {PASSWORD} | rsmbctl user add $user --password-stdin
    done
"""

# kmemleak names an object that is 5 seconds old, and unchanged since the scan before.
UNLOAD = """
    leaks() {
        local file=/sys/kernel/debug/kmemleak
        [ -e $file ] && ! grep -q kmemleak=off /proc/cmdline || return 0
        sleep 5; echo scan >$file; echo scan >$file; cat $file
    }
    umount -alf -t cifs
    rsmbctl stop &>/dev/null || true
    leaks
    rmmod rsmbd
    leaks
"""


class Server:
    """Drives rsmbd in `guest`, whose scratch disk becomes ext4 at /srv."""

    def __init__(self, guest: Guest) -> None:
        self.guest = guest
        self.address = guest.address
        guest.run(PREPARE)
        self.fabric = RealDmaFabric(guest) if guest.dma else Fabric(guest)
        self.fabric.add_device("rxe0", "roce0", ROCE_ADDRESS, ROCE_ADDRESS6)
        self.fabric.add_device("siw0", "iwarp0", IWARP_ADDRESS, IWARP_ADDRESS6)
        self.fabric.assert_in_force("rxe0")

    def configure(self, options: str = "", shares: str = SHARES) -> None:
        """Starts or reloads the server, with more global `options` and these share sections."""
        text = GLOBAL + textwrap.dedent(options) + "\n" + textwrap.dedent(shares)
        self.guest.run(f"""
            printf %s {shlex.quote(text)} >{CONFIG_PATH}
            rsmbctl reload 2>/dev/null || rsmbctl serve --detach
        """)

    def reset(self) -> None:
        """Leaves it running on the default configuration, with /srv/share empty."""
        text = GLOBAL + "\n" + textwrap.dedent(SHARES)
        self.guest.run(f"""
            [[ $(</proc/mounts) != *" cifs "* ]] || umount -alf -t cifs
            [ ! -e /srv/share/.rsmbd-handles ] || chattr -i /srv/share/.rsmbd-handles
            rm -rf /srv/share
            mkdir -m 777 /srv/share
            config={shlex.quote(text)}
            IFS= read -rd '' current 2>/dev/null <{CONFIG_PATH} || true
            if [ "$current" != "$config" ]; then
                printf %s "$config" >{CONFIG_PATH}
                rsmbctl stop 2>/dev/null || true
                rsmbctl serve --detach
            elif ! pidof -q rsmbctl; then
                rsmbctl serve --detach
            fi
        """)

    def unload(self) -> None:
        """Fails on a kernel report, or on a leak where the kernel can tell."""
        leaks = re.split(r"(?=unreferenced object)", self.guest.run(UNLOAD, timeout=900))
        # Linux's client, in the same guest, has leaks of its own.
        ours = "".join(it for it in leaks if not re.search(r" (cifs|smbdirect)_\w+\+0x", it))
        if fault := ours or self.guest.kernel_report():
            raise RuntimeError(fault)

    def status(self) -> Any:
        return json.loads(self.guest.run("rsmbctl status --json"))

    def counters(self) -> dict[str, int]:
        return dict(self.status()["counters"])

    @contextmanager
    def counting_a_refusal(self) -> Iterator[None]:
        """What happens inside must run into one limit."""
        before = self.counters()["limit_refusals"]
        yield
        assert self.counters()["limit_refusals"] == before + 1

    def client(
        self, protection: Protection = Protection.SIGNED, offer: Offer | None = None
    ) -> WindowsClient:
        return WindowsClient(self.address, Credentials(USER, PASSWORD), protection, offer)

    def torture(self, share: str, suite: str, **options: str) -> dict[str, str]:
        """Runs a suite of smbtorture. Each test's result is "success", or what went wrong."""
        command = ["smbtorture", f"//{self.address}/{share}", suite, "-U", f"{USER}%{PASSWORD}"]
        command += [f"--option=torture:{name}={value}" for name, value in options.items()]
        output = subprocess.run(
            [*command, "--basedir=/tmp"], capture_output=True, text=True, errors="replace"
        ).stdout
        verdicts = r"^(success|failure|error|skip): (.*?)(?: \[\n((?s:.*?))\n\])?$"
        return {test: why or verdict for verdict, test, why in re.findall(verdicts, output, re.M)}

    def smbclient(
        self, commands: str, *options: str, share: str = "share", user: str = f"{USER}%{PASSWORD}"
    ) -> subprocess.CompletedProcess[str]:
        """Runs smbclient beside the guest. Its errors are in `stdout`."""
        return subprocess.run(
            ["smbclient", f"//{self.address}/{share}", "-U", user, *options, "-c", commands],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=300,
        )

    @contextmanager
    def mount(
        self,
        options: str = "",
        address: str | None = None,
        share: str = "share",
        at: str = "/mnt/smb",
    ) -> Iterator[str]:
        """Mounts with cifs.ko in the guest; by default over soft-RoCE if `options` has `rdma`."""
        address = address or (ROCE_ADDRESS if "rdma" in options.split(",") else self.address)
        options = f"user={USER},password={PASSWORD},ip={address},nosharesock,{options}"
        enter = self.fabric.enter_clients(address)
        self.guest.run(f"mkdir -p {at}; {enter} mount -t cifs //server/{share} {at} -o {options}")
        try:
            yield at
        finally:
            self.guest.attempt(f"umount {at} || umount -lf {at}")
