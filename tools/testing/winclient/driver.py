# SPDX-License-Identifier: GPL-2.0
"""A seeded, bounded driver of valid and damaged request sequences.

Bodies are damaged before they are signed or encrypted, so that they reach the parsers. The server
may answer with any status or disconnect; it may not hang, or send a reply that breaks the rules.
"""

import random
import struct
from collections import Counter
from collections.abc import Callable

from . import requests
from .connection import Connection, related
from .constants import Access, Command, Dialect, Option, Status
from .direct import Direct
from .errors import Disconnected
from .logon import Credentials, Logon
from .message import Reply, Request
from .negotiation import Offer
from .placement import Placement
from .requests import NO_FILE, InfoType, utf16
from .session import Protection
from .transport import Transport
from .tree import File, Tree

NAMES = ["a", "A", "b", "d", r"d\e", "a:stream", "a::$DATA", "", "é\ud800", "x" * 255, r"d\..\a"]
EDGES = [0, 1, 7, 8, 63, 64, 0x7F, 0x80, 0xFF, 0x1000, 0x7FFF, 0xFFFF, 1 << 31, -1, -8, 1 << 63]
FSCTLS = [
    *(0x0009_00C4, 0x0009_80C8, 0x0009_40CF, 0x0009_003C, 0x0009_C040, 0x0009_00C0, 0x0009_00A8),
    *(0x0009_8344, 0x0014_0078, 0x0014_40F2, 0x0014_80F2, 0x0014_01FC, 0x0014_4064, 0x0011_C017),
]
SID = bytes.fromhex("010100000000000100000000")
ACE = struct.pack("<BBHI", 0, 3, 8 + len(SID), Access.ALL) + SID
DESCRIPTOR = struct.pack("<BxH12xIBxHH2x", 1, 0x8004, 20, 2, 8 + len(ACE), 1) + ACE
PIPE_BIND = bytes.fromhex("05000b03100000001c00000001000000b810b8100000000000000000")
NOT_SMB = b"none" * 20


