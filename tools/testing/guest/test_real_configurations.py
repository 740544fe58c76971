# SPDX-License-Identifier: GPL-2.0
"""Files in the shape that Debian, OpenMediaVault, TrueNAS and Unraid write are imported and served.

test_domain.py has that of a domain's member.
"""

import pytest

from administration import afterwards, import_samba, listed_shares
from harness import OTHER_USER, PASSWORD, USER

PREPARE = f"""
    rsmbctl stop
    cp -p /etc/rsmbd/accounts.json /tmp
    mv /etc/samba /tmp/samba.before
    mkdir -p /etc/samba /run/samba /var/lib/samba/printers
    mkdir -pm 777 /srv/s/{{data,media,projects,frames}}
    gpasswd -a {USER} staff
"""
RESTORE = f"""
    rsmbctl stop
    net conf drop
    mv /tmp/accounts.json /etc/rsmbd
    rm -rf /etc/rsmbd/{{rsmbd.conf,*.old}} /etc/samba /srv/s /run/samba/has-accounts
    mv /tmp/samba.before /etc/samba
    gpasswd -d {USER} staff
"""
BOB = f"{OTHER_USER}%{PASSWORD}"


@pytest.fixture
def take_over(server, guest, tmp_path):
    """Imports a configuration, checks what is said to differ, and starts the server."""
    (tmp_path / "file").write_text("contents")

    def run(name, differences, first=""):
        script = f"""
            for user in {USER} {OTHER_USER}; do
                printf '%s\\n' {PASSWORD} {PASSWORD} | smbpasswd -sa $user
            done
            {first}
        """
        # The guest's interface has an IPv6 address too, and is served whole.
        addresses = f"{guest.address} {guest.address6}"
        import_samba(guest, name, differences, script, rf"s|198\.18\.0\.2\(/24\)\?|{addresses}|")
        assert guest.run("rsmbctl serve --detach") == ""

    guest.run(PREPARE)
    with afterwards(guest, RESTORE):
        yield run


@pytest.fixture
def put(server, tmp_path):
    return lambda share, **who: server.smbclient(f"put {tmp_path}/file file", share=share, **who)


def test_debian(server, take_over, put):
    take_over("debian", ["unix password sync", "[printers]"])
    assert put("data").returncode == 0
    assert "ACCESS_DENIED" in put("data", user=BOB).stdout
    assert set(listed_shares(server)) == {USER, "print$", "data"}


def test_openmediavault(server, guest, take_over, put):
    snapshot = "/srv/s/.snapshots/media@daily_20260131T120000"
    take_over("omv", [], f"mkdir -p {snapshot}; echo old >{snapshot}/file")
    assert put("media").returncode == 0
    assert guest.run("stat -c %a /srv/s/media/file") == "664\n"
    assert "@GMT-2026.01.31-12.00.00" in server.smbclient("allinfo file", share="media").stdout
    guest.run(f"cd /srv/s/media; mkdir album; touch album/Thumbs.db; chown -R {USER} album")
    assert server.smbclient("rmdir album; del file", share="media").stdout == ""
    assert guest.run("cd /srv/s/media; find . -type f") == f"./.recycle/{USER}/file\n"
    assert "ACCESS_DENIED" in put("media", user=BOB).stdout


def test_truenas(take_over, put):
    in_registry = f"""
        net conf addshare data /srv/s/data writeable=y guest_ok=n
        net conf setparm data 'valid users' {USER}
    """
    take_over("truenas", ["ea support", "ixnas", "shadow_copy_zfs", "zfs_core"], in_registry)
    assert [put(share).returncode for share in ("projects", "media", "data")] == [0] * 3
    assert "ACCESS_DENIED" in put("data", user=BOB).stdout


def test_unraid(server, guest, take_over, put):
    take_over("unraid", ["null passwords", "wide links"])
    assert [put(share).returncode for share in ("media", "frames")] == [0] * 2
    as_guest = {"share": "media", "user": "stranger%any"}
    assert server.smbclient("get file -", **as_guest).stdout.startswith("contents")
    assert "ACCESS_DENIED" in put(**as_guest).stdout
    assert server.smbclient("mkdir FILE", share="frames").stdout == ""
