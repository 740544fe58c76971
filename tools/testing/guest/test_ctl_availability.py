# SPDX-License-Identifier: GPL-2.0
"""A share that lacks something on this machine is refused, and the others are served."""

from administration import afterwards, session
from harness import SHARES
from winclient import Status, Tree


def connects(server, *names):
    with session(server) as channel:
        return [Tree.attempt(channel, name).status for name in names]


def unavailable(server):
    return {each["share"]: each["reason"] for each in server.status()["unavailable_shares"]}


def test_a_share_is_served_once_its_path_is_there(either):
    either.guest.attempt("rsmbctl stop")
    either.configure(shares=SHARES + "    [late]\n    path = /srv/share/late")
    assert connects(either, "share", "late") == [Status.SUCCESS, Status.BAD_NETWORK_NAME]
    either.guest.run("mkdir /srv/share/late")
    assert connects(either, "late") == [Status.SUCCESS]


def test_status_names_what_each_share_lacks(server, guest):
    shares = """
        [share]
        [path]
        path = /srv/share/late/%U
        [user]
        force user = latecomer
        [group]
        force group = latecomer
    """
    server.configure("path = /srv/share", shares)
    refusals = [Status.BAD_NETWORK_NAME, Status.ACCESS_DENIED, Status.ACCESS_DENIED]
    assert connects(server, "share", "path", "user", "group") == [Status.SUCCESS, *refusals]
    reasons = unavailable(server)
    assert list(reasons) == ["path", "user", "group"]
    assert "/srv/share/late does not exist" in reasons["path"]
    for output in guest.run("rsmbctl status"), guest.run("rsmbctl check"):
        assert all(reason in output for reason in reasons.values())
    with afterwards(guest, "userdel -f latecomer"):
        guest.run("mkdir -p /srv/share/late/alice; useradd latecomer")
        assert connects(server, "path", "user", "group") == [Status.SUCCESS] * 3
        assert unavailable(server) == {}


def test_the_mount_point_of_a_missing_disk_is_not_served(server, guest):
    point = "/srv/share/my disk"
    with afterwards(guest, f"umount -l '{point}' || true; sed -i /my.040disk/d /etc/fstab"):
        guest.run(rf"""
            mkdir -p '{point}/below'
            echo 'disk /srv/share/my\040disk tmpfs nofail' >>/etc/fstab
        """)
        shares = f"[share]\npath = /srv/share\n[top]\npath = {point}\n[below]\npath = {point}/below"
        server.configure(shares=shares)
        refused = [Status.BAD_NETWORK_NAME] * 2
        assert connects(server, "share", "top", "below") == [Status.SUCCESS, *refused]
        assert "is not mounted" in unavailable(server)["top"]
        guest.run(f"mount '{point}'; mkdir '{point}/below'")
        assert connects(server, "top", "below") == [Status.SUCCESS] * 2