class Driver:
    def __init__(
        self, seed: int, connect: Callable[[], Transport], credentials: Credentials, share: str
    ) -> None:
        self.random = random.Random(seed)
        self.connect, self.credentials, self.share = connect, credentials, share
        self.outcomes: Counter[tuple[int, Status]] = Counter()
        self.connections = 0
        self._files: list[File] = []

    def run(self, steps: int) -> None:
        """Sends that many messages, over as many connections as it takes."""
        while steps > 0:
            self.connections += 1
            dialect = self.random.choice([*Dialect, Dialect.SMB311])
            with Connection(self.connect(), Offer(dialects=[dialect])) as connection:
                try:
                    steps -= 1
                    if self.random.random() < 0.3:
                        self._damaged_start(connection)
                    trees = self._start(connection)
                    for _ in range(min(steps, self.random.randrange(100, 300))):
                        steps -= 1
                        self._step(self.random.choices(trees, weights=[9, 1])[0])
                    self._damaged_end(trees[0])
                except Disconnected:
                    pass

    def damage(self, data: bytes) -> bytes:
        damaged = bytearray(data)
        for _ in range(self.random.randint(1, 3)):
            place, width = self.random.randrange(len(damaged) + 1), self.random.choice([1, 2, 4, 8])
            kind = self.random.random()
            if kind < 0.1:
                del damaged[place:]
            elif kind < 0.4:
                damaged[place : place + width] = self.random.randbytes(width)
            else:
                place -= place % width
                edge = self.random.choice([*EDGES, len(data), len(data) + 64]) % (1 << 8 * width)
                damaged[place : place + width] = edge.to_bytes(width, "little")
        return bytes(damaged)

    def _start(self, connection: Connection) -> list[Tree]:
        self._files.clear()
        choices = list(Protection) if connection.negotiate().terms.cipher else list(Protection)[:2]
        channel = Logon(connection, self.credentials, self.random.choice(choices)).run()
        return [Tree.connect(channel, share) for share in (self.share, "IPC$")]

    def _damaged_start(self, connection: Connection) -> None:
        if self.random.random() < 0.5:
            request = connection.offer.request()
        else:
            token = Logon(connection.negotiate(), self.credentials).token
            request = requests.session_setup(token, False, 1)
        self._count(connection.call(request.but(body=self.damage(request.body))))
        raise Disconnected("given up")

    def _damaged_end(self, tree: Tree) -> None:
        """After a damaged header no reply can be matched, but the connection must still end."""
        transport = tree.channel.connection.transport
        tree.submit(self._request(NO_FILE), lambda sent: self.damage(sent) or NOT_SMB)
        transport.send(NOT_SMB)
        while True:
            transport.receive()

    def _step(self, tree: Tree) -> None:
        mine = [file for file in self._files if file.tree is tree][-6:]
        file = self.random.choice(mine) if mine else None
        kind = self.random.random()
        if file is None or kind < 0.15:
            chain = [self._create(tree)]
        elif kind < 0.3:
            rest = [self._request(NO_FILE) for _ in range(self.random.randint(1, 3))]
            chain = list(related(self._create(tree), *rest, requests.close(NO_FILE)))
        elif kind < 0.35 and isinstance(tree.channel.connection.transport, Direct):
            chain = [self._placed(Placement(file, invalidate=False))]
        else:
            chain = [self._request(file.id)]
        if self.random.random() < 0.5:
            victim = self.random.randrange(len(chain))
            chain[victim] = chain[victim].but(body=self.damage(chain[victim].body))
        replies = self._exchange(tree, chain)
        if [(r.command, r.status) for r in replies] == [(Command.CREATE, Status.SUCCESS)]:
            self._files.append(File(tree, replies[0].fields("<64x16s")[0], replies[0]))

    def _exchange(self, tree: Tree, chain: list[Request]) -> list[Reply]:
        """Whatever goes asynchronous is cancelled, so that nothing waits for a timeout."""
        channel, replies = tree.channel, []
        for sent in channel.submit_compound([request.but(tree_id=tree.id) for request in chain]):
            first = channel.connection.wait_interim(sent)
            if first.interim:
                channel.cancel(sent, first.async_id)
            replies.append(self._count(channel.wait(sent)))
        return replies

    def _count(self, reply: Reply) -> Reply:
        self.outcomes[reply.command, reply.status] += 1
        return reply

    def _create(self, tree: Tree) -> Request:
        pick, lease_key = self.random.choice, self.random.randrange(3).to_bytes(16)
        contexts = [
            (b"RqLs", lease_key + struct.pack("<I32x", self.random.randrange(8))),
            (b"MxAc", b""),
            (b"QFid", b""),
            (b"SecD", DESCRIPTOR),
            (b"AlSi", struct.pack("<Q", 4096)),
            (b"ExtA", struct.pack("<IBBH", 0, 0, 1, 1) + b"A\0v"),
        ]
        return requests.create(
            pick([*NAMES, "srvsvc"] if tree.maximal_access & Access.DELETE else ["srvsvc"]),
            pick([Access.ALL, Access.ALL, Access.READ, Access.MAXIMUM_ALLOWED]),
            pick([0, 1, 2, 3, 3, 3, 4, 5]),
            pick([0, 0, 0, *Option]),
            pick([7, 7, 7, 7, 1]),
            oplock=pick([0, 0, 0, 1, 9, 0xFF]),
            contexts=dict(self.random.sample(contexts, self.random.randrange(3))),
        )

    def _placed(self, placement: Placement) -> Request:
        lengths = [self.random.randint(1, 5000) for _ in range(self.random.randint(1, 4))]
        if self.random.random() < 0.5:
            return placement.prepare_read(sum(lengths), 0, lengths).request
        return placement.prepare_write(self.random.randbytes(sum(lengths)), 0, lengths).request

    def _request(self, file: bytes) -> Request:
        pick, below = self.random.choice, self.random.randrange
        name, span = utf16(pick(NAMES)), struct.pack("<QQ", below(9000), below(9000))
        settings = [
            (4, bytes(32) + struct.pack("<I4x", below(0x40))),
            (pick([10, 11]), struct.pack("<B15xI", below(2), len(name)) + name),
            (13, bytes([below(2)])),
            (15, struct.pack("<IBBH", 0, 0, 2, 3) + b"EA\0val"),
            (pick([14, 19, 20]), span[:8]),
        ]
        limit = pick([0, 1, 8, 24, 100, 4096, 65536])
        return pick(
            [
                requests.read(file, limit, below(9000)),
                requests.write(file, pick([PIPE_BIND, bytes(below(5000))]), pick([0, below(9000)])),
                requests.flush(file),
                requests.close(file),
                requests.lock(file, below(20), below(5), pick([1, 2, 4, 0x11, 0x12])),
                requests.ioctl(file, pick(FSCTLS), pick([b"", span, span * 4, PIPE_BIND]), limit),
                requests.query_directory(file, pick([1, 2, 3, 12, 37, 38]), pick("*?<a"), below(4)),
                requests.change_notify(file, below(0x1000), bool(below(2)), limit),
                requests.query_info(file, InfoType.FILE, below(70), 0, limit),
                requests.query_info(file, pick(list(InfoType)), below(12), below(16), limit),
                requests.set_info(file, InfoType.FILE, *pick(settings)),
                requests.set_info(file, InfoType.SECURITY, 0, DESCRIPTOR, 4),
                Request(Command.OPLOCK_BREAK, struct.pack("<HB5x16s", 24, below(2), file)),
                Request(Command.OPLOCK_BREAK, struct.pack("<H6x16sI8x", 36, bytes(16), below(8))),
                requests.tree_connect(rf"\\server\{self.share}"),
                requests.echo(),
            ]
        )
