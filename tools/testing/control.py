# SPDX-License-Identifier: GPL-2.0
"""Samba in rsmbd's place, as the control for tests whose right result it also gives."""

import shlex
import textwrap

from harness import OTHER_USER, PASSWORD, SHARES, USER, Server

# What makes Samba's shares like rsmbd's default one.
GLOBAL = """[global]
load printers = no
smb ports = 445
vfs objects = acl_xattr streams_xattr
"""

ADD_ACCOUNTS = f"""
    mkdir -p /run/samba
    [ -e /run/samba/has-accounts ] || for user in {USER} {OTHER_USER}; do
        printf '%s\\n' {PASSWORD} {PASSWORD} | smbpasswd -sa $user >/dev/null
    done
    touch /run/samba/has-accounts
"""

START = """
    smbd
    until ss -Hltn | grep -q ':445 '; do sleep 0.2; done
"""

STOP = """
    if [ -e /run/samba/smbd.pid ]; then
        kill -KILL -- -$(cat /run/samba/smbd.pid) 2>/dev/null || true
        rm /run/samba/smbd.pid
        while ss -Hltn | grep -q ':445 '; do sleep 0.2; done
    fi
"""


class Samba(Server):
    """Drives smbd in the guest of `server`, which it stops. `configure` starts it."""

    def __init__(self, server: Server) -> None:
        self.guest, self.address, self.fabric = server.guest, server.address, server.fabric
        self.guest.run("rsmbctl stop")

    def configure(self, options: str = "", shares: str = SHARES) -> None:
        """Starts smbd anew, with more global `options` and these share sections."""
        text = GLOBAL + textwrap.dedent(options) + "\n" + textwrap.dedent(shares)
        write = f"printf %s {shlex.quote(text)} >/etc/samba/smb.conf"
        self.guest.run(STOP + write + ADD_ACCOUNTS + START)

    def close(self) -> None:
        self.guest.run("umount -alf -t cifs" + STOP)
