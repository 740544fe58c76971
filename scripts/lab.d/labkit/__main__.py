# SPDX-License-Identifier: GPL-2.0
"""`lab run` and `lab shell`: one guest without a network, attached to this terminal."""

import os
import secrets
import shlex
import subprocess
import sys
from contextlib import closing

from .machine import Machine

GUEST_FAILED = 125
TIMED_OUT = 124
CONSOLE = ["-device", "virtio-serial-pci", "-device", "virtconsole,chardev=job"]


def finish(machine: Machine, timeout: float | None) -> int:
    try:
        machine.qemu.wait(timeout)
    except subprocess.TimeoutExpired:
        print(f"lab: no end after {timeout} s\n{machine.log()[-4000:]}", file=sys.stderr)
        return TIMED_OUT
    report, status = machine.kernel_report(), machine.status()
    if report:
        print(f"lab: the guest's kernel reported a fault:\n{report}", file=sys.stderr)
        return status or GUEST_FAILED
    if status is None:
        print(f"lab: the guest stopped early:\n{machine.log()[-4000:]}", file=sys.stderr)
        return GUEST_FAILED
    return status


def run(script: bytes, arguments: list[str]) -> int:
    # Daemons that the script leaves behind keep its output open, so a mark stands for the end.
    end = secrets.token_hex()
    job = f"""
        mkfifo /run/output
        LC_ALL=C stdbuf -oL sed '/{end}/{{s///;/^$/Q;q}}' /run/output | cat >>/exchange/output &
        exec 3>/run/output
        bash /exchange/script {shlex.join(arguments)} </dev/null >&3 2>&3 3>&-
        status=$?
        (echo {end} >&3)
        wait
        exit $status
    """
    with closing(Machine(job)) as machine:
        (machine.exchange / "script").write_bytes(script)
        output = machine.exchange / "output"
        output.touch()
        machine.start([])
        follow = ["tail", "-c", "+1", "-s", "0.1", "-f", f"--pid={machine.qemu.pid}", str(output)]
        with subprocess.Popen(follow):
            try:
                return finish(machine, float(os.environ.get("RSMBD_LAB_TIMEOUT", "0")) or None)
            finally:
                machine.qemu.kill()
                machine.qemu.wait()


def shell() -> int:
    job = f"""
        modprobe virtio_console
        until stty -F /dev/hvc0 sane 2>/dev/null; do sleep 0.1; done
        TERM={shlex.quote(os.environ.get("TERM", "vt100"))} setsid -cw bash -l <>/dev/hvc0 >&0 2>&0
    """
    print("lab: booting; leave the shell to power off", file=sys.stderr)
    with closing(Machine(job)) as machine:
        machine.start([*CONSOLE, "-chardev", "stdio,id=job,signal=off"])
        return finish(machine, None)


if sys.argv[1] == "run":
    sys.exit(run(sys.stdin.buffer.read(), sys.argv[2:]))
sys.exit(shell())
