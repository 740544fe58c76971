# SPDX-License-Identifier: GPL-2.0
"""Samba's Active Directory controller, beside the guests on their bridge, and tickets from it."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import gssapi
import gssapi.raw
from samba import dsdb
from samba.auth import system_session
from samba.dcerpc.security import dom_sid
from samba.ndr import ndr_pack
from samba.param import LoadParm
from samba.samdb import SamDB

from labkit.network import BRIDGE, create_bridge, ip
from winclient import Credentials

PASSWORD = "Open-sesame-1"
START_SECONDS = 120
DOMAIN_LOCAL_GROUP = 0x8000_0004 - (1 << 32)
PORTS = (53, 88, 135, 389, 445)
SPNEGO = gssapi.OID.from_int_seq("1.3.6.1.5.5.2")
SESSION_KEY = gssapi.OID.from_int_seq("1.2.840.113554.1.2.2.5.5")

# It gets its own name, name server and state, and whatever it starts ends with it.
ISOLATED = ["unshare", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
ISOLATE = """
    hostname {host}
    echo 'nameserver {address}' >{directory}/resolv.conf
    mount --bind {directory}/resolv.conf /etc/resolv.conf
    for private in /run /var/log /var/lib/samba /var/cache/samba; do
        mount -t tmpfs tmpfs $private
    done
    mkdir /run/samba
    exec "$@"
