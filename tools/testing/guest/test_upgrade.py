# SPDX-License-Identifier: GPL-2.0
"""What release d2d83c6 stored opens whole. fixtures/record.py had that release write it."""

import json
import shutil

import pytest

import descriptors
import file_information as fi
import release
from administration import ACCOUNT_DISABLED, afterwards, logon_status, session
from harness import OTHER_USER, USER
from winclient import Access, Status, Tree

RESTORE = """
import json, os, pathlib
os.chdir("/srv/share")
for name, entry in json.load(open("/run/release/tree.json")).items():
    path = pathlib.Path(name)
    path.mkdir() if entry["data"] is None else path.write_bytes(bytes.fromhex(entry["data"]))
    os.chown(path, *entry["owner"])
    for inherited in os.listxattr(path):
        os.removexattr(path, inherited)
    path.chmod(int(entry["mode"], 8))
    for key, value in entry["xattrs"].items():
        os.setxattr(path, key, bytes.fromhex(value))
"""


def stored(name):
    return json.loads((release.FIXTURES / name).read_text())


@pytest.fixture
def upgraded(server, guest):
    """Today's server on the release's configuration, accounts and files."""
    shutil.copytree(release.FIXTURES, guest.exchange / "release", dirs_exist_ok=True)
    with afterwards(guest, "rsmbctl stop; rm -r /run/release"):
        said = guest.run(f"""
            rsmbctl stop
            cp -r /exchange/release /run; cd /run/release
            python3 - <<'END'{RESTORE}END
            rsmbctl serve --detach --config rsmbd.conf --accounts accounts.json
        """)
        assert said == ""
        yield server


def test_the_configuration_and_the_accounts(upgraded, guest):
    shown = iter(guest.run("rsmbctl check --config /run/release/rsmbd.conf").splitlines())
    lines = (release.FIXTURES / "rsmbd.conf").read_text().splitlines()
    assert [line for line in lines if line not in shown] == []
    assert logon_status(upgraded, "bin", "pw") == ACCOUNT_DISABLED
    with session(upgraded, OTHER_USER) as channel:
        assert Tree.attempt(channel, "stream").status == Status.ACCESS_DENIED
    rewritten = guest.run("""
        cd /run/release
        echo pw | rsmbctl --accounts accounts.json user passwd bin --password-stdin
        cat accounts.json
    """)
    accounts = (release.FIXTURES / "accounts.json").read_text()
    assert rewritten == accounts.replace('"disabled": true', '"disabled": false')


def test_attributes_streams_and_reparse_points(upgraded, tree_of):
    for share, streams in {
        "samba": release.STREAMS,
        "ksmbd": release.STREAMS,
        "plain": {},
        "netatalk": release.MAC_STREAMS,
        "stream": release.MAC_STREAMS,
    }.items():
        tree = tree_of(USER, share)
        sizes = {f":{name}:$DATA": len(data) for name, data in streams.items()}
        with fi.existing(tree, "file") as file:
            assert file.read(99) == b"body"
            assert fi.streams(file) == {"::$DATA": 4, **sizes}, share
            assert fi.eas(file) == {b"COLOUR": b"red"}, share
            basic = fi.basic(file)
        assert (basic.creation, basic.attributes) == (
            fi.EARLIER,
            fi.HIDDEN | fi.SYSTEM | fi.ARCHIVE,
        )
        for name, data in streams.items():
            assert not data or fi.content(tree, f"file:{name}") == data, (share, name)
        with fi.existing(tree, "link", Access.READ, options=release.OPEN_REPARSE_POINT) as link:
            assert fi.control(link, fi.GET_REPARSE_POINT) == release.REPARSE_POINT, share


def test_acls_mean_what_they_did_and_nobody_gains_access(upgraded, tree_of):
    accounts = stored("accounts.json")
    alice, bob, _ = (f"{accounts['machine_sid']}-{user['rid']}" for user in accounts["users"])
    tree = tree_of(USER, "samba")
    for name, dacl in release.dacls(alice, bob).items():
        descriptor = descriptors.get(tree, name)
        assert (descriptor.owner, descriptor.dacl) == (alice, dacl), name

    now = release.all_rights(tree_of)
    for case, before in stored("rights.json").items():
        # Where a share ignored NT ACLs, they can now take access away.
        if " bare " in case:
            assert set(now[case]) <= set(before), case
        else:
            assert now[case] == before, case
    assert {"read", "write"} <= set(now[f"{OTHER_USER} bare delegated"])
