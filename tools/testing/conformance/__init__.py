# SPDX-License-Identifier: GPL-2.0
"""Runs smbtorture's smb2 tests against rsmbd, each on an empty share of its own."""

import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from harness import PASSWORD, ROCE_ADDRESS, USER, Server

HERE = Path(__file__).parent
RELAY_PORT = 4450
# A test that is expected to pass may only be slow, beside other load. Many of the others hang.
TIME_LIMIT, EXPECTED_TIME_LIMIT = 150, 900
# Most of a test's time is waiting for breaks that must not come.
DEFAULT_JOBS = 12
# Each of these has the guest to itself. The first give hundreds of requests 10 seconds. The others
# expect an order of breaks and replies that MS-SMB2 does not promise, and that a busy disk changes.
ALONE = re.compile(r"smb2\.(credits\.\w*max_|dirlease\.unlink_different|lease\.rename_wait)")
SUCCESS = "success"


def rows(name: str) -> list[list[str]]:
    lines = (HERE / name).read_text().splitlines()
    return [line.split("\t") for line in lines if line and not line.startswith("#")]


def peers() -> dict[str, list[str]]:
    """For each test, the verdicts of ksmbd and Samba."""
    return {test: verdicts for test, *verdicts in rows("peers.tsv")}


def names(list_name: str) -> list[str]:
    return [test for (test,) in rows(list_name)]


def expected() -> list[str]:
    return names("expected.txt")


@dataclass
class Result:
    test: str
    verdict: str
    seconds: float
    output: str

    def reason(self) -> str:
        found = re.search(r"^(?:failure|error|skip): .*?\[\n(.*?)\n\]", self.output, re.M | re.S)
        return " ".join((found[1] if found else self.output[-300:]).split())[:400]


def run_one(address: str, port: int, share: str, test: str) -> Result:
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        limit = EXPECTED_TIME_LIMIT if test in expected() else TIME_LIMIT
        command = ["timeout", str(limit), "smbtorture", f"//{address}/{share}", test]
        command += ["-p", str(port), "-U", f"{USER}%{PASSWORD}", f"--basedir={scratch}"]
        process = subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
    output = process.stdout.decode(errors="replace")
    verdicts = set(re.findall(r"^(success|failure|error|skip): ", output, re.M))
    if process.returncode == 124:
        verdict = "timeout"
    elif process.returncode == 0 and verdicts in ({SUCCESS}, {"skip"}):
        verdict = verdicts.pop()
    else:
        verdict = "failure"
    return Result(test, verdict, time.monotonic() - started, output)


def run(
    server: Server,
    tests: Sequence[str],
    jobs: int = DEFAULT_JOBS,
    over_rdma: bool = False,
    report: Callable[[Result], None] = lambda _: None,
) -> dict[str, Result]:
    """Reconfigures `server` and runs `tests`, through the SMB Direct relay if `over_rdma`."""
    shares = {f"t{index}": test for index, test in enumerate(tests)}
    top = server.guest.run(f"""
        top=$(mktemp -d -p /srv)
        chmod 755 $top
        cd $top
        install -d -o {USER} -g {USER} {" ".join(shares)}
        echo $top
    """).strip()
    sections = (f"[{name}]\npath = {top}/{name}\nread only = no\n" for name in shares)
    server.configure(shares="".join(sections))
    relay = f"winclient relay {server.address} {RELAY_PORT} {ROCE_ADDRESS} 445"
    relay_pid = server.guest.run(relay).strip() if over_rdma else None

    def run_on(share: str) -> Result:
        if server.guest.qemu.poll() is not None:
            return Result(shares[share], "failure", 0, "the guest is gone")
        result = run_one(server.address, RELAY_PORT if over_rdma else 445, share, shares[share])
        report(result)
        return result

    alone = [share for share, test in shares.items() if ALONE.match(test)]
    results = {result.test: result for result in map(run_on, alone)}
    with ThreadPoolExecutor(jobs) as pool:
        others = (share for share in shares if share not in alone)
        results |= {result.test: result for result in pool.map(run_on, others)}
    if relay_pid:
        server.guest.attempt(f"kill {relay_pid}")
    return results