"""


class Controller:
    """The one controller of the domain `name`.example."""

    def __init__(self, directory: Path, name: str, address: str) -> None:
        self.directory, self.name, self.address = directory, name, address
        self.realm, self.host = f"{name}.EXAMPLE", f"dc-{name.lower()}"
        self.config = directory / "etc/smb.conf"
        self._process: subprocess.Popen[bytes] | None = None
        create_bridge()
        ip(f"address add {address}/24 dev {BRIDGE}")
        options = [
            f"interfaces={address}",
            "bind interfaces only=yes",
            f"ncalrpc dir={directory}/rpc",
            "server services=-nbt -dnsupdate -ntp_signd -drepl -kcc",
            f"log file={directory}/log",
            "old password allowed period=0",
        ]
        self._run(
            *("samba-tool", "domain", "provision", f"--targetdir={directory}", "--server-role=dc"),
            *(f"--realm={self.realm}", f"--domain={name}", f"--adminpass={PASSWORD}"),
            *(f"--host-name={self.host}", f"--host-ip={address}"),
            *(f"--option={option}" for option in options),
        )
        settings = LoadParm()
        settings.load(str(self.config))
        # Loading sets this, and every later smbclient would take the controller's options.
        os.unsetenv("SMB_CONF_PATH")
        self.database = SamDB(
            f"{directory}/private/sam.ldb", settings, session_info=system_session()
        )
        self.sid = self.database.get_domain_sid()

    def _isolated(self, *command: str) -> list[str]:
        return [*ISOLATED, "bash", "-ec", ISOLATE.format(**vars(self)), "controller", *command]

    def _run(self, *command: str) -> str:
        done = subprocess.run(self._isolated(*command), capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr[-2000:]
        return done.stdout

    def start(self, forwarder: str = "") -> None:
        """Starts it anew. It asks the name server `forwarder` about other domains."""
        self.stop()
        command = self._isolated("samba", "-s", str(self.config), "--foreground", "-M", "single")
        command.append(f"--option=dns forwarder={forwarder}")
        quiet = subprocess.DEVNULL
        self._process = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet)
        deadline = time.monotonic() + START_SECONDS
        for port in PORTS:
            while not self._listens(port):
                is_starting = self._process.poll() is None and time.monotonic() < deadline
                assert is_starting, (self.directory / "log").read_text()
                time.sleep(0.2)

    def _listens(self, port: int) -> bool:
        with suppress(OSError), socket.create_connection((self.address, port), timeout=1):
            return True
        return False

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        while any(map(self._listens, PORTS)):
            time.sleep(0.1)

    def close(self) -> None:
        self.stop()
        ip(f"address del {self.address}/24 dev {BRIDGE}")

    @contextmanager
    def away(self) -> Iterator[None]:
        """Meanwhile, packets to it are lost."""
        ip(f"address del {self.address}/24 dev {BRIDGE}")
        try:
            yield
        finally:
            ip(f"address add {self.address}/24 dev {BRIDGE}")

    def trust(self, other: "Controller") -> None:
        """Makes the two forests trust each other."""
        self._run(
            *("samba-tool", "domain", "trust", "create", other.realm, "-s", str(self.config)),
            *("--type=forest", "--direction=both", "--create-location=both", "--skip-validation"),
            f"--user=Administrator@{other.realm}%{PASSWORD}",
        )

    def dn(self, name: str) -> str:
        return f"CN={name},CN=Users,{self.database.domain_dn()}"

    def add_user(self, name: str) -> None:
        self.database.newuser(name, PASSWORD)

    def add_machine(self, name: str) -> None:
        self.database.newcomputer(name)
        self.set_password(f"{name}$")

    def set_password(self, account: str) -> None:
        self.database.setpassword(f"(sAMAccountName={account})", PASSWORD)

    def add_group(self, name: str, *members: str, rid: int = 0, is_local: bool = False) -> None:
        """The SID of a domain-local group has a place of its own in a PAC."""
        group = {"dn": self.dn(name), "objectClass": "group", "sAMAccountName": name}
        sid = {"objectSid": ndr_pack(dom_sid(f"{self.sid}-{rid}"))} if rid else {}
        listed = {"member": [self.dn(member) for member in members]}
        scope = {"groupType": str(DOMAIN_LOCAL_GROUP)} if is_local else {}
        self.database.add({**group, **sid, **listed, **scope}, ["relax:0"] if rid else [])

    @contextmanager
    def issuing_no_pac(self, account: str) -> Iterator[None]:
        """Meanwhile, tickets for the services of `account` have none."""
        which, flag = f"(sAMAccountName={account})", dsdb.UF_NO_AUTH_DATA_REQUIRED
        self.database.toggle_userAccountFlags(which, flag, on=True)
        try:
            yield
        finally:
            self.database.toggle_userAccountFlags(which, flag, on=False)

    def has(self, account: str) -> bool:
        return bool(self.database.search(expression=f"(sAMAccountName={account})", attrs=[]))

    def sid_of(self, account: str) -> str:
        [found] = self.database.search(
            expression=f"(sAMAccountName={account})", attrs=["objectSid"]
        )
        return str(self.database.schema_format_value("objectSid", found["objectSid"][0]), "ascii")


def krb5_conf(*controllers: Controller) -> str:
    realms = "".join(f"{it.realm} = {{\nkdc = {it.address}\n}}\n" for it in controllers)
    hosts = "".join(f".{it.realm.lower()} = {it.realm}\n" for it in controllers)
    defaults = 'dns_canonicalize_hostname = false\ndns_lookup_kdc = false\nqualify_shortname = ""\n'
    return f"[libdefaults]\n{defaults}[realms]\n{realms}[domain_realm]\n{hosts}"


class Kerberos:
    """One authentication with the tickets in `cache`."""

    def __init__(self, cache: str, host: str) -> None:
        store = {"ccache": cache}
        credentials = gssapi.Credentials(usage="initiate", mechs=[SPNEGO], store=store)
        target = gssapi.Name(f"cifs@{host}", gssapi.NameType.hostbased_service)
        self._context = gssapi.SecurityContext(name=target, creds=credentials, mech=SPNEGO)

    def step(self, token: bytes | None = None) -> bytes | None:
        reply: bytes | None = self._context.step(token)
        return reply

    @property
    def session_key(self) -> bytes:
        return bytes(gssapi.raw.inquire_sec_context_by_oid(self._context, SESSION_KEY)[0][:16])


@dataclass(frozen=True)
class Ticket(Credentials):
    cache: str
    host: str

    @classmethod
    def get(cls, principal: str, host: str, directory: Path, *options: str) -> "Ticket":
        cache = f"FILE:{directory}/{principal}-{time.monotonic_ns()}"
        # The KDC gives no ticket for one that is about to expire, so a short one is got directly.
        commands = [["kinit", *options, principal], ["kvno", "-S", "cifs", host]]
        if "-l" in options:
            commands = [["kinit", *options, "-S", f"cifs/{host}", principal]]
        for command in commands:
            command[1:1] = ["-c", cache]
            done = subprocess.run(command, input=PASSWORD, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
        return cls(principal, PASSWORD, cache, host)

    def mechanism(self) -> Kerberos:
        return Kerberos(self.cache, self.host)
