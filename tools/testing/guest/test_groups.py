# SPDX-License-Identifier: GPL-2.0
"""Cluster groups on one node: holding them, letting go of them, and what their addresses show."""

import json
import os
from contextlib import ExitStack

import pytest

import leases
from administration import run
from harness import OTHER_USER, PASSWORD, USER
from persistence import EXCLUSIVE, Handle, delete, lock
from winclient import (
    Access,
    Credentials,
    Disconnected,
    Offer,
    Option,
    Status,
    Tree,
    WindowsClient,
    requests,
)
from windows_site import refused, wait_until

ONE, TWO = "198.18.0.241", "198.18.0.242"
ON_RDMA = {"roce0": "198.18.100.50", "iwarp0": "198.18.101.50"}
SHARES = f"""
[share]
path = /srv/share
read only = no
[one]
path = /mnt/one/files
read only = no
continuous availability = yes
cluster group = one
cluster addresses = {ONE} {" ".join(ON_RDMA.values())}
[two]
copy = one
path = /mnt/two/files
cluster group = two
cluster addresses = {TWO}
"""
NOT_HELD = 3
CONTINUOUS_AVAILABILITY, CLUSTER = 0x10, 0x40
VOLUME_INFORMATION, ID_INFORMATION = 1, 59
DELETING = {"access": Access.READ_WRITE | Access.DELETE}

PREPARE = f"""
    for name in one two; do
        truncate -s 64M /tmp/$name.img
        mkfs.ext4 -qF -I 256 /tmp/$name.img
        mkdir -p /mnt/$name
        mount -o loop /tmp/$name.img /mnt/$name
        mkdir -m 777 /mnt/$name/files
    done
    ip address add {ONE}/24 dev eth0
    ip address add {TWO}/24 dev eth0
"""
CLEAN_UP = f"""
    fsfreeze -u /mnt/one 2>/dev/null || true
    for name in one two; do
        rsmbctl cluster stop $name
        ! mountpoint -q /mnt/$name || umount /mnt/$name
        rm /tmp/$name.img
    done
    ip address del {ONE}/24 dev eth0
    ip address del {TWO}/24 dev eth0
"""
LEAVE = "rsmbctl cluster stop one; umount /mnt/one"
RETURN = "mount -o loop /tmp/one.img /mnt/one; rsmbctl cluster start one"


class Node:
    """The server, and clients that stay the same machines when they connect again."""

    def __init__(self, server, stack):
        self.server, self.run, self.stack = server, server.guest.run, stack
        self.offers = {}

    def client(self, address=ONE, user=USER):
        offer = self.offers.setdefault(user, Offer())
        client = WindowsClient(address, Credentials(user, PASSWORD), offer=offer)
        return self.stack.enter_context(client)

    def connect(self, user=USER):
        return self.client(ONE, user).tree("one")

    def assert_closed(self, address=ONE):
        with pytest.raises(Disconnected):
            self.client(address)

    def check(self, name="one"):
        return int(self.run(f"rsmbctl cluster check {name} && echo 0 || echo $?"))

    def failure(self, command):
        return self.run(f"if {command} 2>&1; then false; fi")

    def states(self):
        groups = json.loads(self.run("rsmbctl cluster status --json"))
        return {it["name"]: it["state"] for it in groups}

    def opens(self):
        return {it["path"]: it for it in self.server.status()["opens"]}

    def kill_helper(self):
        pid = self.server.status()["helper_pid"]
        self.run(f"kill -KILL {pid}; while [ -e /proc/{pid}/exe ]; do sleep 0.1; done")


@pytest.fixture
def node(server):
    """Both disks are mounted, and neither group is held."""
    server.guest.run(PREPARE)
    try:
        server.configure(shares=SHARES)
        with ExitStack() as stack:
            yield Node(server, stack)
    finally:
        server.guest.run(CLEAN_UP)


