# SPDX-License-Identifier: GPL-2.0
"""The instructions that each server's guest runs for a request."""

import itertools
from collections.abc import Iterator
from contextlib import closing
from functools import partial

from fabric import RealDmaFabric
from labkit.machine import Dma
from labkit.network import Guest
from winclient.direct import AGENT_PORT

from .meter import MeteredGuest, Reading
from .rows import Row
from .servers import PREPARE, PREPARE_CLIENT, Contender
from .windows_work import PREPARE_FRAMES, read_frames

# By row and server.
Readings = dict[str, dict[str, Reading]]
FLOOR = "bare verbs"
# So that what a run costs to start is spread thin.
FLOOR_RUNS = 4


def visit(
    server: MeteredGuest, client: Guest, contender: Contender, rows: list[Row]
) -> Iterator[tuple[Row, Reading]]:
    server.run(contender.start, 900)
    for way, group in itertools.groupby(rows, lambda it: it.client):
        with way.connect(server, client, contender) as play:
            if play:
                server.load_symbols()
                for row in group:
                    # Another server may have read it through the cache.
                    server.run("dd if=/srv/share/disk iflag=nocache count=0 status=none")
                    yield row, server.measure(partial(play, row.work), row.count)
    server.run(contender.stop, 900)


def visit_floor(
    server: MeteredGuest, client: Guest, rows: list[Row]
) -> Iterator[tuple[Row, Reading]]:
    process = int(server.run(f"bare-verbs serve {server.address} &>/dev/null & echo $!"))
    server.load_symbols()
    for row in rows:
        if row.bare and row.client.rdma:
            (direction, size, depth), count = row.bare, FLOOR_RUNS * row.count
            script = f"bare-verbs {direction} {server.address} {size} {count} {depth}"
            yield row, server.measure(partial(client.run, script), count)
    server.run(f"kill {process}")


def prepare(server: MeteredGuest, client: Guest, rows: list[Row]) -> None:
    if server.dma:
        server.run(RealDmaFabric(server).emulate("rxe0"))
    server.run(PREPARE, 1800)
    if any(row.work is read_frames for row in rows):
        server.run(PREPARE_FRAMES, 1800)
    client.run(f"{PREPARE_CLIENT}\nwinclient agent {client.address} {AGENT_PORT}")


def measure(contenders: list[Contender], rows: list[Row], dma: Dma | None) -> Readings:
    readings: Readings = {row.name: {} for row in rows}
    with closing(MeteredGuest(dma)) as server, closing(Guest(cpus=1)) as client:
        prepare(server, client, rows)
        for contender in contenders:
            print(f"metering {contender.name}", flush=True)
            for row, reading in visit(server, client, contender, rows):
                readings[row.name][contender.name] = reading
        # The emulated adapter has no queues for programs.
        for row, reading in () if dma else visit_floor(server, client, rows):
            readings[row.name][FLOOR] = reading
        if fault := server.kernel_report() or client.kernel_report():
            raise RuntimeError(f"a guest's kernel reported a fault:\n{fault}")
    return readings


def print_tables(readings: Readings, servers: list[str]) -> None:
    names = [*servers, FLOOR]
    for field, title in [
        ("instructions", "Instructions"),
        ("in_threads", "Instructions in the server's kernel threads"),
        ("own", "Instructions in the server's own code"),
        ("moved", "Bytes moved or cleared"),
        ("allocations", "Allocations in the server's kernel threads"),
    ]:
        print(f"\n{title}, per request or file")
        print(f"{'':46}" + "".join(f"{name:>12}" for name in names) + f"{'rsmbd/ksmbd':>13}")
        for row, by_server in readings.items():
            values = {name: getattr(reading, field) for name, reading in by_server.items()}
            cells = (f"{values[name]:12,}" if name in values else f"{'-':>12}" for name in names)
            has_both = "rsmbd" in values and values.get("ksmbd")
            ratio = f"{values['rsmbd'] / values['ksmbd']:13.2f}" if has_both else ""
            print(f"{row:46}{''.join(cells)}{ratio}")
