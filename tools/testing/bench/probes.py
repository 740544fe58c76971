# SPDX-License-Identifier: GPL-2.0
"""Looks into the server's guest while it works. This slows it, so it has a round of its own."""

import bisect
import re
import subprocess
from collections import Counter
from collections.abc import Callable

from labkit.network import Guest

# Each returns the bytes that it copied between the page cache, a socket and a buffer. TCP sends
# what it does not splice by copying it.
COPIERS = ("filemap_read", "generic_perform_write", "tcp_recvmsg", "tcp_sendmsg_locked")
SPLICER = "skb_splice_from_iter"
SERVER_MODULES = "rsmbd|ksmbd|smbdirect|nfsd|sunrpc|rpcrdma"
# Rust allocates through the kernel crate's allocator, which nothing else in the guest uses.
OWN_SITE = re.compile(rf"\[({SERVER_MODULES})\]|\] _R|kv?realloc")
# They do in software what an adapter does.
DEVICE_MODULES = ("[rdma_rxe]", "[virtio_net]")
IDLE = ("default_idle", "pv_native_safe_halt")

START = f"""
    cd /sys/kernel/tracing
    for name in {" ".join(COPIERS)} {SPLICER}; do
        echo "r:copies/$name $name n=\\$retval:s32" >>kprobe_events
        echo 'hist:keys=common_cpu:vals=n if n >= 512' >events/copies/$name/trigger
    done
    for name in kmalloc kmem_cache_alloc; do
        echo hist:keys=call_site.sym >events/kmem/$name/trigger
    done
"""
STOP = f"""
    cd /sys/kernel/tracing
    cat events/kmem/{{kmalloc,kmem_cache_alloc}}/hist
    sed s/^/+/ events/copies/{{{",".join(COPIERS)}}}/hist
    sed s/^/-/ events/copies/{SPLICER}/hist
    for trigger in events/copies/*/trigger events/kmem/{{kmalloc,kmem_cache_alloc}}/trigger; do
        : >$trigger
    done
    : >kprobe_events
"""


def count(server: Guest, work: Callable[[], object]) -> dict[str, int]:
    """The bytes copied, and the slab allocations that the server's own code made."""
    server.run(START)
    work()
    tables = server.run(STOP)
    sites = re.findall(r"call_site: (.*)\} hitcount: +(\d+)", tables)
    copies = re.findall(r"^([+-]).* n: +(\d+)", tables, re.M)
    return {
        "copied": sum(int(sign + size) for sign, size in copies),
        "allocations": sum(int(hits) for site, hits in sites if OWN_SITE.search(site)),
    }


class Profiler:
    def __init__(self, server: Guest) -> None:
        self.server = server
        server.run("grep -i ' t ' /proc/kallsyms >/exchange/symbols")
        lines = (server.exchange / "symbols").read_text().splitlines()
        self.symbols = sorted(
            (int(at, 16), " ".join(name)) for at, _, *name in map(str.split, lines)
        )

    def name(self, address: str) -> str:
        index = bisect.bisect(self.symbols, int(address, 16), key=lambda symbol: symbol[0])
        return self.symbols[index - 1][1] if index else "(user space)"

    def stacks(self, work: Callable[[], object]) -> list[list[str]]:
        """The stacks of the busy samples, innermost frame first."""
        self.server.run("""
            cd /tmp; rm -f control ack; mkfifo control ack
            perf record -qagBN -e cpu-clock -F 300 --synth=no --no-bpf-event -D -1 \
                --control fifo:control,ack -o profile &>/dev/null &
            echo enable >control; head -c 3 ack
        """)
        work()
        self.server.run("""
            cd /tmp; echo stop >control
            while pidof -q perf; do sleep 0.1; done; cp profile /exchange
        """)
        script = ["perf", "script", "-f", "-F", "ip", "-i", str(self.server.exchange / "profile")]
        samples = subprocess.run(script, capture_output=True, text=True, check=True).stdout
        stacks = ([*map(self.name, sample.split())] for sample in samples.split("\n\n"))
        return [stack for stack in stacks if stack and stack[0] not in IDLE]


def in_device(stack: list[str]) -> bool:
    return any(frame.endswith(DEVICE_MODULES) for frame in stack)


def summary(stacks: list[list[str]]) -> dict[str, float]:
    """The share of the samples in the drivers, in rsmbd's own code, and in the busiest others."""

    def place(stack: list[str]) -> str:
        if in_device(stack):
            return "(device drivers)"
        return "(rsmbd)" if stack[0].endswith("[rsmbd]") else stack[0]

    places = Counter(map(place, stacks)).most_common(12)
    return {name: round(samples / len(stacks), 3) for name, samples in places}
