# SPDX-License-Identifier: GPL-2.0
"""Other people's SMB clients behind one interface, `Client`.

Each runs in a process of its own, which finds what scripts/lab.d/clients.sh has unpacked.
"""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .client import LIBRARIES, UNPACKED, Client, Target

NAMES = ["libsmb2", "smbprotocol", "impacket", "rclone", "gvfs"]


class Remote:
    """Passes each call of a `Client` to the process that has it."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*arguments: str) -> Any:
            print(json.dumps([method, *arguments]), file=self.process.stdin, flush=True)
            reply = self.process.stdout.readline()
            assert reply, f"the client failed at {method}{arguments}; see its standard error"
            return json.loads(reply)

        return call


@contextmanager
def connect(name: str, target: Target, home: Path) -> Iterator[Client]:
    """The client of this name, with no settings but the target."""
    assert UNPACKED.is_dir(), "scripts/lab pytest unpacks the clients"
    modules = [Path(__file__).parents[1], UNPACKED / "pypi"]
    modules.append(UNPACKED / "usr/lib/python3/dist-packages")
    environment = {
        "HOME": str(home),
        "LANG": "C.UTF-8",
        "PATH": f"/usr/bin:{UNPACKED}/usr/bin",
        "LD_LIBRARY_PATH": f"{LIBRARIES}:{LIBRARIES}/gvfs",
        "PYTHONPATH": ":".join(map(str, modules)),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    command = [sys.executable, "-m", __name__, name, *target]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, text=True, process_group=0, **pipes) as process:
        try:
            yield Remote(process)
        finally:
            # With the daemons that it has started.
            os.killpg(process.pid, signal.SIGKILL)
