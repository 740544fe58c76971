# SPDX-License-Identifier: GPL-2.0
"""The instructions that a member of a domain runs for a logon, those of winbind included."""

import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import firm
from controller import Controller
from winclient import Connection, Credentials, Tcp, Tree, log_on

from .instructions import Readings
from .meter import MeteredGuest
from .servers import SHARE, Contender

MEMBERS = ("rsmbd", "samba")
LOGONS, WARM_UP_LOGONS = 10, 2
# For the server to clean up after the last client, which counts too.
SETTLING_SECONDS = 3

# Both servers use the one winbind, and neither asks PAM.
PREPARE = rf"""
    {firm.PREPARE}
    modprobe rsmbd
    install -d -m 777 /srv/share
    mkdir -p /etc/rsmbd
    printf '[global]\nipc timeout = 240\n{SHARE}' >/etc/rsmbd/rsmbd.conf
    printf '[global]\nload printers = no\n{SHARE}' >/etc/samba/smb.conf
    {firm.JOIN}
"""


def visit(address: str, credentials: Credentials, count: int) -> None:
    """Each visit is a new connection, with a logon and a tree connect."""
    for _ in range(count):
        with closing(Connection(Tcp(address))) as connection:
            Tree.connect(log_on(connection, credentials), "share")
    time.sleep(SETTLING_SECONDS)


def rows(controller: Controller) -> dict[str, Credentials]:
    many = f"{firm.MANY_GROUPS:,} groups"
    return {
        "Kerberos": firm.ticket(controller, "ann"),
        "NTLM": firm.ntlm("ann"),
        f"Kerberos, {many}": firm.ticket(controller, "many"),
        f"NTLM, {many}": firm.ntlm("many"),
    }


def measure(contenders: list[Contender]) -> Readings:
    readings: Readings = {}
    with (
        tempfile.TemporaryDirectory() as directory,
        firm.running(Path(directory)) as controller,
        closing(MeteredGuest()) as server,
    ):
        server.run(PREPARE, 1800)
        server.load_symbols()
        for contender in (it for it in contenders if it.name in MEMBERS):
            print(f"metering logons to {contender.name}", flush=True)
            server.run(contender.start, 900)
            for row, credentials in rows(controller).items():
                visit(server.address, credentials, WARM_UP_LOGONS)
                work = partial(visit, server.address, credentials, LOGONS)
                readings.setdefault(row, {})[contender.name] = server.measure(work, LOGONS)
            server.run(contender.stop, 900)
        if fault := server.kernel_report():
            raise RuntimeError(f"a guest's kernel reported a fault:\n{fault}")
    return readings


def print_table(readings: Readings) -> None:
    print("\nInstructions for a domain's user to connect, log on, connect to a share and leave")
    print(f"{'':30}" + "".join(f"{name:>14}" for name in MEMBERS) + f"{'rsmbd/samba':>14}")
    for row, by_server in readings.items():
        counts = {name: reading.instructions for name, reading in by_server.items()}
        cells = (f"{counts[name]:14,}" if name in counts else f"{'-':>14}" for name in MEMBERS)
        line = f"{row:30}{''.join(cells)}"
        if len(counts) == len(MEMBERS):
            ratio = counts["rsmbd"] / counts["samba"]
            line += f"{ratio:14.2f}  {'met' if ratio <= 1 else 'MISSED'} 1.0"
        print(line)
