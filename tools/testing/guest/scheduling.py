# SPDX-License-Identifier: GPL-2.0
"""How `--dist=loadfile` deals the test files to parallel workers.

By itself xdist starts with the files that have the most tests. Some of the slowest have few, and
one of them would run alone at the end.
"""

import re
from pathlib import Path

import pytest
from xdist.remote import Producer
from xdist.scheduler import LoadFileScheduling
from xdist.workermanage import WorkerController

# The files that use the guest of `site`. They go to one worker, since each would boot its own.
SITE = "site"
SITE_FILES = re.compile(r"test_(lent_pages|protocol_\w+|windows_\w+)\.py")
# Each takes minutes. smbtorture leads so that it gets a fresh guest, and the rest go by length.
SLOW = [
    "test_conformance.py",
    SITE,
    "test_every_fault.py",
    "test_cifs.py",
    "test_overload.py",
    "test_stress.py",
    "test_limits.py",
    "test_module.py",
    "test_ctl_import.py",
]


class SlowestFirst(LoadFileScheduling):
    """Hands out the SLOW files first, and then the others in xdist's order."""

    def _split_scope(self, nodeid: str) -> str:
        name = Path(super()._split_scope(nodeid)).name
        return SITE if SITE_FILES.fullmatch(name) else name

    def _assign_work_unit(self, node: WorkerController) -> None:
        if slow := next((name for name in SLOW if name in self.workqueue), None):
            self.workqueue.move_to_end(slow, last=False)
        super()._assign_work_unit(node)


def pytest_xdist_make_scheduler(config: pytest.Config, log: Producer) -> SlowestFirst | None:
    return SlowestFirst(config, log) if config.getoption("dist") == "loadfile" else None
