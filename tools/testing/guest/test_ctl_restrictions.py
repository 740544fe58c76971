# SPDX-License-Identifier: GPL-2.0
"""What Samba keeps closed outside smb.conf stays closed after an import."""

import json
import shutil
import subprocess

import pytest

from administration import NATIVE_RSMBCTL, afterwards, logon_status, run, session
from descriptors import ADMINISTRATORS, EVERYONE
from harness import PASSWORD
from users import try_open
from winclient import Access, Disposition, Status, Tree

# Users and a directory that are the same beside the guest, where Samba's tools are fast.
SHARES = """
path = /var/tmp
read only = no
[all]
[team]
[nobody]
[builtin]
"""
EXPECTED = {
    "daemon": {"all": "write", "team": "write", "nobody": "denied", "builtin": "denied"},
    "games": {"all": "write", "team": "read", "nobody": "denied", "builtin": "denied"},
    "bin": {"all": "write", "team": "denied", "nobody": "denied", "builtin": "denied"},
    "mail": Status(0xC000_0193),  # ACCOUNT_EXPIRED
    "news": Status(0xC000_0224),  # PASSWORD_MUST_CHANGE
    "sys": Status(0xC000_0070),  # INVALID_WORKSTATION
}


class OldSamba:
    """Samba's databases in a directory of their own, beside the guest."""

    def __init__(self, directory, shares, users):
        self.directory = directory
        kinds = ["private dir", "state directory"]
        self.options = "netbios name = OLD\n" + "".join(f"{it} = {directory}\n" for it in kinds)
        scratch = f"lock directory = {directory}/lock\ncache directory = {directory}/lock\n"
        (directory / "lock").mkdir(parents=True)
        (directory / "smb.conf").write_text(f"[global]\n{self.options}{scratch}{shares}")
        for user in users:
            self.tool("pdbedit", "-a", "-t", "-u", user, input=f"{PASSWORD}\n{PASSWORD}\n")
        self.sid = self.tool("net", "getlocalsid").split()[-1]

    def tool(self, program, *arguments, **options):
        command = [program, "-s", self.directory / "smb.conf", *arguments]
        return subprocess.check_output(command, text=True, **options)

    def rsmbctl_import(self, *arguments, **options):
        names = {"--from": "smb.conf", "--config": "rsmbd.conf", "--accounts": "accounts.json"}
        files = [f"{flag}={self.directory / name}" for flag, name in names.items()]
        return run(NATIVE_RSMBCTL, "import", "samba", *files, *arguments, **options)

    def written(self):
        return (self.directory / "rsmbd.conf").exists()


def seen_by_users(server):
    def access(channel, share):
        if Tree.attempt(channel, share).status == Status.ACCESS_DENIED:
            return "denied"
        tree = Tree.connect(channel, share)
        status = try_open(tree, "file", Access.WRITE_DATA, Disposition.OPEN)
        return {Status.SUCCESS: "write", Status.ACCESS_DENIED: "read"}[status]

    def seen(user):
        if (status := logon_status(server, user)) != Status.SUCCESS:
            return status
        with session(server, user) as channel:
            return {share: access(channel, share) for share in EXPECTED["daemon"]}

    return {user: seen(user) for user in EXPECTED}


def test_share_acls_groups_and_limits_on_accounts_are_carried_over(server, samba, guest, tmp_path):
    old = OldSamba(tmp_path / "old", SHARES, EXPECTED)
    old.tool("net", "groupmap", "add", "rid=3001", "ntgroup=Temps", "unixgroup=bin")
    entries = [
        f"{old.sid}-3001:DENIED/0/FULL",
        f"{old.sid}-1000:ALLOWED/0/CHANGE",
        "S-1-1-0:ALLOWED/0/READ",
    ]
    old.tool("sharesec", "team", "--replace", ",".join(entries))
    old.tool("sharesec", "nobody", "--setsddl", "D:")
    old.tool("sharesec", "builtin", "--replace", "S-1-5-32-545:ALLOWED/0/FULL")
    old.tool("pdbedit", "-u", "mail", "--kickoff-time", "981158400")
    old.tool("net", "sam", "set", "pwdmustchangenow", "news", "yes")
    old.tool("net", "sam", "set", "workstations", "sys", "pc1,pc2")
    report = old.rsmbctl_import()
    assert "Imported 6 account(s)" in report and "with 4 share(s)" in report

    shutil.copytree(old.directory, guest.exchange / "old", ignore=shutil.ignore_patterns("*.*k"))
    ours = f"rsmbctl --accounts {old.directory}/accounts.json"
    # The mark says that Samba has the usual accounts, which here go into `old`.
    tidy = f"rsmbctl stop; rm -rf {old.directory} /var/tmp/file /run/samba/has-accounts"
    with afterwards(guest, tidy):
        guest.run(f"""
            mkdir -p {tmp_path}; cp -r /exchange/old {tmp_path}
            install -m 666 /dev/null /var/tmp/file
        """)
        samba.configure(old.options, SHARES)
        assert seen_by_users(samba) == EXPECTED
        samba.close()
        guest.run(f"{ours} serve --detach --config {old.directory}/rsmbd.conf")
        assert seen_by_users(server) == EXPECTED

        assert "expires 2001-02-03" in guest.run(f"{ours} user list")
        guest.run(f"""
            {ours} user unrestrict mail
            echo {PASSWORD} | {ours} user passwd news --password-stdin
        """)
        assert logon_status(server, "mail") == logon_status(server, "news") == Status.SUCCESS


