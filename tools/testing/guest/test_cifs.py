# SPDX-License-Identifier: GPL-2.0
"""Linux's own client, over soft-RoCE, soft-iWARP and TCP."""

import re
import textwrap

import pytest

from harness import (
    IWARP_ADDRESS,
    IWARP_ADDRESS6,
    PASSWORD,
    ROCE_ADDRESS,
    ROCE_ADDRESS6,
    SHARES,
    USER,
)
from labkit.machine import kernel_checks_itself

KIB, MIB = 1 << 10, 1 << 20
LARGEST = (9 if kernel_checks_itself() else 64) * MIB
SIZES = [0, 1, 4095, 4096, 4097, 129 * KIB, MIB + 1, LARGEST]
TRANSPORTS = {"rxe": ("rdma", ROCE_ADDRESS), "siw": ("rdma", IWARP_ADDRESS), "tcp": ("", None)}
WITH_SEALED_SHARE = (
    textwrap.dedent(SHARES) + "[sealed]\npath = /srv/share\nsmb encrypt = required\n"
)


@pytest.fixture(scope="module")
def originals(shared_server):
    shared_server.guest.run(f"""
        mkdir /tmp/originals
        for size in {" ".join(map(str, SIZES))}; do
            head -c $size /dev/urandom >/tmp/originals/$size
        done
    """)
    yield "/tmp/originals"
    shared_server.guest.run("rm -r /tmp/originals")


def moved(server, action):
    """The bytes that `action` made the server move, by the counter of their path."""
    before = server.counters()
    action()
    after = server.counters()
    changes = {name: after[name] - before[name] for name in after if "_bytes_" in name}
    return {name: change for name, change in changes.items() if change}


@pytest.mark.parametrize("protection", ["", "sign", "seal"], ids=["plain", "sign", "seal"])
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_files_come_back_identical(server, originals, transport, protection):
    option, address = TRANSPORTS[transport]
    options = f"{option},{protection}"

    def there_and_back():
        with server.mount(options, address) as mount:
            server.guest.run(f"cp {originals}/* {mount}", timeout=600)
        with server.mount(options, address) as mount:
            server.guest.run(f"diff -r {originals} {mount}", timeout=600)

    paths = moved(server, there_and_back)
    server.guest.run(f"diff -r {originals} /srv/share")
    if not option:
        expected = [
            "read_bytes_tcp_" + ("copied" if protection else "zero_copy"),
            "write_bytes_tcp",
        ]
    elif protection:
        expected = ["read_bytes_rdma_inline", "write_bytes_rdma_inline"]
    else:
        expected = ["read_bytes_rdma_zero_copy", "write_bytes_rdma_placed"]
    # Linux's client sends what is under 4 KiB inline, and the server copies short reads.
    long = sum(size - size % 4096 for size in SIZES if size > 8 * KIB)
    assert all(paths.get(path, 0) >= long for path in expected), paths


@pytest.mark.parametrize("transport", ["rxe", "siw"])
def test_sealed_rdma_with_direct_mebibytes(server, originals, transport):
    with server.mount("rdma,seal,rsize=1048576,wsize=1048576", TRANSPORTS[transport][1]) as mount:
        server.guest.run(f"""
            dd if={originals}/{LARGEST} of={mount}/file bs=1M count=4 oflag=direct
            dd if={mount}/file of=/tmp/back bs=1M iflag=direct
            head -c 4M {originals}/{LARGEST} | cmp - /tmp/back
        """)


@pytest.mark.parametrize("transport", ["rxe", "siw"])
def test_rdma_reads_a_mebibyte_in_one_request(server, originals, transport):
    server.guest.run(f"cp {originals}/{MIB + 1} /srv/share/file")
    with server.mount("rdma", TRANSPORTS[transport][1]) as mount:
        options = server.guest.run(f"findmnt -no OPTIONS {mount}")
        assert int(re.search(r"rsize=(\d+)", options)[1]) >= MIB
        statistics = server.guest.run(f"""
            dd if={mount}/file of=/tmp/back bs=1M count=1 iflag=direct
            head -c 1M /srv/share/file | cmp - /tmp/back
            cat /proc/fs/cifs/Stats
        """)
    assert "Reads: 1 total 0 failed" in statistics


def read_both_ways(server, mount):
    """Through the client's cache, which fills a short read with zeros, and past it."""
    server.guest.run(f"""
        cmp {mount}/file /srv/share/file
        dd if={mount}/file bs=4M iflag=direct status=none | cmp - /srv/share/file
    """)


