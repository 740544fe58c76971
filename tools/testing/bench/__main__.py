# SPDX-License-Identifier: GPL-2.0
"""Compares what rsmbd, ksmbd, Samba and nfsd spend on the same work, and how rsmbd scales."""

import argparse
import itertools
import json
import re
import sys
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from labkit.machine import Dma
from labkit.network import Guest

from . import instructions, logon, one_file, persistent, report, scale, stall
from .compare import GMAC, Comparison
from .rows import ROWS, Row
from .servers import CONTENDERS
from .workloads import Workload, workloads

OUTPUT = Path("/src/build/bench")
PARTS = ["time", "instructions", "logon", "scale", "stall", "one-file", "persistent"]


def compare(options: argparse.Namespace, chosen: list[Workload]) -> dict[str, Any]:
    contenders = [it for it in CONTENDERS if it.name in options.servers]
    with closing(Guest(cpus=1)) as server, closing(Guest(cpus=1)) as client:
        comparison = Comparison(server, client, chosen)
        for number, contender in itertools.product(range(options.rounds), contenders):
            print(f"round {number + 1} of {options.rounds}: {contender.name}", flush=True)
            comparison.time(contender)
        if fault := server.kernel_report() or client.kernel_report():
            sys.exit(f"a guest's kernel reported a fault:\n{fault}")
    report.print_tables(comparison.samples, chosen, options.servers)
    return {"samples": comparison.samples}


def meter(options: argparse.Namespace, rows: list[Row]) -> dict[str, Any]:
    contenders = [it for it in CONTENDERS if it.name in options.servers]
    readings = instructions.measure(contenders, rows, options.dma)
    instructions.print_tables(readings, options.servers)
    if "ksmbd" in options.servers:
        costs = {
            row: {name: reading.instructions for name, reading in by_server.items()}
            for row, by_server in readings.items()
        }
        report.draw(costs, options.servers, OUTPUT.with_suffix(".svg"))
    return as_json(readings)


def meter_logons(options: argparse.Namespace) -> dict[str, Any]:
    readings = logon.measure([it for it in CONTENDERS if it.name in options.servers])
    logon.print_table(readings)
    return as_json(readings)


def as_json(readings: instructions.Readings) -> dict[str, Any]:
    return {
        row: {name: asdict(reading) for name, reading in by_server.items()}
        for row, by_server in readings.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/lab bench", description=__doc__)
    names = [contender.name for contender in CONTENDERS]
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for workloads")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--servers", nargs="+", choices=names, default=names)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--dma", type=Dma, choices=Dma, help="meter an adapter that does real DMA")
    parser.add_argument("--opens", type=int, default=persistent.OPENS, help="persistent ones")
    options = parser.parse_args()
    chosen = [it for it in (*workloads(), *GMAC) if re.search(options.pattern, it.name)]
    rows = [it for it in ROWS if re.search(options.pattern, it.name)]
    if not (chosen or rows) or options.rounds < 1:
        parser.error("nothing to measure")

    results = compare(options, chosen) if chosen and "time" in options.parts else {}
    if rows and "instructions" in options.parts:
        results["instructions"] = meter(options, rows)
    if "logon" in options.parts and set(logon.MEMBERS) & set(options.servers):
        results["logon"] = meter_logons(options)
    OUTPUT.with_suffix(".json").write_text(json.dumps(results, indent=1))
    growth = {"scale": scale.measure, "stall": stall.measure, "one-file": one_file.measure}
    growth["persistent"] = lambda: persistent.measure(options.opens)
    figures = (it for part in options.parts if part in growth for it in growth[part]())
    for name, value, target in figures:
        print(
            f"{name:80}{value:8.3f}  {'met' if value <= target else 'MISSED'} {target}", flush=True
        )
        results.setdefault("scale", {})[name] = value
        OUTPUT.with_suffix(".json").write_text(json.dumps(results, indent=1))


main()
