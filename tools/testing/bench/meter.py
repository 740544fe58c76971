# SPDX-License-Identifier: GPL-2.0
"""A guest that counts the instructions that it runs, by function, through the plugin meter.c."""

import bisect
import itertools
import mmap
import re
import struct
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from labkit.machine import accelerator
from labkit.network import Guest

from .probes import SERVER_MODULES

# The layout of the plugin's file.
IS_ON, BLOCK_COUNT, RANGE_COUNT, RANGES, BLOCKS = 0, 8, 16, 32, 32 + 30 * 16
BLOCK = struct.Struct("6Q")
# What an adapter does in hardware, and what runs whether or not there are requests.
DEVICES = ("[rdma_rxe]", "[siw]", "[virtio_net]", "[virtio_blk]")
TIMER = ("__sysvec_apic_timer_interrupt", "run_timer_softirq")
USER_SPACE = "(user space)"
OWN = re.compile(rf"\[({SERVER_MODULES})\]|^_R|^rust_helper|^{re.escape(USER_SPACE)}")
# A module's few symbols beyond this distance from its middle are in other sections.
MODULE_REACH = 1 << 18


@dataclass
class Reading:
    """What one unit of work took."""

    instructions: int
    # Those of them in the server's own modules or processes.
    own: int
    # The bytes that `rep movs` and `rep stos` wrote.
    moved: int
    set_aside: int
    instructions_by_function: dict[str, int]
    moved_by_function: dict[str, int]


def ranked(totals: dict[str, float], count: int) -> dict[str, int]:
    """The largest, with Rust's names made readable."""
    names = sorted(totals, key=lambda name: -totals[name])[:count]
    readable = subprocess.check_output(["c++filt", "-i"], input="\n".join(names), text=True)
    pairs = zip(readable.splitlines(), names, strict=True)
    return {text: round(totals[name]) for text, name in pairs if totals[name] >= 1}


class MeteredGuest(Guest):
    def __init__(self) -> None:
        if accelerator() == "kvm":
            raise RuntimeError("only an emulated guest can be metered: set RSMBD_LAB_ACCEL=tcg")
        super().__init__(cpus=1)
        with open(self.directory / "counts", "r+b") as file:
            self.counts = mmap.mmap(file.fileno(), 0)
        self.symbols: list[tuple[int, str]] = []

    def start(self, devices: Sequence[str], cmdline: str = "", stdin: int | None = None) -> None:
        plugin, source = self.directory / "meter.so", Path(__file__).with_suffix(".c")
        flags = ["-O2", "-Wall", "-Werror", "-shared", "-fPIC"]
        subprocess.run(["gcc", *flags, "-o", plugin, source], check=True)
        option = f"{plugin},counts={self.directory}/counts"
        super().start([*devices, "-plugin", option], cmdline, stdin)

    def load_symbols(self) -> None:
        """Call it once all modules are loaded."""
        self.run("grep -i ' t ' /proc/kallsyms >/exchange/symbols", 900)
        rows = map(str.split, (self.exchange / "symbols").read_text().splitlines())
        self.symbols = sorted((int(at, 16), " ".join(name)) for at, _, *name in rows)
        neighbours = itertools.pairwise(self.symbols)
        ranges = [(start, end) for (start, name), (end, _) in neighbours if name in TIMER]
        for device in DEVICES:
            starts = [at for at, name in self.symbols if name.endswith(device)]
            near = [at for at in starts if abs(at - starts[len(starts) // 2]) < MODULE_REACH]
            ranges += [(near[0], near[-1])] if near else []
        struct.pack_into(f"{2 * len(ranges)}Q", self.counts, RANGES, *itertools.chain(*ranges))
        struct.pack_into("Q", self.counts, RANGE_COUNT, len(ranges))

    def _function(self, address: int) -> str:
        index = bisect.bisect(self.symbols, address, key=lambda symbol: symbol[0])
        return self.symbols[index - 1][1] if address >> 63 and index else USER_SPACE

    def _blocks(self) -> list[tuple[int, ...]]:
        (count,) = struct.unpack_from("Q", self.counts, BLOCK_COUNT)
        return list(BLOCK.iter_unpack(self.counts[BLOCKS : BLOCKS + count * BLOCK.size]))

    def measure(self, work: Callable[[], object], units: int) -> Reading:
        self.run("sync")
        # A command in the guest still runs after it has answered.
        time.sleep(1)
        before = self._blocks()
        self.counts[IS_ON] = 1
        work()
        self.counts[IS_ON] = 0
        instructions: dict[str, float] = defaultdict(float)
        moved: dict[str, float] = defaultdict(float)
        set_aside = 0.0
        for new, old in itertools.zip_longest(self._blocks(), before, fillvalue=(0,) * 6):
            if new[2:] != old[2:]:
                address, length = new[:2]
                runs, runs_aside, written = ((new[it] - old[it]) / units for it in (2, 3, 4))
                instructions[self._function(address)] += length * runs
                moved[self._function(address)] += written
                set_aside += length * runs_aside
        return Reading(
            instructions=round(sum(instructions.values())),
            own=round(sum(count for name, count in instructions.items() if OWN.search(name))),
            moved=round(sum(moved.values())),
            set_aside=round(set_aside),
            instructions_by_function=ranked(instructions, 100),
            moved_by_function=ranked(moved, 6),
        )
