# SPDX-License-Identifier: GPL-2.0
"""What `scripts/lab run` promises to its callers."""

import subprocess
import sys


def start(script):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    lab = subprocess.Popen([sys.executable, "-m", "labkit", "run"], text=True, **pipes)
    lab.stdin.write(script)
    lab.stdin.close()
    return lab


def test_guests_run_side_by_side_and_report_status_output_and_faults():
    plain = start("""
        lsmod | grep -c rsmbd
        type -P rsmbctl smbclient smbtorture rpcclient mount.cifs rdma rping fio python3 attr \
            mkfs.ext4 ksmbd.mountd smbd rpc.nfsd | wc -l
        modprobe -a rsmbd rdma_rxe siw nfsd cifs ksmbd && echo loaded
        grep -cP ' (smbd_get_connection|ksmbd_rdma_init)(\t|$)' /proc/kallsyms
        touch /etc/writable && head -c 1M /dev/vda | cmp -n 1M - /dev/zero && echo empty >&2
        sleep 1000 &
        seq 20000
        exit 3
    """)
    faulty = start("echo l >/proc/sysrq-trigger")
    with plain, faulty:
        lines = plain.stdout.read().splitlines()
        assert lines[:5] == ["0", "14", "loaded", "2", "empty"]
        assert lines[5:] == [str(number) for number in range(1, 20001)]
        assert plain.wait() == 3
        assert "Call Trace:" in faulty.stderr.read()
        assert faulty.wait() == 125
