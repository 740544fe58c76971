# SPDX-License-Identifier: GPL-2.0
"""Offloaded copy (MS-FSA 2.1.5.10.20 and 2.1.5.10.21): what a token stands for, and how long."""

import os
import time
from contextlib import ExitStack, contextmanager

import pytest

import file_information as fi
import leases
from file_information import connect, create, existing
from file_systems import FILE_SYSTEMS, WITH_REFLINKS, is_shared
from harness import OTHER_USER, PASSWORD, USER
from mounts import unmount
from offloading import (
    ALL_ZERO_BEYOND,
    OFFLOAD_READ,
    OFFLOAD_WRITE,
    READ_FILE_NOT_SUPPORTED,
    WRITE_FILE_NOT_SUPPORTED,
    ZERO_TOKEN,
    offload_read,
    offload_write,
    read_input,
    write_input,
)
from users import named_entries, open_directory
from winclient import Access, Credentials, Status, WindowsClient, requests
from winclient.constants import KIB, MIB
from windows_site import refused

EXCLUSIVE_AT_ONCE, ALL_CHANGES = 0x12, 0xFFF
PER_HANDLE, PER_USER, PER_SERVER, MAX_LENGTH = 16, 256, 1024, 256 * MIB
each_file_system = pytest.mark.parametrize("kind", WITH_REFLINKS)
on_xfs = pytest.mark.parametrize("kind", ["xfs"])


@pytest.fixture
def tree(volumes, kind):
    with connect(volumes, kind) as tree:
        yield tree


@pytest.fixture(scope="module")
def reader_names(volumes):
    names = [f"reader{number}" for number in range(5)]
    volumes.guest.run(f"""
        for name in {" ".join(names)}; do
            useradd $name; echo {PASSWORD} | rsmbctl user add $name --password-stdin
        done
    """)
    yield names
    volumes.guest.run("\n".join(f"rsmbctl user del {it}; userdel {it}" for it in names))


@pytest.fixture
def readers(volumes, reader_names):
    """The clients of five users, on a server that holds no token."""
    volumes.guest.run("rsmbctl stop; rsmbctl serve --detach")
    with ExitStack() as stack:
        yield [
            stack.enter_context(WindowsClient(volumes.address, Credentials(it, PASSWORD)))
            for it in reader_names
        ]


@contextmanager
def another_xfs(volumes, size, sector=512):
    """Mounts an empty one at `more` in the share `all`."""
    loop = volumes.guest.run(f"""
        truncate -s {size} /srv/more.img; losetup --find --show -b {sector} /srv/more.img
    """).strip()
    try:
        volumes.guest.run(f"""
            mkfs.xfs -q -K {loop}
            mkdir /srv/all/more; mount {loop} /srv/all/more; chmod 777 /srv/all/more
        """)
        yield
    finally:
        unmount(volumes.guest, "/srv/all/more")
        volumes.guest.run(f"losetup -d {loop}; rm -rf /srv/more.img /srv/all/more")


def fill(file, length=512):
    """Reads as many tokens as a handle keeps."""
    reads = [requests.ioctl(file.id, OFFLOAD_READ, read_input(0, length), 528)] * PER_HANDLE
    return [it.check().buffer(*it.fields("<32xII"))[16:] for it in file.tree.compound(*reads)]


def gives_token(file, length):
    status = file.tree.call(requests.ioctl(file.id, OFFLOAD_READ, read_input(0, length))).status
    assert status in (Status.SUCCESS, READ_FILE_NOT_SUPPORTED)
    return status == Status.SUCCESS


def sized(tree, name, size):
    file = create(tree, name)
    fi.set_size(file, size)
    return file


def is_valid(token, target):
    status = target.tree.call(requests.ioctl(target.id, OFFLOAD_WRITE, write_input(token, 0, 512)))
    assert status.status in (Status.SUCCESS, Status.INVALID_TOKEN)
    return status.status == Status.SUCCESS


