# SPDX-License-Identifier: GPL-2.0
"""Runs `rsmbctl rdma test` in a guest."""

import json
from typing import Any

from harness import PASSWORD, USER
from labkit.network import Guest

# No step gets near its limit, however slow the machine is.
PATIENT = "--time-limit 1200 --duration 0"
SETUP_STEPS = ["devices", "tcp", "negotiate", "logon", "share", "interfaces", "create"]
CHANNEL_STEPS = ["address", "route", "connect", "smb-direct", "bind", "memory"]
DATA_STEPS = ["messages", "write", "read", "invalidate", "write-rate", "read-rate"]


class Probe:
    """One run. `prefix` goes before the program, and `arguments` behind it."""

    def __init__(
        self,
        guest: Guest,
        arguments: str,
        prefix: str = "",
        program: str = "rsmbctl",
        user: str = USER,
        password: str = PASSWORD,
        limits: str = PATIENT,
    ) -> None:
        command = f"{prefix} {program} rdma test --user {user} --password-stdin {limits}"
        outcome = guest.attempt(f"echo {password} | {command} {arguments}", timeout=1200)
        self.status, self.output = outcome.status, outcome.output
        assert password not in self.output

    @property
    def report(self) -> Any:
        assert self.output.startswith("{"), self.output
        return json.JSONDecoder().raw_decode(self.output)[0]

    def passed(self, address: str) -> Any:
        """What it found on the path to `address`, all of whose steps must have run."""
        report = self.report
        assert (self.status, report["passed"]) == (0, True), self.output.rpartition("}")[2]
        steps = [it["step"] for it in report["steps"] if it["address"] in (None, address)]
        assert steps == [*SETUP_STEPS, *CHANNEL_STEPS, *DATA_STEPS, "close"]
        (path,) = (it for it in report["paths"] if it["address"] == address)
        assert path["passed"]
        assert path["write"]["bytes_per_second"] > 0 and path["read"]["bytes_per_second"] > 0
        return path

    def failed(self, step: str, words: str) -> Any:
        """The record of `step`, which must be the first that failed, with `words` in its cause."""
        report = self.report
        assert (self.status, report["passed"]) == (1, False)
        record = next(it for it in report["steps"] if it["result"] == "failed")
        assert record["step"] == step and words in record["cause"], record
        assert f'rsmbctl: the step "{step}" failed' in self.output
        assert f"Check {record['check']}." in self.output
        return record