def test_a_lockout_policy_stops_the_import_until_it_is_waived(tmp_path):
    old = OldSamba(tmp_path, SHARES, ["daemon"])
    old.tool("pdbedit", "-P", "bad lockout attempt", "-C", "3")
    assert "--without lockout" in old.rsmbctl_import() and not old.written()
    assert "Imported 1 account(s)" in old.rsmbctl_import("--without", "lockout")


def test_an_import_that_cannot_ask_samba_stops_until_that_is_waived(tmp_path):
    old = OldSamba(tmp_path, SHARES, ["daemon"])
    (tmp_path / "users").write_text(old.tool("pdbedit", "-L", "-w"))
    users, no_tools = f"--users={tmp_path}/users", {"PATH": str(tmp_path)}
    assert "--without databases" in old.rsmbctl_import(users, env=no_tools) and not old.written()
    assert "Imported 1 account(s)" in old.rsmbctl_import(users, "--without=databases", env=no_tools)


def test_permissions_of_shares_without_a_section(tmp_path):
    old = OldSamba(tmp_path, "registry shares = yes\n[homes]\n", ["daemon"])
    old.tool("net", "conf", "addshare", "hidden", "/var/tmp")
    # Windows can set these. sharesec can only while they have a section.
    config = (tmp_path / "smb.conf").read_text()
    for name in ["IPC$", "daemon"]:
        (tmp_path / "smb.conf").write_text(f"{config}[{name}]\npath = /var/tmp\n")
        old.tool("sharesec", name, "--setsddl", "D:(A;;0x1200a9;;;AU)")
    (tmp_path / "smb.conf").write_text(config)
    report = old.rsmbctl_import()
    assert "left out [homes]" in report and "left out [hidden]" in report
    assert "[IPC$]\n\tshare acl = S-1-5-11:ALLOWED/READ\n" in (tmp_path / "rsmbd.conf").read_text()


def test_groups_of_the_smbpasswd_backend_keep_their_sids(tmp_path):
    old = OldSamba(tmp_path, f"passdb backend = smbpasswd:{tmp_path}/smbpasswd\n{SHARES}", ["bin"])
    assert "Imported 1 account(s)" in old.rsmbctl_import()
    assert f'"{old.sid}-1005"' in (tmp_path / "accounts.json").read_text()


@pytest.mark.parametrize("remedy", ["--machine-sid=S-1-5-21-1-2-3", "--without=sids"])
def test_ksmbds_acls_need_its_machine_sid(tmp_path, remedy):
    (tmp_path / "ksmbd.conf").write_text("[share]\npath = /var/tmp\nvfs objects = acl_xattr\n")
    (tmp_path / "ksmbdpwd.db").write_text("daemon:jMGbaoz+rCmcKHHIazjeKA==\n")
    names = {"--from": "ksmbd.conf", "--config": "rsmbd.conf", "--accounts": "accounts.json"}
    command = [
        NATIVE_RSMBCTL,
        "import",
        "ksmbd",
        *(f"{k}={tmp_path / v}" for k, v in names.items()),
    ]
    assert "nothing was imported" in run(*command)
    assert "Imported 1 account(s)" in run(*command, remedy)
    assert "follow symlinks = no" in (tmp_path / "rsmbd.conf").read_text()


def test_the_import_keeps_the_holders_of_privileges_and_adds_none(tmp_path):
    old = OldSamba(tmp_path, "[s]\npath = /var/tmp\nadmin users = bin\n", ["daemon"])
    for who, privilege in [
        ("daemon", "SeBackupPrivilege"),
        (r"Unix Group\bin", "SeRestorePrivilege"),
        ("Everyone", "SeSecurityPrivilege"),
        ("daemon", "SeDiskOperatorPrivilege"),
    ]:
        old.tool("net", "sam", "rights", "grant", who, privilege)
    report = old.rsmbctl_import()
    assert "own the files that they create" in report and report.count("left out the ") == 1
    assert "SeDiskOperatorPrivilege of OLD\\daemon" in report
    files = [f"--accounts={tmp_path}/accounts.json", f"--config={tmp_path}/rsmbd.conf"]
    listed = json.loads(run(NATIVE_RSMBCTL, "privilege", "list", "--json", *files))
    assert {it["privilege"]: {who["sid"] for who in it["holders"]} for it in listed} == {
        "backup": {ADMINISTRATORS, f"{old.sid}-1000"},
        "restore": {ADMINISTRATORS, "S-1-22-2-2"},
        "security": {ADMINISTRATORS, EVERYONE},
        "take-ownership": {ADMINISTRATORS},
    }