def eventually(condition):
    deadline = time.monotonic() + 50
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@each_file_system
def test_a_file_of_any_size_is_copied_by_sharing_its_blocks(volumes, kind, tree):
    data = os.urandom(300_001)
    with create(tree, "source", data) as source, sized(tree, "copy", len(data)) as target:
        read = offload_read(source, 0, MIB)
        assert (read.flags, read.length) == (ALL_ZERO_BEYOND, 300_032)
        assert offload_write(target, read.token, 0, 128 * KIB) == 128 * KIB
        assert offload_write(target, read.token, 128 * KIB, MIB, 128 * KIB) == 300_032 - 128 * KIB
        assert target.read(MIB) == data
        assert is_shared(volumes, f"{kind}/copy")


@each_file_system
def test_a_token_stands_for_the_data_as_it_was(volumes, kind, tree):
    data = os.urandom(64 * KIB)
    with create(tree, "source", data) as source, sized(tree, "copy", len(data)) as target:
        read = offload_read(source, 0, len(data))
        assert (read.flags, read.length) == (0, len(data))
        source.write(b"by a client")
        volumes.guest.run(f"cd /srv/all/{kind}; echo locally >source; sync source; rm source")
        assert offload_write(target, read.token, 0, len(data)) == len(data)
        assert target.read(MIB) == data


@each_file_system
def test_sectors_can_be_moved_within_one_file(tree):
    model = bytearray(os.urandom(40 * KIB + 100))
    with create(tree, "disk", bytes(model)) as file:
        middle, end = offload_read(file, 1536, 20 * KIB), offload_read(file, 40 * KIB, 512)
        assert offload_write(file, middle.token, 5120, MIB, 512) == 20 * KIB - 512
        model[5120 : 5120 + 20 * KIB - 512] = model[2048 : 1536 + 20 * KIB]
        assert offload_write(file, end.token, 0, 4 * KIB) == 512
        model[:512] = model[40 * KIB :].ljust(512, b"\0")
        assert offload_write(file, middle.token, 40 * KIB, 4 * KIB) == 512
        model[40 * KIB :] = model[1536:1636]
        assert file.read(MIB) == model


@pytest.mark.parametrize("kind", FILE_SYSTEMS)
def test_tokens_are_written_to_any_file_system_from_another_connection(volumes, kind, tree):
    data = os.urandom(64 * KIB)
    with (
        connect(volumes, "all") as other,
        create(other, "xfs\\travels", data) as source,
        sized(tree, "arrived", len(data)) as target,
    ):
        assert offload_write(target, offload_read(source, 0, MIB).token, 0, MIB) == len(data)
        assert offload_write(target, ZERO_TOKEN, 512, 8 * KIB) == 8 * KIB
        assert offload_write(target, ZERO_TOKEN, 60 * KIB, 1 << 40) == 4 * KIB
        expected = data[:512] + bytes(8 * KIB) + data[8 * KIB + 512 : 60 * KIB] + bytes(4 * KIB)
        assert target.read(MIB) == expected
        if kind not in WITH_REFLINKS:
            with refused(Status.NOT_SUPPORTED):
                offload_read(target, 0, 512)


def test_the_end_of_a_file_arrives_on_a_disk_with_larger_sectors(volumes):
    data, old = os.urandom(5000), os.urandom(12 * KIB)
    with (
        another_xfs(volumes, "320M", sector=4096),
        connect(volumes, "all") as tree,
        create(tree, "xfs\\small-sectors", data) as source,
        create(tree, "more\\longer", old) as longer,
        sized(tree, "more\\copy", len(data)) as copy,
    ):
        middle, whole = offload_read(source, 0, 4608), offload_read(source, 0, MIB)
        assert offload_write(longer, middle.token, 0, MIB) == 4 * KIB
        assert longer.read(MIB) == data[: 4 * KIB] + old[4 * KIB :]
        assert offload_write(longer, whole.token, 4 * KIB, MIB, 4 * KIB) == 4 * KIB
        assert longer.read(MIB) == data.ljust(8 * KIB, b"\0") + old[8 * KIB :]
        assert offload_write(copy, whole.token, 0, 8 * KIB) == 8 * KIB
        assert copy.read(MIB) == data


