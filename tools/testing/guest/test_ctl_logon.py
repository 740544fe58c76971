# SPDX-License-Identifier: GPL-2.0
"""Accounts, guests, the protection of the NTLM exchange, and failed logons."""

import configparser
import json
import re
import time
from contextlib import closing
from pathlib import Path

import pytest

from administration import ACCOUNT_DISABLED, LOG, afterwards, failure, logon_status, session
from harness import PASSWORD, SHARES, USER
from winclient import Connection, Credentials, Logon, Offer, Status, StatusError, Tcp, Tree

FILTER = Path(__file__).parents[2] / "rsmbctl/examples/fail2ban.conf"
PUBLIC = "[public]\npath = /srv/share\nguest ok = yes\nread only = no\n"


@pytest.fixture
def forgetful(guest):
    """A new helper for the next test, which should not pay for this one's failed logons."""
    with afterwards(guest, "rsmbctl stop"):
        yield


def test_an_account_from_add_to_del(server, guest, forgetful):
    assert "useradd" in failure(guest, "echo x | rsmbctl user add jürgen --password-stdin")
    with afterwards(guest, "userdel -f jürgen"):
        guest.run("""
            useradd --badname jürgen
            printf 'first wörd\\r\\n' | rsmbctl user add jürgen --password-stdin
        """)
        assert server.smbclient("pwd", user="JÜRGEN%first wörd").returncode == 0
        with session(server, "jürgen", "first wörd") as channel, session(server) as other:
            guest.run("echo second | rsmbctl user passwd jürgen --password-stdin")
            assert logon_status(server, "jürgen", "first wörd") == Status.LOGON_FAILURE
            assert logon_status(server, "jürgen", "second") == Status.SUCCESS
            assert Tree.attempt(channel, "share").status == Status.SUCCESS
            assert "wörd" not in guest.run(f"cat /etc/rsmbd/accounts.json {LOG}")
            assert guest.run("rsmbctl user del jürgen; stat -c %a /etc/rsmbd/*.json") == "600\n"
            assert [each["user"] for each in server.status()["sessions"]] == [USER]
            assert Tree.attempt(other, "share").status == Status.SUCCESS
        assert logon_status(server, "jürgen", "second") == Status.LOGON_FAILURE


def test_concurrent_changes_lose_nothing(guest):
    names = ["bin", "daemon", "games", "mail", "news", "sys"]
    listing = guest.run(f"""
        for name in {" ".join(names)}; do
            echo x | rsmbctl --accounts /tmp/many/store user add $name --password-stdin &
        done
        wait
        rsmbctl --accounts /tmp/many/store user list --json
        rm -r /tmp/many
    """)
    users = json.loads(listing)
    assert sorted(user["name"] for user in users) == names
    assert len({user["sid"] for user in users}) == len(names)


def test_guests(server, guest, forgetful):
    def connect(share, user):
        return server.smbclient(f"mkdir by{user[:3]}", share=share, user=user).stdout

    server.configure(shares=SHARES + PUBLIC)
    assert "LOGON_FAILURE" in connect("public", "stranger%x")
    assert connect("public", "nobody%") == connect("public", "%") == ""
    server.configure("map to guest = bad user", SHARES + PUBLIC + "guest account = daemon")
    assert connect("public", "stranger%x") == ""
    assert "ACCESS_DENIED" in connect("share", "stranger%x")
    assert "LOGON_FAILURE" in connect("public", f"{USER}%wrong")
    assert guest.run("cd /srv/share; stat -c %U bynob bystr").split() == ["nobody", "daemon"]
    mount = "mkdir -p /mnt/smb; mount -t cifs //127.0.0.1/public /mnt/smb -o guest"
    assert "bystr" in guest.run(f"{mount}; ls /mnt/smb; umount /mnt/smb")


@pytest.mark.parametrize("part", ["nothing", "NTLM MIC", "mechListMIC"])
def test_a_changed_mic_fails_the_logon(server, part):
    with closing(Connection(Tcp(server.address), Offer()).negotiate()) as connection:
        logon = Logon(connection, Credentials(USER, PASSWORD))
        logon.send()
        assert logon.receive() is None
        token = bytearray(logon.token)
        place = {"NTLM MIC": token.index(b"NTLMSSP") + 72, "mechListMIC": len(token) - 8}
        if part == "nothing":
            assert logon.run()
            return
        token[place[part]] ^= 1
        logon.token = bytes(token)
        with pytest.raises(StatusError) as refusal:
            logon.run()
        assert refusal.value.status == Status.LOGON_FAILURE


