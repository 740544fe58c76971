# SPDX-License-Identifier: GPL-2.0
"""A ksmbd and a Samba server, each with users and files, become rsmbd."""

import pytest

from administration import afterwards, failure, listed_shares, rpcclient, run
from harness import OTHER_USER, USER

ALICE, BOB = f"{USER}%old-alice", f"{OTHER_USER}%old-bob"
SHARES = f"""
[Team Files]
    path = /srv/share
    comment = Our files
    writable = yes
    valid users = {USER}, {OTHER_USER}
    vfs objects = acl_xattr streams_xattr
[private]
    path = /srv/share
    valid users = {USER}
"""
START = {
    "ksmbd": f"""
        mkdir -p /etc/ksmbd
        echo '{SHARES}' >/etc/ksmbd/ksmbd.conf
        modprobe ksmbd
        ksmbd.adduser -a -p old-bob {OTHER_USER}
        ksmbd.adduser -a -p old-alice {USER}
        ksmbd.mountd
    """,
    # On top of Debian's own file, with its [homes] and [printers].
    "samba": f"""
        mkdir -p /etc/samba /run/samba /var/lib/samba/printers
        echo '{SHARES}' | cat /usr/share/samba/smb.conf - >/etc/samba/smb.conf
        printf 'old-bob\\nold-bob\\n' | smbpasswd -sa {OTHER_USER}
        printf 'old-alice\\nold-alice\\n' | smbpasswd -sa {USER}
        smbd --option='load printers = no' </dev/null >/dev/null 2>&1
    """,
}
STOP = {
    "ksmbd": "! [ -e /sys/module/ksmbd ] || { ksmbd.control --shutdown; modprobe -r ksmbd; }",
    "samba": """
        ! [ -e /run/samba/smbd.pid ] || kill $(cat /run/samba/smbd.pid)
        while ss -Hltnp | grep smbd; do sleep 0.1; done
    """,
}
RESTORE = """
    rsmbctl stop
    mv /etc/rsmbd/accounts.json{.before,}
    rm -rf /etc/rsmbd/{rsmbd.conf,*.old} /etc/ksmbd/* /etc/samba/smb.conf /run/samba/has-accounts
"""


def seen_by_clients(server):
    def smbclient(commands, share="Team Files", user=BOB):
        return server.smbclient(commands, share=share, user=user).stdout

    acl = run("smbcacls", f"//{server.address}/Team Files", "file", "--numeric", "-U", ALICE)
    return {
        "file": smbclient("get file -").split("getting")[0],
        "stream": smbclient("get file:note -").split("getting")[0],
        "private": [smbclient("pwd", "private", user).splitlines()[-1] for user in (ALICE, BOB)],
        "owner": next(line for line in acl.splitlines() if line.startswith("OWNER:")),
    }


@pytest.mark.parametrize("old", ["ksmbd", "samba"])
def test_the_same_clients_see_the_same_files(server, guest, tmp_path, old):
    (tmp_path / "file").write_text("contents")
    (tmp_path / "note").write_text("a stream")
    guest.run("rsmbctl stop; cp -p /etc/rsmbd/accounts.json{,.before}")
    with afterwards(guest, RESTORE):
        with afterwards(guest, STOP[old]):
            guest.run(f"{START[old]}\nuntil ss -Hltn | grep ':445 '; do sleep 0.2; done")
            upload = f"lcd {tmp_path}; put file; put note file:note"
            assert server.smbclient(upload, share="Team Files", user=ALICE).returncode == 0
            before = seen_by_clients(server)
            assert (before["file"], before["stream"]) == ("contents", "a stream")
            assert "--force" in failure(guest, f"rsmbctl import {old}")
            report = guest.run(f"rsmbctl import {old} --force")
            assert {"ksmbd": "ksmbd", "samba": "smbd (pid"}[old] in failure(guest, "rsmbctl serve")
        assert "Imported 2 account(s)" in report and "SID" not in report
        assert ("[printers] is not served" in report) == (old == "samba")
        assert guest.run("rsmbctl serve --detach") == ""

        assert seen_by_clients(server) == before
        assert listed_shares(server, BOB)["Team Files"] == "Our files"
        owner = before["owner"].removeprefix("OWNER:")
        assert f"\\{USER} (1)" in rpcclient(server, f"lookupsids {owner}", BOB)


def test_accounts_alone(server, guest):
    guest.run("""
        echo daemon:jMGbaoz+rCmcKHHIazjeKA== >/tmp/ksmbdpwd.db
        echo bin:2:X:8CC19B6A8CFEAC299C2871C86B38DE28:[U]:LCT-0: >/tmp/smbpasswd
    """)
    with afterwards(guest, "rsmbctl user del daemon; rsmbctl user del bin"):
        for name, user in [("ksmbdpwd.db", "daemon"), ("smbpasswd", "bin")]:
            assert "SIDs are not kept" in guest.run(f"rsmbctl user import /tmp/{name}")
            assert server.smbclient("pwd", user=f"{user}%pw").returncode == 0
