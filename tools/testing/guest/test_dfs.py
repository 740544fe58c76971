# SPDX-License-Identifier: GPL-2.0
"""A DFS root whose link leads to a second server."""

from contextlib import closing

import pytest

from harness import PASSWORD, USER, Server
from labkit.network import Guest
from winclient import Status
from windows_site import refused

ROOT = "[share]\npath = /srv/share\nread only = no\nmsdfs root = yes\n"


@pytest.fixture(scope="module")
def second():
    with closing(Guest(cpus=1, memory_mib=768)) as guest:
        server = Server(guest)
        server.reset()
        guest.run("echo far >/srv/share/file")
        yield server
        server.unload()


@pytest.fixture
def root(server, second):
    server.guest.run(rf"""
        mkdir /srv/share/dir
        echo near >/srv/share/dir/file
        ln -s 'msdfs:{second.address}\share' /srv/share/dir/far
    """)
    server.configure(shares=ROOT)
    return server


def test_smbclient_follows_a_referral(root, second):
    output = root.smbclient(
        "get dir/file -; ls dir/*; get DIR/FAR/file -; mkdir dir/far/made"
    ).stdout
    assert "near\n" in output and "far\n" in output
    assert ["far", "Dr"] in [line.split()[:2] for line in output.splitlines()]
    second.guest.run("rmdir /srv/share/made")


def test_linuxs_client_follows_a_referral(root, second):
    output = root.guest.run(f"""
        mkdir -p /mnt/dfs
        mount -t cifs //{root.address}/share /mnt/dfs -o user={USER},password={PASSWORD}
        cat /mnt/dfs/dir/file /mnt/dfs/dir/far/file
        echo new >/mnt/dfs/dir/far/new
        umount -R /mnt/dfs
    """)
    assert output == "near\nfar\n"
    assert second.guest.run("cat /srv/share/new") == "new\n"


@pytest.mark.parametrize(
    ("options", "status"),
    [("", Status.PATH_NOT_COVERED), ("host msdfs = no", Status.OBJECT_PATH_NOT_FOUND)],
)
def test_a_link_counts_only_in_a_root(root, options, status):
    root.configure(options, ROOT)
    with root.client() as client, refused(status):
        client.tree("share").open(r"dir\far\file")