def test_failures_are_slowed_and_logged_for_fail2ban(server, guest, forgetful):
    forged = "x\nrsmbctl[1]: logon failed from 192.0.2.1 for user \x1b[2J"
    guest.run(f": >{LOG}")
    start = time.monotonic()
    for user in [USER] * 4 + [forged]:
        assert logon_status(server, user, "guess") == Status.LOGON_FAILURE
    assert time.monotonic() - start >= 0.1 + 0.2 + 0.4 + 0.8 + 1.6
    assert logon_status(server) == Status.SUCCESS

    settings = configparser.ConfigParser()
    settings.read(FILTER)
    pattern = settings["Definition"]["failregex"].replace("<ADDR>", r"(\S+)")
    log = guest.run(f"cat {LOG}")
    assert [re.match(pattern, line)[1] for line in log.splitlines()] == ["198.18.0.1"] * 5
    assert "\x1b" not in log and "guess" not in log


def test_a_detached_helper_logs_to_syslog(server, guest, forgetful):
    with afterwards(guest, "kill $(cat /tmp/syslog.pid); rm -f /dev/log"):
        guest.run("""
            setsid socat -u UNIX-RECV:/dev/log CREATE:/tmp/syslog </dev/null >/dev/null 2>&1 &
            echo $! >/tmp/syslog.pid
            until [ -S /dev/log ]; do sleep 0.1; done
            rsmbctl stop
            rsmbctl serve --detach
        """)
        assert logon_status(server, USER, "guess") == Status.LOGON_FAILURE
        log = guest.run("until grep -a failed /tmp/syslog; do sleep 0.1; done")
    pid = server.status()["helper_pid"]
    # 29 is the facility daemon with the severity notice.
    assert re.search(rf"<29>[^[<]*rsmbctl\[{pid}\]: logon failed from 198.18.0.1 for user", log)


def test_an_expired_unix_account(server, guest, forgetful):
    with afterwards(guest, f"chage -E -1 {USER}"):
        guest.run(f"chage -E 1 {USER}")
        assert logon_status(server) == ACCOUNT_DISABLED


def test_an_expired_unix_password(server, guest, forgetful):
    with afterwards(guest, f"chage -d -1 {USER}"):
        guest.run(f"chage -d 0 {USER}")
        assert logon_status(server) == Status.SUCCESS
        server.configure("obey pam restrictions = yes")
        assert logon_status(server) == ACCOUNT_DISABLED


def test_pam_refuses_a_user_from_one_address(either, forgetful):
    guest, service = either.guest, "/etc/pam.d/samba"
    with afterwards(guest, f"mv /tmp/pam.stock {service}"):
        guest.run(f"""
            cp {service} /tmp/pam.stock
            echo 'account required pam_access.so accessfile=/tmp/access.conf' >>{service}
            echo '-:{USER}:192.0.2.1' >/tmp/access.conf
        """)
        either.configure("obey pam restrictions = yes")
        assert logon_status(either) == Status.SUCCESS
        guest.run(f"echo '-:{USER}:198.18.0.1' >/tmp/access.conf")
        assert logon_status(either) != Status.SUCCESS


def test_a_reload_ends_a_session_that_pam_refuses_now(server, guest, forgetful):
    server.configure("obey pam restrictions = yes")
    with afterwards(guest, f"chage -d -1 {USER}"), session(server):
        guest.run("rsmbctl reload")
        assert len(server.status()["sessions"]) == 1
        guest.run(f"chage -d 0 {USER}; rsmbctl reload")
        assert server.status()["sessions"] == []


def test_another_name_for_an_account(either):
    either.guest.run(f"""echo '{USER} = "Alice Smith"' >/tmp/user.map""")
    either.configure("username map = /tmp/user.map")
    assert either.smbclient("mkdir made", user=f"alice smith%{PASSWORD}").stdout == ""
    assert either.guest.run("stat -c %U /srv/share/made") == f"{USER}\n"
