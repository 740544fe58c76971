# SPDX-License-Identifier: GPL-2.0
"""Change notification for changes made over SMB, locally and over NFS."""

import pytest

import descriptors
from descriptors import ALLOW, DENY, EVERYONE, Ace
from harness import OTHER_USER, USER
from users import named_entries, open_directory, rename, share_with, write
from winclient import Access, Status, requests

NAMES, ATTRIBUTES, SIZE, SECURITY, STREAM_NAME = 0x3, 0x4, 0x8, 0x100, 0x200
ADDED, REMOVED, MODIFIED, OLD_NAME, NEW_NAME, ADDED_STREAM = range(1, 7)
WATCHES_PER_SESSION = 4096


class Watch:
    """A directory whose changes are being queued."""

    def __init__(self, tree, path="", events=NAMES, recursive=True, limit=4096):
        self.tree, self.directory = tree, open_directory(tree, path)
        self.request = requests.change_notify(self.directory.id, events, recursive, limit)
        assert self.drain().status == Status.CANCELLED

    def ask(self):
        sent = self.tree.submit(self.request)
        self.tree.channel.connection.wait_interim(sent)
        return sent

    def drain(self):
        """The reply with what is queued, without waiting for more."""
        sent = self.ask()
        self.tree.channel.cancel(sent)
        return self.tree.channel.wait(sent)

    def changes(self, sent=None):
        reply = (self.tree.channel.wait(sent) if sent else self.drain()).check()
        return list(named_entries(reply.buffer(*reply.fields("<2xHI"))))


def test_a_waiting_request_hears_of_smb_and_local_changes(alice, bob, local):
    watch = Watch(alice)
    for name, create in (("smb", lambda: write(bob, "smb")), ("local", lambda: local(">local"))):
        sent = watch.ask()
        create()
        assert watch.changes(sent) == [(ADDED, name)]


def test_local_changes_throughout_a_tree(alice, local):
    local("mkdir -p d/old outside")
    tree, flat = Watch(alice, "d"), Watch(alice, "d", recursive=False)
    local("""
        mkdir -p d/new/deep
        touch d/new/deep/a:b outside/unseen
        mv d/new/deep/a:b d/new/deep/c
        ln d/new/deep/c d/link
        mv d/link d/old
        mv d/old/link outside
    """)
    assert tree.changes() == [
        (ADDED, "new"),
        (ADDED, r"new\deep"),
        (ADDED, "new\\deep\\a\uf022b"),
        (OLD_NAME, "new\\deep\\a\uf022b"),
        (NEW_NAME, r"new\deep\c"),
        (ADDED, "link"),
        (REMOVED, "link"),
        (ADDED, r"old\link"),
        (REMOVED, r"old\link"),
    ]
    assert flat.changes() == [(ADDED, "new"), (ADDED, "link"), (REMOVED, "link")]


def test_filters(alice, local):
    write(alice, "f")
    watches = {
        kind: Watch(alice, events=kind) for kind in (ATTRIBUTES, SIZE, SECURITY, STREAM_NAME)
    }

    def heard():
        return {kind for kind, watch in watches.items() if watch.drain().status == Status.SUCCESS}

    local("echo 1 >>f; echo 2 >>f")
    assert watches[SIZE].changes() == [(MODIFIED, "f")]
    assert heard() == set()
    local("chmod 600 f")
    assert heard() == {ATTRIBUTES, SECURITY}
    descriptors.put(alice, "f", [Ace(ALLOW, EVERYONE, Access.ALL)])
    assert heard() == {SECURITY}
    alice.open("f:notes").close()
    assert watches[STREAM_NAME].changes() == [(ADDED_STREAM, "f:notes")]


