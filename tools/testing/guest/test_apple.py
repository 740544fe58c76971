# SPDX-License-Identifier: GPL-2.0
"""What Macs use, with smbtorture's vfs.fruit suites in their place."""

import os
import struct

import pytest

from harness import PASSWORD, USER
from winclient import Access, Disposition, Option, requests
from winclient.requests import InfoType

INFO = b"AFP\0\0\0\1\0" + bytes(4) + b"\x80\0\0\0" + b"TEXTttxt".ljust(44, b"\0")
RENAME, DISPOSITION = 10, 13
PLAIN = "[plain]\npath = /srv/share\nread only = no\n"


def fruit(options=""):
    objects = "vfs objects = fruit streams_xattr acl_xattr"
    return f"[share]\npath = /srv/share\nread only = no\n{objects}\n{options}\n"


def assert_all_pass(results, count):
    assert {test: why for test, why in results.items() if why != "success"} == {}
    assert len(results) == count


@pytest.mark.parametrize("options", ["fruit:encoding = native", "fruit:metadata = stream"])
def test_the_main_suite(server, options):
    server.configure(shares=fruit(f"fruit:veto_appledouble = no\n{options}") + PLAIN)
    assert_all_pass(server.torture("share", "vfs.fruit", share2="plain"), 33)


@pytest.mark.parametrize(
    ("suite", "options", "settings"),
    [
        ("fruit_file_id", "", {}),
        ("fruit_timemachine", "fruit:time machine = yes\nfruit:time machine max size = 32K", {}),
        ("fruit_validate_afpinfo", "", {"validate_afpinfo": "yes"}),
        ("fruit_validate_afpinfo", "fruit:validate_afpinfo = no", {"validate_afpinfo": "no"}),
    ],
)
def test_the_small_suites(server, suite, options, settings):
    server.configure(shares=fruit(options))
    assert_all_pass(server.torture("share", f"vfs.{suite}", **settings), 1)


@pytest.mark.parametrize("delete", ["yes", "no"])
def test_the_conversion_suite(server, delete):
    options = f"""fruit:veto_appledouble = no
        fruit:wipe_intentionally_left_blank_rfork = yes
        fruit:delete_empty_adfiles = {delete}"""
    server.configure(shares=fruit(options) + PLAIN)
    results = server.torture(
        "plain", "vfs.fruit_conversion", share2="share", delete_empty_adfiles=delete
    )
    assert_all_pass(results, 1)


def test_time_machine_is_offered_only_where_it_is_on(server):
    query = {b"AAPL": struct.pack("<QQQ", 1, 2, 0)}
    for option, capabilities in [("yes", 4), ("no", 0)]:
        server.configure(shares=fruit(f"fruit:time machine = {option}"))
        with server.client() as client:
            reply = client.tree("share").open("file", contexts=query).created
            assert reply.raw.endswith(struct.pack("<QQQ", 1, 2, capabilities))


def test_a_fork_follows_its_file_and_stays_out_of_sight(server):
    server.configure(shares=fruit())

    def listing():
        return server.guest.run("cd /srv/share; find * .??* -type f 2>&- | sort || true").split()  # noqa: E731

    data = os.urandom(3 << 20)
    with server.client() as client:
        tree = client.tree("share")
        tree.open("dir", options=Option.DIRECTORY).close()
        with tree.open("file:AFP_Resource") as fork:
            fork.write(data)
        assert listing() == ["._file", "file"] and "._file" not in server.smbclient("ls").stdout
        with tree.open("file", access=Access.ALL) as file:
            name = requests.utf16(r"dir\new")
            file.set(InfoType.FILE, RENAME, struct.pack("<16xI", len(name)) + name)
        assert listing() == ["dir/._new", "dir/new"]
        with tree.open(r"dir\new:AFP_Resource", disposition=Disposition.OPEN) as fork:
            assert fork.read(len(data)) == data
        server.guest.run("touch /srv/share/dir/._orphan")
        for path in (r"dir\new", "dir"):
            with tree.open(path, access=Access.DELETE) as doomed:
                doomed.set(InfoType.FILE, DISPOSITION, b"\1")
    assert server.guest.run("ls -A /srv/share") == ""


@pytest.mark.parametrize("options", ["fruit:encoding = native", "fruit:metadata = stream"])
def test_samba_and_rsmbd_read_each_others_files(server, options):
    streams = {"AFP_AfpInfo": INFO, "AFP_Resource": os.urandom(100_000), "tag\uf022s": b"red"}

    def write(name):
        with server.client() as client:
            for stream, data in streams.items():
                with client.tree("share").open(f"{name}:{stream}") as file:
                    file.write(data)

    def read(name):
        with server.client() as client:
            tree = client.tree("share")
            return {it: tree.open(f"{name}:{it}").read(1 << 20) for it in streams}

    # Stored ACLs would name alice by each server's own SID.
    share = fruit(options).replace(" acl_xattr", "")
    server.configure(shares=share)
    write("ours")
    server.guest.run(f"""
        rsmbctl stop
        printf '[global]\\nload printers = no\\n{share.replace("= fruit", "= catia fruit")}' \
            >/etc/samba/smb.conf
        mkdir -p /run/samba
        printf '%s\\n' {PASSWORD} {PASSWORD} | smbpasswd -sa {USER}
        smbd
        until ss -Hltn | grep -q ':445 '; do sleep 0.2; done
    """)
    try:
        assert read("ours") == streams
        write("theirs")
    finally:
        server.guest.run("kill $(cat /run/samba/smbd.pid); while pidof -q smbd; do sleep 0.2; done")
    server.configure(shares=share)
    assert read("theirs") == streams