def test_a_group_is_served_only_while_it_is_held_and_only_on_its_addresses(node):
    node.run("rsmbctl stop; rsmbctl cluster stop one")
    assert node.check() == NOT_HELD
    node.run("rsmbctl serve --detach")
    node.assert_closed()
    assert node.check() == NOT_HELD
    assert node.run("ls -A /mnt/one/files") == ""
    assert "no share has that" in node.failure("rsmbctl cluster start three")
    assert "letters, digits" in node.failure("rsmbctl cluster stop ../one")
    node.run("umount /mnt/one")
    assert "does not exist" in node.failure("rsmbctl cluster start one")
    assert node.check() == NOT_HELD and not node.server.status()["unavailable_shares"]

    node.run(f"{RETURN}; rsmbctl cluster start one")
    assert node.check() == 0 and node.states() == {"one": "served", "two": "stopped"}
    node.assert_closed(TWO)
    node.run("rsmbctl cluster start two")
    clients = {}
    for address, own in [(ONE, "one"), (TWO, "two"), (node.server.address, "share")]:
        client = clients[own] = node.client(address)
        for share in {"one", "two", "share"} - {own}:
            assert Tree.attempt(client.tcp, share).status == Status.BAD_NETWORK_NAME
        (capabilities,) = Tree.attempt(client.tcp, own).check().fields("<8xI")
        assert capabilities == (0 if own == "share" else CONTINUOUS_AVAILABILITY | CLUSTER)
        calls = f"netshareenumall 1; netsharegetinfo {own} 1005"
        listed = run("rpcclient", address, "-U", f"{USER}%{PASSWORD}", "-c", calls)
        names = {line.split()[1] for line in listed.splitlines() if line.startswith("netname:")}
        assert names == {own, "IPC$"}
        assert ("flags: 0x4000" in listed) == (own != "share")
        offered = {str(it.address) for it in client.interfaces()}
        if own == "share":
            assert address in offered and not offered & {ONE, TWO}
        else:
            assert offered == {address}
    assert len({client.terms.server_guid for client in clients.values()}) == 3
    for own, address in [("one", TWO), ("one", node.server.address), ("share", ONE)]:
        with refused(Status.USER_SESSION_DELETED):
            clients[own].bind(clients[own].connect_tcp(address))
    clients["one"].bind(clients["one"].connect_tcp())


def test_opens_come_back_after_the_disk_was_unmounted_and_others_notice_nothing(node):
    node.run("install -m 666 /dev/null /mnt/one/files/cached")
    node.run("rsmbctl cluster start one; rsmbctl cluster start two")
    others = [node.client(TWO).tree("two"), node.client(node.server.address).tree("share")]
    tree, data = node.connect(), os.urandom(5000)
    disk, locked = Handle("disk", {"share": 0}).open(tree), Handle("locked").open(tree)
    cached = Handle("cached", caching=leases.READ | leases.HANDLE).open(tree)
    temporary = Handle("temporary", DELETING | {"options": Option.DELETE_ON_CLOSE}).open(tree)
    doomed = Handle("doomed", DELETING).open(tree)
    for request in requests.write(disk.id, data), lock(locked.id, 1, EXCLUSIVE), delete(doomed.id):
        tree.call(request).check()
    # Each group is a server of its own, so the client may use a lease key and a GUID on both.
    twin = Handle("twin", caching=cached.caching, key=cached.key, guid=cached.guid).open(others[0])
    plain = others[1].open("plain", **leases.lease(leases.ALL))
    before = node.opens()
    # These end with the group, and each holds the file system in a way of its own.
    folder = tree.open("", access=Access.READ, options=Option.DIRECTORY, **leases.lease(3))
    tree.submit(requests.change_notify(folder.id, 0x100, recursive=True))
    tree.open("host:large").write(bytes(1 << 16))
    with node.client(user=OTHER_USER) as gone:
        durable = gone.tree("one").open("durable", **leases.durable(leases.lease(leases.ALL)))
        assert leases.is_durable(durable)
    wait_until(lambda: node.opens()["durable"]["session"] is None)

    def identity():
        volume = disk.file.query(requests.InfoType.FILESYSTEM, VOLUME_INFORMATION)
        file_id = disk.file.query(requests.InfoType.FILE, ID_INFORMATION)
        return disk.file.tree.channel.connection.terms.server_guid, volume, file_id

    known = identity()
    node.run(f"{LEAVE}; rsmbctl cluster stop one")
    assert node.check() == NOT_HELD and node.opens().keys() == {"twin", "plain"}
    node.assert_closed()
    with pytest.raises(Disconnected):
        disk.file.read(1)
    # The disk comes back as another device.
    spare = node.run("losetup -f --show /tmp/one.img").strip()
    node.run(f"""
        device=$(losetup -f --show /tmp/one.img); losetup -d {spare}
        mount $device /mnt/one; losetup -d $device; rsmbctl cluster start one
    """)

    away = {path: it | {"session": None} for path, it in before.items()}
    assert node.opens() == away | {name: before[name] for name in ("twin", "plain")}
    assert twin.file.write(b"x") == plain.write(b"x") == 1
    tree, other = node.connect(), node.connect(OTHER_USER)
    for handle in disk, locked, cached, temporary, doomed:
        handle.reconnect(tree)
    assert disk.file.read(5000) == data and identity() == known
    assert cached.caching == leases.READ | leases.HANDLE
    with refused(Status.SHARING_VIOLATION):
        other.open("disk", access=Access.READ)
    rival = other.open("locked", access=Access.READ)
    assert other.call(lock(rival.id, 1, EXCLUSIVE)).status == Status.LOCK_NOT_GRANTED
    # The client's oldest connection is to another group, and must not get this break.
    other.open("cached").write(b"x")
    assert leases.next_break(tree)[0] == 0
    assert {"temporary", "doomed"} <= set(node.run("ls /mnt/one/files").split())
    temporary.file.close()
    doomed.file.close()
    assert not {"temporary", "doomed"} & set(node.run("ls /mnt/one/files").split())


