# SPDX-License-Identifier: GPL-2.0
"""Runs smbtorture and prints the score per suite beside those recorded for ksmbd and Samba."""

import argparse
import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from harness import Server
from labkit.network import Guest

from . import DEFAULT_JOBS, run
from .client import SUCCESS, Result
from .lists import PEERS, expected, peers, record_passes, record_peer
from .servers import Ksmbd, Samba
from .setups import PLAIN, setup_of

LOGS = Path("/src/build/conformance")


def report(result: Result) -> None:
    (LOGS / f"{result.test}.log").write_text(result.output)
    ksmbd, samba = peers()[result.test]
    if result.verdict != SUCCESS and (SUCCESS in (ksmbd, samba) or result.test in expected()):
        line = f"{result.verdict}: {result.test} (ksmbd: {ksmbd}, Samba: {samba})"
        print(f"{line}\n    {result.reason()}", flush=True)


def print_row(name: str, cells: Sequence[object]) -> None:
    print(f"{name:36}" + "".join(f"{cell:>7}" for cell in cells))


def print_scores(server: str, results: dict[str, Result]) -> None:
    scores: dict[str, list[int]] = defaultdict(lambda: [0] * 4)
    for test, verdicts in peers().items():
        if test in results:
            passes = [verdict == SUCCESS for verdict in (results[test].verdict, *verdicts)]
            suite = test.split(".")[1] if test.count(".") > 1 else "(single tests)"
            scores[suite] = [a + b for a, b in zip(scores[suite], [1, *passes], strict=True)]
    total = [sum(column) for column in zip(*scores.values(), strict=True)]
    print_row("suite", ["tests", server, "ksmbd", "Samba"])
    for name, cells in (*sorted(scores.items()), ("total", total)):
        print_row(name, cells)


def save(logs: Path, guest: Guest, results: dict[str, Result]) -> None:
    (logs / "server.log").write_text(guest.log())
    lines = (f"{test}\t{it.verdict}\t{it.seconds:.1f}\n" for test, it in results.items())
    (logs / "results.tsv").write_text("".join(lines))


def score_peer(name: str, tests: list[str], options: argparse.Namespace) -> int:
    """A peer gets a second try with less load at what it fails."""
    logs = LOGS / name
    results: dict[str, Result] = {}
    logs.mkdir(exist_ok=True)

    def keep(result: Result) -> None:
        (logs / f"{result.test}.log").write_text(result.output)
        print(f"{result.verdict}: {result.test}", flush=True)

    for jobs in (options.jobs, max(options.jobs // 2, 1)):
        peer = Ksmbd() if name == "ksmbd" else Samba()
        with closing(peer):
            results |= run(peer, tests, jobs, report=keep)
            save(logs, peer.guest, results)
        if options.record:
            record_peer(name, {test: it.verdict for test, it in results.items()})
        if not (tests := [it for it in tests if results[it].verdict not in (SUCCESS, "skip")]):
            break
    print_scores("now", results)
    return 0


def score_rsmbd(tests: list[str], options: argparse.Namespace) -> int:
    known = set(expected())
    with closing(Guest()) as guest:
        results = run(Server(guest), tests, options.jobs, options.rdma, report)
        if guest.qemu.poll() is None:
            guest.run("rsmbctl stop && rmmod rsmbd", timeout=90)
        save(LOGS, guest, results)
        fault = guest.kernel_report()
    print_scores("rsmbd", results)
    passed = {test for test, result in results.items() if result.verdict == SUCCESS}
    if options.record:
        record_passes(passed)
    regressions = sorted(known & (results.keys() - passed))
    for test in regressions:
        print(f"regression: {test}")
    if fault:
        print(f"the guest's kernel reported a fault:\n{fault}")
    return int(bool(regressions or fault))


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/lab conformance", description=__doc__)
    parser.add_argument("patterns", nargs="*", help="regular expressions; default: all tests")
    parser.add_argument("--server", choices=PEERS, help="test this one in rsmbd's place")
    parser.add_argument("--rdma", action="store_true", help="go through the SMB Direct relay")
    parser.add_argument("--peers", action="store_true", help="only tests that a peer passes")
    parser.add_argument("--new", action="store_true", help="only tests not expected to pass")
    parser.add_argument("--set-up", action="store_true", help="only tests that have a set-up")
    parser.add_argument("--jobs", type=int, default=DEFAULT_JOBS, help="tests that run at once")
    parser.add_argument(
        "--record",
        action="store_true",
        help="add the passes to expected.txt, or put a peer's results in peers.tsv",
    )
    options = parser.parse_args()
    if options.server and options.rdma:
        parser.error("only rsmbd is tested through the relay")
    known = set(expected())
    tests = [
        test
        for test, verdicts in peers().items()
        if any(re.search(pattern, test) for pattern in options.patterns or [""])
        and (SUCCESS in verdicts or not options.peers)
        and (test not in known or not options.new)
        and (setup_of(test) is not PLAIN or not options.set_up)
    ]
    if not tests:
        parser.error("no test in peers.tsv matches")

    LOGS.mkdir(exist_ok=True)
    print(f"running {len(tests)} tests; their output goes to build/conformance/", flush=True)
    if options.server:
        return score_peer(options.server, tests, options)
    return score_rsmbd(tests, options)


sys.exit(main())
