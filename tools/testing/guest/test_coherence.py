# SPDX-License-Identifier: GPL-2.0
"""Leases and byte-range locks between SMB clients and local programs."""

import os
import struct
from contextlib import contextmanager

import pytest

import descriptors
from administration import afterwards
from harness import USER
from leases import (
    ALL,
    HANDLE,
    READ,
    WRITE,
    background,
    caching,
    durable,
    granted,
    is_durable,
    lease,
    next_break,
)
from users import FILE_RENAME_INFORMATION, open_directory, share_with, write
from winclient import Access, Option, Status, requests
from winclient.requests import InfoType, utf16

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
    file = alice.open("f", **lease(ALL))
    assert granted(file) == ALL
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
    file = alice.open("f", **lease(ALL))
    assert granted(file) == ALL
    with background(local, change) as output:
        state, acknowledge = next_break(alice)
        assert (state, local("stat -c %s f")) == (0, "3")
        acknowledge()
        assert output() == ""
    assert file.read(9) == {"pr": b"new", "pe": b"o"}.get(change[:2], b"old")


def test_nothing_is_cached_beside_a_local_writer(alice, local):
    write(alice, "f")
    with holder(local, """perl -e 'open F, ">>f"; $| = 1; print "open\\n"; sleep'"""):
        assert granted(alice.open("f", **lease(ALL))) == 0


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
    local("mkdir d; head -c 8192 /dev/urandom >d/f; chmod 666 d/f; sync -f d")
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
            echo Y >/proc/fs/nfsd/v4_end_grace || true
            mount -t nfs -o vers=4.2 127.0.0.1:/ /srv/share
            until grep -q 'type: deleg' /proc/fs/nfsd/clients/*/states; do cat /srv/share/f; done
        """)
        assert granted(tree_of(USER).open("f", access=Access.READ, **lease(READ | HANDLE))) == 0


def test_time_machine_gets_durable_handles_without_kernel_leases(server, tree_of, local):
    server.configure(shares=share_with("vfs objects = fruit\nfruit:time machine = yes"))
    local("mkdir bands; mount -t ramfs -o mode=777 ramfs bands")
    with afterwards(server.guest, "rsmbctl stop; umount /srv/share/bands"):
        alice = tree_of(USER)
        file = alice.open(r"bands\0", **durable(lease(ALL)))
        assert (granted(file), is_durable(file)) == (READ | HANDLE, True)
        local("echo changed >bands/0")
        assert next_break(alice)[0] == 0


def test_stopping_releases_a_program_that_waits_for_a_client(server, alice, local):
    alice.open("f", **lease(ALL)).write(b"data")
    with background(local, "cat f") as output:
        next_break(alice)
        local("rsmbctl stop")
        assert output() == "data"


BACKUPS = {
    "tar": "tar -c . | tar -xO",
    "grep": "grep -rh .",
    "gzip": "gzip -c a b c d e | gzip -d",
    "dd": "for name in a b c d e; do dd if=$name iflag=nonblock status=none; done",
}


@pytest.mark.parametrize("backup", BACKUPS)
def test_a_backup_that_does_not_block_gets_the_cached_writes(alice, local, backup):
    local("echo local-d >d; echo local-e >e")
    answer_breaks = caching(alice, {name: f"cached-{name}\n".encode() for name in "abc"})
    with background(local, BACKUPS[backup]) as output:
        answer_breaks()
        assert " ".join(sorted(output().split())) == "cached-a cached-b cached-c local-d local-e"


def test_a_listing_has_the_size_of_cached_writes_also_after_a_rename(alice, local):
    local("mkdir -m 777 d")
    file = alice.open("f", access=Access.ALL, **lease(ALL))
    name = utf16(r"d\f")
    file.set(InfoType.FILE, FILE_RENAME_INFORMATION, struct.pack("<16xI", len(name)) + name)
    with background(local, "find d -type f -printf %s") as output:
        _, acknowledge = next_break(alice)
        file.write(b"cached")
        acknowledge()
        assert output() == "6"


def test_a_writer_that_does_not_block_comes_after_the_cached_writes(alice, local):
    answer_breaks = caching(alice, {"f": b"cached"})
    with background(local, "truncate -s 5 f; cat f") as output:
        answer_breaks()
        assert output() == "cache"


def test_a_program_runs_though_its_client_caches_the_handle_that_wrote_it(alice, local):
    local("install -m 777 /dev/null run")
    file = alice.open("run", **lease(ALL))
    file.write(b"#!/bin/sh\necho ran\n")
    with background(local, "./run") as output:
        assert not next_break(alice)[0] & HANDLE
        file.close()
        assert output() == "ran"


def test_a_write_lease_that_is_granted_again_holds_readers_up_again(server, alice, local):
    key, restore = os.urandom(16), "sysctl -q fs.lease-break-time=45"
    with afterwards(server.guest, restore):
        for data in ("first", "later"):
            # The kernel's time for the first break runs out before the second.
            local("sysctl -q fs.lease-break-time=5" if data == "first" else f"{restore}; sleep 6")
            file = alice.open("f", **lease(ALL, key))
            assert granted(file) == ALL
            with background(local, "cat f") as output:
                _, acknowledge = next_break(alice)
                file.write(data.encode())
                acknowledge()
                assert output() == data


def test_a_lease_that_gets_a_writer_holds_readers_up(alice, local):
    write(alice, "f", b"old")
    key = os.urandom(16)
    assert granted(alice.open("f", access=Access.READ, **lease(ALL, key))) == ALL
    file = alice.open("f", **lease(ALL, key))
    with background(local, "dd if=f iflag=nonblock status=none") as output:
        _, acknowledge = next_break(alice)
        file.write(b"new")
        acknowledge()
        assert output() == "new"


def test_a_lease_that_gets_a_writer_beside_a_local_reader_stops_caching_writes(alice, local):
    write(alice, "f")
    key = os.urandom(16)
    assert granted(alice.open("f", access=Access.READ, **lease(ALL, key))) == ALL
    with holder(local, """perl -e 'open F, "<f"; $| = 1; print "open\\n"; sleep'"""):
        alice.open("f", **lease(ALL, key))
        assert next_break(alice)[0] == READ | HANDLE


def test_nobody_waits_for_a_silent_client_that_cannot_write(server, tree_of, local):
    local("mkdir a b c; for name in x y z; do echo $name >$name; done")
    silent, timeouts = tree_of(USER, "readonly"), server.counters()["break_timeouts"]
    for name in "abc":
        assert granted(open_directory(silent, name, **lease(READ | HANDLE))) == READ | HANDLE
    for name in "xyz":
        assert granted(silent.open(name, access=Access.READ, **lease(ALL))) == ALL
    changes = "touch {a,b,c}/new; cat x y z; truncate -s 1 x; chmod 600 y; mv z w"
    assert local(changes).split() == ["x", "y", "z"]
    assert server.counters()["break_timeouts"] == timeouts
    assert [next_break(silent)[0] for _ in "abcxyz"] == [0] * 6


def test_local_programs_wait_once_for_a_silent_client_that_can_write(server, alice, local):
    for name in "xyz":
        alice.open(name, **lease(ALL)).write(name.encode())
    timeouts = server.counters()["break_timeouts"]
    with background(local, "cat x y z") as output:
        assert [next_break(alice)[0] for _ in "xyz"] == [READ | HANDLE] * 3
        assert server.counters()["break_timeouts"] == timeouts, "they came one after the other"
        assert output() == "xyz"
    assert granted(alice.open("next", **lease(ALL))) == READ | HANDLE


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
