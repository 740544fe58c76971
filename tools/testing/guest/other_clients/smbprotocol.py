# SPDX-License-Identifier: GPL-2.0
"""Python's smbprotocol, by its `smbclient` module."""

import smbclient
import smbclient.shutil

from .client import Target


class Client:
    def __init__(self, target: Target) -> None:
        self.share = f"//{target.address}/{target.share}/"
        smbclient.register_session(target.address, target.user, target.password)

    def unc(self, path: str) -> str:
        return (self.share + path).replace("/", "\\")

    def list(self, directory: str) -> dict[str, int | None]:
        entries = smbclient.scandir(self.unc(directory))
        return {it.name: None if it.is_dir() else it.smb_info.end_of_file for it in entries}

    def upload(self, local: str, path: str) -> None:
        smbclient.shutil.copyfile(local, self.unc(path))

    def download(self, path: str, local: str) -> None:
        smbclient.shutil.copyfile(self.unc(path), local)

    def rename(self, old: str, new: str) -> None:
        smbclient.rename(self.unc(old), self.unc(new))

    def delete(self, path: str) -> None:
        smbclient.remove(self.unc(path))

    def make_directory(self, path: str) -> None:
        smbclient.mkdir(self.unc(path))

    def remove_directory(self, path: str) -> None:
        smbclient.rmdir(self.unc(path))
