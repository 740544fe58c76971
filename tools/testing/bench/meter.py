# SPDX-License-Identifier: GPL-2.0
"""A guest that counts the instructions that it runs, by function, through the plugin meter.c."""

import bisect
import itertools
import mmap
import re
import struct
import subprocess
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from labkit.machine import Dma, accelerator
from labkit.network import Guest

SERVER_MODULES = "rsmbd|ksmbd|smbdirect|nfsd|sunrpc|rpcrdma"
# The layout of the plugin's file.
IS_ON, BLOCK_COUNT, RANGE_COUNT, RANGES, BLOCKS = 0, 8, 16, 32, 32 + 30 * 16
BLOCK = struct.Struct("8Q")
# What an adapter does in hardware, and what runs whether or not there are requests.
DEVICES = ("[rdma_rxe]", "[siw]", "[emulated_adapter]", "[virtio_net]", "[virtio_blk]")
TIMER = ("__sysvec_apic_timer_interrupt", "run_timer_softirq")
USER_SPACE = "(user space)"
OWN = re.compile(rf"\[({SERVER_MODULES})\]|^_R|^rust_helper|^{re.escape(USER_SPACE)}")
ALLOCATOR = re.compile(r"(__kv?malloc\w*|kmem_cache_alloc\w*|__alloc_frozen_pages)_noprof$")
MAX_FUNCTION_BYTES = 1 << 16


@dataclass
class Reading:
    """What one unit of work took."""

    instructions: int
    # Those of them in the server's kernel threads. Over RDMA, the rest is the interrupts, softirqs
    # and scheduling that the software device causes.
    in_threads: int
    # Those in the server's own modules or processes.
    own: int
    # The bytes that `rep movs` and `rep stos` wrote.
    moved: int
    set_aside: int
    # The calls of the slab allocator and the page allocator in the server's kernel threads.
    allocations: float
    instructions_by_function: dict[str, int]
    moved_by_function: dict[str, int]


def ranked(totals: dict[str, float], count: int) -> dict[str, int]:
    """The largest, with Rust's names made readable."""
    names = sorted(totals, key=lambda name: -totals[name])[:count]
    readable = subprocess.check_output(["c++filt", "-i"], input="\n".join(names), text=True)
    # Instances of one generic function may get the same name.
    merged: Counter[str] = Counter()
    for text, name in zip(readable.splitlines(), names, strict=True):
        merged[text] += round(totals[name])
    return dict((+merged).most_common())


class MeteredGuest(Guest):
    def __init__(self, dma: Dma | None = None) -> None:
        if accelerator() == "kvm":
            raise RuntimeError("only an emulated guest can be metered: set RSMBD_LAB_ACCEL=tcg")
        super().__init__(cpus=1, dma=dma)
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
        devices = [(start, end) for (start, name), (end, _) in neighbours if name in TIMER]
        devices += self._ranges(DEVICES)
        ranges = [*devices, *self._ranges([f"[{it}]" for it in SERVER_MODULES.split("|")])]
        struct.pack_into(f"{2 * len(ranges)}Q", self.counts, RANGES, *itertools.chain(*ranges))
        struct.pack_into("2Q", self.counts, RANGE_COUNT, len(ranges), len(devices))

    def _ranges(self, modules: Sequence[str]) -> Iterator[tuple[int, int]]:
        for module in modules:
            starts = [at for at, name in self.symbols if name.endswith(module)]
            # Its few symbols beyond a gap are in other sections.
            sections = [starts[:1]]
            for before, start in itertools.pairwise(starts):
                if start - before > MAX_FUNCTION_BYTES:
                    sections.append([])
                sections[-1].append(start)
            if text := max(sections, key=len):
                yield text[0], text[-1]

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
        allocators = {at for at, name in self.symbols if ALLOCATOR.match(name)}
        in_threads = set_aside = allocations = 0.0
        for new, old in itertools.zip_longest(self._blocks(), before, fillvalue=(0,) * 8):
            if new[2:] == old[2:]:
                continue
            address, length = new[:2]
            runs, runs_aside, other_runs, written, _, other_written = (
                (now - then) / units for now, then in zip(new[2:], old[2:], strict=True)
            )
            instructions[self._function(address)] += length * (runs + other_runs)
            moved[self._function(address)] += written + other_written
            in_threads += length * runs
            set_aside += length * runs_aside
            allocations += runs if address in allocators else 0
        return Reading(
            instructions=round(sum(instructions.values())),
            in_threads=round(in_threads),
            own=round(sum(count for name, count in instructions.items() if OWN.search(name))),
            moved=round(sum(moved.values())),
            set_aside=round(set_aside),
            allocations=round(allocations, 2),
            instructions_by_function=ranked(instructions, 400),
            moved_by_function=ranked(moved, 6),
        )
