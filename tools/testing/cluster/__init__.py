# SPDX-License-Identifier: GPL-2.0
"""Two guests under Pacemaker, set up with the commands of Documentation/failover.rst."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Self
from xml.etree import ElementTree

from applications import prepare_client
from labkit.network import Guest, create_bridge

from . import manual
from .node import PATIENCE_SECONDS, Node, shared_hardware
from .power import PowerSwitch


class Cluster:
    """The nodes `one` and `two`, which at first hold `machines` and `databases`, and a `client`."""

    def __init__(self, say: Callable[[str], None] = print) -> None:
        self._say = say
        self._resources = ExitStack()
        self.nodes: list[Node] = []

    def __enter__(self) -> Self:
        try:
            self._boot()
            self._follow_the_manual()
        except BaseException as error:
            self.__exit__(type(error))
            raise
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        with self._resources:
            if error and issubclass(error, Exception):
                for node in self.nodes:
                    print(f"--- {node.name}\n{node.journal()}")

    def _boot(self) -> None:
        self._say("booting the nodes")
        create_bridge()
        disks = self._resources.enter_context(shared_hardware())
        with ThreadPoolExecutor() as pool:
            boots = [pool.submit(Node, *it, disks) for it in enumerate(manual.NODES, 1)]
        booted = [it.result() for it in boots if not it.exception()]
        self.nodes = [self._resources.enter_context(closing(it)) for it in booted]
        self.one, self.two = (it.result() for it in boots)
        self.switch = self._resources.enter_context(closing(PowerSwitch(self.nodes)))

    def _on_both(self, action: Callable[[Node], object]) -> None:
        with ThreadPoolExecutor() as pool:
            list(pool.map(action, self.nodes))

    def _on_one(self, script: str) -> None:
        """The guests have no ssh, so `scp` goes by way of their exchange directories."""
        scp = 'scp() { tar -cPf /exchange/copied "${@:2:$#-2}"; }'
        self.one.run(f"{scp}\n{script}", PATIENCE_SECONDS)
        if (copied := self.one.exchange / "copied").exists():
            copied.rename(self.two.exchange / "copied")
            self.two.run("tar -xPf /exchange/copied")

    def _follow_the_manual(self) -> None:
        _, prepare = manual.commands("Preparing the nodes")
        describe, start = manual.commands("The cluster")
        self._on_both(lambda node: node.start_systemd())
        self._say("preparing the disks, the server and Corosync")
        self._on_both(lambda node: node.run(prepare))
        for script in (*manual.commands("The disks"), *manual.commands("The server"), describe):
            self._on_one(script)
        self._say("starting the cluster")
        self._on_both(lambda node: node.run(start, PATIENCE_SECONDS))
        self._on_both(Node.save_settings)
        # Pacemaker now idles for 20 seconds before it elects a leader.
        self.client = self._resources.enter_context(closing(Guest(1, 768)))
        prepare_client(self.client)
        self._on_both(Node.await_joining)
        self._say("adding the groups")
        self._on_one(*manual.commands("The groups"))
        self.one.await_group("machines")
        self.two.await_group("databases")

    def other(self, node: Node) -> Node:
        return self.two if node is self.one else self.one

    def settle(self, asked: Node) -> None:
        """Waits until Pacemaker has nothing left to do."""
        asked.run("crm_resource --wait", PATIENCE_SECONDS)

    def failures(self, asked: Node) -> list[dict[str, str]]:
        """The actions of agents that have failed."""
        status = ElementTree.fromstring(asked.run("crm_mon --output-as=xml"))
        return [it.attrib for it in status.findall("failures/failure")]

    def move(self, to: Node) -> None:
        """The group `machines`."""
        to.run(manual.commands("Maintenance")[0].replace("two", to.name), PATIENCE_SECONDS)