@pytest.fixture
def with_sealed_share(server):
    server.configure(shares=WITH_SEALED_SHARE)
    server.guest.run("head -c 3M /dev/urandom >/srv/share/file")


@pytest.mark.usefixtures("with_sealed_share")
@pytest.mark.parametrize(
    ("options", "share"),
    [("", "sealed"), ("vers=3.0,seal", "share"), ("seal,multichannel,max_channels=2", "share")],
)
def test_encrypted_rdma_reads_fit_the_clients_messages(server, options, share):
    with server.mount(f"rdma,{options}", share=share) as mount:
        before = server.counters()
        read_both_ways(server, mount)
        after = server.counters()
    assert after["limit_refusals"] == before["limit_refusals"]
    assert after["logons"] == before["logons"]


@pytest.mark.usefixtures("with_sealed_share")
@pytest.mark.parametrize(("options", "share"), [("", "sealed"), ("seal", "readonly")])
def test_an_encrypted_mount_can_share_a_busy_rdma_connection(server, options, share):
    logon = f"user={USER},password={PASSWORD},ip={ROCE_ADDRESS},rdma"
    before = server.counters()["logons"]
    try:
        server.guest.run(f"mkdir -p /mnt/plain; mount -t cifs //server/share /mnt/plain -o {logon}")
        read_both_ways(server, "/mnt/plain")
        server.guest.run(f"""
            mkdir -p /mnt/sealed
            mount -t cifs //server/{share} /mnt/sealed -o {logon},{options}
        """)
        assert server.counters()["logons"] == before + 1
        read_both_ways(server, "/mnt/sealed")
        read_both_ways(server, "/mnt/plain")
    finally:
        server.guest.attempt("umount /mnt/plain /mnt/sealed")


@pytest.mark.parametrize(
    ("address", "port"),
    [(ROCE_ADDRESS, 445), (ROCE_ADDRESS6, 445), (IWARP_ADDRESS, 5445), (IWARP_ADDRESS6, 5445)],
)
def test_rdma_ports_and_families(server, originals, address, port):
    with server.mount("rdma", address) as mount:
        server.guest.run(
            f"cp {originals}/{129 * KIB} {mount}/file; cmp {originals}/{129 * KIB} /srv/share/file"
        )
        local = server.status()["connections"][-1]["local"]
    assert local == {"address": address, "port": port, "transport": "rdma"}


@pytest.mark.parametrize("version", ["2.0", "2.1", "3.0", "3.02", "3.1.1"])
def test_dialects(server, originals, version):
    with server.mount(f"vers={version},cache=none", server.guest.address6) as mount:
        server.guest.run(
            f"cp {originals}/{MIB + 1} {mount}/file; cmp {originals}/{MIB + 1} {mount}/file"
        )


def test_fio_verifies_at_depth_16_over_rdma(server):
    with server.mount("rdma") as mount:
        job = f"""fio --name=verify --directory={mount} --size=32M --ioengine=libaio --iodepth=16 \
            --direct=1 --rw=randwrite --bsrange=4k-256k --verify=crc32c --verify_fatal=1 \
            --verify_state_save=0"""
        paths = moved(server, lambda: server.guest.run(job))
    assert min(paths["read_bytes_rdma_zero_copy"], paths["write_bytes_rdma_placed"]) > 30 * MIB


@pytest.mark.parametrize("option", ["rdma", ""], ids=["rdma", "tcp"])
def test_a_source_tree_is_unpacked_compared_and_removed(server, option):
    with server.mount(option) as mount:
        server.guest.run(f"""
            tar -C /src -cf /tmp/source.tar rust Documentation
            tar -C {mount} --no-same-owner -xf /tmp/source.tar
            for tree in rust Documentation; do diff -r /src/$tree /srv/share/$tree; done
        """)
    with server.mount(option) as mount:
        server.guest.run(f"""
            for tree in rust Documentation; do diff -r /src/$tree {mount}/$tree; done
            rm -r {mount}/*
        """)
    assert server.guest.run("ls -A /srv/share") == ""


def test_everyday_work_is_done_as_the_user(server):
    with server.mount("rdma") as mount:
        listing = server.guest.run(f"""
            cd {mount}
            mkdir directory
            echo first >directory/a
            echo second >>directory/a
            mv directory/a directory/b
            ln directory/b link
            truncate -s 5 link
            touch -d @1000000000 link
            sync link
            mv directory renamed
            if rmdir renamed 2>/dev/null; then exit 1; fi
            stat -f . >/dev/null
            cd /srv/share
            stat -c '%n %U %h %s %Y' link renamed/b
        """)
    assert listing == "link alice 2 5 1000000000\nrenamed/b alice 2 5 1000000000\n"
