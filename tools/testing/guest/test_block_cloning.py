# SPDX-License-Identifier: GPL-2.0
"""Block cloning (MS-FSA 2.1.5.10.4) as Windows and Linux ask for it, on XFS and btrfs."""

import os
import struct

import pytest

import file_information as fi
from conformance.client import Case, run_case
from conformance.lists import expected
from file_information import connect, create, existing
from file_systems import WITH_REFLINKS, is_shared
from winclient import Access, Status
from winclient.constants import KIB, MIB
from windows_site import refused

DUPLICATE_EXTENTS_EX, SOURCE_ATOMIC = 0x9_83E8, 1
GET_INTEGRITY, SET_INTEGRITY, SET_INTEGRITY_EX = 0x9_027C, 0x9_C280, 0x9_0380
CLUSTER = 4 * KIB
each_file_system = pytest.mark.parametrize("kind", WITH_REFLINKS)


@pytest.fixture
def tree(volumes, kind):
    with connect(volumes, kind) as tree:
        yield tree


def duplicate(source, target, *offsets_and_length):
    fi.control(target, fi.DUPLICATE_EXTENTS, source.id + struct.pack("<qqq", *offsets_and_length))


def duplicate_ex(source, target, length, size=0x30):
    request = struct.pack("<Q16sqqqI4x", size, source.id, 0, 0, length, SOURCE_ATOMIC)
    fi.control(target, DUPLICATE_EXTENTS_EX, request)


def test_smbtorture_passes_on_xfs_what_the_conformance_tests_run_on_btrfs(volumes):
    tests = [it for it in expected() if ".dup_extents_" in it and "compressed" not in it]
    assert len(tests) == 12
    for test in tests:
        result = run_case(volumes.guest, Case(test, "xfs", "/srv/all/xfs", 1))
        assert result.verdict == "success", f"{test}: {result.reason()}"


@each_file_system
@pytest.mark.parametrize("extended", [False, True])
def test_a_file_of_any_size_is_cloned_in_whole_clusters(volumes, kind, tree, extended):
    data = os.urandom(100_001)
    with create(tree, "source", data) as source, create(tree, "clone") as target:
        integrity = fi.control(source, GET_INTEGRITY)
        algorithm, flags, _, cluster = struct.unpack("<H2xIII", integrity)
        assert (algorithm, flags, cluster) == (0, 0, CLUSTER)
        fi.control(target, fi.SET_SPARSE)
        fi.control(target, SET_INTEGRITY, integrity[:8])
        fi.set_size(target, len(data))
        length = -(-len(data) // cluster) * cluster
        if extended:
            duplicate_ex(source, target, length)
        else:
            duplicate(source, target, 0, 0, length)
        assert is_shared(volumes, f"{kind}/clone")
        source.write(b"changed")
        assert target.read(MIB) == data


@each_file_system
def test_a_last_cluster_that_is_not_full_can_be_cloned_from_and_to(volumes, kind, tree):
    data, old = os.urandom(2 * CLUSTER + 100), os.urandom(5 * CLUSTER + 7)
    with create(tree, "source", data) as source, create(tree, "patched", old) as target:
        duplicate(source, target, 0, 0, 3 * CLUSTER)
        duplicate(source, target, 0, 4 * CLUSTER, 2 * CLUSTER)
        kept = old[3 * CLUSTER : 4 * CLUSTER]
        assert target.read(MIB) == data.ljust(3 * CLUSTER, b"\0") + kept + data[: CLUSTER + 7]
        assert is_shared(volumes, f"{kind}/patched")


@each_file_system
def test_a_refused_clone_changes_nothing(tree):
    old = os.urandom(4 * CLUSTER)
    with create(tree, "source", bytes(2 * CLUSTER + 1)) as source, create(tree, "t", old) as target:
        for unaligned in ((512, 0, CLUSTER), (0, 512, CLUSTER), (0, 0, CLUSTER + 512)):
            with refused(Status.INVALID_PARAMETER):
                duplicate(source, target, *unaligned)
        with refused(Status.NOT_SUPPORTED):
            duplicate(source, target, 0, 0, 4 * CLUSTER)
        with refused(Status.NOT_SUPPORTED):
            duplicate_ex(source, target, CLUSTER, size=0x28)
        with existing(tree, "source", Access.WRITE_DATA) as blind, refused(Status.ACCESS_DENIED):
            duplicate(blind, target, 0, 0, CLUSTER)
        with existing(tree, "t") as reader, refused(Status.ACCESS_DENIED):
            duplicate(source, reader, 0, 0, CLUSTER)
        assert target.read(MIB) == old


@pytest.mark.parametrize("kind", ["btrfs"])
def test_a_file_without_checksums_is_copied_to_one_with_them(volumes, tree):
    volumes.guest.run("cd /srv/all/btrfs; install -m 666 /dev/null nocow; chattr +C nocow")
    data = os.urandom(64 * KIB)
    with tree.open("nocow") as source, create(tree, "summed") as target:
        source.write(data)
        fi.clone(source, target, len(data))
        assert target.read(MIB) == data


@each_file_system
def test_linux_makes_reflinks_through_a_mount(volumes, kind):
    with volumes.mount(share=kind) as mount:
        volumes.guest.run(f"""
            head -c 100001 /dev/urandom >{mount}/original
            cp --reflink=always {mount}/original {mount}/reflink
            cmp /srv/all/{kind}/original /srv/all/{kind}/reflink
        """)
    assert is_shared(volumes, f"{kind}/reflink")


def test_integrity_stays_off_and_is_known_only_beside_cloning(volumes):
    def plain(algorithm, flags=0):
        return SET_INTEGRITY, struct.pack("<H2xI", algorithm, flags)

    def extended(enable, keep, version=1):
        return SET_INTEGRITY_EX, struct.pack("<BB6xB7x", enable, keep, version)

    with connect(volumes, "all") as tree:
        with create(tree, "xfs\\integrity") as file:
            for harmless in (plain(0), plain(0xFFFF), extended(0, 0), extended(1, 1)):
                fi.control(file, *harmless)
            for enabling in (plain(1), plain(2, 1), extended(1, 0)):
                with refused(Status.NOT_SUPPORTED):
                    fi.control(file, *enabling)
            for wrong in (plain(3), plain(0, 1), extended(0, 0, 2), (SET_INTEGRITY, bytes(7))):
                with refused(Status.INVALID_PARAMETER):
                    fi.control(file, *wrong)
        with create(tree, "ext4\\integrity") as file:
            for request in ((GET_INTEGRITY, b""), plain(0), extended(0, 0)):
                with refused(Status.INVALID_DEVICE_REQUEST):
                    fi.control(file, *request)
