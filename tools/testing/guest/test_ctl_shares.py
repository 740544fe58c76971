# SPDX-License-Identifier: GPL-2.0
"""Share options and reloading, as clients meet them."""

import pytest

from administration import afterwards, failure, listed_shares, logon_status, session
from harness import CONFIG_PATH, OTHER_USER, PASSWORD, SHARES, USER
from winclient import Status, Tree, requests

BOB = f"{OTHER_USER}%{PASSWORD}"


def share(name, *options):
    return "\n".join([f"\n[{name}]", "path = /srv/share", *options, ""])


@pytest.fixture
def team(guest):
    guest.run(f"groupadd -U {USER} team")
    with afterwards(guest, "groupdel team"):
        yield


def test_who_gets_what(server, team):
    cases = {
        "valid users = @team": ["read", "denied"],
        "invalid users = @team": ["denied", "read"],
        f"write list = {OTHER_USER}": ["read", "write"],
        f"writable = yes\nread list = {USER.upper()}": ["read", "write"],
        "hosts allow = 198.18.0.": ["read", "read"],
        "hosts allow = 198.18. EXCEPT 198.18.0.1": ["denied", "denied"],
        "hosts deny = 198.18.0.0/24": ["denied", "denied"],
    }
    server.configure(shares="".join(share(f"s{n}", case) for n, case in enumerate(cases)))

    def access(channel, name):
        if Tree.attempt(channel, name).status == Status.ACCESS_DENIED:
            return "denied"
        created = Tree.connect(channel, name).call(requests.create(name))
        return "write" if created.status == Status.SUCCESS else "read"

    with session(server) as alice, session(server, OTHER_USER) as bob:
        for n, (case, expected) in enumerate(cases.items()):
            assert [access(alice, f"s{n}"), access(bob, f"s{n}")] == expected, case


def test_a_local_user_is_not_the_domain_user_of_the_same_name(either):
    shares = share("theirs", rf"valid users = FIRM\{USER}") + share("ours", f"valid users = {USER}")
    either.configure("workgroup = FIRM", shares)
    for name in USER, rf"FIRM\{USER}":
        user = f"{name}%{PASSWORD}"
        assert "ACCESS_DENIED" in either.smbclient("pwd", share="theirs", user=user).stdout
        assert either.smbclient("pwd", share="ours", user=user).returncode == 0


def test_a_deny_entry_that_names_nobody_for_certain_still_denies(server, guest):
    server.configure("workgroup = FIRM", share("share", rf"invalid users = FIRM\{USER}"))
    assert "ACCESS_DENIED" in server.smbclient("pwd").stdout
    assert f"applies to every {USER}" in guest.run("rsmbctl check")


def test_global_hosts_refuse_the_logon(server):
    server.configure("hosts deny = ALL\nhosts allow = fd00:18::/64")
    assert logon_status(server) == Status.ACCESS_DENIED
    assert logon_status(server, address=server.guest.address6) == Status.SUCCESS


def test_masks_are_final_and_owners_forced(server, guest, team):
    modes = ["create mask = 0660", "force create mode = 0026", "force directory mode = 0777"]
    forced = [f"force user = {OTHER_USER}", "force group = team"]
    server.configure(shares=share("share", "writable = yes", *modes, *forced))
    assert server.smbclient("mkdir d; put /etc/hostname f").returncode == 0
    found = guest.run("cd /srv/share; stat -c '%a %U %G' d f")
    assert found == f"777 {OTHER_USER} team\n666 {OTHER_USER} team\n"


def test_homes_and_variables(server, guest):
    guest.run(f"cd /srv/share; mkdir -p {USER} mine/{USER}; touch {USER}/home mine/{USER}/own")
    homes = "[homes]\npath = /share/%S\nvalid users = %S\n[mine]\npath = /share/%S/%U"
    server.configure("root directory = /srv", homes)
    assert " home " in server.smbclient("ls", share=USER).stdout
    assert " own " in server.smbclient("ls", share="MINE", user=f"ALICE%{PASSWORD}").stdout
    assert "BAD_NETWORK_NAME" in server.smbclient("ls", share=USER, user=BOB).stdout
    assert "BAD_NETWORK_NAME" in server.smbclient("ls", share="mine", user=BOB).stdout
    assert list(listed_shares(server)) == [USER, "mine"]


def test_encryption_for_one_share(server):
    server.configure(shares=SHARES + share("secret", "smb encrypt = required"))
    assert server.smbclient("pwd", share="secret").returncode == 0
    assert "ACCESS_DENIED" in server.smbclient("pwd", "-mSMB2_10", share="secret").stdout
    assert server.smbclient("pwd", "-mSMB2_10").returncode == 0


def test_a_file_saved_by_notepad(server, guest):
    text = (
        '[Büro Süd]\r\nPath="/srv/share/ä ö"\r\nWriteAble=True\r\nValidUsers=bob,\\\r\n alice\r\n'
    )
    (guest.exchange / "notepad.conf").write_text(text, encoding="utf-16", newline="")
    guest.run(f"""
        mkdir -m 777 '/srv/share/ä ö'
        cp /exchange/notepad.conf {CONFIG_PATH}
        rsmbctl reload
        : >{CONFIG_PATH}
    """)
    assert server.smbclient("mkdir made", share="BÜRO SÜD").stdout == ""
    guest.run("test -d '/srv/share/ä ö/made'")


def test_reload_takes_away_only_what_changed(server):
    names = ["kept", "removed", "revoked", "frozen"]
    server.configure("read only = no", "".join(map(share, names)))
    with session(server) as channel:
        files = [Tree.connect(channel, name).open(name) for name in names]
        changed = share("revoked", f"invalid users = {USER}") + share("frozen", "read only = yes")
        server.configure("read only = no", share("kept", "comment = x") + changed + share("new"))
        statuses = [file.tree.call(requests.write(file.id, b"x")).status for file in files]
        assert statuses == [Status.SUCCESS] + [Status.NETWORK_NAME_DELETED] * 3
        statuses = [Tree.attempt(channel, name).status for name in [*names[1:], "new"]]
        assert statuses == [Status.BAD_NETWORK_NAME, Status.ACCESS_DENIED] + [Status.SUCCESS] * 2


@pytest.mark.parametrize(
    "flaw, message",
    [
        ("vaild users = bob", 'did you mean "valid users"'),
        ("[global]\ntcp port = 4451", "taken by socat"),
    ],
)
def test_a_failed_reload_changes_nothing(server, guest, flaw, message):
    script = f"""
        socat TCP-LISTEN:4451 /dev/null >/dev/null 2>&1 &
        trap "kill $!" EXIT
        until ss -Hltn | grep :4451; do sleep 0.1; done
        echo '{share("new", flaw)}' >{CONFIG_PATH}
        rsmbctl reload
    """
    output = failure(guest, script)
    assert "nothing was changed" in output and message in output
    assert list(listed_shares(server)) == ["share", "readonly"]


def test_sighup_reloads(server, guest):
    guest.run(f"""
        : >/var/log/rsmbd.log
        echo '{share("new")}' >>{CONFIG_PATH}
        kill -HUP {server.status()["helper_pid"]}
        until grep -q reloaded /var/log/rsmbd.log; do sleep 0.1; done
    """)
    assert "new" in listed_shares(server)
