# SPDX-License-Identifier: GPL-2.0
"""What every client can do."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

UNPACKED = Path("/lab/clients")
LIBRARIES = UNPACKED / "usr/lib/x86_64-linux-gnu"


class Target(NamedTuple):
    address: str
    share: str
    user: str
    password: str


class Client(Protocol):
    """Paths on the server have slashes, and start below the share. A failure raises."""

    def shares(self) -> Sequence[str]:
        """The server's shares. smbprotocol cannot ask for them."""

    def list(self, directory: str) -> dict[str, int | None]:
        """The size of each file, and None for each directory."""

    def upload(self, local: str, path: str) -> None: ...

    def download(self, path: str, local: str) -> None: ...

    def rename(self, old: str, new: str) -> None: ...

    def delete(self, path: str) -> None: ...

    def make_directory(self, path: str) -> None: ...

    def remove_directory(self, path: str) -> None: ...