def test_a_stop_asks_for_cached_writes(node):
    node.run("rsmbctl cluster start one")
    answer_breaks = leases.caching(node.connect(), {"file": b"cached"})
    with leases.background(node.run, "rsmbctl cluster stop one && echo stopped") as outcome:
        answer_breaks()
        assert outcome() == "stopped\n"
    assert node.run("cat /mnt/one/files/file; umount /mnt/one") == "cached"


def test_the_records_count_that_another_holder_has_left(node):
    node.run("rsmbctl cluster start one")
    closed, kept = (Handle(name).open(node.connect()) for name in ("closed", "kept"))
    node.run("rsmbctl cluster stop one")
    node.server.configure(shares=SHARES.replace("group = one", "group = elsewhere"))
    node.run("rsmbctl cluster start elsewhere")
    try:
        tree = node.connect()
        closed.reconnect(tree).file.close()
        new = Handle("new").open(tree)
    finally:
        node.run("rsmbctl cluster stop elsewhere")
    node.server.configure(shares=SHARES)
    node.run("rsmbctl cluster start one")
    assert node.opens().keys() == {"kept", "new"}
    tree = node.connect()
    node.run(f"rsmbctl close open {node.opens()['kept']['id']}")
    with refused(Status.OBJECT_NAME_NOT_FOUND):
        kept.reconnect(tree)
    new.reconnect(tree)


def test_a_group_stays_held_through_restarts_but_not_on_another_disk(node):
    node.run("rsmbctl cluster start one")
    handle = Handle("file").open(node.connect())
    node.kill_helper()
    node.run("rsmbctl serve --detach")
    handle.file.tree.call(lock(handle.id, 1, EXCLUSIVE)).check()
    node.run("rmmod rsmbd; rm -rf /run/rsmbd")
    assert node.check() == NOT_HELD
    node.run("rsmbctl serve --detach")
    assert node.check() == 0 and node.check("two") == NOT_HELD
    handle.reconnect(node.connect())
    assert node.opens()["file"]["locks"] == 1

    node.kill_helper()
    node.run(f"{LEAVE}; rsmbctl serve --detach")
    assert node.check() == NOT_HELD
    node.run(RETURN)
    handle.reconnect(node.connect())

    node.run("rsmbctl stop; umount /mnt/one; mkdir /mnt/one/files; rsmbctl serve --detach")
    assert node.check() == NOT_HELD
    node.assert_closed()
    node.run("rmdir /mnt/one/files")


def test_a_reload_leaves_a_held_group_whole(node):
    node.run("rsmbctl cluster start one")
    handle = Handle("file", DELETING | {"options": Option.DELETE_ON_CLOSE}).open(node.connect())
    for change, reason in [
        (f"s/{ONE}/198.18.0.243/", "its addresses would change"),
        ("s,one/files,one,", "[one] would leave it"),
        ("s/group = one/group = three/", "no longer has it"),
    ]:
        node.run(f"sed -i '{change}' /etc/rsmbd/rsmbd.conf")
        assert reason in node.failure("rsmbctl reload")
        node.server.configure(shares=SHARES)
    node.server.configure(shares=SHARES + "[more]\ncopy = one\n")
    node.client().tree("more")
    handle.file.write(b"x")

    # A helper that starts on such a change lets go of the group, and deletes nothing.
    node.kill_helper()
    node.server.configure(shares=SHARES.replace("group = one", "group = three"))
    assert node.check() == NOT_HELD
    node.server.configure(shares=SHARES)
    node.run("rsmbctl cluster start one")
    assert handle.reconnect(node.connect()).file.read(1) == b"x"


