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

# The files that use each of these fixtures go to one worker, since each boots its own guests.
GROUPS = {
    "dma_site": r"test_rdma_(faults|limits|port_mapper|round_trips)\.py",
    "site": r"test_(lent_pages|protocol_\w+|rdma_failures|windows_\w+)\.py",
}
# Each takes minutes. smbtorture leads so that it gets a fresh guest, and the rest go by length.
SLOW = [
    "test_conformance.py",
    *GROUPS,
    "test_failover.py",
    "test_domain.py",
    "test_systemd.py",
    "test_every_fault.py",
    "test_power_cuts.py",
    "test_persistent_handles.py",
    "test_cifs.py",
    "test_overload.py",
    "test_stress.py",
    "test_limits.py",
    "test_stalled_storage.py",
    "test_module.py",
    "test_ctl_import.py",
    "test_share_options.py",
]


class SlowestFirst(LoadFileScheduling):
    """Hands out the SLOW files first, and then the others in xdist's order."""

    def _split_scope(self, nodeid: str) -> str:
        name = Path(super()._split_scope(nodeid)).name
        return next((group for group, files in GROUPS.items() if re.fullmatch(files, name)), name)

    def _assign_work_unit(self, node: WorkerController) -> None:
        if slow := next((name for name in SLOW if name in self.workqueue), None):
            self.workqueue.move_to_end(slow, last=False)
        super()._assign_work_unit(node)


def pytest_xdist_make_scheduler(config: pytest.Config, log: Producer) -> SlowestFirst | None:
    return SlowestFirst(config, log) if config.getoption("dist") == "loadfile" else None
