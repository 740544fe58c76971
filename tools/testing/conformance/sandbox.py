# SPDX-License-Identifier: GPL-2.0
"""Namespaces that stand in for a guest, so that Samba's many processes are not emulated."""

import subprocess
import tempfile

from labkit.machine import BUILD, release
from labkit.network import BRIDGE, Guest, Outcome, create_bridge, ip

ADDRESS = "198.18.0.254"
NAMESPACES = ["--mount", "--net", "--uts"]

# The lab's root is shared, so all that is written goes to /run or to a disk without a name.
PREPARE = f"""
    mount -t tmpfs tmpfs /run
    for directory in /etc /var/lib/samba /var/cache/samba /var/log; do
        mkdir -p /run/{{upper,work}}$directory
        layers=lowerdir=$directory,upperdir=/run/upper$directory,workdir=/run/work$directory
        mount -t overlay -o $layers overlay $directory
    done
    disk=$(mktemp -p /var/tmp)
    trap 'rm $disk' EXIT
    truncate -s 4G $disk
    mkfs.ext4 -q -O ea_inode -E nodiscard,lazy_itable_init,lazy_journal_init $disk
    mount -o loop,noinit_itable $disk /srv
    hostname sandbox
    ip link set lo up
    ip link set eth0 mtu 9000 up
    ip address add {ADDRESS}/24 dev eth0
"""


class Sandbox(Guest):
    """Takes scripts like a guest, on the same bridge. Its kernel and its clock are the host's."""

    def __init__(self) -> None:
        self.address = ADDRESS
        create_bridge()
        holder = ["unshare", *NAMESPACES, "sh", "-c", "echo; exec sleep infinity"]
        # As with a guest, the machine is gone when this process is.
        self.qemu = subprocess.Popen(holder, stdout=subprocess.PIPE)
        assert self.qemu.stdout
        self.qemu.stdout.readline()
        ip(f"""link add sandbox type veth peer name eth0 netns {self.qemu.pid}
            link set sandbox mtu 9000 master {BRIDGE} up""")
        self.run(PREPARE)

    def attempt(self, script: str, timeout: float = 300) -> Outcome:
        enter = ["nsenter", f"--target={self.qemu.pid}", *NAMESPACES]
        script = f"PATH+=:{BUILD}/install-{release()}/usr/sbin\n{script}"
        # A daemon would keep a pipe open.
        with tempfile.TemporaryFile() as output:
            process = subprocess.run(
                [*enter, "bash", "-e", "-o", "pipefail", "-c", 'eval "$(cat)"'],
                input=script.encode(),
                stdout=output,
                stderr=output,
                timeout=timeout,
            )
            output.seek(0)
            return Outcome(process.returncode, output.read().decode(errors="replace"))

    def log(self) -> str:
        return self.attempt("tail -n 300 /var/log/samba/log.smbd").output

    def close(self) -> None:
        ip("link delete sandbox")
        self.qemu.kill()
        self.qemu.wait()
