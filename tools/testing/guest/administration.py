# SPDX-License-Identifier: GPL-2.0
"""What the tests of rsmbctl share."""

import shlex
import subprocess
from contextlib import ExitStack, closing, contextmanager

from harness import PASSWORD, USER
from winclient import Connection, Credentials, Offer, Status, StatusError, Tcp, log_on

LOG = "/var/log/rsmbd.log"
KERNEL_LOG_MARK = "lab: quiet from here"
# The build that runs beside the guest.
NATIVE_RSMBCTL = "/src/build/cargo/debug/rsmbctl"
NO_LOGON_SERVERS, ACCOUNT_DISABLED = Status(0xC000_005E), Status(0xC000_0072)


@contextmanager
def session(server, user=USER, password=PASSWORD, address=None):
    with closing(Connection(Tcp(address or server.address), Offer())) as connection:
        yield log_on(connection, Credentials(user, password))


def logon_status(server, *arguments, **options):
    try:
        with session(server, *arguments, **options):
            return Status.SUCCESS
    except StatusError as error:
        return error.status


@contextmanager
def afterwards(guest, script):
    """Undoes a change to the shared guest, whatever becomes of the test."""
    with ExitStack() as stack:
        stack.callback(guest.run, script)
        yield


@contextmanager
def logging_nothing(guest):
    """The server must write nothing to the kernel's log meanwhile."""
    # Lines cannot be counted instead: a full log drops old ones for any new one.
    guest.run(f"echo {KERNEL_LOG_MARK} >/dev/kmsg")
    yield
    _, mark, since = guest.run("dmesg --notime").rpartition(KERNEL_LOG_MARK)
    assert mark and "rsmbd" not in since, since


def failure(guest, script):
    """The output of a script that must fail."""
    outcome = guest.attempt(script)
    assert outcome.status != 0, outcome.output
    return outcome.output


def run(*command, **options):
    """Runs a client beside the guest, and returns all that it printed."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, text=True, timeout=300, **pipes, **options).stdout


def rpcclient(server, commands, user=f"{USER}%{PASSWORD}"):
    return run("rpcclient", server.address, "-U", user, "-c", commands)


def listed_shares(server, user=f"{USER}%{PASSWORD}"):
    lines = run("smbclient", "-g", "-L", server.address, "-U", user).splitlines()
    return dict(line.split("|")[1:] for line in lines if line.startswith("Disk|"))


def import_samba(guest, name, differences, script="", edit=""):
    """Imports fixtures/configs/NAME.conf, after sed's `edit` and `script`. The report must have one
    warning for each of `differences`, and no other."""
    guest.run(f"""
        for file in /src/tools/testing/guest/fixtures/configs/{name}*.conf; do
            sed {shlex.quote(edit)} $file >/etc/samba/${{file##*/}}
        done
        mv /etc/samba/{name}.conf /etc/samba/smb.conf
        {script}
    """)
    report = guest.run("rsmbctl import samba --force")
    warnings = [line for line in report.splitlines() if ": warning: " in line]
    named = [it for line in warnings for it in differences if it in line]
    assert sorted(named) == sorted(differences) and len(warnings) == len(named), report
    assert "left out [" not in report, report


def build_of_another_version(guest, version):
    """The guest's directory with a module and a helper that say 9.y.z for `version` x.y.z."""
    other = guest.exchange / "other"
    other.mkdir(exist_ok=True)
    for name in ("rsmbd.ko", "sbin/rsmbctl"):
        built = next((guest.exchange / "install").rglob(name))
        copy = other / built.name
        copy.write_bytes(built.read_bytes().replace(version.encode(), f"9{version[1:]}".encode()))
        copy.chmod(0o755)
    return "/exchange/other"
