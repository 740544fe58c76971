# SPDX-License-Identifier: GPL-2.0
"""The rows of the instruction meter, and the clients that play them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from harness import PASSWORD, USER
from labkit.network import Guest
from winclient import Credentials, Offer, Protection, Signing, WindowsClient
from winclient.constants import KIB, MIB

from . import windows_work
from .servers import DATA_BYTES, WARM_UP, Contender

# Does a row's work. `None` if the server cannot be used in that way.
Player = Callable[[Any], object] | None


@dataclass(frozen=True)
class Mount:
    """Linux's client, whose work is a script."""

    label: str
    rdma: bool
    # A mount option: "sign", "seal" or nothing.
    protection: str = ""

    @contextmanager
    def connect(self, server: Guest, client: Guest, contender: Contender) -> Iterator[Player]:
        if not (mount := contender.mount(server.address, self.rdma, self.protection)):
            yield None
            return
        client.run(f"{mount}; {WARM_UP}", 900)
        yield lambda script: client.run(contender.on_mount(script), 900)
        client.run("umount /mnt")


@dataclass(frozen=True)
class Windows:
    """The test client on two RDMA channels, whose work is a function of its session."""

    label: str
    signing: Signing | None = None
    rdma: bool = True

    @contextmanager
    def connect(self, server: Guest, client: Guest, contender: Contender) -> Iterator[Player]:
        # Only rsmbd has the signing transform.
        if contender.name not in (["rsmbd"] if self.signing else ["rsmbd", "ksmbd"]):
            yield None
            return
        protection = Protection.SIGNED if self.signing else Protection.PLAIN
        offer = Offer(signing=(self.signing or Signing.CMAC,))
        with WindowsClient(server.address, Credentials(USER, PASSWORD), protection, offer) as it:
            it.agent = client.address
            channels = it.bind(*(it.connect_rdma(server.address) for _ in range(2)))
            session = windows_work.Session(it.tree("share"), channels)
            yield lambda work: work(session)


@dataclass(frozen=True)
class Row:
    name: str
    client: Mount | Windows
    work: Any
    count: int
    # The arguments with which bare-verbs makes the same transfers: direction, size and depth.
    bare: tuple[str, int, int] | None = None


def fio(
    mode: str, size: int, count: int, jobs: int = 1, file: str = "data"
) -> tuple[str, int, tuple[str, int, int]]:
    """Jobs stand for depth, since O_DIRECT asks the server for unbuffered I/O."""
    how = f"--filename={file} " + ("--direct=1" if file == "disk" else "--invalidate=0")
    script = f"""fio --name=meter {how} --size={DATA_BYTES} --rw={mode} --bs={size} \
        --thread --numjobs={jobs} --number_ios={count // jobs} >/dev/null"""
    return script, count, (mode.removeprefix("rand"), size, jobs)


SMALL_FILES = "mkdir d; for i in {1..20}; do echo $i >d/$i; done; ls -l d >/dev/null; rm -r d"
LARGE = {"1 MiB reads": fio("read", MIB, 16), "1 MiB writes": fio("write", MIB, 16)}
PLAIN = LARGE | {
    "4 KiB reads": fio("randread", 4 * KIB, 320),
    "4 KiB writes": fio("randwrite", 4 * KIB, 320),
    "8 KiB reads, 16 at once": fio("randread", 8 * KIB, 320, 16),
    "small files": (SMALL_FILES, 20),
    "1 MiB reads of large folios": fio("read", MIB, 16, file="folios"),
    "1 MiB direct reads": fio("read", MIB, 16, file="disk"),
    "1 MiB direct writes": fio("write", MIB, 16, file="disk"),
}
WORK: dict[Mount | Windows, dict[str, Any]] = {
    Mount("RDMA", True): PLAIN,
    Mount("TCP", False): PLAIN,
    Mount("TCP signed", False, "sign"): LARGE,
    Mount("TCP encrypted", False, "seal"): LARGE,
    Windows("Two channels"): windows_work.PLAIN,
    Windows("Two channels signed", Signing.CMAC): windows_work.LARGE,
}
ROWS = [
    Row(f"{client.label}, {name}", client, *work)
    for client, by_name in WORK.items()
    for name, work in by_name.items()
]
