# SPDX-License-Identifier: GPL-2.0
"""The netlink family without the helper, unloading, and the module without SMB Direct."""

import errno
import json
import os
import shlex
import struct
import subprocess

import pytest

from administration import afterwards

# io_uring_setup() with SQPOLL and an hour's idle time, then io_uring_enter() to wake the poller.
POLLER = """
    perl -e '$parameters = pack("L5 x100", 0, 0, 2, 0, 3600_000);
        ($ring = syscall(425, 1, $parameters)) >= 0 or die $!;
        syscall(426, $ring, 0, 0, 2, 0, 0) while sleep 1' &>/dev/null &
    echo $!
"""

# Sends the family a request that is given in hex, and prints the acknowledgment in hex. It has the
# extended attributes (option 11) and no copy of the request (option 10).
REQUEST = r"""
import socket, struct, sys
link = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 16)
for option in 10, 11:
    link.setsockopt(270, option, 1)
def ask(family, flags, body):
    link.send(struct.pack("IHH8x", 16 + len(body), family, flags) + body)
    return link.recv(65536)
# The family's id follows its name.
found = ask(16, 1, struct.pack("BBxxHH8s", 3, 1, 10, 2, b"rsmbd"))
print(ask(*struct.unpack_from("H", found, 36), 5, bytes.fromhex(sys.argv[1])).hex())
"""
CONFIGURE, STOP, CLOSE, TREE_SET = 1, 2, 7, 20
SERVER_GUID, ENCRYPTION, SESSION, SHARE, OPTIONS = 1, 7, 1, 3, 4
NESTED, NLMSGERR_ATTR_OFFS = 0x8000, 2


def test_the_kernels_ynl_tool_talks_to_it(server):
    source = os.environ["KSRC"]
    ynl = f"""python3 {source}/tools/net/ynl/pyynl/cli.py --output-json \
        --schema {source}/Documentation/netlink/genetlink.yaml \
        --spec /src/Documentation/netlink/specs/rsmbd.yaml"""
    with server.mount("rdma"):
        state = json.loads(server.guest.run(f"{ynl} --do server-get"))
        sessions = json.loads(server.guest.run(f"{ynl} --dump session-get"))
    assert state["running"] and "tcp" in {it["transport"] for it in state["listener"]}
    assert [session["identity"]["name"] for session in sessions] == ["alice"]
    server.guest.run(f"{ynl} --do stop; while pidof -q rsmbctl; do sleep 0.1; done")
    assert server.smbclient("ls").returncode != 0


@pytest.mark.parametrize(
    ("command", "attribute", "value", "error"),
    [
        (CLOSE, SESSION, bytes(8), errno.ENOENT),
        (CLOSE, SESSION, bytes(2), errno.EINVAL),
        (CLOSE, 99, bytes(8), errno.EINVAL),
        (STOP, 1, bytes(4), errno.EINVAL),
        (CONFIGURE, SERVER_GUID, bytes(15), errno.ERANGE),
        (CONFIGURE, ENCRYPTION, struct.pack("I", 4), errno.ERANGE),
        (TREE_SET, SHARE | NESTED, struct.pack("HHI", 8, OPTIONS, 1 << 31), errno.EINVAL),
    ],
    ids=["valid", "short", "unknown", "unwanted", "length", "enum", "nested flags"],
)
def test_the_policy_refuses_a_bad_attribute(server, command, attribute, value, error):
    body = struct.pack("BBxxHH", command, 1, 4 + len(value), attribute) + value
    body += bytes(-len(body) % 4)
    reply = bytes.fromhex(server.guest.run(f"python3 -c {shlex.quote(REQUEST)} {body.hex()}"))
    assert struct.unpack_from("i", reply, 16) == (-error,)
    # Only the core points at the attribute that it has refused.
    assert (struct.pack("HH", 8, NLMSGERR_ATTR_OFFS) in reply[36:]) == (error != errno.ENOENT)
    assert server.smbclient("ls").returncode == 0


def test_a_kernel_thread_that_never_sleeps_does_not_keep_the_module(server):
    guest = server.guest
    poller = guest.run(POLLER).strip()
    polls = f"ps -Lo state=,comm= -p {poller} | grep -q '^R iou-sqp'"
    with afterwards(guest, f"kill {poller}"):
        guest.run(f"until {polls}; do sleep 0.2; done", timeout=60)
        guest.run("rsmbctl stop; rmmod rsmbd", timeout=60)
        assert guest.attempt(polls).status == 0
    assert guest.attempt("test -d /sys/module/rsmbd").status == 1
    guest.run("modprobe rsmbd")


def test_a_module_without_smb_direct_needs_no_rdma_and_serves_tcp(server, tmp_path):
    output = f"/src/build/tcp-only-{os.environ['RELEASE']}"
    os.makedirs(output, exist_ok=True)
    settings = [f"KDIR={os.environ['KDIR']}", f"KERNELRELEASE={os.environ['RELEASE']}"]
    settings += [f"MO={output}", "KRUSTFLAGS=-Cdebuginfo=0", "CONFIG_DEBUG_INFO_BTF_MODULES="]
    make = ["make", "-s", "-j2", "-C", "/src", "modules", *settings, "CONFIG_RSMBD_SMBDIRECT=n"]
    assert "warning" not in subprocess.check_output(make, stderr=subprocess.STDOUT, text=True)
    module = f"{output}/rsmbd.ko"
    needed = subprocess.check_output(["nm", "-uj", module], text=True).split()
    assert needed and not [name for name in needed if name.lstrip("_").startswith(("ib_", "rdma_"))]

    reload = "rsmbctl stop; rmmod rsmbd; {}; rsmbctl serve --detach"
    try:
        server.guest.run(reload.format(f"insmod {module}"))
        assert {listener["transport"] for listener in server.status()["listeners"]} == {"tcp"}
        (tmp_path / "file").write_text("over TCP")
        assert server.smbclient(f"put {tmp_path}/file file").returncode == 0
        assert server.guest.run("cat /srv/share/file") == "over TCP"
    finally:
        server.guest.run(reload.format("modprobe rsmbd"))
