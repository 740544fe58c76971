# SPDX-License-Identifier: GPL-2.0
"""Runs smbtorture against rsmbd and prints the score per suite beside ksmbd's and Samba's."""

import argparse
import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from harness import Server
from labkit.network import Guest

from . import HERE, SUCCESS, Result, expected, peers, run

LOGS = Path("/src/build/conformance")


def report(result: Result) -> None:
    (LOGS / f"{result.test}.log").write_text(result.output)
    ksmbd, samba = peers()[result.test]
    if result.verdict != SUCCESS and (SUCCESS in (ksmbd, samba) or result.test in expected()):
        line = f"{result.verdict}: {result.test} (ksmbd: {ksmbd}, Samba: {samba})"
        print(f"{line}\n    {result.reason()}", flush=True)


def print_row(name: str, cells: Sequence[object]) -> None:
    print(f"{name:36}" + "".join(f"{cell:>7}" for cell in cells))


def print_scores(results: dict[str, Result]) -> None:
    scores: dict[str, list[int]] = defaultdict(lambda: [0] * 4)
    for test, verdicts in peers().items():
        if test in results:
            passes = [verdict == SUCCESS for verdict in (results[test].verdict, *verdicts)]
            suite = test.split(".")[1] if test.count(".") > 1 else "(single tests)"
            scores[suite] = [a + b for a, b in zip(scores[suite], [1, *passes], strict=True)]
    total = [sum(column) for column in zip(*scores.values(), strict=True)]
    print_row("suite", ["tests", "rsmbd", "ksmbd", "Samba"])
    for name, cells in (*sorted(scores.items()), ("total", total)):
        print_row(name, cells)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/lab conformance", description=__doc__)
    parser.add_argument("patterns", nargs="*", help="regular expressions; default: all tests")
    parser.add_argument("--rdma", action="store_true", help="go through the SMB Direct relay")
    parser.add_argument("--peers", action="store_true", help="only tests that a peer passes")
    parser.add_argument("--new", action="store_true", help="only tests not expected to pass")
    parser.add_argument("--record", action="store_true", help="add the passes to expected.txt")
    options = parser.parse_args()
    known = set(expected())
    tests = [
        test
        for test, verdicts in peers().items()
        if any(re.search(pattern, test) for pattern in options.patterns or [""])
        and (SUCCESS in verdicts or not options.peers)
        and (test not in known or not options.new)
    ]
    if not tests:
        parser.error("no test in peers.tsv matches")

    LOGS.mkdir(exist_ok=True)
    print(f"running {len(tests)} tests; their output goes to build/conformance/", flush=True)
    with closing(Guest()) as guest:
        results = run(Server(guest), tests, over_rdma=options.rdma, report=report)
        if guest.qemu.poll() is None:
            guest.run("rsmbctl stop && rmmod rsmbd", timeout=90)
        (LOGS / "kernel.log").write_text(guest.log())
        fault = guest.kernel_report()
    print_scores(results)
    (LOGS / "seconds.tsv").write_text(
        "".join(f"{test}\t{result.seconds:.1f}\n" for test, result in results.items())
    )
    passed = {test for test, result in results.items() if result.verdict == SUCCESS}
    if options.record:
        (HERE / "expected.txt").write_text("".join(f"{test}\n" for test in sorted(known | passed)))
    regressions = sorted(known & (results.keys() - passed))
    for test in regressions:
        print(f"regression: {test}")
    if fault:
        print(f"the guest's kernel reported a fault:\n{fault}")
    return int(bool(regressions or fault))


sys.exit(main())
