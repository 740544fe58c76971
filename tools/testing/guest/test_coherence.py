# SPDX-License-Identifier: GPL-2.0
"""Leases and byte-range locks between SMB clients and local programs."""

import os
import struct
import time
from contextlib import contextmanager

import pytest

import descriptors
from administration import afterwards
from harness import USER
from users import open_directory, write
from winclient import Access, Command, Option, Request, Status, requests
from winclient.requests import InfoType

READ, HANDLE, WRITE = 1, 2, 4
LEASE, ACK_REQUIRED, HAS_PARENT = 0xFF, 1, 4
SHARED, EXCLUSIVE, UNLOCK, FAIL_IMMEDIATELY = 1, 2, 4, 0x10
# Sets its argument's lock, "TYPE START LENGTH", on `f`, prints whether it could, and may stay.
LOCKER = """perl -e '
    use Fcntl; $| = 1; open F, "+<f" or die; ($type, $start, $length, $stay) = @ARGV;
    $lock = pack "s s x4 q q i x4", $type eq "read" ? F_RDLCK : F_WRLCK, 0, $start, $length, 0;
    print fcntl(F, F_SETLK, $lock) ? "locked\\n" : "refused\\n"; sleep if $stay'"""
# Takes a read delegation on `f` (F_SETDELEG), as nfsd does, and ignores its recall.
DELEGATE = """perl -e '
    $| = 1; $SIG{IO} = sub { open R, ">/run/recalled" }; open F, "<f" or die;
    print fcntl(F, 1040, $wish = pack "I S S", 0, 0, 0) ? "delegated\\n" : "refused\\n";
    sleep while 1'"""


def lease(state, key=None, parent=b""):
    wish = struct.pack(
        "<16sII8x16s4x", key or os.urandom(16), state, HAS_PARENT * bool(parent), parent
    )
    return {"oplock": LEASE, "contexts": {b"RqLs": wish}}


def granted(file):
    level, offset = file.created.fields("<2xB77xI")
    if level != LEASE:
        return 0
    data = offset + struct.unpack_from("<H", file.created.raw, offset + 10)[0]
    return struct.unpack_from("<I", file.created.raw, data + 16)[0]


def next_break(tree):
    """The state that is left, and a function that acknowledges it if that is asked for."""
    flags, key, state = tree.channel.connection.wait_break().fields("<4xI16s4xI")
    request = Request(Command.OPLOCK_BREAK, struct.pack("<H6x16sI8x", 36, key, state))
    return state, lambda: flags & ACK_REQUIRED and tree.call(request).check()


@contextmanager
def background(local, script):
    """Yields a function that waits for the script's output."""
    process = local(f"rm -f /run/done; ({script}; touch /run/done) &>/run/output & echo $!")
    try:
        yield lambda: local("until [ -e /run/done ]; do sleep 0.1; done; cat /run/output")
    finally:
        local(f"kill {process} 2>/dev/null || true")


@contextmanager
def holder(local, command):
    """A local program that has done its work once it prints, and stays."""
    process, output = local(f"""
        : >/run/held; {command} >/run/held & echo $!
        until [ -s /run/held ]; do sleep 0.1; done; cat /run/held
    """).split()
    try:
        yield output
    finally:
        local(f"kill {process}; while [ -e /proc/{process}/fd/1 ]; do sleep 0.1; done")


def test_a_local_reader_sees_what_the_client_had_cached(alice, local):
    file = alice.open("f", **lease(READ | HANDLE | WRITE))
    assert granted(file) == READ | HANDLE | WRITE
    with background(local, "cat f") as output:
        state, acknowledge = next_break(alice)
        assert not state & WRITE
        file.write(b"flushed")
        acknowledge()
        assert output() == "flushed"


@pytest.mark.parametrize(
    "change", ["printf new >f", "mv f g", "rm f", "perl -e 'truncate q(f), 1'"]
)
def test_a_local_change_breaks_the_lease_first(alice, local, change):
    write(alice, "f", b"old")
    file = alice.open("f", **lease(READ | HANDLE | WRITE))
    assert granted(file) == READ | HANDLE | WRITE
    with background(local, change) as output:
        state, acknowledge = next_break(alice)
        assert (state, local("stat -c %s f")) == (0, "3")
        acknowledge()
        assert output() == ""
    assert file.read(9) == {"pr": b"new", "pe": b"o"}.get(change[:2], b"old")


def test_nothing_is_cached_beside_a_local_writer(alice, local):
    write(alice, "f")
    with holder(local, """perl -e 'open F, ">>f"; $| = 1; print "open\\n"; sleep'"""):
        assert granted(alice.open("f", **lease(READ | HANDLE | WRITE))) == 0


@pytest.mark.parametrize("change", ["touch d/new", "rm d/f", "echo more >>d/f"])
def test_a_local_change_in_a_directory_breaks_its_lease(alice, local, change):
    local("mkdir d; touch d/f")
    assert granted(open_directory(alice, "d", **lease(READ | HANDLE))) == READ | HANDLE
    with background(local, change) as output:
        state, acknowledge = next_break(alice)
        acknowledge()
        assert (state, output()) == (0, "")


