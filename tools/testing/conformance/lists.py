# SPDX-License-Identifier: GPL-2.0
"""The lists of tests and their recorded results, which lie beside this file."""

from collections.abc import Iterable, Mapping
from pathlib import Path

HERE = Path(__file__).parent
# In the order of the columns of peers.tsv.
PEERS = ("ksmbd", "samba")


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


def record_passes(passed: Iterable[str]) -> None:
    tests = sorted({*expected(), *passed})
    (HERE / "expected.txt").write_text("".join(f"{test}\n" for test in tests))


def record_peer(peer: str, verdicts: Mapping[str, str]) -> None:
    table = [line.split("\t") for line in (HERE / "peers.tsv").read_text().splitlines()]
    for row in table:
        if row[0] in verdicts:
            row[1 + PEERS.index(peer)] = verdicts[row[0]]
    (HERE / "peers.tsv").write_text("".join("\t".join(row) + "\n" for row in table))
