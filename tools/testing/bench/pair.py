# SPDX-License-Identifier: GPL-2.0
"""Measures a real pair of machines, from the client: the storage, then the link, then SMB.

Both need bash, fio and socat. It works in a new directory of the share, which it removes.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from .workloads import MIB, Workload, workloads

LINK_PORT = 8765


def bash(script: str) -> str:
    return f"bash -e -o pipefail -c {shlex.quote(script)}"


def run(shell: str, script: str) -> str:
    command = [*shlex.split(shell), bash(script)]
    outcome = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if outcome.returncode:
        sys.exit(f"status {outcome.returncode} from: {script}")
    return outcome.stdout


def busy_ms(server: str) -> int:
    user, nice, system, _idle, _wait, *interrupts = map(
        int, run(server, "head -1 /proc/stat").split()[1:8]
    )
    return 10 * (user + nice + system + sum(interrupts))


def measure(stage: str, work: list[Workload], shell: str, directory: Path, server: str) -> None:
    for workload in work:
        before = busy_ms(server)
        elapsed = max(1, int(run(shell, f"cd {shlex.quote(str(directory))}\n{workload.script}")))
        cpu = (busy_ms(server) - before) / workload.count
        name, rate = workload.name.split(", ")[1], workload.count * 1000 / elapsed
        print(f"{stage:8}{name:20}{rate:12.1f} {workload.unit}/s, server CPU {cpu:.3f} ms each")


def measure_link(server: str, address: str, mebibytes: int) -> None:
    socat = f"socat -u -b {MIB}"
    listen = [*shlex.split(server), bash(f"timeout 600 {socat} TCP-LISTEN:{LINK_PORT} /dev/null")]
    peer = shlex.quote(f"TCP:{address}:{LINK_PORT}")
    with subprocess.Popen(listen, stdout=subprocess.DEVNULL):
        run(server, f"until ss -Hltn | grep -q :{LINK_PORT}; do sleep 0.2; done")
        started = time.monotonic()
        run("sh -c", f"{socat} /dev/zero,readbytes={mebibytes * MIB} {peer}")
    print(f"{'link':8}{'one TCP stream':20}{mebibytes / (time.monotonic() - started):12.1f} MiB/s")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m bench.pair", description=__doc__)
    parser.add_argument("server", help="runs a command on the server, such as 'ssh root@host'")
    parser.add_argument("address", help="the server's address on the link")
    parser.add_argument("path", type=Path, help="the share's path on the server")
    parser.add_argument("mount", type=Path, help="where the share is mounted here")
    parser.add_argument("--scale", type=int, default=100, help="1 moves 64 MiB a step")
    parser.add_argument("--depth", type=int, default=16, help="requests at once")
    options = parser.parse_args()
    reads, writes, *small = workloads(
        options.scale, f"--ioengine=libaio --direct=1 --iodepth={options.depth}"
    )[:4]
    work = [writes, reads, *small]
    with tempfile.TemporaryDirectory(dir=options.mount, prefix="bench-") as directory:
        local = options.path / Path(directory).name
        measure("storage", work, options.server, local, options.server)
        run(options.server, f"rm {shlex.quote(str(local))}/data")
        measure_link(options.server, options.address, work[0].count)
        measure("SMB", work, "sh -c", Path(directory), options.server)


main()
