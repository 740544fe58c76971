# SPDX-License-Identifier: GPL-2.0
"""GVfs, which GNOME's file manager uses, by the `gio` command on a session bus of its own."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote, unquote

from .client import LIBRARIES, UNPACKED, Target


def gio(*arguments: str, answers: str = "") -> str:
    command = ["gio", *arguments]
    return subprocess.check_output(command, input=answers, text=True)


def start_daemons() -> None:
    home = Path.home()
    # The description of a backend has the path of its program.
    for backend in (UNPACKED / "usr/share/gvfs/mounts").glob("smb*.mount"):
        (home / backend.name).write_text(backend.read_text().replace("Exec=", f"Exec={UNPACKED}"))
    os.environ["GVFS_MOUNTABLE_DIR"] = os.environ["XDG_RUNTIME_DIR"] = str(home)
    os.environ["GIO_EXTRA_MODULES"] = str(LIBRARIES / "gio/modules")
    os.environ["GSETTINGS_SCHEMA_DIR"] = str(UNPACKED / "usr/share/glib-2.0/schemas")
    command = ["dbus-daemon", "--session", "--nofork", "--print-address"]
    bus = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)
    os.environ["DBUS_SESSION_BUS_ADDRESS"] = bus.stdout.readline().strip()
    subprocess.Popen([UNPACKED / "usr/libexec/gvfsd", "--no-fuse"], stdin=subprocess.DEVNULL)
    subprocess.run(
        ["gdbus", "wait", "--session", "--timeout=120", "org.gtk.vfs.Daemon"], check=True
    )


class Client:
    def __init__(self, target: Target) -> None:
        start_daemons()
        self.server = f"smb://{target.address}/"
        self.share = f"{self.server}{target.share}/"
        # It asks for the user, the domain and the password.
        self.logon = f"{target.user}\n\n{target.password}\n"
        gio("mount", self.share, answers=self.logon)

    def uri(self, path: str) -> str:
        return self.share + quote(path)

    def shares(self) -> Sequence[str]:
        gio("mount", self.server, answers=self.logon)
        return gio("list", self.server).splitlines()

    def list(self, directory: str) -> dict[str, int | None]:
        lines = gio("list", "--hidden", "--long", "--print-uris", self.uri(directory)).splitlines()
        return {
            unquote(uri.rpartition("/")[2]): None if kind == "(directory)" else int(size)
            for uri, size, kind, *_ in (line.split("\t") for line in lines)
        }

    def upload(self, local: str, path: str) -> None:
        gio("copy", "--no-target-directory", local, self.uri(path))

    def download(self, path: str, local: str) -> None:
        gio("copy", "--no-target-directory", self.uri(path), local)

    def rename(self, old: str, new: str) -> None:
        gio("move", "--no-target-directory", "--no-copy-fallback", self.uri(old), self.uri(new))

    def delete(self, path: str) -> None:
        gio("remove", self.uri(path))

    def make_directory(self, path: str) -> None:
        gio("mkdir", self.uri(path))

    remove_directory = delete
