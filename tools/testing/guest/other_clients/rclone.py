# SPDX-License-Identifier: GPL-2.0
"""rclone, by its remote control, which saves a start and a logon for each command."""

import json
import socket
import subprocess
import time
from collections.abc import Sequence
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from .client import Target

# In the tests' own network namespace.
HOST, PORT = "127.0.0.1", 5572


class Client:
    def __init__(self, target: Target) -> None:
        command = ["rclone", "rcd", "--rc-no-auth", f"--rc-addr={HOST}:{PORT}"]
        # With retries, a request that fails once would go unseen.
        daemon = subprocess.Popen([*command, "--low-level-retries=1"], stdin=subprocess.DEVNULL)
        while True:
            assert daemon.poll() is None
            with socket.socket() as probe:
                if probe.connect_ex((HOST, PORT)) == 0:
                    break
            time.sleep(0.1)
        settings = {"host": target.address, "user": target.user, "pass": target.password}
        self.call("config/create", name="server", type="smb", parameters=settings)
        self.share = f"server:{target.share}"

    def call(self, command: str, **arguments: Any) -> Any:
        connection = HTTPConnection(HOST, PORT)
        headers = {"Content-Type": "application/json"}
        connection.request("POST", f"/{command}", json.dumps(arguments), headers)
        reply = json.load(connection.getresponse())
        connection.close()
        if "error" in reply:
            raise OSError(reply["error"])
        return reply

    def shares(self) -> Sequence[str]:
        return [it["Name"] for it in self.call("operations/list", fs="server:", remote="")["list"]]

    def list(self, directory: str) -> dict[str, int | None]:
        entries = self.call("operations/list", fs=self.share, remote=directory)["list"]
        return {it["Name"]: None if it["IsDir"] else it["Size"] for it in entries}

    def upload(self, local: str, path: str) -> None:
        source = {"srcFs": str(Path(local).parent), "srcRemote": Path(local).name}
        self.call("operations/copyfile", **source, dstFs=self.share, dstRemote=path)

    def download(self, path: str, local: str) -> None:
        target = {"dstFs": str(Path(local).parent), "dstRemote": Path(local).name}
        self.call("operations/copyfile", srcFs=self.share, srcRemote=path, **target)

    def rename(self, old: str, new: str) -> None:
        share = {"srcFs": self.share, "dstFs": self.share}
        self.call("operations/movefile", **share, srcRemote=old, dstRemote=new)

    def delete(self, path: str) -> None:
        self.call("operations/deletefile", fs=self.share, remote=path)

    def make_directory(self, path: str) -> None:
        self.call("operations/mkdir", fs=self.share, remote=path)

    def remove_directory(self, path: str) -> None:
        self.call("operations/rmdir", fs=self.share, remote=path)
