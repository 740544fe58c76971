# SPDX-License-Identifier: GPL-2.0
"""The instructions that each server's guest runs for a request."""

import itertools
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from labkit.network import Guest

from .meter import MeteredGuest, Reading
from .servers import PREPARE, PREPARE_CLIENT, WARM_UP, Contender

# By row and server.
Readings = dict[str, dict[str, Reading]]


@dataclass(frozen=True)
class Row:
    name: str
    rdma: bool
    # A mount option: "sign", "seal" or nothing.
    protection: str
    script: str
    count: int


def fio(mode: str, size: str, count: int, jobs: int = 1) -> tuple[str, int]:
    """Jobs stand for depth, since O_DIRECT would ask the server for unbuffered I/O."""
    script = f"""fio --name=meter --filename=data --size=64M --rw={mode} --bs={size} \
        --invalidate=0 --thread --numjobs={jobs} --number_ios={count // jobs} >/dev/null"""
    return script, count


SMALL_FILES = "mkdir d; for i in {1..20}; do echo $i >d/$i; done; ls -l d >/dev/null; rm -r d"
LARGE = {"1 MiB reads": fio("read", "1M", 16), "1 MiB writes": fio("write", "1M", 16)}
PLAIN = LARGE | {
    "4 KiB reads": fio("randread", "4k", 320),
    "4 KiB writes": fio("randwrite", "4k", 320),
    "8 KiB reads, 16 at once": fio("randread", "8k", 320, 16),
    "small files": (SMALL_FILES, 20),
}
ROWS = [
    Row(f"{label}, {name}", rdma, protection, script, count)
    for label, rdma, protection, work in [
        ("RDMA", True, "", PLAIN),
        ("TCP", False, "", PLAIN),
        ("TCP signed", False, "sign", LARGE),
        ("TCP encrypted", False, "seal", LARGE),
    ]
    for name, (script, count) in work.items()
]


def visit(
    server: MeteredGuest, client: Guest, contender: Contender, rows: list[Row]
) -> Iterator[tuple[Row, Reading]]:
    server.run(contender.start, 900)
    for (rdma, protection), group in itertools.groupby(rows, lambda it: (it.rdma, it.protection)):
        if mount := contender.mount(server.address, rdma, protection):
            client.run(f"{mount}; {WARM_UP}", 900)
            server.load_symbols()
            for row in group:
                work = partial(client.run, contender.on_mount(row.script), 900)
                yield row, server.measure(work, row.count)
            client.run("umount /mnt")
    server.run(contender.stop, 900)


def measure(contenders: list[Contender], rows: list[Row]) -> Readings:
    readings: Readings = {row.name: {} for row in rows}
    with closing(MeteredGuest()) as server, closing(Guest(cpus=1)) as client:
        server.run(PREPARE, 1800)
        client.run(PREPARE_CLIENT)
        for contender in contenders:
            print(f"metering {contender.name}", flush=True)
            for row, reading in visit(server, client, contender, rows):
                readings[row.name][contender.name] = reading
        if fault := server.kernel_report() or client.kernel_report():
            raise RuntimeError(f"a guest's kernel reported a fault:\n{fault}")
    return readings


def print_tables(readings: Readings, names: list[str]) -> None:
    for field, title in [
        ("instructions", "Instructions"),
        ("own", "Instructions in the server's own code"),
        ("moved", "Bytes moved or cleared"),
    ]:
        print(f"\n{title}, per request or file")
        print(f"{'':36}" + "".join(f"{name:>12}" for name in names) + f"{'rsmbd/ksmbd':>13}")
        for row, by_server in readings.items():
            values = {name: getattr(reading, field) for name, reading in by_server.items()}
            cells = (f"{values[name]:12,}" if name in values else f"{'-':>12}" for name in names)
            has_both = "rsmbd" in values and values.get("ksmbd")
            ratio = f"{values['rsmbd'] / values['ksmbd']:13.2f}" if has_both else ""
            print(f"{row:36}{''.join(cells)}{ratio}")
