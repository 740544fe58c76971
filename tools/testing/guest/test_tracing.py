# SPDX-License-Identifier: GPL-2.0
"""The tracepoints, and the silence of the log."""

import re

from administration import afterwards, logging_nothing


def test_requests_and_rdma_are_traced_and_not_logged(server):
    guest = server.guest
    guest.run("cd /sys/kernel/tracing; echo >trace; echo 1 >events/rsmbd/enable")
    try:
        with server.mount("rdma,cache=none") as mount, logging_nothing(guest):
            guest.run(f"""
                dd if=/dev/urandom of={mount}/file bs=64K count=1
                dd if={mount}/file of=/dev/null bs=64K count=1
                test ! -e {mount}/absent
            """)
    finally:
        trace = guest.run("cd /sys/kernel/tracing; echo 0 >events/rsmbd/enable; cat trace")
    write = re.search(r"rsmbd_request: (connection=\d+ id=\d+ command=WRITE)", trace)[1]
    assert f"rsmbd_reply: {write} status=0x00000000 errno=0" in trace
    assert "command=CREATE status=0xc0000034" in trace
    assert "operation=read bytes=65536 descriptors=1" in trace
    assert "operation=write bytes=65536 descriptors=1" in trace
    assert 'rsmbd_rdma_event: event="established" status=0' in trace


def test_a_reply_is_traced_with_the_errno_behind_its_status(server, tmp_path):
    guest = server.guest
    (tmp_path / "file").write_bytes(bytes(1 << 16))
    guest.run("""
        mount -t tmpfs -o size=4k,mode=777 tmpfs /srv/share
        cd /sys/kernel/tracing; echo >trace; echo 1 >events/rsmbd/enable
    """)
    with afterwards(guest, "umount -l /srv/share; echo 0 >/sys/kernel/tracing/events/rsmbd/enable"):
        assert "NT_STATUS_DISK_FULL" in server.smbclient(f"put {tmp_path}/file file").stdout
    assert "command=WRITE status=0xc000007f errno=-28" in guest.run("cat /sys/kernel/tracing/trace")
