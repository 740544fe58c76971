# SPDX-License-Identifier: GPL-2.0
"""Impacket, by the `SMBConnection` that its programs use. It begins with SMB1's NEGOTIATE."""

from collections.abc import Sequence

from impacket.smbconnection import SMBConnection

from .client import Target


class Client:
    def __init__(self, target: Target) -> None:
        self.share = target.share
        self.connection = SMBConnection(target.address, target.address)
        self.connection.login(target.user, target.password)

    def shares(self) -> Sequence[str]:
        return [it["shi1_netname"].rstrip("\0") for it in self.connection.listShares()]

    def list(self, directory: str) -> dict[str, int | None]:
        return {
            entry.get_longname(): None if entry.is_directory() else entry.get_filesize()
            for entry in self.connection.listPath(self.share, f"{directory}/*")
            if entry.get_longname() not in (".", "..")
        }

    def upload(self, local: str, path: str) -> None:
        with open(local, "rb") as file:
            self.connection.putFile(self.share, path, file.read)

    def download(self, path: str, local: str) -> None:
        with open(local, "wb") as file:
            self.connection.getFile(self.share, path, file.write)

    def rename(self, old: str, new: str) -> None:
        self.connection.rename(self.share, old, new)

    def delete(self, path: str) -> None:
        self.connection.deleteFile(self.share, path)

    def make_directory(self, path: str) -> None:
        self.connection.createDirectory(self.share, path)

    def remove_directory(self, path: str) -> None:
        self.connection.deleteDirectory(self.share, path)