@pytest.mark.parametrize("options", [0, Option.NO_BUFFERING], ids=["cached", "direct"])
def test_a_clients_write_spares_its_own_lease_on_the_directory(alice, local, options):
    # A write that needs no new block ends after the call that starts it.
    local("mkdir d; head -c 8192 /dev/urandom >d/f; chmod 666 d/f; sync")
    parent, key = os.urandom(16), os.urandom(16)
    assert granted(open_directory(alice, "d", **lease(READ | HANDLE, parent))) == READ | HANDLE
    alice.open(r"d\f", options=options, **lease(READ, parent=parent)).write(bytes(4096))
    assert granted(alice.open("marker", **lease(READ, key))) == READ
    local("printf new >marker")
    assert alice.channel.connection.wait_break().fields("<8x16s") == (key,)


def test_nothing_is_cached_on_nfs(server, tree_of):
    guest = server.guest
    if guest.attempt("modprobe -a nfsd nfsv4").status:
        pytest.skip("this kernel has no NFSv4")
    exporter = guest.run("""
        mkdir -p /srv/export /var/lib/nfs/v4recovery; touch /var/lib/nfs/{etab,rmtab}
        echo data >/srv/export/f
        mountpoint -q /proc/fs/nfsd || mount -t nfsd nfsd /proc/fs/nfsd
        exportfs -o rw,no_root_squash,no_subtree_check,fsid=0 127.0.0.1:/srv/export
        rpc.mountd -F -N 3 &>/dev/null & echo $!
    """).split()[-1]
    stop = "rsmbctl stop; umount /srv/share; rpc.nfsd 0; exportfs -ua; exportfs -f"
    with afterwards(guest, f"{stop}; kill {exporter}; rm -r /srv/export"):
        guest.run("""
            rpc.nfsd -N 3 -V 4 --grace-time 10 1
            mount -t nfs -o vers=4.2 127.0.0.1:/ /srv/share
            until grep -q 'type: deleg' /proc/fs/nfsd/clients/*/states; do cat /srv/share/f; done
        """)
        assert granted(tree_of(USER).open("f", access=Access.READ, **lease(READ | HANDLE))) == 0


def test_stopping_releases_a_program_that_waits_for_a_client(alice, local):
    alice.open("f", **lease(READ | HANDLE | WRITE)).write(b"data")
    with background(local, "cat f") as output:
        next_break(alice)
        start = time.monotonic()
        local("rsmbctl stop")
        assert output() == "data"
        assert time.monotonic() - start < 30, "it waited for the break to time out"


@pytest.mark.parametrize("cancels", [False, True])
def test_a_change_of_permissions_waits_for_a_delegation(alice, local, cancels):
    write(alice, "f")
    file = alice.open("f", access=Access.WRITE_DAC)
    private = descriptors.encode(
        [descriptors.Ace(0, descriptors.get(alice, "f").owner, Access.ALL)]
    )
    with holder(local, f"rm -f /run/recalled; {DELEGATE}") as outcome:
        assert outcome == "delegated"
        sent = alice.submit(
            requests.set_info(file.id, InfoType.SECURITY, 0, private, descriptors.DACL)
        )
        local("until [ -e /run/recalled ]; do sleep 0.1; done")
        if cancels:
            alice.channel.cancel(sent)
            assert alice.channel.wait(sent).status == Status.CANCELLED
    if not cancels:
        alice.channel.wait(sent).check()
    assert local("stat -c %A f").endswith("------") != cancels


def lock(file, offset, length, flags):
    return file.tree.call(requests.lock(file.id, offset, length, flags)).status


def test_smb_locks_keep_local_ones_out(alice, local):
    file = alice.open("f")

    def attempts(*locks):
        return local("\n".join(f"{LOCKER} {each}" for each in locks)).split()

    assert lock(file, 0, 10, EXCLUSIVE | FAIL_IMMEDIATELY) == Status.SUCCESS
    assert attempts("read 9 1", "write 10 1") == ["refused", "locked"]
    for offset in (20, 25):
        assert lock(file, offset, 10, SHARED | FAIL_IMMEDIATELY) == Status.SUCCESS
    assert lock(file, 20, 10, UNLOCK) == Status.SUCCESS
    # The POSIX locks had merged; what the second SMB lock covers must stay.
    assert attempts("write 20 5", "write 25 1", "read 25 1") == ["locked", "refused", "locked"]
    file.close()
    assert attempts("write 0 100") == ["locked"]


def test_local_locks_keep_smb_ones_out(alice, local):
    file = alice.open("f")
    with holder(local, f"{LOCKER} read 0 10 stay") as outcome:
        assert outcome == "locked"
        assert lock(file, 5, 1, EXCLUSIVE | FAIL_IMMEDIATELY) == Status.LOCK_NOT_GRANTED
        assert lock(file, 5, 1, SHARED | FAIL_IMMEDIATELY) == Status.SUCCESS
        blocked = alice.submit(requests.lock(file.id, 0, 1, EXCLUSIVE))
        assert alice.channel.connection.wait_interim(blocked).interim
    assert alice.channel.wait(blocked).status == Status.SUCCESS
