# SPDX-License-Identifier: GPL-2.0
"""The helper as a service: its death, its privileges, its errors and its installation."""

import subprocess
import time
from pathlib import Path

import pytest

from administration import (
    NATIVE_RSMBCTL,
    NO_LOGON_SERVERS,
    afterwards,
    build_of_another_version,
    failure,
    logon_status,
    session,
)
from harness import CONFIG_PATH, USER
from winclient import Status, Tree, requests

SOURCE = Path(__file__).parents[2] / "rsmbctl"

# Tries every operation of the family, a forged upcall and the control socket, and prints errnos.
INTRUDER = r"""
import errno, socket, struct, sys
link = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 16)
def message(family, command, flags, body=b""):
    return struct.pack("IHHIIBBxx", 20 + len(body), family, flags, 1, 0, command, 1) + body
link.send(message(16, 3, 1, struct.pack("HH8s", 10, 2, b"rsmbd")))
reply = link.recv(65536)
family = struct.unpack_from("H", reply, reply.index(b"\6\0\1\0", 20) + 4)[0]
dump = 0x300
for command, flags in [(1, 0), (2, 0), (3, 0), (4, dump), (5, dump), (6, dump), (7, 0), (10, 0)]:
    link.send(message(family, command, 5 | flags))
    print(errno.errorcode[-struct.unpack_from("i", link.recv(65536), 16)[0]])
for attempt in [
    lambda: link.sendto(message(family, 15, 1), (int(sys.argv[1]), 0)),
    lambda: socket.socket(socket.AF_UNIX).connect("/run/rsmbd/control"),
    lambda: open("/etc/rsmbd/accounts.json"),
]:
    try:
        attempt()
    except OSError as error:
        print(errno.errorcode[error.errno])
"""


def kill_helper(server, signal="KILL"):
    pid = server.status()["helper_pid"]
    server.guest.run(f"kill -{signal} {pid}; while [ -e /proc/{pid}/exe ]; do sleep 0.1; done")


def test_io_outlives_the_helper(server, guest):
    with server.mount("cache=none") as at:
        guest.run(f"""
            head -c 1M /dev/urandom >/tmp/original
            rm -f /tmp/enough /tmp/verdict; : >/tmp/rounds
            (until [ -e /tmp/enough ]; do
                cp /tmp/original {at}/copy && cmp /tmp/original {at}/copy || echo bad >>/tmp/verdict
                echo >>/tmp/rounds
            done; echo done >>/tmp/verdict) </dev/null >/dev/null 2>&1 &
        """)
        two_rounds = ": >/tmp/rounds; until [ $(wc -l </tmp/rounds) -ge 2 ]; do sleep 0.1; done"
        finish = "touch /tmp/enough; until grep -qs done /tmp/verdict; do sleep 0.1; done"
        with afterwards(guest, finish):
            guest.run(two_rounds)
            kill_helper(server)
            start = time.monotonic()
            assert logon_status(server) == NO_LOGON_SERVERS
            assert time.monotonic() - start < 20, "it waited for the upcall to time out"
            assert "no helper" in guest.run(f"{two_rounds}; rsmbctl status")
            guest.run(f"rsmbctl serve --detach; {two_rounds}")
            assert logon_status(server) == Status.SUCCESS
        assert guest.run("cat /tmp/verdict") == "done\n"


def test_a_new_helper_applies_what_changed_meanwhile(server, guest):
    with session(server) as channel:
        kept, frozen = Tree.connect(channel, "readonly"), Tree.connect(channel, "share")
        kill_helper(server)
        guest.run(f"sed -i '/read only/d' {CONFIG_PATH}; rsmbctl serve --detach")
        assert frozen.call(requests.create("f")).status == Status.NETWORK_NAME_DELETED
        kept.disconnect()


