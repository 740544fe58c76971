# SPDX-License-Identifier: GPL-2.0
"""The domain FIRM with its users and groups, and what a guest needs before it can join."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from unittest.mock import patch

from controller import PASSWORD, Controller, Ticket, krb5_conf
from winclient import Credentials

FIRM_ADDRESS = "198.18.0.250"
HOST = "files.firm.example"
MANY_GROUPS = 1000
RID_WITHOUT_ID = 1_000_000_000

# What an administrator has before joining: a name, the domain's DNS and the packages.
PREPARE = f"""
    hostname files
    echo '127.0.0.1 localhost files' >/etc/hosts
    echo 'nameserver {FIRM_ADDRESS}' >/etc/resolv.conf
    sed -i -E 's/^(passwd|group):.*/& winbind/' /etc/nsswitch.conf
    mkdir -p /run/samba
"""
JOIN = f"echo {PASSWORD} | rsmbctl domain join firm.example --user Administrator --password-stdin"


def populate(firm: Controller) -> None:
    firm.database.transaction_start()
    for name in ("ann", "ben", "alice", "many", "moved", "off", "boss"):
        firm.add_user(name)
    firm.add_machine("HV1")
    firm.add_group("Editors", "ann")
    firm.add_group("Studio", "Editors")
    firm.add_group("Archive", "Studio", is_local=True)
    for number in range(MANY_GROUPS):
        firm.add_group(f"g{number}", "many")
    firm.add_group("Former", "moved", rid=RID_WITHOUT_ID)
    firm.database.add_remove_group_members("Domain Admins", ["boss"])
    firm.database.disable_account("(sAMAccountName=off)")
    firm.database.transaction_commit()


@contextmanager
def running(directory: Path) -> Iterator[Controller]:
    """Meanwhile, this process can get the domain's tickets."""
    with closing(Controller(directory, "FIRM", FIRM_ADDRESS)) as firm:
        populate(firm)
        firm.start()
        (directory / "krb5.conf").write_text(krb5_conf(firm))
        with patch.dict(os.environ, KRB5_CONFIG=f"{directory}/krb5.conf"):
            yield firm


def ntlm(name: str) -> Credentials:
    return Credentials(name if re.search(r"[\\@]", name) else rf"FIRM\{name}", PASSWORD)


def ticket(firm: Controller, name: str, *options: str) -> Ticket:
    """A ticket for the member, got with these options of kinit."""
    principal = name if "@" in name else f"{name}@{firm.realm}"
    return Ticket.get(principal, HOST, firm.directory, *options)