def test_a_long_range_takes_several_tokens(volumes):
    size = MAX_LENGTH + MIB
    with (
        another_xfs(volumes, "2G"),
        connect(volumes, "all") as tree,
        sized(tree, "more\\long", size) as source,
        sized(tree, "more\\long-copy", size) as target,
    ):
        source.write(b"across", MAX_LENGTH - 3)
        for offset, expected in ((0, (0, MAX_LENGTH)), (MAX_LENGTH, (ALL_ZERO_BEYOND, MIB))):
            read = offload_read(source, offset, 1 << 40)
            assert read[:2] == expected
            assert offload_write(target, read.token, offset, read.length) == read.length
        assert target.read(8, MAX_LENGTH - 4) == b"\0across\0"


@pytest.mark.parametrize("kind", ["btrfs"])
def test_files_without_checksums_and_in_snapshots_give_tokens(volumes, tree):
    volumes.guest.run("""
        cd /srv/all/btrfs
        mkdir -m 777 machines; chattr +C machines
        btrfs -q subvolume create live
        head -c 8192 /dev/urandom | tee machines/disk >live/disk
        btrfs -q subvolume snapshot -r live frozen
    """)
    for name in ("machines\\disk", "frozen\\disk"):
        with existing(tree, name) as source, sized(tree, "machines\\copy", 8 * KIB) as target:
            assert offload_write(target, offload_read(source, 0, MIB).token, 0, MIB) == 8 * KIB
            assert target.read(MIB) == source.read(MIB)


@pytest.mark.parametrize("kind", ["btrfs"])
def test_a_file_gives_no_token_if_no_directory_can_hold_its_clone(volumes, tree):
    volumes.guest.run("""
        cd /srv/all/btrfs
        btrfs -q subvolume create guests
        mkdir guests/disks; touch alone; chattr +C guests/disks alone
        head -c 8192 /dev/urandom | tee -a alone >guests/disks/disk
        btrfs -q subvolume snapshot -r guests yesterday
    """)
    for name in ("alone", "yesterday\\disks\\disk"):
        with existing(tree, name) as source:
            assert not gives_token(source, 8 * KIB)


@on_xfs
def test_only_its_user_can_use_a_token_and_nobody_can_make_one_up(volumes, tree):
    with create(tree, "secret", b"s" * 512) as source, sized(tree, "mine", 512) as target:
        token, second = (offload_read(source, 0, 512).token for _ in range(2))
        assert sum(a != b for a, b in zip(token, second, strict=True)) >= 24
        for index in (0, 8, 16, 47):
            altered = token[:index] + bytes([token[index] ^ 1]) + token[index + 1 :]
            assert not is_valid(altered, target)
        assert target.read(512) == bytes(512)
        with (
            WindowsClient(volumes.address, Credentials(OTHER_USER, PASSWORD)) as client,
            sized(client.tree("xfs"), "theirs", 512) as theirs,
        ):
            assert not is_valid(token, theirs)
            assert theirs.read(512) == bytes(512)
        assert is_valid(token, target)


@each_file_system
def test_a_token_ends_with_its_time_or_its_handle_and_frees_its_space(volumes, kind, tree):
    def used():
        return int(
            volumes.guest.run(f"cd /srv/all/{kind}; sync -f .; df --output=used . | tail -1")
        )

    volumes.guest.run(f"cd /srv/all/{kind}; head -c 32M /dev/zero >big; chmod 666 big")
    with sized(tree, "copy", 512) as target:
        with tree.open("big") as source:
            brief = offload_read(source, 0, 512, lifetime_ms=200).token
            lasting = offload_read(source, 0, 32 * MIB).token
            eventually(lambda: not is_valid(brief, target))
            fi.set_size(source, 0)
            assert is_valid(lasting, target)
            held = used()
        assert not is_valid(lasting, target)
        eventually(lambda: used() < held - 24 * KIB)


