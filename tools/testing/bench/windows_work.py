# SPDX-License-Identifier: GPL-2.0
"""What Windows asks of a server over two RDMA channels, as the test client plays it."""

import itertools
import os
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from winclient import Access, Channel, Disposition, File, Option, Placement, Request, Tree
from winclient.constants import KIB, MIB
from winclient.requests import InfoType

from .servers import DATA_BYTES

FRAMES, FRAME_BYTES, FOLDER_ENTRIES = 3, 12 * MIB, 20_000
NETWORK_OPEN_INFORMATION = 34
HYPER_V = Option.NO_BUFFERING | Option.WRITE_THROUGH

# Only the frames that are read have data.
PREPARE_FRAMES = f"""
    mkdir -m 755 /srv/share/frames; cd /srv/share/frames
    setfacl -m d:u:daemon:rwx,d:g:users:rx,d:o::rx,u:daemon:rwx .
    seq -f 'shot.%05g.exr' {FOLDER_ENTRIES} | xargs touch
    for frame in $(seq -f 'shot.%05g.exr' {FRAMES}); do
        head -c {FRAME_BYTES} ../data >$frame
    done
"""


@dataclass(frozen=True)
class Session:
    """A tree connect, and the RDMA channels that were bound to its session."""

    tree: Tree
    channels: list[Channel]

    def placements(self, file: File) -> list[Placement]:
        """They invalidate nothing, so that one registered buffer serves all requests."""
        return [Placement(file.via(channel), invalidate=False) for channel in self.channels]


def pipeline(work: Iterable[tuple[Tree, Request]], depth: int) -> None:
    """Keeps `depth` requests in flight."""
    in_flight: deque[tuple[Channel, Request]] = deque()

    def finish_oldest() -> None:
        channel, sent = in_flight.popleft()
        channel.wait(sent).check()

    for tree, request in work:
        if len(in_flight) == depth:
            finish_oldest()
        in_flight.append((tree.channel, tree.submit(request)))
    while in_flight:
        finish_oldest()


def transfers(
    placements: list[Placement], is_write: bool, size: int, offsets: Iterable[int]
) -> Iterator[tuple[Tree, Request]]:
    """The channels take turns."""
    first = [
        (it.prepare_write(os.urandom(size)) if is_write else it.prepare_read(size)).request
        for it in placements
    ]
    turns = itertools.cycle(zip(placements, first, strict=True))
    for offset, (placement, request) in zip(offsets, turns, strict=False):
        # READ and WRITE have their offset in the same place.
        body = request.body[:8] + offset.to_bytes(8, "little") + request.body[16:]
        yield placement.file.tree, request.but(body=body)


def random_io(
    name: str, is_write: bool, size: int, count: int, depth: int, options: int = 0
) -> tuple[Callable[[Session], None], int]:
    def work(session: Session) -> None:
        offsets = random.Random(0).choices(range(0, DATA_BYTES, size), k=count)
        with session.tree.open(name, options=options) as file:
            pipeline(transfers(session.placements(file), is_write, size, offsets), depth)

    return work, count


def read_frames(session: Session) -> None:
    for number in range(1, FRAMES + 1):
        name = rf"frames\shot.{number:05}.exr"
        with session.tree.open(name, access=Access.READ, disposition=Disposition.OPEN) as file:
            file.query(InfoType.FILE, NETWORK_OPEN_INFORMATION)
            offsets = range(0, FRAME_BYTES, MIB)
            pipeline(transfers(session.placements(file), False, MIB, offsets), 4)


LARGE = {
    "1 MiB reads, 4 at once": random_io("data", False, MIB, 16, 4),
    "1 MiB writes, 4 at once": random_io("data", True, MIB, 16, 4),
}
PLAIN = {
    "64 KiB reads, 32 at once": random_io("data", False, 64 * KIB, 256, 32),
    "Hyper-V, 8 KiB reads": random_io("disk", False, 8 * KIB, 640, 32, HYPER_V),
    "Hyper-V, 8 KiB writes": random_io("disk", True, 8 * KIB, 640, 32, HYPER_V),
    "frames of 12 MiB": (read_frames, FRAMES),
}
