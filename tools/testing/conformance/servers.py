# SPDX-License-Identifier: GPL-2.0
"""Samba and ksmbd in rsmbd's place, with what brings them closest to its defaults."""

import shlex
import textwrap

import control
from harness import OTHER_USER, PASSWORD, SHARES, USER, Server
from labkit.network import Guest

from .sandbox import Sandbox

SAMBA_GLOBAL = """
posix locking = no
persistent handles = yes
smb3 ca:max lease mask = RWH
"""

KSMBD_GLOBAL = """
vfs objects = acl_xattr streams_xattr
smb2 leases = yes
durable handles = yes
server multi channel support = yes
server signing = auto
max connections = 1024
max ip connections = 1024
"""


class Samba(control.Samba):
    """Drives smbd in a sandbox of its own."""

    def __init__(self) -> None:
        self.guest = Sandbox()
        self.address = self.guest.address
        self.guest.run(f"useradd {USER}; useradd {OTHER_USER}; mkdir -p /var/log/samba")

    def close(self) -> None:
        self.guest.run(control.STOP)
        self.guest.close()

    def configure(self, options: str = "", shares: str = SHARES) -> None:
        super().configure(SAMBA_GLOBAL + textwrap.dedent(options), shares)


class Ksmbd(Server):
    """Drives ksmbd in a guest of its own. `configure` starts it."""

    def __init__(self) -> None:
        super().__init__(Guest())
        self.guest.run(f"""
            modprobe ksmbd
            for user in {USER} {OTHER_USER}; do ksmbd.adduser -a -p {PASSWORD} $user; done
        """)

    def configure(self, options: str = "", shares: str = SHARES) -> None:
        """Starts ksmbd anew, with more global `options` and these share sections."""
        # Of two values for an option, ksmbd keeps the first.
        text = f"[global]\n{textwrap.dedent(options)}{KSMBD_GLOBAL}{textwrap.dedent(shares)}"
        self.guest.run(f"""
            if pidof -q ksmbd.mountd; then ksmbd.control -s; fi
            while ss -Hltn | grep -q ':445 '; do sleep 0.2; done
            printf %s {shlex.quote(text)} >/etc/ksmbd/ksmbd.conf
            ksmbd.mountd
            until ss -Hltn | grep -q ':445 '; do sleep 0.2; done
            sleep 1
        """)

    def close(self) -> None:
        self.guest.close()