@on_xfs
def test_a_handle_keeps_its_newest_tokens(tree):
    with sized(tree, "copy", 512) as target, create(tree, "popular", bytes(4 * KIB)) as source:
        tokens = [*fill(source), offload_read(source, 0, 512).token]
        assert [is_valid(it, target) for it in tokens] == [False] + [True] * PER_HANDLE


def test_tokens_are_bounded_for_a_user_and_for_the_server(volumes, readers):
    volumes.guest.run("head -c 8K /dev/zero | install -m 666 /dev/stdin /srv/all/btrfs/wanted")
    *greedy, late = (it.tree("btrfs") for it in readers)
    assert len(greedy) * PER_USER == PER_SERVER
    for tree in greedy:
        handles = [existing(tree, "wanted") for _ in range(PER_USER // PER_HANDLE)]
        for handle in handles:
            fill(handle)
        if tree is greedy[0]:
            with volumes.counting_a_refusal():
                assert not gives_token(existing(tree, "wanted"), 512)
    with existing(late, "wanted") as file:
        with volumes.counting_a_refusal():
            assert not gives_token(file, 512)
        handles[0].close()
        eventually(lambda: gives_token(file, 512))


def test_tokens_stand_for_a_part_of_the_free_space(volumes, readers):
    with another_xfs(volumes, "320M"):
        free = int(volumes.guest.run("df -B1 --output=avail /srv/all/more | tail -1"))
        volumes.guest.run("truncate -s 256M /srv/all/more/big; chmod 666 /srv/all/more/big")
        fifth = free // 5 // MIB * MIB
        with ExitStack() as stack:
            first, second, third = (
                stack.enter_context(existing(it.tree("all"), "more\\big")) for it in readers[:3]
            )
            assert [gives_token(first, fifth) for _ in range(2)] == [True, False]
            assert [gives_token(it, fifth) for it in (second, third)] == [True, False]
            assert gives_token(third, fifth // 4 // MIB * MIB)


def test_the_tokens_of_a_user_stand_for_16_gib(volumes, readers):
    with another_xfs(volumes, "80G"), ExitStack() as stack:
        volumes.guest.run("truncate -s 256M /srv/all/more/big; chmod 666 /srv/all/more/big")
        own, other = (it.tree("all") for it in readers[:2])
        *handles, last, theirs = (
            stack.enter_context(existing(it, "more\\big")) for it in [own] * 5 + [other]
        )
        for handle in handles:
            fill(handle, MAX_LENGTH)
        assert [gives_token(it, 512) for it in (last, theirs)] == [False, True]


@on_xfs
def test_a_write_breaks_leases_and_a_read_tells_no_watcher(volumes, tree):
    with (
        create(tree, "source", b"n" * 512) as source,
        sized(tree, "cached", 512) as target,
        connect(volumes, "xfs") as other,
        open_directory(other, "") as root,
    ):
        watch = other.submit(requests.change_notify(root.id, ALL_CHANGES))
        other.call(requests.echo()).check()
        token = offload_read(source, 0, 512).token
        volumes.guest.run("mkdir /srv/all/xfs/first-change")
        reply = other.channel.wait(watch).check()
        names = {name for _, name in named_entries(reply.buffer(*reply.fields("<2xHI")))}
        assert names == {"first-change"}
        for written in (token, ZERO_TOKEN):
            with existing(other, "cached", **leases.lease(leases.READ)) as reader:
                assert leases.granted(reader) == leases.READ
                offload_write(target, written, 0, 512)
                assert leases.next_break(other)[0] == 0


@on_xfs
def test_a_refused_request_changes_nothing(tree):
    data = os.urandom(8 * KIB)
    with create(tree, "source", bytes(4 * KIB)) as source, create(tree, "kept", data) as file:
        token = offload_read(source, 0, 4 * KIB).token

        def statuses(handle, *fields, **named):
            """Of a read, of a write of a token, and of a write of zeros."""
            inputs = [(OFFLOAD_READ, read_input(*fields, **named))]
            inputs += [
                (OFFLOAD_WRITE, write_input(it, *fields, **named)) for it in (token, ZERO_TOKEN)
            ]
            return [tree.call(requests.ioctl(handle.id, *it)).status for it in inputs]

        for wrong in ((1, 512), (0, 513), (512, (1 << 64) - 512)):
            assert statuses(file, *wrong) == [Status.INVALID_PARAMETER] * 3
        assert statuses(file, 0, 512, size=8) == [Status.INVALID_PARAMETER] * 3
        assert statuses(file, 8 * KIB, 512) == [Status.END_OF_FILE] * 3
        assert statuses(file, 0, 0) == [Status.SUCCESS] * 3
        for token_offset in (100, 4 * KIB, 1 << 63):
            with refused(Status.INVALID_PARAMETER):
                offload_write(file, token, 0, 512, token_offset)
        for code, whole, room in (
            (OFFLOAD_READ, read_input(0, 512), 528),
            (OFFLOAD_WRITE, write_input(token, 0, 512), 16),
        ):
            for short in ((whole[:-1], room), (whole, room - 1)):
                reply = tree.call(requests.ioctl(file.id, code, *short))
                assert reply.status == Status.BUFFER_TOO_SMALL
        with existing(tree, "kept", Access.READ_ATTRIBUTES) as powerless:
            assert statuses(powerless, 0, 512) == [Status.ACCESS_DENIED] * 3
        with existing(tree, "kept") as reader:
            assert statuses(reader, 0, 512)[1:] == [Status.ACCESS_DENIED] * 2
            tree.call(requests.lock(reader.id, 600, 1, EXCLUSIVE_AT_ONCE)).check()
            assert statuses(file, 0, 1024) == [Status.FILE_LOCK_CONFLICT] * 3
        unsupported = [READ_FILE_NOT_SUPPORTED, WRITE_FILE_NOT_SUPPORTED, WRITE_FILE_NOT_SUPPORTED]
        with create(tree, "kept:stream", bytes(512)) as stream:
            assert statuses(stream, 0, 512) == unsupported
        with open_directory(tree, "folder", Access.ALL) as directory:
            assert statuses(directory, 0, 512) == unsupported
        fi.control(file, fi.SET_SPARSE)
        assert statuses(file, 0, 512) == unsupported
        assert file.read(MIB) == data


@on_xfs
def test_a_stop_ends_all_tokens_and_frees_the_file_system(volumes, tree):
    token = offload_read(create(tree, "source", bytes(512)), 0, 512).token
    volumes.guest.run("""
        rsmbctl stop
        umount /srv/all/xfs; mount /srv/xfs.img /srv/all/xfs
        rsmbctl serve --detach
    """)
    with connect(volumes, "xfs") as again, sized(again, "copy", 512) as target:
        assert not is_valid(token, target)


def test_tokens_count_against_no_quota_of_their_user_or_project(volumes):
    volumes.guest.run(f"""
        cd /srv/all; truncate -s 320M ../quota.img; mkfs.xfs -q -K ../quota.img
        mkdir quota; mount -o uquota,gquota,pquota ../quota.img quota
        install -d -m 2777 -g {USER} quota/project
        xfs_quota -x -c 'project -s -p /srv/all/quota/project 7' -c 'limit -p bhard=3m 7' \\
            -c 'limit -u bhard=3m {USER}' -c 'limit -g bhard=3m {USER}' /srv/all/quota
    """)
    try:
        with (
            connect(volumes, "all") as tree,
            create(tree, "quota\\project\\source", bytes(MIB)) as source,
            sized(tree, "quota\\project\\copy", 4 * MIB) as target,
        ):
            tokens = [offload_read(source, 0, MIB).token for _ in range(4)]
            assert offload_write(target, tokens[0], 0, MIB) == MIB
            with refused(Status.DISK_FULL):
                for index, token in enumerate(tokens):
                    offload_write(target, token, index * MIB, MIB)
    finally:
        unmount(volumes.guest, "/srv/all/quota")
        volumes.guest.run("rmdir /srv/all/quota; rm /srv/quota.img")