def test_a_link_into_a_group_gives_no_way_around_it(node):
    node.run("rsmbctl cluster start one; ln -s /mnt/one/files /srv/share/link")
    node.server.configure(shares=SHARES + "[linked]\npath = /srv/share/link\n")
    with node.server.client() as client, refused(Status.BAD_NETWORK_NAME):
        client.tree("linked")


def test_the_disk_of_a_share_that_came_with_a_reload_is_checked_too(node):
    node.run("rsmbctl cluster start one; mkdir /mnt/one/more")
    node.server.configure(shares=SHARES + "[more]\ncopy = one\npath = /mnt/one/more\n")
    node.run("until grep -q /mnt/one/more /run/rsmbd-groups/one.json; do sleep 0.1; done")
    node.run("rsmbctl stop; cd /mnt/one; mv more old; mkdir more; cd; rsmbctl serve --detach")
    assert node.check() == NOT_HELD


def test_a_stop_fails_while_the_storage_stalls(node):
    node.run("rsmbctl cluster start one; rsmbctl cluster start two")
    tree = node.connect()
    handle = Handle("file").open(tree)
    node.run("fsfreeze -f /mnt/one")
    tree.submit(requests.write(handle.id, b"stalled"))
    tree.channel.call(requests.echo()).check()
    assert "is fenced" in node.failure("rsmbctl cluster stop one --timeout 2")
    assert node.states()["one"] == "stopping"
    node.run("rsmbctl cluster stop two; umount /mnt/two")
    node.run(f"fsfreeze -u /mnt/one; {LEAVE}; {RETURN}")
    handle.reconnect(node.connect())


def test_damaged_records_fail_the_start(node):
    node.run("rsmbctl cluster start one")
    Handle("file").open(node.connect())
    node.run("""
        rsmbctl cluster stop one
        cd /mnt/one/files/.rsmbd-handles/db; rm opens.db-wal; seq 5000 >opens.db
    """)
    assert "cannot be used" in node.failure("rsmbctl cluster start one")
    assert node.check() == NOT_HELD and not node.server.status()["unavailable_shares"]
    node.assert_closed()
    node.run("umount /mnt/one")


@pytest.mark.parametrize("interface", ON_RDMA)
def test_a_program_writes_over_rdma_while_the_group_and_its_address_leave(node, interface):
    address = ON_RDMA[interface]
    change = f"ip address %s {address}/24 dev {interface}"

    def listens():
        entries = json.loads(node.run("rsmbctl rdma --json"))["addresses"]
        return any(it["address"] == address and it["reason"] == "ready" for it in entries)

    def blocks():
        return len(node.run("cat /run/output").split())

    node.run(change % "add")
    node.stack.callback(node.server.guest.attempt, change % "del")
    wait_until(listens)
    options = f"user={USER},password={PASSWORD},ip={address},rdma"
    node.failure(f"mkdir -p /mnt/smb; mount -t cifs //server/one /mnt/smb -o {options}")
    assert not node.server.status()["connections"]
    node.run("rsmbctl cluster start one")
    offered = {str(it.address): it.rdma for it in node.client().interfaces()}
    assert offered == {ONE: False, address: True}
    script = "/src/tools/testing/guest/fixtures/keep_writing.py"
    program = f"python3 {script} /mnt/smb/file /run/enough /run/slow"
    with (
        node.server.mount("rdma,hard,persistenthandles", address, "one"),
        leases.background(node.run, f"rm -f /run/enough; {program}") as outcome,
    ):
        wait_until(lambda: blocks() > 3)
        node.run(f"{LEAVE}; {change % 'del'}")
        wait_until(lambda: not listens())
        before = blocks()
        node.run(f"{change % 'add'}; {RETURN}")
        wait_until(lambda: blocks() > before + 3)
        assert node.opens()["file"]["locks"] == 1
        node.run("touch /run/enough")
        assert outcome().endswith("done\n")