def test_changes_over_nfs(alice, guest):
    watch = Watch(alice, events=NAMES | SIZE)
    guest.run("""
        modprobe -a nfsd nfsv3
        mkdir -p /mnt/nfs /var/lib/nfs /run/rpcbind
        mountpoint -q /proc/fs/nfsd || mount -t nfsd nfsd /proc/fs/nfsd
        touch /var/lib/nfs/{etab,rmtab}
        rpcbind -f & binder=$!
        until rpcinfo &>/dev/null; do sleep 0.2; done
        exportfs -o rw,no_root_squash,no_subtree_check,fsid=7 127.0.0.1:/srv/share
        rpc.mountd -F & mounter=$!
        trap 'umount /mnt/nfs; rpc.nfsd 0; exportfs -ua; exportfs -f; kill $binder $mounter' EXIT
        rpc.nfsd -N 4 1
        mount -t nfs -o vers=3,nolock 127.0.0.1:/srv/share /mnt/nfs
        mkdir /mnt/nfs/d
        echo data >/mnt/nfs/d/f
        rm /mnt/nfs/d/f
    """)
    changes = watch.changes()
    assert [change for change in changes if change != (MODIFIED, "d")] == [
        (ADDED, "d"),
        (ADDED, r"d\f"),
        (MODIFIED, r"d\f"),
        (REMOVED, r"d\f"),
    ]


def test_overflow_asks_for_a_listing_and_then_recovers(alice, local):
    watch = Watch(alice, limit=200)
    local("touch file-{1..50}")
    assert watch.drain().status == Status.NOTIFY_ENUM_DIR
    local("rm file-1")
    assert watch.changes() == [(REMOVED, "file-1")]


def test_requests_are_served_in_order_and_end_with_the_handle(alice, local):
    watch = Watch(alice)
    first, second, third = watch.ask(), watch.ask(), watch.ask()
    local("touch a b")
    assert (watch.changes(first), watch.changes(second)) == ([(ADDED, "a")], [(ADDED, "b")])
    watch.directory.close()
    assert alice.channel.wait(third).status == Status.NOTIFY_CLEANUP


@pytest.mark.parametrize("removal", ["rmdir d", "mkdir e; mv -T e d"])
def test_a_request_ends_when_its_directory_goes(alice, local, removal):
    sent = Watch(alice, "d").ask()
    local(removal)
    assert alice.channel.wait(sent).status == Status.DELETE_PENDING


def test_names_that_cannot_be_listed_are_not_told(server, tree_of, local):
    server.configure(shares=share_with("veto files = /*.key/"))
    alice, bob = tree_of(USER), tree_of(OTHER_USER)
    local("mkdir -p by-mode/open; chmod 711 by-mode")
    open_directory(alice, "by-acl").close()
    no_listing = Ace(DENY, EVERYONE, Access.READ_DATA)
    descriptors.put(alice, "by-acl", [no_listing, Ace(ALLOW, EVERYONE, Access.ALL)])
    watch = Watch(bob)
    sent = watch.ask()
    local("touch by-mode/secret by-mode/open/secret by-acl/secret secret.key; touch seen")
    assert watch.changes(sent) == [(ADDED, "seen")]

    local("touch by-mode/secret-2")
    rename(alice, "by-acl", "moved")
    local("rm -r by-mode")
    assert watch.drain().status == Status.NOTIFY_ENUM_DIR


def test_a_session_has_a_limit_of_watches(server, tree_of):
    server.configure("max open files = 10000")
    alice = tree_of(USER)

    def watch_many(count):
        opens = [alice.submit(requests.create("", Access.READ)) for _ in range(count)]
        ids = [alice.channel.wait(sent).check().fields("<64x16s")[0] for sent in opens]
        asked = [alice.submit(requests.change_notify(file, NAMES)) for file in ids]
        for sent in asked:
            alice.channel.connection.wait_interim(sent)
            alice.channel.cancel(sent)
        return ids[0], {alice.channel.wait(sent).status for sent in asked}

    for _ in range(WATCHES_PER_SESSION // 128):
        file, statuses = watch_many(128)
        assert statuses == {Status.CANCELLED}
    with server.counting_a_refusal():
        assert watch_many(1)[1] == {Status.INSUFFICIENT_RESOURCES}
    alice.call(requests.close(file)).check()
    assert watch_many(1)[1] == {Status.CANCELLED}


def test_the_module_unloads_under_a_waiting_request(alice, guest):
    Watch(alice).ask()
    guest.run(
        """
        (while :; do : >/srv/share/busy; done) & writer=$!
        trap 'kill $writer' EXIT
        rsmbctl stop
        rmmod rsmbd
        modprobe rsmbd
    """,
        timeout=60,
    )
