# SPDX-License-Identifier: GPL-2.0
"""Prints and draws the samples of a run."""

from pathlib import Path
from statistics import median

from .workloads import Workload

METRICS = {
    "cpu_ms": "Server CPU, ms per unit",
    "latency_ms": "Latency at the client, ms per unit",
    "per_second": "Throughput, units per second",
    "switches": "Context switches in the server, per unit",
}

# By workload, server and metric: one value for each round.
Samples = dict[str, dict[str, dict[str, list[float]]]]


def cell(values: list[float]) -> str:
    if not values:
        return "-"
    spread = f" ({min(values):.3g}-{max(values):.3g})" if len(values) > 1 else ""
    return f"{median(values):.3g}{spread}"


def print_tables(samples: Samples, workloads: list[Workload], names: list[str]) -> None:
    for metric, title in METRICS.items():
        print(f"\n{title}: median (range)")
        print(f"{'':36}" + "".join(f"{name:>22}" for name in names) + f"{'rsmbd/ksmbd':>13}")
        for workload in workloads:
            row = {name: samples[workload.name].get(name, {}).get(metric, []) for name in names}
            line = f"{workload.name} [{workload.unit}]".ljust(36)
            line += "".join(cell(values).rjust(22) for values in row.values())
            if row.get("rsmbd") and any(row.get("ksmbd", [])):
                ratio = median(row["rsmbd"]) / median(row["ksmbd"])
                line += f"{ratio:13.2f}"
                if metric == "cpu_ms":
                    line += f"  {'met' if ratio <= workload.target else 'MISSED'} {workload.target}"
            if any(row.values()):
                print(line)


def draw(costs: dict[str, dict[str, int]], names: list[str], path: Path) -> None:
    """Instructions, by row and server, as a share of ksmbd's."""
    from matplotlib import figure, rcParams

    rows = {work: by_server for work, by_server in costs.items() if "ksmbd" in by_server}
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "rsmbd"})
    chart = figure.Figure(figsize=(8, 1 + len(rows) / 3), layout="constrained")
    axes, height = chart.subplots(), 0.8 / len(names)
    for index, name in enumerate(names):
        shares = {
            number + index * height: row[name] / row["ksmbd"]
            for number, row in enumerate(rows.values())
            if name in row
        }
        axes.barh(list(shares), list(shares.values()), height, align="edge", label=name)
    axes.set_yticks([number + 0.4 for number in range(len(rows))], list(rows))
    axes.invert_yaxis()
    axes.set_xlabel("Instructions as a share of ksmbd's (less is better)")
    axes.legend()
    chart.savefig(path, metadata={"Date": None})
    # The chart goes into patches, where a line may not end in a space.
    path.write_text(path.read_text().replace(" \n", "\n"))
