# SPDX-License-Identifier: GPL-2.0
"""What the server's tracepoints tell about a piece of work."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from labkit.network import Guest

TRACING = "/sys/kernel/tracing"


@contextmanager
def replies_by_cpu(guest: Guest) -> Iterator[list[int]]:
    """At its end, the list has the number of replies on each CPU that has made any."""
    counts: list[int] = []
    guest.run(f"cd {TRACING}; : >trace; echo 1 >events/rsmbd/rsmbd_reply/enable")
    try:
        yield counts
    finally:
        statistics = guest.run(f"""
            cd {TRACING}; echo 0 >events/rsmbd/rsmbd_reply/enable
            cat per_cpu/cpu*/stats; : >trace
        """)
    counts += filter(None, map(int, re.findall(r"^entries: (\d+)", statistics, re.MULTILINE)))
