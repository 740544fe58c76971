# SPDX-License-Identifier: GPL-2.0
"""A guest that has joined the domain FIRM as the manual says."""

import json
import re
import shlex
import textwrap
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from administration import LOG
from control import ADD_ACCOUNTS
from controller import PASSWORD, Controller, Ticket
from firm import PREPARE, running, ticket
from harness import CONFIG_PATH, ROCE_ADDRESS, Server
from labkit.network import Guest
from winclient import Channel, Connection, Credentials, Status, StatusError, Tcp, log_on
from winclient.direct import AGENT_PORT

FIRST_ID = 2_000_000
MANUAL = Path(__file__).parents[3] / "Documentation/domain.rst"

RESTART_WINBIND = """
    pid=$(cat /run/samba/winbindd.pid 2>/dev/null) || true
    [ -z "$pid" ] || kill -KILL -- -$pid 2>/dev/null || true
    while [ -n "$pid" ] && [ -e /proc/$pid/exe ]; do sleep 0.1; done
    net cache flush
    winbindd -D </dev/null &>/dev/null
    until wbinfo -P; do sleep 0.5; done
"""


def manuals_commands() -> list[str]:
    block = re.search(r"^Joining\n=+\n.*?::\n\n(.*?)\n\n", MANUAL.read_text(), re.M | re.S)
    assert block
    return textwrap.dedent(block[1]).splitlines()


class Member(Server):
    """rsmbd as FILES in the domain FIRM. `configure` keeps what joining wrote."""

    def __init__(self, guest: Guest, firm: Controller) -> None:
        super().__init__(guest)
        self.firm = firm
        guest.run(f"winclient agent {guest.address} {AGENT_PORT} {self.fabric.clients_namespace}")
        join, share, serve, mount = manuals_commands()
        guest.run(f"{PREPARE}\nmkdir -m 1777 /srv/data")
        self.joining = guest.run(f"echo {PASSWORD} | {join} --password-stdin", 600)
        self._joined = guest.run(f"cat {CONFIG_PATH}")
        self.first_file = guest.run(f"""
            {share}
            {serve}
            PASSWD={PASSWORD} {mount},ip={ROCE_ADDRESS}
            echo hello >/mnt/first
            rsmbctl status --json
            umount /mnt
        """)

    def configure(self, options: str = "", shares: str = "") -> None:
        """The guest can be slow, so winbind gets long to answer unless `options` says otherwise."""
        patience = "" if "ipc timeout" in options else "ipc timeout = 240"
        shares = shares or "[share]\npath = /srv/share\nread only = no"
        super().configure(f"{self._joined}\n{patience}\n{textwrap.dedent(options)}", shares)

    def reset(self) -> None:
        self.guest.run("umount -alf -t cifs; rm -rf /srv/share; mkdir -m 777 /srv/share")
        self.configure()

    def ticket(self, name: str, *options: str) -> Ticket:
        return ticket(self.firm, name, *options)

    def id_of(self, account: str) -> int:
        return FIRST_ID + int(self.firm.sid_of(account).rpartition("-")[2])

    @contextmanager
    def session(self, credentials: Credentials) -> Iterator[Channel]:
        with closing(Connection(Tcp(self.address))) as connection:
            yield log_on(connection, credentials)

    def logon_status(self, credentials: Credentials) -> Status:
        try:
            with self.session(credentials):
                return Status.SUCCESS
        except StatusError as error:
            return error.status

    def failed_checks(self) -> dict[str, str]:
        outcome = self.guest.attempt("rsmbctl domain status --json 2>/dev/null", 600)
        report = json.loads(outcome.output)
        assert report["ok"] == (outcome.status == 0)
        return {it["check"]: it["detail"] for it in report["checks"] if it["ok"] is False}

    @contextmanager
    def samba(self, shares: str) -> Iterator[None]:
        """smbd in rsmbd's place, with the same winbind."""
        text = f"[global]\ninclude = /etc/samba/smb.conf\n[global]\nmap to guest = never\n{shares}"
        self.guest.run(f"""
            rsmbctl stop
            {ADD_ACCOUNTS}
            printf %s {shlex.quote(text)} >/tmp/smbd.conf
            smbd -s /tmp/smbd.conf </dev/null &>/dev/null
            until ss -Hltn | grep -q ':445 '; do sleep 0.2; done
        """)
        try:
            yield
        finally:
            self.guest.run("""
                kill -KILL -- -$(cat /run/samba/smbd.pid)
                while ss -Hltn | grep -q ':445 '; do sleep 0.2; done
            """)


@pytest.fixture(scope="module")
def joined(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Member]:
    with running(tmp_path_factory.mktemp("firm")) as firm, closing(Guest()) as guest:
        member = Member(guest, firm)
        yield member
        member.unload()


@pytest.fixture
def member(joined: Member) -> Iterator[Member]:
    """A member that serves an empty /srv/share as `share`."""
    joined.reset()
    yield joined
    print(joined.guest.run(f"tail -n 8 {LOG}"))