def test_an_unprivileged_process_gets_nowhere(server, guest):
    (guest.exchange / "intruder.py").write_text(INTRUDER)
    pid = server.status()["helper_pid"]
    as_user = f"setpriv --reuid {USER} --regid {USER} --clear-groups"
    output = guest.run(f"{as_user} python3 - {pid} </exchange/intruder.py")
    assert output.split() == ["EPERM"] * 9 + ["EACCES"] * 2
    for command in ["serve", "stop", "reload", "user del bob"]:
        assert "as root" in failure(guest, f"{as_user} rsmbctl {command}")
    assert logon_status(server) == Status.SUCCESS


@pytest.mark.parametrize(
    "script, cause, step",
    [
        ("rsmbctl serve", "another `rsmbctl serve` is running (pid", "rsmbctl reload"),
        ("rsmbctl serve --config /none", "/none", "--config"),
        (f"echo [new] >>{CONFIG_PATH}; rsmbctl serve --detach", "[new] has no path", "add"),
        ("rsmbctl close session 1234567", "nothing", "rsmbctl status"),
        ("rsmbctl stop; rsmbctl status", "not running", "rsmbctl serve"),
        ("rsmbctl stop; rmmod rsmbd; rsmbctl status", "not loaded", "rsmbctl serve"),
        (
            """rsmbctl stop
            socat TCP-LISTEN:445,reuseaddr /dev/null >/dev/null 2>&1 &
            trap "kill $!; wait" EXIT
            until ss -Hltn | grep ':445 '; do sleep 0.1; done
            rsmbctl serve --detach""",
            "port 445 is taken by socat (pid",
            "stop it",
        ),
    ],
    ids=["twice", "no-file", "no-path", "no-session", "stopped", "no-module", "port"],
)
def test_errors_name_the_cause_and_the_next_step(guest, script, cause, step):
    output = failure(guest, script)
    assert cause in output and step in output


def test_a_module_of_another_version_is_replaced_by_the_installed_one(server, guest):
    version = server.status()["version"]
    other = build_of_another_version(guest, version)
    said = guest.run(f"rsmbctl stop; rmmod rsmbd; insmod {other}/rsmbd.ko; rsmbctl load 2>&1")
    assert said == f"replaced version 9{version[1:]} of the module\n"
    guest.run("rsmbctl serve --detach")
    assert "it is serving; restart the server" in failure(guest, f"{other}/rsmbctl load")
    assert server.status()["version"] == version
    output = failure(guest, f"rsmbctl stop; {other}/rsmbctl serve")
    assert f"the loaded module is version {version}; install both from one release" in output


def test_installation(tmp_path):
    program = NATIVE_RSMBCTL
    variables = [f"O={tmp_path}/o", f"DESTDIR={tmp_path}", "PREFIX=/usr", f"RSMBCTL={program}"]
    subprocess.run(["make", "-s", "-C", SOURCE, *variables, "install"], check=True)
    share = tmp_path / "usr/share"
    subprocess.run([program, "check", "--config", share / "rsmbd/rsmbd.conf"], check=True)

    complete = "COMP_WORDS=(rsmbctl user pa); COMP_CWORD=2; _rsmbctl rsmbctl pa user"
    script = f". {share}/bash-completion/completions/rsmbctl; {complete}; echo $COMPREPLY"
    assert subprocess.check_output(["bash", "-c", script], text=True) == "passwd\n"

    manual = (share / "man/man8/rsmbctl.8").read_text()
    listing = subprocess.check_output([program, "--help"], text=True).split("\n\n")[2]
    commands = {line.split()[0] for line in listing.splitlines()[1:]} - {"help"}
    assert "serve" in commands and all(rf"\fB{name}" in manual for name in commands)
    assert "valid users" in (share / "man/man5/rsmbd.conf.5").read_text()

    subprocess.run(["make", "-s", "-C", SOURCE, *variables, "uninstall"], check=True)
    assert not [path for path in (tmp_path / "usr").rglob("*") if path.is_file()]
