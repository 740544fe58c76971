# SPDX-License-Identifier: GPL-2.0
"""The power switch behind fence_lab."""

import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from labkit.network import HOST_ADDRESS

from .node import PATIENCE_SECONDS, Node

PORT = 7001


class PowerSwitch:
    """Kills a node's guest when another asks for that. Only `Node.boot_again` starts it again."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        self._changed = threading.Condition()
        self._is_slow = False
        self._wanted_off: set[Node] = set()
        self._is_known_off: set[Node] = set()
        self._faults: list[RuntimeError] = []
        self.fenced: list[str] = []
        self._listener = socket.create_server((HOST_ADDRESS, PORT))
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(
                    target=self._answer, args=self._listener.accept(), daemon=True
                ).start()

    def _answer(self, agent: socket.socket, peer: tuple[str, int]) -> None:
        with suppress(OSError), agent, agent.makefile() as lines:
            action, controller = lines.readline().split()
            (asker,) = (it for it in self._nodes if it.address == peer[0])
            (target,) = (it for it in self._nodes if it.controller == controller)
            if action == "monitor" or self._fence(target, asker):
                agent.sendall(b"ok\n")

    def _fence(self, target: Node, asker: Node) -> bool:
        with self._changed:
            self._wanted_off.add(target)
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._is_slow)
            if not asker.is_on:
                return False
            self.cut(target)
            self.fenced.append(target.name)
            self._is_known_off.add(target)
            self._changed.notify_all()
            return True

    def await_fencing(self, node: Node) -> None:
        """Until the other node has had this one's power cut, since this was last called."""
        with self._changed:
            if not self._changed.wait_for(lambda: node in self._is_known_off, PATIENCE_SECONDS):
                raise TimeoutError(f"nobody has fenced {node.name}")
            self._is_known_off.remove(node)

    def cut(self, node: Node) -> None:
        with self._changed:
            try:
                if node.is_on:
                    node.cut_power()
            except RuntimeError as fault:
                self._faults.append(fault)

    @contextmanager
    def slow_to_fence(self, node: Node) -> Iterator[None]:
        """Cuts the node's link. The body runs once the other has asked for the node's power to be
        cut, and before that is done. What the node itself has asked for comes too late."""
        with self._changed:
            self._is_slow = True
            self._wanted_off.clear()
            node.cut_link()
            if not self._changed.wait_for(lambda: node in self._wanted_off, PATIENCE_SECONDS):
                raise TimeoutError(f"nobody asked to fence {node.name}")
        yield
        with self._changed:
            self.cut(node)
            self._is_slow = False
            self._changed.notify_all()

    def close(self) -> None:
        """Fails if the kernel of a guest that was killed had reported a fault."""
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        if self._faults:
            raise self._faults[0]
