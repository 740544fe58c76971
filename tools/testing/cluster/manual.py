# SPDX-License-Identifier: GPL-2.0
"""The commands of Documentation/failover.rst, with the little that differs in the lab."""

import re
import textwrap
from pathlib import Path

from harness import PASSWORD

PAGE = Path(__file__).parents[3] / "Documentation/failover.rst"
NODES = ("one", "two")
DISKS = ("wwn-0x5a", "wwn-0x5b")
ADDRESSES = {"machines": "198.18.0.210", "databases": "198.18.0.211"}
IN_THE_LAB = {
    "192.0.2.10": ADDRESSES["machines"],
    "192.0.2.11": ADDRESSES["databases"],
    "fence_ipmilan": "fence_lab",
    # An emulated guest on a busy host is slow.
    "token: 10000": "token: 20000",
    "consensus: 2000": "consensus: 5000",
    "interval=10s": "interval=30s",
    "stonith-enabled=true": "stonith-enabled=true load-threshold=0%",
    "params name=": "params grace=120 name=",
    # With one CPU, a Corosync that runs in real time can keep all else from running.
    "logging {": "system {\n        sched_rr: no\n    }\n    logging {",
    "user add alice": f"user add alice --password-stdin <<<{PASSWORD}",
}


def commands(section: str) -> list[str]:
    """Each literal block under that heading."""
    parts = re.split(r"^(.+)\n=+\n", PAGE.read_text(), flags=re.M)
    text = parts[parts.index(section) + 1]
    for written, used in IN_THE_LAB.items():
        text = text.replace(written, used)
    return [textwrap.dedent(it).strip() for it in re.findall(r"::\n((?:\n|    .*\n)+)", text)]
