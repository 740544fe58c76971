# SPDX-License-Identifier: GPL-2.0
"""Runs smbtorture's smb2 tests against a server, each on a share of its own."""

import textwrap
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness import ROCE_ADDRESS, USER, Server

from .client import Case, Result, run_case
from .lists import expected, names
from .sandbox import Sandbox
from .servers import Ksmbd, Samba
from .setups import CLUSTER, GROUP, setup_of

RELAY_PORT = 4450
# Most of a test's time is waiting for breaks that must not come.
DEFAULT_JOBS = 12


def section(name: str, path: str, *options: str) -> str:
    return "\n".join([f"[{name}]", f"path = {path}", "read only = no", *options, ""])


@contextmanager
def serving(server: Server, tests: Sequence[str]) -> Iterator[list[Case]]:
    """Provides the set-ups of `tests`, which must agree in their global options."""
    guest = server.guest
    top = guest.run("top=$(mktemp -d -p /srv); chmod 755 $top; echo $top").strip()
    is_peer = isinstance(server, Samba | Ksmbd)
    known = set() if is_peer else set(expected())
    cases = []
    for number, test in enumerate(tests, 1):
        path = Path(top, setup_of(test).parent, f"t{number}")
        cases.append(Case(test, path.name, str(path), number, test in known))
    sections = []
    for case in cases:
        extra = case.setup.samba if isinstance(server, Samba) else ""
        sections.append(section(case.share, case.path, case.expand(case.setup.share), extra))
        sections += [section(name, case.path, more) for name, more in case.setup.aliases.items()]
    paths = [case.path for case in cases]
    script = [f"cd {top}", f"install -d -o {USER} -g {USER} {' '.join(paths)}"]
    for case in (it for it in cases if it.setup.prepare):
        script += [f"cd {case.path}; number={case.number}", case.setup.prepare]

    with ExitStack() as stack:
        for service in {it.setup.service for it in cases if it.setup.service.start}:
            guest.run(f"cd {top}\n{service.start}")
            stack.callback(stop, server, f"cd {top}\n{service.stop}")
        guest.run("\n".join(script))
        options = textwrap.dedent(cases[0].setup.server)
        if options != CLUSTER:
            server.configure(options, "".join(sections))
        elif is_peer:
            server.configure("", "".join(sections))
        else:
            server.configure(f"{options}\ncluster addresses = {guest.address}", "".join(sections))
            guest.run(f"rsmbctl cluster start {GROUP}")
            stack.callback(stop, server, f"rsmbctl cluster stop {GROUP}")
        if any(it.setup.uses_kerberos for it in cases) and not isinstance(guest, Sandbox):
            # A guest's clock starts up to a second late, which short tickets would show.
            guest.run(f"date -s @{time.time()}")
        yield cases


def stop(server: Server, script: str) -> None:
    if server.guest.qemu.poll() is None:
        server.guest.run(script)


def run(
    server: Server,
    tests: Sequence[str],
    jobs: int = DEFAULT_JOBS,
    over_rdma: bool = False,
    report: Callable[[Result], None] = lambda _: None,
    settings: Mapping[str, str] | None = None,
) -> dict[str, Result]:
    """Reconfigures `server` and runs `tests`, through the SMB Direct relay if `over_rdma`."""

    def run_one(case: Case) -> Result:
        if server.guest.qemu.poll() is not None:
            return Result(case.test, "failure", 0, "the guest is gone")
        result = run_case(server.guest, case, RELAY_PORT if over_rdma else 445, settings)
        report(result)
        return result

    # The slow ones start first, so that none of them runs by itself at the end.
    slow = set(names("slow.txt"))
    tests = sorted(tests, key=lambda test: (not setup_of(test).time_limit, test not in slow))
    results: list[Result] = []
    relay_pid = None
    # The default options come last, and stay in force.
    for options in sorted({setup_of(test).server for test in tests}, reverse=True):
        with serving(server, [it for it in tests if setup_of(it).server == options]) as cases:
            if over_rdma and not relay_pid:
                relay = f"winclient relay {server.address} {RELAY_PORT} {ROCE_ADDRESS} 445"
                relay_pid = server.guest.run(relay).strip()
            results += [run_one(case) for case in cases if case.setup.runs_alone]
            with ThreadPoolExecutor(jobs) as pool:
                results += pool.map(run_one, [it for it in cases if not it.setup.runs_alone])
    if relay_pid:
        server.guest.attempt(f"kill {relay_pid}")
    return {result.test: result for result in results}
