# SPDX-License-Identifier: GPL-2.0
"""Streams that outgrow their xattrs, and the hidden directory that has their data."""

import os
import string
import struct

import pytest

import descriptors
import file_information as fi
from descriptors import ALLOW, EVERYONE, Ace
from harness import OTHER_USER, USER
from scratch import delete, exported, mounted
from users import listing, named_entries, open_directory, share_with, try_open, write
from winclient import Access, Disposition, Status, requests
from windows_site import refused, wait_until

STORE = ".rsmbd-streams"
XATTR = "'user.DosStream.s:$DATA'"
FILE_CORRUPT_ERROR = 0xC000_0102
DATA = os.urandom(300 << 10)
FILE_SYSTEMS = {
    "ext4": "mkfs.ext4 -qF -b 4096",
    "xfs": "mkfs.xfs -qf -K",
    "btrfs": "mkfs.btrfs -qf -K",
}


def content(tree, path, **how):
    with fi.existing(tree, path, **how) as file:
        return file.read(1 << 20)


def patch(tree, path, data):
    with tree.open(path) as file:
        file.write(data)


def backing_files(local):
    return local(f"find . -path '*/{STORE}/*.stream'").split()


def short_name(name):
    """That of a name with one leading dot."""
    digest, digits = 0xCBF2_9CE4_8422_2325, string.digits + string.ascii_uppercase
    for byte in name.encode():
        digest = (digest ^ byte) * 0x100_0000_01B3 % 2**64
    tail = "".join("~" if place == 5 else digits[digest // 36**place % 36] for place in range(7))
    return name[1].upper() + tail


def sweep(tree, local):
    """Returns once the store was swept."""
    before = set(backing_files(local))
    write(tree, "bait:s", DATA)
    (bait,) = set(backing_files(local)) - before
    local(f"setfattr -x user.DosStreamExt.rsmbd-swept {STORE} || true")
    delete(tree, "bait")
    wait_until(lambda: bait not in backing_files(local))
    wait_until(lambda: "rsmbd-swept" in local(f"getfattr {STORE}"))


def test_a_download_mark_and_a_large_stream_are_kept_by_default(server, tmp_path):
    server.guest.run("""
        printf '[share]\\npath = /srv/share\\nread only = no\\n' >/etc/rsmbd/rsmbd.conf
        rsmbctl reload
    """)
    for stream, data in [("Zone.Identifier", b"[ZoneTransfer]\r\nZoneId=3\r\n"), ("big", DATA)]:
        (tmp_path / "in").write_bytes(data)
        done = server.smbclient(f"lcd {tmp_path}; put in f:{stream}; get f:{stream} out")
        assert "NT_STATUS" not in done.stdout
        assert (tmp_path / "out").read_bytes() == data


def test_a_small_stream_is_an_xattr_in_sambas_format(either, local):
    with fi.connect(either) as tree:
        write(tree, "file:s", b"mark")
    assert local(f"getfattr -e hex -n {XATTR} file").endswith(b"mark\0".hex())
    assert local("ls -A") == "file"


@pytest.mark.parametrize("kind", FILE_SYSTEMS)
def test_a_stream_grows_and_shrinks(server, local, kind):
    with mounted(server, FILE_SYSTEMS[kind]), fi.connect(server) as tree:
        with fi.create(tree, "file:s") as stream:
            size = 0
            for end in (100, 3000, 5000, 20_000, 70_000, len(DATA)):
                stream.write(DATA[size:end], size)
                size = end
                assert stream.read(1 << 20) == DATA[:end]
            stream.tree.call(requests.flush(stream.id)).check()
            fi.set_size(stream, 1 << 36)
        patch(tree, "file:s", b"x")
        with fi.existing(tree, "file:s", access=Access.ALL) as stream:
            assert fi.streams(stream) == {"::$DATA": 0, ":s:$DATA": 1 << 36}
            assert stream.read(9, (1 << 36) - 4) == bytes(4)
            fi.set_size(stream, 80_000)
            assert stream.read(1 << 20) == b"x" + DATA[1:80_000]
        write(tree, "file:s", b"small")
        assert local(f"getfattr -e hex -n {XATTR} file").endswith(b"small\0".hex())
        wait_until(lambda: not backing_files(local))


@pytest.mark.parametrize("size", [100, 3 << 20], ids=["small", "large"])
def test_zeroing_a_stream_stays_within_the_range_and_the_stream(server, size):
    def zero(start, end):
        fi.control(stream, fi.SET_ZERO_DATA, struct.pack("<qq", start, end))

    data = os.urandom(size)
    with fi.connect(server) as tree:
        write(tree, "file", b"own")
        with fi.create(tree, "file:s", data) as stream:
            zero(10, size - 20)
            zero(size - 10, size + 10)
            zero(size + 10, size + 20)
        with fi.existing(tree, "file:s") as stream:
            assert stream.read(size + 20) == data[:10] + bytes(size - 30) + data[-20:-10] + bytes(
                10
            )
        assert content(tree, "file") == b"own"


def test_zeroing_a_huge_stream_takes_no_space(server):
    with fi.connect(server) as tree, fi.create(tree, "file:s", b"first") as stream:
        fi.set_size(stream, 1 << 40)
        fi.control(stream, fi.SET_ZERO_DATA, struct.pack("<qq", 1, 1 << 40))
        assert stream.read(5) == b"f" + bytes(4)
    assert int(server.guest.run("du -sk /srv/share").split()[0]) < 1024


def test_streams_leave_room_for_an_acl_on_plain_ext4(server):
    dacl = [Ace(ALLOW, f"S-1-22-1-{5000 + n}", Access.READ) for n in range(20)]
    dacl.append(Ace(ALLOW, EVERYONE, Access.ALL))
    sizes = [3800, 1500, 1500, 900, 400, 200, 200, 200, 200, 200]
    with mounted(server, FILE_SYSTEMS["ext4"]), fi.connect(server) as tree:
        for number, size in enumerate(sizes):
            write(tree, f"file:{number}", DATA[:size])
        descriptors.put(tree, "file", dacl)
        assert descriptors.get(tree, "file").dacl == dacl
        assert [content(tree, f"file:{n}") for n in range(10)] == [DATA[:n] for n in sizes]


def test_the_owners_quota_counts_and_a_refused_write_changes_nothing(server, local):
    with mounted(server, FILE_SYSTEMS["xfs"], "uquota"), fi.connect(server) as tree:
        local(f"xfs_quota -x -c 'limit bhard=500k {USER}' /srv/share")
        with fi.create(tree, "file:s", b"small") as stream:
            with refused(Status.DISK_FULL):
                stream.write(DATA * 3)
            assert stream.read(99) == b"small" and backing_files(local) == []
            stream.write(DATA)
            with refused(Status.DISK_FULL):
                stream.write(DATA * 2, len(DATA))
        assert content(tree, "file:s") == DATA


def test_a_local_copy_and_its_original_do_not_affect_each_other(alice, local):
    write(alice, "original:s", DATA)
    local("for copy in written deleted kept; do cp -a original $copy; done; ln original link")
    patch(alice, "written:s", b"copy")
    delete(alice, "deleted")
    patch(alice, "original:s", b"mine")
    assert content(alice, "link:s") == b"mine" + DATA[4:]
    delete(alice, "original")
    sweep(alice, local)
    assert content(alice, "link:s") == b"mine" + DATA[4:]
    delete(alice, "link")
    sweep(alice, local)
    assert content(alice, "kept:s") == DATA
    assert content(alice, "written:s") == b"copy" + DATA[4:]
    assert len(backing_files(local)) == 2


def test_two_writers_share_one_backing_file(alice, local):
    with alice.open("file:s") as first, alice.open("file:s") as second:
        first.write(DATA)
        files = backing_files(local)
        second.write(b"2", 1)
        first.write(b"1")
        assert backing_files(local) == files
    assert content(alice, "file:s") == b"12" + DATA[2:]


def test_the_space_comes_back_however_a_stream_goes(alice, local):
    for name in ("stream", "file", "overwritten", "replaced"):
        write(alice, f"{name}:s", DATA)
    open_directory(alice, "directory").close()
    write(alice, "directory:s", DATA)
    assert len(backing_files(local)) == 5
    for path in ("stream:s", "file", "directory"):
        delete(alice, path)
    write(alice, "overwritten")
    with fi.create(alice, "new") as new:
        fi.rename(new, "replaced", replace=True)
    wait_until(lambda: not backing_files(local))


def test_the_orphan_of_a_local_rm_goes_after_a_week(server, alice, local):
    local("date -s '-8 days'")
    try:
        for name in ("old", "kept"):
            write(alice, f"{name}:s", DATA)
    finally:
        local("date -s '+8 days'")
    before = set(backing_files(local))
    write(alice, "recent:s", DATA)
    (recent,) = set(backing_files(local)) - before
    local("rm old recent")
    sweep(alice, local)
    assert len(backing_files(local)) == 2 and recent in backing_files(local)
    assert content(alice, "kept:s") == DATA


@pytest.mark.parametrize(
    "copy",
    [
        "rsync -aAX . /srv/restored",
        "tar -c --acls --xattrs . | tar -xC /srv/restored --acls --xattrs",
    ],
)
def test_a_backup_has_the_streams(server, alice, tree_of, local, copy):
    open_directory(alice, "dir").close()
    write(alice, r"dir\file:s", DATA)
    local(f"mkdir /srv/restored; mount -t tmpfs tmpfs /srv/restored; {copy}; rm -r dir {STORE}")
    try:
        server.configure(shares=share_with("", "/srv/restored"))
        assert content(tree_of(USER), r"dir\file:s") == DATA
    finally:
        server.guest.run("umount -l /srv/restored; rmdir /srv/restored")


def test_a_previous_version_has_the_stream_as_it_was(server, local):
    with mounted(server, FILE_SYSTEMS["btrfs"]):
        server.configure(shares=share_with("vfs objects = shadow_copy2 streams_xattr"))
        with fi.connect(server) as tree, fi.create(tree, "file:s", DATA) as stream:
            local("""
                mkdir .snapshots
                btrfs -q subvolume snapshot -r . .snapshots/@GMT-2020.01.02-03.04.05
            """)
            stream.write(b"later")
            then = {b"TWrp": struct.pack("<Q", fi.EARLIER)}
            assert content(tree, "file:s", contexts=then) == DATA
            write(tree, "file:s", b"small")
            wait_until(lambda: local(f"ls {STORE}") == "")
            assert content(tree, "file:s", contexts=then) == DATA


def test_a_nested_mount_has_its_own_store(server, alice, local):
    local("mkdir nested; mount -t tmpfs tmpfs nested")
    try:
        write(alice, r"nested\file:s", DATA)
        assert content(alice, r"nested\file:s") == DATA
        assert [os.path.dirname(it) for it in backing_files(local)] == [f"./nested/{STORE}"]
    finally:
        local("umount -l nested")


def test_two_shares_over_one_tree(server, tree_of, local):
    local("mkdir -m 777 inner")
    server.configure(shares=share_with("") + "[inner]\npath = /srv/share/inner\nread only = no\n")
    outer, inner = tree_of(USER), tree_of(USER, "inner")
    write(outer, r"inner\first:s", DATA)
    open_directory(inner, "dir").close()
    for name in ("file", r"dir\file"):
        write(inner, f"{name}:s", DATA)
    assert content(inner, "first:s") == DATA
    for name in ("first", "file", "dir"):
        with fi.existing(outer, rf"inner\{name}", access=Access.DELETE) as entry:
            fi.rename(entry, name)
    delete(outer, "inner")
    assert listing(outer) == {"first", "file", "dir"}
    assert [content(outer, f"{name}:s") for name in ("first", "file", r"dir\file")] == [DATA] * 3


def test_a_nested_store_serves_links_outside_it_and_survives_chmod(server, tree_of, local):
    local("mkdir -m 777 inner")
    server.configure(shares=share_with("") + "[inner]\npath = /srv/share/inner\nread only = no\n")
    outer = tree_of(USER)
    write(tree_of(USER, "inner"), "file:s", DATA)
    local("ln inner/file link")
    patch(outer, r"inner\file:s", b"new")
    local("chmod -R g+rwX .")
    assert content(outer, "link:s") == b"new" + DATA[3:]


def test_a_forged_pointer_reaches_nothing(alice, bob, local):
    write(alice, "secret:s", DATA)
    (backing,) = backing_files(local)
    key = os.path.basename(backing).removesuffix(".stream")
    local(f"""
        chmod 600 secret
        mkdir -m 777 own
        echo private >own/victim; chmod 600 own/victim
        runuser -u {OTHER_USER} -- bash -e <<'END'
            ! cat {backing} 2>/dev/null
            cd own; mkdir {STORE}; touch guessed moved
            setfattr -n {XATTR} -v 0x0072736d62640001{key}ff guessed
            setfattr -n {XATTR} -v 0x0072736d62640001{"00" * 16}ff moved
            mv victim {STORE}/$(head -c 16 /dev/zero | sha256sum | head -c 32).stream
END
    """)
    for name in ("guessed", "moved"):
        for attempt in (content, lambda *where: patch(*where, b"x")):
            with refused(FILE_CORRUPT_ERROR):
                attempt(bob, rf"own\{name}:s")
        delete(bob, rf"own\{name}")
    assert local(f"cat own/{STORE}/*") == "private" and content(alice, "secret:s") == DATA


def test_data_that_looks_like_a_pointer_is_data(server, tree_of):
    server.configure("streams format = ksmbd")
    tree, data = tree_of(USER), b"\0rsmbd\0\1" + bytes(16) + b"\xff"
    write(tree, "file:s", data)
    assert content(tree, "file:s") == data


def test_clients_never_meet_the_store(server, local):
    with mounted(server, "mkfs.ext4 -qF -O casefold"):
        local("mkdir -m 777 folded; chattr +F folded")
        server.configure(shares=share_with("", "/srv/share/folded"))
        with fi.connect(server) as tree, open_directory(tree, "") as root:
            watch = tree.submit(requests.change_notify(root.id, 0x3, recursive=True))
            write(tree, ":s", DATA)
            write(tree, "file")
            reply = tree.channel.wait(watch).check()
            changes = {name for _, name in named_entries(reply.buffer(*reply.fields("<2xHI")))}
            assert not any("rsmbd" in name or ".stream" in name for name in changes)
            assert listing(tree) == {"file"}
            # Even if its mode did not keep them out.
            local(f"chmod 777 folded/{STORE}; mkdir folded/.rsmbd-streamt")
            assert fi.listing(tree, pattern="*~*").keys() == {".rsmbd-streamt"}
            assert try_open(tree, short_name(".rsmbd-streamt")) == Status.SUCCESS
            assert try_open(tree, short_name(STORE)) == Status.OBJECT_NAME_NOT_FOUND
            assert fi.listing(tree, pattern=short_name(STORE)) == {}
            for name in (STORE, STORE.upper(), ".r\u017fmbd-\ufb06reams", STORE + "\u200b"):
                assert try_open(tree, name) == Status.OBJECT_NAME_NOT_FOUND
                assert try_open(tree, rf"{name}\x", disposition=Disposition.CREATE) != 0
                assert fi.listing(tree, pattern=name) == {}
                with refused(Status.ACCESS_DENIED), fi.create(tree, "file") as file:
                    fi.rename(file, name, replace=True)


def test_renaming_and_copying_a_large_stream(alice, local):
    with fi.create(alice, "file", DATA) as file:
        fi.rename(file, ":first")
        fi.rename(file, ":second")
        assert fi.streams(file) == {"::$DATA": 0, ":second:$DATA": len(DATA)}
        with fi.create(alice, "copy:s") as copy:
            fi.copy_chunks(file, copy, (0, 0, len(DATA)))
        fi.rename(file, "::$DATA", replace=True)
    assert content(alice, "file") == content(alice, "copy:s") == DATA
    wait_until(lambda: len(backing_files(local)) == 1)


def test_a_failed_overwrite_keeps_the_streams(server, tree_of):
    server.configure(shares=share_with("vfs objects = fruit streams_xattr"))
    tree = tree_of(USER)
    streams = {"small": b"small", "large": DATA, "AFP_Resource": b"fork"}
    for name, data in streams.items():
        write(tree, f"file:{name}", data)
    with refused(Status.DISK_FULL):
        fi.create(tree, "file", contexts={b"AlSi": struct.pack("<Q", 1 << 45)})
    assert {name: content(tree, f"file:{name}") for name in streams} == streams


def test_on_nfs_with_root_squash(server, tree_of):
    def files():
        return server.guest.run(f"cd /srv/export/{STORE}; stat -c '%U %a' * || true")

    with exported(server):
        server.configure(shares=share_with("create mask = 0666"))
        alice, bob = tree_of(USER), tree_of(OTHER_USER)
        write(alice, "file:s", DATA)
        server.guest.run(f"runuser -u {USER} -- chmod 666 /srv/share/file")
        patch(bob, "file:s", b"bob")
        assert content(alice, "file:s") == b"bob" + DATA[3:]
        wait_until(lambda: files() == f"{USER} 600\n")
