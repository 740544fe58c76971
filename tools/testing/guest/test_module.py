# SPDX-License-Identifier: GPL-2.0
"""The netlink family without the helper, unloading, and the module without SMB Direct."""

import json
import os
import subprocess

from administration import afterwards

# io_uring_setup() with SQPOLL and an hour's idle time, then io_uring_enter() to wake the poller.
POLLER = """
    perl -e '$parameters = pack("L5 x100", 0, 0, 2, 0, 3600_000);
        ($ring = syscall(425, 1, $parameters)) >= 0 or die $!;
        syscall(426, $ring, 0, 0, 2, 0, 0) while sleep 1' &>/dev/null &
    echo $!
"""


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


def test_a_kernel_thread_that_never_sleeps_does_not_keep_the_module(server):
    guest = server.guest
    poller = guest.run(POLLER).strip()
    polls = f"ps -Lo state=,comm= -p {poller} | grep -q '^R iou-sqp'"
    with afterwards(guest, f"kill {poller}"):
        guest.run(f"until {polls}; do sleep 0.2; done", timeout=60)
        guest.run("rsmbctl stop; rmmod rsmbd", timeout=60)
        assert guest.attempt(polls).status == 0
    assert guest.attempt("test -d /sys/module/rsmbd").status == 1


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
